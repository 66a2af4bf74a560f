"""Builds the inverted index of a catalog's words."""

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.format.compiled import WordIndex, read_only
from shortlist_core.inputs.ngrams import code_points
from shortlist_core.inputs.text import folded
from shortlist_core.rerank.terms import (
    CODE_SEED,
    MAX_KEYS,
    TERM_SEED,
    WHOLE,
    fill_keys,
    has_digit,
    hashed,
    split,
)
from shortlist_core.system.jit import compiled

K1, B = 0.9, 0.6
"""BM25's saturation, and how much it allows for a text's length."""
MAX_TEXT_CHARACTERS, MAX_VALUE_CHARACTERS = 20_000, 200
IMPACT_BITS = 8
FULL_IMPACT = (1 << IMPACT_BITS) - 1
MAX_TERMS_PER_KEY = 12
MIN_CODE, MAX_LABELS_PER_CODE = 4, 8
"""A model number has a digit and so many characters. One that more labels have is a size or a series."""
TERM, CODE, BARE_ID, PLAIN_ID, WHOLE_ID = range(5)
PINS = np.array([0, 0.5, 0.7, 0.85, 1])
"""By kind. `C++` is a whole id, and `C` without its marks a bare one, which yields to the plain id `C`."""


def indexed(catalog: Catalog) -> WordIndex:
    """Each active label's text, categories and id."""
    values = [values for kind, values in catalog.attributes.values() if kind in ("category", "list")]
    texts: list[str] = []
    for label, name in enumerate(catalog.names):
        cells = (column[label] for column in values if column[label])
        categories = (" ".join(cell) if isinstance(cell, list) else cell for cell in cells)
        text = catalog.texts.get(name, "")[:MAX_TEXT_CHARACTERS]
        described = " ".join([text, *(value[:MAX_VALUE_CHARACTERS] for value in categories)])
        texts += (
            (" ", " ")
            if name in catalog.retired
            else (folded(described, 2 * MAX_TEXT_CHARACTERS), folded(name))
        )
    ends = np.cumsum([0, *map(len, texts)])
    letters, hashes, found = _occurrences(code_points("".join(texts)), ends)
    labels, starts, sizes, kinds = found.T
    term_hashes, firsts, terms = np.unique(hashes, return_index=True, return_inverse=True)

    # One posting for each label and term, in the order of the texts.
    _, places, counts = np.unique(labels.astype(np.int64) * len(firsts) + terms, True, False, True)
    places, counts = np.sort(places), counts[places.argsort()]
    lengths = np.bincount(labels, kinds == TERM, len(catalog))
    labels, terms, kinds = labels[places], terms[places], kinds[places]
    damping = K1 * (1 - B + B * lengths[labels] / max(1, lengths[catalog.active].mean()))
    impacts = np.where(kinds == TERM, counts / (counts + damping), PINS[kinds])
    kept = (kinds != CODE) | (np.bincount(terms)[terms] <= MAX_LABELS_PER_CODE)
    labels, terms, impacts = labels[kept], terms[kept], np.ceil(FULL_IMPACT * impacts[kept]).astype(np.int64)
    frequencies = np.bincount(terms, minlength=len(firsts))
    sizes = np.where(found[firsts, 3] == TERM, sizes[firsts], 0)
    parts = (
        np.stack([np.append(0, frequencies.cumsum()), np.append(sizes, 0)], 1),
        (labels.astype(np.int64) << IMPACT_BITS | impacts)[
            np.argsort(terms << IMPACT_BITS | FULL_IMPACT - impacts, kind="stable")
        ],
        np.append(0, np.bincount(labels, minlength=len(catalog)).cumsum()),
        terms << IMPACT_BITS | impacts,
    )
    table = _key_table(frequencies, *_keys(letters, starts[firsts], sizes, term_hashes))
    return WordIndex(*(read_only(part.astype(np.uint32)) for part in (*table, *parts)))


def _key_table(
    frequencies: np.ndarray, keys: np.ndarray, owners: np.ndarray, is_whole: np.ndarray
) -> tuple[np.ndarray, ...]:
    order = np.lexsort((-frequencies[owners], ~is_whole, keys))
    keys, owners = keys[order], owners[order]
    kept = np.arange(len(keys)) - np.searchsorted(keys, keys) < MAX_TERMS_PER_KEY
    keys, owners, bits = keys[kept], owners[kept], max(1, len(keys).bit_length() - 2)
    sizes = np.bincount((keys >> np.uint64(64 - bits)).astype(np.int64), minlength=1 << bits)
    return np.append(0, sizes.cumsum()), np.stack([keys.astype(np.uint32), owners.astype(np.uint32)], 1)


@compiled
def _occurrences(text: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each label's text and then its id: all letters; each term's hash, label, start, size and kind."""
    every, size = np.empty(len(text), np.uint32), 0
    hashes, found = [TERM_SEED][:0], [(0, 0, 0, 0)][:0]
    for place in range(len(ends) - 1):
        place = place ^ 1  # an id first, so that it wins over the same code in the text
        own = text[ends[place] : ends[place + 1]]
        letters, spans = split(own)
        is_plain = len(own) <= len(letters) + 2  # the spaces around it
        if place % 2 and len(letters):
            hashes.append(hashed(letters, 0, len(letters), CODE_SEED))
            found.append((place // 2, size, len(letters), PLAIN_ID if is_plain else BARE_ID))
        if place % 2 and len(letters) and not is_plain:
            hashes.append(hashed(own, 0, len(own), CODE_SEED))
            found.append((place // 2, size, 0, WHOLE_ID))
        for start, end, form in spans:
            hashes.append(hashed(letters, start, end, TERM_SEED))
            found.append((place // 2, size + start, end - start, TERM))
            if end - start >= MIN_CODE + (form != WHOLE) and has_digit(letters, start, end):
                hashes.append(hashed(letters, start, end, CODE_SEED))
                found.append((place // 2, size + start, end - start, CODE))
        every[size : size + len(letters)] = letters
        size += len(letters)
    return every, np.array(hashes), np.array(found, np.int32).reshape(-1, 4)


@compiled
def _keys(
    letters: np.ndarray, starts: np.ndarray, sizes: np.ndarray, hashes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Every term's keys, the term of each, and whether it is the whole term."""
    room = np.minimum(2 * sizes + 1, MAX_KEYS).sum()
    keys, owners, is_whole = np.empty(room, np.uint64), np.empty(room, np.int64), np.zeros(room, np.bool_)
    lengths, count = np.empty(MAX_KEYS, np.int64), 0
    for term in range(len(starts)):
        added = fill_keys(letters, starts[term], starts[term] + sizes[term], keys[count:], lengths)
        keys[count], is_whole[count], owners[count : count + added] = hashes[term], True, term
        count += added
    return keys[:count], owners[:count], is_whole[:count]
