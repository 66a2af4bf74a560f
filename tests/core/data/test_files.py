"""Files as people save or type them give the result of a clean one, or a message with the cause."""

import csv
import datetime
import gzip
import io
import json
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist import DataError
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.data.readers import json_files, text_files, workbooks
from shortlist_core.data.readers.tables import open_table

PAIRS = [
    ('say "hi", twice; or not', "NA"),
    ("two\nlines", "null"),
    ("café – 5 €", "007"),
    ("a", "7"),
    ("b", "1.0"),
]
HEADER = ("text", "label")


def as_csv(rows=(HEADER, *PAIRS), lineterminator="\n", **options):
    text = io.StringIO()
    csv.writer(text, lineterminator=lineterminator, **options).writerows(rows)
    return text.getvalue()


def as_xlsx(**sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


CSV = as_csv()
OBJECTS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


@pytest.fixture
def write(tmp_path):
    def written(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return written


def pairs_in(path, **options):
    examples = read_examples(path, **options)
    return list(zip(examples.inputs, examples.labels, strict=True))


ORDINARY = {
    "semicolons.csv": as_csv(delimiter=";"),
    "tabs.csv": as_csv(delimiter="\t"),
    "bars.csv": as_csv(delimiter="|"),
    "commas.tsv": CSV,
    "declared.csv": "sep=^\n" + as_csv(delimiter="^"),
    "mark.csv": CSV.encode("utf-8-sig"),
    "excel's unicode.txt": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "unmarked.csv": CSV.encode("utf-16-be"),
    "utf-32.csv": CSV.encode("utf-32"),
    "windows.csv": CSV.encode("cp1252"),
    "mac.csv": as_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "unended.csv": CSV.rstrip(),
    "title.csv": '"Tickets", all of them\nLabel,mine\nExported,today\n\n' + CSV,
    "empty rows.csv": "\n,\n" + as_csv([HEADER, *PAIRS[:2], (), ("  ",), ("", ""), *PAIRS[2:], ("", "", "")]),
    "names.csv": as_csv([(" Text", "LABEL "), *PAIRS]),
    "spaced.csv": "label, text\n" + "".join(f"{label}, {as_csv([[text]])}" for text, label in PAIRS),
    "indexed.csv": as_csv([("", *HEADER), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "trailing.csv": as_csv([HEADER, *((*pair, "") for pair in PAIRS)]),
    "joined.csv": as_csv([HEADER, *PAIRS[:2]]) + "\ufeff" + as_csv([HEADER, *PAIRS[2:]]),
    "pasted.csv": f"```csv\n{CSV}```\n",
    "ÉTÉ (copy).CSV.GZ": gzip.compress(CSV.encode("utf-16")),
    "packed.jsonl": gzip.compress(JSONL.encode()),
    "loose.jsonl": ("// tickets\n\n" + JSONL.replace("}\n", "}\r\n \n")).encode("utf-8-sig"),
    "array.json": json.dumps(OBJECTS, indent=2),
    "lines.txt": JSONL,
    "plain.xlsx": as_xlsx(data=[HEADER, *PAIRS]),
    "misnamed.csv": as_xlsx(data=[HEADER, *PAIRS]),
    "busy.xlsx": as_xlsx(
        notes=[["Read me"], ["text"]],
        data=[["Tickets"], [], [None, "Text", "Label"], [], *((None, *pair) for pair in PAIRS)],
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_reads_as_a_clean_one(name, write):
    assert pairs_in(write(name, ORDINARY[name])) == PAIRS
    assert len(list(open_table(write(name, ORDINARY[name])).rows)) == len(PAIRS)


CELLS = st.text('ab ,;\t|"\n\ré', min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=300)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(as_csv([HEADER, *pairs], "\r\n", delimiter=separator).encode())
    assert [tuple(row.values()) for _, row in open_table(path).rows] == pairs


def test_tabs_need_no_quoting(write):
    path = write("a.tsv", 'text\tlabel\n"Hi" she said\ta\n"open\tb\n5 inch"\tc\n"a ""b"""\td\n')
    assert read_examples(path).inputs == ['"Hi" she said', '"open', '5 inch"', 'a "b"']


def test_in_one_column_commas_are_text(write):
    table = 'text\na, b\n\n"c, d"\n'
    for name, content in {
        "a.csv": table,
        "b.csv": f"# Mine\nRows: 2\n{table}",
        "a.txt": "a, b\n\nc, d",
    }.items():
        assert [row for _, row in open_table(write(name, content)).rows] == [
            {"text": "a, b"},
            {"text": "c, d"},
        ]
    assert [row["text"] for _, row in open_table(write("b.csv", 'text\n""\nb\n')).rows] == ["", "b"]


def test_a_value_is_not_taken_for_the_header(write):
    path = write("a.csv", "body,kind\nhello,text\nhi,image\n")
    assert open_table(path).columns == ["body", "kind"]
    assert read_examples(path, columns=Columns("Body", "kind")).labels == ["text", "image"]


def test_every_cell_is_kept_under_a_name_of_its_own(write):
    ((number, row),) = open_table(write("a.csv", ",Text ,n,n,\n0,a,1,2,\n")).rows
    assert (number, row) == (2, {"column 1": "0", "Text ": "a", "n (1)": "1", "n (2)": "2"})


@pytest.mark.parametrize("name", ["cooking.train", "cooking", "cooking.txt"])
def test_fasttext_lines(name, write):
    path = write(name, "__label__007 how, now\n\nbrown cow __label__NA\r\n")
    assert pairs_in(path) == [("how, now", "007"), ("brown cow", "NA")]


def test_a_sheet_is_read_as_it_is_shown(tmp_path, capsys):
    book = openpyxl.Workbook()
    book.active.append(HEADER)
    labels = [(7, "000"), (7.0, "General"), (1, "0.0"), (1.25, "0.0"), (True, "General"), ("#N/A", "General")]
    for label, shown_as in [*labels, (datetime.date(2024, 1, 31), "yyyy-mm-dd")]:
        book.active.append(("a_x000D_b", label))
        book.active.cell(book.active.max_row, 2).number_format = shown_as
    book.save(tmp_path / "a.xlsx")
    examples = read_examples(tmp_path / "a.xlsx")
    assert (examples.inputs[0], examples.labels) == (
        "a\rb",
        ["007", "7", "1.0", "1.25", "TRUE", "2024-01-31"],
    )
    assert "blank label: row 7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        (
            "a.csv",
            'text,label\n"a\nb",Cat\nc,cat\nd,cat\n',
            "'Cat' (line 2) and 'cat' (line 4, 5) differ only",
        ),
        ("a.csv", "text,label\na,cat\nb,cat \n", "'cat' (line 2) and 'cat ' (line 3) differ only"),
        ("a.csv", "text,label\na,é\nb,e\u0301\n", "(line 3) differ only"),
        ("a.csv", "text,label\na,b\nc, d\n", "' d' (line 3) has space around it"),
        ("a.csv", "text,label\na,b\xa0c\n", "(line 2) has space around it or a hidden character"),
        ("a.csv", "text,label\na,b\nTotal\n", "last columns are read as blank: line 3"),
        (
            "a.csv",
            "text,label,\n" + "a,b,\n" * 1000 + "c,d,e\n",
            "without a name, which is not read: line 1002",
        ),
        ("a.csv", CSV.encode("cp1252"), "read as Windows-1252, so line 5 has 'café – 5 €,007'"),
        ("a.csv", "Tickets\n" + CSV, "the header is on line 2"),
        (
            "a.xlsx",
            as_xlsx(train=[HEADER, *PAIRS], test=[HEADER]),
            "only the sheet 'train' is read, though 'test'",
        ),
    ],
    ids=range(10),
)
def test_what_may_be_a_slip_is_reported_with_its_lines(name, content, warning, write, capsys):
    read_examples(write(name, content))
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "hello,a\nbye,b\n", "add a header if there is none"),
        ("a.csv", "\n \n", "is empty"),
        ("a.csv", "text,label,notes\na,b,\nc, d,e,\n", "line 3: 4 fields, but the header has 3"),
        ("a.csv", "text,image,label\na,b,c\n", "more than one column named 'text' or 'image'"),
        ("a.csv", "text,label\na," + "b" * 10_001, "line 2: the label has 10,001 characters"),
        ("a.csv", "text,label" + ",x" * 20_000, "more columns than the limit"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "unfinished gzip"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}\n{"text": "c"}]', "line 2: not valid JSON"),
        ("a.json", '[{"text": "a"},\n', "not valid JSON"),
        ("a.json", '[\n["a", "b"]]', "line 2: expected a JSON object"),
        ("a.jsonl", '{"text": "a", "label": "\\ud800"}', "line 1: the label .* is not valid Unicode"),
        ("a.jsonl", '{"a": ' + "[" * 100 + "]" * 100 + "}", "line 1: nested deeper than the limit of 100"),
        ("a.jsonl", '{"a": ' + "[" * 100_000, "line 1: nested deeper than the limit of 100"),
        ("a.xlsx", ORDINARY["plain.xlsx"][:999], "not a readable .xlsx workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "old .xls workbook"),
        ("a.png", b"\x89PNG\r\n", "is one image"),
    ],
    ids=range(16),
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(name, content, cause, write):
    with pytest.raises(DataError, match=cause):
        read_examples(write(name, content))


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (text_files, "MAX_LINE_CHARACTERS", "tabs.csv"),
        (json_files, "MAX_LINE_CHARACTERS", "array.json"),
        (workbooks, "MAX_WORKBOOK_BYTES", "plain.xlsx"),
    ],
)
def test_size_limits_hold(module, limit, name, write, monkeypatch):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(DataError, match=r"limit (of|is) 20\b"):
        read_examples(write(name, ORDINARY[name]))


