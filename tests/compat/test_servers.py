"""A release's repositories on the real Triton, under today's server, for its SDK and today's."""

import pytest

import shortlist
from tests.compat.releases import RELEASES
from tests.compat.scripts import kinds
from tests.compat.scripts.usage import answers, command, served_answers, served_facts, unknown_model_error
from tests.compat.servers import copy_repository, serving
from tests.plain_triton import plain_triton
from tests.triton_fixtures import wait_until

MODELS = kinds.MODELS[1]
OF_VECTORS = [name for name, kind in MODELS.items() if kind.input == "vector"]
"""The SDK cannot preprocess the others' inputs for the onnxruntime backend."""
FIRST = next(iter(RELEASES))
pytestmark = pytest.mark.parametrize("release", [FIRST], ids=[FIRST[:7]], indirect=True, scope="session")


@pytest.fixture(scope="module")
def new_server(triton_runtime, release, tmp_path_factory):
    with serving(release, "python", MODELS, tmp_path_factory.mktemp("new")) as server:
        yield server


@pytest.fixture(scope="module")
def native_server(full_triton, release, tmp_path_factory):
    """Today's server. A Triton on PATH uses its real onnxruntime backend, and the wheel's a stand-in."""
    folder = tmp_path_factory.mktemp("native")
    with serving(release, "onnxruntime", MODELS, folder, full_triton) as server:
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
    release, recorded, new_server, full_triton, assert_same_rankings, tmp_path
):
    """`shortlist serve` runs no entry point, so only a plain Triton imports the stored one."""
    (entry_point,) = {file.read_text() for file in new_server.repository.glob("*/1/model.py")}
    assert "from shortlist_serving.backend import TritonPythonModel" in entry_point
    repository, record = copy_repository(release, "python", ["vectors"], tmp_path), recorded["vectors"]

    with plain_triton(repository, full_triton) as (triton, at), shortlist.Client(at, "vectors") as client:
        wait_until(lambda: client.ready() or triton.poll() is not None)
        assert triton.poll() is None
        rankings = answers(client, record.inputs, record.choices)

    assert_same_rankings(rankings, record.answers["graph"])


@pytest.mark.parametrize("sdk", ["new", "old"])
def test_todays_server_answers_both_sdks(new_server, sdk, assert_serves_alike):
    assert_serves_alike(new_server, MODELS, sdk)


def test_both_sdks_understand_that_todays_server_lacks_a_model(release, new_server):
    assert release.ask({"error": ("unknown_model_error", new_server.address)})["error"] == "UnknownModelError"
    assert unknown_model_error(new_server.address) == "UnknownModelError"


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
