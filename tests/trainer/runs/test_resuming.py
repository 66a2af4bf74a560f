import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import shortlist
from shortlist import ModelError
from shortlist_core.data.examples import read_examples
from shortlist_core.format.manifest import staged_model
from shortlist_core.format.schema import ENCODER_WEIGHTS, HEAD_WEIGHTS
from shortlist_trainer.finetuning import learner
from shortlist_trainer.runs.checkpoints import Checkpoints
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.run import Run
from shortlist_trainer.tklr import stages
from shortlist_trainer.towers.fingerprints import fingerprint
from tests.image_fixtures import noise
from tests.model_fixtures import encoder_for
from tests.trainer.word_order import assert_same, fitted, sentences


def test_a_run_killed_with_sigkill_resumes_to_the_same_model(
    word_order_run, finetuned_model, tmp_path, capsys
):
    (data, settings, arguments), out = word_order_run, tmp_path / "model"
    command = [sys.executable, "-m", "shortlist", *arguments, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if "log loss" in line:  # the first epoch's figures
                process.kill()
                break
    assert process.returncode == -signal.SIGKILL
    assert not out.exists()
    assert {path.suffix for path in tmp_path.glob("*.checkpoints/*/*.*")} == {".safetensors"}

    shortlist.train(data, out=out, **settings)
    done = [line for line in capsys.readouterr().err.splitlines() if ": done in" in line]
    finished = ("Embedding training rows:", "Stage 1", "Stage 2", "training with tklr", "epoch 1 of")
    assert not [line for line in done if any(stage in line for stage in finished)]
    for name in (ENCODER_WEIGHTS, HEAD_WEIGHTS):
        assert (out / name).read_bytes() == (finetuned_model / name).read_bytes()
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.usefixtures("quick_heads")
@pytest.mark.parametrize(
    ("settings", "amp_dtype", "steps", "stop"),
    [({}, torch.float16, 12, 8), ({"preset": "paper", "m": 2}, None, 32, 13)],
)
def test_a_run_resumes_in_the_middle_of_an_epoch(
    small_bert, tmp_path, monkeypatch, settings, amp_dtype, steps, stop
):
    monkeypatch.setattr(learner, "amp_dtype", lambda device: amp_dtype)
    whole, step, taken = fitted(small_bert, epochs=2, **settings), learner.Learner.step, []

    def counted(*arguments):
        taken.append(0)
        if len(taken) == stop:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(learner.Learner, "step", counted)
    monkeypatch.setattr(learner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    run = Run(checkpoints=Checkpoints(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        fitted(small_bert, run=run, epochs=2, **settings)
    assert_same(whole, fitted(small_bert, run=run, epochs=2, **settings))
    assert len(taken) == steps + 1


@pytest.mark.usefixtures("quick_heads")
@pytest.mark.parametrize("kind", ["transformer", "ngram"])
def test_a_frozen_run_repeats_no_finished_stage(small_bert, tmp_path, monkeypatch, capsys, kind):
    monkeypatch.setattr("shortlist_trainer.towers.bags.objectives.MIN_STEPS", 5)
    monkeypatch.setattr("shortlist_trainer.plan.MAX_DENSE_LABELS", 4)
    monkeypatch.setattr(stages, "HARD_NEGATIVES", 2)
    encoder, run = small_bert if kind == "transformer" else kind, Run(checkpoints=Checkpoints(tmp_path))
    settings = {"finetune": False, "head": "tree", "k": 2, "epochs": 1}
    whole = fitted(encoder, run=run, **settings)
    capsys.readouterr()
    assert_same(whole, fitted(encoder, run=run, **settings))
    assert "done in" not in capsys.readouterr().err

    for late in ("head", "stage-3-training-with-tklr"):
        next(tmp_path.glob(f"**/{late}.safetensors")).unlink()
    assert_same(whole, fitted(encoder, run=run, **settings))
    repeated = [
        line.partition(": done")[0] for line in capsys.readouterr().err.splitlines() if "done in" in line
    ]
    assert repeated == ["Stage 3: training with tklr", "Stage 3: routers with tklr"]


@pytest.mark.usefixtures("quick_heads")
def test_a_tree_is_grown_again_if_its_encoder_was_lost(small_bert, tmp_path, monkeypatch, capsys):
    run = Run(checkpoints=Checkpoints(tmp_path))
    fitted(small_bert, run=run, head="tree", epochs=1)
    next(tmp_path.glob("*/stage-3-fine-tuning-*")).unlink()
    monkeypatch.setattr(learner, "MAX_GRAD_NORM", 0.5)  # other weights, as other hardware would give
    capsys.readouterr()
    fitted(small_bert, run=run, head="tree", epochs=1)
    log = capsys.readouterr().err
    assert "Embedding training rows, fine-tuned: done" in log
    assert "routers with tklr: done" in log


def test_the_fingerprint_follows_content_and_not_paths_or_hardware(small_bert, tmp_path):
    (texts, labels), config = sentences(20, 0), TrainConfig(small_bert)
    examples = read_examples(texts, labels)
    encoder = encoder_for(config, examples)
    original = fingerprint(config, encoder, None, examples)
    moved = replace(
        config, encoder=str(shutil.copytree(small_bert, tmp_path / "copy")), threads=3, device="cpu"
    )
    assert fingerprint(moved, encoder_for(moved, examples), None, replace(examples, source="x")) == original

    others = [
        fingerprint(config, encoder, None, read_examples([*texts[:-1], "ant"], labels)),
        fingerprint(config, encoder, None, read_examples(texts, [*labels[:-1], "yak"])),
        fingerprint(config, encoder, None, examples.take(range(10)), examples.take(range(10, 20))),
        fingerprint(config, encoder, [("animals",)], examples),
        *(
            fingerprint(replace(config, **{name: 2}), encoder, None, examples)
            for name in ("seed", "k", "epochs")
        ),
        fingerprint(replace(config, loss="ce"), encoder, None, examples),
        fingerprint(replace(config, finetune=True), encoder, None, examples),
    ]
    next(encoder.parameters()).data[0, 0] += 1
    others.append(fingerprint(config, encoder, None, examples))
    assert len({original, *others}) == 1 + len(others)


def test_an_image_counts_by_its_content(small_swin, tmp_path):
    path, config = tmp_path / "picture.png", TrainConfig(str(small_swin))
    noise(9, 9).save(path)
    encoder = encoder_for(config, read_examples([path], ["a"]))

    def print_of(image):
        return fingerprint(config, encoder, None, read_examples([image], ["a"]))

    before = print_of(path)
    assert print_of(path.read_bytes()) == before
    noise(9, 9, seed=1).save(path)
    assert print_of(path) != before
    assert print_of(noise(9, 9)) == print_of(np.asarray(noise(9, 9))) != print_of(noise(9, 9, seed=1))


def test_another_run_neither_reads_nor_removes_the_checkpoints(tmp_path, capsys):
    root = Checkpoints(tmp_path / "checkpoints")
    root.of_run("first").save("stage", {"x": torch.ones(2)})
    assert root.of_run("second").kept("stage", lambda: {"x": torch.zeros(2)})["x"].sum() == 0
    assert "other data or settings" in capsys.readouterr().err
    assert root.of_run("first").load("stage")["x"].sum() == 2


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_a_damaged_checkpoint_is_reported_and_its_stage_repeated(tmp_path, capsys, damage):
    checkpoints, file = Checkpoints(tmp_path), tmp_path / "stage.safetensors"
    checkpoints.save("stage", {"x": torch.ones(9)})
    file.write_bytes(damage(file.read_bytes()))
    assert checkpoints.kept("stage", lambda: {"x": torch.zeros(9)})["x"].sum() == 0
    assert "is damaged" in capsys.readouterr().err


def test_a_failed_write_keeps_the_last_checkpoint_and_the_run(tmp_path, monkeypatch, capsys):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save("stage", {"x": torch.ones(2)})

    def disk_full(tensors, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("safetensors.torch.save_file", disk_full)
    assert checkpoints.save("stage", {"x": torch.zeros(2)})["x"].sum() == 0
    assert "No space left" in capsys.readouterr().err
    assert checkpoints.load("stage")["x"].sum() == 2
    assert [path.name for path in tmp_path.iterdir()] == ["stage.safetensors"]


def test_a_second_run_into_the_same_folder_is_refused(tmp_path):
    with staged_model(tmp_path / "model") as stage:
        with pytest.raises(ModelError, match="another run is writing"):
            shortlist.train(*sentences(30, 0), out=tmp_path / "model")
        assert list(tmp_path.iterdir()) == [stage.parent]
