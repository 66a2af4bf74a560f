"""The comparison from files to tables, on a few vectors and two epochs."""

import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.datasets.features import features_of
from benchmarks.suites.losses import comparison, trials
from benchmarks.suites.losses.baseline_losses import BASELINES
from benchmarks.suites.losses.sweep import sweep_plot
from benchmarks.suites.losses.trials import Trial, merit
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import torch_settings
from shortlist_trainer.tklr.stages import MIN_LINEAR, Part, Stages

LABELS = 12


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("blobs"), np.random.default_rng(0)
    centres = random.normal(size=(LABELS, 8))
    for split, rows in (("train", 240), ("test", 60)):
        labels = np.arange(rows) % LABELS
        vectors = centres[labels] + random.normal(size=(rows, 8))
        table = pa.table({"vector": vectors.tolist(), "label": [f"label {label}" for label in labels]})
        pq.write_table(table, folder / f"{split}.parquet")
    with torch_settings(1):
        config = TrainConfig(m=2, epochs=2, batch_size=256, learning_rate=1e-4)
        yield Trial(features_of(folder, folder / "work"), folder, folder / "work", config)


def test_every_loss_gets_a_row_and_none_is_trained_twice(trial, monkeypatch):
    rows = comparison.loss_table(trial)
    assert [re.match("`(.*)`", row["Loss"])[1] for row in rows] == list(comparison.LOSSES)
    for row in rows:
        tops = [float(row[f"Top-{k}"].split()[0]) for k in (1, 3, 5, 7)]
        assert tops == sorted(tops) and tops[2] > 80  # chance is 42
    monkeypatch.setattr(trials.Trial, "_train", lambda *_: pytest.fail("trained twice"))
    assert comparison.loss_table(trial.at()) == rows
    assert len(comparison.gain_table([trial])) == 2


def test_no_head_of_other_code_is_reused(trial, monkeypatch):
    trial.outcome("ce", {})
    monkeypatch.setattr(trials, "code_print", lambda: "other")
    monkeypatch.setattr(trials.Trial, "_train", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        trial.outcome("ce", {})


def test_the_test_rows_choose_nothing(trial, tmp_path):
    features, labels, _ = trial.data.test
    shuffled = replace(
        trial, data=trial.data._replace(test=Labelled(features, labels.roll(1))), work=tmp_path
    )
    loss = "smooth-top-k-svm"
    best = trial.best_setting(loss)
    assert shuffled.best_setting(loss) == best
    merits = [merit(trial.outcome(loss, setting).valid_ranks, 5) for setting in BASELINES[loss].settings]
    assert merit(shuffled.outcome(loss, best).valid_ranks, 5) == max(merits)
    assert shuffled.outcome(loss, best).epoch == trial.outcome(loss, best).epoch


@pytest.mark.parametrize(("m", "copies"), [(3, 1), (2, MIN_LINEAR // 8)])
def test_a_kept_ensemble_relabels_as_the_trainer_does(trial, tmp_path, m, copies):
    train, test = (Labelled(own[0].repeat(1, copies), own[1]) for own in (trial.data.train, trial.data.test))
    ours = replace(trial, data=trial.data._replace(train=train, test=test), work=tmp_path).at(m=m, k=3)
    (part,), trained = ours._stages.parts, []
    train = part.classifier
    part.classifier = lambda targets, loss: trained.append(targets) or train(targets, loss)
    ours.outcome("tklr", {})
    stages = Stages([Part(part.train, part.valid, LABELS, part.plan)], ours.config)
    theirs = stages.relabel(stages.ensemble())
    assert trained[0].positives.tolist() == theirs.positives.tolist()
    np.testing.assert_allclose(trained[0].probabilities, theirs.probabilities, atol=1e-6)


def test_the_sweep_is_a_png(trial):
    assert sweep_plot(trial, sizes=(1, 2), shares=(0.8,)).startswith(b"\x89PNG")


def test_a_verdict_names_only_the_gains_beyond_their_margins():
    up, down = (comparison.Gain.of(sign * np.array([[1.0, 3.0] * 50])) for sign in (1, -1))
    unclear = comparison.Gain.of(np.array([[-3.0, 1.0], [-3.0, 1.0]]))
    assert (str(up), str(unclear)) == ("+2.00 ± 0.20", "−1.00 ± 3.92")
    assert comparison.verdict({"a": up, "b": unclear, "c": down}) == "Better in a; worse in c"
    assert comparison.verdict({"b": unclear}) == "Not better"


def test_a_missing_data_set_is_named_before_any_work(tmp_path):
    with pytest.raises(SystemExit, match=r"tickets/train\.parquet"):
        comparison.main(tmp_path, ["tickets"])
