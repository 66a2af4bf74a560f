"""Latency against the number of labels, at each tree's default ε: decoding alone, and `Ranker`."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import typer

from benchmarks.harness.decoders import bare_flat_decoder, compiled_decoder, graph_decoder
from benchmarks.harness.publishing import microseconds, publish_plot, publish_table
from benchmarks.harness.timing import batches_of, in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.harness.tree_cases import K, TreeCase, at_epsilon, tree_case
from shortlist import Ranker
from shortlist.report.plotting import BLUE, GREY, PURPLE, logarithmic, rendered, styled_figure

CASES = ("1k", "10k", "100k", "1m")
ENGINES = {"flat": GREY, "graph": PURPLE, "compiled": BLUE}
PLACES = ("Decoding", "`Ranker`")
SIZES = (1, 32)
MAX_ROWS = 256

Times = dict[tuple[str, int, str, str], np.ndarray]
"""Seconds [rounds, batches] by place, batch size, case and engine."""


def runners(case: TreeCase, place: str) -> dict[str, Callable[[Any], object]]:
    head, folder = case.head, case.folder
    if place == "Decoding":
        graph = graph_decoder(head, int8=True)
        decoders = bare_flat_decoder(head, K), graph, compiled_decoder(head, int8=True)
        return {name: at_epsilon(run, head.epsilon) for name, run in zip(ENGINES, decoders, strict=True)}
    return {name: Ranker.load(folder, threads=1, engine=name).rank_many for name in ENGINES}


def timed(cases: dict[str, TreeCase], place: str) -> Times:
    """All cases take turns too, so that their times can be compared."""
    timers: dict[Any, Callable[[], list[float]]] = {}
    for key, case in cases.items():
        rows = (case.test.values if place == "Decoding" else case.test.inputs)[
            : min(MAX_ROWS, case.timed_rows)
        ]
        for engine, run in runners(case, place).items():
            for size in SIZES:
                timers[place, size, key, engine] = partial(timed_calls, run, batches_of(rows, size))
    return in_turns(timers)


def break_even(labels: list[int], gains: list[float]) -> str:
    """Where the gain last rises through 1, on a straight line in logarithms between two measured sizes."""
    if gains[-1] < 1:
        return f"Not at {labels[-1]:,}"
    if min(gains) >= 1:
        return f"Below {labels[0]:,}"
    at = max(i for i, gain in enumerate(gains) if gain < 1)
    crossing = np.exp(np.interp(0, np.log(gains[at : at + 2]), np.log(labels[at : at + 2])))
    return f"{float(f'{crossing:.1g}'):,.0f}"


def publish_tables(times: Times, labels: dict[str, int]) -> None:
    rows, paying, growth = [], [], defaultdict[str, dict[str, str]](dict)
    for place in PLACES:
        for key, count in labels.items():
            row = {"Measured at": place, "Labels": f"{count:,}"}
            for size in SIZES:
                row |= {
                    f"{e}, {size}": microseconds(mean_time(times[place, size, key, e]) / size)
                    for e in ENGINES
                }
            rows.append(row)
        paying_row = {"Measured at": place}
        for size in SIZES:
            for engine in ("graph", "compiled"):
                flat, tree = (
                    [mean_time(times[place, size, key, e]) for key in CASES] for e in ("flat", engine)
                )
                gains = np.divide(flat, tree).tolist()
                paying_row[f"{engine}, batch {size}"] = break_even([labels[key] for key in CASES], gains)
        paying.append(paying_row)
        for small, large in pairwise(CASES):
            step = f"{labels[small]:,} to {labels[large]:,}"
            slow, fast = (times[place, 1, key, "compiled"] for key in (large, small))
            growth[step][place] = speed_ratio(slow, fast, np.median)
    publish_table("label-counts", rows)
    publish_table("break-even", paying)
    publish_table("latency-growth", [{"Labels": step, **ratios} for step, ratios in growth.items()])


def plot(times: Times, labels: dict[str, int]) -> bytes:
    with styled_figure(8, 6.2) as figure:
        grid = figure.subplots(len(SIZES), len(PLACES), sharex=True, sharey=True)
        for size, panels in zip(SIZES, grid, strict=True):
            for place, axes in zip(PLACES, panels, strict=True):
                for engine, colour in ENGINES.items():
                    spans = [1e6 * mean_time(times[place, size, key, engine]) / size for key in CASES]
                    axes.plot(list(labels.values()), spans, "o-", color=colour, label=engine)
                axes.set_title(f"{place.strip('`')}, batch {size}")
        for axes in grid.flat:
            axes.set(xlabel="Labels", ylabel="µs per row")
            logarithmic(axes, "x")
            logarithmic(axes, "y")
            axes.label_outer()
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        return rendered(figure, "png")


def main() -> None:
    torch.set_num_threads(1)
    times: Times = {}
    cases = {key: tree_case(key) for key in CASES}
    labels = {key: case.head.label_count for key, case in cases.items()}
    for place in PLACES:
        times |= timed(cases, place)
    publish_tables(times, labels)
    publish_plot("label-counts", plot(times, labels))


if __name__ == "__main__":
    typer.run(main)
