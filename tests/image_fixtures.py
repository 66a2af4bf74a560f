"""Small pictures, and a small image model that needs no download."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.model_fixtures import trained_once

COLOURS = ["red", "green", "blue", "yellow", "purple", "orange", "black", "white"]
SMALL_SWIN = {"img_size": 32, "window_size": 4, "embed_dim": 48, "depths": [2, 1], "num_heads": [2, 4]}
"""Its first stage has four windows, so its second block shifts and masks them."""


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def save_timm_model(folder, architecture, **arguments):
    """Random weights, in the layout that timm's models have on the hub."""
    import safetensors.torch
    import timm
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model(architecture, **arguments)
    kept = ("fixed_input_size", "interpolation", "crop_pct", "mean", "std", "num_classes", "classifier")
    pretrained = {key: model.pretrained_cfg[key] for key in kept} | {"input_size": [3, 32, 32]}
    folder.mkdir(exist_ok=True)
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": pretrained}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(model, str(folder / "model.safetensors"))
    return folder


@pytest.fixture(scope="session")
def image_pairs():
    """256 PNG files' bytes, of several sizes: noise over one of 8 colours, whose name is the label."""
    pairs = []
    for number in range(256):
        size, colour = (30 + number % 23, 30 + number % 17), COLOURS[number % len(COLOURS)]
        picture = Image.blend(Image.new("RGB", size, colour), noise(*size, seed=number), 0.5)
        pairs.append((encoded(picture), colour))
    return pairs


@pytest.fixture(scope="session")
def small_swin(tmp_path_factory):
    """A folder to pass as `encoder`."""
    return save_timm_model(tmp_path_factory.mktemp("swin"), "swin_tiny_patch4_window7_224", **SMALL_SWIN)


@pytest.fixture(scope="session")
def image_model(image_pairs, small_swin, tmp_path_factory):
    """The small Swin with a flat head, in int8."""
    settings = {"encoder": str(small_swin), "m": 2, "precision": "int8", "threads": 1}
    return trained_once(tmp_path_factory, "image", *zip(*image_pairs, strict=True), **settings)
