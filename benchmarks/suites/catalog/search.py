"""Product search on two shops' data, beside BM25, MiniLM's cosine, their hybrid and character trigrams."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer

import shortlist
from benchmarks.harness.environments import python_of
from benchmarks.harness.models import CACHED, WORK, frame, split_file, trained, trained_on
from benchmarks.harness.publishing import microseconds, percent, publish_table
from benchmarks.harness.timing import in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.harness.tree_cases import tree_case
from benchmarks.rivals.worker import Worker
from shortlist import Ranker
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import staged_model
from shortlist_core.format.schema import SecondStage
from shortlist_core.rerank.blending import Blender
from shortlist_core.rerank.words import Words
from shortlist_export.exporter import write_model
from shortlist_trainer.plan import TEXT_ENCODER

SHOPS = ("homedepot_10k", "bestbuy_xbox")
K, PROBES = 10, 300
BM25 = "benchmarks.rivals.bm25:Bm25"
Search = Callable[[list[str]], list[list[str]]]


class Shop:
    def __init__(self, data: Path, name: str) -> None:
        self.data, self.name = data, name
        self.catalog, self.clicks, self.valid, self.test = (
            frame(data, name, part) for part in ("labels", "train", "valid", "test")
        )
        self.ids, self.texts = self.catalog["id"].astype(str).to_numpy(), self.catalog["text"].tolist()
        self.flags = "--catalog", str(split_file(data, name, "labels")), "--weight-column", "weight"

    @cached_property
    def with_clicks(self) -> Path:
        return trained(self.data, self.name, *self.flags)[0]

    def by(self, scores: Callable[[list[str]], np.ndarray]) -> Search:
        return lambda queries: self.ids[np.argsort(-scores(queries), kind="stable")[:, :K]].tolist()

    def bm25(self, queries: list[str]) -> np.ndarray:
        """As a share of each query's best."""
        with Worker(python_of("bm25s"), BM25, self.texts) as worker:
            scores = np.stack([np.frombuffer(row, np.float32) for row in worker.call("scores", queries)])
        return scores / np.maximum(scores.max(1, keepdims=True), 1e-9)

    def cosines(self, queries: list[str]) -> np.ndarray:
        encoder, vectors = self._embedded
        return encoder.encode(queries, normalize_embeddings=True) @ vectors.T

    @cached_property
    def _embedded(self) -> tuple[Any, np.ndarray]:
        encoder = SentenceTransformer(TEXT_ENCODER, device="cpu")
        return encoder, encoder.encode(self.texts, normalize_embeddings=True)

    def trigrams(self, queries: list[str]) -> np.ndarray:
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), sublinear_tf=True)
        vectors = vectorizer.fit_transform(self.texts)
        return (vectorizer.transform(queries) @ vectors.T).toarray()

    def hybrid(self) -> Search:
        words, meaning = (scores(self.valid["text"].tolist()) for scores in (self.bm25, self.cosines))
        tried = {w: self.by(lambda _, w=w: words + w * meaning)([]) for w in 2 ** np.arange(-2, 4.5, 0.5)}  # type: ignore[misc]
        weight = max(tried, key=lambda w: ndcg(tried[w], self.valid))
        return self.by(lambda queries: self.bm25(queries) + weight * self.cosines(queries))


def ours(ranker: Ranker, as_input: Callable[[str], Any] = str) -> Search:
    return lambda queries: [ranking.labels for ranking in ranker.rank_many(map(as_input, queries), K)]


def ndcg(lists: list[list[str]], judged: Any) -> float:
    """With linear gains."""
    discounts, total = 1 / np.log2(np.arange(K) + 2), 0.0
    for listed, labels, grades in zip(lists, judged["labels"], judged["grades"], strict=True):
        gains, best = dict(zip(map(str, labels), grades, strict=True)), np.sort(grades)[::-1][:K]
        total += (
            np.array([gains.get(label, 0) for label in listed])
            @ discounts[: len(listed)]
            / (best @ discounts[: len(best)])
        )
    return total / len(lists)


def recall(lists: list[list[str]], judged: Any, counted: Callable[[str], bool]) -> float:
    pairs = zip(lists, judged["labels"], strict=True)
    return float(
        np.mean([str(label) in listed for listed, labels in pairs for label in labels if counted(str(label))])
    )


def blind_to_clicks(folder: Path) -> Ranker:
    """The model, without its weight for whether an item has clicks."""
    ranker, files = Ranker.load(folder, threads=1), ModelFiles(folder)
    stage, blender = files.manifest.second_stage, ranker._reranker.blender
    assert blender
    stage = replace(stage, weights=stage.weights | {"no_examples": 0.0})
    blender = Blender(blender.source, stage, files.has_examples(), ranker._planner.catalog.active, False)
    ranker._reranker = ranker._reranker._replace(blender=blender)
    return ranker


def quality(data: Path) -> None:
    rows: dict[str, dict[str, str]] = {}
    for shop in (Shop(data, name) for name in SHOPS):
        alone = shortlist.train(catalog=shop.catalog, out=WORK / "catalog_alone", quiet=True).folder
        countries = shop.clicks.assign(
            country=np.random.default_rng(0).choice(["US", "CA"], len(shop.clicks))
        )
        columns = "--input-column", "text", "--input-column", "country"
        two = Ranker.load(trained_on(countries, "two_columns", *shop.flags, *columns, **CACHED)[0])
        searches = {
            "BM25, stemmed": shop.by(shop.bm25),
            "MiniLM's cosine": shop.by(shop.cosines),
            "Their hybrid": shop.hybrid(),
            "Shortlist, catalog alone": ours(Ranker.load(alone)),
            "The same, scored flat": ours(Ranker.load(alone, engine="flat")),
            "Shortlist, with clicks": ours(Ranker.load(shop.with_clicks)),
            "The same, blind to which items have clicks": ours(blind_to_clicks(shop.with_clicks)),
            "The same, with a second input column": ours(two, lambda query: {"text": query, "country": "US"}),
        }
        clicked = set(shop.clicks["label"].astype(str))
        for title, search in searches.items():
            lists = search(shop.test["text"].tolist())
            rows.setdefault(title, {"System": title})[f"{shop.name}, NDCG@10 %"] = percent(
                ndcg(lists, shop.test)
            )
            unclicked = recall(lists, shop.test, lambda label: label not in clicked)  # noqa: B023
            rows[title][f"{shop.name}, unclicked %"] = percent(unclicked)
    publish_table("search", list(rows.values()))


