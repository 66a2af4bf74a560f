"""Trains the heads of the comparison. Each is kept, so a run of the same code carries on where it stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.datasets.features import Features, kept
from benchmarks.harness.models import WORK, code_print, sample
from benchmarks.suites.losses import newton_svm
from benchmarks.suites.losses.baseline_losses import BASELINES, Setting
from benchmarks.suites.losses.c_tran import CTran
from benchmarks.suites.losses.teachers import TEACHERS, Teachers
from shortlist_core.data.examples import Examples, read_examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.evaluation.metrics import row_scores, true_ranks
from shortlist_trainer.dataset.split import split_rows
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.heads.losses import LOSSES, Loss, Targets
from shortlist_trainer.heads.trunks import LENGTH, Trunk
from shortlist_trainer.plan import default_holdout, head_plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.relabelling import pseudo_labels
from shortlist_trainer.tklr.stages import Part, Stages

KS = (3, 5, 7)
SEEDS = 5
NEWTON_SVM, C_TRAN = "newton-top-k-svm", "c-tran"
SETTINGS: dict[str, Sequence[Setting]] = {
    **{name: baseline.settings for name, baseline in BASELINES.items()},
    NEWTON_SVM: tuple({"C": cost} for cost in (0.3, 1, 3, 10, 30)),
}
C_TRAN_EPOCHS = 8
"""An epoch of it costs as much as a whole run of the others."""
BIAS_FEATURE = 0.3
"""A constant beside the SVM's features, which have length 1."""


def merit(ranks: np.ndarray, k: int) -> float:
    """What chooses epochs and settings on validation rows: the mean of top-k accuracy and NDCG@k."""
    scores = row_scores(ranks)
    return float(scores[f"top{k}"].mean() + scores[f"ndcg{k}"].mean()) / 2


def ranks_of(head: FlatHead, rows: Labelled) -> np.ndarray:
    ids = torch.cat([head.top_k(some, max(KS))[1] for some in rows.features.split(256)])
    return true_ranks(ids.numpy(), rows.labels.numpy())


class Outcome(NamedTuple):
    """Ranks are where each row's label stands in its list: from 1, or infinity."""

    epoch: int
    valid_ranks: np.ndarray
    test_ranks: np.ndarray


def figures(outcomes: Sequence[Outcome], metric: str) -> np.ndarray:
    """[outcomes, test rows]: what each row adds to a metric such as "top5" or "ndcg5"."""
    return np.stack([row_scores(outcome.test_ranks)[metric] for outcome in outcomes])


