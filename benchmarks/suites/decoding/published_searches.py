"""The published searches of a label tree, on the product's weights, kernels and compiler settings.

Each takes a `SearchTree` and features [rows, dimension] as the product's search does, and
returns ids [rows, k], their Q, and the nodes opened per row. A node is opened when its children are scored.
All rank by Q, with ties going to the lower id; none rescores. Short rows are padded with id −1.
"""

from heapq import heappop, heappush

import numpy as np

from shortlist_core.format.compiled import SearchTree
from shortlist_core.runtime.compiled.intrinsics import as_operand
from shortlist_core.runtime.compiled.kernels import Operand, log_softmax, score_rows, through_trunk
from shortlist_core.runtime.compiled.selection import NOTHING, best_positions, largest, padded
from shortlist_core.system.jit import compiled

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
Operands = tuple[Operand, Operand]
Entry = tuple[np.float32, int, int]
"""−log Q, the node and its parent. The queue holds only the best waiting child of each opened node, and its
next sibling enters when it leaves: the same order as with all children queued, at far less cost."""


@compiled
def _operands(tree: SearchTree, features: np.ndarray) -> Operands:
    routed = through_trunk(tree.router_trunk, features)
    return as_operand(routed, tree.routers.weights), as_operand(features, tree.labels.weights)


@compiled
def _open(tree: SearchTree, operands: Operands, node: int, log_q: np.float32, children: np.ndarray) -> None:
    first, inner = tree.first_child[node], len(tree.label_range)
    if first < inner:
        score_rows(tree.routers, first, operands[0], children)
    else:
        score_rows(tree.labels, first - inner, operands[1], children)
    log_softmax(children, log_q)


@compiled
def _take_best_child(tree: SearchTree, waiting: np.ndarray, parent: int) -> Entry:
    child = tree.first_child[parent]
    best = largest(waiting[child : tree.first_child[parent + 1]])
    while waiting[child] < best:
        child += 1
    waiting[child] = NOTHING
    return -best, child, parent


@compiled
def _step_down(
    tree: SearchTree, operands: Operands, waiting: np.ndarray, queue: list[Entry], entry: Entry
) -> Entry:
    """Open the entry's node and return its best child."""
    cost, node, parent = entry
    heappush(queue, _take_best_child(tree, waiting, parent))
    _open(tree, operands, node, -cost, waiting[tree.first_child[node] : tree.first_child[node + 1]])
    return _take_best_child(tree, waiting, node)


@compiled
def _best_first(
    tree: SearchTree, operands: Operands, waiting: np.ndarray, k: int, most_cost: np.float32
) -> tuple[list[Entry], int]:
    inner, opened = len(tree.label_range), 1
    _open(tree, operands, 0, np.float32(0), waiting[1 : tree.first_child[1]])
    nobody = (-NOTHING, 0, 0)
    queue, dead_ends, found = [nobody], [nobody], [nobody for _ in range(0)]  # numba must see their type
    entry = _take_best_child(tree, waiting, 0)
    heappush(queue if entry[0] < most_cost else dead_ends, entry)

    # Uniform-cost search over the nodes with Q > ε. A dead end is an opened node with no such child.
    while len(found) < k and queue[0][0] < most_cost:
        entry = heappop(queue)
        if entry[1] < inner:
            entry, opened = _step_down(tree, operands, waiting, queue, entry), opened + 1
            heappush(queue if entry[0] < most_cost else dead_ends, entry)
        else:
            found.append(entry)
            heappush(queue, _take_best_child(tree, waiting, entry[2]))

    # With no label yet, the first is the best that a greedy descent from any dead end reaches.
    leader = nobody
    while len(dead_ends):
        entry = heappop(dead_ends)
        if not len(found) and entry < leader:
            while entry[1] < inner:
                entry, opened = _step_down(tree, operands, waiting, queue, entry), opened + 1
            entry, leader = (leader, entry) if entry < leader else (entry, leader)
        heappush(queue, entry)

    # The other places go to greedy descents from the best nodes that were cut.
    while len(found) < k:
        entry = heappop(queue) if len(found) else leader
        while entry[1] < inner:
            entry, opened = _step_down(tree, operands, waiting, queue, entry), opened + 1
        heappush(queue, _take_best_child(tree, waiting, entry[2]))
        found.append(entry)
        place = len(found) - 1
        while place and found[place - 1] > entry:
            found[place], found[place - 1] = found[place - 1], entry
            place -= 1
    return found, opened