@settings(max_examples=200)
@given(st.sampled_from(sorted(ORDINARY)), st.integers(0, 9999), st.binary(max_size=3))
def test_any_damage_gives_rows_or_a_data_error(tmp_path_factory, name, position, damage):
    content = ORDINARY[name].encode() if isinstance(ORDINARY[name], str) else ORDINARY[name]
    path, position = tmp_path_factory.getbasetemp() / name, position % len(content)
    path.write_bytes(content[:position] + damage + content[position + 2 :])
    try:
        assert read_examples(path).labels
    except DataError as error:
        assert name in str(error)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.tsv", "a.jsonl", "a.parquet"])
def test_rows_stream(name, write, tmp_path):
    text, count = "word " * 400, 12_000  # 24 MB
    if name == "a.parquet":
        texts = [f"{row}{text}" for row in range(count)]
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / name)
    elif name == "a.jsonl":
        write(name, f'{{"text": "{text}"}}\n' * count)
    else:
        content = ("text\tlabel\n" + f"{text}\ta\n" * count).encode()
        write(name, gzip.compress(content, 1) if name.endswith("gz") else content)
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_table(tmp_path / name).rows) == count
        assert tracemalloc.get_traced_memory()[1] < 12e6
    finally:
        tracemalloc.stop()


