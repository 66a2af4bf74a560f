"""The label trees that the decoding benchmarks share, each with rows as its decoders read them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.datasets import taxa
from benchmarks.harness.decoders import Decoder
from benchmarks.harness.models import TEST_ROWS, sample, split_file, trained
from benchmarks.harness.timing import batches_of
from shortlist_core.format.manifest import Manifest
from shortlist_core.request.batch import Query, query_feeds
from shortlist_trainer.heads import TreeHead
from shortlist_trainer.model import TrainedModel

K = 5
TIMED_SCORES = 50_000_000
"""Rows × labels in one turn of flat scoring."""

Search = Callable[[np.ndarray], Any]
"""From values [rows, width] to a tuple that starts with ids [rows, k]."""


class Rows(NamedTuple):
    inputs: list[Any]
    values: np.ndarray  # [rows, width], the trunk's output
    labels: np.ndarray  # [rows]

    def hits(self, search: Search) -> tuple[float, float]:
        """Top-1 and top-5 accuracy."""
        parts = np.array_split(self.values, max(1, len(self.values) // 32))
        hits = np.concatenate([search(part)[0] for part in parts]) == self.labels[:, None]
        return float(hits[:, 0].mean()), float(hits.any(1).mean())


@dataclass
class TreeCase:
    name: str
    flags: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.name}, binary tree" if "--arity" in self.flags else self.name

    @cached_property
    def training(self) -> tuple[Path, dict[str, float]]:
        catalog = ("--catalog", str(split_file(None, self.name, "labels"))) if self.name == taxa.NAME else ()
        folder, cost = trained(None, self.name, "--encoder", "ngram", *catalog, *self.flags)
        if (export := Manifest.read(folder).export).precision != "int8":
            raise SystemExit(f"the searches are timed in int8, but {folder} is not: {export.reason}")
        return folder, cost

    @property
    def folder(self) -> Path:
        return self.training[0]

    @cached_property
    def model(self) -> TrainedModel:
        return TrainedModel.load(self.folder)

    @property
    def head(self) -> TreeHead:
        assert isinstance(self.model.head, TreeHead)
        return self.model.head

    @cached_property
    def test(self) -> Rows:
        return self._half(0)

    @cached_property
    def validation(self) -> Rows:
        """Not the rows that training held out: its last pass has learned those."""
        return self._half(1)

    def _half(self, first: int) -> Rows:
        inputs, values, labels = self.rows_of("test", 2 * TEST_ROWS)
        return Rows(inputs[first::2], values[first::2].copy(), labels[first::2])

    def rows_of(self, split: str, most: int | None = None) -> Rows:
        rows, ids = (
            sample(None, self.name, most, split),
            {name: i for i, name in enumerate(self.model.catalog.names)},
        )
        return self._embedded(list(rows.inputs), np.array([ids[label] for label in rows.labels]))

    @property
    def timed_rows(self) -> int:
        return max(64, min(512, TIMED_SCORES // self.head.label_count // 32 * 32))

    def timed_batches(self, size: int) -> list[np.ndarray]:
        return batches_of(self.test.values[: self.timed_rows], size)

    @torch.no_grad()
    def _embedded(self, inputs: list[Any], labels: np.ndarray) -> Rows:
        encoder = self.model.encoder
        features = encoder.embed([encoder.prepare(value) for value in inputs])
        return Rows(inputs, self.head.trunk(features).numpy(), labels)


_CASES: dict[str, tuple[Any, ...]] = {
    "binary": ("geonames_1k", ("--arity", "2")),
    "1k": ("geonames_1k", ("--head", "tree")),
    "10k": ("geonames_10k",),
    "100k": ("geonames_100k",),
    "1m": (taxa.NAME,),
}


def tree_case(key: str) -> TreeCase:
    return TreeCase(*_CASES[key])


def at_epsilon(decoder: Decoder, epsilon: float) -> Search:
    feeds: dict[int, dict[str, np.ndarray]] = {}

    def search(values: np.ndarray) -> Any:
        if (rows := len(values)) not in feeds:
            feeds[rows] = query_feeds([Query(K, epsilon)] * rows)
        return decoder(values, feeds[rows])

    return search
