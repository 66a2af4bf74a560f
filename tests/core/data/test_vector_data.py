import json

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from shortlist import DataError, InputError
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.data.readers.tables import open_table
from shortlist_core.data.table import cell_input
from shortlist_core.inputs.vectors import checked_vector, parsed_vector
from tests.model_fixtures import write_csv

VECTORS = np.array([[0.5, -1, 2.25], [1, 2, 3]], np.float32)
LABELS = ["007", "7"]


def test_every_source_gives_the_same_vectors(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS.astype(">f8"))
    np.save(tmp_path / "labels.npy", LABELS)
    (tmp_path / "labels.txt").write_text("007\r\n7\r\n\r\n")
    columns, header = {"vector": VECTORS.tolist(), "label": LABELS}, ("vector", "label")
    rows = list(zip(*columns.values(), strict=True))
    (tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    )
    fixed = pyarrow.FixedSizeListArray.from_arrays(VECTORS.ravel(), 3)
    pyarrow.parquet.write_table(pyarrow.table(columns | {"vector": fixed}), tmp_path / "a.parquet")
    (tmp_path / "german.csv").write_text("vector;label\n0,5 -1 2,25;007\n1 2 3;7\n")
    sources = [
        (tmp_path / "a.npy", LABELS),
        (tmp_path / "a.npy", tmp_path / "labels.npy"),
        (tmp_path / "a.npy", tmp_path / "labels.txt"),
        (tmp_path / "a.npy", write_csv(tmp_path / "a.csv", rows, header)),
        *((tmp_path / name,) for name in ("a.csv", "german.csv", "a.jsonl", "a.parquet")),
        (write_csv(tmp_path / "b.csv", rows, ("embedding", "label")), None, Columns("embedding")),
        (VECTORS, np.array(LABELS)),
        (pandas.DataFrame(VECTORS), pandas.Series(LABELS)),
        (pandas.DataFrame(columns),),
        (pyarrow.table(columns),),
    ]
    for source in sources:
        examples = read_examples(*source)
        assert (examples.kind, examples.labels) == ("vector", LABELS)
        np.testing.assert_array_equal(np.array(examples.inputs), VECTORS, strict=True)


def test_a_float32_file_is_mapped_and_not_copied(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    assert not any(row.flags.writeable for row in read_examples(tmp_path / "a.npy", LABELS).inputs)


@pytest.mark.parametrize(
    "text",
    [
        *("[0.5, -1, 2.25]", "0.5,-1,2.25", "[ 0.5  -1.\n 2.25]", "{5e-1,-1,2.25}", "(0.5; −1; 2.25)"),
        *("[0,5; -1; 2,25]", "0,5 -1 2,25", "[0,5, -1, 2,25]"),
    ],
)
def test_written_vectors(text):
    assert parsed_vector(text).tolist() == [0.5, -1, 2.25]


def test_commas_between_whole_numbers_separate_them():
    for text in ("[1,2,3,4]", "[1, 2, 3, 4]", "[1,2,3, 4]"):
        assert parsed_vector(text).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[1, 2]", "has 2 values, but 3 are expected"),
        ("[1, nan, 3]", "NaN at index 1"),
        ("[1, , 3]", "written as a list of numbers"),
        ("1.23,4,5; 2; 3", "written as a list of numbers"),
        ("[1 ... 3]", "numpy cut this one short"),
    ],
)
def test_a_bad_vector_is_named(cell, cause, tmp_path):
    path = write_csv(tmp_path / "a.csv", [("[1, 2, 3]", "a"), (cell, "b")], ("vector", "label"))
    with pytest.raises(DataError, match=f"line 3: .*{cause}"):
        read_examples(path)
    value = cell_input(open_table(path), "vector", cell)
    with pytest.raises(InputError, match=cause):
        checked_vector(value, 3)


@pytest.mark.parametrize(
    ("array", "labels", "cause"),
    [
        (VECTORS, None, "holds no labels"),
        (VECTORS, ["a"], "2 of input, 1 of label"),
        (VECTORS, 7, "expected a list"),
        (VECTORS[0], LABELS, r"shape \(3,\)"),
        (VECTORS.astype(object), LABELS, "Python objects are never loaded"),
    ],
)
def test_a_bad_array_file_is_refused(array, labels, cause, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=cause):
        read_examples(tmp_path / "a.npy", labels)
