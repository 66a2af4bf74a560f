"""`where`: a filter on the labels' attributes, as it is written and as the set of labels that pass."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, lru_cache, reduce
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from shortlist_core.errors import InputError, shown
from shortlist_core.inputs.records import as_category
from shortlist_core.limits import MAX_WHERE_ATTRIBUTES, MAX_WHERE_CHARACTERS, MAX_WHERE_VALUES
from shortlist_core.values.lists import SEPARATORS
from shortlist_core.values.numbers import MAX_EXACT, NO_NUMBER, UnclearNumberError, as_number
from shortlist_core.values.times import iso_time

Where = Mapping[str, Any] | str
CACHED_IDS = 1 << 24
"""As many filters are kept as would hold this many ids if all labels passed, from 16 to 1,024."""
SHORT_CHARACTERS, CACHED_LONG_FILTERS = 4_096, 8
"""A cached filter keeps its text too, so few long ones are kept: 4 MB of the short, and 8 MB of the long."""
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "on", "wahr", "ja", "vrai", "oui"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "off", "falsch", "nein", "faux", "non"), False),
}
_DAY_S = 86_400
_EXAMPLE = '{"section": ["games", "education"], "brand": {"not": "acme"}, "price": {"max": 20}}'


def checked_where(name: str, value: object) -> str | None:
    """As JSON, which is equal for equal filters; None if it has no condition."""
    if isinstance(value, str):
        try:
            value = json.loads(_within_limit(value))
        except InputError:
            raise
        except (ValueError, RecursionError):
            pass
    if not isinstance(value, Mapping):
        raise InputError(f"{name} maps attributes to conditions, as in {_EXAMPLE}, and is not {shown(value)}")
    if len(value) > MAX_WHERE_ATTRIBUTES:
        raise InputError(f"{name} has {len(value):,} attributes; the limit is {MAX_WHERE_ATTRIBUTES}")
    conditions, room = dict[str, Any](), MAX_WHERE_VALUES
    for attribute, condition in value.items():
        try:
            conditions[str(attribute)] = checked = _condition(condition)
        except InputError as error:
            raise InputError(f"{name}, at {attribute!r:.60}: {error}") from None
        if (room := room - len(checked if isinstance(checked, list) else checked.get("not", ()))) < 0:
            raise InputError(f"{name} has more values than the limit of {MAX_WHERE_VALUES:,}")
    return _within_limit(json.dumps(conditions, sort_keys=True)) if conditions else None


def _within_limit(text: str) -> str:
    if len(text) > MAX_WHERE_CHARACTERS:
        raise InputError(
            f"where takes {len(text):,} characters as JSON; the limit is {MAX_WHERE_CHARACTERS:,}"
        )
    return text


def _condition(condition: Any) -> list[Any] | dict[str, Any]:
    if not isinstance(condition, Mapping):
        return _values(condition)
    if not condition or not condition.keys() <= {"not", "min", "max"}:
        raise InputError(
            f"a condition is a value, a list, or has not, min or max; it is not {shown(condition)}"
        )
    checked = {
        key: _values(operand) if key == "not" else _value(operand) for key, operand in condition.items()
    }
    if wrong := [key for key in checked if key != "not" and isinstance(checked[key], bool)]:
        raise InputError(f"{wrong[0]} takes a number or a date, not {checked[wrong[0]]!r:.40}")
    return checked


def _values(values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [_value(values)]
    return list(map(_value, islice(values, MAX_WHERE_VALUES + 1)))


def _value(value: Any) -> Any:
    if isinstance(value, str | bool | np.bool_):
        return value if isinstance(value, str) else bool(value)
    if isinstance(value, date | np.datetime64):
        return value.isoformat() if isinstance(value, date) else str(value)
    if isinstance(value, Decimal) and value.is_finite():
        value = as_number(value)
    if isinstance(value, Integral) and abs(int(value)) < 1e300:
        return int(value)
    if not isinstance(value, Integral) and isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InputError(f"a value is a string, a finite number, a date, true or false, not {shown(value, 40)}")


@dataclass(frozen=True, eq=False)
class Selection:
    """The active labels that pass one filter. An engine may keep its own form for as long as this lives."""

    ids: np.ndarray
    passes: np.ndarray  # [all ids]


class AttributeIndex:
    def __init__(self, attributes: Mapping[str, tuple[str, list[Any]]], active: np.ndarray) -> None:
        self._attributes, self.active = attributes, active
        self._numbers, self._holders = cache(self._read_numbers), cache(self._read_holders)
        kept = min(1_024, max(16, CACHED_IDS // len(active)))
        self._short, self._long = (lru_cache(size)(self._select) for size in (kept, CACHED_LONG_FILTERS))

    def select(self, where: str) -> Selection:
        return (self._short if len(where) <= SHORT_CHARACTERS else self._long)(where)

    def check(self, option: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._attributes:
                raise self._refusal(f"names the unknown attribute {name!r:.60}", option)

    def values_of(self, name: str, label: int) -> list[Any]:
        kind, values = self._attributes[name]
        return [] if values[label] is None else values[label] if kind == "list" else [values[label]]

    def holding(self, values: Iterable[tuple[str, Any]]) -> np.ndarray:
        """[ids]: whether a label has any of these attributes' values."""
        found = np.zeros(len(self.active), bool)
        for name, value in values:
            found[self._holders(name)[value]] = True
        return found

    def _select(self, where: str) -> Selection:
        passes = self.active.copy()
        for name, condition in json.loads(where).items():
            self.check("where", [name])
            for key, operand in condition.items() if isinstance(condition, dict) else [("", condition)]:
                if key in ("", "not"):
                    passes &= self._among(name, operand) != (key == "not")
                elif self._attributes[name][0] not in ("number", "date"):
                    raise self._refusal(f"gives {name!r:.60} a {key}, but it is no number or date")
                else:
                    (low, high), numbers = self._span(name, operand), self._numbers(name)
                    with np.errstate(invalid="ignore"):
                        passes &= numbers >= low if key == "min" else numbers <= high
        return Selection(np.flatnonzero(passes), passes)

    def _among(self, name: str, values: list[Any]) -> np.ndarray:
        found = np.zeros(len(self.active), bool)
        if self._attributes[name][0] not in ("number", "date"):
            for value in set(map(as_category, values)):
                found[self._holding(name, value)] = True
            return found
        numbers, spans = self._numbers(name), sorted(self._span(name, value) for value in values)
        if spans:
            lows, highs = np.array(spans, numbers.dtype).T
            with np.errstate(invalid="ignore"):
                present = np.flatnonzero(numbers == numbers)
            last = np.searchsorted(lows, numbers[present], "right") - 1
            found[present] = (last >= 0) & (numbers[present] <= np.maximum.accumulate(highs)[last])
        return found

    def _span(self, name: str, value: Any) -> tuple[float, float]:
        """The least and the most that a value stands for. A date without a time is its whole day."""
        if self._attributes[name][0] == "date":
            if not isinstance(value, str) or (start := iso_time(value)) is None:
                raise self._refusal(
                    f"compares the date {name!r:.60} with {value!r:.40}, "
                    "which is not written as '2026-01-31' or '2026-01-31T14:05'"
                )
            return start, start + (_DAY_S - 1e-3 if len(value.strip()) <= len("2026-01-31") else 0)
        if isinstance(value, bool) and set(self._attributes[name][1]) <= {0, 1, None}:
            return value, value
        try:
            number, cause = None if isinstance(value, bool) else as_number(value), ""
        except InputError as error:
            number, cause = None, f" ({error})" * isinstance(error, UnclearNumberError)
        if number is None:
            raise self._refusal(f"compares the number {name!r:.60} with {value!r:.40}{cause}")
        return number, number

    def _holding(self, name: str, value: str) -> np.ndarray:
        holders, none = self._holders(name), np.empty(0, int)
        if value in holders or self._attributes[name][0] != "list":
            return holders.get(value, none)
        parts = set(map(str.strip, re.split(f"[{SEPARATORS}]", value)))  # a whole cell, as the file has it
        if not parts <= holders.keys():
            return none
        return reduce(np.intersect1d, (holders[part] for part in parts))

    def _read_numbers(self, name: str) -> np.ndarray:
        values = self._attributes[name][1]
        numbers = np.array(values, float)  # None becomes NaN, which fails every comparison
        if (np.abs(numbers) >= MAX_EXACT).any():
            return np.array([math.nan if value is None else value for value in values], object)
        widened = (numbers == numbers.astype(np.float32)) & (numbers % 1 != 0)  # read as a filter's are
        distinct, places = np.unique(numbers[widened], return_inverse=True)
        numbers[widened] = np.array(list(map(as_number, distinct.tolist())), float)[places]
        return numbers

    def _read_holders(self, name: str) -> dict[str, np.ndarray]:
        holders, (kind, values) = defaultdict(list), self._attributes[name]
        for label, value in enumerate(values):
            for member in () if value is None else value if kind == "list" else (value,):
                holders[member].append(label)
        arrays = {value: np.array(labels, int) for value, labels in holders.items()}
        if kind == "category" and holders.keys() - NO_NUMBER <= _TRUTH.keys():  # booleans, in any spelling
            sides = {
                side: np.array([at for word in _TRUTH if _TRUTH[word] == side for at in holders[word]], int)
                for side in (True, False)
            }
            arrays |= {word: sides[side] for word, side in _TRUTH.items()}
        return arrays

    def _refusal(self, problem: str, option: str = "where") -> InputError:
        known = ", ".join(f"{name!r:.60} ({kind})" for name, (kind, _) in self._attributes.items())
        cure = f"the attributes are {known:.1000}" if known else "the model has none; a catalog gives them"
        return InputError(f"{option} {problem}; {cure}")
