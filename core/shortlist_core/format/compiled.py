"""A model's weights as the compiled engine reads them, in memory and on disk."""

from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import COMPILED_FOLDER, GRAPH_WEIGHTS, RERANK_FOLDER, Span


def symmetric_int8(weights: np.ndarray, axis: int, limit: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Integers within ±limit, and scales with `axis` kept at size 1, whose products are the weights."""
    highest = weights.max(axis, keepdims=True, initial=1e-30)
    scales = (np.maximum(highest, -weights.min(axis, keepdims=True, initial=0)) / limit).astype(np.float32)
    scaled = weights / scales
    return np.rint(scaled, out=scaled).astype(np.int8), scales


def read_only(array: np.ndarray) -> np.ndarray:
    """As a loaded array is, so that both compile to the same code."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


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
        return cls(*map(read_only, (weights, scales.ravel(), biases)))

    @classmethod
    def none(cls) -> Self:
        return cls.pack(np.zeros((0, LANES), np.float32), np.zeros(0, np.float32), int8=True)


BLOCK_ROWS, LINE_BYTES = 16, 64
ROUTER_BITS, LABEL_BITS = 4, 2
GAUSSIAN_STEPS = {4: 0.335, 2: 0.996}
"""By bits: the step between codes that loses least of a unit Gaussian."""


class Blocks(NamedTuple):
    """Rows of a few bits, 16 to a block: outputs ≈ (codes − middle) · (input × spreads) × scale + bias.

    A block's first line has each row's scale and bias in bfloat16. In each other line, row i has bytes
    4i to 4i + 3, whose lowest bits are its codes for four inputs, and the next bits those for the next four.
    """

    codes: np.ndarray  # [blocks, bytes], uint8
    spreads: np.ndarray  # [padded inputs]
    first_block: np.ndarray  # [parents + 1]: each node's children start a new block

    @classmethod
    def pack(cls, weights: np.ndarray, biases: np.ndarray, child_counts: np.ndarray, bits: int) -> Self:
        first_block, (rows, width) = np.append(0, -(-child_counts // BLOCK_ROWS)).cumsum(), weights.shape
        gaps = BLOCK_ROWS * first_block[:-1] - (child_counts.cumsum() - child_counts)
        slots, padding = np.arange(rows) + gaps.repeat(child_counts), -width % LANES
        # One input with large weights must not take up all the codes.
        spreads = np.sqrt(np.einsum("ij,ij->j", weights, weights) / rows + 1e-30, dtype=np.float32)
        words = np.zeros((BLOCK_ROWS * first_block[-1], 1 + (width + padding) * bits // 32), "<u4")
        words[:, 0] = _bfloat16(np.array(-np.inf))
        for start in range(0, rows, 1024):
            some = slice(start, start + 1024)
            codes, scales = _rounded(np.pad(weights[some] / spreads, [(0, 0), (0, padding)]), bits)
            fields = codes.view("<u4").reshape(len(codes), -1, 8 // bits)
            words[slots[some], 0] = _bfloat16(biases[some]) | _bfloat16(scales) >> 16
            words[slots[some], 1:] = sum(fields[:, :, at] << bits * at for at in range(8 // bits))
        lines = words.reshape(first_block[-1], BLOCK_ROWS, -1).transpose(0, 2, 1).reshape(first_block[-1], -1)
        return cls(*map(read_only, (lines.view(np.uint8), np.pad(spreads, (0, padding)), first_block)))

    @classmethod
    def none(cls) -> Self:
        parts = np.zeros((0, 0), np.uint8), np.zeros(0, np.float32), np.zeros(0, np.int64)
        return cls(*map(read_only, parts))  # type: ignore[arg-type]


def _rounded(weights: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and the scales at which an input along a row gets its exact output."""
    squares, middle = np.einsum("ij,ij->i", weights, weights), (2**bits - 1) / 2
    typical, peaks = np.sqrt(squares / weights.shape[1]), np.abs(weights).max(1)
    steps = np.maximum(GAUSSIAN_STEPS[bits] * typical, peaks / (0.75 * 2**bits)) + 1e-30
    codes = np.rint(weights / steps[:, None] + middle).clip(0, 2 * middle)
    return codes.astype(np.uint8), squares / (np.einsum("ij,ij->i", weights, codes - middle) + 1e-30)


def _bfloat16(values: np.ndarray) -> np.ndarray:
    """In the upper half of 32 bits."""
    return (values.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000


class SearchTree(NamedTuple):
    """Nodes are numbered level by level from the root, which is 0; the labels come last."""

    first_child: np.ndarray  # [inner nodes + 1]
    label_range: np.ndarray  # [inner nodes, 2]: the range of labels under each
    router_trunk: Layer  # no rows if the routers are linear
    routers: Layer  # one row per inner node; the root's is unused
    labels: Layer
    coarse_routers: Blocks = Blocks.none()
    coarse_labels: Blocks = Blocks.none()  # each label less the centre of its siblings
    centres: Layer = Layer.none()  # one row per parent of labels

    @classmethod
    def of(cls, child_counts: list[np.ndarray], *layers: Any) -> Self:
        first_child = np.cumsum(np.concatenate([[1], *child_counts]))
        inner = len(first_child) - 1
        ranges = np.stack([np.arange(inner), np.arange(inner) + 1], 1)
        pending = np.arange(inner)
        while len(pending):  # follow the first child, and the first child of the next node, to the labels
            ranges[pending] = first_child[ranges[pending]]
            pending = pending[ranges[pending, 0] < inner]
        return cls(read_only(first_child), read_only(ranges - inner), *layers)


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


class WordIndex(NamedTuple):
    """A posting is a label or a term, above 8 bits of impact: BM25's factor for the term's frequency."""

    buckets: np.ndarray  # [2^n + 1]: where the entries start whose key has these top n bits
    entries: np.ndarray  # [entries, 2]: a key's low 32 bits, and a term; the commonest terms first
    terms: np.ndarray  # [terms + 1, 2]: where its postings start; its length, or 0 for a code
    postings: np.ndarray  # each term's labels, by falling impact
    label_starts: np.ndarray  # [labels + 1]
    label_terms: np.ndarray  # each label's terms, in the order of its text


class Successors(NamedTuple):
    """The items that came right after item i are items[starts[i] : starts[i + 1]], the commonest first."""

    starts: np.ndarray
    items: np.ndarray
    counts: np.ndarray
    twins: np.ndarray  # [items]: itself; or for one without events, the item whose text is most like its own


Arrays = TypeVar("Arrays", bound=NamedTuple)

_STEMS: dict[type, str] = {Layer: "labels", SearchTree: "tree", NgramBag: "ngrams", Lexicon: "lexicon"}
_STEMS |= {WordIndex: "words", Successors: "successors"}
_FOLDERS: dict[type, str] = {WordIndex: RERANK_FOLDER, Successors: RERANK_FOLDER}
FIRST_CHILD = f"{COMPILED_FOLDER}/tree.first_child.npy"
GATE = "gate"
"""The stem of the layer that scores a cascade's n-grams."""


def save_arrays(arrays: Any, folder: Path, stem: str | None = None) -> list[str]:
    """Write one .npy file per array that is there, and return their names."""
    (folder / (place := _FOLDERS.get(type(arrays), COMPILED_FOLDER))).mkdir(exist_ok=True)
    stem, names = stem or _STEMS[type(arrays)], []
    for field, part in zip(arrays._fields, arrays, strict=True):
        if field in arrays._field_defaults and not len(part[0]):
            continue
        if isinstance(part, Layer | Blocks):
            names += save_arrays(part, folder, field)
        elif part is not None:
            names.append(f"{place}/{stem}.{field}.npy")
            np.save(folder / names[-1], np.ascontiguousarray(part))
    return names


def is_of_coarse_pass(name: str) -> bool:
    """Whether a file holds one of the arrays that a tree may lack."""
    return name.startswith(tuple(f"{COMPILED_FOLDER}/{field}." for field in SearchTree._field_defaults))


def load_arrays(kind: type[Arrays], files: ModelFiles, stem: str | None = None) -> Arrays:
    stem, stored, parts = stem or _STEMS[kind], files.manifest.files, dict[str, Any]()
    for field, part in kind.__annotations__.items():
        if part in (Layer, Blocks):
            if (
                field not in kind._field_defaults
                or f"{COMPILED_FOLDER}/{field}.{part._fields[0]}.npy" in stored
            ):
                parts[field] = load_arrays(part, files, field)
        elif field == "table" and (shared := files.manifest.export.table):
            parts[field] = files.span(GRAPH_WEIGHTS, Span(**shared))
        else:
            parts[field] = files.array(f"{_FOLDERS.get(kind, COMPILED_FOLDER)}/{stem}.{field}.npy")
    return kind(**parts)  # type: ignore[call-overload]
