"""Measures the few facts about the examples that the plan goes by."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.errors import InputError
from shortlist_core.inputs.ngrams import CHARACTERS_PER_WORD
from shortlist_core.inputs.text import MAX_CHARACTERS, folded
from shortlist_trainer.dataset.label_texts import (
    described_labels,
    reads_like_words,
    text_field,
    texts_mislead,
)
from shortlist_trainer.dataset.split import judgeable_rows, merged
from shortlist_trainer.plan import Plan, Shape, plan
from shortlist_trainer.runs.config import TrainConfig

SAMPLE_TEXTS, SAMPLE_SCRIPTS, SAMPLE_IMAGES = 20_000, 2_000, 32
FIRST_NON_LATIN_LETTER = "\u0250"


def plan_for(examples: Examples, options: TrainConfig, valid: Examples | None = None) -> Plan:
    """Records must have their fields."""
    return plan(shape_of(examples, valid), options)


def shape_of(examples: Examples, valid: Examples | None) -> Shape:
    truth, kind, catalog = examples.targets, examples.kind, examples.catalog
    ways = {"valid": valid, "user_column": examples.columns.user}
    ways |= {"time_column": examples.times, "group_column": examples.groups}  # type: ignore[dict-item]
    counts, facts = np.bincount(truth.ids), dict[str, Any]()
    if (field := text_field(kind, examples.fields)) is not None:
        facts = _of_texts(examples) | {
            "described_labels": int(described_labels(examples).sum()),
            "label_texts": bool(catalog.texts),
            "names_are_words": reads_like_words(catalog.names),
            "texts_mislead": texts_mislead(examples, field),
        }
    if isinstance(examples.inputs, Histories):
        facts = _of_events(examples, examples.inputs)
    return Shape(
        kind,
        len(examples),
        len(catalog),
        distinct_rows=len(merged(examples)),
        labels_with_rows=int(np.count_nonzero(counts)),
        rows_per_label=float(np.median(counts[truth.ids])) if len(counts) else 0.0,
        multilabel=truth.multilabel,
        held_out_by=next((name for name, way in ways.items() if way is not None), None),
        judgeable_rows=0 if truth.multilabel or kind == "history" else len(judgeable_rows(examples)),
        field_types=frozenset(field["type"] for field in examples.fields),
        image_side=_image_side(examples) if kind == "image" else 0,
        **facts,
    )


def _of_events(events: Examples, histories: Histories) -> dict[str, Any]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(histories.starts < histories.ends))[
        :SAMPLE_TEXTS
    ]
    spans = zip(events.targets.ids[rows], histories.starts[rows], histories.ends[rows], strict=True)
    repeats = sum(item in histories.items[start:end] for item, start, end in spans)
    facts = {"baskets": bool(events.columns.basket), "repeat_share": repeats / max(1, len(rows))}
    if events.times is not None and events.groups is not None and not events.columns.basket:
        as_next = (np.diff(events.times) == 0) & (np.diff(events.groups) == 0)
        facts["simultaneous_share"] = float(np.mean(np.append(as_next, False) | np.append(False, as_next)))
    return facts


def _of_texts(examples: Examples) -> dict[str, Any]:
    """Without examples, of the labels' texts."""
    names = [field["name"] for field in examples.fields if field["type"] == "text"]
    cells = (row.get(name) for row in examples.inputs for name in names) if names else examples.inputs
    catalog = examples.catalog
    texts = [str(cell) for cell in cells if cell] or [catalog.texts.get(name, name) for name in catalog.names]
    sample, characters = texts[:: max(1, len(texts) // SAMPLE_TEXTS)], sum(map(len, texts))
    words = Counter(word for text in sample for word in set(folded(text).split()))
    return {
        "characters": characters / len(texts),
        "cut_share": sum(len(text) > MAX_CHARACTERS for text in texts) / len(texts),
        "non_latin_share": float(
            np.mean(list(map(_is_non_latin, texts[:: max(1, len(texts) // SAMPLE_SCRIPTS)])))
        ),
        "recurring_share": sum(count for count in words.values() if count > 1) / max(1, words.total()),
        "has_spaces": CHARACTERS_PER_WORD * sum(text.count(" ") for text in texts) > characters,
    }


def _is_non_latin(text: str) -> bool:
    letters = [letter for letter in text[:300] if letter.isalpha()]
    return 2 * sum(letter >= FIRST_NON_LATIN_LETTER for letter in letters) > len(letters)


def _image_side(examples: Examples) -> int:
    from shortlist_core.inputs.pictures import picture_of

    sides = [0]
    for value in examples.inputs[:: max(1, len(examples) // SAMPLE_IMAGES)]:
        with suppress(InputError):  # it is named, with its place, when the rows are prepared
            sides.append(min(picture_of(value).size))
    return max(sides)
