"""Numbers and lists as people write them."""

import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist import DataError, InputError
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.inputs.histories import checked_history
from shortlist_core.inputs.vectors import parsed_vector
from shortlist_core.values.lists import written_list
from shortlist_core.values.numbers import Numeral, as_number, decimal_marks


def column(*cells):
    return [as_number(cell, decimal_marks(cells)) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("3.121", "4,50"), [3121, 4.5]),
        (("3,121", "4,50"), [3.121, 4.5]),
        (("3,121", "4.50"), [3121, 4.5]),
        (("900.000", "1.200.000"), [900_000, 1_200_000]),
        (("1.250", "2", "0"), [1.25, 2, 0]),
        (("3.142", "120"), [3.142, 120]),
        (("999", *(f"52.{n}" for n in range(510, 530))), [999, *(n / 1000 for n in range(52510, 52530))]),
        (("$24.00", "$1,100.00", "-$5", "($7.50)", "US$ 3"), [24, 1100, -5, -7.5, 3]),
        (("$1,100",), [1100]),
        (("1.199 €", "3,50\xa0€", "EUR 2"), [1199, 3.5, 2]),
        (("₹1,00,000", "15%"), [100_000, 15]),
        ((Numeral("1.299"), 1.299, "4,50"), [1.299, 1.299, 4.5]),
        ((str(2**53), str(2**53 + 1), 2**70 + 1), [2**53, 2**53 + 1, 2**70 + 1]),
        ((np.float32(4.99), float(np.float32(5.99)), "4.989999771118164", 1 / 3), [4.99, 5.99, 4.99, 1 / 3]),
    ],
)
def test_a_column_shows_its_spelling(cells, numbers):
    assert column(*cells) == numbers


@pytest.mark.parametrize("cells", [("1,250", "2"), ("1.250", "0.5", "0,5"), ("1.250 €",)])
def test_a_column_that_shows_none_or_two_is_refused(cells):
    with pytest.raises(InputError, match=r"1.250 may mean 1250 or 1\.250; write which"):
        column(*cells)


@pytest.mark.parametrize("text", ["1.23,456", "1,2,3", "1_000", "12 kg", "(1995)", "--1", "1e999"])
def test_what_is_no_number_is_refused(text):
    with pytest.raises(InputError, match="not a finite number"):
        as_number(text)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_cents_are_read_back_in_any_locale(cents, marks):
    cells = [f"{own / 100:,.2f}".translate(str.maketrans(",.", marks)) for own in cents]
    assert column(*cells) == [own / 100 for own in cents]


def test_weights_and_vectors_have_the_same_reader():
    table = {"text": ["x", "y"], "label": ["a", "b"], "w": ["900.000", "1.200.000"]}
    assert read_examples(table, columns=Columns(weight="w")).targets.weights.tolist() == [9e5, 12e5]
    assert parsed_vector("[1.200,5; 1.200; 0,5]").tolist() == [1200.5, 1200, 0.5]
    assert parsed_vector(str(list(np.float32([0.5, -1])))).tolist() == [0.5, -1]


@given(st.lists(st.text("ab '\"\\,\n]é", min_size=1), min_size=2, max_size=5))
def test_a_list_is_read_back_however_python_prints_it(items):
    array = np.array(items)
    for text in (str(items), str(tuple(items)), str(array), repr(array), str(list(array))):
        assert written_list(text) == items


def test_labels_that_numpy_printed_are_several():
    table = {"text": ["x", "y"], "labels": ["[np.str_('a'), np.str_('b')]", "[np.int64(7)]"]}
    assert read_examples(table).labels == [["a", "b"], ["7"]]


def test_a_huge_written_history_is_refused_at_once():
    text, started = "[" + "'a' " * 1_900_000 + "]", time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit of 10,000"):
            checked_history(text)
        with pytest.raises(DataError, match=r"row 0: .*limit of 10,000"):
            read_examples({"history": [text], "label": ["a"]})
        assert tracemalloc.get_traced_memory()[1] < 50e6 and time.process_time() - started < 2
    finally:
        tracemalloc.stop()
