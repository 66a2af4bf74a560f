"""Answers a batch of requests with one call to the model. A worker and model.py both run this."""

import struct
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shortlist_core import wire
from shortlist_core.errors import InputError
from shortlist_core.request.options import Options
from shortlist_core.system.cpus import usable_cpus
from shortlist_serving.backend.measurements import REFUSALS, ServedRanker
from shortlist_serving.backend.outputs import ORDER, Outputs, Tensor, strings

_LENGTH = struct.Struct("<I")


class Setup(NamedTuple):
    folder: Path
    """The model's, which holds its versions."""
    version: str
    config: dict[str, Any]
    gpu: int | None

    def parameter(self, name: str) -> str:
        return self.config.get("parameters", {}).get(name, {}).get("string_value", "")


class Wanted(NamedTuple):
    asked: wire.Asked
    outputs: tuple[str, ...]


class Failure(NamedTuple):
    code: str
    """One of Triton's."""
    message: str


Request = tuple[int, Wanted | InputError, bytes]
"""Its count of rows, what it wants, and its input tensor."""
Answer = list[Tensor] | Failure


class _Job(NamedTuple):
    """An accepted request."""

    position: int
    rows: list[Any]
    options: Sequence[Options]
    wanted: Wanted


def wanted(parameters: Mapping[str, Any], outputs: Iterable[str]) -> Wanted | InputError:
    """Callers may read outputs by position, and Triton gives the requested names as a set."""
    try:
        return Wanted(wire.from_parameters(parameters), tuple(filter(set(outputs).__contains__, ORDER)))
    except InputError as error:
        return InputError(str(error))  # without a traceback, since it may be kept


class ServedModel:
    ranker_class = ServedRanker
    fault: str | None = None
    """Why it now fails on its own example."""

    def __init__(self, setup: Setup) -> None:
        self.name, config = setup.config["name"], setup.config
        instances = sum(
            group["count"] * max(1, len(group.get("gpus", []))) for group in config["instance_group"]
        )
        self._ranker = self.ranker_class.load(
            setup.folder / setup.version,
            threads=int(setup.parameter("threads") or 0) or max(1, usable_cpus() // instances),
            engine=setup.parameter("engine") or "auto",
            device=(setup.parameter("device") or "cpu") if setup.gpu is None else f"cuda:{setup.gpu}",
        )
        self._ranker.warm_up()
        self._ranker.record_as(self.name, setup.version)
        declared = next(tensor for tensor in config["input"] if tensor["name"] == wire.INPUT)
        self._dimension = 0 if declared["data_type"] == "TYPE_STRING" else int(declared["dims"][0])

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        answers: list[Any] = [None] * len(requests)
        jobs = []
        for position, (count, wants, tensor) in enumerate(requests):
            try:
                if isinstance(wants, InputError):
                    raise InputError(str(wants))
                if (asked := wants.asked).list_labels or asked.describe:
                    told = [self._ranker.description] if asked.describe else self._ranker.labels
                    answers[position] = [(wire.LABELS, "bytes", 1, len(told), strings(told))]
                    continue
                options = asked.row_options or [asked.options] * count
                if len(options) != count:
                    raise InputError(f"{wire.ROW_OPTIONS} has {len(options):,} entries for {count:,} row(s)")
                jobs.append(
                    _Job(
                        position, self._ranker.named(self._rows(tensor, count), asked.columns), options, wants
                    )
                )
            except InputError as error:
                answers[position] = self._refusal("bad_parameter", str(error))
        for job, answer in zip(jobs, self._ranked(jobs) if jobs else [], strict=True):
            answers[job.position] = answer
        return answers

    def _rows(self, tensor: bytes, count: int) -> list[Any]:
        """Bytes, never a string, which an image model would take for a path."""
        if self._dimension and len(tensor) == 4 * count * self._dimension:
            return list(np.frombuffer(tensor, "<f4").reshape(count, -1))
        rows: list[Any] = []
        end = 0
        while not self._dimension and len(rows) < count and (start := end + _LENGTH.size) <= len(tensor):
            rows.append(tensor[start : (end := start + _LENGTH.unpack_from(tensor, end)[0])])
        if len(rows) != count or end != len(tensor):
            raise InputError(f"the input tensor's {len(tensor):,} bytes are not {count:,} row(s)")
        return rows

    def _ranked(self, jobs: list[_Job]) -> list[Answer]:
        inputs = [row for job in jobs for row in job.rows]
        options = [row_options for job in jobs for row_options in job.options]
        try:
            outputs, end = Outputs(self._ranker.rank_batch(inputs, options), self._ranker.labels), 0
            return [self._respond(outputs, end, end := end + len(job.rows), job.wanted) for job in jobs]
        except Exception as error:
            if len(jobs) > 1:
                return [answer for job in jobs for answer in self._ranked([job])]
            # Without the exception's message, which may quote the input.
            print(
                *traceback.format_tb(error.__traceback__),
                type(error).__name__,
                sep="",
                file=sys.stderr,
                flush=True,
            )
            try:
                self._ranker.warm_up()
            except Exception as again:
                self.fault = str(again)
            return [self._refusal("failure", "the model failed; see the server's log", "INTERNAL")]

    def _respond(self, outputs: Outputs, start: int, end: int, wants: Wanted) -> Answer:
        errors, asked = outputs.batch.errors, wants.asked
        if errors and (bad := [row for row in range(start, end) if row in errors]):
            try:
                self._ranker.check(asked.options)
            except InputError as error:
                return self._refusal("bad_parameter", str(error))
            REFUSALS.labels(self.name, "bad_row").inc(len(bad))
            if not asked.row_errors:
                place = f"input {bad[0] - start}: " if end - start > 1 else ""
                return Failure("INVALID_ARG", f"{place}{errors[bad[0]]}")
        return outputs.of(start, end, asked, wants.outputs)

    def _refusal(self, reason: str, message: str, code: str = "INVALID_ARG") -> Failure:
        REFUSALS.labels(self.name, reason).inc()
        return Failure(code, message)
