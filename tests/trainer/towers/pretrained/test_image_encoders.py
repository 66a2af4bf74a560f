import copy
import json
from dataclasses import asdict

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from shortlist import InputError, ModelError
from shortlist_core.data.examples import read_examples
from shortlist_core.format.schema import Framing, Preprocessing, TowerSettings
from shortlist_core.inputs import pixels
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.plan import SMALL_IMAGE_SIZE
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers.pretrained.timm_vision import timm_preprocessor
from shortlist_trainer.towers.pretrained.transformers_vision import transformers_preprocessor
from tests.image_fixtures import encoded, noise, save_timm_model
from tests.model_fixtures import encoder_for

PICTURES = [noise(*size) for size in [(32, 32), (500, 375), (333, 501), (224, 224), (259, 256), (640, 57)]]
EXAMPLES = read_examples(PICTURES[:2], ["a", "b"])
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
SMALL_VIT = SMALL | {"image_size": 32, "patch_size": 8}


def pixel_values(preprocessor, images):
    return preprocessor.collate([preprocessor.prepare(image) for image in images])["pixel_values"]


def assert_matches(preprocessor, expected):
    """As a model folder gives it back."""
    stored = json.loads(json.dumps(asdict(preprocessor.settings)))
    loaded = type(preprocessor)(Preprocessing(**stored | {"framing": Framing(**stored["framing"])}))
    np.testing.assert_allclose(pixel_values(loaded, PICTURES), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("swin_small_patch4_window7_224.ms_in1k", {}),
        ("resnet18.a1_in1k", {}),
        ("resnet50.tv_in1k", {}),  # bilinear
        ("vit_base_patch16_384.augreg_in21k_ft_in1k", {"crop_mode": "squash"}),
        ("resnet18.a1_in1k", {"crop_mode": "border"}),
        ("resnet18.a1_in1k", {"crop_pct": 1.15}),
        ("resnet18.a1_in1k", {"input_size": (3, 128, 192)}),
    ],
)
def test_preprocessing_matches_timm(name, changes):
    pretrained = timm.models.get_pretrained_cfg(name).to_dict() | changes
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=pretrained))
    assert_matches(timm_preprocessor(pretrained), np.stack([transform(p) for p in PICTURES]))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Bit", {"size": {"shortest_edge": 256}}),  # DINOv2's
        ("ViT", {}),  # also Swin's
        ("CLIP", {}),
        ("DeiT", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),  # also ResNet's
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("EfficientNet", {}),
    ],
)
def test_preprocessing_matches_transformers(family, settings):
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**settings)
    assert_matches(transformers_preprocessor(processor), np.stack(processor(PICTURES)["pixel_values"]))


def test_a_processor_that_keeps_proportions_is_refused():
    with pytest.raises(ModelError, match="every image to one size"):
        transformers_preprocessor(transformers.CLIPImageProcessorPil(do_center_crop=False))


@pytest.fixture
def preprocessor():
    return timm_preprocessor({"input_size": (3, 224, 224)}, image_size=64)


def test_a_long_strip_is_not_blown_up(preprocessor):
    strip = Image.new("RGB", (1, 60_000), "red")
    assert max(preprocessor.resized(strip).size) < 3_000
    np.testing.assert_array_equal(*pixel_values(preprocessor, [strip, Image.new("RGB", (9, 9), "red")]))


def test_prepared_rows_hold_a_bounded_number_of_pixels(preprocessor, monkeypatch):
    expected = pixel_values(preprocessor, PICTURES)
    monkeypatch.setattr(pixels, "KEPT_BYTES", 2 * 64 * 64 * 3)
    rows = [preprocessor.prepare(encoded(picture)) for picture in PICTURES]
    assert [row.pixels is not None for row in rows] == [True] * 2 + [False] * 4
    np.testing.assert_array_equal(preprocessor.collate(rows)["pixel_values"], expected)
    with pytest.raises(InputError, match="damaged"):
        preprocessor.prepare(encoded(PICTURES[0])[:999])
    del rows
    assert preprocessor.prepare(PICTURES[0]).pixels is not None


