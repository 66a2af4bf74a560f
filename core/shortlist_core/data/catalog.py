"""The labels that a model ranks, and how their list changes without moving an id."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import write_json
from shortlist_core.format.schema import (
    CATALOG,
    LABEL_TEXTS,
    LABELS,
    OLD_LABEL_TEXTS,
    CatalogColumns,
    StoredCatalog,
)

NAMES_SHOWN = 5


class Attribute(NamedTuple):
    type: str
    """One of category, number, date and list. A date is seconds since 1970."""
    values: list[Any]
    """Each label's value, by id, or None where it has none."""

    def value_as(self, kind: str, label: int) -> Any:
        """A label's value as type `kind`. In a column read anew, a category may have become a list."""
        value = self.values[label]
        return [value] if (self.type, kind) == ("category", "list") and value is not None else value


@dataclass(frozen=True)
class Catalog:
    """A label's id is its position, for ever."""

    names: tuple[str, ...]
    texts: Mapping[str, str] = field(default_factory=dict)
    """Each label's text, by name, where it has one."""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    retired: frozenset[str] = frozenset()
    """These keep their ids and are never returned. All others are active."""
    former: Mapping[str, str] = field(default_factory=dict)
    """From an earlier name to the present one. A label that was merged is retired too."""
    merged: frozenset[str] = frozenset()
    """The former names of labels that were merged into others."""
    columns: CatalogColumns | None = None
    """The columns of the last file that listed the labels."""
    written: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each attribute, how its file wrote the values. Those are kept in lower case, to compare."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def slots(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names)}

    @cached_property
    def ids(self) -> dict[str, int]:
        """As `slots`, but a former name leads to the label that it has become."""
        if not self.former:
            return self.slots
        return self.slots | {old: self.slots[new] for old, new in self.former.items()}

    @cached_property
    def active(self) -> np.ndarray:
        """[ids]"""
        active = np.ones(len(self), bool)
        active[[self.slots[name] for name in self.retired]] = False
        return active

    def ids_of(self, names: Iterable[str]) -> np.ndarray:
        """Raises `KeyError` for a name that is not here."""
        return np.fromiter(map(self.ids.__getitem__, names), np.int64)

    def names_of(self, ids: np.ndarray) -> np.ndarray:
        """An array of strings of the same shape. The padding id, -1, gives an empty one."""
        return self._padded_names[ids]

    def reordered(self, order: Sequence[int]) -> Self:
        """The catalog whose label i is label order[i] of this one."""
        attributes = {
            name: Attribute(kind, [values[old] for old in order])
            for name, (kind, values) in self.attributes.items()
        }
        return replace(self, names=tuple(self.names[old] for old in order), attributes=attributes)

    def listing(self, listed: "Catalog") -> Self:
        """With `listed`'s new labels last, and with its texts and its attributes' values.

        A list that is sent again does not bring back what was retired.
        """
        names = self.names + tuple(name for name in listed.names if name not in self.slots)
        ids, attributes = {name: label for label, name in enumerate(names)}, {}
        for name, (kind, values) in {**self.attributes, **listed.attributes}.items():
            old = self.attributes.get(name, Attribute(kind, []))
            before = old.values if old.type == kind else [old.value_as(kind, at) for at in range(len(self))]
            attributes[name] = Attribute(kind, column := before + [None] * (len(names) - len(before)))
            for label, value in zip(listed.names, values, strict=True) if name in listed.attributes else ():
                column[ids[label]] = value
        return replace(
            self,
            names=names,
            texts={**self.texts, **listed.texts},
            attributes=attributes,
            former={old: new for old, new in self.former.items() if old in self.slots or old not in ids},
            columns=listed.columns or self.columns,
            written={
                name: {**self.written.get(name, {}), **listed.written.get(name, {})} for name in attributes
            },
        )

    def in_present_names(self, listed: "Catalog") -> "Catalog":
        """`listed`, without former names. Beside its own present name, a renamed one is a new label.

        The row of a label that was merged lists the label that it has joined, and changes nothing of it.
        """
        merged = self.merged.union(self.retired).intersection(self.former, listed.names)
        rows: dict[str, int] = {}
        for row, name in sorted(enumerate(listed.names), key=lambda pair: pair[1] in merged):
            present = self.former.get(name, name)
            if present not in listed.slots or name not in merged:
                rows.setdefault(name if present in listed.slots else present, row)
        names = tuple(sorted(rows, key=rows.__getitem__))
        if names == listed.names:
            return listed
        current, texts = listed.reordered([rows[name] for name in names]), {}
        for row, (name, written) in enumerate(zip(names, current.names, strict=True)):
            if written in merged:
                for attribute, (kind, values) in current.attributes.items():
                    old = self.attributes.get(attribute)
                    values[row] = old.value_as(kind, self.slots[name]) if old else None
            elif written in current.texts:
                texts[name] = current.texts[written]
        return replace(current, names=names, texts=texts)

    def with_labels_of(self, data: "Catalog", shown: Iterable[str] | None = None) -> Self:
        """With the data's labels, where a former name stands for the present one.

        A retired label comes back only if an example is `shown` to have it, which by default all are.
        """
        whole = self.listing(
            Catalog(tuple(dict.fromkeys(self.former.get(name, name) for name in data.names)))
        )
        back = {self.former.get(name, name) for name in (data.names if shown is None else shown)}
        return replace(whole, retired=self.retired - back)

    def renaming(self, changes: Mapping[str, str]) -> Self:
        """A label that takes the name of another is merged into it, and its id is retired."""
        names, texts, joined, taken = list(self.names), dict(self.texts), set(), set(self.names)
        for old, new in changes.items():
            if new in taken:
                joined.add(old)
            else:
                names[self.slots[old]] = new
                taken.add(new)
                texts |= {new: texts.pop(old)} if old in texts else {}
        former = {old: changes.get(new, new) for old, new in self.former.items()} | dict(changes)
        former = {old: new for old, new in former.items() if old != new and old not in changes.values()}
        merged = self.merged.union(joined, (old for old, new in self.former.items() if new in joined))
        retired, merged = self.retired | joined, merged.intersection(former)
        return replace(self, names=tuple(names), texts=texts, retired=retired, former=former, merged=merged)

    def retiring(self, names: Iterable[str]) -> Self:
        return replace(self, retired=self.retired.union(names))

    def stored(self) -> dict[str, Any] | None:
        """What ranking needs beside the names, if anything."""
        attributes = {name: attribute._asdict() for name, attribute in self.attributes.items()}
        stored = StoredCatalog(attributes, sorted(self.retired), dict(self.former))
        return (
            {key: value for key, value in stored._asdict().items() if value is not None}
            if any(stored)
            else None
        )

    @classmethod
    def from_stored(cls, names: Sequence[str], stored: Mapping[str, Any] | None) -> Self:
        parsed = StoredCatalog(**stored) if stored else StoredCatalog({}, [], {})
        attributes = {name: Attribute(**attribute) for name, attribute in parsed.attributes.items()}
        merged, columns = (
            frozenset(parsed.merged or ()),
            CatalogColumns(**parsed.columns) if parsed.columns else None,
        )
        return cls(
            tuple(names),
            {},
            attributes,
            frozenset(parsed.retired),
            parsed.former,
            merged,
            columns,
            parsed.written or {},
        )

    def save(self, folder: Path) -> None:
        write_json(folder / LABELS, self.names)
        if (stored := self.stored()) or self.columns:
            columns = self.columns._asdict() if self.columns else None
            written = {name: self._written_now(name) for name in self.attributes if self.written.get(name)}
            whole = StoredCatalog({}, [], {}, sorted(self.merged), columns, written)._asdict() | (
                stored or {}
            )
            write_json(folder / CATALOG, whole, indent=None)
        if self.texts:
            write_json(folder / LABEL_TEXTS, self.texts)

    def _written_now(self, name: str) -> dict[str, str]:
        """Without the values that no label has any more."""
        cells = (cell if isinstance(cell, list) else [cell] for cell in self.attributes[name].values)
        held = {value for cell in cells for value in cell}
        return {value: written for value, written in self.written[name].items() if value in held}

    @classmethod
    def load(cls, files: ModelFiles, texts: bool = False) -> Self:
        catalog = cls.from_stored(files.json(LABELS), files.json(CATALOG))
        return replace(catalog, texts=stored_texts(files)) if texts else catalog

    @cached_property
    def _padded_names(self) -> np.ndarray:
        return np.array([*self.names, ""], object)


