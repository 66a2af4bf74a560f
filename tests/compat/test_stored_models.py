"""Model folders that a release wrote."""

import json
from functools import cache

import pytest

import shortlist
from tests.compat.releases import for_each
from tests.compat.scripts import samples
from tests.compat.scripts.kinds import MODELS
from tests.compat.scripts.usage import command

every_model = for_each(["name"], lambda format: zip(MODELS[format]))


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def key_paths(value, path=()):
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(key_paths(inner, (*path, key)) for key, inner in value.items()))


@pytest.fixture(scope="module")
def exported(release, tmp_path_factory):
    """Exports a model again, once. What the release exported is deleted first, so none of it can be kept."""

    @cache
    def export(name):
        folder = release.copy(f"models/{name}", tmp_path_factory.mktemp("exported"))
        # An export has no rows to calibrate `coverage` on, so it reads the stored scores.
        for file in set(manifest_of(folder)["export"]["files"]) - {"coverage.npy"}:
            (folder / file).unlink()
        assert not [*folder.glob("*.onnx*"), *folder.glob("compiled/*")]
        return shortlist.export(folder, precision=release.kinds[name].precision, quiet=True).folder

    return export


@every_model
def test_it_ranks_alike_on_every_engine(release, name, assert_ranks_alike, tmp_path):
    assert_ranks_alike(release.copy(f"models/{name}", tmp_path), name)


@every_model
def test_info_describes_it(release, name, tmp_path, capsys):
    folder, kind = release.copy(f"models/{name}", tmp_path), release.kinds[name]

    command("info", folder)
    assert kind.precision in capsys.readouterr().out
    command("info", folder, "--json")
    info = json.loads(capsys.readouterr().out)
    assert (info["format_version"], info["input"]) == (manifest_of(folder)["format_version"], kind.input)
    assert info["format_version"] <= release.format  # which stored a model in the oldest format that held it
    assert info["head"].get("rescore") == kind.rescore


@every_model
def test_it_ranks_alike_after_an_export(name, exported, assert_ranks_alike):
    assert_ranks_alike(exported(name), name)


@every_model
def test_an_export_keeps_every_key_and_file(release, name, exported, tmp_path):
    stored = manifest_of(release.copy(f"models/{name}", tmp_path))
    stored["files"].pop("compiled/ngrams.table.npy", None)  # the graph's own table has taken its place
    for real_rows in ("holdout", "calibration"):  # which format 3 must not hold
        stored["files"].pop(f"training/{real_rows}.safetensors", None)
    if texts := stored["files"].pop("training/texts.json", None):  # ranking reads them now
        stored["files"]["texts.json"] = texts

    assert key_paths(stored) - key_paths(manifest_of(exported(name))) == set()


@every_model
def test_it_takes_an_update_and_no_id_moves(release, recorded, name, tmp_path):
    old = shortlist.Ranker.load(folder := release.copy(f"models/{name}", tmp_path), threads=1)
    examples, k = [recorded[name].inputs[0]] * 3, 2
    if release.kinds[name].label_sets:  # equal rows are one row there, and these have two labels already
        examples, k = samples.examples(release.kinds[name].input, 240, seed=2)[0][::24], 3
    labels = ["new"] * len(examples)

    shortlist.update(folder, examples, labels, rename={old.labels[0]: "first"}, retire=old.labels[1:2])

    new = shortlist.Ranker.load(folder, threads=1)
    assert new.labels == ("first", *old.labels[1:], "new")
    assert not [*folder.glob("training/holdout*"), *folder.glob("training/calibration*")]
    assert "new" in new.rank(examples[0], k).labels and 1 not in new.rank(examples[0], k=1000).ids
