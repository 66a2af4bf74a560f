"""Which source suits a model, and how a stored one is opened."""

from collections.abc import Sequence
from typing import Any

from shortlist_core.data.catalog import Catalog
from shortlist_core.format.compiled import Successors, WordIndex, load_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import LABEL_COUNTS, RERANK_FOLDER
from shortlist_core.inputs.histories import HistoryPreprocessor
from shortlist_core.rerank.blending import Blender, Source
from shortlist_core.rerank.history import Repeats
from shortlist_core.rerank.word_index import indexed
from shortlist_core.rerank.words import Words


def words_for(kind: str, fields: Sequence[dict[str, Any]] | None, catalog: Catalog) -> Source | None:
    """Where both the inputs and the labels have texts."""
    has_text = kind == "text" or any(field["type"] == "text" for field in fields or ())
    return Words(indexed(catalog), fields) if has_text and catalog.texts else None


def has_source(files: ModelFiles) -> bool:
    return any(name.startswith(f"{RERANK_FOLDER}/") for name in files.manifest.files)


def stored_source(files: ModelFiles, catalog: Catalog) -> Source:
    settings = files.manifest.preprocessing
    if files.manifest.input != "history":
        return Words(load_arrays(WordIndex, files), settings.fields)
    return Repeats(
        load_arrays(Successors, files), HistoryPreprocessor(settings, catalog), files.array(LABEL_COUNTS)
    )


def open_blender(files: ModelFiles, catalog: Catalog) -> Blender:
    stage, multilabel = files.manifest.second_stage, bool(files.manifest.head.multilabel)
    return Blender(stored_source(files, catalog), stage, files.has_examples(), catalog.active, multilabel)
