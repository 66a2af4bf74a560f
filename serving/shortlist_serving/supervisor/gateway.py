"""Keeps the gateway's process running. The port is the supervisor's, so callers wait while that restarts."""

import json
import logging
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

from shortlist_serving.gateway.settings import Settings
from shortlist_serving.supervisor.guardian import DRAIN_TIMEOUT_S

logger = logging.getLogger(__name__)


class GatewayProcess:
    def __init__(self, host: str, port: int, address: str, environment: dict[str, str]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=2048)
        self._address, self._environment = address, environment
        self._process: subprocess.Popen[bytes] | None = None
        self._credentials: Mapping[str, str | None] = {}

    def keep_running(self, credentials: Mapping[str, str | None]) -> None:
        """Start it if it has ended, or if a new run of Triton has read renewed certificates."""
        if self._process and (has_ended := self._process.poll() is not None):
            logger.warning(
                "Restarting the HTTP gateway, which ended with exit code %s", self._process.returncode
            )
        if self._process and not has_ended and credentials == self._credentials:
            return
        self._stop()
        settings = Settings(self._listener.fileno(), self._address, DRAIN_TIMEOUT_S, **credentials)
        self._credentials, self._process = (
            credentials,
            subprocess.Popen(
                [sys.executable, "-m", "shortlist_serving.gateway"],
                env=self._environment,
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[settings.listener],
                start_new_session=True,  # away from the terminal's Ctrl-C
            ),
        )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(settings).encode() + b"\n")

    def close(self) -> None:
        """Returns once the requests that it has accepted are answered."""
        self._listener.close()
        self._stop()

    def _stop(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=DRAIN_TIMEOUT_S + 2)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None
