"""A head's labels as a list that can gain, lose and merge some, and the head that is made of it again."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shortlist_trainer.heads import FlatHead, Head, TreeHead
from shortlist_trainer.heads.base import SCORES_AT_A_TIME
from shortlist_trainer.heads.trunks import LENGTH
from shortlist_trainer.model.memory import Rows

MAX_GROWTH = 2
"""No group of a tree grows past this many times the largest."""
ROUTER_STEPS, ROUTER_ROWS, ROUTER_RATE = 300, 256, 5e-3


class Labels(NamedTuple):
    """A head's labels."""

    ids: np.ndarray
    weights: Tensor
    biases: Tensor
    parents: np.ndarray
    """In a tree. It is -1 for a label that has none yet."""

    @classmethod
    def of(cls, head: Head, ids: np.ndarray) -> "Labels":
        parents = head.tree.parents[-1] if isinstance(head, TreeHead) else np.zeros(len(ids), int)
        return cls(ids, head.output.weight.detach().clone(), head.output.bias.detach().clone(), parents)

    def take(self, places: np.ndarray) -> "Labels":
        return Labels(self.ids[places], self.weights[places], self.biases[places], self.parents[places])

    def added(self, ids: np.ndarray, weights: Tensor, biases: Tensor) -> "Labels":
        tensors = torch.cat([self.weights, weights]), torch.cat([self.biases, biases])
        return Labels(np.append(self.ids, ids), *tensors, np.append(self.parents, np.full(len(ids), -1)))

    def places(self, ids: np.ndarray) -> np.ndarray:
        order = self.ids.argsort()
        return order[np.searchsorted(self.ids, ids, sorter=order)]

    def merge(self, sources: np.ndarray, target: int) -> None:
        """The target gets the shortest weights that give each one's own direction the logit that it had."""
        places = self.places(np.append(sources, target))
        lengths = self.weights[places].norm(dim=1, keepdim=True).clamp(min=1e-12)
        directions = self.weights[places] / lengths
        shares = torch.linalg.solve(directions @ directions.T + 0.02 * torch.eye(len(places)), lengths)
        self.weights[places[-1]], self.biases[places[-1]] = (
            (shares * directions).sum(0),
            self.biases[places].max(),
        )


def means(rows: Rows, ids: np.ndarray) -> Tensor:
    """The mean row of each of these sorted labels."""
    wanted = np.isin(rows.truth.ids, ids)
    places, owners = torch.from_numpy(np.searchsorted(ids, rows.truth.ids[wanted])), rows.truth.owners[wanted]
    weights = torch.from_numpy(rows.truth.weights[owners])[:, None]
    sums = torch.zeros(len(ids), rows.values.shape[1]).index_add_(0, places, weights * rows.values[owners])
    return sums / torch.zeros(len(ids), 1).index_add_(0, places, weights).clamp(min=1e-30)


def imprinted(labels: Labels, centroids: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and biases like those of a typical label, that point from the `centre` to these centroids."""
    weights = labels.weights.norm(dim=1).median() * functional.normalize(centroids - centre)
    return weights, (labels.weights @ centre + labels.biases).median() - weights @ centre


def rebuilt(head: Head, labels: Labels) -> tuple[Head, np.ndarray]:
    """`head` with these labels, and their ids in its order."""
    if isinstance(head, TreeHead):
        labels = labels.take(np.lexsort((labels.ids, labels.parents)))
        return head.with_labels(labels.parents, labels.weights, labels.biases), labels.ids
    assert isinstance(head, FlatHead)
    labels = labels.take(labels.ids.argsort())
    flat = type(head).over(head.trunk, labels.weights, labels.biases)
    flat.renormalizes = head.renormalizes
    return flat, labels.ids


def parents_of(head: Head, labels: Labels, new: Rows) -> np.ndarray:
    """A new label joins the group that its rows are led to."""
    if not isinstance(head, TreeHead):
        return labels.parents
    parents, waiting = labels.parents.copy(), np.flatnonzero(labels.parents < 0)
    sizes = np.bincount(parents[parents >= 0], minlength=head.tree.sizes[-2])
    room = max(MAX_GROWTH * head.tree.child_counts[-1].max(), MAX_GROWTH * len(parents) // len(sizes)) - sizes
    for some in (
        np.array_split(waiting, 1 + len(waiting) * len(sizes) // SCORES_AT_A_TIME) if len(waiting) else ()
    ):
        some = some[labels.ids[some].argsort()]
        guides = LENGTH * functional.normalize(labels.weights[some])
        if (known := np.isin(labels.ids[some], new.truth.ids)).any():
            guides[torch.from_numpy(known)] = LENGTH * functional.normalize(
                means(new, labels.ids[some][known])
            )
        for place, log_q in zip(some, head.log_q(guides, head.tree.depth - 1).numpy(), strict=True):
            parents[place] = np.where(room > 0, log_q, -np.inf).argmax()
            room[parents[place]] -= 1
    return parents


@torch.enable_grad()
def rerouted(head: TreeHead, values: Tensor, parents: np.ndarray) -> TreeHead:
    """With routers that lead each row to its parent, and where that is -1 as they did."""
    tuned, depth, goal = copy.copy(head), head.tree.depth - 1, torch.from_numpy(parents)
    tuned._modules = head._modules | {"routers": copy.deepcopy(head.routers).requires_grad_(True)}
    optimizer = torch.optim.Adam(tuned.routers.parameters(), ROUTER_RATE)
    moving = (goal >= 0).nonzero()[:, 0]
    for _ in range(ROUTER_STEPS if len(moving) else 0):
        rows = torch.cat([torch.randint(len(goal), (ROUTER_ROWS,)), moving[torch.randint(len(moving), (8,))]])
        goals, moves = head.log_q(values[rows], depth).detach().exp(), goal[rows] >= 0
        goals[moves] = functional.one_hot(goal[rows][moves], goals.shape[1]).float()
        log_q = tuned.log_q(values[rows], depth)
        optimizer.zero_grad()
        (log_q.exp() - goals * log_q).sum(1).mean().backward()  # least where Q is the goal, under either link
        optimizer.step()
    tuned.routers.requires_grad_(False)
    return tuned
