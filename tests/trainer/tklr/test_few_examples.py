"""Labels with a text and few examples, or none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import InputError, Ranker
from shortlist_core.data.examples import read_examples
from shortlist_core.format.manifest import Manifest
from shortlist_trainer.dataset.label_texts import with_label_rows
from shortlist_trainer.dataset.likeness import name_as_text
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.dataset.split import split_examples
from shortlist_trainer.runs.config import TrainConfig
from tests.target_fixtures import QUICK, TOPICS, tagged_rows


def top5(folder, pairs):
    rankings = Ranker.load(folder, threads=1).rank_many([text for text, _ in pairs])
    return np.mean([label in own.labels for (_, label), own in zip(pairs, rankings, strict=True)])


@pytest.mark.parametrize(
    ("name", "text"),
    [("card_arrival", "card arrival"), ("cardArrival", "card Arrival"), ("A06 Amebiasis", "Amebiasis")],
)
def test_a_name_reads_as_words(name, text):
    assert name_as_text(name) == text


def test_names_alone_rank_and_two_examples_a_label_rank_better(pairs, tmp_path):
    names, test = list(dict(map(reversed, pairs))), pairs[5::7]
    few = [pair for at, pair in enumerate(pairs) if at % 10 == 0 and pair not in test]

    none = shortlist.train(catalog={"id": names}, out=tmp_path / "none", quiet=True)
    some = shortlist.train(*zip(*few, strict=True), out=tmp_path / "few", quiet=True)

    assert none.validation == {} and some.validation["top5"] > 0.5
    assert 0.6 < top5(none.folder, test) < top5(some.folder, test)
    with pytest.raises(InputError, match="coverage"):
        Ranker.load(none.folder).rank("fever", coverage=0.9)
    with pytest.raises(InputError, match="without examples"):
        Ranker.load(none.folder).rank("fever", min_familiarity=0.1)


def test_an_option_of_gradient_descent_needs_examples(tmp_path):
    with pytest.raises(InputError, match="epochs needs examples"):
        shortlist.train(catalog={"id": ["red", "blue"]}, out=tmp_path / "model", epochs=3)


def test_validation_has_labels_of_one_row_if_their_texts_teach_them():
    names = [f"label {number}" for number in range(100)]
    examples = read_examples([f"row {number}" for number in range(130)], names + names[:1] * 30)
    described = replace(
        examples, catalog=replace(examples.catalog, texts=dict(zip(names, names, strict=True)))
    )

    plain, spared = (split_examples(own, None, TrainConfig()).valid for own in (examples, described))

    assert set(plain.labels) == {names[0]} and len(set(spared.labels)) > 5


@pytest.mark.parametrize("head", ["flat", "tree"])
def test_a_label_without_examples_ranks_beside_those_with_many(head, tmp_path):
    rows = tagged_rows(900, 0)
    rows = rows[rows["labels"].map(len) == 1].assign(label=lambda own: own["labels"].str[0])[
        ["text", "label"]
    ]
    catalog = {"id": [*TOPICS, "zebras"], "text": [*TOPICS, "striped horses of the savanna"]}

    shortlist.train(rows, catalog=catalog, out=tmp_path / "m", encoder="ngram", head=head, **QUICK)

    ranker = Ranker.load(tmp_path / "m")
    assert Manifest.read(tmp_path / "m").head.kind == head
    assert ranker.rank("striped horses").labels[0] == "zebras"
    assert ranker.rank(f"about {TOPICS[3]} again").labels[0] == TOPICS[3]


def packages(count):
    """Each needs the core, and the library that its text names. Every one is a label too."""
    generator = np.random.default_rng(0)
    names = ["".join(generator.choice(list("bdfgklmnprstvz"), 7)) for _ in range(count)]
    needs = names[1:] + names[:1]
    texts = [f"{name}: a tool for {need}" for name, need in zip(names, needs, strict=True)]
    rows = pd.DataFrame({"text": texts, "labels": [["core", need] for need in needs], "name": names})
    return rows, {"id": names, "text": texts}


@pytest.mark.parametrize("head", ["flat", "tree"])
def test_a_text_is_no_example_of_its_label_where_the_rows_say_so(head, tmp_path):
    rows, catalog = packages(600)
    new, seen = rows[::6], rows.drop(rows.index[::6])
    settings = QUICK | {"head": head, "valid_fraction": 0.3, "epochs": 40}

    shortlist.train(seen[["text", "labels"]], catalog=catalog, out=tmp_path / "m", **settings)

    lists = [own.labels for own in Ranker.load(tmp_path / "m").rank_many(new["text"].tolist(), 10)]
    assert np.mean([own[0] == "core" for own in lists]) > 0.95
    assert np.mean([true[1] in own for true, own in zip(new["labels"], lists, strict=True)]) > 0.5


def test_texts_stay_examples_where_the_rows_agree_or_the_user_insists():
    rows, catalog = packages(60)

    def text_rows(column, use_names):
        examples = read_examples(rows["text"].tolist(), rows[column].tolist())
        texts = dict(zip(catalog["id"], catalog["text"], strict=True))
        examples = replace(examples, catalog=replace(examples.catalog, texts=texts))
        return with_label_rows(
            examples, plan_for(examples, TrainConfig(label_names=use_names)).label_rows
        ).described

    assert (text_rows("labels", None), text_rows("labels", True), text_rows("name", None)) == (0, 61, 60)
