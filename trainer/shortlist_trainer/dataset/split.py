"""The rows of a run, split so that held-out figures hold for new inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples, warn_of_overlap
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.data.labels import warn_of_near_misses
from shortlist_core.errors import DataError, InputError
from shortlist_core.evaluation.judged_rows import last_events
from shortlist_core.system.progress import note, warn
from shortlist_trainer.dataset.label_texts import text_field
from shortlist_trainer.plan import default_holdout
from shortlist_trainer.runs.config import TrainConfig

EVENTS_HELD_OUT = 6_000


class Split(NamedTuple):
    train: Examples
    valid: Examples
    calibration: Examples
    """These two have one row for each held-out input, without its weight."""
    held_out: Examples | None = None
    """All held-out rows, for the last pass; unless the caller gave them."""
    places: Any = None
    """The places of their inputs among the validation and then the calibration rows."""


def check_learnable(examples: Examples) -> None:
    if len(names := examples.catalog.names) < 2:
        raise DataError(f"{examples.source} has only one label, {names[0]!r}; ranking needs at least two")
    users_may_share_one = isinstance(examples.inputs, Histories)
    if len(examples) > 1 and not users_may_share_one and (examples.keys == examples.keys[0]).all():
        raise DataError(
            f"all rows of {examples.source} have the same input, so nothing tells the labels apart"
        )


def judgeable_rows(examples: Examples) -> np.ndarray:
    """The rows that leave-one-out can judge: not a label's only row, nor one that a copy gives away."""
    labels, (_, inputs, copies) = examples.targets.ids, np.unique(examples.keys, False, True, True)
    fair = (np.bincount(labels)[labels] > 1) & (copies[inputs] == 1)
    return np.flatnonzero(fair[: len(labels) - examples.described])


def split_examples(examples: Examples, valid: Examples | None, options: TrainConfig) -> Split:
    """All parts have the catalog of `examples`."""
    names, every, places = examples.catalog.names, None, None
    histories = isinstance(examples.inputs, Histories)
    if valid is not None:
        train, held_out = examples, _known(_drawn(valid, options.seed), examples)
        if not histories:
            warn_of_overlap(held_out, train.keys)
    elif examples.columns.user:
        train, held_out = _last_events(examples, options)
        every, places = held_out, np.arange(len(held_out))
    else:
        train, every, inputs = _held_out(examples, options)
        drawn = _one_each(inputs, every.targets.weights, options.seed)
        held_out, order = every.take(drawn.tolist()), inputs[drawn].argsort()
        places = order[np.searchsorted(inputs[drawn], inputs, sorter=order)]
    train = merged(train)
    held_out = replace(
        held_out, targets=replace(held_out.targets, weights=np.ones(len(held_out), np.float32))
    )
    chosen = len(held_out) - coverage_rows(len(held_out))
    note(
        f"{len(names):,} labels; {len(train):,} rows for training, "
        f"{chosen:,} for validation and {len(held_out) - chosen:,} to calibrate coverage"
    )
    return Split(
        train, held_out.take(range(chosen)), held_out.take(range(chosen, len(held_out))), every, places
    )


