"""The accuracy that a smaller model may cost, be it by int8 or by fewer n-grams."""

from shortlist_core.format.schema import Figures

ALLOWED_LOSSES = {"top1": 0.005, "top5": 0.003}


def accuracy_lost(whole: Figures, smaller: Figures) -> str | None:
    """What the smaller model loses on the same validation rows, if that is too much."""
    for name, allowed in ALLOWED_LOSSES.items():
        # One row may be a near tie. Where few answers are right, a point is a large part of them.
        allowed *= min(1, 4 * whole[name])
        if (loss := whole[name] - smaller[name]) > max(allowed, 1 / whole["rows"]) + 1e-9:
            return f"{100 * loss:.2f} points of {name.replace('top', 'top-')} on validation"
    return None
