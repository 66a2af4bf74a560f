"""From examples to a trained model, as the plan says."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from shortlist_core.data.examples import Examples
from shortlist_core.data.field_types import with_fields
from shortlist_core.format.schema import plan_lines
from shortlist_core.system.progress import note, warn
from shortlist_trainer.confidence.cascade import gated
from shortlist_trainer.confidence.familiarity import Familiarity, measured
from shortlist_trainer.dataset.label_texts import described_labels, with_label_rows
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.dataset.split import Split, check_learnable, split_examples
from shortlist_trainer.finetuning.tuner import FineTuner
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.heads.losses import Targets
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.model.reranking import Stacked, with_second_stage
from shortlist_trainer.plan import Plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.run import Run, for_the_leader
from shortlist_trainer.tklr import ridge
from shortlist_trainer.tklr.stages import with_grown_head
from shortlist_trainer.tklr.states import kept_growth
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.towers.embedding import Prepared, by_tower, check_reading, embed, late_features
from shortlist_trainer.towers.fingerprints import fingerprint
from shortlist_trainer.towers.unseen_labels import place_by_likeness, turn_toward_texts
from shortlist_trainer.trees.building import Taxonomy, read_taxonomy
from shortlist_trainer.trees.growing import Growing
from shortlist_trainer.trees.kinds import head_kind
from shortlist_trainer.update.finishing import finished


def planned(examples: Examples, valid: Examples | None, options: TrainConfig) -> tuple[Examples, Plan]:
    """The examples with their fields, if they are records; and the plan."""
    check_learnable(examples)
    plan = plan_for(examples := with_fields(examples), options, valid)
    head_kind(plan.head)
    for warning in plan.warnings:
        warn(warning)
    return examples, plan


@for_the_leader
def fit(examples: Examples, valid: Examples | None, options: TrainConfig, run: Run) -> TrainedModel:
    examples, plan = planned(examples, valid, options)
    for line in plan_lines(plan.choices):
        note(line)
    options, device, file = plan.options, run.processes.device, options.taxonomy
    taxonomy = read_taxonomy(Path(file), examples.catalog.names, options.encoding) if file else None
    if plan.solver == "ridge":
        return _solved(examples, taxonomy, plan, run)

    # Split, and embed.
    split = split_examples(examples, valid, options)
    split = split._replace(train=with_label_rows(split.train, plan.label_rows))
    encoder = create_encoder(plan, split.train)
    stages, rows = embed(encoder, split, taxonomy, plan, run)

    # TkLR: an ensemble relabels the rows, and each tower's head trains on that.
    method = FineTuner(stages, encoder, rows) if options.finetune else stages
    targets = method.relabel(method.ensemble())
    heads = method.classifiers(targets)
    stages = method.frozen(all_rows=plan.head != "flat")

    # Keep what pays on validation, and calibrate.
    if plan.may_drop_a_tower:
        kept = stages.needed_towers(heads)
        encoder, heads, stages = Encoder(*list(encoder.towers)[kept]), heads[kept], stages.of_towers(kept)
        note(f"Encoder: {encoder.name}, by the log loss on validation")
    flat, first = stages.joined(heads), encoder.towers[0]
    stages.valid = first.prune(flat, stages.valid, split.valid.inputs)
    place_by_likeness(flat, split.train)
    flat.calibrate(stages.valid)
    turn_toward_texts(flat, encoder, split.train, stages.valid)
    known, curve = Familiarity(first.lexicon(split.train)), None
    if options.cascade:
        flat, curve = gated(heads[0], flat, stages, known, encoder, split)

    # Grow the head, and measure it.
    growing = Growing(stages.train, stages.valid, targets, plan, taxonomy, split.train.described)
    grown = kept_growth(stages.run, flat, head_kind(plan.head).grow, growing)
    record = (method if options.finetune else stages).record(flat)
    record = replace(with_grown_head(record, flat, grown, stages.valid), cascade=curve)
    prepared = Prepared.of(split.calibration, encoder)
    embedded = late_features(stages.run, encoder, prepared, device, frozen=not options.finetune)
    features = known.features(encoder, flat, embedded, split.calibration.inputs)
    calibration = Labelled.of(features, prepared.truth, encoder.excluded(prepared.rows))
    held, inputs = (
        torch.cat([stages.valid.features, features]),
        [*split.valid.inputs, *split.calibration.inputs],
    )
    known = measured(encoder, flat, known, stages.train.features, held, inputs)
    model = TrainedModel.of(encoder, grown, split, record, plan, known, [stages.train, stages.valid])

    # Calibrate coverage, and finish on all rows.
    return finished(model, split, stages.valid, calibration)


def _solved(given: Examples, taxonomy: Taxonomy | None, plan: Plan, run: Run) -> TrainedModel:
    """With few examples or none, no row can be spared for validation, so the head is solved for."""
    options, examples = plan.options, with_label_rows(given, plan.label_rows)
    encoder = create_encoder(plan, examples)
    check_reading(encoder, examples, rows := Prepared.of(examples, encoder))
    if encoder.pretrained and run.processes.count > 1:
        run.identified(fingerprint(options, encoder, taxonomy, examples))
    run.dismiss_followers()
    encoder.towers[0].project(len(examples))
    features = by_tower(encoder, rows, run.processes.device, "Embedding")

    seed_stage(options.seed, 3)
    optional = ~described_labels(given)[examples.targets.ids] & (options.label_names is None)
    optional[: len(given)] = False  # leave-one-out says whether the labels' names help
    solved = ridge.solve(features, examples, optional, plan.may_drop_a_tower)
    kept = slice(0 if solved.uses_ngrams else -1, None)
    encoder, train = (
        Encoder(*list(encoder.towers)[kept]),
        Labelled.of(torch.cat(features[kept], 1), examples.targets),
    )

    grown, grow = Grown.unchanged(solved.head), head_kind(plan.head).grow
    if grow:
        fragments = ridge.fragments_of(examples.inputs, np.random.default_rng(options.seed))
        more, valid = ridge.blends(solved.head, train, encoder.embed(list(map(encoder.prepare, fragments))))
        with_ce = replace(plan, options=replace(options, loss="ce"))
        grown = grow(solved.head, Growing(more, valid, Targets.plain(more.labels), with_ce, taxonomy, 0))
    order = np.random.default_rng(options.seed).permutation(len(examples))
    held, known = order[order < len(given)][: len(given) // 3], Familiarity()
    if encoder.pretrained and len(held):
        known = measured(
            encoder, solved.head, known, train.features[np.setdiff1d(order, held)], train.features[held], ()
        )
    split = Split(examples, examples.take(np.sort(order[:2_048]).tolist()), examples.take([]))
    model = TrainedModel.of(
        encoder, grown, split, ridge.record(solved, train, len(given), options), plan, known, [train]
    )
    ids, judged = model.catalog.ids_of(examples.catalog.names), examples.take(solved.judged.tolist())
    left_out, head = (
        Labelled(solved.left_out[:, grown.order], judged.targets.renumbered(ids)),
        ridge.GivenLogits(len(ids)),
    )
    model = with_second_stage(model, head, left_out, judged.inputs)
    if grown.head is not solved.head:  # leave-one-out has not judged its search
        return model
    scores = Stacked.of(model)._replace(head=head).true_scores(left_out, judged.inputs)
    return model.with_stage(model.second_stage, true_scores=scores)
