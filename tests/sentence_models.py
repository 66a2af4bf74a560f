"""Small sentence-transformers models with random weights, written by that library."""

import json
import random

import torch

from shortlist_core.data.examples import read_examples
from shortlist_trainer.runs.config import TrainConfig
from tests.model_fixtures import encoder_for, save_small_bert

WORDS = ["query", ":", "red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps"]
TEXTS = ["cat", "Red dog runs", "blue bird sleeps : green cat runs", " ".join(WORDS * 5)]
PROMPT = {"prompts": {"query": "query: ", "other": "dog "}, "default_prompt_name": "query"}


def save_sentence_model(folder, *layers, pooling="mean", include_prompt=True, safe=True, **settings):
    """A layer is "normalize", or the arguments of a Dense module."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    bert = save_small_bert(folder.with_name(f"{folder.name}-bert"), WORDS)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        after = [modules.Normalize() if layer == "normalize" else modules.Dense(*layer) for layer in layers]
    chain = [modules.Transformer(bert), modules.Pooling(64, pooling, include_prompt), *after]
    model = SentenceTransformer(modules=chain, device="cpu", **settings)
    model.save(str(folder), create_model_card=False, safe_serialization=safe)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def encoder_of(name, texts=TEXTS, **settings):
    return encoder_for(TrainConfig(encoder=str(name), **settings), read_examples(texts, ["a"] * len(texts)))


def embedded(encoder, inputs=TEXTS):
    return encoder.embed([encoder.prepare(value) for value in inputs])


def labelled_texts(count=240):
    """The label is the first word."""
    chooser = random.Random(0)
    texts = [" ".join(chooser.choices(WORDS[2:], k=chooser.randint(2, 9))) for _ in range(count)]
    return texts, [text.split()[0] for text in texts]
