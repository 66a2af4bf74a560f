"""The private repository that Triton reads, kept in step with the published one.

Triton sees only copies. It would fail on a broken newest version, and after a restart
load whatever had been written over a served one.
"""

import logging
import os
import shutil
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tritonclient.grpc.model_config_pb2 import ModelConfig

from shortlist_core import wire
from shortlist_core.errors import ModelError
from shortlist_core.format.atomic import link_or_copy
from shortlist_core.format.files import ModelFiles
from shortlist_serving.install.runtime import Runtime
from shortlist_serving.repository.interface import conflict
from shortlist_serving.repository.layout import (
    model_folder,
    model_names,
    stored_name,
    versions,
    write_version,
)
from shortlist_serving.repository.model_config import (
    CONFIG,
    config_for,
    read_config,
    served_config,
    write_config,
)
from shortlist_serving.repository.native import add_warmup, describes
from shortlist_serving.supervisor.config import ServerConfig

logger = logging.getLogger(__name__)

RETRY_AFTER_S = 300
"""A version may have failed for a passing reason, such as a full disk."""
SETTLE_S = 30
"""Files that are not whole, and have stayed the same for so long, are not being copied."""
SETTINGS = 0
"""Stands for config.pbtxt where a version's number is expected."""

Stamp = tuple[tuple[str, int, int], ...]
"""The paths, sizes and times of files, so that it changes when one does."""


class LoadError(ModelError):
    def __init__(self, model: str, version: int, cause: str, may_be_arriving: bool = False) -> None:
        what = f"the {CONFIG}" if version == SETTINGS else f"version {version}"
        super().__init__(f"cannot load {what} of '{model}': {cause}")
        self.model, self.version = model, version
        self.may_be_arriving = may_be_arriving or version == SETTINGS


class ServedModel(NamedTuple):
    published: ModelConfig
    stamps: dict[int, Stamp]
    """The stamps of the settings, and of each version to be served."""

    @property
    def versions(self) -> list[int]:
        return sorted(self.stamps.keys() - {SETTINGS})


_NOTHING = ServedModel(ModelConfig(), {})


class Refusal(NamedTuple):
    stamp: Stamp
    until: float
    error: LoadError
    counts_at: float


class _Folder:
    """Tells a folder from one made in its place. It is held open, or that one might get its inode."""

    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self._path, self._status = path, os.fstat(descriptor)

    def was_replaced(self) -> bool:
        try:
            return not os.path.samestat(self._status, self._path.stat())
        except OSError:
            return False


