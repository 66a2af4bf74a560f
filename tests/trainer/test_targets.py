"""Training on label sets, weights, records and histories."""

import numpy as np
import pandas as pd
import pytest
import torch

import shortlist
from shortlist import InputError, Ranker, ShortlistClassifier
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.evaluation.outcomes import score_rankings
from shortlist_core.format.manifest import Manifest
from shortlist_core.limits import MAX_FIELDS, MAX_HISTORY_ITEMS
from shortlist_trainer.dataset.split import split_examples
from shortlist_trainer.pipeline import fit
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import torch_settings
from shortlist_trainer.runs.run import Run
from shortlist_trainer.towers.base import Tower
from tests.model_fixtures import save_small_bert
from tests.target_fixtures import FIELDS, FILLERS, ITEMS, QUICK, TOPICS, event_rows, tagged_rows, ticket_rows


def fitted(data, columns=None, **settings):
    with torch_settings(1):
        return fit(read_examples(data, columns=columns), None, TrainConfig(**settings), Run())


def figures_of(model):
    return model.record.validation[model.record.loss]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_small_bert(tmp_path_factory.mktemp("bert"), TOPICS + FILLERS)


@pytest.mark.parametrize("name", ["tags_model", "tag_tree_model"])
def test_min_score_gives_the_label_set_in_every_engine(name, request):
    folder, rows = request.getfixturevalue(name), tagged_rows(300, 1)
    assert Manifest.read(folder).format_version == 3
    for engine in Manifest.read(folder).engines:
        ranker = Ranker.load(folder, threads=1, engine=engine)
        found = ranker.rank_many(rows.text, min_score=0.4)
        named = [set(text.split()) & set(TOPICS) for text in rows.text]
        assert np.mean([set(ranking.labels) == own for ranking, own in zip(found, named, strict=True)]) > 0.9
        assert score_rankings(ranker, list(rows.text), list(rows.labels))["ece"] < 0.04


def test_coverage_is_the_share_of_the_true_labels(tags_model):
    rows = tagged_rows(600, 2).loc[lambda frame: frame.labels.map(len) > 0]
    found = Ranker.load(tags_model).rank_many(rows.text, coverage=0.85)
    shares = [np.isin(true, ranking.labels).mean() for true, ranking in zip(rows.labels, found, strict=True)]
    assert 0.82 < np.mean(shares) < 0.97


@pytest.mark.parametrize("settings", [{}, {"loss": "tklr", "m": 1}, {"rescore": False}], ids=str)
def test_many_tags_are_learned_with_sampled_negatives(settings, monkeypatch):
    monkeypatch.setattr("shortlist_trainer.plan.MAX_MARGIN_LABELS", 50)
    monkeypatch.setattr("shortlist_trainer.plan.MAX_DENSE_LABELS", 50)
    rows = tagged_rows(1500, 0, [f"{first}{second}" for first in TOPICS for second in TOPICS[:8]])
    model = fitted(rows, encoder="ngram", head="tree", epochs=40, **settings)
    assert model.tower.settings.recipe == "tagging" and figures_of(model)["recall5"] > 0.9


@pytest.mark.parametrize("sampled", [False, True])
def test_label_sets_fine_tune(bert, sampled, monkeypatch):
    monkeypatch.setattr("shortlist_trainer.plan.MAX_DENSE_LABELS", 5 if sampled else 4096)
    monkeypatch.setattr("shortlist_trainer.tklr.stages.HARD_NEGATIVES", 2)
    model = fitted(tagged_rows(500, 0), encoder=bert, finetune=True, m=1, k=3, epochs=3, learning_rate=3e-3)
    assert figures_of(model)["recall5"] > 0.9


def test_the_estimator_takes_an_indicator_matrix_and_weights():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(500, 4))
    y = np.column_stack([X[:, :3] > 0, np.zeros(500)]).astype(int)
    y[:100], weights = 1 - y[:100], np.arange(500) >= 100
    classifier = ShortlistClassifier(m=1, precision="fp32", threads=1).fit(X, y, sample_weight=weights)
    assert classifier.predict_proba(X[:9]).shape == (9, 4) and classifier.score(X[100:], y[100:]) > 0.85


