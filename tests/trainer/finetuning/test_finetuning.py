import copy
import math

import numpy as np
import pytest
import torch

import shortlist
from shortlist import InputError, Ranker, SetupError
from shortlist.display import training_table
from shortlist_core.data.examples import read_examples
from shortlist_core.evaluation.outcomes import score_rankings
from shortlist_core.format.manifest import Manifest
from shortlist_trainer.finetuning import batches, learner, tuner
from shortlist_trainer.finetuning.recipes import chosen_recipe
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.losses import LOSSES
from shortlist_trainer.plan import Shape, plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import CPU, chosen_device, torch_settings
from shortlist_trainer.tklr import stages
from shortlist_trainer.towers.pretrained.vision import VisionTower
from tests.image_fixtures import save_timm_model
from tests.model_fixtures import encoder_for
from tests.trainer.word_order import SETTINGS, WORDS, assert_same, fitted, sentences

pytestmark = pytest.mark.usefixtures("quick_heads")


def pretrained(folder, data=None):
    return encoder_for(TrainConfig(str(folder)), read_examples(*data or sentences(8, 0)))


def changed(before, after):
    old = before.towers[0].state_dict()
    return {name for name, weight in after.towers[0].state_dict().items() if not weight.equal(old[name])}


def scored(model, data):
    """The features and label ids of some rows."""
    rows = [model.encoder.prepare(value) for value in data[0]]
    return model.encoder.embed(rows), torch.tensor([model.catalog.names.index(label) for label in data[1]])


def held_out(model):
    return list(model.holdout.inputs), [model.catalog.names[label] for label in model.holdout.truth.ids]


def test_the_exported_model_has_learned_what_the_frozen_encoder_cannot(finetuned_model):
    assert score_rankings(Ranker.load(finetuned_model, threads=1), *sentences(200, 1))["top1"] > 0.9
    assert Manifest.read(finetuned_model).training.validation["tklr, frozen"]["top1"] < 0.7
    assert [path.name for path in finetuned_model.parent.iterdir()] == [finetuned_model.name]


def test_the_closing_table_says_which_rows_are_fine_tuned(finetuned_model):
    names = list(training_table(Manifest.read(finetuned_model)).columns[0].cells)
    assert names == ["tklr, fine-tuned", "tklr, frozen", "ce, frozen"]


def test_all_of_the_encoder_trains_but_its_vocabulary(small_bert):
    before, after = pretrained(small_bert), fitted(small_bert, epochs=1).encoder
    assert set(before.towers[0].state_dict()) - changed(before, after) <= {
        "backbone.embeddings.word_embeddings.weight",
        "backbone.encoder.layer.0.attention.self.key.bias",  # softmax ignores it
    }
    assert "backbone.embeddings.word_embeddings.weight" not in changed(before, after)


def test_the_best_epoch_is_kept_and_calibrated(small_bert, monkeypatch):
    judge, seen = tuner.FineTuner._verdict, []

    def second_is_best(self, model):
        seen.append(copy.deepcopy(model.encoder))
        verdict = judge(self, model)
        return verdict | {"log_loss": verdict["log_loss"] + 10 * (len(seen) != 2)}

    monkeypatch.setattr(tuner.FineTuner, "_verdict", second_is_best)
    model = fitted(small_bert, sentences(210, 0), valid=sentences(90, 1), epochs=3)
    assert model.record.finetuning["best_epoch"] == 2
    assert not changed(seen[1], model.encoder)
    assert changed(seen[2], model.encoder)
    assert model.head.fit_temperature(*scored(model, held_out(model)))[0] == pytest.approx(1, abs=0.02)


def test_the_rate_warms_up_and_then_falls(small_bert, monkeypatch):
    rates, step = [], learner.Learner.step

    def watched(self, *arguments):
        finite = step(self, *arguments)
        rates.append(self._optimizer.param_groups[0]["lr"])
        return finite

    monkeypatch.setattr(learner.Learner, "step", watched)
    fitted(small_bert, epochs=2, batch_size=4)
    peak = np.argmax(rates)
    assert rates[0] < 0.3 * rates[peak] > rates[-1]
    assert rates[peak] == pytest.approx(SETTINGS["learning_rate"], rel=0.05)
    assert 0 < peak < len(rates) / 4


