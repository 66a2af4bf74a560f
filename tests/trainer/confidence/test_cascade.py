"""The cascade as one model, and familiarity on each kind of encoder."""

import json

import numpy as np
import pytest

from shortlist import Ranker
from tests.model_fixtures import held_out_inputs, run_cli, with_its_rows

FOREIGN = ["who won the football cup", "how do I reset my password", "cheap flights to Rome", "zzz qqq www"]


@pytest.mark.parametrize("engine", ["auto", "graph"])
def test_a_cascade_answers_alike_alone_and_in_a_batch(cascade_model, pairs, engine, assert_same_rankings):
    ranker, texts = Ranker.load(cascade_model, threads=1, engine=engine), [text for text, _ in pairs[::9]]

    together = ranker.rank_many(texts + FOREIGN)

    assert {own.escalated for own in together} == {True, False}
    assert_same_rankings([ranker.rank(text) for text in texts + FOREIGN], together)
    assert_same_rankings(Ranker.load(cascade_model, engine="graph").rank_many(texts + FOREIGN), together)


def test_the_ngrams_never_answer_what_is_unfamiliar(cascade_model, texts):
    rankings = Ranker.load(cascade_model, threads=1).rank_many(texts[:60] + FOREIGN)

    assert all(own.escalated for own in rankings[-len(FOREIGN) :])
    assert all(own.escalated for own in rankings if own.familiarity < 0.05)


def test_info_has_the_curve_of_accuracy_against_cost(cascade_model):
    chosen, *curve = json.loads(run_cli("info", cascade_model, "--json").stdout)["training"]["cascade"]

    assert 0 < chosen["escalated"] < 1 and (curve[0]["escalated"], curve[-1]["escalated"]) == (0, 1)
    assert chosen["top1"] >= curve[-1]["top1"] - 0.03


@pytest.mark.parametrize("source", ["text_model", "tree_model", "cascade_model", "vector_model"])
def test_familiarity_is_uniform_on_held_out_rows_and_low_elsewhere(source, request):
    model = with_its_rows(folder := request.getfixturevalue(source))
    ranker, held = Ranker.load(folder, threads=1), held_out_inputs(folder)
    foreign = FOREIGN if model.input == "text" else 9 * np.random.default_rng(0).normal(size=(4, 24))

    own = np.array([ranking.familiarity for ranking in ranker.rank_many(held)])
    kept = ranker.rank_many(held, min_familiarity=0.25)

    np.testing.assert_allclose(np.quantile(own, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.1)
    assert [bool(ranking.ids) for ranking in kept] == (own >= 0.25).tolist()
    assert not any(ranking.ids for ranking in ranker.rank_many(foreign, min_familiarity=0.25))
