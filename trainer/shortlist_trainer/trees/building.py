"""The ways to arrange labels in a tree: by clusters of their weights, by a code, or by a taxonomy."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.readers.tables import find_column, open_table
from shortlist_core.errors import DataError
from shortlist_trainer.heads.shape import Tree
from shortlist_trainer.plan import HUGE_TREE_LABELS

ROUNDS = 12
SLACK = 1.25
"""A group may be this much larger than the mean. Equal sizes would tear natural groups apart."""
LABELS_PER_GROUP, SMALL_GROUP = 100, 50
SIMILARITIES_AT_A_TIME = 1 << 22

Groups = tuple[int, ...]


def default_group_size(label_count: int) -> int:
    return min(LABELS_PER_GROUP, math.ceil(math.sqrt(label_count)))


def cluster_paths(vectors: Tensor, arity: int | None, group_size: int) -> list[Groups]:
    """Each label's groups from the root down. No node gets more than `arity` children, if that is given.

    Otherwise the tree is as shallow as it can be, with about `group_size` labels in each last group.
    """
    vectors = functional.normalize(vectors)
    paths: list[Groups] = [()] * len(vectors)
    pending: list[tuple[Groups, Tensor]] = [((), torch.arange(len(vectors)))]
    while pending:
        path, members = pending.pop()
        if len(members) <= (arity or math.ceil(SLACK * group_size)):
            for label in members.tolist():
                paths[label] = path
            continue
        groups = k_means(vectors[members], *_fan_out(len(members), arity, group_size))
        parts = members[groups.argsort(stable=True)].split(groups.bincount().tolist())
        pending += [((*path, group), part) for group, part in enumerate(parts) if len(part)]
    return paths


def one_level_tree(vectors: Tensor, huge: bool) -> tuple[Tree, np.ndarray]:
    """Every cluster under the root. The coarse first step of clustering would turn many queries away."""
    size = LABELS_PER_GROUP if huge else SMALL_GROUP
    paths = cluster_paths(vectors, None, size)
    numbers = {path: number for number, path in enumerate(sorted(set(paths)))}
    return Tree.from_paths([(numbers[path],) for path in paths])


def _fan_out(count: int, arity: int | None, group_size: int) -> tuple[int, int]:
    """How many groups to make of `count` labels, and the most that one may hold."""
    if arity is None:
        groups = math.ceil(count / group_size)
        groups, room = groups if count <= HUGE_TREE_LABELS else math.ceil(math.sqrt(groups)), count
    else:
        room = arity  # what a subtree can hold without making the tree deeper
        while room * arity < count:
            room *= arity
        groups = min(arity, math.ceil(SLACK * count / room))
    return groups, min(room, count - 1, math.ceil(SLACK * count / groups))


def k_means(vectors: Tensor, groups: int, capacity: int) -> Tensor:
    """Each unit vector's group, by spherical k-means in which no group takes more than `capacity`."""
    centres, assigned = vectors[torch.randperm(len(vectors))[:groups]], None
    for _ in range(ROUNDS):
        before, assigned = assigned, _assign(vectors, centres, capacity)
        if before is not None and torch.equal(before, assigned):
            break
        centres = functional.normalize((1e-6 * centres).index_add_(0, assigned, vectors))
    assert assigned is not None
    return assigned


def _assign(vectors: Tensor, centres: Tensor, capacity: int) -> Tensor:
    """Vectors apply to their nearest centre that has room, and it takes the nearest applicants."""
    assigned, room = np.empty(len(vectors), np.int64), np.full(len(centres), capacity)
    waiting = np.arange(len(vectors))
    while len(waiting):
        with_room = np.flatnonzero(room)
        applicants = vectors if len(waiting) == len(vectors) else vectors[waiting]
        similarities, nearest = _nearest(applicants, centres[with_room])
        order = np.lexsort((-similarities, nearest))
        wanted, waiting = with_room[nearest[order]], waiting[order]
        taken = np.arange(len(wanted)) - np.searchsorted(wanted, wanted) < room[wanted]
        assigned[waiting[taken]] = wanted[taken]
        room -= np.bincount(wanted[taken], minlength=len(room))
        waiting = waiting[~taken]
    return torch.from_numpy(assigned)


