"""Sends good, bad and cancelled calls to a real server while it switches versions, and watches its answers.

python -m benchmarks.suites.inference.soak [--minutes 5] [--rate 50]
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import tritonclient.grpc.aio as triton

import shortlist
from benchmarks.harness.models import run_measured
from benchmarks.harness.publishing import publish_table
from benchmarks.harness.served import serving
from shortlist.demo import phrases_by_category
from shortlist_serving.repository.publishing import publish

MODELS: dict[str, dict[str, Any]] = {
    "flat": {"encoder": "sentence-transformers/all-MiniLM-L6-v2"},
    "tree": {"encoder": "ngram", "head": "tree"},
}
SHARES = {"flat": 1, "tree": 4}
BAD_SHARE = 0.2
BAD_REQUESTS: list[tuple[bytes, dict[str, Any]]] = [
    (b"  ", {}),
    (b"caf\xe9", {}),
    (b"fine", {"k": 0}),
    (b"fine", {"allow": '["no such label"]'}),
    (b"fine", {"topk": 3}),
    (b"x" * 1_000_001, {}),
]
CHECKPOINTS = 10
BURSTS = (1, 1, 1, 4, 16)
"""Calls that start together, and so share requests."""
CANCELLED_SHARE = 0.1
SWITCH_EVERY_S = 10


class Case:
    """A model and its update, with inputs, options, and the answers that `Ranker` gives for each."""

    def __init__(self, name: str, pairs: list[tuple[str, str]], work: Path) -> None:
        self.name, self.folders = name, (work / name, work / f"{name}-updated")
        labels = list(dict.fromkeys(label for _, label in pairs))
        renamed, retired, added = labels[0], labels[3], labels[-1]
        rows = pd.DataFrame(pairs, columns=["text", "label"])
        catalog = pd.DataFrame({"id": labels[:-1], "place": range(len(labels) - 1)})
        settings = {"m": 2, "threads": 1, "quiet": True, **MODELS[name]}
        shortlist.train(rows[rows.label != added], out=self.folders[0], catalog=catalog, **settings)
        changes: dict[str, Any] = {"rename": {renamed: "renamed"}, "retire": [retired]}
        shortlist.update(self.folders[0], rows[rows.label == added], out=self.folders[1], **changes)
        self.texts = [text for text, _ in pairs[::8]]
        self.options: list[dict[str, Any]] = [
            {},
            {"k": 20, "epsilon": 0},
            {"min_score": 0.05},
            {"coverage": 0.8},
            {"allow": labels[:-1:3]},
            {"deny": [*labels[::2], added], "ignore_unknown": True},
            {"where": {"place": {"min": 30}}},
            {"min_familiarity": 0.3},
        ]
        rankers = [shortlist.Ranker.load(folder, threads=1) for folder in self.folders]
        self._answers = [
            [own.rank_many(self.texts, **options) for options in self.options] for own in rankers
        ]
        self._ids = {label: place for own in rankers[::-1] for place, label in enumerate(own.labels)}

    def is_right(self, served: shortlist.Ranking, choice: int, row: int) -> bool:
        """Whether it is this caller's answer from the version that gave it, and each id means what it did."""
        local = self._answers[served.version != 1][choice][row]
        facts = [(r.labels, r.ids, r.exact, r.truncated) for r in (served, local)]
        return (
            facts[0] == facts[1]
            and np.allclose(served.scores, local.scores, rtol=0, atol=1e-4)
            and served.ids == [self._ids[label] for label in served.labels]
        )


