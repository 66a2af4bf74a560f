"""Shortlist beside TF-IDF with a linear SVM, where labels are skewed, few or coarse, or texts are long."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

import shortlist
from benchmarks.harness.models import WORK, code_print, sample
from benchmarks.harness.publishing import percent, publish_table
from shortlist_trainer.plan import TEXT_ENCODER, default_holdout

COSTS = (0.3, 1, 3, 10)
TEST_ROWS = 4_000

Renaming = Callable[[list[str]], list[str]]
"""From a set's labels in a fixed random order to their new names."""


def keeping(count: int) -> Renaming:
    return lambda names: [name if place < count else "other" for place, name in enumerate(names)]


def halves(names: list[str]) -> list[str]:
    return ["ab"[place % 2] for place in range(len(names))]


def before(separator: str) -> Renaming:
    return lambda names: [name.partition(separator)[0] for name in names]


class Form(NamedTuple):
    name: str
    description: str
    rows: int | None
    renaming: Renaming = list
    with_transformer: bool = False


FORMS = [
    Form("banking77", 'Skewed: 15 labels and "other"', 2_000, keeping(15), with_transformer=True),
    Form("banking77", 'Skewed: one label and "other"', 2_000, keeping(1), with_transformer=True),
    Form("banking77", "Two labels: random halves", 2_000, halves, with_transformer=True),
    Form("trec50", "Coarse: answer types", None, before(":"), with_transformer=True),
    Form("onet_titles", "Coarse: major groups", 10_000, before("-"), with_transformer=True),
    Form("wos133_subset", "Long and coarse: domains", None, before("/"), with_transformer=True),
    Form("ohsumed23", "Long", None),
    Form("20newsgroups", "Long", 3_000),
]


class Rows(NamedTuple):
    texts: list[str]
    labels: list[str]


def rows_of(data: Path, form: Form) -> tuple[Rows, Rows]:
    train, test = sample(data, form.name, form.rows, "train"), sample(data, form.name, TEST_ROWS)
    names = np.random.default_rng(0).permutation(sorted({*train.catalog.names, *test.labels})).tolist()
    new = dict(zip(names, form.renaming(names), strict=True))
    first, second = (Rows(list(part.inputs), [new[name] for name in part.labels]) for part in (train, test))
    return first, second


def linear_top1(train: Rows, test: Rows) -> float:
    """C is chosen on held-out training rows, and the model then trains on all."""
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2),
    )
    features, labels, held = (
        vectorizer.fit_transform(train.texts),
        train.labels,
        2 * default_holdout(len(train.labels)),
    )

    def fitted(cost: float, start: int) -> LinearSVC:
        return LinearSVC(C=cost, tol=0.01, random_state=0).fit(features[start:], labels[start:])

    cost = max(COSTS, key=lambda cost: fitted(cost, held).score(features[:held], labels[:held]))
    return float(fitted(cost, 0).score(vectorizer.transform(test.texts), test.labels))


def shortlist_top1(train: Rows, test: Rows, encoder: str) -> float:
    classifier = shortlist.ShortlistClassifier(encoder=encoder, threads=1)
    return float(classifier.fit(*train).score(*test))


def top1(form: Form, tool: str, train: Rows, test: Rows, fresh: bool) -> float:
    """Kept for reuse, as trained models are."""
    key = "".join(filter(str.isalnum, f"{form.name}{form.description}{form.rows}{tool}{code_print()}"))
    kept = WORK / "label_shapes" / f"{key}.json"
    if fresh or not kept.exists():
        figure = linear_top1(train, test) if tool == "linear" else shortlist_top1(train, test, tool)
        print(form.name, form.description, tool, percent(figure), flush=True)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(figure))
    return float(json.loads(kept.read_text()))


def main(data: Path, fresh: bool = False) -> None:
    rows = []
    for form in FORMS:
        train, test = rows_of(data, form)
        linear, ngram = (top1(form, tool, train, test, fresh) for tool in ("linear", "ngram"))
        commonest = Counter(train.labels).most_common(1)[0][0]
        row = {
            "Data set": form.name,
            "Form": form.description,
            "Labels": len(set(train.labels)),
            "Training rows": f"{len(train.labels):,}",
            "Commonest label": percent(test.labels.count(commonest) / len(test.labels)),
            "TF-IDF, LinearSVC": percent(linear),
            "`ngram`": percent(ngram),
            "`ngram` leads by": f"{100 * (ngram - linear):+.1f}",
        }
        if form.with_transformer:
            row["MiniLM"] = percent(top1(form, TEXT_ENCODER, train, test, fresh))
        rows.append(row)
    publish_table("label-shapes", rows)


if __name__ == "__main__":
    typer.run(main)
