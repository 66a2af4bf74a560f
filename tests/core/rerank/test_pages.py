"""`boost`, `max_per`, `offset` and `include`, against lists that are worked out from all labels' scores."""

import json
from collections import Counter

import pandas as pd
import pytest

from shortlist import InputError, Ranker
from tests.model_fixtures import run_cli
from tests.shop_fixtures import products

QUERY = "cordless makita"
BRAND = dict(zip(products()["id"], products()["brand"], strict=True))


@pytest.fixture(scope="module", params=["search_model", "search_tree_model"])
def ranker(request):
    return Ranker.load(request.getfixturevalue(request.param), threads=1)


@pytest.fixture(scope="module")
def first_stage(search_model):
    return Ranker.load(search_model, threads=1)._without_second_stage()


@pytest.mark.parametrize(("by", "most"), [(1e9, None), (3, None), (1e-9, None), (1, 2), (1e9, 3)])
def test_a_page_is_the_top_of_all_labels_boosted_and_capped(first_stage, by, most):
    whole, brand = first_stage.rank(QUERY, 200), "Hilti" if by > 1 else "Makita"
    factors = {
        label: (by if BRAND[label] == brand else 1) * (1e10 if label == whole.labels[-1] else 1)
        for label in BRAND
    }
    scored = sorted(
        ((score * factors[label], label) for label, score in zip(whole.labels, whole.scores, strict=True)),
        reverse=True,
    )
    counts = Counter()
    expected = [
        pair
        for pair in scored
        if not counts.update([BRAND[pair[1]]]) and counts[BRAND[pair[1]]] <= (most or 200)
    ]
    boost = [{"where": {"brand": brand}, "by": by}, {"labels": whole.labels[-1:], "by": 1e10}]

    page = first_stage.rank(QUERY, 10, boost=boost, max_per={"brand": most} if most else None)

    assert page.labels == [label for _, label in expected[:10]]
    assert page.scores == pytest.approx([score for score, _ in expected[:10]], rel=1e-3)


def test_max_per_still_gives_k_and_filters_win_over_boosts(ranker):
    assert Counter(map(BRAND.get, ranker.rank("makita", 10, max_per={"brand": 2}).labels)) == dict.fromkeys(
        BRAND.values(), 2
    )
    assert len(ranker.rank("makita", 10, max_per={"brand": 1}).labels) == 5
    boost = [{"labels": ["sku-199", "sku-198"], "by": 1e12}]
    assert ranker.rank(QUERY, 1, boost=boost, deny=["sku-199"]).labels == ["sku-198"]
    assert not {"sku-199", "sku-198"} & set(ranker.rank(QUERY, boost=boost, where={"brand": "makita"}).labels)


@pytest.mark.parametrize(
    "options", [{}, {"max_per": {"brand": 7}}, {"boost": [{"where": {"price": {"min": 150}}, "by": 40}]}]
)
def test_pages_fit_together(ranker, options):
    pages = [ranker.rank(QUERY, 9, offset=offset, **options).labels for offset in range(0, 216, 9)]
    joined = [label for page in pages for label in page]
    assert joined == ranker.rank(QUERY, 200, offset=0, **options).labels
    assert len(set(joined)) == (35 if "max_per" in options else 200) and not pages[-1]


def test_details_are_as_the_catalog_wrote_them(ranker):
    ranking = ranker.rank("sku-41", 1, include=["text", "brand", "price", "since"])
    assert ranking.details == [
        {"text": "compact drill XR-7534B", "brand": "DeWalt", "price": 51, "since": "2025-03-01"}
    ]
    assert ranker.rank(QUERY).details is None and ranker.rank(QUERY, allow=[], include=["text"]).details == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boost": {"by": 2}}, "boost is a list of rules"),
        ({"boost": [{"by": 2}]}, r"boost\[0\] must have `by`, and either"),
        *(
            ({"boost": [{"labels": ["sku-1"], "by": by}]}, "`by` must be a number")
            for by in (0, "2", float("nan"))
        ),
        ({"boost": [{"labels": ["none"], "by": 2}]}, "boost names 'none'"),
        ({"boost": [{"where": {"size": 1}, "by": 2}]}, "boost: where names the unknown attribute 'size'"),
        ({"boost": [{"labels": [], "by": 2}] * 17}, "the limit is 16"),
        ({"boost": [{"labels": [], "by": 2}], "coverage": 0.5}, "coverage cannot be combined with boost"),
        ({"max_per": {"brand": 0}}, "max_per of 'brand' must be a whole number"),
        ({"max_per": {"size": 1}}, "max_per names the unknown attribute 'size'"),
        ({"max_per": 2}, "max_per maps attributes to counts"),
        ({"offset": -1}, "offset must be a whole number"),
        ({"offset": 999}, r"offset \+ k is 1,004; the limit is 1,000"),
        ({"include": "text"}, "include is a list of names"),
        ({"include": ["size"]}, "include names the unknown attribute 'size'"),
    ],
)
def test_a_bad_value_is_named(first_stage, options, message):
    with pytest.raises(InputError, match=message):
        first_stage.rank(QUERY, **options)


def test_the_command_takes_them_all(search_model, tmp_path):
    boost, caps = [{"where": {"brand": "Bosch"}, "by": 9}], {"brand": 2}
    expected = Ranker.load(search_model).rank(QUERY, 3, boost=boost, max_per=caps, offset=1, include=["text"])
    flags = (
        "--k",
        3,
        "--boost",
        json.dumps(boost),
        "--max-per",
        json.dumps(caps),
        "--offset",
        1,
        "--include",
        "text",
    )

    printed = json.loads(
        run_cli("predict", search_model, QUERY, *flags, "--json", "--output", tmp_path / "a.parquet").stdout
    )

    assert (printed["labels"], printed["details"]) == (expected.labels, expected.details)
    assert json.loads(pd.read_parquet(tmp_path / "a.parquet")["details"][0]) == expected.details
