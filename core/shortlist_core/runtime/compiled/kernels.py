"""The arithmetic of the search: layers, and the links from logits to probabilities."""

import numpy as np

from shortlist_core.format.compiled import Layer
from shortlist_core.runtime.compiled.intrinsics import as_operand, score_eight, score_one
from shortlist_core.runtime.compiled.selection import largest
from shortlist_core.system.jit import compiled, inlined

Operand = tuple[np.ndarray, np.float32]
f32 = np.float32
ROWS_AHEAD = 16


@compiled
def score_rows(layer: Layer, first: int, operand: Operand, out: np.ndarray) -> None:
    """The outputs of the layer's rows from `first` on, as many as `out` holds."""
    score_span(layer, first, first + ROWS_AHEAD, operand, out, 0, len(out))


@inlined
def score_span(
    layer: Layer, first: int, following: int, operand: Operand, out: np.ndarray, at: int, count: int
) -> None:
    """`score_rows` into out[at : at + count], while the rows from `following` on are fetched."""
    if count < 8:
        for i in range(count):
            score_one(layer, first + i, operand, following + i, out, at + i)
    else:
        for block in range(0, count, 8):
            i = min(block, count - 8)  # the last block overlaps the one before
            score_eight(layer, first + i, operand, following + i, out, at + i)


@compiled
def through_trunk(trunk: Layer, features: np.ndarray) -> np.ndarray:
    if not len(trunk.biases):
        return features
    hidden = np.empty(len(trunk.biases), np.float32)
    score_rows(trunk, 0, as_operand(features, trunk.weights), hidden)
    for i in range(len(hidden)):
        hidden[i] = max(hidden[i], f32(0))
    return hidden


@compiled
def _exp(x: np.float32) -> np.float32:
    """e^x for x ≤ 0, to about 2e-7. Unlike a call to libm, it vectorises."""
    x = max(x, f32(-87))
    twos = np.rint(x * f32(1.442695041))
    r = x - twos * f32(0.693147181)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    series = f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)


@compiled
def exp_sum(logits: np.ndarray, peak: np.float32) -> np.float32:
    """Σ e^(logit − peak), where no logit is above `peak`."""
    total = f32(0)
    for i in range(len(logits)):
        total += _exp(logits[i] - peak)
    return total


@compiled
def log_softmax(logits: np.ndarray, plus: np.float32) -> None:
    """In place: log_softmax(logits) + plus."""
    peak = largest(logits)
    total = f32(0)
    for i in range(len(logits)):
        logits[i] -= peak
        total += _exp(logits[i])
    # Never above `plus`, even by rounding: a node's probability must bound its children's.
    shift = plus - max(f32(0), np.log(total))
    for i in range(len(logits)):
        logits[i] += shift


@compiled
def log_sigmoid(logits: np.ndarray, plus: np.float32) -> None:
    """In place: log_sigmoid(logits) + plus. log(1 + t) is 2 artanh(t / (2 + t)), whose series vectorises."""
    for i in range(len(logits)):
        t = _exp(-abs(logits[i]))
        z = t / (f32(2) + t)
        s = z * z
        tail = f32(2 / 7) + s * (f32(2 / 9) + s * (f32(2 / 11) + s * f32(2 / 13)))
        logits[i] = min(logits[i], f32(0)) - z * (f32(2) + s * (f32(2 / 3) + s * (f32(2 / 5) + s * tail)))
    if plus:  # apart, since reordering the sum could lift a node above its parent
        logits += plus


SOFTMAX, SIGMOID, SOFTMAX_OF_PERMITTED = range(3)
"""The links from logits to probabilities."""


@compiled
def to_log_probabilities(link: int, logits: np.ndarray, plus: np.float32) -> None:
    if link == SIGMOID:
        log_sigmoid(logits, plus)
    else:
        log_softmax(logits, plus)
