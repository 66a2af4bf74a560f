"""Grows a label tree over a trained flat head, and chooses its form and default ε on validation rows."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.evaluation.metrics import DEPTH
from shortlist_core.request.options import DEFAULT_K
from shortlist_core.system.progress import note, progress_bar
from shortlist_trainer.heads import FlatHead, Head, TreeHead
from shortlist_trainer.heads.allowance import allowance
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import Schedule, fit_head, seed_stage
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.heads.sets import SetTreeHead
from shortlist_trainer.heads.shape import Tree
from shortlist_trainer.heads.tree import search_rows
from shortlist_trainer.plan import Plan
from shortlist_trainer.trees.building import Taxonomy, build_tree, one_level_tree
from shortlist_trainer.trees.rescoring import calibrate_rescoring, choose_oversampling

MAX_OPENED_SHARE = 0.5
ROUTING_WIDTH = 512
ROUTER_WEIGHTS = 1 << 24
"""A tree with very many inner nodes gets a narrower routing layer, to stay near this size."""
EPSILONS = [float(f"{2 ** (-halves / 2):.2g}") for halves in range(2, 31)]
"""From 0.5 down to 0.00003."""


class Growing(NamedTuple):
    """What a head is grown from, beside the flat one."""

    train: Labelled
    valid: Labelled
    targets: Targets
    plan: Plan
    taxonomy: Taxonomy | None
    described: int
    """How many of the training rows, at the end, are labels' texts."""


def grow_tree(flat: FlatHead, growing: Growing) -> Grown:
    """The tuned tree; or `flat`, if a tree was not asked for and would save little."""
    config, (required, linear, huge), targets = growing.plan.options, growing.plan.tree, growing.targets
    lists = {k: flat.placings(growing.valid, k) for k in tuned_ks(flat)}
    goal = np.array([_accuracy(placings.ranks, placings.truth, k) for k, placings in lists.items()])
    seed_stage(config.seed, 4)
    if linear:
        tree, order = one_level_tree(flat.output.weight.detach(), huge)
    else:
        tree, order = build_tree(
            flat.output.weight, config.tree or "clusters", config.arity, growing.taxonomy
        )
    note(f"Label tree: levels of {', '.join(f'{size:,}' for size in tree.sizes)} nodes")
    new_ids = torch.from_numpy(np.argsort(order))
    valid = growing.valid.renumbered(new_ids.numpy())
    targets = targets._replace(positives=new_ids[targets.positives], negatives=None)
    kind = SetTreeHead if flat.multilabel else TreeHead
    untrained, rescore = kind.over(flat, tree, order, 0 if linear else _routing_width(tree)), config.rescore
    if flat.multilabel or flat.renormalizes:  # the two forms cannot share their weights, so none is tried
        untrained.rescore = rescore = rescore is not False
        untrained.output.requires_grad_(not rescore)
    head = _trained_routers(untrained, growing._replace(targets=targets, valid=valid))
    setting, figure = (
        tune(head, valid, goal, rescore, huge),
        "precision at {}" if flat.multilabel else "top-{}",
    )
    inner = 1 + sum(tree.sizes[:-1])
    facts = (
        f"{'with' if setting.rescore else 'without'} rescoring at ε = {setting.epsilon:g}, a search opens "
        f"{setting.nodes_opened:.1f} of {inner:,} nodes"
    )
    if growing.plan.solver != "ridge":  # whose validation rows are made up
        facts += (
            f". Its {' / '.join(map(figure.format, lists))} on validation is "
            f"{setting.accuracy[0]:.1%} / {setting.accuracy[1]:.1%}, and flat {goal[0]:.1%} / {goal[1]:.1%}"
        )
    if not required and setting.nodes_opened > MAX_OPENED_SHARE * inner:
        note(f"Head: flat, because a tree would save little: {facts}")
        return Grown.unchanged(flat)
    note(f"Head: tree; {facts}")
    return Grown(head, order)


