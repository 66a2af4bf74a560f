"""Matching words: the index alone, and behind a trained model."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Ranker
from shortlist_core.data.catalog import Catalog
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import SecondStage
from shortlist_core.request.batch import NO_IDS, Query
from shortlist_core.rerank.blending import Blender
from shortlist_core.rerank.sources import words_for
from tests.model_fixtures import run_cli
from tests.shop_fixtures import clicks, products
from tests.target_fixtures import QUICK, ticket_rows

TEXTS = {
    "a": "Cordless drill DCD-771C2",
    "b": "Weatherstrip tape, 1/2 in.",
    "c": "Batteries for drills",
    "d": "无线电钻 套装",
    "e": "Crème brûlée torch, 12 in.",
    "f": "Беспроводная дрель",
    "g": "filler " * 2_000 + "needle",
    "gid://shop/Product/1234567890123": "!!!",
}


@pytest.mark.parametrize(
    ("query", "label"),
    [
        *((query, "a") for query in ("drill", "dirll cordles", "cordl", "dcd771c2", "DCD-771c2", "dcd 771")),
        ("weather strip", "b"),
        ("1/2", "b"),
        ("battery", "c"),
        ("电钻", "d"),
        ("CREME BRULEE", "e"),
        ("12", "e"),
        ("дрели", "f"),
        ("needle", "g"),
        (" ".join(f"other{at}x" for at in range(150)) + " torch", "e"),
        ("gid://shop/Product/1234567890123", "gid://shop/Product/1234567890123"),
        *((query, None) for query in ("?!", "zebra", "\0")),
    ],
)
def test_a_query_finds_its_text(query, label):
    words = words_for("text", None, catalog := Catalog(tuple(TEXTS), TEXTS))
    assert [catalog.names[found] for found in words.baseline("BM25", query, 1)] == [label] * bool(label)


def test_ids_that_differ_only_in_their_marks_each_come_first():
    names = ("C", "C++", "C#", "A-1-23", "A-12-3", "A123", "B-7")
    words = words_for("text", None, Catalog(names, dict.fromkeys(names, "a thing")))
    firsts = [names[words.baseline("BM25", query, 1)[0]] for query in (*names, "b7")]
    assert firsts == [*names, "B-7"]


def test_equal_words_are_ranked_by_the_formula_of_bm25():
    generator, vocabulary = np.random.default_rng(0), [letter * 2 for letter in "bcdfghjklmnp"]
    bags = [generator.choice(vocabulary, generator.integers(1, 12)).tolist() for _ in range(200)]
    texts = {"!" * (at + 1): " ".join(bag) for at, bag in enumerate(bags)}
    counts, lengths = (
        np.array([[bag.count(word) for word in vocabulary[:3]] for bag in bags]),
        np.array(list(map(len, bags))),
    )
    idf = np.log(1 + (200 - (counts > 0).sum(0) + 0.5) / ((counts > 0).sum(0) + 0.5))
    expected = counts / (counts + 0.9 * (0.4 + 0.6 * lengths / lengths.mean())[:, None]) @ idf
    none = np.zeros(0, int)
    _, features = words_for("text", None, Catalog(tuple(texts), texts)).find(
        "bb cc dd", None, np.arange(200), none > 0, none, 1
    )
    np.testing.assert_allclose(features[:, 1], expected / expected.max(), atol=0.01)


@pytest.fixture(params=["search_model", "search_tree_model"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_ids_model_numbers_and_unclicked_products_come_first(folder):
    ranker, catalog = Ranker.load(folder, threads=1), products()
    codes = catalog["text"].str.split().str[-1]
    described = catalog["brand"] + " " + catalog["text"].str.rpartition()[0]
    for queries in (catalog["id"], catalog["id"].str.upper(), codes, codes.str.replace("-", "")):
        assert [ranking.labels[0] for ranking in ranker.rank_many(queries, 1)] == catalog["id"].tolist()
    found = [ranking.labels[0] for ranking in ranker.rank_many(described[::4], 1)]
    assert np.mean(found == catalog["id"][::4]) > 0.9
    assert ranker.rank("hole maker").labels[0] == "sku-1"


def test_scores_are_probabilities_and_filters_hold_on_every_engine(folder):
    for engine in Manifest.read(folder).engines:
        ranker = Ranker.load(folder, threads=1, engine=engine)
        whole = ranker.rank("makita dril", 1_000)
        assert len(set(whole.labels)) == 200 and sum(whole.scores) == pytest.approx(1, abs=1e-3)
        assert whole.scores == sorted(whole.scores, reverse=True)
        assert "sku-7" not in ranker.rank("sku-7", 50, deny=["sku-7"]).labels
        assert sorted(ranker.rank("sku-7", allow=["sku-8", "sku-9"]).labels) == ["sku-8", "sku-9"]
        found = ranker.rank("makita drill", 60, where={"brand": "bosch"}, include=["brand"]).details
        assert found == [{"brand": "Bosch"}] * 40


def test_threads_and_batches_give_the_lone_answers(search_model):
    ranker, queries = Ranker.load(search_model, threads=1), clicks()["text"].tolist()[::3]
    alone = list(map(ranker.rank, queries))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ranker.rank, queries)) == alone == ranker.rank_many(queries)


def test_an_update_indexes_new_labels_names_and_categories(folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    new = {"id": ["fresh"], "text": ["Quantum theodolite QT-900"], "brand": ["Leica"]}
    shortlist.update(model, catalog=new, retire=["sku-5"], quiet=True)
    shortlist.update(
        model, catalog={"id": ["sku-8"], "brand": ["Festool"]}, rename={"sku-9": "item-9"}, quiet=True
    )
    ranker = Ranker.load(model, threads=1)
    firsts = [
        ranking.labels[0]
        for ranking in ranker.rank_many(["theodolit", "qt900", "leica", "festool", "item-9"])
    ]
    assert firsts == ["fresh", "fresh", "fresh", "sku-8", "item-9"]
    assert "sku-5" not in ranker.rank("sku-5", 200).labels
    assert ranker.rank("festool", 1, include=["brand"]).details == [{"brand": "Festool"}]


def test_texts_that_say_nothing_leave_a_model_without_the_stage(vectors, tmp_path):
    rows = ticket_rows(400, 0)[["subject", "label"]].assign(label=lambda rows: rows["subject"].str[:5])
    catalog = {
        "id": (ids := rows["label"].unique().tolist()),
        "text": [f"queue number {at}" for at in range(len(ids))],
    }
    folder = shortlist.train(
        rows, input_column="subject", catalog=catalog, encoder="ngram", out=tmp_path / "m", **QUICK
    ).folder
    assert Manifest.read(folder).second_stage is None and not (folder / "rerank").exists()
    assert "BM25" in Manifest.read(folder).training.validation


@pytest.mark.parametrize("kind", ["catalog alone", "record", "label sets"])
def test_other_kinds_of_model_match_words_too(kind, tmp_path):
    settings, query = {"catalog": products(), "encoder": "ngram", "out": tmp_path / "m"}, "XR-7014B"
    if kind == "record":
        settings |= {"data": clicks().assign(country="DE"), "input_column": ["text", "country"], "epochs": 4}
        query = {"text": query, "country": "DE"}
    if kind == "label sets":
        settings |= {
            "data": clicks().assign(label=lambda rows: rows["label"].map(lambda label: [label])),
            "epochs": 4,
        }
    folder = shortlist.train(**settings, precision="fp32", quiet=True).folder
    assert Ranker.load(folder, threads=1).rank(query).labels[0] == "sku-1"


def test_evaluate_reads_grades_and_prints_bm25(search_model, tmp_path):
    judged = [("sku-4", "sku-4", 1), ("sku-4", "sku-199", 3), ("sku-4", "sku-5", 0), ("sku-6", "sku-6", 2.5)]
    pd.DataFrame(judged, columns=["text", "label", "Grade"]).to_csv(
        tmp_path / "pairs.csv", index=False, sep=";", decimal=","
    )
    lists = {
        "text": ["sku-4", "sku-6"],
        "labels": [["sku-4", "sku-199"], ["sku-6"]],
        "grades": [[1, 3], [2.5]],
    }
    pd.DataFrame(lists).to_parquet(tmp_path / "lists.parquet")
    assert "sku-199" not in Ranker.load(search_model).rank("sku-4", 10).labels
    for name in ("pairs.csv", "lists.parquet"):
        figures = json.loads(run_cli("evaluate", search_model, tmp_path / name, "--json").stdout)
        assert figures["ndcg10"] == pytest.approx((1 / (3 + 1 / np.log2(3)) + 1) / 2)
        assert (figures["recall10_with_examples"], figures["recall10_without_examples"]) == (0.5, 1)
        assert figures["baselines"]["BM25"]["top1"] == 1
    assert "BM25" in run_cli("evaluate", search_model, tmp_path / name).stdout
    pd.DataFrame(lists | {"grades": [[1], [2]]}).to_parquet(tmp_path / name)
    assert (
        "row 1: the row has 2 label(s), but 1 grade(s)"
        in run_cli("evaluate", search_model, tmp_path / name).stderr
    )


def test_labels_without_examples_need_more_than_a_vague_match_to_pass_likelier_ones():
    def order(best_match):
        features = np.zeros((23, 2), np.float32)
        features[22, 1] = best_match
        source = SimpleNamespace(
            features=("match",), abstains=lambda *_: False, find=lambda *_: (np.arange(23), features)
        )
        stage = SecondStage("words", {"first_stage": 1.0}, {"match": 1.0})
        blender = Blender(source, stage, np.arange(23) < 3, np.ones(23, bool), False)
        scores = np.float32([0.5, 0.02, 0.01, *[1e-5] * 20])
        return blender.ranked("", None, np.arange(23), scores, Query(23, 0.0, NO_IDS, NO_IDS), 3)[0].tolist()

    assert order(0) == [0, 1, 2]
    assert order(3) == [0, 22, 1]