@compiled
def _nothing_found(rows: int, k: int) -> Found:
    if k < 1:
        raise ValueError("k must be at least 1")
    return np.full((rows, k), -1, np.int64), np.zeros((rows, k), np.float32), np.zeros(rows, np.int64)


@compiled
def epsilon_approximate(tree: SearchTree, features: np.ndarray, k: int, epsilon: float) -> Found:
    """Queues only the nodes with Q > ε, and fills the list by greedy descents. ε = 0 is exact.

    For k = 1 on a binary tree of depth t, ε = 0.5 is greedy, and ε = 2^−c loses at most ε − 2^−t of Q.
    """
    ids, scores, opened = _nothing_found(len(features), k)
    waiting = np.empty(tree.first_child[-1], np.float32)  # by node: its log Q, until it is queued
    most_cost, wanted = np.float32(-np.log(epsilon)), min(k, len(tree.labels.biases))
    for row in range(len(features)):
        found, opened[row] = _best_first(tree, _operands(tree, features[row]), waiting, wanted, most_cost)
        for place, (cost, node, _) in enumerate(found):
            ids[row, place], scores[row, place] = node - len(tree.label_range), np.exp(-cost)
    return ids, scores, opened


def uniform_cost(tree: SearchTree, features: np.ndarray, k: int) -> Found:
    """Exact: pops the most probable node from a priority queue until k labels are out."""
    return epsilon_approximate(tree, features, k, 0.0)


@compiled
def _best_children(
    tree: SearchTree, operands: Operands, nodes: np.ndarray, log_q: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    first_child, total = tree.first_child, 0
    for node in nodes:
        total += first_child[node + 1] - first_child[node]
    children, values, end = np.empty(total, np.int64), padded(total), 0
    for i, node in enumerate(nodes):
        start, end = end, end + first_child[node + 1] - first_child[node]
        for place in range(start, end):
            children[place] = first_child[node] + place - start
        _open(tree, operands, node, log_q[i], values[start:end])
    best = best_positions(values, min(count, total))
    return children[best], values[best]


@compiled
def beam(tree: SearchTree, features: np.ndarray, k: int, width: int) -> Found:
    """Opens the best `width` nodes of each level, and returns the best k labels under the last of them."""
    if width < 1:
        raise ValueError("the width must be at least 1")
    ids, scores, opened = _nothing_found(len(features), k)
    inner = len(tree.label_range)
    for row in range(len(features)):
        operands, nodes, log_q = (
            _operands(tree, features[row]),
            np.zeros(1, np.int64),
            np.zeros(1, np.float32),
        )
        while nodes[0] < inner:
            opened[row] += len(nodes)
            count = width if tree.first_child[nodes[0]] < inner else k
            nodes, log_q = _best_children(tree, operands, nodes, log_q, count)
        for i in range(len(nodes)):
            place = 0
            for j in range(len(nodes)):
                place += log_q[j] > log_q[i] or (log_q[j] == log_q[i] and j < i)
            ids[row, place], scores[row, place] = nodes[i] - inner, np.exp(log_q[i])
    return ids, scores, opened


def greedy(tree: SearchTree, features: np.ndarray, k: int = 1) -> Found:
    """Follows the best child from the root, and returns the best k labels under the last node."""
    return beam(tree, features, k, 1)
