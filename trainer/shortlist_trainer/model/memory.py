"""What a model remembers of its rows, for `update`: a Gaussian for each label, in place of the rows.

Its size depends on the labels alone. It holds statistics of the values that the labels' weights read.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets

MIN_ROWS = 3
"""The mean of fewer rows would give them away, so it is not kept. The label's weights stand in for it."""
TRAINED_ROW = 0.25
"""A trained row's weight in the covariance, beside a held-out row's. Learned rows lie too close together."""
PRIOR_ROWS, PRIOR_SHARE = 50, 0.5
"""The covariance starts as if from so many rows, at this share of the variance of all."""


class Rows(NamedTuple):
    values: Tensor  # [rows, width], the trunk's output
    truth: LabelSets
    """The true labels, as ids."""

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.values[rows], self.truth.take(rows))

    @property
    def shares(self) -> np.ndarray:
        """Each true label's share of its row."""
        return (1 / self.truth.sizes[self.truth.owners]).astype(np.float32)


@dataclass(frozen=True)
class Memory:
    """Its fields are the names in the stored file. A merged label keeps its Gaussian, under its old id."""

    evidence: np.ndarray  # [ids]: the weight of each label's rows, where a typical row weighs 1
    rows: np.ndarray  # [ids]: their number
    added: np.ndarray  # [ids]: whether an update added it
    mean_ids: np.ndarray  # ascending: the labels that have a mean
    means: np.ndarray  # [mean_ids, width], fp16
    covariance: np.ndarray  # [width, width]: of a row around its label's mean
    covariance_rows: np.ndarray  # []
    centre: np.ndarray  # [width]: the mean of all rows
    radius: np.ndarray  # []: a typical distance from it to a label's mean
    scores: np.ndarray
    """Ascending: the true labels' scores of the latest rows, from before they were learned."""
    added_scores: np.ndarray
    """Likewise, for the labels that updates added."""

    @classmethod
    def of(cls, trained: Iterable[Rows], held_out: Rows, evidence: np.ndarray, weights: Tensor) -> Self:
        """From the training rows, in parts. `weights` are the labels', by id."""
        count, width = weights.shape
        sums, masses, rows = torch.zeros(count, width), np.zeros(count), np.zeros(count)
        total, squares, seen = torch.zeros(width), torch.zeros(width, width), 0
        for part in trained:
            truth, shares = part.truth, part.shares
            sums.index_add_(0, torch.from_numpy(truth.ids), _scaled(part.values[truth.owners], shares))
            masses += np.bincount(truth.ids, shares, count)
            rows += np.bincount(truth.ids, minlength=count)
            values = part.values[np.flatnonzero(truth.sizes)]
            total, squares, seen = total + values.sum(0), squares + values.T @ values, seen + len(values)
        centre, some = total / max(seen, 1), np.flatnonzero(rows)
        overall = squares / seen - centre.outer(centre) if seen > 1 else torch.eye(width)
        between = _scaled(sums[some], masses[some] ** -0.5)
        kept, free = np.flatnonzero(rows >= MIN_ROWS), TRAINED_ROW * max(0, seen - len(some))
        scatter = PRIOR_ROWS * PRIOR_SHARE * overall + TRAINED_ROW * (squares - between.T @ between)
        covariance = scatter / (PRIOR_ROWS + free)
        radius = max(overall.trace() - covariance.trace(), overall.trace() / 4).sqrt()
        means = _scaled(sums[kept], 1 / masses[kept]).half().numpy()
        labels = evidence.astype(np.float32), rows.astype(np.float32), np.zeros(count, bool), kept, means
        shared = covariance.numpy(), np.array(PRIOR_ROWS + free), centre.numpy(), radius.numpy()
        return cls(*labels, *shared, *np.zeros((2, 0), np.float32))._with_residuals(held_out, weights)

    def renumbered(self, ids: np.ndarray, count: int) -> Self:
        """What was label i becomes ids[i] of `count`."""

        def moved(values: np.ndarray) -> np.ndarray:
            (result := np.zeros(count, values.dtype))[ids] = values
            return result

        order = ids[self.mean_ids].argsort()
        labels = {name: moved(getattr(self, name)) for name in ("evidence", "rows", "added")}
        return replace(self, **labels, mean_ids=ids[self.mean_ids][order], means=self.means[order])

    def without(self, ids: np.ndarray) -> Self:
        """Without what it knew of these labels, as of retired ones that start anew."""
        kept, others = ~np.isin(np.arange(len(self.rows)), ids), ~np.isin(self.mean_ids, ids)
        means = {"mean_ids": self.mean_ids[others], "means": self.means[others]}
        return replace(self, evidence=self.evidence * kept, rows=self.rows * kept, **means)

    def means_of(self, ids: np.ndarray, weights: Tensor) -> Tensor:
        """[ids, width]. `weights` are all labels', by id."""
        centre, known = torch.from_numpy(self.centre), np.isin(ids, self.mean_ids)
        means = centre + float(self.radius) * functional.normalize(weights[ids] - weights.mean(0))
        means[np.flatnonzero(known)] = torch.from_numpy(
            self.means[np.searchsorted(self.mean_ids, ids[known])]
        ).float()
        return means

    def noise(self, rows: int) -> Tensor:
        """[rows, width]: how rows may lie around their means."""
        variances, axes = torch.linalg.eigh(torch.from_numpy(self.covariance))
        return torch.randn(rows, len(axes)) @ (axes * variances.clamp(min=0).sqrt()).T

    def with_rows(self, new: Rows, weights: Tensor) -> Self:
        """The rows' weights are in units of evidence."""
        truth = new.truth
        ids, places = np.unique(truth.ids, return_inverse=True)
        masses = new.shares * truth.weights[truth.owners]
        evidence = self.evidence + np.bincount(truth.ids, masses, len(self.rows)).astype(np.float32)
        rows = self.rows + np.bincount(truth.ids, minlength=len(self.rows)).astype(np.float32)
        sums = _scaled(self.means_of(ids, weights), self.evidence[ids])
        sums.index_add_(0, torch.from_numpy(places), _scaled(new.values[truth.owners], masses))
        kept, others = rows[ids] >= MIN_ROWS, ~np.isin(self.mean_ids, ids)
        mean_ids = np.append(self.mean_ids[others], ids[kept])
        means = np.concatenate([self.means[others], _scaled(sums, 1 / evidence[ids])[kept].half().numpy()])
        order = mean_ids.argsort()
        changed = {"evidence": evidence, "rows": rows, "mean_ids": mean_ids[order], "means": means[order]}
        return replace(self._with_residuals(new, weights), **changed)

    def _with_residuals(self, unseen: Rows, weights: Tensor) -> Self:
        """Only rows that no mean has seen show how far a new one lies from it."""
        truth, known = unseen.truth, self.evidence[unseen.truth.ids] > 0
        shares = (unseen.shares * np.minimum(truth.weights[truth.owners], 1))[known]
        residuals = unseen.values[truth.owners[known]] - self.means_of(truth.ids[known], weights)
        residuals = _scaled(residuals, np.sqrt(shares))
        rows = self.covariance_rows + shares.sum()
        covariance = (self.covariance * self.covariance_rows + (residuals.T @ residuals).numpy()) / rows
        return replace(self, covariance=covariance.astype(np.float32), covariance_rows=np.array(rows))

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, stored: bytes) -> Self:
        return cls(**np.load(io.BytesIO(stored)))


def _scaled(rows: Tensor, factors: np.ndarray) -> Tensor:
    return rows * torch.from_numpy(factors).float()[:, None]
