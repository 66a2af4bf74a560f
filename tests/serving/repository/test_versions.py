"""Changing a repository while it is served."""

import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shortlist_client import Client
from shortlist_core.errors import ModelError, UnknownModelError
from shortlist_core.format.schema import GRAPH
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository.model_config import Tuning, read_config, write_config
from shortlist_serving.repository.publishing import publish, rollback
from shortlist_serving.supervisor import mirror as mirror_module
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.model_fixtures import overwrite, run_cli
from tests.triton_fixtures import altered, fetch, metric, relabelled, triton_of, under_load, wait_until

ONE_THREAD = Tuning(threads=1)


def break_graph(folder):
    for graph in folder.glob("*.onnx"):
        graph.write_bytes(b"not a graph")


def test_publish_then_a_broken_version_then_rollback_fail_no_request(
    triton_runtime, vector_model, vectors, tmp_path, caplog
):
    repository, row = tmp_path / "repository", vectors[0][0]
    publish(vector_model, repository, "items")
    renamed = relabelled(vector_model, tmp_path / "renamed", "new ")
    broken = altered(vector_model, tmp_path / "broken", break_graph)
    old = Ranker.load(vector_model, threads=1).rank(row).labels

    with (
        Server(repository, ServerConfig(port=0, tuning=ONE_THREAD)) as server,
        Client(server.address, "items") as client,
        Client(server.address, "items", timeout_s=60) as patient,
        under_load(lambda: client.rank(row)) as answers,
    ):
        publish(renamed, repository, "items")
        wait_until(lambda: answers[-1].version == 2)

        with pytest.raises(ModelError, match=r"broken was not published: .*cannot load"):
            publish(broken, repository, "items")
        shutil.copytree(broken, tmp_path / "3").rename(repository / "items" / "3")  # behind its back
        wait_until(lambda: metric(server, "shortlist_refused_versions_total", model="items") == 1)
        assert "Refused: cannot load version 3 of 'items': ONNX Runtime cannot load" in caplog.text
        assert patient.ready() and fetch(server, "ready")[0] == 200 and patient.rank(row).version == 2

        result = run_cli("rollback", repository, "items")
        assert result.stdout == "'items' is back at version 1; withdrawn: 2, 3\n", result.stderr
        wait_until(lambda: answers[-1].version == 1)

        assert metric(server, "shortlist_model_version", model="items") == 1
        assert metric(server, "shortlist_restarts_total") == 0
        wait_until(lambda: len(triton_of(server).children()) == 1)

    expected = {(1, tuple(old)), (2, tuple(f"new {label}" for label in old))}
    assert {(answer.version, tuple(answer.labels)) for answer in answers} == expected


def test_a_start_skips_broken_versions_and_pins_reach_the_kept_ones(
    triton_runtime, vector_model, vectors, tmp_path, caplog
):
    repository, row = tmp_path / "repository", vectors[0][0]
    publish(vector_model, repository, "items")
    publish(relabelled(vector_model, tmp_path / "renamed", "new "), repository, "items")
    break_graph(publish(vector_model, repository, "items").folder)
    (publish(vector_model, repository, "lost").folder / "labels.json").unlink()

    with Server(repository, ServerConfig(port=0, keep_versions=2, tuning=ONE_THREAD)) as server:

        def connect(version=None):
            return Client(server.address, "items", version=version)

        assert server.models == ["items"]
        assert "version 3 of 'items'" in caplog.text and "version 1 of 'lost'" in caplog.text
        with connect() as newest, connect(1) as pinned, connect(3) as refused:
            assert (newest.rank(row).version, pinned.rank(row).version) == (2, 1)
            assert (pinned.info().version, pinned.info().versions) == (1, (1, 2))
            assert newest.info().labels == tuple(f"new {label}" for label in pinned.info().labels)
            assert not refused.ready()
            with pytest.raises(UnknownModelError, match="no version 3 of model 'items'"):
                refused.rank(row)

            # A repository that is deleted is served on; one that is made anew is taken up.
            shutil.rmtree(repository)
            assert newest.rank(row).version == 2
            publish(relabelled(vector_model, tmp_path / "again", "again "), repository, "items")
            wait_until(lambda: newest.rank(row).labels[0].startswith("again "))
            assert newest.info().versions == (1,)


