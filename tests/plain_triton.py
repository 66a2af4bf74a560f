"""A `tritonserver` like that of NVIDIA's image, made of the wheel's: it has the Python backend,
under numpy 1.26, and a stand-in for the onnxruntime one.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest

from shortlist_serving.install.cache import Wheel, installed

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
NUMPY = {
    "3.11": Wheel("numpy", "1.26.4", "666dbfb6ec68962c033a450943ded891bed2d54e6755e35e5835d63f4f6931d5"),
    "3.12": Wheel("numpy", "1.26.4", "675d61ffbfa78604709862923189bad94014bef562cc35cf61d3a07bba02a7ed"),
}


@pytest.fixture(scope="session")
def full_triton(triton_runtime, tmp_path_factory):
    """The environment that has it first on PATH."""
    if not triton_runtime.is_wheel:
        yield {"PATH": os.environ["PATH"]}
        return
    libraries = Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR"))
    libpython = next(
        (path for folder in libraries for path in folder.glob(f"**/libpython{PYTHON}.so.1.0")), None
    )
    if PYTHON not in NUMPY or not libpython:
        pytest.skip("the wheel's Python backend needs Python 3.11 or 3.12, with a shared libpython")
    folder, triton = tmp_path_factory.mktemp("triton"), triton_runtime.executable.parents[1]
    python, native, lib, programs = (
        folder / name for name in ("backends/python", "backends/onnxruntime", "lib", "bin")
    )
    for made in (python, native, lib, programs):
        made.mkdir(parents=True)
    shutil.copy(next(Path(__file__).parent.glob("**/onnxruntime_stand_in.py")), native / "model.py")
    # Triton refuses a link to this one, and a copy loses sight of its libraries. A copied stub hangs.
    shutil.copy(triton / "backends/python/libtriton_python.so", python)
    for needed in [*triton.parents[1].glob("*.libs/*"), libpython]:
        (lib / needed.name).symlink_to(needed)
    for name in (
        "backends/python/triton_python_backend_utils.py",
        f"python_backend_stubs/{PYTHON}/triton_python_backend_stub",
    ):
        (python / Path(name).name).symlink_to(triton / name)
    venv.create(
        folder / "python", symlinks=True
    )  # the stub takes its packages from the first python3 on PATH
    paths = [installed(NUMPY[PYTHON]), *(Path(entry).absolute() for entry in sys.path if entry)]
    lines = [*map(str, paths), "import sys; sys.dont_write_bytecode = True"]
    (folder / f"python/lib/python{PYTHON}/site-packages/tests.pth").write_text("\n".join(lines) + "\n")
    prefix = f"shortlist-test-{os.getpid()}-"
    command = [
        "env",
        "-u",
        "PYTHONPATH",
        f"LD_LIBRARY_PATH={lib}",
        f"PATH={folder}/python/bin:{os.environ['PATH']}",
    ]
    command += [str(triton_runtime.executable), f"--backend-directory={python.parent}"]
    command += [f"--backend-config=python,shm-region-prefix-name={prefix}"]
    (programs / "tritonserver").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (programs / "tritonserver").chmod(0o755)
    yield {"PATH": os.pathsep.join([str(programs), os.environ["PATH"]])}
    for region in Path("/dev/shm").glob(f"{prefix}*"):
        region.unlink()


@contextmanager
def plain_triton(repository, environment):
    """Triton alone, with no part of `shortlist serve`. Yields its process and address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["tritonserver", f"--model-repository={repository}", "--disable-auto-complete-config"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=0", "--allow-metrics=0"]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            yield process, f"127.0.0.1:{port}"
        finally:
            process.terminate()
