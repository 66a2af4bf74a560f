"""Fits the second stage's weights on held-out rows, and ranks with both stages as `Ranker` will."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit

from shortlist_core.evaluation.baselines import baseline_figures
from shortlist_core.evaluation.metrics import DEPTH, Placings, by_examples, list_lengths, summarize
from shortlist_core.format.schema import FIRST_STAGE, Figures, SecondStage
from shortlist_core.request.batch import NO_IDS, Query
from shortlist_core.request.planner import POOL, Coverage
from shortlist_core.rerank.blending import SHARED_FEATURES, Blender, Source
from shortlist_core.system.progress import note
from shortlist_trainer.heads.base import Head, Labelled
from shortlist_trainer.model import TrainedHead, TrainedModel
from shortlist_trainer.plan import MIN_BASELINE_HITS, MIN_JUDGED_ROWS, MIN_RERANKING_GAIN

MAX_FITTED_ROWS = 5_000
PRIOR_WEIGHT = 0.25
"""Pulls each weight toward its fixed value, which matters only with few rows."""
MIN_FIRST_STAGE = 0.1
"""However little it adds, it must order the labels that the source cannot tell apart."""


class Stacked(NamedTuple):
    """A head, the ids of its labels, and any second stage. Its rows go by id, and come with their inputs."""

    head: Head
    ids: np.ndarray
    blender: Blender | None = None

    @classmethod
    def of(cls, model: TrainedHead) -> Self:
        return cls(model.head, model.ids, model.blender)

    def first_stage(self, rows: Labelled, k: int) -> list[tuple[np.ndarray, np.ndarray, Query]]:
        """Each row's ids and scores, and the query that they answer."""
        excluded = np.zeros((len(rows.features), 0), int) if rows.excluded is None else rows.excluded.numpy()
        positions = np.full(2 + max(self.ids.max(), excluded.max(initial=0)), -1)
        positions[self.ids] = np.arange(len(self.ids))
        held = None if rows.excluded is None else torch.from_numpy(positions[excluded])
        lists = []
        for scores, found, deny in zip(
            *(part.numpy() for part in self.head.top_k(rows.features, k, held)), excluded, strict=True
        ):
            # In an update, a history may hold items that this head and its source do not have yet.
            ids, deny = self.ids[found], np.unique(deny[positions[deny] >= 0]) if len(deny) else NO_IDS
            kept = (found >= 0) & ~np.isin(ids, deny) if len(deny) else slice(None)
            lists.append((ids[kept], scores[kept], Query(len(ids[kept]), 0.0, NO_IDS, deny)))
        return lists

    def placings(self, rows: Labelled, inputs: Sequence[Any], k: int) -> Placings:
        ids, scores = np.full((len(inputs), k), -1), np.zeros((len(inputs), k), np.float32)
        lists = self.first_stage(rows, max(k, POOL) if self.blender else k) if len(inputs) else ()
        for row, (listed, values, query) in enumerate(lists):
            if self.blender and query.k:
                listed, values = self.blender.ranked(inputs[row], None, listed, values, query, k)
            ids[row, : len(listed)], scores[row, : len(listed)] = listed, values
        return Placings(rows.truth, rows.truth.ranks_in(ids), scores)

    def measure(self, rows: Labelled, inputs: Sequence[Any]) -> Figures:
        lengths = list_lengths(self.head.searches and not self.blender, self.head.multilabel)
        return summarize({k: self.placings(rows, inputs, k) for k in lengths})

    def true_scores(self, rows: Labelled, inputs: Sequence[Any]) -> np.ndarray:
        """As `Coverage.true_scores`."""
        placings = self.placings(
            rows, inputs, longest := min(self.head.label_count, self.head.max_list_length)
        )
        padded = np.pad(placings.scores, [(0, 0), (0, 1)])
        scores = padded[rows.truth.owners, np.minimum(placings.ranks - 1, longest).astype(int)]
        return Coverage.of(scores, rows.truth, longest).true_scores


