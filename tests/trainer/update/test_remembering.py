"""Updates as they are lived with: many in a row, with good rows and bad."""

import shutil

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Ranker
from shortlist_core.format.schema import FLAT_GRAPH, HEAD_WEIGHTS, MEMORY
from shortlist_trainer.update import refitting, revising
from tests.shop_fixtures import products
from tests.target_fixtures import ITEMS, QUICK, event_rows, tagged_rows, ticket_rows

LABELS, WIDTH = 40, 32
CENTRES = np.random.default_rng(0).normal(size=(LABELS + 10, WIDTH))


def points(count, seed, labels=range(LABELS)):
    generator = np.random.default_rng(seed)
    chosen = generator.permutation(np.resize(list(labels), count))
    values = CENTRES[chosen] + 1.4 * generator.normal(size=(count, WIDTH))
    return values.astype(np.float32), [f"label {label}" for label in chosen]


def update(folder, *rows, **changes):
    return shortlist.update(folder, *rows, threads=1, quiet=True, **changes)


def hits(folder, inputs, labels, k=1, **options):
    rankings = Ranker.load(folder, threads=1).rank_many(inputs, k, **options)
    truths = [[own] if isinstance(own, str) else own for own in labels]
    return np.mean([bool({*found.labels} & {*own}) for found, own in zip(rankings, truths, strict=True)])


@pytest.fixture(scope="module", params=[{}, {"rescore": True}], ids=str)
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembering") / "model"
    return shortlist.train(*points(600, 1), out=folder, valid_fraction=0.3, **request.param | QUICK).folder


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


def test_good_rows_make_it_better_and_its_memory_no_larger(model, monkeypatch):
    if (model / FLAT_GRAPH).exists():  # the tree learns as one of very many labels does
        monkeypatch.setattr(revising, "MAX_LABELS_ALL_LEARNING", 10)
        monkeypatch.setattr(refitting, "MAX_COLUMNS", 10)
    test, size = points(4000, 2), (model / MEMORY).stat().st_size
    figures = [hits(model, *test)]
    for day in range(8):
        update(model, *points(100, 10 + day))
        figures.append(hits(model, *test))
    assert (np.maximum.accumulate(figures) - figures).max() <= 0.005 and figures[-1] > figures[0] + 0.01
    assert (model / MEMORY).stat().st_size <= size + 4 * 2_000  # for the scores behind coverage
    assert hits(model, *test, k=None, coverage=0.9) >= 0.88


SPINNY = (
    [f"{word} spinny thing" for word in ("a", "the", "my", "one", "big", "red", "old", "that")],
    ["sku-5"] * 8,
)


def test_a_model_of_a_catalog_alone_learns_as_much_from_its_second_update(tmp_path):
    model = shortlist.train(catalog=products(), out=tmp_path / "m", encoder="ngram", threads=1).folder
    update(model, ["hilti chisel"], ["sku-199"])
    update(model, *SPINNY)
    assert hits(model, ["spinny thing"], ["sku-5"]) == 1


def test_rows_are_learned_beside_many_merges(search_model, tmp_path, capsys):
    merges = {f"sku-{at}": f"sku-{at + 97}" for at in range(21, 61)}
    shortlist.update(search_model, *SPINNY, rename=merges, out=tmp_path / "m", threads=1)
    assert "Learns from 8 example(s)" in capsys.readouterr().out


def test_a_tree_with_a_coarse_pass_may_lose_most_of_its_labels(tmp_path):
    centres = np.random.default_rng(0).normal(size=(2_400, 16)).astype(np.float32)
    values = centres.repeat(4, 0) + 0.1 * np.random.default_rng(1).standard_normal((9_600, 16), np.float32)
    names, settings = (
        np.arange(2_400).astype(str),
        QUICK | {"precision": "int8", "rescore": True, "epochs": 3},
    )
    model = shortlist.train(values, names.repeat(4), out=tmp_path / "m", **settings).folder
    assert list(model.glob("compiled/coarse_labels.*"))
    for step in (4, 8, 200):
        update(model, retire=np.setdiff1d(names, names[::step]).tolist(), out=tmp_path / "fewer")
        assert hits(tmp_path / "fewer", centres[::step], names[::step]) > 0.97


