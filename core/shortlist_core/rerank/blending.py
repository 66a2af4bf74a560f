"""Scores a pool of labels by the first stage's probabilities and a source's features.

A label's logit is a · log p + Σ weight · feature. A softmax over the pool, and one more entry for all other
labels, makes it a probability again. For label sets, log p is the first stage's logit and the link a sigmoid.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from shortlist_core.format.compiled import read_only
from shortlist_core.format.schema import SecondStage
from shortlist_core.request.batch import Query
from shortlist_core.runtime.compiled.kernels import SIGMOID, SOFTMAX, to_log_probabilities
from shortlist_core.runtime.compiled.selection import NOTHING, padded, ranked_positions
from shortlist_core.system.jit import bound, compiled

SHARED_FEATURES = ("first_stage", "bias", "no_examples")
"""They stand before a source's own."""
TINY = np.float32(1e-12)
PINNED_SHARE = np.float32(0.9)
ALL_PASS = np.zeros(0, bool)


class Source(ABC):
    """Gives candidates, and a few features for each."""

    name: ClassVar[str]
    features: ClassVar[tuple[str, ...]]
    fixed_weights: ClassVar[Mapping[str, float]]
    """For a model with no rows to fit them on."""
    bounds: ClassVar[tuple[float | None, float | None]]
    serves_new_labels: ClassVar[bool]
    """Whether its features are the same for a label without examples."""
    baselines: ClassVar[tuple[str, ...]]
    """The titles of the simple methods that it can rank by."""
    arrays: Any

    def abstains(self, value: Any, row: Any) -> bool:
        """Whether the first stage's answer stands."""
        return False

    @abstractmethod
    def baseline(self, title: str, value: Any, k: int) -> np.ndarray:
        """Up to k label ids, best first."""

    @abstractmethod
    def find(
        self, value: Any, row: Any, listed: np.ndarray, passes: np.ndarray, deny: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `listed` labels and up to `most` more; and for them [labels, 1 + features].

        Labels with the highest first column, if that is above 0, are pinned to the top. `row` is the input
        as the first stage has prepared it, if it has. An empty `passes` lets every label pass.
        """


class Blender:
    """`has_examples` and `active` are by label id."""

    def __init__(
        self,
        source: Source,
        stage: SecondStage,
        has_examples: np.ndarray,
        active: np.ndarray,
        multilabel: bool,
    ) -> None:
        self.source, self.multilabel, self._count = source, multilabel, int(active.sum())
        names = (*SHARED_FEATURES, *source.features)
        sets = [stage.weights, *filter(None, [stage.without_examples])]
        weights = np.array([[weights.get(name, 0) for name in names] for weights in sets], np.float32)
        self._cold = read_only(~has_examples)
        self._blend = bound(_blended, read_only(weights), self._cold, self._count, multilabel)

    def pool(self, value: Any, row: Any, listed: np.ndarray, query: Query) -> tuple[np.ndarray, np.ndarray]:
        passes = query.selection.passes if query.selection else ALL_PASS
        if len(query.allow) and not query.selection:
            passes = np.zeros(len(self._cold), bool)
            passes[query.allow] = True
        return self.source.find(value, row, listed, passes, query.deny, query.k)

    def ranked(
        self, value: Any, row: Any, ids: np.ndarray, scores: np.ndarray, query: Query, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best so many labels, from the engine's answer to `query` and any further labels after those."""
        if self.source.abstains(value, row):
            return ids[best := np.lexsort((ids, -scores))[:length]], scores[best]
        return self._blend(*self.pool(value, row, ids, query), scores, query.k, length)

    def design(self, pool: np.ndarray, features: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, float]:
        return _design(self._cold, self._count, self.multilabel, pool, features, scores, len(scores))


@compiled
def _design(
    cold: np.ndarray,
    labels: int,
    multilabel: bool,
    pool: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    depth: int,
) -> tuple[np.ndarray, float]:
    """What the weights multiply [pool + 1, features], and how many labels the last row stands for."""
    design, others = np.zeros((len(pool) + 1, 2 + features.shape[1]), np.float32), labels - len(pool)
    last = scores[depth - 1]
    rest = min(last, (np.float32(1) - scores.sum()) / np.float32(max(others, 1)))
    for i in range(len(pool) + 1):
        # A label that only the source found scores no more than the engine's last.
        score = max(scores[i] if i < len(scores) else last if i < len(pool) else rest, TINY)
        design[i, 0] = np.log(score / max(np.float32(1) - score, np.float32(1e-7)) if multilabel else score)
        design[i, 1] = multilabel or i == len(pool)
    for i in range(len(pool)):
        design[i, 2] = cold[pool[i]]
        for column in range(1, features.shape[1]):
            design[i, 2 + column] = features[i, column]
    return design, 0 if multilabel else others


@compiled
def _linked(design: np.ndarray, weights: np.ndarray, others: float, multilabel: bool) -> np.ndarray:
    """[pool + 1], padded."""
    values, rows = padded(len(design)), len(design)
    for i in range(rows):
        values[i] = 0
        for column in range(len(weights)):
            values[i] += design[i, column] * weights[column]
    values[rows - 1] += np.log(np.float32(others))
    to_log_probabilities(SIGMOID if multilabel else SOFTMAX, values[:rows], np.float32(0))
    for i in range(rows - 1):
        values[i] = np.exp(values[i])
    values[rows - 1] = NOTHING
    return values


@compiled
def _blended(
    weights: np.ndarray,
    cold: np.ndarray,
    labels: int,
    multilabel: bool,
    pool: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    depth: int,
    length: int,
) -> tuple[np.ndarray, np.ndarray]:
    design, others = _design(cold, labels, multilabel, pool, features, scores, depth)
    blend, total = _linked(design, weights[0], others, multilabel), np.float32(1)
    pin, pinned, colds = TINY, 0, 0
    for i in range(len(pool)):
        pinned = 1 if features[i, 0] > pin else pinned + (features[i, 0] == pin)
        pin, colds = max(pin, features[i, 0]), colds + cold[pool[i]]
    if len(weights) > 1:
        # The weights suit the new inputs and the old labels of validation. So a label without examples moves
        # up toward what its words give it, the further the surer they are. And an input that was trained on
        # keeps its answer.
        alone = _linked(design, weights[1], others, multilabel) if colds else blend
        for i in range(len(pool)):
            first = scores[i] if i < len(scores) else np.float32(0)
            least = max(np.sqrt(alone[i] * blend[i]), alone[i] ** 2) if cold[pool[i]] else first * first
            total += 0 if multilabel else max(least - blend[i], 0)
            blend[i] = max(blend[i], least)
    for i in range(len(pool)):
        blend[i] /= total
        if pinned:
            blend[i] += PINNED_SHARE * ((features[i, 0] == pin) / pinned - blend[i])
    best = ranked_positions(blend, length)
    ids, ranked = np.empty(len(best), np.int64), np.empty(len(best), np.float32)
    for i in range(len(best)):
        place, ranked[i] = i, blend[best[i]]
        while place and ranked[place - 1] == ranked[i] and ids[place - 1] > pool[best[i]]:  # ties go by id
            ids[place], place = ids[place - 1], place - 1
        ids[place] = pool[best[i]]
    return ids, ranked
