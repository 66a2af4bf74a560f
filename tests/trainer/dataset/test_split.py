"""The split: what is held out must be new to the model in the way that its future inputs will be."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import DataError, Ranker
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.evaluation.metrics import wilson
from shortlist_core.evaluation.outcomes import score_rankings
from shortlist_trainer.dataset.split import check_learnable, split_examples
from shortlist_trainer.runs.config import TrainConfig


def split(table, valid=None, group=None, time=None, **settings):
    examples = read_examples(table, columns=Columns(group=group, time=time))
    check_learnable(examples)
    return split_examples(examples, valid and read_examples(valid), TrainConfig(**settings))[:3]


def log(count=200, **columns):
    return {"text": [f"query {row}" for row in range(count)], "label": ["a", "b"] * (count // 2), **columns}


@given(
    st.lists(st.tuples(*[st.integers(0, top) for top in (60, 2, 90)]), min_size=30, max_size=80),
    st.booleans(),
)
def test_no_input_or_group_is_on_both_sides_and_no_label_is_lost(rows, grouped):
    rows = [*rows, *((100 + row, row % 3, 100 + row) for row in range(9))]
    texts = [
        f"Query  {text}".upper() if row % 2 else f"query {text}" for row, (text, _, _) in enumerate(rows)
    ]
    table = {"text": texts, "label": [row[1] for row in rows], "user": [row[2] for row in rows]}
    train, *held = split(table, group="user" if grouped else None, valid_fraction=0.3)
    held_rows = [row for part in held for row in part.numbers]
    for column in (0, 2)[: 1 + grouped]:
        assert not {rows[row][column] for row in train.numbers} & {rows[row][column] for row in held_rows}
    # Each input that training lacks stands once among the held-out rows.
    lacking = {text for text, _, _ in rows} - {rows[row][0] for row in train.numbers}
    assert Counter(rows[row][0] for row in held_rows) == Counter(lacking) != {}
    assert train.targets.weights.sum() == sum(text not in lacking for text, _, _ in rows)
    assert set(train.labels) == {"0", "1", "2"}


def test_repeats_are_counted_and_a_split_by_row_is_an_option(capsys):
    table = {name: column * 4 for name, column in log().items()}
    assert list(map(len, split(table))) == [180, 10, 10]
    assert "600 of 800 rows repeat another's input" in capsys.readouterr().err
    train, valid, _ = split(table, split="row")
    assert train.targets.weights.sum() == 720 and set(valid.inputs) <= set(train.inputs)


def test_a_time_column_holds_out_the_latest_new_inputs():
    table = log(when=[f"{1 + row % 25}/{1 + row // 25}/2026" for row in range(200)])
    table["text"][-1] = table["text"][1]
    train, valid, calibration = split(table, time="when")
    assert sorted(valid.numbers + calibration.numbers) == list(range(180, 199))
    assert train.targets.weights.sum() == 181


def test_given_validation_rows_that_are_trained_on_are_counted(capsys):
    split(log(), {name: column[150:250] for name, column in log(400).items()})
    assert "50.0% of the rows (50 of 100) have an input that the model trained on" in capsys.readouterr().err


def test_one_distinct_input_a_label_still_trains_with_a_warning(capsys):
    assert len(split({"text": ["yes", "no"] * 30, "label": ["a", "b"] * 30})[1]) == 6
    assert "the figures say nothing of new inputs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (log(4) | {"label": list("abcd")}, {}, "every label has only one example"),
        (log(4) | {"text": ["same", "Same"] * 2}, {}, "all rows of the data have the same input"),
        (log(4, user=list("uuuu")), {"group": "user"}, "every group is needed"),
        (log(4, user=["u", "v", "", "w"]), {"group": "user"}, "row 2: the user is blank"),
        (log(4), {"time": "when"}, "no column named 'when'.*--time-column"),
    ],
)
def test_data_that_cannot_be_split_is_refused_with_the_cause(table, columns, message):
    with pytest.raises(DataError, match=message):
        split(table, **columns)


def test_figures_and_coverage_from_repeated_rows_hold_for_new_inputs(tmp_path, capsys):
    generator = np.random.default_rng(0)
    labels = generator.integers(10, size=5000)
    centres = 0.33 * generator.normal(size=(10, 64))
    values = centres[labels] + generator.normal(size=(5000, 64))
    # The interval is for the true accuracy, which 3,000 new rows would miss by up to 1.5 points themselves.
    more = generator.integers(10, size=27_000)
    labels, values = (
        np.append(labels, more),
        np.vstack([values, centres[more] + generator.normal(size=(27_000, 64))]),
    )
    table = {"vector": list(values[:2000]) * 4, "label": [*labels[:2000]] * 4, "weight": [1] * 8000}
    settings = {"loss": "ce", "valid_fraction": 0.5, "epochs": 8, "precision": "fp32"}
    figures = shortlist.train(table, out=tmp_path / "model", **settings).validation

    ranker, truth = Ranker.load(tmp_path / "model"), labels[2000:].astype(str).tolist()
    low, high = wilson(figures["top1"], figures["top1"] * (1 - figures["top1"]), figures["rows"])
    assert low < score_rankings(ranker, values[2000:], truth)["top1"] < high < 0.9
    lists = ranker.rank_many(values[2000:], coverage=0.9)
    assert np.mean([label in ranking.labels for label, ranking in zip(truth, lists, strict=True)]) > 0.87
    printed = capsys.readouterr()
    assert f"interval of {100 * low:.1f}–{high:.1%}" in printed.out and "too few" not in printed.out
    assert "Columns not used: 'weight'" in printed.err


def test_a_small_skewed_set_gets_a_word_on_its_rows_and_its_commonest_label(tmp_path, capsys):
    labels = ["usual"] * 98 + ["rare"] * 2
    shortlist.train(
        np.random.default_rng(0).normal(size=(100, 4)), labels, out=tmp_path / "m", loss="ce", epochs=1
    )
    printed = capsys.readouterr().out
    assert "Always answering the commonest label gives 100.0%" in printed
    assert "10 rows are too few to say much" in printed
