"""Models of every kind in fp16, as a GPU takes them."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from shortlist import Ranker
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import GPU_GRAPH
from shortlist_core.runtime.gpu.engine import GpuEngine
from shortlist_core.runtime.onnx import Hardware
from shortlist_export.exporter import write_model
from shortlist_trainer.heads import TreeHead
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.trees.building import build_tree
from tests.model_fixtures import with_its_rows

MODELS = [
    ("text_model", "flat"),
    ("tree_model", "tree"),
    ("cascade_model", "flat"),
    ("tags_model", "flat"),
    ("tag_tree_model", "tree"),
    ("record_model", "flat"),
    ("history_model", "flat"),
    ("history_tree_model", "tree"),
    ("image_model", "flat"),
    ("image_model", "tree"),
    ("vector_model", "flat"),
    ("vector_model", "tree"),
]


@pytest.fixture(scope="session")
def in_fp16(tmp_path_factory):
    """From a model and a kind of head to an fp16 folder, which has passed the parity check, and inputs."""

    @cache
    def export(source, kind):
        model, folder = with_its_rows(source), tmp_path_factory.mktemp("fp16")
        if model.head.kind != kind:  # a deep tree without rescoring; its routers need no training for this
            torch.manual_seed(0)
            shape = build_tree(model.head.output.weight, "code", 3)
            head = TreeHead.over(model.head, *shape, routing_width=32)
            head.epsilon = 0.01
            model = replace(model, head=head.eval())
        write_model(model, folder, "fp16", threads=1)
        return folder, list(model.holdout.inputs)[:64]

    return export


@pytest.fixture(params=MODELS, ids="-".join)
def exported(request, in_fp16):
    source, kind = request.param
    return in_fp16(request.getfixturevalue(source), kind)


@pytest.fixture(scope="session")
def beam_model(tree_model, tmp_path_factory):
    """`tree_model`, as if it were too large for flat scoring."""
    folder = tmp_path_factory.mktemp("beam")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shortlist_export.decoder.decoding.MAX_FLAT_ON_GPU", 100)
        patch.setattr("shortlist_export.decoder.decoding.BEAM", 6)
        write_model(TrainedModel.load(tree_model), folder, "fp16", threads=1)
    return folder


def with_the_gpu_form(folder, graph=GPU_GRAPH):
    """On a CPU, with a GPU's routes, batches and padding."""
    ranker = Ranker.load(folder, threads=1, engine="graph")
    ranker._engine = GpuEngine(ModelFiles(folder), graph, Hardware(1))
    ranker._preprocessor.tune_for_gpu()
    return ranker
