"""A history as a bag of its last items' embeddings, by learned recency. The head shares the table."""

import math
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.errors import DataError
from shortlist_core.format.schema import Preprocessing, TowerSettings
from shortlist_core.inputs.histories import HistoryPreprocessor
from shortlist_trainer.dataset.likeness import label_features
from shortlist_trainer.heads import FlatHead, Head
from shortlist_trainer.heads.losses import NOTHING
from shortlist_trainer.heads.trunks import LENGTH
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers.bags.objectives import RowAdagrad, steps
from shortlist_trainer.towers.base import Learned, Tower, lexicon_counts, loss_weights

DIMENSION = 128
"""The last value is not learned: it alone is left of an empty history, and holds the items' popularity."""
MAX_ITEMS = 20
EXCLUDED_ITEMS = 200
"""Validation inside training leaves out this many of a history's last items."""
SCALE, FIRST_SPREAD = 10.0, 0.1
RATE, SLOW_RATE = 0.15, 0.05
"""The learning rates of the embeddings, and of the biases and the recency."""
SHARED_RATE = 0.15
ITEM_DROPOUT, DROPOUT = 0.2, 0.3
DRAWN = 1_024
EPOCHS, BATCH_SIZE = 14, 1_024
ROWS_AT_A_TIME = 1 << 14


