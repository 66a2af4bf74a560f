"""Tables for people to read."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from shortlist_core.errors import printable as printable
from shortlist_core.evaluation.comparison import Gate
from shortlist_core.evaluation.metrics import wilson
from shortlist_core.format.manifest import Manifest
from shortlist_core.inputs.images import is_image_struct

results = Console(markup=False, highlight=False, emoji=False)

HEADINGS = {
    **{f"top{k}": f"top-{k}" for k in (1, 3, 5, 7)},
    **{f"precision{k}": f"P@{k}" for k in (1, 3, 5)},
    **{f"recall{k}": f"recall@{k}" for k in (5, 10)},
    "psp5": "PSP@5",
    **{f"ndcg{k}": f"NDCG@{k}" for k in (3, 5, 7, 10)},
    "mrr": "MRR",
    "f1": "F1",
    "micro_f1": "micro-F1",
    "ece": "ECE",
    "recall10_with_examples": "with ex.",
    "recall10_without_examples": "without",
}
_BY_EXAMPLES = ("recall10_with_examples", "recall10_without_examples")
_BRIEF = {
    "one": "top1 top3 top5 top7 ndcg5 ece",
    "several": "precision1 precision3 precision5 recall5 micro_f1 ece",
    "next": "top1 top5 recall10 ndcg10 mrr ece",
}
_FULL = {
    "one": "top1 top3 top5 top7 recall10 ndcg3 ndcg5 ndcg7 ndcg10 mrr f1 ece",
    "several": "precision1 precision3 precision5 recall5 recall10 psp5 ndcg3 ndcg5 ndcg10 mrr micro_f1 ece",
}
"""The figures that are shown, by the kind of target."""
COMPARISON_HEADINGS = ("", "this model", "the other", "difference", "95% interval")
CHARACTERS_SHOWN = 200
MIN_TELLING_ROWS = 100
NO_FIGURES = (
    "There are no figures, since the model had no examples or too few to judge it by. Its scores are not "
    "calibrated: they order the labels, but are not the chance of being right."
)


def input_summary(value: Any) -> str:
    """An input of any kind, or a table's cell, in one short line."""
    if is_image_struct(value):  # an image as Hugging Face stores it
        value = value.get("path") or value.get("bytes") or value
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    with np.printoptions(threshold=8, linewidth=CHARACTERS_SHOWN):
        text = os.fspath(value) if isinstance(value, os.PathLike) else "" if value is None else str(value)
    return printable(text[:CHARACTERS_SHOWN]) + "…" * (len(text) > CHARACTERS_SHOWN)


def figure(name: str, value: float) -> str:
    return f"{value:.1%}" if re.search("top|precision|recall|psp|micro", name) else f"{value:.3f}"


def interval(name: str, ends: Sequence[float]) -> str:
    return f"{figure(name, ends[0]).rstrip('%')}–{figure(name, ends[1])}"


