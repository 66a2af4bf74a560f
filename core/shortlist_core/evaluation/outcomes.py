"""Measures anything that ranks, in process or served, on labelled rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, Protocol, Unpack

import numpy as np

from shortlist_core.data.label_sets import Labels, LabelSets
from shortlist_core.errors import DataError, InputError
from shortlist_core.evaluation import metrics
from shortlist_core.evaluation.metrics import Placings, Ratio
from shortlist_core.format.schema import Description
from shortlist_core.request.options import DEFAULT_K, Options, RankOptions
from shortlist_core.request.ranking import Ranking, Result
from shortlist_core.system.progress import progress_bar

ROWS_PER_CALL = 1024

Place = Callable[[int], str]
EPSILONS = (*(2.0**-power for power in (1, 2, 4, 6, 8, 10, 12)), 0.0)
ROWS_TO_PROBE = 128
DEFAULT_THRESHOLD = 0.5
"""The lowest score that micro-F1 counts, for a model that was not trained on label sets."""


class RanksEach(Protocol):
    def rank_each(self, inputs: Sequence[Any], options: Sequence[Options]) -> list[Result]: ...


class Ranks(RanksEach, Protocol):
    def rank(self, input: Any, k: int | None = ..., **options: Unpack[RankOptions]) -> Ranking: ...

    def rank_many(
        self, inputs: Iterable[Any], k: int | None = ..., **options: Unpack[RankOptions]
    ) -> list[Ranking]: ...


@dataclass(frozen=True)
class Outcomes(Placings):
    """What became of each labelled row. The arrays are [rows]."""

    names: list[str]
    """The names of `truth`'s labels."""
    first: list[str]
    lengths: np.ndarray
    exact: np.ndarray
    truncated: np.ndarray
    nodes_opened: np.ndarray
    """Empty where the engine does not count them."""
    unknown_items: int
    escalated: np.ndarray
    """Empty unless a cascade answered."""
    shorter: Mapping[int, "Outcomes"] = field(default_factory=dict)
    """A tree's outcomes at smaller k, since its short lists need not be the start of its long ones."""

    def at(self, k: int) -> "Outcomes":
        return self.shorter.get(k, self)

    @property
    def lists(self) -> metrics.Lists:
        return {**self.shorter, max(metrics.DEPTH, self.scores.shape[1]): self}

    @property
    def first_ids(self) -> np.ndarray:
        """The answers at k = 1, as `truth` numbers them. An answer that is no row's label is one past."""
        numbers = {name: number for number, name in enumerate(self.names)}
        return np.array([numbers.get(label, len(numbers)) for label in self.at(1).first])

    def summary(self, threshold: float | None = None) -> dict[str, float]:
        opened = self.at(DEFAULT_K).nodes_opened
        figures = metrics.summarize(self.lists, threshold)
        return figures | ({"nodes_opened": float(opened.mean())} if len(opened) else {})


def rank_alike(target: RanksEach, inputs: Sequence[Any], options: Options) -> list[Result]:
    """A bad row gets its error. Options that the model refuses raise theirs, since no row is to blame."""
    results = target.rank_each(inputs, [options] * len(inputs))
    if all(isinstance(result, InputError) for result in results):
        refused = {str(error): value for error, value in zip(results, inputs, strict=True)}
        plain = target.rank_each(list(refused.values()), [Options()] * len(refused))
        for message, result in zip(refused, plain, strict=True):
            if not isinstance(result, InputError) or str(result) != message:
                raise InputError(message)
    return results


def rank_labelled(
    target: RanksEach,
    inputs: Sequence[Any],
    labels: Labels,
    options: Options,
    place: Place,
    advance: Callable[[int], None],
    judged: LabelSets | None = None,
) -> Outcomes:
    """`judged` has the rows' weights and grades."""
    names = list(
        dict.fromkeys(name for true in labels for name in ([true] if isinstance(true, str) else true))
    )
    truth = LabelSets.of(labels, {name: number for number, name in enumerate(names)})
    first, opened, escalated, ranks, facts = [], [], [], [], np.zeros((len(labels), 4))
    scores = np.zeros((len(labels), options.k or 1), np.float32)
    for start in range(0, len(labels), ROWS_PER_CALL):
        chunk = inputs[start : start + ROWS_PER_CALL]
        for row, ranking in enumerate(rank_alike(target, chunk, options), start):
            if isinstance(ranking, InputError):
                raise DataError(f"{place(row)}: {ranking}")
            listed, true = ranking.labels, labels[row]
            for name in [true] if isinstance(true, str) else true:
                ranks.append(listed.index(name) + 1 if name in listed else np.inf)
            scores[row, : len(listed)] = ranking.scores[: scores.shape[1]]
            facts[row] = len(listed), ranking.exact, ranking.truncated, ranking.unknown_items
            first.append(listed[0] if listed else "")
            if ranking.nodes_opened is not None:
                opened.append(ranking.nodes_opened)
            if ranking.escalated is not None:
                escalated.append(ranking.escalated)
        advance(len(chunk))
    lengths, exact, truncated, unknown = facts.T
    truth = truth if judged is None else replace(truth, weights=judged.weights, grades=judged.grades)
    placings = truth, np.array(ranks, float), scores
    told = np.array(opened), int(unknown.sum()), np.array(escalated, float)
    return Outcomes(*placings, names, first, lengths, exact > 0, truncated > 0, *told)


