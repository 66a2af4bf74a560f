"""Labels that `update` adds to a model, against a model that trained on them."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.harness.models import TEST_ROWS, WORK, frame, run_measured, top1_and_top5, trained, trained_on
from benchmarks.harness.publishing import gaps, pair, publish_table
from shortlist import Ranker

EXAMPLES = 10
CASES = {"banking77": (7, 3, ()), "geonames_100k": (1_000, 1, ("--encoder", "ngram"))}
"""How many labels are added, in how many draws, and the flags of training."""


def one_draw(data: Path, name: str, seed: int) -> np.ndarray:
    (count, _, flags), train, test = CASES[name], frame(data, name), frame(data, name, "test")
    added = np.random.default_rng(seed).choice(np.sort(train["label"].unique()), count, replace=False)
    is_new = train["label"].isin(added)
    old, training = trained_on(train[~is_new], "before", *flags)
    examples = train[is_new].sample(frac=1, random_state=seed).groupby("label").head(EXAMPLES)
    examples.to_parquet(file := WORK / "added.parquet", index=False)
    cost = run_measured("shortlist", "update", old, file, "--out", new := WORK / "after")
    before, after = (Ranker.load(folder).labels for folder in (old, new))
    if after[: len(before)] != before:
        raise SystemExit("an id has moved")
    own, others = test[test["label"].isin(added)], test[~test["label"].isin(added)]
    others = others.sample(min(TEST_ROWS, len(others)), random_state=0)
    pairs = (new, own), (trained(data, name, *flags)[0], own), (old, others), (new, others)
    return np.array(
        [*(top1_and_top5(*case) for case in pairs), (cost["cpu_seconds"], training["cpu_seconds"])]
    )


def main(data: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    rows = []
    for name in names or CASES:
        added, retrained, before, after, (update, training) = np.mean(
            [one_draw(data, name, seed) for seed in range(CASES[name][1])], 0
        )
        rows.append(
            {
                "Data set": name,
                "Labels added": f"{CASES[name][0]:,}",
                "New labels, by `update`": pair(added),
                "By retraining on all their rows": pair(retrained),
                "Old labels, change": gaps(after - before),
                "`update`, CPU s": f"{update:.0f}",
                "Retraining costs": f"{training / update:.0f}x",
            }
        )
        publish_table("updates", rows)


if __name__ == "__main__":
    typer.run(main)
