"""How a table of embeddings learns: its objectives, its batches and its sparse optimiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.system.jit import compiled
from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.sets import SetHead
from shortlist_trainer.heads.trunks import LENGTH
from shortlist_trainer.towers.base import loss_weights

MIN_STEPS = 300
MAX_ROWS_SEEN = 5_000_000
"""Over all epochs, of which there are at least two."""


def steps(
    title: str, rows: int, batch_size: int, usual: int, epochs: int | None
) -> Iterator[tuple[Tensor, float]]:
    """Each step's rows, and its share of the full rate. The `usual` epochs are fitted to the rows."""
    batches = math.ceil(rows / batch_size)
    epochs = epochs or max(2, min(usual, MAX_ROWS_SEEN // rows), math.ceil(MIN_STEPS / batches))
    with progress_bar(title, epochs * batches) as advance:
        for epoch in range(epochs):
            for step, batch in enumerate(torch.randperm(rows).tensor_split(batches), epoch * batches):
                yield batch, min(1, 2 - 2 * step / (epochs * batches))
                advance(1)


class RowAdagrad:
    """Adagrad with one accumulator per row. A step costs nothing for the rows that it does not touch."""

    def __init__(self, table: Tensor, eps: float = 0.0) -> None:
        """A row takes full steps only for gradients above `eps`."""
        self._table = table.detach().numpy()
        self._squares = np.full(len(table), eps**2, np.float32)
        self._slots = np.full(len(table), -1, np.int64)

    def step(
        self, rate: float, rows: Tensor, sources: Tensor, gradients: Tensor, weights: Tensor | None = None
    ) -> None:
        """Row rows[i] has the gradient weights[i] × gradients[sources[i]]; repeated rows add up."""
        weights = torch.ones(len(rows)) if weights is None else weights
        arrays = (part.detach().contiguous().numpy() for part in (rows.long(), sources, gradients, weights))
        _step(self._table, self._squares, self._slots, np.float32(rate), *arrays)


@compiled
def _step(
    table: np.ndarray,
    squares: np.ndarray,
    slots: np.ndarray,
    rate: np.float32,
    rows: np.ndarray,
    sources: np.ndarray,
    gradients: np.ndarray,
    weights: np.ndarray,
) -> None:
    # Chain the occurrences of each row, so that its gradient is summed in one small buffer.
    earlier = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        earlier[i], slots[row] = slots[row], i
    total = np.empty(table.shape[1], np.float32)
    for row in rows:
        i, slots[row] = slots[row], -1
        if i < 0:
            continue
        total[:] = 0
        while i >= 0:
            gradient, weight = gradients[sources[i]], weights[i]
            for j in range(len(total)):
                total[j] += weight * gradient[j]
            i = earlier[i]
        square = np.float32(0)
        for j in range(len(total)):
            square += total[j] * total[j]
        squares[row] += square / len(total)
        size, target = rate / (np.sqrt(squares[row]) + np.float32(1e-10)), table[row]
        for j in range(len(total)):
            target[j] -= size * total[j]


class Objective(ABC):
    def __init__(self, truth: LabelSets, label_count: int, dimension: int) -> None:
        self.truth, self.labels, weights = truth, torch.from_numpy(truth.ids), loss_weights(truth)
        self.weights = torch.ones(len(truth)) if weights is None else weights

    def head(self) -> FlatHead | None:
        """If its own weights are fit to rank with."""
        return None

    def rows_for(self, batch: Tensor) -> Tensor:
        """The rows to embed for one step."""
        return batch

    @abstractmethod
    def step(self, sums: Tensor, batch: Tensor, decay: float) -> Tensor:
        """The loss's gradient by sums [rows to embed, dimension]. Weights of its own learn meanwhile."""


class PairObjective(Objective):
    """Pull each text toward another of its label, and away from the rest of the batch.

    Both sides share the table and labels have no weights here, so a few rows per label are enough.
    """

    SCALE = 16.0

    def __init__(self, truth: LabelSets, label_count: int, dimension: int) -> None:
        super().__init__(truth, label_count, dimension)
        labels = self.labels
        self._by_label = labels.argsort(stable=True)
        counts = labels.bincount()
        self._counts, self._starts = counts[labels], (counts.cumsum(0) - counts)[labels]
        self._places = self._by_label.argsort() - self._starts

    def rows_for(self, batch: Tensor) -> Tensor:
        """The batch, then for each row a random other one of its label, or itself if there is none."""
        counts = self._counts[batch]
        shifts = 1 + (torch.rand(len(batch)) * (counts - 1)).long()
        return torch.cat(
            [batch, self._by_label[self._starts[batch] + (self._places[batch] + shifts) % counts]]
        )

    def step(self, sums: Tensor, batch: Tensor, decay: float) -> Tensor:
        (texts, partners), labels = functional.normalize(sums).chunk(2), self.labels[batch]
        other_partners = (labels[:, None] == labels).fill_diagonal_(False)
        logits = (self.SCALE * texts @ partners.T).masked_fill_(other_partners, -math.inf)
        loss = (
            functional.cross_entropy(logits, torch.arange(len(batch)), reduction="none") @ self.weights[batch]
        )
        return torch.autograd.grad(loss, sums)[0]


class LabelObjective(Objective):
    """Cross-entropy over the cosines with one learned direction per label."""

    SCALE = 14.0
    RATE = 0.3

    def __init__(self, truth: LabelSets, label_count: int, dimension: int) -> None:
        super().__init__(truth, label_count, dimension)
        self._directions = self.RATE * torch.randn(label_count, dimension)
        self._optimizer, self._all = RowAdagrad(self._directions), torch.arange(len(self._directions))

    def step(self, sums: Tensor, batch: Tensor, decay: float) -> Tensor:
        directions = self._directions.detach().requires_grad_()
        logits = self.SCALE * functional.normalize(sums) @ functional.normalize(directions).T
        loss = functional.cross_entropy(logits, self.labels[batch], reduction="none") @ self.weights[batch]
        of_sums, of_directions = torch.autograd.grad(loss, [sums, directions])
        self._optimizer.step(self.RATE * decay, self._all, self._all, of_directions)
        return of_sums


class SetObjective(Objective):
    """Binary cross-entropy over cosines, plus a softmax of each true label against the wrong ones.

    It scores the labels of the batch and a random draw of the others.
    """

    SCALE = 12.0
    RATE, BIAS_RATE = 0.05, 0.1
    DRAWN = 1_024
    DROPOUT = 0.2
    FIRST_SPREAD = 0.02

    def __init__(self, truth: LabelSets, label_count: int, dimension: int) -> None:
        super().__init__(truth, label_count, dimension)
        self._directions = self.FIRST_SPREAD * torch.randn(label_count, dimension)
        self._shares = self.labels.bincount(minlength=label_count).clamp(min=0.5) / (len(truth) + 1)
        self._biases = self._shares.log().lerp(self._shares.mean().log(), 0.5)[:, None]
        self._optimizers = RowAdagrad(self._directions, 1e-10), RowAdagrad(self._biases, 1.0)

    def step(self, sums: Tensor, batch: Tensor, decay: float) -> Tensor:
        sets, count = self.truth.take(batch), len(self._directions)
        drawn = torch.randint(count, (self.DRAWN,))
        labels, columns = torch.cat([torch.from_numpy(sets.ids), drawn]).unique(return_inverse=True)
        true = torch.from_numpy(sets.owners), columns[: len(sets.ids)]
        # A wrong label stands for all the steps in which it is not scored.
        chances = 1 - (1 - 1 / count) ** self.DRAWN * (1 - self._shares[labels]) ** len(batch)
        directions = self._directions[labels].requires_grad_()
        features, weights = (
            functional.dropout(functional.normalize(sums), self.DROPOUT),
            functional.normalize(directions),
        )
        with torch.no_grad():
            logits = torch.addmm(self._biases[labels].T, features, weights.T, alpha=self.SCALE)
            positive, factors = logits[true], 1 / chances
            gradients = logits.sigmoid().mul_(factors).index_put_(true, positive.sigmoid() - 1)
            wrong = logits.exp_().mul_(factors).index_put_(true, torch.zeros(1))
            total = wrong.sum(1)
            pulls = (total[true[0]].log() - positive).sigmoid()  # one for each true label
            pushes = torch.zeros_like(total).index_add_(0, true[0], pulls) / total.clamp(min=1e-30)
            gradients.addcmul_(wrong, pushes[:, None]).index_put_(true, -pulls, accumulate=True)
            gradients *= self.weights[batch, None]
            upstream = [self.SCALE * gradients @ weights, self.SCALE * gradients.T @ features]
        of_sums, of_directions = torch.autograd.grad([features, weights], [sums, directions], upstream)
        places = torch.arange(len(labels))
        self._optimizers[0].step(self.RATE * decay, labels, places, of_directions)
        self._optimizers[1].step(self.BIAS_RATE * decay, labels, places, gradients.sum(0)[:, None])
        return of_sums

    def head(self) -> FlatHead:
        return SetHead.given(self.SCALE / LENGTH * functional.normalize(self._directions), self._biases[:, 0])


class Bags:
    """All rows' ids and their weights, end to end."""

    def __init__(self, bags: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> None:
        ids, weights = zip(*bags, strict=True)
        self.ids = torch.from_numpy(np.concatenate(ids))
        self.weights = None if weights[0] is None else torch.from_numpy(np.concatenate(weights))
        self._lengths = torch.tensor([len(row) for row in ids])
        self._starts = self._lengths.cumsum(0) - self._lengths

    def take(self, rows: Tensor, dropout: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """These rows' ids and weights, the position in `rows` that owns each, and where each row starts."""
        lengths = self._lengths[rows]
        owners = torch.repeat_interleave(lengths)
        places = torch.arange(len(owners)) + (self._starts[rows] - lengths.cumsum(0) + lengths)[owners]
        kept = torch.rand(len(owners)) >= dropout
        places, owners = places[kept], owners[kept]
        weights = torch.ones(len(places)) if self.weights is None else self.weights[places]
        return self.ids[places].long(), weights, owners, torch.searchsorted(owners, torch.arange(len(rows)))

    def matrix(self, size: int) -> csr_array:
        """[rows, size], with repeated ids added up."""
        ids, starts = self.ids.numpy().copy(), np.append(self._starts, len(self.ids))
        starts = starts.astype(np.int32 if len(ids) < 1 << 31 else np.int64)  # scipy widens the ids to match
        values = np.ones(len(ids), np.float32) if self.weights is None else self.weights.numpy().copy()
        matrix = csr_array((values, ids, starts), shape=(len(self._lengths), size))
        matrix.sum_duplicates()
        return matrix
