"""`train` and `export`: from labelled data to a model folder that is ready to use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist.display import input_summary, print_training
from shortlist.output_files import check_destination, check_model_destination
from shortlist.report.tables import TABLE_ENDINGS, write_table
from shortlist_core.data.catalog import Catalog, Changes, for_training, quoted, some_of
from shortlist_core.data.catalog_files import read_catalog
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import Examples, no_examples, read_examples
from shortlist_core.data.labels import warn_of_near_misses
from shortlist_core.errors import InputError, printable
from shortlist_core.evaluation.judged_rows import examples_to_judge
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest, staged_model
from shortlist_core.format.schema import plan_lines
from shortlist_core.system.extras import needs_extra
from shortlist_core.system.progress import note, silenced, warn

if TYPE_CHECKING:
    from shortlist_trainer.runs.config import TrainConfig
    from shortlist_trainer.runs.processes import Processes

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    validation: dict[str, float]
    """The exported model's figures on the validation rows, with the keys of `evaluate --json`.

    With few examples they are by leave-one-out, and without any there are none.
    """
    cross_entropy: dict[str, float]
    """The same figures for a model trained with plain cross-entropy, on the frozen encoder."""


def train(
    data: Any = None,
    labels: Any = None,
    *,
    out: PathLike | None = None,
    valid: Any = None,
    input_column: str | Sequence[str] | None = None,
    label_column: str = "label",
    precision: str = "auto",
    quiet: bool = False,
    encoding: str | None = None,
    group_column: str | None = None,
    time_column: str | None = None,
    label_separator: str | None = None,
    multi_label: bool = False,
    weight_column: str | None = None,
    weights: Any = None,
    user_column: str | None = None,
    basket_column: str | None = None,
    column_types: Mapping[str, str] | None = None,
    catalog: Any = None,
    catalog_id_column: str | None = None,
    catalog_text_column: str | Sequence[str] | None = None,
    from_model: PathLike | None = None,
    audit: PathLike | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> TrainResult:
    """Train, calibrate and export a model into the folder `out`.

    `data` is a file or a data frame, or a list of inputs with `labels` beside it. `valid` is a file, a
    data frame or a pair (inputs, labels); without it, rows are held out of `data`. `settings` are the
    options of `shortlist train`, such as `encoder`, `loss`, `k`, `m`, `alpha`, `finetune` and `seed`.
    `encoding` is that of every text file without a byte-order mark, such as "cp1251".
    Rows that share a value of `group_column` are held out together, and `time_column` holds out the latest.

    Lists of labels, a `label_separator`, or `multi_label` for rows of (input, label) pairs give a row
    several labels. A row counts as often as its `weight_column` says, or `weights` beside separate labels.
    Several input columns make a record, whose inferred types `column_types` overrides. With `user_column`,
    the rows are events, in the order of `time_column`, and the model ranks the next item of a history.
    With `basket_column` too, it ranks the items of the next basket.

    `catalog` is a file or a data frame of the labels, with their texts and attributes; it can stand in for
    `data`. Its columns of ids and texts are found, unless `catalog_id_column` and `catalog_text_column`
    name them. The labels of the folder `from_model` keep their ids. `audit` is a file for the doubtful rows.

    With `dry_run`, it prints the plan and writes nothing. A call that was killed goes on from its last
    checkpoint when it is repeated. Under torchrun, every process must make the call, and all get its result.
    """
    if out is None and not dry_run:
        raise InputError("give --out, the model folder to write; only a dry run needs none")
    columns = Columns(
        input_column,
        label_column,
        time=time_column if user_column else None,
        weight=weight_column,
        user=user_column,
        basket=basket_column,
        separator=label_separator,
        multilabel=multi_label,
        types={} if column_types is None else column_types,
    )
    splitting = {"group_column": group_column, "time_column": None if user_column else time_column}
    splitting |= {name: settings.get(name) for name in ("split", "valid_fraction")}
    if valid is not None and (given := [name for name, value in splitting.items() if value is not None]):
        raise InputError(f"{given[0]} chooses the rows to hold out, but `valid` gives them; leave one out")
    if data is None and (catalog is None or labels is not None):
        raise InputError("give the examples to train on, or a catalog of the labels")
    if catalog is None and (catalog_id_column or catalog_text_column):
        raise InputError("a catalog's columns are named, but no catalog is given")
    valid_data, valid_labels = valid if isinstance(valid, tuple) else (valid, None)
    sources = data, labels, valid_data, valid_labels, catalog, settings.get("taxonomy")
    if out is not None:
        check_model_destination(Path(out), sources)
    for file in () if audit is None else (Path(audit), _pairs_file(Path(audit))):
        check_destination(file, TABLE_ENDINGS, sources)
    with needs_extra("train,cpu", "Training"), silenced(quiet):
        earlier = None if from_model is None else Catalog.load(ModelFiles(Path(from_model)), texts=True)
        named = catalog_id_column, catalog_text_column, label_column
        listed = None if catalog is None else read_catalog(catalog, encoding, earlier, *named)
        with_split = replace(columns, group=group_column, time=time_column)
        examples = (
            no_examples("text")
            if data is None
            else read_examples(data, labels, with_split, encoding, weights)
        )
        examples, whole = _in_catalog(examples, listed, earlier)
        if unused := examples.unused_columns:
            note(f"Columns not used: {', '.join(map(repr, unused[:30])):.500}{', …' * (len(unused) > 30)}")
        columns = replace(columns, multilabel=examples.targets.multilabel, optional_weight=True)
        columns = replace(columns, spellings=examples.columns.spellings)
        valid_examples = (
            None if valid is None else examples_to_judge(valid_data, valid_labels, columns, encoding)
        )

        from shortlist_export.exporter import checked_precision
        from shortlist_trainer.runs.config import TrainConfig
        from shortlist_trainer.runs.processes import joined

        known = [field.name for field in fields(TrainConfig)]
        if unknown := [name for name in settings if name not in known]:
            raise InputError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(known)}")
        config, precision = TrainConfig(**settings, encoding=encoding), checked_precision(precision)
        if dry_run or out is None:
            from shortlist_trainer.pipeline import planned

            print(*map(printable, plan_lines(planned(examples, valid_examples, config)[1].choices)), sep="\n")
            return TrainResult(Path(out or ""), {}, {})
        with joined(config.device) as processes, silenced(not processes.leads):
            if audit is not None and processes.leads:
                _write_audit(Path(audit), examples, config, processes)
            manifest = _trained(examples, valid_examples, whole, config, precision, Path(out), processes)
    return _finish(Path(out), manifest, quiet or not processes.leads)


def _in_catalog(
    examples: Examples, listed: Catalog | None, earlier: Catalog | None
) -> tuple[Examples, Catalog | None]:
    """With all the labels to train; and the catalog whose ids the model must take, if it is not free."""
    if listed is None and earlier is None:
        return examples, None
    active, whole = for_training(examples.catalog, examples.label_names, listed, earlier)
    if listed:
        known = whole.in_present_names(listed).slots
        warn_of_near_misses(examples.source, examples.catalog.names, known)
        accounted = whole.retired.union(known)
        if missing := [
            name for name in examples.catalog.names if whole.former.get(name, name) not in accounted
        ]:
            warn(
                f"the catalog lacks {len(missing):,} label(s) of the examples, which are added: "
                + some_of(quoted(missing))
            )
        if retired := [name for name in known if name in whole.retired]:
            warn(
                "the catalog lists retired labels, which only examples bring back: "
                + some_of(quoted(retired))
            )
    for line in Changes.between(earlier, whole).lines() if earlier else ():
        note(line)
    return examples.in_catalog(active), whole if earlier else None


def _pairs_file(audit: Path) -> Path:
    return audit.parent / f"{audit.stem}.pairs{audit.suffix}"


def _write_audit(path: Path, examples: Examples, config: "TrainConfig", processes: "Processes") -> None:
    from shortlist_trainer.confidence.audit import audit
    from shortlist_trainer.runs.devices import torch_settings

    with torch_settings(config.threads, processes.local_count, processes.device):
        found = audit(examples, config, processes.device)
    shown = input_summary if examples.kind in ("image", "vector") else lambda value: value
    columns = "row", examples.kind, "label", "suggested", "score"
    rows = [(examples.positions[row], shown(examples.inputs[row]), *rest) for row, *rest in found.rows]
    beside = _pairs_file(path)
    for file, names, lines in ((path, columns, rows), (beside, ("label", "other", "confused"), found.pairs)):
        write_table(file, [dict(zip(names, line, strict=True)) for line in lines], names)
    note(f"Audit: {len(rows):,} doubtful row(s) in {path}; {len(found.pairs):,} confused pair(s) in {beside}")


def _trained(
    examples: Examples,
    valid: Examples | None,
    catalog: Catalog | None,
    config: "TrainConfig",
    precision: str,
    out: Path,
    processes: "Processes",
) -> Manifest:
    """Only the leader writes. The others return once its model is in place."""
    from shortlist_export.exporter import write_model
    from shortlist_trainer.pipeline import fit
    from shortlist_trainer.runs.checkpoints import checkpoints_beside, json_of, json_state
    from shortlist_trainer.runs.devices import torch_settings
    from shortlist_trainer.runs.run import Run

    with torch_settings(config.threads, processes.local_count, processes.device):
        if processes.leads:
            with checkpoints_beside(out) as checkpoints, staged_model(out) as stage:
                model = fit(examples, valid, config, Run(processes, checkpoints))
                assert model is not None
                manifest = write_model(
                    model.in_catalog(catalog) if catalog else model, stage, precision, config.threads
                )
        else:
            fit(examples, valid, config, Run(processes))
    return Manifest.from_json(json_of(processes.from_leader(lambda: json_state(manifest.to_json()))))


def export(model: PathLike, *, precision: str = "auto", quiet: bool = False) -> TrainResult:
    """Export a model folder's graph again, in place, at another precision."""
    folder = Path(model)
    with needs_extra("train,cpu", "Exporting"), silenced(quiet):
        Manifest.read(folder)  # a wrong path is reported before the slow imports

        from shortlist_export.exporter import checked_precision, write_model
        from shortlist_trainer.model import TrainedModel
        from shortlist_trainer.runs.devices import torch_settings

        precision = checked_precision(precision)
        with torch_settings(None), staged_model(folder) as stage:
            manifest = write_model(TrainedModel.load(folder), stage, precision)
    return _finish(folder, manifest, quiet)


def _finish(folder: Path, manifest: Manifest, quiet: bool) -> TrainResult:
    if not quiet:
        print_training(manifest)
    return TrainResult(folder, manifest.export.validation, manifest.training.cross_entropy)
