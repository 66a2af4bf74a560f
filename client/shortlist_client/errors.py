"""gRPC's failures as Shortlist's errors, and which of them are tried again."""

import math
import random
import re
import time
from collections import defaultdict

import grpc

from shortlist_client.config import ClientConfig
from shortlist_core.errors import (
    CredentialsError,
    DeadlineError,
    InputError,
    OverloadedError,
    ServerError,
    ShortlistError,
    UnknownModelError,
    UnreachableError,
)

FIRST_PAUSE_S = 0.02
MAX_PAUSE_S = 0.5
MIN_TRIES = 3
"""Enough to get past one replica that is full, or lacks the model, without adding much to an overload."""
MAX_CRASHES = 3
"""A request that was there for so many may be their cause."""

_Status = grpc.StatusCode
_OTHER_INTERFACE = re.compile(r"(\[request id: .*?\] )?(unexpected |expected \d|inference (input|request) )")
_NO_MODEL = re.compile(r"unknown model|is not at ready state|has no available versions")
_NOT_CONNECTED = re.compile(r"connections to all backends failing|failed to connect")
_BAD_CERTIFICATE = re.compile(r"verif|certificate|peer name|WRONG_VERSION_NUMBER|alert", re.IGNORECASE)
_HUNG_UP = re.compile(r"Socket closed|Connection reset|Broken pipe|End of TCP stream|EOF")
_TOO_LARGE = re.compile(r"larger than|too (large|big)|exceeds .*size|(size|length) exceed", re.IGNORECASE)
_HTTP_TOO_LARGE = re.compile(
    r"(status|HTTP)( code)?:? 413\b|(entity|payload|content) too large", re.IGNORECASE
)
_TOO_MANY_PINGS = re.compile(r"too.many.pings", re.IGNORECASE)
_LOST = re.compile(r"Stub process|Stream removed|RST_STREAM|Socket closed|Connection reset")


class ModelChangedError(ServerError):
    """The model no longer takes what its description said. Asking for that again cures it."""


class ForeignModelError(Exception):
    """The server describes or answers in a way that no Shortlist model does."""


class HungUpError(UnreachableError):
    """The peer closed the connection as it was made: a server that is stopping, or one that wants TLS."""


class LostError(UnreachableError):
    """The server died while it had the request."""


class WorkerDiedError(UnreachableError):
    """The server lives, but the process that had the request died."""


def translate(error: grpc.RpcError, config: ClientConfig) -> ShortlistError:
    status, details = error.code(), error.details() or ""
    server = f"the server at {config.address}"
    if status is _Status.INVALID_ARGUMENT:
        if _OTHER_INTERFACE.match(details):
            return ModelChangedError(f"'{config.model}' at {config.address} refuses the request: {details}")
        return InputError(details)
    if status is _Status.DEADLINE_EXCEEDED or "timeout expired" in details:
        return too_late(config)
    if status in (_Status.UNAUTHENTICATED, _Status.PERMISSION_DENIED) or "is restricted" in details:
        problem = "refused the token" if config.token else "needs a token; pass token= or set SHORTLIST_TOKEN"
        return CredentialsError(f"{server} {problem}")
    if "maximum queue size" in details:
        return OverloadedError(f"{server} is overloaded: the queue of '{config.model}' is full")
    if _HTTP_TOO_LARGE.search(details) or (
        status in (_Status.RESOURCE_EXHAUSTED, _Status.OUT_OF_RANGE) and _TOO_LARGE.search(details)
    ):
        return InputError(
            f"{server}, or a proxy before it, refuses the call as too large; send fewer or smaller inputs at "
            f"a time, or raise its limit ({details})"
        )
    if status is _Status.RESOURCE_EXHAUSTED:
        return OverloadedError(f"{server} is overloaded ({details})")
    if status is _Status.NOT_FOUND or _NO_MODEL.search(details):
        version = f"version {config.version} of " if config.version else ""
        return UnknownModelError(f"{server} has no {version}model '{config.model}' ready")
    if status in (_Status.UNAVAILABLE, _Status.CANCELLED) or _LOST.search(details):
        return _no_connection(details, config)
    return ServerError(f"{server} failed with {status.name}: {details}")


