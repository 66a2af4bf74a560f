"""Work that the processes of a run share, and that a killed run does not repeat."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from hashlib import sha256
from importlib.metadata import version
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.errors import DataError
from shortlist_core.format.atomic import temporary_folder
from shortlist_core.inputs import KINDS
from shortlist_core.system.progress import note
from shortlist_trainer.dataset.split import Prepared
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.runs.checkpoints import Checkpoints, State
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import fastest_precision
from shortlist_trainer.runs.embedding_cache import cached
from shortlist_trainer.runs.processes import Processes
from shortlist_trainer.towers.base import Encoder, Mapped
from shortlist_trainer.trees.building import Taxonomy

P = ParamSpec("P")
T = TypeVar("T")


class _Dismissed(Exception):
    pass


def for_the_leader(function: Callable[P, T]) -> Callable[P, T | None]:
    """Every process of the run calls the function, and only the leader is sure to get its result."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T | None:
        with suppress(_Dismissed):
            return function(*arguments, **keywords)
        return None

    return call


@dataclass(frozen=True)
class Run:
    processes: Processes = field(default_factory=Processes)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    """Only the leader's have a folder, so that machines need no common disk."""

    def dismiss_followers(self) -> None:
        """All but the leader leave the function that is marked `for_the_leader`."""
        if not self.processes.leads:
            raise _Dismissed

    def alone(self, reason: str) -> "Run":
        """The leader goes on without the others, on the CPU."""
        self.dismiss_followers()
        if self.processes != Processes():
            note(reason)
        return replace(self, processes=Processes())

    def identified(self, fingerprint: bytes) -> "Run":
        """With the checkpoints of this fingerprint, which all processes must share."""
        prints = self.processes.gathered(torch.tensor(list(fingerprint)))
        if others := [rank for rank, other in enumerate(prints) if not other.equal(prints[0])]:
            raise DataError(
                f"process {others[0]} has other data, settings or encoder weights than process 0, or another "
                "version of Shortlist or transformers; every machine needs the same"
            )
        return replace(self, checkpoints=self.checkpoints.of_run(fingerprint.hex()))

    def after(self, module: nn.Module) -> "Run":
        """For the stages that read what `module` has learned."""
        return replace(self, checkpoints=self.checkpoints.after(module.state_dict()))

    def restored(self, name: str) -> State:
        return self.processes.from_leader(lambda: self.checkpoints.load(name))

    def together(self, name: str, compute: Callable[[], State]) -> State:
        """Like `Checkpoints.kept`, for a stage that every process takes part in."""
        return self.restored(name) or self.checkpoints.save(name, compute())

    def within(self, name: str) -> "Run":
        """For stages whose names recur, as they do for each tower."""
        folder = self.checkpoints.folder
        return replace(self, checkpoints=Checkpoints(folder and folder / name))

    def labelled(self, encoder: Encoder, part: Prepared, name: str, frozen: bool = False) -> Labelled:
        """A `frozen` pretrained tower runs at its fastest precision, on the rows that are new to it."""
        distinct, places = np.unique(part.originals, return_inverse=True)

        def embed(positions: Any) -> Tensor:
            with fastest_precision(self.processes.device) if frozen else nullcontext():
                return self.embed(encoder, Mapped(part.rows.__getitem__, distinct[positions].tolist()), name)

        def features() -> State:
            if not frozen or self.processes.count > 1:  # their caches would differ
                return {"features": embed(slice(None))}
            contents = [sha256(KINDS[encoder.input].content(part.inputs[row])).digest() for row in distinct]
            return {"features": cached(encoder_print(encoder), contents, embed)}

        found = self.together(name, features)["features"]
        return Labelled.of(found if len(distinct) == len(places) else found[places], part.truth)

    def embed(self, encoder: Encoder, rows: Sequence[Any], description: str) -> Tensor:
        """Each process embeds a share of the rows, and all get the features [rows, dimension]."""
        rank, count = self.processes.rank, self.processes.count
        if count == 1:
            return encoder.embed(rows, description)
        features = torch.empty(len(rows), encoder.dimension)
        for source, part in enumerate(self.processes.gathered(encoder.embed(rows[rank::count], description))):
            features[source::count] = part
        return features


_NOT_BY_VALUE = {"threads", "device", "encoder", "taxonomy", "encoding", "loss"}
"""A run may go on with other hardware. The others count by their content, not by their path."""


def fingerprint(config: TrainConfig, encoder: Encoder, taxonomy: Taxonomy | None, *parts: Examples) -> bytes:
    """Equal for runs with the same data, encoder and settings. The inputs of `parts` must be valid."""
    settings = {name: value for name, value in vars(config).items() if name not in _NOT_BY_VALUE}
    digest = sha256(encoder_print(encoder))
    add = partial(_add, digest)
    add(_json(version("shortlist"), settings, config.objective.name, taxonomy))
    for part in parts:
        catalog = part.catalog
        add(
            _json(part.labels, catalog.names, catalog.texts, catalog.stored()), part.targets.weights.tobytes()
        )
        if isinstance(inputs := part.inputs, Histories):
            add(
                _json(inputs.catalog.names),
                *(own.tobytes() for own in (inputs.items, inputs.starts, inputs.ends)),
            )
        else:
            for value in inputs:
                add(KINDS[part.kind].content(value))
    return digest.digest()[:12]


def encoder_print(encoder: Encoder) -> bytes:
    digest = sha256()
    for tower in encoder.towers:
        with temporary_folder() as folder:
            tower.preprocessor.save(folder)
            _add(digest, *(path.read_bytes() for path in sorted(folder.iterdir())))
        _add(digest, _json(vars(tower.settings) | {"name": "", "revision": ""}, tower.preprocessor.settings))
    for weight in encoder.state_dict().values():
        _add(digest, weight.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _add(digest: Any, *contents: Any) -> None:
    for content in contents:
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)


def _json(*values: object) -> bytes:
    return json.dumps(values, sort_keys=True, default=str).encode()
