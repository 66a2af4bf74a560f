"""The TkLR paper's comparison of losses, on frozen encoders."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
import typer

from benchmarks.datasets.features import features_of
from benchmarks.harness.models import ROOT, WORK
from benchmarks.harness.publishing import publish_table
from benchmarks.suites.losses import finetuned_comparison
from benchmarks.suites.losses.baseline_losses import BASELINES
from benchmarks.suites.losses.sweep import sweep_plot
from benchmarks.suites.losses.teachers import TEACHERS
from benchmarks.suites.losses.trials import C_TRAN, KS, NEWTON_SVM, Trial, figures, merit
from shortlist_core.evaluation.metrics import Z
from shortlist_trainer.runs.devices import torch_settings

LOSSES = ("ce", NEWTON_SVM, *BASELINES, "tklr-no-rank", "tklr-paper", "tklr")
PAPER_LOSSES = ("ce", "bce", "tklr-no-rank", "tklr-paper")
PAPER = {
    "trec50": ((97.80, 0.9507), (98.00, 0.8192), (98.20, 0.8376), (98.20, 0.9517)),
    "ohsumed23": ((89.84, 0.8188), (93.16, 0.7988), (92.66, 0.7739), (94.15, 0.8508)),
    "20newsgroups": ((98.12, 0.9307), (98.35, 0.7891), (98.17, 0.7254), (98.82, 0.9393)),
    "wos133_subset": ((91.87, 0.8688), (93.48, 0.7833), (93.50, 0.7792), (94.02, 0.8809)),
    "cifar100_subset": ((91.17, 0.8204), (90.77, 0.7647), (90.97, 0.7747), (92.65, 0.8249)),
}
"""The paper's top-5 accuracy in % and NDCG@5 on the nearest of its data sets, for each of PAPER_LOSSES."""
SWEPT = "ohsumed23"
PLOT = "comparison-sweep.png"

Row = dict[str, object]


def loss_table(trial: Trial, each_k: bool = False) -> list[Row]:
    """Means and standard deviations over the seeds. With `each_k`, a column's heads train for its own k."""
    paper, rows = dict(zip(PAPER_LOSSES, PAPER.get(trial.data.name, ()), strict=False)), []
    for loss in LOSSES + (C_TRAN,) * (trial.data.kind == "image"):
        outcomes = trial.over_seeds(loss)
        by_k = {k: trial.at(k=k).over_seeds(loss) if each_k else outcomes for k in KS}
        setting = "".join(f", {name} {value}" for name, value in trial.best_setting(loss).items())
        row: Row = {
            "Loss": f"`{loss}`{setting}",
            "Epoch": int(np.median([outcome.epoch for outcome in outcomes])),
            "Top-1": _spread(100 * figures(outcomes, "top1"), 1),
            **{f"Top-{k}": _spread(100 * figures(by_k[k], f"top{k}"), 1) for k in KS},
            **{f"NDCG@{k}": _spread(figures(by_k[k], f"ndcg{k}"), 3) for k in KS},
        }
        if paper:
            row["Paper: top-5 / NDCG@5"] = "{:.2f} / {:.4f}".format(*paper[loss]) if loss in paper else ""
        rows.append(row)
    return rows


def _spread(values: np.ndarray, digits: int) -> str:
    means = values.mean(1)
    return f"{means.mean():.{digits}f} ± {means.std(ddof=1):.{digits}f}"


class Gain(NamedTuple):
    mean: float
    margin: float
    """Half of its 95% interval over the test rows."""

    @classmethod
    def of(cls, differences: np.ndarray) -> Self:
        """differences: [seeds, rows]"""
        by_row = differences.mean(0)
        return cls(by_row.mean(), Z * by_row.std(ddof=1) / np.sqrt(len(by_row)))

    def __str__(self) -> str:
        return f"{self.mean:+z.2f} ± {self.margin:.2f}".replace("-", "−")


def verdict(gains: Mapping[str, Gain]) -> str:
    better = ", ".join(name for name, gain in gains.items() if gain.mean > gain.margin)
    worse = ", ".join(name for name, gain in gains.items() if gain.mean < -gain.margin)
    return (f"Better in {better}" if better else "Not better") + (f"; worse in {worse}" if worse else "")


def gain_table(trials: list[Trial]) -> list[Row]:
    """Each form of TkLR minus cross-entropy, in hundredths."""
    rows: list[Row] = []
    for loss, trial in product(("tklr", "tklr-paper"), trials):
        ours, plain = trial.over_seeds(loss), trial.over_seeds("ce")
        gains = {
            title: Gain.of(100 * (figures(ours, metric) - figures(plain, metric)))
            for title, metric in (("Top-1", "top1"), ("Top-5", "top5"), ("NDCG@5", "ndcg5"))
        }
        rows.append({"Loss": f"`{loss}`", "Data set": trial.data.name, **gains, "Verdict": verdict(gains)})
    return rows


def teacher_table(trials: list[Trial]) -> list[Row]:
    """`tklr` with each source of pseudo-labels, minus cross-entropy: top-5 on each set, and `merit`."""
    rows: list[Row] = []
    for teacher in TEACHERS:
        gains, merits = {}, []
        for trial in trials:
            if trial.data.kind == "text":
                ours, plain = replace(trial, teacher=teacher).over_seeds("tklr"), trial.over_seeds("ce")
                gains[trial.data.name] = Gain.of(100 * (figures(ours, "top5") - figures(plain, "top5")))
                merits.append([[merit(one.valid_ranks, 5) for one in own] for own in (ours, plain)])
        by_seed = -100 * np.diff(np.mean(merits, 0), axis=0)  # [1, seeds]
        rows.append({"Teacher": teacher.capitalize(), "Validation": Gain.of(by_seed), **gains})
    return rows


def main(
    data: Annotated[Path, typer.Argument(help="Holds NAME/train.parquet and NAME/test.parquet.")],
    data_set: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: the paper's five.")] = None,
    all_rows: Annotated[bool, typer.Option(help="Use all of 20newsgroups, and not a sample.")] = False,
    each_k: Annotated[bool, typer.Option(help="Train for each k, and not once for k = 5.")] = False,
    finetuned: Annotated[bool, typer.Option(help="Also fine-tune the encoder on trec50.")] = False,
    threads: int = 1,
) -> None:
    """Only the default data sets, rows and k change docs/benchmarks/losses.md; the rest is just printed."""
    names = data_set or list(PAPER)
    files = (data / name / f"{split}.parquet" for name in names for split in ("train", "test"))
    if missing := [str(file) for file in files if not file.is_file()]:
        raise SystemExit(f"missing {', '.join(missing)}; choose the data sets with --data-set")
    documented, trials = not (data_set or all_rows or each_k), {}
    prefix = "comparison" if documented else "printed"
    with torch_settings(threads):
        for name in names:
            trials[name] = Trial(features_of(data / name, all_rows=all_rows), data / name)
            rows = loss_table(trials[name], each_k)
            print(name)
            publish_table(f"{prefix} {name}", rows)
        publish_table(f"{prefix} gains", gain_table(list(trials.values())))
        if any(trial.data.kind == "text" for trial in trials.values()):
            publish_table(f"{prefix} teachers", teacher_table(list(trials.values())))
        plot = (ROOT / "docs" / "benchmarks" if documented else WORK) / PLOT
        plot.write_bytes(sweep_plot(trials.get(SWEPT, trials[names[0]])))
    print(f"The sweep of m and α is in {plot}")
    if finetuned:
        finetuned_comparison.main(data)


if __name__ == "__main__":
    typer.run(main)