class _Pools(NamedTuple):
    """All rows' pools end to end. Each one's last entry stands for the labels outside it."""

    design: np.ndarray  # [entries, features]
    offsets: np.ndarray  # [entries]: the logarithm of how many labels each stands for
    right: np.ndarray  # [entries]
    starts: np.ndarray  # [rows]
    multilabel: bool

    @classmethod
    def of(cls, stacked: Stacked, rows: Labelled, inputs: Sequence[Any]) -> Self | None:
        """None if no row has a label left to rank."""
        parts, truth, blender = [], rows.truth, stacked.blender
        assert blender
        for row, (ids, scores, query) in enumerate(stacked.first_stage(rows.first(MAX_FITTED_ROWS), POOL)):
            if query.k:
                pool, features = blender.pool(inputs[row], None, ids, query)
                design, others = blender.design(pool, features, scores)
                right = np.isin(pool, truth.ids[truth.offsets[row] : truth.offsets[row + 1]])
                offsets = np.append(np.zeros(len(pool)), np.log(others) if others else -1e9)
                parts.append((design, offsets, np.append(right, bool(others) and not right.any())))
        if not parts:
            return None
        design, offsets, right = map(np.concatenate, zip(*parts, strict=True))
        starts = np.cumsum([0, *(len(part[0]) for part in parts[:-1])])
        return cls(design.astype(np.float64), offsets, right, starts, blender.multilabel)

    def loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log-likelihood, and its gradient."""
        logits, sizes = self.design @ weights + self.offsets, np.diff(self.starts, append=len(self.right))
        if self.multilabel:
            loss, shares = np.logaddexp(0, logits).sum(), expit(logits)
        else:
            peaks = np.maximum.reduceat(logits, self.starts)
            totals = np.add.reduceat(odds := np.exp(logits - peaks.repeat(sizes)), self.starts)
            loss, shares = (peaks + np.log(totals)).sum(), odds / totals.repeat(sizes)
        return loss - logits[self.right].sum(), (shares - self.right) @ self.design

    def fit(self, prior: np.ndarray, bounds: Sequence[Any]) -> tuple[np.ndarray, float]:
        def penalised(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.loss(weights)
            pull = PRIOR_WEIGHT * (weights - prior)
            return loss + pull @ (weights - prior) / 2, gradient + pull

        weights = minimize(penalised, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
        return weights, self.loss(weights)[0]


def with_second_stage(model: TrainedModel, head: Head, rows: Labelled, inputs: Sequence[Any]) -> TrainedModel:
    """With the stage that its source allows, if that pays, and its figures beside the simple methods'.

    `head` reads the features of the rows, which it has not learned.
    """
    if not (source := model.source):
        return model
    stage: SecondStage | None = SecondStage(source.name, dict(source.fixed_weights))
    if len(inputs) < MIN_JUDGED_ROWS:
        note(f"Second stage: {source.name}, with fixed weights, since no rows can fit them")
        return model if head.multilabel else model.with_stage(stage)
    baselines = baseline_figures(source, inputs, rows.truth, model.has_examples)
    # Validation seldom holds the new labels and the short histories that need a source most.
    hits = max(figures["recall10"] for figures in baselines.values()) - DEPTH / head.label_count / 2
    pools = _Pools.of(Stacked.of(model.with_stage(stage))._replace(head=head), rows, inputs)
    stage, gain = _fitted(source, pools) if pools else (stage, 0.0)
    if gain or hits >= MIN_BASELINE_HITS:
        note(
            f"Second stage: {source.name}, "
            + (
                f"which lowers the log loss on validation by {gain:.0%}"
                if gain
                else "whose simple method alone finds most labels"
            )
        )
    else:
        note(f"Second stage: none, since its source, {source.name}, does not pay on validation")
        stage = None
    model, ((name, first), *others) = model.with_stage(stage), model.record.validation.items()
    stacked = Stacked(head, model.ids, model.blender)
    figures = stacked.measure(rows, inputs) | by_examples(
        stacked.placings(rows, inputs, DEPTH), model.has_examples
    )
    validation = (
        {name: figures} | ({f"{name}, {FIRST_STAGE}": first} if stage else {}) | dict(others) | baselines
    )
    return model.with_stage(stage, record=replace(model.record, validation=validation))


def _fitted(source: Source, pools: _Pools) -> tuple[SecondStage, float]:
    """Also the share of the log loss that it saves, or 0 if that may be chance."""
    names, own = (*SHARED_FEATURES, *source.features), [source.bounds] * len(source.features)
    prior, free, off = np.array([source.fixed_weights.get(name, 0.0) for name in names]), (None, None), (0, 0)
    # That a label has no examples may count for it, and never against it.
    weights, loss = pools.fit(prior, [(MIN_FIRST_STAGE, None), free, (0, None), *own])
    before = pools.fit(np.eye(len(names))[0], [free, free, *[off] * (len(names) - 2)])[1]
    alone = _named(names, pools.fit(prior, [off, free, off, *own])[0]) if source.serves_new_labels else None
    pays = before - loss > max(MIN_RERANKING_GAIN * before, len(names))
    return SecondStage(source.name, _named(names, weights), alone), 1 - loss / before if pays else 0.0


def _named(names: Sequence[str], weights: np.ndarray) -> dict[str, float]:
    return {name: round(float(weight), 4) for name, weight in zip(names, weights, strict=True) if weight}
