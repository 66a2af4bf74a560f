"""What a heavy request costs the short ones beside it."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness.models import sample, trained
from benchmarks.harness.publishing import publish_table
from benchmarks.harness.served import NAME, Rank, Served, serving
from benchmarks.harness.timing import in_turns
from shortlist import Client
from shortlist.bench.load import closed_loop, open_loop

MINILM = ("banking77", "--encoder", "sentence-transformers/all-MiniLM-L6-v2")
SECONDS = 3.0
SHORT_RATE = 50
HEAVY_ROWS = 64


def _beside(server: Served, texts: Sequence[str], heavy: Sequence[str]) -> list[float]:
    """The short requests' p50 and p99, and the heavy ones' p50."""
    with server.connect() as rank, Client(server.address, NAME) as other, ThreadPoolExecutor(1) as pool:
        rank(texts[0])
        pause: Rank = lambda _: time.sleep(0.1)  # noqa: E731
        slow = pool.submit(closed_loop, other.rank_many if heavy else pause, [heavy], 1, SECONDS, ())
        short = open_loop(rank, texts, SHORT_RATE, SECONDS, ()).figures()
        return [short["p50_ms"], short["p99_ms"], slow.result().figures()["p50_ms"]]


def main(data: Path) -> None:
    folder, texts, rows = trained(data, *MINILM)[0], list(sample(data, MINILM[0]).inputs), []
    heavy = [" ".join(texts[start : start + 20]) for start in range(HEAVY_ROWS)]
    with (
        serving(folder, f"--name={NAME}") as picked,
        serving(folder, f"--name={NAME}", "--instances=1") as one,
    ):
        loads = {
            (title, bool(own)): partial(_beside, server, texts, own)
            for title, server in {"Default": picked, "`--instances 1`": one}.items()
            for own in ([], heavy)
        }
        for (title, is_heavy), rounds in in_turns(loads, rounds=3).items():
            p50, p99, slow = (f"{value:,.1f}" for value in np.median(rounds, 0))
            figures = {"p50, ms": p50, "p99, ms": p99, "Heavy request, ms": slow if is_heavy else "none sent"}
            rows.append({"Server": title, **figures})
    publish_table("heavy-neighbour", rows)


if __name__ == "__main__":
    typer.run(main)
