"""Run by torchrun with two processes, which share no folder. A failed assertion fails the run."""

import sys
from pathlib import Path

import pytest
import torch

import shortlist
from shortlist import DataError
from shortlist_core.data.examples import read_examples
from shortlist_trainer import plan
from shortlist_trainer.finetuning import batches, learner
from shortlist_trainer.finetuning.recipes import Recipe
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.losses import LOSSES, Targets
from shortlist_trainer.runs.checkpoints import Checkpoints
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.processes import Processes, joined
from shortlist_trainer.runs.run import Run
from tests.model_fixtures import encoder_for
from tests.trainer.word_order import assert_same, fitted, one_epoch_plan, sentences


def gradients(encoder_folder, processes, count):
    """Of one step on `count` rows without dropout, as the optimiser gets them."""
    examples = read_examples(*sentences(count, 0))
    encoder = encoder_for(TrainConfig(encoder_folder), examples)
    torch.manual_seed(0)
    model = learner.Classifier(encoder, FlatHead(32, 8), LOSSES["ce"], processes.device).eval()
    model.amp_dtype, model.encoder.unused = None, torch.nn.Parameter(torch.ones(1))
    trainee, found = learner.Learner(model, Recipe(1, count, 0, 0, 0, True), 1e-8, processes), []
    trainee._optimizer.register_step_pre_hook(
        lambda *_: found.extend(w.grad for w in trainee.weights.values())
    )
    rows = [encoder.prepare(text) for text in examples.inputs]
    labels = torch.arange(count)  # sampling adds a sparse gradient; with 8 labels it draws them all
    (passes,) = batches.Batches(encoder, rows, torch.arange(count), count, (0,), processes).rest_of_epoch(0)
    trainee.step(passes, Targets.plain(labels)._replace(negatives=labels[:, None] + 1), 1)
    return found


def check_gradients(encoder, processes, patch):
    patch.setitem(batches.VALUES_PER_PASS, "text", 27)  # the first process takes two passes, the second one
    patch.setattr(learner, "MAX_GRAD_NORM", 1e9)
    for count in (7, 1):
        torch.testing.assert_close(
            gradients(encoder, processes, count), gradients(encoder, Processes(), count)
        )


def check_resuming(encoder, processes, folder, patch):
    settings, step, taken = {"preset": "paper", "epochs": 2}, learner.Learner.step, []
    whole = fitted(encoder, run=Run(processes), **settings)

    def interrupted(*arguments):
        taken.append(0)
        if len(taken) == 19:  # in the final classifier's second epoch
            raise KeyboardInterrupt
        return step(*arguments)

    patch.setattr(learner.Learner, "step", interrupted)
    run = Run(processes, Checkpoints(folder if processes.leads else None))
    with pytest.raises(KeyboardInterrupt):
        fitted(encoder, run=run, **settings)
    resumed = fitted(encoder, run=run, **settings)
    assert len(taken) == 19 + 6
    if processes.leads:
        assert_same(whole, resumed)


def check_frozen(encoder, processes):
    data = sentences(15, 0)  # one validation row, for two processes
    shared = fitted(encoder, data, Run(processes), finetune=False)
    if processes.leads:
        alone = fitted(encoder, data, finetune=False)
        torch.testing.assert_close(shared.head.output.weight, alone.head.output.weight, atol=1e-3, rtol=0)
    else:
        assert shared is None


def main(encoder, folder):
    plan.head_plan = one_epoch_plan
    with joined("cpu") as processes:
        with pytest.MonkeyPatch.context() as patch:
            check_gradients(encoder, processes, patch)
        with pytest.MonkeyPatch.context() as patch:
            check_resuming(encoder, processes, folder / "checkpoints", patch)
        check_frozen(encoder, processes)
    out, labels = folder / f"model {processes.rank}", sentences(40, 0)[1]
    with pytest.raises(DataError, match="process 1 has other data"):
        shortlist.train(sentences(40, processes.rank)[0], labels, out=out, encoder=encoder, device="cpu")
    result = shortlist.train(torch.eye(40).numpy(), labels, out=out, m=1, precision="fp32", device="cpu")
    assert result.validation["rows"] == 4
    assert out.exists() == processes.leads


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
