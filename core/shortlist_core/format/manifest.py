"""A model folder: its manifest, and its replacement in one step."""

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

from shortlist_core.errors import InputError, ModelError
from shortlist_core.format import schema
from shortlist_core.format.atomic import copy_access, link_or_copy, staged, writing
from shortlist_core.format.schema import (
    COMPILED_FOLDER,
    FLAT_GRAPH,
    FORMAT_VERSION,
    MANIFEST,
    TRAINING_FOLDER,
)

ENGINES = ("auto", "compiled", "graph", "flat")


@dataclass(frozen=True)
class Manifest:
    input: str
    """The kind of input that the model ranks."""
    label_count: int
    preprocessing: schema.Preprocessing
    encoder: schema.TowerSettings
    head: schema.HeadSettings
    training: schema.TrainingRecord
    export: schema.ExportRecord
    files: dict[str, dict[str, int]] = field(default_factory=dict)
    """Every other file by relative path, with its `bytes` and `crc32`."""
    format_version: int = 1
    joined_preprocessing: schema.Preprocessing = schema.ABSENT
    joined_encoder: schema.TowerSettings = schema.ABSENT
    """A second tower, whose features follow the first one's."""
    renumbered: bool = schema.ABSENT
    """The head has its own order of the labels, without the retired ones. `LABEL_IDS` gives their ids."""
    second_stage: schema.SecondStage = schema.ABSENT

    @property
    def towers(self) -> list[tuple[schema.Preprocessing, schema.TowerSettings]]:
        pairs = (self.preprocessing, self.encoder), (self.joined_preprocessing, self.joined_encoder)
        return [pair for pair in pairs if pair[1]]

    @property
    def runtime_files(self) -> list[str]:
        """The files that ranking needs, beside the manifest itself."""
        return [name for name in self.files if not name.startswith(f"{TRAINING_FOLDER}/")]

    @property
    def tells_familiarity(self) -> bool:
        return schema.FAMILIAR_GRAPHS[schema.GRAPH] in self.files

    @property
    def engines(self) -> tuple[str, ...]:
        """The different ways to run this model, with the fastest on a CPU first."""
        compiled = any(name.startswith(f"{COMPILED_FOLDER}/") for name in self.files)
        return ("compiled",) * compiled + ("graph",) + ("flat",) * (FLAT_GRAPH in self.files)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(manifest_content(folder), folder)

    @classmethod
    def parse(cls, content: bytes, folder: Path) -> Self:
        with _reading(folder / MANIFEST):
            stored = json.loads(content)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ModelError(
                f"{folder} has model format {version}, and this Shortlist reads up to "
                f"{FORMAT_VERSION}; upgrade Shortlist"
            )
        if not isinstance(version, int) or stored.pop("crc32", None) != _json_checksum(stored):
            raise ModelError(f"{folder / MANIFEST} is damaged or was edited: it does not match its checksum")
        try:
            manifest = cls.from_json(stored)
        except (TypeError, AttributeError) as error:
            raise ModelError(f"{folder} has a manifest that this Shortlist cannot read: {error}") from error
        for name in manifest.files:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ModelError(f"{folder / MANIFEST} names a file outside its folder: {name}")
        return manifest

    def write(self, folder: Path) -> Self:
        """Record every file now in `folder`, write the manifest there and return it."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
        files = {
            path.relative_to(folder).as_posix(): {"bytes": path.stat().st_size, "crc32": _checksum(path)}
            for path in paths
        }
        manifest = replace(self, files=files, format_version=FORMAT_VERSION)
        stored = manifest.to_json()
        write_json(folder / MANIFEST, stored | {"crc32": _json_checksum(stored)}, indent=2)
        return manifest

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return _parsed(cls, stored)

    def to_json(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda pairs: {key: v for key, v in pairs if v is not None})


def manifest_content(folder: Path) -> bytes:
    if not folder.is_dir():
        raise ModelError(f"there is no model folder at {folder}")
    if not (folder / MANIFEST).is_file():
        raise ModelError(f"{folder} is not a Shortlist model: it has no {MANIFEST}")
    with _reading(folder / MANIFEST):
        return (folder / MANIFEST).read_bytes()


def checked_engine(name: str) -> str:
    if name not in ENGINES:
        raise InputError(f"unknown engine {name!r:.40}; choose from {', '.join(ENGINES)}")
    return name


def read_json(path: Path) -> Any:
    with _reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} is damaged or unreadable: {error}") from error


def write_json(path: Path, value: Any, indent: int | None = 0) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, indent=indent) + "\n", encoding="utf-8")


def _parsed(section: Any, stored: dict[str, Any]) -> Any:
    """Keys that a later release has added are passed over."""
    known = {key.name: key.type for key in fields(section) if key.name in stored}
    return section(
        **{
            key: _parsed(kind, stored[key]) if is_dataclass(kind) else stored[key]
            for key, kind in known.items()
        }
    )


def _json_checksum(stored: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(stored, sort_keys=True).encode())


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


@contextmanager
def staged_model(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `destination` if the block succeeds."""
    destination = destination.resolve()
    _model_files(destination)  # refuse before the work, not after it
    with writing(destination), ExitStack() as stack:
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            (stage := stack.enter_context(staged(destination, exclusive=True))).mkdir()
        except OSError as error:
            raise ModelError(f"cannot write a model to {destination}: {error.strerror}") from error
        yield stage
        _carry_over(destination, stage)
        _keep_access(destination, stage)


def _model_files(folder: Path) -> set[str]:
    """The files of the model that is to be replaced. Any other folder with content is refused."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if not isinstance(manifest, dict) or not {"format_version", "label_count", "files"} <= manifest.keys():
        raise ModelError(f"{folder} exists and is not a Shortlist model; choose a new or empty folder")
    return {MANIFEST, *manifest["files"]}


def _carry_over(old: Path, new: Path) -> None:
    replaced = _model_files(old)
    for path in old.rglob("*"):
        name = path.relative_to(old)
        if name.as_posix() in replaced or (new / name).exists():
            continue
        if path.is_symlink():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).symlink_to(path.readlink())
        elif path.is_file():
            link_or_copy(path, new / name)
        elif path.is_dir() and not any(path.iterdir()):
            (new / name).mkdir(parents=True)


def _keep_access(old: Path, new: Path) -> None:
    """What is new in the model takes after the nearest folder, or after that folder's most private file."""
    model_files = [old / name for name in _model_files(old) if (old / name).is_file()]
    for path in [*new.rglob("*"), new] if old.exists() else ():
        if path.is_symlink():
            continue
        before = old / path.relative_to(new)
        like = [before] if before.exists() and before.is_dir() == path.is_dir() else []
        for folder in before.parents[: len(path.relative_to(new).parts)]:
            if not like and folder.is_dir():
                like = [folder] if path.is_dir() else [file for file in model_files if file.parent == folder]
        if like:
            copy_access(min(like, key=lambda other: (other.stat().st_mode & 0o77).bit_count()), path)
