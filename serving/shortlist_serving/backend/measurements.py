"""What the backend measures. Labels are model names and fixed words, never anything from a request.

The values live in memory-mapped files that the supervisor reads, so they outlast a restart of Triton.
"""

import json
import time
from collections.abc import Sequence
from typing import Any

from prometheus_client import Counter, Histogram

from shortlist_core.format.files import ModelFiles
from shortlist_core.request.batch import RankedBatch
from shortlist_core.request.columns import NamedRow, Names
from shortlist_core.request.options import Options
from shortlist_core.runtime.ranker import Engine, Ranker
from shortlist_serving.backend.traffic import Traffic

_SECONDS = [step * 10.0**power for power in range(-4, 1) for step in (1, 2, 5)] + [10, 30]
_ROWS = [2**power for power in range(10)]

PREPROCESSING = Histogram(
    "shortlist_preprocessing_seconds", "Time per batch outside the model.", ["model"], buckets=_SECONDS
)
MODEL = Histogram("shortlist_model_seconds", "Time per batch in the model.", ["model"], buckets=_SECONDS)
BATCH_ROWS = Histogram("shortlist_batch_rows", "Rows per batch.", ["model"], buckets=_ROWS)
REFUSALS = Counter("shortlist_refusals", "Bad rows, and requests not answered.", ["model", "reason"])
WORKER_RESTARTS = Counter("shortlist_worker_restarts", "Workers that died, and were replaced.", ["model"])


class _TimedEngine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.seconds = 0.0

    def run(self, *batch: Any) -> Any:
        started = time.perf_counter()
        answers = self._engine.run(*batch)
        self.seconds += time.perf_counter() - started
        return answers


class ServedRanker(Ranker):
    """A `Ranker` for one thread, which can test itself and records each batch."""

    def __init__(self, files: ModelFiles, *settings: Any) -> None:
        super().__init__(files, *settings)
        self.description = json.dumps(vars(files.description()))

    def warm_up(self) -> None:
        """Take every path that a request may take, so that none compiles code or builds a table."""
        label = self.labels[:1]
        options = [Options(), Options(epsilon=0.0), Options(allow=label), Options(deny=label)]
        for error in self._rank_in_parts([self._preprocessor.example()] * len(options), options)[1].values():
            raise error

    def check(self, options: Options) -> None:
        """Raises if the options do not suit this model, whatever the input."""
        self._planner.plan(options)

    def named(self, rows: list[Any], columns: Names | None) -> list[Any]:
        """A model that was trained without names goes by position."""
        return [NamedRow(columns, row) for row in rows] if columns and self._columns else rows

    def record_as(self, model: str, version: str) -> None:
        self._traffic = Traffic(model, version)
        self._engine = self._timed = _TimedEngine(self._engine)
        self._histograms = [histogram.labels(model) for histogram in (BATCH_ROWS, PREPROCESSING, MODEL)]

    def rank_batch(self, inputs: Sequence[Any], options: Sequence[Options]) -> RankedBatch:
        self._timed.seconds, started = 0.0, time.perf_counter()
        batch = RankedBatch.merged(len(inputs), *self._rank_in_parts(inputs, options))
        total, in_model = time.perf_counter() - started, self._timed.seconds
        for histogram, value in zip(self._histograms, (len(inputs), total - in_model, in_model), strict=True):
            histogram.observe(value)
        self._traffic.record(batch)
        for error in batch.errors.values():
            # Its traceback makes a cycle that would keep the whole batch alive.
            error.__traceback__ = error.__context__ = error.__cause__ = None
        return batch
