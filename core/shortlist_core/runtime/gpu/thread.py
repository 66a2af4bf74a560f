"""The one thread that does all of a process's work on devices: loading, running and freeing.

A CUDA graph and a cuBLAS handle belong to the thread that made them, and while a graph is being captured
no other thread of the process may call CUDA.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from shortlist_core.errors import SetupError

NAME = "shortlist-device"
Result = TypeVar("Result")

# Not a ThreadPoolExecutor: the garbage collector hands in jobs too, and only this queue is reentrant.
_jobs = SimpleQueue[Callable[[], object]]()
_starting = threading.Lock()
_process: int | None = None


def on_device_thread(job: Callable[[], Result]) -> Result:
    """Wait for `job`, after those that were handed in before it."""
    global _process
    with _starting:
        if _process is None:
            threading.Thread(target=_work, name=NAME, daemon=True).start()
            _process = os.getpid()
    if _process != os.getpid():
        raise SetupError("a forked process cannot use its parent's GPU; start workers with the method spawn")
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    _jobs.put(run)
    return future.result()


def later(job: Callable[[], object]) -> None:
    """Hand in a job that cannot fail, without waiting. It is safe in a finalizer."""
    _jobs.put(job)


def _work() -> None:
    while True:
        _jobs.get()()
