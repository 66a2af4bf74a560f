"""Fits the labels' weights to new rows, while rows drawn from the memory keep the old model's answers.

The loss is the new rows' log loss, plus the drawn rows' cross-entropy with the old model's probabilities,
each by its evidence. That second term has no gradient at the start, so only new evidence moves a weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shortlist_trainer.heads.losses import NOTHING
from shortlist_trainer.model.memory import Rows
from shortlist_trainer.update.labels import Labels

ITERATIONS, MIN_ITERATIONS, ROW_BUDGET = 25, 6, 1_000_000
"""With very many rows there are fewer iterations, so that about so many rows are scored in all."""
PRIOR, BIAS_PRIOR = 8.0, 0.1
"""The pull toward the old weights, where the values have a variance of 1."""
MERGE_PRIOR = 1.0
"""A merged label starts from a rough guess, and must be free to leave it."""
MAX_COLUMNS = 1_024
BLOCK_ROWS, DRAWN = 128, 256
"""With more labels, each block of rows scores only its rivals, and a random draw that stands for the rest."""


class Block(NamedTuple):
    rows: slice
    columns: Tensor
    offsets: Tensor  # [columns] or [rows, columns], added to the logits
    goals: Tensor  # [rows, columns]: probabilities


class Teacher(NamedTuple):
    """The old model's labels, each with its place among the new ones, which merged labels share."""

    labels: Labels
    successors: np.ndarray


def refitted(
    labels: Labels,
    learning: np.ndarray,
    teacher: Teacher,
    rows: Rows,
    new: int,
    rivals: Tensor,
    link: str,
    merges: bool,
) -> Labels:
    """Only the `learning` labels move. The first `new` rows are real, and the others are drawn.

    The rows' truth and their `rivals` [rows, any] are places among `labels`. `link` is softmax, sigmoid, or
    siblings for sigmoids that speak only of rows under the label's parent.
    """
    weights = torch.from_numpy(rows.truth.weights)
    centre = weights @ rows.values / weights.sum()
    centred = rows.values - centre
    variances, axes = torch.linalg.eigh((centred.T * weights) @ centred / weights.sum())
    typical = variances.mean().clamp(min=1e-12)
    # Shortening the longest axes lets L-BFGS converge in few steps.
    spreads = (variances.clamp(min=0) + 3 * typical).sqrt()
    values = functional.pad(centred @ (axes / spreads), (0, 1), value=1)
    start = torch.cat(
        [labels.weights @ (axes * spreads), (labels.biases + labels.weights @ centre)[:, None]], 1
    )
    prior = torch.cat([(MERGE_PRIOR if merges else PRIOR) * typical / spreads**2, torch.tensor([BIAS_PRIOR])])
    blocks, places = _blocks(labels, teacher, rows, new, rivals, link), torch.from_numpy(learning)

    def loss_and_gradient(moves: Tensor) -> tuple[Tensor, Tensor]:
        present, gradient, total = start.index_add(0, places, moves), torch.zeros_like(start), torch.zeros(())
        for some, columns, offsets, goals in blocks:
            logits = torch.addmm(offsets, values[some], present[columns].T)
            if link == "softmax":
                logs = logits.log_softmax(1)
                losses, errors = -(logs * goals).sum(1), logs.exp_().sub_(goals)
            else:
                losses = functional.binary_cross_entropy_with_logits(logits, goals, reduction="none").sum(1)
                errors = logits.sigmoid_().sub_(goals)
            total += losses @ weights[some]
            gradient.index_add_(0, columns, errors.T @ (values[some] * weights[some, None]))
        return total + (prior * moves**2).sum() / 2, gradient[places] + prior * moves

    iterations = min(ITERATIONS, max(MIN_ITERATIONS, ROW_BUDGET // len(values)))
    moves = minimum(loss_and_gradient, torch.zeros(len(learning), values.shape[1]), iterations)
    turns = moves[:, :-1] @ (axes / spreads).T
    return labels._replace(
        weights=labels.weights.index_add(0, places, turns),
        biases=labels.biases.index_add(0, places, moves[:, -1] - turns @ centre),
    )


def minimum(
    function: Callable[[Tensor], tuple[Tensor, Tensor]], point: Tensor, iterations: int = ITERATIONS
) -> Tensor:
    """The minimum that L-BFGS finds from `point`. `function` gives the value and the gradient."""

    def evaluate() -> Tensor:
        with torch.no_grad():
            value, point.grad = function(point)
        return value

    settings = {"max_iter": iterations, "history_size": 8, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([point], **settings).step(evaluate)  # type: ignore[arg-type]
    return point


def _blocks(labels: Labels, teacher: Teacher, rows: Rows, new: int, rivals: Tensor, link: str) -> list[Block]:
    count, truth, blocks = len(labels.ids), rows.truth, []
    size = BLOCK_ROWS if count > MAX_COLUMNS else 8 * BLOCK_ROWS
    starts = [*range(0, new, size), *range(new, len(truth), size)]
    for some in map(slice, starts, [*starts[1:], len(truth)]):
        batch_truth = truth.take(range(some.start, some.stop))
        columns, offsets = torch.arange(count), torch.zeros(count)
        if count > MAX_COLUMNS:
            named = np.union1d(batch_truth.ids, rivals[some])
            others = np.setdiff1d(np.arange(count), named, assume_unique=True)
            drawn = others[torch.randperm(len(others))[:DRAWN].numpy()]
            columns = torch.from_numpy(np.append(named, drawn))
            offsets = torch.zeros(len(columns))
            if link == "softmax" and len(drawn):
                offsets[len(named) :] = np.log(len(others) / len(drawn))
        (column_of := np.full(count, -1))[columns] = np.arange(len(columns))
        goals = torch.zeros(len(batch_truth), len(columns))
        if some.start < new:
            goals[batch_truth.owners, column_of[batch_truth.ids]] = 1
            if link == "siblings":
                parents = torch.from_numpy(labels.parents)
                under = (parents[batch_truth.ids, None] == parents[columns]).float()
                reached = torch.zeros_like(goals).index_add_(0, torch.from_numpy(batch_truth.owners), under)
                offsets = torch.where(reached > 0, 0.0, NOTHING)
        else:
            sources = np.flatnonzero(column_of[teacher.successors] >= 0)
            old, heirs = (
                teacher.labels.take(sources),
                torch.from_numpy(column_of[teacher.successors[sources]]),
            )
            logits = torch.addmm(old.biases + offsets[heirs], rows.values[some], old.weights.T)
            goals.index_add_(1, heirs, logits.softmax(1) if link == "softmax" else logits.sigmoid()).clamp_(
                max=1
            )
        blocks.append(Block(some, columns, offsets, goals))
    return blocks
