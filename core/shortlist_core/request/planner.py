"""Resolves a caller's options against a model: what to ask of the engine, and how to cut its answer."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import neg
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import InputError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import TRUE_SCORES
from shortlist_core.request.batch import NO_IDS, PADDING_ID, Query, RankedBatch
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.request.where import AttributeIndex, Selection

ROUNDING = 1e-5
"""A threshold is lowered by this, relatively, so that an input like a calibration row is covered like it."""


@dataclass(frozen=True)
class Coverage:
    """Lists that hold the true label as often as asked: split conformal prediction."""

    true_scores: np.ndarray
    """Ascending: the exported model's score for each calibration row's true label; 0 if not listed."""
    longest: int
    """The length of those lists. A tree's scores depend on it, so requests search for as many."""

    def threshold(self, coverage: float) -> float:
        """A new row's true label scores at least this with a probability of at least `coverage`."""
        rows = len(self.true_scores)
        misses = math.floor((1 - coverage) * (rows + 1) + 1e-9)
        if misses < 1:
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            raise InputError(
                f"coverage={coverage:g} needs {needed:,} calibration rows, "
                f"and this model has {rows:,}; ask for less, or train with more validation rows"
            )
        threshold = float(self.true_scores[min(misses, rows) - 1]) if rows else 0.0
        if threshold == 0:
            reach = math.floor(1000 * np.count_nonzero(self.true_scores) / (rows + 1)) / 1000
            raise InputError(
                f"coverage={coverage:g} is out of this model's reach: its longest lists, of {self.longest:,} "
                f"labels, can promise {reach:g}"
            )
        return threshold * (1 - ROUNDING)

    @classmethod
    def of(cls, scores: np.ndarray, truth: LabelSets, longest: int) -> Self:
        """From the score of each true label. Of several, a row counts each by its share: risk control.

        Entry j is the highest score below which at most j rows' worth of labels lie.
        """
        order = np.argsort(scores, kind="stable")
        missed = (1 / truth.sizes[truth.owners])[order].cumsum()
        rows = np.arange(np.count_nonzero(truth.sizes))
        return cls(scores[order][np.searchsorted(missed, rows + 1e-6)].astype(np.float32), longest)

    def save(self, folder: Path) -> None:
        np.save(folder / TRUE_SCORES, self.true_scores)

    @classmethod
    def load(cls, files: ModelFiles) -> Self:
        return cls(files.array(TRUE_SCORES), files.manifest.export.longest_list)


class Plan(NamedTuple):
    query: Query
    max_length: int
    min_score: float = 0.0
    covers: bool = False
    repeats: bool = False
    min_familiarity: float = 0.0


