"""A server's settings and ports, checked before Triton starts."""

import errno
import ipaddress
import socket
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from shortlist_core.errors import InputError, SetupError
from shortlist_core.request.checks import whole_number
from shortlist_core.system.credentials import checked_token
from shortlist_core.wire import GRPC_PORT
from shortlist_serving.repository.model_config import Tuning

METRICS_PORT = 8002


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """With it, every caller must show a certificate that it signed."""
    allow_insecure: bool = False

    def __post_init__(self) -> None:
        if self.token is not None:
            object.__setattr__(self, "token", checked_token(self.token, "the token"))
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise InputError("TLS needs both --tls-cert and --tls-key")


@dataclass(frozen=True)
class ServerConfig:
    name: str | None = None
    """A model folder's name, instead of the folder's own; or the one model to serve of a repository."""
    host: str = "127.0.0.1"
    port: int = GRPC_PORT
    """0 picks a free one, as it does for the other ports."""
    metrics_port: int | None = None
    """The port of /metrics, /ready and /live: by default 8002, or a free one if `port` is 0."""
    http_port: int | None = None
    keep_versions: int = 1
    tuning: Tuning = field(default_factory=Tuning)
    security: Security = field(default_factory=Security)

    def __post_init__(self) -> None:
        if not self.host:
            raise InputError("the host is empty; give an address such as 127.0.0.1")
        whole_number("--keep-versions", self.keep_versions, 1, 100)
        taken: dict[int, str] = {}
        for flag, port in self.ports.items():
            if whole_number(flag, port, 0, 65535) and taken.setdefault(port, flag) != flag:
                raise InputError(f"{taken[port]} and {flag} cannot both be {port}")
        if not self.security.allow_insecure:
            self._check_protection()

    @property
    def ports(self) -> dict[str, int]:
        """The server's ports, by the flag that sets each."""
        metrics = (METRICS_PORT if self.port else 0) if self.metrics_port is None else self.metrics_port
        http = {} if self.http_port is None else {"--http-port": self.http_port}
        return {"--port": self.port, "--metrics-port": metrics, **http}

    @property
    def is_public(self) -> bool:
        try:
            return not ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host != "localhost"

    def _check_protection(self) -> None:
        security, otherwise = self.security, "or pass --allow-insecure if the network is trusted"
        if self.is_public and not (security.token or security.tls_client_ca):
            raise InputError(
                f"anyone who can reach {self.host} could use this server; "
                f"set --token-file, SHORTLIST_TOKEN or --tls-client-ca, {otherwise}"
            )


def free_ports(host: str, wanted: dict[str, int]) -> list[int]:
    """The ports in `wanted`, which is keyed by the flag that sets each, with a free one for every 0."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = []
    with ExitStack() as held:
        for flag, port in wanted.items():
            listener = held.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                listener.bind((host, port))
                listener.listen()
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise SetupError(f"port {port} on {host} is in use; choose another with {flag}") from None
                raise SetupError(f"cannot listen on {join_address(host, port)}: {error.strerror}") from None
            ports.append(listener.getsockname()[1])
    return ports


def spare_port(promised: Container[int]) -> int:
    """A free port on loopback. The `promised` ones look free too, until their servers listen."""
    while (port := free_ports("127.0.0.1", {"": 0})[0]) in promised:
        pass
    return port


def join_address(host: str, port: int) -> str:
    return f"{bracketed(host)}:{port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