def plain_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """The first column names the row, and the others hold figures."""
    table = Table(printable(headings[0]), title=printable(title), title_justify="left", box=box.SIMPLE_HEAD)
    for heading in headings[1:]:
        table.add_column(printable(heading), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    return table


def target_of(figures: Mapping[str, Any]) -> str:
    return "several" if "micro_f1" in figures else "one"


def metrics_table(title: str, rows: Mapping[str, Mapping[str, float]], in_tens: bool = False) -> Table:
    """Searches and recommendations are judged `in_tens`."""
    keys = _BRIEF["next" if in_tens else target_of(next(iter(rows.values())))].split()
    keys = [key for key in (*keys, *_BY_EXAMPLES) if any(key in metrics for metrics in rows.values())]
    keys = [key for key in keys if key not in ("top5", "mrr") or len(keys) <= 6]
    cells = (
        [name, *(figure(key, metrics[key]) if key in metrics else "" for key in keys)]
        for name, metrics in rows.items()
    )
    return plain_table(title, ["", *(HEADINGS[key] for key in keys)], cells)


def summary_headings(summary: Mapping[str, Any]) -> list[str]:
    return ["", "over rows", "95% interval", *["over labels", "95% interval"] * (target_of(summary) == "one")]


def summary_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """The figures of `evaluate`, under `summary_headings`."""

    def cells(key: str) -> list[str]:
        ends = summary["intervals"].get(key)
        return [figure(key, summary[key]) if key in summary else "", interval(key, ends) if ends else ""]

    rows = [[HEADINGS[key], *cells(key), *cells(f"macro_{key}")] for key in _FULL[target_of(summary)].split()]
    return [row[: len(summary_headings(summary))] for row in rows if any(row[1:])]


def remarks(summary: Mapping[str, Any]) -> list[str]:
    """What the table of figures has no place for."""
    said = []
    if "threshold" in summary:
        said.append(f"Micro-F1 is that of the labels that reach min_score={summary['threshold']:g}.")
    if {"head_recall5", "tail_recall5"} <= summary.keys():
        said.append(
            f"The first five hold {summary['head_recall5']:.1%} of the true labels among the commonest, "
            f"which make half of the training labels, and {summary['tail_recall5']:.1%} of the rarer ones."
        )
    if "recall10_without_examples" in summary:
        said.append(
            "The last columns are recall@10 of the true labels with training examples, and without any. "
            "They count each true label once, where the other figures count each row once."
        )
    if summary.get("unknown_items"):
        said.append(f"{summary['unknown_items']:,} item(s) of the histories are unknown, and were skipped.")
    return said


def print_summary(summary: Mapping[str, Any]) -> None:
    title = f"On {summary['rows']:,} rows of {summary['labels']:,} labels"
    results.print(plain_table(title, summary_headings(summary), summary_rows(summary)))
    if baselines := summary.get("baselines"):
        own = {key: value for key, value in summary.items() if key != "ece"}
        results.print(metrics_table("Beside simple methods", {"this model": own, **baselines}, in_tens=True))
    for remark in remarks(
        summary if baselines else {k: v for k, v in summary.items() if k not in _BY_EXAMPLES}
    ):
        print(remark)
    if "nodes_opened" in summary:
        print(f"The search opened {summary['nodes_opened']:,.1f} nodes a row.")
    if unseen := summary["unseen_labels"]:
        named = ", ".join(f"{label!r:.80} ({rows:,})" for label, rows in list(unseen.items())[:5])
        print(
            f"{summary['unseen_rows']:,} row(s) have a label that the model never saw, a miss; "
            f"{len(unseen):,} such label(s): {named}{', …' * (len(unseen) > 5)}"
        )
    if "cascade" in summary:
        print()
        print_cascade(summary["cascade"])
    if "escalated" in summary:
        print(f"Of these rows, the cascade escalated {summary['escalated']:.1%}.")
    if "against" in summary:
        print()
        _print_comparison(summary)


def _points(name: str, value: float) -> str:
    """A difference, in the unit that `figure` shows."""
    return f"{100 * value:+z.1f}" if figure(name, 0).endswith("%") else f"{value:+z.3f}"


def _heading(key: str) -> str:
    kind, _, rest = key.partition("_")
    return HEADINGS.get(key) or f"{HEADINGS[rest]}, {'over labels' if kind == 'macro' else kind}"


def comparison_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Under `COMPARISON_HEADINGS`."""
    against, rows = summary["against"], []
    for key in dict.fromkeys(
        [*_FULL[target_of(summary)].split(), "macro_top5", "macro_f1", against["metric"]]
    ):
        if compared := against["figures"].get(key):
            ends = " to ".join(_points(key, end) for end in compared["interval"])
            figures = figure(key, summary[key]), figure(key, compared["against"])
            rows.append([_heading(key), *figures, _points(key, compared["difference"]), ends])
    return rows


def verdict(against: Mapping[str, Any]) -> str:
    gate = Gate(against["metric"], against["margin"])
    name, (least, most) = gate.metric, gate.losses(against["figures"][gate.metric]["interval"])

    def amount(value: float) -> str:
        return f"{100 * value:.3g} point(s)" if figure(name, 0).endswith("%") else f"{value:.3g}"

    if against["worse"]:
        margin = f", and the margin is {amount(gate.margin)}" * (gate.margin > 0)
        return f"Fails: {_heading(name)} is worse by at least {amount(least)}{margin}."
    if most < 0:
        return f"Passes: {_heading(name)} is better by at least {amount(-most)}."
    margin = f" by more than {amount(gate.margin)}" * (gate.margin > 0)
    return (
        f"Passes: {_heading(name)} is not clearly worse{margin}. "
        f"These rows cannot rule out a loss of {amount(most)}."
    )


def _print_comparison(summary: Mapping[str, Any]) -> None:
    against = summary["against"]
    results.print(plain_table(f"Against {against['target']}", COMPARISON_HEADINGS, comparison_rows(summary)))
    for way in ("gained", "lost"):
        if labels := against[way]:
            rows = (
                [entry["label"], f"{entry['rows']:,}", f"{entry['found']:.1%}", f"{entry['against']:.1%}"]
                for entry in labels
            )
            title = f"Labels that {way} most, in top-{against['k']}"
            results.print(plain_table(title, ["label", "rows", *COMPARISON_HEADINGS[1:3]], rows))
    print(verdict(against))
    print(f"The gate fails a model that is as good about {against['level']:.1%} of the time.")


def _is_measured_as_exported(manifest: Manifest) -> bool:
    """Leave-one-out judges heads that are never exported, and a later export has no rows to be judged on."""
    exported = manifest.export.validation
    return bool(exported) and exported not in manifest.training.validation.values()


def headline_figures(manifest: Manifest) -> Mapping[str, float]:
    """The exported model's figures, or else the trained one's. Empty if too few rows could judge."""
    trained = next(iter(manifest.training.validation.values()), {})
    return manifest.export.validation if _is_measured_as_exported(manifest) else trained


def training_table(manifest: Manifest) -> Table:
    """The closing table of a model that has `headline_figures`."""
    training, export = manifest.training, manifest.export
    title = f"{training.loss}, fine-tuned" if training.finetuning else training.loss
    rows = {title if name == training.loss else name: row for name, row in training.validation.items()}
    if _is_measured_as_exported(manifest):
        rows[f"{title}, as exported ({export.precision})"] = export.validation
    where = "training rows, by leave-one-out" if training.no_holdout else "validation rows"
    return metrics_table(
        f"On {headline_figures(manifest)['rows']:,} {where}",
        rows,
        manifest.input == "history" or ("BM25" in rows and not manifest.head.multilabel),
    )


def print_cascade(curve: Sequence[Mapping[str, float]]) -> None:
    """The gate's own point comes first in `curve`. The table has it among the others."""
    gate, *others = curve
    points = [("the gate", gate), *(("", point) for point in others)]
    cells = (
        [name, *(f"{point[key]:.1%}" for key in ("escalated", "top1", "top5"))]
        for name, point in sorted(points, key=lambda pair: pair[1]["escalated"])
    )
    results.print(
        plain_table("Accuracy against cost, in validation", ["", "escalated", "top-1", "top-5"], cells)
    )
    print(f"The cascade sends {gate['escalated']:.1%} of the validation rows on to the joined model.")


def print_validation(manifest: Manifest) -> None:
    if not headline_figures(manifest):
        print(NO_FIGURES)
        return
    results.print(training_table(manifest))
    if manifest.training.cascade:
        print_cascade(manifest.training.cascade)


def print_training(manifest: Manifest) -> None:
    """The table of a run's figures, and what they are worth."""
    print_validation(manifest)
    if not (figures := headline_figures(manifest)):
        return
    top1, rows, share = figures["top1"], figures["rows"], manifest.training.majority_share
    name = ("P@1" if manifest.head.multilabel else "Top-1") + " as exported" * _is_measured_as_exported(
        manifest
    )
    said = [f"{name} has a 95% interval of {interval('top1', wilson(top1, top1 * (1 - top1), rows))}."]
    if manifest.training.no_holdout:
        said.append("No rows were held out: each training row was judged by a head fitted to the others.")
    if share is not None:
        said.append(f"Always answering the commonest label gives {share:.1%}.")
    if rows < MIN_TELLING_ROWS:
        said.append(f"{rows:,} rows are too few to say much; add examples, or measure with `evaluate`.")
    print(*said, *remarks(figures), sep="\n")
