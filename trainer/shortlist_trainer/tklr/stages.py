"""TkLR's three stages on the frozen features of one tower or several: base classifiers, pseudo-labels, head.

Each tower has a head of its own, and their logits add up.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from shortlist_core.format.schema import TrainingRecord
from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import fit_head, seed_stage
from shortlist_trainer.heads.losses import LOSSES, Loss, Targets
from shortlist_trainer.heads.sets import SetHead
from shortlist_trainer.heads.trunks import JoinedTrunk
from shortlist_trainer.plan import HeadPlan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.run import Run
from shortlist_trainer.tklr.ensemble import Together, bags
from shortlist_trainer.tklr.relabelling import Voter, hard_negatives, vote
from shortlist_trainer.tklr.states import kept_heads, kept_targets

HARD_NEGATIVES = 20
MIN_LINEAR = 16
"""From so many features, linear base classifiers will do. They only nominate pseudo-labels."""
SHARES = (0.5, 0.35, 0.65, 0.2, 0.8)
"""The first tower's part in the sum of two."""
CLEAR_GAIN = 0.99
"""The ratio of log losses that justifies an unequal share, or a pretrained tower that was not asked for."""
CROSS_ENTROPY = LOSSES["ce"]


@dataclass
class Part:
    """One tower's features."""

    train: Labelled
    valid: Labelled
    label_count: int
    plan: HeadPlan
    start: FlatHead | None = None
    """The head that the tower has learned with its features, if it has."""
    trained: bool = False
    """Whether that one has had all the training that cross-entropy can give it."""

    def new_head(self, rows: Tensor | None = None, linear: bool = False) -> FlatHead:
        if self.start is not None:
            return copy.deepcopy(self.start).requires_grad_(True)
        kind, width = SetHead if self.train.truth.multilabel else FlatHead, self.train.features.shape[1]
        head = kind(
            width,
            self.label_count,
            0 if linear and width >= MIN_LINEAR else self.plan.hidden,
            self.plan.dropout,
        )
        head.start_from(*self.train[:2], torch.arange(len(self.train.labels)) if rows is None else rows)
        return head

    def base_classifiers(self, targets: Targets, seen: Tensor) -> list[FlatHead]:
        """Linear heads, each on its bag of the rows. `seen` is [rows, m]."""
        schedule, features = self.plan.schedule._replace(epochs=self.plan.base_epochs), self.train.features
        rows, m = torch.arange(len(features)), seen.shape[1]
        with progress_bar(
            f"Stage 1: {m} base classifiers", schedule.epochs * m**self.plan.sampled
        ) as advance:
            fit = partial(fit_head, targets=targets, loss=CROSS_ENTROPY, schedule=schedule, advance=advance)
            heads = (self.new_head(rows[bag], linear=True) for bag in seen.T)
            if self.plan.sampled:  # one at a time, since each may take gigabytes
                return [fit(head, features, rows=rows[bag]) for head, bag in zip(heads, seen.T, strict=True)]
            return fit(Together(list(heads)), torch.cat([features, seen], 1), rows=rows).apart()

    def classifier(self, targets: Targets, loss: Loss) -> FlatHead:
        head, rows, schedule = self.new_head(), torch.arange(len(self.train.labels)), self.plan.schedule
        if self.trained and loss == CROSS_ENTROPY:
            return head.requires_grad_(False)
        with progress_bar(f"Stage 3: training with {loss.name}", schedule.epochs) as advance:
            return fit_head(head, self.train.features, targets, rows, loss, schedule, advance, self.valid)


