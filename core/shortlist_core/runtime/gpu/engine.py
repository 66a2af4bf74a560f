"""Sends each row to the graph that suits it, in batches whose tensors stay within the device's limit."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import (
    ENCODER_GRAPH,
    FAMILIAR_GRAPHS,
    FLAT_GRAPH,
    GPU_FEEDS,
    GPU_GRAPH,
    GRAPH,
)
from shortlist_core.inputs.base import Feeds
from shortlist_core.limits import MAX_K
from shortlist_core.request.batch import PADDING_ID, Query, RankedBatch, query_feeds
from shortlist_core.runtime.gpu.sizes import ID, DecoderSizes, bucket, encoder_bytes, rows_within
from shortlist_core.runtime.onnx import Hardware, load_session

K_BUCKETS = (16, 128, MAX_K)
MAX_REPLAYED_FILTER = 256
"""Ids. A batch with a longer list is not worth buffers of its own."""


class GpuEngine:
    """`graph` answers all rows that it can. On a CPU too, which is how an export checks the GPU form."""

    def __init__(self, files: ModelFiles, graph: str, hardware: Hardware) -> None:
        manifest = files.manifest
        self._head, self._graph, self._limit = manifest.head, graph, hardware.max_tensor_bytes
        self._beam, self._longest = manifest.export.beam, manifest.export.longest_list
        self._sizes = DecoderSizes(files)
        self._flat = GPU_GRAPH if graph == GPU_GRAPH and not self._beam else FLAT_GRAPH
        self._searches = self._head.kind == "tree" and graph != FLAT_GRAPH
        graphs = [graph, GRAPH, self._flat] if self._searches else [graph]
        stored = FAMILIAR_GRAPHS if manifest.tells_familiarity else {}
        self._sessions = {
            name: load_session(files, stored.get(name, name), hardware) for name in dict.fromkeys(graphs)
        }

    def run(self, feeds: Feeds, queries: Sequence[Query]) -> RankedBatch:
        encoder, groups, routed = encoder_bytes(feeds, self._head.dimension), defaultdict(list), None
        for row, query in enumerate(queries):
            if query is not routed:
                (graph, decoder), routed = self._route(query), query
                ids = bucket(max(len(query.allow), len(query.deny)))
                most = rows_within(self._limit, max(encoder, decoder, ID * max(ids, MAX_K)))
            groups[graph, most, ids > MAX_REPLAYED_FILTER].append(row)
        parts = []
        for (graph, most, _), rows in groups.items():
            for some in (rows[at : at + most] for at in range(0, len(rows), most)):
                part = feeds if len(some) == len(queries) else {name: f[some] for name, f in feeds.items()}
                parts.append((some, self._answer(graph, part, [queries[row] for row in some])))
        return RankedBatch.merged(len(queries), parts, {})

    def _route(self, query: Query) -> tuple[str, int]:
        """A row's graph, and its bytes in that graph's largest tensor."""
        flat = self._flat if self._searches else self._graph, self._sizes.flat
        if not self._searches or len(query.allow) or (self._head.rescore and not query.epsilon):
            return flat
        graph, size = GRAPH, self._sizes.search(query)
        # Coverage asks for the longest list, and is calibrated on the search.
        if self._graph == GPU_GRAPH and query.k != self._longest:
            if not self._beam:
                return flat
            if query.epsilon and query.k <= self._beam and not len(query.deny):  # a beam knows no filter
                graph, size = GPU_GRAPH, self._sizes.opening(self._beam)
        return (graph, size) if size <= self._limit else flat

    def _answer(self, graph: str, feeds: Feeds, queries: Sequence[Query]) -> RankedBatch:
        session, asked = self._sessions[graph], query_feeds(queries)
        if graph == GPU_GRAPH:
            k, _, *filters = asked.values()
            width = min(
                next(size for size in K_BUCKETS if size >= k.max()), self._beam or self._head.label_count
            )
            lists = list(map(_padded, filters))
            feeds = feeds | dict(zip(GPU_FEEDS, (np.arange(width) < k, *lists), strict=True))
            rows = np.minimum(np.arange(bucket(len(queries))), len(queries) - 1)  # the last fills the bucket
            feeds = {name: feeds[name][rows] for name in session.inputs}
            recurs = all(ids.shape[1] <= MAX_REPLAYED_FILTER for ids in lists)
            outputs = session.replay(feeds) if recurs else session.run(feeds)
            outputs = [output[: len(queries), : k.max()] for output in outputs]
        else:
            outputs = session.run(feeds | asked)
        return RankedBatch(**dict(zip(session.outputs, outputs, strict=True)))


def _padded(ids: np.ndarray) -> np.ndarray:
    """Short lists take few widths, since each is a shape to keep."""
    width = bucket(ids.shape[1], 16 if ids.shape[1] <= MAX_REPLAYED_FILTER else 2)
    return np.pad(ids, [(0, 0), (0, width - ids.shape[1])], constant_values=PADDING_ID)


def open_encoder_graph(files: ModelFiles, hardware: Hardware) -> Callable[[Feeds], Sequence[np.ndarray]]:
    """The encoder alone, under the same limit."""
    session, dimension = load_session(files, ENCODER_GRAPH, hardware), files.manifest.head.dimension
    if not hardware.on_gpu:
        return session.run

    def encode(feeds: Feeds) -> list[np.ndarray]:
        most = rows_within(hardware.max_tensor_bytes, encoder_bytes(feeds, dimension))
        starts = range(0, len(next(iter(feeds.values()))), most)
        parts = [session.run({name: f[at : at + most] for name, f in feeds.items()}) for at in starts]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    return encode