def test_a_quoted_tab_and_line_break_stay_in_their_row(write, capsys):
    pairs = [("a\tb\nc", "x"), ("d", "y")]
    assert pairs_in(write("a.tsv", as_csv([HEADER, *pairs], delimiter="\t"))) == pairs
    assert "line 2: a quoted value runs over several lines" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.dat", "a.psv.gz", "export"])
@pytest.mark.parametrize("kind", ["bars.csv", "excel's unicode.txt", "lines.txt", "plain.xlsx"])
def test_a_table_is_one_whatever_its_ending(name, kind, write):
    assert pairs_in(write(name, ORDINARY[kind])) == PAIRS


@pytest.mark.parametrize("user", ["user_id", "user_id:token"])
def test_recboles_events(user, write):
    path = write("a.inter", "user_id:token\titem_id:token\ttimestamp:float\n1\tb\t20\n1\ta\t10\n")
    columns = Columns(label="item_id", user=user, time="timestamp")
    assert pairs_in(path, columns=columns) == [([], "a"), (["a"], "b")]


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("u,a\nu,b\nall,Total\n", "line 4: the last row has 'Total'"),
        ("u,a\nu,b\nGrand total:,2\n", "line 4: the last row has 'Grand total:'"),
        ("u,a\nu ,b\n", "the users 'u' (line 2) and 'u ' (line 3) differ only"),
        ("7,a\n7.0,b\n", "the users '7' (line 2) and '7.0' (line 3) differ only"),
    ],
)
def test_a_slip_in_a_log_is_named(rows, warning, write, capsys):
    read_examples(write("a.csv", f"user,label\n{rows}"), columns=Columns(user="user"))
    assert warning in capsys.readouterr().err