class Mirror:
    def __init__(self, source: Path, folder: Path, config: ServerConfig, runtime: Runtime) -> None:
        self._source, self.folder, self._config = source, folder, config
        self._runtime = runtime
        self._scratch = folder.with_name("staging")
        self._refused: dict[tuple[str, int], Refusal] = {}
        self._seen: dict[tuple[str, int], Stamp] = {}
        self._counted: set[tuple[str, int]] = set()
        self._origins: dict[tuple[str, int], _Folder] = {}
        """Where the served versions were copied from."""
        self.served: dict[str, ServedModel] = {}
        """Replaced, never changed, so that other threads can read it."""
        self.refusal_counts: Counter[str] = Counter()
        folder.mkdir()

    def update(self, load: Callable[[str], None] | None = None) -> None:
        """Mirror the newest versions that are not refused. `load` has a running Triton take up a model."""
        only = self._config.name and stored_name(self._source, self._config.name)
        for name in model_names(self._source):
            while only in (None, name):
                try:
                    wanted = self._wanted(name)
                    if wanted.versions and wanted != self.served.get(name):
                        self._switch(name, wanted, load)
                        if load:
                            logger.info("Serving version %s of '%s'", wanted.versions[-1], name)
                    break
                except LoadError as error:
                    if not self.refuse(error):
                        break
        self._count_refusals()

    def refuse(self, error: LoadError) -> bool:
        """Leave a version alone until its files change. False if that was settled already."""
        key = error.model, error.version
        stamp = self._seen.get(key, ())  # from before the attempt: a slow copy may have ended since
        if self._is_refused(*key, stamp):
            return False
        earlier, now = self._refused.get(key), time.monotonic()
        self._refused[key] = Refusal(
            stamp, now + RETRY_AFTER_S, error, now + SETTLE_S * error.may_be_arriving
        )
        if not earlier or str(earlier.error) != str(error):
            if key in self._counted:
                logger.warning("Refused: %s", error)
            elif error.may_be_arriving and not earlier:
                logger.warning("Waiting, in case it is still being copied: %s", error)
        return True

    def _count_refusals(self) -> None:
        """Each once, until it has loaded or gone."""
        for key, refusal in list(self._refused.items()):
            name, version = key
            stamp, served = self._stamp(*key), self.served.get(name, _NOTHING).stamps.get(version)
            if refusal.stamp != stamp == served or not self._path(*key).exists():
                del self._refused[key]
                self._counted.discard(key)
            elif (
                stamp == refusal.stamp and time.monotonic() >= refusal.counts_at and key not in self._counted
            ):
                self._counted.add(key)
                logger.warning("Refused: %s", refusal.error)
                self.refusal_counts[name] += 1

    def configs(self) -> list[ModelConfig]:
        """The served models' configurations, as Triton has them."""
        return [self._config_of(name, model) for name, model in self.served.items()]

    def drop(self, name: str) -> None:
        """Forget a model that a stopped Triton could not load, so that the next update chooses afresh."""
        self.served = {other: state for other, state in self.served.items() if other != name}
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def give_up(self) -> ModelError:
        """Why nothing can be served. Every version gets a new chance afterwards."""
        refused, self._refused = list(self._refused.values()), {}
        return refused[0].error if refused else ModelError(f"{self._source} has no version of any model")

    def _wanted(self, name: str) -> ServedModel:
        """What should be served now. What is loaded stays, whatever is written into its published folder."""
        served = self.served.get(name, _NOTHING)
        stamps = {}
        for version in reversed(versions(self._source / name)):
            before = self._seen.get((name, version))
            stamp = self._seen[name, version] = self._stamp(name, version)
            if version in served.stamps and not self._origins[name, version].was_replaced():
                if stamp != (kept := served.stamps[version]) and before == kept:
                    logger.warning(
                        "The files of version %s of '%s' have changed; it is served as it was loaded",
                        version,
                        name,
                    )
                stamps[version] = kept
            elif not self._is_refused(name, version, stamp):
                stamps[version] = stamp
            elif version in served.stamps:
                stamps[version] = served.stamps[version]
            if len(stamps) == self._config.keep_versions:
                break
        # Read after the versions, since `publish` writes it before them.
        stamp = self._seen[name, SETTINGS] = self._stamp(name, SETTINGS)
        if stamp == served.stamps.get(SETTINGS) or self._is_refused(name, SETTINGS, stamp):
            if not served.stamps:
                return served
            return ServedModel(served.published, stamps | {SETTINGS: served.stamps[SETTINGS]})
        try:
            if name not in (encoded := wire.model_name(name), wire.former_spelling(encoded)):
                raise ModelError("Triton cannot load a folder of that name; publish the model again")
            return ServedModel(read_config(self._source / name / CONFIG), stamps | {SETTINGS: stamp})
        except (ModelError, ValueError) as error:
            raise LoadError(name, SETTINGS, str(error)) from error

    def _switch(self, name: str, wanted: ServedModel, load: Callable[[str], None] | None) -> None:
        folder, before = self.folder / name, self.served.get(name, _NOTHING)
        new = [version for version in wanted.versions if wanted.stamps[version] != before.stamps.get(version)]
        shutil.rmtree(self._scratch, ignore_errors=True)
        blamed, origins = SETTINGS, {}
        try:
            with ExitStack() as undo:
                config = self._config_of(name, wanted)
                if config.backend == wire.NATIVE_BACKEND and self._runtime.is_wheel:
                    raise ModelError(
                        f"this Triton has no {config.backend} backend; "
                        "serve it in NVIDIA's container, or publish with --backend python"
                    )
                (self._scratch / "old").mkdir(parents=True)
                if not before.stamps:
                    folder.mkdir(exist_ok=True)
                    undo.callback(shutil.rmtree, folder, ignore_errors=True)
                if config.runtime and not (folder / config.runtime).exists():
                    link_or_copy(self._runtime.bridge, folder / config.runtime)  # Triton refuses a symlink
                for blamed in new:
                    origins[name, blamed] = _Folder(self._path(name, blamed))
                    self._stage(name, blamed, config)
                    self._put(str(blamed), folder, undo)
                if config.backend == wire.NATIVE_BACKEND:
                    add_warmup(config, folder)
                write_config(self._scratch / CONFIG, config)
                self._put(CONFIG, folder, undo)
                if load:
                    load(name)
                undo.pop_all()
        except LoadError as error:
            if error.version in new:
                raise
            raise LoadError(name, SETTINGS, str(error)) from error
        except (ModelError, OSError, TypeError) as error:
            raise LoadError(name, blamed, str(error)) from error
        self.served = self.served | {name: wanted}
        self._origins |= origins
        for version in set(before.versions) - set(wanted.versions):
            shutil.rmtree(folder / str(version), ignore_errors=True)
            del self._origins[name, version]
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _stage(self, name: str, version: int, config: ModelConfig) -> None:
        model = model_folder(self._path(name, version), config.backend)
        try:
            files = ModelFiles(model)
            if config.backend == wire.NATIVE_BACKEND:
                fits = describes(config, files, version)
            else:
                fits = not conflict(config_for(files.manifest, name), config)
            if not fits:
                raise ModelError(
                    f"it does not fit the model's {CONFIG}; add versions with `shortlist publish`"
                )
            is_snapshot = self._source.is_relative_to(self.folder.parent)
            write_version(files, self._scratch / str(version), config.backend, link=is_snapshot)
        except ModelError as error:
            raise LoadError(name, version, str(error), may_be_arriving=True) from error
        except (TypeError, KeyError, AttributeError, ValueError) as error:
            raise ModelError(f"{model} has files that this Shortlist cannot read: {error!r}") from error

    def _put(self, entry: str, folder: Path, undo: ExitStack) -> None:
        staged, aside, target = self._scratch / entry, self._scratch / "old" / entry, folder / entry
        if target.exists():
            target.rename(aside)
            undo.callback(aside.rename, target)
        staged.rename(target)
        undo.callback(target.rename, staged)

    def _config_of(self, name: str, model: ServedModel) -> ModelConfig:
        model_bytes = sum(size for version in model.versions for _, size, _ in model.stamps[version])
        return served_config(model.published, name, model.versions, self._config.tuning, model_bytes)

    def _is_refused(self, name: str, version: int, stamp: Stamp) -> bool:
        refusal = self._refused.get((name, version))
        return refusal is not None and refusal.stamp == stamp and time.monotonic() < refusal.until

    def _path(self, name: str, version: int) -> Path:
        return self._source / name / (CONFIG if version == SETTINGS else str(version))

    def _stamp(self, name: str, version: int) -> Stamp:
        entry = self._path(name, version)
        try:
            paths = [entry] if version == SETTINGS else sorted(entry.rglob("*"))
            found = [(path, path.stat()) for path in paths if path.is_file() and path.suffix != ".pyc"]
        except OSError:
            return ()
        return tuple((str(path), status.st_size, status.st_mtime_ns) for path, status in found)
