"""What a caller may ask of one ranking. `Ranker`, the SDK and the server check it with this code."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from shortlist_core.errors import InputError, shown
from shortlist_core.limits import MAX_K
from shortlist_core.request.checks import fraction, label_list, whole_number
from shortlist_core.request.page import Boost, checked_boost, checked_include, checked_max_per
from shortlist_core.request.where import Where, checked_where

DEFAULT_K = 5
DEVICES = ("cpu", "cuda", "webgpu")


@dataclass(frozen=True, slots=True)
class Options:
    k: int | None = None
    """The most labels to return. None means 5, or as many as `coverage` calls for."""
    epsilon: float | None = None
    """A label tree opens only the nodes more probable than this. None is the model's own default."""
    min_score: float | None = None
    """Drop the labels that are less probable than this."""
    coverage: float | None = None
    """Return a list just long enough to hold the true label this often, or this share of several."""
    allow: Collection[str] | None = None
    """Rank only these labels."""
    deny: Collection[str] | None = None
    """Never return these labels."""
    repeats: bool | None = None
    """Rank the items of a history too. They are left out otherwise."""
    where: Where | None = None
    """Rank only the labels whose attributes pass, as in {"price": {"max": 20}}. It is kept as JSON."""
    ignore_unknown: bool | None = None
    """Pass over names in `allow` and `deny` that the model never knew. They are an error otherwise."""
    min_familiarity: float | None = None
    """Return no label for an input that is less familiar than this."""
    boost: Boost | None = None
    """Multiply some labels' scores, as in [{"where": {"brand": "Makita"}, "by": 2}]. It is kept as JSON."""
    max_per: Mapping[str, int] | str | None = None
    """The most labels that may share a value of an attribute, as in {"brand": 2}. It is kept as JSON."""
    offset: int | None = None
    """Skip so many labels. The pages of calls that all give it, 0 included, fit together."""
    include: Collection[str] | None = None
    """The attributes, or "text", to give for each label in `Ranking.details`."""

    def __setstate__(self, state: list[Any]) -> None:
        Options.__init__(self, *state)  # an older release's pickle has fewer fields

    def __post_init__(self) -> None:
        for name, check in _CHECKS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check(name, value))
        if self.offset and self.offset + (k := self.k or DEFAULT_K) > MAX_K:
            raise InputError(f"offset + k is {self.offset + k:,}; the limit is {MAX_K:,}")
        if self.coverage is not None:
            if self.coverage in (0, 1):
                raise InputError(f"coverage must be above 0 and below 1, not {self.coverage:g}")
            for name in (
                "min_score",
                "allow",
                "deny",
                "where",
                "min_familiarity",
                "boost",
                "max_per",
                "offset",
            ):
                if getattr(self, name) is not None:
                    raise InputError(
                        f"coverage cannot be combined with {name}, which would break its promise"
                    )


class RankOptions(TypedDict, total=False):
    """The fields of `Options` that `rank` and `rank_many` take as keywords."""

    epsilon: float | None
    min_score: float | None
    coverage: float | None
    allow: Collection[str] | None
    deny: Collection[str] | None
    repeats: bool | None
    where: Where | None
    ignore_unknown: bool | None
    min_familiarity: float | None
    boost: Boost | None
    max_per: Mapping[str, int] | str | None
    offset: int | None
    include: Collection[str] | None


def device_name(value: object, kinds: Sequence[str] = DEVICES) -> str:
    name = str(value)  # it may be a torch.device
    if re.sub(r"^cuda:[0-9]{1,3}\Z", "cuda", name) not in kinds:
        raise InputError(f"unknown device {shown(value, 40)}; choose from {', '.join(kinds)}, cuda:N")
    return name


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {shown(value, 40)}")
    return value


_CHECKS: tuple[tuple[str, Callable[[str, object], object]], ...] = (
    ("k", partial(whole_number, lowest=1, highest=MAX_K)),
    ("epsilon", fraction),
    ("min_score", fraction),
    ("coverage", fraction),
    ("allow", label_list),
    ("deny", label_list),
    ("repeats", _switch),
    ("where", checked_where),
    ("ignore_unknown", _switch),
    ("min_familiarity", fraction),
    ("boost", checked_boost),
    ("max_per", checked_max_per),
    ("offset", partial(whole_number, lowest=0, highest=MAX_K - 1)),
    ("include", checked_include),
)
