"""The parts of `make bench` that decide what a figure means."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.datasets.geonames import PlaceSet, split_names
from benchmarks.harness import publishing
from benchmarks.harness.models import ROOT
from benchmarks.harness.timing import in_turns, speed_ratio
from benchmarks.rivals.worker import Worker
from benchmarks.suites.decoding.label_counts import break_even


def place(number, names, population=0):
    facts = {"geonameid": number, "countrycode": "XX", "population": population}
    return facts | {"name": names[0], "alternatenames": names[1:]}


def test_place_names_lose_repeats_and_names_of_two_places():
    places = [
        place(1, ["Ur", "UR", "Ｕｒ", " ", "Shared", "Ur  City", "Ur city", "Oor"]),
        place(2, ["Nod", "shared", "Nodd"], population=5),
        place(3, ["Tyre", "Sour"], population=4),
        place(4, [f"Name {number}" for number in range(30)]),
    ]
    rows = split_names(places, PlaceSet("", places=3, most_names=10))

    def texts(label):
        return [[text for text, own in rows[split] if own == label] for split in ("train", "test")]

    train, test = texts("Ur, XX #1")
    assert (sorted(train + test), len(test)) == (["Oor", "Ur", "Ur City"], 1)
    assert [sorted(part) for part in texts("Nod, XX #2")] == [["Nod", "Nodd"], []]
    assert texts("Tyre, XX #3") == [[], []]
    assert list(map(len, texts("Name 0, XX #4"))) == [8, 2]


def test_rivals_take_turns_and_a_ratio_is_taken_within_each_round():
    clock = iter([2, 1, 30, 10, 40, 4])
    seconds = in_turns({name: lambda: [next(clock)] for name in ("slow", "fast")}, rounds=3)
    assert speed_ratio(seconds["slow"], seconds["fast"]) == "3.0x (2.0–10.0)"


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([0.5, 2, 9], "3,000"),
        ([2, 0.25, 4], "30,000"),
        ([1, 2, 3], "Below 1,000"),
        ([2, 2, 0.9], "Not at 100,000"),
    ],
)
def test_the_break_even_point(gains, expected):
    assert break_even([1_000, 10_000, 100_000], gains) == expected


def test_a_table_replaces_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "DOCS", tmp_path)
    (tmp_path / "benchmarks").mkdir()
    page, other = tmp_path / "benchmarks" / "page.md", "<!-- table: b -->\nkept\n<!-- end -->"
    page.write_text(f"<!-- table: a -->\nold\n<!-- end -->\n{other}")
    publishing.publish_table("a", [{"x": "\\1"}, {"x": 2, "y": 3}])
    publishing.publish_table("a", [{"x": "only printed"}], writes=False)

    table = "| x | y |\n| --- | --- |\n| \\1 |  |\n| 2 | 3 |\n"
    assert page.read_text() == f"<!-- table: a -->\n{table}<!-- end -->\n{other}"


def test_a_worker_answers_times_and_reports_its_failure(vector_model, vectors):
    with Worker(sys.executable, "benchmarks.rivals.text_tools:Ours", str(vector_model)) as worker:
        worker.call("load")
        lists = worker.call("rank_many", vectors[0][:100].tolist())
        assert np.mean([label in found for label, found in zip(vectors[1], lists, strict=False)]) > 0.9
        assert len(worker.time("rank", vectors[0][:7].tolist())) == 7
        with pytest.raises(SystemExit, match="this model ranks vectors"):
            worker.call("rank", "a text")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data nowhere", "no folder"),
        ("no_such_part", "is not one of"),
    ],
)
def test_a_wrong_argument_stops_the_run_at_once(arguments, cause):
    command = [sys.executable, "-m", "benchmarks", *arguments.split()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2 and cause in result.stderr
