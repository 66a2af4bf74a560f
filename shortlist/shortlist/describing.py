"""What `info` says of a model folder, a repository or a served model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shortlist import display
from shortlist.display import figure, plain_table, printable, results
from shortlist_client import ModelInfo
from shortlist_core.data.catalog import quoted, some_of
from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import GRAPH, LABELS, MANIFEST, Description, HeadSettings, plan_lines
from shortlist_serving.repository.layout import WITHDRAWN, model_folder, model_names, versions
from shortlist_serving.repository.model_config import CONFIG, read_config

CATALOG_KEYS = ("attributes", "retired", "former")
"""The catalog's fields in a `Description`."""


def describe_folder(folder: Path, as_json: bool) -> None:
    if (folder / MANIFEST).is_file():
        _describe_model(folder, as_json)
    elif (folder / CONFIG).is_file():
        _describe_published([folder], as_json)
    elif names := model_names(folder):
        _describe_published([folder / name for name in names], as_json)
    else:  # a version of the onnxruntime backend, or else nothing
        _describe_model(folder / GRAPH if (folder / GRAPH / MANIFEST).is_file() else folder, as_json)


def describe_served(model: ModelInfo, described: Description, as_json: bool) -> None:
    if as_json:
        keys = "fields", "multilabel", "threshold", *CATALOG_KEYS, "cascade"
        print(json.dumps(asdict(model) | {key: getattr(described, key) for key in keys}))
        return
    facts = {
        "name": model.name,
        "version": f"{model.version} (loaded: {', '.join(map(str, model.versions))})",
        "input": model.input + (f" of {model.dimension:,} values" if model.dimension else ""),
        **_data_facts(described, len(model.labels)),
        "backend": model.backend,
        "batch size": f"up to {model.max_batch_size:,}",
    }
    _print_facts(facts)
    if described.cascade:
        print()
        display.print_cascade(described.cascade)


def _describe_published(folders: list[Path], as_json: bool) -> None:
    """All that can be read is described before the first fault is raised."""
    models = list(map(_published, folders))
    if as_json:
        print(json.dumps({"models": models}))
    else:
        for model in models:
            _print_versions(model)
    if faults := [part["error"] for m in models for part in (m, *m["versions"]) if "error" in part]:
        raise ModelError(faults[0] + f"; {len(faults) - 1:,} more cannot be used" * (len(faults) > 1))


def _published(folder: Path) -> dict[str, Any]:
    model = {"name": folder.resolve().name, "versions": [], "withdrawn": versions(folder / WITHDRAWN)}
    try:
        backend = read_config(folder / CONFIG).backend
    except ModelError as error:
        return model | {"error": str(error)}
    described = []
    for version in versions(folder):
        try:
            facts = _whole(model_folder(folder / str(version), backend)).to_json()
        except ModelError as error:
            facts = {"error": str(error)}
        described.append({"version": version} | facts)
    return model | {"backend": backend, "versions": described}


def _print_versions(model: dict[str, Any]) -> None:
    def cells(version: dict[str, Any]) -> list[str]:
        if "error" in version:
            return ["unusable"]
        manifest = Manifest.from_json(version)
        headline = display.headline_figures(manifest)
        figures = [figure(name, headline[name]) if headline else "none" for name in ("top1", "top5")]
        size = [f"{manifest.label_count:,}", f"{manifest.training.rows:,}"]
        return [manifest.input, *size, manifest.export.precision, *figures]

    headings = ["version", "input", "labels", "rows", "precision", "top-1", "top-5"]
    rows = ([str(version["version"]), *cells(version)] for version in model["versions"])
    title = f"{model['name']} ({model.get('backend', 'unknown')} backend)"
    results.print(plain_table(title, headings, rows))
    if model["withdrawn"]:
        print(f"Withdrawn: {', '.join(map(str, model['withdrawn']))}\n")


def _whole(folder: Path) -> Manifest:
    files = ModelFiles(folder)
    files.verify(files.manifest.runtime_files)
    return files.manifest


def _data_facts(model: Description, label_count: int) -> dict[str, str]:
    """`label_count` includes the retired labels."""

    def typed(types: dict[str, str]) -> str:
        return ", ".join(f"{name} ({kind})" for name, kind in types.items())

    sets = ", any number a row" * model.multilabel
    sets += f"; min_score={model.threshold:g} gives a set" if sets and model.threshold is not None else ""
    renames = [f"{old!r:.60} is now {new!r:.60}" for old, new in model.former.items()]
    facts = {
        "fields": typed(model.fields),
        "labels": f"{label_count - len(model.retired):,}{sets}",
        "retired": f"{len(model.retired):,} more: {some_of(quoted(model.retired))}" * bool(model.retired),
        "former names": f"{len(renames):,}: {some_of(renames)}" * bool(renames),
        "attributes": typed(model.attributes),
        "repeats": "ranked by default" * bool(model.repeats),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _familiarity(told: bool) -> str:
    return "told with every ranking" if told else "not told, so min_familiarity cannot be used"


def _print_facts(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        print(f"{name:<12} {printable(fact)}")


def _describe_model(folder: Path, as_json: bool) -> None:
    manifest = (files := ModelFiles(folder)).manifest
    files.verify(manifest.runtime_files)
    described = files.description()
    if as_json:
        catalog = {key: listed for key in CATALOG_KEYS if (listed := getattr(described, key))}
        print(json.dumps(manifest.to_json() | catalog))
        return
    training, export = manifest.training, manifest.export
    settings = " (k = {k}, m = {m}, alpha = {alpha})".format(**vars(training))
    size = sum(manifest.files[name]["bytes"] for name in manifest.runtime_files)
    facts = {
        "input": manifest.input,
        **_data_facts(described, len(files.json(LABELS))),
        "encoder": "+".join(
            "@".join(filter(None, (tower.name, tower.revision))) for _, tower in manifest.towers
        ),
        "head": _described(manifest.head),
        "second stage": manifest.second_stage.source if manifest.second_stage else "none",
        "loss": training.loss + ("" if training.no_holdout else settings),
        "trained on": "{rows:,} rows, seed {seed}".format(**vars(training)),
        "familiarity": _familiarity(manifest.tells_familiarity),
        "precision": "{precision} ({reason})".format(**vars(export)),
        "served size": f"{size / 1e6:,.1f} MB",
        "format": str(manifest.format_version),
    }
    _print_facts(facts)
    if training.plan:
        print("", *map(display.printable, plan_lines(training.plan)), sep="\n")
    print()
    display.print_validation(manifest)


def _described(head: HeadSettings) -> str:
    if head.kind != "tree":
        return head.kind
    levels = ", ".join(f"{size:,}" for size in head.level_sizes)
    form = "with" if head.rescore else "without"
    return f"tree with levels of {levels} nodes, {form} rescoring, default epsilon {head.epsilon:g}"
