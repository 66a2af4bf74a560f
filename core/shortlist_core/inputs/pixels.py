"""Images to an encoder's normalised pixels, exactly as its own library computes them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakSet

import numpy as np
from PIL import Image

from shortlist_core.format.schema import PIXEL_FEEDS, Framing, Preprocessing
from shortlist_core.inputs.base import Feeds, Preprocessor, batches_by_length
from shortlist_core.inputs.images import IMAGE
from shortlist_core.inputs.pictures import as_png, picture_of

MAX_ASPECT_RATIO = 32
"""Longer strips are cut to their middle first: a line of 1 x 60,000 pixels would grow to gigabytes."""


PIXELS_PER_BATCH = 8 * 224 * 224
"""Larger batches leave the CPU's cache and get slower per image."""
GPU_PIXELS_PER_BATCH = 64 * 224 * 224
KEPT_BYTES = 256 << 20
"""Decoded pixels that prepared rows may hold between them. Further rows are decoded again when needed."""


@dataclass(eq=False)
class ImageRow:
    source: Any
    """The caller's own value, known to decode."""
    pixels: np.ndarray | None = None  # uint8 [height, width, 3]


class PixelPreprocessor(Preprocessor):
    input = IMAGE
    feeds = PIXEL_FEEDS

    def __init__(self, settings: Preprocessing) -> None:
        self.settings, self.framing = settings, settings.framing
        self._pixels_per_batch = PIXELS_PER_BATCH
        self._holding_pixels: WeakSet[ImageRow] = WeakSet()

    @classmethod
    def of(cls, framing: Framing, mean: Sequence[float], std: Sequence[float], bgr: bool = False) -> Self:
        return cls(Preprocessing("pixels", framing=framing, mean=list(mean), std=list(std), bgr=bgr))

    def prepare(self, value: object) -> ImageRow:
        """Decodes in full even if the pixels are not kept, since nothing less finds a damaged image."""
        picture, row = picture_of(value), ImageRow(value)
        if len(self._holding_pixels) * 3 * math.prod(self.framing.size) < KEPT_BYTES:
            row.pixels = np.asarray(self.framed(picture))
            self._holding_pixels.add(row)
        return row

    def batches(self, rows: Sequence[ImageRow]) -> Iterator[list[int]]:
        return batches_by_length([math.prod(self.framing.size)] * len(rows), self._pixels_per_batch)

    def collate(self, rows: Sequence[ImageRow]) -> Feeds:
        return self.normalized(
            [self.framed(picture_of(row.source)) if row.pixels is None else row.pixels for row in rows]
        )

    def normalized(self, pictures: Sequence[Image.Image | np.ndarray]) -> Feeds:
        """RGB pictures of the encoder's size, as its input."""
        levels = np.stack([np.asarray(picture) for picture in pictures]).transpose(0, 3, 1, 2)
        values = (levels[:, ::-1] if self.settings.bgr else levels).astype(np.float32, order="C")
        mean, std = np.array([self.settings.mean, self.settings.std], np.float32)[:, :, None, None]
        values -= 255 * mean
        values /= 255 * std
        return {self.feeds[0]: values}  # [rows, 3, height, width]

    def example(self) -> bytes:
        return as_png(Image.linear_gradient("L").resize((32, 32)))

    def tune_for_gpu(self) -> list[ImageRow]:
        self._pixels_per_batch = GPU_PIXELS_PER_BATCH
        return super().tune_for_gpu()

    def framed(self, picture: Image.Image) -> Image.Image:
        return self._centre(self.resized(picture), *self.framing.size)

    def resized(self, picture: Image.Image) -> Image.Image:
        """The first step of framing. Repeating it changes nothing."""
        longest = MAX_ASPECT_RATIO * min(picture.size)
        if self.framing.fit == "cover" and max(picture.size) > longest:
            picture = self._centre(picture, min(picture.height, longest), min(picture.width, longest))
        height, width = self._resized_shape(picture.height, picture.width)
        return picture.resize((max(1, width), max(1, height)), self.framing.resample)

    def _resized_shape(self, height: int, width: int) -> tuple[int, int]:
        if self.framing.fit == "stretch":
            return self.framing.resize
        if self.framing.fit == "cover" and self.framing.resize[0] == self.framing.resize[1]:
            side, shorter = self.framing.resize[0], min(height, width)
            return side * height // shorter, side * width // shorter
        ratio = (min if self.framing.fit == "cover" else max)(
            height / self.framing.resize[0], width / self.framing.resize[1]
        )
        return round(height / ratio), round(width / ratio)

    def _centre(self, picture: Image.Image, height: int, width: int) -> Image.Image:
        centre = Image.new("RGB", (width, height), self.framing.fill)
        centre.paste(picture, (-self._margin(picture.width - width), -self._margin(picture.height - height)))
        return centre

    def _margin(self, excess: int) -> int:
        if self.framing.odd_margin == "floor":
            return excess // 2
        return round(excess / 2) if excess > 0 else -(-excess // 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings,)  # weak references do not pickle
