"""Concurrent calls share requests to the real Triton, and each still gets what it would have got alone."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shortlist_client import AsyncClient, Client, coalescing
from shortlist_core.errors import DeadlineError, InputError
from shortlist_core.request.options import Options
from shortlist_core.runtime.ranker import Ranker
from tests.triton_fixtures import calls_of, varied_options


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A group waits for the request before it, however slow this machine is. A lost signal would hang."""
    monkeypatch.setattr(coalescing, "HOLD_S", 600)


@pytest.fixture(scope="module")
def local(vector_model):
    return Ranker.load(vector_model, threads=1)


@pytest.fixture(scope="module")
def address(serve_too, vector_model):
    return serve_too(vector_model, "vector")


@pytest.fixture
def run(address, vectors):
    """The result of `scenario(client)`, and the rows of each request that it made."""

    async def run(scenario):
        async with AsyncClient(address, "vector") as client:
            await client.rank(vectors[0][0])
            with calls_of(client) as calls:
                return await asyncio.wait_for(scenario(client), 60), rows_of(calls)

    return lambda scenario: asyncio.run(run(scenario))


def rows_of(calls):
    return [call.request.inputs[0].shape[0] for call in calls if call.method == "ModelInfer"]


def test_a_lone_call_never_waits(run, vectors):
    async def in_turn(client):
        return [await client.rank(row) for row in vectors[0][:3]]

    assert run(in_turn)[1] == [1, 1, 1]


def test_tasks_share_requests_and_keep_their_options(run, local, vectors, assert_same_rankings):
    cases = list(zip(vectors[0], varied_options(local.labels) * 6, strict=False))

    served, rows = run(lambda client: asyncio.gather(*(client.rank(row, **own) for row, own in cases)))

    assert rows == [1, 64, len(cases) - 65]
    assert_same_rankings(served, [local.rank(row, **own) for row, own in cases])


def test_threads_share_requests_and_keep_their_options(address, local, vectors, assert_same_rankings):
    cases, interval = (
        list(zip(vectors[0], varied_options(local.labels) * 50, strict=False)),
        sys.getswitchinterval(),
    )

    with Client(address, "vector") as client, calls_of(client) as calls, ThreadPoolExecutor(16) as pool:
        sys.setswitchinterval(1e-5)
        try:
            served = list(pool.map(lambda case: client.rank(case[0], **case[1]), cases, timeout=60))
        finally:
            sys.setswitchinterval(interval)

    assert sum(rows_of(calls)) == len(cases) > len(calls)
    assert_same_rankings(served, [local.rank(row, **own) for row, own in cases])


@pytest.mark.parametrize("others", [{}, {"allow": ["no such label"]}])
def test_an_error_reaches_only_its_caller(run, local, vectors, others):
    row = vectors[0][0]
    choices = [{}, {"allow": ["no such label"]}, others]

    served, _ = run(
        lambda client: asyncio.gather(*(client.rank(row, **own) for own in choices), return_exceptions=True)
    )

    for result, own in zip(served, choices, strict=True):
        if own:
            with pytest.raises(InputError) as expected:
                local.rank(row, **own)
            assert repr(result) == repr(expected.value)
        else:
            assert result.ids == local.rank(row).ids
    assert served[1] is not served[2]


@pytest.mark.parametrize("in_flight", [False, True])
@pytest.mark.parametrize("victim", [0, 1, 2], ids=["the one before", "the sender", "another"])
def test_a_cancellation_reaches_only_its_caller(run, local, vectors, victim, in_flight):
    inputs = vectors[0][:5]

    async def cancel_one(client):
        tasks = [asyncio.create_task(client.rank(row)) for row in inputs]
        await asyncio.sleep(0)
        if in_flight:
            client._protocol.coalescer.flush()
            await asyncio.sleep(0)
        tasks[victim].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True), await client.rank(inputs[0])

    (served, later), rows = run(cancel_one)

    assert isinstance(served.pop(victim), asyncio.CancelledError) and later.labels
    assert [r.ids for r in served] == [local.rank(row).ids for at, row in enumerate(inputs) if at != victim]
    if victim == 2:
        assert rows == [1, 3 + in_flight, 1]


def test_a_deadline_reaches_only_its_caller(run, vectors):
    async def one_is_late(client):
        tasks = []
        for timeout_s in (30, 30, 1e-6, 30):
            client._config.timeout_s = timeout_s  # as for a call that spent its time reading a file
            tasks.append(asyncio.create_task(client.rank(vectors[0][0])))
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks, return_exceptions=True)

    first, second, late, last = run(one_is_late)[0]

    assert isinstance(late, DeadlineError) and first.ids == second.ids == last.ids


def test_a_silent_request_holds_the_next_calls_only_briefly(run, vectors, monkeypatch):
    monkeypatch.setattr(coalescing, "HOLD_S", 0.002)

    async def beside_it(client):
        silent = client._protocol.rank(vectors[0][0], Options())
        next(silent)  # its call is never made, so never ends
        return await asyncio.gather(*map(client.rank, vectors[0][:3]))

    assert run(beside_it)[1] == [3]


@pytest.mark.parametrize(("quick_row_s", "expected"), [(600, [3]), (0, [1, 2])])
def test_requests_merge_again_after_a_stall_if_the_model_is_quick(
    run, vectors, monkeypatch, quick_row_s, expected
):
    monkeypatch.setattr(coalescing, "QUICK_ROW_S", quick_row_s)

    async def after_a_stall(client):
        await asyncio.gather(*map(client.rank, vectors[0][:3]))
        coalescer = client._protocol.coalescer
        coalescer._in_flight, coalescer._has_room = 3, False  # as if each had outlasted the hold
        coalescer._end()
        tasks = [asyncio.create_task(client.rank(row)) for row in vectors[0][:3]]
        await asyncio.sleep(0)
        coalescer._end()
        await asyncio.gather(*tasks)

    assert run(after_a_stall)[1] == [1, 2, *expected]


def test_closing_lets_the_held_calls_finish(run, vectors):
    async def close_early(client):
        tasks = [asyncio.create_task(client.rank(row)) for row in vectors[0][:4]]
        await asyncio.sleep(0)
        await client.close()
        return await asyncio.gather(*tasks)

    assert all(ranking.labels for ranking in run(close_early)[0])


def test_a_large_input_travels_alone(text_server):
    async def rank():
        async with AsyncClient(text_server.address, "text") as client:
            await client.rank("fever")
            with calls_of(client) as calls:
                await asyncio.gather(*map(client.rank, ["a", "b", "c".ljust(20_000), "d"]))
            return rows_of(calls)

    assert asyncio.run(rank()) == [1, 1, 2]
