"""TkLR's three stages on fixed features: base classifiers, pseudo-labels, the final classifier."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from shortlist_core.format.schema import TrainingRecord
from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import H, Schedule, fit_head, seed_stage
from shortlist_trainer.heads.losses import LOSSES, Loss, Targets
from shortlist_trainer.heads.sets import SetHead
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.ensemble import Together, bags
from shortlist_trainer.tklr.relabelling import Voter, hard_negatives, vote
from shortlist_trainer.trees.building import Taxonomy

HIDDEN = 512
BASE_CLASSIFIERS = defaultdict(lambda: 8, image=5)
"""The paper's m, by the kind of input."""
MIN_STEPS = 400
"""A small data set gets more epochs, so that its heads still converge."""
MAX_DENSE_LABELS = 4_096
"""Above this, a step scores only each row's candidates and a random draw of the other labels."""
MIN_LINEAR = 16
"""From so many features, linear base classifiers will do. They only nominate pseudo-labels."""
HARD_NEGATIVES = 20
PLENTY_OF_ROWS = 20_000
"""From here a head underfits, so it gets twice the width and learning rate, and less dropout."""


@dataclass
class Stages:
    train: Labelled
    valid: Labelled
    label_count: int
    config: TrainConfig
    hidden: int = HIDDEN
    max_base_classifiers: int = 8
    taxonomy: Taxonomy | None = None
    weights: Tensor | None = None
    """Of the training rows."""
    described: int = 0
    """How many of them, at the end, are labels' texts."""
    start: FlatHead | None = None
    """The head that the encoder has learned with its features, if it has."""
    start_is_trained: bool = False
    """Whether that one has had all the training that cross-entropy can give it."""

    @property
    def relabels(self) -> bool:
        return self.config.objective.relabels and self.config.k > 1

    @property
    def samples(self) -> bool:
        return self.label_count > MAX_DENSE_LABELS

    @property
    def _roomy(self) -> bool:
        return len(self.train.labels) >= PLENTY_OF_ROWS and self.hidden > 0 and not self.samples

    @property
    def m(self) -> int:
        return self.config.m or max(2, min(self.max_base_classifiers, 400_000 // len(self.train.labels)))

    @cached_property
    def schedule(self) -> Schedule:
        rows, config = len(self.train.labels), self.config
        # A step updates all labels' weights, so with many labels it must also carry many rows.
        batch_size = config.batch_size or max(
            16, min(rows // 32, max(256, rows // 1024, self.label_count // 24))
        )
        epochs = max(2, min(24, 550_000 // rows))
        if self.samples:
            # Most labels are only ever drawn at random, and Adam must not blow up their tiny gradients.
            # An encoder that learned from these rows makes them look easy, so its head takes smaller steps.
            rate, adam_eps = (2e-3, 0.3) if self.hidden else (7e-4, 1.2)
            epochs = config.epochs or min(6, epochs)
            return Schedule(epochs, batch_size, config.learning_rate or rate, 0, adam_eps / batch_size)
        epochs = config.epochs or max(epochs, math.ceil(MIN_STEPS / math.ceil(rows / batch_size)))
        return Schedule(
            epochs, batch_size, config.learning_rate or (4e-3 if self._roomy else 2e-3), weight_decay=0.1
        )

    def new_head(self, rows: Tensor | None = None) -> FlatHead:
        shape = self.train.features.shape[1], self.label_count
        if self.start is not None:
            return copy.deepcopy(self.start)
        kind = SetHead if self.train.truth.multilabel else FlatHead
        head = kind(*shape, 2 * self.hidden, dropout=0.12) if self._roomy else kind(*shape, self.hidden)
        head.start_from(*self.train[:2], torch.arange(len(self.train.labels)) if rows is None else rows)
        return head

    @cached_property
    def plain(self) -> Targets:
        """The true labels alone; if the head samples, with each row's hard negatives."""
        targets = Targets.plain(self.train.labels, self.weights)
        if not self.samples or (self.start_is_trained and not self.config.objective.relabels):
            return targets
        seed_stage(self.config.seed, 0)
        count = self.config.k + HARD_NEGATIVES - 1
        return targets._replace(negatives=hard_negatives(self.new_head(), self.train, count))

    def base_rows(self, index: int) -> Tensor:
        """The random share α of the rows that a base classifier sees. It starts that one's random stream."""
        seed_stage(self.config.seed, 1, index)
        return torch.randperm(len(self.train.labels))[: math.ceil(self.config.alpha * len(self.train.labels))]

    @property
    def base_schedule(self) -> Schedule:
        # They only nominate pseudo-labels, and averaging them makes up for the shorter training.
        affordable = max(1, 1_000_000 // (self.m * len(self.train.labels)))
        return self.schedule._replace(epochs=min(affordable, math.ceil(self.schedule.epochs / 2)))

    def base_classifier(self, index: int, advance: Callable[[int], None] = lambda epochs: None) -> FlatHead:
        targets, rows = self.plain, self.base_rows(index)
        head, features = self.new_head(rows), self.train.features
        return fit_head(head, features, targets, rows, LOSSES["ce"], self.base_schedule, None, advance)

    def ensemble(self) -> Iterator[Voter]:
        """Stage 1. Nothing is trained until the first is drawn, so not for a loss that reads none."""
        _ = self.plain  # mining has a bar of its own
        if not self.samples and not self.start_is_trained and self.train.features.shape[1] >= MIN_LINEAR:
            yield from self.ensemble_together(np.arange(len(self.train.labels)))
            return
        with progress_bar(
            f"Stage 1: {self.m} base classifiers", self.m * self.base_schedule.epochs
        ) as advance:
            heads = [self.base_classifier(index, advance) for index in range(self.m)]
        yield from (Voter(head, self.train.features) for head in heads)

    def ensemble_together(self, groups: np.ndarray) -> list[Voter]:
        """Linear base classifiers. A group's rows are in the same bags."""
        seed_stage(self.config.seed, 1)
        seen, features, schedule = (
            bags(groups, self.m, self.config.alpha),
            self.train.features,
            self.base_schedule,
        )
        linear, rows = replace(self, hidden=0), torch.arange(len(features))
        head = Together([linear.new_head(rows[own]) for own in seen.T])
        with progress_bar(f"Stage 1: {self.m} base classifiers", schedule.epochs) as advance:
            extended = torch.cat([features, seen], 1)
            head = fit_head(head, extended, self.plain, rows, LOSSES["ce"], schedule, None, advance)
        return [Voter(own, features, bag) for own, bag in zip(head.apart(), seen.T, strict=True)]

    def relabel(self, ensemble: Iterable[Voter]) -> Targets:
        """Stage 2."""
        return vote(list(ensemble), self.plain, self.config.k) if self.relabels else self.plain

    def train_classifier(self, targets: Targets, loss: Loss | None = None) -> FlatHead:
        """Stage 3. Every loss starts from the same weights and sees the same batches."""
        loss, rows = loss or self.config.objective, torch.arange(len(self.train.labels))
        if self.start_is_trained and loss == LOSSES["ce"]:
            return self.new_head()
        seed_stage(self.config.seed, 3)
        with progress_bar(f"Stage 3: training with {loss.name}", self.schedule.epochs) as advance:
            head, features = self.new_head(), self.train.features
            return fit_head(head, features, targets, rows, loss, self.schedule, self.valid, advance)

    def calibrate(self, head: H) -> H:
        head.calibrate(self.valid)
        return head

    def record(self, flat: FlatHead, grown: Grown | None = None) -> TrainingRecord:
        """How the model was trained, and how it does beside cross-entropy."""
        config, loss, baseline = self.config, self.config.objective, LOSSES["ce"]
        rows = {loss.name: flat.measure(*self.valid)}
        if loss != baseline:
            rows[baseline.name] = self.calibrate(self.train_classifier(self.plain, baseline)).measure(
                *self.valid
            )
        settings = loss.name, config.k, self.m, config.alpha, config.seed, len(self.train.labels)
        record = TrainingRecord(*settings, *self.schedule, rows, rows[baseline.name])
        return with_grown_head(record, flat, grown, self.valid) if grown else record


def with_grown_head(record: TrainingRecord, flat: FlatHead, grown: Grown, valid: Labelled) -> TrainingRecord:
    if grown.head is flat:
        return record
    own = grown.head.measure(*valid.renumbered(grown.new_ids))
    others = {f"{name}, flat": figures for name, figures in record.validation.items()}
    return replace(record, validation={record.loss: own} | others)
