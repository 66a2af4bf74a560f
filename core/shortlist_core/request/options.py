"""What a caller may ask of one ranking. `Ranker`, the SDK and the server check it with this code."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypedDict, cast

from shortlist_core.errors import InputError, shown
from shortlist_core.limits import MAX_FILTER_LABELS, MAX_K
from shortlist_core.request.where import Where, checked_where
from shortlist_core.values.numbers import label_name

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

    def __setstate__(self, state: list[Any]) -> None:
        Options.__init__(self, *state)  # an older release's pickle has fewer fields

    def __post_init__(self) -> None:
        for name, check in _CHECKS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check(name, value))
        if self.coverage is not None:
            if self.coverage in (0, 1):
                raise InputError(f"coverage must be above 0 and below 1, not {self.coverage:g}")
            for name in ("min_score", "allow", "deny", "repeats", "where", "min_familiarity"):
                if (value := getattr(self, name)) is not None and value is not False:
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


def whole_number(name: str, value: object, lowest: int, highest: int | None = None) -> int:
    if isinstance(value, int | Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= lowest and (highest is None or number <= highest):
            return number
    span = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest:,}"
    raise InputError(f"{name} must be a whole number {span}, not {shown(value, 40)}")


def fraction(name: str, value: object) -> float:
    if isinstance(value, float | Real) and not isinstance(value, bool) and 0 <= value <= 1:  # type: ignore[operator]
        return float(value)
    raise InputError(f"{name} must be a number from 0 to 1, not {shown(value, 40)}")


def device_name(value: object, kinds: Sequence[str] = DEVICES) -> str:
    name = str(value)  # it may be a torch.device
    if re.sub(r"^cuda:[0-9]{1,3}\Z", "cuda", name) not in kinds:
        raise InputError(f"unknown device {shown(value, 40)}; choose from {', '.join(kinds)}, cuda:N")
    return name


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {shown(value, 40)}")
    return value


def _label_list(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list of labels, not {shown(value, 40)}")
    labels = tuple(islice(value, MAX_FILTER_LABELS + 1))
    if len(labels) > MAX_FILTER_LABELS:
        raise InputError(f"{name} has more labels than the limit of {MAX_FILTER_LABELS:,}")
    names = [label if type(label) is str else label_name(label) for label in labels]
    if None in names:
        raise InputError(
            f"{name} holds {shown(labels[names.index(None)], 40)}, but labels are strings or numbers"
        )
    return cast(tuple[str, ...], tuple(names))


_CHECKS: tuple[tuple[str, Callable[[str, object], object]], ...] = (
    ("k", partial(whole_number, lowest=1, highest=MAX_K)),
    ("epsilon", fraction),
    ("min_score", fraction),
    ("coverage", fraction),
    ("allow", _label_list),
    ("deny", _label_list),
    ("repeats", _switch),
    ("where", checked_where),
    ("ignore_unknown", _switch),
    ("min_familiarity", fraction),
)
