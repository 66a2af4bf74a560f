"""Flat scoring, the ε tree and HNSW on one model of 100,000 labels: alone, in process and through Triton."""

import json
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from benchmarks.harness.decoders import bare_flat_decoder, compiled_decoder
from benchmarks.harness.environments import python_of
from benchmarks.harness.generators import from_perf_analyzer
from benchmarks.harness.models import ROOT
from benchmarks.harness.publishing import percent, publish_plot, publish_table
from benchmarks.harness.served import NAME, on_the_servers_cpu, serving
from benchmarks.harness.timing import in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.harness.tree_cases import K, TreeCase, at_epsilon, tree_case
from benchmarks.rivals import hnsw_ranker
from benchmarks.rivals.worker import Worker
from benchmarks.suites.decoding.faiss_search import (
    HNSW,
    STEPS,
    Setting,
    cheapest,
    ours,
    theirs,
    vectors_folder,
)
from shortlist import Ranker
from shortlist.report.plotting import BLUE, GREY, ORANGE, rendered, styled_figure

FLAT, TREE, INDEX = "Flat scoring", "ε tree", "FAISS HNSW"
COLOURS = {FLAT: GREY, INDEX: ORANGE, TREE: BLUE}
CALLERS, SECONDS = 32, 2

Times = dict[str, np.ndarray]
"""For each search, seconds a row as [rounds, values]."""


def fastest_index(worker: Worker, case: TreeCase, top5: float) -> tuple[str, Setting]:
    """Of the indexes that reach this top-5 on the validation rows."""
    matched = {
        kind: cheapest([theirs(worker, kind, setting.format(step), case) for step in STEPS], top5)
        for kind, setting in HNSW.items()
    }
    seconds = in_turns({kind: partial(step.timer, 1) for kind, step in matched.items()}, rounds=3)
    return (kind := min(matched, key=lambda own: mean_time(seconds[own]))), matched[kind]


def in_process(case: TreeCase, index: list[str]) -> tuple[Times, dict[str, float]]:
    """With each search's top-5."""
    load, test = partial(Ranker.load, case.folder, threads=1), case.test
    rankers = {FLAT: load(engine="flat"), INDEX: hnsw_ranker.searching(load(), *index), TREE: load()}
    top5 = {}
    for name, ranker in rankers.items():
        pairs = zip(ranker.rank_many(test.inputs, K), test.labels, strict=True)
        top5[name] = float(np.mean([label in ranking.ids for ranking, label in pairs]))
    texts = {FLAT: test.inputs[: case.timed_rows]}
    timers = {
        name: partial(timed_calls, own.rank, texts.get(name, test.inputs)) for name, own in rankers.items()
    }
    return in_turns(timers), top5


def through_triton(case: TreeCase, index: list[str]) -> Times:
    start = partial(serving, case.folder, f"--name={NAME}")
    variables = {hnsw_ranker.VARIABLE: json.dumps(index), "PYTHONPATH": str(ROOT)}
    starts = {
        FLAT: start("--engine=flat"),
        INDEX: start(program=("-c", hnsw_ranker.SERVE), variables=variables),
        TREE: start(),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(server) for name, server in starts.items()}
        load = partial(from_perf_analyzer, texts=case.test.inputs, callers=CALLERS, seconds=SECONDS)
        found = in_turns({name: partial(load, server) for name, server in servers.items()})
    return {name: 1 / rounds[:, :1] for name, rounds in found.items()}


def plot(places: dict[str, Times]) -> bytes:
    with styled_figure(10, 2.4) as figure:
        for axes, (place, times) in zip(figure.subplots(1, 3, sharey=True), places.items(), strict=True):
            rates = [1 / mean_time(times[name]) for name in COLOURS]
            bars = axes.barh(list(COLOURS), rates, color=list(COLOURS.values()))
            axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3)
            axes.set(title=place, xlim=(0, 1.25 * max(rates)), xticks=[])
            axes.grid(visible=False)
        figure.supxlabel("Queries a second on one core, among 100,000 labels", fontsize="medium")
        return rendered(figure, "png")


def main() -> None:
    case = tree_case("100k")
    head, folder = case.head, vectors_folder(case)
    torch.set_num_threads(1)
    tree = ours(
        f"ε={head.epsilon:g}, the default", at_epsilon(compiled_decoder(head, True), head.epsilon), case
    )
    flat = ours("", at_epsilon(bare_flat_decoder(head, K), 0), case, case.timed_rows)
    with Worker(python_of("faiss"), "benchmarks.rivals.faiss_indexes:Indexes", str(folder)) as worker:
        kind, step = fastest_index(worker, case, tree.top5("validation"))
        alone = in_turns(
            {name: partial(own.timer, 1) for name, own in zip(COLOURS, (flat, step, tree), strict=True)}
        )
    index = [str(folder / f"{kind}.index"), step.name]
    with on_the_servers_cpu():
        embedded, top5 = in_process(case, index)
    places = {
        "The search alone": alone,
        "In process": embedded,
        "Through Triton": through_triton(case, index),
    }
    settings, rows = {FLAT: "", INDEX: f"{kind}, {step.name}", TREE: tree.name}, []
    for name in COLOURS:
        rates = {place: f"{1 / mean_time(times[name]):,.0f}" for place, times in places.items()}
        rows.append(
            {"Queries a second": name, "Setting": settings[name], "Top-5 %": percent(top5[name]), **rates}
        )
    for name, title in {FLAT: "flat scoring", INDEX: "HNSW"}.items():
        leads = {place: speed_ratio(times[name], times[TREE]) for place, times in places.items()}
        rows.append({"Queries a second": f"The tree's lead over {title}", **leads})
    publish_table("overview", rows)
    publish_plot("overview", plot(places))


if __name__ == "__main__":
    main()
