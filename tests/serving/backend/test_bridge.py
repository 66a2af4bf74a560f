"""The C backend in a real Triton, with the address and undefined-behaviour sanitizers if `cc` has them."""

import random
import shutil
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from shortlist_serving import bridge
from shortlist_serving.backend import settings
from shortlist_serving.repository.model_config import Tuning
from shortlist_serving.supervisor import guardian
from shortlist_serving.supervisor import server as server_module
from shortlist_serving.supervisor.config import ServerConfig
from tests.serving.backend.faulty_worker import GARBLE, SLEEP
from tests.triton_fixtures import metric, wait_until


@pytest.fixture(scope="module")
def server(triton_runtime, vector_model, tmp_path_factory):
    folder, runtime = tmp_path_factory.mktemp("sanitized"), triton_runtime
    found = (
        shutil.which("cc")
        and subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    )
    with pytest.MonkeyPatch.context() as patch:
        if found and Path(found).is_file():
            bridge.compile_bridge(
                library := folder / bridge.LIBRARY,
                "-fsanitize=address,undefined",
                "-fno-sanitize-recover=all",
            )
            options = "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0"  # of Triton's own
            scripts = {
                "triton": f"LD_PRELOAD='{found} libstdc++.so.6' ASAN_OPTIONS={options} "
                f"SHORTLIST_PYTHON={folder}/python exec {runtime.executable}",
                "python": f"LD_PRELOAD= exec {sys.executable}",
            }
            for name, start in scripts.items():
                (folder / name).write_text(f'#!/bin/sh\n{start} "$@"\n')
                (folder / name).chmod(0o755)
            runtime = replace(runtime, executable=folder / "triton", bridge=library)
        patch.setattr(server_module, "set_up_runtime", lambda: runtime)
        patch.setattr(settings, "WORKER", "tests.serving.backend.faulty_worker")
        config = ServerConfig("items", port=0, tuning=Tuning(instances=1, threads=1, max_queue_size=3))
        with server_module.Server(vector_model, config) as server:
            patch.undo()
            yield server
            assert metric(server, "shortlist_restarts_total") == 0  # a sanitizer would have ended Triton
            # Under the address sanitizer Triton unloads its models, and then hangs on its way out.
            patch.setattr(guardian, "DRAIN", guardian.HALT)


@pytest.fixture
def infer(server):
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer


def request(*values, **parameters):
    row = struct.pack("<24f", *values, *[0] * (24 - len(values)))
    message = service_pb2.ModelInferRequest(model_name="items", raw_input_contents=[row])
    message.inputs.add(name="INPUT", datatype="FP32", shape=[1, 24])
    for name, value in parameters.items():
        message.parameters[name].int64_param = value
    return message


def test_a_malformed_answer_costs_only_its_request(server, infer):
    expected, failures = infer(request(1)).raw_output_contents, 0
    for seed in range(14):
        try:
            infer(request(GARBLE, seed), timeout=60)
        except grpc.RpcError:
            failures += 1
        assert infer(request(1), timeout=60).raw_output_contents == expected
    assert failures >= 7 and metric(server, "shortlist_worker_restarts_total") >= 7


def test_malformed_requests_are_refused_and_kill_no_worker(server, infer):
    generator, restarts = random.Random(0), metric(server, "shortlist_worker_restarts_total")
    names = ["k", "where", "boost", "row_options", "as_json", "columns", "timeout", "", "é" * 5_000]
    values = {"int64_param": [0, -1, 3, 2**63 - 1], "uint64_param": [2**64 - 1], "bool_param": [True]}
    values |= {
        "double_param": [float("nan"), 0.5],
        "string_param": ["", "a\0b", "[" * 50_000, '{"a": 1}', "[0]"],
    }
    for _ in range(600):
        message = request(1)
        for _ in range(generator.randrange(3)):
            kind = generator.choice(list(values))
            setattr(message.parameters[generator.choice(names)], kind, generator.choice(values[kind]))
        if generator.random() < 0.3:
            message.inputs[0].shape[:] = generator.choices(
                [0, 1, 2, 24, 65, -1, 2**40], k=generator.randrange(4)
            )
        if generator.random() < 0.3:
            message.raw_input_contents[0] = generator.randbytes(generator.choice([0, 3, 96, 192]))
        if generator.random() < 0.3:
            message.outputs.add(name=generator.choice(["IDS", "ERRORS", "DETAILS", "none"]))
        with suppress(grpc.RpcError):
            infer(message, timeout=60)
    assert infer(request(1)).outputs and metric(server, "shortlist_worker_restarts_total") == restarts


def test_the_queue_is_bounded_and_drops_what_expires_or_is_cancelled(server, infer):
    def queued():
        return metric(server, "shortlist_queued_requests", model="items")

    rows = metric(server, "shortlist_batch_rows_sum")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(infer, request(SLEEP, 4))
        time.sleep(0.5)
        kept, cancelled, expiring = (
            infer.future(request(1, **own)) for own in ({}, {}, {"timeout": 1_500_000})
        )
        wait_until(lambda: queued() == 3)
        with pytest.raises(grpc.RpcError, match="maximum queue size"):
            infer(request(1))
        cancelled.cancel()
        assert "timeout expired" in expiring.exception().details()
        wait_until(lambda: queued() == 1)
        assert not slow.done()
    assert kept.result().outputs and metric(server, "shortlist_batch_rows_sum") == rows + 2


def test_a_compiler_that_fails_is_quoted(tmp_path):
    with pytest.raises(bridge.SetupError, match=r"could not build the Triton backend: .*no-such-flag"):
        bridge.compile_bridge(tmp_path / "library.so", "--no-such-flag")
