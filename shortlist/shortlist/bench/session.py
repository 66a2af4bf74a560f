"""The runs of one `shortlist bench`, and their figures as the object that `--json` prints."""

import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import cycle, islice, product
from operator import eq
from typing import Any

import numpy as np

from shortlist.bench.load import CALLERS_AT_A_RATE, Call, Timings, batches_of, closed_loop, open_loop
from shortlist.bench.settings import BenchSettings, Workload
from shortlist.bench.stages import ServerWatch, ranker_stages
from shortlist_client import Client
from shortlist_core.errors import DataError, InputError
from shortlist_core.evaluation.metrics import top_k_accuracy
from shortlist_core.evaluation.outcomes import (
    EPSILONS,
    ROWS_PER_CALL,
    Ranks,
    epsilon_name,
    rank_alike,
    rank_labelled,
)
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.system.cpus import usable_cpus
from shortlist_core.system.progress import progress_bar, warn

WARM_UP_SHARE = 0.15
RATE_SHARES = (0.25, 0.5, 0.75)
"""The default arrival rates, as shares of the best throughput for single rows."""
ROWS_PER_TURN = 20
ROWS_TO_WARM = 2
QUARTILES = {"min": 0, "q1": 25, "median": 50, "q3": 75, "max": 100}

Figures = dict[str, Any]


class Session:
    def __init__(self, model: Ranks, workload: Workload, settings: BenchSettings) -> None:
        self._model, self._workload, self._settings = model, workload, settings
        self._watch = ServerWatch(model) if isinstance(model, Client) else None

    def measure(self) -> Figures:
        self._check_rows()
        settings = self._settings
        loads = list(product(settings.batch_sizes, settings.concurrency))
        runs = (
            len(loads)
            + len(settings.rates or RATE_SHARES)
            + (0 if self._watch else len(settings.batch_sizes))
        )
        with progress_bar(f"Timing {runs} runs of {settings.seconds:g} s", runs) as self._advance:
            closed = [self._closed_loop(size, callers) for size, callers in loads]
            rates = [self._open_loop(rate) for rate in settings.rates or self._default_rates(closed)]
            stages = [] if self._watch else [self._stages(size) for size in settings.batch_sizes]
        return {"closed_loop": closed, "fixed_rate": rates, "stages": stages or _served_stages(closed)}

    def sweep_decoding(self, flat: Ranks | None) -> list[Figures]:
        """Compare a label tree's search at each ε with flat scoring, in time and in accuracy.

        A server has no `flat`. There ε = 0, which gives the same lists, is the reference.
        """
        k, asked = self._settings.options.k or DEFAULT_K, self._settings.options.epsilon
        variants: dict[str, tuple[Ranks, float | None]] = {"flat": (flat, None)} if flat else {}
        for epsilon in [None, *sorted({*EPSILONS, *([] if asked is None else [asked])}, reverse=True)]:
            variants[epsilon_name(epsilon)] = self._model, epsilon
        inputs, labels = self._workload.inputs, self._workload.labels or [""] * len(self._workload.inputs)
        place = self._workload.places.__getitem__
        with progress_bar("Sweeping ε", 2 * len(variants) * len(inputs)) as advance:
            outcomes = {
                name: rank_labelled(target, inputs, labels, Options(k, epsilon), place, advance)
                for name, (target, epsilon) in variants.items()
            }
            calls = {
                name: partial(target.rank, k=k, epsilon=epsilon)
                for name, (target, epsilon) in variants.items()
            }
            timed = _in_turns(calls, inputs, self._settings.seconds * len(variants) / 2, advance)
        reference = "flat" if flat else epsilon_name(0.0)
        rows = []
        for name, (_, epsilon) in variants.items():
            outcome, (p50, p99) = outcomes[name], 1e3 * np.percentile(timed[name], [50, 99])
            row = {"setting": name, "epsilon": epsilon, "p50_ms": p50, "p99_ms": p99}
            row["speedup"] = np.median(timed[reference]) / np.median(timed[name])
            if self._workload.labels:
                row |= {
                    "top1": top_k_accuracy(outcome.first_ranks, 1),
                    "topk": top_k_accuracy(outcome.first_ranks, k),
                }
            row["same_first"] = np.mean(list(map(eq, outcome.first, outcomes[reference].first)))
            row["exact"] = outcome.exact.mean()
            if len(opened := outcome.nodes_opened):
                spread = {name: np.percentile(opened, share) for name, share in QUARTILES.items()}
                row["nodes_opened"] = {"mean": opened.mean(), **spread}
            rows.append(row)
        return rows

    def _check_rows(self) -> None:
        """A bad row is reported with its place, before any run."""
        inputs, places = self._workload.inputs, self._workload.places
        for start in range(0, len(inputs), ROWS_PER_CALL):
            results = rank_alike(self._model, inputs[start : start + ROWS_PER_CALL], self._settings.options)
            for row, result in enumerate(results, start):
                if isinstance(result, InputError):
                    raise DataError(f"{places[row]}: {result}")

    def _requests(self, model: Ranks, size: int) -> tuple[Call, list[Any]]:
        """Through the methods that a user's code calls."""
        keywords: Figures = {"k": self._settings.options.k, "epsilon": self._settings.options.epsilon}
        if size == 1:
            return partial(model.rank, **keywords), self._workload.inputs
        return partial(model.rank_many, **keywords), batches_of(self._workload.inputs, size)

    def _closed_loop(self, size: int, callers: int) -> Figures:
        drive = partial(closed_loop, *self._requests(self._model, size), callers)
        self._watched(partial(drive, WARM_UP_SHARE * self._settings.seconds), size)
        run, seen = self._watched(partial(drive, self._settings.seconds), size)
        self._advance(1)
        return {"batch_size": size, "concurrency": callers, **run.figures(size), **seen}

    def _open_loop(self, rate: float) -> Figures:
        callers = max(CALLERS_AT_A_RATE, *self._settings.concurrency)
        run, seen = self._watched(
            partial(open_loop, *self._requests(self._model, 1), rate, self._settings.seconds, callers=callers)
        )
        self._advance(1)
        late = {"unsent": len(run.unsent), "lag_p50_ms": 1e3 * float(np.median(run.lags))}
        return {"rate": rate, **run.figures(), **late, **seen}

    def _default_rates(self, closed: list[Figures]) -> list[float]:
        single = [run["rows_per_s"] for run in closed if run["batch_size"] == 1]
        if not single:
            run = closed_loop(
                *self._requests(self._model, 1), max(self._settings.concurrency), self._settings.seconds / 2
            )
            single = [run.figures()["rows_per_s"]]
        return [float(f"{share * max(single):.2g}") for share in RATE_SHARES]

    def _stages(self, size: int) -> Figures:
        seconds = self._settings.seconds
        stages = ranker_stages(
            self._model, lambda model: closed_loop(*self._requests(model, size), 1, seconds)
        )
        self._advance(1)
        return {"batch_size": size, "concurrency": 1, "stages_ms": stages}

    def _watched(self, drive: Callable[[], Timings], size: int = 1) -> tuple[Timings, Figures]:
        run, seen = self._watch.around(drive, size) if self._watch else (drive(), {})
        if run.failed:
            warn(f"{run.failed:,} request(s) of a run failed, and are not in its times: {run.first_failure}")
        return run, seen


