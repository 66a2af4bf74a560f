"""The settings of fine-tuning, which follow the size of the encoder."""

from dataclasses import dataclass

from shortlist_trainer.runs.config import TrainConfig


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    """The rows of a step, over all processes."""
    learning_rate: float
    """The encoder's."""
    head_learning_rate: float
    weight_decay: float
    trains_vocabulary: bool
    """A step reads few of the token embeddings, but would update them all: often most of the weights."""


_WEIGHT_DECAY = {"text": 0.01, "image": 0.05}

SMALL_ENCODER = 25_000_000
"""Trained weights. Up to here an encoder takes the full rate; a larger one would lose what it knows."""
LEARNING_RATES = {"text": (2e-5, 1e-4), "image": (1e-5, 2e-5)}
"""The rate for the largest encoders, and the full rate. Vision transformers forget the fastest."""
HEAD_LEARNING_RATE = 1e-3


def chosen_recipe(config: TrainConfig, kind: str, rows: int, weights: int) -> Recipe:
    """`weights` counts those of the encoder, without its vocabulary."""
    lowest, full = LEARNING_RATES[kind]
    rate = config.learning_rate or max(lowest, full * min(1, SMALL_ENCODER / weights))
    return Recipe(
        epochs=config.epochs or max(3, min(10, 200_000 // rows)),
        batch_size=config.batch_size or max(8, min(32, rows // 64), min(256, rows // 4096)),
        learning_rate=rate,
        head_learning_rate=rate if config.preset else HEAD_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY[kind],
        trains_vocabulary=bool(config.preset),
    )
