"""Starts servers on loopback, on one CPU, and leaves the other CPUs to the load generator."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from shortlist import Client
from shortlist_serving.repository.model_config import Tuning

NAME = "model"
CPUS = sorted(os.sched_getaffinity(0))

Rank = Callable[[Any], Any]


class Served(NamedTuple):
    connect: Callable[[], AbstractContextManager[Rank]]
    """Gives a function from a text to its labels, which threads may share. It pickles."""
    address: str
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
def serving(source: Path, *flags: str, program: Sequence[str] = ("-m", "shortlist")) -> Iterator[Served]:
    """`shortlist serve`, in a process of its own so that its supervisor does not share the generator's."""
    command = [sys.executable, *program, "serve", str(source), "--port=0", *flags]
    with on_the_servers_cpu():
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise SystemExit("Triton did not start.")
            _, _, address, name = line.strip().split("/")
            yield Served(partial(_connected, address, name), address, psutil.Process(process.pid))
        finally:
            process.terminate()


@contextmanager
def triton(folder: Path, tuning: Tuning) -> Iterator[Client]:
    """A client of the model. The supervisor is paused: a dozen idle ones would take a quarter of the CPU."""
    flags = (
        f"--{name.replace('_', '-')}={value}" for name, value in vars(tuning).items() if value is not None
    )
    with (
        serving(folder, f"--name={NAME}", *flags) as server,
        Client(server.address, NAME, timeout_s=60) as client,
    ):
        server.process.suspend()
        try:
            yield client
        finally:
            server.process.resume()


@contextmanager
def _connected(address: str, name: str) -> Iterator[Rank]:
    with Client(address, name, timeout_s=60) as client:
        yield lambda text: client.rank(text).labels
