"""Logs of events as examples: each event's input is what its user did before."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from shortlist_core.data.events import Histories
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import DataError, InputError
from shortlist_core.limits import MAX_HISTORY_ITEMS
from shortlist_core.system.progress import note, warn
from shortlist_core.values.times import read_times

if TYPE_CHECKING:
    from shortlist_core.data.examples import Examples

MAX_SIMULTANEOUS_SHARE = 0.1


def in_order(events: "Examples", baskets: list[str]) -> "Examples":
    """By user, time and basket. Equal times keep the order of the file, and a basket has its first time."""
    users, items = cast(np.ndarray, events.groups), events.targets.ids
    keys = [users] if events.times is None else [events.times, users]
    firsts = np.arange(len(events))  # of each event's basket
    if baskets:
        order, numbers = np.lexsort(keys), np.unique(baskets, return_inverse=True)[1] * len(events) + users
        _, places, inverse = np.unique(numbers[order], return_index=True, return_inverse=True)
        firsts[order] = order[places][inverse]
        keys = [firsts, *(key[firsts] for key in keys)]
    order = np.lexsort(keys)
    if len(keys) > 1 and len(copies := _copies(keys, items)):
        note(
            f"Left out {len(copies):,} event(s) with the user, item and {'basket' if baskets else 'time'} "
            f"of another; the first is at {events.place(copies.min())}"
        )
        order = order[~np.isin(order, copies)]
    events = events.take(order.tolist())
    return replace(
        events, inputs=Histories.of_events(users[order], firsts[order], items[order], events.catalog)
    )


def _copies(keys: list[np.ndarray], items: np.ndarray) -> np.ndarray:
    """The events that were recorded twice. Under times as coarse as a day, they are true repeats."""
    order = np.lexsort([items, *keys])
    at_once = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
    copies = order[1:][at_once & (items[order[1:]] == items[order[:-1]])]
    is_coarse = len(keys) == 2 and at_once.sum() - len(copies) > MAX_SIMULTANEOUS_SHARE * len(items)
    return copies[:0] if is_coarse and 2 * len(copies) < len(items) else copies


def last_events(events: "Examples") -> np.ndarray:
    """The positions of each user's last one, or of all in their last basket."""
    users, ends = cast(np.ndarray, events.groups), cast(Histories, events.inputs).ends
    return np.flatnonzero(ends == ends[np.searchsorted(users, users, "right") - 1])


def events_since(events: "Examples", since: str) -> "Examples":
    """Those from that time on. Their histories still hold the earlier ones."""
    if events.times is None or not events.columns.user:
        raise InputError("--since splits a log of events by time, so it needs their user and time columns")
    (start,), _ = read_times([since], lambda _: "--since", events.columns.spellings.get("time", ""))
    if not len(later := np.flatnonzero(events.times >= start)):
        raise DataError(f"{events.source} has no event at or after {since!r:.40}")
    return events.take(later.tolist())


def as_baskets(events: "Examples") -> "Examples":
    """One row for each basket, whose labels are its items. A user's first has no history, and is left out."""
    histories = cast(Histories, events.inputs)
    if not len(rows := np.flatnonzero(histories.starts < histories.ends)):
        raise DataError(
            f"no user of {events.source} has a basket after their first, so there is none to predict"
        )
    firsts = np.flatnonzero(np.diff(histories.ends[rows], prepend=-1))
    baskets = events.take(rows[firsts].tolist())
    targets = LabelSets(np.append(firsts, len(rows)), events.targets.ids[rows], baskets.targets.weights, True)
    return replace(baskets, targets=targets)


def whole_histories(events: "Examples") -> dict[str, Histories]:
    """Each user's, with their last event. Each is one row, which is made a list only when it is read."""
    histories, users = cast(Histories, events.inputs), cast(np.ndarray, events.groups)
    starts = np.flatnonzero(np.diff(users, prepend=-1))
    ends = np.append(starts[1:], len(users))
    whole = replace(histories, starts=np.maximum(starts, ends - MAX_HISTORY_ITEMS), ends=ends)
    return {events.group_names[user]: whole[row : row + 1] for row, user in enumerate(users[starts].tolist())}


def warn_of_repeats(examples: "Examples") -> None:
    """Warn of targets that are already in their history, which are misses without `repeats`."""
    if isinstance(histories := examples.inputs, Histories):
        owners = examples.targets.owners
        spans = zip(
            owners, histories.starts[owners], histories.ends[owners], examples.targets.ids, strict=True
        )
        if rows := sorted({row for row, start, end, item in spans if item in histories.items[start:end]}):
            warn(
                f"in {len(rows):,} of {len(examples):,} rows the next item is in the history already, so "
                f"they are misses unless --repeats is given; the first is {examples.place(rows[0])}"
            )
