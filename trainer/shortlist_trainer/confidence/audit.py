"""Finds rows whose label is probably wrong, by base classifiers that did not train on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.examples import Examples
from shortlist_core.data.field_types import with_fields
from shortlist_core.errors import InputError
from shortlist_core.system.progress import silenced
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import fit_temperature
from shortlist_trainer.plan import MAX_DENSE_LABELS, MAX_MARGIN_LABELS, head_plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.relabelling import Voter
from shortlist_trainer.tklr.stages import Part, Stages
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.towers.embedding import Prepared, by_tower

FOLDS = 5
MIN_SCORE = 0.5
MIN_CONFUSION, MIN_PAIR_ROWS = 0.25, 10
"""Two labels cannot be told apart if this share of the rows of each is taken for the other."""
MAX_NOISE = 0.5


class Suspect(NamedTuple):
    row: int
    """Its position among the examples."""
    label: str
    suggested: str
    score: float
    """The probability that the label is a slip."""


class Audit(NamedTuple):
    rows: list[Suspect]
    pairs: list[tuple[str, str, float]]
    """With the share of their rows that is taken for the other. Both lists have the worst first."""


def audit(examples: Examples, config: TrainConfig, device: torch.device) -> Audit:
    """The doubtful rows and confused labels, by a new encoder. Pretrained features stay in the cache."""
    if examples.targets.multilabel or examples.kind == "history":
        raise InputError("an audit needs one right label a row, which label sets and next items do not have")
    if len(examples.catalog) > MAX_DENSE_LABELS or len(examples) < FOLDS or len(examples.catalog) < 2:
        raise InputError(f"an audit takes from 2 to {MAX_DENSE_LABELS:,} labels, and at least {FOLDS} rows")
    with silenced():
        examples = with_fields(examples)
    plan, count = plan_for(examples, config), len(examples.catalog)
    if len(plan.towers) > 1:  # each as it would be alone, since the recipe for a join memorises
        alone = plan_for(examples, replace(config, encoder="ngram", cascade=False)).towers[0]
        plan = replace(plan, towers=(alone, *plan.towers[1:]))
    encoder, folds = create_encoder(plan, examples), replace(config, m=FOLDS, alpha=1 - 1 / FOLDS)
    rows, groups, logits = Prepared.of(examples, encoder), np.unique(examples.keys, False, True)[1], []
    for place, tower in enumerate(encoder.towers):
        prepared, start = rows.of_tower(place), None
        if tower.settings.recipe == "margins":
            features, start = tower.learn([row for (row,) in prepared.rows], examples, config)
        elif tower.learns:  # its table would have memorised the labels in question
            continue
        else:
            (features,) = by_tower(Encoder(tower), prepared, device, "Embedding")
        labelled = Labelled.of(cast(Tensor, features), examples.targets)
        part = Part(labelled, labelled, count, head_plan(folds, len(examples), count, False), start)
        logits.append(_out_of_bag_logits(list(Stages([part], folds).ensemble(groups))))
    if not logits:
        raise InputError(
            f"with more than {MAX_MARGIN_LABELS} labels, or with names as texts, n-grams memorise their "
            "rows and cannot audit them; give a pretrained --encoder"
        )
    return _judged(examples, logits)


@torch.no_grad()
def _out_of_bag_logits(voters: list[Voter]) -> Tensor:
    """[rows, labels]: each row's, by the one voter that did not train on it or on a copy of it."""
    logits = torch.zeros(len(voters[0].features), voters[0].head.label_count)
    for head, features, seen in voters:
        assert seen is not None
        logits[~seen] = head.logits(features[~seen])
    return logits


def _judged(examples: Examples, towers: Sequence[Tensor]) -> Audit:
    labels, names = torch.from_numpy(examples.targets.ids), examples.catalog.names
    logits = torch.stack([scores / fit_temperature(scores, labels)[0] for scores in towers]).mean(0)
    slips, others = _slips(logits, labels), logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
    worst = slips.argsort(descending=True, stable=True)[: int((slips > MIN_SCORE).sum())].tolist()
    rows = [Suspect(row, names[labels[row]], names[others[row]], slips[row].item()) for row in worst]
    counts, taken = (
        labels.bincount().tolist(),
        Counter(zip(labels.tolist(), logits.argmax(1).tolist(), strict=True)),
    )
    pairs = [
        (names[one], names[other], (count + taken[other, one]) / (counts[one] + counts[other]))
        for (one, other), count in taken.items()
        if one < other
        and taken[other, one]
        and counts[one] + counts[other] >= MIN_PAIR_ROWS
        and min(count / counts[one], taken[other, one] / counts[other]) >= MIN_CONFUSION
    ]
    return Audit(rows, sorted(pairs, key=lambda pair: -pair[2]))


def _slips(logits: Tensor, labels: Tensor) -> Tensor:
    """A label is the classifier's draw at some temperature, or else a slip to any label. Both are fitted."""
    point = torch.tensor([0.0, -3.0], requires_grad=True)

    def terms() -> tuple[Tensor, Tensor]:
        noise = MAX_NOISE * point[1].sigmoid()
        drawn = (logits * point[0].exp()).log_softmax(1).gather(1, labels[:, None])[:, 0]
        return drawn + (-noise).log1p(), (noise / logits.shape[1]).log().expand_as(drawn)

    def loss() -> Tensor:
        optimizer.zero_grad()
        (value := -torch.logaddexp(*terms()).mean() + 1e-4 * point.square().sum()).backward()
        return value

    optimizer = torch.optim.LBFGS([point], max_iter=30, line_search_fn="strong_wolfe")
    with torch.enable_grad():
        optimizer.step(loss)
    right, slip = terms()
    return (slip - right).detach().double().sigmoid()
