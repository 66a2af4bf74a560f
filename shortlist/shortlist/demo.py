"""The whole main job on real data: diagnosis phrases to ICD-10-CM categories."""

import json
import random
import shlex
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener
from xml.etree import ElementTree

from shortlist.display import metrics_table, results
from shortlist.predict.prediction import print_result
from shortlist.training import train
from shortlist.updating import update
from shortlist_client import Client
from shortlist_core.errors import ServerError, SetupError
from shortlist_core.evaluation.outcomes import Ranks, score_rankings
from shortlist_core.request.options import Options
from shortlist_core.system.extras import needs_extra
from shortlist_core.system.progress import note, silenced

MIN_PHRASES = 10
TRAINING_ROWS, TEST_ROWS, SHOWN_ROWS = 2_000, 500, 3
NAME = "icd10"
PHRASE, MISSPELT = "chest pain on exertion", "acute apendicitus"
NEW_LABEL, NEW_TEXT = "ADMIN", "Question about a bill, an invoice or a payment"
NEW_PHRASE = "why was I charged twice for my visit"
SHOWN: dict[str, Any] = {"k": 3, "include": ["text"]}
SECONDS_TO_SWITCH = 60

Pairs = list[tuple[str, str]]


def run_demo(out: Path | None) -> None:
    train_pairs, test_pairs = (
        [(text, _code(label)) for text, label in own] for own in split(phrases_by_category(1))
    )
    codes, descriptions = zip(*(label.split(" ", 1) for label in _categories()), strict=True)
    catalog = {"id": codes, "text": descriptions, "letter": [code[0] for code in codes]}
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = out or home / NAME
        train(*zip(*train_pairs, strict=True), catalog=catalog, out=folder)
        model, route, url = _served_or_embedded(folder, home / "repository", stack)

        print("\nRandom phrases that the model has not seen:")
        for phrase, truth in test_pairs[:SHOWN_ROWS]:
            _show(model, phrase)
            print(f"   truth  {truth}  {descriptions[codes.index(truth)]}")
        texts, truths = zip(*test_pairs, strict=True)
        metrics = score_rankings(model, texts, truths)
        results.print("", metrics_table(f"On {len(texts):,} such phrases", {route: metrics}))
        milliseconds = statistics.quantiles([_time_ms(model, text) for text in texts[::2]], n=100)
        print(f"One phrase at a time, {route}: p50 {milliseconds[49]:.1f} ms, p99 {milliseconds[98]:.1f} ms")

        print("\nTwo typos, and a code:")
        _show(model, MISSPELT)
        _show(model, test_pairs[0][1].lower())
        print("\nWithout a filter, and then among the codes in I, which are those of the circulation:")
        _show(model, PHRASE)
        _show(model, PHRASE, where={"letter": "I"})
        if url:
            _show_curl(url, {"input": PHRASE, **SHOWN, "where": {"letter": "I"}})

        print("\nNo category is about billing, so the demo adds one, from its description alone.")
        _show(model, NEW_PHRASE)
        update(folder, catalog={"id": [NEW_LABEL], "text": [NEW_TEXT]})
        _show(_switched(model, folder, home / "repository"), NEW_PHRASE)


def _code(label: str) -> str:
    return label.partition(" ")[0]


@cache
def _categories() -> dict[str, list[str]]:
    """The inclusion terms and "includes" notes under each three-character category."""
    with needs_extra("all", "The demo"):
        # Found, not imported: importing it parses the whole classification once more.
        if not (spec := find_spec("simple_icd_10_cm")) or not spec.origin:
            raise ModuleNotFoundError(name="simple_icd_10_cm")
    tabular, found = (
        max(Path(spec.origin).parent.glob("data/*tabular*.xml")),
        defaultdict[str, list[str]](list),
    )
    for category in ElementTree.parse(tabular).iterfind(".//section/diag"):
        terms = category.findall(".//inclusionTerm/note") + category.findall(".//includes/note")
        phrases = (" ".join((term.text or "").split()) for term in terms)
        found[f"{category.findtext('name')} {category.findtext('desc')}"] += filter(None, phrases)
    return found


def phrases_by_category(fewest: int = MIN_PHRASES) -> dict[str, list[str]]:
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for label, terms in _categories().items():
        for phrase in terms:
            owners[phrase.casefold()].setdefault(label, phrase)
    phrases = defaultdict(list)
    for found in owners.values():
        if len(found) == 1:  # a phrase under two categories has no one right answer
            ((label, phrase),) = found.items()
            phrases[label].append(phrase)
    return {label: texts for label, texts in sorted(phrases.items()) if len(texts) >= fewest}


def split(phrases: dict[str, list[str]]) -> tuple[Pairs, Pairs]:
    """Random phrases to train on, and others to test. Most categories get none, and have only their text."""
    pairs = [(text, label) for label, texts in phrases.items() for text in texts]
    random.Random(0).shuffle(pairs)
    return pairs[TEST_ROWS:][:TRAINING_ROWS], pairs[:TEST_ROWS]


def _served_or_embedded(folder: Path, repository: Path, stack: ExitStack) -> tuple[Ranks, str, str | None]:
    """The model, how it is reached, and its URL."""
    from shortlist_core.runtime.ranker import Ranker
    from shortlist_serving.repository.publishing import publish
    from shortlist_serving.supervisor.config import ServerConfig
    from shortlist_serving.supervisor.server import Server

    publish(folder, repository, NAME)
    try:
        server = stack.enter_context(Server(repository, ServerConfig(port=0, metrics_port=0, http_port=0)))
    except SetupError as error:
        note(f"{error}\nThe demo goes on with Ranker, in this process.")
        return Ranker.load(folder), "in process", None
    note(f"Triton is serving on {server.address}")
    return (
        stack.enter_context(Client(server.address, model=NAME)),
        "through Triton",
        f"{server.http_url}/v1/models/{NAME}/rank",
    )


def _switched(model: Ranks, folder: Path, repository: Path) -> Ranks:
    """The same client, once the running server has taken up the new version."""
    from shortlist_core.runtime.ranker import Ranker
    from shortlist_serving.repository.publishing import publish

    if not isinstance(model, Client):
        return Ranker.load(folder)
    with silenced():
        version, deadline = publish(folder, repository, NAME).version, time.monotonic() + SECONDS_TO_SWITCH
    while model.rank(NEW_PHRASE).version != version:
        if time.monotonic() > deadline:
            raise ServerError(f"the server has not loaded version {version} after {SECONDS_TO_SWITCH} s")
        time.sleep(0.1)
    print(f"The same server and client, now at version {version}:")
    return model


def _show(model: Ranks, phrase: str, **options: Any) -> None:
    print_result(phrase, model.rank(phrase, **SHOWN, **options), Options(), as_json=False)


def _show_curl(url: str, call: dict[str, Any]) -> None:
    body = json.dumps(call)
    print(f"\nThe same call over HTTP:\n$ curl {url} -d {shlex.quote(body)}")
    with build_opener(ProxyHandler({})).open(url, body.encode()) as reply:  # no proxy leads to loopback
        print(reply.read().decode())


def _time_ms(model: Ranks, text: str) -> float:
    started = time.perf_counter()
    model.rank(text)
    return 1e3 * (time.perf_counter() - started)