def stored_texts(files: ModelFiles) -> dict[str, str]:
    """A published copy of a model of format 1 or 2 has none."""
    is_whole = (files.folder / OLD_LABEL_TEXTS).parent.is_dir()
    return files.json(LABEL_TEXTS) or (is_whole and files.json(OLD_LABEL_TEXTS)) or {}


class Changes(NamedTuple):
    """From one catalog to another, by the labels' names."""

    added: list[str]
    retired: list[str]
    renamed: dict[str, str]
    merged: dict[str, str]
    moved: list[str]
    """Labels that are in both, under two ids."""
    reused: list[str]
    """Labels that are gone, and whose ids now mean others."""

    @classmethod
    def between(cls, old: Catalog, new: Catalog) -> Self:
        changes, kept = cls([], [], {}, {}, [], []), set()
        for label, name in enumerate(old.names):
            if name in old.retired:
                continue
            now = new.ids.get(name)
            if now is None or new.names[now] in new.retired:
                changes.retired.append(name)
                if now != label and label < len(new) and new.active[label]:
                    changes.reused.append(name)
                continue
            kept.add(now)
            if now == label and new.names[now] != name:
                changes.renamed[name] = new.names[now]
            elif now != label and new.slots.get(name) == label:
                changes.merged[name] = new.names[now]
            elif now != label:
                changes.moved.append(name)
        changes.added.extend(new.names[label] for label in np.flatnonzero(new.active) if label not in kept)
        return changes

    def lines(self) -> list[str]:
        def pairs(changed: Mapping[str, str]) -> list[str]:
            return [f"{old!r:.60} to {new!r:.60}" for old, new in changed.items()]

        parts = {
            "Adds": quoted(self.added),
            "Retires": quoted(self.retired),
            "Renames": pairs(self.renamed),
            "Merges": pairs(self.merged),
            "Moves the ids of": quoted(self.moved),
        }
        return [f"{verb} {len(names):,} label(s): {some_of(names)}" for verb, names in parts.items() if names]


def quoted(names: Iterable[str]) -> list[str]:
    return [f"{name!r:.60}" for name in names]


def some_of(parts: Collection[str]) -> str:
    return ", ".join(list(parts)[:NAMES_SHOWN]) + ", …" * (len(parts) > NAMES_SHOWN)


def for_training(
    data: Catalog, shown: Iterable[str], listed: Catalog | None, earlier: Catalog | None
) -> tuple[Catalog, Catalog]:
    """The labels to train, and all that the model has ids for: those of an `earlier` model come first.

    Without a list, the earlier labels stay if they have examples or a text.
    A retired one comes back only if an example is `shown` to have it as its label.
    """
    whole = earlier or Catalog(())
    current = whole.in_present_names(listed) if listed else None
    whole = (whole.listing(current) if current else whole).with_labels_of(data, shown)
    kept = {whole.names[label] for label in whole.ids_of(data.names)}
    kept.update(current.names if current else whole.texts)
    kept -= whole.retired
    whole = whole.retiring(set(whole.names) - kept)
    former = {old: new for old, new in whole.former.items() if new in kept}
    active = whole.reordered(np.flatnonzero(whole.active).tolist())
    return replace(active, retired=frozenset(), former=former), whole
