"""A task that only fine-tuning can learn: a text's label is its first word, which mean pooling forgets."""

import random

import torch

from shortlist_core.data.examples import read_examples
from shortlist_trainer import plan
from shortlist_trainer.pipeline import fit
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import torch_settings
from shortlist_trainer.runs.run import Run

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]
SETTINGS = {"finetune": True, "m": 1, "epochs": 4, "batch_size": 16, "learning_rate": 5e-3, "threads": 1}


def sentences(count, seed):
    shuffler = random.Random(seed)
    rows = [shuffler.sample(WORDS, shuffler.randint(3, 7)) for _ in range(count)]
    return [" ".join(words) for words in rows], [words[0] for words in rows]


def save_small_bert(folder):
    """Random weights."""
    import transformers

    vocabulary = {word: id for id, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def one_epoch_plan(*arguments, full=plan.head_plan):
    """In place of `head_plan`: frozen heads would take most of these tests' time."""
    head = full(*arguments)
    return head._replace(schedule=head.schedule._replace(epochs=1), base_epochs=1)


def fitted(encoder, data=None, run=None, valid=None, **settings):
    """A trained model, without its export."""
    config = TrainConfig(str(encoder), **SETTINGS | settings)
    with torch_settings(1):
        return fit(
            read_examples(*data or sentences(96, 0)), valid and read_examples(*valid), config, run or Run()
        )


def weights_of(model):
    return [*model.encoder.state_dict().values(), *model.head.state_dict().values()]


def assert_same(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)