@pytest.mark.parametrize("amp_dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_and_leaves_fp32_weights(small_bert, monkeypatch, amp_dtype):
    formats = set()
    monkeypatch.setattr(learner, "amp_dtype", lambda device: amp_dtype)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: formats.add(output.dtype) if isinstance(module, torch.nn.Linear) else None
    ):
        model = fitted(small_bert, sentences(500, 0), loss="ce")
    assert amp_dtype in formats
    assert {weight.dtype for weight in model.encoder.parameters()} == {torch.float32}
    assert model.head.measure(*scored(model, sentences(200, 1)))["top1"] > 0.8


def test_a_tree_with_sampled_negatives_grows_on_the_fine_tuned_features(small_bert, monkeypatch):
    monkeypatch.setattr("shortlist_trainer.plan.MAX_DENSE_LABELS", 4)
    monkeypatch.setattr(stages, "HARD_NEGATIVES", 2)
    model = fitted(small_bert, sentences(500, 0), k=2, head="tree", rescore=False)
    assert model.head.kind == "tree"
    assert list(model.record.validation) == [
        "tklr",
        "tklr, fine-tuned, flat",
        "tklr, frozen, flat",
        "ce, frozen, flat",
    ]
    assert model.head.measure(*scored(model, sentences(200, 1)))["top1"] > 0.8


def test_images_are_augmented_and_batch_norm_keeps_its_statistics(image_pairs, tmp_path, monkeypatch):
    folder = save_timm_model(tmp_path, "test_resnet")
    data, views, view = list(zip(*image_pairs[:48], strict=True)), [], VisionTower._random_view
    monkeypatch.setattr(VisionTower, "_random_view", lambda *both: views.append(0) or view(*both))
    valid = list(zip(*image_pairs[48:56], strict=True))
    model = fitted(folder, data, valid=valid, epochs=2, learning_rate=1e-3)
    assert len(views) == 2 * model.record.rows
    moved = changed(pretrained(folder, data), model.encoder)
    assert "backbone.conv1.weight" in moved or "backbone.conv1.0.weight" in moved
    assert not [name for name in moved if "running_" in name]

    monkeypatch.setattr(tuner.FineTuner, "_loaders", lambda self: 1)  # as on a GPU
    assert_same(model, fitted(folder, data, valid=valid, epochs=2, learning_rate=1e-3))
    assert len(views) == 2 * model.record.rows


def test_a_batch_in_several_passes_gives_the_same_step(small_bert, monkeypatch):
    def gradient(tokens_per_pass):
        monkeypatch.setitem(batches.VALUES_PER_PASS, "text", tokens_per_pass)
        encoder, (texts, labels) = pretrained(small_bert), sentences(10, 0)
        torch.manual_seed(0)
        model = learner.Classifier(encoder, FlatHead(32, 8), LOSSES["ce"], CPU).eval()
        model.amp_dtype, rows = None, [encoder.prepare(text) for text in texts]
        targets = stages.Targets.plain(torch.tensor([WORDS.index(label) for label in labels]))
        source = batches.Batches(encoder, rows, torch.arange(10), 10, (0,), batches.Processes())
        (passes,) = source.rest_of_epoch(0)
        total = sum(weight * model(feeds, targets.take(some)) for some, feeds, weight in passes)
        return len(passes), torch.autograd.grad(total, list(model.parameters()))

    (one, whole), (several, parts) = gradient(1000), gradient(30)
    assert (one, several) == (1, 4)
    torch.testing.assert_close(whole, parts)


def test_batches_hold_every_row_once_and_little_padding():
    torch.manual_seed(0)
    lengths, rows = torch.randint(3, 200, (5000,)), torch.randperm(5000)[:4001]
    first, second = (batches.shuffled_batches(rows, lengths, 126) for _ in range(2))
    assert torch.cat(first).sort().values.equal(rows.sort().values)
    assert {len(batch) for batch in first} == {31, 32}
    assert sum(len(batch) * lengths[batch].max() for batch in first) < 1.05 * lengths[rows].sum()
    assert not {frozenset(b.tolist()) for b in first} & {frozenset(b.tolist()) for b in second}


def with_preset(options, kind):
    return plan(Shape(kind, 5000, 10, 5000, 10, 500), options).options


