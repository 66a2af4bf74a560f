"""The temporary folder that one Triton runs from.

Triton hangs on a path with a space and fails on one outside ASCII, so it sees only plain links.
"""

import os
import re
import sys
import tempfile
import venv
from pathlib import Path

import shortlist_core
from shortlist_core.errors import ModelError, SetupError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import MANIFEST
from shortlist_serving.install.runtime import PYTHON, Runtime
from shortlist_serving.repository.layout import model_names, stored_name, write_version
from shortlist_serving.repository.model_config import CONFIG, config_for, write_config
from shortlist_serving.repository.publishing import check_has_model, served_name


def new_workspace() -> Path:
    parent = tempfile.gettempdir()
    if not re.fullmatch(r"[\w./-]+", parent, re.ASCII):
        parent = "/tmp"
    try:
        return Path(tempfile.mkdtemp(prefix="shortlist-", dir=parent))
    except OSError as error:
        raise SetupError(f"cannot make a temporary folder in {parent}: {error.strerror}") from error


def repository_of(source: Path, name: str | None, workspace: Path) -> Path:
    """`source` if it is a repository; for a model folder, a repository with a copy of it."""
    if not source.is_dir():
        raise ModelError(f"there is no model folder or repository at {source}")
    if (source / MANIFEST).is_file():
        files, folder = ModelFiles(source), workspace / "snapshot" / served_name(source, name)
        config = config_for(files.manifest, folder.name)
        try:
            write_version(files, folder / "1", config.backend)
            write_config(folder / CONFIG, config)
        except OSError as error:
            raise SetupError(f"cannot copy {source} to {workspace}: {error.strerror}") from error
        return folder.parent
    if not model_names(source):
        raise ModelError(
            f"{source} is neither a model nor a repository: it has no {MANIFEST} and no NAME/{CONFIG}"
        )
    if name is not None:
        check_has_model(source, stored_name(source, name))
    return source


def lay_out_runtime(workspace: Path, runtime: Runtime) -> tuple[list[str], dict[str, str]]:
    """Link `runtime` into `workspace`, and return the command and the environment that use it."""
    command, environment = [str(runtime.executable)], dict(os.environ)
    # The backend takes its packages from the first python3 on PATH, and ignores PYTHONPATH.
    _make_python(workspace / "python", runtime.packages)
    _prepend(environment, "PATH", workspace / "python/bin")
    if runtime.backend_files:
        _link_all(runtime.backend_files, workspace / "backends/python")
        command += [f"--backend-directory={workspace / 'backends'}"]
    if runtime.libraries:
        _link_all(runtime.libraries, workspace / "lib")
        _prepend(environment, "LD_LIBRARY_PATH", workspace / "lib")
    return command, environment


def _make_python(folder: Path, packages: list[Path]) -> None:
    """An empty virtual environment that imports `packages`, then whatever this process can."""
    venv.create(folder, symlinks=True)
    sources = [Path(__file__).parents[2], Path(shortlist_core.__file__).parents[1]]
    paths = [*packages, *(Path(entry) for entry in sys.path if entry), *sources]
    links = [folder / f"imports{number}" for number in range(len(paths))]
    for link, path in zip(links, paths, strict=True):
        link.symlink_to(path.absolute())
    lines = [*map(str, links), "import sys; sys.dont_write_bytecode = True"]  # none into the repository
    (folder / f"lib/python{PYTHON}/site-packages/shortlist.pth").write_text("\n".join(lines) + "\n")


def _link_all(files: list[Path], folder: Path) -> None:
    """Link, not copy: the files find their libraries relative to where they really are."""
    folder.mkdir(parents=True)
    for file in files:
        (folder / file.name).symlink_to(file)


def _prepend(environment: dict[str, str], variable: str, folder: Path) -> None:
    environment[variable] = os.pathsep.join(filter(None, [str(folder), environment.get(variable)]))
