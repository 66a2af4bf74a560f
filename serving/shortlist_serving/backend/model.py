"""The model that Triton's Python backend runs. It can be imported only inside Triton."""

import json
import traceback
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import triton_python_backend_utils as triton

from shortlist_core import wire
from shortlist_core.errors import InputError, SetupError
from shortlist_core.request.options import Options
from shortlist_core.system.cpus import usable_cpus
from shortlist_serving.backend import stubs, waker
from shortlist_serving.backend.measurements import REFUSALS, WAKE_UPS, ServedRanker
from shortlist_serving.backend.outputs import Outputs

STUCK_AFTER_S = 60
STUCK_AFTER_S_PER_ROW = 5
MAX_CACHED_PARAMETERS = 10_000


class Job(NamedTuple):
    """An accepted request."""

    position: int
    rows: list[Any]
    options: Sequence[Options]
    asked: wire.Asked
    outputs: Collection[str]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._name, version = args["model_name"], args["model_version"]
        config = json.loads(args["model_config"])
        stub = stubs.Stub(self._name, int(version), loading=True)
        stubs.register(stub)
        try:
            with stubs.time_limit(stubs.LOAD_LIMIT_S):
                _check_numpy()
                self._ranker = ServedRanker.load(
                    Path(args["model_repository"], version),
                    threads=_threads(config),
                    engine=_parameter(config, "engine") or "auto",
                    device=_device(args, config),
                )
                self._ranker.warm_up()
        except Exception:
            stubs.unregister()  # Triton reports this failure itself
            raise
        self._ranker.record_as(self._name, version)
        self._waker = waker.Waker(self._name, version, partial(_send_wake_up, config, stub.version))
        stubs.register(stub._replace(loading=False))

    def finalize(self) -> None:
        stubs.unregister()
        self._waker.stop()

    def execute(self, requests: list[Any]) -> list[Any]:
        self._waker.batch_starts()
        try:
            return self._responses(requests)
        finally:
            self._waker.batch_ends()

    def _responses(self, requests: list[Any]) -> list[Any]:
        """None is asked `is_cancelled()`, a round trip to Triton, whose batcher has just dropped those."""
        responses: list[Any] = [None] * len(requests)
        jobs = []
        for position, request in enumerate(requests):
            if request.request_id() == waker.REQUEST_ID:
                responses[position] = _response({})
                continue
            try:
                asked = _read_parameters(request.parameters())
                if asked.list_labels or asked.describe:
                    strings = [self._ranker.description] if asked.describe else self._ranker.labels
                    responses[position] = _response({wire.LABELS: np.array([strings], object)})
                else:
                    jobs.append(self._job(position, request, asked))
            except InputError as error:
                responses[position] = self._refusal("bad_parameter", str(error), "INVALID_ARG")
        for job, response in zip(jobs, self._answer(jobs) if jobs else [], strict=True):
            responses[job.position] = response
        return responses

    def _job(self, position: int, request: Any, asked: wire.Asked) -> Job:
        # Bytes, never a string, which an image model would take for a path.
        tensor = triton.get_input_tensor_by_name(request, wire.INPUT).as_numpy()  # [rows, 1 or dimension]
        rows = tensor.ravel().tolist() if tensor.dtype.hasobject else list(tensor)
        options = asked.row_options or [asked.options] * len(rows)
        if len(options) != len(rows):
            raise InputError(f"{wire.ROW_OPTIONS} has {len(options):,} entries for {len(rows):,} row(s)")
        outputs = () if asked.as_json else request.requested_output_names()  # all, if the caller names none
        return Job(position, self._ranker.named(rows, asked.columns), options, asked, outputs)

    def _answer(self, jobs: list[Job]) -> list[Any]:
        inputs = [row for job in jobs for row in job.rows]
        options = [row_options for job in jobs for row_options in job.options]
        try:
            with stubs.time_limit(STUCK_AFTER_S + STUCK_AFTER_S_PER_ROW * len(inputs)):
                outputs = Outputs(self._ranker.rank_batch(inputs, options), self._ranker.catalog)
            end = 0
            return [self._respond(outputs, slice(end, end := end + len(job.rows)), job) for job in jobs]
        except Exception as error:  # left to Triton, the traceback and its paths would go to the callers
            if len(jobs) > 1:
                return [response for job in jobs for response in self._answer([job])]
            # Without the exception's message, which may quote the input.
            triton.Logger.log_error(
                "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
            )
            self._test_itself()
            return [self._refusal("failure", "the model failed; see the server's log", "INTERNAL")]

    def _test_itself(self) -> None:
        """A fault such as a lost GPU fails every later request too, and only a new process cures it."""
        try:
            with stubs.time_limit(STUCK_AFTER_S):
                self._ranker.warm_up()
        except Exception as error:
            stubs.give_up(f"'{self._name}' now fails on its own example: {error}")

    def _respond(self, outputs: Outputs, rows: slice, job: Job) -> Any:
        errors, asked = outputs.batch.errors, job.asked
        if errors and (bad := [row for row in range(rows.start, rows.stop) if row in errors]):
            try:
                self._ranker.check(asked.options)
            except InputError as error:
                return self._refusal("bad_parameter", str(error), "INVALID_ARG")
            REFUSALS.labels(self._name, "bad_row").inc(len(bad))
            if not asked.row_errors:
                place = f"input {bad[0] - rows.start}: " if len(job.rows) > 1 else ""
                return _failure(f"{place}{errors[bad[0]]}", "INVALID_ARG")
        return _response(outputs.of(rows, asked, job.outputs))

    def _refusal(self, reason: str, message: str, code: str) -> Any:
        REFUSALS.labels(self._name, reason).inc()
        return _failure(message, code)