def _routing_width(tree: Tree) -> int:
    return max(64, min(ROUTING_WIDTH, ROUTER_WEIGHTS // sum(tree.sizes[:-1]) // 32 * 32))


def _trained_routers(head: TreeHead, growing: Growing) -> TreeHead:
    (train, valid, targets, plan, *_), rows = growing, len(growing.train.labels)
    config, flat = plan.options, plan.towers[-1].head.schedule
    if plan.tree.linear_routers and plan.tree.huge:
        rows -= growing.described  # such routers start at their labels' texts, and a row costs them much
    batch_size = config.batch_size or min(flat.batch_size, max(256, rows // 1024))
    rate = 3e-3 if head.routing else 1e-3  # linear routers start close to their goal
    schedule, loss = Schedule(flat.epochs, batch_size, rate, flat.weight_decay), config.objective
    with progress_bar(f"Stage 3: routers with {loss.name}", schedule.epochs) as advance:
        head = fit_head(head, train.features, targets, torch.arange(rows), loss, schedule, advance, valid)
    head.calibrate(valid)
    return head


class Setting(NamedTuple):
    rescore: bool
    epsilon: float
    accuracy: np.ndarray  # at each of `tuned_ks`
    nodes_opened: float


def tuned_ks(head: Head) -> tuple[int, int]:
    """A search for one label opens the fewest nodes, so ε must suit it too. Next items come in tens."""
    return 1, DEPTH if head.renormalizes else DEFAULT_K


def _accuracy(ranks: np.ndarray, truth: LabelSets, k: int) -> float:
    """Top-k accuracy, or for label sets precision at k."""
    return np.count_nonzero(ranks <= k) / (len(truth) * k**truth.multilabel)


@torch.no_grad()
def tune(
    head: TreeHead, valid: Labelled, goal: np.ndarray, rescore: bool | None, huge: bool = False
) -> Setting:
    """Give `head` the setting that opens the fewest nodes and is within the budget of flat scoring.

    A tree that may not rescore is held to its own exact search, where that is below flat scoring.
    """
    exact_tree, values = head.search_tree(int8=False), head.trunk(valid.features)
    if rescore is not False:
        choose_oversampling(head, values)
    budget, ks = np.array([allowance(accuracy, len(values)) for accuracy in goal]), tuned_ks(head)
    if huge:  # the last half point lies past the node budget
        budget = np.maximum(budget, 0.01 * np.minimum(1, 2 * goal))

    @cache
    def searched(form: bool, epsilon: float, k: int) -> tuple[float, float]:
        settings = replace(head.settings(), rescore=form, epsilon=epsilon)
        tree = head.ranking_tree() if form else exact_tree
        found = search_rows(tree, values, min(k, head.label_count), settings, valid.excluded)
        ranks = valid.truth.ranks_in(found.ids.numpy())
        return _accuracy(ranks, valid.truth, k), found.opened.double().mean().item()

    def measured(form: bool, epsilon: float) -> Setting:
        accuracy, opened = np.transpose([searched(form, epsilon, k) for k in ks])
        return Setting(form, epsilon, accuracy, opened[-1])

    def fastest(form: bool, target: np.ndarray) -> Setting:
        lowest = dict(zip(ks, target - budget - 1e-9, strict=True))
        suited = (e for e in EPSILONS if all(searched(form, e, k)[0] >= lowest[k] for k in ks))
        return measured(form, next(suited, 0.0))

    settings = []
    if rescore is not True:
        exact = measured(False, 0.0).accuracy
        if rescore is False or (exact >= goal - budget).all():
            settings.append(fastest(False, goal if rescore is None else np.minimum(exact, goal)))
    if rescore is not False:
        settings.append(fastest(True, goal))
    best = min(settings, key=lambda setting: setting.nodes_opened)
    head.rescore, head.epsilon = best.rescore, best.epsilon
    if best.rescore:
        calibrate_rescoring(head, valid)
    else:
        head.oversampling = 0
    return best