@pytest.fixture(scope="module")
def clicks():
    """Each query has a label with many clicks, and one with a single click."""
    queries = [
        (f"{topic} {first} {second}", topic)
        for topic in TOPICS
        for first in FILLERS
        for second in FILLERS[:2]
    ]
    rows = [row for text, topic in queries for row in ((text, "stray", 1), (text, topic, 4))]
    return pd.DataFrame(rows, columns=["text", "label", "clicks"])


@pytest.mark.parametrize("encoder", ["ngram", "bert"])
def test_a_weighted_log_trains_the_model_of_its_repeated_rows(clicks, encoder, bert, monkeypatch):
    embedded, embed = [], Tower.embed
    monkeypatch.setattr(
        Tower, "embed", lambda self, rows, *rest: embedded.append(len(rows)) or embed(self, rows, *rest)
    )
    settings = {"encoder": bert if encoder == "bert" else encoder, "m": 1, "label_names": False}
    weighted = fitted(clicks, Columns(weight="clicks"), **settings)
    repeated = fitted(clicks.loc[clicks.index.repeat(clicks.clicks)], **settings)
    assert weighted.record.rows == repeated.record.rows == 2 * 144
    assert max(embedded, default=0) <= 144 - 14
    np.testing.assert_array_equal(weighted.counts, repeated.counts)
    for model in (weighted, repeated):
        _, ids = model.head.top_k(model.encoder.embed(list(map(model.encoder.prepare, clicks.text[1::2]))), 1)
        assert np.mean(model.catalog.names_of(ids[:, 0].numpy()) == clicks.label[1::2]) > 0.95


def test_a_split_by_row_cannot_divide_a_weight(clicks):
    with pytest.raises(InputError, match="--split row cannot divide a weighted row"):
        fitted(clicks, Columns(weight="clicks"), split="row")


def test_a_record_is_ranked_from_all_its_fields_in_any_form(record_model, assert_same_rankings):
    rows, ranker = ticket_rows(200, 1), Ranker.load(record_model, threads=1)
    found = ranker.rank_many(rows[FIELDS[::-1]])
    assert np.mean([ranking.labels[0] for ranking in found] == rows.label) > 0.88
    written = rows[FIELDS].to_json(orient="records", lines=True).splitlines()
    for inputs in (rows[FIELDS].to_dict("records"), written, [row for _, row in rows[FIELDS].iterrows()]):
        assert_same_rankings(ranker.rank_many(inputs), found)
    assert_same_rankings(Ranker.load(record_model, engine="graph").rank_many(rows[FIELDS]), found)