def _send_wake_up(config: dict[str, Any], version: int) -> None:
    WAKE_UPS.labels(config["name"]).inc()
    declared = next(tensor for tensor in config["input"] if tensor["name"] == wire.INPUT)
    is_bytes = declared["data_type"] == "TYPE_STRING"
    row = np.array([[b"-"]], object) if is_bytes else np.zeros((1, *declared["dims"]), np.float32)
    triton.InferenceRequest(
        request_id=waker.REQUEST_ID,
        model_name=config["name"],
        model_version=version,
        inputs=[triton.Tensor(wire.INPUT, row)],
        requested_output_names=[],
        timeout=1,  # microseconds: the batcher drops it, so the counts of batches and rows stay true
    ).exec()


def _threads(config: dict[str, Any]) -> int:
    instances = sum(group["count"] * max(1, len(group.get("gpus", []))) for group in config["instance_group"])
    return int(_parameter(config, "threads") or 0) or max(1, usable_cpus() // instances)


def _parameter(config: dict[str, Any], name: str) -> str | None:
    return config.get("parameters", {}).get(name, {}).get("string_value")


def _device(args: dict[str, str], config: dict[str, Any]) -> str:
    if args["model_instance_kind"] == "GPU":
        return f"cuda:{args['model_instance_device_id']}"
    return _parameter(config, "device") or "cpu"


def _read_parameters(text: str) -> wire.Asked:
    return (_cached_parameters if len(text) <= MAX_CACHED_PARAMETERS else _parsed_parameters)(text)


def _parsed_parameters(text: str) -> wire.Asked:
    try:
        parameters = json.loads(text)
    except ValueError:  # Triton cuts its JSON short at a NaN or an infinity
        raise InputError("the request parameters are unreadable; numbers must be finite") from None
    return wire.from_parameters(parameters)


_cached_parameters = lru_cache(maxsize=64)(_parsed_parameters)


def _response(arrays: dict[str, np.ndarray]) -> Any:
    return triton.InferenceResponse([triton.Tensor(name, array) for name, array in arrays.items()])


def _failure(message: str, code: str) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(message, getattr(triton.TritonError, code)))


def _check_numpy() -> None:
    """Under numpy 2, Triton reads [1, 2, 3] as [1, 1, 1] without an error."""
    if not np.__version__.startswith("1."):
        raise SetupError(f"Triton corrupts tensors under numpy {np.__version__}; its Python needs numpy 1.26")
