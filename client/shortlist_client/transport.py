"""A client's gRPC channel, and the steps that the protocol has a client take on it.

An operation is a generator. It yields steps, and is sent each one's result or thrown its exception; what
it returns is the operation's result.
"""

import asyncio
import json
import logging
import re
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import grpc
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from shortlist_client.config import TLS, Address, ClientConfig
from shortlist_core.errors import UnreachableError
from shortlist_core.system.credentials import read_pem
from shortlist_core.wire import TOKEN_HEADER

logger = logging.getLogger(__name__)

_LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|\[::1\]")
_ROUND_ROBIN = ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]}))
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A server that comes back is found within a second, not after minutes of shared back-off.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # A machine that vanishes closes no connection; unanswered pings do.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),  # or a long call gets only two
)
PIPELINE_DEPTH = 4


class Call(NamedTuple):
    method: str
    request: Any
    timeout_s: float


class Pause(NamedTuple):
    seconds: float


class ThreadSignal:
    """Set once, for one waiter. `threading.Event` costs several times as much."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        self._lock.release()

    def wait(self, timeout_s: float | None) -> Any:
        self._lock.acquire(timeout=timeout_s or -1)


class TaskSignal:
    __slots__ = ("_future", "_timer")

    def __init__(self) -> None:
        self._future = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None

    def set(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._future.done():
            self._future.set_result(None)

    def wait(self, timeout_s: float | None) -> Any:
        if timeout_s:
            self._timer = self._future.get_loop().call_later(timeout_s, self.set)
        return self._future


Signal = ThreadSignal | TaskSignal


class Wait(NamedTuple):
    """Until another call sets the signal, or the time is up."""

    signal: Signal
    timeout_s: float | None


class Work(NamedTuple):
    """A function that may block, such as one that reads an image file."""

    function: Callable[[], Any]


class Pipeline(NamedTuple):
    """Operations to run `PIPELINE_DEPTH` at a time, until one fails. Drawing the next one may block."""

    operations: Iterator["Operation[None]"]


T = TypeVar("T")
Step = Call | Pause | Wait | Work | Pipeline
Operation = Generator[Step, Any, T]


class Connection:
    """A channel and its settings. All that blocks or can fail is done as it is made, not as it opens."""

    def __init__(self, config: ClientConfig) -> None:
        first, *others = config.addresses
        self._target = _address_list(config.addresses) if others else f"dns:///{first}"
        # A proxy named in the environment takes one name, and cannot reach this machine's loopback.
        direct = others or _LOOPBACK.fullmatch(first.host)
        self._options: list[tuple[str, Any]] = [*_OPTIONS, ("grpc.enable_http_proxy", int(not direct))]
        if others or first.host != "localhost":  # whose IPv4 and IPv6 addresses are no replicas
            self._options.append(_ROUND_ROBIN)
        self._credentials = _credentials(config.tls) if config.tls else None
        if name := (config.tls and config.tls.server_name) or (others and str(first)):
            self._options.append(("grpc.default_authority", name))
            self._options.append(("grpc.ssl_target_name_override", name))
        self._metadata = ((TOKEN_HEADER, config.token),) if config.token else None

    def open(self, api: ModuleType) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        if self._credentials:
            self.channel = api.secure_channel(self._target, self._credentials, self._options)
        else:
            self.channel = api.insecure_channel(self._target, self._options)
        self._stub = GRPCInferenceServiceStub(self.channel)

    def send(self, call: Call) -> Any:
        """The response, or on a `grpc.aio` channel an awaitable of it."""
        return getattr(self._stub, call.method)(call.request, timeout=call.timeout_s, metadata=self._metadata)


def _credentials(tls: TLS) -> grpc.ChannelCredentials:
    files = (tls.ca, "certificate"), (tls.key, "private key"), (tls.cert, "certificate")
    return grpc.ssl_channel_credentials(*(read_pem(path, kind) if path else None for path, kind in files))


def _address_list(addresses: list[Address]) -> str:
    """gRPC takes a list only of numeric addresses, and of one family."""
    found: dict[tuple[str, int], None] = {}
    unknown = []
    for host, port in addresses:
        try:
            entries = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            unknown.append(host)
            continue
        found |= {(str(entry[4][0]), port): None for entry in entries}
    if not found:
        raise UnreachableError(f"cannot find the address of {', '.join(unknown)}")
    if unknown:
        logger.warning("Cannot find the address of %s; using the other servers", ", ".join(unknown))
    if not any(":" in ip for ip, _ in found):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in found)
    return "ipv6:" + ",".join(f"[{ip if ':' in ip else f'::ffff:{ip}'}]:{port}" for ip, port in found)