def _in_turns(
    calls: Mapping[str, Call], inputs: Sequence[Any], seconds: float, advance: Callable[[int], None]
) -> dict[str, list[float]]:
    """Single rows, until they or the time run out. Taking turns, all feel a busy spell alike."""
    timed: dict[str, list[float]] = {name: [] for name in calls}
    # Each starts at another row, or the first would bring the embeddings into the cache for the rest.
    rows = {
        name: islice(cycle(inputs), at * len(inputs) // len(calls), None) for at, name in enumerate(calls)
    }
    deadline = time.perf_counter() + seconds
    for _ in range(0, len(inputs), ROWS_PER_TURN):
        for name, call in calls.items():
            for value in inputs[:ROWS_TO_WARM]:  # the last turn has filled the caches with its own weights
                call(value)
            for value in islice(rows[name], ROWS_PER_TURN):
                started = time.perf_counter()
                call(value)
                timed[name].append(time.perf_counter() - started)
            advance(ROWS_PER_TURN)
        if time.perf_counter() > deadline:
            break
    return timed


def _served_stages(closed: list[Figures]) -> list[Figures]:
    keys = ("batch_size", "concurrency", "stages_ms")
    return [{key: run[key] for key in keys} for run in closed if "stages_ms" in run]


def environment() -> Figures:
    """The facts of the machine that sends the requests, before it starts to."""
    return {
        "shortlist": version("shortlist"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": usable_cpus(),
        "load_per_cpu": os.getloadavg()[0] / (os.cpu_count() or 1) if hasattr(os, "getloadavg") else None,
    }
