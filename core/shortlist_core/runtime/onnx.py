"""Runs the exported graph in ONNX Runtime, on the hardware that was asked for and on no other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import ENCODER_GRAPH, FAMILIAR_GRAPHS, GPU_GRAPH, GRAPH_WEIGHTS
from shortlist_core.inputs.base import Feeds
from shortlist_core.request.batch import Query, RankedBatch, query_feeds
from shortlist_core.request.options import device_name
from shortlist_core.runtime.gpu.branches import without_branches
from shortlist_core.runtime.gpu.providers import PROVIDERS, Provider, check_provider
from shortlist_core.runtime.gpu.session import DeviceSession
from shortlist_core.runtime.gpu.thread import on_device_thread

MAX_COPIED_BYTES = 1 << 31
"""ONNX Runtime refuses to copy a larger tensor into a graph, which is a protobuf message."""
SCORES_AT_A_TIME = 1 << 22
"""On a CPU, this bounds rows × labels, in case every row of a batch is scored flat."""


@dataclass(frozen=True)
class Hardware:
    threads: int
    device: str = "cpu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", device_name(self.device))
        if provider := self.provider:
            on_device_thread(lambda: check_provider(self.device, provider))

    @property
    def provider(self) -> Provider | None:
        return PROVIDERS.get(self.device.partition(":")[0])

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def max_tensor_bytes(self) -> int:
        """A CPU that stands in for a GPU takes CUDA's."""
        return (self.provider or PROVIDERS["cuda"]).max_tensor_bytes


class CpuSession:
    def __init__(self, create: Callable[..., InferenceSession], graph: Path) -> None:
        try:
            self.session = create(["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"ONNX Runtime cannot load {graph}: {error}") from error
        self.inputs = [feed.name for feed in self.session.get_inputs()]
        self.outputs = [output.name for output in self.session.get_outputs()]

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self.session.run(None, feeds)

    replay = run


Session = CpuSession | DeviceSession


def load_session(files: ModelFiles, name: str, hardware: Hardware) -> Session:
    """One of a model's graphs, from checked bytes. Given a path, ONNX Runtime would map the weights."""
    content, weights, options = files.read(name), files.buffer(GRAPH_WEIGHTS), SessionOptions()
    if hardware.provider and name not in (GPU_GRAPH, ENCODER_GRAPH):
        content = without_branches(content, hardware.provider.extra)
    options.add_external_initializers_from_files_in_memory([GRAPH_WEIGHTS], [weights], [len(weights)])
    # Lending keeps the whole file in memory, with what this graph does not use or has repacked.
    if lent := len(weights) >= MAX_COPIED_BYTES and name != ENCODER_GRAPH:
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    session = open_session(files.folder / name, hardware, content, options)
    vars(session)["lent_weights"] = weights if lent else None
    return session


def open_session(
    graph: Path, hardware: Hardware, content: bytes | None = None, options: SessionOptions | None = None
) -> Session:
    source, options = str(graph) if content is None else content, options or SessionOptions()
    options.intra_op_num_threads = hardware.threads
    options.log_severity_level = 3
    # Idle threads would spin on the cores that the caller's own code needs between requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # On a CPU this fusion is several times slower than the two operators that it replaces.
    disabled = [] if hardware.on_gpu else ["SkipLayerNormFusion"]

    def create(providers: list[Any] | None) -> InferenceSession:
        return InferenceSession(source, options, providers, enable_fallback=0, disabled_optimizers=disabled)

    if hardware.on_gpu:
        return DeviceSession(create, options, hardware.device, captures=graph.name == GPU_GRAPH)
    return CpuSession(create, graph)


class GraphEngine:
    """Runs one graph on the CPU."""

    def __init__(self, files: ModelFiles, name: str, hardware: Hardware) -> None:
        name = FAMILIAR_GRAPHS[name] if files.manifest.tells_familiarity else name
        self._session = load_session(files, name, hardware)
        self._max_rows = max(8, SCORES_AT_A_TIME // files.manifest.label_count)

    def run(self, feeds: Feeds, queries: Sequence[Query]) -> RankedBatch:
        parts = []
        for start in range(0, len(queries), self._max_rows):
            rows = slice(start, start + self._max_rows)
            inputs = {name: feed[rows] for name, feed in feeds.items()} | query_feeds(queries[rows])
            outputs = zip(self._session.outputs, self._session.run(inputs), strict=True)
            parts.append((range(len(queries))[rows], RankedBatch(**dict(outputs))))
        return RankedBatch.merged(len(queries), parts, {})
