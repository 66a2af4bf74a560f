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


def borrowed(
    catalog: Catalog, new: np.ndarray, old: np.ndarray, weights: Tensor, biases: Tensor
) -> tuple[Tensor, Tensor]:
    """Weights and biases for the `new` labels, from those of the `old` ones that are most alike."""
    named = {catalog.names[label]: text_of(catalog, label) for label in (*new.tolist(), *old.tolist())}
    features, parts = label_features(replace(catalog, texts=named)), []
    sources = csr_array(features[old].T)
    for some in np.array_split(new, 1 + len(new) * len(old) // (1 << 24)):
        likeness, nearest = (
            torch.from_numpy((features[some] @ sources).toarray()).float().topk(min(NEIGHBOURS, len(old)))
        )
        parts.append((functional.normalize(likeness**2, p=1), nearest))
    shares, nearest = (torch.cat(part) for part in zip(*parts, strict=True))
    blended = functional.embedding_bag(nearest, weights, mode="sum", per_sample_weights=shares)
    # One that is like no other label gets no direction, and the lowest bias.
    return blended, (shares * biases[nearest]).sum(1).where(shares[:, 0] > 0, biases.min())
