"""Two towers in one model. Each trains its own head, and the logits add up: they make different mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import torch

from shortlist_core.system.progress import note
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.losses import LOSSES, Loss, Targets
from shortlist_trainer.heads.trunks import JoinedTrunk
from shortlist_trainer.runs.stages import CheckpointedStages
from shortlist_trainer.tklr.relabelling import Voter
from shortlist_trainer.towers.base import Encoder

SHARES = (0.5, 0.35, 0.65, 0.2, 0.8)
"""The n-grams' part in the sum."""
CLEAR_GAIN = 0.99
"""Of the log loss: for an unequal share, and for keeping a pretrained tower that was not asked for."""


@dataclass(kw_only=True)
class JoinedStages(CheckpointedStages):
    parts: list[CheckpointedStages]

    @classmethod
    def of(cls, parts: list[CheckpointedStages]) -> Self:
        """The n-grams' stages, then the pretrained tower's."""
        first, second = (part.without_encoder() for part in parts)

        def joined(one: Labelled, other: Labelled) -> Labelled:
            return other._replace(features=torch.cat([one.features, other.features], 1))

        own: dict[str, Any] = {
            "train": joined(first.train, second.train),
            "valid": joined(first.valid, second.valid),
        }
        own |= {
            "run": first.run.within("joined"),
            "encoder": Encoder(*first.encoder.towers, *second.encoder.towers),
        }
        return cls(**{field.name: getattr(second, field.name) for field in fields(second)} | own, parts=parts)

    @cached_property
    def plain(self) -> Targets:
        return self.parts[-1].plain

    def ensemble(self) -> Iterator[Voter]:
        for part in self.parts:
            if not part.start_is_trained:
                yield from part.ensemble()

    def train_classifier(self, targets: Targets, loss: Loss | None = None) -> FlatHead:
        heads = [
            part.calibrate(part.train_classifier(targets, LOSSES["ce"] if part.start_is_trained else loss))
            for part in self.parts
        ]
        if loss is None:
            self.heads = heads
        equal, *others = ((self._loss(head := _summed(heads[0], heads[1], share)), head) for share in SHARES)
        lowest, best = min(others, key=lambda pair: pair[0])
        return best if lowest < CLEAR_GAIN * equal[0] else equal[1]

    def paying(self, joined: FlatHead) -> tuple[CheckpointedStages, FlatHead]:
        """These stages and their head; or one tower's own, if it does as well alone."""
        together = self._loss(joined)
        # The n-grams add next to no time, so any gain keeps them.
        for part, head, gain in zip(self.parts, self.heads, (CLEAR_GAIN, 1), strict=True):
            if together >= gain * head.fit_temperature(*part.valid)[1]:
                note(f"Encoder: {part.encoder.name}, because it does as well on validation as the two joined")
                return part, head
        note(f"Encoder: {self.encoder.name}, because the two do better on validation than either")
        return self, joined

    def _loss(self, head: FlatHead) -> float:
        return head.fit_temperature(*self.valid)[1]


def _summed(first: FlatHead, second: FlatHead, share: float) -> FlatHead:
    weights = torch.cat([share * first.output.weight, (1 - share) * second.output.weight], 1)
    biases = second.output.bias.lerp(first.output.bias, share)
    return type(second).over(JoinedTrunk(first.trunk, second.trunk), weights, biases)
