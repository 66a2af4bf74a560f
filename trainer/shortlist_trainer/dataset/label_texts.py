"""A label's text as one more example of it, unless the rows say that it is none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import InputError
from shortlist_core.inputs.text import folded
from shortlist_core.system.progress import note
from shortlist_trainer.dataset.likeness import WORD, name_as_text, text_of, tf_idf, unit_rows
from shortlist_trainer.dataset.split import Split

MIN_WORDY_SHARE = 0.8
JUDGED_LABELS, JUDGED_ROWS = 1_000, 5_000
MIN_GAIN = 0.003
"""In the reciprocal rank, for the labels' names to be used."""
SEARCHED_ROWS, MIN_ECHOES = 20_000, 10


def reads_like_words(names: Sequence[str]) -> bool:
    sample = [name_as_text(name) for name in names[:: 1 + len(names) // JUDGED_LABELS]]
    return len({text for text in sample if WORD.search(text)}) >= MIN_WORDY_SHARE * len(sample)


def text_field(kind: str, fields: Sequence[dict[str, Any]]) -> str | None:
    """Where an input holds a text: "" if it is one, a record's first such field, or None."""
    return "" if kind == "text" else next((own["name"] for own in fields if own["type"] == "text"), None)


def as_inputs(catalog: Catalog, labels: Sequence[int], field: str) -> list[Any]:
    texts = [text_of(catalog, label) for label in labels]
    return [{field: text} for text in texts] if field else texts


def with_text_rows(examples: Examples, labels: np.ndarray) -> Examples:
    """With one more row for each of these labels, whose input is its text."""
    if not len(labels):
        return examples
    field, own = text_field(examples.kind, examples.fields), examples.targets
    weight = np.median(own.weights) if len(own) else 1
    targets = LabelSets(
        np.append(own.offsets, own.offsets[-1] + 1 + np.arange(len(labels))),
        np.append(own.ids, labels),
        np.append(own.weights, np.full(len(labels), weight)).astype(np.float32),
        own.multilabel,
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


def with_label_texts(split: Split, use_names: bool | None) -> Split:
    train = split.train
    if (field := text_field(train.kind, train.fields)) is None:
        if use_names:
            raise InputError(f"label_names makes examples of texts, but {train.source} holds no text")
        return split
    if not use_names and _rows_deny_texts(train, field):
        note(
            "The labels' texts do not count as examples, because most rows that have a label's text "
            "do not have that label; --label-names makes them count"
        )
        return split
    described = described_labels(train)
    if use_names is None and train.kind == "text" and not (described.all() or train.targets.multilabel):
        use_names = reads_like_words(train.catalog.names) and _names_help(train, split.valid)
        if use_names:
            note(
                "The labels' names count as examples, which helps on validation; --no-label-names forbids it"
            )
    return split._replace(train=with_text_rows(train, np.flatnonzero(described | bool(use_names))))


def _rows_deny_texts(train: Examples, field: str) -> bool:
    """As where inputs and labels are things of one kind: no package depends on itself."""
    rows = {
        str(value.get(field) if field else value).casefold(): row
        for row in range(0, len(train), 1 + len(train) // SEARCHED_ROWS)
        for value in [train.inputs[row]]
    }
    agrees, targets, ids = dict[int, bool](), train.targets, train.catalog.ids
    for name, text in train.catalog.texts.items():
        if (row := rows.get(text.casefold())) is not None and name in ids:
            own = targets.ids[targets.offsets[row] : targets.offsets[row + 1]]
            agrees[row] = agrees.get(row, False) or ids[name] in own
    return len(agrees) >= MIN_ECHOES and 2 * sum(agrees.values()) < len(agrees)


def _names_help(train: Examples, valid: Examples) -> bool:
    """By nearest centroids of TF-IDF on a sample of the labels, which takes a second."""
    labels, room = [], JUDGED_ROWS
    sizes = np.bincount(train.targets.ids, minlength=len(train.catalog))
    for label in list(dict.fromkeys(valid.targets.ids.tolist()))[:JUDGED_LABELS]:
        if sizes[label] <= room:
            labels.append(label)
            room -= sizes[label]
    if len(labels) < 2:
        return False
    chosen = np.sort(labels)
    rows = [np.flatnonzero(np.isin(part.targets.ids, chosen)) for part in (train, valid)]
    texts = [
        str(part.inputs[row])[:300]
        for part, own in zip((train, valid), rows, strict=True)
        for row in own.tolist()
    ]
    matrix = tf_idf([_trigrams(text) for text in texts + as_inputs(train.catalog, chosen.tolist(), "")])
    known, true = (
        np.searchsorted(chosen, part.targets.ids[own]) for part, own in zip((train, valid), rows, strict=True)
    )
    owners = csr_array((np.ones(len(known)), (known, np.arange(len(known)))), (len(chosen), len(known)))
    sums, queries = owners @ matrix[: len(known)], matrix[len(known) : len(texts)]

    def reciprocal_rank(centroids: csr_array) -> float:
        scores = (queries @ unit_rows(centroids).T).toarray()
        return float(np.mean(1 / (scores >= scores[np.arange(len(true)), true, None]).sum(1)))

    return reciprocal_rank(sums + matrix[len(texts) :]) > reciprocal_rank(sums) + MIN_GAIN


def _trigrams(text: str) -> list[str]:
    text = folded(text)
    return [text[start : start + 3] for start in range(len(text) - 2)]
