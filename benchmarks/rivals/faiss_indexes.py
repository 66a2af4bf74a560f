"""FAISS indexes of the labels' weights, searched by inner product on one thread."""

from pathlib import Path
from typing import Any

import faiss
import numpy as np

from benchmarks.harness.timing import batches_of, timed_calls

K = 5
CONSTRUCTION_EFFORT = 100


class Indexes:
    def __init__(self, folder: str) -> None:
        """The folder holds weights.npy and the queries, and keeps the indexes."""
        faiss.omp_set_num_threads(1)
        self._folder, self._built = Path(folder), dict[str, Any]()

    def best(self, kind: str, setting: str, queries: str) -> list[list[int]]:
        return self._index(kind, setting).search(np.load(self._folder / queries), K)[1].tolist()

    def time(self, kind: str, setting: str, queries: str, rows: int, batch: int) -> list[float]:
        index, batches = self._index(kind, setting), batches_of(np.load(self._folder / queries)[:rows], batch)
        return timed_calls(lambda some: index.search(some, K), batches)

    def _index(self, kind: str, setting: str) -> Any:
        if kind not in self._built:
            if not (path := self._folder / f"{kind}.index").exists():
                faiss.write_index(self._new_index(kind), str(partial := path.with_suffix(".partial")))
                partial.rename(path)
            self._built[kind] = faiss.read_index(str(path))
        faiss.ParameterSpace().set_index_parameters(self._built[kind], setting)
        return self._built[kind]

    def _new_index(self, kind: str) -> Any:
        weights = np.load(self._folder / "weights.npy")
        index = faiss.index_factory(weights.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
        if hasattr(index, "hnsw"):
            index.hnsw.efConstruction = CONSTRUCTION_EFFORT
        index.train(weights)
        index.add(weights)
        return index
