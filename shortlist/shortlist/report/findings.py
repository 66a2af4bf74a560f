"""What the report finds: how accuracy varies with k, coverage and ε, and where the model goes wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.data.examples import Examples
from shortlist_core.errors import InputError
from shortlist_core.evaluation.metrics import Placings, mean_interval, recall_at, top_k_accuracy
from shortlist_core.evaluation.outcomes import (
    EPSILONS,
    Outcomes,
    RanksEach,
    epsilon_matters,
    rank_labelled,
    sample_rows,
)
from shortlist_core.limits import MAX_K
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.system.progress import progress_bar

COVERAGES = (0.8, 0.9, 0.95, 0.98, 0.99)
MAX_LIST_LENGTH = 100
SAMPLE_ROWS = 2_000
LINES_SHOWN = 15


@dataclass(frozen=True)
class Evaluation:
    target: str
    examples: Examples
    options: Options
    outcomes: Outcomes
    summary: dict[str, Any]

    def mistakes(self) -> list[int]:
        """The rows whose first label is wrong, apart from those that the model could never get right."""
        outcomes = self.outcomes
        rows = np.unique(outcomes.truth.owners[self.learnable])
        return rows[outcomes.first_ranks[rows] > 1].tolist()

    @property
    def learnable(self) -> np.ndarray:
        """Whether the model has each true label."""
        unseen = self.summary["unseen_labels"]
        return np.array([name not in unseen for name in self.outcomes.names])[self.outcomes.truth.ids]

    def missed(self) -> Iterator[tuple[str, str]]:
        """Each true label of a mistake, with the answer that was first."""
        outcomes = self.outcomes
        owners = outcomes.truth.owners
        for place in np.flatnonzero(self.learnable & (outcomes.first_ranks[owners] > 1)).tolist():
            yield outcomes.names[outcomes.truth.ids[place]], outcomes.first[owners[place]]


class Covered(NamedTuple):
    asked: float
    reached: float
    mean_length: float
    truncated: float
    fixed_k: int | None
    """The shortest fixed list that covers as many rows, if `MAX_LIST_LENGTH` labels do."""


@dataclass(frozen=True)
class Curves:
    deep: Outcomes
    """The outcomes of all rows, in lists of `longest` labels. The other fields come from the sample."""
    longest: int
    sample: Placings
    coverages: list[Covered]
    refusal: str
    """Why the model promises no higher coverage."""
    epsilons: dict[float | None, Outcomes]


def measure_curves(model: RanksEach, evaluation: Evaluation) -> Curves:
    """Further passes over the rows: with longer lists, at each coverage and at each ε."""
    examples = evaluation.examples
    rows = sample_rows(len(examples), SAMPLE_ROWS)
    sample = examples.take(rows)
    swept = [None, *EPSILONS] if epsilon_matters(model, sample.inputs) else []
    total = len(examples) + len(sample) * (len(COVERAGES) + 2 * len(swept))
    with progress_bar("Measuring for the report", total) as advance:

        def under(options: Options, part: Examples = sample) -> Outcomes:
            return rank_labelled(model, part.inputs, part.labels, options, part.place, advance, part.targets)

        deep = under(replace(evaluation.options, k=MAX_LIST_LENGTH), examples)
        placings = Placings(deep.truth.take(rows), deep.ranks[deep.truth.places(rows)], deep.scores[rows])
        coverages, refusal = [], ""
        try:
            for level in COVERAGES:
                coverages.append(_covered(level, under(Options(coverage=level)), placings))
        except InputError as error:
            refusal = str(error)
        epsilons = {}
        for value in swept:
            usual, single = (under(replace(evaluation.options, k=k, epsilon=value)) for k in (DEFAULT_K, 1))
            epsilons[value] = replace(usual, shorter={1: single})
    return Curves(deep, int(deep.lengths.max()), placings, coverages, refusal, epsilons)


def _covered(level: float, outcomes: Outcomes, deep: Placings) -> Covered:
    reached = recall_at(outcomes, MAX_K)
    fixed_k = next((k for k in range(1, MAX_LIST_LENGTH + 1) if recall_at(deep, k) >= reached - 1e-9), None)
    return Covered(level, reached, outcomes.lengths.mean(), outcomes.truncated.mean(), fixed_k)


class WeakLabel(NamedTuple):
    label: str
    rows: int
    top1: float
    top5: float
    taken_for: str


class Confusion(NamedTuple):
    label: str
    answer: str
    rows: int
    share: float
    """The share of the label's rows that are taken for that answer."""
    reversed_rows: int


def worst_labels(evaluation: Evaluation) -> list[WeakLabel]:
    """The weakest labels, by the upper end of their recall's interval, so that bad luck does not lead."""
    outcomes, depth = evaluation.outcomes, DEFAULT_K if evaluation.outcomes.truth.multilabel else 1
    answers: dict[str, Counter[str]] = defaultdict(Counter)
    for label, answer in evaluation.missed():
        answers[label][answer] += 1
    places = defaultdict(list)
    for place in np.flatnonzero(evaluation.learnable).tolist():
        places[outcomes.names[outcomes.truth.ids[place]]].append(place)
    ranks = {label: found for label, at in places.items() if ((found := outcomes.ranks[at]) > depth).any()}
    worst = sorted(ranks, key=lambda label: (mean_interval((ranks[label] <= depth) * 1.0)[1], label))
    return [
        WeakLabel(
            label,
            len(ranks[label]),
            top_k_accuracy(ranks[label], 1),
            top_k_accuracy(ranks[label], 5),
            max(answers[label], key=answers[label].__getitem__, default=""),
        )
        for label in worst[:LINES_SHOWN]
    ]


def confused_pairs(evaluation: Evaluation) -> list[Confusion]:
    outcomes = evaluation.outcomes
    pairs, rows = Counter(evaluation.missed()), Counter(outcomes.names[label] for label in outcomes.truth.ids)
    return [
        Confusion(label, answer, count, count / rows[label], pairs[answer, label])
        for (label, answer), count in pairs.most_common(LINES_SHOWN)
    ]


def confident_mistakes(evaluation: Evaluation) -> list[int]:
    return sorted(evaluation.mistakes(), key=lambda row: -evaluation.outcomes.scores[row, 0])[:LINES_SHOWN]
