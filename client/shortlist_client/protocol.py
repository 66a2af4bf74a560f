"""The conversation with a server, without any I/O, so that both clients share it."""

import struct
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as calls

from shortlist_client.coalescing import MAX_SHARED_ROW_BYTES, Coalescer
from shortlist_client.codec import Chunk, InputFormat, ModelInfo, PythonModel, chunks
from shortlist_client.config import ClientConfig
from shortlist_client.errors import (
    ForeignModelError,
    ModelChangedError,
    Retries,
    too_late,
    translate,
    turned_away,
)
from shortlist_client.native import NativeModel
from shortlist_client.transport import Call, Operation, Pause, Pipeline, Signal, T, Work
from shortlist_core.errors import DeadlineError, InputError, ServerError, UnknownModelError, UnreachableError
from shortlist_core.format.schema import Description
from shortlist_core.request.batch import as_rows, raise_first_error
from shortlist_core.request.columns import frame_rows
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Ranking, Result
from shortlist_core.wire import NATIVE_BACKEND, former_spelling, version_parameter

DEADLINE_GRACE_S = 1.0
"""Triton can crash when many gRPC deadlines expire, so its own queue timeout gets to fire first."""
DESCRIPTION_LIFE_S = 10
NATIVE_BYTES_PER_LIFE = 64 << 10
"""A native model's configuration holds its labels. While its version stays, a larger one lasts that much
longer: only a repository that was made anew can give the same number to another model."""
DESCRIBING_PAUSE_S = 0.005


