"""Brings labelled rows and models to one name for each label, whichever renames each of them knows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples
from shortlist_core.evaluation.outcomes import RanksEach
from shortlist_core.format.schema import Description
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Ranking, Result

Naming = Callable[[str], str]


@dataclass(frozen=True)
class Judged:
    """A model that answers in the names of `naming`."""

    model: RanksEach
    model_labels: Sequence[str]
    described: Description
    naming: Naming = str

    @cached_property
    def labels(self) -> list[str]:
        """The labels' names, by id. A retired one stays as `described` names it."""
        retired = set(self.described.retired)
        return [name if name in retired else self.naming(name) for name in self.model_labels]

    @cached_property
    def understood(self) -> set[str]:
        return {*self.model_labels, *self.described.former}

    def rank_each(self, inputs: Sequence[Any], options: Sequence[Options]) -> list[Result]:
        if self.described.input == "history":
            inputs = [list(map(self._model_item, row)) if isinstance(row, list) else row for row in inputs]
        return [
            replace(result, labels=list(map(self.naming, result.labels)))
            if isinstance(result, Ranking)
            else result
            for result in self.model.rank_each(inputs, options)
        ]

    def _model_item(self, item: str) -> str:
        return item if item in self.understood else self._model_names.get(self.naming(item), item)

    @cached_property
    def _model_names(self) -> dict[str, str]:
        return dict(zip(self.labels, self.model_labels, strict=True))


def common_naming(first: Judged, second: Judged | None = None) -> Naming:
    """The newest names. Labels that either model has merged are one, so that both get the same task."""
    former, later = first.described.former, {}
    if second:  # where the first knows the new name, it has seen that rename, and may have undone it
        merged = set(second.described.retired)
        renames = second.described.former.items()
        later = {old: new for old, new in renames if old in merged or new not in first.understood}

    def naming(name: str) -> str:
        name = later.get(name := former.get(name, name), name)
        return former.get(name, name)

    return naming


def renamed(examples: Examples, naming: Naming) -> Examples:
    """The inputs stay as they are, since a model that predates a merge tells its items apart."""
    changes = {name: new for name in examples.catalog.names if (new := naming(name)) != name}
    if not changes:
        return examples
    catalog = Catalog(tuple(dict.fromkeys(map(naming, examples.catalog.names))), former=changes)
    return replace(examples.in_catalog(catalog), inputs=examples.inputs)
