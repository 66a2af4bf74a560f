"""The n-gram encoder: its hashes, its recipes, and its compiled form."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Ranker
from shortlist_core.data.examples import read_examples
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import Preprocessing
from shortlist_core.inputs.ngrams import NgramPreprocessor
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.runs.config import TrainConfig
from tests.triton_fixtures import varied_options


def mix(state, value):
    return (state ^ (state >> 32) ^ value) * 0x9E3779B97F4A7C15 % 2**64


def hashed(text, state):
    for character in text:
        state = mix(state, ord(character))
    return state


@pytest.mark.parametrize(("longest", "words"), [(3, False), (5, True)])
@pytest.mark.parametrize(("text", "folded"), [("  SÃO\tPaulo 東京", " sao paulo 東京 "), ("A", " a ")])
def test_ngrams_follow_the_documented_recipe(longest, words, text, folded):
    spans = [(start, end) for end in range(len(folded) + 1) for start in range(max(0, end - longest), end)]
    hashes = [hashed(folded[start:end], 0) for start, end in spans]
    if words:
        own = [hashed(word, 1) for word in folded.split()]
        hashes += own + [mix(*pair) for pair in pairwise([1, *own, 1])]

    settings = Preprocessing("ngrams", longest, words)
    preprocessor = NgramPreprocessor.of_inputs([folded], settings, max_size=1000)

    assert sorted(preprocessor.vocabulary[preprocessor.prepare(text) - 1]) == sorted(h >> 42 for h in hashes)


def test_a_text_that_folds_to_nothing_is_read():
    preprocessor = NgramPreprocessor.of_inputs(["a b"], Preprocessing("ngrams", 5, True), max_size=1000)
    assert len(preprocessor.prepare("\u0301")) == 2  # the space at each end


def test_recurring_words_and_few_labels_choose_the_recipe(pairs):
    def recipe(texts, labels):
        return plan_for(read_examples(texts, labels), TrainConfig("ngram")).towers[0].recipe

    texts, labels = map(list, zip(*pairs, strict=True))
    assert recipe(texts, labels) == "margins"
    assert recipe(texts, [str(row // 2) for row in range(len(texts))]) == "wording"
    assert recipe([text.replace(" ", "") for text in texts], labels) == "spelling"
    assert recipe(texts * 7, [str(row) for row in range(7 * len(texts))]) == "spelling"


def test_a_join_takes_the_wording_recipe_for_phrases_of_one_label(pairs):
    def recipe(texts, labels):
        return plan_for(read_examples(texts, labels), TrainConfig("ngram+bert")).towers[0].recipe

    texts, labels = map(list, zip(*pairs, strict=True))
    assert recipe(texts, labels) == "wording"
    assert recipe([f"{text} " * 20 for text in texts], labels) == "margins"
    assert recipe(texts, [[label, "all"] for label in labels]) == "margins"


@pytest.fixture(scope="module")
def flat_model(pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ngrams") / "flat"
    settings = {"encoder": "ngram", "loss": "ce", "precision": "int8", "valid_fraction": 0.3, "quiet": True}
    assert shortlist.train(*zip(*pairs, strict=True), out=folder, **settings).validation["top1"] > 0.7
    return folder


def test_a_compiled_flat_model_answers_as_its_graph_does(flat_model, texts):
    assert Manifest.read(flat_model).engines == ("compiled", "graph")
    compiled, graph = Ranker.load(flat_model), Ranker.load(flat_model, engine="graph")
    for options in varied_options(list(graph.labels)):
        expected = graph.rank_many(texts[:64], **options)
        for found in (
            compiled.rank_many(texts[:64], **options),
            [compiled.rank(t, **options) for t in texts[:64]],
        ):
            assert [(r.ids[:3], r.exact, r.nodes_opened) for r in found] == [
                (r.ids[:3], True, None) for r in expected
            ]
            np.testing.assert_allclose(
                *(np.concatenate([r.scores for r in side]) for side in (found, expected)), atol=1e-5
            )


def test_rare_ngrams_stay_where_accuracy_needs_them(tmp_path, monkeypatch):
    """Only a code tells each label from the others, and it stands in one or two training rows."""
    monkeypatch.setattr("shortlist_trainer.towers.bags.ngram.MIN_PRUNED_VALUES", 0)
    monkeypatch.setattr("shortlist_trainer.towers.bags.ngram.PRUNING_LOSS", np.inf)
    codes = [chr(0x4E00 + number) for number in range(30)]
    labels = [str(number) for number in range(30)]
    train = [f"order {code} is late" for code in codes] + [f"where is order {code} now" for code in codes]
    valid = pd.DataFrame({"text": [f"is order {code} late" for code in codes], "label": labels})
    settings = {"encoder": "ngram", "label_names": False, "precision": "fp32", "quiet": True}

    trained = shortlist.train(train, labels * 2, valid=valid, out=tmp_path / "model", **settings)

    assert trained.validation["top1"] > 0.9
