"""Small real models and data, made once for the whole test run."""

import csv
import os
import pickle
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import settings

import shortlist
from shortlist.demo import phrases_by_category
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.plan import TEXT_ENCODER
from shortlist_trainer.towers import create_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def write_csv(path, rows, header=("text", "label"), **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "shortlist", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


_HELD_OUT = {}


@pytest.fixture(scope="session", autouse=True)
def _noting_held_out_rows():
    """A folder has no rows, so those of every model that this process trains are noted, by its weights."""
    from shortlist_export import exporter
    from shortlist_trainer import pipeline

    def finished(model, split, *arguments):
        calibration[:] = split.calibration.inputs
        return real_finished(model, split, *arguments)

    def write_model(model, *arguments, **options):
        if model.holdout:
            # The first time only: by a later export, `calibration` may be that of another model.
            _HELD_OUT.setdefault(_key(model), (model.holdout, calibration.copy()))
        return real_write(model, *arguments, **options)

    real_finished, real_write, calibration = pipeline.finished, exporter.write_model, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "finished", finished)
        patch.setattr(exporter, "write_model", write_model)
        yield


def _key(model):
    return model.head.output.weight.detach().numpy()[:2].tobytes()


def trained_once(factory, name, *data, **settings):
    """The first of xdist's workers to need a model trains it, and each gets a copy."""
    base = factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"shared-{name}"
    with FileLock(f"{shared}.lock"):
        if not (rows := shared.with_suffix(".rows")).exists():
            shortlist.train(*data, out=shared, **{"quiet": True} | settings)
            key = _key(TrainedModel.load(shared))
            rows.write_bytes(pickle.dumps({key: _HELD_OUT[key]}))
    _HELD_OUT.update(pickle.loads(rows.read_bytes()))
    return shutil.copytree(shared, factory.mktemp("models") / name)


def encoder_for(options, examples):
    return create_encoder(plan_for(examples, options), examples)


def with_its_rows(folder):
    """The trained model as its first export got it."""
    model = TrainedModel.load(folder)
    return replace(model, holdout=_HELD_OUT[_key(model)][0], measured={})


def held_out_inputs(folder):
    """The validation inputs, and then the calibration inputs."""
    holdout, calibration = _HELD_OUT[_key(TrainedModel.load(folder))]
    return [*holdout.inputs, *calibration]


@pytest.fixture(scope="session")
def phrases():
    """ICD-10-CM phrases by category."""
    return phrases_by_category()


@pytest.fixture(scope="session")
def pairs(phrases):
    """600 phrases of 30 categories."""
    large = [label for label, texts in phrases.items() if len(texts) >= 20]
    return [(text, label) for label in large[:: len(large) // 30][:30] for text in phrases[label][:20]]


@pytest.fixture(scope="session")
def texts(phrases):
    """256 texts, from one letter to past the encoder's limit, in several scripts."""
    shuffler = random.Random(0)
    pool = [text for texts in phrases.values() for text in texts]
    odd = ["x", "胸の痛み", "боль в груди", "douleur à l'épaule 🤕", "a\x00b", " ".join(pool[:200])]
    joined = [
        " ".join(shuffler.sample(pool, shuffler.choice([1, 1, 1, 2, 5]))) for _ in range(256 - len(odd))
    ]
    return shuffler.sample(odd + joined, 256)


@pytest.fixture(scope="session")
def text_model(pairs, tmp_path_factory):
    """The default pretrained encoder alone with a flat head, in int8."""
    settings = {"encoder": TEXT_ENCODER, "m": 2, "precision": "int8", "label_names": False}
    return trained_once(tmp_path_factory, "text", *zip(*pairs, strict=True), **settings)


@pytest.fixture(scope="session")
def cascade_model(pairs, tmp_path_factory):
    """N-grams before the default pretrained encoder, with a flat head, in fp32."""
    settings = {"cascade": True, "m": 2, "valid_fraction": 0.3, "precision": "fp32"}
    return trained_once(tmp_path_factory, "cascade", *zip(*pairs, strict=True), **settings)


@pytest.fixture(scope="session")
def tree_model(phrases, tmp_path_factory):
    """The n-gram encoder with a rescoring tree over 150 categories, in int8."""
    rows = [(text, label) for label in list(phrases)[:150] for text in phrases[label][:20]]
    settings = {"encoder": "ngram", "head": "tree", "rescore": True, "m": 2, "epochs": 8, "precision": "int8"}
    return trained_once(tmp_path_factory, "tree", *zip(*rows, strict=True), **settings)


@pytest.fixture(scope="session")
def vectors():
    """2,000 vectors of 24 values around 40 centres that overlap, and their labels."""
    generator = np.random.default_rng(0)
    centres, labels = generator.normal(size=(40, 24)), generator.integers(40, size=2000)
    values = centres[labels] + 1.3 * generator.normal(size=(2000, 24))
    return values.astype(np.float32), [f"item {label}" for label in labels]


@pytest.fixture(scope="session")
def vector_model(vectors, tmp_path_factory):
    """No encoder and a flat head, in fp32."""
    folder = tmp_path_factory.mktemp("models") / "vector"
    shortlist.train(*vectors, out=folder, m=2, epochs=4, valid_fraction=0.3, precision="fp32", quiet=True)
    return folder


@pytest.fixture(scope="session")
def frame(vectors):
    """A few of the vectors, with the columns that `frame_model` knows."""
    return pd.DataFrame(vectors[0][:6], columns=[f"x{column}" for column in range(24)])


@pytest.fixture(scope="session")
def frame_model(vectors, frame, tmp_path_factory):
    """Like `vector_model`, but trained on a data frame."""
    folder, rows = (
        tmp_path_factory.mktemp("models") / "frame",
        pd.DataFrame(vectors[0], columns=frame.columns),
    )
    shortlist.train(rows, vectors[1], out=folder, m=1, epochs=2, precision="fp32", quiet=True)
    return folder


def overwrite(folder, how):
    """Change every file in place, as `cp` does."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("r+b") as file:
            file.truncate() if how == "cut" else file.write(bytes(path.stat().st_size))


def save_small_bert(folder, words):
    """One narrow layer with random weights, that knows these words. Returns what to pass as `encoder`."""
    import torch
    import transformers

    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **sizes)
        transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)
