"""Any vision model that transformers can load, or the vision half of one such as CLIP."""

import inspect
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor

from shortlist_core.data.examples import Examples
from shortlist_core.errors import ModelError
from shortlist_core.format.schema import Framing, TowerSettings
from shortlist_core.inputs.pictures import picture_of
from shortlist_core.inputs.pixels import PixelPreprocessor
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.towers.pretrained.hub import config_json, loading, source_of, split_revision
from shortlist_trainer.towers.pretrained.vision import VisionTower

RESIZE_POSITIONS = "interpolate_pos_encoding"


class TransformersVisionTower(VisionTower):
    def _untrained(self) -> Any:
        config = transformers.AutoConfig.for_model(**self.settings.config)
        backbone = transformers.AutoModel.from_config(config, dtype=torch.float32)
        if not self.settings.pooler:
            backbone.pooler = None
        return backbone

    def forward(self, pixel_values: Tensor) -> Tensor:
        output = self.backbone(pixel_values=pixel_values, **self._options())
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state  # [rows, channels, height, width] or [rows, tokens, channels]
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = getattr(getattr(self.backbone, "embeddings", None), "cls_token", None) is not None
        return states[:, 0] if has_class_token else states.mean(1)

    def _options(self) -> dict[str, bool]:
        """At another size than its own, a backbone must be told to resample its position embeddings."""
        native = getattr(self.backbone.config, "image_size", None)
        is_native = self.preprocessor.framing.size == (
            (native, native) if isinstance(native, int) else tuple(native or ())
        )
        can_be_told = RESIZE_POSITIONS in inspect.signature(self.backbone.forward).parameters
        return {RESIZE_POSITIONS: True} if can_be_told and not is_native else {}

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        with loading(name := plan.name):
            source = source_of(*split_revision(name))
            folder = source.folder("", "config.json", "preprocessor_config.json", "processor_config.json")
            source.weights()
            backbone = _pretrained_backbone(name, folder)
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", trust_remote_code=False
            )
            preprocessor = transformers_preprocessor(processor, plan.image_size)
        has_pooler = getattr(backbone, "pooler", None) is not None
        settings = TowerSettings(
            "vision",
            source.name,
            revision=source.commit,
            config=config_json(backbone.config),
            pooler=has_pooler,
        )
        return cls(settings, preprocessor, backbone)


def _pretrained_backbone(name: str, folder: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config = getattr(config, "vision_config", config)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder would go on hiding patches
    backbone, report = transformers.AutoModel.from_pretrained(
        folder, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if backbone.main_input_name != "pixel_values":
        raise ModelError(f"the encoder {name!r} does not read images")
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if any(key.startswith("pooler.") for key in missing):
        backbone.pooler = None  # a classifier's checkpoint has none, and it would be left random
    if others := [key for key in missing if not key.startswith("pooler.")]:
        raise ModelError(f"the encoder {name!r} lacks {len(others):,} of its weights, such as {others[0]}")
    return backbone


def transformers_preprocessor(processor: Any, image_size: int | None = None) -> PixelPreprocessor:
    """The preprocessor that gives the same pixels as this image processor.

    Each family reads its settings in a way of its own (ConvNeXt's `crop_pct`, MobileViT's BGR,
    EfficientNet's second division), so the processor is watched at work and not second-guessed.
    """

    def theirs(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(processor(picture_of(pixels))["pixel_values"][0], np.float64)  # [3, height, width]

    black, white, red = (theirs(np.full((64, 64, 3), colour, np.uint8)) for colour in (0, 255, (255, 0, 0)))
    size = black.shape[-2:]
    black, white, red = (plain[:, size[0] // 2, size[1] // 2] for plain in (black, white, red))
    std = 1 / (white - black)
    colours = (-black * std).round(6).tolist(), std.round(6).tolist(), bool(red[0] == black[0])
    noise = np.random.default_rng(0).integers(0, 256, (301, 418, 3), np.uint8)
    expected = theirs(noise)
    for framing in _possible_framings(processor, size):
        trial = PixelPreprocessor.of(framing, *colours)
        ((ours,),) = trial.collate([trial.prepare(noise)]).values()
        if ours.shape == expected.shape and np.abs((ours - expected) * std[:, None, None]).max() < 1.5 / 255:
            return PixelPreprocessor.of(framing.scaled_to(image_size), *colours)
    raise ModelError(
        f"the encoder's {type(processor).__name__} does not resize and crop every image to one size, "
        "which Shortlist needs"
    )


def _possible_framings(processor: Any, size: tuple[int, int]) -> Iterator[Framing]:
    stated = processor.size
    height, width = (stated.get(side) or stated.get("shortest_edge") or 1 for side in ("height", "width"))
    for share in (1, getattr(processor, "crop_pct", None) or 224 / 256):
        for fit in ("cover", "stretch"):
            yield Framing(size, (int(height / share), int(width / share)), fit, int(processor.resample))
