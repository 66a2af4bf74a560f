"""Trains one head on fixed features."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from shortlist_core.errors import InputError
from shortlist_trainer.heads import Head
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.losses import Loss, Targets

H = TypeVar("H", bound=Head)

PATIENCE = 0.25
"""The share of the epochs that may pass without a better validation loss."""
WARM_UP = 0.1
AVERAGED_SHARE = 0.1
"""Weights are averaged over about this share of the steps."""


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    adam_eps: float = 1e-8
    """Adam takes full steps only for gradients above this."""


def seed_stage(seed: int, *stage: int) -> None:
    """Each stage has its own stream, so its result does not depend on which others ran."""
    torch.manual_seed(int(np.random.SeedSequence([seed, *stage]).generate_state(1)[0]))


def rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine down to zero."""
    warm_up = max(1.0, WARM_UP * steps)
    return min((step + 1) / warm_up, 0.5 + 0.5 * math.cos(math.pi * step / steps))


def weighted(losses: Tensor, targets: Targets) -> Tensor:
    return losses if targets.weights is None else losses * targets.weights


def fit_head(
    head: H,
    features: Tensor,
    targets: Targets,
    rows: Tensor,
    loss: Loss,
    schedule: Schedule,
    advance: Callable[[int], None],
    valid: Labelled | None = None,
) -> H:
    """Train on `rows`. With `valid`, stop early and keep the best epoch."""
    batches = math.ceil(len(rows) / schedule.batch_size)
    steps = schedule.epochs * batches
    weights = {name: weight for name, weight in head.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(
        weights.values(),
        schedule.learning_rate,
        eps=schedule.adam_eps,
        weight_decay=schedule.weight_decay,
        fused=True,
    )
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
    # Judging the averaged weights keeps a high learning rate's noise from looking like a plateau.
    averaged = copy.deepcopy(head).eval().requires_grad_(False)
    averages = [(averaged.get_parameter(name), weight) for name, weight in weights.items()]
    best, best_loss, best_epoch = averaged, math.inf, 0
    head.train()
    for epoch in range(schedule.epochs):
        for batch in rows[torch.randperm(len(rows))].tensor_split(batches):
            value = weighted(head.losses(features[batch], taken := targets.take(batch), loss), taken).mean()
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            head.constrain()
            rates.step()
            share = max(1 / rates.last_epoch, min(1, 1 / (AVERAGED_SHARE * steps)))
            for average, weight in averages:
                average.lerp_(weight.detach(), share)
        if not value.isfinite():
            raise InputError(f"training diverged at a learning rate of {schedule.learning_rate}; lower it")
        advance(1)
        if valid is None:
            continue
        _, valid_loss = averaged.fit_temperature(*valid)
        if valid_loss < best_loss:
            best, best_loss, best_epoch = copy.deepcopy(averaged), valid_loss, epoch
        elif epoch - best_epoch >= max(2, PATIENCE * schedule.epochs):
            break
    return best
