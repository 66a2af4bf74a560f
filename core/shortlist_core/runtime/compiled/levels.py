"""One step down a label tree: from some nodes to the logits of their children, exactly or coarsely."""

from typing import NamedTuple

import numpy as np

from shortlist_core.format.compiled import BLOCK_ROWS, LABEL_BITS, ROUTER_BITS, Blocks, Layer
from shortlist_core.runtime.compiled.blocks import as_bytes, score_labels, score_routers
from shortlist_core.runtime.compiled.intrinsics import prefetch_row, score_one
from shortlist_core.runtime.compiled.kernels import ROWS_AHEAD, Operand, score_span, to_log_probabilities
from shortlist_core.runtime.compiled.selection import NOTHING, padded
from shortlist_core.system.jit import compiled, inlined

BLOCKS_AHEAD = 8


class Level(NamedTuple):
    """Nodes or labels in ascending order. Each parent's children fill whole blocks of 16 slots."""

    firsts: np.ndarray  # [blocks]: the number of the one in each block's first slot
    values: np.ndarray  # [slots]; `NOTHING` in the padding


@inlined
def _blocks_for(count: int) -> int:
    return (count + BLOCK_ROWS - 1) // BLOCK_ROWS


@compiled
def children_of(first_child: np.ndarray, nodes: np.ndarray, offset: int) -> Level:
    """Numbered from `offset`, and not yet scored."""
    blocks = 0
    for node in nodes:
        blocks += _blocks_for(first_child[node + 1] - first_child[node])
    firsts, block = np.empty(blocks, np.int64), 0
    for node in nodes:
        for first in range(first_child[node], first_child[node + 1], BLOCK_ROWS):
            firsts[block], block = first - offset, block + 1
    return Level(firsts, padded(blocks * BLOCK_ROWS))


@compiled
def numbers_at(level: Level, slots: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(slots), np.int64)
    for i in range(len(slots)):
        numbers[i] = level.firsts[slots[i] // BLOCK_ROWS] + slots[i] % BLOCK_ROWS
    return numbers


@compiled
def rule_out(level: Level, labels: np.ndarray) -> None:
    for label in labels:
        block = np.searchsorted(level.firsts, label + 1) - 1
        if block >= 0 and label - level.firsts[block] < BLOCK_ROWS:
            level.values[block * BLOCK_ROWS + label - level.firsts[block]] = NOTHING


@compiled
def score_exactly(
    level: Level, first_child: np.ndarray, nodes: np.ndarray, layer: Layer, operand: Operand
) -> None:
    firsts, values, block = level.firsts, level.values, 0
    values[:] = NOTHING
    for node in nodes:
        count = first_child[node + 1] - first_child[node]
        end = block + _blocks_for(count)
        following = firsts[end] if end < len(firsts) else firsts[block] + ROWS_AHEAD
        score_span(layer, firsts[block], following, operand, values, block * BLOCK_ROWS, count)
        block = end


@compiled
def score_coarsely(
    level: Level, parents: np.ndarray, blocks: Blocks, inputs: np.ndarray, shifts: np.ndarray
) -> None:
    """Labels come with `shifts`, the logit of each parent's centre. Routers have none, and more bits."""
    codes, first_block, values, count = blocks.codes, blocks.first_block, level.values, len(level.firsts)
    chosen, added, at = np.zeros(count + BLOCKS_AHEAD, np.int64), np.zeros(count, np.float32), 0
    for i, parent in enumerate(parents):
        for block in range(first_block[parent], first_block[parent + 1]):
            chosen[at], added[at], at = block, shifts[i] if len(shifts) else 0, at + 1
    for i in range(min(count, BLOCKS_AHEAD)):
        prefetch_row(codes, chosen[i])
    operand = as_bytes(inputs, blocks.spreads, LABEL_BITS if len(shifts) else ROUTER_BITS)
    for i in range(count):
        if len(shifts):
            score_labels(
                codes, chosen[i], chosen[i + BLOCKS_AHEAD], operand, added[i], values, i * BLOCK_ROWS
            )
        else:
            score_routers(
                codes, chosen[i], chosen[i + BLOCKS_AHEAD], operand, added[i], values, i * BLOCK_ROWS
            )


@compiled
def score_listed(layer: Layer, operand: Operand, rows: np.ndarray) -> np.ndarray:
    """The outputs of these rows, padded."""
    logits = padded(len(rows))
    for row in rows[:ROWS_AHEAD]:
        prefetch_row(layer.weights, row)
    for row in rows:
        prefetch_row(layer.scales, row)
        prefetch_row(layer.biases, row)
    for i in range(len(rows)):
        score_one(layer, rows[i], operand, rows[min(i + ROWS_AHEAD, len(rows) - 1)], logits, i)
    return logits


@compiled
def link_siblings(
    level: Level, first_child: np.ndarray, nodes: np.ndarray, log_q: np.ndarray, link: int
) -> None:
    """In place, from logits to log Q."""
    at = 0
    for i, node in enumerate(nodes):
        count = first_child[node + 1] - first_child[node]
        to_log_probabilities(link, level.values[at : at + count], log_q[i])
        at += BLOCK_ROWS * _blocks_for(count)
