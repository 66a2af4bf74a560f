"""Inputs made up from a model's own labels, to check an export on where no real row is at hand."""

from typing import Any

import numpy as np
from PIL import Image

from shortlist_core.format.schema import Field
from shortlist_core.inputs.base import Preprocessor
from shortlist_trainer.dataset.likeness import text_of
from shortlist_trainer.model import TrainedHead

COUNT = 96


def probes(model: TrainedHead, preprocessor: Preprocessor) -> list[Any]:
    """Made-up inputs of many lengths, always the same."""
    generator, catalog = np.random.default_rng(0), model.catalog

    def labels() -> list[int]:
        return generator.choice(model.ids, generator.choice([1, 1, 1, 2, 5, 20])).tolist()

    def text() -> str:
        return " ".join(text_of(catalog, label) for label in labels())[:10_000]

    def cell(field: Field) -> Any:
        cells = {
            "number": float(generator.choice(field.edges or [0])),
            "list": [text()],
            "sparse": {text(): 1},
        }
        return cells.get(field.type, text())

    def image() -> Image.Image:
        coarse = generator.integers(256, size=(*generator.integers(1, 12, 2), 3), dtype=np.uint8)
        return Image.fromarray(coarse).resize((48, 48))

    def vector() -> np.ndarray:
        mean, spread = model.head.trunk.mean.numpy(), model.head.trunk.spread.numpy()
        return mean + spread * generator.standard_normal(len(mean), np.float32)

    makers = {
        "text": text,
        "record": lambda: {field["name"]: cell(Field(**field)) for field in preprocessor.settings.fields},
        "history": lambda: [catalog.names[label] for label in labels()],
        "image": image,
        "vector": vector,
    }
    return [makers.get(model.input, preprocessor.example)() for _ in range(COUNT)]
