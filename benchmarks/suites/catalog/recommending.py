"""Recommendations on two shops' logs: the next item and basket, a week of updates, and how costs grow."""

import shutil
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import shortlist
from benchmarks.harness.models import WORK, frame, trained, trained_on
from benchmarks.harness.publishing import microseconds, pair, percent, publish_table
from benchmarks.harness.timing import in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.rivals.recommenders import settings_of
from benchmarks.suites.inference.next_item import EVENTS, K
from shortlist import Ranker

SHOPS = RETAIL, _ = ("online_retail", "diginetica")
TUNING_ROWS = 2_000
DISCOUNTS = 1 / np.log2(np.arange(K) + 2)


def figures(lists: Any, truths: Sequence[Any]) -> tuple[float, float]:
    """The hit rate and NDCG. Each truth is a set of items."""
    hits = [np.array([item in truth for item in listed]) for listed, truth in zip(lists, truths, strict=True)]
    gains = [
        own @ DISCOUNTS[: len(own)] / DISCOUNTS[: len(truth)].sum()
        for own, truth in zip(hits, truths, strict=True)
    ]
    return float(np.mean([own.any() for own in hits])), float(np.mean(gains))


def ours(folder: Path, histories: Sequence[Any], truths: Sequence[Any]) -> tuple[float, float]:
    return figures(
        [ranking.labels for ranking in Ranker.load(folder).rank_many(map(list, histories), K)], truths
    )


def events_of(data: Path, name: str) -> Any:
    return frame(data, name).astype({"item": str}).sort_values("time", kind="stable", ignore_index=True)


def later_rows(events: Any, start: int, baskets: bool = False) -> tuple[list[Any], list[Any]]:
    """The history and the truth of each event, or basket, from this row on."""
    histories, truths = [], []
    for _, own in events[events["user"].isin(events["user"][start:])].groupby("user"):
        items, is_first = (
            own["item"].to_numpy(),
            ~own["basket"].duplicated() if baskets else np.ones(len(own), bool),
        )
        starts = np.flatnonzero(is_first)
        for first, end in zip(starts, [*starts[1:], len(own)], strict=True):
            if first and own.index[first] >= start:
                histories.append(items[:first])
                truths.append(set(items[first:end]))
    return histories, truths


def rivals(
    events: Any, histories: list[Any], truths: list[Any], baskets: bool = False
) -> dict[str, tuple[float, float]]:
    """Each at the setting that does best on the last tenth of the log, and then built on all of it."""
    names = np.unique(events["item"])
    numbers, start = {name: number for number, name in enumerate(names)}, 9 * len(events) // 10

    def judged(
        log: Any, rows: list[Any], right: list[Any], chosen: Any = None
    ) -> dict[Any, tuple[float, float]]:
        log = log.assign(item=log["item"].map(numbers))
        users, groups = (
            [own.to_numpy() for _, own in log.groupby(key)["item"]] if key in log else []
            for key in ("user", "basket")
        )
        rows = [np.array([numbers[item] for item in row if item in numbers], int) for row in rows]
        found = {}
        for method, setting, scorer in settings_of(users, groups, len(names)):
            if chosen is None or (method, setting) in chosen:
                best = np.argpartition(scores := -scorer(rows), K)[:, :K]
                best = np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(1), 1)
                found[method, setting] = figures(names[best], right)
        return found

    held = later_rows(events, start, baskets)
    tried = judged(events[:start], *(part[:: 1 + len(part) // TUNING_ROWS] for part in held))
    chosen = {key[0]: key for key in sorted(tried, key=lambda key: tried[key][1])}
    return {
        method: found
        for (method, _), found in judged(events, histories, truths, set(chosen.values())).items()
    }


def next_item(data: Path) -> None:
    rows: dict[str, dict[str, str]] = {}
    for name in SHOPS:
        test = frame(data, name, "test")
        histories, truths = (
            [np.array(row, str) for row in test["history"]],
            [{str(item)} for item in test["label"]],
        )
        found = rivals(events_of(data, name), histories, truths)
        found["Shortlist"] = ours(
            trained(data, name, *EVENTS)[0], [row.tolist() for row in histories], truths
        )
        for method, own in found.items():
            rows.setdefault(method, {"Hit rate / NDCG@10, %": method})[name] = pair(own)
    publish_table("shops", list(rows.values()))


def next_basket(data: Path) -> None:
    events = events_of(data, RETAIL)
    start = int(events["time"].searchsorted(events["time"][9 * len(events) // 10]))
    folder, rows = (
        trained_on(events[:start], "baskets", *EVENTS, "--basket-column", "basket")[0],
        later_rows(events, start, True),
    )
    found = rivals(events[:start], *rows, baskets=True) | {
        "Shortlist, `--basket-column`": ours(folder, *rows)
    }
    title = f"On {len(rows[0]):,} later baskets"
    publish_table("baskets", [{title: method, "NDCG@10 %": percent(own[1])} for method, own in found.items()])


def week(data: Path) -> None:
    """Of the log's last 14 days of trade, the model is updated with seven and tested on the others."""
    events = events_of(data, RETAIL)
    dates = pd.to_datetime(events["time"], unit="s" if events["time"].dtype.kind in "if" else None).dt.date
    starts = np.flatnonzero(~dates.duplicated())[-14:]
    stale, rows = trained_on(events[: starts[0]], "stale", *EVENTS)[0], later_rows(events, starts[7])
    shutil.rmtree(fresh := WORK / "fresh", ignore_errors=True)
    shutil.copytree(stale, fresh)
    for start, end in pairwise(starts[:8]):
        shortlist.update(fresh, events[start:end], quiet=True)
    models = {"Stale": stale, "After seven daily updates": fresh}
    publish_table(
        "week",
        [
            {"Model": title, "Hit rate / NDCG@10, %": pair(ours(folder, *rows))}
            for title, folder in models.items()
        ],
    )


def costs(data: Path) -> None:
    events, (folder, cost) = events_of(data, RETAIL), trained(data, RETAIL, *EVENTS)
    ranker, items = Ranker.load(folder, threads=1), events["item"].tolist()
    histories = {length: [items[at : at + length] for at in range(0, 100_000, 200)] for length in (20, 1_000)}
    rows = []
    for repeats in (None, False):
        rank = partial(ranker.rank, k=K) if repeats is None else partial(ranker.rank, k=K, repeats=repeats)
        short, long = in_turns(
            {length: partial(timed_calls, rank, own) for length, own in histories.items()}
        ).values()
        title = "µs for a history of 20 items, and of 1,000" + ", without repeats" * (repeats is False)
        rows.append(
            (title, microseconds(mean_time(short)), microseconds(mean_time(long)), speed_ratio(long, short))
        )
    tenfold = pd.concat(events.assign(user=events["user"].astype(str) + f"-{copy}") for copy in range(10))
    larger = trained_on(tenfold, "tenfold", *EVENTS)[1]
    for title, key, digits in (("CPU s", "cpu_seconds", 0), ("Peak GB", "gigabytes", 1)):
        values = f"{cost[key]:.{digits}f}", f"{larger[key]:.{digits}f}", f"{larger[key] / cost[key]:.1f}x"
        rows.append((f"{title} to train on the log, and on ten copies", *values))
    publish_table(
        "history-costs", [dict(zip((RETAIL, "Small", "Large", "Ratio"), row, strict=True)) for row in rows]
    )


TABLES = {table.__name__: table for table in (next_item, next_basket, week, costs)}


def main(data: Path, tables: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in tables or TABLES:
        TABLES[name](data)


if __name__ == "__main__":
    typer.run(main)
