"""The shape of the source, and the seams by which it is extended."""

import datetime
import math
from collections import Counter
from graphlib import TopologicalSorter
from typing import ClassVar

import grimp
import numpy as np
import pytest
import torch

import shortlist
from shortlist import InputError, Ranker
from shortlist_client.codec import InputFormat
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import Preprocessing
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.base import InputKind
from shortlist_core.inputs.vectors import VectorPreprocessor
from shortlist_serving.repository.model_config import config_for
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Grown
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.trees.kinds import HEADS, HeadKind
from tests.model_fixtures import write_csv

PACKAGES = [f"shortlist{part}" for part in ("", "_core", "_trainer", "_export", "_serving", "_client")]
QUICK = {"m": 1, "epochs": 6, "precision": "fp32", "threads": 1, "quiet": True}


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph(*PACKAGES, "benchmarks", cache_dir=None)


def test_no_import_makes_a_cycle_even_inside_a_function(imports):
    graph = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_no_folder_lists_more_than_twelve_entries(imports):
    entries = Counter(module.rpartition(".")[0] for module in imports.modules if "." in module)
    assert {folder: count for folder, count in entries.items() if count > 12} == {}


class DateInput(InputKind):
    name = "date"
    preprocessors: ClassVar = {"season": f"{__name__}:SeasonPreprocessor"}

    def holds(self, value):
        return isinstance(value, datetime.date)

    def encode(self, value, dimension=None):
        try:
            return str(
                datetime.date.fromisoformat(value.decode() if isinstance(value, bytes) else str(value))
            ).encode()
        except ValueError:
            raise InputError(f"{value!r} is not a date") from None

    def vectorizer(self, inputs):
        return SeasonPreprocessor(Preprocessing("season", dimension=2))


class SeasonPreprocessor(VectorPreprocessor):
    input = DateInput()

    def prepare(self, value):
        day = datetime.date.fromisoformat(self.input.encode(value).decode()).timetuple().tm_yday
        return np.array([math.sin(day / 58.1), math.cos(day / 58.1)], np.float32)

    def example(self):
        return "2000-01-01"


def test_an_input_kind_is_one_module_and_one_line_of_a_table(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "date", DateInput())
    days = [datetime.date(2001, 1, 1) + datetime.timedelta(day) for day in range(365)]
    data = write_csv(
        tmp_path / "days.csv", [(day, f"Q{(day.month + 2) // 3}") for day in days], ("date", "label")
    )
    folder = shortlist.train(data, out=tmp_path / "model", **QUICK).folder
    shortlist.export(folder, precision="fp32", quiet=True)

    sent = InputFormat(KINDS["date"], 1).encode(datetime.date(2030, 8, 15))[4:]  # after its length
    good, on_the_wire, bad = Ranker.load(folder).rank_many([days[40], sent, "soon"], return_errors=True)
    assert (good.labels[0], on_the_wire.labels[0], str(bad)) == ("Q1", "Q3", "'soon' is not a date")
    assert config_for(Manifest.read(folder), "days").parameters["input"].string_value == "date"


class UnbiasedHead(FlatHead):
    kind = "unbiased"


def without_biases(flat, growing):
    head = UnbiasedHead.build(flat.settings()).eval()
    head.load_state_dict(flat.state_dict() | {"output.bias": torch.zeros(flat.label_count)})
    head.calibrate(growing.valid)
    return Grown.unchanged(head)


def test_a_head_is_one_module_and_one_line_of_a_table(vectors, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "unbiased", HeadKind(UnbiasedHead, without_biases))
    result = shortlist.train(*vectors, out=tmp_path / "model", head="unbiased", valid=vectors, **QUICK)
    head = TrainedModel.load(result.folder).head
    assert isinstance(head, UnbiasedHead) and not head.output.bias.any()
    assert result.validation["top5"] > 0.9
