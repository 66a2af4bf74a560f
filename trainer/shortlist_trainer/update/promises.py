"""Keeps the scores behind `coverage` current, from new rows that are scored before they are learned."""

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.request.planner import Coverage
from shortlist_trainer.heads import Head
from shortlist_trainer.memory import Memory, Rows

MIN_KEPT, MAX_FRESH = 2_000, 5_000
DRAWN_ROWS, SPREAD = 2_000, 1.5
ROWS_AT_A_TIME = 512


def true_scores(head: Head, positions: np.ndarray, rows: Rows, excluded: Tensor | None = None) -> np.ndarray:
    """As `Coverage.true_scores`. `positions` are the head's, by id, and `excluded` holds ids."""
    truth, longest = rows.truth.renumbered(positions), min(head.label_count, head.max_list_length)
    excluded = None if excluded is None else torch.from_numpy(np.append(positions, -1))[excluded]
    scores = [np.zeros(0, np.float32)]
    for some in torch.arange(len(truth)).split(ROWS_AT_A_TIME) if len(truth) else ():
        listed, ids = head.top_k(rows.values[some], longest, None if excluded is None else excluded[some])
        own = truth.take(some)
        scores.append((listed.numpy()[own.owners] * (ids.numpy()[own.owners] == own.ids[:, None])).sum(1))
    return Coverage.of(np.concatenate(scores), truth, longest).true_scores


def refreshed(old: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Both sorted. The old scores are thinned evenly to make room, so that they fade."""
    kept = min(len(old), max(0, max(len(old), MIN_KEPT) - len(fresh)))
    return np.sort(np.append(old[((np.arange(kept) + 0.5) * len(old) / max(kept, 1)).astype(int)], fresh))


def also_for_added(scores: np.ndarray, head: Head, ids: np.ndarray, memory: Memory) -> np.ndarray:
    """Lowered so that lists cover the inputs of added labels as often as the rest.

    Those have no held-out rows, so theirs are drawn: around a mean that is shrunk for how few rows it has.
    """
    added = np.intersect1d(np.flatnonzero(memory.added & (memory.rows > 0)), ids)
    if not len(added) or not len(scores):
        return scores
    (positions := np.full(len(memory.rows), -1))[ids] = np.arange(len(ids))
    drawn, centre = added[np.arange(DRAWN_ROWS) * len(added) // DRAWN_ROWS], torch.from_numpy(memory.centre)
    means = memory.means_of(drawn, head.output.weight.detach()[positions])
    trust = memory.radius**2 / (memory.radius**2 + memory.covariance.trace() / memory.rows[drawn])
    values = centre + torch.from_numpy(trust)[:, None] * (means - centre) + SPREAD * memory.noise(len(drawn))
    own = true_scores(head, positions, Rows(values, LabelSets.one_each(drawn)))
    return np.minimum(scores, own[np.arange(len(scores)) * len(own) // len(scores)])
