import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import shortlist
from shortlist import Ranker
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.format.manifest import Manifest
from shortlist_export.exporter import write_model
from shortlist_export.parity import ParityCheck, ParityError
from shortlist_trainer.model import Holdout, TrainedModel
from shortlist_trainer.plan import TEXT_ENCODER
from tests.model_fixtures import with_its_rows


@pytest.fixture(scope="module")
def models(text_model, tmp_path_factory):
    fp32 = shutil.copytree(text_model, tmp_path_factory.mktemp("export") / "fp32")
    shortlist.export(fp32, precision="fp32", quiet=True)
    return {"int8": text_model, "fp32": fp32}


@pytest.fixture(scope="module")
def fixed_scales(text_model, pairs, tmp_path_factory):
    """`text_model` has too few validation rows to fix its int8 scales, so this one gets more."""
    model, folder = with_its_rows(text_model), tmp_path_factory.mktemp("fixed")
    texts, labels = zip(*pairs[::4], strict=True)
    holdout = Holdout(texts, LabelSets.one_each(model.catalog.ids_of(labels)))
    write_model(replace(model, holdout=holdout), folder, "int8")
    return folder


def products_scaled_by_token(folder):
    nodes = onnx.load(folder / "model.onnx", load_external_data=False).graph.node
    return sum(node.op_type == "Abs" for node in nodes)


def test_fixed_scales_hold_on_unlike_texts_and_in_any_batch(models, fixed_scales, texts):
    assert (products_scaled_by_token(models["int8"]), products_scaled_by_token(fixed_scales)) == (24, 0)
    exact, by_token, fixed = (
        Ranker.load(folder) for folder in (models["fp32"], models["int8"], fixed_scales)
    )
    together = fixed.rank_many(texts, 30)
    alone = [fixed.rank(text, 30) for text in texts]
    np.testing.assert_allclose([r.scores for r in together], [r.scores for r in alone], atol=1e-5)

    def by_label(rankings):
        return np.array([np.array(r.scores)[np.argsort(r.ids)] for r in rankings])

    truth = by_label(exact.rank_many(texts, 30))
    errors = [np.abs(by_label(found) - truth).mean() for found in (together, by_token.rank_many(texts, 30))]
    assert errors[0] < 1.3 * errors[1]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_256_varied_rows_get_the_same_answers_alone_and_in_batches(models, precision, texts):
    assert Manifest.read(models[precision]).export.precision == precision
    ranker = Ranker.load(models[precision])
    alone = [ranker.rank(text) for text in texts]
    for size in (32, 256):
        together = [r for start in range(0, 256, size) for r in ranker.rank_many(texts[start : start + size])]
        assert [r.ids for r in together] == [r.ids for r in alone]
        np.testing.assert_allclose([r.scores for r in together], [r.scores for r in alone], atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_graph_is_fused_and_portable(models, precision):
    path = models[precision] / "model.onnx"
    model = onnx.load(path, load_external_data=False)
    operators = Counter(node.op_type for node in model.graph.node)
    assert (operators["MultiHeadAttention"], operators["Gelu"]) == (6, 7)  # the head has a GELU too
    assert [value.name for value in model.graph.output] == ["ids", "scores", "exact"]
    assert (operators["MatMulIntegerToFloat"] > 0) == (precision == "int8")
    assert {opset.domain: opset.version for opset in model.opset_import} == {"": 18, "com.microsoft": 1}
    assert model.ir_version <= 10
    assert all(value.type.tensor_type.shape.dim[0].dim_param == "rows" for value in model.graph.input)
    assert b"site-packages" not in path.read_bytes()


def test_the_graph_runs_with_onnxruntime_alone_and_ignores_padding(models):
    ids = Tokenizer.from_file(str(models["fp32"] / "tokenizer.json")).encode("chest pain").ids
    feeds = {"input_ids": [[*ids, 0, 0]], "attention_mask": [[1] * len(ids) + [0, 0]]}
    feeds |= {"k": [[3]], "epsilon": [[0.0]], "allow": [[-1]], "deny": [[-1]]}
    found, scores, exact = onnxruntime.InferenceSession(models["fp32"] / "model.onnx").run(None, feeds)
    expected = Ranker.load(models["fp32"]).rank("chest pain", k=3)
    assert (found.tolist(), exact.tolist()) == ([expected.ids], [[True]])
    np.testing.assert_allclose(scores[0], expected.scores, atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_parity_check_catches_a_graph_of_other_weights(models, precision):
    model = TrainedModel.load(models[precision])
    with torch.no_grad():
        model.head.output.weight.copy_(model.head.output.weight.roll(1, 0))
    with pytest.raises(ParityError, match="disagrees with the trained model"):
        ParityCheck.of(model).run(models[precision], precision)


SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("roberta", SMALL | {"max_position_embeddings": 20, "pad_token_id": 0}),
        ("mpnet", SMALL),  # its relative positions keep attention from being fused
        ("t5", {"d_model": 32, "num_layers": 1, "num_heads": 2, "d_kv": 16, "d_ff": 64}),
    ],
)
def test_other_architectures_train_from_a_folder(architecture, sizes, pairs, texts, tmp_path):
    encoder = tmp_path / "encoder"
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT_ENCODER)
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(encoder)
    tokenizer.save_pretrained(encoder)
    folders = {"Transformer": "", "Pooling": "pool"}
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in folders.items()
    ]
    (encoder / "modules.json").write_text(json.dumps(modules))
    (encoder / "pool").mkdir()
    (encoder / "pool" / "config.json").write_text(json.dumps({"pooling_mode_max_tokens": True}))

    settings = {"encoder": str(encoder), "loss": "ce", "epochs": 2, "precision": "fp32", "quiet": True}
    shortlist.train(*zip(*pairs[:200], strict=True), out=tmp_path / "model", **settings)
    shutil.rmtree(encoder)
    assert TrainedModel.load(tmp_path / "model").tower.settings.pooling == ["max"]
    assert len(Ranker.load(tmp_path / "model").rank_many(texts)) == 256
