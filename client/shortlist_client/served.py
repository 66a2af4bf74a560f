"""A served model as its configuration describes it, for each of Triton's backends that can run it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

from shortlist_client.messages import (
    InputFormat,
    infer_request,
    raw_outputs,
    read_results,
    read_strings,
)
from shortlist_client.steps import Operation
from shortlist_core import wire
from shortlist_core.controls import Controls
from shortlist_core.coverage import Coverage
from shortlist_core.errors import ServerError
from shortlist_core.options import Options
from shortlist_core.queries import query_feeds
from shortlist_core.ranking import Ranking, Result

Infer = Callable[[ModelInferRequest], Operation[ModelInferResponse]]

_DATATYPES = {"int64": "INT64", "float32": "FP32"}


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: int
    """The version that answers this client."""
    versions: tuple[int, ...]
    """All that are loaded, and so can be pinned."""
    input: str
    """What it ranks: "text", "image" or "vector"."""
    dimension: int | None
    """Of a vector."""
    max_batch_size: int
    backend: str
    labels: tuple[str, ...] = field(repr=False)


class PythonModel:
    """The server preprocesses, applies the options and names the labels.

    Making one raises `LookupError` or `ValueError` for a model that is not Shortlist's.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.backend, self.max_rows = config.backend, max(1, config.max_batch_size)
        kind = dict(config.parameters)[wire.INPUT_KIND].string_value
        self.input = InputFormat(kind, config.input[0].dims[0])

    def rank(
        self, infer: Infer, rows: list[bytes], options: Options, row_errors: bool
    ) -> Operation[list[Result]]:
        request = infer_request(wire.INPUT, self.input, rows, wire.to_parameters(options, row_errors))
        return read_results((yield from infer(request)), len(rows))

    def labels(self, infer: Infer) -> Operation[tuple[int, tuple[str, ...]]]:
        """The version that answers, and its labels."""
        request = infer_request(wire.INPUT, self.input, [self.input.blank()], {wire.LIST_LABELS: True})
        response = yield from infer(request)
        return int(response.model_version), tuple(read_strings(raw_outputs(response)[wire.LABELS]))


class NativeModel(PythonModel):
    """The server runs only the graph, so this does the rest, with the code that `Ranker` uses.

    Every request names the version whose labels are known here, so another's ids never meet them.
    """

    def __init__(self, config: ModelConfig, version: int) -> None:
        super().__init__(config)
        self._version, self._tensor = version, config.input[0].name
        text = dict(config.parameters)[wire.version_parameter(version)].string_value
        facts = wire.VersionFacts(**json.loads(text))
        coverage = Coverage(np.array(facts.true_scores), facts.longest_list)
        self._controls = Controls(facts.labels, coverage, facts.epsilon, searches=True)
        if self.input.kind != "vector":
            raise ServerError(
                f"'{config.name}' runs on the {self.backend} backend, which cannot preprocess "
                f"{self.input.kind}; send it tensors with tritonclient, or publish with --backend python"
            )

    def rank(
        self, infer: Infer, rows: list[bytes], options: Options, row_errors: bool
    ) -> Operation[list[Result]]:
        plan = self._controls.plan(options)
        if plan.most == 0:
            return [Ranking([], [], [], exact=True, version=self._version) for _ in rows]
        request = infer_request(self._tensor, self.input, rows, {})
        request.model_version = str(self._version)
        for name, array in query_feeds([plan.query] * len(rows)).items():
            request.inputs.add(name=name, datatype=_DATATYPES[array.dtype.name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        raw = raw_outputs((yield from infer(request)))
        ids = np.frombuffer(raw["ids"], "<i8").reshape(len(rows), -1).tolist()
        scores = np.frombuffer(raw["scores"], "<f4").reshape(len(rows), -1).tolist()
        answers = zip(ids, scores, map(bool, raw["exact"]), [None] * len(rows), strict=True)
        return [replace(self._controls.ranking(answer, plan), version=self._version) for answer in answers]

    def labels(self, infer: Infer) -> Operation[tuple[int, tuple[str, ...]]]:
        yield from ()
        return self._version, self._controls.labels
