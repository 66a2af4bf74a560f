"""The hardware and the versions behind the figures."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import onnxruntime
import psutil
import typer

from benchmarks.harness.environments import pin_of
from benchmarks.harness.publishing import publish_table
from shortlist_core.system.cpus import usable_cpus
from shortlist_serving.install.runtime import TRITON

INSTRUCTIONS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp")
LIBRARIES = ("numba", "numpy", "torch", "transformers")
RIVALS = ("pecos", "napkinxc", "omikuji", "fasttext", "faiss", "bm25s", "fastapi", "perf_analyzer")


def main() -> None:
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = next(iter(re.findall(r"model name\s*: (.*)", facts)), platform.machine())
    instructions = ", ".join(name for name in INSTRUCTIONS if name in facts.split())
    ours = [f"Python {platform.python_version()}", f"onnxruntime {onnxruntime.__version__}"]
    ours += [*(f"{name} {version(name)}" for name in LIBRARIES), f"{TRITON.project} {TRITON.version}"]
    rows = {
        "CPU": f"{model}, {usable_cpus()} of {os.cpu_count()} CPUs, with {instructions or 'no wide vectors'}",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Shortlist on": ", ".join(ours),
        "Other tools": ", ".join(map(pin_of, RIVALS)),
    }
    publish_table("machine", [{"Part": part, "As measured": text} for part, text in rows.items()])


if __name__ == "__main__":
    typer.run(main)
