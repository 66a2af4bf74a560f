"""How the supervisor knows that a backend process (Triton's "stub") is dead, which Triton never reports.

Each stub keeps a file named after its process id from the start of loading until it is unloaded.
"""

import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from shortlist_core.format.atomic import staged

FOLDER_VARIABLE = "SHORTLIST_STUBS"
LOAD_LIMIT_S = 600


class Stub(NamedTuple):
    model: str
    version: int
    loading: bool


def register(stub: Stub) -> None:
    if path := _stub_file():
        with staged(path) as new:
            new.write_text(f"{stub.model} {stub.version} {stub.loading:d}")


def unregister() -> None:
    if path := _stub_file():
        path.unlink(missing_ok=True)


def give_up(reason: str) -> None:
    """End this stub, if there is a supervisor to replace it."""
    if _stub_file():
        os.write(2, f"{reason}\n".encode())
        os._exit(1)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    """The kernel ends a supervised stub that is stuck in the block, whatever locks it holds."""
    signal.alarm(seconds if FOLDER_VARIABLE in os.environ else 0)
    try:
        yield
    finally:
        signal.alarm(0)


def shared_file(name: str, size: int) -> mmap.mmap:
    """Memory that other processes see, at first all zeros. Without a supervisor it is private."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return mmap.mmap(-1, size)
    with Path(folder, name).open("a+b") as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)


def registered(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]


def describe(folder: Path, pid: int) -> Stub | None:
    """None if the stub has unregistered meanwhile, so that its end is no fault."""
    try:
        model, version, loading = (folder / str(pid)).read_text().split()
    except FileNotFoundError:
        return None
    return Stub(model, int(version), loading == "1")


def _stub_file() -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder, str(os.getpid())) if folder else None
