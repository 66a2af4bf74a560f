"""Label sets, records and click logs: accuracy with default options, and how the cost grows with the rows."""

from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from benchmarks.harness.models import split_file, trained, trained_on
from benchmarks.harness.publishing import percent, publish_table
from shortlist import Ranker
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_core.evaluation.outcomes import evaluate_rows, full_summary
from shortlist_core.format.files import ModelFiles

SECTION_COLUMNS = (
    "text name team homepage_domain architecture multi_arch installed_kb download_bytes n_depends"
)


def tested(folder: Path, test: Path) -> dict[str, Any]:
    """What `shortlist evaluate --json` prints."""
    ranker, model = Ranker.load(folder, threads=1), ModelFiles(folder).description()
    rows = read_examples(test, columns=Columns(model=model))
    return full_summary(evaluate_rows(ranker, rows.inputs, rows.labels), ranker.labels, model)


def label_sets(data: Path) -> None:
    rows = []
    for name, *flags in [("goemotions",), ("reuters90",), ("goemotions", "--finetune")]:
        folder, cost = trained(data, name, *flags)
        figures = tested(folder, split_file(data, name, "test"))
        shown = {"P@1": "precision1", "P@3": "precision3", "Micro-F1": "micro_f1"}
        rows.append(
            {"Data set": " ".join([name, *(f"`{flag}`" for flag in flags)])}
            | {title: percent(figures[key]) for title, key in shown.items()}
            | {"ECE, first five": f"{figures['ece']:.3f}", "Training, CPU s": f"{cost['cpu_seconds']:.0f}"}
        )
        publish_table("label-sets", rows)


def records(data: Path) -> None:
    every = [part for column in SECTION_COLUMNS.split() for part in ("--input-column", column)]
    rows = []
    for title, flags in {"All nine": every, "`text` alone": ["--encoder", "ngram"]}.items():
        folder, cost = trained(data, "debian_sections", *flags)
        figures = tested(folder, split_file(data, "debian_sections", "test"))
        accuracy = {"Top-1 %": percent(figures["top1"]), "Top-5 %": percent(figures["top5"])}
        rows.append({"Columns": title, **accuracy, "Training, CPU s": f"{cost['cpu_seconds']:.0f}"})
    publish_table("records", rows)


def growth(data: Path) -> None:
    events = pd.read_parquet(split_file(data, "amazon_beauty", "train"))
    tagged = pd.read_parquet(split_file(data, "debian_depends", "train"))
    flags = "--user-column", "user", "--label-column", "item", "--time-column", "time"
    tenths = {
        "amazon_beauty": (events[events["user"].isin(events["user"].unique()[::10])], *flags),
        "debian_depends": (tagged[::10],),
    }
    rows = []
    for name, (frame, *own) in tenths.items():
        small, whole = trained_on(frame, "tenth", *own)[1], trained(data, name, *own)[1]
        costs = {
            title: f"{small[key]:.{digits}f} to {whole[key]:.{digits}f}: {whole[key] / small[key]:.1f}x"
            for title, key, digits in (("CPU s", "cpu_seconds", 0), ("Peak GB", "gigabytes", 1))
        }
        rows.append({"From a tenth to all of": name, **costs})
    publish_table("growth", rows)


TABLES = {table.__name__: table for table in (records, growth, label_sets)}


def main(data: Path, tables: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in tables or TABLES:
        TABLES[name](data)


if __name__ == "__main__":
    typer.run(main)
