"""The compiled engine's encoders: a bag of embeddings, the graph's encoder, and a cascade of the two."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.format.compiled import GATE, Layer, Lexicon, NgramBag, load_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import FAMILIARITY, FEATURES, RECENCY, Gate
from shortlist_core.inputs.base import Feeds, JoinedPreprocessor, batches_by_length
from shortlist_core.runtime.compiled.intrinsics import as_operand, prefetch_row
from shortlist_core.runtime.compiled.kernels import (
    SIGMOID,
    SOFTMAX,
    score_rows,
    to_log_probabilities,
)
from shortlist_core.runtime.compiled.selection import largest
from shortlist_core.runtime.gpu.engine import open_encoder_graph
from shortlist_core.runtime.onnx import Hardware
from shortlist_core.system.jit import bound, compiled

ROWS_AHEAD = 12
MIN_NORM = np.float32(1e-12)
SURE_ROWS_PER_BATCH = 256

Encode = Callable[[Feeds], Sequence[Any]]
"""Gives the features, then the familiarity and the escalations if the model tells them."""


def open_encoder(files: ModelFiles, hardware: Hardware) -> Encode:
    manifest = files.manifest
    if manifest.encoder.kind in ("ngram", "history") and not (manifest.joined_encoder or manifest.head.codes):
        bag = load_arrays(NgramBag, files)
        if manifest.tells_familiarity:
            return _on_feeds(files, bound(embed_and_judge, bag, load_arrays(Lexicon, files)))
        embedded = _on_feeds(files, bound(embed, bag))
        return lambda feeds: (embedded(feeds),)
    run = open_encoder_graph(files, hardware)

    def encode(feeds: Feeds) -> Sequence[Any]:
        if FEATURES in feeds:  # a cascade's gate has made them
            return feeds[FEATURES], feeds[FAMILIARITY], np.zeros(feeds[FAMILIARITY].shape, bool)
        return run(feeds)

    return encode


def _on_feeds(files: ModelFiles, function: Callable[..., Any]) -> Callable[[Feeds], Any]:
    """`function` takes ids and their factors."""
    if files.manifest.preprocessing.fields:
        return lambda feeds: function(*feeds.values())
    factors = files.array(RECENCY).copy() if RECENCY in files.manifest.files else np.ones((1, 1), np.float32)
    return lambda feeds: function(*feeds.values(), factors)


class _Sure(NamedTuple):
    features: np.ndarray
    familiarity: np.ndarray


class CascadePreprocessor(JoinedPreprocessor):
    """Asks the gate as it prepares a row, so that a text which the n-grams are sure of is never tokenised."""

    def __init__(self, joined: JoinedPreprocessor, files: ModelFiles) -> None:
        super().__init__(joined.parts)
        gate, width = Gate(**files.manifest.head.gate), files.manifest.export.width
        arrays = load_arrays(NgramBag, files), load_arrays(Lexicon, files), load_arrays(Layer, files, GATE)
        settings = SIGMOID if gate.multilabel else SOFTMAX, gate.score, gate.commonness, gate.boost, width
        self._gate = _on_feeds(files, bound(_gated, *arrays, *settings))

    def prepare(self, value: object) -> tuple[Any, ...]:
        first, second = self.parts
        features, familiarity, sure = self._gate(first.collate([bag := first.prepare(value)]))
        return _Sure(features, familiarity) if sure else (bag, second.prepare(value))

    def batches(self, rows: Sequence[Any]) -> Iterator[list[int]]:
        sure, unsure = (
            [at for at, row in enumerate(rows) if (type(row) is _Sure) == kind] for kind in (1, 0)
        )
        for batch in batches_by_length([1] * len(sure), SURE_ROWS_PER_BATCH):
            yield [sure[at] for at in batch]
        for batch in super().batches([rows[at] for at in unsure]):
            yield [unsure[at] for at in batch]

    def collate(self, rows: Sequence[Any]) -> Feeds:
        if type(rows[0]) is not _Sure:
            return super().collate(rows)
        parts = rows[0] if len(rows) == 1 else map(np.concatenate, zip(*rows, strict=True))
        return dict(zip((FEATURES, FAMILIARITY), parts, strict=True))


@compiled
def _length(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(values)):
        total += values[i] * values[i]
    return max(np.sqrt(total), MIN_NORM)


@compiled
def embed(bag: NgramBag, ids: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """What the labels' weights read [rows, dimension], for ids [rows, n-grams] padded with 0.

    The ids' `factors` broadcast to their shape. Starting ONNX Runtime would take longer than all of this.
    """
    features = np.zeros((len(ids), len(bag.mean)), np.float32)
    for row in range(len(ids)):
        values, row_ids, row_factors = features[row], ids[row], factors[min(row, len(factors) - 1)]
        for ngram in row_ids[:ROWS_AHEAD]:
            prefetch_row(bag.table, ngram)
        for place, ngram in enumerate(row_ids):
            if ngram == 0:
                break
            prefetch_row(bag.table, row_ids[min(place + ROWS_AHEAD, len(row_ids) - 1)])
            scale = bag.scales[ngram] * row_factors[min(place, len(row_factors) - 1)]
            weights = bag.table[ngram]
            for i in range(len(values)):
                values[i] += scale * np.float32(weights[i])
        length = _length(values)
        for i in range(len(values)):
            values[i] = (values[i] / length - bag.mean[i]) / bag.spread[i]
        factor = bag.length[0] / _length(values)
        for i in range(len(values)):
            values[i] *= factor
    return features


@compiled
def _commonness(lexicon: Lexicon, ids: np.ndarray) -> float:
    common, units = 0, 1
    for ngram in ids:
        common, units = common + lexicon.counts[ngram, 0], units + lexicon.counts[ngram, 1]
    return common / units


@compiled
def _familiarity(lexicon: Lexicon, commonness: np.float32) -> np.float32:
    starts, slopes, total = lexicon.steps[0], lexicon.steps[1], np.float32(0)
    for i in range(len(starts)):
        total += min(max((commonness - starts[i]) * slopes[i], np.float32(0)), np.float32(1))
    return min(total / np.float32(len(starts)), np.float32(1))


@compiled
def embed_and_judge(
    bag: NgramBag, lexicon: Lexicon, ids: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`embed`, and the familiarity [rows, 1]."""
    familiarity = np.empty((len(ids), 1), np.float32)
    for row in range(len(ids)):
        familiarity[row, 0] = _familiarity(lexicon, np.float32(_commonness(lexicon, ids[row])))
    return embed(bag, ids, factors), familiarity


@compiled
def _gated(
    bag: NgramBag,
    lexicon: Lexicon,
    gate: Layer,
    link: int,
    min_score: float,
    min_commonness: float,
    boost: float,
    width: int,
    ids: np.ndarray,
    factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """One row's n-gram features for the labels' weights, its familiarity, and whether the n-grams answer."""
    embedded, familiarity = embed_and_judge(bag, lexicon, ids, factors)
    logits, features = np.empty(len(gate.biases), np.float32), np.zeros((1, width), np.float32)
    score_rows(gate, 0, as_operand(embedded[0], gate.weights), logits)
    to_log_probabilities(link, logits, np.float32(0))
    for i in range(embedded.shape[1]):
        features[0, i] = boost * embedded[0, i]
    features[0, -1] = 1
    sure = np.exp(largest(logits)) >= min_score and _commonness(lexicon, ids[0]) >= min_commonness
    return features, familiarity, sure