class Protocol:
    def __init__(self, config: ClientConfig, new_signal: Callable[[], Signal]) -> None:
        self._config, self._name = config, config.model
        self._model: PythonModel | None = None
        self._described_at = self._download_due = 0.0
        self._has_answered = self._describing = False
        self._new_signal = new_signal
        self.forget_calls()

    def forget_calls(self) -> None:
        """Start afresh in a new event loop, since the calls of the last one may never end."""
        self.coalescer, self._describing = Coalescer(self._infer, self._new_signal), False

    def rank(self, input: Any, options: Options) -> Operation[Ranking]:
        may_share = True

        def attempt(deadline: float) -> Operation[Any]:
            nonlocal may_share
            model, result = (yield from self._describe(deadline)), None
            encode = partial(model.input.encode_named, input)
            row, columns = (yield Work(encode)) if model.input.kind.encoding_blocks else encode()
            if may_share and not columns and len(row) <= MAX_SHARED_ROW_BYTES:
                may_share = False  # a retry goes alone, since its row may be what failed
                result = yield from self.coalescer.rank(model, row, options, deadline)
            if result is None:
                infer = partial(self._infer, deadline)
                (result,) = yield from model.rank(infer, [row], options, False, columns)
            if isinstance(result, InputError):
                raise result
            return result

        return self._retrying(attempt)

    def rank_many(self, inputs: Iterable[Any], options: Options, return_errors: bool) -> Operation[Any]:
        rows = as_rows(inputs)
        results = yield from self.rank_each(rows, [options] * len(rows), raise_bad_options=True)
        if not return_errors:
            raise_first_error(results)
        return results

    def rank_each(
        self, inputs: Sequence[Any], options: Sequence[Options], raise_bad_options: bool = False
    ) -> Operation[list[Result]]:
        if hasattr(inputs, "columns"):
            inputs = frame_rows(inputs, keep_names=True)
        results: list[Any] = [None] * len(inputs)

        def answer(chunk: Chunk, form: InputFormat) -> Operation[None]:
            try:
                answers = yield from self._retrying(partial(self._rank_chunk, chunk, form))
            except InputError as error:
                if raise_bad_options:
                    raise
                answers = [error] * len(chunk.rows)
            for position, result in zip(chunk.positions, answers, strict=True):
                results[position] = result

        if results:
            model = yield from self._retrying(self._describe)
            parts = chunks(inputs, options, model.input, model.max_rows, results)
            yield Pipeline(answer(chunk, model.input) for chunk in parts)
        return results

    def ready(self) -> Operation[bool]:
        deadline = time.monotonic() + self._config.timeout_s
        try:
            server = yield from self._call("ServerReady", calls.ServerReadyRequest(), deadline)
            return server.ready and bool((yield from self._versions(deadline)))
        except DeadlineError:
            return False
        except grpc.RpcError as error:
            failure = translate(error, self._config)
        if not isinstance(failure, UnreachableError | UnknownModelError | DeadlineError):
            raise failure from None
        return False

    def info(self) -> Operation[ModelInfo]:
        def attempt(deadline: float) -> Operation[ModelInfo]:
            model = yield from self._describe_anew(deadline)
            version, labels = yield from model.labels(partial(self._infer, deadline))
            loaded = yield from self._versions(deadline, pinned=False)
            kind, dimension = model.input.kind.name, model.input.dimension
            name = self._name
            return ModelInfo(name, version, loaded, kind, dimension, model.max_rows, model.backend, labels)

        return self._retrying(attempt)

    def description(self) -> Operation[Description]:
        def attempt(deadline: float) -> Operation[Description]:
            model = yield from self._describe(deadline)
            return (yield from model.description(partial(self._infer, deadline)))

        return self._retrying(attempt)

    def known_input(self) -> str | None:
        return model.input.kind.name if (model := self._fresh_model()) else None

    def _fresh_model(self) -> PythonModel | None:
        return self._model if time.monotonic() < self._described_at + DESCRIPTION_LIFE_S else None

    def input(self) -> Operation[str]:
        return (yield from self._retrying(self._describe)).input.kind.name

    def statistics(self) -> Operation[Any]:
        request = calls.ModelStatisticsRequest(version=self._config.version)
        return self._retrying(partial(self._ask, "ModelStatistics", request))

    def _rank_chunk(self, chunk: Chunk, form: InputFormat, deadline: float) -> Operation[list[Result]]:
        model = yield from self._describe(deadline)
        if model.input.width != form.width or form.kind.name not in model.input.kind.accepts:
            raise ServerError(
                f"'{self._config.model}' was replaced by a model of other inputs during the call"
            )
        results = []
        for start in range(0, len(chunk.rows), model.max_rows):  # once, unless the limit was just lowered
            rows = chunk.rows[start : start + model.max_rows]
            results += yield from model.rank(
                partial(self._infer, deadline), rows, chunk.options, True, chunk.columns
            )
        return results

    def _retrying(self, attempt: Callable[[float], Operation[T]]) -> Operation[T]:
        config = self._config
        deadline = time.monotonic() + config.timeout_s
        retries = None
        while True:
            try:
                return (yield from attempt(deadline))
            except grpc.RpcError as error:
                failure = translate(error, config)
            except (ForeignModelError, struct.error) as error:
                raise ServerError(f"'{config.model}' at {config.address} is not a Shortlist model") from error
            native = isinstance(self._model, NativeModel)
            if isinstance(failure, ModelChangedError) or (
                native and isinstance(failure, UnknownModelError | UnreachableError)
            ):
                self._model = None
            retries = retries or Retries(deadline)
            if (pause := retries.pause_after(failure, self._has_answered)) is None:
                if retries.hung_up_on and not self._has_answered:
                    failure = turned_away(config)
                raise failure from None
            yield Pause(pause)

    def _describe(self, deadline: float) -> Operation[PythonModel]:
        if model := self._fresh_model():
            return model
        model = self._model
        # One call asks for all, since the answer may take megabytes. Others use the old one, or wait.
        while self._describing and not model and time.monotonic() < deadline:
            yield Pause(DESCRIBING_PAUSE_S)
            if model := self._model:
                return model
        self._describing = True
        try:
            return (yield from self._describe_anew(deadline))
        finally:
            self._describing = False

    def _describe_anew(self, deadline: float) -> Operation[PythonModel]:
        model, self._described_at = self._model, time.monotonic()
        if (
            isinstance(model, NativeModel)
            and self._described_at < self._download_due
            and model.version == (yield from self._newest(deadline))
        ):
            return model
        request = calls.ModelConfigRequest(version=self._config.version)
        config = (yield from self._ask("ModelConfig", request, deadline)).config
        if config.backend == NATIVE_BACKEND:
            version = yield from self._newest(deadline)
            request.version = str(version)
            if version_parameter(version) not in config.parameters:  # it was published between the two calls
                config = (yield from self._ask("ModelConfig", request, deadline)).config
            model = NativeModel(config, version)
            lives = config.ByteSize() // NATIVE_BYTES_PER_LIFE
            self._download_due = time.monotonic() + DESCRIPTION_LIFE_S * lives
        else:
            model = PythonModel(config)
        self._model, self._has_answered = model, True
        return model

    def _newest(self, deadline: float) -> Operation[int]:
        """The version that answers this client."""
        return int(self._config.version or max((yield from self._versions(deadline)), default=1))

    def _versions(self, deadline: float, pinned: bool = True) -> Operation[tuple[int, ...]]:
        request = calls.ModelMetadataRequest(version=self._config.version * pinned)
        response = yield from self._ask("ModelMetadata", request, deadline)
        return tuple(sorted(map(int, response.versions)))

    def _ask(self, method: str, request: Any, deadline: float) -> Operation[Any]:
        """A call about the model, under whichever spelling of its name the server knows."""
        for request.name in dict.fromkeys([self._config.model, former_spelling(self._config.model)]):
            try:
                response = yield from self._call(method, request, deadline)
            except grpc.RpcError as error:
                if not isinstance(translate(failure := error, self._config), UnknownModelError):
                    raise
            else:
                self._name = request.name
                return response
        raise failure

    def _infer(self, deadline: float, request: calls.ModelInferRequest) -> Operation[Any]:
        request.model_name = self._name
        request.model_version = request.model_version or self._config.version
        request.parameters["timeout"].int64_param = max(1, int(1e6 * (deadline - time.monotonic())))
        return self._call("ModelInfer", request, deadline)

    def _call(self, method: str, request: Any, deadline: float) -> Operation[Any]:
        if (remaining := deadline - time.monotonic()) > 0:
            response = yield Call(method, request, remaining + DEADLINE_GRACE_S)
            if time.monotonic() <= deadline:
                return response
        raise too_late(self._config)
