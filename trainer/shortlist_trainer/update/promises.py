"""Keeps the scores behind `coverage` current, from new rows that are scored before they are learned."""

import numpy as np

MIN_KEPT, MAX_FRESH = 2_000, 5_000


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
