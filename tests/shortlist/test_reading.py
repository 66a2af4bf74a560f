"""What the readers learn in training reaches the model, and no output takes the place of an input."""

import json
import shutil

import numpy as np
import pytest

import shortlist
from shortlist import InputError, Ranker
from shortlist.output_files import check_destination
from shortlist_core.data.catalog import Catalog
from shortlist_core.format.files import ModelFiles
from shortlist_core.inputs.records import RECORD
from tests.model_fixtures import write_csv

QUICK = {"m": 1, "precision": "fp32", "threads": 1, "quiet": True}


def test_a_records_numbers_are_ranked_as_they_were_learned(tmp_path):
    rows = [
        (f"3.{n + 100}", "x", "large") if n % 2 else (f"4,{n % 90 + 10}", "x", "small") for n in range(300)
    ]
    data = write_csv(tmp_path / "a.csv", rows, ("amount", "note", "label"))
    ranker = Ranker.load(
        shortlist.train(data, input_column=["amount", "note"], out=tmp_path / "m", **QUICK).folder
    )

    records = [{"amount": amount} for amount in ("3.121", 3121, "4,50", 4.5)]
    for inputs in (records, list(map(RECORD.encode, records))):
        assert [own.labels[0] for own in ranker.rank_many(inputs)] == ["large", "large", "small", "small"]


@pytest.mark.parametrize("kind", [int, float])
def test_numbers_name_the_labels_that_were_numbers(kind, tmp_path):
    labels = np.arange(60) % 3
    result = shortlist.train(np.eye(3)[labels], (101 + labels).astype(kind), out=tmp_path / "m", **QUICK)
    ranker, vector = Ranker.load(result.folder), [1, 0, 0]

    assert sorted(ranker.rank(vector, deny=[101]).labels) == [str(kind(102)), str(kind(103))]
    assert ranker.rank(vector, allow=np.array([103.0])).labels == [str(kind(103))]


def test_a_retired_item_stays_retired_until_it_is_a_label(tmp_path):
    catalog = {"sku": list("abcde"), "title": [f"Item {name}" for name in "abcde"], "code": [2**70 + 1] * 5}
    rows = {"history": [["a"], ["b"], ["c"], ["e", "d"]] * 20, "label": ["b", "c", "d", "a"] * 20}
    first = shortlist.train(rows, catalog=catalog, out=tmp_path / "a", **QUICK).folder
    shortlist.update(first, retire=["e"], quiet=True)

    again = shortlist.train(rows, catalog=catalog, from_model=first, out=tmp_path / "b", **QUICK).folder
    assert "e" not in Ranker.load(again).rank(["a"], repeats=True).labels
    stored = Catalog.load(ModelFiles(again))
    assert stored.retired == {"e"} and stored.columns[:2] == ("sku", ["title"])

    rows["label"][::4] = ["e"] * 20
    back = shortlist.train(rows, catalog=catalog, from_model=again, out=tmp_path / "c", **QUICK).folder
    assert Ranker.load(back).rank(["a"]).labels[0] == "e"


@pytest.mark.parametrize("name", ["t.csv", "t.pairs.csv"])
@pytest.mark.parametrize("role", ["data", "labels", "valid", "catalog", "taxonomy"])
def test_an_audit_replaces_no_input(name, role, tmp_path):
    given = {"data": tmp_path / "other.npy", role: write_csv(tmp_path / name, [("x", "a")])}
    with pytest.raises(InputError, match=f"{name}: this command reads it"):
        shortlist.train(**given, audit=tmp_path / "t.csv", out=tmp_path / "m")


def test_a_model_replaces_no_input(tree_model, tmp_path):
    catalog = shutil.copytree(tree_model, tmp_path / "m") / "catalog.json"
    catalog.write_text(json.dumps([{"id": "a"}, {"id": "b"}]))
    with pytest.raises(InputError, match=r"catalog\.json: this command reads it"):
        shortlist.train(catalog=catalog, out=tmp_path / "m")


def test_no_output_replaces_a_part_of_a_folder_of_data(tmp_path):
    for name in ("part.parquet", "labels.csv"):
        (tmp_path / name).touch()
    check_destination(tmp_path / "labels.csv", [".csv"], [tmp_path])
    with pytest.raises(InputError, match="this command reads it"):
        check_destination(tmp_path / "part.parquet", [".parquet"], [tmp_path])
