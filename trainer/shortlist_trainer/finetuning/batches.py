"""An epoch's batches. Each follows from the seed and its step alone, so a run can resume at any step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.runs.processes import Processes
from shortlist_trainer.towers.base import Encoder

SORTED_BATCHES = 50
"""Rows are sorted by length among this many batches: little padding, and other neighbours in each epoch."""
VALUES_PER_PASS = {"text": 8_192, "image": 32 * 3 * 224 * 224}
"""Tokens or pixel values. A larger batch adds up its gradient over several passes, to bound memory."""
_ORDER, _AUGMENTATION, _DROPOUT = range(3)


class Pass(NamedTuple):
    rows: Tensor
    feeds: dict[str, Tensor]
    weight: float
    """The factor on each row's loss that makes the mean over the processes the mean over the batch."""


def shuffled_batches(rows: Tensor, lengths: Tensor, count: int) -> list[Tensor]:
    """All of `rows` in `count` batches of rows of similar length. lengths: [all rows]."""
    batches = rows[torch.randperm(len(rows))].tensor_split(count)
    grouped: list[Tensor] = []
    for start in range(0, count, SORTED_BATCHES):
        some = batches[start : start + SORTED_BATCHES]
        pool = torch.cat(some)
        grouped += pool[lengths[pool].argsort(stable=True)].tensor_split(len(some))
    return [grouped[position] for position in torch.randperm(count).tolist()]


@dataclass(frozen=True)
class Batches:
    encoder: Encoder
    prepared: Sequence[Any]
    rows: Tensor
    """The positions in `prepared` to train on."""
    batch_size: int
    seed: tuple[int, ...]
    processes: Processes
    loaders: int = 0
    """Child processes that make batches ahead of time."""

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def rest_of_epoch(self, step: int) -> Iterator[list[Pass]]:
        """This process's passes for each step from `step` on, with the random state set for that step."""
        epoch, done = divmod(step, self.per_epoch)
        seed_stage(*self.seed, _ORDER, epoch)
        batches = shuffled_batches(self.rows, self._lengths, self.per_epoch)
        steps: Any = list(enumerate(batches[done:], step))
        forked = {"num_workers": self.loaders, "multiprocessing_context": "fork"} if self.loaders else {}
        loader = DataLoader(steps, batch_size=None, collate_fn=self._passes, **forked)  # type: ignore[arg-type]
        for number, passes in enumerate(loader, step):
            seed_stage(*self.seed, _DROPOUT, number, self.processes.rank)
            yield passes

    @cached_property
    def _lengths(self) -> Tensor:
        return torch.tensor([self.encoder.length(row) for row in self.prepared])

    def _passes(self, step: tuple[int, Tensor]) -> list[Pass]:
        (number, batch), rank, count = step, self.processes.rank, self.processes.count
        seed_stage(*self.seed, _AUGMENTATION, number, rank)
        # A process that is left without a row must still take part in the step.
        local, weight = (batch[rank::count], count / len(batch)) if rank < len(batch) else (batch[:1], 0.0)
        feeds = self.encoder.augmented([self.prepared[row] for row in local.tolist()])
        values_per_row = max(feed[0].numel() for feed in feeds.values())
        size = max(1, VALUES_PER_PASS[self.encoder.input] // values_per_row)
        parts = (slice(start, start + size) for start in range(0, len(local), size))
        return [
            Pass(local[part], {name: feed[part] for name, feed in feeds.items()}, weight) for part in parts
        ]