@dataclass
class Stages:
    """Each stage is kept in the run's checkpoints. Under several processes, only the leader computes."""

    parts: list[Part]
    options: TrainConfig
    weights: Tensor | None = None
    """The training rows'."""
    run: Run = field(default_factory=Run)

    @cached_property
    def train(self) -> Labelled:
        return _side_by_side([part.train for part in self.parts])

    @cached_property
    def valid(self) -> Labelled:
        return _side_by_side([part.valid for part in self.parts])

    @property
    def relabels(self) -> bool:
        return self.options.objective.relabels and self.options.k > 1

    @cached_property
    def plain(self) -> Targets:
        """The true labels alone; if the head samples, with each row's hard negatives."""
        last = self.parts[-1]
        targets = Targets.plain(last.train.labels, self.weights)
        if not last.plan.sampled or (last.trained and not self.options.objective.relabels):
            return targets

        def mined() -> Targets:
            seed_stage(self.options.seed, 0)
            count = self.options.k + HARD_NEGATIVES - 1
            return targets._replace(negatives=hard_negatives(last.new_head(), last.train, count))

        return kept_targets(self.run, "Hard negatives", mined)

    def ensemble(self, groups: np.ndarray | None = None) -> Iterator[Voter]:
        """Stage 1. Nothing is trained until the first is drawn. A group's rows are in the same bags."""
        for part in [part for part in self.parts if not part.trained] or self.parts:
            seed_stage(self.options.seed, 1)
            rows = np.arange(len(part.train.labels)) if groups is None else groups
            seen = bags(rows, part.plan.m, self.options.alpha)
            for head, bag in zip(part.base_classifiers(self.plain, seen), seen.T, strict=True):
                yield Voter(head, part.train.features, bag)

    def relabel(self, ensemble: Iterable[Voter]) -> Targets:
        """Stage 2."""
        plain = self.plain  # which all processes must ask for
        if not self.relabels:
            return plain
        return kept_targets(
            self.run, "Stage 2: pseudo-labels", lambda: vote(list(ensemble), plain, self.options.k)
        )

    def classifiers(self, targets: Targets, loss: Loss | None = None) -> list[FlatHead]:
        """Stage 3: each tower's calibrated head. Every loss starts from the same weights and batches."""
        chosen = loss or self.options.objective

        def trained(part: Part) -> FlatHead:
            seed_stage(self.options.seed, 3)
            head = part.classifier(targets, CROSS_ENTROPY if part.trained and self.parts[1:] else chosen)
            head.calibrate(part.valid)
            return head

        return kept_heads(
            self.run, f"Stage 3: training with {chosen.name}", lambda: list(map(trained, self.parts))
        )

    def frozen(self, all_rows: bool) -> Self:
        """The stages on the features that the heads now read, which only fine-tuning changes."""
        return self

    def joined(self, heads: list[FlatHead]) -> FlatHead:
        """The sum of the heads' logits, in the proportion that validation favours."""
        if len(heads) == 1:
            return heads[0]
        equal, *others = ((self._loss(head := _summed(heads[0], heads[1], share)), head) for share in SHARES)
        lowest, best = min(others, key=lambda pair: pair[0])
        return best if lowest < CLEAR_GAIN * equal[0] else equal[1]

    def needed_towers(self, heads: list[FlatHead]) -> slice:
        """Both, or the one that does as well alone. N-grams cost next to no time, so any gain keeps them."""
        together = self._loss(self.joined(heads))
        for place, gain in enumerate((CLEAR_GAIN, 1)):
            if together >= gain * heads[place].fit_temperature(*self.parts[place].valid)[1]:
                return slice(place, place + 1)
        return slice(None)

    def of_towers(self, kept: slice) -> Self:
        stages = replace(self, parts=self.parts[kept], run=self.run.within(f"towers-{kept.start}"))
        vars(stages)["plain"] = self.plain
        return stages

    def record(self, flat: FlatHead) -> TrainingRecord:
        """How the model was trained, and how it does beside cross-entropy."""
        options, loss, plan = self.options, self.options.objective, self.parts[-1].plan
        figures = {loss.name: flat.measure(*self.valid)}
        if loss != CROSS_ENTROPY:
            baseline = self.joined(self.classifiers(self.plain, CROSS_ENTROPY))
            baseline.calibrate(self.valid)
            figures[CROSS_ENTROPY.name] = baseline.measure(*self.valid)
        settings = loss.name, options.k, plan.m, options.alpha, options.seed, len(self.train.labels)
        return TrainingRecord(*settings, *plan.schedule, figures, figures[CROSS_ENTROPY.name])

    def _loss(self, head: FlatHead) -> float:
        return head.fit_temperature(*self.valid)[1]


def _side_by_side(parts: list[Labelled]) -> Labelled:
    """One tower's features are not copied, which would double the memory."""
    features = torch.cat([part.features for part in parts], 1) if parts[1:] else parts[0].features
    return parts[-1]._replace(features=features)


def _summed(first: FlatHead, second: FlatHead, share: float) -> FlatHead:
    weights = torch.cat([share * first.output.weight, (1 - share) * second.output.weight], 1)
    biases = second.output.bias.lerp(first.output.bias, share)
    return type(second).over(JoinedTrunk(first.trunk, second.trunk), weights, biases)


def with_grown_head(record: TrainingRecord, flat: FlatHead, grown: Grown, valid: Labelled) -> TrainingRecord:
    if grown.head is flat:
        return record
    figures = grown.head.measure(*valid.renumbered(grown.new_ids))
    tuned = {record.loss: f"{record.loss}, fine-tuned"} if record.finetuning else {}
    others = {f"{tuned.get(name, name)}, flat": row for name, row in record.validation.items()}
    return replace(record, validation={record.loss: figures} | others)
