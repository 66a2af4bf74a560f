"""Runs NVIDIA's perf_analyzer, to check this project's load generator against it."""

import csv
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.environments import python_of
from benchmarks.harness.served import NAME
from shortlist_core import wire
from shortlist_serving.install.cache import installed
from shortlist_serving.install.runtime import TRITON

LIBRARIES = {"libb64.so.0d": "libb64*", "libcudart.so.12": "libcudart*"}
"""It links these even without a GPU. The wheel of Triton has both, under other names."""


def analyze(address: str, texts: Sequence[str], callers: int, seconds: float) -> list[float]:
    """Requests a second, and p50 and p99 in milliseconds, over three windows that add up to `seconds`."""
    program = python_of("perf_analyzer").with_name("perf_analyzer")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, pattern in LIBRARIES.items():
            (folder / name).symlink_to(next(installed(TRITON).rglob(pattern)))
        (folder / "rows.json").write_text(json.dumps({"data": [{wire.INPUT: [text]} for text in texts]}))
        command = [
            program,
            "-m",
            NAME,
            "-i",
            "grpc",
            "-u",
            address,
            "--async",
            "--concurrency-range",
            callers,
        ]
        command += ["--input-data", folder / "rows.json", "-f", folder / "figures.csv"]
        command += ["--measurement-interval", round(1000 * seconds / 3), "--stability-percentage", 999]
        environment = os.environ | {"LD_LIBRARY_PATH": temporary}
        subprocess.run(
            list(map(str, command)), env=environment, check=True, stdout=subprocess.DEVNULL, timeout=600
        )
        (row,) = csv.DictReader((folder / "figures.csv").read_text().splitlines())
    return [float(row["Inferences/Second"]), float(row["p50 latency"]) / 1e3, float(row["p99 latency"]) / 1e3]
