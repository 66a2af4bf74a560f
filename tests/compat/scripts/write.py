"""Run by a release: `write.py CODE OUT FORMAT` stores models, repositories, pickles and its answers."""

import dataclasses
import pickle
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import samples
import usage
from kinds import MODELS, PUBLISHED

import shortlist

SMALL = {"threads": 1, "device": "cpu"}
QUICK = {"m": 1, "epochs": 3, "valid_fraction": 0.3} | SMALL
FILTERS = [
    {"where": {"section": ["ka", "MI"], "price": {"min": 2.99, "max": 20}}},
    {"where": {"tags": {"not": "lo"}, "stocked": True}},
]
ODD_TEXTS = ["x", "KALO  Mitö, 胸の痛み 🤕", " ".join(samples.WORDS)]


def choices_for(labels):
    return [
        {},
        {"k": 1},
        {"k": 1000},
        {"epsilon": 0},
        {"epsilon": 0.3, "k": 2},
        {"min_score": 0.1},
        {"coverage": 0.5},
        {"coverage": 0.9, "k": 1},
        {"allow": labels[2:5]},
        {"allow": []},
        {"deny": labels[::2], "k": 3},
        {"allow": labels[:6], "deny": labels[1:3], "min_score": 1e-3},
    ]


def trained(kind, folder):
    head = {"head": "flat"} if kind.rescore is None else {"head": "tree", "arity": 4, "rescore": kind.rescore}
    inputs, labels = samples.examples(kind.input, kind.rows, seed=0)
    data = (inputs, samples.label_sets(labels) if kind.label_sets else labels) if kind.rows else ()
    settings = (QUICK if kind.rows > 240 else SMALL) | head | (kind.settings or {})
    settings |= {"precision": kind.precision} | ({"catalog": samples.catalog()} if kind.catalog else {})
    with tempfile.TemporaryDirectory() as scratch:  # so the model must do without its encoder's folder
        encoder = samples.encoder(kind.encoder, Path(scratch))
        return shortlist.train(*data, out=folder, quiet=True, encoder=encoder, **settings)


def write_model(kind, folder):
    result, more_choices = trained(kind, folder), FILTERS * kind.catalog
    if kind.updated:
        rename = {"étiquette 5": "renamed", "étiquette 7": "étiquette 8"}
        texts = [" ".join(samples.WORDS[start::25]) for start in range(3)]
        shortlist.update(folder, texts, ["added"] * 3, rename=rename, retire=["étiquette 9"], quiet=True)
        more_choices += [{"allow": ["étiquette 5", "étiquette 7", "étiquette 9", "added"]}]
    labels = shortlist.Ranker.load(folder, threads=1).labels
    inputs = samples.examples(kind.input, 6, seed=1)[0] + ODD_TEXTS * (kind.input == "text")
    choices = [c for c in choices_for(labels) if kind.rows or "coverage" not in c] + more_choices
    answers = {engine: usage.local_answers(folder, engine, inputs, choices) for engine in kind.engines}
    return result, SimpleNamespace(labels=labels, inputs=inputs, choices=choices, answers=answers)


def write_repository(models, backend, repository):
    """Each model has version 1 in service, and version 2 withdrawn."""
    for model in models:
        for _ in range(2):
            usage.command("publish", model, repository, "--backend", backend)
        usage.command("rollback", repository, model.name)


def pickled_estimator():
    rows, labels = samples.examples("vector", 360, seed=0)
    estimator = shortlist.ShortlistClassifier(precision="int8", **QUICK)
    estimator.fit(rows, [int(label.split()[1]) for label in labels])
    inputs = samples.examples("vector", 6, seed=1)[0]
    return SimpleNamespace(
        pickle=pickle.dumps(estimator),
        parameters=estimator.get_params(),
        inputs=inputs,
        classes=estimator.classes_.tolist(),
        predictions=estimator.predict(inputs).tolist(),
        probabilities=estimator.predict_proba(inputs).tolist(),
        answers=usage.answers(estimator.ranker_, inputs, [{}]),
    )


def pickled_values(train_result):
    """By public name: the pickle, and the attributes that it holds."""
    values = [
        shortlist.Ranking(["b", "a"], [0.5, 0.25], [1, 0], False, nodes_opened=7, truncated=True, version=3),
        shortlist.Options(3, epsilon=0.1, min_score=0.2, allow=["a", "b"], deny=["b"]),
        shortlist.TLS("ca.pem", "cert.pem", "key.pem", "ranker.test"),
        shortlist.ModelInfo("items", 2, (1, 2), "vector", 12, 64, "python", ("a", "b")),
        train_result,
    ]
    pickles = {type(value).__name__: (pickle.dumps(value), dataclasses.asdict(value)) for value in values}
    for name in shortlist.__all__:
        if name.endswith("Error"):
            pickles[name] = pickle.dumps(getattr(shortlist, name)("the cause")), {"args": ("the cause",)}
    return pickles


def main(code, out, format):
    usage.assert_imported_only_from(code)
    (out / "models").mkdir(parents=True)
    models = {}
    for name, kind in MODELS[format].items():
        result, models[name] = write_model(kind, out / "models" / name)
    for backend, names in PUBLISHED[format].items():
        write_repository([out / "models" / name for name in names], backend, out / "repositories" / backend)
    records = {"models": models, "estimator": pickled_estimator(), "values": pickled_values(result)}
    for name, record in records.items():
        (out / f"{name}.record").write_bytes(pickle.dumps(record))
    usage.assert_imported_only_from(code)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), int(sys.argv[3]))
