"""`shortlist serve` against the same `Ranker` behind FastAPI."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness.generators import from_perf_analyzer, from_threads, from_wrk
from benchmarks.harness.models import sample, trained
from benchmarks.harness.publishing import publish_table
from benchmarks.harness.served import NAME, Served, serving
from benchmarks.harness.timing import in_turns, speed_ratio
from benchmarks.harness.web_client import fastapi

SETS = ("geonames_100k", "banking77")
SECONDS = {1: 1, 32: 2}
"""Of one turn, by the number of callers."""
TEXTS, CHECKED_TEXTS = 20_000, 50
FIGURES = {
    "Requests a second": ",.0f",
    "p50, ms": ".2f",
    "p99, ms": ".1f",
    "Server's CPU, µs a request": ",.0f",
}
FORMS = {"FastAPI": "plain", "FastAPI, micro-batcher": "batcher"}


def best_labels(server: Served, texts: Sequence[str]) -> list[str]:
    with server.connect() as rank:
        return [rank(text)[0] for text in texts]


def compare(data: Path, name: str) -> None:
    folder, texts = trained(data, name, "--encoder", "ngram")[0], list(sample(data, name, TEXTS).inputs)
    with ExitStack() as stack:
        ours = stack.enter_context(serving(folder, f"--name={NAME}"))
        theirs = {title: stack.enter_context(fastapi(folder, form)) for title, form in FORMS.items()}
        if len({tuple(best_labels(own, texts[:CHECKED_TEXTS])) for own in (ours, *theirs.values())}) > 1:
            raise SystemExit("The servers give different answers, so their speeds cannot be compared.")
        loads = {
            "independent": {
                "Shortlist, gRPC": partial(from_perf_analyzer, ours),
                "Shortlist, JSON": partial(from_wrk, ours),
                **{title: partial(from_wrk, server) for title, server in theirs.items()},
            },
            "in Python": {
                "Shortlist, the SDK": partial(from_threads, ours),
                **{title: partial(from_threads, server) for title, server in theirs.items()},
            },
        }
        rows = []
        for kind, runs in loads.items():
            for callers, seconds in SECONDS.items():
                found = in_turns(
                    {title: partial(run, texts, callers, seconds) for title, run in runs.items()}
                )
                rival = max((found[title][:, :1] for title in FORMS), key=np.median)
                for title, rounds in found.items():
                    medians = zip(FIGURES.items(), np.median(rounds, axis=0), strict=True)
                    figures = {column: format(value, style) for (column, style), value in medians}
                    lead = "" if title in FORMS else speed_ratio(rounds[:, :1], rival, digits=2)
                    rows.append({"Callers": f"{callers}, {kind}", "Server": title, **figures, "Lead": lead})
    publish_table(f"serving-{name}", rows)


def main(data: Path) -> None:
    for name in SETS:
        compare(data, name)


if __name__ == "__main__":
    typer.run(main)
