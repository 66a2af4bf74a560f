"""Filters on attributes, against a plain reading of their rules."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import InputError, Options, Ranker
from shortlist_core.request.where import AttributeIndex

COLOURS, PRICES = st.sampled_from(["red", "green", "blue"]), st.integers(0, 5)
LABELS = st.fixed_dictionaries(
    {"colour": st.none() | COLOURS, "price": st.none() | PRICES, "tags": st.none() | st.lists(COLOURS)}
)
AMONG = COLOURS | st.lists(COLOURS) | st.fixed_dictionaries({"not": COLOURS | st.lists(COLOURS)})
RANGE = st.dictionaries(st.sampled_from(["min", "max", "not"]), PRICES, min_size=1)
FILTERS = st.fixed_dictionaries({"price": PRICES | RANGE}, optional={"colour": AMONG, "tags": AMONG})
TYPES = {"colour": "category", "price": "number", "tags": "list"}


def as_set(value):
    return set(value) if isinstance(value, list) else {value}


def holds(value, condition):
    if not isinstance(condition, dict):
        return bool(as_set(value) & as_set(condition))
    bounds = condition.keys() - {"not"}
    within = not bounds or (value is not None and condition.get("min", 0) <= value <= condition.get("max", 9))
    return within and not holds(value, condition.get("not", []))


def index_of(labels):
    attributes = {name: (kind, [label[name] for label in labels]) for name, kind in TYPES.items()}
    return AttributeIndex(attributes, np.arange(len(labels)) > 0)


@given(st.lists(LABELS, min_size=2, max_size=12), FILTERS)
def test_the_active_labels_that_meet_every_condition_pass(labels, where):
    expected = [at for at, own in enumerate(labels) if all(holds(own[name], where[name]) for name in where)]

    assert index_of(labels).select(Options(where=where).where).ids.tolist() == [at for at in expected if at]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"size": 1}, r"unknown attribute 'size'; the attributes are 'colour' \(category\), 'price'"),
        ({"price": "low"}, "compares the number 'price' with 'low'; the attributes are"),
        ({"colour": {"max": 1}}, "gives 'colour' a max, but it is no number"),
        ({"price": {"above": 1}}, "at 'price': a condition is"),
        ({"price": float("nan")}, "a finite number"),
        ("price < 3", "maps attributes to conditions"),
        ({str(name): 1 for name in range(33)}, "the limit is 32"),
        ({"price": range(10**12)}, "more values than the limit of 10,000"),
    ],
)
def test_a_bad_filter_is_refused_with_its_cause(where, message):
    with pytest.raises(InputError, match=message):
        index_of([dict.fromkeys(TYPES)]).select(Options(where=where).where)


@pytest.mark.parametrize(
    "wrap", [lambda inner: {"not": inner}, lambda inner: [inner], lambda inner: {"a": inner}]
)
def test_a_deeply_nested_option_is_refused(wrap):
    deep = reduce(lambda inner, _: wrap(inner), range(100_000), 1)
    for options in ({"where": deep}, {"where": {"price": deep}}, {"allow": deep}, {"k": deep}):
        with pytest.raises(InputError):
            Options(**options)


def test_the_cache_of_filters_is_bounded_in_bytes():
    index = index_of([dict.fromkeys(TYPES)])
    tracemalloc.start()
    try:
        for number in range(40):
            where = Options(where={"colour": f"{number}{'x' * 990_000}"}).where
            assert index.select(where) is index.select(where)
        assert tracemalloc.get_traced_memory()[0] < 12e6
    finally:
        tracemalloc.stop()


def test_the_widened_floats_of_a_stored_catalog_pass_their_bounds():
    index = AttributeIndex({"price": ("number", np.float32([4.99, 5.99]).tolist())}, np.ones(2, bool))
    assert len(index.select(Options(where={"price": {"min": 4.99, "max": 5.99}}).where).ids) == 2


@pytest.fixture(scope="module")
def numbered(tree_model, tmp_path_factory):
    names = Ranker.load(tree_model).labels
    catalog = {"id": list(names), "place": np.random.default_rng(0).permutation(len(names)).tolist()}
    folder = shortlist.update(tree_model, catalog=catalog, out=tmp_path_factory.mktemp("where") / "m").folder
    return folder, np.array(catalog["place"])


@pytest.mark.parametrize("engine", ["compiled", "graph", "flat"])
@pytest.mark.parametrize("count", [0, 3, 20, 140])
def test_a_tree_returns_a_full_list_of_labels_that_pass(numbered, phrases, engine, count):
    (folder, places), texts = numbered, [own[0] for own in list(phrases.values())[:150:5]]
    ranker, where = Ranker.load(folder, threads=1, engine=engine), {"place": {"max": count - 1}}

    for label, ranking in zip(list(phrases)[:150:5], ranker.rank_many(texts, where=where), strict=True):
        assert len(ranking.ids) == min(5, count) and (places[ranking.ids] < count).all()
        if count == 3:
            assert (label in ranking.labels) == (places[ranker.labels.index(label)] < count)
