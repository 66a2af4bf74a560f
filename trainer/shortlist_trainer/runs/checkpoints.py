"""What a run has finished, kept on disk so that a killed run can go on."""

import json
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from shortlist_core.format.atomic import staged
from shortlist_core.system.progress import note, warn

State = dict[str, Tensor]

_CHECKSUM = "crc32"


@dataclass(frozen=True)
class Checkpoints:
    """One safetensors file for each name. Without a folder, nothing is kept."""

    folder: Path | None = None

    def of_run(self, fingerprint: str) -> "Checkpoints":
        """The part of this folder that belongs to one run's data and settings."""
        if self.folder is None:
            return self
        subfolder = self.folder / fingerprint
        if subfolder.is_dir():
            note(f"Resuming from the checkpoints in {self.folder}")
        elif self.folder.is_dir():
            warn(f"the checkpoints in {self.folder} are of other data or settings, so this run starts afresh")
        return Checkpoints(subfolder)

    def after(self, weights: State) -> "Checkpoints":
        """The checkpoints that fit only these weights. Were theirs lost, a repeat might give others."""
        return Checkpoints(self.folder and self.folder / f"{_checksum(storable(weights)):08x}")

    def kept(self, name: str, compute: Callable[[], State]) -> State:
        """The result of a stage, which is computed only if no earlier attempt finished it."""
        return self.load(name) or self.save(name, compute())

    def load(self, name: str) -> State:
        """Empty if there is no such checkpoint."""
        if self.folder is None or not (path := self._path(name)).is_file():
            return {}
        try:
            # Copied, because a mapped file's tensors are not aligned as new ones are, which moves last bits.
            state = {key: value.clone() for key, value in safetensors.torch.load_file(path).items()}
        except (OSError, SafetensorError):
            state = {}
        if _CHECKSUM not in state or int(state.pop(_CHECKSUM)) != _checksum(state):
            warn(f"the checkpoint {path} is damaged, so its stage is repeated")
            return {}
        note(f"Restored: {name}")
        return state

    def save(self, name: str, state: State) -> State:
        """The file appears whole or not at all. A full disk costs the checkpoint and not the run."""
        if self.folder is None:
            return state
        path, tensors = self._path(name), storable(state)
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds the rows' features
            with staged(path) as new:
                safetensors.torch.save_file(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))}, new)
        except (OSError, SafetensorError) as error:
            warn(f"cannot write the checkpoint {path}, so a killed run would repeat that work: {error}")
        return state

    def discard(self, name: str) -> None:
        if self.folder is not None:
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}.safetensors"


@contextmanager
def checkpoints_beside(model: Path) -> Iterator[Checkpoints]:
    """The checkpoints of all runs that write `model`. They are removed once one of them succeeds."""
    model = model.resolve()
    folder = model.parent / f".{model.name}.checkpoints"
    try:
        yield Checkpoints(folder)
    except BaseException:
        if folder.is_dir():
            note(f"Finished stages are kept in {folder}, for a run with the same data and settings")
        raise
    shutil.rmtree(folder, ignore_errors=True)


def storable(state: State) -> State:
    return {key: value.detach().cpu().contiguous() for key, value in state.items()}


def nested(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {f"{prefix}/{key}": value for key, value in state.items()}


def part_of(state: State, prefix: str) -> State:
    """The reverse of `nested`."""
    start = f"{prefix}/"
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def json_state(value: Any) -> State:
    return {"json": torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)}


def json_of(state: State) -> Any:
    return json.loads(state["json"].numpy().tobytes())


def _checksum(state: State) -> int:
    checksum = 0
    for key in sorted(state):
        checksum = zlib.crc32(state[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
