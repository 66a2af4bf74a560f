"""Faults inside the model, which faulty_worker.py plants in a real server."""

import asyncio

import pytest

from shortlist_client import AsyncClient, Client, errors
from shortlist_core.errors import ServerError, UnreachableError
from shortlist_serving.backend import settings
from shortlist_serving.repository.model_config import Tuning
from shortlist_serving.repository.publishing import publish
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.triton_fixtures import fetch, metric, under_load, wait_until

GOOD, RAISE, BREAK, CRASH = ([value] + [0] * 23 for value in (1, 101, 102, 103))


@pytest.fixture(scope="module")
def repository(vector_model, tmp_path_factory):
    return publish(vector_model, tmp_path_factory.mktemp("faults"), "items").folder.parents[1]


@pytest.fixture(scope="module")
def server(triton_runtime, repository):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "WORKER", "tests.serving.backend.faulty_worker")
        with Server(repository, ServerConfig(port=0, tuning=Tuning(threads=1, queue_delay_ms=100))) as server:
            patch.undo()
            yield server
            assert metric(server, "shortlist_restarts_total") == 0


@pytest.fixture
def client(server):
    wait_until(lambda: fetch(server, "ready")[0] == 200)
    with Client(server.address, "items", timeout_s=60) as client:
        yield client


def test_an_exception_fails_only_its_request_and_reveals_nothing(server, client, caplog):
    async def together():
        async with AsyncClient(server.address, "items") as client:
            await client.rank(GOOD)
            # The first goes at once, and the others share a request.
            return await asyncio.gather(*map(client.rank, [GOOD, RAISE, GOOD]), return_exceptions=True)

    restarts = metric(server, "shortlist_restarts_total")

    first, error, last = asyncio.run(together())

    assert first == last == client.rank(GOOD)
    assert type(error) is ServerError and str(error).endswith("the model failed; see the server's log")
    wait_until(lambda: "RuntimeError" in caplog.text)
    assert "CONFIDENTIAL" not in caplog.text
    assert metric(server, "shortlist_restarts_total") == restarts


def test_a_model_that_fails_for_good_gets_a_new_worker(server, client, caplog):
    with pytest.raises(ServerError, match="the model failed"):
        client.rank(BREAK)

    assert client.rank(GOOD).labels
    assert "now fails on its own example: the device is lost" in caplog.text


def test_a_request_that_crashes_its_worker_is_not_sent_for_ever(server, client):
    restarts = metric(server, "shortlist_worker_restarts_total")

    with pytest.raises(UnreachableError, match="stopped during the call"):
        client.rank(CRASH)

    assert client.rank(GOOD).labels
    assert metric(server, "shortlist_worker_restarts_total") == restarts + errors.MAX_CRASHES


def test_a_version_whose_process_dies_loading_is_refused(server, client, repository, vector_model):
    with under_load(lambda: client.rank(GOOD).version) as versions:
        publish(vector_model, repository, "items")
        wait_until(lambda: metric(server, "shortlist_refused_versions_total") == 1)
        wait_until(lambda: fetch(server, "ready")[0] == 200)

    assert set(versions) == {1}