class Soak:
    def __init__(self, address: str, cases: list[Case]) -> None:
        self._cases, self._random = cases, random.Random(0)
        self._clients = {case.name: shortlist.AsyncClient(address, case.name) for case in cases}
        self._blocking = {case.name: shortlist.Client(address, case.name) for case in cases}
        self._plain = triton.InferenceServerClient(address)  # the SDK would not send most bad requests
        self._versions = {case.name: {1} for case in cases}
        self.counts: Counter[str] = Counter()

    @property
    def updates_seen(self) -> int:
        return sum(len(own) - 1 for own in self._versions.values())

    async def send_burst(self) -> None:
        (case,) = self._random.choices(self._cases, [SHARES[case.name] for case in self._cases])
        if self._random.random() < BAD_SHARE:
            calls = [self._bad(case)]
        else:
            in_threads = self._random.random() < 0.5
            calls = [self._good(case, in_threads) for _ in range(self._random.choice(BURSTS))]
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if not isinstance(outcome, str):
                print(f"failed: {outcome!r}", file=sys.stderr)
            self.counts[outcome if isinstance(outcome, str) else "failed"] += 1

    async def close(self) -> None:
        for client in (*self._clients.values(), self._plain):
            await client.close()
        for blocking in self._blocking.values():
            blocking.close()

    async def _good(self, case: Case, in_thread: bool) -> str:
        choice, row = self._random.randrange(len(case.options)), self._random.randrange(len(case.texts))
        text, options = case.texts[row], case.options[choice]
        if in_thread:
            served = await asyncio.to_thread(self._blocking[case.name].rank, text, **options)
        else:
            patience = self._random.uniform(0, 0.003) if self._random.random() < CANCELLED_SHARE else None
            try:
                async with asyncio.timeout(patience) as limit:
                    served = await self._clients[case.name].rank(text, **options)
            except TimeoutError:
                if not limit.expired():
                    raise
                return "cancelled"
        self._versions[case.name].add(served.version or 1)
        return "right" if case.is_right(served, choice, row) else "wrong"

    async def _bad(self, case: Case) -> str:
        text, parameters = self._random.choice(BAD_REQUESTS)
        tensor = triton.InferInput("INPUT", [1, 1], "BYTES").set_data_from_numpy(np.array([[text]], object))
        try:
            await self._plain.infer(case.name, [tensor], parameters=parameters, client_timeout=60)
        except triton.InferenceServerException as error:
            if error.status() != "StatusCode.INVALID_ARGUMENT":
                raise
            return "refused"
        return "wrong"


async def _switch_versions(cases: list[Case], repository: Path) -> None:
    """Publishes each update and rolls it back, until cancelled."""
    commands = [("publish", case.folders[1], repository, f"--name={case.name}") for case in cases]
    for command in cycle([*commands, *(("rollback", repository, case.name) for case in cases)]):
        await asyncio.sleep(SWITCH_EVERY_S)
        await asyncio.to_thread(run_measured, "shortlist", *command)


def _own_memory(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


def _footprint(supervisor: psutil.Process, server: psutil.Process) -> dict[str, str]:
    """Raises if the first Triton has ended, since a restart would hide a leak."""
    groups = {"Supervisor": supervisor, "Triton": server, "Client": psutil.Process()}
    sizes = Counter({name: _own_memory(process) for name, process in groups.items()})
    for worker in server.children():
        with suppress(psutil.Error):  # its version has just been unloaded
            sizes["Workers"] += _own_memory(worker)
    return {f"{name} MB": f"{size / 1e6:.1f}" for name, size in sizes.items()}


async def _run(cases: list[Case], repository: Path, minutes: float, rate: float) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * max(BURSTS)))
    with serving(repository) as served:
        (server,) = [own for own in served.process.children(recursive=True) if own.name() == "tritonserver"]
        soak, sent, started = Soak(served.address, cases), 0, time.monotonic()
        switches = asyncio.create_task(_switch_versions(cases, repository))
        for checkpoint in range(1, CHECKPOINTS + 1):
            minute = minutes * checkpoint / CHECKPOINTS
            async with asyncio.TaskGroup() as tasks:
                while sent < 60 * minute * rate:
                    await asyncio.sleep(started + sent / rate - time.monotonic())
                    tasks.create_task(soak.send_burst())
                    sent += 1
            outcomes = "right", "cancelled", "refused", "wrong", "failed"
            counts = {"Updates": soak.updates_seen} | {
                name.title(): f"{soak.counts[name]:,}" for name in outcomes
            }
            rows.append({"Minute": f"{minute:g}", **counts, **_footprint(served.process, server)})
            print(rows[-1], file=sys.stderr)
        switches.cancel()
        await soak.close()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--rate", type=float, default=50, help="bursts a second")
    arguments = parser.parse_args()
    phrases = list(phrases_by_category().items())[:100]
    pairs = [(text, label) for label, texts in phrases for text in texts[:12]]
    with tempfile.TemporaryDirectory() as temporary:
        cases, repository = (
            [Case(name, pairs, Path(temporary)) for name in MODELS],
            Path(temporary, "repository"),
        )
        for case in cases:
            publish(case.folders[0], repository, case.name)
        rows = asyncio.run(_run(cases, repository, **vars(arguments)))
    publish_table("soak", rows)
    if rows[-1]["Wrong"] != "0" or rows[-1]["Failed"] != "0":
        raise SystemExit("some requests failed or were answered wrongly")


if __name__ == "__main__":
    main()
