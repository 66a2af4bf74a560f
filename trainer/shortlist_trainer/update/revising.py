"""Brings a trained model to a new catalog, and teaches it new rows without forgetting the old ones."""

from dataclasses import replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.evaluation.judged_rows import known_inputs
from shortlist_core.format.schema import FIRST_STAGE, Figures
from shortlist_core.request.options import DEFAULT_K
from shortlist_core.rerank.blending import Blender
from shortlist_trainer.dataset.likeness import borrowed
from shortlist_trainer.heads import Head, TreeHead
from shortlist_trainer.heads.base import SCORES_AT_A_TIME, Labelled
from shortlist_trainer.model import TrainedHead
from shortlist_trainer.model.memory import Memory, Rows
from shortlist_trainer.model.reranking import Stacked
from shortlist_trainer.update.labels import Labels, imprinted, means, parents_of, rebuilt, rerouted
from shortlist_trainer.update.refitting import Teacher, refitted

M = TypeVar("M", bound=TrainedHead)
DRAWN_ROWS, ROWS_PER_LABEL, JUDGED_ROWS = 8_192, 128, 4_096
SPREAD = 1.75
"""Drawn rows are spread wider than real ones, since few of a Gaussian's are close calls."""
CARVING_SPREAD = 1.2
"""Where an added or a merged label must find its room among the others."""
FULL_EXAMPLES = 5
"""From so many rows, a new label counts as much as a typical one."""
RIVALS = 8
MAX_LABELS_ALL_LEARNING = 4_096
"""With more, only the new rows' labels and their rivals learn, and only their neighbours are drawn."""
STEPS = (1.0, 0.25, 0.0625)
"""The weights that the new rows are tried at."""
MAX_KEYS = 1 << 18
"""Past these, the hashes of new inputs are not kept."""
MAX_LOSS = 0.0025
"""The most top-1 that a step may cost the drawn rows."""
MAX_EXTRA_MISSES, MIN_SUSPECT_ROWS, MIN_SUSPECT_SHARE = 0.25, 20, 0.005
"""Many rows that the model misses so much more than its validation rows may be mislabelled."""


class Revised(NamedTuple):
    head: Head
    ids: np.ndarray
    memory: Memory
    step: float
    """What the rows of earlier labels were weighed by: 1, less if that did harm, and 0 if any weight did."""
    before: Figures
    after: Figures


