import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist import DataError, InputError
from shortlist_core.data.examples import read_examples
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.losses import LOSSES, Targets
from shortlist_trainer.pipeline import planned
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.trees.building import build_tree, read_taxonomy
from shortlist_trainer.trees.growing import tune
from tests.model_fixtures import with_its_rows, write_csv
from tests.random_trees import WIDTH, node_probabilities, tree_heads


@settings(max_examples=40)
@given(tree_heads(), st.sampled_from(list(LOSSES)), st.sampled_from([1, 2, 5, 100]))
def test_the_tree_form_of_each_loss_equals_the_dense_form(head, loss, k):
    head = head.double().requires_grad_()
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(7, WIDTH, generator=generator, dtype=torch.float64)
    positives = torch.rand(7, head.label_count, generator=generator).argsort(1)[:, :k]
    targets = Targets(positives, torch.rand(positives.shape, generator=generator, dtype=torch.float64))
    along_paths = LOSSES[loss].function(*head(features, targets))
    dense = LOSSES[loss].function(head.log_probabilities(features), targets)
    torch.testing.assert_close(along_paths, dense)
    gradients = (torch.autograd.grad(value.sum(), list(head.parameters())) for value in (along_paths, dense))
    torch.testing.assert_close(*gradients)


@settings(max_examples=15)
@given(tree_heads())
def test_a_label_has_the_product_of_its_path(head):
    features = torch.randn(1, WIDTH, generator=torch.Generator().manual_seed(0))
    expected = node_probabilities(head, head.trunk(features)[0].double().numpy())[-1]
    np.testing.assert_allclose(
        head.log_probabilities(features)[0].exp().detach(), expected, rtol=1e-3, atol=1e-30
    )
    assert expected.sum() == pytest.approx(1)


@settings(max_examples=40)
@given(st.integers(2, 300), st.integers(2, 20), st.sampled_from(["clusters", "code"]), st.booleans())
def test_a_built_tree_holds_every_label_once_within_its_arity(labels, arity, method, identical):
    torch.manual_seed(0)
    tree, order = build_tree(torch.ones(labels, 4) if identical else torch.randn(labels, 4), method, arity)
    assert sorted(order) == list(range(labels))
    assert max(counts.max() for counts in tree.child_counts) <= arity
    assert tree.depth <= max(2, math.ceil(math.log(labels, arity) + 1e-9))


def test_clusters_keep_like_labels_together():
    torch.manual_seed(0)
    kinds = torch.arange(400) % 20
    tree, order = build_tree(torch.randn(20, 32)[kinds] + 0.1 * torch.randn(400, 32))
    groups = [kinds[order[tree.parents[-1] == group]] for group in range(tree.sizes[0])]
    assert sum(group.bincount().max() for group in groups) > 300
    assert max(map(len, groups)) <= 25


def test_a_taxonomy_may_be_uneven_and_its_large_groups_are_divided(tmp_path):
    rows = [("lone", "", ""), ("cat", "animal", "pet"), ("dog", "animal", "pet"), ("fox", "animal", "")]
    rows += [(f"plant {number}", "plant", "") for number in range(300)]
    path = write_csv(tmp_path / "taxonomy.csv", [*rows, ("unused", "x", "")], ("label", "kingdom", "kind"))
    labels = [row[0] for row in rows]
    tree, order = build_tree(torch.randn(len(labels), 8), taxonomy=read_taxonomy(path, labels))
    nodes = {labels[label]: [level[place] for level in tree.ancestors] for place, label in enumerate(order)}
    assert nodes["cat"][:2] == nodes["dog"][:2]
    assert nodes["fox"][0] == nodes["cat"][0] and nodes["fox"][1] != nodes["cat"][1]
    assert tree.sizes[0] == 3 and tree.child_counts[-1].max() <= 125


@pytest.mark.parametrize(
    ("rows", "message"),
    [([("a", "x")], "lacks 1 of the data's labels; the first is 'b'"), ([("a", "x"), ("a", "y")], "line 3")],
)
def test_a_faulty_taxonomy_is_named(rows, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_taxonomy(write_csv(tmp_path / "taxonomy.csv", rows, ("label", "group")), ["a", "b"])


@pytest.mark.parametrize(
    "given",
    [
        {"head": "forest"},
        {"tree": "oak"},
        {"arity": 1},
        {"arity": 4, "head": "flat"},
        {"tree": "code", "taxonomy": "t.csv"},
    ],
)
def test_a_bad_tree_setting_is_named(given):
    with pytest.raises(InputError, match=next(iter(given))):
        planned(read_examples(["a", "b"], ["x", "y"]), None, TrainConfig(**given))


@pytest.mark.parametrize("rescore", [True, False])
def test_the_default_epsilon_holds_for_one_label_too(tree_model, rescore):
    model = with_its_rows(tree_model)
    features = model.encoder.embed([model.encoder.prepare(text) for text in list(model.holdout.inputs)])
    head, valid = model.head, Labelled(features, torch.tensor(model.holdout.truth.ids))
    head.rescore, generator = rescore, torch.Generator().manual_seed(0)

    def top1(epsilon):
        head.epsilon = epsilon
        return head.measure(*valid)["top1"]

    for _ in range(10):  # until the best group is often not the first
        for router in head.routers.parameters():
            router.data += 0.6 * router.std() * torch.randn(router.shape, generator=generator)
        if top1(0.5) < (exact := top1(0.0)) - 0.005:
            break
    assert top1(0.5) < exact - 0.005

    tune(head, valid, np.array([exact, 0.0]), rescore)
    assert head.epsilon < 0.5 and top1(head.epsilon) >= exact - 0.005
