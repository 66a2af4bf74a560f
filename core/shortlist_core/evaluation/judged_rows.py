"""The rows of a file that are judged. Of a log of events, those are the last or the latest ones."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from shortlist_core.data.columns import Columns
from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples, read_examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import DataError, InputError
from shortlist_core.system.progress import warn
from shortlist_core.values.times import read_times

MIN_KNOWN_ITEMS = 3
"""Many users share a shorter history."""


def examples_to_judge(
    data: Any, labels: Any, columns: Columns, encoding: str | None, since: str | None = None
) -> Examples:
    """`read_examples`, but of a log of events only each user's last, or all `since` a time."""
    examples = read_examples(data, labels, replace(columns, judged=True), encoding)
    if columns.time and not examples.columns.user:
        raise InputError("--time-column orders the events of a user; give --user-column too")
    if since is not None:
        return events_since(examples, since)
    return examples.take(last_events(examples).tolist()) if examples.columns.user else examples


def last_events(events: Examples) -> np.ndarray:
    """The positions of each user's last one, or of all in their last basket."""
    users, ends = cast(np.ndarray, events.groups), cast(Histories, events.inputs).ends
    np.maximum.at(latest := np.zeros(users.max(initial=0) + 1, int), users, ends)
    return np.flatnonzero(ends == latest[users])


def known_inputs(examples: Examples) -> np.ndarray:
    """The keys by which `evaluate` knows training rows. Of events, those that it would judge."""
    if isinstance(histories := examples.inputs, Histories):
        rows = last_events(examples) if examples.columns.user else np.arange(len(examples))
        return examples.take(rows[(histories.ends - histories.starts)[rows] >= MIN_KNOWN_ITEMS].tolist()).keys
    return examples.keys


def events_since(events: Examples, since: str) -> Examples:
    """Those from that time on. Their histories still hold the earlier ones."""
    if events.times is None or not events.columns.user:
        raise InputError("--since splits a log of events by time, so it needs their user and time columns")
    (start,), _ = read_times([since], lambda _: "--since", events.columns.spellings.get("time", ""))
    baskets, firsts = cast(Histories, events.inputs).ends, events.times.copy()
    np.minimum.at(firsts, baskets, events.times)  # a basket is judged whole, by its first time
    if not len(later := np.flatnonzero(firsts[baskets] >= start)):
        raise DataError(f"{events.source} has no event at or after {since!r:.40}")
    return events.take(later.tolist())


def as_baskets(events: Examples) -> Examples:
    """One row for each basket, whose labels are its items. A user's first has no history, and is left out."""
    histories = cast(Histories, events.inputs)
    if not len(rows := np.flatnonzero(histories.starts < histories.ends)):
        raise DataError(
            f"no user of {events.source} has a basket after their first, so there is none to predict"
        )
    firsts = np.flatnonzero(np.diff(histories.ends[rows], prepend=-1))
    baskets = events.take(rows[firsts].tolist())
    offsets = np.append(firsts, len(rows))
    weights = (np.add.reduceat(events.targets.weights[rows], firsts) / np.diff(offsets)).astype(np.float32)
    targets = LabelSets(offsets, events.targets.ids[rows], weights, True)
    return replace(baskets, targets=targets)


def warn_of_repeats(examples: Examples) -> None:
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
