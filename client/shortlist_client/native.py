"""A model on Triton's onnxruntime backend. The server runs only the graph, so the SDK does the rest."""

import json
from collections.abc import Sequence
from typing import cast

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from shortlist_client.codec import (
    BYTES_PER_REQUEST,
    Infer,
    PythonModel,
    infer_request,
    parameter,
    raw_outputs,
)
from shortlist_client.errors import ForeignModelError
from shortlist_client.transport import Operation
from shortlist_core import wire
from shortlist_core.data.catalog import Catalog
from shortlist_core.errors import InputError, ServerError
from shortlist_core.format.schema import GRAPH_OUTPUTS, Description, VersionFacts
from shortlist_core.inputs.vectors import VECTOR
from shortlist_core.request.batch import RankedBatch, query_feeds
from shortlist_core.request.columns import ColumnOrder, NamedRow, Names
from shortlist_core.request.options import Options
from shortlist_core.request.planner import Abilities, Coverage, Plan, RequestPlanner
from shortlist_core.request.ranking import Ranking, Result

_DATATYPES = {"int64": "INT64", "float32": "FP32"}
_REFUSALS = dict.fromkeys(
    ("min_familiarity", "boost", "max_per", "offset", "include"),
    "the onnxruntime backend runs only the graph; publish with --backend python",
)


class NativeModel(PythonModel):
    """Every request names the version whose labels are known here, so another's ids never meet them."""

    mixes_options = False

    def __init__(self, config: ModelConfig, version: int) -> None:
        super().__init__(config)
        self.version, self._tensor = version, config.input[0].name
        stored = parameter(config, wire.version_parameter(version))
        columns = parameter(config, wire.columns_parameter(version))
        self._description = parameter(config, wire.description_parameter(version))
        try:
            facts = VersionFacts(**json.loads(stored))
            rest = json.loads(parameter(config, wire.catalog_parameter(version)) or "{}")
            catalog = Catalog.from_stored(facts.labels, rest)
            self._columns = ColumnOrder(json.loads(columns)) if columns else None
        except (ValueError, TypeError) as error:
            raise ForeignModelError from error
        coverage = Coverage(np.array(facts.true_scores), facts.longest_list)
        self._planner = RequestPlanner(catalog, coverage, Abilities(facts.epsilon, refusals=_REFUSALS))
        if self.input.kind is not VECTOR:
            raise ServerError(
                f"'{config.name}' runs on the {self.backend} backend, which cannot preprocess "
                f"{self.input.kind.name}; send it tensors with tritonclient, or publish with --backend python"
            )

    def _rank(
        self,
        infer: Infer,
        rows: list[bytes],
        options: Options | Sequence[Options],
        row_errors: bool,
        columns: Names | None,
    ) -> Operation[list[Result]]:
        plan = self._planner.plan(cast(Options, options))
        if columns and self._columns:
            try:
                rows = [
                    self._columns.arranged(NamedRow(columns, VECTOR.decode(row))).tobytes() for row in rows
                ]
            except InputError as error:
                return [error] * len(rows)
        if plan.max_length == 0:
            return [Ranking([], [], [], exact=True, version=self.version) for _ in rows]
        # Each row carries the filter's ids, and `where` may pass most of a catalog.
        step = max(1, BYTES_PER_REQUEST // (1 + plan.query.allow.nbytes + plan.query.deny.nbytes))
        results: list[Result] = []
        for start in range(0, len(rows), step):
            results += yield from self._run(infer, rows[start : start + step], plan)
        return results

    def _run(self, infer: Infer, rows: list[bytes], plan: Plan) -> Operation[list[Ranking]]:
        request = infer_request(self._tensor, self.input, rows, {})
        request.model_version = str(self.version)
        for name, array in query_feeds([plan.query] * len(rows)).items():
            request.inputs.add(name=name, datatype=_DATATYPES[array.dtype.name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        raw = raw_outputs((yield from infer(request)), GRAPH_OUTPUTS)
        arrays = (
            np.frombuffer(raw[name], dtype).reshape(len(rows), -1).copy()
            for name, dtype in zip(GRAPH_OUTPUTS, ("<i8", "<f4", "?"), strict=True)
        )
        batch = self._planner.cut(RankedBatch(*arrays), [plan] * len(rows))  # type: ignore[arg-type]
        return batch.rankings(self._planner.catalog.names, self.version)

    def labels(self, infer: Infer) -> Operation[tuple[int, tuple[str, ...]]]:
        yield from ()
        return self.version, self._planner.catalog.names

    def description(self, infer: Infer) -> Operation[Description]:
        yield from ()
        return self._described(self._description)
