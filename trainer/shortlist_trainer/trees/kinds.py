"""The kinds of head. Every model is trained flat, and any other head grows from that one."""

from collections.abc import Callable
from typing import NamedTuple

from shortlist_core.errors import InputError
from shortlist_core.format.schema import HeadSettings
from shortlist_core.system.progress import note
from shortlist_trainer.heads import FlatHead, Head, TreeHead
from shortlist_trainer.heads.base import Grown
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.heads.sets import SetHead, SetTreeHead
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.stages import Stages
from shortlist_trainer.trees.growing import MAX_FLAT_LABELS, grow_tree


class HeadKind(NamedTuple):
    head: type[Head]
    grow: Callable[[Stages, FlatHead, Targets], Grown] | None = None
    for_sets: type[Head] | None = None


HEADS = {"flat": HeadKind(FlatHead, None, SetHead), "tree": HeadKind(TreeHead, grow_tree, SetTreeHead)}


def built_head(settings: HeadSettings) -> Head:
    """Ready for its stored weights."""
    kind = HEADS[settings.kind]
    return ((settings.multilabel and kind.for_sets) or kind.head).build(settings)


def chosen_head(config: TrainConfig, label_count: int) -> HeadKind:
    if config.head in HEADS:
        return HEADS[config.head]
    if config.head != "auto":
        raise InputError(f"unknown head {config.head!r}; choose from auto, {', '.join(HEADS)}")
    if config.wants_tree or label_count > MAX_FLAT_LABELS:
        return HEADS["tree"]
    note(f"Head: flat, because up to {MAX_FLAT_LABELS:,} labels a tree is hardly faster")
    return HEADS["flat"]
