import json
import shutil
from pathlib import Path

import pytest

import shortlist
from shortlist import ModelError
from shortlist_core.format.manifest import staged_model


def write(folder, name, fail=False):
    with staged_model(folder) as stage:
        (stage / name).write_text("weights")
        (stage / "manifest.json").write_text(
            json.dumps({"format_version": 1, "label_count": 2, "files": {name: {}}})
        )
        if fail:
            raise KeyboardInterrupt


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_failed_run_leaves_the_old_model_and_nothing_else(tmp_path):
    write(tmp_path / "model", "old")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "model", "new", fail=True)
    assert names(tmp_path) == ["model"]
    assert names(tmp_path / "model") == ["manifest.json", "old"]


def test_a_new_model_replaces_the_old_and_keeps_the_users_files(tmp_path):
    write(tmp_path / "model", "old")
    (tmp_path / "model" / "notes.md").write_text("mine")
    write(tmp_path / "model", "new")
    assert names(tmp_path) == ["model"]
    assert names(tmp_path / "model") == ["manifest.json", "new", "notes.md"]


def test_a_folder_that_is_no_model_is_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(ModelError, match="is not a Shortlist model"):
        write(tmp_path, "new")


def access(folder):
    return {
        str(path.relative_to(folder)): path.stat().st_mode & 0o7777 for path in [folder, *folder.rglob("*")]
    }


CHANGES = {
    "rename": lambda folder, rows: shortlist.update(folder, rename={"item 1": "one"}),
    "update": lambda folder, rows: shortlist.update(folder, rows[0][:5], ["new"] * 5, retire=["item 1"]),
    "export": lambda folder, rows: shortlist.export(folder, precision="fp16"),
    "train": lambda folder, rows: shortlist.train(*rows, out=folder, head="tree", m=1, epochs=1),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("of_folders", "of_files"), [(0o700, 0o600), (0o2770, 0o660)])
def test_a_model_that_is_replaced_keeps_its_modes(
    vector_model, vectors, change, of_folders, of_files, tmp_path
):
    folder = shutil.copytree(vector_model, tmp_path / "model")
    (folder / "empty").mkdir()
    for path in [folder, *folder.rglob("*")]:
        path.chmod(of_folders if path.is_dir() else of_files)
    (folder / "training").chmod(0o700)
    (folder / "labels.json").chmod(0o664)
    before = access(folder)

    CHANGES[change](folder, vectors)

    after = access(folder)
    assert "empty" in after and (after.keys() - before.keys() or change == "export")
    assert after == {
        name: before.get(name, of_folders if (folder / name).is_dir() else of_files) for name in after
    }


def test_an_update_into_a_private_folder_leaves_its_source_as_open_as_it_was(vector_model, tmp_path):
    source, private = (shutil.copytree(vector_model, tmp_path / name) for name in ("source", "private"))
    for path in filter(Path.is_file, private.rglob("*")):
        path.chmod(0o400)
    before = access(source)

    shortlist.update(source, rename={"item 1": "one"}, out=private)

    assert access(source) == before and access(private)["model.onnx"] == 0o400


def test_only_its_writer_can_enter_the_staging_folder(tmp_path):
    with staged_model(tmp_path / "model") as stage:
        assert stage.parent.stat().st_mode & 0o77 == 0
    (tmp_path / "plain").mkdir()
    assert access(tmp_path / "model") == access(tmp_path / "plain")
