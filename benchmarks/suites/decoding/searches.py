"""Flat scoring against each way to search a label tree: accuracy, time and nodes opened. Decoding only."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import typer

from benchmarks.harness.decoders import bare_flat_decoder, compiled_decoder, graph_decoder
from benchmarks.harness.publishing import microseconds, percent, publish_plot, publish_table
from benchmarks.harness.timing import mean_time, speed_ratio, time_in_turns
from benchmarks.harness.tree_cases import K, Search, TreeCase, at_epsilon, tree_case
from benchmarks.suites.decoding.filter_tree import FilterTree
from benchmarks.suites.decoding.published_searches import beam, epsilon_approximate
from shortlist.report.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PERCENT,
    PURPLE,
    logarithmic,
    rendered,
    styled_figure,
)
from shortlist_core.evaluation.outcomes import EPSILONS, epsilon_name
from shortlist_core.format.compiled import Layer
from shortlist_core.format.schema import MANIFEST
from shortlist_core.system.jit import bound

CASES = ("binary", "1k", "10k", "100k")
BEAMS = (5, 20)
FILTER_EPOCHS = 5
FLAT, FILTER, BEAM = "Flat", "Filter tree", "Beam"
PUBLISHED, COMPILED, GRAPH = "Published ε", "Shortlist, compiled", "Shortlist, graph"
COLOURS = {FLAT: GREY, BEAM: GREEN, PUBLISHED: ORANGE, COMPILED: BLUE, GRAPH: PURPLE}


class Method(NamedTuple):
    family: str
    setting: str
    search: Search
    """Its last result is the nodes opened per row, unless it runs as a graph."""
    in_table: bool = True


def methods(case: TreeCase) -> list[Method]:
    head, tree = case.head, case.head.search_tree(int8=True)
    found = [
        Method(FLAT, "fp32", at_epsilon(bare_flat_decoder(head, K), 0)),
        Method(FILTER, "top-1 only", filter_tree(case)[0].predictor()),
    ]
    for width in (1, *BEAMS):
        found.append(Method(BEAM, str(width) if width > 1 else "1: greedy", _with(bound(beam, tree), width)))
    for epsilon in EPSILONS:
        search = _with(bound(epsilon_approximate, tree), epsilon)
        found.append(Method(PUBLISHED, epsilon_name(epsilon) if epsilon else "0: exact", search))
    graph = graph_decoder(head, int8=True)
    for family, decoder in ((COMPILED, compiled_decoder(head, int8=True)), (GRAPH, graph)):
        # With rescoring, ε = 0 is flat scoring, whose row is there already.
        for epsilon in sorted({*EPSILONS[: -1 if head.rescore else None], head.epsilon}, reverse=True):
            setting = f"{epsilon:g}: default" if epsilon == head.epsilon else epsilon_name(epsilon)
            in_table = family == COMPILED or epsilon == head.epsilon
            found.append(Method(family, setting, at_epsilon(decoder, epsilon), in_table))
    return found


def _with(search: Callable[..., Any], setting: float) -> Search:
    return lambda values: search(values, K, setting)


def filter_tree(case: TreeCase) -> tuple[FilterTree, float]:
    """On the case's own tree and features, with the CPU seconds of its training. It is kept for reuse."""
    kept = case.folder.with_name(f"{case.folder.name}.filter.npz")
    if not kept.exists() or kept.stat().st_mtime < (case.folder / MANIFEST).stat().st_mtime:
        rows = case.rows_of("train")
        FilterTree.train(case.head.tree, rows.values[:9], rows.labels[:9], 1)  # compiles
        started = time.process_time()
        fitted = FilterTree.train(case.head.tree, rows.values, rows.labels, FILTER_EPOCHS, int8=True)
        np.savez(kept, fitted.first_child, *fitted.nodes, seconds=time.process_time() - started)
    *arrays, seconds = (value for _, value in sorted(np.load(kept).items()))
    return FilterTree(arrays[0], Layer(*arrays[1:])), float(seconds)


def measured(case: TreeCase) -> list[dict[str, Any]]:
    tried = {f"{method.family}, {method.setting}": method for method in methods(case)}
    searches = {title: method.search for title, method in tried.items()}
    alone, together = (time_in_turns(searches, case.timed_batches(size)) for size in (1, 32))
    results, flat = [], next(iter(tried))
    for title, method in tried.items():
        top1, top5 = case.test.hits(method.search)
        row = {
            "Search": title,
            "Top-1 %": percent(top1),
            "Top-5 %": "" if method.family == FILTER else percent(top5),
            "µs alone": microseconds(mean_time(alone[title])),
            "Speed-up": "" if title == flat else speed_ratio(alone[flat], alone[title]),
            "µs per row of 32": microseconds(mean_time(together[title]) / 32),
        }
        if method.family not in (FLAT, GRAPH):
            opened = method.search(case.test.values)[-1]
            row["Nodes, mean"] = f"{opened.mean():.1f}"
            row["Min, quartiles, max"] = ", ".join(
                f"{n:.0f}" for n in np.percentile(opened, range(0, 101, 25))
            )
        point = 1e6 * mean_time(alone[title]), top5
        results.append({"family": method.family, "in_table": method.in_table, "row": row, "point": point})
    return results


def plot(results: dict[str, list[dict[str, Any]]]) -> bytes:
    with styled_figure(9, 6.6) as figure:
        panels = list(figure.subplots(2, 2).flat)
        for axes, (title, found) in zip(panels, results.items(), strict=True):
            for family, colour in COLOURS.items():
                points = [result["point"] for result in found if result["family"] == family]
                axes.plot(*zip(*points, strict=True), "o-", color=colour, label=family)
            axes.set(title=title, xlabel="µs for one row", ylabel="Top-5 accuracy")
            axes.yaxis.set_major_formatter(PERCENT)
            logarithmic(axes, "x")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(COLOURS))
        return rendered(figure, "png")


def main() -> None:
    torch.set_num_threads(1)
    results = {}
    for key in CASES:
        case = tree_case(key)
        results[case.title] = found = measured(case)
        publish_table(f"searches-{key}", [result["row"] for result in found if result["in_table"]])
    publish_plot("searches", plot(results))


if __name__ == "__main__":
    typer.run(main)