def _no_connection(details: str, config: ClientConfig) -> ServerError:
    if _TOO_MANY_PINGS.search(details):  # gRPC then pings half as often, so a later try gets through
        return UnreachableError(
            f"the server at {config.address} ended a long call over its keep-alive pings; let it accept one "
            "every 10 s, as tritonserver does with --grpc-http2-min-recv-ping-interval-without-data=5000"
        )
    if _NOT_CONNECTED.match(details):
        if config.tls and _BAD_CERTIFICATE.search(details):
            return CredentialsError(f"TLS with the server at {config.address} failed: {details}")
        if _HUNG_UP.search(details):
            return HungUpError(f"the server at {config.address} hung up ({details})")
    elif "worker process died" in details:
        return WorkerDiedError(f"a worker of the server at {config.address} stopped during the call")
    elif _LOST.search(details):
        return LostError(f"the server at {config.address} stopped during the call ({details})")
    return UnreachableError(
        f"no server answers at {config.address}; is `shortlist serve` running? ({details})"
    )


def turned_away(config: ClientConfig) -> CredentialsError:
    """The likely causes of a refused handshake, since the server need not give one."""
    if not config.tls:
        hint = "if it uses TLS, pass tls= or set SHORTLIST_TLS_CA"
    else:
        hint = "it may refuse this certificate" if config.tls.cert else "it may want a client certificate"
        hint += ", or not use TLS"
    return CredentialsError(f"the server at {config.address} closes every connection; {hint}")


def too_late(config: ClientConfig) -> DeadlineError:
    return DeadlineError(f"the server at {config.address} did not answer within {config.timeout_s:g} s")


def closed(config: ClientConfig) -> ServerError:
    return ServerError(f"this client of {config.address} is closed")


# Seconds to go on trying beyond the fewest tries: (if the model has never answered, if it has).
_PATIENCE_S: dict[type[ShortlistError], tuple[float, float]] = {
    UnreachableError: (10, math.inf),  # longer than a restart, yet a mistyped address is reported
    LostError: (10, math.inf),
    WorkerDiedError: (math.inf, math.inf),
    HungUpError: (3, math.inf),
    UnknownModelError: (2, 3),  # Triton also says this while it stops, as it does for a restart
    OverloadedError: (0, 0),
    ModelChangedError: (0, 0),
}
_random = random.SystemRandom()  # clients that seed `random` alike must not retry in step


class Retries:
    """The tries of one request, inside its deadline."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._times: dict[type[ShortlistError], list[float]] = defaultdict(list)
        self._last: type[ShortlistError] | None = None
        self._tries = self._crashes = 0

    @property
    def hung_up_on(self) -> bool:
        """Whether that kept happening. Of a name with several addresses, gRPC reports the last failure."""
        return len(self._times[HungUpError]) >= MIN_TRIES

    def pause_after(self, failure: ShortlistError, has_answered: bool) -> float | None:
        """Seconds to wait before the next try, or None to give up."""
        if (kind := type(failure)) not in _PATIENCE_S:
            return None
        now, times = time.monotonic(), self._times[kind]
        times.append(now)
        self._crashes += kind is WorkerDiedError or (kind is LostError and self._last is not LostError)
        self._last = kind
        out_of_patience = len(times) >= MIN_TRIES and now - times[0] >= _PATIENCE_S[kind][has_answered]
        if out_of_patience or self._crashes == MAX_CRASHES:
            return None
        pause = _random.uniform(0.5, 1) * min(MAX_PAUSE_S, FIRST_PAUSE_S * 2 ** min(self._tries, 10))
        self._tries += 1
        return pause if now + pause < self._deadline else None
