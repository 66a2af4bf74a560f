"""Each baseline against a naive form of its definition, for one row at a time."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import entr

from benchmarks.suites.losses import baseline_losses as losses
from shortlist_trainer.heads.losses import Targets, cross_entropy

LABELS = 8
COUNTS = torch.tensor([1, 2, 3, 5, 10, 40, 300, 5000])


def batch(k, spread=3.0, labels=LABELS):
    generator = torch.Generator().manual_seed(k)
    scores = spread * torch.randn(6, labels, generator=generator, dtype=torch.float64)
    positives = torch.rand(6, labels, generator=generator).argsort(1)[:, :k]
    return scores.requires_grad_(), Targets(positives, torch.ones(6, k))


def wrong_margins(s, y):
    return sorted((s[j] - s[y] for j in range(len(s)) if j != y), reverse=True)


def naive_hinge(s, positives, k, margin):
    return max(0 * s[0], sum(margin + a for a in wrong_margins(s, positives[0])[:k]) / k)


def naive_truncated_entropy(s, positives, k, truncated):
    return torch.log(1 + sum(a.exp() for a in wrong_margins(s, positives[0])[k - 1 :]))


def naive_smooth_svm(s, positives, k, margin, tau):
    y, sets = positives[0], list(combinations(range(len(s)), k))
    every = torch.stack([margin * (y not in some) + s[list(some)].mean() for some in sets])
    right = torch.stack([s[list(some)].mean() for some in sets if y in some])
    return tau * ((every / tau).logsumexp(0) - (right / tau).logsumexp(0))


def chances_of_being_right(s, positives, k, scale):
    yes = [1 / (1 + (len(s) - k) / k * torch.exp(-scale * score)) for score in s]
    return [p if j in positives else 1 - p for j, p in enumerate(yes)]


def naive_bce(s, positives, k, scale):
    return -sum(p.log() for p in chances_of_being_right(s, positives, k, scale))


def naive_class_balanced(s, positives, k, counts, beta, scale):
    weights = [1 / sum(beta**i for i in range(n)) for n in counts.tolist()]  # 1 / the effective number
    terms = zip(weights, chances_of_being_right(s, positives, k, scale), strict=True)
    return -sum(w * (1 - p) ** 2 * p.log() for w, p in terms) / np.mean(weights)


@pytest.mark.parametrize("k", [1, 3, LABELS - 1])
@pytest.mark.parametrize(
    ("function", "naive", "setting"),
    [
        (losses.top_k_hinge, naive_hinge, {"margin": 2}),
        (losses.top_k_entropy, naive_truncated_entropy, {"truncated": True}),
        (losses.smooth_top_k_svm, naive_smooth_svm, {"margin": 1, "tau": 1}),
        (losses.smooth_top_k_svm, naive_smooth_svm, {"margin": 0.5, "tau": 0.1}),
        (losses.binary_cross_entropy, naive_bce, {"scale": 0.5}),
        (losses.class_balanced, naive_class_balanced, {"counts": COUNTS, "beta": 0.99, "scale": 0.5}),
    ],
)
def test_value_and_gradient_equal_the_definition(function, naive, setting, k):
    scores, targets = batch(k)
    rows = zip(scores, targets.positives.tolist(), strict=True)
    expected = torch.stack([naive(row, positives, k, **setting) for row, positives in rows])
    actual = function(scores, targets, k=k, **setting)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), scores) for value in (actual, expected)))


@pytest.mark.parametrize("k", [2, 3, 5])
def test_top_k_entropy_is_the_maximum_over_the_top_k_simplex(k):
    scores, targets = batch(k, spread=1.5)
    actual = losses.top_k_entropy(scores, targets, k=k)
    (gradient,) = torch.autograd.grad(actual.sum(), scores)
    for row, y in enumerate(targets.positives[:, 0].tolist()):
        a = np.delete((scores[row] - scores[row, y]).detach().numpy(), y)
        best = minimize(
            lambda p, a=a: -(a @ p + entr(1 - p.sum()) + entr(p).sum()),
            np.full(len(a), 1 / LABELS),
            method="SLSQP",
            bounds=[(1e-6, 1)] * len(a),
            constraints={"type": "ineq", "fun": lambda p: np.append(p.sum() / k - p, 1 - 1e-4 - p.sum())},
            tol=1e-12,
        )
        assert actual[row].item() == pytest.approx(-best.fun, abs=1e-6)
        np.testing.assert_allclose(np.delete(gradient[row].numpy(), y), best.x, atol=1e-4)


def test_at_k_1_the_smooth_losses_are_cross_entropy():
    scores, targets = batch(1)
    for value in (
        losses.top_k_entropy(scores, targets, k=1),
        losses.top_k_entropy(scores, targets, k=1, truncated=True),
        losses.smooth_top_k_svm(scores, targets, k=1, margin=0, tau=1),
    ):
        torch.testing.assert_close(value, cross_entropy(scores, targets))


@pytest.mark.parametrize("baseline", losses.BASELINES.values(), ids=losses.BASELINES)
def test_every_setting_is_finite_at_the_extremes_of_the_heads_scores(baseline):
    extra = {"counts": torch.arange(133)} if baseline.reads_counts else {}
    _, targets = batch(7, labels=133)
    scores = torch.full((6, 133), -16.0)
    for row, winners in enumerate([0, 1, 3, 7, 8, 133]):
        scores[row, :winners] = 16.0
    scores[0, targets.positives[0, 0]] = 16.0
    for setting in baseline.settings:
        value = baseline.loss(7, **setting, **extra).function(scores.requires_grad_(), targets)
        assert value.shape == (6,) and value.dtype == torch.float32
        assert math.isfinite(value.sum().item() + torch.autograd.grad(value.sum(), scores)[0].sum().item())


@pytest.mark.parametrize("baseline", losses.BASELINES.values(), ids=losses.BASELINES)
def test_a_list_of_all_labels_is_refused(baseline):
    extra = {"counts": COUNTS} if baseline.reads_counts else {}
    with pytest.raises(ValueError, match="needs more than 8 labels"):
        baseline.loss(LABELS, **extra).function(*batch(LABELS))
