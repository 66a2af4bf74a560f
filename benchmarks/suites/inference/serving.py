"""Triton and the SDK against the same models behind FastAPI."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness.callers import Load, from_threads, processes
from benchmarks.harness.models import sample, trained
from benchmarks.harness.perf_analyzer import analyze
from benchmarks.harness.publishing import percent, publish_table
from benchmarks.harness.served import NAME, Served, serving
from benchmarks.harness.timing import in_turns, speed_ratio
from benchmarks.harness.web_client import fastapi
from shortlist_core.data.examples import Examples

TREE = ("geonames_100k", "--encoder", "ngram")
MINILM = ("banking77", "--encoder", "sentence-transformers/all-MiniLM-L6-v2")
CASCADE = ("banking77", "--cascade")
CALLERS = 32
THREADS: dict[str, tuple[Load, float]] = {
    "1": (partial(from_threads, 1), 1.0),
    f"{CALLERS} threads": (partial(from_threads, CALLERS), 3.0),
}
"""With the seconds of one turn."""
TEXTS = 20_000
CHECKED_TEXTS = 50
FIGURES = {
    "Requests a second": ",.0f",
    "p50, ms": ".1f",
    "p99, ms": ".1f",
    "Generator's CPU": ".0%",
    "Server's CPU, µs a request": ",.0f",
}


def described(rounds: np.ndarray) -> dict[str, str]:
    medians = zip(FIGURES.items(), np.median(rounds, axis=0), strict=False)
    return {name: format(value, style) for (name, style), value in medians}


def compared(
    servers: Mapping[str, Served], loads: Mapping[str, tuple[Load, float]], texts: Sequence[str]
) -> list[dict[str, str]]:
    """The lead is the first server's."""
    rows = []
    for callers, (load, seconds) in loads.items():
        found = in_turns({title: partial(load, server, texts, seconds) for title, server in servers.items()})
        ours = next(iter(found.values()))
        for title, rounds in found.items():
            lead = "" if rounds is ours else speed_ratio(ours[:, :1], rounds[:, :1])
            rows.append({"Callers": callers, "Server": title, **described(rounds), "Lead": lead})
    return rows


def answers(server: Served, texts: Sequence[str]) -> list[list[str]]:
    with server.connect() as rank:
        return list(map(rank, texts))


def tree(data: Path) -> None:
    folder, flags = trained(data, *TREE)[0], (f"--name={NAME}",)
    texts = list(sample(data, TREE[0], TEXTS).inputs)
    with ExitStack() as stack:
        starts = {
            "Triton": serving(folder, *flags),
            "Triton, no batching": serving(folder, *flags, "--max-batch-size=1"),
            "FastAPI, `Ranker`": fastapi(folder, "ranker"),
            "FastAPI, `Ranker`, micro-batcher": fastapi(folder, "batcher"),
        }
        servers = {title: stack.enter_context(start) for title, start in starts.items()}
        first, *others = (answers(server, texts[:CHECKED_TEXTS]) for server in servers.values())
        if any(np.mean([a[0] == b[0] for a, b in zip(first, own, strict=True)]) < 0.9 for own in others):
            raise SystemExit("The servers give different answers, so their speeds cannot be compared.")
        apart = {f"{CALLERS} processes": (stack.enter_context(processes(CALLERS)), 3.0)}
        publish_table(f"serving-{TREE[0]}", compared(servers, THREADS | apart, texts))


def cascade(data: Path) -> None:
    joined, plain = (trained(data, *model)[0] for model in (CASCADE, MINILM))
    test, flags = sample(data, CASCADE[0], TEXTS), (f"--name={NAME}",)
    texts = list(test.inputs)
    with ExitStack() as stack:
        starts = {
            "Triton, cascade": serving(joined, *flags),
            "FastAPI, `Ranker`, cascade": fastapi(joined, "ranker"),
            "Triton, MiniLM": serving(plain, *flags),
            "FastAPI, `Ranker`, MiniLM": fastapi(plain, "ranker"),
            "FastAPI, PyTorch, MiniLM": fastapi(plain, "pytorch"),
        }
        servers = {title: stack.enter_context(start) for title, start in starts.items()}
        accuracy = {title: _accuracy(server, test) for title, server in servers.items()}
        rows = [row | {"Top-1 / top-5": accuracy[row["Server"]]} for row in compared(servers, THREADS, texts)]
        publish_table(f"serving-{CASCADE[0]}", rows)
        _check_generator(servers["Triton, MiniLM"], texts)


def _accuracy(server: Served, test: Examples) -> str:
    pairs = list(zip(test.labels, answers(server, list(test.inputs)), strict=True))
    return " / ".join(percent(sum(truth in own[:k] for truth, own in pairs) / len(pairs)) for k in (1, 5))


def _check_generator(server: Served, texts: Sequence[str]) -> None:
    rows = []
    for callers, (load, seconds) in zip((1, CALLERS), THREADS.values(), strict=True):
        generators = {
            "`shortlist bench`": partial(load, server, texts, seconds),
            "perf_analyzer": partial(analyze, server.address, texts, callers, seconds),
        }
        for title, rounds in in_turns(generators, rounds=3).items():
            span = f"{rounds[:, 0].min():,.0f}–{rounds[:, 0].max():,.0f}"
            figures = described(rounds[:, :4])
            rows.append({"Callers": callers, "Generator": title, **figures, "Range of the rate": span})
    publish_table("perf-analyzer", rows)


def main(data: Path) -> None:
    tree(data)  # first, since it needs no DATA
    cascade(data)


if __name__ == "__main__":
    typer.run(main)
