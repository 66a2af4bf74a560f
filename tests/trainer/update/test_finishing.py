"""The shipped model has learned the rows that were held out, and its promises still hold on new ones."""

import shutil

import numpy as np
import pytest

import shortlist
from shortlist import Ranker
from tests.model_fixtures import held_out_inputs
from tests.target_fixtures import EVENTS, QUICK, event_rows, tagged_rows
from tests.trainer.update.test_remembering import points


@pytest.fixture
def click_log(pairs):
    """Queries and their items. A third lead elsewhere than their words do, as only clicks can tell."""
    texts, labels = map(list, zip(*dict(pairs).items(), strict=True))
    labels[::3] = np.random.default_rng(0).permutation(labels[::3]).tolist()
    return texts, labels


def accuracy(folder, answers, queries):
    rankings = Ranker.load(folder, threads=1).rank_many(queries, 1)
    return np.mean(
        [found.labels[0] == answers[query] for found, query in zip(rankings, queries, strict=True)]
    )


@pytest.mark.parametrize("head", [{}, {"rescore": True}, {"rescore": False}], ids=str)
def test_clicked_queries_are_answered_whether_or_not_they_were_held_out(head, click_log, tmp_path):
    texts, labels = click_log
    result = shortlist.train(texts * 20, labels * 20, out=tmp_path / "model", encoder="ngram", **head | QUICK)
    answers, held = dict(zip(texts, labels, strict=True)), held_out_inputs(result.folder)
    rest = sorted({*texts} - {*held})

    of_held = accuracy(result.folder, answers, held)
    assert len(held) > 50 and of_held >= accuracy(result.folder, answers, rest) - 0.05
    assert of_held > result.validation["top1"] + 0.1  # the printed figure is still that of unseen queries
    assert shortlist.export(result.folder, precision="fp32", quiet=True).validation == result.validation


def test_rows_given_for_validation_are_never_learned(click_log, tmp_path):
    texts, labels = click_log
    rows, valid = (texts[1::2], labels[1::2]), (texts[::2], labels[::2])
    result = shortlist.train(*rows, valid=valid, out=tmp_path / "model", encoder="ngram", **QUICK)
    assert accuracy(result.folder, dict(zip(*valid, strict=True)), valid[0]) < result.validation["top1"] + 0.1


def single_labels(seed):
    return points(4_000, seed), points(2_000, 10 + seed), points(200, 20 + seed)


def label_sets(seed):
    parts = (tagged_rows(count, 10 * place + seed) for place, count in enumerate((3_000, 2_000, 200)))
    return [(part["text"].tolist(), part["labels"].tolist()) for part in parts]


def histories(seed):
    users = event_rows(2_000, 10 + seed).sort_values("day").groupby("user")["item"].agg(list)
    test = [items[:-1] for items in users], [items[-1] for items in users]
    return (event_rows(1_500, seed),), test, (event_rows(60, 20 + seed),)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (single_labels, {"epochs": 4, "valid_fraction": 0.5}),
        (single_labels, {"epochs": 4, "valid_fraction": 0.5, "head": "tree"}),
        (label_sets, {"epochs": 4, "valid_fraction": 0.5}),
        (histories, EVENTS | {"m": None}),
    ],
    ids=["labels", "tree", "sets", "histories"],
)
def test_coverage_holds_after_the_last_pass_an_export_and_an_update(data, options, tmp_path):
    def top1(folder, inputs, labels):
        pairs = zip(Ranker.load(folder, threads=1).rank_many(inputs, 1), labels, strict=True)
        return np.mean([np.isin(found.labels[0], truth) for found, truth in pairs if truth])

    def covered(folder, inputs, labels):
        rankings = Ranker.load(folder, threads=1).rank_many(inputs, coverage=0.8)
        truths = ([truth] if isinstance(truth, str) else truth for truth in labels)
        pairs = zip(rankings, truths, strict=True)
        return np.mean([np.isin(truth, found.labels).mean() for found, truth in pairs if truth])

    shares = []
    for seed in range(2):
        train, test, more = data(seed)
        result = shortlist.train(*train, out=(folder := tmp_path / "model"), seed=seed, **QUICK | options)
        assert top1(folder, *test) >= result.validation["top1"] - 0.05
        shares.append([covered(folder, *test)])
        shortlist.export(folder, precision="int8", quiet=True)
        shares[-1].append(covered(folder, *test))
        shortlist.update(folder, *more, threads=1, quiet=True)
        shares[-1].append(covered(folder, *test))
        shutil.rmtree(folder)
    # Two seeds leave a standard error of 1.2 points.
    assert np.mean(shares, 0).min() >= 0.8 - 0.025
