"""Concurrent `rank` calls share a request, which costs the server more than a small model's ranking does."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from shortlist_client.codec import PythonModel
from shortlist_client.errors import ForeignModelError
from shortlist_client.transport import Operation, Signal, Wait
from shortlist_core.errors import ShortlistError
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Result

HOLD_S = 0.002
"""The longest wait for a request in flight. So a slow model still gets many at once, for all its replicas."""
QUICK_ROW_S = 0.001
"""About what a request costs Triton. A model that has ranked a row in less gains more from full requests."""
QUICK_HOLD_S, QUICK_IN_FLIGHT = 0.01, 2
MAX_SHARED_ROW_BYTES = 16 << 10
"""A larger input is slow enough to hold up the calls beside it."""


class _Call:
    __slots__ = ("deadline", "options", "result", "row", "signal", "wanted")

    def __init__(self, row: bytes, options: Options, deadline: float, signal: Signal) -> None:
        self.row, self.options, self.deadline, self.signal = row, options, deadline, signal
        self.result: Result | None = None
        self.wanted = True


class Coalescer:
    """Calls wait in groups while a request is in flight. A group's first caller sends it, for all."""

    def __init__(
        self, infer: Callable[[float, Any], Operation[Any]], new_signal: Callable[[], Signal]
    ) -> None:
        self._infer, self._new_signal = infer, new_signal
        self._lock = threading.Lock()
        self._waiting: dict[object, list[_Call]] = {}
        self._in_flight = 0
        self._has_room = False
        """A request has ended, and none has taken its place."""
        self._is_quick = False

    def rank(
        self, model: PythonModel, row: bytes, options: Options, deadline: float
    ) -> Operation[Result | None]:
        """None if a shared request failed. That may be another caller's fault, so each then tries alone."""
        with self._lock:
            if at_once := self._has_room or not self._in_flight:
                self._has_room = False
                self._in_flight += 1
            else:
                key = model if model.mixes_options else (model, options)
                group = self._waiting.setdefault(key, [])
                group.append(call := _Call(row, options, deadline, self._new_signal()))
                if len(group) == model.max_rows:
                    self._start(key)
        if at_once:
            try:
                return (yield from model.rank(partial(self._infer, deadline), [row], options, False, None))[0]
            finally:
                self._end()
        if call is group[0]:
            yield from self._lead(model, key, group)
        else:
            try:
                yield Wait(call.signal, None)
            finally:
                call.wanted = False  # if it was cancelled in time, its row is not sent
        return call.result

    def flush(self) -> None:
        """Let every waiting group go."""
        with self._lock:
            for key in list(self._waiting):
                self._start(key)

    def _lead(self, model: PythonModel, key: object, group: list[_Call]) -> Operation[None]:
        try:
            try:
                yield Wait(group[0].signal, max(HOLD_S, QUICK_HOLD_S * self._is_quick))
            finally:
                with self._lock:
                    if self._waiting.get(key) is group:
                        self._start(key)
            calls = [call for call in group if call.wanted]
            rows, options = [call.row for call in calls], [call.options for call in calls]
            infer = partial(self._infer, min(call.deadline for call in calls))
            if len(calls) == 1:
                (calls[0].result,) = yield from model.rank(infer, rows, options[0], False, None)
                return
            with suppress(grpc.RpcError, ShortlistError, ForeignModelError):
                asked = options[0] if options.count(options[0]) == len(options) else options
                started = time.monotonic()
                results = yield from model.rank(infer, rows, asked, True, None)
                self._is_quick |= time.monotonic() - started < QUICK_ROW_S * len(rows)
                for call, result in zip(calls, results, strict=True):
                    call.result = result
        finally:
            self._end()
            for call in group[1:]:
                call.signal.set()

    def _start(self, key: object) -> None:
        """With the lock held."""
        self._in_flight += 1
        self._waiting.pop(key)[0].signal.set()

    def _end(self) -> None:
        with self._lock:
            self._in_flight -= 1
            # If each of many requests made room for another, they would never merge again after a stall.
            if self._is_quick and self._in_flight >= QUICK_IN_FLIGHT:
                return
            self._has_room = not self._waiting
            for key in list(self._waiting):
                self._start(key)
