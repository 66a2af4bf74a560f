"""The compiled search against FAISS on the same vectors, at equal accuracy."""

import shutil
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness.decoders import bare_flat_decoder, compiled_decoder
from benchmarks.harness.environments import python_of
from benchmarks.harness.publishing import microseconds, percent, publish_plot, publish_table
from benchmarks.harness.timing import batches_of, in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.harness.tree_cases import K, Search, TreeCase, at_epsilon, tree_case
from benchmarks.rivals.worker import Worker
from shortlist.report.plotting import PERCENT, logarithmic, rendered, styled_figure
from shortlist_core.format.schema import MANIFEST

LOSS = 0.009
"""Of top-5 against flat scoring, on validation rows."""
TIMED_ROWS, BATCHES = 1_024, (1, 32)
OURS, FLAT = "Shortlist, compiled", "Flat, ONNX Runtime"
STEPS = (8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024)
EPSILONS = [float(f"{2 ** (-quarters / 4):.2g}") for quarters in range(30, 65)]
HNSW = {f"HNSW{links},SQ8": "efSearch={}" for links in (16, 32)}
INDEXES = HNSW | {"IVF512,PQ64x4fs,Refine(SQ8)": "k_factor_rf=4,nprobe={}"}


class Setting(NamedTuple):
    name: str
    top5: Callable[[str], float]
    """On the "validation" or the "test" rows."""
    timer: Callable[[int], list[float]]
    """For batches of so many rows."""


def ours(name: str, search: Search, case: TreeCase, rows: int = TIMED_ROWS) -> Setting:
    def times(split: str, batch: int) -> list[float]:
        return timed_calls(search, batches_of(getattr(case, split).values[:rows], batch))

    return _setting(name, lambda split: getattr(case, split).hits(search)[1], times)


def theirs(worker: Worker, kind: str, setting: str, case: TreeCase) -> Setting:
    def top5(split: str) -> float:
        found = np.array(worker.call("best", kind, setting, f"{split}.npy"))
        return float((found == getattr(case, split).labels[:, None]).any(1).mean())

    def times(split: str, batch: int) -> list[float]:
        return worker.call("time", kind, setting, f"{split}.npy", TIMED_ROWS, batch)

    return _setting(setting, top5, times)


def _setting(name: str, top5: Callable[[str], float], times: Callable[[str, int], list[float]]) -> Setting:
    def timer(batch: int) -> list[float]:
        times("validation", batch)  # other rows first, so that the cache is as a running service has it
        return times("test", batch)

    return Setting(name, cache(top5), timer)


def vectors_folder(case: TreeCase) -> Path:
    """The biases are left out: they are tiny, and a 129th dimension would slow FAISS."""
    folder = case.folder.with_name(f"{case.folder.name}.faiss")
    if (
        not (last := folder / "test.npy").exists()
        or last.stat().st_mtime < (case.folder / MANIFEST).stat().st_mtime
    ):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        np.save(folder / "weights.npy", case.head.output.weight.detach().numpy())
        np.save(folder / "validation.npy", case.validation.values)
        np.save(last, case.test.values)
    return folder


def cheapest(ladder: list[Setting], target: float) -> Setting:
    """By bisection, since accuracy rises along the ladder. Its last step stands in if none is enough."""
    return ladder[min(len(ladder) - 1, bisect_left(ladder, target, key=lambda step: step.top5("validation")))]


def plot(curves: dict[str, list[tuple[float, float]]], flat_top5: float) -> bytes:
    with styled_figure(7, 4.2) as figure:
        axes = figure.subplots()
        for family, points in curves.items():
            axes.plot(*zip(*points, strict=True), "o-", label=family)
        axes.axhline(flat_top5, color="black", linestyle=":", label="Flat scoring")
        axes.set(title="geonames_100k", xlabel="µs for one row", ylabel="Top-5 accuracy")
        axes.yaxis.set_major_formatter(PERCENT)
        logarithmic(axes, "x")
        axes.legend()
        return rendered(figure, "png")


def compare(
    case: TreeCase, table: str, indexes: dict[str, str], loss: float | None, drawn: bool = False
) -> None:
    """Without a `loss`, the tree runs at its default ε, and the rivals must match its top-5."""
    torch.set_num_threads(1)
    compiled, folder = compiled_decoder(case.head, int8=True), str(vectors_folder(case))
    flat = ours("", at_epsilon(bare_flat_decoder(case.head, K), 0), case, case.timed_rows)
    with Worker(python_of("faiss"), "benchmarks.rivals.faiss_indexes:Indexes", folder) as worker:
        epsilons = EPSILONS if loss else [case.head.epsilon]
        ladders = {OURS: [ours(f"ε={e:g}", at_epsilon(compiled, e), case) for e in epsilons]}
        for kind, setting in indexes.items():
            ladders[f"FAISS {kind}"] = [theirs(worker, kind, setting.format(step), case) for step in STEPS]
        target = flat.top5("validation") - loss if loss else ladders[OURS][0].top5("validation")
        chosen = {FLAT: flat} | {name: cheapest(steps, target) for name, steps in ladders.items()}
        seconds = in_turns(
            {(name, size): partial(chosen[name].timer, size) for name in chosen for size in BATCHES}
        )
        rows = []
        for name, step in chosen.items():
            rows.append(row := {"Search": name, "Setting": step.name, "Top-5 %": percent(step.top5("test"))})
            for size in BATCHES:
                row[f"µs a row, batch {size}"] = microseconds(mean_time(seconds[name, size]) / size)
                ratio = speed_ratio(seconds[name, size], seconds[OURS, size])
                row[f"Shortlist's lead, batch {size}"] = "" if name == OURS else ratio
        publish_table(table, rows)
        if drawn:
            publish_plot(table, plot(_curves(ladders), flat.top5("test")))


def _curves(ladders: dict[str, list[Setting]]) -> dict[str, list[tuple[float, float]]]:
    steps = {
        (name, step.name): step
        for name, ladder in ladders.items()
        for step in ladder[: 3 * len(ladder) // 4 : 4]
    }
    seconds = in_turns({key: partial(step.timer, 1) for key, step in steps.items()}, rounds=3)
    curves: dict[str, list[tuple[float, float]]] = {name: [] for name in ladders}
    for (name, setting), step in steps.items():
        curves[name].append((1e6 * mean_time(seconds[name, setting]), step.top5("test")))
    return curves


if __name__ == "__main__":
    compare(tree_case("100k"), "faiss", INDEXES, LOSS, drawn=True)
