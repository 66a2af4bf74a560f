"""Weights for the labels that no training row has."""

import numpy as np
import torch
from torch.nn import functional

from shortlist_core.data.examples import Examples
from shortlist_trainer.dataset.label_texts import as_inputs, text_field
from shortlist_trainer.dataset.likeness import borrowed
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import fit_platt
from shortlist_trainer.towers.base import Encoder

MIN_PAIRS = 20
"""The fewest pairs of a validation row and such a label to calibrate on."""


@torch.no_grad()
def place_by_likeness(flat: FlatHead, train: Examples) -> None:
    """Each takes after the labels whose texts are like its own."""
    counts, (weights, biases) = train.targets.counts(len(train.catalog)), flat.output.parameters()
    if len(new := np.flatnonzero(counts == 0)):
        old = np.flatnonzero(counts)
        weights[new], biases[new] = borrowed(
            train.catalog, new, old, weights[old], biases[old], flat.renormalizes
        )


@torch.no_grad()
def turn_toward_texts(flat: FlatHead, encoder: Encoder, train: Examples, valid: Labelled) -> None:
    """Turn the unseen labels of label sets halfway toward their texts, and calibrate them on validation."""
    field, truth = text_field(train.kind, train.fields), valid.truth
    new = np.flatnonzero(train.targets.counts(len(train.catalog)) == 0)
    if field is None or not flat.multilabel or np.isin(truth.ids, new).sum() < MIN_PAIRS:
        return
    texts = encoder.embed(list(map(encoder.prepare, as_inputs(train.catalog, new.tolist(), field))))
    centre = (values := flat.trunk(valid.features)).mean(0)
    directions = functional.normalize(flat.trunk(texts) - centre) + functional.normalize(
        flat.output.weight[new]
    )
    # Each row's best, since a list seldom has room for a second.
    tops = [((some - centre) @ directions.T).max(1, keepdim=True) for some in flat.slices(values)]
    scores, places = (torch.cat(parts) for parts in zip(*tops, strict=True))
    hits = np.bincount(truth.owners, truth.ranks_in(new[places.numpy()]) == 1, len(truth))
    spread = scores.std().clamp(min=1e-6)  # Platt's scale has bounds
    platt = fit_platt(scores[:, 0] / spread, torch.from_numpy(hits))
    flat.output.weight[new] = weights = platt.scale / spread * directions
    flat.output.bias[new] = platt.shift - weights @ centre
