"""Finds the labels that each training row could be mistaken for: pseudo-labels, and hard negatives."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead, TreeHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.heads.partial import chosen_outputs
from shortlist_trainer.heads.tree import search_rows
from shortlist_trainer.trees.building import build_tree

ROWS_AT_A_TIME = 1 << 14
LINEAR_POWER = 2
"""The exponent of linear voters' probabilities. They underfit, and their full doubts would cost top-1."""


def pseudo_labels(probabilities: Tensor, true: Tensor, k: int) -> Targets:
    """The true column, then the k − 1 most probable others. probabilities: [rows, columns]."""
    others = probabilities.scatter(1, true[:, None], -1).topk(min(k, probabilities.shape[1]) - 1).indices
    positives = torch.cat([true[:, None], others], 1)
    return Targets(positives, probabilities.gather(1, positives))


class Voter(NamedTuple):
    """A base classifier."""

    head: FlatHead
    features: Tensor  # [training rows, dimension], from its own encoder
    seen: Tensor | None = None  # [training rows]: whether it trained on each, unless it is fine-tuned


@torch.no_grad()
def vote(voters: list[Voter], plain: Targets, k: int) -> Targets:
    """Each row's positives, by the voters' mean probabilities: among its hard negatives, if it has any."""
    first, negatives = voters[0].head, plain.negatives
    power = 1 if voters[0].seen is None else LINEAR_POWER

    def voted(rows: Tensor, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            return torch.as_tensor(
                sum(head.log_probabilities(embedded[rows]).exp_() for head, embedded, _ in voters)
            ) / len(voters)
        scores = torch.stack(
            [
                chosen_outputs(head.output, head.trunk(embedded[rows]), candidates)
                for head, embedded, _ in voters
            ]
        )
        return (scores.sigmoid() if first.multilabel else scores.softmax(2)).mean(0)

    def for_one_label(rows: Tensor) -> Targets:
        if negatives is None:
            return pseudo_labels(voted(rows, None) ** power, plain.positives[rows, 0], k)
        candidates = torch.cat([plain.positives[rows], negatives[rows]], 1)
        columns, probabilities, *_ = pseudo_labels(
            voted(rows, candidates), torch.zeros_like(rows), candidates.shape[1]
        )
        ranked = candidates.gather(1, columns)
        return Targets(ranked[:, :k], probabilities[:, :k], ranked[:, k:])

    def for_sets(rows: Tensor) -> Targets:
        """The true labels, then the best others up to k. `offsets` holds each row's count for now."""
        given, candidates = plain.take(rows), None if negatives is None else negatives[rows]
        probabilities, ids = voted(rows, candidates).topk(min(k, first.label_count))
        ids, true = ids if candidates is None else candidates.gather(1, ids), cast(Tensor, given.true)
        new = ~((ids[:, :, None] == given.positives[:, None]) & true[:, None]).any(2) & (probabilities > 0)
        new &= new.cumsum(1) + true.sum(1, keepdim=True) <= k
        kept = torch.cat([true, new], 1)
        pairs = (given.positives, ids), (given.probabilities, probabilities), (true, torch.zeros_like(new))
        ids, probabilities, true = (torch.cat(pair, 1)[kept] for pair in pairs)
        return Targets(ids, probabilities, candidates, None, true, kept.sum(1))

    rows, parts = torch.arange(len(voters[0].features)), []
    with progress_bar("Stage 2: pseudo-labels", len(rows)) as advance:
        for some in first.slices(rows) if negatives is None else rows.split(ROWS_AT_A_TIME):
            parts.append(for_sets(some) if first.multilabel else for_one_label(some))
            advance(len(some))
    joined: Any = (None if part[0] is None else torch.cat(part) for part in zip(*parts, strict=True))
    targets = Targets(*joined)._replace(weights=plain.weights)
    if targets.offsets is None:
        return targets
    return targets._replace(offsets=functional.pad(targets.offsets.cumsum(0), (1, 0)))


@torch.no_grad()
def hard_negatives(head: FlatHead, rows: Labelled, count: int) -> Tensor:
    """[rows, count]: the wrong labels that `head` scores highest, as far as a search finds them.

    For label sets the true ones are among them, since there is no telling how many those are.
    """
    shape, label_order = build_tree(head.output.weight)
    index, order = TreeHead.over(head, shape, label_order, routing_width=0), torch.from_numpy(label_order)
    index.rescore, index.epsilon, index.oversampling = True, 1.0, 2
    tree, form = index.search_tree(int8=True), index.settings()
    negatives = torch.empty(len(rows.features), count, dtype=torch.long)
    with progress_bar("Finding hard negatives", len(negatives)) as advance:
        for some in torch.arange(len(negatives)).split(ROWS_AT_A_TIME):
            found = order[search_rows(tree, head.trunk(rows.features[some]), count + 1, form).ids]
            if not head.multilabel:
                found = found.gather(1, (found == rows.labels[some, None]).int().argsort(dim=1, stable=True))
            negatives[some] = found[:, :-1]
            advance(len(some))
    return negatives