def with_typo(query: str, generator: np.random.Generator) -> str:
    """One letter of its longest word is dropped, doubled, replaced or swapped with the next."""
    word = max(query.split(), key=len)
    at, letter = generator.integers(max(1, len(word) - 1)), generator.choice(list("etaoinsrhl"))
    edits = (
        word[at + 1 :],
        word[at] + word[at:],
        letter + word[at + 1 :],
        word[at + 1 : at + 2] + word[at] + word[at + 2 :],
    )
    return query.replace(word, word[:at] + edits[generator.integers(4)], 1)


def questions(data: Path) -> None:
    rows, generator = [], np.random.default_rng(0)
    for shop in (Shop(data, name) for name in SHOPS):
        queries, judged = (
            shop.test["text"].tolist(),
            [set(map(str, labels)) for labels in shop.test["labels"]],
        )
        words = [set(text.lower().split()) for text in shop.texts]
        counts, is_code = (
            Counter(word for own in words for word in own),
            re.compile(r"(?=.*[a-z])(?=.*\d)[a-z\d-]{6,}").fullmatch,
        )
        codes = [
            (word, {label})
            for own, label in zip(words, shop.ids, strict=True)
            for word in sorted(own)
            if counts[word] == 1 and is_code(word)
        ]
        probes = {
            "An id, first": (
                [(label, {label}) for label in generator.permutation(shop.ids)[:PROBES].tolist()],
                1,
            ),
            "A model number, first": (codes[:PROBES], 1),
            "The same without hyphens": ([(code.replace("-", ""), own) for code, own in codes[:PROBES]], 1),
            "A query, in the top 10": (list(zip(queries, judged, strict=True)), K),
            "With a typo": (
                [(with_typo(query, generator), own) for query, own in zip(queries, judged, strict=True)],
                K,
            ),
            "With four letters of its last word": (
                [
                    (re.sub(r"(\S{4})\S*$", r"\1", query), own)
                    for query, own in zip(queries, judged, strict=True)
                ],
                K,
            ),
        }
        searches = {
            "Shortlist": ours(Ranker.load(shop.with_clicks)),
            "BM25": shop.by(shop.bm25),
            "Trigrams": shop.by(shop.trigrams),
        }
        for title, (pairs, k) in probes.items():
            if len(pairs) >= 30:
                rows.append(row := {"Shop": shop.name, "The query": title})
                for name, search in searches.items():
                    found = zip(search([query for query, _ in pairs]), pairs, strict=True)
                    row[f"{name} %"] = percent(
                        np.mean([bool(own.intersection(listed[:k])) for listed, (_, own) in found])
                    )
        new = set(sorted(set().union(*judged) - set(shop.clicks["label"].astype(str)))[:PROBES])
        shop.catalog[~np.isin(shop.ids, list(new))].to_parquet(earlier := WORK / "earlier_catalog.parquet")
        folder = trained_on(
            shop.clicks, "before_new_stock", "--catalog", str(earlier), *shop.flags[2:], **CACHED
        )[0]
        shortlist.update(folder, catalog=shop.catalog, quiet=True)
        searches["Shortlist"] = ours(Ranker.load(folder))
        found_new = {
            f"{name} %": percent(recall(search(queries), shop.test, new.__contains__))
            for name, search in searches.items()
        }
        rows.append({"Shop": shop.name, "The query": "For an item that `update` added", **found_new})
    publish_table("search-questions", rows)


def speed(data: Path) -> None:
    """The place names' model, whose labels are given three of their spellings as a text."""
    case = tree_case("100k")
    texts = frame(None, case.name).groupby("label")["text"].agg(lambda names: " ".join(names[:3]))
    model = replace(case.model, catalog=replace(case.model.catalog, texts=texts.rename(str).to_dict()))
    with staged_model(WORK / "described_places") as stage:
        write_model(model.with_stage(SecondStage(Words.name, Words.fixed_weights)), stage, "int8")
    queries = case.test.inputs[:2_000]
    rankers = {"`ngram` alone": case.folder, "With the second stage": WORK / "described_places"}
    ranks = {title: partial(Ranker.load(folder, threads=1).rank, k=K) for title, folder in rankers.items()}
    with Worker(python_of("bm25s"), BM25, texts.tolist()) as worker:
        timers = {title: partial(timed_calls, rank, queries) for title, rank in ranks.items()}
        seconds = in_turns(timers | {"bm25s alone": partial(worker.time, "best", queries)})
    base = seconds["`ngram` alone"]
    publish_table(
        "search-speed",
        [
            {
                "One query, k = 10": title,
                "µs": microseconds(mean_time(own)),
                "Of `ngram` alone": speed_ratio(own, base),
            }
            for title, own in seconds.items()
        ],
    )


TABLES = {table.__name__: table for table in (quality, questions, speed)}


def main(data: Path, tables: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in tables or TABLES:
        TABLES[name](data)


if __name__ == "__main__":
    typer.run(main)
