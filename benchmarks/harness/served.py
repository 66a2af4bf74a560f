"""Starts servers on loopback, on one CPU, and leaves the other CPUs to the load generator."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from shortlist import Client
from shortlist_serving.supervisor.config import free_ports

NAME, HOST = "model", "127.0.0.1"
CPUS = sorted(os.sched_getaffinity(0))

Rank = Callable[[Any], Any]


class Served(NamedTuple):
    connect: Callable[[], AbstractContextManager[Rank]]
    """Gives a function from a text to its labels, which threads may share."""
    address: str
    url: str
    """Takes {"input": text} as JSON."""
    process: psutil.Process

    def cpu_seconds(self) -> float:
        """Of all the server's processes."""
        return sum(sum(own.cpu_times()[:2]) for own in [self.process, *self.process.children(recursive=True)])


@contextmanager
def on_the_servers_cpu() -> Iterator[None]:
    """Processes and threads that start inside the block stay on it."""
    os.sched_setaffinity(0, CPUS[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS[1:] or CPUS)


@contextmanager
def serving(
    source: Path, *flags: str, program: Sequence[str] = ("-m", "shortlist"), variables: Mapping[str, str] = {}
) -> Iterator[Served]:
    """`shortlist serve`, in a process of its own so that its supervisor does not share the generator's."""
    (port,) = free_ports(HOST, {"--http-port": 0})
    command = [sys.executable, *program, "serve", str(source), "--port=0", f"--http-port={port}", *flags]
    with on_the_servers_cpu():
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env={**os.environ, **variables}
        )
    with process:
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise SystemExit("Triton did not start.")
            _, _, address, name = line.strip().split("/")
            url = f"http://{HOST}:{port}/v1/models/{name}/rank"
            yield Served(partial(_connected, address, name), address, url, psutil.Process(process.pid))
        finally:
            process.terminate()


@contextmanager
def _connected(address: str, name: str) -> Iterator[Rank]:
    with Client(address, name, timeout_s=60) as client:
        yield lambda text: client.rank(text).labels