def evaluate_rows(
    target: RanksEach,
    inputs: Sequence[Any],
    labels: Labels,
    place: Place = "row {}".format,
    options: Options | None = None,
    searches: bool | None = None,
    judged: LabelSets | None = None,
) -> Outcomes:
    """As a caller of each k finds them. A label that the model does not know counts as a miss."""
    searches = epsilon_matters(target, inputs) if searches is None else searches
    lengths = metrics.list_lengths(searches, multilabel=not isinstance(labels[0], str))
    with progress_bar("Evaluating", len(labels) * len(lengths)) as advance:
        lists = {
            k: rank_labelled(
                target, inputs, labels, replace(options or Options(), k=k), place, advance, judged
            )
            for k in lengths
        }
    return replace(lists.pop(lengths[-1]), shorter=lists)


def score_rankings(target: RanksEach, inputs: Sequence[Any], labels: Labels) -> dict[str, float]:
    return evaluate_rows(target, inputs, labels).summary()


def full_summary(outcomes: Outcomes, known: Sequence[str], model: Description) -> dict[str, Any]:
    """What `evaluate --json` prints. `known` are the model's labels by id, the retired ones too."""
    truth, names, usual = outcomes.truth, outcomes.names, outcomes.at(DEFAULT_K)
    missing = set(names).difference(set(known).difference(model.retired))
    is_unseen = np.array([name in missing for name in names], bool)[truth.ids]
    scores = metrics.scores_by_row(outcomes.lists)
    figures: dict[str, Any] = outcomes.summary(model.threshold or DEFAULT_THRESHOLD)
    intervals = {name: metrics.mean_interval(values, truth.weights) for name, values in scores.items()}
    intervals["ece"] = metrics.calibration_interval(*usual.calibration())
    if not truth.multilabel:
        weights = metrics.macro_weights(truth.ids, truth.weights)
        figures |= {f"macro_{name}": metrics.mean(values, weights) for name, values in scores.items()}
        figures["macro_f1"] = metrics.macro_f1(truth.ids, outcomes.first_ids, truth.weights)
        intervals |= {
            f"macro_{name}": metrics.mean_interval(values, weights) for name, values in scores.items()
        }
    figures |= {name: ratio.value(truth.weights) for name, ratio in by_frequency(usual, known, model).items()}
    if model.without_examples:
        cold = {known[label] for label in model.without_examples} | missing
        figures |= metrics.by_examples(outcomes, np.array([name not in cold for name in names]))
    if len(usual.escalated) == len(truth):
        figures["escalated"] = metrics.mean(usual.escalated, truth.weights)
    if model.cascade:
        figures["cascade"] = model.cascade
    return {
        **figures,
        "intervals": intervals,
        "labels": len(names),
        "unseen_rows": len(np.unique(truth.owners[is_unseen])),
        "unseen_labels": dict(Counter(names[label] for label in truth.ids[is_unseen]).most_common()),
        **({"unknown_items": outcomes.unknown_items} if model.input == "history" else {}),
    }


def by_frequency(outcomes: Outcomes, known: Sequence[str], model: Description) -> dict[str, Ratio]:
    """The head is the commonest labels, which hold half of the training labels. The rest is the tail."""
    if not (model.counts and model.total_weight):
        return {}
    trained = defaultdict[str, float](float)
    for name, count in zip(known, model.counts, strict=True):  # a merge gives two ids one name
        trained[name] += count
    descending, truth = np.sort(list(trained.values()))[::-1], outcomes.truth
    counts = np.array([trained[name] for name in outcomes.names])
    in_head = counts[truth.ids] >= descending[np.searchsorted(descending.cumsum(), descending.sum() / 2)]
    by_row = partial(np.bincount, truth.owners, minlength=len(truth))
    figures = {
        f"{name}_recall5": Ratio(by_row(mask & (outcomes.ranks <= 5)), by_row(mask))
        for name, mask in (("head", in_head), ("tail", ~in_head))
        if mask.any()
    }
    if truth.multilabel:
        figures["psp5"] = metrics.propensity_gains(outcomes, counts, model.total_weight)
    return figures


def sample_rows(rows: int, most: int) -> list[int]:
    """Always the same ones, in random order, since files are often sorted by label."""
    return np.random.default_rng(0).permutation(rows)[:most].tolist()


def epsilon_matters(model: RanksEach, inputs: Sequence[object]) -> bool:
    """Asked of the answers, which a server gives too: only a tree's search is inexact, or opens nodes."""
    rows = inputs[:: max(1, len(inputs) // ROWS_TO_PROBE)][:ROWS_TO_PROBE]
    results = model.rank_each(
        rows, [Options(1 + row % 2 * (DEFAULT_K - 1), EPSILONS[0]) for row in range(len(rows))]
    )
    return any(isinstance(r, Ranking) and (not r.exact or r.nodes_opened is not None) for r in results)


def epsilon_name(epsilon: float | None) -> str:
    return "default" if epsilon is None else str(Fraction(epsilon)) if epsilon in EPSILONS else f"{epsilon:g}"
