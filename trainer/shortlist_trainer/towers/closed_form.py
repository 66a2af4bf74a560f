"""Training with few examples or none. No row can be spared for validation, so the head is solved for."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.examples import Examples
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.schema import Figures, TrainingRecord
from shortlist_core.system.progress import note, silenced
from shortlist_trainer.confidence.familiarity import Familiarity, measured
from shortlist_trainer.dataset.label_texts import described_labels, reads_like_words, with_text_rows
from shortlist_trainer.dataset.split import Prepared, Split, default_holdout, split_rows
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import placed
from shortlist_trainer.runs.processes import Processes
from shortlist_trainer.runs.run import Run, fingerprint
from shortlist_trainer.runs.stages import check_reading
from shortlist_trainer.tklr.ridge import MAX_KERNEL_ROWS, MIN_JUDGED_ROWS, fair_rows, solve
from shortlist_trainer.tklr.stages import Stages
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.bags.ngram import NgramTower
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.trees.building import Taxonomy
from shortlist_trainer.trees.kinds import HeadKind

METHOD = "ridge"
MAX_ROWS_PER_LABEL = 10
BLUR = 0.8
_OF_GRADIENT_DESCENT = "loss k m alpha epochs batch_size learning_rate valid_fraction split finetune cascade"


def suits_closed_form(examples: Examples, valid: Examples | None, config: TrainConfig) -> bool:
    """Few rows of text a label, and no option that asks for gradient descent or for held-out rows."""
    asked = [
        name for name in _OF_GRADIENT_DESCENT.split() if getattr(config, name) != getattr(TrainConfig, name)
    ]
    asked += ["valid"] * (valid is not None)
    if not len(examples) and asked:
        raise InputError(f"{asked[0]} needs examples, and there is only a catalog")
    if asked or examples.groups is not None or examples.times is not None:
        return False
    if examples.kind != "text" or examples.targets.multilabel:
        return False
    rows, labels, present = len(examples), len(examples.catalog), len(np.unique(examples.targets.ids))
    if rows == present:  # none could be held out
        return True
    few = (
        rows <= MAX_ROWS_PER_LABEL * labels and rows + labels <= MAX_KERNEL_ROWS and config.encoder != "ngram"
    )
    return few and (present < labels or len(fair_rows(examples)) >= MIN_JUDGED_ROWS)


def fit_closed_form(
    given: Examples, kind: HeadKind, taxonomy: Taxonomy | None, config: TrainConfig, run: Run
) -> TrainedModel:
    if len(names := given.catalog.names) < 2:
        raise DataError(f"{given.source} has only one label, {names[0]!r}; ranking needs at least two")
    described = described_labels(given)
    use_names = reads_like_words(names) if config.label_names is None else config.label_names
    examples = with_text_rows(given, labels := np.flatnonzero(described | use_names))
    optional = np.append(np.zeros(len(given), bool), ~described[labels] & (config.label_names is None))
    note(
        f"{len(names):,} labels, {len(given):,} rows and {len(labels):,} label texts: the head is solved for"
    )

    encoder = create_encoder(config, examples)
    check_reading(encoder, examples, rows := Prepared.of(examples, encoder))
    if encoder.pretrained and run.processes.count > 1:
        run.identified(fingerprint(config, encoder, taxonomy, examples))
    run.dismiss_followers()
    features = []
    for place, tower in enumerate(encoder.towers):
        if isinstance(tower, NgramTower):
            tower.project(len(examples))
        alone = Run(Processes() if tower.learns else Processes(run.processes.device))
        with placed(own := Encoder(tower), alone.processes.device):
            features.append(alone.labelled(own, rows.of_tower(place), "Embedding", own.pretrained).features)
    seed_stage(config.seed, 3)
    solved = solve(features, examples, optional, may_drop_ngrams=not config.encoder)
    kept = slice(0 if solved.uses_ngrams else -1, None)
    encoder, joined = Encoder(*list(encoder.towers)[kept]), torch.cat(features[kept], 1)
    if optional.any():
        note(f"The labels' names {'count' if solved.uses_names else 'do not help'} as examples")

    train = Labelled.of(joined, examples.targets)
    grown = _grown(kind, solved.head, train, taxonomy, config)
    record = TrainingRecord(
        METHOD, config.k, 0, 1.0, config.seed, len(given), 0, 0, 0.0, 0.0, 0.0,
        {METHOD: solved.figures} if solved.figures else {},
        _cross_entropy(joined, examples, config) if solved.figures else {},
        no_holdout=True,
    )  # fmt: skip
    order = np.random.default_rng(config.seed).permutation(len(examples))
    held = order[order < len(given)][: len(given) // 3]
    familiarity = Familiarity()
    if encoder.pretrained and len(held):
        others = joined[np.setdiff1d(order, held)]
        familiarity = measured(encoder, solved.head, familiarity, others, joined[held], ())
    split = Split(examples, examples.take(np.sort(order[:MAX_KERNEL_ROWS]).tolist()), examples.take([]))
    model = TrainedModel.of(encoder, grown, split, record, familiarity, [train])
    scores = solved.true_scores[: None if grown.head is solved.head else 0]
    return replace(model, true_scores=scores, calibration=None)


def _grown(
    kind: HeadKind, flat: FlatHead, train: Labelled, taxonomy: Taxonomy | None, config: TrainConfig
) -> Grown:
    """A search is tuned on blends of the rows, with labels that are drawn from the flat head's scores."""
    if kind.grow is None:
        return Grown.unchanged(flat)

    def blends(count: int) -> Labelled:
        first, second = train.features[torch.randint(len(train.features), (2, count))]
        scores, ids = flat.top_k(features := first + BLUR * torch.rand(count, 1) * second, 50)
        return Labelled(features, ids.gather(1, scores.multinomial(1))[:, 0])

    more = blends(MAX_KERNEL_ROWS)
    rows = Labelled(torch.cat([train.features, more.features]), torch.cat([train.labels, more.labels]))
    stages = Stages(rows, blends(2_000), flat.label_count, replace(config, loss="ce"), 0, taxonomy=taxonomy)
    return kind.grow(stages, flat, Targets.plain(rows.labels))


def _cross_entropy(features: Tensor, examples: Examples, config: TrainConfig) -> Figures:
    """The baseline that every run reports, on a held-out part of the rows."""
    truth = examples.targets
    train, held = split_rows(truth, max(MIN_JUDGED_ROWS, default_holdout(len(truth))), config.seed)
    parts = (Labelled.of(features[rows], truth.take(rows)) for rows in (train, held))
    stages = Stages(next(parts), next(parts), len(examples.catalog), replace(config, loss="ce", epochs=5), 0)
    with silenced():
        return stages.calibrate(stages.train_classifier(stages.plain)).measure(*stages.valid)
