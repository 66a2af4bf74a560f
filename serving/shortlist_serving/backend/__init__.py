"""What answers Triton's batches: in a worker of `shortlist serve`, or in a plain Triton's Python backend."""

from pkgutil import resolve_name
from typing import Any


def __getattr__(name: str) -> Any:
    """Stored repositories import the model from here. It loads only inside Triton, unlike its siblings."""
    if name != "TritonPythonModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.model:{name}")
