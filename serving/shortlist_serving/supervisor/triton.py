"""One run of Triton: its flags, its health, and the calls that control it."""

import re
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import grpc
import psutil
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.grpc.model_config_pb2 import ModelConfig

from shortlist_core.errors import ModelError, ServerError, SetupError
from shortlist_serving.backend.settings import LOAD_LIMIT_S
from shortlist_serving.repository.model_config import queue_limit, uses_cuda
from shortlist_serving.supervisor.access import Access
from shortlist_serving.supervisor.config import Security, bracketed, spare_port
from shortlist_serving.supervisor.guardian import DRAIN_TIMEOUT_S
from shortlist_serving.supervisor.mirror import SETTINGS, LoadError
from shortlist_serving.supervisor.process import TritonProcess, is_dead

STUCK_AFTER_S = 1.5
MAX_MISSED_PINGS = 15
_LOAD_TIMEOUT_S = LOAD_LIMIT_S + 30

_FIXED_FLAGS = (
    "--model-control-mode=explicit",
    "--load-model=*",
    "--strict-readiness=false",  # otherwise one refused version leaves the server unready for good
    "--disable-auto-complete-config",
    f"--exit-timeout-secs={DRAIN_TIMEOUT_S}",
    "--grpc-http2-min-recv-ping-interval-without-data=5000",  # the SDK pings to find a lost replica
    "--grpc-max-connection-age=120000",  # clients look a DNS name up again only when a connection ends
    "--metrics-address=127.0.0.1",
)
_FAILED_IN_LOG = re.compile(r"failed to load '(.+?)' version (\d+): (.*)")
_FAILED_IN_REPLY = re.compile(r"version (\d+) is at UNAVAILABLE state: (.*)")
_BAD_SETTINGS_IN_LOG = re.compile(r"Poll failed for model directory '(.+?)': (.*)")
_CAUSE = re.compile(r"(?:\w[\w ]*: )*(.*?)(?:\\n.*|[\";]?)$")


@dataclass(frozen=True)
class Launch:
    """How to start Triton: what stays the same from one run to the next."""

    workspace: Path
    command: list[str]
    environment: dict[str, str]
    security: Security
    address: str
    ports: list[int]
    """Those of gRPC and HTTP."""


class Fault(NamedTuple):
    cause: str
    """One word, for the metrics."""
    message: str


def listening_flags(host: str, port: int) -> list[str]:
    return [f"--grpc-address={bracketed(host)}", f"--grpc-port={port}", "--allow-http=false"]


class Triton:
    def __init__(self, launch: Launch, models: Collection[ModelConfig]) -> None:
        self._workspace = workspace = launch.workspace
        self.access = Access(launch.security, workspace)
        self.metrics_port = spare_port(launch.ports)
        command = [
            *launch.command,
            *_FIXED_FLAGS,
            *self.access.flags,
            f"--model-repository={workspace / 'repository'}",
            f"--metrics-port={self.metrics_port}",
            f"--allow-gpu-metrics={str(any(map(uses_cuda, models))).lower()}",
            # More requests in flight than this pool holds crash Triton 2.51.
            f"--grpc-infer-allocation-pool-size={max(16384, 2 * sum(map(queue_limit, models)))}",
        ]
        self._channel = self.access.channel(launch.address)
        self._calls = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._started = time.monotonic()
        self._frozen: set[psutil.Process] = set()
        self._last_look, self._last_ping, self._missed_pings = 0.0, 0.0, 0
        self.process = TritonProcess(workspace, command, launch.environment, self.access.secret_flags)

    def has_started(self) -> bool:
        """Whether every model is loaded and warm. Raises the reason if that will never be."""
        if self.crash() or self._stuck():
            raise self._start_failure()
        if time.monotonic() > self._started + _LOAD_TIMEOUT_S:
            raise SetupError(f"Triton was not ready after {_LOAD_TIMEOUT_S} s")
        try:
            # Its metrics port opens last, and is its own even if another server has taken the gRPC port.
            socket.create_connection(("127.0.0.1", self.metrics_port), timeout=1).close()
            if not self._calls.ServerReady(service_pb2.ServerReadyRequest(), timeout=1).ready:
                return False
        except OSError:
            return False
        except grpc.RpcError as error:
            if re.search("verif|certificate", details := error.details() or "", re.IGNORECASE):
                raise SetupError(f"gRPC refuses the server's certificate: {details}") from None
            return False
        self.process.mark_ready()
        return True

    def load(self, name: str) -> None:
        """Take up a model's changed files. Its old versions answer until the new ones are warm."""
        request = service_pb2.RepositoryModelLoadRequest(model_name=name)
        try:
            self._calls.RepositoryModelLoad(request, timeout=_LOAD_TIMEOUT_S, metadata=self.access.metadata)
        except grpc.RpcError as error:
            details = error.details() or ""
            if match := _FAILED_IN_REPLY.search(details):
                raise LoadError(name, int(match[1]), self._cause(match[2])) from None
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise ServerError(f"Triton stopped while it loaded '{name}'") from None
            raise ModelError(details) from None

    def crash(self) -> Fault | None:
        """The death of Triton. Any thread may ask."""
        if not self.process.running:
            return Fault("server", f"Triton ended with exit code {self.process.exit_code}")
        if self.process.ready and is_dead(self.process.pid):
            return Fault("server", "Triton died")
        return None

    def hang(self) -> Fault | None:
        """A frozen or silent Triton, if asked many times a second. A worker stuck in a batch ends itself."""
        if fault := self._stuck():
            return fault
        if (now := time.monotonic()) > self._last_ping + 1:
            self._last_ping = now
            try:
                self._calls.ServerLive(service_pb2.ServerLiveRequest(), timeout=1)
                self._missed_pings = 0
            except grpc.RpcError:
                self._missed_pings += 1
        return Fault("hang", "Triton does not answer") if self._missed_pings >= MAX_MISSED_PINGS else None

    def close(self) -> None:
        self.process.close()
        self._channel.close()

    def _stuck(self) -> Fault | None:
        """A stopped Triton. A stopped worker is killed, and the bridge replaces it."""
        if (now := time.monotonic()) > self._last_look + STUCK_AFTER_S:
            before, self._frozen, self._last_look = self._frozen, self.process.frozen(), now
            for process in before & self._frozen:
                if process.pid == self.process.pid:
                    return Fault("hang", "Triton is frozen")
                with suppress(psutil.Error):
                    process.kill()
        return None

    def _start_failure(self) -> ModelError | SetupError:
        for line in list(self.process.log):
            if match := _FAILED_IN_LOG.search(line):
                return LoadError(match[1], int(match[2]), self._cause(match[3]))
            if match := _BAD_SETTINGS_IN_LOG.search(line):
                return LoadError(match[1], SETTINGS, match[2].rstrip('"'))
        code, cause = self.process.exit_code, self.process.first_error()
        return SetupError(f"Triton did not start (exit code {code}): {cause}")

    def _cause(self, text: str) -> str:
        match = _CAUSE.match(text)
        return (match[1] if match else text).replace(f"{self._workspace}/repository/", "")
