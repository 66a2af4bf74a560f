"""The ε-approximate search. docs/trees.md defines it; the exporter builds the same search as a graph.

Probabilities are kept as logarithms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.format.compiled import BLOCK_ROWS, BOUND_MARGIN, Layer, SearchTree
from shortlist_core.format.schema import HeadSettings
from shortlist_core.runtime.compiled.intrinsics import as_operand
from shortlist_core.runtime.compiled.kernels import (
    SIGMOID,
    SOFTMAX,
    SOFTMAX_OF_PERMITTED,
    exp_sum,
    log_sigmoid,
    score_rows,
    through_trunk,
)
from shortlist_core.runtime.compiled.levels import (
    Level,
    children_of,
    link_siblings,
    numbers_at,
    rule_out,
    score_coarsely,
    score_exactly,
    score_listed,
)
from shortlist_core.runtime.compiled.selection import (
    NOTHING,
    best_positions,
    gathered,
    largest,
    padded,
    positions_above,
    ranked_positions,
)
from shortlist_core.system.jit import borrowing, bound, compiled

EXTRA_CANDIDATES = 11
"""The coarse pass picks oversampling × (k + this) labels, and as many more as are denied."""
NO_FILTER = np.empty(0, np.int64)

Feeds = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""k and ε [rows, 1]; the allowed and the denied labels [rows, any], padded with -1."""
Scored = tuple[np.ndarray, np.ndarray]
"""Nodes or labels, and their logits or log-probabilities. Those may be padded."""


class Answers(NamedTuple):
    """The start of a `RankedBatch`."""

    ids: np.ndarray
    scores: np.ndarray
    exact: np.ndarray
    opened: np.ndarray


class Form(NamedTuple):
    link: int
    rescore: bool
    budget: int
    oversampling: int


class Request(NamedTuple):
    k: int
    allow: np.ndarray  # sorted labels
    deny: np.ndarray
    before: np.ndarray  # a wide filter, as how many of its labels come before each label


