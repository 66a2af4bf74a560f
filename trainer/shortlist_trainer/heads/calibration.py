"""Temperature scaling for a softmax, and Platt scaling for sigmoids."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit
from torch import Tensor

TEMPERATURES = (0.1, 10.0)
HEAD_COLUMNS = 128
TAIL_COLUMNS = 512


def best_temperature(loss_at: Callable[[float], float], tolerance: float = 0.005) -> tuple[float, float]:
    """The temperature of the lowest loss, to a relative tolerance, and that loss."""
    bounds, options = tuple(map(math.log, TEMPERATURES)), {"xatol": tolerance}
    found = minimize_scalar(lambda log: loss_at(math.exp(log)), bounds=bounds, options=options)
    return math.exp(found.x), float(found.fun)


def fit_temperature(logits: Tensor, labels: Tensor, log_counts: Tensor | None = None) -> tuple[float, float]:
    """Column j of a row stands for e^log_counts[j] labels."""
    # One imagined mistake among the rows: a small, faultless sample must not yield certainty.
    smoothing = 1 / (len(labels) + 2)
    target = logits.gather(1, labels[:, None])[:, 0].lerp(logits.mean(1), smoothing)
    offsets = 0.0 if log_counts is None else log_counts
    return best_temperature(lambda t: ((logits / t + offsets).logsumexp(1) - target / t).mean().item())


def summarised(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of `fit_temperature`, with many labels cut to the true one, the best and a sample."""
    if logits.shape[1] <= 2 * TAIL_COLUMNS:
        return logits, labels, torch.zeros_like(logits)
    stride = logits.shape[1] // TAIL_COLUMNS
    best, tail = logits.topk(HEAD_COLUMNS).values, logits[:, ::stride]
    kept = torch.cat([logits.gather(1, labels[:, None]), best, tail], 1)
    log_counts = torch.zeros_like(kept)
    log_counts[:, 0] = -math.inf  # the true label is counted among the best or in the tail
    log_counts[:, -tail.shape[1] :] = torch.where(tail < best[:, -1:], math.log(stride), -math.inf)
    return kept, torch.zeros_like(labels), log_counts


class Platt(NamedTuple):
    """probability = sigmoid(scale × logit + shift)"""

    scale: float
    shift: float
    loss: float
    """Summed over the logits."""


def fit_platt(logits: Tensor, hits: Tensor, mistakes: float = 1) -> Platt:
    """With Platt's imagined mistake on each side, so that a small, faultless sample yields no certainty."""
    values, true = logits.double().numpy(), hits.sum().item()
    goals = np.where(
        hits.numpy() > 0, 1 - mistakes / (true + 2 * mistakes), mistakes / (len(hits) - true + 2 * mistakes)
    )

    def loss_at(point: np.ndarray) -> tuple[float, np.ndarray]:
        moved = point[0] * values + point[1]
        errors = expit(moved) - goals
        return np.logaddexp(0, moved).sum() - goals @ moved, np.array([errors @ values, errors.sum()])

    found = minimize(loss_at, [1.0, 0.0], jac=True, bounds=[TEMPERATURES, (-50, 50)], options={"ftol": 1e-7})
    return Platt(float(found.x[0]), float(found.x[1]), float(found.fun))
