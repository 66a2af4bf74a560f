"""Load generators: threads that share a Python client, NVIDIA's perf_analyzer for gRPC, and wrk for HTTP."""

import csv
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import tritonclient.grpc as triton

from benchmarks.harness.environments import python_of
from benchmarks.harness.served import NAME, Served
from shortlist.bench.load import closed_loop
from shortlist_core import wire
from shortlist_serving.install.cache import installed
from shortlist_serving.install.runtime import TRITON

WARM_UP_S = 0.2
LIBRARIES = {"libb64.so.0d": "libb64*", "libcudart.so.12": "libcudart*"}
"""perf_analyzer links these even without a GPU. The wheel of Triton has both, under other names."""
WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(run, latency)
  local failed = run.errors.status + run.errors.connect + run.errors.read + run.errors.timeout
  print(failed, run.requests, run.duration, latency:percentile(50), latency:percentile(99))
end
"""


class Figures(NamedTuple):
    """Of callers that each send one text, and the next when it is answered."""

    rate: float
    p50_ms: float
    p99_ms: float
    server_us: float
    """The server's CPU time for a request."""


def from_threads(server: Served, texts: Sequence[Any], callers: int, seconds: int) -> Figures:
    with server.connect() as rank:
        closed_loop(rank, texts[::-1], callers, WARM_UP_S, failures=())
        before = server.cpu_seconds()
        run = closed_loop(rank, texts, callers, seconds, failures=())
        cost = 1e6 * (server.cpu_seconds() - before) / len(run.latencies)
    p50, p99 = 1e3 * np.percentile(run.latencies, [50, 99])
    return Figures(len(run.latencies) / run.seconds, p50, p99, cost)


def from_perf_analyzer(server: Served, texts: Sequence[str], callers: int, seconds: int) -> Figures:
    command: list[object] = [python_of("perf_analyzer").with_name("perf_analyzer"), "-m", NAME, "-i", "grpc"]
    command += ["-u", server.address, "--async", "--concurrency-range", callers]
    # It measures three windows, and would go on until they agree.
    command += ["--measurement-interval", 1000 * seconds // 3, "--stability-percentage", 999]
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, pattern in LIBRARIES.items():
            (folder / name).symlink_to(next(installed(TRITON).rglob(pattern)))
        (folder / "rows.json").write_text(json.dumps({"data": [{wire.INPUT: [text]} for text in texts]}))
        command += ["--input-data", folder / "rows.json", "-f", folder / "figures.csv"]
        before, answered = server.cpu_seconds(), _answered(server)
        _output(command, LD_LIBRARY_PATH=temporary)
        cost = 1e6 * (server.cpu_seconds() - before) / (_answered(server) - answered)
        (row,) = csv.DictReader((folder / "figures.csv").read_text().splitlines())
    p50, p99 = (float(row[f"{name} latency"]) / 1e3 for name in ("p50", "p99"))
    return Figures(float(row["Inferences/Second"]), p50, p99, cost)


def from_wrk(server: Served, texts: Sequence[str], callers: int, seconds: int) -> Figures:
    if not shutil.which("wrk"):
        raise SystemExit("This needs wrk. On Debian or Ubuntu: apt install wrk")
    with TemporaryDirectory() as temporary:
        (script := Path(temporary, "post.lua")).write_text(WRK_SCRIPT)
        (bodies := Path(temporary, "bodies")).write_text(
            "\n".join(json.dumps({"input": own}) for own in texts)
        )
        before = server.cpu_seconds()
        told = _output(
            ["wrk", "-t1", f"-c{callers}", f"-d{seconds}s", "-s", script, server.url, "--", bodies]
        )
        spent = server.cpu_seconds() - before
    failed, requests, microseconds, p50, p99 = map(float, told.splitlines()[-1].split())
    if failed:
        raise SystemExit(f"{failed:.0f} requests to {server.url} failed.")
    return Figures(1e6 * requests / microseconds, p50 / 1e3, p99 / 1e3, 1e6 * spent / requests)


def _answered(server: Served) -> int:
    with triton.InferenceServerClient(server.address) as client:
        return client.get_inference_statistics(NAME).model_stats[0].inference_count


def _output(command: Sequence[object], **variables: str) -> str:
    return subprocess.check_output(
        list(map(str, command)), env=os.environ | variables, text=True, timeout=600
    )
