import numpy as np
import pytest
from scipy.special import log_softmax

from benchmarks.suites.decoding.filter_tree import FilterTree
from benchmarks.suites.decoding.published_searches import beam, epsilon_approximate, greedy, uniform_cost
from shortlist_core.format.compiled import Layer, SearchTree
from shortlist_trainer.heads.shape import Tree

DIMENSION = 6


def binary_tree(depth):
    return Tree([np.full(2**level, 2) for level in range(depth)])


def uneven_tree(random):
    counts = [random.integers(1, 6, 1)]
    for _ in range(random.integers(1, 4)):
        counts.append(random.integers(1, 5, counts[-1].sum()))
    return Tree(counts)


def weighted(tree, weights, biases):
    """weights: [nodes, DIMENSION]. The routers read relu(features)."""
    inner = len(biases) - tree.sizes[-1]
    parts = (
        (np.eye(DIMENSION), np.zeros(DIMENSION)),
        (weights[:inner], biases[:inner]),
        (weights[inner:], biases[inner:]),
    )
    layers = (Layer.pack(w.astype(np.float32), b.astype(np.float32), int8=False) for w, b in parts)
    return SearchTree.of(tree.child_counts, *layers)


def fixed(tree, probabilities):
    """Whatever the features, the nodes below the root have these chances given their parents."""
    biases = np.log(np.maximum([1, *probabilities], 1e-30))
    return weighted(tree, np.zeros((len(biases), DIMENSION)), biases), np.zeros((1, DIMENSION), np.float32)


def random_case(tree, random, rows=20):
    """A search tree, features, and every node's Q by brute force: [rows, nodes]."""
    nodes, spread = 1 + sum(tree.sizes), random.choice([0.1, 0.5, 1.5])
    weights, biases = spread * random.normal(size=(nodes, DIMENSION)), spread * random.normal(size=nodes)
    features = random.random((rows, DIMENSION), np.float32)
    logits, log_q, child = features @ weights.T + biases, np.zeros((rows, nodes)), 1
    for node, count in enumerate(np.concatenate(tree.child_counts)):
        log_q[:, child : child + count] = log_q[:, [node]] + log_softmax(logits[:, child : child + count], 1)
        child += count
    return weighted(tree, weights, biases), features, np.exp(log_q)


@pytest.mark.parametrize("seed", range(25))
def test_exact_searches_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    tree, features, q = random_case(shape := uneven_tree(random), random)
    inner, labels = q[:, : -shape.sizes[-1]], q[:, -shape.sizes[-1] :]
    for k in (1, 3, labels.shape[1] + 2):
        best = np.argsort(-labels, axis=1)[:, :k]
        for ids, scores, _ in (uniform_cost(tree, features, k), beam(tree, features, k, 1000)):
            np.testing.assert_array_equal(ids[:, : best.shape[1]], best)
            np.testing.assert_allclose(scores[:, : best.shape[1]], np.take_along_axis(labels, best, 1), 1e-4)
            assert (ids[:, best.shape[1] :] == -1).all()
        # Uniform-cost search opens just the nodes that might hold a better label.
        last = np.take_along_axis(labels, best[:, -1:], 1)
        np.testing.assert_array_equal(uniform_cost(tree, features, k)[2], (inner >= last).sum(1))


def test_ties_go_to_the_lower_id():
    tree, features = fixed(binary_tree(3), [0.5] * 14)
    assert uniform_cost(tree, features, 5)[0].tolist() == [[0, 1, 2, 3, 4]]
    assert beam(tree, features, 3, 2)[0].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("seed", range(25))
def test_no_label_above_epsilon_is_missed_and_no_rank_loses_more(seed):
    random = np.random.default_rng(seed)
    tree, features, q = random_case(shape := uneven_tree(random), random)
    labels, k = q[:, -shape.sizes[-1] :], min(shape.sizes[-1], random.integers(1, 9))
    best = -np.sort(-labels, axis=1)[:, :k]
    for epsilon in (0.01, 0.1, 0.3, 1.0):
        ids, scores, _ = epsilon_approximate(tree, features, int(k), epsilon)
        np.testing.assert_allclose(scores, np.take_along_axis(labels, ids, 1), 1e-4)
        assert all(len(set(row)) == k for row in ids) and (np.diff(scores) <= 0).all()
        np.testing.assert_allclose(scores[best > epsilon], best[best > epsilon], 1e-4)
        assert (best - scores <= epsilon + 1e-6).all()


@pytest.mark.parametrize("depth", [3, 5, 8])
def test_the_published_bounds_on_a_binary_tree(depth):
    random, losses = np.random.default_rng(depth), []
    for _ in range(10):
        tree, features, q = random_case(binary_tree(depth), random)
        for ours, greedys in zip(
            epsilon_approximate(tree, features, 1, 0.5), greedy(tree, features), strict=True
        ):
            np.testing.assert_array_equal(ours, greedys)
        for c in range(1, depth + 1):
            _, scores, opened = epsilon_approximate(tree, features, 1, 2.0**-c)
            losses.append((q[:, -(2**depth) :].max(1) - scores[:, 0]).max())
            assert losses[-1] <= 2.0**-c - 2.0**-depth + 1e-6
            assert opened.max() <= depth * 2**c
    assert max(losses) > 1e-3, "no case was hard enough to test the bound"


def test_a_beam_opens_its_width_on_each_level():
    tree, features, _ = random_case(binary_tree(5), np.random.default_rng(0))
    assert set(beam(tree, features, 2, 3)[2]) == {1 + 2 + 3 + 3 + 3}
    ids, _, opened = greedy(tree, features, 3)
    assert set(opened) == {5} and set(ids[:, 2]) == {-1}
    for k, width in ((0, 1), (1, 0)):
        with pytest.raises(ValueError, match="at least 1"):
            beam(tree, features, k, width)


def test_greedy_is_inconsistent_where_exact_search_and_a_filter_tree_are_not():
    tree, features = fixed(binary_tree(2), [0.6, 0.4, 0.6, 0.4, 1, 0])
    ids, scores, _ = greedy(tree, features)
    assert (ids.item(), scores.item()) == (0, pytest.approx(0.36))
    ids, scores, _ = uniform_cost(tree, features, 1)
    assert (ids.item(), scores.item()) == (2, pytest.approx(0.4))

    labels = np.repeat([0, 1, 2], [3600, 2400, 4000])
    trained = FilterTree.train(binary_tree(2), features.repeat(len(labels), 0), labels)
    assert [part.item() for part in trained.predict(features)] == [2, 2]


@pytest.mark.parametrize("seed", range(3))
def test_a_filter_tree_learns_separate_labels_on_any_tree(seed):
    random = np.random.default_rng(seed)
    tree = uneven_tree(random)
    centres = 100 * random.normal(size=(tree.sizes[-1], 128))
    labels = random.integers(1, len(centres), 40 * len(centres))  # label 0 has no example
    features = (centres[labels] + 30 * random.normal(size=(len(labels), 128))).astype(np.float32)
    half = len(labels) // 2
    ids, opened = FilterTree.train(tree, features[:half], labels[:half]).predict(features[half:])
    assert (ids == labels[half:]).mean() > 0.97 and set(opened) == {tree.depth}
