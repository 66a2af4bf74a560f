"""Against the sentence-transformers library."""

import json
import shutil

import pytest
import torch
from sentence_transformers import SentenceTransformer
from torch import nn
from transformers import AutoTokenizer

import shortlist
from shortlist import InputError, ModelError, Ranker
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest
from shortlist_core.inputs import load_preprocessor
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.towers.pretrained.sentence import ACTIVATIONS
from shortlist_trainer.towers.pretrained.transformer import POOLINGS
from tests.sentence_models import (
    PROMPT,
    TEXTS,
    edit_json,
    embedded,
    encoder_of,
    labelled_texts,
    save_sentence_model,
)

QUICK = {"m": 1, "epochs": 2, "threads": 1, "quiet": True}


def assert_equal_embeddings(folder, encoder=None):
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    encoder = encoder or encoder_of(folder)
    torch.testing.assert_close(embedded(encoder), theirs, atol=1e-5, rtol=1e-5)
    return encoder.towers[0]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """All that format 2 adds."""
    folder, layers = tmp_path_factory.mktemp("sentence") / "full", ((64, 96), "normalize")
    return save_sentence_model(
        folder, *layers, pooling="cls", include_prompt=False, truncate_dim=80, **PROMPT
    )


@pytest.fixture
def copy(full, tmp_path):
    return shutil.copytree(full, tmp_path / "copy")


@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        ([(64, 24)], {}),
        ([(64, 24)], {"safe": False}),
        ([(64, 80, False, None), (80, 16), "normalize"], {}),
        (["normalize", (64, 24)], {}),
        ([(64, 64, True, getattr(nn, name)()) for name in ACTIVATIONS], {}),
        (["normalize"], {"truncate_dim": 10}),
        ([], {"truncate_dim": 1000}),
        ([], PROMPT),
        ([], {"include_prompt": False}),
        ([], {"pooling": list(POOLINGS), "include_prompt": False, **PROMPT}),
    ],
)
def test_embeddings_equal_the_librarys(layers, settings, tmp_path):
    assert_equal_embeddings(save_sentence_model(tmp_path / "model", *layers, **settings))


def test_an_early_layout_has_its_transformer_in_a_subfolder(copy):
    (copy / "0_BERT").mkdir()
    for file in [*copy.glob("tokenizer*"), copy / "config.json", copy / "model.safetensors"]:
        file.rename(copy / "0_BERT" / file.name)
    (copy / "sentence_bert_config.json").unlink()
    (copy / "0_BERT" / "sentence_roberta_config.json").write_text('{"max_seq_length": 9}')
    modules = json.loads((copy / "modules.json").read_text())
    modules[0]["path"] = "0_BERT"
    (copy / "modules.json").write_text(json.dumps(modules))
    assert assert_equal_embeddings(copy).preprocessor.max_tokens == 9


def test_prompts_without_a_default_are_named_and_not_added(tmp_path, capsys):
    folder = save_sentence_model(tmp_path / "model", prompts=PROMPT["prompts"])
    assert_equal_embeddings(folder)
    assert "no default among them (other = 'dog ', query = 'query: ')" in " ".join(
        capsys.readouterr().err.split()
    )
    encoder_of(folder, [f"query: {text}" for text in TEXTS])
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("e5-small-v2", "query: "),
        ("models--intfloat--e5-small-v2/snapshots/abc", "query: "),
        ("multilingual-e5-large-instruct", ""),
        ("base5-model", ""),
    ],
)
def test_e5_gets_the_prompt_that_its_files_omit(name, prompt, tmp_path, capsys):
    folder = save_sentence_model(tmp_path / name)
    theirs = SentenceTransformer(str(folder), device="cpu").encode([prompt + text for text in TEXTS])
    torch.testing.assert_close(embedded(encoder_of(folder)), torch.tensor(theirs), atol=1e-5, rtol=1e-5)
    assert "warning" not in capsys.readouterr().err


def test_e5s_prompt_is_not_put_before_a_texts_own(tmp_path):
    encoder = save_sentence_model(tmp_path / "e5-small", prompts=PROMPT["prompts"])
    folder = shortlist.train(*labelled_texts(), out=tmp_path / "model", encoder=str(encoder), **QUICK).folder
    for _ in range(2):
        ranker = Ranker.load(folder)
        assert (
            ranker.rank("red dog") == ranker.rank(" query: red dog") != ranker.rank("query: query: red dog")
        )
        ours, theirs = load_preprocessor(ModelFiles(folder)), AutoTokenizer.from_pretrained(encoder)
        assert ours.prepare("passage: red dog") == theirs("passage: red dog").input_ids
        assert ours.prepare("red query: dog") == theirs("query: red query: dog").input_ids
        shortlist.export(folder, precision="fp32", quiet=True)


