"""`update` and `train --from`: the labels change, and no id moves."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import DataError, InputError, ModelError, Ranker
from shortlist_serving.repository.publishing import publish
from tests.model_fixtures import write_csv
from tests.target_fixtures import FILLERS, QUICK

NEW = [f"my {thing} invoice was {fault}" for thing in ("last", "new", "first") for fault in ("wrong", "late")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", ["text_model", "tree_model", "cascade_model"])
def test_labels_are_added_renamed_merged_and_retired(source, request, phrases, tmp_path):
    old = Ranker.load(folder := request.getfixturevalue(source), threads=1)
    renamed, merged, target, retired = old.labels[:4]

    result = shortlist.update(
        folder,
        NEW,
        ["billing"] * len(NEW),
        catalog={"id": ["parking"], "text": ["where to park a car at the hospital"]},
        rename={renamed: "first", merged: target},
        retire=[retired],
        out=tmp_path / "new",
    )

    assert (result.added, result.retired) == (["parking", "billing"], [retired])
    assert result.renamed == {renamed: "first", merged: target}
    assert result.after["top5"] >= result.before["top5"] - 0.05
    for engine in ("auto", "graph", "flat"):
        new = Ranker.load(result.folder, threads=1, engine=engine)
        assert new.labels == ("first", *old.labels[1:], "parking", "billing")
        assert new.rank("the invoice was wrong again").ids[0] == len(old.labels) + 1
        assert "parking" in new.rank("can I park my car at the hospital").labels
        assert sum(target in own.labels for own in new.rank_many(phrases[merged][:10])) >= 8
        assert not {merged, retired} & set(new.rank(phrases[retired][0], k=1000).labels)
        assert sorted(new.rank("pain", allow=[renamed, merged, retired]).labels) == sorted(["first", target])
        assert new.rank("pain", allow=["first", "never"], ignore_unknown=True).labels == ["first"]


@pytest.mark.parametrize(
    ("source", "inputs", "label"),
    [
        ("tags_model", [f"quokka {word}" for word in FILLERS], ["new"]),
        ("tag_tree_model", [f"quokka {word}" for word in FILLERS], ["new"]),
        ("record_model", [{"subject": f"quokka {word}", "channel": "fax"} for word in FILLERS], "new"),
        ("vector_model", list(4 + np.random.default_rng(0).normal(size=(6, 24))), "new"),
        ("history_model", [[f"i{first}", "i50"] for first in range(44, 50)], "new"),
        ("history_tree_model", [[f"i{first}", "i50"] for first in range(44, 50)], "new"),
    ],
)
def test_every_kind_of_model_learns_a_label(source, inputs, label, request, tmp_path):
    old = Ranker.load(folder := request.getfixturevalue(source), threads=1)
    data = pd.DataFrame({"history": inputs[1:], "label": label}) if "history" in source else inputs[1:]

    shortlist.update(folder, data, None if "history" in source else [label] * 5, out=tmp_path / "new")

    new = Ranker.load(tmp_path / "new", threads=1)
    assert new.labels == (*old.labels, "new") and "new" in new.rank(inputs[0], k=3).labels


def test_the_command_prints_what_changed(cli, tree_model, tmp_path):
    first, second = Ranker.load(shutil.copytree(tree_model, tmp_path / "m")).labels[:2]
    write_csv(tmp_path / "more.csv", [(text, "billing") for text in NEW])
    write_csv(tmp_path / "stock.csv", [("billing", 3), (first, 9)], ("id", "price"))

    done = cli("update", "m", "more.csv", "--catalog=stock.csv", f"--rename={first}=a=b", "--retire", second)

    assert "Adds 1 label(s): 'billing'" in done.out and "to 'a=b'" in done.out
    assert "drawn from the memory of all earlier labels" in done.out and "lacks 148 label(s)" in done.out
    (answer,) = cli("predict", "m", "pain", "--json", "--where", json.dumps({"price": {"min": 5}})).json
    assert answer["labels"] == ["a=b"]


def test_a_full_catalog_retires_what_it_lacks_on_request(vector_model, tmp_path, capsys):
    folder, names = shutil.copytree(vector_model, tmp_path / "m"), Ranker.load(vector_model).labels

    assert shortlist.update(folder, catalog={"id": names[5:]}).retired == []
    assert "lacks 5 label(s), which stay unless --retire-missing" in capsys.readouterr().out
    assert shortlist.update(folder, catalog={"id": names[5:]}, retire_missing=True).retired == list(names[:5])
    assert shortlist.update(folder, catalog={"id": names}).added == []
    assert shortlist.update(folder, restore=names[:1]).added == [names[0]]
    assert set(Ranker.load(folder).rank(np.ones(24), k=40).labels) == {names[0], *names[5:]}


def test_a_retired_item_returns_as_a_label_and_not_within_a_history(history_model, tmp_path):
    shortlist.update(history_model, retire=["i7"], out=(folder := tmp_path / "m"))

    assert shortlist.update(folder, pd.DataFrame({"history": [["i6", "i7"]], "label": ["i8"]})).added == []
    assert "i7" not in Ranker.load(folder).rank(["i6"], k=200).labels
    assert shortlist.update(folder, pd.DataFrame({"history": [["i6"]], "label": ["i7"]})).added == ["i7"]


def test_the_weight_column_is_remembered(pairs, tmp_path):
    rows = pd.DataFrame(pairs[:200], columns=["query", "item"]).assign(clicks=3)
    columns = {"input_column": "query", "label_column": "item", "weight_column": "clicks"}
    shortlist.train(rows, out=tmp_path / "m", encoder="ngram", **columns, **QUICK)
    before = np.load(tmp_path / "m" / "counts.npy").sum()

    today = pd.DataFrame(
        {"query": NEW[:3], "item": [rows["item"][0]] * 2 + ["unclicked"], "clicks": [5, 2, 0]}
    )
    assert shortlist.update(tmp_path / "m", today).added == []
    assert np.load(tmp_path / "m" / "counts.npy").sum() == before + 7


def test_a_published_version_keeps_the_meaning_of_its_labels(tree_model, tmp_path, capsys):
    version = publish(tree_model, tmp_path / "repository", "m").folder
    first = (labels := Ranker.load(version).labels)[0]

    with pytest.raises(InputError, match=r"version 1 of a repository.*--out"):
        shortlist.update(version, rename={first: "other"})
    shortlist.update(version, catalog={"id": [first], "text": ["other words"], "price": [3]})

    printed = capsys.readouterr()
    assert "texts are not learned" in printed.err and "Changes the text" not in printed.out
    assert Ranker.load(version).labels == labels
    assert Ranker.load(version).rank("pain", where={"price": 3}).labels == [first]
    assert shortlist.update(version, rename={first: "other"}, out=tmp_path / "m").renamed == {first: "other"}


def test_a_copy_without_training_takes_names_and_attributes_only(vector_model, tmp_path):
    folder = shutil.copytree(vector_model, tmp_path / "m", ignore=shutil.ignore_patterns("training"))

    shortlist.update(folder, rename={"item 1": "one"}, catalog={"id": ["one"], "new": [True]})

    assert Ranker.load(folder).rank(np.ones(24), where={"new": True}).labels == ["one"]
    with pytest.raises(ModelError, match="has no training/ folder"):
        shortlist.update(folder, retire=["one"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({}, InputError, "nothing to change"),
        ({"rename": {"item 99": "x"}}, InputError, "cannot rename 'item 99'"),
        ({"rename": {"item 1": "item 2", "item 2": "item 1"}}, InputError, "take two steps"),
        ({"retire": ["item 99"]}, InputError, "not a label of this model"),
        ({"retire": [f"item {at}" for at in range(39)]}, InputError, "fewer than two labels"),
        ({"data": ["a text"], "labels": ["x"]}, DataError, "holds text inputs"),
        ({"data": np.ones((2, 5)), "labels": ["x", "x"]}, DataError, "24"),
    ],
)
def test_a_refused_update_changes_nothing(vector_model, tmp_path, change, error, message):
    folder = shutil.copytree(vector_model, tmp_path / "m")
    before = contents(folder)

    with pytest.raises(error, match=message):
        shortlist.update(folder, **change)

    assert contents(folder) == before


@pytest.mark.parametrize("head", ["flat", "tree"])
def test_training_from_a_model_keeps_its_ids(vector_model, vectors, head, tmp_path):
    old, (values, labels) = Ranker.load(vector_model), vectors
    labels = ["a new one" if label == "item 7" else label for label in labels]

    shortlist.train(values, labels, out=tmp_path / "m", from_model=vector_model, head=head, epochs=4, **QUICK)

    new = Ranker.load(tmp_path / "m")
    rankings = new.rank_many(values[:200], deny=["item 7"])
    assert new.labels == (*old.labels, "a new one")
    assert all(own.labels == [new.labels[at] for at in own.ids] for own in rankings)
    assert np.mean([label in own.labels for label, own in zip(labels, rankings, strict=False)]) > 0.9


@pytest.mark.parametrize("source", ["text_model", "tree_model", "cascade_model"])
def test_inputs_and_labels_have_vectors(source, request, phrases):
    ranker = Ranker.load(request.getfixturevalue(source), threads=1)
    first, second = (ranker.embed(phrases[label][:10]) for label in ranker.labels[::20][:2])
    names, cosines = zip(*ranker.nearest_labels(ranker.labels[0], 4), strict=True)

    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 1, atol=1e-5)
    assert (first[:5] @ first[5:].T).mean() > (first @ second.T).mean()
    assert len(set(names) - {ranker.labels[0]}) == 4 and list(cosines) == sorted(cosines, reverse=True)


def test_a_model_whose_files_a_repository_links_to_is_updated_and_the_links_stay(text_model, tmp_path):
    model = shutil.copytree(text_model, tmp_path / "model")
    linked = shutil.copytree(model, tmp_path / "linked", copy_function=os.link)
    before = contents(linked)

    shortlist.update(model, NEW, ["billing"] * len(NEW))

    assert Ranker.load(model).rank(NEW[0]).labels[0] == "billing" and contents(linked) == before
