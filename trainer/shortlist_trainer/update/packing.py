"""Gives a stored tree of format 1 or 2 its coarse pass, and calibrates it anew."""

from dataclasses import replace

import numpy as np
import torch

from shortlist_trainer.heads import TreeHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.model import Holdout, TrainedModel
from shortlist_trainer.model.reranking import Stacked
from shortlist_trainer.trees.rescoring import JUDGED_ROWS, calibrate_rescoring, choose_oversampling


@torch.no_grad()
def with_coarse_pass(model: TrainedModel) -> TrainedModel:
    """Once its held-out rows are gone, it goes by rows drawn from its memory and keeps its calibration."""
    head, memory = model.head, model.memory
    if not (isinstance(head, TreeHead) and head.rescore and head.oversampling is None and memory):
        return model
    if not model.holdout or model.record.no_holdout:
        seed_stage(model.record.seed, 9)
        ids = model.ids[np.linspace(0, len(model.ids) - 1, JUDGED_ROWS).astype(int)]
        choose_oversampling(head, memory.means_of(ids, model.weights_by_id) + memory.noise(len(ids)))
        return model

    def embedded(rows: Holdout) -> Labelled:
        excluded = model.encoder.excluded(list(map(model.encoder.prepare, rows.inputs)))
        return Labelled.of(model.features(rows.inputs, "Embedding"), rows.truth, excluded)

    valid = embedded(model.holdout).renumbered(model.positions)
    choose_oversampling(head, head.trunk(valid.features))
    if not head.oversampling:
        return model
    calibrate_rescoring(head, valid)
    model = replace(model, measured=model.measured | {"flat_temperature": head.flat_temperature(valid)})
    if not (model.calibration and len(model.calibration.truth.ids)):
        return model
    return replace(
        model,
        true_scores=Stacked.of(model).true_scores(embedded(model.calibration), model.calibration.inputs),
    )
