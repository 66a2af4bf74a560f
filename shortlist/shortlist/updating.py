"""`update`: teaches a model new rows and changes its labels in seconds, and moves no id."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from operator import ne
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.display import printable
from shortlist.output_files import check_model_destination
from shortlist_core.data.catalog import Catalog, Changes, quoted, some_of
from shortlist_core.data.catalog_files import read_catalog
from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import Examples, no_examples, read_examples
from shortlist_core.data.labels import warn_of_near_misses
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.atomic import link_or_copy
from shortlist_core.format.compiled import save_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest, staged_model
from shortlist_core.format.schema import CALIBRATION, CATALOG, HOLDOUT, OLD_LABEL_TEXTS, TRAINING_FOLDER
from shortlist_core.inputs import KINDS
from shortlist_core.limits import MAX_LABEL_CHARACTERS
from shortlist_core.request.checks import whole_number
from shortlist_core.request.columns import ColumnOrder, NamedRow
from shortlist_core.system.extras import needs_extra
from shortlist_core.system.progress import silenced, warn
from shortlist_core.values.numbers import label_name

if TYPE_CHECKING:
    from shortlist_trainer.update import Updated


@dataclass(frozen=True)
class UpdateResult:
    folder: Path
    added: list[str]
    retired: list[str]
    renamed: dict[str, str]
    """From the old name to the new one, which for a merge was a label already."""
    before: dict[str, float]
    after: dict[str, float]
    """`rows`, `top1` and `top5` of the earlier labels, on rows drawn from the model's memory.

    Empty if only names and attributes changed.
    """


def update(
    model: str | os.PathLike[str],
    data: Any = None,
    labels: Any = None,
    *,
    catalog: Any = None,
    catalog_id_column: str | None = None,
    catalog_text_column: str | list[str] | None = None,
    rename: Mapping[str, str] | None = None,
    retire: Iterable[str] | None = None,
    retire_missing: bool = False,
    restore: Iterable[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    input_column: str | list[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    encoding: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> UpdateResult:
    """Change the labels of the folder `model`, in place or into `out`. It changes whole or not at all.

    `data` and `labels` are as in `train`: examples of new labels or of old ones. `catalog` adds labels, and
    sets texts and attributes; labels that it does not list stay, unless `retire_missing`. `rename` maps old
    names to new ones, and a name that is taken merges the two. `restore` brings retired labels back. Only
    new names and attributes need neither torch nor `training/`.
    """
    if retire_missing and catalog is None:
        raise InputError("retire_missing retires the labels that a catalog lacks, so it needs a catalog")
    if data is None and catalog is None and not rename and not retire and not restore:
        raise InputError(
            "there is nothing to change; give examples, a catalog, or labels to rename or retire"
        )
    threads, folder = (
        threads if threads is None else whole_number("threads", threads, 1, 1024),
        Path(out or model),
    )
    Manifest.read(Path(model))
    check_model_destination(folder, (data, labels, catalog))
    with needs_extra("cpu", "Updating"), silenced(quiet), staged_model(folder) as stage:
        files = ModelFiles(Path(model))  # under the lock, so that no other update is lost
        old = Catalog.load(files, texts=True)
        renamed = _restoring(old.renaming(_renames(old, rename or {})), restore)
        listed = None
        if catalog is not None:
            listed = read_catalog(catalog, encoding, renamed, catalog_id_column, catalog_text_column)
            listed = renamed.in_present_names(listed)
        new = renamed if listed is None else _with_listed(renamed, listed, _is_trainable(files))
        examples = no_examples(files.manifest.input)
        if data is not None:
            columns = Columns(input_column, label_column, weight=weight_column, model=files.description())
            examples = _examples(files, read_examples(data, labels, columns, encoding))
            warn_of_near_misses(examples.source, examples.catalog.names, new.ids)
            new = new.with_labels_of(examples.catalog, examples.label_names)
        examples = examples.in_catalog(new)
        new = _retiring(new, _names("retire", retire), examples)
        missing = [] if listed is None else _missing(new, listed, examples)
        new = _retiring(new, missing * retire_missing, examples)
        described, updated = _newly_described(old, renamed, new, examples), None
        learns = len(examples) or len(described) or not np.array_equal(old.active, new.active)
        if learns or old.names != new.names:
            _check_not_served(folder)
        if learns or (_holds_rows(files) and find_spec("torch")):
            updated = _learn(files, new, replace(examples, catalog=new), described, stage, threads)
        else:
            _write_catalog(files, new, stage)
    changes, updated = Changes.between(old, new), updated if learns else None
    if not quiet:
        lines = _changed(changes, renamed, new) + (_learned(updated, len(examples)) if updated else [])
        if missing and not retire_missing:
            lines.append(
                f"The catalog lacks {len(missing):,} label(s), which stay unless --retire-missing retires "
                f"them: {some_of(quoted(missing))}"
            )
        print(*map(printable, lines or ["Nothing changes"]), sep="\n")
    if unproven := _too_few_rows(new, changes, examples):
        shown = some_of(quoted(unproven))
        warn(f"if you use coverage: it is not assured for labels with under two examples: {shown}")
    if updated and not updated.step:
        warn("the new rows would make the model worse, so its weights stay; check the rows' labels")
    before, after = (updated.before, updated.after) if updated else ({}, {})
    return UpdateResult(
        folder, changes.added, changes.retired, changes.renamed | changes.merged, before, after
    )


def _learn(
    files: ModelFiles,
    catalog: Catalog,
    examples: Examples,
    described: np.ndarray,
    folder: Path,
    threads: int | None,
) -> "Updated":
    with needs_extra("train,cpu", "Changing the labels"):
        from shortlist_export.exporter import write_update
        from shortlist_trainer.runs.devices import torch_settings
        from shortlist_trainer.update import update
    with torch_settings(threads):
        updated = update(files, catalog, examples, described, threads)
        write_update(files, updated.model, folder, threads)
    return updated


def _too_few_rows(catalog: Catalog, changes: Changes, examples: Examples) -> list[str]:
    rows = np.bincount(examples.targets.ids, minlength=len(catalog))
    return [name for name in changes.added if rows[catalog.ids[name]] < 2 and examples.kind != "history"]


def _is_trainable(files: ModelFiles) -> bool:
    return (files.folder / TRAINING_FOLDER).is_dir()


def _holds_rows(files: ModelFiles) -> bool:
    """As formats 1 and 2 do. They go in any case, and with torch a memory is made of them first."""
    return (files.folder / HOLDOUT).is_file()


def _check_not_served(folder: Path) -> None:
    """Callers keep a version's labels by its number, so only their attributes may change under it."""
    for version in (folder.resolve(), folder.resolve().parent):
        if version.name.isdecimal() and (version.parent / "config.pbtxt").is_file():
            raise InputError(
                f"{folder} is version {version.name} of a repository, whose labels must keep their meaning; "
                "write the change to another folder with --out, and publish that"
            )


