"""From examples to a trained model, by the method of TkLR."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from shortlist_core.data.examples import Examples
from shortlist_core.data.field_types import with_fields
from shortlist_core.format.schema import Figures
from shortlist_trainer.confidence.cascade import cascade
from shortlist_trainer.confidence.familiarity import ENOUGH_ROWS, Familiarity, measured
from shortlist_trainer.dataset.label_texts import with_label_texts
from shortlist_trainer.dataset.split import Prepared, Split, split_examples
from shortlist_trainer.finetuning.recipes import with_preset
from shortlist_trainer.finetuning.tuner import FineTuner
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import placed
from shortlist_trainer.runs.joined import JoinedStages
from shortlist_trainer.runs.run import Run, for_the_leader
from shortlist_trainer.runs.stages import CheckpointedStages, embed
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.towers.closed_form import fit_closed_form, suits_closed_form
from shortlist_trainer.towers.unseen_labels import place_by_likeness, turn_toward_texts
from shortlist_trainer.trees.building import read_taxonomy
from shortlist_trainer.trees.kinds import chosen_head


@for_the_leader
def fit(examples: Examples, valid: Examples | None, config: TrainConfig, run: Run) -> TrainedModel:
    config.check_against(examples)
    config = with_preset(config, examples.kind)
    head_kind = chosen_head(config, len(examples.catalog))
    names, file = examples.catalog.names, config.taxonomy
    taxonomy = read_taxonomy(Path(file), names, config.encoding) if file else None
    if suits_closed_form(examples, valid, config):
        return fit_closed_form(examples, head_kind, taxonomy, config, run)
    split = with_label_texts(split_examples(with_fields(examples), valid, config), config.label_names)
    encoder = create_encoder(config, split.train)
    if len(encoder.towers) > 1:
        encoder = Encoder(encoder.towers[0].for_a_join(split.train), *encoder.towers[1:])
    if config.loss is None and encoder.trains_head:  # TkLR's ensemble would only echo what it has memorised
        config = replace(config, loss="ce")
    config.warn_of_idle_settings()

    towers = embed(encoder, split, taxonomy, config, run)
    tuner = FineTuner(towers[0], config) if config.finetune else None
    method = tuner or (JoinedStages.of(towers) if len(towers) > 1 else towers[0].without_encoder())
    targets = method.relabel(method.ensemble())
    flat = method.train_classifier(targets)

    stages = method.trained(all_rows=bool(head_kind.grow)) if isinstance(method, FineTuner) else method
    if isinstance(stages, JoinedStages) and not (config.encoder or config.cascade):
        stages, flat = stages.paying(flat)
    stages.prune(flat, split.valid.inputs)
    place_by_likeness(flat, split.train)
    flat, curve = stages.calibrate(flat), None
    turn_toward_texts(flat, stages.encoder, split.train, stages.valid)
    known = Familiarity(stages.encoder.towers[0].lexicon(split.train))
    if isinstance(stages, JoinedStages) and config.cascade:
        flat, curve = _gated(stages, flat, known, split)
    grown = stages.grow(head_kind, flat, targets)
    record = replace((tuner or stages).record(flat, grown), cascade=curve)
    familiarity = _familiarity(stages, flat, known, split)
    return TrainedModel.of(stages.encoder, grown, split, record, familiarity, [stages.train, stages.valid])


def _gated(
    stages: JoinedStages, flat: FlatHead, known: Familiarity, split: Split
) -> tuple[FlatHead, list[Figures]]:
    commonness = known.commonness(stages.encoder.towers[0], split.valid.inputs)
    gated, curve = cascade(stages.heads[0], flat, stages.valid, torch.from_numpy(commonness))
    stages.train, stages.valid = (
        rows._replace(features=known.features(stages.encoder, gated, rows.features, part.inputs))
        for rows, part in ((stages.train, split.train), (stages.valid, split.valid))
    )
    return stages.calibrate(gated), curve


def _familiarity(stages: CheckpointedStages, flat: FlatHead, known: Familiarity, split: Split) -> Familiarity:
    """Measured on the validation rows, and if those are few on calibration rows too."""
    encoder, held = stages.encoder, stages.valid.features
    more = split.calibration.take(range(min(len(split.calibration), max(0, ENOUGH_ROWS - len(held)))))
    inputs: Sequence[Any] = [*split.valid.inputs, *more.inputs]
    if len(more):
        with placed(encoder, stages.run.processes.device):
            features = (
                Run().labelled(encoder, Prepared.of(more, encoder), "Embedding calibration rows").features
            )
        held = torch.cat([held, known.features(encoder, flat, features, more.inputs)])
    return measured(encoder, flat, known, stages.train.features, held, inputs)