@pytest.mark.parametrize(
    ("kind", "encoder", "settings"),
    [
        ("text", "bert-base-uncased", (8, 20, 10, 2e-5, 0.01)),
        ("image", "swin_small", (5, 100, 64, 5e-5, 0.05)),
    ],
)
def test_the_preset_has_the_papers_settings_unless_told_otherwise(kind, encoder, settings):
    config = with_preset(TrainConfig(preset="paper"), kind)
    recipe = chosen_recipe(config, kind, rows=5000, weights=10**8)
    assert (config.m, recipe.epochs, recipe.batch_size, recipe.learning_rate, recipe.weight_decay) == settings
    assert (config.finetune, config.objective.name, config.alpha) == (True, "tklr-paper", 0.8)
    assert encoder in config.encoder
    own = with_preset(TrainConfig("mine", "tklr", preset="paper", epochs=2), kind)
    assert (own.encoder, own.objective.name, own.epochs) == ("mine", "tklr", 2)


def test_the_preset_takes_pseudo_labels_from_fine_tuned_base_classifiers(small_bert, monkeypatch):
    runs, run_epochs = [], tuner.run_epochs

    def watched(name, trainee, source, targets, *others):
        start = copy.deepcopy(trainee.model.encoder)
        runs.append((trainee.model.loss.name, set(source.rows.tolist()), start, targets))
        return run_epochs(name, trainee, source, targets, *others)

    monkeypatch.setattr(tuner, "run_epochs", watched)
    model = fitted(small_bert, sentences(360, 0), valid=sentences(40, 1), preset="paper", m=2)
    losses, rows, starts, targets = zip(*runs, strict=True)
    assert losses == ("ce", "ce", "tklr-paper")
    assert [len(some) for some in rows] == [math.ceil(0.8 * model.record.rows)] * 2 + [model.record.rows]
    assert rows[0] != rows[1]
    assert not any(changed(pretrained(small_bert), start) for start in starts)
    assert targets[2].probabilities[:, 0].mean() > 0.7  # frozen classifiers cannot be this sure
    assert "backbone.embeddings.word_embeddings.weight" in changed(starts[2], model.encoder)


def test_divergence_is_an_error_that_names_the_rate(small_bert, monkeypatch):
    forward = learner.Classifier.forward
    monkeypatch.setattr(learner.Classifier, "forward", lambda *arguments: forward(*arguments) * torch.inf)
    with pytest.raises(InputError, match=r"diverged at a learning rate of 0\.005"):
        fitted(small_bert)


def test_encoders_without_pretrained_weights_are_refused(tmp_path):
    texts, labels = sentences(30, 0)
    with pytest.raises(InputError, match=r"ngram learns from the labels.*--finetune, or name a pretrained"):
        shortlist.train(texts, labels, out=tmp_path / "model", encoder="ngram", finetune=True)
    with pytest.raises(InputError, match=r"none has no weights; leave out --preset$"):
        shortlist.train(np.eye(30), labels, out=tmp_path / "model", preset="paper")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings", [{"device": "tpu"}, {"device": "cuda:x"}, {"preset": "x"}, {"finetune": "no"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TrainConfig(**settings)


def test_the_callers_torch_settings_come_back():
    def settings():
        return torch.get_num_threads(), (torch.tensor(1e-30) * 1e-10).item(), torch.get_rng_state().tolist()

    before = settings()
    with torch_settings(before[0] + 1):
        torch.rand(1)
        assert settings()[:2] == (before[0] + 1, 0)
    assert settings() == before


def test_cuda_without_a_gpu_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SetupError, match=r"the device is cuda, but PyTorch .*; use --device cpu"):
        shortlist.train(*sentences(30, 0), out=tmp_path / "model", device="cuda")
    assert chosen_device(None) == CPU


def test_each_process_gets_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = [
        chosen_device(None),
        chosen_device("cuda", 1, 2),
        chosen_device("cuda:1"),
        chosen_device("cpu", 2, 3),
    ]
    assert list(map(str, chosen)) == ["cuda:0", "cuda:1", "cuda:1", "cpu"]
    with pytest.raises(SetupError, match="3 processes need a GPU each"):
        chosen_device(None, 0, 3)
    with pytest.raises(SetupError, match="last GPU is cuda:1"):
        chosen_device("cuda:2")
    with pytest.raises(InputError, match="cannot share cuda:0"):
        chosen_device("cuda:0", 1, 2)
