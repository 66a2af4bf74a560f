"""Filter trees: a knockout tournament between the labels, for the best label only.

Each node learns from the examples whose label won every match below it, so it learns which child's *winner*
is likelier. That makes a greedy descent consistent, which it is not in a probabilistic tree. The published
tree is binary; a node with more children plays one match between all of them.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from shortlist_core.format.compiled import Layer
from shortlist_core.runtime.compiled.intrinsics import as_operand
from shortlist_core.runtime.compiled.kernels import log_softmax, score_rows
from shortlist_core.system.jit import bound, compiled
from shortlist_trainer.heads.shape import Tree

BIAS_INPUT = 0.25
"""The constant input that the biases multiply."""


class FilterTree(NamedTuple):
    """Nodes are numbered as in `SearchTree`, and each is a linear function of the features."""

    first_child: np.ndarray  # [inner nodes + 1]
    nodes: Layer  # one row per node; the root's is unused

    @classmethod
    def train(
        cls,
        tree: Tree,
        features: np.ndarray,
        labels: np.ndarray,
        epochs: int = 10,
        rate: float = 1.0,
        int8: bool = False,
        seed: int = 0,
    ) -> Self:
        """From the labels up. features: [rows, dimension]; labels: [rows], numbered in the tree's order.

        `rate` is the first learning rate, for features scaled to length 1. It falls linearly to 0.
        """
        length = max(1e-12, float(np.sqrt(np.einsum("ij,ij->", features, features) / len(features))))
        inputs = np.column_stack([features / length, np.full(len(features), BIAS_INPUT, np.float32)])
        inputs, random = inputs.astype(np.float32, copy=False), np.random.default_rng(seed)
        levels: list[np.ndarray] = []
        survivors = np.arange(len(labels))
        for level in reversed(range(tree.depth)):
            nodes = tree.ancestors[level][labels]
            first = tree.first_children[level][tree.parents[level][nodes]]
            counts = tree.child_counts[level][tree.parents[level][nodes]]
            # One node's examples after another's, so that its weights stay in the cache.
            matches = np.split(*_grouped(survivors, first[survivors]))
            weights, winners = np.zeros((tree.sizes[level], inputs.shape[1]), np.float32), []
            for rows in filter(len, matches):
                start, count = first[rows[0]], counts[rows[0]]
                if count > 1:
                    children, slots = weights[start : start + count], nodes[rows] - start
                    some, order = (
                        inputs[rows],
                        np.concatenate([random.permutation(len(rows)) for _ in range(epochs)]),
                    )
                    _fit_softmax(children, some, slots, order, rate)
                    rows = rows[(some @ children.T).argmax(1) == slots]
                winners.append(rows)
            survivors = np.concatenate([survivors[:0], *winners])
            levels.insert(0, weights)
        joined = np.concatenate([np.zeros_like(inputs[:1]), *levels])
        layer = Layer.pack(joined[:, :-1] / length, joined[:, -1] * BIAS_INPUT, int8)
        return cls(np.cumsum(np.concatenate([[1], *tree.child_counts])), layer)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and the nodes opened for it."""
        return _descend(self.first_child, self.nodes, features)

    def predictor(self) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """`predict` at the cost per call of the other searches, with ids [rows, 1]."""
        descend = bound(_descend, self.first_child, self.nodes)
        return lambda features: ((found := descend(features))[0][:, None], found[1])


def _grouped(rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their keys, and the places where the key changes."""
    order = np.argsort(keys, kind="stable")
    return rows[order], np.flatnonzero(np.diff(keys[order])) + 1


@compiled
def _fit_softmax(
    weights: np.ndarray, inputs: np.ndarray, slots: np.ndarray, order: np.ndarray, first_rate: float
) -> None:
    """Logistic regression by stochastic gradient descent. A library's solver per node would cost minutes."""
    logits = np.empty(len(weights), np.float32)
    for step, row in enumerate(order):
        values, rate = inputs[row], first_rate * (1 - step / len(order))
        for child in range(len(weights)):
            total = np.float32(0)
            for i in range(len(values)):
                total += weights[child, i] * values[i]
            logits[child] = total
        log_softmax(logits, np.float32(0))
        for child in range(len(weights)):
            change = np.float32(rate * ((child == slots[row]) - np.exp(logits[child])))
            for i in range(len(values)):
                weights[child, i] += change * values[i]


@compiled
def _descend(first_child: np.ndarray, nodes: Layer, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inner = len(first_child) - 1
    ids, opened = np.empty(len(features), np.int64), np.zeros(len(features), np.int64)
    for row in range(len(features)):
        operand, node = as_operand(features[row], nodes.weights), 0
        while node < inner:
            logits = np.empty(first_child[node + 1] - first_child[node], np.float32)
            score_rows(nodes, first_child[node], operand, logits)
            node = first_child[node] + logits.argmax()
            opened[row] += 1
        ids[row] = node - inner
    return ids, opened