@pytest.mark.parametrize(("name", "prompts"), [("e5-small", None), ("other", PROMPT["prompts"])])
def test_records_train_on_an_encoder_with_prompts(name, prompts, tmp_path):
    texts, labels = labelled_texts()
    records = [{"title": f"{text} {row}", "size": row % 7} for row, text in enumerate(texts)]
    encoder = str(save_sentence_model(tmp_path / name, prompts=prompts))
    shortlist.train(records, labels, out=tmp_path / "model", encoder=encoder, **QUICK)
    assert Manifest.read(tmp_path / "model").joined_preprocessing.prompt == (None if prompts else "query: ")
    assert Ranker.load(tmp_path / "model").rank({"title": "cat cat", "size": 1}).labels[0] == "cat"


def test_a_prompt_must_leave_room_for_the_text(full):
    with pytest.raises(InputError, match="leaves none for the text"):
        encoder_of(full, max_tokens=4)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "mine.Tanh"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("2_Dense/config.json", {"out_features": 7}, "Dense module that does not fit"),
        ("1_Pooling/config.json", {"pooling_mode_median_tokens": True}, "pooling_mode_median_tokens"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_bert_config.json", {"model_args": {"is_decoder": True}}, "model_args"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "absent"}, "'absent'"),
        ("config_sentence_transformers.json", {"truncate_dim": 0}, "truncate_dim"),
        ("config.json", {"model_type": "model2vec"}, "model2vec"),
    ],
)
def test_other_settings_are_refused_by_name(copy, file, change, message):
    edit_json(copy / file, **change)
    with pytest.raises(ModelError, match=message):
        encoder_of(copy)


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (0, {"type": "sentence_transformers.models.StaticEmbedding"}, "model2vec"),
        (0, {"type": "custom_st.Transformer"}, "custom_st.Transformer"),
        (3, {"type": "sentence_transformers.models.LayerNorm"}, "LayerNorm"),
        (1, {"type": "sentence_transformers.models.Dense"}, r"order \[Transformer, Dense, Dense"),
        (1, {"path": "absent"}, "lacks absent/config.json"),
        (1, {"path": "../full"}, "outside its folder"),
    ],
)
def test_other_modules_are_refused_by_name(copy, place, change, message):
    modules = json.loads((copy / "modules.json").read_text())
    modules[place] |= change
    (copy / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ModelError, match=message):
        encoder_of(copy)


@pytest.mark.parametrize(
    ("file", "message"), [("2_Dense/model.safetensors", "its weights"), ("tokenizer.json", "its tokenizer")]
)
def test_a_folder_that_lacks_a_file_is_refused(copy, file, message):
    (copy / file).unlink()
    with pytest.raises(ModelError, match=f"lacks {message}"):
        encoder_of(copy)


@pytest.mark.parametrize(("finetune", "precisions"), [(False, ("fp32", "fp16")), (True, ("fp32", "int8"))])
def test_a_model_is_exported_again_without_the_encoders_folder(finetune, precisions, full, copy, tmp_path):
    out, (first, second) = tmp_path / "model", precisions
    shortlist.train(
        *labelled_texts(), out=out, encoder=str(copy), finetune=finetune, precision=first, **QUICK
    )
    shutil.rmtree(copy)
    model, before = TrainedModel.load(out), Ranker.load(out).rank_many(TEXTS, 8)
    if finetune:
        name = "towers.0.layers.0.linear.weight"
        assert not model.encoder.state_dict()[name].equal(encoder_of(full).state_dict()[name])
    else:
        assert_equal_embeddings(full, model.encoder)
    shortlist.export(out, precision=second, quiet=True)
    assert (Manifest.read(out).format_version, Manifest.read(out).export.precision) == (3, second)
    for old, new in zip(before, Ranker.load(out).rank_many(TEXTS, 8), strict=True):
        assert dict(zip(new.ids, new.scores, strict=True)) == pytest.approx(
            dict(zip(old.ids, old.scores, strict=True)), abs=0.03
        )


def test_a_model_that_needs_nothing_new_stays_in_format_1(tmp_path):
    folder = save_sentence_model(tmp_path / "plain", "normalize", include_prompt=False)
    shortlist.train(*labelled_texts(), out=tmp_path / "model", encoder=str(folder), precision="fp32", **QUICK)
    manifest = Manifest.read(tmp_path / "model")
    assert (manifest.format_version, manifest.encoder.normalize, manifest.encoder.revision) == (3, True, None)
