"""Runs NVIDIA's `tritonserver`, supervised, on a model folder or a repository."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn, Self

from shortlist_core.errors import ServerError
from shortlist_core.runtime.onnx import Hardware
from shortlist_serving.install.runtime import check_platform, set_up_runtime
from shortlist_serving.install.workspace import (
    METRICS_FOLDER,
    child_environment,
    new_workspace,
    repository_of,
)
from shortlist_serving.supervisor.config import ServerConfig, free_ports, join_address
from shortlist_serving.supervisor.gateway import GatewayProcess
from shortlist_serving.supervisor.guardian import remove_leftovers
from shortlist_serving.supervisor.mirror import Mirror
from shortlist_serving.supervisor.monitoring import monitoring
from shortlist_serving.supervisor.restarts import Supervisor
from shortlist_serving.supervisor.triton import Launch, listening_flags

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Server:
    """Entering it starts Triton and waits until it is ready; leaving it drains and stops Triton."""

    address: str
    """Where a client on this machine reaches gRPC, as HOST:PORT."""
    metrics_url: str
    http_url: str | None

    def __init__(
        self, model_or_repository: str | os.PathLike[str], config: ServerConfig | None = None
    ) -> None:
        self._source = Path(model_or_repository).absolute()
        self._config = config or ServerConfig()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        check_platform()
        config = self._config
        with ExitStack() as cleanup:
            workspace = new_workspace()
            cleanup.callback(remove_leftovers, workspace)
            source = repository_of(self._source, config.name, workspace)
            Hardware(1, config.tuning.device or "cpu")  # fails at once without its provider
            runtime = set_up_runtime()
            port, metrics_port, *http_port = free_ports(config.host, config.ports)
            host = _LOOPBACK_OF_WILDCARD.get(config.host, config.host)
            self.address = join_address(host, port)
            self.metrics_url = f"http://{join_address(host, metrics_port)}/metrics"
            scheme = "https" if config.security.tls_cert else "http"
            self.http_url = f"{scheme}://{join_address(host, *http_port)}" if http_port else None
            (metrics_folder := workspace / METRICS_FOLDER).mkdir()
            command, environment = (
                [str(runtime.executable), *listening_flags(config.host, port)],
                child_environment(workspace),
            )
            launch = Launch(
                workspace, command, environment, config.security, self.address, [port, *http_port]
            )
            gateway = (
                GatewayProcess(config.host, http_port[0], self.address, environment) if http_port else None
            )
            self._supervisor = Supervisor(
                Mirror(source, workspace / "repository", config, runtime), launch, gateway
            )
            cleanup.enter_context(monitoring(config.host, metrics_port, self._supervisor, metrics_folder))
            cleanup.callback(self._supervisor.stop)
            self._supervisor.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def models(self) -> list[str]:
        return list(self._supervisor.mirror.served)

    def wait(self) -> NoReturn:
        """Block until interrupted."""
        self._supervisor.wait()
        raise ServerError("the supervisor has stopped")
