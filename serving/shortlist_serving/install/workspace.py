"""The temporary folder that one Triton runs from. Its path is plain ASCII, as Triton needs."""

import os
import re
import sys
import tempfile
from pathlib import Path

import shortlist_core
from shortlist_core.errors import ModelError, SetupError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import MANIFEST
from shortlist_serving.backend import settings
from shortlist_serving.repository.layout import model_names, stored_name, write_version
from shortlist_serving.repository.model_config import CONFIG, config_for, write_config
from shortlist_serving.repository.publishing import check_has_model, served_name

METRICS_FOLDER = "metrics"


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


def child_environment(workspace: Path) -> dict[str, str]:
    """For Triton and the gateway, which import what this Python can, and nothing from the working folder."""
    paths = [
        Path(__file__).parents[2],
        Path(shortlist_core.__file__).parents[1],
        *map(Path, filter(None, sys.path)),
    ]
    return dict(os.environ) | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(str(path.absolute()) for path in paths)),
        "PYTHONSAFEPATH": "1",
        "PROMETHEUS_MULTIPROC_DIR": str(workspace / METRICS_FOLDER),
        settings.PYTHON_VARIABLE: sys.executable,
        settings.WORKER_VARIABLE: settings.WORKER,
    }
