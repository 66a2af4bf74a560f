"""Checks of the values that callers give. Each error names the option, the value and what is allowed."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral, Real
from typing import Any, cast

from shortlist_core.errors import InputError, shown
from shortlist_core.limits import MAX_FILTER_LABELS, MAX_OPTION_CHARACTERS
from shortlist_core.values.numbers import label_name


def whole_number(name: str, value: object, lowest: int, highest: int | None = None) -> int:
    if isinstance(value, int | Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= lowest and (highest is None or number <= highest):
            return number
    span = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest:,}"
    raise InputError(f"{name} must be a whole number {span}, not {shown(value, 40)}")


def fraction(name: str, value: object) -> float:
    if isinstance(value, float | Real) and not isinstance(value, bool) and 0 <= value <= 1:  # type: ignore[operator]
        return float(value)
    raise InputError(f"{name} must be a number from 0 to 1, not {shown(value, 40)}")


def label_list(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list of labels, not {shown(value, 40)}")
    labels = tuple(islice(value, MAX_FILTER_LABELS + 1))
    if len(labels) > MAX_FILTER_LABELS:
        raise InputError(f"{name} has more labels than the limit of {MAX_FILTER_LABELS:,}")
    names = [label if type(label) is str else label_name(label) for label in labels]
    if None in names:
        raise InputError(
            f"{name} holds {shown(labels[names.index(None)], 40)}, but labels are strings or numbers"
        )
    return cast(tuple[str, ...], tuple(names))


def written_json(name: str, value: object) -> Any:
    """What a string of JSON holds. Anything else stays as it is, for the caller to take or refuse."""
    if not isinstance(value, str):
        return value
    if len(value) > MAX_OPTION_CHARACTERS:
        raise InputError(
            f"{name} takes {len(value):,} characters as JSON; the limit is {MAX_OPTION_CHARACTERS:,}"
        )
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
