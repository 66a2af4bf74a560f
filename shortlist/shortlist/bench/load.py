"""Drives a function with requests for a fixed time, and times each one. Every run stops by itself."""

import itertools
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist_core.errors import ServerError

Call = Callable[[Any], object]
Failures = type[Exception] | tuple[type[Exception], ...]

CALLERS_AT_A_RATE = 64
DRAIN_SHARE = 0.25
"""A run at a rate goes on this much longer than its schedule, to answer the requests that are late."""


@dataclass(frozen=True)
class Timings:
    latencies: np.ndarray
    """Seconds, for each request that was answered."""
    seconds: float
    cpu_seconds: float
    """This process's CPU time. Near `seconds` for a remote call, the generator was the limit."""
    failed: int
    first_failure: str
    lags: np.ndarray
    """At a rate: how long after its due time each answered request was sent."""
    unsent: np.ndarray
    """At a rate: how long each request that was never sent had been waiting at the end."""

    def figures(self, rows_per_request: int = 1) -> dict[str, Any]:
        """Requests never sent count with their wait so far, or overload would improve the percentiles."""
        waits = 1e3 * np.concatenate([self.latencies, self.unsent])
        return {
            "requests": len(self.latencies),
            "failed": self.failed,
            "rows_per_s": rows_per_request * len(self.latencies) / self.seconds,
            **{f"p{share}_ms": float(np.percentile(waits, share)) for share in (50, 95, 99)},
            "mean_ms": float(waits.mean()),
            "cpus_used": self.cpu_seconds / self.seconds,
        }


def closed_loop(
    call: Call, requests: Sequence[Any], callers: int, seconds: float, failures: Failures = ServerError
) -> Timings:
    """Each caller sends a request, at least one, as soon as its last is answered."""
    load = _Load(call, requests, failures)

    def work() -> None:
        while True:
            load.send(next(load.numbers))
            if time.perf_counter() - load.started >= seconds or load.stop.is_set():
                return

    return load.result(load.drive(work, callers), np.empty(0))


def open_loop(
    call: Call,
    requests: Sequence[Any],
    rate: float,
    seconds: float,
    failures: Failures = ServerError,
    callers: int = CALLERS_AT_A_RATE,
) -> Timings:
    """Requests arrive at random, `rate` a second, however slowly they are answered.

    Each is timed from when it was due, so a stall counts against every request that it held up.
    """
    load = _Load(call, requests, failures)
    # Uniform times, sorted, are a Poisson process with the count fixed.
    schedule = np.sort(np.random.default_rng(0).uniform(0, seconds, max(1, round(rate * seconds))))
    sent, end = np.zeros(len(schedule), bool), (1 + DRAIN_SHARE) * seconds

    def work() -> None:
        while (number := next(load.numbers)) < len(schedule):
            due = load.started + schedule[number]
            if load.stop.wait(max(0, due - time.perf_counter())):
                return
            if number and time.perf_counter() > load.started + end:
                return
            sent[number] = True
            load.send(number, due)

    elapsed = max(seconds, load.drive(work, min(callers, len(schedule))))
    return load.result(elapsed, end - schedule[~sent])


def batches_of(inputs: Sequence[Any], size: int) -> list[list[Any]]:
    """Requests of exactly `size` rows that use every input; the last one wraps around."""
    return [
        [inputs[(start + at) % len(inputs)] for at in range(size)] for start in range(0, len(inputs), size)
    ]


class _Load:
    """What the callers of one run share. Its counter and its appends are atomic, so they need no lock."""

    def __init__(self, call: Call, requests: Sequence[Any], failures: Failures) -> None:
        self._call, self._requests, self._failures = call, requests, failures
        self._latencies, self._lags = array("d"), array("d")
        self._failed = itertools.count()
        self._first_failure: Exception | None = None
        self.numbers, self.stop = itertools.count(), threading.Event()

    def send(self, number: int, due: float | None = None) -> None:
        request = self._requests[number % len(self._requests)]
        sent = time.perf_counter()
        try:
            self._call(request)
        except self._failures as error:
            if next(self._failed) == 0:
                self._first_failure = error
            return
        self._latencies.append(time.perf_counter() - (sent if due is None else due))
        if due is not None:
            self._lags.append(sent - due)

    def drive(self, work: Callable[[], None], callers: int) -> float:
        """Run `work` in each caller's thread; the clock starts once all are ready. Returns the seconds."""
        gate = threading.Barrier(callers, action=self._start)

        def caller() -> None:
            try:
                gate.wait()
                work()
            except BaseException:
                self.stop.set()
                raise

        with ThreadPoolExecutor(callers, "caller") as pool:
            try:
                for future in [pool.submit(caller) for _ in range(callers)]:
                    future.result()
            finally:  # also at Ctrl-C
                self.stop.set()
                gate.abort()
        return time.perf_counter() - self.started

    def result(self, seconds: float, unsent: np.ndarray) -> Timings:
        if self._first_failure and not self._latencies:
            raise self._first_failure
        return Timings(
            np.array(self._latencies),
            seconds,
            time.process_time() - self._cpu_started,
            next(self._failed),
            str(self._first_failure or ""),
            np.array(self._lags),
            unsent,
        )

    def _start(self) -> None:
        self.started, self._cpu_started = time.perf_counter(), time.process_time()
