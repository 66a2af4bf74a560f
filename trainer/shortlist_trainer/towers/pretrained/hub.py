"""Fetches pretrained models from a folder or the Hugging Face hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub as hf
import transformers
from huggingface_hub import constants, errors

from shortlist_core.errors import ModelError, ShortlistError
from shortlist_core.system.progress import note

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
"""In the order that transformers prefers them."""


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keeps the library's load reports off the screen and turns its many errors into one."""
    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except ShortlistError:
        raise
    except Exception as error:
        raise ModelError(
            f"cannot load the encoder {name!r}, as a local folder or from huggingface.co: {_cause(error)}"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def _cause(error: Exception) -> str:
    if isinstance(error, errors.RepositoryNotFoundError):  # its first line is a bare status code
        return "the hub has no such model, or none that your token may read"
    return (str(error).strip() or type(error).__name__).splitlines()[0]


class Source:
    """A model's files, in a folder."""

    commit: str | None = None

    def __init__(self, name: str, root: Path) -> None:
        self.name, self.root = name, root

    def file(self, *parts: str) -> Path | None:
        """None means that the model is known to have no such file."""
        name = PurePosixPath(*parts)
        if name.is_absolute() or ".." in name.parts:
            raise ModelError(f"the encoder {self.name!r} names a file outside its folder: {name}")
        path = self.root / name
        if path.is_symlink() and not path.exists():
            raise ModelError(f"the encoder {self.name!r} lacks {name}: {path} is a link to nothing")
        return path if path.exists() else self._fetched(str(name))

    def _fetched(self, name: str) -> Path | None:
        return None

    def json(self, *parts: str) -> Any:
        path = self.file(*parts)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise ModelError(f"the encoder {self.name!r} has a damaged file, {path}: {error}") from error

    def folder(self, folder: str, *names: str) -> str:
        """A folder for transformers to load, which holds those of these files that the model has.

        Given the hub's name, transformers would take an optional file that it cannot fetch for absent.
        """
        for name in names:
            self.file(folder, name)
        return str(self.root / folder)

    def listed(self, folder: str, *patterns: str) -> list[str]:
        """The matching names in `folder` that may still have to be fetched."""
        return []

    def weights(self, folder: str = "") -> Path:
        """The file of the weights, or the index of their shards."""
        stated = (self.json(folder, "config.json") or {}).get("transformers_weights")
        for name in [stated] if stated else [w + index for w in _WEIGHTS for index in ("", ".index.json")]:
            if path := self.file(folder, name):
                if path.suffix == ".json":
                    self.folder(folder, *self.json(folder, name)["weight_map"].values())
                return path
        raise ModelError(f"the encoder {self.name!r} lacks its weights, {PurePosixPath(folder, _WEIGHTS[0])}")


class _HubSource(Source):
    """One commit, in the hub client's cache, which also keeps its list of files for offline runs.

    Files are fetched as they are needed, since many models hold their weights in several formats.
    """

    commit: str

    def __init__(self, name: str, revision: str) -> None:
        self._failure = _out_of_reach(name)
        offline, first = (True, []) if self._failure else (False, ["config.json"])
        try:
            root = hf.snapshot_download(
                name, revision=revision, allow_patterns=first, local_files_only=offline
            )
        except errors.RevisionNotFoundError as error:
            raise ModelError(f"the encoder {name!r} has no revision {revision!r}") from error
        super().__init__(name, Path(root))
        self.commit = self.root.name
        self._files: set[str] = set()
        with suppress(errors.CachedRepoTreeNotFoundError):  # a cache that was filled file by file
            self._files = {file.path for file in hf.get_cached_repo_tree(name, revision=self.commit)}
        if offline:
            note(f"Encoder: the cached commit {self.commit:.12} of {name} ({self._failure})")

    def _fetched(self, name: str) -> Path | None:
        cached = hf.try_to_load_from_cache(self.name, name, revision=self.commit)
        if cached is hf._CACHED_NO_EXIST or (self._files and name not in self._files):
            return None
        if self._failure:
            raise ModelError(
                f"the cache does not say whether the encoder {self.name!r} has {name}, or lacks that file, "
                f"and the hub cannot be asked ({self._failure}); train once with the hub in reach, or name a "
                "folder that holds the whole model"
            )
        with suppress(errors.RemoteEntryNotFoundError):  # a read-only cache takes no list
            return Path(hf.hf_hub_download(self.name, name, revision=self.commit))
        return None

    def listed(self, folder: str, *patterns: str) -> list[str]:
        files = (file for file in map(PurePosixPath, self._files) if file.parent == PurePosixPath(folder))
        return sorted(file.name for file in files if any(map(file.match, patterns)))


def _out_of_reach(name: str) -> str | None:
    """Why the hub does not answer, if so. `snapshot_download` has no timeout, and would wait for ever."""
    try:
        url = hf.hf_hub_url(name, "config.json")
        answer = hf.get_session().head(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # the client's versions use different HTTP libraries
        return _cause(error)
    return f"it answers {answer.status_code}" if answer.is_server_error else None


def split_revision(name: str) -> tuple[str, str | None]:
    """NAME@REVISION as its parts. A folder may have an @ in its own name."""
    if "@" not in name or Path(name).is_dir():
        return name, None
    place, _, revision = name.rpartition("@")
    if Path(place).is_dir():
        raise ModelError(f"the encoder {place!r} is a folder, which has no revisions; leave out @{revision}")
    if not revision:
        raise ModelError(f"the encoder {name!r} needs a commit, tag or branch after its @")
    return place, revision


def source_of(place: str, revision: str | None) -> Source:
    return Source(place, Path(place)) if Path(place).is_dir() else _HubSource(place, revision or "main")


def without_timm_prefix(name: str) -> str:
    return name.removeprefix("hf-hub:").removeprefix("local-dir:")


def is_bare_name(name: str) -> bool:
    """Neither a folder nor OWNER/NAME on the hub."""
    return "/" not in name and not Path(name).is_dir()


def is_timm_model(name: str) -> bool:
    """timm's configurations name an `architecture`, where those of transformers name a `model_type`."""
    if name != without_timm_prefix(name):
        return True
    place, revision = split_revision(name)
    if is_bare_name(place):
        return True
    with loading(name):
        return "architecture" in (source_of(place, revision).json("config.json") or {})


def config_json(config: Any) -> dict[str, Any]:
    """A transformers configuration as JSON values, without its class names or where it was loaded from."""
    fields = json.loads(config.to_json_string(use_diff=False))
    return {
        key: value for key, value in fields.items() if key not in ("_name_or_path", "id2label", "label2id")
    }