@pytest.mark.parametrize("served", ["folder", "repository"])
def test_writing_over_a_served_model_changes_no_answer_even_after_a_restart(
    triton_runtime, vector_model, frame_model, vectors, tmp_path, served
):
    live = source = shutil.copytree(vector_model, tmp_path / "items")
    if served == "repository":
        live = publish(live, source := tmp_path / "repository").folder

    with (
        Server(source, ServerConfig(port=0, tuning=ONE_THREAD)) as server,
        Client(server.address, "items", timeout_s=90) as client,
    ):
        before = client.rank_many(vectors[0][:8])
        overwrite(live, "cut")
        assert client.rank_many(vectors[0][:8]) == before
        shutil.copytree(frame_model, live, dirs_exist_ok=True)
        triton_of(server).kill()
        wait_until(lambda: metric(server, "shortlist_restarts_total") == 1)
        assert client.rank_many(vectors[0][:8]) == before


@pytest.fixture
def mirror(triton_runtime, tmp_path):
    (tmp_path / "work").mkdir()
    runtime = replace(triton_runtime, is_wheel=False)  # so that it takes native models too
    return mirror_module.Mirror(tmp_path / "repository", tmp_path / "work/mirror", ServerConfig(), runtime)


def test_a_version_counts_as_refused_once_and_only_if_it_stays_broken(
    mirror, vector_model, tmp_path, monkeypatch
):
    first = publish(vector_model, tmp_path / "repository", "items").folder

    def update(after_s):
        now = time.monotonic() + after_s
        monkeypatch.setattr(mirror_module, "time", SimpleNamespace(monotonic=lambda: now))
        mirror.update()
        return mirror.served["items"].versions, mirror.refusal_counts["items"]

    for step, path in enumerate(sorted(first.iterdir(), key=lambda path: path.name != "model.py")):
        (copy := first.with_name("2") / path.name).parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes()[:10])
        assert update(20 * step) == ([1], 0)
        copy.write_bytes(path.read_bytes())
    assert update(200) == update(1000) == ([2], 0)

    broken = shutil.copytree(first, first.with_name("3"))
    (broken / GRAPH).unlink()
    assert [update(1000), update(1031), update(2000)] == [([2], 0), ([2], 1), ([2], 1)]
    break_graph(broken)
    assert update(3000) == update(4000) == ([2], 1)


def test_a_native_version_with_other_labels_than_its_configuration_is_refused(mirror, vector_model, tmp_path):
    version = publish(vector_model, tmp_path / "repository", "items", backend="onnxruntime").folder
    shutil.copytree(relabelled(vector_model, tmp_path / "other", "new "), version / GRAPH, dirs_exist_ok=True)
    mirror.update()
    assert not mirror.served and "does not fit" in str(mirror.give_up())


def test_nothing_in_a_repository_is_run(text_server, vector_model, shared_repository, tmp_path):
    folder = publish(vector_model, tmp_path / "repository", "planted").folder
    for name in ("model.py", "other.py", "__init__.py"):
        (folder / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = read_config(folder.parent / "config.pbtxt")
    config.default_model_filename = "other.py"
    config.parameters["EXECUTION_ENV_PATH"].string_value = str(tmp_path)
    write_config(folder.parent / "config.pbtxt", config)

    folder.parent.rename(shared_repository / "planted")

    wait_until(lambda: "planted" in text_server.models)
    assert not (tmp_path / "ran").exists()


def test_rollback_needs_somewhere_to_go(vector_model, tmp_path):
    for _ in range(3):
        publish(vector_model, tmp_path, "items")
    break_graph(tmp_path / "items" / "2")

    with pytest.raises(ModelError, match="has no model 'other'; it has items"):
        rollback(tmp_path, "other")
    with pytest.raises(ModelError, match="cannot go back to version 3; its earlier ones are: 1, 2"):
        rollback(tmp_path, "items", to=3)
    with pytest.raises(ModelError, match="damaged"):
        rollback(tmp_path, "items", to=2)
    assert rollback(tmp_path, "items").withdrawn == [2, 3]
    with pytest.raises(ModelError, match="no earlier working version"):
        rollback(tmp_path, "items")
    assert publish(tmp_path / "items/.withdrawn/3", tmp_path, "items").version == 4
