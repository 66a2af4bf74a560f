"""Adds a version to an ordinary Triton model repository, and takes versions back."""

import logging
import os
import shutil
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from tritonclient.grpc.model_config_pb2 import ModelConfig

from shortlist_core import wire
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.atomic import flush, move_into_place, scratch_beside
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import MANIFEST
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository.changes import review_publication, review_rollback
from shortlist_serving.repository.interface import accepts, add_tensors, added, conflict, declared_kind
from shortlist_serving.repository.layout import (
    WITHDRAWN,
    model_folder,
    model_names,
    stored_name,
    versions,
    write_version,
)
from shortlist_serving.repository.model_config import (
    BACKENDS,
    CONFIG,
    Tuning,
    config_for,
    read_config,
    uses_gpu,
    write_config,
)
from shortlist_serving.repository.native import add_facts, add_warmup, native_config

logger = logging.getLogger(__name__)

_LOCK = ".lock"


@dataclass(frozen=True)
class Publication:
    name: str
    version: int
    folder: Path
    changes: list[str] = field(default_factory=list, compare=False)
    """What it does to the labels of the version before, in words."""


@dataclass(frozen=True)
class Rollback:
    name: str
    version: int
    withdrawn: list[int]
    changes: list[str] = field(default_factory=list, compare=False)


def publish(
    model: str | os.PathLike[str],
    repository: str | os.PathLike[str],
    name: str | None = None,
    *,
    backend: str | None = None,
    device: str | None = None,
) -> Publication:
    """Add `model` to a repository as its next version. The copy is tried, then appears whole or not at all.

    A config.pbtxt that is there keeps its tuning, and gains what the new version adds to the interface.
    `backend` and `device` default to those of the versions before, and at first to Python and the CPU.
    """
    model, repository, tuning = Path(model), Path(repository), Tuning(device=device)
    if backend not in (None, *BACKENDS):
        raise InputError(f"unknown backend {backend!r}; choose from {', '.join(BACKENDS)}")
    files = ModelFiles(model)
    manifest = files.manifest
    files.verify(manifest.runtime_files)
    if (repository / MANIFEST).is_file():
        raise ModelError(f"{repository} is a model folder, not a repository; choose another folder")
    name = stored_name(repository, served_name(model, name))
    folder = repository / name
    try:
        present = _present_config(folder)
        native = (backend or (present and present.backend)) == wire.NATIVE_BACKEND
        config = native_config(files, name) if native else config_for(manifest, name)
        if present:
            _check_fit(folder, present, config)
        on_gpu = device != "cpu" if device else present and uses_gpu(present)
        if on_gpu and manifest.export.precision == "int8":
            raise ModelError(f"{model} is int8, which runs only on a CPU; export it with --precision fp16")
        tuning.apply(config)
        repository.mkdir(parents=True, exist_ok=True)
        with scratch_beside(folder, any_name=True) as scratch:
            stage = scratch / "model"
            write_version(files, stage / "1", config.backend)
            try:
                _try(stage / "1", config.backend)
            except ModelError as error:
                cause = str(error).replace(str(model_folder(stage / "1", config.backend)), str(model))
                raise ModelError(f"{model} was not published: {cause}") from error
            if native:
                add_warmup(config, stage)
            write_config(stage / CONFIG, config)
            version = _add_version(stage, folder, config, tuning)
    except OSError as error:
        raise ModelError(f"cannot publish to {repository}: {error.strerror}") from error
    return Publication(
        name, version, folder / str(version), review_publication(folder, version, config.backend)
    )


