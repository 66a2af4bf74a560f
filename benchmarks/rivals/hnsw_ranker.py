"""A model's own encoder in front of a FAISS HNSW index, as a `Ranker` and as a worker for Triton."""

import json
import os
import sys
from typing import Any

import numpy as np

from benchmarks.harness.environments import packages_of
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.backend import worker
from shortlist_serving.backend.batches import ServedModel
from shortlist_serving.backend.measurements import ServedRanker

K = 5
VARIABLE = "HNSW_INDEX"
"""For the worker: the index's file and its setting, as a JSON list."""
SERVE = """
import shortlist.cli, shortlist_serving.backend.settings as settings
settings.WORKER = "benchmarks.rivals.hnsw_ranker"
shortlist.cli.main()
"""


def searching(ranker: Ranker, path: str, setting: str) -> Ranker:
    """The ranker, with the index in place of its tree. It is spared the softmax."""
    sys.path.append(str(packages_of("faiss")))
    import faiss

    faiss.omp_set_num_threads(1)
    faiss.ParameterSpace().set_index_parameters(index := faiss.read_index(path), setting)

    def decode(values: np.ndarray, feeds: Any) -> Any:
        scores, ids = index.search(values, K)
        return ids, scores, np.zeros((len(ids), 1), bool), None

    ranker._engine._decode = decode  # type: ignore[attr-defined]
    return ranker


class HnswRanker(ServedRanker):
    def warm_up(self) -> None:
        super().warm_up()
        searching(self, *json.loads(os.environ[VARIABLE]))


class HnswModel(ServedModel):
    ranker_class = HnswRanker


if __name__ == "__main__":
    worker.main(HnswModel)
