"""A trained model, and what it remembers of its rows."""

from shortlist_trainer.model.trained import Holdout, TrainedHead, TrainedModel

__all__ = ["Holdout", "TrainedHead", "TrainedModel"]