class _JudgedByRanks(FlatHead):
    """The trainer keeps the epoch of least log loss, which a hinge or a sigmoid does not aim at."""

    k: int
    epoch = 0

    def fit_temperature(
        self, features: Tensor, labels: Tensor, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        self.epoch += 1
        return 1.0, -merit(ranks_of(self, Labelled(features, labels)), self.k)


class _JudgedCTran(_JudgedByRanks, CTran):
    pass


@dataclass
class _JudgedPart(Part):
    kind: type[_JudgedByRanks] = _JudgedByRanks
    k: int = 0

    def new_head(self, rows: Tensor | None = None, linear: bool = False) -> FlatHead:
        head = super().new_head(rows, linear)
        with torch.random.fork_rng(devices=[]):  # the batches stay those of `shortlist train`
            judged = self.kind.build(head.settings())
        judged.load_state_dict(judged.state_dict() | head.state_dict())
        judged.k = self.k
        return judged


@dataclass(frozen=True)
class Trial:
    """One split of a data set and one ensemble, which all losses share."""

    data: Features
    source: Path
    """The data set's folder."""
    work: Path = WORK
    config: TrainConfig = field(default_factory=TrainConfig)
    teacher: str = "squared"

    def at(self, **changes: Any) -> Self:
        return replace(self, config=replace(self.config, **changes))

    def over_seeds(self, loss: str, seeds: int = SEEDS) -> list[Outcome]:
        setting = self.best_setting(loss)
        return [self.at(seed=seed).outcome(loss, setting) for seed in range(seeds)]

    def best_setting(self, loss: str) -> Setting:
        """Chosen once per data set, on the validation rows of seed 0."""
        if loss not in SETTINGS:
            return self.best_setting("bce") if loss == C_TRAN else {}
        first, k = self.at(seed=0), self.config.k
        return max(SETTINGS[loss], key=lambda s: merit(first.outcome(loss, s).valid_ranks, k))

    def outcome(self, loss: str, setting: Setting) -> Outcome:
        ensemble = {"m": self._stages.parts[0].plan.m, "alpha": self.config.alpha, "teacher": self.teacher}
        file = self._file(loss, k=self.config.k, **(ensemble if _relabels(loss) else {}), **setting)
        record = kept(file, partial(self._train, loss, setting))
        return Outcome(int(record["epoch"]), record["valid"], record["test"])

    def _file(self, name: str, **values: object) -> Path:
        folder = (
            self.work
            / "comparison"
            / code_print()
            / f"{self.data.name}_{self.data.encoder}_{len(self.data.train.labels)}"
            / f"seed{self.config.seed}"
        )
        return folder / ("_".join([name, *(f"{key}={value}" for key, value in values.items())]) + ".npy")

    def _train(self, name: str, setting: Setting) -> np.ndarray:
        head, epoch = self._svm(setting["C"]) if name == NEWTON_SVM else self._head(name, setting)
        valid, test = (ranks_of(head, rows) for rows in (self._stages.valid, self.data.test))
        fields = [("epoch", "i8"), ("valid", "f8", valid.shape), ("test", "f8", test.shape)]
        return np.array((epoch, valid, test), fields)

    def _head(self, name: str, setting: Setting) -> tuple[FlatHead, int]:
        part = cast(_JudgedPart, self._stages.parts[0])
        targets = self._relabelled() if _relabels(name) else self._stages.plain
        if name == C_TRAN:
            schedule = part.plan.schedule._replace(epochs=self.config.epochs or C_TRAN_EPOCHS)
            part, name = replace(part, plan=part.plan._replace(schedule=schedule), kind=_JudgedCTran), "bce"
        loss = self._loss(name, setting, targets)
        seed_stage(self.config.seed, 3)
        head = cast(_JudgedByRanks, part.classifier(targets, loss))
        return head, head.epoch

    def _svm(self, cost: float) -> tuple[FlatHead, int]:
        features, labels, _ = self._stages.train
        (trunk := Trunk(features.shape[1], hidden=0).eval()).standardise_like(features)
        values = functional.pad(trunk(features) / LENGTH, (0, 1), value=BIAS_FEATURE).numpy()
        shape = self.data.label_count, self.config.k
        solution = newton_svm.solve(values, labels.numpy(), *shape, cost, self.config.seed)
        weights = torch.from_numpy(solution.weights)
        return FlatHead.over(trunk, weights[:, :-1] / LENGTH, BIAS_FEATURE * weights[:, -1]), solution.epochs

    def _relabelled(self) -> Targets:
        probabilities = TEACHERS[self.teacher](Teachers(self._stages, self._examples, self._file))
        return pseudo_labels(probabilities, self._stages.train.labels, self.config.k)

    def _loss(self, name: str, setting: Setting, targets: Targets) -> Loss:
        if name not in BASELINES:
            return LOSSES[name]
        if BASELINES[name].reads_counts:
            positives = targets.positives
            setting = {**setting, "counts": positives.flatten().bincount(minlength=self.data.label_count)}
        return BASELINES[name].loss(self.config.k, **setting)

    def _examples(self) -> Examples:
        """The training rows, in the order of their features."""
        examples, rows = read_examples(self.source / "train.parquet"), len(self.data.train.labels)
        if rows < len(examples):
            examples = sample(self.source.parent, self.source.name, rows, "train")
        return examples.take(list(self._parts[0]))

    @cached_property
    def _parts(self) -> Sequence[Any]:
        labels = self.data.train.labels
        return split_rows(LabelSets.one_each(labels.numpy()), default_holdout(len(labels)), self.config.seed)

    @cached_property
    def _stages(self) -> Stages:
        features, labels, _ = self.data.train
        train, valid = (Labelled(features[rows], labels[rows]) for rows in self._parts)
        plan = head_plan(self.config, len(train.labels), self.data.label_count, True, self.data.kind)
        stages = Stages(
            [_JudgedPart(train, valid, self.data.label_count, plan, k=self.config.k)], self.config
        )
        if plan.sampled or self.data.label_count <= max(KS):
            raise SystemExit(
                f"{self.data.name} has {self.data.label_count:,} labels; the comparison needs more than "
                f"{max(KS)}, and few enough that every step scores them all"
            )
        return stages


def _relabels(loss: str) -> bool:
    if loss in (NEWTON_SVM, C_TRAN):
        return loss == C_TRAN
    return (BASELINES[loss] if loss in BASELINES else LOSSES[loss]).relabels
