"""Repeats, direction, baskets, new items and the daily round, on logs whose rules are known."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import InputError, Ranker
from shortlist_core.data.columns import Columns
from shortlist_core.evaluation.judged_rows import as_baskets, examples_to_judge
from shortlist_core.format.manifest import Manifest
from tests.model_fixtures import run_cli
from tests.target_fixtures import EVENTS, QUICK, trained

AISLES, SHELF = 8, 12


def groceries(users, seed):
    """Each user keeps to one aisle, and has three staples in it. A basket has most of those, and one more."""
    generator, rows = np.random.default_rng(seed), []
    for user in range(users):
        shelf = [f"a{user % AISLES}-{place}" for place in generator.permutation(SHELF)]
        for day in range(6):
            items = {*generator.choice(shelf[:3], 4), generator.choice(shelf)}
            rows += [
                (f"u{user}", item, day, f"order {user}-{day}")
                for item in generator.permutation(sorted(items))
            ]
    return pd.DataFrame(rows, columns=["user", "item", "day", "order"])


@pytest.fixture(scope="module")
def basket_model(tmp_path_factory):
    ids = [f"a{aisle}-{place}" for aisle in range(AISLES) for place in (*range(SHELF), "new")]
    catalog = {
        "id": ids,
        "text": [
            f"{['tea', 'soap', 'rice', 'wine', 'milk', 'fish', 'nuts', 'jam'][int(name[1])]} pack"
            for name in ids
        ],
    }
    return trained(
        tmp_path_factory,
        "baskets",
        groceries(400, 0),
        basket_column="order",
        catalog=catalog,
        m=None,
        **EVENTS,
    )


@pytest.mark.parametrize("head", ["flat", "tree"])
def test_the_next_episode_comes_first(head, tmp_path_factory):
    starts = np.random.default_rng(0).integers(95, size=500)
    rows = [(user, f"e{start + day}", day) for user, start in enumerate(starts) for day in range(5)]
    folder = trained(
        tmp_path_factory, "episodes", pd.DataFrame(rows, columns=["user", "item", "day"]), head=head, **EVENTS
    )
    firsts = [
        ranking.labels[0] for ranking in Ranker.load(folder).rank_many([[f"e{at}"] for at in range(2, 96)])
    ]
    assert firsts == [f"e{at + 1}" for at in range(2, 96)]


def test_repeats_are_the_default_where_items_recur(basket_model, history_model):
    ranker, history = Ranker.load(basket_model, threads=1), ["a3-7", "a3-2", "a3-5"] * 3 + ["a3-9"]
    assert set(ranker.rank(history, 3).labels) == {"a3-7", "a3-2", "a3-5"}
    assert not set(history) & set(ranker.rank(history, 50, repeats=False).labels)
    assert ranker.rank(history, coverage=0.8).labels[0] in history
    with pytest.raises(InputError, match="coverage cannot be combined with repeats=False"):
        ranker.rank(history, coverage=0.8, repeats=False)
    assert "i5" not in Ranker.load(history_model).rank(["i5"], 50).labels


def test_the_whole_history_counts(basket_model):
    history = ["a3-7"] * 300 + [f"a3-{place}" for place in range(6)] * 5
    assert Ranker.load(basket_model).rank(history).labels[0] == "a3-7"


def test_an_item_without_events_is_recommended_where_like_items_are(basket_model, tmp_path):
    model = shutil.copytree(basket_model, tmp_path / "model")
    shortlist.update(model, catalog={"id": ["later"], "text": ["wine pack"]}, quiet=True)
    for aisle in range(AISLES):
        history = [f"a{aisle}-{place}" for place in range(3)]
        listed = Ranker.load(basket_model).rank(history, SHELF + 1).labels
        assert [item for item in listed if "new" in item] == [f"a{aisle}-new"]
        assert ("later" in Ranker.load(model).rank(history, SHELF + 2).labels) == (aisle == 3)


def test_evaluate_judges_baskets_beside_simple_methods_and_splits_by_time(basket_model, tmp_path):
    groceries(50, 1).sample(frac=1, random_state=0).to_csv(log := tmp_path / "log.csv", index=False)
    last, later = (
        json.loads(run_cli("evaluate", basket_model, log, "--json", *flags).stdout)
        for flags in ((), ("--since", 4))
    )
    assert (last["rows"], later["rows"]) == (50, 100) and last["ndcg10"] > 0.85
    popularity, own, follows = (figures["ndcg10"] for figures in last["baselines"].values())
    assert popularity < follows < own <= last["ndcg10"] + 0.02
    assert "has no event at or after '9'" in run_cli("evaluate", basket_model, log, "--since", 9).stderr


def test_predict_writes_a_list_for_every_user(basket_model, tmp_path):
    (events := groceries(20, 2)).drop(columns="order").to_csv(tmp_path / "log.csv", index=False)
    run_cli(
        "predict", basket_model, "--input", tmp_path / "log.csv", "--output", tmp_path / "lists.jsonl"
    ).check_returncode()
    lists, ranker = pd.read_json(tmp_path / "lists.jsonl", lines=True), Ranker.load(basket_model)
    expected = {user: ranker.rank(items.tolist()).labels for user, items in events.groupby("user")["item"]}
    assert dict(zip(lists["user"], lists["labels"], strict=True)) == expected


def test_a_basket_is_judged_whole_and_by_its_mean_weight():
    lines = [("u", "a", 1, "first", 1), ("u", "b", 32, "second", 1), ("u", "c", 30, "second", 5)]
    lines += [("v", "a", 1, "one", 1), ("v", "b", 31, "two", 2)]
    log = pd.DataFrame(lines, columns=["user", "item", "day", "order", "quantity"])
    columns = Columns(label="item", time="day", user="user", basket="order", weight="quantity")
    both, later = (as_baskets(examples_to_judge(log, None, columns, None, since)) for since in ("30", "31"))
    assert (both.labels, both.targets.weights.tolist()) == ([["b", "c"], ["b"]], [3, 2])
    assert later.labels == [["b"]]


def test_a_log_without_a_rule_gets_baselines_a_warning_and_lists_for_all(tmp_path):
    items = np.random.default_rng(0).integers(200, size=600)
    log = pd.DataFrame({"user": np.arange(600) // 4, "item": items, "day": np.arange(600), "quantity": 1})
    log.to_csv(file := tmp_path / "log.csv", index=False)
    model = shortlist.train(file, out=tmp_path / "m", weight_column="quantity", epochs=2, **QUICK | EVENTS)
    assert not Manifest.read(model.folder).second_stage
    judged = run_cli("evaluate", model.folder, file, "--json")
    assert len(json.loads(judged.stdout)["baselines"]) == 3
    assert "100.0% of the rows (150 of 150) have an input that the model trained on" in judged.stderr
    log.assign(quantity=[0] * 4 + [None] * 596).to_csv(file, index=False)
    assert len(run_cli("predict", model.folder, "--input", file, "--json").stdout.splitlines()) == 150


def test_an_update_learns_what_follows(history_model, tmp_path):
    rows = [(user, item, day) for user in range(60) for day, item in enumerate(["i70", "i20"])]
    shortlist.update(
        history_model, pd.DataFrame(rows, columns=["user", "item", "day"]), out=tmp_path / "m", quiet=True
    )
    assert "i20" not in Ranker.load(history_model).rank(["i70"], 3).labels
    assert "i20" in Ranker.load(tmp_path / "m").rank(["i70"], 3).labels


def test_an_update_judges_histories_that_hold_new_items(history_model, tmp_path):
    rows = [(user, item, day) for user in range(60) for day, item in enumerate([f"new{user}", "i70", "i71"])]
    events = pd.DataFrame(rows, columns=["user", "item", "day"])
    result = shortlist.update(history_model, events, out=tmp_path / "m", quiet=True)
    assert len(result.added) == 60
    assert "i71" in Ranker.load(tmp_path / "m").rank(["new3", "i70"], 3).labels


def test_a_new_item_that_only_starts_a_history_is_placed_by_its_text(history_model, tmp_path):
    events = pd.DataFrame({"user": [*"abb"], "item": ["new", "i70", "i71"], "day": [1, 1, 2]})
    catalog = {"id": ["new", "i5"], "text": ["red shoe", "big red shoe"]}
    shortlist.update(history_model, events, catalog=catalog, out=tmp_path / "m", quiet=True)
    ranker = Ranker.load(tmp_path / "m")
    assert "new" in ranker.rank(["i3", "i4"], 10).labels
    assert sum("new" in ranker.rank([f"i{item}"]).labels for item in range(120)) < 12


def test_an_update_may_replace_every_item(history_model, tmp_path):
    shortlist.update(history_model, catalog={"id": ["a", "b"]}, retire_missing=True, out=tmp_path / "m")
    assert Ranker.load(tmp_path / "m").rank(["a"]).labels == ["b"]


def test_the_plan_names_the_basket_flag_and_counts_repeats_within_a_day(capsys):
    views = pd.DataFrame(
        [(user, item, 1) for user in range(40) for item in "abcad"], columns=["user", "item", "day"]
    )
    shortlist.train(views, dry_run=True, **EVENTS)
    plan = capsys.readouterr().out
    assert "give --basket-column" in plan and "ranked by default (25.0% of the events repeat" in plan