def test_a_tree_without_rescoring_learns_within_its_clusters(tmp_path):
    model = shortlist.train(*points(600, 1), out=tmp_path / "m", rescore=False, **QUICK).folder
    test = points(4000, 2)
    before = hits(model, *test)
    for day in range(3):
        update(model, *points(200, 10 + day))
    assert hits(model, *test) > before


def test_added_labels_stay_are_covered_and_count_in_the_figure(model):
    added = range(LABELS, LABELS + 10)
    update(model, *points(200, 3, added))
    test = points(2000, 4, added)
    first = hits(model, *test)
    for day in range(5):
        result = update(model, *points(60, 20 + day))
    assert first > 0.6 and hits(model, *test) >= first - 0.02
    assert hits(model, *test, k=None, coverage=0.9) >= 0.88
    # The figure is of rows drawn by their labels' evidence.
    memory = np.load(model / MEMORY)
    assert memory["added"].sum() == 10 and (memory["evidence"][memory["added"]] > 0).all() and result.before


def test_merged_labels_are_found_as_often_as_before(model):
    names, (values, _) = [f"label {label}" for label in range(12)], points(2000, 5, range(12))
    others = points(2000, 6, range(12, LABELS))
    before = hits(model, values, [names] * len(values)), hits(model, *others)
    update(model, rename=dict.fromkeys(names[1:], names[0]))
    update(model, *points(56, 7, range(12, LABELS)))
    assert hits(model, values, [names] * len(values)) >= before[0] - 0.05
    assert hits(model, *others) >= before[1] - 0.1


def test_rows_whose_labels_are_shuffled_leave_the_weights(model, capsys):
    (values, labels), weights = points(200, 8), (model / HEAD_WEIGHTS).read_bytes()
    result = update(model, values, labels[::-1])
    assert "its weights stay" in capsys.readouterr().err and result.before == result.after
    assert (model / HEAD_WEIGHTS).read_bytes() == weights


def test_rows_that_contradict_the_model_but_not_each_other_are_learned(model):
    values = points(260, 9, [LABELS])[0]
    update(model, values[:60], ["label 0"] * 60)
    assert hits(model, values[60:], ["label 0"] * 200) > 0.5


@pytest.mark.parametrize("source", ["tags_model", "tag_tree_model", "record_model"])
def test_label_sets_and_records_hold(source, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(source), tmp_path / "model")
    rows = ticket_rows if source == "record_model" else tagged_rows
    test = rows(1500, 1)
    inputs = test.drop(columns="label") if source == "record_model" else test["text"]
    before = hits(folder, inputs, test.iloc[:, -1])
    for day in range(4):
        update(folder, rows(60, 2 + day))
        assert hits(folder, inputs, test.iloc[:, -1]) >= before - 0.01


@pytest.mark.parametrize("source", ["history_model", "history_tree_model"])
def test_a_days_events_are_read_as_in_training_and_learned(source, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(source), tmp_path / "model")
    test = [[f"i{at}", f"i{at + 1}"] for at in range(ITEMS - 2)], [f"i{at + 2}" for at in range(ITEMS - 2)]
    launch = pd.DataFrame(
        [(f"v{user}", item, day) for user in range(60) for day, item in enumerate(["i69", "i70", "new"])],
        columns=["user", "item", "day"],
    )
    before = hits(folder, *test, k=3)
    for day in range(3):
        update(folder, pd.concat([event_rows(100, 1 + day), launch]))
    assert hits(folder, *test, k=3) >= before - 0.02
    assert Ranker.load(folder).rank(["i69", "i70"]).labels[0] == "new"


def test_a_model_of_few_examples_holds(phrases, tmp_path):
    large = [(label, texts) for label, texts in phrases.items() if len(texts) >= 25][::8][:12]
    part = [[(text, label) for label, texts in large for text in texts[start::5][:5]] for start in range(5)]
    folder = shortlist.train(
        *zip(*part[0], strict=True), out=tmp_path / "model", threads=1, quiet=True
    ).folder
    test = list(zip(*part[3], *part[4], strict=True))
    before = hits(folder, *test)
    for rows in part[1:3]:
        update(folder, *zip(*rows, strict=True))
    assert hits(folder, *test) >= before
