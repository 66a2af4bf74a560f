"""Fine-tunes one classifier: its optimiser, its epochs and checkpoints, and the choice of its best epoch."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from shortlist_core.errors import InputError
from shortlist_core.system.progress import note, progress_bar
from shortlist_trainer.finetuning.batches import Batches, Pass
from shortlist_trainer.finetuning.recipes import Recipe
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.fitting import rate_factor, weighted
from shortlist_trainer.heads.losses import Loss, Targets
from shortlist_trainer.runs.checkpoints import State, json_of, json_state, nested, part_of
from shortlist_trainer.runs.devices import amp_dtype
from shortlist_trainer.runs.processes import Processes
from shortlist_trainer.runs.run import Run
from shortlist_trainer.towers.base import Encoder

MAX_GRAD_NORM = 1.0
SECONDS_BETWEEN_CHECKPOINTS = 300
"""Within an epoch. The end of each has one too."""


class Classifier(nn.Module):
    def __init__(self, encoder: Encoder, head: FlatHead, loss: Loss, device: torch.device) -> None:
        super().__init__()
        self.encoder, self.head, self.loss, self.device = encoder, head, loss, device
        self.amp_dtype = amp_dtype(device)

    def forward(self, feeds: dict[str, Tensor], targets: Targets) -> Tensor:
        """The sum of the rows' losses. The head and the loss stay in fp32."""
        with torch.autocast(self.device.type, self.amp_dtype) if self.amp_dtype else nullcontext():
            features = self.encoder({name: feed.to(self.device) for name, feed in feeds.items()})
        moved: Any = (None if part is None else part.to(self.device) for part in targets)
        targets = Targets(*moved)
        return weighted(self.head.losses(features.float(), targets, self.loss), targets).sum()

    def start_training(self) -> None:
        """Batch norm keeps its pretrained statistics, so a step is the same however its batch is divided."""
        for module in self.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()


class Learner:
    def __init__(self, model: Classifier, recipe: Recipe, head_adam_eps: float, processes: Processes) -> None:
        """`model` must be on its device."""
        self.model, self.recipe = model, recipe
        model.head.requires_grad_(True)
        for table in model.encoder.vocabulary:
            table.requires_grad_(recipe.trains_vocabulary)
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        parts: dict[nn.Module, dict[str, float]] = {
            model.encoder: {"peak": recipe.learning_rate},
            model.head: {"peak": recipe.head_learning_rate, "eps": head_adam_eps},
        }
        groups = [
            {
                "params": [w for w in part.parameters() if w.requires_grad and (w.ndim > 1) == decays],
                "weight_decay": recipe.weight_decay * decays,  # biases and the scales of norms do not
                **settings,
            }
            for part, settings in parts.items()
            for decays in (True, False)
        ]
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._scaler = torch.amp.GradScaler(model.device.type, enabled=model.amp_dtype == torch.float16)
        self._replica = processes.replicated(model)

    def step(self, passes: list[Pass], targets: Targets, rate_factor: float) -> bool:
        """Whether the gradient was finite. All processes get the same answer."""
        hold_gradients = getattr(self._replica, "no_sync", nullcontext)
        for number, (rows, feeds, weight) in enumerate(passes, 1):
            with hold_gradients() if number < len(passes) else nullcontext():
                self._scaler.scale(weight * self._replica(feeds, targets.take(rows))).backward()
        self._scaler.unscale_(self._optimizer)
        length = nn.utils.clip_grad_norm_(self.weights.values(), MAX_GRAD_NORM)
        for group in self._optimizer.param_groups:
            group["lr"] = rate_factor * group["peak"]
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self.model.head.constrain()
        # In fp16, overflow is how the scaler finds its scale, and it skips those steps.
        return self._scaler.is_enabled() or bool(length.isfinite())

    def copied_weights(self) -> State:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    @torch.no_grad()
    def set_weights(self, weights: State) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def state(self) -> State:
        state = nested("weights", self.weights) | nested("scaler", json_state(self._scaler.state_dict()))
        for number, moments in self._optimizer.state_dict()["state"].items():
            state |= nested(f"moments/{number}", moments)
        return state

    def restore(self, state: State) -> None:
        self.set_weights(part_of(state, "weights"))
        moments = {n: stored for n in range(len(self.weights)) if (stored := part_of(state, f"moments/{n}"))}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        if scaler := json_of(part_of(state, "scaler")):  # empty if the earlier device needed none
            self._scaler.load_state_dict(scaler)


Verdict = dict[str, float]
"""An epoch's figures on the validation rows, with its `temperature` and its `log_loss` at that."""


@dataclass
class History:
    step: int = 0
    epochs: list[Verdict] = field(default_factory=list)

    @property
    def best(self) -> int:
        return min(range(len(self.epochs)), key=lambda epoch: self.epochs[epoch]["log_loss"])


def run_epochs(
    name: str, learner: Learner, batches: Batches, targets: Targets, judge: Callable[[], Verdict], run: Run
) -> History:
    """Leave the model at its best epoch. `name` is that of its checkpoint."""
    if state := run.restored(name):
        learner.restore(state)
    history, best_weights, recipe = (
        History(**json_of(state) if state else {}),
        part_of(state, "best"),
        learner.recipe,
    )
    steps, saved_at = recipe.epochs * batches.per_epoch, time.monotonic()

    def save() -> None:
        nonlocal saved_at
        run.checkpoints.save(
            name, learner.state() | nested("best", best_weights) | json_state(asdict(history))
        )
        saved_at = time.monotonic()

    for epoch in range(len(history.epochs), recipe.epochs):
        end, title = (epoch + 1) * batches.per_epoch, f"{name}, epoch {epoch + 1} of {recipe.epochs}"
        learner.model.start_training()
        with progress_bar(title, end - history.step) as advance:
            for passes in batches.rest_of_epoch(history.step):
                _check(learner.step(passes, targets, rate_factor(history.step, steps)), recipe)
                history.step += 1
                advance(1)
                if history.step < end and time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                    save()
        history.epochs.append(verdict := judge())
        _check(math.isfinite(verdict["log_loss"]), recipe)
        if history.best == epoch:
            best_weights = learner.copied_weights()
        save()
        note(
            f"  top-1 {verdict['top1']:.1%}, top-5 {verdict['top5']:.1%}, log loss {verdict['log_loss']:.3f}"
        )
    learner.set_weights(best_weights)
    learner.model.eval()
    note(f"{name}: kept epoch {history.best + 1}, which has the lowest log loss on validation")
    return history


def _check(finite: bool, recipe: Recipe) -> None:
    if not finite:
        raise InputError(f"fine-tuning diverged at a learning rate of {recipe.learning_rate:g}; lower it")
