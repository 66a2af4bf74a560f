"""Resolves a caller's options against a model: what to ask of the engine, and how to cut its answer."""

import json
import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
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
from shortlist_core.limits import MAX_K
from shortlist_core.request.batch import NO_IDS, PADDING_ID, Query, RankedBatch
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.request.where import AttributeIndex, Selection

TEXT = "text"
"""What `include` calls a label's text."""
POOL = 50
"""The second stage takes at least so many labels from the engine, and as many from its source."""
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


class Page(NamedTuple):
    boosts: list[tuple[np.ndarray, float]]  # sorted ids, and their factor
    max_per: Mapping[str, int]
    offset: int | None


class Plan(NamedTuple):
    query: Query
    max_length: int
    min_score: float = 0.0
    covers: bool = False
    repeats: bool = False
    min_familiarity: float = 0.0
    page: Page | None = None
    include: Sequence[str] = ()


class Abilities(NamedTuple):
    """What a model can do on the engine that runs it."""

    epsilon: float | None
    """A tree's default, and None for a flat head."""
    searches: bool = True
    """Whether the engine heeds ε."""
    repeats: bool | None = None
    """The default for a history, and None for any other input."""
    reranks: bool = False
    refusals: Mapping[str, str] = {}
    """Why an option cannot be used."""


class RequestPlanner:
    def __init__(self, catalog: Catalog, coverage: Coverage, abilities: Abilities) -> None:
        self.catalog, self._coverage, self.abilities = catalog, coverage, abilities
        self.index = AttributeIndex(catalog.attributes, catalog.active)
        self._active = len(catalog) - len(catalog.retired)

    def plan(self, options: Options) -> Plan:
        default, searches, repeats, reranks, refusals = self.abilities
        if options.repeats and repeats is None:
            raise InputError("repeats is for a model that ranks the next item of a history")
        for name, reason in refusals.items():
            if getattr(options, name) or (name == "offset" and options.offset == 0):
                raise InputError(f"{name} cannot be used, since {reason}")
        epsilon = (default or 0.0) if options.epsilon is None else options.epsilon
        repeats, include = (
            bool(repeats if options.repeats is None else options.repeats),
            self._included(options),
        )
        if options.coverage is not None:
            if default is not None and default != (epsilon if searches else 0):
                raise InputError(
                    f"coverage is calibrated for a search at the model's default epsilon, {default:g}, "
                    "and cannot be combined with another, or with flat scoring"
                )
            if repeats != bool(self.abilities.repeats):
                raise InputError(
                    f"coverage cannot be combined with repeats={repeats}, which would break its promise"
                )
            query = Query(min(self._coverage.longest, self._active), epsilon)
            threshold = self._coverage.threshold(options.coverage)
            return Plan(query, min(options.k or query.k, query.k), threshold, True, repeats, include=include)
        k, page = options.k or DEFAULT_K, self._page(options)
        depth = MAX_K if options.offset is not None else max(k, POOL) if page or reranks else k
        deny = self._ids_of("deny", options.deny, options) if options.deny else NO_IDS
        selection = self.index.select(cast(str, options.where)) if options.where else None
        if options.allow is not None:
            allow = np.setdiff1d(self._ids_of("allow", options.allow, options), deny, assume_unique=True)
            allow = allow[selection.passes[allow]] if selection else allow
            query = Query(min(depth, len(allow)), epsilon, allow, NO_IDS)
        else:
            query = self._filtered(depth, epsilon, deny, selection)
        cuts = options.min_score or 0.0, False, repeats, options.min_familiarity or 0.0
        return Plan(query, min(k, query.k), *cuts, page, include)

    def _page(self, options: Options) -> Page | None:
        if not (options.boost or options.max_per or options.offset is not None):
            return None
        boosts = []
        for rule in json.loads(cast(str, options.boost or "[]")):
            try:
                ids = self.index.select(rule["where"]).ids if "where" in rule else None
            except InputError as error:
                raise InputError(f"boost: {error}") from None
            boosts.append(
                (self._ids_of("boost", rule["labels"], options) if ids is None else ids, rule["by"])
            )
        self.index.check("max_per", max_per := json.loads(cast(str, options.max_per or "{}")))
        return Page([(ids, by) for ids, by in boosts if len(ids) and by != 1], max_per, options.offset)

    def _included(self, options: Options) -> tuple[str, ...]:
        if not options.include:
            return ()
        self.index.check("include", (name for name in options.include if name != TEXT))
        return tuple(options.include)

    def without(self, plan: Plan, held: np.ndarray) -> Plan:
        """The plan for one history, whose own items are denied too."""
        if plan.repeats or not len(held):
            return plan
        (k, epsilon, allow, denied, selection), length, *cuts = plan
        deny = np.sort(np.append(held, denied) if len(denied) else held)
        if (again := deny[1:] == deny[:-1]).any():  # np.unique takes several times as long
            deny = np.delete(deny, again.nonzero()[0])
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
                wanted = bisect_right(
                    batch.scores[row].tolist(), -min_score, hi=min(query.k, batch.ids.shape[1]), key=neg
                )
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

    def _ids_of(self, option: str, listed: Collection[str], options: Options) -> np.ndarray:
        """The ids of the active labels that a list names, by their present or former names."""
        names = self.catalog.ids
        # A caller's 103.0 comes as "103", but a column of floats gave the label "103.0".
        labels = [f"{name}.0" if name not in names and f"{name}.0" in names else name for name in listed]
        try:
            known = filter(names.__contains__, labels) if options.ignore_unknown else labels
            ids = np.unique(self.catalog.ids_of(known))
        except KeyError as error:
            raise InputError(
                f"{option} names {error.args[0]!r:.200}, which is not a label of this model; "
                "ignore_unknown passes over such names"
            ) from None
        return ids[self.catalog.active[ids]]
