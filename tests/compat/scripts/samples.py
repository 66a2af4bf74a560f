"""Tiny data, and encoders with random weights.

They borrow nothing from the suite's fixtures, which import modules that a release may not have.
"""

import io
import json

import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image

SYLLABLES = ["ka", "lo", "mi", "nu", "pe", "ra", "si", "tö", "vu", "ze"]
WORDS = [first + second for first in SYLLABLES for second in SYLLABLES]
LAYER = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


def examples(kind, count, seed):
    """Inputs of 24 labels that overlap, so that no score is close to 1, and those labels."""
    generator, classes = np.random.default_rng(seed), [row % 24 for row in range(count)]
    make = {"text": _text, "vector": _vector, "image": _image, "record": _record, "history": _history}[kind]
    return [make(generator, number) for number in classes], [_label(number) for number in classes]


def label_sets(labels):
    """Three rows in five also get the label of the row before."""
    return [[label, labels[row - 1]] if row % 5 < 3 else [label] for row, label in enumerate(labels)]


def catalog():
    """The 24 labels and one more, with a text and an attribute of each type."""
    numbers = range(25)
    return {
        "id": [_label(number) for number in numbers],
        "text": [" ".join(WORDS[4 * number : 4 * number + 4]) for number in numbers],
        "section": [SYLLABLES[number % 3] for number in numbers],
        "price": [number + 0.99 if number % 7 else None for number in numbers],
        "tags": [SYLLABLES[number % 4 : number % 4 + 2] for number in numbers],
        "stocked": [number % 2 == 0 for number in numbers],
    }


def _label(number):
    return f"étiquette {number}"


def _record(generator, number):
    return {
        "subject": _text(generator, number),
        "channel": SYLLABLES[(number + generator.integers(2)) % 5],
        "amount": round(10 * number + 20 * generator.random(), 2),
        "flags": SYLLABLES[number % 3 : number % 3 + generator.integers(1, 3)],
    }


def _history(generator, number):
    steps = generator.integers(1, 4, generator.integers(1, 5)).cumsum()[::-1]
    return [_label((number - step) % 24) for step in steps]


def _text(generator, number):
    near = generator.integers(4 * number, 4 * number + 8, 3)
    return " ".join(WORDS[word] for word in [*near, *generator.integers(100, size=generator.integers(1, 6))])


def _vector(generator, number):
    return (np.random.default_rng(number).normal(size=12) + generator.normal(size=12)).tolist()


def _image(generator, number):
    colour = np.random.default_rng(number).uniform(0, 255, 3) + generator.normal(0, 20, 3)
    pixels = colour + generator.normal(0, 30, (*generator.integers(20, 48, 2), 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def encoder(name, parent):
    """What to pass as `encoder`."""
    if "+" in name:
        return "+".join(encoder(part, parent) for part in name.split("+"))
    if not (save := {"bert": _save_bert, "vit": _save_vit, "timm": _save_timm}.get(name)):
        return name
    torch.manual_seed(0)
    (parent / name).mkdir()
    save(parent / name)
    return str(parent / name)


def _save_bert(folder):
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **LAYER)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary, strip_accents=False).save_pretrained(folder)


def _save_vit(folder):
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **LAYER)).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)


def _save_timm(folder):
    import timm  # it takes seconds, and only one release needs it

    name, arguments = "vit_tiny_patch16_224", {"img_size": 32, "embed_dim": 64, "depth": 1, "num_heads": 2}
    model = timm.create_model(name, **arguments)
    kept = ("fixed_input_size", "interpolation", "crop_pct", "mean", "std", "num_classes", "classifier")
    pretrained = {key: model.pretrained_cfg[key] for key in kept} | {"input_size": [3, 32, 32]}
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": pretrained}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(model, str(folder / "model.safetensors"))
