"""The errors that Shortlist raises on purpose. Each message names its cause and place."""

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 3, 200, 200


def shown(value: object, width: int = 60) -> str:
    """The start of a caller's value, for a message. `repr` fails on one that is deeply nested, or huge."""
    try:
        return _SHORT.repr(value)[:width]
    except ValueError:
        return f"a huge {type(value).__name__}"


def printable(text: str, kept: str = "") -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in f"\u200c\u200d\xa0{kept}" else repr(c)[1:-1] for c in text)


class ShortlistError(Exception):
    """The base of them all. The command line prints one as a single message and exits with 2."""

    def __str__(self) -> str:
        return printable(super().__str__(), "\n")


class InputError(ShortlistError, ValueError):
    """An input or an option is wrong. Sending it again will not help."""


class DataError(ShortlistError, ValueError):
    """A data file or table cannot be used."""


class ModelError(ShortlistError):
    """An encoder or a model folder is missing, damaged or cannot be exported."""


class SetupError(ShortlistError):
    """This machine lacks something: an extra, a device or a Triton that can run."""


class ServerError(ShortlistError):
    """A call to a server failed for a reason other than its input."""


class UnreachableError(ServerError, ConnectionError):
    """No server answers at the address."""


class DeadlineError(ServerError, TimeoutError):
    """The call's time ran out."""


class UnknownModelError(ServerError):
    """The server has no such model or version."""


class OverloadedError(ServerError):
    """The server's queue is full. Send less, or try again later."""


class CredentialsError(ServerError, PermissionError):
    """The token or a certificate is missing or was refused."""
