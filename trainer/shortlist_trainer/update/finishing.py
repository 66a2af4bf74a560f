"""The last pass of training, over the rows that were held out. All choices and figures are fixed by then."""

from dataclasses import replace

import numpy as np
import torch

from shortlist_trainer.dataset.split import Split, merged
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.model import Holdout, TrainedModel
from shortlist_trainer.model.memory import Rows
from shortlist_trainer.model.reranking import Stacked, with_second_stage
from shortlist_trainer.update.revising import Revision, counted


@torch.no_grad()
def finished(model: TrainedModel, split: Split, valid: Labelled, calibration: Labelled) -> TrainedModel:
    """With its second stage and scores for `coverage`; then with the held-out rows learned, unless given.

    The head learns them as in an update, and a table of n-grams then learns what is particular to each.
    """
    # The model's ids are the positions in its head, and the split's are not.
    ids, head = model.catalog.ids_of(split.train.catalog.names), model.head
    valid, calibration = valid.renumbered(ids), calibration.renumbered(ids)
    model = with_second_stage(model, head, valid, split.valid.inputs)
    scores, temperature = (
        _as_it_will_rank(model, split, valid).true_scores(calibration, split.calibration.inputs),
        head.flat_temperature(valid),
    )
    model = model.with_stage(
        model.second_stage, true_scores=scores, measured={"flat_temperature": temperature}
    )
    if split.held_out is None:
        return model

    seed_stage(model.record.seed, 8)
    examples, inputs = (
        split.held_out.in_catalog(model.catalog),
        [*split.valid.inputs, *split.calibration.inputs],
    )
    features = torch.cat([valid.features, calibration.features])
    truth = replace(examples.targets, weights=examples.targets.weights / np.float32(model.typical_weight))
    revised = Revision(model, model.catalog, Rows(head.trunk(features)[split.places], truth)).run(
        checks=False
    )
    revised.head.trunk = head.trunk
    model = counted(model, model.catalog, merged(examples))
    model = replace(model, head=revised.head, memory=revised.memory).with_ids(model.catalog, revised.ids)

    tower, truth = model.encoder.towers[0], truth.renumbered(model.positions)
    tower.recount(model.head, evidence := model.evidence[model.ids])
    tower.extend(inputs)
    features = tower.learn_more(model.head, evidence, features, inputs, truth, split.places)
    # The export can still compare itself with this model on these rows, though not measure it.
    figures = Stacked.of(model).measure(
        valid._replace(features=features[: len(split.valid)]), split.valid.inputs
    )
    holdout = Holdout(split.valid.inputs, valid.truth, figures)
    return model.with_stage(model.second_stage, holdout=holdout, familiarity=model.familiarity.padded(tower))


def _as_it_will_rank(model: TrainedModel, split: Split, valid: Labelled) -> Stacked:
    """A stand-in for the finished model that has not learned the calibration rows.

    The last pass makes a head surer, and a second stage, fitted to the head before it, magnifies that. So the
    validation rows are learned in place of all held-out ones.
    """
    if split.held_out is None or not model.second_stage:
        return Stacked.of(model)
    seed_stage(model.record.seed, 8)
    weight = split.held_out.targets.weights.sum() / model.typical_weight / len(valid.truth.weights)
    truth = replace(valid.truth, weights=np.full_like(valid.truth.weights, weight))
    revised = Revision(model, model.catalog, Rows(model.head.trunk(valid.features), truth)).run(checks=False)
    revised.head.trunk = model.head.trunk
    return Stacked(revised.head, revised.ids, model.blender)