def test_a_missing_or_unseen_value_gives_no_feature(record_model):
    ranker = Ranker.load(record_model, threads=1)
    assert ranker.rank({"channel": "fax", "age": None, "flags": [], "subject": " "}) == ranker.rank({})
    assert ranker.rank({"channel": " PHONE", "age": "7,0"}) == ranker.rank({"age": 7, "channel": "phone"})


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (
            {"subjet": "x"},
            "unknown field 'subjet'; the model's fields are 'subject', 'channel', 'age', 'flags'",
        ),
        ({"age": "old"}, "the number field 'age': 'old' is not a finite number"),
        ({"age": 10**400}, "the number field 'age'"),
        ({"subject": ["x"]}, "the text field 'subject': it takes one value"),
        ({"flags": [["x"]]}, "the field 'flags': it holds a list"),
        (dict.fromkeys(range(MAX_FIELDS + 1)), "1,001 fields; the limit is 1,000"),
        ("VPN is down", "this model ranks a record, which is written as JSON"),
        ([1.5], "this model ranks records, but the input is of type list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_refused_with_its_cause(record_model, record, cause):
    with pytest.raises(InputError, match=cause):
        Ranker.load(record_model, threads=1).rank(record)


def test_a_transformer_reads_the_text_fields_and_ngram_the_rest(bert, tmp_path):
    rows = ticket_rows(500, 0)
    shortlist.train(rows[FIELDS], rows.label, out=tmp_path / "m", encoder=bert, **QUICK)
    result = shortlist.export(tmp_path / "m", precision="int8", quiet=True)
    assert [tower.kind for _, tower in Manifest.read(result.folder).towers] == ["ngram", "transformer"]
    assert result.validation["top1"] > 0.7
    assert Ranker.load(result.folder).rank({"flags": ["vip", "new"]}).labels[0] == "vip"
    with pytest.raises(InputError, match=r"nothing to fine-tune.*or give only text columns"):
        fitted(rows, Columns(FIELDS), encoder=bert, finetune=True)


def test_each_users_last_event_is_held_out():
    log = event_rows(60, 0)
    train, *held = split_examples(
        read_examples(log, None, Columns(None, "item", time="day", user="user")), None, TrainConfig()
    )[:3]
    expected = log.sort_values("day").groupby("user").item.agg(list)
    found = [
        [*history, label] for part in held for history, label in zip(part.inputs, part.labels, strict=True)
    ]
    assert sorted(found) == sorted(expected) and len(train) == len(log) - 60


@pytest.mark.parametrize("name", ["history_model", "history_tree_model"])
def test_the_next_item_is_ranked_without_those_of_the_history(name, request):
    folder = request.getfixturevalue(name)
    for engine in Manifest.read(folder).engines:
        ranker = Ranker.load(folder, threads=1, engine=engine)
        following = ranker.rank_many([[f"i{item - 2}", f"i{item}"] for item in range(2, 100)], 3)
        assert np.mean([f"i{item}" in ranking.labels for item, ranking in enumerate(following, 3)]) > 0.9
        everything, repeats = (ranker.rank(["i4", "i5"], ITEMS, repeats=asked) for asked in (None, True))
        assert everything.labels == [label for label in repeats.labels if label not in ("i4", "i5")]
        assert (len(repeats.labels), sum(everything.scores)) == (ITEMS, pytest.approx(1, abs=1e-4))
        assert ranker.rank(["i4", "i5"], allow=["i5", "i9"]).labels == ["i9"]
        assert ranker.rank(["i4", "?"], allow=["i4"]) == shortlist.Ranking([], [], [], True, unknown_items=1)
        assert not {"i5", "i6"} & {*ranker.rank(["i5", *["i4"] * 300], deny=["i6"]).labels}


def test_unknown_items_are_counted_and_an_empty_history_gets_the_popular_ones(history_model):
    ranker = Ranker.load(history_model, threads=1)
    skipping, plain = ranker.rank_many([["new", "i7", 12], np.array(["i7"])])
    assert (skipping.labels, skipping.unknown_items, plain.unknown_items) == (plain.labels, 2, 0)
    counts = np.load(history_model / "counts.npy")
    assert ranker.rank([]).scores == pytest.approx(np.sort(counts)[:-6:-1] / counts.sum(), rel=0.5)
    assert counts[ranker.rank([]).ids].tolist() == np.sort(counts)[:-6:-1].tolist()


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ("i7", "ranks a history, which is written as JSON"),
        ([None], "holds None"),
        (["i1"] * (MAX_HISTORY_ITEMS + 1), "the limit is 10,000"),
    ],
    ids=["text", "none", "long"],
)
def test_a_bad_history_is_refused_with_its_cause(history_model, history, cause):
    with pytest.raises(InputError, match=cause):
        Ranker.load(history_model, threads=1).rank(history)


def test_repeats_are_refused_where_they_mean_nothing(tags_model):
    with pytest.raises(InputError, match="repeats is for a model that ranks the next item"):
        Ranker.load(tags_model).rank("x", repeats=True)


@pytest.mark.parametrize(
    "option", [{"epochs": 3}, {"batch_size": 50}, {"learning_rate": 0.01}, {"seed": 1}], ids=str
)
def test_a_tower_that_trains_its_head_takes_the_runs_options(option, monkeypatch):
    monkeypatch.setattr("shortlist_trainer.plan.MAX_MARGIN_LABELS", 5)
    for data, columns in (
        (event_rows(40, 0), Columns(None, "item", time="day", user="user")),
        (tagged_rows(90, 0), None),
    ):
        base = {"epochs": 2, "encoder": None if columns else "ngram"}
        plain, changed = (fitted(data, columns, **base | own).tower.table.weight for own in ({}, option))
        assert not torch.equal(plain, changed)
