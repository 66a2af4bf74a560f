"""Shortlist against other text classifiers, from raw text to five labels, on one thread."""

import shutil
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.harness.models import TEST_ROWS, Rows, trained
from benchmarks.harness.publishing import microseconds, percent, publish_table
from benchmarks.harness.timing import in_turns, mean_time, speed_ratio
from benchmarks.rivals.rival_models import RIVALS, hits, rival_model
from benchmarks.rivals.worker import Worker
from shortlist_core.format.manifest import Manifest

SETS = ("geonames_100k", "onet_titles", "banking77")
FLAGS = ("--encoder", "ngram", "--no-label-names")
"""The other tools cannot read the labels' names."""
SINGLE_ROWS, BATCH_ROWS = 300, 1_000
PECOS_DEFAULT_THRESHOLD = 0.1


class Entrant(NamedTuple):
    worker: Worker
    cpu_seconds: float
    megabytes: float
    settings: str = "`--no-label-names`"


def entrants(data: Path, name: str, stack: ExitStack) -> dict[str, Entrant]:
    folder, cost = trained(data, name, *FLAGS)
    worker = stack.enter_context(Worker(sys.executable, "benchmarks.rivals.text_tools:Ours", str(folder)))
    size = sum((folder / file).stat().st_size for file in Manifest.read(folder).runtime_files)
    found = {"Shortlist, `ngram`": Entrant(worker, cost["cpu_seconds"], size / 1e6)}
    for tool, rival in RIVALS.items():
        folder, record = rival_model(data, name, tool)
        models = {rival.title: (folder, record["settings"])}
        if record["settings"].get("threshold", PECOS_DEFAULT_THRESHOLD) != PECOS_DEFAULT_THRESHOLD:
            lean = record["settings"] | {"threshold": PECOS_DEFAULT_THRESHOLD}
            models[f"{rival.title}, pruned"] = _pruned(folder), lean
        for title, (folder, settings) in models.items():
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            told = "; ".join(
                value if key == "features" else f"{key}={value}" for key, value in settings.items()
            )
            found[title] = Entrant(
                stack.enter_context(rival.started(tool, folder)), record["cpu_seconds"], size / 1e6, told
            )
    return found


def _pruned(folder: Path) -> Path:
    """Tuning for accuracy keeps more weights, which slows PECOS, so it also runs at its own default."""
    lean = folder.with_name(f"{folder.name}.pruned")
    shutil.rmtree(lean, ignore_errors=True)
    with RIVALS["pecos"].started("pecos", shutil.copytree(folder, lean)) as worker:
        worker.call("prune", PECOS_DEFAULT_THRESHOLD)
    return lean


def compare(data: Path, name: str) -> None:
    test = Rows.read(data, name).part(0, TEST_ROWS)
    texts = test.texts
    with ExitStack() as stack:
        field = entrants(data, name, stack)
        for entrant in field.values():
            entrant.worker.call("load")
        accuracy = {title: hits(entrant.worker, test).mean(0).cumsum() for title, entrant in field.items()}
        alone = in_turns(
            {title: partial(e.worker.time, "rank", texts[:SINGLE_ROWS]) for title, e in field.items()}
        )
        batch = [texts[-BATCH_ROWS:]]
        together = in_turns({title: partial(e.worker.time, "rank_many", batch) for title, e in field.items()})
    first = next(iter(field))
    rows = [
        {
            "Tool": title,
            "Top-1 %": percent(accuracy[title][0]),
            "Top-5 %": percent(accuracy[title][4]),
            "p50, µs": microseconds(float(np.median(alone[title]))),
            "p99, µs": microseconds(float(np.percentile(alone[title], 99))),
            "Rows a second": f"{len(batch[0]) / mean_time(together[title]):,.0f}",
            "`ngram` leads in p50": ""
            if title == first
            else speed_ratio(alone[title], alone[first], np.median),
            "In throughput": "" if title == first else speed_ratio(together[title], together[first]),
            "Training, CPU s": f"{entrant.cpu_seconds:.0f}",
            "MB": f"{entrant.megabytes:,.0f}",
            "Settings": entrant.settings,
        }
        for title, entrant in field.items()
    ]
    publish_table(f"rivals-{name}", rows)


def main(data: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in names or SETS:
        compare(data, name)


if __name__ == "__main__":
    typer.run(main)
