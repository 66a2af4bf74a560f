"""No training option is ignored in silence: it changes the model, is refused, or is named in a warning."""

import random
from dataclasses import fields

import numpy as np
import pytest

import shortlist
from shortlist import InputError
from shortlist_core.data.examples import read_examples
from shortlist_trainer.pipeline import fit
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import torch_settings
from shortlist_trainer.runs.run import Run
from tests.model_fixtures import write_csv
from tests.trainer.word_order import WORDS, sentences, weights_of

VALUES = {
    "loss": ["ce", "tklr-paper", "tklr-no-rank"],
    "k": [1, 2, 3],
    "m": [2, 3],
    "alpha": [0.3, 0.6],
    "valid_fraction": [0.2, 0.3],
    "epochs": [2, 3],
    "batch_size": [24, 48],
    "learning_rate": [0.01, 0.03],
    "max_tokens": [4, 5],
    "image_size": [64],
    "head": ["tree"],
    "tree": ["code"],
    "arity": [2, 5],
    "taxonomy": ["groups.csv"],
    "rescore": [True, False],
    "finetune": [True],
    "preset": ["paper"],
    "seed": [1, 2],
    "split": ["row"],
    "cascade": [True],
    "label_names": [True],
}
NOT_OF_THE_MODEL = {"encoder", "device", "threads", "encoding"}
"""The first is what the cases vary. The others say where a run works, and how its files are read."""


def test_every_option_is_covered():
    assert {field.name for field in fields(TrainConfig)} == set(VALUES) | NOT_OF_THE_MODEL


def outcome(examples, settings):
    with torch_settings(1):
        model = fit(examples, None, TrainConfig(**settings), Run())
    weights = [weight.numpy().tobytes() for weight in weights_of(model)]
    return weights, model.head.settings(), model.tower.preprocessor.settings


@pytest.fixture
def case(request, image_pairs, tmp_path, monkeypatch):
    """An encoder, and 48 rows for it of which some repeat."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shortlist_trainer.towers.bags.objectives.MIN_STEPS", 2)
    write_csv(tmp_path / "groups.csv", [(word, word < "d") for word in WORDS], ("label", "group"))
    texts, labels = sentences(36, 0)
    inputs = {
        "small_swin": [content for content, _ in image_pairs[:36]],
        "none": list(np.random.default_rng(0).normal(size=(36, 9))),
    }.get(request.param, texts)
    encoder = request.getfixturevalue(request.param) if "small" in request.param else request.param
    return str(encoder), read_examples(inputs + inputs[:12], labels + labels[:12])


@pytest.mark.parametrize("base", [{"head": "flat"}, {"head": "tree"}, {"loss": "ce"}], ids=str)
@pytest.mark.parametrize("case", ["ngram", "small_bert", "small_swin", "none"], indirect=True)
def test_an_option_changes_the_model_or_is_named(case, base, capsys):
    (encoder, examples), chooser = case, random.Random(f"{case[1].kind}{base}")
    base = {"encoder": encoder, "epochs": 1, "batch_size": 16} | ({} if "loss" in base else {"m": 1}) | base
    base["label_names"] = False  # by default validation decides, so neither value need change anything
    plain = outcome(examples, base)
    assert outcome(examples, base) == plain
    for name, values in VALUES.items():
        own = base.get(name, getattr(plain[1], name, None))
        if not (values := [value for value in values if value != own]):
            continue
        capsys.readouterr()
        try:
            changed = outcome(examples, base | {name: chooser.choice(values)}) != plain
        except InputError as error:
            assert name in str(error)
        else:
            assert changed or f"warning: {name} has no part" in capsys.readouterr().err, name


@pytest.mark.parametrize("option", [{"valid_fraction": 0.2}, {"split": "row"}, {"group_column": "user"}])
def test_a_way_to_split_is_refused_beside_given_validation_rows(option, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(option))} chooses the rows to hold out"):
        shortlist.train(*sentences(30, 0), valid=sentences(9, 1), out=tmp_path / "model", **option)
