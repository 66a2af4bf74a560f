"""A month of daily updates: a model of a fifth of the rows learns the rest in 30 parts."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import shortlist
from benchmarks.harness.models import WORK, frame, run_measured, trained, trained_on
from benchmarks.harness.publishing import percent, publish_table
from shortlist import Ranker
from shortlist_core.format.schema import MEMORY

DAYS = 30
ADDED, EXAMPLES, LATER_UPDATES, ROWS = 20, 10, 5, 100
EVENTS = ("--user-column", "user", "--label-column", "item", "--time-column", "time")


def top1(ranker: Ranker, test: Any) -> float:
    return float(np.mean([own.labels[0] for own in ranker.rank_many(test["text"], 1)] == test["label"]))


def micro_f1(ranker: Ranker, test: Any) -> float:
    pairs = list(zip(ranker.rank_many(test["text"], 20, min_score=0.5), test["labels"], strict=True))
    hits = sum(len({*own.labels} & {*truth}) for own, truth in pairs)
    return 2 * hits / sum(len(own.labels) + len(truth) for own, truth in pairs)


def hit_rate(ranker: Ranker, test: Any) -> float:
    pairs = zip(ranker.rank_many(test["history"], 10), test["label"], strict=True)
    return float(np.mean([label in own.labels for own, label in pairs]))


class Case(NamedTuple):
    name: str
    flags: tuple[str, ...]
    figure: str
    measure: Callable[[Ranker, Any], float]


CASES = {
    "banking77, `ngram`": Case("banking77", ("--encoder", "ngram"), "Top-1", top1),
    "banking77": Case("banking77", (), "Top-1", top1),
    "reuters90": Case("reuters90", (), "Micro-F1 at 0.5", micro_f1),
    "online_retail": Case("online_retail", EVENTS, "Hit rate@10", hit_rate),
}


def month(data: Path, case: Case) -> dict[str, str]:
    rows, test = frame(data, case.name), frame(data, case.name, "test")
    rows = rows.sort_values("time", kind="stable") if "time" in rows else rows.sample(frac=1, random_state=0)
    folder, _ = trained_on(rows[: len(rows) // 5], "month", *case.flags)
    figures, sizes, seconds = [case.measure(Ranker.load(folder), test)], [], []
    for day in np.array_split(np.arange(len(rows) // 5, len(rows)), DAYS):
        started = time.process_time()
        shortlist.update(folder, rows.iloc[day], threads=1, quiet=True)
        seconds.append(time.process_time() - started)
        figures.append(case.measure(Ranker.load(folder), test))
        sizes.append((folder / MEMORY).stat().st_size / 1e6)
    retrained = case.measure(Ranker.load(trained(data, case.name, *case.flags)[0]), test)
    return {
        "Figure, %": case.figure,
        "Stale": percent(figures[0]),
        "Updated": percent(figures[-1]),
        "Gap to retraining closed": f"{(figures[-1] - figures[0]) / (retrained - figures[0]):.0%}",
        "Deepest dip": f"{100 * (np.maximum.accumulate(figures) - figures).max():.2f}",
        "Rows, CPU s a day": f"{len(day):,}, {np.median(seconds):.1f}",
        "Memory, MB": f"{sizes[0]:.2f} to {sizes[-1]:.2f}",
    }


def added_labels(data: Path, case: Case) -> dict[str, str]:
    rows, test = frame(data, case.name).sample(frac=1, random_state=0), frame(data, case.name, "test")
    added = np.random.default_rng(0).choice(np.sort(rows["label"].unique()), ADDED, replace=False)
    old, own = rows[~rows["label"].isin(added)], test[test["label"].isin(added)]
    folder, _ = trained_on(old[LATER_UPDATES * ROWS :], "month", *case.flags)
    shortlist.update(folder, rows[rows["label"].isin(added)].groupby("label").head(EXAMPLES), quiet=True)
    first = top1(Ranker.load(folder), own)
    for start in range(0, LATER_UPDATES * ROWS, ROWS):
        old[start : start + ROWS].to_parquet(file := WORK / "day.parquet", index=False)
        cost = run_measured("shortlist", "update", folder, file, "--quiet", "--threads=1")
    ranker = Ranker.load(folder)
    lists = zip(ranker.rank_many(own["text"], coverage=0.9), own["label"], strict=True)
    return {
        "Top-1 when added": percent(first),
        "Five updates later": percent(top1(ranker, own)),
        "Covered at `coverage=0.9`": percent(np.mean([label in found.labels for found, label in lists])),
        "CPU s of the command": f"{cost['cpu_seconds']:.0f}",
    }


def main(data: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    cases, rows = {name: CASES[name] for name in names or CASES}, []
    for name, case in cases.items():
        rows.append({"Model": name} | month(data, case))
        publish_table("month", rows)
    texts = {name: case for name, case in cases.items() if case.measure is top1}
    publish_table("month-added", [{"Model": name} | added_labels(data, case) for name, case in texts.items()])
    shutil.rmtree(WORK / "month")


if __name__ == "__main__":
    typer.run(main)