def _nearest(vectors: Tensor, centres: Tensor) -> tuple[np.ndarray, np.ndarray]:
    similarities, nearest = [], []
    for some in vectors.split(max(1, SIMILARITIES_AT_A_TIME // len(centres))):
        products = (some @ centres.T).numpy()
        nearest.append(products.argmax(1))
        similarities.append(products[np.arange(len(products)), nearest[-1]])
    return np.concatenate(similarities), np.concatenate(nearest)


Taxonomy = Sequence[tuple[str, ...]]
"""Each label's groups, broadest first."""


def _by_clusters(vectors: Tensor, arity: int | None) -> list[Groups]:
    return cluster_paths(vectors, arity, default_group_size(len(vectors)))


def _by_code(vectors: Tensor, arity: int | None) -> list[Groups]:
    """The path is the digits of the label's number, which is binary unless `arity` says otherwise."""
    base = unit = arity or 2
    units: list[int] = []
    while unit < len(vectors):
        units.insert(0, unit)
        unit *= base
    return [tuple(label // unit % base for unit in units) for label in range(len(vectors))]


def _by_taxonomy(vectors: Tensor, arity: int | None, taxonomy: Taxonomy) -> list[Groups]:
    """A group that holds too many labels to score at once is divided further by clustering."""
    members = defaultdict(list)
    numbers: dict[str, int] = {}
    for label, groups in enumerate(taxonomy):
        members[groups].append(label)
        for group in groups:
            numbers.setdefault(group, len(numbers))
    paths: list[Groups] = [()] * len(taxonomy)
    for groups, labels in members.items():
        for label, below in zip(labels, cluster_paths(vectors[labels], arity, LABELS_PER_GROUP), strict=True):
            # Clusters count downwards, so that they never share a number with a named sibling.
            paths[label] = (*(numbers[group] for group in groups), *(-1 - cluster for cluster in below))
    return paths


BUILDERS: dict[str, Callable[[Tensor, int | None], list[Groups]]] = {
    "clusters": _by_clusters,
    "code": _by_code,
}


def build_tree(
    vectors: Tensor, method: str = "clusters", arity: int | None = None, taxonomy: Taxonomy | None = None
) -> tuple[Tree, np.ndarray]:
    """The tree, and the labels in its order. vectors: [labels, dimension]."""
    vectors = vectors.detach()
    return Tree.from_paths(
        _by_taxonomy(vectors, arity, taxonomy) if taxonomy else BUILDERS[method](vectors, arity)
    )


def read_taxonomy(path: Path, labels: Sequence[str], encoding: str | None = None) -> list[tuple[str, ...]]:
    """Each label's groups, broadest first, from a table with a `label` column and one column per level."""
    table = open_table(path, ["label"], encoding)
    label_column = find_column(table, ["label"], "a header")
    levels = [column for column in table.columns if column != label_column]
    if not levels:
        raise DataError(f"{table.name} needs a column of groups beside {label_column}")
    groups: dict[str, tuple[str, ...]] = {}
    for number, row in table.rows:
        cells = (row.get(level) for level in levels)
        found = tuple(str(cell) for cell in cells if cell is not None and str(cell).strip())
        label = str(row.get(label_column))
        if groups.setdefault(label, found) != found:
            raise DataError(
                f"{table.name}, {table.unit} {number}: the label {label!r} is under {' > '.join(found)!r} "
                f"here and under {' > '.join(groups[label])!r} earlier"
            )
    if missing := [label for label in labels if label not in groups]:
        raise DataError(
            f"{table.name} lacks {len(missing):,} of the data's labels; the first is {missing[0]!r}"
        )
    return [groups[label] for label in labels]
