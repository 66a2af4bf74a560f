"""A label's text as one more example of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.dataset.likeness import WORD, name_as_text, text_of

MIN_WORDY_SHARE = 0.8
JUDGED_LABELS = 1_000
SEARCHED_ROWS, MIN_ECHOES = 20_000, 10


def reads_like_words(names: Sequence[str]) -> bool:
    sample = [name_as_text(name) for name in names[:: 1 + len(names) // JUDGED_LABELS]]
    return len({text for text in sample if WORD.search(text)}) >= MIN_WORDY_SHARE * len(sample)


def text_field(kind: str, fields: Sequence[dict[str, Any]]) -> str | None:
    """Where an input holds a text: "" if it is one, a record's first such field, or None."""
    return (
        "" if kind == "text" else next((field["name"] for field in fields if field["type"] == "text"), None)
    )


def as_inputs(catalog: Catalog, labels: Sequence[int], field: str) -> list[Any]:
    texts = [text_of(catalog, label) for label in labels]
    return [{field: text} for text in texts] if field else texts


def with_text_rows(examples: Examples, labels: np.ndarray, typical_weight: float = 1.0) -> Examples:
    """With one more row for each of these labels, whose input is its text. It weighs as the others do."""
    if not len(labels):
        return examples
    field, truth = text_field(examples.kind, examples.fields), examples.targets
    weight = np.median(truth.weights) if len(truth) else typical_weight
    targets = LabelSets(
        np.append(truth.offsets, truth.offsets[-1] + 1 + np.arange(len(labels))),
        np.append(truth.ids, labels),
        np.append(truth.weights, np.full(len(labels), weight)).astype(np.float32),
        truth.multilabel,
    )
    inputs = [*examples.inputs, *as_inputs(examples.catalog, labels.tolist(), field or "")]
    rows: dict[str, Any] = {"numbers": examples.numbers + [0] * len(labels), "groups": None, "times": None}
    return replace(examples, inputs=inputs, targets=targets, described=len(labels), **rows)


def described_labels(examples: Examples) -> np.ndarray:
    """[labels]: whether it has a text, or has nothing but its name."""
    catalog = examples.catalog
    return np.array([name in catalog.texts for name in catalog.names]) | (
        examples.targets.counts(len(catalog)) == 0
    )


def with_label_rows(examples: Examples, which: str) -> Examples:
    """`which` is the plan's `label_rows`."""
    if which == "none":
        return examples
    return with_text_rows(examples, np.flatnonzero(described_labels(examples) | (which == "all")))


def texts_mislead(train: Examples, field: str) -> bool:
    """Whether rows that have a label's text mostly lack that label.

    That is so where inputs and labels are things of one kind: no package depends on itself.
    """
    rows = {
        str(value.get(field) if field else value).casefold(): row
        for row in range(0, len(train), 1 + len(train) // SEARCHED_ROWS)
        for value in [train.inputs[row]]
    }
    agrees, targets, ids = dict[int, bool](), train.targets, train.catalog.ids
    for name, text in train.catalog.texts.items():
        if (row := rows.get(text.casefold())) is not None and name in ids:
            row_labels = targets.ids[targets.offsets[row] : targets.offsets[row + 1]]
            agrees[row] = agrees.get(row, False) or ids[name] in row_labels
    return len(agrees) >= MIN_ECHOES and 2 * sum(agrees.values()) < len(agrees)
