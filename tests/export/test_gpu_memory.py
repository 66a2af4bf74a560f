"""The sizes that the engine asks of a device, as ONNX Runtime's profiler sees them on a CPU."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from shortlist import Options, Ranker
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import FLAT_GRAPH, GPU_GRAPH, GRAPH
from shortlist_core.runtime.gpu.providers import PROVIDERS
from shortlist_core.runtime.gpu.sizes import DecoderSizes, rows_within
from tests.export.conftest import with_the_gpu_form

BYTES = {"bool": 1, "float16": 2, "float": 4, "int32": 4, "int64": 8}


@pytest.fixture
def limited(monkeypatch, tmp_path):
    """From a folder, its first graph and a limit, to a ranker and a function for its largest tensor."""

    def profiled():
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / str(id(options)))
        return options

    def load(folder, graph, limit):
        monkeypatch.setitem(PROVIDERS, "cuda", PROVIDERS["cuda"]._replace(max_tensor_bytes=limit))
        monkeypatch.setattr("shortlist_core.runtime.onnx.SessionOptions", profiled)
        ranker = with_the_gpu_form(folder, graph)

        def largest():
            files = [own.session.end_profiling() for own in ranker._engine._sessions.values()]
            events = [event for file in files for event in json.loads(Path(file).read_text())]
            # A CPU has no fp16 kernels, and converts the weights at each run. A device does not.
            events = [own for own in events if "InsertedPrecisionFreeCast" not in own["name"]]
            tensors = [own for event in events for own in event.get("args", {}).get("output_type_shape", ())]
            return max(BYTES[kind] * np.prod(shape) for own in tensors for kind, shape in own.items())

        return ranker, largest

    return load


def hard_options(labels):
    lists = {"allow": labels[1:]}, {"deny": labels[2:]}, {"deny": labels[:1]}, {"epsilon": 1e-9}, {}
    return [Options(k, **own) for k in (1, 100, 1000) for own in lists]


@pytest.mark.parametrize("graph", [GPU_GRAPH, GRAPH])
def test_no_tensor_passes_the_limit(exported, graph, limited):
    folder, inputs = exported
    ranker, largest = limited(folder, graph, limit := 1 << 20)
    options = hard_options(ranker.labels)
    rows = [inputs[0], inputs[1], inputs[2]] * 20
    found = ranker.rank_each(rows, options * 4)
    assert all(ranking.ids or own.allow or own.deny for ranking, own in zip(found, options * 4, strict=True))
    assert largest() <= limit


@pytest.mark.parametrize("graph", [GPU_GRAPH, GRAPH, FLAT_GRAPH])
def test_a_search_too_wide_for_the_limit_scores_every_label(beam_model, pairs, graph, limited):
    flat, sizes = Ranker.load(beam_model, engine="flat"), DecoderSizes(ModelFiles(beam_model))
    limit = sizes.opening(len(flat.labels)) - 1
    ranker, largest = limited(beam_model, graph, limit)
    texts = [text[:8] for text, _ in pairs[:90]]
    ranker.rank_each(texts, hard_options(flat.labels) * 6)
    found, expected = (own.rank_many(texts, deny=flat.labels[:99]) for own in (ranker, flat))
    assert [own.ids for own in found] == [own.ids for own in expected] and all(own.exact for own in found)
    assert limit / 8 < largest() <= limit


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=list(PROVIDERS))
def test_a_beam_of_wide_vectors_stays_within_the_limit_and_int32(provider):
    row_bytes = 128 * 125 * 768 * 4
    rows = rows_within(provider.max_tensor_bytes, row_bytes)
    assert provider.max_tensor_bytes / 2 < rows * row_bytes <= provider.max_tensor_bytes < 2**31