class Revision(Generic[M]):
    """`catalog` has the model's ids and may add more. The rows have its ids, and weights in evidence."""

    def __init__(self, model: M, catalog: Catalog, rows: Rows) -> None:
        assert model.memory
        self.model, self.catalog, self.head = model, catalog, model.head.on_values()
        self.successors = _successors(catalog)
        self.old = Labels.of(model.head, model.ids)
        self.added = np.setdiff1d(np.flatnonzero(catalog.active), model.ids)
        self.memory = model.memory.renumbered(np.arange(len(model.catalog)), len(catalog)).without(self.added)
        self.merged = model.ids[(self.successors[model.ids] != model.ids) & (self.successors[model.ids] >= 0)]
        self.rows = self._with_new_labels_weighted(rows)
        self._taught = self._at(1.0)  # without the rows that weigh nothing, such as a user's first event
        self.start = self._first_labels()

    def run(self, checks: bool = True) -> Revised:
        """Without `checks`, no step is tried, and there are no figures."""
        if not checks:
            memory = self.memory.with_rows(self.rows, self._weights_by_id)
            # A Gaussian for each label is a poor memory of rows with many tags, which it would not defend.
            step = STEPS[self.head.multilabel and len(self.old.ids) > MAX_LABELS_ALL_LEARNING]
            return Revised(*self._built(self._refitted(self._at(step))), memory, step, {}, {})
        judged = self._judged_rows()
        before = unlearned = self._found(self.head, self.old.ids, judged)
        if len(self.merged) and len(self._at(0.0).truth) < len(self._taught.truth):
            # What a merge costs is not the fault of the rows.
            unlearned = self._found(*self._built(self._refitted(self._at(0.0))), judged)
        for step in (*(() if self._is_noise() else STEPS), 0.0):
            labels = self._refitted(self._at(step))
            if not step or not self._harms(unlearned, self._found(*self._built(labels), judged), judged):
                break
        step = step if len(self._at(0.0).truth) < len(self._taught.truth) else 1.0
        head, ids = self._built(labels)
        figures = (
            {"rows": len(places), "top1": float(np.mean(places == 1)), "top5": float(np.mean(places <= 5))}
            for places in (before, self._found(head, ids, judged))
        )
        memory = self.memory.with_rows(self._at(step), self._weights_by_id)
        return Revised(head, ids, replace(memory, added=self._is_added | memory.added), step, *figures)

    def cross_validated(self, step: float, examples: Examples, blender: Blender | None) -> np.ndarray:
        """The added labels' true scores in the examples, each half by the other's fit."""
        truth, scores = self.rows.truth, [np.zeros(0, np.float32)]
        entries = np.flatnonzero(
            self._is_added[truth.ids] & (truth.owners < len(examples) - examples.described)
        )
        entries = entries[np.argsort(truth.ids[entries], kind="stable")]
        for rows in (np.unique(truth.owners[entries[start::2]]) for start in (0, 1)):
            others = self.rows.take(np.setdiff1d(np.arange(len(truth)), rows))
            fold_truth = truth.take(rows)
            fold_truth = fold_truth.only(
                self._is_added[fold_truth.ids] & np.isin(fold_truth.ids, others.truth.ids)
            )
            if len(fold_truth.ids):
                fold = Revision(self.model, self.catalog, others)
                head, ids = fold._built(fold._refitted(fold._at(step)))
                tested, inputs = (
                    Labelled(self.rows.values[rows], fold_truth),
                    [examples.inputs[row] for row in rows.tolist()],
                )
                scores.append(Stacked(head, ids, blender).true_scores(tested, inputs))
        return np.sort(np.concatenate(scores))

    @cached_property
    def _is_added(self) -> np.ndarray:
        return np.isin(np.arange(len(self.catalog)), self.added)

    @cached_property
    def _has_added(self) -> np.ndarray:
        """[rows]"""
        truth = self.rows.truth
        return np.bincount(truth.owners, self._is_added[truth.ids], len(truth)) > 0

    @cached_property
    def _weights_by_id(self) -> Tensor:
        """The old model's weights. A label that was merged earlier has those of its successor."""
        positions = np.append(self.model.positions, np.full(len(self.catalog) - len(self.model.catalog), -1))
        return self.old.weights[np.where(positions < 0, positions[self.successors], positions)]

    def _with_new_labels_weighted(self, rows: Rows) -> Rows:
        """A few examples of a new label say nothing of how common it is. An item's events do."""
        truth, evidence = rows.truth, self.memory.evidence
        if self.model.head.renormalizes or not evidence.any():
            return rows
        totals = np.maximum(truth.counts(len(self.catalog)), FULL_EXAMPLES)
        factors = np.where(self._is_added, np.median(evidence[evidence > 0]) / totals, 1)
        np.maximum.at(boosts := np.ones(len(truth), np.float32), truth.owners, factors[truth.ids])
        return rows._replace(truth=replace(truth, weights=truth.weights * boosts))

    def _at(self, step: float) -> Rows:
        """The rows at this weight, but for those of new labels."""
        truth = self.rows.truth
        weights = truth.weights * np.where(self._has_added, 1, step).astype(np.float32)
        return self.rows._replace(truth=replace(truth, weights=weights)).take(np.flatnonzero(weights))

    def _first_labels(self) -> Labels:
        """A new label starts at the mean of its rows, or without any at the labels that are most like it."""
        labels, shown = self.old, np.intersect1d(self.added, self._taught.truth.ids)
        centre = torch.from_numpy(self.memory.centre)
        labels = labels.added(shown, *imprinted(labels, means(self._taught, shown), centre))
        if len(unseen := np.setdiff1d(self.added, shown)):
            labels = labels.added(
                unseen, *borrowed(self.catalog, unseen, *self.old[:3], self.head.renormalizes)
            )
        for target in np.unique(self.successors[self.merged]):
            labels.merge(self.merged[self.successors[self.merged] == target], target)
        labels = labels.take(np.flatnonzero(self.catalog.active[labels.ids]))
        return labels._replace(parents=parents_of(self.head, labels, self._taught))

    def _built(self, labels: Labels) -> tuple[Head, np.ndarray]:
        return rebuilt(self._routed, labels)

    @cached_property
    def _routed(self) -> Head:
        """The old head, with routers that lead the rows of merged labels to their successors."""
        if not (isinstance(self.head, TreeHead) and len(self.merged)):
            return self.head
        sources, values = self._lesson[0].truth.ids, self._lesson[0].values
        parents = self.start.parents[self.start.places(self.successors[sources])]
        return rerouted(self.head, values, np.where(np.isin(sources, self.merged), parents, -1))

    def _remembered(self) -> np.ndarray:
        return np.flatnonzero((self.memory.evidence > 0) & (self.successors >= 0))

    def _drawn(self, sources: np.ndarray) -> Tensor:
        carves = len(self.merged) or (len(self.added) and not self.head.renormalizes)
        spread = 1 if self.head.multilabel else CARVING_SPREAD if carves else SPREAD
        return self.memory.means_of(sources, self._weights_by_id) + spread * self.memory.noise(len(sources))

    def _rivals(self, values: Tensor) -> np.ndarray:
        """[rows, any]: the ids that the old model ranks first, and the added ones that may join them."""
        found = self.successors[self.old.ids[self.head.top_k(values, RIVALS)[1]]]
        if len(self.added):
            added = self.start.take(self.start.places(self.added))
            slices = values.split(max(1, SCORES_AT_A_TIME // len(self.added)))
            best = [
                (some @ added.weights.T + added.biases).topk(min(3, len(self.added)))[1] for some in slices
            ]
            found = np.concatenate([found, self.added[torch.cat(best).numpy()]], 1)
        return np.where(found < 0, found.max(initial=self.start.ids[0]), found)

    @cached_property
    def _lesson(self) -> tuple[Rows, np.ndarray]:
        """Rows drawn from the memory, each under the id of its Gaussian; and the labels that learn."""
        sources, learning = self._remembered(), self.start.ids
        if len(learning) > MAX_LABELS_ALL_LEARNING:
            learning = np.union1d(self.rows.truth.ids, self.successors[self.merged])
            if len(self.rows.values):
                learning = np.union1d(learning, self._rivals(self.rows.values)[:, :3])
            near = self._rivals(self.memory.means_of(np.union1d(learning, self.merged), self._weights_by_id))
            sources = sources[np.isin(self.successors[sources], np.union1d(learning, near[:, :4]))]
        # Rows would only ever speak against a label that has none, and its text would count for nothing.
        rowless = self.start.ids[self.memory.evidence[self.start.ids] == 0]
        learning = np.setdiff1d(
            learning, np.setdiff1d(rowless, [*self._taught.truth.ids, *self.successors[self.merged]])
        )
        # Half of the rows go by evidence, and half to each label alike.
        evidence = self.memory.evidence[sources]
        draws = 1 + (
            min(DRAWN_ROWS, ROWS_PER_LABEL * len(sources))
            / 2
            * (evidence / evidence.sum() + 1 / max(1, len(sources)))
        ).astype(int)
        truth = LabelSets.one_each(ids := np.repeat(sources, draws))
        weights = np.repeat(evidence / draws, draws).astype(np.float32)
        return Rows(self._drawn(ids), replace(truth, weights=weights)), learning

    def _refitted(self, new: Rows) -> Labels:
        if not len(new.truth) and not len(self.merged):
            return self.start
        drawn, learning = self._lesson
        values, drawn_truth = torch.cat([new.values, drawn.values]), drawn.truth.renumbered(self.successors)
        rivals = self._rivals(values)
        ids = np.union1d(np.union1d(learning, drawn_truth.ids), rivals)
        labels = self.start.take(places := self.start.places(ids))
        truth = LabelSets(
            np.append(new.truth.offsets, new.truth.offsets[-1] + drawn_truth.offsets[1:]),
            np.searchsorted(ids, np.append(new.truth.ids, drawn_truth.ids)),
            np.append(new.truth.weights, drawn_truth.weights),
        )
        old = self.old.take(np.flatnonzero(np.isin(self.successors[self.old.ids], ids)))
        teacher = Teacher(old, np.searchsorted(ids, self.successors[old.ids]))
        conditional = isinstance(self.head, TreeHead) and not self.head.rescore
        link = ("siblings" if conditional else "sigmoid") if self.head.multilabel else "softmax"
        placed = Rows(values, truth), len(new.truth), torch.from_numpy(np.searchsorted(ids, rivals))
        fitted = refitted(
            labels, np.searchsorted(ids, learning), teacher, *placed, link, len(self.merged) > 0
        )
        weights, biases = self.start.weights.clone(), self.start.biases.clone()
        weights[places], biases[places] = fitted.weights, fitted.biases
        return self.start._replace(weights=weights, biases=biases)

    def _judged_rows(self) -> Rows:
        """Drawn by evidence, from every label that the memory has, whichever update brought it."""
        sources = self._remembered() if len(self._remembered()) else self.old.ids[:1]
        shares = np.cumsum(self.memory.evidence[sources].astype(np.float64) + 1e-9)
        count = JUDGED_ROWS if self.head.searches else min(JUDGED_ROWS, (1 << 28) // len(self.old.ids))
        ids = sources[np.searchsorted(shares / shares[-1], (np.arange(count) + 0.5) / count)]
        return Rows(self._drawn(ids), LabelSets.one_each(ids))

    def _is_noise(self) -> bool:
        """Whether the model misses far too many rows, and learning half does not help on the others."""
        truth, record = self.rows.truth, self.model.record
        known = np.flatnonzero(~self._has_added & (truth.sizes > 0) & (truth.weights > 0))
        if (
            len(known) < MIN_SUSPECT_ROWS
            or truth.weights[known].sum() < MIN_SUSPECT_SHARE * self.memory.evidence.sum()
        ):
            return False
        known = known[torch.randperm(len(known))[:JUDGED_ROWS].numpy()]
        before = self._found(self.head, self.old.ids, self.rows.take(known))
        k = DEFAULT_K if len(self.old.ids) >= 4 * DEFAULT_K else 1
        figures = record.validation.get(f"{record.loss}, {FIRST_STAGE}") or record.validation.get(
            record.loss, {}
        )
        if np.mean(before <= k) >= figures.get(f"top{k}", 0.5) - MAX_EXTRA_MISSES:
            return False
        half = self._built(self._refitted(self.rows.take(known[::2])))
        gains = (self._found(*half, self.rows.take(known[1::2])) == 1).astype(float) - (before[1::2] == 1)
        return bool(gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)))

    def _found(self, head: Head, ids: np.ndarray, rows: Rows) -> np.ndarray:
        """[rows]: the rank of each one's first true label, by its present name; infinity past the fifth."""
        truth = rows.truth.renumbered(self.successors)
        ranks = truth.ranks_in(self.successors[ids[head.top_k(rows.values, DEFAULT_K)[1]]])
        np.minimum.at(best := np.full(len(truth), np.inf), truth.owners, ranks)
        return best

    def _harms(self, before: np.ndarray, after: np.ndarray, judged: Rows) -> bool:
        """Whether the trained labels, or the added ones, lose more than chance and new labels account for."""
        truth, past = self.rows.truth, self.memory.evidence.sum()
        claimed = truth.counts(len(self.catalog))[self.added].sum()
        losses, is_added = (before == 1).astype(float) - (after == 1), self.memory.added[judged.truth.ids]
        return any(
            group.mean() - 2 * group.std() / np.sqrt(len(group))
            > MAX_LOSS + claimed / (claimed + past + 1e-9)
            for group in (losses[is_added], losses[~is_added])
            if len(group)
        )


def _successors(catalog: Catalog) -> np.ndarray:
    """The label that each id has become by merging, or -1 if that is retired."""
    ids = catalog.ids_of(catalog.names)
    return np.where(catalog.active[ids], ids, -1)


def counted(model: M, catalog: Catalog, examples: Examples) -> M:
    """With the examples in its counts, which go by the ids of `catalog`."""
    successors = _successors(catalog)
    counts, keys, record = model.counts, model.training_keys, model.record
    kept = np.flatnonzero(successors[: len(model.catalog)] >= 0)
    has_examples = (
        np.bincount(successors[kept], model.has_examples[kept], len(catalog)) > 0
    ) | examples.labels_with_rows
    successions = model.successions and model.successions.renumbered(successors).with_events(examples)
    model = replace(model, has_examples=has_examples, successions=successions)
    if counts is not None:
        counts = np.bincount(successors[kept], counts[kept], len(catalog))
        counts = (counts + examples.targets.counts(len(catalog))).astype(np.float32)
        record = replace(record, total_weight=record.total_weight + float(examples.targets.weights.sum()))
    if keys is not None:
        keys = np.union1d(
            keys, known_inputs(examples)[: max(MAX_KEYS - len(keys), len(examples) * bool(model.holdout))]
        )
    rows = record.rows + len(examples) - examples.described
    record = replace(record, rows=rows, typical_weight=model.typical_weight)
    return replace(model, record=record, counts=counts, training_keys=keys, holdout=None, calibration=None)
