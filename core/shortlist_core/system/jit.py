"""Compiles functions with numba."""

import ast
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; infinities keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def compiled(function: Function, allocates: bool = True) -> Function:
    """Machine code that releases the GIL. It is cached on disk wherever numba finds a folder to write."""
    dispatcher = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", _nrt=allocates)(function)
    with suppress(RuntimeError, OSError):  # no such folder, or no source
        dispatcher._cache = _Cache(function)
    return dispatcher


def borrowing(function: Function) -> Function:
    """An entry point that only borrows its arrays. Counting references to a tree's takes a fifth of a search.

    It can neither make nor return an array, but the `compiled` functions that it calls can make their own.
    """
    return compiled(function, allocates=False)


def inlined(function: Function) -> Function:
    """Compiled into its callers. A call would count the references to every array among its arguments."""
    return numba.njit(inline="always")(function)


def bound(function: Any, *fixed: object) -> Callable[..., Any]:
    """A compiled function with its first arguments fixed. Every call must bring the types of the first.

    numba would work out the types again on each call, which for a tree takes a fifth as long as a search.
    """
    machine_code = None

    def call(*arguments: object) -> Any:
        nonlocal machine_code
        if machine_code is None:
            machine_code = function.compile(tuple(map(numba.typeof, (*fixed, *arguments))))
        return machine_code(*fixed, *arguments)

    return call


class _Cache(FunctionCache):
    """numba's own watches one file, though callees and constants from others are compiled in."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # In the files' names, since numba writes an index before its code, and may fail between the two.
        stamp = _stamp(function.__module__) + ("-checked" if numba.config.BOUNDSCHECK else "")
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{stamp}", stamp)

    def save_overload(self, *arguments: object) -> None:
        with suppress(OSError):  # a full disk costs only the cache
            super().save_overload(*arguments)


@cache
def _stamp(module: str) -> str:
    """Changes with the source of `module`, and of all that it imports from its own package or from core."""
    packages = {name.partition(".")[0] for name in (module, __name__)}
    digests, pending = {}, [module]
    while pending:
        name = pending.pop()
        if name not in digests and name.partition(".")[0] in packages and name in sys.modules:
            digests[name], imported = _source(name)
            pending += imported
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]


@cache
def _source(module: str) -> tuple[str, list[str]]:
    """A digest of a module's file, and the names that it imports as it starts, some of which are modules."""
    path, package = (getattr(sys.modules[module], name, None) for name in ("__file__", "__package__"))
    source, imported = Path(path).read_bytes() if path else b"", []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            imported += [origin, *(f"{origin}.{alias.name}" for alias in statement.names)]
    return hashlib.sha256(source).hexdigest(), imported
