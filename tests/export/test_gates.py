"""Each check of the export, with a model that it stops."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import shortlist
from shortlist import ModelError, Ranker
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import Gaps
from shortlist_export import exporter
from shortlist_export.encoder.tracing import trace_tower
from shortlist_export.parity import ParityCheck, ParityError
from shortlist_export.precision import conversion
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.towers.base import IdentityTower
from tests.model_fixtures import with_its_rows


@pytest.fixture(scope="module")
def four_labels(tmp_path_factory):
    """Top-5 is 1 whatever is done to it."""
    generator = np.random.default_rng(0)
    labels = generator.integers(4, size=3000)
    values = np.eye(4)[labels] + 0.45 * generator.normal(size=(3000, 4))
    settings = {"loss": "ce", "epochs": 2, "valid_fraction": 0.5, "precision": "fp32", "quiet": True}
    return shortlist.train(values, labels, out=tmp_path_factory.mktemp("gates") / "four", **settings).folder


def exported_with(damage, source, tmp_path, monkeypatch, precision="auto", later=False):
    """The record of an export whose int8 graph has the output layer that `damage` leaves.

    The first export has the held-out rows, and a `later` one has none.
    """
    write_graphs, folder = exporter.write_graphs, tmp_path / "model"

    def write(encoder, head, positions, precision, into):
        if precision == "int8":
            head = TrainedModel.load(source).head.requires_grad_(False)
            damage(head.output)
        return write_graphs(encoder, head, positions, precision, into)

    monkeypatch.setattr(exporter, "write_graphs", write)
    if later:
        shortlist.export(shutil.copytree(source, folder), precision=precision, quiet=True)
    else:
        folder.mkdir()
        exporter.write_model(with_its_rows(source), folder, precision)
    return Manifest.read(folder).export


def favour_first(layer):
    layer.bias[0] += 2.0


def sharpen(layer):
    layer.weight *= 1.24
    layer.bias *= 1.24


@pytest.mark.parametrize("later", [False, True])
def test_an_undamaged_model_takes_int8(four_labels, tmp_path, monkeypatch, later):
    assert (
        exported_with(lambda layer: None, four_labels, tmp_path, monkeypatch, later=later).precision == "int8"
    )


@pytest.mark.parametrize("later", [False, True])
def test_moved_scores_cost_int8_though_no_rank_changes(four_labels, tmp_path, monkeypatch, later):
    record = exported_with(sharpen, four_labels, tmp_path, monkeypatch, later=later)
    assert (record.precision, record.reason[:21]) == ("fp32", "int8 moves the scores")


@pytest.mark.parametrize("later", [False, True])
def test_int8_that_was_asked_for_is_kept_with_a_warning(four_labels, tmp_path, monkeypatch, capsys, later):
    assert exported_with(sharpen, four_labels, tmp_path, monkeypatch, "int8", later=later).precision == "int8"
    assert "warning: int8 moves the scores" in capsys.readouterr().err


def test_a_loss_of_top_1_costs_int8_with_few_labels(four_labels, tmp_path, monkeypatch):
    monkeypatch.setattr(ParityCheck, "_gaps", lambda *_: Gaps(0, 0, 0))
    record = exported_with(favour_first, four_labels, tmp_path, monkeypatch)
    assert record.precision == "fp32" and record.reason.endswith("points of top-1 on validation")


def test_a_later_export_remembers_what_int8_cost(four_labels, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        first = exported_with(sharpen, four_labels, tmp_path, patch)
    shortlist.export(tmp_path / "model", quiet=True)
    assert Manifest.read(tmp_path / "model").export.reason == first.reason


def test_a_loss_of_top_5_costs_int8(vector_model, tmp_path, monkeypatch):
    """Labels that were never first, but often close behind, are lost."""
    model = with_its_rows(vector_model)
    features = torch.from_numpy(np.stack(list(model.holdout.inputs)))
    top = model.head.top_k(features, 5)[1].numpy()
    true = model.holdout.truth.ids
    losers = [label for label in range(40) if (top[true == label, 1:] == label).any()]
    monkeypatch.setattr(ParityCheck, "_gaps", lambda *_: Gaps(0, 0, 0))
    monkeypatch.setattr("shortlist_trainer.heads.allowance.JUDGED", ("top5",))
    record = exported_with(
        lambda layer: layer.bias.index_fill_(0, torch.tensor(losers), -99),
        vector_model,
        tmp_path,
        monkeypatch,
    )
    assert record.precision == "fp32" and record.reason.endswith("points of top-5 on validation")


def test_a_failed_parity_check_costs_int8_or_stops_the_export(four_labels, tmp_path, monkeypatch):
    assert "disagrees" in exported_with(favour_first, four_labels, tmp_path, monkeypatch).reason
    before = Manifest.read(tmp_path / "model")
    with pytest.raises(ParityError):
        shortlist.export(tmp_path / "model", precision="int8", quiet=True)
    assert Manifest.read(tmp_path / "model") == before


@pytest.mark.parametrize(("precision", "shift"), [("fp32", 0.001), ("fp16", 0.02), ("int8", 0.1)])
def test_a_small_gap_in_every_row_fails_the_mean(four_labels, monkeypatch, precision, shift):
    check, scored = ParityCheck.of(TrainedModel.load(four_labels)), ParityCheck._scored
    monkeypatch.setattr(ParityCheck, "_scored", lambda self: (row + shift for row in scored(self)))
    with pytest.raises(ParityError, match=r"gap \(mean\)"):
        check.run(four_labels, precision)


@pytest.mark.parametrize(
    ("precision", "shift"), [("fp32", 0.005), ("fp16", 0.1), ("int8", 0.4), ("int8", np.nan)]
)
def test_a_wide_gap_in_one_row_fails(four_labels, monkeypatch, precision, shift):
    check = ParityCheck.of(TrainedModel.load(four_labels))
    rows = list(check._scored())
    monkeypatch.setattr(ParityCheck, "_scored", lambda self: [rows[0] + shift, *rows[1:]])
    with pytest.raises(ParityError, match=r"gap \(worst\)|is nan"):
        check.run(four_labels, precision)


def test_an_int8_search_may_miss_in_two_rows_and_not_in_three(tree_model, monkeypatch):
    check = ParityCheck.of(TrainedModel.load(tree_model))
    rows = list(check._searched(coarse=False))

    def run(missed):
        shifted = [row + 0.5 * (at < missed) for at, row in enumerate(rows)]
        monkeypatch.setattr(ParityCheck, "_searched", lambda *_: shifted)
        return check.run(tree_model, "int8")[0]

    assert run(2)["mean"] > 2 * 0.5 / len(rows)
    with pytest.raises(ParityError, match=r"gap \(worst\)"):
        run(3)


def test_an_answer_that_depends_on_its_batch_fails(four_labels, monkeypatch):
    rank_many = Ranker.rank_many

    def swayed(self, inputs, k, **options):
        rankings = rank_many(self, inputs, k, **options)
        return [replace(r, scores=[score + 1e-5 * (len(inputs) - 1) for score in r.scores]) for r in rankings]

    monkeypatch.setattr(Ranker, "rank_many", swayed)
    with pytest.raises(ParityError, match="between batches"):
        ParityCheck.of(TrainedModel.load(four_labels)).run(four_labels, "fp32")


def test_fixed_scales_that_clip_are_not_taken(text_model, pairs, monkeypatch):
    model, measure = with_its_rows(text_model), conversion.measure_ranges
    holdout = replace(model.holdout, inputs=[text for text, _ in pairs[::6]])
    graph = exporter.bert_graph(model.tower, fused=False)

    def too_narrow(*arguments):
        return {name: seen._replace(high=seen.high / 9) for name, seen in measure(*arguments).items()}

    monkeypatch.setattr(conversion, "measure_ranges", lambda *a: measured.append(0) or too_narrow(*a))
    measured = []
    taken = conversion.at_precision(graph, "int8", replace(model, holdout=holdout), {}, threads=1)
    assert measured and any(node.op_type == "Abs" for node in taken.graph)  # which finds a token's own scale


def test_an_encoder_that_cannot_be_traced_is_named(four_labels, monkeypatch):
    monkeypatch.setattr(IdentityTower, "forward", lambda self, x: x.clone() if x.sum() > -1e9 else -x)
    with pytest.raises(ModelError, match="the encoder 'none' cannot be exported to ONNX"):
        trace_tower(TrainedModel.load(four_labels).tower)
