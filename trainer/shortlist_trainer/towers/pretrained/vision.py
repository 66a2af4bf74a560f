"""What all image encoders share."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from shortlist_core.errors import ModelError
from shortlist_core.format.schema import TowerSettings
from shortlist_core.inputs.pictures import picture_of
from shortlist_core.inputs.pixels import ImageRow, PixelPreprocessor
from shortlist_trainer.towers.base import Tower

CROP_AREA = (0.35, 1.0)
"""Shares of the picture. ImageNet's recipe goes down to 0.08, which takes hundreds of epochs to pay off."""
CROP_PROPORTIONS = (3 / 4, 4 / 3)


class VisionTower(Tower):
    preprocessor: PixelPreprocessor

    def __init__(self, settings: TowerSettings, preprocessor: Any, backbone: Any = None) -> None:
        super().__init__(settings, preprocessor)
        self.backbone = self._untrained() if backbone is None else backbone
        self.dimension = self._trial().shape[1]

    def _untrained(self) -> Any:
        raise NotImplementedError

    @torch.no_grad()
    def _trial(self) -> Tensor:
        """Few backbones state their width, or the image sizes that they take, in the same way."""
        size = self.preprocessor.framing.size
        try:
            return self.eval()(torch.zeros(1, 3, *size))
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(
                f"the encoder {self.settings.name!r} cannot read RGB images of {size[1]} x {size[0]} pixels: "
                f"{error!s:.200}"
            ) from error

    def augmented(self, rows: Sequence[ImageRow]) -> dict[str, Tensor]:
        feeds = self.preprocessor.normalized([self._random_view(picture_of(row.source)) for row in rows])
        return {name: torch.from_numpy(feed) for name, feed in feeds.items()}

    def _random_view(self, picture: Image.Image) -> Image.Image:
        from torchvision.transforms import RandomResizedCrop

        framing = self.preprocessor.framing
        height, width = framing.size
        proportions = [width / height * change for change in CROP_PROPORTIONS]
        top, left, down, across = RandomResizedCrop.get_params(picture, CROP_AREA, proportions)
        view = picture.resize((width, height), framing.resample, (left, top, left + across, top + down))
        return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if torch.rand(()) < 0.5 else view
