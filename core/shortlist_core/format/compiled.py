"""A model's weights as the compiled engine reads them, in memory and on disk."""

from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import COMPILED_FOLDER, GRAPH_WEIGHTS, Span


def symmetric_int8(weights: np.ndarray, axis: int, limit: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Integers within ±limit, and scales with `axis` kept at size 1, whose products are the weights."""
    highest = weights.max(axis, keepdims=True, initial=1e-30)
    scales = (np.maximum(highest, -weights.min(axis, keepdims=True, initial=0)) / limit).astype(np.float32)
    scaled = weights / scales
    return np.rint(scaled, out=scaled).astype(np.int8), scales


BOUND_MARGIN = 1e-5
"""The first pass's bound is lowered by this, relatively, so that nodes which tie with it stay."""
LANES = 32
"""Weight rows are padded to a multiple of this, so the dot product has no remainder to handle."""


class Layer(NamedTuple):
    """outputs = (weights · input) × scales + biases."""

    weights: np.ndarray  # [outputs, padded inputs], int8 or float32
    scales: np.ndarray  # [outputs]
    biases: np.ndarray  # [outputs]

    @classmethod
    def pack(cls, weights: np.ndarray, biases: np.ndarray, int8: bool) -> Self:
        scales = np.ones(len(weights), np.float32)
        if int8:
            weights, scales = symmetric_int8(weights, axis=1)
        if padding := -weights.shape[1] % LANES:
            weights = np.pad(weights, [(0, 0), (0, padding)])
        return cls(*map(_read_only, (weights, scales.ravel(), biases)))


class SearchTree(NamedTuple):
    """Nodes are numbered level by level from the root, which is 0; the labels come last."""

    first_child: np.ndarray  # [inner nodes + 1]
    label_range: np.ndarray  # [inner nodes, 2]: the range of labels under each
    router_trunk: Layer  # no rows if the routers are linear
    routers: Layer  # one row per inner node; the root's is unused
    labels: Layer

    @classmethod
    def of(cls, child_counts: list[np.ndarray], *layers: Layer) -> Self:
        first_child = np.cumsum(np.concatenate([[1], *child_counts]))
        inner = len(first_child) - 1
        ranges = np.stack([np.arange(inner), np.arange(inner) + 1], 1)
        pending = np.arange(inner)
        while len(pending):  # follow the first child, and the first child of the next node, to the labels
            ranges[pending] = first_child[ranges[pending]]
            pending = pending[ranges[pending, 0] < inner]
        return cls(_read_only(first_child), _read_only(ranges - inner), *layers)


class NgramBag(NamedTuple):
    """features = length × unit((unit(Σ table[id] × scales[id]) − mean) / spread)."""

    table: np.ndarray  # [ids, dimension], int8 or float32
    scales: np.ndarray  # [ids]
    mean: np.ndarray  # [dimension]
    spread: np.ndarray  # [dimension]
    length: np.ndarray  # [1]


class Lexicon(NamedTuple):
    """A bag's commonness is the sum of its ids' first counts, over 1 plus the sum of their second ones."""

    counts: np.ndarray  # [ids, 2], uint8: how common the id is; 1 if it is a single character or an item
    steps: np.ndarray  # [2, steps]: the familiarity is the mean of clip((commonness − start) × slope, 0, 1)


Arrays = TypeVar("Arrays", Layer, SearchTree, NgramBag, Lexicon)

_STEMS = {Layer: "labels", SearchTree: "tree", NgramBag: "ngrams", Lexicon: "lexicon"}
FIRST_CHILD = f"{COMPILED_FOLDER}/tree.first_child.npy"
GATE = "gate"
"""The stem of the layer that scores a cascade's n-grams."""


def save_arrays(arrays: Arrays, folder: Path, stem: str | None = None) -> list[str]:
    """Write one .npy file per array that is there, and return their names."""
    (folder / COMPILED_FOLDER).mkdir(exist_ok=True)
    stem, names = stem or _STEMS[type(arrays)], []
    for field, part in zip(arrays._fields, arrays, strict=True):
        if isinstance(part, Layer):
            names += save_arrays(part, folder, field)
        elif part is not None:
            names.append(f"{COMPILED_FOLDER}/{stem}.{field}.npy")
            np.save(folder / names[-1], np.ascontiguousarray(part))
    return names


def load_arrays(kind: type[Arrays], files: ModelFiles, stem: str | None = None) -> Arrays:
    stem = stem or _STEMS[kind]
    parts: list[Any] = [
        load_arrays(Layer, files, field)
        if field_kind is Layer
        else files.span(GRAPH_WEIGHTS, Span(**shared))
        if field == "table" and (shared := files.manifest.export.table)
        else files.array(f"{COMPILED_FOLDER}/{stem}.{field}.npy")
        for field, field_kind in kind.__annotations__.items()
    ]
    return kind(*parts)


def _read_only(array: np.ndarray) -> np.ndarray:
    """As a loaded array is, so that both compile to the same code."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
