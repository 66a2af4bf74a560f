"""What `include` tells of each label: its text and attributes, as the catalog wrote them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from shortlist_core.data.catalog import Catalog, stored_texts
from shortlist_core.format.files import ModelFiles
from shortlist_core.request.planner import TEXT


class Details:
    def __init__(self, files: ModelFiles, catalog: Catalog) -> None:
        self._files, self._catalog = files, catalog

    @cached_property
    def _texts(self) -> Mapping[str, str]:
        """Read on first use, since most callers never ask for them."""
        return stored_texts(self._files)

    def of(self, labels: Sequence[int], names: Sequence[str]) -> list[dict[str, Any]]:
        return [{name: self._value(name, label) for name in names} for label in labels]

    def _value(self, name: str, label: int) -> Any:
        if name == TEXT and name not in self._catalog.attributes:
            return self._texts.get(self._catalog.names[label])
        kind, values = self._catalog.attributes[name]
        if (value := values[label]) is None or kind == "number":
            return value
        if kind == "date":
            return (datetime(1970, 1, 1) + timedelta(seconds=value)).isoformat().removesuffix("T00:00:00")
        written = self._catalog.written.get(name, {})
        return [written.get(part, part) for part in value] if kind == "list" else written.get(value, value)
