import copy
import gc
import pickle
import tempfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shortlist import InputError, Ranker, ShortlistClassifier, train
from shortlist_core.format.manifest import Manifest
from shortlist_core.limits import MAX_K

QUICK = {"loss": "ce", "precision": "fp32", "threads": 1}


@pytest.fixture(scope="module")
def data(vectors):
    """The classes sort otherwise as numbers than as strings."""
    return vectors[0], np.array([int(label.split()[1]) - 3 for label in vectors[1]], np.int16)


@pytest.fixture(scope="module")
def fitted(data):
    return ShortlistClassifier(epochs=5, **QUICK).fit(*data)


def test_it_cross_validates_in_a_pipeline(data):
    pipeline = make_pipeline(StandardScaler(), ShortlistClassifier(epochs=8, **QUICK))
    assert is_classifier(pipeline)
    assert cross_val_score(pipeline, *data, cv=2, scoring="top_k_accuracy", error_score="raise").min() > 0.7


def test_predictions_keep_the_type_of_y_and_agree_with_the_probabilities(fitted, data):
    X, y = data
    predicted, probabilities = fitted.predict(X), fitted.predict_proba(X)
    assert predicted.dtype == fitted.classes_.dtype == np.int16
    assert probabilities.shape == (len(X), 40)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (fitted.classes_[probabilities.argmax(axis=1)] == predicted).all()
    assert fitted.score(X, y) == np.mean(predicted == y) > 0.7


def test_any_matrix_will_do(fitted, data):
    rows = data[0][:5]
    for X in (rows.tolist(), pd.DataFrame(rows), sparse.csr_array(rows), pd.Series(list(rows))):
        assert fitted.predict_proba(X) == pytest.approx(fitted.predict_proba(rows))


def test_a_pickle_holds_the_model_and_a_copy_cleans_up(fitted, data, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    copies = [pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted)]
    assert all(
        (other.predict_proba(data[0][:9]) == fitted.predict_proba(data[0][:9])).all() for other in copies
    )
    assert len(list(tmp_path.iterdir())) == 2
    del copies
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_clone_has_the_parameters_and_no_model(fitted, data):
    fresh = pickle.loads(pickle.dumps(clone(fitted)))
    assert fresh.get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        fresh.predict(data[0])


def test_a_saved_model_is_a_model_folder(fitted, data, tmp_path):
    fitted.save(tmp_path / "model")
    assert Ranker.load(tmp_path / "model").rank(data[0][0]).labels[0] == str(fitted.predict(data[0][:1])[0])


def test_texts_come_as_a_list_or_one_column(pairs):
    frame = pd.DataFrame(pairs[:100], columns=["phrase", "code"])
    classifier = ShortlistClassifier("ngram", **QUICK).fit(
        frame[["phrase"]], frame["code"].astype("category")
    )
    assert classifier.score(frame["phrase"], frame["code"]) > 0.8
    texts = frame["phrase"].tolist()
    assert (classifier.predict(texts) == classifier.predict(np.array(texts)[:, None])).all()
    with pytest.raises(InputError, match="row 300: the text is blank"):
        classifier.predict_proba([*texts * 3, " "])
    with pytest.raises(InputError, match="not one input"):
        classifier.predict("fever")


def test_probabilities_cover_more_classes_than_a_list_holds(tmp_path):
    generator = np.random.default_rng(0)
    y = np.repeat(np.arange(MAX_K + 100), 3)
    X = generator.normal(size=(MAX_K + 100, 8))[y] + generator.normal(size=(len(y), 8))
    classifier = ShortlistClassifier(head="tree", epochs=1, **QUICK).fit(X, y)
    probabilities = classifier.predict_proba(X[:3])
    assert (probabilities > 0).all()
    classifier.save(tmp_path / "model")
    # The tree's scores are calibrated for its search, and over all labels need a temperature of their own.
    scores = probabilities ** Manifest.read(tmp_path / "model").export.flat_temperature
    scores /= scores.sum(axis=1, keepdims=True)
    for row, ranking in zip(scores, classifier.ranker_.rank_many(X[:3], MAX_K), strict=True):
        assert row[list(map(int, ranking.labels))] == pytest.approx(ranking.scores, rel=1e-3)


def test_mistakes_are_value_errors(fitted, data):
    X, y = data
    mistakes = {
        "continuous": lambda: clone(fitted).fit(X, X[:, 0]),
        "inconsistent numbers": lambda: clone(fitted).fit(X, y[:-1]),
        "1 class": lambda: clone(fitted).fit(X, y * 0),
        "unknown loss": lambda: clone(fitted).set_params(loss="hinge").fit(X, y),
        "TruncatedSVD": lambda: clone(fitted).fit(sparse.csr_array((len(y), 10**6)), y),
        "expecting 24 features": lambda: fitted.predict(X[:, :5]),
        "NaN": lambda: fitted.predict(X * np.nan),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(ValueError, match=cause):
            mistake()


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", np.nan],
        ["a", "b", None],
        np.array([[0], [1], [np.nan]]),
        pd.Series(["a", "b", None], dtype="string"),
        pd.Categorical(["a", "b", None]),
    ],
)
def test_a_missing_label_is_named(y):
    with pytest.raises(ValueError, match="y, row 2: the label is missing"):
        ShortlistClassifier("ngram").fit(["x", "y", "z"], y)


def test_a_rescoring_trees_probabilities_are_calibrated_for_flat_scoring(vectors, monkeypatch):
    def far_too_cold(head, valid):
        for parameter in head.output.parameters():
            parameter.data.div_(3)

    monkeypatch.setattr("shortlist_trainer.trees.growing.calibrate_rescoring", far_too_cold)
    monkeypatch.setattr("shortlist.estimator.train", partial(train, rescore=True))
    values, labels = vectors[0], np.array(vectors[1])
    model = ShortlistClassifier(head="tree", m=1, epochs=4, valid_fraction=0.4).fit(
        values[:1500], labels[:1500]
    )
    probabilities = model.predict_proba(values[1500:])
    accuracy = np.mean(model.classes_[probabilities.argmax(1)] == labels[1500:])
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.05)
    assert np.mean([ranking.scores[0] for ranking in model.ranker_.rank_many(values[1500:])]) < accuracy - 0.2
