import pytest

import shortlist
from shortlist_trainer import plan
from tests.model_fixtures import write_csv
from tests.trainer import word_order


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    return word_order.save_small_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def quick_heads(monkeypatch):
    monkeypatch.setattr(plan, "head_plan", word_order.one_epoch_plan)


@pytest.fixture(scope="session")
def word_order_run(small_bert, tmp_path_factory):
    """The data and settings of a fine-tuning run, for `train` and as the arguments of its command."""
    data = write_csv(
        tmp_path_factory.mktemp("data") / "words.csv", zip(*word_order.sentences(500, 0), strict=True)
    )
    settings = word_order.SETTINGS | {"encoder": small_bert, "precision": "fp32", "device": "cpu"}
    flags = [
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in settings.items()
    ]
    return data, settings, ["train", str(data), *flags]


@pytest.fixture(scope="session")
def finetuned_model(word_order_run, tmp_path_factory):
    """That run in one process, undisturbed."""
    data, settings, _ = word_order_run
    return shortlist.train(
        data, out=tmp_path_factory.mktemp("models") / "tuned", quiet=True, **settings
    ).folder
