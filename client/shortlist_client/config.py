"""What a client is bound to, checked once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from shortlist_core.errors import InputError
from shortlist_core.request.checks import whole_number
from shortlist_core.system.credentials import find_token
from shortlist_core.wire import GRPC_PORT, model_name

DEFAULT_TIMEOUT_S = 30.0
MAX_TIMEOUT_S = 86_400

File = str | os.PathLike[str]

_ADDRESS = re.compile(r"(?:grpcs?://)?(?P<host>[\w.-]+|\[[\w:.%]+\])(?::(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True)
class TLS:
    """How to reach a server that uses TLS. The files are in PEM form."""

    ca: File | None = None
    """The authority that signed the server's certificate; by default, the public ones."""
    cert: File | None = None
    """With `key`, this client's certificate, for a server that asks for one."""
    key: File | None = None
    server_name: str | None = None
    """The name in the server's certificate, if it is not the (first) address's host."""

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise InputError("a client certificate needs both its `cert` and its `key`")

    @classmethod
    def _from_environment(cls) -> Self:
        return cls(*(os.environ.get(f"SHORTLIST_TLS_{field.name.upper()}") or None for field in fields(cls)))


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class ClientConfig:
    def __init__(
        self,
        address: str | Sequence[str],
        model: str,
        version: int | None,
        timeout_s: float,
        token: File | None,
        tls: TLS | bool | None,
    ) -> None:
        parts = address.split(",") if isinstance(address, str) else address
        if not isinstance(parts, Sequence) or not parts:
            raise _bad_address(address)
        self.addresses = list(dict.fromkeys(map(_parsed, parts)))
        self.address = ",".join(map(str, self.addresses))
        self.model = model_name(model)
        self.version = "" if version is None else str(whole_number("version", version, 1))
        """As on the wire, where an empty one means the newest."""
        self.timeout_s = _seconds(timeout_s)
        self.token = find_token(token)
        self.tls = _chosen_tls(tls, by_scheme=any(part.strip().startswith("grpcs://") for part in parts))
        self._token_file = Path(token).absolute() if isinstance(token, os.PathLike) else None
        # True, for TLS from the environment: a process without those variables must not send in the clear.
        self._portable_tls = _absolute(tls) if isinstance(tls, TLS) else bool(self.tls) or tls

    def portable(self) -> dict[str, Any]:
        """The arguments of the same client in another process. They hold paths, and no secret."""
        return {
            "address": self.address,
            "model": self.model,
            "version": int(self.version) if self.version else None,
            "timeout_s": self.timeout_s,
            "token": self._token_file,
            "tls": self._portable_tls,
        }


def _absolute(tls: TLS) -> TLS:
    ca, cert, key = (path and Path(path).absolute() for path in (tls.ca, tls.cert, tls.key))
    return replace(tls, ca=ca, cert=cert, key=key)


def _parsed(address: object) -> Address:
    match = _ADDRESS.fullmatch(address.strip()) if isinstance(address, str) else None
    if not match or not 0 < (port := int(match["port"] or GRPC_PORT)) < 65536:
        raise _bad_address(address)
    return Address(match["host"], port)


def _bad_address(address: object) -> InputError:
    return InputError(f"the address must be HOST:PORT, such as localhost:8001, not {address!r:.80}")


def _seconds(value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= MAX_TIMEOUT_S:
        raise InputError(
            f"timeout_s must be above 0 and at most {MAX_TIMEOUT_S:,} seconds, not {value!r:.40}"
        )
    return float(value)


def _chosen_tls(tls: object, by_scheme: bool) -> TLS | None:
    if isinstance(tls, TLS):
        return tls
    if tls is not None and not isinstance(tls, bool):
        raise InputError(f"tls must be True, False or a shortlist.TLS, not a {type(tls).__name__}")
    if tls is False:
        if by_scheme:
            raise InputError("a grpcs:// address means TLS, but tls is False")
        return None
    found = TLS._from_environment()
    return found if tls or by_scheme or found != TLS() else None
