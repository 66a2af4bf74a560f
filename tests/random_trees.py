"""Random label trees, and naive versions of what is computed on them."""

import math

import numpy as np
import torch
from hypothesis import strategies as st

from shortlist_trainer.heads import FlatHead, TreeHead
from shortlist_trainer.heads.sets import SetHead, SetTreeHead
from shortlist_trainer.heads.shape import Tree

WIDTH = 6


@st.composite
def tree_heads(draw, rescore=False, link="softmax"):
    """Uneven depth and any arity. Weights are few small multiples of a half, so sums are exact and tie."""
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    arity, depth, labels = draw(st.integers(1, 6)), draw(st.integers(1, 4)), draw(st.integers(2, 70))
    paths = [tuple(generator.integers(arity, size=generator.integers(depth + 1))) for _ in range(labels)]
    routing_width = draw(st.sampled_from([5, 0]))
    tree, flat = (SetTreeHead, SetHead) if link == "sigmoid" else (TreeHead, FlatHead)
    flat = flat(WIDTH, labels, hidden=0)
    flat.renormalizes = link == "renormalized"
    head = tree.over(flat, *Tree.from_paths(paths), routing_width).eval()
    spread, density = draw(st.sampled_from([1, 3])), draw(st.sampled_from([0.15, 1]))
    for layer in filter(None, (head.routing, *head.routers, head.output)):
        for weights in layer.parameters():
            halves = generator.integers(-spread, spread + 1, weights.shape) * (
                generator.random(weights.shape) < density
            )
            weights.data = torch.tensor(halves / 2, dtype=torch.float32)
    head.rescore = rescore
    return head


def sibling_logits(head, values):
    """For each level, every node's logit, in float64."""

    def through(layer, inputs):
        return layer.weight.detach().double().numpy() @ inputs + layer.bias.detach().double().numpy()

    routing = np.maximum(through(head.routing, values), 0) if head.routing else values
    return [*(through(layer, routing) for layer in head.routers), through(head.output, values)]


def node_probabilities(head, values):
    """For each level, every node's Q."""
    levels, above = [], [1.0]
    for logits, parents in zip(sibling_logits(head, values), head.tree.parents, strict=True):
        totals = [sum(math.exp(logit) for logit in logits[parents == parent]) for parent in range(len(above))]
        above = [
            above[parent] * math.exp(logit) / (1 + math.exp(logit) if head.multilabel else totals[parent])
            for logit, parent in zip(logits, parents, strict=True)
        ]
        levels.append(np.array(above))
    return levels


def opened_labels(head, values, least, epsilon):
    """The labels that the search reaches, by its definition; None if rounding could change them."""
    levels, logits, parents = (
        node_probabilities(head, values),
        sibling_logits(head, values),
        head.tree.parents,
    )
    kept = [0]
    for level, q in enumerate(levels[:-1]):
        nodes = sorted(np.flatnonzero(np.isin(parents[level], kept)), key=lambda node: (-q[node], node))
        count = max(least, min(head.node_budget, sum(q[node] > epsilon for node in nodes)))
        kept = nodes[:count]
        if np.isclose(q[nodes], epsilon, rtol=1e-4, atol=0).any():
            return None
        if count < len(nodes) and math.isclose(q[kept[-1]], q[nodes[count]], rel_tol=1e-4):
            close = [node for node in nodes if math.isclose(q[node], q[kept[-1]], rel_tol=1e-4)]
            if len({(parents[level][node], logits[level][node]) for node in close}) > 1:
                return None  # only equal siblings are sure to tie to the last bit
    return np.flatnonzero(np.isin(parents[-1], kept))
