"""Faults under load, against real servers."""

import asyncio
import signal
import time
from contextlib import suppress

import psutil
import pytest

from shortlist_client import AsyncClient, Client
from shortlist_core.errors import OverloadedError
from shortlist_core.request.ranking import Ranking
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository.model_config import Tuning
from shortlist_serving.repository.publishing import publish
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.process import is_dead
from shortlist_serving.supervisor.restarts import back_off_s
from shortlist_serving.supervisor.server import Server
from tests.triton_fixtures import Command, fetch, metric, triton_of, under_load, wait_until


@pytest.fixture(scope="module")
def server(triton_runtime, vector_model):
    with Server(vector_model, ServerConfig(name="items", port=0, tuning=Tuning(threads=1))) as server:
        yield server


@pytest.fixture(scope="module")
def row(vectors):
    return vectors[0][0]


@pytest.fixture(scope="module")
def right_ids(vector_model, row):
    return tuple(Ranker.load(vector_model, threads=1).rank(row).ids)


def worker_of(server):
    (worker,) = triton_of(server).children()
    return worker


@pytest.mark.parametrize(
    ("victim", "number", "cause"),
    [
        (triton_of, signal.SIGKILL, "server"),
        (lambda server: triton_of(server).parent(), signal.SIGKILL, "server"),
        (triton_of, signal.SIGSTOP, "hang"),
    ],
    ids=["server", "guardian", "frozen server"],
)
def test_service_is_back_within_10_seconds_and_no_call_fails(server, row, right_ids, victim, number, cause):
    restarts, old_worker = metric(server, "shortlist_restarts_total", cause=cause), worker_of(server)

    with (
        Client(server.address, "items", timeout_s=15) as client,
        under_load(lambda: tuple(client.rank(row).ids)) as answers,
    ):
        victim(server).send_signal(number)
        killed = time.monotonic()
        wait_until(lambda: fetch(server, "ready")[0] == 503)
        assert fetch(server, "live")[0] == 200
        with Client(server.address, "items", timeout_s=15) as newcomer:
            wait_until(lambda: not newcomer.ready() or fetch(server, "ready")[0] == 200)
            assert tuple(newcomer.rank(row).ids) == right_ids
        outage = time.monotonic() - killed

    assert outage < 10
    assert set(answers) == {right_ids}
    wait_until(lambda: fetch(server, "ready")[0] == 200)
    assert metric(server, "shortlist_restarts_total", cause=cause) == restarts + 1
    assert worker_of(server).pid != old_worker.pid and is_dead(old_worker.pid)
    server._supervisor.failures = 0  # these faults are unrelated, so the next needs no back-off


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGALRM], ids=["dead", "frozen", "stuck"]
)
def test_a_worker_is_replaced_without_a_restart_and_no_call_fails(server, row, right_ids, number):
    """SIGALRM is what a batch that never ends gets."""
    triton, replaced = triton_of(server), metric(server, "shortlist_worker_restarts_total")

    with (
        Client(server.address, "items", timeout_s=15) as client,
        under_load(lambda: tuple(client.rank(row).ids)) as answers,
    ):
        worker_of(server).send_signal(number)
        wait_until(lambda: metric(server, "shortlist_worker_restarts_total") == replaced + 1)

    assert set(answers) == {right_ids} and triton_of(server) == triton


def test_a_worker_killed_as_it_starts_is_replaced_too(server, row, right_ids):
    old = triton_of(server)
    old.kill()
    (starting,) = wait_until(lambda: (new := triton_of(server)) and new != old and new.children())
    starting.kill()

    wait_until(lambda: fetch(server, "ready")[0] == 200 and worker_of(server) != starting)
    with Client(server.address, "items") as client:
        assert tuple(client.rank(row).ids) == right_ids


def test_a_worker_that_dies_during_a_switch_costs_no_restart(triton_runtime, vector_model, row, tmp_path):
    publish(vector_model, tmp_path, "items")
    with Server(tmp_path, ServerConfig(port=0, tuning=Tuning(threads=1))) as server:
        triton, first = triton_of(server), worker_of(server)
        first.kill()
        (starting,) = wait_until(lambda: [child for child in triton.children() if child != first])
        starting.suspend()  # until the files of its version are gone
        publish(vector_model, tmp_path, "items")
        wait_until(lambda: metric(server, "shortlist_model_version") == 2)
        with suppress(psutil.NoSuchProcess):
            starting.resume()
        with Client(server.address, "items") as client:
            wait_until(lambda: client.info().versions == (2,) and is_dead(starting.pid))
            time.sleep(2)  # for a second attempt to fail
            assert client.rank(row).version == 2
        assert triton_of(server) == triton and not metric(server, "shortlist_restarts_total", cause="server")


def test_restarts_back_off_up_to_a_limit():
    assert [back_off_s(failures) for failures in (0, 1, 2, 3, 6, 10_000)] == [0, 0.25, 0.5, 1, 5, 5]


def test_two_replicas_share_the_traffic_and_either_may_die(server, vector_model, row, right_ids, tmp_path):
    def served(replica):
        return metric(replica, "shortlist_batch_rows_sum")

    with (
        Command(vector_model, "--name", "items", log=tmp_path / "log") as other,
        Client([server.address, other.address.replace("127.0.0.1", "localhost")], "items") as client,
        under_load(lambda: tuple(client.rank(row).ids)) as answers,
    ):
        before = served(server)
        wait_until(lambda: served(other) >= 50 and served(server) >= before + 50)

        victim = triton_of(other)
        other.process.send_signal(signal.SIGSTOP)  # so that it restarts nothing
        victim.kill()
        count = len(answers)
        wait_until(lambda: len(answers) > count + 50)

        other.process.send_signal(signal.SIGCONT)
        before = served(other)
        wait_until(lambda: served(other) >= before + 20)  # back in the rotation
        other.process.terminate()
        assert other.process.wait(60) == 0

    assert set(answers) == {right_ids}


def test_overload_is_refused_at_once_and_passes(triton_runtime, text_model):
    async def flood(address):
        async with AsyncClient(address, "text", timeout_s=120) as client:
            await client.rank("hello")
            calls = [client.rank_many(["some words " * 40] * 8) for _ in range(60)]
            outcomes = []
            for call in asyncio.as_completed(calls):
                try:
                    outcomes.append(type((await call)[0]))
                except OverloadedError:
                    outcomes.append(OverloadedError)
            return outcomes, await client.rank("hello")

    tuning = Tuning(threads=1, max_batch_size=8, max_queue_size=4)
    with Server(text_model, ServerConfig(name="text", port=0, tuning=tuning)) as server:
        outcomes, afterwards = asyncio.run(flood(server.address))

        assert outcomes.count(OverloadedError) >= 20 and outcomes.count(Ranking) >= 4
        assert outcomes[-1] is Ranking  # the refusals did not wait for the queue
        assert afterwards.labels
        assert metric(server, "shortlist_queue_limit", model="text") == 4
        assert metric(server, "shortlist_restarts_total") == 0
