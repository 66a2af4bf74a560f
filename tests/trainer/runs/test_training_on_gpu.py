import pytest
import torch

import shortlist
from shortlist import Ranker
from shortlist_core.evaluation.outcomes import score_rankings
from shortlist_core.format.manifest import Manifest
from shortlist_trainer.finetuning import learner
from shortlist_trainer.runs.checkpoints import Checkpoints
from shortlist_trainer.runs.processes import joined
from shortlist_trainer.runs.run import Run
from shortlist_trainer.tklr import stages
from tests.trainer.runs.test_torchrun import torchrun
from tests.trainer.word_order import fitted, sentences, weights_of

pytestmark = pytest.mark.gpu


@pytest.fixture
def on_gpu(tmp_path):
    with joined("cuda") as processes:
        yield Run(processes, Checkpoints(tmp_path))


def top1(folder):
    return score_rankings(Ranker.load(folder), *sentences(200, 1))["top1"]


def test_the_gpu_is_the_default_and_its_model_runs_on_a_cpu(word_order_run, tmp_path):
    data, settings, _ = word_order_run
    shortlist.train(data, out=tmp_path / "model", **settings | {"device": None})
    record = Manifest.read(tmp_path / "model").training.finetuning
    assert (record["device"], record["number_format"].endswith("16")) == ("cuda", True)
    assert top1(tmp_path / "model") > 0.9


def test_a_frozen_encoder_gives_the_features_that_it_does_on_a_cpu(small_bert, on_gpu):
    torch.cuda.reset_peak_memory_stats()
    gpu, cpu = (fitted(small_bert, run=run, finetune=False) for run in (on_gpu, Run()))
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    torch.testing.assert_close(gpu.head.trunk.mean, cpu.head.trunk.mean, atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{"preset": "paper", "loss": "tklr"}, {"head": "tree"}])
def test_fp16_with_sampled_negatives_resumes(small_bert, on_gpu, monkeypatch, settings):
    monkeypatch.setattr(learner, "amp_dtype", lambda device: torch.float16)
    monkeypatch.setattr("shortlist_trainer.plan.MAX_DENSE_LABELS", 4)
    monkeypatch.setattr(stages, "HARD_NEGATIVES", 2)
    step, taken = learner.Learner.step, []

    def interrupted(*arguments):
        taken.append(0)
        if len(taken) == 40:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(learner.Learner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted(small_bert, sentences(500, 0), on_gpu, k=2, **settings)
    model = fitted(small_bert, sentences(500, 0), on_gpu, k=2, **settings)
    assert all(weight.is_cpu for weight in weights_of(model))
    assert model.record.validation["tklr"]["top1"] > 0.8


def test_images_fine_tune(small_swin, image_pairs, on_gpu):
    model = fitted(small_swin, list(zip(*image_pairs, strict=True)), on_gpu, learning_rate=1e-4)
    assert model.record.validation["tklr"]["top1"] > 0.8


def test_two_gpus_write_one_model(word_order_run, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    torchrun("shortlist", *word_order_run[2], "--device=cuda", "--out", tmp_path / "model")
    assert top1(tmp_path / "model") > 0.9