class RequestPlanner:
    def __init__(
        self,
        catalog: Catalog,
        coverage: Coverage,
        epsilon: float | None,
        searches: bool,
        histories: bool = False,
        no_familiarity: str | None = None,
    ) -> None:
        """`epsilon` is a tree's default, and None for a flat head. `searches`: the engine heeds ε."""
        self.catalog, self._coverage, self._epsilon, self._searches = catalog, coverage, epsilon, searches
        self._histories, self._no_familiarity = histories, no_familiarity
        self._index = AttributeIndex(catalog.attributes, catalog.active)
        self._active = len(catalog) - len(catalog.retired)

    def plan(self, options: Options) -> Plan:
        if options.repeats and not self._histories:
            raise InputError("repeats is for a model that ranks the next item of a history")
        if options.min_familiarity and self._no_familiarity:
            raise InputError(f"min_familiarity cannot be used, since {self._no_familiarity}")
        epsilon = (self._epsilon or 0.0) if options.epsilon is None else options.epsilon
        if options.coverage is not None:
            if self._epsilon is not None and self._epsilon != (epsilon if self._searches else 0):
                raise InputError(
                    f"coverage is calibrated for a search at the model's default epsilon, {self._epsilon:g}, "
                    "and cannot be combined with another, or with flat scoring"
                )
            query = Query(min(self._coverage.longest, self._active), epsilon)
            threshold = self._coverage.threshold(options.coverage)
            return Plan(query, min(options.k or query.k, query.k), threshold, covers=True)
        k, deny = options.k or DEFAULT_K, self._ids_of("deny", options) if options.deny else NO_IDS
        selection = self._index.select(cast(str, options.where)) if options.where else None
        if options.allow is not None:
            allow = np.setdiff1d(self._ids_of("allow", options), deny, assume_unique=True)
            allow = allow[selection.passes[allow]] if selection else allow
            query = Query(min(k, len(allow)), epsilon, allow, NO_IDS)
        else:
            query = self._filtered(k, epsilon, deny, selection)
        cuts = options.min_score or 0.0, False, bool(options.repeats), options.min_familiarity or 0.0
        return Plan(query, query.k, *cuts)

    def without(self, plan: Plan, held: list[int]) -> Plan:
        """The plan for one history, whose own items are denied too."""
        if plan.repeats or not held:
            return plan
        (k, epsilon, allow, denied, selection), length, *cuts = plan
        deny = np.array(sorted({*held, *denied.tolist()}))
        deny = deny[self.catalog.active[deny]] if self.catalog.retired else deny
        if len(allow) and not selection:
            allow = np.setdiff1d(allow, deny, assume_unique=True)
            query = Query(min(k, len(allow)), epsilon, allow, deny)
        else:
            query = self._filtered(k, epsilon, deny, selection)
        return Plan(query, min(length, query.k), *cuts)  # type: ignore[arg-type]

    def cut(self, batch: RankedBatch, plans: Sequence[Plan]) -> RankedBatch:
        """An engine's answer without the labels that the plans' thresholds leave out. It is changed."""
        lengths, truncated = {}, set()
        for row, plan in enumerate(plans):
            if plan.min_familiarity and cast(np.ndarray, batch.familiarity)[row, 0] < plan.min_familiarity:
                lengths[row] = 0
            elif plan.min_score:
                query, length, min_score, covers = plan[:4]
                wanted = bisect_right(batch.scores[row].tolist(), -min_score, hi=query.k, key=neg)
                if covers and (wanted > length or wanted == query.k < self._active - len(query.deny)):
                    truncated.add(row)
                # An empty list could never hold the true label.
                lengths[row] = min(length, wanted or int(covers))
        if not lengths:
            return batch
        width = (max(lengths.values()) or 1) if len(lengths) == len(plans) else batch.ids.shape[1]
        for row, length in lengths.items():
            if length < width:
                batch.ids[row, length:], batch.scores[row, length:] = PADDING_ID, 0
        return batch._replace(ids=batch.ids[:, :width], scores=batch.scores[:, :width], truncated=truncated)

    def _filtered(self, k: int, epsilon: float, deny: np.ndarray, selection: Selection | None) -> Query:
        if selection is None:
            return Query(min(k, self._active - len(deny)), epsilon, NO_IDS, deny)
        passing = len(selection.ids) - (np.count_nonzero(selection.passes[deny]) if len(deny) else 0)
        return Query(min(k, int(passing)), epsilon, selection.ids, deny, selection)

    def _ids_of(self, option: str, options: Options) -> np.ndarray:
        """The ids of the active labels that a list names, by their present or former names."""
        names = self.catalog.ids
        # A caller's 103.0 comes as "103", but a column of floats gave the label "103.0".
        labels = [
            f"{name}.0" if name not in names and f"{name}.0" in names else name
            for name in getattr(options, option)
        ]
        try:
            known = filter(names.__contains__, labels) if options.ignore_unknown else labels
            ids = np.unique(self.catalog.ids_of(known))
        except KeyError as error:
            raise InputError(
                f"{option} names {error.args[0]!r:.200}, which is not a label of this model; "
                "ignore_unknown passes over such names"
            ) from None
        return ids[self.catalog.active[ids]]
