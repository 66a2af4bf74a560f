"""The accuracy that a faster or smaller model may cost: by int8, fewer n-grams, a search or a cascade."""

import math

from shortlist_core.format.schema import Figures

JUDGED = ("top1", "top5")


def allowance(accuracy: float, rows: int) -> float:
    """The loss to allow on so many validation rows, so that new rows lose under one point.

    Where few answers are right, as with next items, a point is a large part of them.
    """
    return max(0.005, 0.01 - 0.4 / math.sqrt(rows)) * min(1, 2 * accuracy)


def accuracy_lost(whole: Figures, smaller: Figures) -> str | None:
    """What the smaller model loses on the same validation rows, if that is too much."""
    rows = int(whole["rows"])
    for name in JUDGED:
        # One row may be a near tie.
        if (loss := whole[name] - smaller[name]) > max(allowance(whole[name], rows), 1 / rows) + 1e-9:
            return f"{100 * loss:.2f} points of {name.replace('top', 'top-')} on validation"
    return None
