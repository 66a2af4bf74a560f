"""Text to hashed n-grams. docs/model-format.md gives the recipe for other languages."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import NGRAM_BUCKETS, NGRAM_FEEDS, Preprocessing
from shortlist_core.inputs.base import Feeds, InputKind, Preprocessor, batches_by_length
from shortlist_core.inputs.text import MAX_CHARACTERS, TEXT, checked_text, folded
from shortlist_core.limits import MAX_TEXT_CHARACTERS
from shortlist_core.system.jit import compiled

BUCKET_BITS = 22
PADDING_STEP = 64
IDS_PER_BATCH = 1 << 13
SPACE = ord(" ")
CHARACTERS_PER_WORD = 16
"""With `max_words`, this also bounds a text in a script that has no spaces."""


class NgramPreprocessor(Preprocessor):
    """Only the buckets seen in training have an embedding. Id 0 is padding and stands for all others."""

    input: InputKind = TEXT
    feeds: tuple[str, ...] = NGRAM_FEEDS
    free_axes = ("ngrams",)
    rows_with: np.ndarray
    """While it trains: how many rows have each id. The commonest come first."""

    def __init__(self, settings: Preprocessing, vocabulary: np.ndarray) -> None:
        self.settings, self.vocabulary = settings, vocabulary
        self._ids = np.zeros(1 << BUCKET_BITS, np.int32)
        self._ids[vocabulary] = np.arange(1, len(vocabulary) + 1)

    @classmethod
    def of_inputs(cls, inputs: Iterable[Any], settings: Preprocessing, max_size: int) -> Self:
        """With the most frequent buckets of these inputs."""
        counts, every = np.zeros(1 << BUCKET_BITS, np.int64), cls(settings, np.arange(1, 1 << BUCKET_BITS))
        for value in inputs:
            counts[every.bag(every.prepare(value))[0]] += 1
        frequent = np.argsort(-counts, kind="stable")[: min(max_size, np.count_nonzero(counts))]
        found = cls(settings, frequent.astype(np.int32))
        found.rows_with = np.append(0, counts[frequent])
        return found

    def prepare(self, value: object) -> Any:
        ids = self.ngram_ids(checked_text(value))
        return _damped(ids) if self.settings.damped else ids

    def ngram_ids(self, text: str, salt: int = 0) -> np.ndarray:
        settings = self.settings
        characters = code_points(_read(text, settings))
        return _ngram_ids(
            characters, settings.longest, settings.words, settings.spelled or 0, salt, self._ids
        )

    def bag(self, row: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """A prepared row's ids, and their weights if it has any."""
        return row, None

    def cuts(self, value: object) -> bool:
        text = checked_text(value)
        return _read(text, self.settings) != folded(text, MAX_TEXT_CHARACTERS)

    def batches(self, rows: Sequence[np.ndarray]) -> Iterator[list[int]]:
        return batches_by_length([_padded(len(row)) for row in rows], IDS_PER_BATCH)

    def collate(self, rows: Sequence[np.ndarray]) -> Feeds:
        ids = np.zeros((len(rows), _padded(max(map(len, rows)))), np.int64)
        for position, row in enumerate(rows):
            ids[position, : len(row)] = row
        return {self.feeds[0]: ids}

    def save(self, folder: Path) -> None:
        np.save(folder / NGRAM_BUCKETS, self.vocabulary)

    @classmethod
    def load(cls, settings: Preprocessing, files: ModelFiles) -> Self:
        return cls(settings, files.array(NGRAM_BUCKETS))


def _padded(length: int) -> int:
    return (length // PADDING_STEP + 1) * PADDING_STEP


def _read(text: str, settings: Preprocessing) -> str:
    if (most := settings.max_words) is None:
        return folded(text, MAX_CHARACTERS)
    return f" {' '.join(folded(text, most * CHARACTERS_PER_WORD).split()[:most])} "


@compiled
def _damped(ids: np.ndarray) -> np.ndarray:
    """Keeps the 1st, 2nd, 4th, 8th… occurrence of each id. A hash table, since sorting takes longer."""
    size = 1 << int(np.log2(2 * len(ids) + 1) + 1)
    seen, counts, kept, length = np.zeros(size, np.int32), np.zeros(size, np.int32), np.empty_like(ids), 0
    for ngram in ids:
        slot = (ngram * 0x9E3779B1 >> 12) & (size - 1)
        while seen[slot] != 0 and seen[slot] != ngram:
            slot = (slot + 1) & (size - 1)
        seen[slot], kept[length] = ngram, ngram
        length += counts[slot] & (counts[slot] + 1) == 0
        counts[slot] += 1
    return kept[:length]


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(codecs.utf_32_le_encode(text, "replace")[0], np.uint32)


@compiled
def mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    return (state ^ (state >> np.uint64(32)) ^ value) * np.uint64(0x9E3779B97F4A7C15)


@compiled
def _ends_a_word(character: int) -> bool:
    """All of ASCII but letters and digits. The text is in lower case."""
    return character < 128 and not (ord("0") <= character <= ord("9") or ord("a") <= character <= ord("z"))


@compiled
def _ngram_ids(
    characters: np.ndarray, longest: int, words: bool, spelled: int, salt: int, ids: np.ndarray
) -> np.ndarray:
    states, count = np.empty(len(characters) * (longest + 2), np.uint64), 0
    lead = characters[:spelled] if spelled else characters
    for start in range(len(lead)):
        state = np.uint64(salt)
        for end in range(start, min(start + longest, len(lead))):
            states[count] = state = mixed(state, lead[end])
            count += 1
    if words:
        word = before = edge = np.uint64(salt + 1)  # the empty word, which stands before and after the text
        for character in characters[1:]:
            if not (_ends_a_word(character) if spelled else character == SPACE):
                word = mixed(word, character)
            elif word != edge or not spelled:
                states[count], states[count + 1] = word, mixed(before, word)
                word, before, count = edge, word, count + 2
        states[count] = mixed(before, edge)
        count += 1
    # A loop of its own, so that the look-ups wait for memory together and not in turn.
    found, kept = np.empty(count, ids.dtype), 0
    for i in range(count):
        found[i] = ids[states[i] >> np.uint64(64 - BUCKET_BITS)]
    for ngram in found:
        found[kept], kept = ngram, kept + (ngram != 0)
    return found[:kept]
