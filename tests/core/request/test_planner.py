"""Filters, min_score and coverage through `Ranker`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist import InputError, Options, Ranker, update
from shortlist_core.request.planner import Coverage


@pytest.fixture(scope="module")
def flat(vector_model):
    return Ranker.load(vector_model, threads=1)


@pytest.fixture(scope="module")
def tree(tree_model):
    return Ranker.load(tree_model, threads=1)


label_sets = st.none() | st.lists(st.integers(0, 39).map("item {}".format), max_size=50)


@settings(max_examples=150)
@given(
    st.integers(0, 1999), st.integers(1, 45), label_sets, label_sets, st.sampled_from([None, 0.001, 0.2, 1])
)
def test_filtered_top_k_equals_brute_force(flat, vectors, row, k, allow, deny, min_score):
    everything = flat.rank(vectors[0][row], 40)
    expected = [
        (label, score)
        for label, score in zip(everything.labels, everything.scores, strict=True)
        if (allow is None or label in allow) and label not in (deny or []) and score >= (min_score or 0)
    ]
    ranking = flat.rank(vectors[0][row], k, allow=allow, deny=deny, min_score=min_score)
    assert list(zip(ranking.labels, ranking.scores, strict=True)) == expected[:k]
    assert ranking.exact and not ranking.truncated


def test_rows_with_different_controls_share_a_batch(tree, texts):
    labels = tree.labels
    choices = [
        Options(3, allow=labels[:9]),
        Options(8, 0.01, deny=labels[::2]),
        Options(coverage=0.8),
        Options(1, 0),
    ]
    options = [choices[row % 4] for row in range(64)]
    for text, own, together in zip(texts, options, tree.rank_each(texts[:64], options), strict=False):
        (alone,) = tree.rank_each([text], [own])
        assert (together.ids, together.exact) == (alone.ids, alone.exact)
        assert together.scores == pytest.approx(alone.scores, abs=1e-5)


def test_a_tree_still_gives_k_labels_under_filters(tree):
    worst_first = tree.rank("cholera", 150).labels[::-1]
    assert tree.rank("cholera", allow=worst_first[:5]).labels == worst_first[:5][::-1]
    assert tree.rank("cholera", epsilon=0.5, deny=worst_first[5:]).labels == worst_first[:5][::-1]


@pytest.mark.parametrize("option", ["allow", "deny"])
def test_an_unknown_label_is_named(flat, vectors, option):
    with pytest.raises(InputError, match=f"{option} names 'item 99'"):
        flat.rank_many(vectors[0][:2], return_errors=True, **{option: ["item 1", "item 99"]})


def test_coverage_holds_on_new_rows_with_lists_of_varied_length(flat):
    centres, generator = np.random.default_rng(0).normal(size=(40, 24)), np.random.default_rng(1)
    labels = generator.integers(40, size=3000)
    rankings = flat.rank_many(centres[labels] + 1.3 * generator.normal(size=(3000, 24)), coverage=0.95)
    covered = np.mean([f"item {label}" in r.labels for label, r in zip(labels, rankings, strict=True)])
    assert covered == pytest.approx(0.95, abs=0.035)
    lengths = [len(ranking.labels) for ranking in rankings]
    assert min(lengths) == 1 and max(lengths) > 3


def test_a_switch_that_is_off_goes_with_coverage(flat, vectors):
    rows = vectors[0][:20]
    off = flat.rank_many(rows, coverage=0.9, repeats=False, ignore_unknown=False)
    assert off == flat.rank_many(rows, coverage=0.9)


def test_an_explicit_k_caps_a_coverage_list_and_says_so(flat, vectors):
    whole, capped = (flat.rank_many(vectors[0][:200], k, coverage=0.99) for k in (None, 2))
    assert [r.labels for r in capped] == [r.labels[:2] for r in whole]
    assert [r.truncated for r in capped] == [len(r.labels) > 2 for r in whole]
    assert any(r.truncated for r in capped) and not any(r.truncated for r in whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 0.8, "min_score": 0.1}, "combined with min_score"),
        ({"coverage": 0.8, "min_score": 0}, "combined with min_score"),
        ({"coverage": 0.8, "repeats": True}, "repeats is for a model that ranks the next item"),
        ({"coverage": 0.8, "allow": []}, "combined with allow"),
        ({"coverage": 0.8, "deny": ["x"]}, "combined with deny"),
        ({"coverage": 0.8, "epsilon": 0.123}, "default epsilon"),
        ({"coverage": 1}, "below 1"),
        ({"coverage": 0.999}, "needs 999 calibration rows"),
        ({"min_score": float("nan")}, "min_score must be"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"allow": "one label"}, "list of labels"),
    ],
)
def test_controls_that_cannot_be_honoured_are_refused(tree, options, message):
    with pytest.raises(InputError, match=message):
        tree.rank("cholera", **options)


def test_the_threshold_is_the_conformal_quantile():
    coverage = Coverage(np.array([0, *range(1, 19)]) / 20, longest=100)  # 19 rows, so each holds 5%
    assert coverage.threshold(0.9) == pytest.approx(0.05, rel=1e-4)
    assert coverage.threshold(0.79) == coverage.threshold(0.8) == pytest.approx(0.15, rel=1e-4)
    with pytest.raises(InputError, match=r"can promise 0\.9$"):
        coverage.threshold(0.95)


def test_a_retired_label_is_never_returned(vector_model, vectors, tmp_path):
    best, *others = Ranker.load(vector_model, threads=1).rank(row := vectors[0][0], 40).labels
    ranker = Ranker.load(update(vector_model, retire=[best], out=tmp_path / "m").folder, threads=1)
    assert ranker.rank(row, 40).labels == others
    assert ranker.rank(row, deny=others[:1]).labels == others[1:6]
    assert ranker.rank(row, allow=[best, others[3]]).labels == [others[3]]
    assert ranker.rank(row, coverage=0.9).labels[0] == others[0]