def coverage_rows(held_out: int) -> int:
    """How many held-out rows choose nothing, so that they can calibrate the promise of coverage."""
    return min(held_out // 2, 5_000) if held_out >= 20 else 0


def split_rows(
    labels: LabelSets,
    holdout: int,
    seed: int,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    described: Sequence[int] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out positions, both shuffled. A label keeps a training row, unless it is `described`.

    `holdout` counts groups, which are numbered from 0: random ones, or those that start at the latest times.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)
    order = shuffled
    if times is not None:
        np.minimum.at(starts := np.full(len(order), np.inf), groups, times)
        order = shuffled[np.argsort(-starts[shuffled], kind="stable")]
    places = np.argsort(order)[groups]
    # Each label's last group is kept, so the groups taken from the front are a plain sample.
    np.maximum.at(last := np.zeros(labels.ids.max() + 1, int), labels.ids, places[labels.owners])
    needed = last[np.setdiff1d(labels.ids, np.array(described, int))]
    taken = np.delete(np.arange(len(order)), needed)[:holdout]
    rows = np.argsort(np.argsort(shuffled)[groups], kind="stable")
    held = np.isin(places[rows], taken)
    return rows[~held], rows[held]


def _held_out(examples: Examples, config: TrainConfig) -> tuple[Examples, Examples, np.ndarray]:
    """The training rows, the held-out ones, and a number for the input of each of those."""
    by_input = config.split != "row"
    if not by_input and (examples.targets.weights != 1).any():
        raise InputError("--split row cannot divide a weighted row between the two sides; leave it out")
    inputs = _numbered(examples.keys) if by_input else np.arange(len(examples))
    groups = inputs if examples.groups is None else _joined(inputs, _numbered(examples.groups))
    count, share = inputs.max() + 1, config.valid_fraction
    share = share or default_holdout(count) / count
    holdout = max(1, round(share * (groups.max() + 1)))
    # A label with a text can spare its only row. Otherwise the figures would be those of the commoner labels.
    catalog, has_text = examples.catalog, text_field(examples.kind, examples.fields) is not None
    has_text &= examples.kind == "text" or not examples.targets.multilabel
    described = [catalog.ids[name] for name in catalog.texts] if has_text else []
    holdout = min(holdout, groups.max()) if described else holdout
    train, held = split_rows(examples.targets, holdout, config.seed, groups, examples.times, described)
    repeats = len(examples) - len(np.unique(examples.keys))
    if not len(held):
        if by_input and repeats and examples.groups is None and (examples.targets.weights == 1).all():
            warn(
                f"{examples.source} has one distinct input a label, so the figures say nothing of new inputs"
            )
            return _held_out(examples, replace(config, split="row"))
        cause = (
            "every label has only one example"
            if examples.groups is None
            else "every group is needed for a label"
        )
        raise DataError(
            f"{cause}, so none can be held out for validation; "
            "add examples, or give validation rows with --valid"
        )
    if repeats:
        side = "Equal inputs stay on one side of the split" if by_input else "The figures count those too"
        note(f"{repeats:,} of {len(examples):,} rows repeat another's input. {side}")
    return examples.take(train.tolist()), examples.take(held.tolist()), inputs[held]


def _one_each(inputs: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Copies of an input are one piece of evidence, so one stands for them, drawn by its weight."""
    drawn = np.argsort(np.random.default_rng(seed).exponential(1 / weights.astype(np.float64)))
    return np.sort(drawn[np.unique(inputs[drawn], return_index=True)[1]])


def _drawn(valid: Examples, seed: int) -> Examples:
    """Given validation rows in the form of held-out ones, where they are events or have weights."""
    if valid.columns.user:
        return valid.take(last_events(valid).tolist())
    weights = valid.targets.weights
    return valid if (weights == 1).all() else valid.take(_one_each(valid.keys, weights, seed).tolist())


def _last_events(events: Examples, config: TrainConfig) -> tuple[Examples, Examples]:
    """Users' last events are held out, since a random one would be predicted from its own future."""
    assert isinstance(events.inputs, Histories)
    histories, users = events.inputs, cast(np.ndarray, events.groups)
    learnable, share = histories.starts < histories.ends, config.valid_fraction
    if not len(last := (last := last_events(events))[learnable[last]]):
        what = "baskets" if events.columns.basket else "events"
        raise DataError(f"no user of {events.source} has two {what}, so there is no next item to learn")
    most = round(share * len(last)) if share else max(EVENTS_HELD_OUT, default_holdout(len(events)))
    if 2 * min(most, len(last)) > learnable.sum():
        most = learnable.sum() // 5  # short sessions would leave nothing to learn from
    spare = min(most, learnable.sum() // 20)
    if events.columns.basket:
        note("Validation counts each item of a basket as a row, where evaluate judges the basket as a whole")
    if events.columns.basket and not share:
        most = spare
    elif spare >= 2 * len(last):  # a few users with long histories give several each
        to_the_end = np.searchsorted(users, users, "right") - np.arange(len(users))
        last = np.flatnonzero(learnable & (to_the_end <= spare // len(last)))
    places = np.random.default_rng(config.seed).permutation(users.max() + 1)[users[last]]
    last, places = last[places.argsort(kind="stable")], np.sort(places)
    held = last[places <= places[min(max(1, most), len(last)) - 1]]
    return events.take(np.delete(np.arange(len(events)), held).tolist()), events.take(held.tolist())


def merged(examples: Examples) -> Examples:
    """Rows with the same input and labels as one, with the sum of their weights. Events stay apart."""
    if isinstance(examples.inputs, Histories):
        return examples
    targets, first = examples.targets, dict[tuple[int, bytes], int]()
    rows = np.arange(len(examples))
    for row in np.flatnonzero(np.bincount(examples.originals)[examples.originals] > 1).tolist():
        labels = targets.ids[targets.offsets[row] : targets.offsets[row + 1]].tobytes()
        rows[row] = first.setdefault((examples.originals[row], labels), row)
    if len(kept := np.unique(rows)) == len(examples):
        return examples
    weights = np.bincount(rows, targets.weights)[kept].astype(np.float32)
    distinct = examples.take(kept.tolist())
    return replace(distinct, targets=replace(distinct.targets, weights=weights))


def _numbered(values: np.ndarray) -> np.ndarray:
    """Equal values get one number, counted from 0 in the order of their first rows."""
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest groups that keep together what either numbering does."""
    rows = len(first)
    links = coo_array((np.ones(rows), (first, rows + second)), shape=(2 * rows, 2 * rows))
    return _numbered(connected_components(links, directed=False)[1][first])


def _known(valid: Examples, train: Examples) -> Examples:
    """The validation rows whose labels can be learned, shuffled with equal inputs side by side."""
    catalog = train.catalog
    if valid.targets.multilabel and not train.targets.multilabel:
        raise DataError(f"{valid.source} has lists of labels, but {train.source} has one label a row")
    warn_of_near_misses(valid.source, valid.catalog.names, catalog.names)
    targets = valid.targets.renumbered(np.array([catalog.ids.get(name, -1) for name in valid.catalog.names]))
    unknown = np.flatnonzero(targets.ids < 0)
    if len(unknown) == len(targets.ids):
        raise DataError(f"{valid.source} shares no label with the training data")
    if len(unknown):
        what = (
            "label(s) of validation rows that are"
            if train.targets.multilabel
            else "validation row(s) whose label is"
        )
        name, row = valid.catalog.names[valid.targets.ids[unknown[0]]], targets.owners[unknown[0]]
        warn(
            f"left out {len(unknown):,} {what} not in the training data; "
            f"the first is {name!r} at {valid.place(row)}"
        )
    known = np.arange(len(valid)) if train.targets.multilabel else np.flatnonzero(targets.ids >= 0)
    known = known[np.argsort(valid.keys[known], kind="stable")]  # hashes are as good as random
    targets = replace(targets.only(targets.ids >= 0), multilabel=train.targets.multilabel)
    return replace(valid, targets=targets, catalog=catalog).take(known.tolist())
