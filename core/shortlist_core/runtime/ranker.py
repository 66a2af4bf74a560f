"""Ranks labels in this process, without torch, on the engine that suits the model and the hardware."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, Protocol, Self, Unpack, cast, overload

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.atomic import writing
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import checked_engine
from shortlist_core.format.schema import (
    COMPILED_FOLDER,
    ENCODER_GRAPH,
    FLAT_GRAPH,
    GPU_GRAPH,
    GRAPH,
    GRAPH_WEIGHTS,
    LABEL_IDS,
    LABEL_TEXTS,
    LABEL_VECTORS,
    MANIFEST,
    OLD_LABEL_TEXTS,
)
from shortlist_core.inputs import load_preprocessor
from shortlist_core.inputs.base import Feeds
from shortlist_core.limits import MAX_K
from shortlist_core.request.batch import Query, RankedBatch, as_rows, raise_first_error
from shortlist_core.request.checks import whole_number
from shortlist_core.request.columns import ColumnOrder, frame_rows
from shortlist_core.request.options import DEFAULT_K, Options, RankOptions
from shortlist_core.request.planner import Abilities, Coverage, Plan, RequestPlanner
from shortlist_core.request.ranking import Ranking
from shortlist_core.rerank.details import Details
from shortlist_core.rerank.stage import Reranker
from shortlist_core.runtime.gpu.engine import GpuEngine
from shortlist_core.runtime.onnx import GraphEngine, Hardware
from shortlist_core.runtime.vectors import Vectors
from shortlist_core.system.cpus import usable_cpus

ROWS_PER_WINDOW = 4096
"""Rows preprocessed at a time: enough to fill batches of like length, few enough to bound memory."""
UNPICKLED_KEPT = 4
"""A worker unpickles its ranker for every task, so a process keeps the last few loaded."""


_NO_FAMILIARITY = "this model was trained without examples, or by a release that did not measure it"


class Engine(Protocol):
    def run(self, feeds: Feeds, queries: Sequence[Query]) -> RankedBatch: ...


def chosen_engine(files: ModelFiles, name: str, hardware: Hardware) -> str:
    folder, manifest = files.folder, files.manifest
    if checked_engine(name) == "compiled" and name not in manifest.engines:
        raise InputError(
            f"the compiled engine runs label trees, and small n-gram models; {folder} has a flat head"
        )
    if hardware.on_gpu and manifest.export.precision == "int8":
        raise InputError(
            f"{folder} is exported in int8, which runs only on a CPU; export it with --precision fp16"
        )
    if name == "auto" and hardware.on_gpu and GPU_GRAPH in manifest.files:
        return "gpu"
    if name in manifest.engines:
        return name
    return "graph" if hardware.on_gpu else manifest.engines[0]  # "auto", or "flat" for a flat head


def open_engine(files: ModelFiles, name: str, hardware: Hardware) -> Engine:
    if name == "compiled":
        from shortlist_core.runtime.compiled.engine import CompiledEngine  # numba takes a while to import

        return CompiledEngine(files, hardware)
    graph = {"gpu": GPU_GRAPH, "flat": FLAT_GRAPH}.get(name, GRAPH)
    return (GpuEngine if hardware.on_gpu else GraphEngine)(files, graph, hardware)


def _read_later(files: ModelFiles, engine: Engine) -> list[str]:
    """The files that `embed`, `nearest_labels` and `include` read on first use."""
    names = [LABEL_VECTORS, LABEL_IDS, LABEL_TEXTS, OLD_LABEL_TEXTS]
    if not getattr(engine, "encode", None):
        names += [ENCODER_GRAPH, GRAPH_WEIGHTS]
    if not getattr(engine, "labels", None):
        names += [name for name in files.manifest.files if name.startswith(f"{COMPILED_FOLDER}/labels.")]
    return names


class _Settings(NamedTuple):
    """As the caller gave them, so that `threads=None` suits each machine."""

    threads: int | None
    engine: str
    device: str


class Ranker:
    """A loaded model, which never changes. Make one with `Ranker.load`; threads may share it."""

    _home: TemporaryDirectory[str] | None = None
    """Keeps a temporary model folder alive. No other process can count on that, so a pickle has the files."""

    def __init__(self, files: ModelFiles, settings: _Settings) -> None:
        (threads, engine, device), manifest = settings, files.manifest
        hardware = Hardware(
            usable_cpus() if threads is None else whole_number("threads", threads, 1, 1024), device
        )
        self._origin = files.folder.absolute(), files.identity, settings
        self._preprocessor = load_preprocessor(files)
        self._columns = ColumnOrder(names) if (names := manifest.training.feature_names) else None
        self._keeps_names = bool(self._columns) or self._preprocessor.input.has_names
        items = getattr(self._preprocessor, "catalog", None)
        catalog, coverage, self._histories = items or Catalog.load(files), Coverage.load(files), bool(items)
        self._engine = open_engine(files, engine := chosen_engine(files, engine, hardware), hardware)
        blender = None
        if manifest.second_stage:
            from shortlist_core.rerank.sources import open_blender

            blender = open_blender(files, catalog)
        refusals = {} if manifest.tells_familiarity else {"min_familiarity": _NO_FAMILIARITY}
        repeats = bool(manifest.preprocessing.repeats) if items else None
        abilities = Abilities(manifest.head.epsilon, engine != "flat", repeats, bool(blender), refusals)
        self._planner = RequestPlanner(catalog, coverage, abilities)
        self._reranker, self._details = Reranker(blender, self._planner.index), Details(files, catalog)
        self._plain_plans: dict[int | None, Plan] = {}
        self._vectors = Vectors(files, hardware, self._engine, catalog)
        if engine == "compiled" and manifest.head.gate:
            from shortlist_core.runtime.compiled.encoders import CascadePreprocessor

            self._preprocessor = CascadePreprocessor(cast(Any, self._preprocessor), files)
        files.verify(manifest.runtime_files)
        files.release(but=_read_later(files, self._engine))
        if hardware.provider:
            self._tune_for_gpu(hardware.provider.warm_up_batches)
        self.rank(self._preprocessor.example())

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        threads: int | None = None,
        engine: str = "auto",
        device: str = "cpu",
    ) -> Self:
        """Open and warm up a model folder.

        `threads` defaults to the CPUs that this process may use. `engine` is "compiled" code, the ONNX
        "graph", or for a label tree "flat" scoring of every label; "auto" takes the fastest that the model
        has. `device` is "cpu", "cuda", "cuda:N" or "webgpu".
        """
        return cls(ModelFiles(Path(folder)), _Settings(threads, engine, device))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._home is None:
            return _from_folder, self._origin
        folder, identity, settings = self._origin
        files = _same_model(folder, identity)
        contents = {name: files.read(name) for name in files.manifest.runtime_files}
        return _from_contents, (contents | {MANIFEST: files.stored_manifest}, settings)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def _tune_for_gpu(self, batch_sizes: Sequence[int]) -> None:
        query = self._planner.plan(Options()).query
        for row, size in product(self._preprocessor.tune_for_gpu(), batch_sizes):
            batch = next(self._preprocessor.batches([row] * size))
            self._engine.run(self._preprocessor.collate([row] * len(batch)), [query] * len(batch))

    @property
    def labels(self) -> tuple[str, ...]:
        """All the model's labels, the retired ones too; `Ranking.ids` index them."""
        return self._planner.catalog.names

    def rank(self, input: Any, k: int | None = None, **options: Unpack[RankOptions]) -> Ranking:
        """The k most probable labels for one input. `Options` describes the keywords."""
        if options or (k is not None and type(k) is not int):
            plan = self._planner.plan(Options(k, **options))
        elif (plan := self._plain_plans.get(k)) is None:  # type: ignore[assignment]
            plan = self._plain_plans[k] = self._planner.plan(Options(k))
        row = self._preprocessor.prepare(self._columns.arranged(input) if self._columns else input)
        if self._histories:
            plan = self._planner.without(plan, row.ids)
        return self._answered([input], [row], [plan]).rankings(self._planner.catalog.names)[0]

    def _answered(self, values: list[Any], rows: list[Any], plans: list[Plan]) -> RankedBatch:
        """Rank rows that may share a batch. Either all of them have a permitted label, or none has."""
        pages = includes = False
        for plan in plans:
            pages, includes = pages or bool(plan.page), includes or bool(plan.include)
        if plans[0].max_length:
            batch = self._first_stage(rows, [plan.query for plan in plans])
            if pages or self._reranker.blender:
                batch = self._reranker.reranked(batch, values, rows, plans, self._first_stage)
            batch = self._planner.cut(batch, plans)
        else:
            batch = RankedBatch.merged(len(rows), [], {})
        if includes:
            asked = ((at, ids[ids >= 0].tolist(), plans[at].include) for at, ids in enumerate(batch.ids))
            batch = batch._replace(
                details={at: self._details.of(ids, names) for at, ids, names in asked if names}
            )
        if self._histories and (unknown := {at: row.unknown for at, row in enumerate(rows) if row.unknown}):
            return batch._replace(unknown_items=unknown)
        return batch

    def _first_stage(self, rows: list[Any], queries: list[Query]) -> RankedBatch:
        return self._engine.run(self._preprocessor.collate(rows), queries)

    def _without_second_stage(self) -> Self:
        """What the graph alone answers."""
        twin = copy.copy(self)
        twin._reranker, twin._planner = self._reranker._replace(blender=None), copy.copy(self._planner)
        twin._planner.abilities, twin._plain_plans = self._planner.abilities._replace(reranks=False), {}
        return twin

    @overload
    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[RankOptions],
    ) -> list[Ranking]: ...

    @overload
    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool,
        **options: Unpack[RankOptions],
    ) -> list[Ranking | InputError]: ...

    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool = False,
        **options: Unpack[RankOptions],
    ) -> Sequence[Ranking | InputError]:
        """One ranking per input, in order. A bad input raises, or with `return_errors` yields its error."""
        rows, shared = as_rows(inputs, self._keeps_names), Options(k, **options)
        self._planner.plan(shared)  # a bad option is not the fault of a row
        results = self.rank_each(rows, [shared] * len(rows))
        if not return_errors:
            raise_first_error(results)
        return results

    def rank_each(self, inputs: Sequence[Any], options: Sequence[Options]) -> list[Ranking | InputError]:
        """Rank inputs that each bring their own options, as a server's batch does.

        A bad row gets its error in place of a ranking, and the others are answered.
        """
        if hasattr(inputs, "columns"):
            inputs = frame_rows(inputs, self._keeps_names)
        results: list[Any] = [None] * len(inputs)
        for start in range(0, len(inputs), ROWS_PER_WINDOW):
            window = slice(start, start + ROWS_PER_WINDOW)
            parts, errors = self._rank_in_parts(inputs[window], options[window])
            for position, error in errors.items():
                results[start + position] = error
            for positions, batch in parts:
                for position, ranking in zip(positions, batch.rankings(self.labels), strict=True):
                    results[start + position] = ranking
        return results

    def embed(self, inputs: Iterable[Any]) -> np.ndarray:
        """[rows, dimension], each of length 1: the vectors that the labels' weights score."""
        features = self._features(as_rows(inputs, self._keeps_names))
        return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), np.float32(1e-12))

    def nearest_labels(self, label: str, k: int = DEFAULT_K) -> list[tuple[str, float]]:
        """The k other labels whose weights point most like this one's, each with the cosine."""
        return self._vectors.nearest(label, whole_number("k", k, 1, MAX_K))

    def _features(self, inputs: Sequence[Any], place: Callable[[int], str] = "input {}".format) -> np.ndarray:
        preprocessor, features = self._preprocessor, None
        for start in range(0, len(inputs), ROWS_PER_WINDOW):
            rows: list[Any] = []
            try:
                for value in inputs[start : start + ROWS_PER_WINDOW]:
                    rows.append(
                        preprocessor.prepare(self._columns.arranged(value) if self._columns else value)
                    )
            except InputError as error:
                raise InputError(f"{place(start + len(rows))}: {error}") from None
            for batch in preprocessor.batches(rows):
                part = self._vectors.encode(preprocessor.collate([rows[i] for i in batch]))[0]
                features = (
                    np.empty((len(inputs), part.shape[1]), np.float32) if features is None else features
                )
                features[start:][batch] = part
        return self._features([preprocessor.example()])[:0] if features is None else features

    def _rank_in_parts(
        self, inputs: Sequence[Any], options: Sequence[Options]
    ) -> tuple[list[tuple[list[int], RankedBatch]], dict[int, InputError]]:
        """Each batch with its rows' positions, and the errors."""
        positions, rows, plans, parts, errors, planned = [], [], [], [], {}, None
        for position, (value, row_options) in enumerate(zip(inputs, options, strict=True)):
            try:
                if row_options is not planned:
                    plan, planned = self._planner.plan(row_options), row_options
                row = self._preprocessor.prepare(self._columns.arranged(value) if self._columns else value)
            except InputError as error:
                errors[position] = error
                continue
            row_plan = self._planner.without(plan, row.ids) if self._histories else plan
            if row_plan.max_length:
                positions.append(position)
                rows.append(row)
                plans.append(row_plan)
            else:
                parts.append(([position], self._answered([value], [row], [row_plan])))
        for batch in self._preprocessor.batches(rows):
            places = [positions[i] for i in batch]
            values = [inputs[place] for place in places]
            parts.append(
                (places, self._answered(values, [rows[i] for i in batch], [plans[i] for i in batch]))
            )
        return parts, errors


def _same_model(folder: Path, identity: str) -> ModelFiles:
    if (files := ModelFiles(folder)).identity != identity:
        raise ModelError(f"{folder} now holds another model than the one that this Ranker loaded")
    return files


# Pickles name these two functions, and `_Settings`.
@lru_cache(UNPICKLED_KEPT)
def _from_folder(folder: Path, identity: str, settings: _Settings) -> Ranker:
    return Ranker(_same_model(folder, identity), settings)


def _from_contents(contents: dict[str, bytes], settings: _Settings) -> Ranker:
    home = TemporaryDirectory(prefix="shortlist-")
    with writing(folder := Path(home.name)):
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    ranker = Ranker(ModelFiles(folder), settings)
    ranker._home = home
    return ranker
