"""Reading label sets, weights, records and events."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from shortlist import DataError, InputError
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.data.field_types import with_fields
from shortlist_core.evaluation.judged_rows import examples_to_judge, warn_of_repeats
from shortlist_core.format.schema import Description
from shortlist_core.inputs.records import Schema
from shortlist_core.limits import MAX_ROW_LABELS
from shortlist_core.values.numbers import as_number

SETS = [["a", "b"], [], ["c"]]


def read(tmp_path, name, content, **columns):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read_examples(tmp_path / name, columns=Columns(**columns))


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", "text,label\nx,b| a|a\ny,\nz,c|\n", {"separator": "|"}),
        ("a.csv", "Text;Labels\nx;a  b\ny;\nz;c\n", {"separator": " "}),
        ("a.csv", 'text,labels\nx,"[\'a\', \'b\']"\ny,[]\nz,"[""c""]"\n', {}),
        ("a.csv", "text,tags\nx,['a' 'b']\ny,\nz,c\n", {"label": "tags", "multilabel": True}),
        ("a.jsonl", "".join(json.dumps({"text": "x", "label": own}) + "\n" for own in SETS), {}),
    ],
)
def test_every_spelling_of_label_sets_gives_the_same(name, content, columns, tmp_path):
    assert read(tmp_path, name, content, **columns).labels == SETS


def test_label_sets_in_memory():
    matrix, texts = np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1]]), ["x", "y", "z"]
    assert read_examples(pa.table({"text": texts, "labels": SETS})).labels == SETS
    assert read_examples(texts, [{"b", "a"}, (), np.array(["c"])]).labels == SETS
    assert read_examples(texts, pd.DataFrame(matrix, columns=list("abc"))).labels == SETS
    assert read_examples(texts, sparse.csr_array(matrix)).labels == [["0", "1"], [], ["2"]]
    with pytest.raises(DataError, match="row 0: a matrix of labels holds only 0 and 1"):
        read_examples(texts, 2 * matrix)


def test_fasttext_lines_and_pairs_give_sets(tmp_path):
    assert read(tmp_path, "a.train", "__label__c z\n__label__b __label__a x\n").labels == [["c"], ["a", "b"]]
    pairs = read(tmp_path, "a.csv", "text,label\nx,b\nz,c\nx,a\nx,b\n", multilabel=True)
    assert (pairs.inputs, pairs.labels, pairs.numbers) == (["x", "z"], [["a", "b"], ["c"]], [2, 3])
    with pytest.raises(DataError, match="line 3: its weight differs"):
        read(tmp_path, "a.csv", "text,label,w\nx,a,1\nx,b,2\n", multilabel=True, weight="w")


def test_too_many_labels_are_refused_with_their_row():
    with pytest.raises(DataError, match="row 1: the row has 1,001 labels; the limit is 1,000"):
        read_examples(["x", "y"], [["a"], list(range(MAX_ROW_LABELS + 1))])


def test_a_text_column_keeps_its_place_beside_the_newer_names():
    table = {"text": ["x"], "label": ["a"], "labels": [["b"]], "history": ["old"], "record": ["7"]}
    assert (read_examples(table).inputs, read_examples(table).labels) == (["x"], ["a"])
    assert read_examples(table, columns=Columns("history")).kind == "text"


def test_a_zero_weight_is_no_evidence(tmp_path):
    examples = read(tmp_path, "a.csv", "text;label;Clicks\nx;a;2,5\ny;b;0\nz;c;1 200\n", weight="clicks")
    assert (examples.catalog.names, examples.targets.weights.tolist()) == (("a", "c"), [2.5, 1200])


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        ("-1", "is -1"),
        ("", "is missing"),
        ("NaN", "is missing"),
        ("inf", "not a finite"),
        ("many", "not a finite"),
    ],
)
def test_a_bad_weight_is_an_error_with_its_row(weight, cause, tmp_path):
    with pytest.raises(DataError, match=f"line 3: the weight .*{cause}"):
        read(tmp_path, "a.csv", f"text,label,w\nx,a,1\ny,b,{weight}\n", weight="w")


@pytest.mark.parametrize(
    "text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "+1.2345e3", " 1\xa0234.5 "]
)
def test_numbers_as_people_write_them(text):
    assert as_number(text) == 1234.5


def test_a_number_that_may_mean_two_things_is_refused():
    assert [as_number(text) for text in ("0,125", "1.250", "1,250,000", "n/a")] == [
        0.125,
        1.25,
        1250000,
        None,
    ]
    with pytest.raises(InputError, match=r"1,250 may mean 1250 or 1\.250"):
        as_number("1,250")


@pytest.fixture
def mixed():
    rows = range(40)
    return pd.DataFrame(
        {
            "title": [f"title number {row}" for row in rows],
            "colour": [["Red", "dark green"][row % 2] for row in rows],
            "size": [None if row == 3 else 1.5 * row for row in rows],
            "zip": [f"0{row % 5}123" for row in rows],
            "shop_id": [row % 3 for row in rows],
            "used": [row % 2 == 0 for row in rows],
            "tags": [["a", f"t{row}"] for row in rows],
            "counts": [f"1:0.5 {row + 2}:2" for row in rows],
            "label": [row % 2 for row in rows],
        }
    )


def test_types_are_inferred_alike_from_a_frame_and_its_csv(mixed, tmp_path, capsys):
    columns = Columns(list(mixed.columns[:-1]))
    mixed.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    typed, written = (
        with_fields(read_examples(data, columns=columns)) for data in (mixed, tmp_path / "a.csv")
    )
    types = ["text", "category", "number", "category", "category", "category", "list", "sparse"]
    assert [field["type"] for field in typed.fields] == types
    assert [field | {"marks": "," * (field["type"] == "number")} for field in typed.fields] == written.fields
    assert typed.each(Schema(typed.fields).values) == written.each(Schema(typed.fields).values)
    assert "Fields: title (text), colour (category), size (number)" in capsys.readouterr().err


def test_a_type_can_be_overridden_and_a_bad_value_names_its_row(mixed):
    def fields(**types):
        return with_fields(read_examples(mixed, columns=Columns(["title", "size"], types=types))).fields

    assert fields(SIZE="category")[1]["type"] == "category"
    with pytest.raises(InputError, match="a type is given for 'sise', which is not an input column"):
        fields(sise="number")
    mixed["size"] = mixed["size"].astype(object).where(mixed.index != 7, "12 kg")
    with pytest.raises(DataError, match="row 7: the number field 'size': '12 kg' is not a finite number"):
        fields()


@pytest.mark.parametrize("name", ["train.txt", "eurlex.libsvm"])
def test_the_files_of_extreme_classification_are_records(name, tmp_path, capsys):
    examples = with_fields(read(tmp_path, name, "4 9 3\n0,2 1:0.5 7:1\n 2:1\n1 3:1e-3 4:2 # note\n"))
    assert examples.labels == [["0", "2"], [], ["1"]]
    assert examples.each(Schema(examples.fields).values)[2] == {"features": {"3": 0.001, "4": 2}}
    assert "has 3 rows, but its first line says 4" in capsys.readouterr().err
    assert read(tmp_path, name, "+1 1:1 2:1\n-1 2:1\n").labels == ["+1", "-1"]


@pytest.mark.parametrize(
    "times",
    [
        (9, 10, 100),
        ("31.12.2025", "1.1.2026", "2.1.2026"),
        ("Dec 9, 2025", "Dec 10, 2025", "2026-01-01 08:00"),
    ],
)
def test_events_are_ordered_by_their_times(times):
    log = {
        "user": ["b", "a", "a", "a"],
        "label": ["w", "z", "x", "y"],
        "at": [times[at] for at in (0, 2, 0, 1)],
    }
    events = read_examples(log, columns=Columns(time="at", user="user"))
    assert list(zip(events.inputs, events.labels, strict=True)) == [
        ([], "x"),
        (["x"], "y"),
        (["x", "y"], "z"),
        ([], "w"),
    ]
    assert events.inputs[1:].latest(3).tolist() == [[1, -1, -1], [2, 1, -1], [-1, -1, -1]]
    assert np.shares_memory(events.take([2]).inputs.items, events.targets.ids)


def test_a_column_of_histories_adds_its_items_to_the_labels(tmp_path):
    examples = read(tmp_path, "a.csv", 'history,label\n"[7, 8]",9\n[],7\n')
    assert (examples.kind, list(examples.inputs), examples.catalog.names) == (
        "history",
        [["7", "8"], []],
        ("7", "8", "9"),
    )


def test_an_event_that_is_recorded_twice_counts_once(capsys):
    log = {"user": ["u"] * 3, "label": ["a", "b", "b"], "at": [1, 2, 2]}
    last = examples_to_judge(log, None, Columns(user="user", time="at"), None)
    assert (list(last.inputs), last.labels) == ([["a"]], ["b"])
    assert "Left out 1 event(s) with the user, item and time of another" in capsys.readouterr().err

    warn_of_repeats(examples_to_judge(log, None, Columns(user="user"), None))
    assert "in 1 of 1 rows the next item is in the history already" in capsys.readouterr().err


def test_a_models_weight_column_is_read_where_a_table_has_it():
    columns = Columns(model=Description("text", weight_column="clicks", spellings={"weight": ","}))
    table = {"text": ["x", "y"], "label": ["a", "b"]}
    weighted = read_examples(table | {"Clicks": ["0", "1.500"]}, None, columns)
    assert (weighted.labels, weighted.targets.weights.tolist()) == (["b"], [1500])
    assert read_examples(table, None, columns).labels == ["a", "b"]


def test_a_log_is_read_with_the_models_columns_and_spelling(tmp_path):
    trained = read(tmp_path, "a.csv", "who,sku,at\nu,a,31/01/2026\n", user="who", label="sku", time="at")
    model = Description("history", None, "sku", None, "who", "at", spellings=trained.columns.spellings)
    events = read(tmp_path, "b.csv", "who,sku,at\nu,b,01/03/2026\nu,a,03/02/2026\n", model=model)
    assert list(zip(events.inputs, events.labels, strict=True)) == [([], "a"), (["a"], "b")]
