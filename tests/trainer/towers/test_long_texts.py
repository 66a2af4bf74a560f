"""Where texts are cut, and what a run says of it."""

import numpy as np
import pytest

import shortlist
from shortlist_core.data.examples import read_examples
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import Preprocessing
from shortlist_core.inputs.ngrams import NgramPreprocessor
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.dataset.split import Split
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.run import Run
from shortlist_trainer.towers.embedding import embed
from tests.model_fixtures import encoder_for
from tests.trainer import word_order

PREAMBLE = "this message is confidential " * 80


def reader(text, **settings):
    return NgramPreprocessor.of_inputs([text], Preprocessing("ngrams", 1, False, **settings), max_size=100)


@pytest.mark.parametrize(
    ("settings", "text", "read"),
    [
        ({}, "a" * 2_048, "a" * 2_048),
        ({}, "a" * 2_049, "a" * 2_048),
        ({"max_words": 4}, "a b  c d", "a b  c d"),
        ({"max_words": 4}, "a b  c d e", "a b c d"),
        ({"max_words": 4}, "東" * 65, "東" * 64),
    ],
    ids=["whole", "characters", "all words", "words", "no spaces"],
)
def test_ngrams_are_read_up_to_the_cut(settings, text, read):
    preprocessor = reader(text, **settings)
    assert preprocessor.cuts(text) == (text != read)
    assert len(preprocessor.prepare(text)) == len(" ".join(read.split())) + 2


def test_damping_counts_a_repeated_ngram_by_its_logarithm():
    text = "a" + "b" * 3 + "c" * 4 + "d" * 100
    assert sorted(np.bincount(reader(text, damped=True).prepare(text))[1:]) == [1, 2, 2, 3, 7]


@pytest.mark.parametrize(("start", "words"), [("", None), (PREAMBLE, 2048)], ids=["short", "long"])
def test_long_texts_are_read_on_and_only_they_are_cut_by_words(start, words, tmp_path):
    labels = ["refund", "delivery"] * 20
    texts = [f"{start}{label} {row}" for row, label in enumerate(labels)]
    shortlist.train(texts, labels, out=tmp_path / "model", encoder="ngram", loss="ce", quiet=True)
    assert Manifest.read(tmp_path / "model").preprocessing.max_words == words
    rankings = shortlist.Ranker.load(tmp_path / "model").rank_many([start + label for label in labels[:2]])
    assert [ranking.labels[0] for ranking in rankings] == labels[:2]


@pytest.fixture(params=["words", "tokens"])
def cut_at_16(request, small_bert):
    encoder = "ngram" if request.param == "words" else str(small_bert)
    return TrainConfig(encoder, max_tokens=16), f"cut at 16 {request.param}"


def embedded(texts, config):
    examples = read_examples(texts, ["a", "b"] * (len(texts) // 2))
    return embed(
        encoder_for(config, examples),
        Split(examples, examples, examples),
        None,
        plan_for(examples, config),
        Run(),
    )


def test_the_share_of_cut_texts_is_printed(cut_at_16, capsys):
    (config, cut), (texts, _) = cut_at_16, word_order.sentences(20, 0)
    embedded([PREAMBLE + text for text in texts[:5]] + texts[5:], config)
    assert f"25.0% of the training texts (5 of 20) are {cut}" in capsys.readouterr().err


def test_texts_that_differ_only_after_the_cut_are_refused(cut_at_16):
    config, cut = cut_at_16
    with pytest.raises(DataError, match=f"reads the same in every training row .* only after the {cut}"):
        embedded([f"{PREAMBLE} {row}" for row in range(20)], config)


def test_max_tokens_is_refused_for_vectors():
    with pytest.raises(InputError, match="max_tokens is for text"):
        plan_for(read_examples([[1.0], [2.0]], ["a", "b"]), TrainConfig(max_tokens=9))
