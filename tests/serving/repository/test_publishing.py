import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as stock

from shortlist import Ranker
from shortlist_client import Client
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.manifest import Manifest
from shortlist_serving.repository.layout import versions
from shortlist_serving.repository.model_config import read_config, write_config
from shortlist_serving.repository.publishing import publish, rollback
from tests.model_fixtures import run_cli
from tests.plain_triton import plain_triton
from tests.triton_fixtures import altered, wait_until


def test_a_version_holds_only_what_ranking_needs(vector_model, tmp_path):
    published = publish(vector_model, tmp_path)

    assert published.folder == tmp_path / vector_model.name / "1"
    files = {p.relative_to(published.folder).as_posix() for p in published.folder.rglob("*") if p.is_file()}
    assert files == {"manifest.json", "model.py", *Manifest.read(vector_model).runtime_files}
    assert read_config(published.folder.parent / "config.pbtxt").name == vector_model.name
    assert list(tmp_path.iterdir()) == [published.folder.parent]


def test_publishing_again_adds_a_version_and_keeps_a_tuned_config(vector_model, tmp_path):
    path = publish(vector_model, tmp_path, "text").folder.parent / "config.pbtxt"
    config = read_config(path)
    config.max_batch_size = 7
    write_config(path, config)

    assert publish(vector_model, tmp_path, "text").version == 2
    assert read_config(path).max_batch_size == 7


def test_concurrent_publishers_each_get_a_version(vector_model, tmp_path):
    with ThreadPoolExecutor() as pool:
        versions = pool.map(lambda _: publish(vector_model, tmp_path, "text").version, range(3))

    assert sorted(versions) == [1, 2, 3]


def test_what_a_killed_publisher_left_is_swept(vector_model, tmp_path):
    (tmp_path / ".items.0123abcd.partial/model").mkdir(parents=True)

    publish(vector_model, tmp_path, "items")

    assert [path.name for path in tmp_path.iterdir()] == ["items"]


@pytest.mark.parametrize("name", ["", "..", "../outside", "/absolute", ".hidden", "x" * 300])
def test_a_name_stays_inside_the_repository(vector_model, tmp_path, name):
    with pytest.raises(InputError, match="name"):
        publish(vector_model, tmp_path / "repository", name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("notes.txt", "mine", "is not a published model"),
        ("config.pbtxt", 'backend: "onnxruntime"', "other inputs or outputs"),
        ("config.pbtxt", "{{", "not a readable Triton configuration"),
    ],
)
def test_a_foreign_folder_is_left_alone(vector_model, tmp_path, file, content, message):
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / file).write_text(content)

    with pytest.raises(ModelError, match=message):
        publish(vector_model, tmp_path, "text")
    assert [path.name for path in tmp_path.rglob("*")] == ["text", file]


def test_a_damaged_model_is_not_published(vector_model, tmp_path):
    model = shutil.copytree(vector_model, tmp_path / "model")
    (model / "labels.json").write_text("[]")

    with pytest.raises(ModelError, match=r"damaged: labels\.json"):
        publish(model, tmp_path / "repository")
    assert not (tmp_path / "repository").exists()


def test_a_model_that_holds_code_is_not_published(vector_model, tmp_path):
    model = altered(vector_model, tmp_path / "model", lambda copy: (copy / "numba.py").write_text(""))

    with pytest.raises(ModelError, match=r"holds code, numba\.py"):
        publish(model, tmp_path / "repository")
    assert not any(tmp_path.glob("repository/*"))


def test_an_int8_model_is_not_published_for_a_gpu(text_model, tmp_path):
    with pytest.raises(ModelError, match="--precision fp16"):
        publish(text_model, tmp_path, device="cuda")


def test_a_plain_triton_serves_what_is_published(full_triton, search_model, tmp_path, assert_same_rankings):
    for _ in range(3):
        publish(search_model, tmp_path, "shop")
    rollback(tmp_path, "shop")
    tensor = stock.InferInput("INPUT", [1, 1], "BYTES").set_data_from_numpy(np.array([["sku-4"]], object))

    with (
        plain_triton(tmp_path, full_triton) as (triton, address),
        Client(address, "shop") as client,
        stock.InferenceServerClient(address) as plain,
    ):
        wait_until(lambda: client.ready() or triton.poll() is not None)
        ranking, result = client.rank("sku-4"), plain.infer("shop", [tensor])

    assert_same_rankings([ranking], [Ranker.load(search_model).rank("sku-4")])
    assert ranking.version == 2 and result.as_numpy("IDS").tolist() == [ranking.ids]
    assert result.as_numpy("LABELS")[0, 0] == b"sku-4"


def test_a_command_prints_what_its_outputs_encoding_lacks(vector_model, tmp_path):
    result = run_cli(
        "publish", vector_model, tmp_path / "胸", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )

    assert "\\u80f8" in result.stdout, result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_publish_leaves_nothing_for_long(vector_model, tmp_path, number):
    program = (
        "import signal, shortlist.cli; from shortlist_serving.repository import publishing\n"
        f"publishing._try = lambda *_: signal.raise_signal({number}); shortlist.cli.main()"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program, "publish", vector_model, tmp_path], capture_output=True
    )
    left = list(tmp_path.iterdir())
    assert (ended.returncode, ended.stderr, len(left)) == (
        (143, b"", 0) if number == signal.SIGTERM else (-9, b"", 1)
    )
    publish(vector_model, tmp_path, "another")
    assert [path.name for path in tmp_path.iterdir()] == ["another"]


def test_publish_and_rollback_reach_the_disk(vector_model, tmp_path, monkeypatch):
    """Files are known by their inodes, which a rename keeps."""
    flushed, folder = [], tmp_path / "items"
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_ino, versions(folder))))

    def were_flushed(paths, present):
        return all((path.stat().st_ino, present) in flushed for path in paths)

    publish(vector_model, tmp_path, "items")
    assert were_flushed([folder, *folder.rglob("*")], []) and were_flushed([tmp_path], [1])
    second = publish(vector_model, tmp_path, "items").folder
    assert were_flushed([second, *second.rglob("*")], [1]) and were_flushed([folder], [1, 2])
    flushed.clear()
    rollback(tmp_path, "items")
    assert were_flushed([folder, folder / ".withdrawn"], [1])
