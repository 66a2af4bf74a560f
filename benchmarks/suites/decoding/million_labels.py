"""A million real labels: what training and loading cost, and the search beside flat scoring and FAISS."""

import sys
import time

from benchmarks.harness.models import Rows
from benchmarks.harness.publishing import pair, publish_table
from benchmarks.harness.tree_cases import tree_case
from benchmarks.rivals.rival_models import hits
from benchmarks.rivals.worker import Worker
from benchmarks.suites.decoding.faiss_search import HNSW, compare
from shortlist_core.format.manifest import Manifest


def main() -> None:
    case = tree_case("1m")
    (folder, cost), test = case.training, Rows.read(None, case.name)
    with Worker(sys.executable, "benchmarks.rivals.text_tools:Ours", str(folder)) as worker:
        started = time.perf_counter()
        worker.call("load")
        loading, accuracy = time.perf_counter() - started, hits(worker, test).mean(0).cumsum()[[0, 4]]
        peak = worker.peak_gigabytes()
    size = sum((folder / name).stat().st_size for name in Manifest.read(folder).runtime_files)
    row = {
        "Top-1 / top-5 %": pair(accuracy),
        "Training, CPU s": f"{cost['cpu_seconds']:,.0f}",
        "Its peak GB": f"{cost['gigabytes']:.1f}",
        "GB on disk, to rank": f"{size / 1e9:.1f}",
        "Load, s": f"{loading:.1f}",
        "Peak GB, ranking": f"{peak:.1f}",
    }
    publish_table("million-labels", [row])
    compare(case, "faiss-million", HNSW, loss=None)


if __name__ == "__main__":
    main()
