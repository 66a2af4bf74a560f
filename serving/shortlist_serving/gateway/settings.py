"""What the supervisor tells the gateway."""

from typing import NamedTuple


class Settings(NamedTuple):
    listener: int
    """The descriptor of its socket."""
    address: str
    """Triton's."""
    drain_s: int
    token: str | None
    # With TLS, in PEM form:
    chain: str | None = None
    key: str | None = None
    server_name: str | None = None
    client_ca: str | None = None
    own_cert: str | None = None
    own_key: str | None = None
    """What it shows to a Triton that asks for a certificate."""
