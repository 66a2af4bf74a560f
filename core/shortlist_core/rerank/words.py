"""The source that matches an input's words with the labels' texts, by BM25 over equal and like terms."""

import threading
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shortlist_core.format.compiled import WordIndex
from shortlist_core.inputs.ngrams import code_points
from shortlist_core.inputs.records import Schema
from shortlist_core.inputs.text import checked_text, folded
from shortlist_core.request.batch import NO_IDS
from shortlist_core.rerank.blending import ALL_PASS, Source
from shortlist_core.rerank.terms import CODE_SEED, MAX_KEYS, PART, TERM_SEED, fill_keys, hashed, split
from shortlist_core.rerank.word_index import FULL_IMPACT, IMPACT_BITS
from shortlist_core.runtime.compiled.intrinsics import prefetch_row
from shortlist_core.runtime.compiled.selection import NOTHING, best_positions, padded
from shortlist_core.system.jit import bound, compiled, inlined

MAX_POSTINGS = 20_000
"""Read for one input. Of a common term, those with the highest impact are read."""
MAX_MATCHES, TERMS_WITH_TYPOS = 1_024, 24
MIN_LIKENESS = 0.3
PIN, BM25, COVERED, LABEL_COVERED, PAIRS = range(5)
f32 = np.float32


class Words(Source):
    name = "words"
    features = ("bm25", "covered", "label_covered", "pairs")
    """BM25 as a share of the best label's; the share of the input's weight that the label has;
    the share of the label's terms that the input has; and the weight of terms that are neighbours in both."""
    fixed_weights: ClassVar = {
        "first_stage": 0.4,
        "bm25": 1.0,
        "covered": 6.0,
        "label_covered": 1.5,
        "pairs": 0.7,
    }
    bounds, serves_new_labels, baselines = (0, None), True, ("BM25",)

    def __init__(self, index: WordIndex, fields: Sequence[dict[str, Any]] | None) -> None:
        """With `fields`, the inputs are records."""
        self.arrays, self._find, self._scratch = index, bound(_found, index), threading.local()
        self._text = Schema(fields).text if fields else checked_text

    def find(
        self, value: Any, row: Any, listed: np.ndarray, passes: np.ndarray, deny: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if (sums := getattr(self._scratch, "sums", None)) is None:
            sums = self._scratch.sums = np.zeros(len(self.arrays.label_starts), f32)
        return self._find(code_points(folded(self._text(value))), sums, listed, passes, deny, most)

    def baseline(self, title: str, value: Any, k: int) -> np.ndarray:
        pool, features = self.find(value, None, NO_IDS, ALL_PASS, NO_IDS, 10 * k)
        return pool[np.lexsort((-features[:, BM25], -features[:, PIN]))[:k]]


class Matches(NamedTuple):
    """The catalog's terms that are like the input's."""

    terms: np.ndarray
    slots: np.ndarray  # which of the input's terms each is like; 0 is the whole input, as a code
    likeness: np.ndarray  # 1 if they are equal
    weights: np.ndarray  # about the likeness times the inverse document frequency
    total: float  # the weight of all the input's terms


@inlined
def _frequency(terms: np.ndarray, term: int) -> Any:
    return np.int64(terms[term + 1, 0]) - np.int64(terms[term, 0])


@inlined
def _idf(frequency: float, labels: int) -> float:
    return np.log(1 + (max(labels - frequency, 0) + 0.5) / (frequency + 0.5))


@inlined
def _likeness(shared: int, asked: int, found: Any) -> float:
    """By their lengths. What the input lacks costs less, since the word may still be being typed."""
    return 1.0 if shared == asked == found else 0.97 * shared / asked * np.sqrt(shared / found)


@compiled
def _matches(index: WordIndex, text: np.ndarray) -> Matches:
    buckets, entries, facts, labels = index.buckets, index.entries, index.terms, len(index.label_starts) - 1
    (letters, spans), shift = split(text), np.uint64(64 - round(np.log2(len(buckets) - 1)))
    terms, slots = np.empty(MAX_MATCHES, np.int64), np.empty(MAX_MATCHES, np.int64)
    likeness, weights = np.empty(MAX_MATCHES, f32), np.empty(MAX_MATCHES, f32)
    keys, lengths = np.empty(MAX_KEYS, np.uint64), np.empty(MAX_KEYS, np.int64)
    seen, count, slot, total = np.empty(2 * len(spans), np.uint64), 0, 0, 1e-6
    # The whole input as a code; its terms; and then each two neighbours as one word.
    for at in range(-1, 2 * len(spans) - 1):
        is_term, pair = 0 <= at < len(spans), max(at - len(spans), 0)
        start = 0 if at < 0 else spans[at if is_term else pair, 0]
        end = len(letters) if at < 0 else spans[at if is_term else pair + 1, 1]
        keys[0], lengths[0], tried = (
            hashed(letters, start, end, CODE_SEED if at < 0 else TERM_SEED),
            end - start,
            1,
        )
        if at < 0 and end:  # and with its marks, as an id
            keys[1], lengths[1], tried = hashed(text, 0, len(text), CODE_SEED), end, 2
        if is_fuzzy := is_term and at < TERMS_WITH_TYPOS and count < MAX_MATCHES // 2:
            tried = fill_keys(letters, start, end, keys, lengths)
        for earlier in seen[:slot]:
            tried *= earlier != keys[0]
        for key in range(tried):
            prefetch_row(entries, buckets[np.int64(keys[key] >> shift)])
        first, best, frequency = count, MIN_LIKENESS, 0.0
        for key in range(tried):
            bucket = np.int64(keys[key] >> shift)
            for entry in range(buckets[bucket], buckets[bucket + 1]):
                if entries[entry, 0] == np.uint32(keys[key]) and count < MAX_MATCHES:
                    term, place = np.int64(entries[entry, 1]), first
                    like = _likeness(lengths[key], end - start, np.int64(facts[term, 1]) or lengths[key])
                    if like == 1 or (is_fuzzy and like > MIN_LIKENESS):
                        while place < count and terms[place] != term:
                            place += 1
                        likeness[place] = like if place == count else max(like, likeness[place])
                        terms[place], slots[place], count, best = (
                            term,
                            slot,
                            max(count, place + 1),
                            max(best, like),
                        )
        # A rare spelling of a common word must not weigh more than the word, nor a misspelled word much less.
        for match in range(first, count):
            frequency += (likeness[match] / best) ** 2 * _frequency(facts, terms[match])
        for match in range(first, count):
            rarity = _idf(max(frequency, _frequency(facts, terms[match])), labels)
            weights[match] = rarity * likeness[match] / best**0.7
        if tried:
            total += _idf(frequency, labels) if is_term and (count > first or spans[at, 2] == PART) else 0
            seen[slot], slot = keys[0], slot + 1
    return Matches(terms[:count], slots[:count], likeness[:count], weights[:count], total)


@compiled
def _summed(index: WordIndex, matches: Matches, sums: np.ndarray) -> np.ndarray:
    """Adds the matches' impacts to `sums`, by label, and returns the labels that it has touched."""
    facts, postings, terms, weights = index.terms, index.postings, matches.terms, matches.weights
    # Each term may read a share of the postings by its weight. What short lists leave over goes to the rest.
    rate = 0.0
    for _ in range(3):
        left, weight_left = MAX_POSTINGS, 1e-9
        for match in range(len(terms)):
            size, weight = _frequency(facts, terms[match]), weights[match] ** 2
            left, weight_left = (
                (left - size, weight_left) if size <= rate * weight else (left, weight_left + weight)
            )
        rate = max(rate, left / weight_left)
    touched, count = np.empty(MAX_POSTINGS + len(terms) + 1, np.uint32), 0
    for match in range(len(terms)):
        weight, start = weights[match], np.int64(facts[terms[match], 0])
        size = min(_frequency(facts, terms[match]), int(rate * weight**2), len(touched) - count - 1)
        for posting in postings[start : start + size]:
            label = np.uint64(posting >> IMPACT_BITS)
            touched[np.uint64(count)], count = label, count + (sums[label] == 0)
            sums[label] += weight * f32(posting & FULL_IMPACT)
    return touched[:count]


@compiled
def _pooled(
    touched: np.ndarray, sums: np.ndarray, listed: np.ndarray, passes: np.ndarray, deny: np.ndarray, most: int
) -> np.ndarray:
    """The `listed` labels, then the best of the others that were touched. It leaves `sums` all 0."""
    for ruled_out in (listed, deny):
        for label in ruled_out:
            sums[label] = 0
    values = padded(len(touched))
    for i in range(len(touched)):
        label = np.uint64(touched[i])
        values[i] = sums[label] if sums[label] > 0 and (not len(passes) or passes[label]) else NOTHING
        sums[label] = 0
    best = best_positions(values, most)
    pool = np.empty(len(listed) + len(best), np.int64)
    for i in range(len(pool)):
        pool[i] = listed[i] if i < len(listed) else touched[best[i - len(listed)]]
    return pool


@compiled
def _features(index: WordIndex, matches: Matches, pool: np.ndarray) -> np.ndarray:
    starts, label_terms, (terms, slots, likeness, weights, total) = (
        index.label_starts,
        index.label_terms,
        matches,
    )
    for label in pool:
        prefetch_row(label_terms, starts[label])
    mask = (1 << int(np.log2(16 * len(terms) + 16))) - 1
    table = np.zeros(mask + 1, np.int16)  # 1 + each match, by its term
    for match in range(len(terms)):
        place = terms[match] & mask
        while table[place]:
            place = (place + 1) & mask
        table[place] = match + 1
    # Of a label's terms like one of the input's, the best counts: [slot] has its row, BM25 and weight.
    features, counted = np.zeros((len(pool), 5), f32), np.zeros((slots[-1] + 1 if len(slots) else 0, 3), f32)
    highest = f32(1e-9)
    for row in range(len(pool)):
        first, end, last_slot, last_at = np.int64(starts[pool[row]]), np.int64(starts[pool[row] + 1]), -2, -2
        for at in range(first, end):
            term, top = np.int64(label_terms[at] >> IMPACT_BITS), f32(0)
            place = term & mask
            while table[place]:
                match, place = table[place] - 1, (place + 1) & mask
                if terms[match] != term:
                    continue
                slot, weight, impact = (
                    slots[match],
                    f32(weights[match] / total),
                    f32(label_terms[at] & FULL_IMPACT),
                )
                if not slot:
                    features[row, PIN] = max(features[row, PIN], impact)
                    continue
                for column, value in ((BM25, weight * impact), (COVERED, weight)):
                    before = counted[slot, column] * (counted[slot, 0] == row + 1)
                    features[row, column] += max(value - before, 0)
                    counted[slot, column] = max(value, before)
                counted[slot, 0] = row + 1
                features[row, PAIRS] += weight * (slot == last_slot + 1 and at == last_at + 1)
                if likeness[match] > top:
                    top, last_slot, last_at = likeness[match], slot, at
            features[row, LABEL_COVERED] += top / f32(end - first)
        highest = max(highest, features[row, BM25])
    for row in range(len(pool)):
        features[row, BM25] /= highest
    return features


@compiled
def _found(
    index: WordIndex,
    text: np.ndarray,
    sums: np.ndarray,
    listed: np.ndarray,
    passes: np.ndarray,
    deny: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    matches = _matches(index, text)
    pool = _pooled(_summed(index, matches, sums), sums, listed, passes, deny, most)
    return pool, _features(index, matches, pool)