@compiled
def _filter(level: Level, label_range: np.ndarray, allow: np.ndarray, before: np.ndarray) -> None:
    """Rule out the nodes with no permitted label under them. Without `label_range`, they are labels."""
    firsts, values = level
    for slot in range(BLOCK_ROWS * len(firsts) if len(allow) or len(before) else 0):
        if values[slot] > NOTHING:
            first = firsts[slot // BLOCK_ROWS] + slot % BLOCK_ROWS
            first, end = (
                (label_range[first, 0], label_range[first, 1]) if len(label_range) else (first, first + 1)
            )
            if len(allow):
                empty = np.searchsorted(allow, first) == np.searchsorted(allow, end)
            else:
                empty = before[first] == before[end]
            values[slot] = NOTHING if empty else values[slot]


@compiled
def _prune(level: Level, floor: np.float32, least: int, budget: int) -> tuple[Scored, np.float32]:
    """Keep the nodes above `floor`, at least the best `least`; also return the best log Q left out."""
    values = level.values
    slots = positions_above(values, floor)
    if not least <= len(slots) <= max(least, budget):
        slots = best_positions(values, max(least, min(len(slots), budget)))
    log_q = gathered(values, slots)
    for slot in slots:
        values[slot] = NOTHING
    left_out = largest(values)
    for i in range(len(slots)):
        values[slots[i]] = log_q[i]
    return (numbers_at(level, slots), log_q), left_out


@compiled
def _routed(tree: SearchTree, link: int, inputs: np.ndarray, parents: Scored) -> Level:
    """The inner nodes under `parents`, with their log Q."""
    nodes, log_q = parents
    level = children_of(tree.first_child, nodes, 0)
    if len(tree.coarse_routers.codes):
        score_coarsely(level, nodes, tree.coarse_routers, inputs, log_q[:0])
    else:
        score_exactly(level, tree.first_child, nodes, tree.routers, as_operand(inputs, tree.routers.weights))
    link_siblings(level, tree.first_child, nodes, log_q, link)
    return level


@compiled
def _descend(
    tree: SearchTree, form: Form, inputs: np.ndarray, top: Level, floor: np.float32, request: Request
) -> tuple[Scored, np.float32, int]:
    """From the root's children to the labels' parents; also the best unopened log Q, and the nodes opened."""
    level, unopened, opened = top, NOTHING, 1
    least = len(request.allow) or request.k + len(request.deny)
    while True:
        _filter(level, tree.label_range, request.allow, request.before)
        parents, left_out = _prune(level, floor, least, form.budget)
        unopened, opened = max(unopened, left_out), opened + len(parents[0])
        if not len(parents[0]) or tree.first_child[parents[0][0]] >= len(tree.label_range):
            return parents, unopened, opened
        level = _routed(tree, form.link, inputs, parents)


@compiled
def _best(level: Level, k: int, deny: np.ndarray) -> Scored:
    rule_out(level, deny)
    slots = ranked_positions(level.values, k)
    return numbers_at(level, slots), level.values[slots]


@compiled
def _log_total(logits: np.ndarray, others: np.ndarray) -> np.float32:
    peak = max(largest(logits), largest(others))
    return peak + max(np.float32(0), np.log(exp_sum(logits, peak) + exp_sum(others, peak)))


@compiled
def _linked(best: Scored, link: int, log_total: np.float32) -> Scored:
    """From logits to log-probabilities, in place."""
    values = best[1]
    if link == SIGMOID:
        log_sigmoid(values, np.float32(0))
    else:
        for i in range(len(values)):
            values[i] -= log_total
    return best


@compiled
def _best_listed(scored: Scored, dropped: np.ndarray, link: int, k: int, deny: np.ndarray) -> Scored:
    """The best of these sorted labels. A softmax also counts the logits of those that were `dropped`."""
    labels, logits = scored
    denied = np.empty(len(deny), np.float32)
    for i, label in enumerate(deny):
        at, denied[i] = np.searchsorted(labels, label), NOTHING
        if at < len(labels) and labels[at] == label:
            denied[i], logits[at] = logits[at], NOTHING
    total = np.float32(0) if link == SIGMOID else _log_total(logits, dropped)
    if link == SOFTMAX and len(deny):
        total = _log_total(np.full(1, total, np.float32), denied)
    places = ranked_positions(logits, k)
    return _linked((labels[places], logits[places]), link, total)


@compiled
def _best_by_logit(level: Level, link: int, k: int, deny: np.ndarray) -> Scored:
    if link == SOFTMAX_OF_PERMITTED:
        rule_out(level, deny)
    total = np.float32(0) if link == SIGMOID else _log_total(level.values, level.values[:0])
    return _linked(_best(level, k, deny), link, total)


@compiled
def _all_labels(layer: Layer, features: np.ndarray) -> Level:
    count = len(layer.biases)
    logits = padded(count)
    score_rows(layer, 0, as_operand(features, layer.weights), logits[:count])
    return Level(np.arange(0, count, BLOCK_ROWS), logits)


@compiled
def _best_under(
    tree: SearchTree, form: Form, features: np.ndarray, parents: Scored, request: Request
) -> tuple[Scored, bool]:
    """The best labels of these parents, and whether every one of them was scored exactly."""
    (nodes, log_q), (k, allow, deny, before), inner = parents, request, len(tree.label_range)
    level, operand = children_of(tree.first_child, nodes, inner), as_operand(features, tree.labels.weights)
    candidates = form.oversampling * (k + EXTRA_CANDIDATES) + len(deny)
    if len(tree.coarse_labels.codes) and BLOCK_ROWS * len(level.firsts) > 2 * candidates:
        groups = nodes - (inner - len(tree.centres.biases))
        shifts = score_listed(tree.centres, as_operand(features, tree.centres.weights), groups)
        score_coarsely(level, groups, tree.coarse_labels, features, shifts)
        _filter(level, tree.label_range[:0], allow, before)
        if form.link == SOFTMAX_OF_PERMITTED:
            rule_out(level, deny)
        slots = best_positions(level.values, candidates)
        labels = numbers_at(level, slots)
        for slot in slots:
            level.values[slot] = NOTHING
        best = _best_listed(
            (labels, score_listed(tree.labels, operand, labels)), level.values, form.link, k, deny
        )
        return best, len(slots) < candidates
    score_exactly(level, tree.first_child, nodes, tree.labels, operand)
    if not form.rescore:
        link_siblings(level, tree.first_child, nodes, log_q, form.link)
    _filter(level, tree.label_range[:0], allow, before)
    return _best_by_logit(level, form.link, k, deny) if form.rescore else _best(level, k, deny), True


@compiled
def _search_row(
    tree: SearchTree, form: Form, features: np.ndarray, floor: np.float32, request: Request
) -> tuple[Scored, Any, int]:
    k, allow, deny, _ = request
    if form.rescore and len(allow):
        logits = score_listed(tree.labels, as_operand(features, tree.labels.weights), allow)
        return _best_listed((allow, logits), logits[:0], form.link, k, deny), True, 0
    if form.rescore and floor == NOTHING:
        return (
            _best_by_logit(_all_labels(tree.labels, features), form.link, k, deny),
            True,
            len(tree.label_range),
        )

    inputs = through_trunk(tree.router_trunk, features)
    top = _routed(tree, form.link, inputs, (np.zeros(1, np.int64), np.zeros(1, np.float32)))
    # Without rescoring a narrow pass comes first. No node below its k-th score can hold a better label.
    narrow = not form.rescore
    while True:
        parents, unopened, opened = _descend(
            tree, form, inputs, top, np.float32(0) if narrow else floor, request
        )
        best, whole = _best_under(tree, form, features, parents, request)
        kth = best[1][-1] if len(best[1]) == k else NOTHING
        floor = max(floor, kth - np.float32(BOUND_MARGIN) * (np.float32(1) - kth))
        if not narrow or unopened <= floor:
            return best, whole and (unopened == NOTHING or (not form.rescore and kth > unopened)), opened
        narrow = False


@compiled
def _listed(ids: np.ndarray) -> np.ndarray:
    """Without the padding."""
    count = 0
    for i in range(len(ids)):
        count += ids[i] >= 0
    return ids[ids >= 0] if 0 < count < len(ids) else ids[:count]


@compiled
def _write(best: Scored, ids: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(ids)):
        ids[i], scores[i] = (best[0][i], np.exp(best[1][i])) if i < len(best[0]) else (-1, np.float32(0))


@compiled
def _searched(
    tree: SearchTree, form: Form, features: np.ndarray, epsilon: float, asked: Request, out: Answers, row: int
) -> None:
    k, allow, deny, before = asked
    # The fewer labels pass a wide filter, the lower their best lie, so ε shrinks alike.
    floor = np.log(np.float32(epsilon) * np.float32(before[-1] / (len(before) - 1) if len(before) else 1))
    request = Request(k, _listed(allow), _listed(deny), before)
    best, out.exact[row, 0], out.opened[row] = _search_row(tree, form, features, floor, request)
    _write(best, out.ids[row], out.scores[row])


@compiled
def _scored(layer: Layer, link: int, features: np.ndarray, asked: Request, out: Answers, row: int) -> None:
    """A flat head's scores are normalised over all labels, allowed or not."""
    level, allow, deny = _all_labels(layer, features), _listed(asked.allow), _listed(asked.deny)
    logits = level.values
    if link == SOFTMAX_OF_PERMITTED:
        rule_out(level, deny)
    total = np.float32(0) if link == SIGMOID else _log_total(logits, logits[:0])
    rule_out(level, deny)
    places = ranked_positions(gathered(logits, allow) if len(allow) else logits, asked.k)
    labels, out.exact[row, 0] = allow[places] if len(allow) else places, True
    _write(_linked((labels, logits[labels]), link, total), out.ids[row], out.scores[row])


@borrowing
def _search(
    tree: SearchTree, form: Form, features: np.ndarray, feeds: Feeds, before: np.ndarray, out: Answers
) -> None:
    k, epsilon, allow, deny = feeds
    for row in range(len(features)):
        asked = Request(k[row, 0], allow[row], deny[row], before)
        _searched(tree, form, features[row], epsilon[row, 0], asked, out, row)


@borrowing
def _score(
    layer: Layer, form: Form, features: np.ndarray, feeds: Feeds, before: np.ndarray, out: Answers
) -> None:
    k, _, allow, deny = feeds
    for row in range(len(features)):
        _scored(layer, form.link, features[row], Request(k[row, 0], allow[row], deny[row], before), out, row)


def decoder(weights: SearchTree | Layer, head: HeadSettings) -> Callable[..., Answers]:
    """From features [rows, width] and `query_feeds`, in the head's order of labels, to the best labels."""
    link = SIGMOID if head.multilabel else SOFTMAX_OF_PERMITTED if head.renormalizes else SOFTMAX
    form = Form(link, bool(head.rescore), head.node_budget or 0, head.oversampling or 0)
    run = bound(_search if isinstance(weights, SearchTree) else _score, weights, form)

    def decode(features: np.ndarray, feeds: dict[str, np.ndarray], before: np.ndarray = NO_FILTER) -> Answers:
        rows, arrays = len(features), tuple(feeds.values())
        shape = rows, max(arrays[0].tolist())[0]
        out = Answers(
            np.empty(shape, np.int64),
            np.empty(shape, np.float32),
            np.empty((rows, 1), bool),
            np.empty(rows, np.int64),
        )
        run(features, arrays, before, out)
        return out

    return decode
