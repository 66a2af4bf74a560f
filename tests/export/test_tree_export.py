import shutil

import numpy as np
import pytest

import shortlist
from shortlist import InputError, Ranker
from shortlist_core.format.manifest import Manifest
from tests.model_fixtures import write_csv


@pytest.mark.parametrize("engine", ["compiled", "graph", "flat"])
def test_256_varied_rows_get_the_same_answers_alone_and_in_a_batch(tree_model, engine, texts):
    ranker = Ranker.load(tree_model, engine=engine)
    alone, together = [ranker.rank(text) for text in texts], ranker.rank_many(texts)
    assert [r.ids for r in together] == [r.ids for r in alone]
    np.testing.assert_allclose([r.scores for r in together], [r.scores for r in alone], atol=1e-5)


def test_a_smaller_epsilon_opens_more_nodes_and_zero_is_exact(tree_model, texts):
    ranker = Ranker.load(tree_model)
    narrow, wide, exact = (ranker.rank_many(texts, 1, epsilon=epsilon) for epsilon in (0.5, 0.01, 0))
    assert all(a.nodes_opened <= b.nodes_opened for a, b in zip(narrow, wide, strict=True))
    assert sum(r.nodes_opened for r in narrow) < sum(r.nodes_opened for r in wide)
    assert not any(r.exact for r in narrow) and all(r.exact for r in exact)
    assert [r.ids for r in exact] == [r.ids[:1] for r in ranker.rank_many(texts, 1, allow=ranker.labels)]


def test_at_epsilon_zero_a_search_agrees_with_flat_scoring(tree_model, texts, phrases, tmp_path):
    def agreement(folder, engine, rows):
        found, flat = (Ranker.load(folder, engine=e).rank_many(rows, 1, epsilon=0) for e in (engine, "flat"))
        return np.mean([a.ids == b.ids for a, b in zip(found, flat, strict=True)])

    in_fp32 = shutil.copytree(tree_model, tmp_path / "fp32")
    shortlist.export(in_fp32, precision="fp32", quiet=True)
    assert agreement(in_fp32, "compiled", texts) == agreement(tree_model, "graph", texts) == 1
    # In int8 the compiled engine has other weights, and most of `texts` fit no label, so their best are ties.
    unseen = [text for label in list(phrases)[:150] for text in phrases[label][20:25]]
    assert len(unseen) > 100 and agreement(tree_model, "compiled", unseen) > 0.95


def test_the_graphs_of_a_tree_share_one_copy_of_the_weights(tree_model):
    sizes = {name: file["bytes"] for name, file in Manifest.read(tree_model).files.items()}
    table = sizes["training/encoder.safetensors"] / 2  # from fp16 to int8
    assert sizes["model.onnx.data"] < 1.1 * (table + sizes["training/head.safetensors"])
    assert sum(size for name, size in sizes.items() if name.startswith("compiled/")) < table / 2
    assert max(sizes[name] for name in ("model.onnx", "encoder.onnx", "flat.onnx")) < 100_000


def test_a_taxonomy_model_is_moved_exported_again_and_answers(vectors, tmp_path):
    rows = [
        (f"item {number}", f"aisle {number % 3}", f"shelf {number % 2}" * (number > 5))
        for number in range(40)
    ]
    taxonomy = write_csv(tmp_path / "aisles.csv", rows, ("label", "aisle", "shelf"))
    settings = {"taxonomy": taxonomy, "rescore": False, "m": 2, "epochs": 4, "quiet": True}
    shortlist.train(*vectors, out=tmp_path / "first", **settings)
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    shortlist.export(moved, precision="fp32", quiet=True)
    assert Manifest.read(moved).head.level_sizes == [3, 9, 40]
    compiled, graph = (
        Ranker.load(moved, engine=e).rank_many(vectors[0][:300]) for e in ("compiled", "graph")
    )
    assert [(r.ids, r.exact) for r in compiled] == [(r.ids, r.exact) for r in graph]
    assert np.mean([label in r.labels for label, r in zip(vectors[1], compiled, strict=False)]) > 0.9


def test_the_compiled_engine_needs_a_tree_or_ngrams(vector_model):
    with pytest.raises(InputError, match="has a flat head"):
        Ranker.load(vector_model, engine="compiled")


def test_a_text_of_unseen_characters_still_gets_probabilities(tree_model):
    scores = Ranker.load(tree_model).rank("𒀭𒂗").scores
    assert len(scores) == 5 and 0 < sum(scores) <= 1


@pytest.mark.parametrize(
    ("label_count", "settings"),
    [(2, {"head": "tree", "k": 1}), (9, {"tree": "code", "rescore": True}), (5, {"arity": 8, "loss": "ce"})],
)
def test_the_smallest_trees_train_and_rank_all_their_labels(label_count, settings, tmp_path):
    labels = np.arange(6 * label_count) % label_count
    values = np.eye(label_count)[labels] + np.random.default_rng(0).normal(
        0, 0.05, (len(labels), label_count)
    )
    shortlist.train(values, labels.tolist(), out=tmp_path / "model", m=1, epochs=20, quiet=True, **settings)
    ranker = Ranker.load(tmp_path / "model")
    ranking = ranker.rank(np.eye(label_count)[1], k=50)
    assert ranking.labels[0] == "1" and len(ranking.labels) == label_count and ranking.exact
    assert sum(ranking.scores) == pytest.approx(1, abs=1e-4)
    with pytest.raises(InputError, match="this model has 0"):
        ranker.rank(values[0], coverage=0.5)
