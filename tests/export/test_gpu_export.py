"""The graphs that a GPU will run, checked without one."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from shortlist import Options, Ranker
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import GPU_GRAPH
from shortlist_export.encoder.bert import bert_graph
from shortlist_export.precision.conversion import at_precision
from shortlist_trainer.model import TrainedModel
from tests.export.conftest import with_the_gpu_form
from tests.export.cuda_kernels import FLOAT, HALF, has_cuda_kernel
from tests.model_fixtures import with_its_rows

SHAPING = dict.fromkeys(["Reshape", "Expand", "TopK", "Slice", "Tile", "Pad"], 1) | {
    "Range": 0,
    "ConstantOfShape": 0,
}
"""From this place on, an operator's inputs decide the shape of its output."""


def nodes_of(folder, names="*.onnx"):
    for path in folder.glob(names):
        model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False))
        assert {opset.domain: opset.version for opset in model.opset_import}[""] == 18
        yield from ir.from_proto(model).graph.all_nodes()


def test_every_node_has_a_cuda_kernel(exported):
    lacking = {
        (node.op_type, node.inputs[0].dtype) for node in nodes_of(exported[0]) if not has_cuda_kernel(node)
    }
    assert not lacking


def test_fp16_is_close_to_the_trained_model_and_ranks_in_fp32(exported):
    manifest, nodes = Manifest.read(exported[0]), list(nodes_of(exported[0]))
    assert manifest.export.parity["worst"] < 0.01
    assert manifest.input == "vector" or any(node.outputs[0].dtype == HALF for node in nodes)
    softmaxes = [node for node in nodes if node.op_type in ("Softmax", "LogSoftmax", "Exp")]
    assert softmaxes and {node.inputs[0].dtype for node in softmaxes} == {FLOAT}
    assert HALF not in {node.inputs[0].dtype for node in nodes if node.op_type == "TopK"}


def test_no_shape_of_the_gpu_form_depends_on_a_value(exported):
    nodes, of_values = list(nodes_of(exported[0], GPU_GRAPH)), set()
    assert not {node.op_type for node in nodes} & {"If", "Loop", "NonZero", "Compress", "Unique"}
    for node in nodes:
        read = [own is not None and (own.is_graph_input() or own in of_values) for own in node.inputs]
        assert not any(read[SHAPING.get(node.op_type, len(read)) :]), node
        of_values.update(node.outputs if any(read) and node.op_type not in ("Shape", "Size") else ())


def test_the_gpu_form_gives_the_answers_of_the_cpu_form(exported):
    (folder, inputs), cpu = exported, Ranker.load(exported[0], threads=1, engine="flat")
    gpu, some = with_the_gpu_form(folder), cpu.labels[:3]
    options = [Options(), Options(1), Options(17), Options(allow=some), Options(deny=some)]
    for rows in (inputs[:15], inputs[5:20], inputs[:1]):  # the second run reuses the buffers of the first
        found, expected = (own.rank_each(rows, (options * 3)[: len(rows)]) for own in (gpu, cpu))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours.scores, theirs.scores, atol=0.01)
            assert ours.ids[0] == theirs.ids[0] or theirs.scores[0] < 0.51
            assert ours.familiarity == pytest.approx(theirs.familiarity, abs=0.03)


def test_a_tree_too_large_for_flat_scoring_gets_a_beam(beam_model, tree_model):
    model = with_its_rows(tree_model)
    assert Manifest.read(beam_model).export.beam == 6
    gpu, flat = with_the_gpu_form(beam_model), Ranker.load(beam_model, engine="flat")
    inputs = list(model.holdout.inputs)[:64]

    pairs = zip(gpu.rank_many(inputs), flat.rank_many(inputs), strict=True)
    assert np.mean([ours.ids[0] == theirs.ids[0] for ours, theirs in pairs]) > 0.9
    assert all(map(has_cuda_kernel, nodes_of(beam_model, GPU_GRAPH)))
    assert set(gpu.rank(inputs[0], allow=flat.labels[:2]).labels) == set(flat.labels[:2])
    assert len(gpu.rank(inputs[0], k=20).ids) == 20
    assert gpu.rank(inputs[0], epsilon=0).exact


def test_a_transformer_layer_has_at_most_ten_nodes_and_none_that_overflows_is_halved(text_model):
    model = TrainedModel.load(text_model)
    layers = model.tower.backbone.encoder.layer

    def halved():
        nodes = list(at_precision(bert_graph(model.tower, fused=True), "fp16", model, {}, 1).graph)
        return nodes, [node.inputs[0].dtype for node in nodes if node.op_type == "BiasGelu"]

    nodes, types = halved()
    starts = [at for at, node in enumerate(nodes) if node.op_type == "Attention"]
    assert types == [HALF] * len(layers) and len(starts) == len(layers) and max(np.diff(starts)) <= 10
    layers[2].intermediate.dense.weight.data *= 1e5
    assert halved()[1] == [FLOAT if at == 2 else HALF for at in range(len(layers))]
