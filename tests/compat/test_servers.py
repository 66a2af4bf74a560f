"""A release's repositories on the real Triton, with its SDK and server against today's."""

import asyncio
import shutil
from pathlib import Path

import pandas as pd
import pytest

import shortlist
from tests.compat.releases import RELEASES
from tests.compat.scripts import kinds
from tests.compat.scripts.usage import answers, command, served_answers, served_facts, unknown_model_error
from tests.compat.servers import copy_repository, plain_triton, serving, with_stand_in
from tests.triton_fixtures import wait_until

MODELS = kinds.MODELS[1]
ONE_PER_INPUT = ["transformer", "plain_tree", "timm"]
OF_VECTORS = [name for name, kind in MODELS.items() if kind.input == "vector"]
"""The SDK cannot preprocess the others' inputs for the onnxruntime backend."""
WITNESS = """
import sys as _sys, pathlib as _pathlib
_files = [module.__file__ for name, module in _sys.modules.items() if name.startswith("shortlist")]
_pathlib.Path({!r}).write_text("\\n".join(_files))
"""
FIRST = next(iter(RELEASES))
pytestmark = pytest.mark.parametrize("release", [FIRST], ids=[FIRST[:7]], indirect=True, scope="session")


@pytest.fixture(scope="module")
def new_server(triton_runtime, release, tmp_path_factory):
    with serving(release, "python", MODELS, tmp_path_factory.mktemp("new")) as server:
        yield server


@pytest.fixture(scope="module")
def old_server(triton_runtime, release, tmp_path_factory):
    """It runs a copy of the release, whose backend also writes down the files that Triton imported."""
    folder = tmp_path_factory.mktemp("old")
    code, witness = shutil.copytree(release.code, folder / "code"), folder / "imported"
    (backend,) = (file for file in code.rglob("*.py") if b"class TritonPythonModel" in file.read_bytes())
    backend.write_bytes(backend.read_bytes() + WITNESS.format(str(witness)).encode())
    with serving(release, "python", ONE_PER_INPUT, folder, {"PYTHONPATH": str(code)}) as server:
        imported = [Path(file).resolve() for file in witness.read_text().splitlines()]
        assert imported and all(file.is_relative_to(code) for file in imported)
        yield server


@pytest.fixture(scope="module")
def native_server(triton_runtime, release, tmp_path_factory):
    """Today's server. A Triton on PATH uses its real onnxruntime backend, and the wheel's a stand-in."""
    folder = tmp_path_factory.mktemp("native")
    environment = with_stand_in(triton_runtime, folder) if triton_runtime.backend_files else None
    with serving(release, "onnxruntime", MODELS, folder, environment) as server:
        yield server


@pytest.fixture
def assert_serves_alike(release, recorded, assert_same_rankings):
    def check(server, names, sdk, version=1):
        calls = {name: (server.address, name, recorded[name].inputs) for name in names}
        if sdk == "old":
            replies = release.ask(
                {(name, 0): ("served_answers", *calls[name], recorded[name].choices) for name in names}
                | {(name, 1): ("served_facts", *calls[name]) for name in names}
            )
        else:
            replies = {(name, 0): served_answers(*calls[name], recorded[name].choices) for name in names}
            replies |= {(name, 1): served_facts(*calls[name]) for name in names}
        for name in names:
            rankings, facts, kind = replies[name, 0], replies[name, 1], release.kinds[name]
            engine = kind.engines[0] if server.backend == "python" else "graph"
            assert_same_rankings(rankings, recorded[name].answers[engine])
            assert {ranking.version for ranking in rankings} == {version}
            assert facts == {
                "ready": True,
                "name": name,
                "input": kind.input,
                "labels": recorded[name].labels,
                "backend": server.backend,
                "unknown label": "InputError",
                "bad row": ["Ranking", "InputError"],
            }

    return check


