"""The cascade: the n-grams answer what they are sure of, and the joined model the rest."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from shortlist_core.evaluation.metrics import row_scores
from shortlist_core.format.schema import Figures, Gate
from shortlist_core.request.options import DEFAULT_K
from shortlist_trainer.confidence.familiarity import Familiarity
from shortlist_trainer.dataset.split import Split
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.allowance import allowance
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.trunks import JoinedTrunk
from shortlist_trainer.tklr.stages import Stages
from shortlist_trainer.towers.base import Encoder

UNFAMILIAR_SHARE = 0.05
"""The least common texts are always escalated, since n-grams can be sure of what they have never seen."""
CLEARANCE = 1e-4
"""Relatively. A row that lay just on the gate would fall to either side by rounding."""
CURVE_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 1)


def gated(
    quick: FlatHead, joined: FlatHead, stages: Stages, known: Familiarity, encoder: Encoder, split: Split
) -> tuple[FlatHead, list[Figures]]:
    """`cascade`, calibrated. The stages' features gain the column that its gate reads."""
    commonness = known.commonness(encoder.towers[0], split.valid.inputs)
    head, curve = cascade(quick, joined, stages.valid, torch.from_numpy(commonness))
    stages.train, stages.valid = (
        rows._replace(features=known.features(encoder, head, rows.features, part.inputs))
        for rows, part in ((stages.train, split.train), (stages.valid, split.valid))
    )
    head.calibrate(stages.valid)
    return head, curve


@torch.no_grad()
def cascade(
    quick: FlatHead, joined: FlatHead, valid: Labelled, commonness: Tensor
) -> tuple[FlatHead, list[Figures]]:
    """The head with the cheapest gate that keeps the accuracy, and the curve of accuracy against cost."""
    trunk = cast(JoinedTrunk, joined.trunk)
    alone = valid._replace(features=valid.features[:, : trunk.first.dimension])
    best, first = (part[:, 0] for part in quick.top_k(alone.features, 1))
    floor = (1 - CLEARANCE) * commonness.quantile(UNFAMILIAR_SHARE, interpolation="lower").item()
    # Few validation rows tell the two apart, so the joined model's probabilities stand in for the truth.
    probabilities = (joined.log_probabilities(rows).exp() for rows in joined.slices(valid.features))
    pairs = zip(probabilities, joined.slices(first), strict=True)
    regrets = torch.cat([scored.amax(1) - scored.gather(1, ids[:, None])[:, 0] for scored, ids in pairs])
    order = best.where(commonness >= floor, -1).argsort(stable=True)
    # A few rows make up the loss, so it is taken two standard errors above its estimate.
    lost, squares = (values[order].flip(0).cumsum(0).flip(0) for values in (regrets, regrets**2))
    remaining = (lost + 2 * squares.sqrt()) / len(order)
    count = int(max((remaining > allowance(1, len(order))).sum(), (commonness < floor).sum()))
    threshold = (1 - CLEARANCE) * best[order[count]].item() if count < len(order) else 2.0

    first_weights = joined.output.weight[:, : trunk.first.width]
    boost = (quick.output.weight.norm() / first_weights.norm()).item()
    rule = Gate(threshold, floor, quick.label_count, quick.multilabel, boost)
    gate = JoinedTrunk(trunk.first, trunk.second, rule)
    gate.gate.load_state_dict(quick.output.state_dict())
    weights = torch.cat([joined.output.weight, (quick.output.bias - joined.output.bias)[:, None]], 1)

    scores = [
        row_scores(h.placings(rows, DEFAULT_K).ranks, valid.truth)
        for h, rows in ((quick, alone), (joined, valid))
    ]
    places = np.argsort(order.numpy())

    def point(escalated: int) -> Figures:
        figures = {
            key: np.where(places < escalated, scores[1][key], scores[0][key]) for key in ("top1", "top5")
        }
        return {"escalated": escalated / len(places)} | {
            key: float(hits.mean()) for key, hits in figures.items()
        }

    curve = [point(count), *(point(round(share * len(places))) for share in CURVE_SHARES)]
    return type(joined).over(gate, weights, joined.output.bias), curve