def saved(model, folder):
    model.save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)


def tower_of(config, examples):
    return encoder_for(config, examples).towers[0]


def features(encoder):
    return encoder.embed([encoder.preprocessor.prepare(picture) for picture in PICTURES])


def assert_rebuilds(encoder):
    settings = TowerSettings(**json.loads(json.dumps(asdict(encoder.settings))))
    rebuilt = type(encoder)(settings, encoder.preprocessor)
    rebuilt.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(features(rebuilt), features(encoder))


@pytest.mark.parametrize(
    ("model_class", "sizes", "theirs"),
    [
        ("ViTForImageClassification", SMALL_VIT, lambda model, x: model.vit(x).last_hidden_state[:, 0]),
        ("Dinov2Model", SMALL_VIT, lambda model, x: model(x).pooler_output),
        (
            "CLIPModel",
            {"vision_config": SMALL_VIT, "text_config": SMALL},
            lambda model, x: model.vision_model(x).pooler_output,
        ),
        (
            "ResNetForImageClassification",
            {"hidden_sizes": [8, 32], "depths": [1, 1]},
            lambda model, x: model.resnet(x).pooler_output.flatten(1),
        ),
    ],
)
def test_a_transformers_folder_gives_its_own_features(model_class, sizes, theirs, tmp_path):
    model_class = getattr(transformers, model_class)
    model = model_class(model_class.config_class(**sizes)).eval()
    encoder = tower_of(TrainConfig(encoder=saved(model, tmp_path)), EXAMPLES)
    expected = theirs(model, torch.from_numpy(pixel_values(encoder.preprocessor, PICTURES)))
    torch.testing.assert_close(features(encoder), expected, atol=1e-4, rtol=1e-4)
    larger = tower_of(TrainConfig(encoder=str(tmp_path), image_size=48), EXAMPLES)
    assert (larger.preprocessor.framing.size, larger.dimension) == ((48, 48), 32)
    assert_rebuilds(larger)


def test_a_timm_model_of_fixed_size_takes_another(tmp_path):
    save_timm_model(tmp_path, "vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=1)
    encoder = tower_of(TrainConfig(encoder=str(tmp_path), image_size=64), EXAMPLES)
    assert (encoder.settings.kind, encoder.preprocessor.framing.size, encoder.dimension) == (
        "timm",
        (64, 64),
        24,
    )
    assert_rebuilds(encoder)


def test_augmentation_follows_the_seed_and_gradients_reach_the_backbone(small_swin):
    encoder = copy.deepcopy(tower_of(TrainConfig(encoder=str(small_swin)), EXAMPLES)).train()
    rows = [encoder.preprocessor.prepare(picture) for picture in PICTURES]
    views = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        views.append(encoder.augmented(rows)["pixel_values"])
    assert views[0].shape == encoder.tensors(rows)["pixel_values"].shape
    assert torch.equal(views[0], views[1]) and not torch.equal(views[0], views[2])
    encoder(views[0])[:, 0].sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters())


def test_only_thumbnails_get_the_small_default_size():
    def default_image_size(examples):
        return plan_for(examples, TrainConfig()).towers[0].image_size

    assert default_image_size(read_examples([PICTURES[0], b"damaged"], ["a", "b"])) == SMALL_IMAGE_SIZE
    assert default_image_size(EXAMPLES) is None


def test_an_encoder_that_cannot_read_the_data_is_refused(tmp_path):
    text_folder = saved(transformers.BertModel(transformers.BertConfig(vocab_size=9, **SMALL)), tmp_path)
    for name, cause in {
        "ngram": "cannot read the image inputs",
        "resnet1000": "not a folder or a model of timm",
        text_folder: "does not read images",
    }.items():
        with pytest.raises((InputError, ModelError), match=cause):
            encoder_for(TrainConfig(encoder=name), EXAMPLES)
    with pytest.raises(InputError, match="image_size is for images"):
        plan_for(read_examples(["a"], ["b"]), TrainConfig(image_size=64))
