"""Starts the FastAPI server, and calls it over connections that stay open."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

from benchmarks.harness.environments import python_of
from benchmarks.harness.models import ROOT
from benchmarks.harness.served import HOST, Rank, Served, on_the_servers_cpu
from benchmarks.rivals.worker import ONE_THREAD
from shortlist_serving.supervisor.config import free_ports

START_LIMIT_S = 300


@contextmanager
def fastapi(folder: Path, form: str) -> Iterator[Served]:
    (port,) = free_ports(HOST, {"--port": 0})
    command = [python_of("fastapi"), "-m", "benchmarks.rivals.web_server", folder, form, port]
    with on_the_servers_cpu():
        server = subprocess.Popen(list(map(str, command)), cwd=ROOT, env=os.environ | ONE_THREAD)
    try:
        _wait_for(server, port)
        yield Served(
            partial(_connected, port),
            f"{HOST}:{port}",
            f"http://{HOST}:{port}/rank",
            psutil.Process(server.pid),
        )
    finally:
        server.kill()
        server.wait()


@contextmanager
def _connected(port: int) -> Iterator[Rank]:
    """Each caller has a connection by the end of the warm-up."""
    idle = SimpleQueue[HTTPConnection]()

    def rank(text: str) -> list[str]:
        try:
            connection = idle.get_nowait()
        except Empty:
            connection = HTTPConnection(HOST, port, timeout=60)
        try:
            body = json.dumps({"input": text}).encode()
            connection.request("POST", "/rank", body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())["labels"]
        finally:
            idle.put(connection)

    yield rank
    while not idle.empty():
        idle.get().close()


def _wait_for(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_LIMIT_S
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), 1):
            return
        time.sleep(0.2)
    raise SystemExit("The FastAPI server did not start.")
