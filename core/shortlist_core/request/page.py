"""What a result page asks for beyond filters: `boost`, `max_per` and `include`, as callers write them."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from typing import Any

from shortlist_core.errors import InputError, shown
from shortlist_core.limits import (
    MAX_BOOST,
    MAX_BOOSTS,
    MAX_FILTER_LABELS,
    MAX_INCLUDED,
    MAX_K,
    MAX_PER_ATTRIBUTES,
)
from shortlist_core.request.checks import label_list, whole_number, written_json
from shortlist_core.request.where import checked_where

Boost = Iterable[Mapping[str, Any]] | str
_BOOST = '[{"where": {"brand": "Makita"}, "by": 2}, {"labels": ["sku-7"], "by": 0.5}]'


def checked_boost(name: str, value: object) -> str | None:
    """As JSON; None if it has no rule."""
    if not isinstance(rules := written_json(name, value), list | tuple):
        raise InputError(f"{name} is a list of rules, as in {_BOOST}, and not {shown(value)}")
    if len(rules) > MAX_BOOSTS:
        raise InputError(f"{name} has {len(rules):,} rules; the limit is {MAX_BOOSTS}")
    checked = [_rule(f"{name}[{place}]", rule) for place, rule in enumerate(rules)]
    if sum(len(rule.get("labels", ())) for rule in checked) > MAX_FILTER_LABELS:
        raise InputError(f"{name} has more labels than the limit of {MAX_FILTER_LABELS:,}")
    return json.dumps(checked) if checked else None


def _rule(name: str, rule: Any) -> dict[str, Any]:
    if not isinstance(rule, Mapping) or rule.keys() not in ({"where", "by"}, {"labels", "by"}):
        raise InputError(f"{name} must have `by`, and either `where` or `labels`; it is {shown(rule)}")
    if isinstance(by := rule["by"], bool) or not isinstance(by, Real) or not 1 / MAX_BOOST <= by <= MAX_BOOST:  # type: ignore[operator]
        span = f"from {1 / MAX_BOOST:g} to {MAX_BOOST:g}"
        raise InputError(f"{name}: `by` must be a number {span}, not {shown(by, 40)}")
    if "labels" in rule:
        return {"labels": label_list(f"{name}: labels", rule["labels"]), "by": float(by)}
    return {"where": checked_where(f"{name}: where", rule["where"]) or "{}", "by": float(by)}


def checked_max_per(name: str, value: object) -> str | None:
    """As JSON; None if it names no attribute."""
    if not isinstance(caps := written_json(name, value), Mapping):
        raise InputError(f'{name} maps attributes to counts, as in {{"brand": 2}}, and is not {shown(value)}')
    if len(caps) > MAX_PER_ATTRIBUTES:
        raise InputError(f"{name} has {len(caps):,} attributes; the limit is {MAX_PER_ATTRIBUTES}")
    checked = {str(key): whole_number(f"{name} of {key!r:.60}", most, 1, MAX_K) for key, most in caps.items()}
    return json.dumps(checked) if checked else None


def checked_include(name: str, value: object) -> tuple[str, ...] | None:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    names = tuple(islice(value, MAX_INCLUDED + 1)) if is_list else ()  # type: ignore[call-overload]
    if not is_list or not all(isinstance(part, str) for part in names):
        raise InputError(f'{name} is a list of names, as in ["text", "price"], and not {shown(value, 60)}')
    if len(names) > MAX_INCLUDED:
        raise InputError(f"{name} has more names than the limit of {MAX_INCLUDED}")
    return names or None
