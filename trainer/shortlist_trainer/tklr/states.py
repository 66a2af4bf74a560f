"""The stages' results as tensors by name, for checkpoints and for other processes."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from shortlist_core.format.schema import HeadSettings
from shortlist_trainer.heads import FlatHead, Head
from shortlist_trainer.heads.base import Grown
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.runs.checkpoints import State, json_of, json_state, nested, part_of
from shortlist_trainer.runs.run import Run
from shortlist_trainer.trees.growing import Growing
from shortlist_trainer.trees.kinds import Grow, built_head


def head_state(head: Head, name: str = "head") -> State:
    return nested(name, head.state_dict() | json_state(asdict(head.settings())))


def restored_head(state: State, name: str = "head") -> Any:
    """It shares its weights with `state`."""
    weights = part_of(state, name)
    with torch.device("meta"):  # a million labels' weights are not drawn just to be replaced
        head = built_head(HeadSettings(**json_of(weights)))
    head.load_state_dict({key: weights[key] for key in head.state_dict()}, assign=True)
    return head.eval().requires_grad_(False)


def targets_state(targets: Targets) -> State:
    return {name: part for name, part in targets._asdict().items() if part is not None}


def kept_targets(run: Run, name: str, compute: Callable[[], Targets]) -> Targets:
    return Targets(**run.led(name, lambda: targets_state(compute())))


def kept_heads(run: Run, name: str, compute: Callable[[], list[Any]]) -> list[Any]:
    def states() -> State:
        return {key: v for at, head in enumerate(compute()) for key, v in head_state(head, str(at)).items()}

    state = run.led(name, states)
    return [restored_head(state, at) for at in sorted({key.partition("/")[0] for key in state})]


def kept_growth(run: Run, flat: FlatHead, grow: Grow | None, growing: Growing) -> Grown:
    if grow is None:
        return Grown.unchanged(flat)

    def grown() -> State:
        head, order = grow(flat, growing)
        return {"order": torch.as_tensor(order)} | ({} if head is flat else head_state(head))

    state = run.led("Head", grown)
    return Grown(restored_head(state) if len(state) > 1 else flat, state["order"].numpy())
