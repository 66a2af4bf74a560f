"""Cuts a text into terms, and gives each the keys under which like terms meet.

Two terms are alike if they share a key. A key is a term's start, or the term with one character left out.
That finds plurals, prefixes and typos in any language, without a stemmer.
"""

import numpy as np

from shortlist_core.inputs.ngrams import mixed
from shortlist_core.system.jit import compiled

BREAK, SPACE, LETTER, DIGIT, UNSPACED = range(5)
PART, WHOLE = range(2)
"""`dcd-771` has the parts `dcd` and `771`, and is `dcd771` as a whole."""
MIN_PREFIX, MAX_PREFIX = 3, 12
MIN_MISSPELLED, MAX_MISSPELLED = 4, 20
MAX_KEYS = MAX_PREFIX + MAX_MISSPELLED + 1
TERM_SEED, CODE_SEED = np.uint64(1 << 24), np.uint64(2 << 24)
"""Above all code points, with which they are mixed."""
_BREAKS = np.array([0x80, 0xC0, 0xD7, 0xD8, 0xF7, 0xF8, 0x2000, 0x2C00, 0x3000, 0x3040, 0x30FB, 0x30FC])
_UNSPACED = np.array([0xE00, 0xF00, 0x1000, 0x10A0, 0x1780, 0x1800, 0x3040, 0xA000, 0x20000, 0x32000])
"""Ranges of code points: punctuation and symbols; and Thai, Lao, Burmese, Khmer, Japanese and Chinese."""


@compiled
def kind_of(character: int) -> int:
    if character < 128:
        is_letter, is_digit = ord("a") <= character <= ord("z"), ord("0") <= character <= ord("9")
        return LETTER if is_letter else DIGIT if is_digit else SPACE if character == ord(" ") else BREAK
    if np.searchsorted(_BREAKS, character + 1) % 2:
        return BREAK
    return UNSPACED if np.searchsorted(_UNSPACED, character + 1) % 2 else LETTER


@compiled
def split(text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A folded text's letters and digits, and its terms as [terms, 3]: start, end, and `PART` or `WHOLE`.

    A script without spaces gives each character and each pair.
    """
    letters, spans = np.empty(len(text), np.uint32), np.empty((2 * len(text), 3), np.int64)
    size = count = part = word = parts = 0
    before = SPACE
    for at in range(len(text)):
        character, kind = text[at], kind_of(text[at])
        is_mark = character == ord(".") or character == ord(",") or character == ord("/")
        if is_mark and before == DIGIT and kind_of(text[at + 1]) == DIGIT:  # 1.5 and 1/2 are not 15 and 12
            character, kind = np.uint32(ord("/") if character == ord("/") else ord(".")), DIGIT
        if kind != before and before in (LETTER, DIGIT):
            spans[count, 0], spans[count, 1], spans[count, 2] = part, size, PART
            count, parts = count + 1, parts + 1
        if kind in (SPACE, UNSPACED):
            spans[count, 0], spans[count, 1], spans[count, 2] = word, size, WHOLE
            count, parts, word = count + (parts > 1), 0, size + (kind == UNSPACED)
        for start in range(size - (before == UNSPACED), size + 1 if kind == UNSPACED else 0):
            spans[count, 0], spans[count, 1], spans[count, 2] = start, size + 1, PART
            count += 1
        part = part if kind == before else size
        letters[size], size, before = character, size + (kind > SPACE), kind
    return letters[:size], spans[:count]


@compiled
def hashed(letters: np.ndarray, start: int, end: int, state: np.uint64) -> np.uint64:
    for at in range(start, end):
        state = mixed(state, letters[at])
    return state


@compiled
def has_digit(letters: np.ndarray, start: int, end: int) -> bool:
    for at in range(start, end):  # noqa: SIM110, which numba cannot compile
        if ord("0") <= letters[at] <= ord("9"):
            return True
    return False


@compiled
def fill_keys(letters: np.ndarray, start: int, end: int, keys: np.ndarray, lengths: np.ndarray) -> int:
    """Write a term's keys and their lengths, itself first, and return how many. Numbers have no typos."""
    size, count, state = end - start, 1, TERM_SEED
    keys[0], lengths[0] = hashed(letters, start, end, TERM_SEED), size
    misspells = MIN_MISSPELLED <= size <= MAX_MISSPELLED and not has_digit(letters, start, end)
    for length in range(min(size, MAX_MISSPELLED)):
        at = start + length
        if MIN_PREFIX <= length <= MAX_PREFIX and (length > MIN_PREFIX or kind_of(letters[start]) != DIGIT):
            keys[count], lengths[count], count = state, length, count + 1
        if misspells and (
            length == size - 1 > MAX_PREFIX or (at + 1 < end and letters[at] != letters[at + 1])
        ):
            keys[count], lengths[count], count = hashed(letters, at + 1, end, state), size - 1, count + 1
        state = mixed(state, letters[at])
    return count
