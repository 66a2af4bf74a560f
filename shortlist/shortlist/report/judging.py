"""What `evaluate` measures: one model on labelled rows, and beside another if one is named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples, warn_of_overlap
from shortlist_core.data.labels import warn_of_near_misses
from shortlist_core.errors import DataError
from shortlist_core.evaluation import comparison
from shortlist_core.evaluation.baselines import baseline_figures
from shortlist_core.evaluation.comparison import Gate
from shortlist_core.evaluation.outcomes import Outcomes, by_frequency, evaluate_rows, full_summary
from shortlist_core.evaluation.renames import Judged, common_naming, renamed
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import TRAINING_KEYS, Description, Figures
from shortlist_core.request.options import DEFAULT_K, Options

Reader = Callable[[Description], Examples]
"""Reads the data as it suits a model."""


class Rival(NamedTuple):
    target: str
    model: Judged
    gate: Gate


@dataclass(frozen=True)
class Judgement:
    model: Judged
    examples: Examples
    outcomes: Outcomes
    summary: dict[str, Any]
    rival_outcomes: Outcomes | None = None


def default_metric(model: Description) -> str:
    return "ndcg10" if model.input == "history" else "ndcg5" if model.multilabel else "top1"


def judge(target: str, model: Judged, read: Reader, options: Options, rival: Rival | None) -> Judgement:
    naming = common_naming(model, rival.model if rival else None)
    model, examples = replace(model, naming=naming), renamed(read(model.described), naming)
    outcomes = _ranked(target, model, examples, examples.inputs, options, named=bool(rival))
    warn_of_near_misses(examples.source, examples.catalog.names, model.labels)
    summary = full_summary(outcomes, model.labels, model.described)
    if "://" not in target and (baselines := _baselines(ModelFiles(Path(target)), examples)):
        summary["baselines"] = baselines
    if rival is None:
        return Judgement(model, examples, outcomes, summary)

    def shares(judged: Outcomes, threshold: float | None) -> dict[str, comparison.Shares]:
        """Which labels are rare is the first model's to say, so that both are held to one measure."""
        return comparison.shares(
            judged, threshold, by_frequency(judged.at(DEFAULT_K), model.labels, model.described)
        )

    other, gate = replace(rival.model, naming=naming), rival.gate
    gate.check_among(ours := shares(outcomes, model.described.threshold))
    inputs = _inputs_for(other.described, model.described, examples, read)
    theirs = _ranked(rival.target, other, examples, inputs, options, named=True)
    found = comparison.differences(ours, shares(theirs, other.described.threshold), examples.keys)
    summary["against"] = {
        "target": rival.target,
        **vars(gate),
        "level": comparison.LEVEL,
        "worse": gate.fails(found[gate.metric]["interval"]),
        "figures": found,
        **comparison.moved_labels(outcomes, theirs, gate.metric),
    }
    return Judgement(model, examples, outcomes, summary, theirs)


def _baselines(files: ModelFiles, examples: Examples) -> dict[str, Figures]:
    """They need the model's files, which a server does not hand out."""
    from shortlist_core.rerank.sources import has_source, stored_source, words_for

    manifest, catalog = files.manifest, Catalog.load(files, texts=not files.manifest.second_stage)
    source = (
        stored_source(files, catalog)
        if has_source(files)
        else words_for(manifest.input, manifest.preprocessing.fields, catalog)
    )
    ids = np.array([catalog.ids.get(name, len(catalog)) for name in examples.catalog.names])
    return (
        baseline_figures(source, examples.inputs, examples.targets.renumbered(ids), files.has_examples())
        if source
        else {}
    )


def _ranked(
    target: str, model: Judged, examples: Examples, inputs: Sequence[Any], options: Options, named: bool
) -> Outcomes:
    """With two models, a message has to say which one is `named`."""
    if named:
        examples = replace(examples, inputs=inputs, source=f"{target} on {examples.source}")
    rows = inputs, examples.labels, examples.place
    outcomes = evaluate_rows(model, *rows, options, judged=examples.targets)
    keys = Path(target, TRAINING_KEYS)  # a published copy has none
    if keys.is_file() and examples.kind == model.described.input:
        warn_of_overlap(examples, np.load(keys))
    return outcomes


def _inputs_for(other: Description, first: Description, examples: Examples, read: Reader) -> Sequence[Any]:
    """The other model may read other columns of the same rows."""
    as_other = replace(first, input=other.input, input_column=other.input_column, fields=other.fields)
    if as_other == first:
        return examples.inputs
    if (reread := read(as_other)).numbers != examples.numbers:
        raise DataError(
            f"the two models read other columns of {reread.source}, which do not give the same rows"
        )
    return reread.inputs
