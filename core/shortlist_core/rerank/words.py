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
from shortlist_core.rerank.blending import ALL_PASS
from shortlist_core.rerank.terms import CODE_SEED, MAX_KEYS, PART, TERM_SEED, fill_keys, hashed, split
from shortlist_core.rerank.word_index import FULL_IMPACT, IMPACT_BITS
from shortlist_core.runtime.compiled.intrinsics import prefetch_row
from shortlist_core.runtime.compiled.selection import NOTHING, best_positions, padded
from shortlist_core.system.jit import bound, compiled

MAX_POSTINGS = 20_000
"""Read for one input. Of a common term, those with the highest impact."""
MAX_MATCHES = 1_024
TERMS_WITH_TYPOS = 24
F = 8


P = np.array([2.0, 0.7, 0.9, 0.25, 4, 0.0, 0.7])


class Words:
    name = "words"
    features = ("bm25", "equal", "covered", "pairs", "label_covered", "share", "raw")
    fixed_weights: ClassVar = {"first_stage": 0.4, "bm25": 12.0}
    bounds, serves_new_labels, baselines = (0, None), True, ("BM25",)

    def __init__(self, index: WordIndex, fields: Sequence[dict[str, Any]] | None) -> None:
        """With `fields`, the inputs are records."""
        self.arrays, self._find, self._scratch = index, bound(_found, index), threading.local()
        self._text = Schema(fields).text if fields else checked_text

    def find(
        self, value: Any, row: Any, listed: np.ndarray, passes: np.ndarray, deny: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if (sums := getattr(self._scratch, "sums", None)) is None:
            sums = self._scratch.sums = np.zeros(len(self.arrays.label_starts), np.float32)
        return self._find(code_points(folded(self._text(value))), sums, listed, passes, deny, most, P)

    def baseline(self, title: str, value: Any, k: int) -> np.ndarray:
        pool, features = self.find(value, None, NO_IDS, ALL_PASS, NO_IDS, 10 * k)
        return pool[np.lexsort((-features[:, 1], -features[:, 0]))[:k]]


class Matches(NamedTuple):
    """The catalog's terms that are like the input's."""

    terms: np.ndarray
    slots: np.ndarray  # which of the input's terms each is like
    likeness: np.ndarray  # 1 if they are equal
    weights: np.ndarray  # the likeness times the inverse document frequency
    total: np.float32  # the weight of all the input's terms


@compiled
def _idf(frequency: float, labels: int) -> float:
    return np.log(1 + (max(labels - frequency, 0) + 0.5) / (frequency + 0.5))


@compiled
def _matches(index: WordIndex, text: np.ndarray, P) -> Matches:
    buckets, entries, facts, labels = index.buckets, index.entries, index.terms, len(index.label_starts) - 1
    letters, spans = split(text)
    terms, slots = np.empty(MAX_MATCHES, np.int64), np.empty(MAX_MATCHES, np.int64)
    likeness, weights = np.empty(MAX_MATCHES, np.float32), np.empty(MAX_MATCHES, np.float32)
    keys, lengths, seen = (
        np.empty(MAX_KEYS, np.uint64),
        np.empty(MAX_KEYS, np.int64),
        np.empty(2 * len(spans) + 1, np.uint64),
    )
    count, slot, total, shift = 0, 0, 0.0, np.uint64(64 - round(np.log2(len(buckets) - 1)))
    # The whole input as a code; its terms; and then each two neighbours as one word.
    for at in range(-1, 2 * len(spans) - 1):
        if at < 0 or at >= len(spans):
            start, end = (
                (0, len(letters)) if at < 0 else (spans[at - len(spans), 0], spans[at - len(spans) + 1, 1])
            )
            keys[0], lengths[0], tried = (
                hashed(letters, start, end, CODE_SEED if at < 0 else TERM_SEED),
                end - start,
                1,
            )
        else:
            start, end = spans[at, 0], spans[at, 1]
            tried = fill_keys(letters, start, end, keys, lengths)
            tried = tried if at < TERMS_WITH_TYPOS and count < MAX_MATCHES // 2 else 1
        if (seen[:slot] == keys[0]).any():
            continue
        first, seen[slot], is_own = count, keys[0], 0 <= at < len(spans)
        for key in range(tried):
            bucket = np.int64(keys[key] >> shift)
            for entry in range(buckets[bucket], buckets[bucket + 1]):
                if entries[entry, 0] == np.uint32(keys[key]) and count < MAX_MATCHES:
                    term, shared = entries[entry, 1], lengths[key]
                    size = facts[term, 1] or shared
                    like = (shared / (end - start)) ** P[0] * (shared / size) ** (
                        P[1] if key or at == len(spans) - 1 else P[6]
                    )
                    like *= 1 if shared == size == end - start else P[2]
                    if like == 1 or (like > P[3] and is_own and at < TERMS_WITH_TYPOS):
                        place = first
                        while place < count and terms[place] != term:
                            place += 1
                        likeness[place] = like if place == count else max(like, likeness[place])
                        terms[place], slots[place], count = term, slot, max(count, place + 1)
        # A rare spelling of a common word must not weigh more than the word.
        best = likeness[first:count].max() if count > first else np.float32(1)
        frequency = 0.0
        for match in range(first, count):
            frequency += (likeness[match] / best) ** P[4] * (
                facts[terms[match] + 1, 0] - facts[terms[match], 0]
            )
        for match in range(first, count):
            own = facts[terms[match] + 1, 0] - facts[terms[match], 0]
            weights[match] = likeness[match] / best ** P[5] * _idf(max(frequency, own), labels)
        total += _idf(frequency, labels) * (is_own and (count > first or spans[at, 2] == PART))
        slot += 1
    return Matches(
        terms[:count], slots[:count], likeness[:count], weights[:count], np.float32(max(total, 1e-6))
    )


@compiled
def _pooled(
    index: WordIndex,
    matches: Matches,
    sums: np.ndarray,
    listed: np.ndarray,
    passes: np.ndarray,
    deny: np.ndarray,
    most: int,
) -> np.ndarray:
    """The `listed` labels, then the others among the best matches. `sums` is all 0, before and after."""
    facts, postings, terms = index.terms, index.postings, matches.terms
    sizes = np.empty(len(terms), np.int64)
    for match in range(len(terms)):
        sizes[match] = facts[terms[match] + 1, 0] - facts[terms[match], 0]
    touched, count = np.empty(min(sizes.sum(), MAX_POSTINGS) + 1, np.uint32), 0
    left, weight_left = MAX_POSTINGS, (matches.weights**2).sum()
    # Each term may read its share of what is left, so those that need less than theirs go first.
    for match in np.argsort(sizes / matches.weights**2):
        weight, start = matches.weights[match], facts[terms[match], 0]
        size = min(sizes[match], int(left * min(1, weight**2 / max(weight_left, 1e-9))))
        left, weight_left = left - size, weight_left - weight**2
        for posting in postings[start : start + size]:
            label = np.uint64(posting >> IMPACT_BITS)
            touched[np.uint64(count)], count = label, count + (sums[label] == 0)
            sums[label] += weight * np.float32(posting & FULL_IMPACT)
    for label in deny:
        sums[label] = 0
    values = padded(count)
    for i in range(count):
        label = np.uint64(touched[i])
        values[i] = sums[label] if sums[label] > 0 and (not len(passes) or passes[label]) else NOTHING
        sums[label] = 0
    best = touched[best_positions(values, most)]
    pool, count = np.empty(len(listed) + len(best), np.int64), len(listed)
    pool[:count], sums[listed] = listed, 1
    for label in best:
        if not sums[label]:
            pool[count], count = label, count + 1
    sums[listed] = 0
    return pool[:count]


@compiled
def _features(index: WordIndex, matches: Matches, pool: np.ndarray) -> np.ndarray:
    starts, label_terms, terms = index.label_starts, index.label_terms, matches.terms
    mask = (1 << int(np.log2(16 * len(terms) + 16))) - 1
    table = np.full(mask + 1, -1, np.int16)  # of the matches, by their terms
    for match in range(len(terms)):
        place = terms[match] & mask
        while table[place] >= 0:
            place = (place + 1) & mask
        table[place] = match
    for label in pool:
        prefetch_row(label_terms, starts[label])
    features, best = (
        np.zeros((len(pool), F), np.float32),
        np.empty(matches.slots.max() + 1 if len(terms) else 0, np.float32),
    )
    cover = best.copy()
    for row, label in enumerate(pool):
        last_slot = last_at = -2
        best[:] = 0
        cover[:] = 0
        for at in range(np.int64(starts[label]), np.int64(starts[label + 1])):
            term, impact = label_terms[at] >> IMPACT_BITS, (label_terms[at] & FULL_IMPACT) / FULL_IMPACT
            place, top = np.int64(term) & mask, np.float32(0)
            while table[place] >= 0:
                match, place = table[place], (place + 1) & mask
                if terms[match] == term:
                    slot, weight = matches.slots[match], matches.weights[match] / matches.total
                    if not slot:
                        features[row, 0] = impact
                        continue
                    best[slot], cover[slot] = max(best[slot], weight * impact), max(cover[slot], weight)
                    features[row, 2] += weight * impact * (matches.likeness[match] == 1)
                    features[row, 4] += weight * (slot == last_slot + 1 and at == last_at + 1)
                    if matches.likeness[match] > top:
                        top, last_slot, last_at = matches.likeness[match], slot, at
            features[row, 5] += top / (starts[label + 1] - starts[label])
        features[row, 1], features[row, 3] = best.sum(), cover.sum()
    features[:, 6] = features[:, 1] / max(features[:, 1].max() if len(pool) else 0, 1e-9)
    features[:, 7] = features[:, 1] * matches.total / 10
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
    P,
):
    matches = _matches(index, text, P)
    pool = _pooled(index, matches, sums, listed, passes, deny, most)
    return pool, _features(index, matches, pool)