def _names(option: str, names: Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        raise InputError(f"{option} is a list of labels, not {names!r:.60}")
    return [label_name(name) or name for name in (() if names is None else names)]


def _restoring(catalog: Catalog, restore: Iterable[str] | None) -> Catalog:
    for name in (names := _names("restore", restore)):
        if name not in catalog.retired:
            raise InputError(f"cannot restore {name!r:.80}: it is not a retired label of this model")
    former = {old: new for old, new in catalog.former.items() if old not in names}
    return replace(catalog, retired=catalog.retired.difference(names), former=former)


def _missing(catalog: Catalog, listed: Catalog, examples: Examples) -> list[str]:
    """The active labels that neither the list nor the examples have."""
    lacking = catalog.active.copy()
    lacking[catalog.ids_of(listed.names)] = lacking[examples.targets.ids] = False
    return catalog.names_of(np.flatnonzero(lacking)).tolist()


def _renames(catalog: Catalog, rename: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(rename, Mapping):
        raise InputError(f"rename maps old names to new ones, and is not {rename!r:.60}")
    for old, new in rename.items():
        if old not in catalog.slots or old in catalog.retired:
            raise InputError(f"cannot rename {old!r:.80}: it is not an active label of this model")
        if not isinstance(new, str) or not new.strip() or len(new) > MAX_LABEL_CHARACTERS:
            raise InputError(
                f"cannot rename {old!r:.80}: a name is a text of 1 to {MAX_LABEL_CHARACTERS:,} characters"
            )
        if new in catalog.retired or (new in rename and new != old):
            cause = (
                "is retired, and keeps its id" if new in catalog.retired else "is renamed too; take two steps"
            )
            raise InputError(f"cannot rename {old!r:.80} to {new!r:.80}, which {cause}")
    return {old: new for old, new in rename.items() if old != new}


def _with_listed(catalog: Catalog, listed: Catalog, learns_texts: bool) -> Catalog:
    """A list that is sent again for its stock must not bring back what was retired."""
    if listed.texts and not learns_texts:
        warn(f"the catalog's texts are not learned, since a published copy has no {TRAINING_FOLDER}/ folder")
        listed = replace(listed, texts={})
    warn_of_near_misses("the catalog", listed.names, catalog.ids)
    if retired := [name for name in listed.names if name in catalog.retired]:
        shown = some_of(quoted(retired))
        warn(f"the catalog lists retired labels, which stay so without --restore: {shown}")
    return catalog.listing(listed)


def _examples(files: ModelFiles, examples: Examples) -> Examples:
    manifest = files.manifest
    if examples.kind not in KINDS[manifest.input].accepts:
        raise DataError(
            f"{examples.source} holds {examples.kind} inputs, but the model ranks {manifest.input}"
        )
    if examples.targets.multilabel and not manifest.head.multilabel:
        raise DataError(f"{examples.source} has lists of labels, but the model has one label a row")
    if (names := examples.columns.features) and (known := manifest.training.feature_names):
        order = ColumnOrder(known)
        return replace(examples, inputs=examples.each(lambda row: order.arranged(NamedRow(names, row))))
    return examples


def _retiring(catalog: Catalog, retire: list[str], examples: Examples) -> Catalog:
    names, shown = set(), set(examples.targets.ids.tolist())
    for name in retire:
        if name not in catalog.ids or catalog.ids[name] in shown:
            cause = (
                f"{examples.source} has examples of it"
                if name in catalog.ids
                else "it is not a label of this model"
            )
            raise InputError(f"cannot retire {name!r:.80}: {cause}")
        names.add(name if name in catalog.slots else catalog.former[name])
    if np.count_nonzero((catalog := catalog.retiring(names)).active) < 2:
        raise InputError("fewer than two labels would be left, and ranking needs at least two")
    return catalog


def _newly_described(old: Catalog, renamed: Catalog, new: Catalog, examples: Examples) -> np.ndarray:
    """The labels with a text that the model has not read, and new or restored ones without examples."""
    fresh = np.setdiff1d(np.arange(len(new)), np.flatnonzero(old.active))
    bare, texts = np.setdiff1d(fresh, examples.targets.ids).tolist(), new.texts.items()
    labels = np.unique(
        np.array(bare + [new.slots[name] for name, text in texts if renamed.texts.get(name) != text], int)
    )
    return labels[new.active[labels]]


def _write_catalog(files: ModelFiles, catalog: Catalog, folder: Path) -> None:
    from shortlist_core.rerank.sources import words_for

    files.verify(names := files.manifest.files if _is_trainable(files) else files.manifest.runtime_files)
    catalog.save(folder)
    if (manifest := files.manifest).second_stage and (
        words := words_for(manifest.input, manifest.preprocessing.fields, catalog)
    ):
        save_arrays(words.arrays, folder)  # they hold the names and the categories too
    for name in set(names) - {CATALOG, OLD_LABEL_TEXTS, HOLDOUT, CALIBRATION}:
        if not (folder / name).exists():
            link_or_copy(files.folder / name, folder / name)
    files.manifest.write(folder)


def _changed(changes: Changes, old: Catalog, new: Catalog) -> list[str]:
    def values(catalog: Catalog, name: str) -> list[Any]:
        return (
            catalog.attributes[name].values[: len(old)] if name in catalog.attributes else [None] * len(old)
        )

    counts = {name: sum(map(ne, values(old, name), values(new, name))) for name in new.attributes}
    lines = changes.lines() + [f"Changes {name!r:.60} of {n:,} label(s)" for name, n in counts.items() if n]
    if texts := sum(name in old.slots and old.texts.get(name) != text for name, text in new.texts.items()):
        lines.append(f"Changes the text of {texts:,} label(s)")
    return lines


def _learned(updated: "Updated", rows: int) -> list[str]:
    lines, unseen, before, after = [], updated.unseen, updated.before, updated.after
    if unseen:
        lines.append(
            f"Before learning, on the {unseen['rows']:,} row(s) that can test the old model: "
            f"top-1 {unseen['top1']:.1%}, top-5 {unseen['top5']:.1%}"
        )
    if rows and updated.step:
        less = f", at {updated.step:.0%} of their weight, since more made the earlier labels worse"
        lines.append(f"Learns from {rows:,} example(s){less * (updated.step < 1)}")
    moves = (f"top-{k} {before[f'top{k}']:.1%} to {after[f'top{k}']:.1%}" for k in (1, 5))
    return [
        *lines,
        f"On {before['rows']:,} rows drawn from the memory of all earlier labels: {', '.join(moves)}",
    ]
