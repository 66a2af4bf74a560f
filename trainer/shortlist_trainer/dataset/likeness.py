"""How alike labels are by their texts and attributes, which is all there is to one without examples."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.catalog import Catalog
from shortlist_core.inputs.text import folded

NEIGHBOURS = 10
MIN_TWIN_LIKENESS = 0.2
NUMBER_BUCKETS = 10
MAX_WORDS = 64
WORD = re.compile(r"[^\W\d_]{3}")


def name_as_text(name: str) -> str:
    """card_arrival and cardArrival as words, and "A06 Amebiasis" without its code."""
    words = re.sub(r"[_:/|>]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split()
    plain = " ".join(word for word in words if not re.search(r"\d", word) or WORD.search(word))
    return plain if WORD.search(plain) else " ".join(words) or "?"


def text_of(catalog: Catalog, label: int) -> str:
    return catalog.texts.get(name := catalog.names[label]) or name_as_text(name)


def tf_idf(bags: Sequence[Sequence[Any]], min_rows: int = 1) -> csr_array:
    ids: dict[Any, int] = {}
    rows = [[ids.setdefault(key, len(ids)) for key in dict.fromkeys(bag)] for bag in bags]
    columns = np.array([column for row in rows for column in row], np.int64)
    counts = np.bincount(columns, minlength=len(ids))
    idf = np.log((1 + len(rows)) / counts).astype(np.float32)
    matrix = csr_array((idf[columns], columns, np.cumsum([0, *map(len, rows)])), (len(rows), len(ids)))
    return unit_rows(matrix[:, np.flatnonzero(counts >= min_rows)])


def unit_rows(matrix: csr_array) -> csr_array:
    return csr_array(matrix.multiply(1 / np.maximum(np.sqrt(matrix.power(2).sum(1)), 1e-12)[:, None]))


def label_features(catalog: Catalog) -> csr_array:
    """[labels, features]: TF-IDF of the words and attribute values that labels share."""
    bags: list[list[Any]] = [
        re.findall(r"\w+", folded(catalog.texts.get(name, "")))[:MAX_WORDS] for name in catalog.names
    ]
    for name, (kind, values) in catalog.attributes.items():
        known = [value for value in values if value is not None]
        edges = (
            np.quantile(known, np.linspace(0, 1, NUMBER_BUCKETS + 1))
            if kind in ("number", "date") and known
            else []
        )
        for bag, value in zip(bags, values, strict=True):
            if value is not None:
                members = (
                    value if kind == "list" else [np.searchsorted(edges, value) if len(edges) else value]
                )
                bag += [(name, member) for member in members]
    return tf_idf(bags, min_rows=2)


def _nearest(catalog: Catalog, new: np.ndarray, old: np.ndarray, count: int) -> tuple[Tensor, Tensor]:
    """[new, count]: the cosines with the `old` labels that are most alike, and their places among those."""
    named = {catalog.names[label]: text_of(catalog, label) for label in (*new.tolist(), *old.tolist())}
    features = label_features(replace(catalog, texts=named))
    sources, slices = csr_array(features[old].T), np.array_split(new, 1 + len(new) * len(old) // (1 << 24))
    parts = (
        torch.from_numpy((features[some] @ sources).toarray()).float().topk(min(count, len(old)))
        for some in slices
    )
    likeness, nearest = (torch.cat(part) for part in zip(*parts, strict=True))
    return likeness, nearest


def twins_of(catalog: Catalog, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """For each `new` label, the place of the `old` one that is most like it, or -1 if none is like it."""
    likeness, nearest = _nearest(catalog, new, old, 1)
    return torch.where(likeness >= MIN_TWIN_LIKENESS, nearest, -1)[:, 0].numpy()


def borrowed(
    catalog: Catalog, new: np.ndarray, old: np.ndarray, weights: Tensor, biases: Tensor, items: bool = False
) -> tuple[Tensor, Tensor]:
    """Weights and biases for the `new` labels, from those of the `old` ones that are most alike.

    A mean of `items` would never reach a list, so each follows its twin. Its followers share its score.
    """
    likeness, nearest = _nearest(catalog, new, old, 1 if items else NEIGHBOURS)
    shares = functional.normalize((likeness * (likeness >= MIN_TWIN_LIKENESS * items)) ** 2, p=1)
    blended = functional.embedding_bag(nearest, weights, mode="sum", per_sample_weights=shares)
    crowding = (0.1 + nearest[:, 0].bincount()[nearest[:, 0]]).log() * items
    # One that is like no other label gets no direction, and the lowest bias.
    return blended, ((shares * biases[nearest]).sum(1) - crowding).where(shares[:, 0] > 0, biases.min())
