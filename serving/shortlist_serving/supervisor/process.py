"""One run of Triton under its guardian, and its log."""

import contextlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import psutil

from shortlist_core.errors import printable
from shortlist_serving.supervisor import guardian

logger = logging.getLogger(__name__)

_LOG_PREFIX = re.compile(r"^[EWI]\d{4} [^\]]*\] ")
_DEAD = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
_ARGUMENTS_START = 45
"""The field of /proc/PID/stat, counted after the name, that has the address of the arguments."""


class TritonProcess:
    def __init__(
        self, workspace: Path, command: list[str], environment: dict[str, str], secret: Sequence[str] = ()
    ) -> None:
        """`secret` are further arguments, which are erased from the process list once Triton has them."""
        self._secret = list(secret)
        self.log: deque[str] = deque(maxlen=200)
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.ready = False
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", guardian.__file__, str(workspace)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Away from the terminal's Ctrl-C, which would kill the backend before Triton has drained.
            start_new_session=True,
        )
        self._order(json.dumps([*command, *secret]).encode() + b"\n")
        self._reader = threading.Thread(target=self._read_log, name="triton-log", daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self._reader.is_alive() and self._guardian.poll() is None

    def frozen(self) -> set[psutil.Process]:
        """Those among Triton and its workers that are stopped."""
        family = []
        with contextlib.suppress(psutil.Error):
            family = [triton := psutil.Process(self.pid), *triton.children()] if self.pid else []
        return {process for process in family if _status(process.pid) == psutil.STATUS_STOPPED}

    def mark_ready(self) -> None:
        """Show Triton's log from here on. Before, it is harmless noise or goes into `first_error`."""
        self.ready = True
        self._erase_secrets()

    def stop(self, drain: bool = True) -> None:
        """End Triton and its workers. The guardian stays, to clean up should this process be killed."""
        self._order(guardian.DRAIN if drain else guardian.HALT)
        while self.running:
            self._reader.join(0.1)
        if self.exit_code is None and self.pid:  # the guardian itself was killed
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.pid = None
            self._reader.join(5)

    def close(self) -> None:
        self.stop()
        self._order(guardian.LEAVE)
        assert self._guardian.stdin
        with contextlib.suppress(BrokenPipeError):
            self._guardian.stdin.close()
        self._guardian.wait()

    def first_error(self) -> str:
        lines = list(self.log)
        errors = [line for line in lines if line.startswith("E") and "cuda" not in line.lower()]
        return _LOG_PREFIX.sub("", errors[0] if errors else lines[-1]) if lines else "no message"

    def _order(self, order: bytes) -> None:
        assert self._guardian.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._guardian.stdin.write(order)
            self._guardian.stdin.flush()

    def _read_log(self) -> None:
        assert self._guardian.stdout
        with self._guardian.stdout as pipe:
            for raw in pipe:
                line = raw.decode(errors="replace").rstrip()
                if self.pid is None and line.isdecimal():
                    self.pid = int(line)
                elif match := re.fullmatch(rf"{guardian.EXIT_LINE}(\d+)", line):
                    self.exit_code = int(match[1])
                    return
                elif line:
                    if _LOG_PREFIX.match(line):  # it logs only after it has read its arguments
                        self._erase_secrets()
                    self.log.append(line)
                    shown = self.ready and line[0] != "I" and not line.startswith("Signal (")
                    logger.log(logging.WARNING if shown else logging.DEBUG, "Triton: %s", printable(line))

    def _erase_secrets(self) -> None:
        """Overwrite the tokens in Triton's memory: it takes them only as arguments, which anyone can list."""
        secret, self._secret = self._secret, []
        if not secret:
            return
        try:
            fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
            arguments = Path(f"/proc/{self.pid}/cmdline").read_bytes()
            with Path(f"/proc/{self.pid}/mem").open("r+b", buffering=0) as memory:
                for argument in map(str.encode, secret):
                    memory.seek(int(fields[_ARGUMENTS_START]) + arguments.index(argument))
                    memory.write(b"x" * len(argument))
        except (OSError, ValueError, IndexError):
            if not is_dead(self.pid):
                logger.warning("Triton's tokens stay visible to those who can list this machine's processes")


def is_dead(pid: int | None) -> bool:
    return _status(pid) in _DEAD


def _status(pid: int | None) -> str:
    try:
        return psutil.Process(pid).status() if pid else psutil.STATUS_DEAD
    except psutil.Error:
        return psutil.STATUS_DEAD
