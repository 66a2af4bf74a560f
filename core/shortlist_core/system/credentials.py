"""Reads tokens and key files, alike for the server and the SDK. No message repeats a secret."""

import os
import re
from pathlib import Path

from shortlist_core.errors import InputError

MAX_FILE_BYTES = 1 << 22

_TOKEN = re.compile(r"[!-~]{1,4096}")


def find_token(given: str | os.PathLike[str] | None) -> str | None:
    """The token itself, or a path's content, else $SHORTLIST_TOKEN, else $SHORTLIST_TOKEN_FILE's content."""
    if isinstance(given, os.PathLike):
        return checked_token(
            read_file(given, "token").decode("utf-8-sig", "replace"), f"the token in {given}"
        )
    if given is not None:
        return checked_token(given, "the token")
    # An empty variable is an error, not "no token": a secret that failed to mount must not open a server.
    if (token := os.environ.get("SHORTLIST_TOKEN")) is not None:
        return checked_token(token, "SHORTLIST_TOKEN")
    path = os.environ.get("SHORTLIST_TOKEN_FILE")
    return None if path is None else find_token(Path(path))


def checked_token(token: object, name: str) -> str:
    if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
        raise InputError(f"{name} must be 1 to 4,096 ASCII letters, digits or punctuation, without spaces")
    return token.strip()


def read_file(path: str | os.PathLike[str], content: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "that is not a path"
        shown = "that was given" if "-----BEGIN" in str(path) else path  # a key, passed in place of its path
        raise InputError(f"cannot read the {content} file {shown}: {cause}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"the {content} file {path} is larger than {MAX_FILE_BYTES:,} bytes")
    return data


def read_pem(path: str | os.PathLike[str], content: str) -> bytes:
    """`content` is "certificate" or "private key"."""
    data = read_file(path, content)
    if f"{content.upper()}-----".encode() not in data:
        raise InputError(f"{path} holds no {content} in PEM form")
    if b"ENCRYPTED" in data:
        raise InputError(f"the key in {path} is encrypted; gRPC needs one without a password")
    return data
