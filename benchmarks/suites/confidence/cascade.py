"""The cascade on banking77 beside its two towers and their join: accuracy, time and familiarity."""

from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness.models import frame, top1_and_top5, trained
from benchmarks.harness.publishing import gaps, microseconds, percent, publish_table
from benchmarks.harness.timing import in_turns, mean_time, speed_ratio, timed_calls
from shortlist import Ranker
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import FAMILIAR_GRAPHS
from shortlist_core.runtime.ranker import _Settings
from shortlist_trainer.plan import TEXT_ENCODER

NAME, DEFAULT = "banking77", "Joined, the default"
MODELS = {
    "MiniLM": ("--encoder", TEXT_ENCODER),
    "`ngram`": ("--encoder", "ngram"),
    DEFAULT: (),
    "`--cascade`": ("--cascade",),
}
SINGLE_ROWS, BATCH_ROWS = 500, 1_000
LEVEL = 0.05


def without_familiarity(folder: Path) -> Ranker:
    """It runs the graph, or the compiled code, that leaves familiarity out."""
    files = ModelFiles(folder)
    for name in FAMILIAR_GRAPHS.values():
        files.manifest.files.pop(name, None)
    return Ranker(files, _Settings(1, "auto", "cpu"))


def main(data: Path) -> None:
    test, foreign = frame(data, NAME, "test").sample(frac=1, random_state=0), frame(data, "trec50", "test")
    folders, texts = (
        {title: trained(data, NAME, *own)[0] for title, own in MODELS.items()},
        test["text"].tolist(),
    )
    rankers = {title: Ranker.load(folder, threads=1) for title, folder in folders.items()}
    plain = {f"{title}, plain": without_familiarity(folders[title]) for title in list(MODELS)[:-1]}
    alone = in_turns(
        {
            title: partial(timed_calls, own.rank, texts[:SINGLE_ROWS])
            for title, own in (rankers | plain).items()
        }
    )
    together = in_turns(
        {title: partial(timed_calls, own.rank_many, [texts[-BATCH_ROWS:]]) for title, own in rankers.items()}
    )
    accuracy = {title: top1_and_top5(folder, test) for title, folder in folders.items()}
    speeds, shares = [], []
    for title, ranker in rankers.items():
        own, others = (
            ranker.rank_many(rows, min_familiarity=LEVEL) for rows in (texts, foreign["text"].tolist())
        )
        speeds.append(
            {
                "Model": title,
                "Top-1 / top-5 against the default": ""
                if title == DEFAULT
                else gaps(accuracy[title] - accuracy[DEFAULT]),
                "Escalated %": ""
                if own[0].escalated is None
                else percent(np.mean([bool(r.escalated) for r in own])),
                "p50, µs": microseconds(float(np.median(alone[title]))),
                "Rows a second": f"{BATCH_ROWS / mean_time(together[title]):,.0f}",
                "p50 against MiniLM": speed_ratio(alone["MiniLM"], alone[title], np.median),
                "Throughput against it": speed_ratio(together["MiniLM"], together[title]),
            }
        )
        answered = [percent(float(np.mean([bool(r.ids) for r in lists]))) for lists in (own, others)]
        cost = (
            speed_ratio(alone[title], alone[key], np.median, 2) if (key := f"{title}, plain") in alone else ""
        )
        shares.append(
            {
                "Model": title,
                "banking77 answered %": answered[0],
                "trec50 answered %": answered[1],
                "p50 against none": cost,
            }
        )
    publish_table("cascade", speeds)
    publish_table("familiarity", shares)


if __name__ == "__main__":
    typer.run(main)
