"""Work that the processes of a run share, and that a killed run does not repeat."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import nn

from shortlist_core.errors import DataError
from shortlist_core.system.progress import note
from shortlist_trainer.runs.checkpoints import Checkpoints, State
from shortlist_trainer.runs.processes import Processes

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

    def alone(self, reason: str = "") -> "Run":
        """The leader goes on without the others, on the CPU."""
        self.dismiss_followers()
        if reason and self.processes != Processes():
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
        """The run of the stages that read what `module` has learned."""
        return replace(self, checkpoints=self.checkpoints.after(module.state_dict()))

    def restored(self, name: str) -> State:
        return self.processes.from_leader(lambda: self.checkpoints.load(name))

    def together(self, name: str, compute: Callable[[], State]) -> State:
        """Like `Checkpoints.kept`, for a stage that every process takes part in."""
        return self.restored(name) or self.checkpoints.save(name, compute())

    def led(self, name: str, compute: Callable[[], State]) -> State:
        """Likewise, for a stage that the leader computes for all."""
        return self.processes.from_leader(lambda: self.checkpoints.kept(name, compute))

    def within(self, name: str) -> "Run":
        """A run for stages whose names recur, as they do for each tower."""
        folder = self.checkpoints.folder
        return replace(self, checkpoints=Checkpoints(folder and folder / name))
