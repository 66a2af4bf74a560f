"""What the benchmarks share: their data, and their trained models."""

import hashlib
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow.parquet

from benchmarks.datasets import geonames, taxa
from shortlist import Ranker
from shortlist_core.data.examples import Examples, read_examples

ROOT = Path(__file__).parents[2]
WORK = ROOT / "benchmarks" / "work"
"""Trained models and other intermediate results, which git ignores."""
MAKERS = ("core", "trainer", "export")
TEST_ROWS = 10_000
"""Accuracy is measured on at most this many."""
CACHED = {"SHORTLIST_CACHE": str(WORK / "cache"), "SHORTLIST_EMBEDDING_CACHE_MB": "1000"}
"""The environment of a run that shares its embeddings with others."""
DATA_IS_MISSING = 3
"""An exit code."""


def split_file(data: Path | None, name: str, split: str) -> Path:
    """DATA/NAME/SPLIT.parquet. The place names and the taxa need no DATA: they are rebuilt on first use."""
    if name in geonames.RECIPES or name == taxa.NAME:
        if not (path := WORK / "data" / name / f"{split}.parquet").exists():
            taxa.write_set(path.parent) if name == taxa.NAME else geonames.write_set(name, path.parent)
    elif data is None or not (path := data / name / f"{split}.parquet").is_file():
        print(f"This needs DATA/{name}/{split}.parquet; docs/benchmarks.md describes it.", file=sys.stderr)
        raise SystemExit(DATA_IS_MISSING)
    return path


def sample(data: Path | None, name: str, rows: int | None = None, split: str = "test") -> Examples:
    """Rows of a data set in a fixed random order; the files are often sorted by label."""
    examples = read_examples(split_file(data, name, split))
    return examples.take(np.random.default_rng(0).permutation(len(examples))[:rows].tolist())


class Rows(NamedTuple):
    """Texts with their lists of labels, as other tools take them."""

    texts: list[str]
    labels: list[list[str]]

    @classmethod
    def read(cls, data: Path | None, name: str, split: str = "test") -> Self:
        """In the order of `sample`."""
        table = pyarrow.parquet.read_table(split_file(data, name, split))
        columns = table.take(np.random.default_rng(0).permutation(len(table))).to_pydict()
        return cls(columns["text"], columns.get("labels") or [[label] for label in columns["label"]])

    def part(self, start: int, end: int | None) -> Self:
        return type(self)(self.texts[start:end], self.labels[start:end])


def run_measured(*command: object, **variables: str) -> dict[str, float]:
    """Run a Python module, and return its wall time, CPU time and peak memory. No embedding is cached."""
    environment = os.environ | {"SHORTLIST_EMBEDDING_CACHE_MB": "0"} | variables
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", *map(str, command)], stdout=sys.stderr, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "gigabytes": usage.ru_maxrss * 1024 / 1e9,
    }


@cache
def code_print() -> str:
    """Changes with the source of all that makes a model."""
    files = sorted(path for package in MAKERS for path in (ROOT / package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def trained(data: Path | None, name: str, *flags: str, fresh: bool = False) -> tuple[Path, dict[str, float]]:
    """The model that `shortlist train` makes with these flags, and its cost. The same code reuses it."""
    folder = WORK / "_".join([name, *(Path(flag).name.strip("-") for flag in flags)])
    record = folder.with_name(f"{folder.name}.json")
    if fresh or not record.exists() or json.loads(record.read_text()).get("code") != code_print():
        cost = run_measured("shortlist", "train", split_file(data, name, "train"), "--out", folder, *flags)
        record.write_text(json.dumps({"code": code_print(), "cost": cost}))
    return folder, json.loads(record.read_text())["cost"]


def trained_on(rows: Any, name: str, *flags: str, **variables: str) -> tuple[Path, dict[str, float]]:
    """As `trained`, but on a data frame, and never reused."""
    WORK.mkdir(exist_ok=True)
    rows.to_parquet(file := WORK / f"{name}.parquet", index=False)
    return WORK / name, run_measured(
        "shortlist", "train", file, "--out", WORK / name, "--quiet", *flags, **variables
    )


def top1_and_top5(folder: Path, test: Any, **options: Any) -> np.ndarray:
    """On a data frame of texts and labels, by lists of five."""
    rankings = Ranker.load(folder, threads=1).rank_many(test["text"].tolist(), 5, **options)
    pairs = zip(test["label"], rankings, strict=True)
    return np.mean([(own.labels[:1] == [label], label in own.labels) for label, own in pairs], 0)


def frame(data: Path | None, name: str, split: str = "train") -> Any:
    return pyarrow.parquet.read_table(split_file(data, name, split)).to_pandas()
