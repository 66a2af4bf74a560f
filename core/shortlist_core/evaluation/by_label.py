"""How well each true label is found."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from shortlist_core.evaluation.outcomes import Outcomes

DEPTHS = (1, 5, 10)


def label_weights(outcomes: Outcomes, k: int | None = None) -> np.ndarray:
    """[labels]: the weight of each one's rows; with `k`, of those that have it among the first k."""
    truth, found = outcomes.truth, True if k is None else outcomes.at(k).ranks <= k
    return np.bincount(truth.ids, truth.weights[truth.owners] * found, len(outcomes.names))


def label_table(outcomes: Outcomes, unseen: Collection[str], other: Outcomes | None) -> list[dict[str, Any]]:
    """A line for each label of the data, commonest first. `other` is another model's on the same rows."""
    truth, names, single = outcomes.truth, outcomes.names, outcomes.at(1)
    weights, answers = label_weights(outcomes), defaultdict[int, Counter[str]](Counter)
    for place in np.flatnonzero(single.first_ranks[truth.owners] > 1).tolist():
        answers[truth.ids[place]][single.first[truth.owners[place]]] += 1
    right, answered = label_weights(outcomes, 1), np.bincount(outcomes.first_ids, truth.weights, len(names))
    columns: dict[str, Any] = {
        "label": names,
        "rows": np.bincount(truth.ids, minlength=len(names)).tolist(),
        **({"weight": weights.tolist()} if (truth.weights != 1).any() else {}),
        "known": [name not in unseen for name in names],
        **{f"top{k}": (label_weights(outcomes, k) / weights).tolist() for k in DEPTHS},
        "precision": [
            float(hits / whole) if whole else None for hits, whole in zip(right, answered, strict=False)
        ],
        "taken_for": [
            max(counts := answers[label], key=counts.__getitem__, default=None) for label in range(len(names))
        ],
    }
    if other:
        columns |= {f"against_top{k}": (label_weights(other, k) / weights).tolist() for k in DEPTHS}
    lines = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return sorted(lines, key=lambda line: (-line["rows"], line["label"]))
