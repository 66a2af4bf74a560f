"""`update`: from a stored model, a new catalog and new rows to a trained model, as `fit` gives one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import Figures
from shortlist_core.request.options import DEFAULT_K
from shortlist_core.runtime.ranker import Ranker
from shortlist_trainer.dataset.label_texts import text_field, with_text_rows
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.model import TrainedHead, TrainedModel
from shortlist_trainer.model.memory import Rows
from shortlist_trainer.model.reranking import Stacked
from shortlist_trainer.towers import tower_class
from shortlist_trainer.towers.bags.history import EXCLUDED_ITEMS
from shortlist_trainer.towers.base import rows_by_lexicon
from shortlist_trainer.update.promises import MAX_FRESH, for_both, refreshed
from shortlist_trainer.update.revising import Revision, counted

Values = Callable[[Sequence[Any], Callable[[int], str]], Tensor]
"""The trunk's output for some inputs, whose places are for errors."""


class Updated(NamedTuple):
    model: TrainedHead
    """A `TrainedModel` if the encoder has changed too."""
    step: float
    unseen: Figures
    """The old model's, on the new rows of its own labels."""
    before: Figures
    after: Figures
    """Both on rows drawn from the memory."""


@torch.no_grad()
def update(
    old: ModelFiles, catalog: Catalog, examples: Examples, described: np.ndarray, threads: int | None
) -> Updated:
    """`catalog` has the model's ids and may add more. The `described` labels have a new text."""
    model, values_of = _opened(old, catalog, threads)
    seed_stage(model.record.seed, 7, model.record.rows)
    model = model.remembering(lambda inputs: values_of(inputs, "held-out row {}".format))
    examples = replace(examples, fields=old.manifest.preprocessing.fields or ())
    if text_field(model.input, examples.fields) is not None:
        examples = with_text_rows(examples, described, model.typical_weight)
    rows, excluded = _rows(model, examples, values_of)
    revision = Revision(model, catalog, rows)
    unseen, fresh, fresh_added = _scored_before(model, revision, examples, rows, excluded)
    head, ids, memory, step, before, after = revision.run()

    assert model.true_scores is not None
    scores, added = memory.scores if len(memory.scores) else model.true_scores, memory.added_scores
    if step:
        scores, added = refreshed(scores, fresh), refreshed(added, fresh_added)
    learned, truth = examples, examples.targets
    if not step:
        learned = examples.take(np.unique(truth.owners[np.isin(truth.ids, revision.added)]).tolist())
    changed = counted(model, catalog, learned).with_ids(catalog, ids)
    if head.renormalizes:  # new items are the run of things, and their events are among the others
        added = added[:0]
    elif len(revision.added):
        added = refreshed(added, revision.cross_validated(step, examples, changed.blender))
    head.trunk = model.head.trunk
    memory = replace(memory, scores=scores, added_scores=added)
    changed = changed.with_stage(
        changed.second_stage, head=head, memory=memory, true_scores=for_both(scores, added)
    )
    return Updated(_with_encoder(changed, revision.added, learned), step, unseen, before, after)


def _opened(old: ModelFiles, catalog: Catalog, threads: int | None) -> tuple[TrainedHead, Values]:
    """With the exported encoder, which loads far faster, unless it learns too or cannot tell its values."""
    manifest = old.manifest
    if manifest.export.width and (manifest.joined_encoder or not tower_class(manifest.encoder.kind).learns):
        ranker = Ranker.load(old.folder, threads=threads)

        def exported(inputs: Sequence[Any], place: Callable[[int], str]) -> Tensor:
            try:
                return torch.from_numpy(ranker._features(inputs, place))
            except InputError as error:
                raise DataError(str(error)) from None

        return TrainedHead.read(old), exported
    model = TrainedModel.load(old.folder)
    model.tower.renumber(catalog, np.arange(len(model.catalog)))
    return model, model.values


def _rows(model: TrainedHead, examples: Examples, values_of: Values) -> tuple[Rows, Tensor | None]:
    """With weights in units of evidence; and for histories, the items that each holds."""
    truth, histories = examples.targets, examples.inputs
    weights, excluded = truth.weights / np.float32(model.typical_weight), None
    if isinstance(histories, Histories):  # a user's first event follows nothing
        weights *= histories.starts < histories.ends
        excluded = None if model.preprocessing.repeats else torch.from_numpy(histories.latest(EXCLUDED_ITEMS))
    values = values_of(examples.inputs, examples.place)
    return Rows(values, replace(truth, weights=weights)), excluded


def _scored_before(
    model: TrainedHead, revision: Revision[Any], examples: Examples, rows: Rows, excluded: Tensor | None
) -> tuple[Figures, np.ndarray, np.ndarray]:
    """The old model's figures and true scores on new inputs of its labels; then those of added labels."""
    truth, positions = rows.truth, np.full(len(revision.catalog), -1)
    positions[model.ids] = np.arange(len(model.ids))
    fair = (np.bincount(truth.owners, positions[truth.ids] < 0, len(truth)) == 0) & (truth.weights > 0)
    fair[len(fair) - examples.described :] = False
    if model.training_keys is not None and model.input != "history":  # and of equal inputs, one
        first = np.isin(np.arange(len(fair)), np.unique(examples.keys, return_index=True)[1])
        fair &= first & ~np.isin(examples.keys, model.training_keys)
    chosen = np.flatnonzero(fair & (truth.sizes > 0))
    chosen = chosen[torch.randperm(len(chosen))[:MAX_FRESH].numpy()]
    tested = Labelled(*rows.take(chosen), None if excluded is None else excluded[chosen])
    stacked, inputs = (
        Stacked.of(model)._replace(head=revision.head),
        [examples.inputs[row] for row in chosen.tolist()],
    )
    figures: Figures = {}
    if len(chosen):
        best = stacked.placings(tested, inputs, DEFAULT_K).first_ranks
        figures = {"rows": len(chosen), "top1": float(np.mean(best == 1)), "top5": float(np.mean(best <= 5))}
    of_added = tested.truth.only(revision.memory.added[tested.truth.ids])
    added = (
        stacked.true_scores(tested._replace(labels=of_added), inputs)
        if len(of_added.ids)
        else np.zeros(0, np.float32)
    )
    return figures, stacked.true_scores(tested, inputs), added


def _with_encoder(model: TrainedHead, added: np.ndarray, examples: Examples) -> TrainedHead:
    """A table of embeddings learns too: new items, or what is particular to each text."""
    if not isinstance(model, TrainedModel):
        return model
    tower, known = model.encoder.towers[0], model.familiarity
    tower.place(added, model.weights_by_id[added])
    tower.recount(model.head, evidence := model.evidence[model.ids])
    if len(examples) and known.counts is not None and not model.head.renormalizes:
        distinct, places = np.unique(examples.originals, return_inverse=True)
        inputs, truth = examples.take(distinct.tolist()).inputs, examples.targets.renumbered(model.positions)
        features = model.features(inputs, "Embedding")
        tower.learn_more(model.head, evidence, features, inputs, truth, places, rows_by_lexicon(known.counts))
    return model.with_stage(model.second_stage, familiarity=known.padded(tower))
