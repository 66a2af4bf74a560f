"""Wakes Triton's batcher when it sleeps on a waiting request.

With a bounded queue, a request wakes the batcher only if an instance is idle as it arrives, and an instance
that becomes idle wakes nobody (dynamic_batch_scheduler.cc). So the last request of a burst waits for the
next one, or for 500 ms. When traffic pauses, this looks at the queue and sends that next request.

A look costs more than a request does, so the instances of a version share a board that spares most looks.
"""

import math
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from shortlist_serving.backend import stubs

PORT_VARIABLE = "SHORTLIST_TRITON_METRICS_PORT"
REQUEST_ID = "shortlist-wake-up"
LOOKS_AFTER_S = (0.002, 0.02, 0.04, 0.1, 0.2)
"""From a batch's end. In steady traffic a new one comes first. Later looks are for a starved Triton."""
HANDOVER_S = 0.01
"""An instance is busy to Triton until it has sent its answers, which is after its stub's batch has ended."""

# The board: when any instance last started a batch, when one last ended, then a state for each process.
_STARTED, _ENDED, _TIMES_BYTES, _PLACES = 0, 1, 16, 4080
_ABSENT, _IDLE, _BUSY = range(3)


class Waker:
    def __init__(self, model: str, version: str, send_request: Callable[[], object]) -> None:
        labels = re.escape(f'{{model="{model}",version="{version}"}}')
        self._waiting = re.compile(f"nv_inference_pending_request_count{labels} [1-9]".encode())
        self._send_request = send_request
        self._board = stubs.shared_file(f"{model}.{version}", _TIMES_BYTES + _PLACES)
        self._times = memoryview(self._board)[:_TIMES_BYTES].cast("d")
        self._place = _TIMES_BYTES + os.getpid() % _PLACES
        self._board[self._place] = _IDLE
        self._started = self._ended = 0.0
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="waker", daemon=True)
        if PORT_VARIABLE in os.environ:
            self._thread.start()

    def batch_starts(self) -> None:
        self._board[self._place] = _BUSY
        self._times[_STARTED] = self._started = time.monotonic()

    def batch_ends(self) -> None:
        has_spare = self._board.find(bytes([_IDLE]), _TIMES_BYTES) >= 0
        spare_all_along = has_spare and self._times[_ENDED] < self._started - HANDOVER_S
        self._board[self._place] = _IDLE
        self._times[_ENDED] = now = time.monotonic()
        if not spare_all_along:
            self._ended = now
            self._due.set()

    def stop(self) -> None:
        self._board[self._place], self._ended = _ABSENT, -math.inf
        self._due.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def _watch(self) -> None:
        while self._due.wait():
            self._due.clear()
            if (ended := self._ended) == -math.inf:
                return
            for look, delay in enumerate(LOOKS_AFTER_S):
                time.sleep(max(0, ended + delay - time.monotonic()))
                if self._times[_STARTED] > ended or self._ended != ended:
                    break
                if not self._is_request_waiting():
                    if look:
                        break
                elif self._times[_STARTED] <= ended:
                    # On its own thread, since it may arrive too early and need waking itself.
                    threading.Thread(target=self._send, daemon=True).start()

    def _send(self) -> None:
        with suppress(Exception):  # refused, as it is while the model is being unloaded
            self._send_request()

    def _is_request_waiting(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", int(os.environ[PORT_VARIABLE])), 1) as connection:
                connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
                page = b"".join(iter(partial(connection.recv, 1 << 16), b""))
        except OSError:
            return False
        return self._waiting.search(page) is not None
