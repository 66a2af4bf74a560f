"""Ranking with no examples, and with one to ten a label, beside SetFit."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.harness.environments import python_of
from benchmarks.harness.models import WORK, frame, run_measured, top1_and_top5, trained_on
from benchmarks.harness.publishing import pair, publish_table
from benchmarks.rivals.worker import Worker
from shortlist_trainer.plan import TEXT_ENCODER

SETS = ("banking77", "icd10cm_terms")
SHOTS, DRAWS = (1, 5), 3
ONE_CORE = ("--threads", "1")


def drawn(rows: pd.DataFrame, shots: int, seed: int) -> pd.DataFrame:
    return rows.sample(frac=1, random_state=seed).groupby("label").head(shots)


def ours(name: str, train: pd.DataFrame, test: pd.DataFrame, shots: int) -> dict[str, str]:
    if shots:
        runs = (trained_on(drawn(train, shots, seed), "few", *ONE_CORE) for seed in range(DRAWS))
        figures = np.mean([[*top1_and_top5(folder, test), cost["cpu_seconds"]] for folder, cost in runs], 0)
    else:
        pd.DataFrame({"id": train["label"].unique()}).to_parquet(names := WORK / "names.parquet")
        cost = run_measured(
            "shortlist", "train", "--catalog", names, "--out", WORK / "few", "--quiet", *ONE_CORE
        )
        figures = np.append(top1_and_top5(WORK / "few", test), cost["cpu_seconds"])
    return _row(name, shots, "Shortlist", figures)


def set_fit(name: str, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, str]:
    rows = drawn(train, SHOTS[-1], 0)
    with Worker(python_of("setfit"), "benchmarks.rivals.set_fit:SetFit", TEXT_ENCODER) as worker:
        columns = rows["text"].tolist(), rows["label"].tolist(), test["text"].tolist()
        lists, seconds = worker.call("run", *columns, str(WORK / "setfit"))
    hits = np.array(lists) == test["label"].to_numpy(str)[:, None]
    return _row(
        name, SHOTS[-1], "SetFit, first draw", np.array([hits[:, 0].mean(), hits.any(1).mean(), seconds])
    )


def _row(name: str, shots: int, tool: str, figures: np.ndarray) -> dict[str, str]:
    own = {"Top-1 / top-5 %": pair(figures[:2]), "Training, CPU s": f"{figures[2]:,.0f}"}
    return {"Data set": name, "Examples a label": str(shots), "Tool": tool, **own}


def main(data: Path, rival_on: list[str] = typer.Option(SETS[:1], help="SetFit trains for long.")) -> None:  # noqa: B008
    WORK.mkdir(exist_ok=True)
    sets = {name: (frame(data, name), frame(data, name, "test")) for name in SETS}
    rows = [ours(name, *parts, shots) for name, parts in sets.items() for shots in (0, *SHOTS)]
    publish_table("few-shot", rows)
    publish_table("few-shot", rows + [set_fit(name, *sets[name]) for name in rival_on])


if __name__ == "__main__":
    typer.run(main)
