"""TkLR's stages with an encoder that is trained too."""

import copy
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from shortlist_core.format.schema import FinetuningRecord, TrainingRecord
from shortlist_core.system.progress import note, silenced, warn
from shortlist_trainer.finetuning.batches import Batches
from shortlist_trainer.finetuning.learner import Classifier, History, Learner, Verdict, run_epochs
from shortlist_trainer.finetuning.recipes import chosen_recipe
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.heads.losses import LOSSES, Targets
from shortlist_trainer.runs.checkpoints import State, json_of, json_state
from shortlist_trainer.runs.devices import amp_dtype, placed
from shortlist_trainer.tklr.ensemble import bags
from shortlist_trainer.tklr.relabelling import Voter, vote
from shortlist_trainer.tklr.stages import Stages
from shortlist_trainer.tklr.states import head_state, restored_head, targets_state
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.towers.embedding import Prepared, labelled, shared_out

MAX_LOADERS = 8
SAMPLE_ROWS = 2_000
"""Enough to learn what is familiar."""
_FROZEN_IS_BETTER = (
    "the frozen encoder has a lower log loss on validation; try another --learning-rate or --epochs"
)


class FineTuner:
    """Every process makes the same calls. A classifier starts from a frozen head, which the leader trains."""

    def __init__(self, stages: Stages, encoder: Encoder, rows: list[Prepared]) -> None:
        self.stages, self.encoder, self.run, (self.train, self.valid) = stages, encoder, stages.run, rows
        self.config, (self.part,) = (config := stages.options), stages.parts
        self.processes, self.device = self.run.processes, self.run.processes.device
        weights = sum(w.numel() for w in set(self.encoder.parameters()) - set(self.encoder.vocabulary))
        self.recipe = recipe = chosen_recipe(config, self.encoder.input, len(self.train.rows), weights)
        self.tunes_bases = bool(config.preset) and stages.relabels
        self.number_format = str(amp_dtype(self.device) or torch.float32).removeprefix("torch.")
        note(
            f"Fine-tuning on {self.processes.count} x {self.device.type} in {self.number_format}: "
            f"{recipe.epochs} epochs in batches of {recipe.batch_size:,}, "
            f"at a learning rate of {recipe.learning_rate:.2g}"
        )

    def ensemble(self) -> Iterator[Voter]:
        """In the paper's preset, each base classifier has an encoder of its own."""
        if not self.tunes_bases:
            yield from self.stages.ensemble()
        for index in range(self.part.plan.m * self.tunes_bases):
            name = f"Stage 1: base classifier {index + 1} of {self.part.plan.m}"
            state = self.run.together(f"{name}, finished", partial(self._base_classifier, name, index))
            self.run.checkpoints.discard(name)
            if self.processes.leads:
                yield Voter(restored_head(state), state["features"])

    def relabel(self, ensemble: Iterable[Voter]) -> Targets:
        if not self.tunes_bases:
            return self.stages.relabel(ensemble)
        plain, k = self.stages.plain, self.config.k

        def voted() -> State:
            voters = list(ensemble)
            return self.processes.from_leader(lambda: targets_state(vote(voters, plain, k)))

        return Targets(**self.run.together("Stage 2: pseudo-labels", voted))

    def classifiers(self, targets: Targets) -> list[FlatHead]:
        """It changes the encoder."""
        (self.start,), loss = self.stages.classifiers(targets), self.config.objective
        model = Classifier(self.encoder, copy.deepcopy(self.start), loss, self.device)
        with placed(model, self.device):
            rows = torch.arange(len(self.train.rows))
            self.history = self._tuned(f"Stage 3: fine-tuning with {loss.name}", 0, model, rows, targets)
            self.run = self.run.after(self.encoder)
            self.tuned_valid = labelled(
                self.run, self.encoder, self.valid, "Embedding validation rows, fine-tuned"
            )
        return [model.head.requires_grad_(False)]

    def frozen(self, all_rows: bool) -> Stages:
        """The leader's stages on the tuned encoder's features: of all training rows, or of a sample."""
        part = self.train
        if not all_rows:
            rows = np.arange(0, len(part.rows), 1 + len(part.rows) // SAMPLE_ROWS)
            part = part._replace(truth=part.truth.take(rows), originals=rows)
        with placed(self.encoder, self.device):
            train = labelled(self.run, self.encoder, part, "Embedding training rows, fine-tuned")
        self.stages.run = self.stages.run.alone()
        tuned = replace(self.part, train=train, valid=self.tuned_valid)
        return replace(self.stages, parts=[tuned], run=self.run.alone())

    def record(self, flat: FlatHead) -> TrainingRecord:
        frozen = self.stages.record(self.start)
        log_losses = [verdict["log_loss"] for verdict in self.history.epochs]
        if self.start.fit_temperature(*self.stages.valid)[1] < min(log_losses):
            warn(_FROZEN_IS_BETTER)
        rows = {frozen.loss: flat.measure(*self.tuned_valid)}
        rows |= {f"{name}, frozen": figures for name, figures in frozen.validation.items()}
        facts = FinetuningRecord(
            **vars(self.recipe),
            base_classifiers="fine-tuned" if self.tunes_bases else "frozen",
            preset=self.config.preset,
            device=self.device.type,
            processes=self.processes.count,
            number_format=self.number_format,
            best_epoch=self.history.best + 1,
            log_loss_by_epoch=log_losses,
        )
        return replace(frozen, validation=rows, finetuning=facts._asdict())

    def _base_classifier(self, name: str, index: int) -> State:
        targets = self.stages.plain

        def started() -> State:
            seed_stage(self.config.seed, 1)
            seen = bags(np.arange(len(self.train.rows)), self.part.plan.m, self.config.alpha)[:, [index]]
            (head,) = self.part.base_classifiers(targets, seen)
            return head_state(head) | {"rows": seen.nonzero()[:, 0]}

        start = self.processes.from_leader(started)
        model = Classifier(copy.deepcopy(self.encoder), restored_head(start), LOSSES["ce"], self.device)
        with placed(model, self.device):
            history = self._tuned(name, 1 + index, model, start["rows"], targets)
            features = shared_out(self.run, model.encoder, self.train.rows, "Embedding training rows")
        model.head.apply_temperature(history.epochs[history.best]["temperature"])
        return head_state(model.head) | {"features": features}

    def _tuned(self, name: str, number: int, model: Classifier, rows: Tensor, targets: Targets) -> History:
        recipe, schedule, seed = self.recipe, self.part.plan.schedule, (self.config.seed, 5, number)
        batches = Batches(
            model.encoder, self.train.rows, rows, recipe.batch_size, seed, self.processes, self._loaders()
        )
        # Under sampling, Adam's ε is sized for the gradient of one row of the batch.
        adam_eps = schedule.adam_eps * (schedule.batch_size / recipe.batch_size) ** self.part.plan.sampled
        model.head.constrain()  # takes the frozen head's temperature out again
        learner = Learner(model, recipe, adam_eps, self.processes)
        return run_epochs(name, learner, batches, targets, partial(self._verdict, model), self.run)

    def _loaders(self) -> int:
        """One process cannot decode images as fast as a GPU learns from them. A CPU has no cores to spare."""
        if self.device.type != "cuda" or self.encoder.input != "image" or sys.platform != "linux":
            return 0
        # Each loader keeps about three batches in shared memory, of which a container may have only 64 MB.
        row_bytes = sum(feed.nbytes for feed in self.encoder.augmented(self.train.rows[:1]).values())
        room = shutil.disk_usage("/dev/shm").total // (4 * row_bytes * self.recipe.batch_size)
        return min(MAX_LOADERS, torch.get_num_threads(), room)

    def _verdict(self, model: Classifier) -> Verdict:
        with silenced():
            features = shared_out(self.run, model.encoder, self.valid.rows, "Embedding validation rows")

        def judged() -> State:
            if not features.isfinite().all():
                return json_state({"log_loss": float("nan")})
            head = copy.deepcopy(model.head).cpu().eval()
            temperature, log_loss = head.fit_temperature(features, labels := self.stages.valid.labels)
            figures = head.measure(features, labels)
            return json_state(figures | {"temperature": temperature, "log_loss": log_loss})

        # The leader decides, since processes on different hardware might disagree in a close call.
        return json_of(self.processes.from_leader(judged))
