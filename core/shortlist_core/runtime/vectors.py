"""A model's own vectors: those of inputs, and the labels' weights, which score them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.compiled import Layer, load_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import ENCODER_GRAPH, LABEL_VECTORS
from shortlist_core.inputs.base import Feeds
from shortlist_core.runtime.gpu.engine import open_encoder_graph
from shortlist_core.runtime.onnx import Hardware

LABELS_AT_A_TIME = 1 << 15


class Vectors:
    """What the engine does not hold is read on first use, from files that must still be this model's."""

    def __init__(self, files: ModelFiles, hardware: Hardware, engine: object, catalog: Catalog) -> None:
        self._files, self._hardware, self._engine, self._catalog = files, hardware, engine, catalog

    @cached_property
    def encode(self) -> Callable[[Feeds], Sequence[Any]]:
        if encode := getattr(self._engine, "encode", None):
            return encode
        self._stored(ENCODER_GRAPH)
        return open_encoder_graph(self._files, self._hardware)

    def nearest(self, label: object, k: int) -> list[tuple[str, float]]:
        catalog, (weights, lengths, ids) = self._catalog, self._labels
        if not isinstance(label, str) or label not in catalog.ids:
            raise InputError(f"{label!r:.200} is not a label of this model")
        if not catalog.active[label_id := catalog.ids[label]]:
            raise InputError(f"the label {label!r:.200} is retired, and has no vector")
        position = int(np.argmax(ids == label_id))
        direction = weights[position].astype(np.float32) / lengths[position]
        cosines = np.concatenate([part @ direction for part in _slices(weights)]) / lengths
        cosines[position] = -np.inf
        best = np.argpartition(-cosines, k := min(k, len(ids) - 1))[:k]
        best = best[np.lexsort((ids[best], -cosines[best]))]
        return [(catalog.names[ids[at]], min(1.0, float(cosines[at]))) for at in best]

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, each row at any scale; their lengths; and their ids."""
        files = self._files
        if "compiled" in files.manifest.engines:
            weights = (getattr(self._engine, "labels", None) or load_arrays(Layer, files)).weights
        else:
            weights = files.array(self._stored(LABEL_VECTORS))
        lengths = np.concatenate([np.linalg.norm(part, axis=1) for part in _slices(weights)])
        ids = files.label_ids()
        return weights, np.maximum(lengths, 1e-12), np.arange(len(weights)) if ids is None else ids

    def _stored(self, name: str) -> str:
        if name not in self._files.manifest.files:
            raise ModelError(f"{self._files.folder} has no {name}; run `shortlist export` on it once")
        return name


def _slices(weights: np.ndarray) -> Any:
    starts = range(0, len(weights), LABELS_AT_A_TIME)
    return (weights[start : start + LABELS_AT_A_TIME].astype(np.float32) for start in starts)
