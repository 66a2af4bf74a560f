"""Finds a `tritonserver` that can run here, or installs NVIDIA's pinned wheel into a private cache."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from shortlist_core.errors import SetupError
from shortlist_serving.bridge import built_library
from shortlist_serving.install.cache import Wheel, installed

TRITON = Wheel("nvidia-pytriton", "0.7.0", "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df")
OLDEST_GLIBC = (2, 35)


@dataclass(frozen=True)
class Runtime:
    executable: Path
    bridge: Path
    is_wheel: bool
    """The Triton in NVIDIA's wheel has no onnxruntime backend."""


def check_platform() -> None:
    if sys.platform != "linux":
        raise _cannot_run(f"it needs Linux, and this is {platform.system()}")


def set_up_runtime() -> Runtime:
    """The Triton on PATH, else the one in NVIDIA's wheel. Fetches and builds what the cache lacks."""
    check_platform()
    if on_path := shutil.which("tritonserver"):
        return Runtime(Path(on_path).absolute(), built_library(), is_wheel=False)
    _check_wheel_runs_here()
    if not (executable := (folder := installed(TRITON)) / "pytriton/tritonserver/bin/tritonserver").is_file():
        raise SetupError(f"the cached Triton lacks {executable.name}; delete {folder} and try again")
    return Runtime(executable, built_library(), is_wheel=True)


def _check_wheel_runs_here() -> None:
    if platform.machine() != "x86_64":
        raise _cannot_run(f"its wheel needs x86-64, and this is {platform.machine()}")
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < OLDEST_GLIBC:
        found = f"{library} {version}" if library else "another C library"
        raise _cannot_run(f"its wheel needs glibc 2.35 or later, and this system has {found}")


def _cannot_run(reason: str) -> SetupError:
    return SetupError(
        f"Triton cannot run here: {reason}. Use shortlist.Ranker in process, "
        "or `shortlist publish` and NVIDIA's Triton container"
    )
