"""How many CPUs this process may really use. ONNX Runtime and torch count the host's."""

import math
import os
from pathlib import Path


def usable_cpus(cgroup_root: Path = Path("/sys/fs/cgroup")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Rounded down: a thread more than the quota gets the whole process throttled.
    return max(1, math.floor(min([allowed, *_quotas(cgroup_root)])))


def _quotas(root: Path) -> list[float]:
    """The CPU quotas of this process's control group and its parents, in cgroup v2 and v1."""
    cgroup = next((line[4:] for line in _words(Path("/proc/self/cgroup")) if line.startswith("0::/")), "")
    pairs = [_words(root / group / "cpu.max") for group in (Path(cgroup), *Path(cgroup).parents)]
    pairs.append(_words(root / "cpu/cpu.cfs_quota_us") + _words(root / "cpu/cpu.cfs_period_us"))
    return [int(pair[0]) / int(pair[1]) for pair in pairs if len(pair) == 2 and pair[0].isdigit()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []
