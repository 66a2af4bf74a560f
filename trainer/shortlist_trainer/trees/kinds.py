"""The kinds of head. Every model is trained flat, and any other head grows from that one."""

from collections.abc import Callable
from typing import NamedTuple

from shortlist_core.errors import InputError
from shortlist_core.format.schema import HeadSettings
from shortlist_trainer.heads import FlatHead, Head, TreeHead
from shortlist_trainer.heads.base import Grown
from shortlist_trainer.heads.sets import SetHead, SetTreeHead
from shortlist_trainer.trees.growing import Growing, grow_tree

Grow = Callable[[FlatHead, Growing], Grown]


class HeadKind(NamedTuple):
    head: type[Head]
    grow: Grow | None = None
    for_sets: type[Head] | None = None


HEADS = {"flat": HeadKind(FlatHead, None, SetHead), "tree": HeadKind(TreeHead, grow_tree, SetTreeHead)}


def built_head(settings: HeadSettings) -> Head:
    """Ready for its stored weights."""
    kind = HEADS[settings.kind]
    return ((settings.multilabel and kind.for_sets) or kind.head).build(settings)


def head_kind(name: str) -> HeadKind:
    if name not in HEADS:
        raise InputError(f"unknown head {name!r}; choose from auto, {', '.join(HEADS)}")
    return HEADS[name]
