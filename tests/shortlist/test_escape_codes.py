"""Users' text cannot drive the terminal."""

import pytest

from shortlist import DataError
from shortlist.display import plain_table, results
from shortlist_core.system.progress import note, progress_bar, warn
from tests.model_fixtures import write_csv

CODES, SHOWN = "\x1b]0;x\x07\x9b2J\u202e", r"\x1b]0;x\x07\x9b2J\u202e"


def is_harmless(text):
    return all(line.isprintable() for line in text.split("\n"))


def test_errors_notes_warnings_and_tables_spell_them_out(capsys):
    note(CODES)
    warn(CODES)
    with progress_bar(CODES, 1):
        results.print(plain_table("", [CODES, CODES], [[CODES, "1"]]))
    printed = "".join(capsys.readouterr())
    assert is_harmless(printed) and printed.count(SHOWN) == 6
    assert str(DataError(CODES)) == SHOWN


@pytest.mark.parametrize("columns", [[], ["--input-column", f"a{CODES}", "--input-column", f"b{CODES}"]])
def test_no_command_passes_them_on_from_columns_labels_or_file_names(cli, columns, tmp_path):
    rows = [(f"word{row % 3} and more {row}", row % 5, f"{CODES}{row % 3}") for row in range(90)]
    data = write_csv(tmp_path / f"{CODES}.csv", rows, (f"a{CODES}", f"b{CODES}", "label"))
    if not columns:
        runs = [cli("train", data, "--out", "model", "--label-column", "absent", code=2)]
        runs += [cli("info", CODES, code=2)]
    else:
        runs = [cli("train", data, "--out", "model", "--precision", "fp32", *columns), cli("info", "model")]
        runs += [cli("evaluate", "model", data), cli("update", "model", data)]
    printed = "".join(run.out + run.err for run in runs)
    assert is_harmless(printed) and SHOWN in printed
