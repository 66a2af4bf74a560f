"""How many processes a model gets on this machine."""

from contextlib import suppress
from pathlib import Path

import psutil

from shortlist_core.system.cpus import usable_cpus

MIN_INSTANCES = 2
"""Even on one CPU: while one works through a heavy request, the other answers the short ones."""
MAX_INSTANCES = 8
PROCESS_BYTES = 200_000_000
"""Beside the model's files."""
MEMORY_SHARE = 0.25
"""The share of memory that one model may take. A switch of versions doubles it for a moment."""


def instances_for(model_bytes: int) -> int:
    """One for every two CPUs, since Triton's own threads need their share."""
    by_cpus = min(MAX_INSTANCES, max(MIN_INSTANCES, usable_cpus() // 2))
    return max(1, min(by_cpus, int(MEMORY_SHARE * usable_memory() / (PROCESS_BYTES + model_bytes))))


def usable_memory(cgroup_root: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's, or its container's limit in cgroup v2 or v1."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup_root / name).read_text()))
    return min(limits)
