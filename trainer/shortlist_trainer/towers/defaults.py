"""Chooses an encoder when none is named."""

from contextlib import suppress

from shortlist_core.data.examples import Examples
from shortlist_core.errors import InputError
from shortlist_core.inputs import KINDS
from shortlist_core.system.progress import note

DEFAULT_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
SMALL_IMAGE_SIZE = 154
"""docs/benchmarks/accuracy.md has the measurements behind both."""

SAMPLE_IMAGES = 32
SAMPLE_ROWS = 2_000
FIRST_NON_LATIN_LETTER = "\u0250"
MAX_NON_LATIN_SHARE = 0.2
NAME_CHARACTERS = 30
"""Texts this short on average are names and keywords, where spelling says more than meaning."""
MANY_ROWS = 200_000
MANY_CHARACTERS = 50_000_000


def default_encoder(examples: Examples, finetune: bool = False, cascade: bool = False) -> str:
    """A pretrained text encoder is joined with n-grams. Training drops either one if it does not pay."""
    name = _single_encoder(examples, finetune or cascade)
    joins = name in (DEFAULT_TEXT_ENCODER, MULTILINGUAL_ENCODER) and not finetune
    return f"ngram+{name}" if joins else name


def _single_encoder(examples: Examples, pretrained: bool) -> str:
    if KINDS[examples.kind].vectorizer(examples.inputs):
        return "none"
    if examples.kind == "image":
        return DEFAULT_IMAGE_ENCODER
    if examples.kind == "history":
        return "history"
    if examples.kind == "record":
        return DEFAULT_TEXT_ENCODER if pretrained else "ngram"
    if examples.targets.multilabel and not pretrained:
        return "ngram"
    step = max(1, len(examples) // SAMPLE_ROWS)
    texts = [str(text)[:1000] for text in examples.inputs[::step]]
    length = sum(map(len, texts)) / len(texts)
    non_latin = sum(map(_is_non_latin, texts)) / len(texts)
    if non_latin > MAX_NON_LATIN_SHARE:
        choice = "ngram" if length < NAME_CHARACTERS or len(examples) > MANY_ROWS else MULTILINGUAL_ENCODER
        note(f"Encoder: {choice}, because {non_latin:.0%} of the texts are not in Latin script")
        return choice
    if len(examples) > MANY_ROWS and length < NAME_CHARACTERS:
        note("Encoder: ngram, because there are many rows and their texts are short")
        return "ngram"
    if len(examples) > MANY_ROWS or len(examples) * length > MANY_CHARACTERS:
        note("Embedding this much text is slow on a CPU; --encoder ngram is much faster")
    return DEFAULT_TEXT_ENCODER


def default_image_size(examples: Examples) -> int | None:
    """For the default encoder. Enlarging thumbnails to its own size doubles the time for a small gain."""
    from shortlist_core.inputs.pictures import picture_of

    for value in examples.inputs[:: max(1, len(examples) // SAMPLE_IMAGES)]:
        with suppress(InputError):  # it is named, with its place, when the rows are prepared
            if min(picture_of(value).size) > SMALL_IMAGE_SIZE:
                return None
    note(
        f"Image size: {SMALL_IMAGE_SIZE} pixels, because the images are no larger; --image-size sets another"
    )
    return SMALL_IMAGE_SIZE


def _is_non_latin(text: str) -> bool:
    letters = [letter for letter in text if letter.isalpha()]
    return 2 * sum(letter >= FIRST_NON_LATIN_LETTER for letter in letters) > len(letters)
