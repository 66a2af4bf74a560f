"""Any model of timm, without its classifier."""

import math
from typing import Any, NamedTuple, Self

import timm
from PIL import Image
from torch import Tensor

from shortlist_core.data.examples import Examples
from shortlist_core.errors import ModelError
from shortlist_core.format.schema import Framing, TowerSettings
from shortlist_core.inputs.pixels import PixelPreprocessor
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.towers.pretrained.hub import (
    is_bare_name,
    loading,
    source_of,
    split_revision,
    without_timm_prefix,
)
from shortlist_trainer.towers.pretrained.vision import VisionTower

_FITS: dict[str, Any] = {"center": "cover", "border": "contain", "squash": "stretch"}


class TimmTower(VisionTower):
    def _untrained(self) -> Any:
        return timm.create_model(self.settings.architecture, **self.settings.arguments)

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.backbone(pixel_values)

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        with loading(name := plan.name):
            place, revision = split_revision(without_timm_prefix(name))
            timm_name, pretrained, arguments, commit, overlay = _described(place, revision)
            preprocessor = timm_preprocessor(pretrained, plan.image_size)
            if plan.image_size and pretrained.get("fixed_input_size"):
                arguments["img_size"] = preprocessor.framing.size  # timm resamples the position embeddings
            arguments["num_classes"] = 0
            backbone = timm.create_model(
                timm_name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
            )
        architecture = backbone.pretrained_cfg["architecture"]
        name = name.removesuffix(f"@{revision}")
        settings = TowerSettings(
            "timm", name, revision=commit, architecture=architecture, arguments=arguments
        )
        return cls(settings, preprocessor, backbone)


def timm_preprocessor(pretrained: dict[str, Any], image_size: int | None = None) -> PixelPreprocessor:
    """What `timm.data.create_transform` does for a model with this pretrained configuration."""
    data = timm.data.resolve_data_config(pretrained_cfg=pretrained)
    _, height, width = data["input_size"]
    red, green, blue = (round(255 * level) if data["crop_mode"] == "border" else 0 for level in data["mean"])
    framing = Framing(
        size=(height, width),
        resize=(math.floor(height / data["crop_pct"]), math.floor(width / data["crop_pct"])),
        fit=_FITS[data["crop_mode"]],
        resample=Image.Resampling[data["interpolation"].upper()].value,
        odd_margin="round",
        fill=(red, green, blue),
    )
    return PixelPreprocessor.of(framing.scaled_to(image_size), data["mean"], data["std"])


class _Described(NamedTuple):
    name: str
    """In timm's spelling."""
    pretrained: dict[str, Any]
    arguments: dict[str, Any]
    commit: str | None = None
    overlay: dict[str, str] | None = None
    """What holds a model of timm's own registry to that commit."""


def _described(place: str, revision: str | None) -> _Described:
    if not is_bare_name(place):
        source = source_of(place, revision)
        if (config := source.json("config.json")) is None:
            raise ModelError(f"the encoder {place!r} lacks config.json")
        name = f"hf-hub:{place}@{source.commit}" if source.commit else f"local-dir:{place}"
        arguments = dict(config.get("model_args") or {})
        return _Described(name, config.get("pretrained_cfg", config), arguments, source.commit)
    if not timm.is_model(place):
        raise ModelError(
            f"the encoder {place!r} is not a folder or a model of timm; "
            "a model on huggingface.co is named OWNER/NAME"
        )
    pretrained = timm.models.get_pretrained_cfg(place).to_dict()
    if not pretrained.get("hf_hub_id"):
        if revision:
            raise ModelError(f"the encoder {place!r} is not on huggingface.co, so it has no revisions")
        return _Described(place, pretrained, {})
    repository, own_revision = split_revision(pretrained["hf_hub_id"])
    commit = source_of(repository, revision or own_revision).commit
    return _Described(
        place, pretrained, {}, commit, {"hf_hub_id": f"{repository}@{commit}"} if commit else None
    )