class HistoryTower(Tower):
    pretrained, learns = False, True
    recency: Tensor

    def __init__(self, settings: TowerSettings, preprocessor: HistoryPreprocessor) -> None:
        super().__init__(settings, preprocessor)
        self.dimension = settings.dimension
        self.table = nn.Embedding(len(preprocessor.catalog) + 1, self.dimension, padding_idx=0)
        self.register_buffer("recency", torch.arange(1.0, preprocessor.settings.max_items + 1) ** -0.5)
        self.requires_grad_(False)

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        settings = Preprocessing("items", max_items=MAX_ITEMS, repeats=plan.repeats)
        preprocessor = HistoryPreprocessor(settings, examples.catalog)
        return cls(TowerSettings(plan.name, plan.name, dimension=DIMENSION), preprocessor)

    def forward(self, item_ids: Tensor) -> Tensor:
        return functional.normalize((self.table(item_ids) * self.recency[:, None]).sum(1))

    def excluded(self, rows: Sequence[Any]) -> Tensor | None:
        if self.preprocessor.settings.repeats:
            return None
        held = [row.ids[:EXCLUDED_ITEMS] for row in rows]
        excluded = np.full((len(held), max([1, *map(len, held)])), -1)
        for row, ids in zip(excluded, held, strict=True):
            row[: len(ids)] = ids
        return torch.from_numpy(excluded)

    def renumber(self, catalog: Catalog, ids: np.ndarray) -> None:
        cast(HistoryPreprocessor, self.preprocessor).catalog = catalog
        table = torch.zeros(len(catalog) + 1, self.dimension)
        table[ids + 1] = self.table.weight[1:]
        self.table = nn.Embedding.from_pretrained(table, padding_idx=0)

    def place(self, ids: np.ndarray, weights: Tensor) -> None:
        """Give new items the direction of their labels' weights, and a typical length."""
        table = self.table.weight
        lengths = table.norm(dim=1)
        table[ids + 1, :-1] = lengths[lengths > 0].median() * functional.normalize(weights[:, :-1])

    @torch.no_grad()
    def recount(self, head: Head, counts: np.ndarray) -> None:
        """The last value is 0 for every history but the empty one, so its weights hold the popularity."""
        popularity, empty = torch.from_numpy(counts + 0.5).log(), head.trunk(torch.zeros(1, self.dimension))
        head.output.weight[:, -1] = (popularity - popularity.mean() - head.output.bias) / empty[0, -1]

    def lexicon(self, examples: Examples) -> np.ndarray:
        events = np.bincount(examples.targets.ids + 1, minlength=len(examples.catalog) + 1)
        return lexicon_counts(events, np.ones(len(events)))

    def ids(self, row: Any) -> np.ndarray:
        return row.ids[: self.preprocessor.settings.max_items] + 1

    def learn(self, rows: Sequence[Any], examples: Examples, config: TrainConfig) -> Learned:
        histories, truth = cast(Histories, examples.inputs), examples.targets
        spans = np.array_split(np.arange(len(truth)), math.ceil(len(truth) / ROWS_AT_A_TIME))
        biases = self._fit(examples, config, bool(self.preprocessor.settings.repeats))
        weights = SCALE * functional.normalize(self.table.weight[1:])
        centre = torch.zeros(self.dimension).index_fill_(0, torch.tensor(self.dimension - 1), -1e-5)
        head = FlatHead.given(weights / LENGTH, biases, centre)
        head.renormalizes = True
        self.recount(head, truth.counts(len(examples.catalog)) / truth.weights.mean())
        features = [self(torch.from_numpy(histories[span].latest(MAX_ITEMS) + 1)) for span in spans]
        return Learned(torch.cat(features), head)

    def _fit(self, examples: Examples, config: TrainConfig, repeating: bool) -> Tensor:
        """Returns the items' biases."""
        histories, count = cast(Histories, examples.inputs), len(examples.catalog)
        rows = torch.from_numpy(np.flatnonzero(histories.starts < histories.ends))
        if not len(rows):
            raise DataError(f"every history in {examples.source} is empty, so there is no next item to learn")
        following, weights = torch.from_numpy(examples.targets.ids) + 1, loss_weights(examples.targets)
        table, biases = self.table.weight.mul_(FIRST_SPREAD), torch.zeros(count + 1, 1)
        table[:, -1] = 0  # and no gradient ever moves it
        shared = _Shared(examples.catalog)
        if shared.known:  # an item without events is then just what the catalog says of it
            table[following.bincount(minlength=count + 1) == 0] = 0
        parameters = table, biases, self.recency.log()[:, None]
        optimizers = RowAdagrad(table), RowAdagrad(biases, 1.0), RowAdagrad(parameters[2])
        rates = config.learning_rate or RATE, SLOW_RATE, SLOW_RATE
        batch_size = config.batch_size or max(32, min(BATCH_SIZE, len(rows) // 32))
        for batch, decay in steps("Learning item embeddings", len(rows), batch_size, EPOCHS, config.epochs):
            held, true = (
                torch.from_numpy(histories[rows[batch].numpy()].latest(MAX_ITEMS) + 1),
                following[rows[batch]],
            )
            kept = (held > 0) & (torch.rand(held.shape) >= ITEM_DROPOUT)
            kept[:, 0] |= ~kept.any(1)
            drawn = 1 + (torch.arange(count) if count <= DRAWN else torch.randint(count, (DRAWN,)).unique())
            (owners, ages), scored = kept.nonzero().T, torch.cat([true, drawn])
            places = torch.cat([held[kept], scored]), scored, ages
            leaves = [part[at] for part, at in zip(parameters, places, strict=True)]
            shared.add_to(leaves[0], places[0])
            vectors, own_biases, log_recency = (leaf.requires_grad_() for leaf in leaves)
            sums = torch.zeros(len(batch), DIMENSION).index_add(
                0, owners, vectors[: len(ages)] * log_recency.exp()
            )
            # The next item is no wrong answer. Nor are the history's own, which are seldom offered.
            spared = true[:, None] if repeating else torch.cat([true[:, None], held], 1)
            losses = _sampled_softmax(sums, vectors[len(ages) :], own_biases[:, 0], drawn, spared, count)
            gradients = torch.autograd.grad(
                losses.sum() if weights is None else losses @ weights[rows[batch]], leaves
            )
            for optimizer, rate, at, gradient in zip(optimizers, rates, places, gradients, strict=True):
                optimizer.step(rate * decay, at, torch.arange(len(at)), gradient)
            shared.step(decay, gradients[0])
        shared.add_to(table[1:], torch.arange(1, count + 1))
        self.recency.copy_(parameters[2][:, 0].exp())
        return biases[1:, 0]


class _Shared:
    """Embeddings of the catalog's words and attribute values, which add to those of the items."""

    def __init__(self, catalog: Catalog) -> None:
        self._features = label_features(catalog).astype(np.float32)
        self.known = self._features.nnz > 0
        self._table = FIRST_SPREAD * torch.randn(self._features.shape[1], DIMENSION)
        self._table[:, -1] = 0
        self._optimizer = RowAdagrad(self._table)

    def add_to(self, vectors: Tensor, items: Tensor) -> None:
        if self.known:
            distinct, self._places = items.unique(return_inverse=True)
            self._used = self._features[distinct.numpy() - 1]
            vectors += torch.from_numpy(self._used @ self._table.numpy())[self._places]

    def step(self, decay: float, gradients: Tensor) -> None:
        """One step, by the gradients of the last vectors that were added to."""
        if self.known:
            used = self._used.tocoo()
            sums = torch.zeros(used.shape[0], DIMENSION).index_add_(0, self._places, gradients)
            rows, sources, weights = map(torch.from_numpy, (used.col, used.row.astype(np.int64), used.data))
            self._optimizer.step(SHARED_RATE * decay, rows, sources, sums, weights)


def _sampled_softmax(
    sums: Tensor, items: Tensor, biases: Tensor, drawn: Tensor, spared: Tensor, count: int
) -> Tensor:
    """Each row's loss. `items` and `biases` are of the rows' next items, then of the sorted `drawn`."""
    rows, items = len(sums), functional.normalize(items)
    features = functional.normalize(sums) * (torch.rand_like(sums) >= DROPOUT) * (SCALE / (1 - DROPOUT))
    right = (features * items[:rows]).sum(1) + biases[:rows]
    wrong = torch.addmm(
        biases[rows:] + math.log(count / len(drawn)), features, items[rows:].T
    )  # [rows, drawn]
    columns = torch.searchsorted(drawn, spared).clamp(max=len(drawn) - 1)
    among = drawn[columns] == spared
    wrong.data[among.nonzero()[:, 0], columns[among]] = NOTHING
    return functional.softplus(wrong.logsumexp(1) - right)
