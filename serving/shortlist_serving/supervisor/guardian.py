"""Triton's parent process, which cleans up even after its owner is killed.

Run as `guardian.py WORKSPACE`, with only the standard library. Standard input brings the command as a
line of JSON, then orders of one byte. Its end means that the owner is dead, however it died. Standard
output has Triton's process id, its log, and last its exit code.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

DRAIN_TIMEOUT_S = 30
DRAIN, HALT, LEAVE = b"d", b"h", b"l"
"""Stop Triton after its requests; stop it almost at once; end, leaving the workspace to the owner."""
EXIT_LINE = "exit code "

_GRACE_S = {HALT: 0.5}
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def remove_leftovers(workspace: Path) -> None:
    shutil.rmtree(workspace, ignore_errors=True)


def guard(command: list[str]) -> int:
    """Run `command` until it ends or is to be stopped, leave none of its processes, return its code."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphaned workers come here, as a container's init may not reap
    # A service manager signals every process at once. Triton then drains, and the owner gives the orders.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    def before_start() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.write(1, b"%d\n" % os.getpid())

    triton = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=before_start,
        restore_signals=False,  # SIGPIPE stays ignored, so that Triton can drain with no reader of its log
    )
    deadline, orders = float("inf"), [0]
    while triton.poll() is None and time.monotonic() < deadline:
        if select.select(orders, [], [], 0.05)[0]:
            order = os.read(0, 1)
            orders = orders if order else []
            deadline = min(deadline, time.monotonic() + _GRACE_S.get(order, DRAIN_TIMEOUT_S + 2))
            triton.terminate()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(triton.pid, signal.SIGKILL)
    code = triton.wait()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-triton.pid, 0)
    return code if code >= 0 else 128 - code


def _say(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"\n{line}\n".encode(errors="replace"))


def _main(workspace: Path) -> None:
    import fcntl  # Windows has none, and must be able to import this module to be told so

    fcntl.flock(os.open(workspace, os.O_RDONLY), fcntl.LOCK_SH)  # systemd's cleaner of /tmp then keeps off
    with open(0, "rb", buffering=0, closefd=False) as orders:
        if line := orders.readline():
            command = json.loads(line)
            try:
                code = guard(command)
            except OSError as error:
                _say(f"cannot run {command[0]}: {error.strerror}")
                code = 127
            _say(f"{EXIT_LINE}{code}")
        while order := orders.read(1):
            if order == LEAVE:
                return
    remove_leftovers(workspace)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
