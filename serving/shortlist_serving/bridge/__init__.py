"""The C backend, which carries batches between Triton and the workers. It is built on first use."""

import hashlib
import platform
import shutil
import subprocess
from pathlib import Path

from shortlist_core.errors import SetupError
from shortlist_core.format.atomic import staged
from shortlist_serving.install.cache import Wheel, cached, installed

SOURCE = Path(__file__).with_name("bridge.c")
LIBRARY = "libtriton_shortlist.so"
FLAGS = (
    "-std=c11",
    "-O2",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fPIC",
    "-shared",
    "-pthread",
    "-fvisibility=hidden",
)
ZIG = {
    "x86_64": Wheel("ziglang", "0.17.1", "ea6cc5d87b033cf0aedfbc8f9549a908cae6c50ac31f1698188fa48a74524b54"),
    "aarch64": Wheel("ziglang", "0.17.1", "b7c5f02fccd40f89b999ee16a1f5ddced56e6182370f8affe494bcf8a28cf07e"),
}


def built_library() -> Path:
    """In the cache, under a name that changes with the source."""
    content = b"".join(path.read_bytes() for path in (SOURCE, SOURCE.with_name("triton.h")))
    name = f"bridge-{platform.machine()}-{hashlib.sha256(content).hexdigest()[:16]}"

    def build(folder: Path) -> None:
        with staged(folder) as stage:
            stage.mkdir()
            compile_bridge(stage / LIBRARY)

    return cached(name, "the Triton backend", build) / LIBRARY


def compile_bridge(library: Path, *flags: str) -> None:
    """With `cc`, or where there is none with ziglang's."""
    if compiler := shutil.which("cc"):
        command = [compiler]
    elif wheel := ZIG.get(platform.machine()):
        command = [
            str(installed(wheel) / "ziglang" / "zig"),
            "cc",
            f"--target={platform.machine()}-linux-gnu",
        ]
    else:
        raise SetupError("building the Triton backend needs a C compiler; install one as `cc`")
    done = subprocess.run(
        [*command, *FLAGS, *flags, SOURCE, "-o", library], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise SetupError(f"{command[0]} could not build the Triton backend: {done.stderr.strip():.1000}")
