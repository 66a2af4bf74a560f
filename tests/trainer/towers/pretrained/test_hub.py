"""Revisions and offline runs, against a hub on loopback."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
import transformers
from huggingface_hub import constants, snapshot_download

from shortlist import ModelError
from shortlist_core.data.examples import read_examples
from shortlist_trainer.runs.config import TrainConfig
from tests.image_fixtures import encoded, noise, save_timm_model
from tests.model_fixtures import encoder_for
from tests.sentence_models import PROMPT, TEXTS, edit_json, embedded, encoder_of, save_sentence_model

NAME, OLD, NEW = "owner/model", "a" * 40, "b" * 40
IMAGES = [encoded(noise(40, 40))]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, urlsplit(self.path).path.strip("/").split("/")
        asks_info = parts[0] == "api"
        revision = [*parts, "main", "main"][5] if asks_info else parts[3]
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        folder, name = hub.commits[commit], "/".join(parts[4:])
        if asks_info and parts[4:5] == ["tree"]:
            files = [p for p in folder.rglob("*") if p.is_file()]
            tree = [
                {"type": "file", "path": str(p.relative_to(folder)), "size": p.stat().st_size, "oid": "0"}
                for p in files
            ]
            return self.answer(200, {}, json.dumps(tree).encode())
        if asks_info:
            files = [{"rfilename": str(p.relative_to(folder))} for p in folder.rglob("*") if p.is_file()]
            hub.refs |= hub.next_refs
            return self.answer(200, {}, json.dumps({"id": NAME, "sha": commit, "siblings": files}).encode())
        if name in hub.forbidden:
            return self.answer(403, {})
        if not (folder / name).is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        body = (folder / name).read_bytes()
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}, body)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    url = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.refs, server.next_refs, server.forbidden = {}, {"main": NEW, "v1": OLD}, {}, []
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        point_at(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["offline", "unreachable"])
def cut_off(request, monkeypatch, held_socket):
    def cut():
        point_at(monkeypatch, held_socket.getsockname()[1])
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")

    return cut


@pytest.fixture(scope="module")
def text_commits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commits")
    return {
        OLD: save_sentence_model(folder / "old", "normalize", pooling="cls"),
        NEW: save_sentence_model(folder / "new", (64, 16), pooling="max", **PROMPT),
    }


def assert_is(encoder, commit, expected, inputs=TEXTS, name=NAME):
    assert (encoder.name, encoder.towers[0].settings.revision) == (name, commit)
    assert torch.equal(embedded(encoder, inputs), embedded(expected, inputs))


@pytest.mark.parametrize(("suffix", "commit"), [("", NEW), ("@v1", OLD), (f"@{OLD}", OLD)])
def test_a_revision_gives_one_encoder_with_the_hub_and_without(hub, text_commits, cut_off, suffix, commit):
    hub.commits, expected = text_commits, encoder_of(text_commits[commit])
    assert_is(encoder_of(NAME + suffix), commit, expected)
    cut_off()
    assert_is(encoder_of(NAME + suffix), commit, expected)


def test_a_hub_that_stays_silent_is_not_waited_for(hub, text_commits, monkeypatch, capsys):
    hub.commits = text_commits
    expected = encoder_of(NAME)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(monkeypatch, silent.getsockname()[1])
        assert_is(encoder_of(NAME), NEW, expected)
    assert f"the cached commit {NEW:.12}" in capsys.readouterr().err


def test_a_cache_that_marks_absent_files_needs_no_list(hub, text_commits, cut_off, tmp_path):
    hub.commits = text_commits
    expected = encoder_of(NAME)
    (trees,) = tmp_path.glob("cache/*/trees")
    shutil.rmtree(trees)
    trees.touch()  # no list can be written, so the client asks for each file, and marks the absent ones
    encoder_of(NAME)
    cut_off()
    assert_is(encoder_of(NAME), NEW, expected)


def test_a_branch_that_moves_meanwhile_does_not_mix_commits(hub, text_commits):
    hub.commits, hub.next_refs = text_commits, {"main": OLD}
    assert_is(encoder_of(NAME), NEW, encoder_of(text_commits[NEW]))


def test_a_cache_made_by_plain_transformers_is_not_taken_for_the_whole_model(hub, text_commits, cut_off):
    hub.commits = text_commits
    for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        transformers.utils.cached_file(NAME, file)
    cut_off()
    with pytest.raises(ModelError, match=r"does not say whether the encoder 'owner/model' has modules\.json"):
        encoder_of(NAME)


@pytest.mark.parametrize("commit", [OLD, NEW])
def test_a_full_snapshot_is_enough_offline_and_a_partial_one_is_not(
    hub, text_commits, cut_off, commit, tmp_path
):
    hub.commits = {commit: (folder := shutil.copytree(text_commits[commit], tmp_path / "published"))}
    hub.refs["main"] = commit
    shutil.rmtree(folder / "2_Normalize", ignore_errors=True)  # as in all-MiniLM-L6-v2
    snapshot = Path(snapshot_download(NAME, endpoint=constants.ENDPOINT))
    cut_off()
    assert_is(encoder_of(NAME), commit, encoder_of(folder))
    (snapshot / "config_sentence_transformers.json").unlink()
    with pytest.raises(ModelError, match=r"config_sentence_transformers\.json"):
        encoder_of(NAME)


def test_no_file_can_leave_the_cache_unnoticed(hub, text_commits, cut_off, tmp_path):
    hub.commits = text_commits
    encoder_of(NAME)
    cut_off()
    files = [path for path in tmp_path.glob(f"cache/*/snapshots/{NEW}/**/*") if path.is_file()]
    assert len(files) >= 10
    for file in files:
        aside = file.rename(file.with_name("aside"))
        with pytest.raises(ModelError, match="does not say whether"):
            encoder_of(NAME)
        aside.rename(file)


def test_a_file_that_the_hub_withholds_is_an_error(hub, text_commits):
    hub.commits, hub.forbidden = text_commits, ["config_sentence_transformers.json"]
    with pytest.raises(ModelError, match="cannot load the encoder"):
        encoder_of(NAME)


def test_sharded_weights_are_fetched(hub, text_commits, tmp_path):
    hub.commits = {NEW: (folder := shutil.copytree(text_commits[NEW], tmp_path / "sharded"))}
    (folder / "model.safetensors").unlink()
    transformers.AutoModel.from_pretrained(text_commits[NEW]).save_pretrained(folder, max_shard_size="50KB")
    assert_is(encoder_of(NAME), NEW, encoder_of(text_commits[NEW]))


def test_a_wrong_revision_is_named(hub, text_commits, tmp_path):
    hub.commits = text_commits
    for name, message in {
        f"{NAME}@v9": "has no revision 'v9'",
        f"{NAME}@": "needs a commit, tag or branch",
        f"{text_commits[OLD]}@v1": "is a folder, which has no revisions",
    }.items():
        with pytest.raises(ModelError, match=message):
            encoder_of(name)
    folder = shutil.copytree(text_commits[OLD], tmp_path / "mine@v1")
    assert encoder_of(folder).name == str(folder)


def image_encoder(name):
    return encoder_for(TrainConfig(encoder=str(name)), read_examples(IMAGES, ["a"]))


@pytest.mark.parametrize("name", [NAME, f"hf-hub:{NAME}", "test_resnet.r160_in1k"])
def test_a_timm_model_is_pinned(hub, cut_off, name, tmp_path):
    hub.commits = {OLD: save_timm_model(tmp_path / "old", "test_resnet"), NEW: tmp_path / "absent"}
    expected = image_encoder(hub.commits[OLD]).state_dict()
    for _ in range(2):
        encoder = image_encoder(f"{name}@v1")
        assert (encoder.name, encoder.towers[0].settings.revision) == (name, OLD)
        torch.testing.assert_close(encoder.state_dict(), expected)
        cut_off()


def test_a_transformers_vision_model_is_pinned(hub, cut_off, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(old := tmp_path / "old")
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(old)
    hub.commits = {OLD: old, NEW: shutil.copytree(old, tmp_path / "new")}
    edit_json(hub.commits[NEW] / "preprocessor_config.json", do_normalize=False)
    for _ in range(2):
        assert_is(image_encoder(f"{NAME}@v1"), OLD, image_encoder(old), IMAGES)
        cut_off()
