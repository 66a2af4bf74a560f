"""The next item of a history on Amazon Beauty, by the published protocol, and its time beside SASRec's."""

from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
import typer

from benchmarks.harness.models import frame, split_file, trained_on
from benchmarks.harness.publishing import microseconds, publish_table
from benchmarks.harness.timing import speed_ratio, time_in_turns
from benchmarks.rivals.sasrec import SASRec
from shortlist import Ranker
from shortlist_core.evaluation.metrics import row_scores
from shortlist_core.evaluation.outcomes import rank_labelled
from shortlist_core.request.options import Options

NAME = "amazon_beauty"
EVENTS = ("--user-column", "user", "--label-column", "item", "--time-column", "time")
K, TIMED_ROWS = 10, 500


def by_the_protocol(data: Path, name: str, *flags: str) -> tuple[Path, dict[str, float]]:
    """A model that validates on each user's last training event, and never learns it."""
    events = frame(data, NAME).sort_values("time", kind="stable")
    earlier = events[events.duplicated("user", keep="last")]
    return trained_on(earlier, name, "--valid", str(split_file(data, NAME, "train")), *flags)


def main(data: Path) -> None:
    torch.set_num_threads(1)
    test = pyarrow.parquet.read_table(split_file(data, NAME, "test")).to_pydict()
    histories, labels = test["history"], list(map(str, test["label"]))
    catalog = "--catalog", str(split_file(data, NAME, "labels"))
    flags = {"Shortlist": EVENTS, "Shortlist, `--catalog`": EVENTS + catalog}
    runs = {title: by_the_protocol(data, f"next_item_{len(own)}", *own) for title, own in flags.items()}
    rankers = {title: Ranker.load(folder, threads=1) for title, (folder, _) in runs.items()}
    rival = SASRec(rankers["Shortlist"].labels).eval()
    timed = {title: lambda history, r=ranker: r.rank(history, K) for title, ranker in rankers.items()}
    seconds = time_in_turns(timed | {"": lambda history: rival.rank(history, K)}, histories[:TIMED_ROWS])
    rows = []
    for title, ranker in rankers.items():
        outcomes = rank_labelled(ranker, histories, labels, Options(K), str, lambda rows: None)
        scores = row_scores(outcomes.ranks)
        rows.append(
            {
                "Model": title,
                "Hit rate@10, %": f"{100 * scores['recall10'].mean():.2f}",
                "NDCG@10, %": f"{100 * scores['ndcg10'].mean():.2f}",
                "p50, µs": microseconds(float(np.median(seconds[title]))),
                "Lead over SASRec": speed_ratio(seconds[""], seconds[title]),
                "Training, CPU s": f"{runs[title][1]['cpu_seconds']:.0f}",
            }
        )
    rows.append({"Model": "SASRec in PyTorch", "p50, µs": microseconds(float(np.median(seconds[""])))})
    publish_table("next-item", rows)


if __name__ == "__main__":
    typer.run(main)
