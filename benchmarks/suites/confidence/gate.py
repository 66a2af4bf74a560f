"""How often the gate of `evaluate --against` fails a model that is as good, and a slightly worse one."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet
import typer

from benchmarks.harness.models import WORK, sample, split_file, trained
from benchmarks.harness.publishing import percent, publish_table
from shortlist import Ranker
from shortlist_core.evaluation.comparison import Gate, differences, shares
from shortlist_core.evaluation.outcomes import Outcomes, evaluate_rows

DATA_SET = "banking77"
FLAGS = ("--encoder", "ngram", "--threads", "1")
KEPT_SHARE = 0.6
"""Of the training rows, for the weaker model."""
PAIRS = (100, 2_000)
LOSSES = (0.005, 0.01, 0.02)
METRICS = ("top1", "top5", "ndcg5", "macro_f1", "ece")


def mixed(first: Outcomes, second: Outcomes, from_second: np.ndarray) -> Outcomes:
    """A model that answers some rows as the second does, and the others as the first."""
    return replace(
        first,
        ranks=np.where(from_second, second.ranks, first.ranks),
        scores=np.where(from_second[:, None], second.scores, first.scores),
        first=np.where(from_second, second.first, first.first).tolist(),
    )


def simulated(first: Outcomes, second: Outcomes, keys: np.ndarray, loss: float, seed: int) -> dict[str, bool]:
    """Whether each figure's gate fails. Each input's two real answers are dealt to two models by a coin.

    Where only one answer is right, the coin is bent just enough to cost the judged model `loss` of top-1.
    """
    lead = (first.ranks == 1) * 1.0 - (second.ranks == 1)
    groups = np.unique(keys, return_inverse=True)[1]
    swapped = (
        np.random.default_rng(seed).random(len(keys))[groups] < (1 + lead * loss / np.abs(lead).mean()) / 2
    )
    ours, theirs = (shares(mixed(first, second, own), None, {}) for own in (swapped, ~swapped))
    found = differences({name: ours[name] for name in METRICS}, theirs, keys)
    return {name: Gate(name).fails(own["interval"]) for name, own in found.items()}


def by_the_command(target: Path, other: Path, test: Path) -> dict[str, object]:
    command = [sys.executable, "-m", "shortlist", "evaluate", target, test, "--against", other, "--json"]
    finished = subprocess.run([*map(str, command), "--threads", "1"], stdout=subprocess.PIPE, check=False)
    summary = json.loads(finished.stdout)
    own = summary["against"]["figures"]["top1"]
    return {
        "Top-1, difference": f"{100 * own['difference']:+.1f}",
        "95% interval": " to ".join(f"{100 * end:+.1f}" for end in own["interval"]),
        "Exit code": finished.returncode,
    }


def weaker_model(data: Path) -> Path:
    table = pyarrow.parquet.read_table(split_file(data, DATA_SET, "train"))
    rows = np.random.default_rng(0).permutation(len(table))[: int(KEPT_SHARE * len(table))]
    (folder := WORK / "data" / f"{DATA_SET}_part").mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table.take(rows), folder / "train.parquet")
    return trained(folder.parent, folder.name, *FLAGS)[0]


def main(data: Path) -> None:
    """DATA holds banking77/train.parquet and banking77/test.parquet."""
    full, weaker, test = trained(data, DATA_SET, *FLAGS)[0], weaker_model(data), sample(data, DATA_SET)
    names = {weaker: f"{KEPT_SHARE:.0%} of the rows", full: "All rows"}
    file = split_file(data, DATA_SET, "test")
    publish_table(
        "gate real",
        [
            {"Model": names[target], "Against": names[other]} | by_the_command(target, other, file)
            for target, other in ((weaker, full), (full, weaker))
        ],
    )
    first, second = (evaluate_rows(Ranker.load(own, threads=1), test.inputs, test.labels) for own in names)
    rows = []
    for loss, count in [*((0.0, count) for count in PAIRS), *((loss, PAIRS[0]) for loss in LOSSES)]:
        runs = [simulated(first, second, test.keys, loss, seed) for seed in range(count)]
        judged = METRICS[: 1 if loss else None]
        failed = {f"`{name}`": percent(np.mean([run[name] for run in runs])) for name in judged}
        disagree = percent(np.mean((first.ranks == 1) != (second.ranks == 1)))
        rows.append(
            {
                "True loss, points": f"{100 * loss:g}",
                "Pairs": f"{count:,}",
                "Only one right, %": disagree,
                **failed,
            }
        )
    publish_table("gate simulated", rows)


if __name__ == "__main__":
    typer.run(main)
