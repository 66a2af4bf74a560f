"""Reduces a text to what the n-gram encoder reads of it."""

import re
import unicodedata

MAX_CHARACTERS = 2_048

_ACCENTS = re.compile("[\u0300-\u036f]")


def folded(text: str) -> str:
    """Without case or accents, and with one space around each word."""
    text = text.strip()[:MAX_CHARACTERS]
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))[:MAX_CHARACTERS]
    return f" {' '.join(text.casefold().split())} "
