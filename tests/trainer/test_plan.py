"""The plan is a function of the data's shape and the options, and every door shows it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import shortlist
from shortlist import InputError
from shortlist_core.format.schema import plan_lines
from shortlist_trainer import plan as planning
from shortlist_trainer.plan import IMAGE_ENCODER, MULTILINGUAL_ENCODER, TEXT_ENCODER, Shape, plan
from shortlist_trainer.runs.config import TrainConfig
from tests.model_fixtures import run_cli, write_csv

JOINED = f"ngram+{TEXT_ENCODER}"


def shape(rows, labels, kind="text", **facts):
    usual = {"characters": 60, "recurring_share": 0.9, "judgeable_rows": rows, "labels_with_rows": labels}
    return Shape(kind, rows, labels, rows, rows_per_label=rows / labels, **usual | facts)


TICKETS, FEW = shape(10_000, 77), shape(385, 77)
NAMES = {"characters": 12, "recurring_share": 0.3}
RECORDS = shape(5_000, 20, "record", field_types=frozenset({"text", "number"}))
EVENTS = shape(150_000, 12_000, "history", held_out_by="user_column")
DESCENT = "gradient descent"


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (TICKETS, {}, (JOINED, "wording", DESCENT, "tklr", "flat")),
        (TICKETS, {"encoder": "ngram"}, ("ngram", "margins", DESCENT, "tklr", "flat")),
        (TICKETS, {"finetune": True}, (TEXT_ENCODER, None, "fine-tuning", "tklr", "flat")),
        (TICKETS, {"arity": 4}, (JOINED, "wording", DESCENT, "tklr", "tree")),
        (replace(TICKETS, characters=900), {}, (JOINED, "margins", DESCENT, "tklr", "flat")),
        (
            replace(TICKETS, non_latin_share=0.5),
            {},
            (f"ngram+{MULTILINGUAL_ENCODER}", "wording", DESCENT, "tklr", "flat"),
        ),
        (
            replace(TICKETS, non_latin_share=1, characters=12),
            {"cascade": True},
            (f"ngram+{MULTILINGUAL_ENCODER}", "wording", DESCENT, "tklr", "flat"),
        ),
        (
            shape(300_000, 77, characters=12),
            {"finetune": True},
            (TEXT_ENCODER, None, "fine-tuning", "tklr", "flat"),
        ),
        (FEW, {}, (JOINED, "margins", "ridge", None, "flat")),
        (FEW, {"k": 3}, (JOINED, "margins", "ridge", None, "flat")),
        (FEW, {"epochs": 5}, (JOINED, "wording", DESCENT, "tklr", "flat")),
        (shape(30_000, 1_000, **NAMES), {}, (JOINED, "spelling", DESCENT, "tklr", "flat")),
        (
            shape(500_000, 100_000, **NAMES),
            {},
            ("ngram", "spelling", DESCENT, "tklr", "tree with linear routers"),
        ),
        (shape(8_000, 255, multilabel=True), {}, ("ngram", "margins", DESCENT, "tklr", "flat")),
        (shape(8_000, 256, multilabel=True), {}, ("ngram", "tagging", DESCENT, "ce", "flat")),
        (RECORDS, {}, ("ngram", "margins", DESCENT, "tklr", "flat")),
        (RECORDS, {"encoder": "bert"}, ("ngram+bert", "margins", DESCENT, "tklr", "flat")),
        (EVENTS, {}, ("history", None, DESCENT, "ce", "tree")),
        (shape(5_000, 100, "image"), {}, (IMAGE_ENCODER, None, DESCENT, "tklr", "flat")),
        (shape(60_000, 5_000, "vector"), {}, ("none", None, DESCENT, "tklr", "flat")),
        (shape(60_000, 5_001, "vector"), {}, ("none", None, DESCENT, "tklr", "tree")),
    ],
)
def test_the_choices_follow_the_data_and_each_has_a_reason(data, options, expected):
    choices = plan(data, TrainConfig(**options)).choices
    values = {choice.name: choice.value for choice in choices}
    assert tuple(map(values.get, ("encoder", "n-grams", "solver", "loss", "head"))) == expected
    assert all(choice.reason for choice in choices)


@pytest.mark.parametrize(
    "option", [{"epochs": 5}, {"loss": "ce"}, {"m": 3}, {"valid_fraction": 0.2}], ids=str
)
def test_an_option_that_switches_the_solver_is_named(option):
    (solver,) = (choice for choice in plan(FEW, TrainConfig(**option)).choices if choice.name == "solver")
    assert solver.value == DESCENT and f"{next(iter(option))} switches from ridge" in solver.reason


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TICKETS, {"image_size": 64}, "image_size is for images"),
        (TICKETS, {"cascade": True, "finetune": True}, "fine-tuning trains one encoder"),
        (TICKETS, {"encoder": "ngram", "finetune": True}, "nothing to fine-tune"),
        (TICKETS, {"head": "flat", "arity": 4}, "arity is a setting of label trees"),
        (EVENTS, {"encoder": "ngram"}, "cannot read the history inputs"),
        (EVENTS, {"rescore": False}, "histories need rescore"),
        (shape(0, 50, labels_with_rows=0), {"epochs": 3}, "epochs needs examples"),
    ],
)
def test_what_cannot_work_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        plan(data, TrainConfig(**options))


def test_the_manual_s_table_has_every_threshold():
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    table = manual.split("## The plan")[1].split("\n## ")[0]
    names = (
        "NAME_CHARACTERS MANY_ROWS MAX_MARGIN_LABELS MAX_NAMES_PER_LABEL DOCUMENT_CHARACTERS "
        "MAX_ROWS_PER_LABEL MAX_KERNEL_ROWS MAX_DENSE_LABELS PLENTY_OF_ROWS MAX_FLAT_LABELS "
        "MIN_LABELS_FOR_LINEAR_ROUTERS HUGE_TREE_LABELS SMALL_IMAGE_SIZE"
    )
    numbers = re.findall(r"\d+(?:,\d{3})*", table)
    assert not [name for name in names.split() if f"{getattr(planning, name):,}" not in numbers]


def test_a_dry_run_prints_the_plan_that_training_prints_and_info_shows(pairs, tmp_path, capsys):
    data, folder = write_csv(tmp_path / "rows.csv", pairs), tmp_path / "model"
    dry = run_cli("train", data, "--out", folder, "--encoder", "ngram", "--m", 1, "--dry-run")
    assert dry.returncode == 0 and list(tmp_path.iterdir()) == [data]

    shortlist.train(data, out=folder, encoder="ngram", m=1, threads=1)
    printed, shown = (
        " ".join(capsys.readouterr().err.split()),
        " ".join(run_cli("info", folder).stdout.split()),
    )
    choices = json.loads(run_cli("info", folder, "--json").stdout)["training"]["plan"]
    assert dry.stdout.splitlines() == plan_lines(choices) and len(choices) >= 6
    assert all(reason in printed and reason in shown for _, _, reason in choices)
