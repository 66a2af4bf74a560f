"""Models and repositories that a release wrote must open in every later one, with the same answers."""

import json
import tarfile

import pytest

import shortlist
from shortlist_core.manifest import FORMAT_VERSION, Manifest
from shortlist_serving.config import ServerConfig
from shortlist_serving.server import Server
from shortlist_trainer.model import TrainedModel
from tests.stored.make import HERE, inputs_for


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(HERE / f"format-{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_answers(model, stored, run, tolerance=5e-3):
    """int8 rounds a little differently on other CPUs."""
    expected = json.loads((stored / "answers.json").read_text())[run]
    rankings = model.rank_many(inputs_for(Manifest.read(stored / run.partition("/")[0]).input), 6)
    found = [dict(zip(ranking.labels, ranking.scores, strict=True)) for ranking in rankings]
    assert found == [pytest.approx(answer, abs=tolerance) for answer in expected], run


def test_every_engine_answers_as_it_did(stored):
    runs = json.loads((stored / "answers.json").read_text())
    assert len(runs) == 10
    for run in runs:
        name, engine = run.split("/")
        assert_answers(shortlist.Ranker.load(stored / name, engine=engine), stored, run)


def test_the_trained_weights_load_and_export_again(stored):
    for manifest in stored.glob("*/manifest.json"):
        assert len(TrainedModel.load(manifest.parent).labels) == 6
    shortlist.export(stored / "vector-tree", precision="fp32", quiet=True)
    assert_answers(shortlist.Ranker.load(stored / "vector-tree"), stored, "vector-tree/compiled", 1e-4)


def test_the_repository_is_served(stored, triton_runtime):
    with (
        Server(stored / "repository", ServerConfig(port=0)) as server,
        shortlist.Client(server.address, "spelling-tree") as client,
    ):
        assert_answers(client, stored, "spelling-tree/compiled")
