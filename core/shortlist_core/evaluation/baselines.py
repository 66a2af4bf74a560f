"""The simple methods that a model must beat, such as BM25, on the same rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.evaluation.metrics import DEPTH, Placings, by_examples, mean, scores_by_row
from shortlist_core.format.schema import Figures

if TYPE_CHECKING:
    from shortlist_core.rerank.blending import Source


def baseline_figures(
    source: "Source", inputs: Sequence[Any], truth: LabelSets, has_examples: np.ndarray
) -> dict[str, Figures]:
    """By each method's title. `truth` has the model's ids, and one past them for a label that it lacks."""
    figures = {}
    for title in source.baselines:
        ids = np.full((len(inputs), DEPTH), -1)
        for row, value in enumerate(inputs):
            listed = source.baseline(title, value, DEPTH)
            ids[row, : len(listed)] = listed
        placings = Placings(truth, truth.ranks_in(ids), np.zeros(ids.shape))
        means = {
            name: mean(values, truth.weights) for name, values in scores_by_row({DEPTH: placings}).items()
        }
        figures[title] = {
            "rows": len(truth),
            **means,
            **({} if has_examples.all() else by_examples(placings, np.append(has_examples, False))),
        }
    return figures
