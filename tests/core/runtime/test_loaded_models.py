"""A loaded model is what was checked, stays so, and travels to other processes."""

import copy
import gc
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import psutil
import pytest

import shortlist
from shortlist import ModelError, Ranker, ShortlistClassifier
from shortlist_core.format.files import ModelFiles
from shortlist_core.runtime import onnx
from tests.model_fixtures import overwrite
from tests.triton_fixtures import check_columns


@pytest.mark.parametrize(
    ("model", "engine"),
    [("text", "auto"), ("tree", "compiled"), ("tree", "graph"), ("tree", "flat"), ("tree", "lent")],
)
def test_writing_over_the_files_changes_no_answer(request, model, engine, texts, tmp_path, monkeypatch):
    live = shutil.copytree(request.getfixturevalue(f"{model}_model"), tmp_path / "live")
    if engine == "lent":  # as the weights of a model past 2 GB are
        monkeypatch.setattr(onnx, "MAX_COPIED_BYTES", 0)
    ranker = Ranker.load(live, threads=1, engine=engine.replace("lent", "graph"))
    before = ranker.rank_many(texts[:8])
    for how in ("zeroed", "cut"):
        overwrite(live, how)
        assert ranker.rank_many(texts[:8]) == before


def test_a_file_that_changes_during_the_load_is_never_used(tree_model, tmp_path, monkeypatch):
    live, chunks = shutil.copytree(tree_model, tmp_path / "live"), ModelFiles.chunks
    expected = Ranker.load(live, threads=1).rank("fever")

    def then_zeroed(files, name, *size):
        yield from chunks(files, name, *size)
        (live / name).write_bytes(bytes(files.size(name)))

    monkeypatch.setattr(ModelFiles, "chunks", then_zeroed)
    assert Ranker.load(live, threads=1).rank("fever") == expected
    with pytest.raises(ModelError, match="does not match its checksum"):
        Ranker.load(live)


def test_a_model_that_is_opened_during_updates_is_the_old_or_the_new(vector_model, tmp_path):
    live, done = shutil.copytree(vector_model, tmp_path / "live"), threading.Event()
    shortlist.update(live, rename={"item 1": "name 0"}, quiet=True)

    def keep_updating():
        turn = 0
        while not done.is_set():
            shortlist.update(live, rename={f"name {turn}": f"name {(turn := turn + 1)}"}, quiet=True)

    with ThreadPoolExecutor(1) as pool:
        updates, seen = pool.submit(keep_updating), set()
        try:
            while len(seen) < 30 and not updates.done():
                seen.add(Ranker.load(live, threads=1).labels)
                ModelFiles(live).description()
        finally:
            done.set()
        updates.result()


def test_a_folder_that_is_replaced_as_its_files_are_opened_gives_the_new_model(
    vector_model, tmp_path, monkeypatch
):
    live, hold = shutil.copytree(vector_model, tmp_path / "live"), ModelFiles._hold

    def interrupted(files, name):
        if name == "labels.json":
            monkeypatch.undo()
            shortlist.update(live, rename={"item 1": "one"}, quiet=True)
        hold(files, name)

    monkeypatch.setattr(ModelFiles, "_hold", interrupted)
    assert "one" in Ranker.load(live, threads=1).labels


@pytest.mark.parametrize(("model", "engine"), [("vector", "auto"), ("tree", "compiled"), ("tree", "graph")])
def test_a_ranker_keeps_its_vectors_when_its_folder_is_gone(request, model, engine, vectors, tmp_path):
    original, rows = (
        request.getfixturevalue(f"{model}_model"),
        ["fever"] if model == "tree" else vectors[0][:1],
    )
    live = shutil.copytree(original, tmp_path / "live")
    Ranker.load(live, threads=1, engine=engine)  # whose files are closed with it
    twin, expected = (Ranker.load(folder, threads=1, engine=engine) for folder in (live, original))
    gc.collect()
    assert sum(file.path.startswith(str(live)) for file in psutil.Process().open_files()) <= 5
    shutil.rmtree(live)
    assert (twin.embed(rows) == expected.embed(rows)).all()
    assert twin.nearest_labels(twin.labels[0]) == expected.nearest_labels(twin.labels[0])


def test_a_ranker_pickles_by_its_folder(vector_model, frame_model, vectors, tmp_path, monkeypatch):
    live, rows = shutil.copytree(vector_model, tmp_path / "live"), vectors[0][:4]
    monkeypatch.chdir(tmp_path)
    ranker = Ranker.load("live", threads=1)
    monkeypatch.undo()
    stored = pickle.dumps(ranker)
    assert len(stored) < 1000
    assert joblib.Parallel(2)(map(joblib.delayed(ranker.rank), rows)) == list(map(ranker.rank, rows))

    shutil.copytree(frame_model, live, dirs_exist_ok=True)
    assert copy.copy(ranker)._engine is copy.deepcopy(ranker)._engine is ranker._engine
    with pytest.raises(ModelError, match="now holds another model"):
        pickle.loads(stored)
    shutil.copytree(vector_model, live, dirs_exist_ok=True)
    assert pickle.loads(stored)._engine is pickle.loads(stored)._engine


def test_an_estimators_ranker_outlives_it(vectors):
    ranker = ShortlistClassifier(m=1, epochs=1, precision="fp32").fit(*vectors).ranker_
    expected = ranker.rank(vectors[0][0])
    for _ in range(2):
        gc.collect()
        ranker = pickle.dumps(ranker)
        ranker = pickle.loads(ranker)
    assert ranker.rank(vectors[0][0]) == expected


def test_columns_go_by_name(frame_model, frame, assert_same_rankings):
    check_columns(Ranker.load(frame_model, threads=1), frame_model, frame, assert_same_rankings)


def test_the_cache_of_compiled_code_follows_other_modules(tmp_path):
    header = "from shortlist_core.system.jit import compiled\n"
    sources = {
        "sizes": "SIZE = 1",
        "inner": header + "from .sizes import SIZE\n@compiled\ndef size(): return SIZE",
        "outer": header + "from edited import inner\n@compiled\ndef outer(): return inner.size()\n"
        "print(outer(), len(outer.stats.cache_hits))",
    }
    (tmp_path / "edited").mkdir()
    for name, source in sources.items():
        (tmp_path / "edited" / f"{name}.py").write_text(source)

    def run():
        return subprocess.check_output([sys.executable, "-Bc", "import edited.outer"], cwd=tmp_path)

    assert [run(), run()] == [b"1 0\n", b"1 1\n"]
    (tmp_path / "edited/sizes.py").write_text("SIZE = 2")
    assert run() == b"2 0\n"


@pytest.mark.parametrize(
    ("module", "given"),
    [("shortlist_core.runtime.onnx", "0"), ("shortlist_core", None), ("shortlist_export", None)],
)
def test_telemetry_is_off_unless_the_user_chose(module, given):
    name = "ORT_DISABLE_TELEMETRY"
    environment = {key: value for key, value in (os.environ | {name: given}).items() if value is not None}
    program = f"import os, sys, {module}; print(os.environ['{name}'], 'onnxruntime' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == (["0", "True"] if given else ["1", "False"])
