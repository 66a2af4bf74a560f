"""The path for large label sets: mined and sampled negatives, and the automatic tree."""

import numpy as np
import pytest
import torch

import shortlist
from shortlist import Ranker
from shortlist_core.format.manifest import Manifest
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import fit_temperature, summarised
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.heads.partial import chosen_outputs
from shortlist_trainer.tklr.relabelling import hard_negatives
from shortlist_trainer.trees.building import one_level_tree

LABELS = 5_200


def items(per_label, seed):
    """Labels come in families, as products do."""
    shared = np.random.default_rng(0)
    centres = shared.normal(size=(60, 32))[np.arange(LABELS) % 60] + 0.6 * shared.normal(size=(LABELS, 32))
    labels = np.arange(LABELS).repeat(per_label)
    noise = 0.45 * np.random.default_rng(seed).normal(size=(len(labels), 32))
    return (centres[labels] + noise).astype(np.float32), labels


def test_chosen_outputs_equal_the_dense_layer_in_value_and_gradient():
    torch.manual_seed(0)
    layer, inputs, ids = (
        torch.nn.Linear(9, 30),
        torch.randn(12, 9, requires_grad=True),
        torch.randint(30, (12, 8)),
    )
    chosen, dense = chosen_outputs(layer, inputs, ids), layer(inputs).gather(1, ids)
    torch.testing.assert_close(chosen, dense)
    sources = [inputs, *layer.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(value.square().sum(), sources) for value in (chosen, dense))
    )


def test_sampled_negatives_estimate_the_full_sum_without_bias():
    torch.manual_seed(0)
    head, features = FlatHead(8, 2_000, hidden=0).eval().requires_grad_(False), torch.randn(4, 8)
    head.output.weight.mul_(0.3)
    logits = head.logits(features)
    named = logits.topk(40).indices
    targets = Targets.plain(named[:, 0])._replace(negatives=named[:, 1:])
    sums = torch.stack([head(features, targets)[0].exp().sum(1) for _ in range(200)])
    torch.testing.assert_close(sums.mean(0), logits.exp().sum(1), rtol=0.02, atol=0)


def test_a_summary_of_many_logits_gives_their_temperature():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(1_000, 6_000, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(*summarised(2 * logits, labels))[0] == pytest.approx(2, rel=0.05)


def test_mining_finds_the_best_wrong_labels():
    torch.manual_seed(0)
    features, labels = map(torch.from_numpy, items(1, seed=1))
    head = FlatHead(32, LABELS, hidden=0)
    head.start_from(features, labels, torch.arange(LABELS))
    candidates = hard_negatives(head, Labelled(features[:300], labels[:300]), 10)
    rivals = head.logits(features[:300]).scatter(1, labels[:300, None], -99).argmax(1, keepdim=True)
    assert (candidates != labels[:300, None]).all()
    assert all(len(set(row)) == 10 for row in candidates.tolist())
    assert (candidates == rivals).any(1).float().mean() > 0.95


def test_labels_that_are_clustered_in_two_steps_still_hang_under_one_level(monkeypatch):
    monkeypatch.setattr("shortlist_trainer.trees.building.HUGE_TREE_LABELS", 1_000)
    tree, order = one_level_tree(torch.randn(3_000, 8, generator=torch.Generator().manual_seed(0)), True)
    assert tree.depth == 2 and sorted(order) == list(range(3_000))
    assert 30 <= tree.sizes[0] <= 40 and tree.child_counts[-1].max() <= 125


@pytest.mark.parametrize("linear", [False, True])
def test_many_labels_get_all_three_stages_and_a_tree_as_good_as_flat_scoring(
    linear, tmp_path, capsys, monkeypatch
):
    if linear:
        monkeypatch.setattr("shortlist_trainer.plan.MIN_LABELS_FOR_LINEAR_ROUTERS", LABELS)
    vectors, labels = items(3, seed=1)
    shortlist.train(vectors, labels.tolist(), out=tmp_path / "model", m=2, epochs=1)
    log = capsys.readouterr().err
    assert all(step in log for step in ("sampled negatives", "Stage 1", "Stage 2", "Stage 3", "Head: tree"))
    head = Manifest.read(tmp_path / "model").head
    assert head.epsilon > 0 and (head.routing_width == 0) == linear
    vectors, labels = (part[::5] for part in items(1, seed=2))
    top5 = {}
    for engine in ("compiled", "flat"):
        rankings = Ranker.load(tmp_path / "model", engine=engine).rank_many(vectors)
        top5[engine] = np.mean([str(label) in r.labels for label, r in zip(labels, rankings, strict=True)])
    assert top5["flat"] > 0.9 and top5["compiled"] > top5["flat"] - 0.02
