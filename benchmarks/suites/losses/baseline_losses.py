"""The losses that the TkLR paper compares with, for a flat head that scores every label."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shortlist_trainer.heads.losses import NOTHING, Loss, Targets

Setting = Mapping[str, Any]
FOCUS = 2
"""The focal exponent γ of the class-balanced loss."""


def _rivals(scores: Tensor, targets: Targets, k: int) -> Tensor:
    """a_j = s_j − s_y for the wrong labels, and log 0 in the true label's column. [rows, labels]"""
    if k >= scores.shape[1]:
        raise ValueError(f"a top-{k} loss needs more than {k} labels, not {scores.shape[1]}")
    true = targets.positives[:, :1]
    return (scores - scores.gather(1, true)).scatter(1, true, NOTHING)


def top_k_hinge(scores: Tensor, targets: Targets, *, k: int, margin: float = 1.0) -> Tensor:
    """max(0, margin + the mean of the k largest a_j). Lapin, Hein and Schiele, 2015."""
    return (margin + _rivals(scores, targets, k).topk(k).values.mean(1)).relu()


def top_k_entropy(scores: Tensor, targets: Targets, *, k: int, truncated: bool = False) -> Tensor:
    """Lapin, Hein and Schiele, 2016, in either of their forms. Both are cross-entropy at k = 1.

    Truncated: cross-entropy without the k − 1 best wrong labels. Otherwise their maximum over the top-k
    simplex, which comes to softplus(max_q ⟨a, q⟩ + entropy(q)) over distributions with every q_j ≤ 1/k.
    """
    rivals = _rivals(scores, targets, k)
    best, columns = rivals.topk(k)
    rest = rivals.scatter(1, columns[:, :-1], NOTHING).logsumexp(1, keepdim=True)
    if truncated:
        return functional.softplus(rest[:, 0])
    # Column u: the u best labels sit at the cap, and the others share what is left as a softmax.
    left = 1 - torch.arange(k, dtype=scores.dtype, device=scores.device) / k
    others = torch.cat([rest, best[:, :-1].flip(1)], 1).logcumsumexp(1).flip(1)  # [rows, k]
    values = (best.cumsum(1) - best) / k + (1 - left) * math.log(k) + left * (others - left.log())
    # The fewest at the cap that keep the others below it; k − 1 always do.
    too_few = (left * (best - others).exp() > 1 / k)[:, :-1].sum(1, keepdim=True)
    return functional.softplus(values.gather(1, too_few)[:, 0])


def smooth_top_k_svm(
    scores: Tensor, targets: Targets, *, k: int, margin: float = 1.0, tau: float = 1.0
) -> Tensor:
    """τ log(1 + e^(margin/τ) σ_k / σ_(k−1)). Berrada, Zisserman and Kumar, 2018.

    σ_n sums, over all sets of n wrong labels, the product of their e^(a_j/kτ).
    """
    # Centred on the largest product, and in doubles, the sums stay in range without logarithms.
    exponents = _rivals(scores, targets, k).double() / (k * tau)
    centre = exponents.detach().topk(k).values.mean(1, keepdim=True)
    factors = (exponents - centre).exp()
    sums = [torch.ones_like(factors)]  # sums[n][:, j] is σ_n of the labels up to j + n − 1
    for n in range(k):
        width = factors.shape[1] - n
        sums.append((factors[:, n:] * sums[-1][:, :width]).cumsum(1))
    log_ratio = (sums[k][:, -1] / sums[k - 1][:, -1]).log() + centre[:, 0]
    return tau * functional.softplus(margin / tau + log_ratio).to(scores.dtype)


def _binary_losses(scores: Tensor, targets: Targets, k: int, scale: float) -> Tensor:
    """[rows, labels]. The head's biases start at 0 and move slowly, so the prior odds are added here."""
    labels = scores.shape[1]
    if k >= labels:
        raise ValueError(f"relabelling with {k} positives needs more than {k} labels, not {labels}")
    wanted = torch.zeros_like(scores).scatter(1, targets.positives, 1.0)
    logits = scale * scores + math.log(k / (labels - k))
    return functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def binary_cross_entropy(scores: Tensor, targets: Targets, *, k: int, scale: float = 1.0) -> Tensor:
    """One yes-or-no question per label; the true label and the pseudo-labels are all a yes."""
    return _binary_losses(scores, targets, k, scale).sum(1)


def class_balanced(
    scores: Tensor, targets: Targets, *, k: int, counts: Tensor, beta: float = 0.9, scale: float = 1.0
) -> Tensor:
    """Focal binary cross-entropy, weighted by (1 − β) / (1 − β^n) for a label with n positives.

    Huang et al., 2021. counts: [labels]. The weights are scaled to a mean of 1.
    """
    losses = _binary_losses(scores, targets, k, scale)
    weights = (1 - beta) / (1 - beta ** counts.clamp(min=1).to(scores))
    return (weights / weights.mean() * (1 - (-losses).exp()) ** FOCUS * losses).sum(1)


@dataclass(frozen=True)
class Baseline:
    name: str
    function: Callable[..., Tensor]
    settings: tuple[Setting, ...]
    """What the search on validation rows tries."""
    relabels: bool = False
    reads_counts: bool = False

    def loss(self, k: int, **setting: Any) -> Loss:
        return Loss(self.name, partial(self.function, k=k, **setting), self.relabels)


BASELINES = {
    baseline.name: baseline
    for baseline in (
        Baseline("top-k-hinge", top_k_hinge, ({"margin": 1}, {"margin": 4}, {"margin": 8})),
        Baseline("top-k-entropy", top_k_entropy, ({"truncated": False}, {"truncated": True})),
        Baseline(
            "smooth-top-k-svm",
            smooth_top_k_svm,
            ({"margin": 1, "tau": 1}, {"margin": 1, "tau": 0.2}, {"margin": 0.2, "tau": 0.2}),
        ),
        Baseline("bce", binary_cross_entropy, ({"scale": 1}, {"scale": 2}), relabels=True),
        Baseline(
            "class-balanced-bce",
            class_balanced,
            ({"beta": 0.9}, {"beta": 0.999}),
            relabels=True,
            reads_counts=True,
        ),
    )
}
