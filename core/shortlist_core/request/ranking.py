"""The answer for one input."""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any

from shortlist_core.errors import InputError


@dataclass(frozen=True, slots=True)
class Ranking:
    """The most probable labels, best first; equal scores are ordered by id."""

    labels: list[str]
    scores: list[float]
    """Calibrated probabilities."""
    ids: list[int]
    """Positions in the model's list of labels."""
    exact: bool
    """True when these are provably the model's own top k."""
    nodes_opened: int | None = field(default=None, compare=False)
    """How many nodes of a label tree had their children scored. Only the compiled search counts them."""
    truncated: bool = False
    """True when `coverage` called for a longer list than k, or than the model's longest."""
    version: int | None = field(default=None, compare=False)
    """The version of a served model that answered."""
    unknown_items: int = 0
    """How many items of a history the model does not know, and skipped."""
    familiarity: float | None = field(default=None, compare=False)
    """The share of held-out inputs that looked less like the training data. Some models cannot tell."""
    escalated: bool | None = field(default=None, compare=False)
    """From a cascade: whether the n-grams left this input to the joined model."""
    details: list[dict[str, Any]] | None = None
    """For each label, what `include` asked for."""

    def __setstate__(self, state: list[Any]) -> None:
        Ranking.__init__(self, *state)  # an older release's pickle has fewer fields


Draft: Any = make_dataclass("Draft", [part.name for part in fields(Ranking)], slots=True)
"""A `Ranking` that is not frozen, and so is filled far faster. A change of class then makes it one."""

Result = Ranking | InputError
"""The answer to one row of a batch."""