def test_a_plain_triton_runs_the_stored_entry_point(
    release, recorded, new_server, assert_same_rankings, tmp_path
):
    """`shortlist serve` brings an entry point of its own, so only a plain Triton imports the stored one."""
    (entry_point,) = {file.read_text() for file in new_server.repository.glob("*/1/model.py")}
    assert "from shortlist_serving.backend import TritonPythonModel" in entry_point
    repository, record = copy_repository(release, "python", ["vectors"], tmp_path), recorded["vectors"]

    with plain_triton(repository, new_server) as (triton, at), shortlist.Client(at, "vectors") as client:
        wait_until(lambda: client.ready() or triton.poll() is not None)
        assert triton.poll() is None
        rankings = answers(client, record.inputs, record.choices)

    assert_same_rankings(rankings, record.answers["graph"])


@pytest.mark.parametrize("sdk", ["new", "old"])
def test_todays_server_answers_both_sdks(new_server, sdk, assert_serves_alike):
    assert_serves_alike(new_server, MODELS, sdk)


def test_each_sdk_understands_that_the_other_server_lacks_a_model(release, new_server, old_server):
    assert release.ask({"error": ("unknown_model_error", new_server.address)})["error"] == "UnknownModelError"
    assert unknown_model_error(old_server.address) == "UnknownModelError"


def test_the_old_server_answers_todays_sdk(old_server, assert_serves_alike):
    assert_serves_alike(old_server, ONE_PER_INPUT, "new")


def test_the_old_server_ranks_a_data_frame_by_position(old_server, recorded, assert_same_rankings):
    rows = recorded["plain_tree"].inputs
    with shortlist.Client(old_server.address, "plain_tree") as client:
        assert_same_rankings(client.rank_many(pd.DataFrame(rows).add_prefix("x")), client.rank_many(rows))


def test_the_old_server_answers_todays_async_client(old_server, recorded, assert_same_rankings):
    record = recorded["transformer"]

    async def ask():
        async with shortlist.AsyncClient(old_server.address, "transformer") as client:
            return [r for options in record.choices for r in await client.rank_many(record.inputs, **options)]

    assert_same_rankings(asyncio.run(ask()), record.answers["graph"])


def test_the_old_server_answers_concurrent_calls_with_mixed_options(
    old_server, recorded, assert_same_rankings
):
    record = recorded["plain_tree"]

    async def ask(trusting):
        async with shortlist.AsyncClient(old_server.address, "plain_tree") as client:
            await client.rank(record.inputs[0])
            client._protocol._model.mixes_options = trusting  # as if a newer replica had described the model
            calls = [client.rank(row, **options) for options in record.choices for row in record.inputs]
            return await asyncio.gather(*calls)

    for trusting in (False, True):
        assert_same_rankings(asyncio.run(ask(trusting)), record.answers[MODELS["plain_tree"].engines[0]])


@pytest.mark.parametrize("option", [{"where": {"a": 1}}, {"ignore_unknown": True}, {"min_familiarity": 0.1}])
def test_an_option_that_the_old_server_lacks_says_so(old_server, recorded, option):
    message = f"runs an older Shortlist, which has no {next(iter(option))}; upgrade it"
    with (
        shortlist.Client(old_server.address, "plain_tree") as client,
        pytest.raises(shortlist.InputError, match=message),
    ):
        client.rank(recorded["plain_tree"].inputs[0], **option)


def test_the_onnxruntime_repository_is_served(native_server, assert_serves_alike):
    assert all(f"{native_server.address}/{name}\n" in native_server.log for name in MODELS)
    assert_serves_alike(native_server, OF_VECTORS, "new")


@pytest.mark.parametrize("backend", ["python", "onnxruntime"])
def test_publish_and_roll_back_while_serving(
    release, backend, new_server, native_server, assert_serves_alike, tmp_path
):
    server, name = new_server if backend == "python" else native_server, "plain_tree"

    def in_service():
        with shortlist.Client(server.address, name) as client:
            return client.info().versions

    command("publish", release.copy(f"models/{name}", tmp_path), server.repository)
    try:
        wait_until(lambda: in_service() == (3,))
        assert_serves_alike(server, [name], "new", version=3)
        assert_serves_alike(server, [name], "old", version=3)
    finally:
        command("rollback", server.repository, name)
        wait_until(lambda: in_service() == (1,))
    assert_serves_alike(server, [name], "new")
