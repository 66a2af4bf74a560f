"""The top-k SVM's solver: its projection against a general solver, and its objective against Adam's."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from benchmarks.suites.losses.baseline_losses import top_k_hinge
from benchmarks.suites.losses.newton_svm import project, solve
from shortlist_trainer.heads.losses import Targets


@pytest.mark.parametrize("k", [1, 3, 7])
@pytest.mark.parametrize("cost", [0.3, 100.0])
def test_the_projection_is_the_nearest_point_of_the_top_k_simplex(k, cost):
    random = np.random.default_rng(k)
    for wanted in [*random.normal(0.3, [[0.1], [1], [1], [5]], (4, 8)), np.ones(8), -np.ones(8)]:
        best = minimize(
            lambda x, wanted=wanted: ((x - wanted) ** 2).sum() + x.sum() ** 2,
            np.zeros(8),
            method="SLSQP",
            jac=lambda x, wanted=wanted: 2 * (x - wanted + x.sum()),
            bounds=[(0, cost)] * 8,
            constraints={"type": "ineq", "fun": lambda x: np.append(x.sum() / k - x, cost - x.sum())},
            tol=1e-12,
        )
        np.testing.assert_allclose(project(wanted, k, cost), best.x, atol=1e-5)


@pytest.mark.parametrize("k", [1, 3])
def test_it_reaches_the_objective_that_gradient_descent_approaches(k):
    random, labels, cost = np.random.default_rng(0), np.arange(90) % 9, 0.5
    features = (random.normal(size=(9, 6))[labels] + 1.5 * random.normal(size=(90, 6))) / 4
    targets = Targets.plain(torch.from_numpy(labels))

    def objective(weights):
        hinge = top_k_hinge(torch.from_numpy(features) @ weights.T, targets, k=k)
        return weights.square().sum() / 2 + cost * hinge.sum()

    weights = torch.zeros(9, 6, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([weights])
    for step in range(500):
        optimizer.param_groups[0]["lr"] = 0.1 * 0.987**step
        optimizer.zero_grad()
        objective(weights).backward()
        optimizer.step()
    solution = solve(features, labels, 9, k, cost, seed=0, gap=5e-4)
    ours, adams = objective(torch.from_numpy(solution.weights).double()).item(), objective(weights).item()
    assert abs(solution.gap) <= 5e-4
    assert ours <= adams * (1 + 5e-4) and ours == pytest.approx(adams, rel=2e-3)