def rollback(repository: str | os.PathLike[str], name: str, to: int | None = None) -> Rollback:
    """Withdraw every version after `to`, which by default is the working one before the one in service."""
    repository, name = Path(repository), stored_name(Path(repository), name)
    check_has_model(repository, name)
    folder = repository / name
    try:
        with FileLock(folder / _LOCK):
            present, config = versions(folder), read_config(folder / CONFIG)
            if to is None:
                to = _previous_working(folder, config.backend)
            elif to not in present[:-1]:
                earlier = ", ".join(map(str, present[:-1])) or "none"
                raise ModelError(f"'{name}' cannot go back to version {to}; its earlier ones are: {earlier}")
            else:
                _try(folder / str(to), config.backend)
            withdrawn = [version for version in present if version > to]
            (folder / WITHDRAWN).mkdir(exist_ok=True)
            for version in withdrawn:  # oldest first, so that a server never switches to one in between
                target = folder / WITHDRAWN / str(version)
                shutil.rmtree(target, ignore_errors=True)
                move_into_place(folder / str(version), target, replace=False)
                flush(folder)
            kind = Manifest.read(model_folder(folder / str(to), config.backend)).input
            if kind != declared_kind(config) and accepts(config, kind):  # the SDK sends what is declared
                config.parameters[wire.INPUT_KIND].string_value = kind
                write_config(folder / CONFIG, config)
    except OSError as error:
        raise ModelError(f"cannot roll back {folder}: {error.strerror}") from error
    return Rollback(name, to, withdrawn, review_rollback(folder, to, withdrawn, config.backend))


def served_name(model: Path, name: str | None) -> str:
    """`name`, or the folder's own. That is not resolved: a link such as `current` is what the user sees."""
    return wire.model_name(Path(os.path.abspath(model)).name if name is None else name)  # noqa: PTH100


def check_has_model(repository: Path, name: str) -> None:
    if name not in (names := model_names(repository)):
        raise ModelError(f"{repository} has no model {name!r}; it has {', '.join(names) or 'none'}")


def _try(version: Path, backend: str) -> None:
    """Load a version as its backend would, and rank with it. That also fills numba's cache for a server."""
    folder = model_folder(version, backend)
    try:
        ranker = Ranker.load(folder, threads=1, engine="graph" if backend == wire.NATIVE_BACKEND else "auto")
        labels, expected = len(ranker.labels), Manifest.read(folder).label_count
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"the model in {folder} fails to rank: {error!r:.300}") from error
    if labels != expected:
        raise ModelError(f"the model in {folder} names {labels:,} labels but scores {expected:,}")


def _previous_working(folder: Path, backend: str) -> int:
    """The second newest version that works. A server skips broken ones, so the newest is in service."""
    working = []
    for version in reversed(versions(folder)):
        try:
            _try(folder / str(version), backend)
        except ModelError:
            continue
        working.append(version)
        if len(working) == 2:
            return version
    raise ModelError(f"'{folder.name}' has no earlier working version to go back to")


def _present_config(folder: Path) -> ModelConfig | None:
    if (folder / CONFIG).is_file():
        return read_config(folder / CONFIG)
    # Looked at again, since another publisher may have just made the folder.
    if folder.exists() and not (folder / CONFIG).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise ModelError(f"{folder} exists and is not a published model; choose another repository or name")
    return None


def _check_fit(folder: Path, present: ModelConfig, config: ModelConfig) -> None:
    if reason := conflict(present, config):
        raise ModelError(
            f"{folder} holds a model with other inputs or outputs, or another backend; "
            f"choose another name ({reason})"
        )


def _add_version(stage: Path, folder: Path, config: ModelConfig, tuning: Tuning) -> int:
    """`stage` is a published model with one version and `config`. It becomes `folder`, or joins it."""
    try:
        move_into_place(stage, folder, replace=False)
        return 1
    except OSError:
        if not _present_config(folder):
            raise
    with FileLock(folder / _LOCK):
        present = read_config(folder / CONFIG)
        _check_fit(folder, present, config)
        # A withdrawn number is never used again, so a version always means one model.
        version = max([0, *versions(folder), *versions(folder / WITHDRAWN)]) + 1
        merged = deepcopy(present)
        tuning.apply(merged)
        if config.backend == wire.NATIVE_BACKEND:
            add_facts(merged, config, version, versions(folder))
        else:
            add_tensors(merged, config)
            merged.parameters[wire.INPUT_KIND].string_value = declared_kind(config)
        if merged != present:  # writing drops the comments of a file that was edited by hand
            write_config(folder / CONFIG, merged)
        move_into_place(stage / "1", folder / str(version), replace=False)
    for output in added(merged.output, config.output):
        logger.warning(
            "The new output '%s' is not served, since Triton would no longer load the graphs that lack it; "
            "to serve it, publish under another name",
            output.name,
        )
    return version
