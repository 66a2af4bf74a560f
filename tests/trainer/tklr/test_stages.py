import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shortlist import InputError
from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.dataset.split import split_rows
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import fit_temperature
from shortlist_trainer.heads.fitting import Schedule, fit_head
from shortlist_trainer.heads.losses import LOSSES, Targets
from shortlist_trainer.plan import head_plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.stages import Part, Stages


def blobs(rows, seed, noise=1.0):
    centres = torch.randn(6, 16, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(6, (rows,), generator=generator)
    return Labelled(centres[labels] + noise * torch.randn(rows, 16, generator=generator), labels)


def final_head(loss="tklr", **settings):
    options = TrainConfig(None, loss, m=2, epochs=4, **settings)
    stages = Stages([Part(blobs(300, 1), blobs(100, 2), 6, head_plan(options, 300, 6, True))], options)
    return stages.classifiers(stages.relabel(stages.ensemble()))[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("k", [1, 3, 50])
def test_every_loss_learns_at_every_k(loss, k):
    metrics = final_head(loss, k=k).measure(*blobs(300, 3))
    if loss != "tklr-no-rank":
        assert metrics["top1"] > 0.8
    elif k < 6:  # with every label positive and no rank loss, there is nothing to learn
        assert metrics["top3"] > 0.8
    assert np.isfinite(metrics["ece"])


def test_the_seed_decides_the_model():
    first, again, other = (final_head(seed=seed).output.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_training_stops_early_when_validation_gets_worse():
    train, epochs = blobs(200, 1), []
    contrary = Labelled(train.features, (train.labels + 1) % 6)
    arguments = (train.features, Targets.plain(train.labels), torch.arange(200), LOSSES["ce"])
    fit_head(FlatHead(16, 6), *arguments, Schedule(40, 50, 3e-3, 0), epochs.append, contrary)
    assert len(epochs) < 20


def test_calibration_finds_the_true_temperature():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(8000, 10, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(3 * logits, labels)[0] == pytest.approx(3, rel=0.05)


@given(st.lists(st.integers(0, 12), min_size=14, max_size=60), st.integers(1, 60), st.integers(0, 9))
def test_a_split_loses_no_row_and_leaves_every_label_in_training(labels, holdout, seed):
    labels = np.array(labels)
    train, valid = split_rows(LabelSets.one_each(labels), holdout, seed)
    assert sorted([*train, *valid]) == list(range(len(labels)))
    assert set(labels[train]) == set(labels)
    assert len(valid) == min(holdout, len(labels) - len(set(labels)))


@pytest.mark.parametrize(
    "settings",
    [{"k": 0}, {"m": 0}, {"alpha": 0}, {"alpha": 1.5}, {"loss": "hinge"}, {"seed": -1}, {"k": 2.5}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TrainConfig(**settings)
