"""The SDK before proxies and servers that misbehave. They are gRPC's own server, on loopback."""

import asyncio
import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest
from tritonclient.grpc import service_pb2 as calls
from tritonclient.grpc import service_pb2_grpc as service

from shortlist import AsyncClient, Client, InputError, OverloadedError, ServerError, UnreachableError
from shortlist_client import transport
from shortlist_core.format.manifest import Manifest
from shortlist_serving.repository.model_config import config_for

Status = grpc.StatusCode
ROW = [0.0] * 24
ACCEPTS_PINGS = {"grpc.http2.min_ping_interval_without_data_ms": 50}


@pytest.fixture
def peer(vector_model):
    """Starts a server that describes a real model, and calls `infer(context)` for each ranking."""
    config = config_for(Manifest.read(vector_model), "model")

    def start(infer, options=None):
        class Servicer(service.GRPCInferenceServiceServicer):
            def ModelConfig(self, request, context):
                return calls.ModelConfigResponse(config=config)

            def ModelInfer(self, request, context):
                infer(context)

        server = grpc.server(ThreadPoolExecutor(8), options=[*(options or {}).items()])
        service.add_GRPCInferenceServiceServicer_to_server(Servicer(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        stack.callback(lambda: server.stop(None).wait())
        return f"127.0.0.1:{port}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def quick_pings(monkeypatch):
    """One a second, which is the most that gRPC sends."""
    options = [(name, 1000 if value == 10_000 else value) for name, value in transport._OPTIONS]
    monkeypatch.setattr(transport, "_OPTIONS", options)


def test_a_request_over_grpcs_own_limit_is_an_input_error(peer):
    address = peer(None, {"grpc.max_receive_message_length": 1000})
    with Client(address, "model") as client, pytest.raises(InputError, match=r"too large.* vs\. 1000"):
        client.rank_many([ROW] * 20)


@pytest.mark.parametrize(
    ("status", "details", "error", "tries"),
    [
        (Status.RESOURCE_EXHAUSTED, "grpc: received message larger than max (9 vs. 4)", InputError, 1),
        (Status.RESOURCE_EXHAUSTED, "gRPC message exceeds maximum size 4194304: 5000000", InputError, 1),
        (Status.OUT_OF_RANGE, "Error, decoded message length too large: found 9 bytes", InputError, 1),
        (Status.UNKNOWN, "Received http2 header with status: 413", InputError, 1),
        (Status.UNKNOWN, "Payload Too Large", InputError, 1),
        (Status.RESOURCE_EXHAUSTED, "rate limit exceeded", OverloadedError, 3),
    ],
)
def test_a_proxys_refusal_is_quoted_and_repeated_only_if_that_can_help(peer, status, details, error, tries):
    seen = []
    address = peer(lambda context: (seen.append(1), context.abort(status, details)))
    with Client(address, "model") as client, pytest.raises(error) as raised:
        client.rank(ROW)
    assert details in str(raised.value) and len(seen) == tries


@pytest.mark.parametrize("many", [False, True])
def test_a_cancelled_call_fails_in_silence(peer, many):
    arrived, cancelled, reported = threading.Event(), threading.Event(), []

    def fail_later(context):
        arrived.set()
        cancelled.wait(30)
        context.abort(Status.INTERNAL, "too late")

    async def cancel(address):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: reported.append(context))
        async with AsyncClient(address, "model") as client:
            task = asyncio.create_task(client.rank_many([ROW] * 500) if many else client.rank(ROW))
            await asyncio.to_thread(arrived.wait, 30)
            task.cancel()
            await asyncio.wait([task])
            cancelled.set()
            await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
        del task
        gc.collect()

    asyncio.run(cancel(peer(fail_later)))
    assert reported == []


@contextmanager
def relay_to(address, frozen):
    """Passes one connection's bytes on until `frozen` is set, and then keeps it open in silence."""

    def pump(source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not frozen.is_set():
                target.sendall(data)

    def accept():
        client = stack.enter_context(listener.accept()[0])
        listener.close()
        threading.Thread(target=pump, args=(server, client), daemon=True).start()
        pump(client, server)

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = stack.enter_context(socket.create_connection(("127.0.0.1", int(address.split(":")[1]))))
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_server_that_freezes_late_in_a_call_is_noticed_before_the_deadline(peer, quick_pings):
    frozen = threading.Event()

    def freeze_after_many_pings(context):
        frozen.wait(3.5)
        frozen.set()

    with (
        relay_to(peer(freeze_after_many_pings, ACCEPTS_PINGS), frozen) as address,
        Client(address, "model", timeout_s=8) as client,
        pytest.raises(UnreachableError),
    ):
        client.rank(ROW)
    assert frozen.is_set()


def test_a_long_call_gets_through_a_server_that_refuses_frequent_pings(peer, quick_pings):
    tries = []

    def slow(context):
        tries.append(ended := threading.Event())
        context.add_callback(ended.set)
        ended.wait(5.5)
        context.abort(Status.INTERNAL, "the work is done")

    with (
        Client(peer(slow), "model", timeout_s=60) as client,
        pytest.raises(ServerError, match="work is done"),
    ):
        client.rank(ROW)
    assert len(tries) > 1
