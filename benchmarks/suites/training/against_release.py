"""Training time and size on banking77, against those of the first release."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness.models import CACHED, ROOT, WORK, frame, top1_and_top5, trained_on
from benchmarks.harness.publishing import pair, publish_table
from shortlist_trainer.plan import TEXT_ENCODER

NAME, RELEASE = "banking77", "6939b15"
PACKAGES = ("shortlist", "core", "trainer", "export", "serving", "client")
NEW_SHARE = 0.05


def release_path() -> str:
    """As PYTHONPATH, which comes before the installed code."""
    if not (folder := WORK / RELEASE).is_dir():
        subprocess.run(
            ["git", "archive", "--output", archive := WORK / "release.tar", RELEASE], cwd=ROOT, check=True
        )
        shutil.unpack_archive(archive, folder)
    return os.pathsep.join(str(folder / package) for package in PACKAGES)


def measured(data: Path, encoder: str, seed: int, variables: dict[str, str]) -> list[float]:
    """CPU seconds, MB, top-1 and top-5."""
    train, flags = frame(data, NAME), ("--encoder", encoder, "--threads", "1", "--seed", str(seed))
    if variables is CACHED:
        trained_on(train.sample(frac=1 - NEW_SHARE, random_state=0), "timed", *flags, **CACHED)
    elif encoder == "ngram" and not seed:  # compiles each one's kernels, which happens once on a machine
        trained_on(train[::10], "timed", *flags, **variables)
    shutil.rmtree(WORK / "timed", ignore_errors=True)
    folder, cost = trained_on(train, "timed", *flags, **variables)
    size = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
    return [cost["cpu_seconds"], size, *top1_and_top5(folder, frame(data, NAME, "test"))]


def main(data: Path) -> None:
    shutil.rmtree(CACHED["SHORTLIST_CACHE"], ignore_errors=True)
    runs = {"First release": {"PYTHONPATH": release_path(), "PYTHONSAFEPATH": "1"}, "Now": {}}
    rows = []
    for title, encoder, seeds, own in (
        ("`ngram`", "ngram", 3, runs),
        ("MiniLM", TEXT_ENCODER, 1, runs | {"Now, again with 5% new rows": CACHED}),
    ):
        means = np.mean(
            [[measured(data, encoder, seed, run) for run in own.values()] for seed in range(seeds)], 0
        )
        rows += [
            {
                "Encoder": title,
                "Code": code,
                "Seeds": seeds,
                "CPU s": f"{seconds:.1f}",
                "Share": f"{seconds / means[0, 0]:.2f}",
                "Whole folder, MB": f"{size:.1f}",
                "Top-1 / top-5 %": pair(accuracy),
            }
            for code, (seconds, size, *accuracy) in zip(own, means, strict=True)
        ]
    publish_table("against-release", rows)


if __name__ == "__main__":
    typer.run(main)
