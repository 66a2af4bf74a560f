"""Keeps the scores behind `coverage` current, from new rows that are scored before they are learned."""

import numpy as np
import torch
from torch import Tensor

from shortlist_core.request.planner import Coverage
from shortlist_trainer.heads import Head
from shortlist_trainer.model.memory import Rows

MIN_KEPT, MAX_FRESH = 2_000, 5_000
ROWS_AT_A_TIME = 512


def true_scores(head: Head, ids: np.ndarray, rows: Rows, excluded: Tensor | None = None) -> np.ndarray:
    """As `Coverage.true_scores`. `ids` are those of the head's labels, and `excluded` holds ids too."""
    positions = np.full(
        1 + max(ids.max(), -1 if excluded is None else int(excluded.numpy().max(initial=0))), -1
    )
    positions[ids] = np.arange(len(ids))
    truth, longest = rows.truth.renumbered(positions), min(head.label_count, head.max_list_length)
    excluded = None if excluded is None else torch.from_numpy(np.append(positions, -1))[excluded]
    scores = [np.zeros(0, np.float32)]
    for some in torch.arange(len(truth)).split(ROWS_AT_A_TIME) if len(truth) else ():
        listed, found = head.top_k(rows.values[some], longest, None if excluded is None else excluded[some])
        part = truth.take(some)
        scores.append(
            (listed.numpy()[part.owners] * (found.numpy()[part.owners] == part.ids[:, None])).sum(1)
        )
    return Coverage.of(np.concatenate(scores), truth, longest).true_scores


def refreshed(old: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Both sorted. The old scores are thinned evenly to make room, so that they fade."""
    kept = min(len(old), max(0, max(len(old), MIN_KEPT) - len(fresh)))
    return np.sort(np.append(old[((np.arange(kept) + 0.5) * len(old) / max(kept, 1)).astype(int)], fresh))


def for_both(scores: np.ndarray, added: np.ndarray) -> np.ndarray:
    """`scores`, lowered so that lists cover the inputs of added labels as often as the rest."""
    if not len(added):
        return scores
    misses = np.arange(1, len(scores) + 1) / (len(scores) + 1) * (len(added) + 1)
    # Where their rows are too few to tell, well under the lowest of them.
    bounds = added[np.maximum(misses.astype(int) - 1, 0)] * np.minimum(misses, 1) ** 2
    return np.minimum(scores, bounds.astype(np.float32))
