"""Fixtures that run the real Triton. Tests that use them skip on a platform where it cannot run."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import shortlist
from shortlist_core.errors import InputError, SetupError
from shortlist_core.format.manifest import Manifest, read_json, write_json
from shortlist_core.format.schema import LABELS
from shortlist_core.request.options import Options
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.install.runtime import set_up_runtime
from shortlist_serving.repository.model_config import Tuning
from shortlist_serving.repository.publishing import publish
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.server import Server

PATIENCE_S = 90
CATALOG_OPTIONS = [
    {"k": 1000},
    {"where": {"colour": "red"}},
    {"where": {"colour": {"not": "red"}, "price": {"max": 20}}, "deny": ["item 4"], "k": 30},
    {"where": {"price": {"min": 1000}}},
    {"allow": ["item 1", "item 2", "item 3"]},
    {"deny": ["item 1", "never known"], "ignore_unknown": True, "k": 1000},
]
"""For `catalog_models`."""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def fetch(server, page):
    """The status and the text of a page on the metrics port."""
    try:
        with build_opener(ProxyHandler({})).open(server.metrics_url.replace("metrics", page)) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, ""


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(fetch(server, "metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def triton_of(server):
    """The tritonserver, among this test run's own processes, that listens for `server`."""
    flag = f"--grpc-port={server.address.rpartition(':')[2]}"
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "tritonserver" and flag in process.cmdline():
                return process
    return None


def altered(model, folder, change):
    """A copy of a model with right checksums, after `change(folder)`."""
    shutil.copytree(model, folder)
    change(folder)
    Manifest.read(model).write(folder)
    return folder


def relabelled(model, folder, prefix):
    labels = [f"{prefix}{label}" for label in read_json(model / LABELS)]
    return altered(model, folder, lambda copy: write_json(copy / LABELS, labels))


def with_columns(model, folder, names):
    manifest = Manifest.read(model)
    training = replace(manifest.training, feature_names=list(names))
    replace(manifest, training=training).write(shutil.copytree(model, folder))
    return folder


def check_columns(ranks, model, frame, assert_same_rankings):
    """`ranks` is a `Ranker` or a `Client` of `model`, which was trained on the columns of `frame`."""
    import pyarrow as pa

    expected, turned = Ranker.load(model, threads=1).rank_many(frame.to_numpy()), frame.iloc[:, ::-1]
    mixed = [(turned if row % 2 else frame).iloc[row] for row in range(len(frame))]
    for inputs in (frame, turned, pa.Table.from_pandas(turned), mixed, pd.DataFrame(frame.to_numpy())):
        assert_same_rankings(ranks.rank_many(inputs), expected)
    assert_same_rankings(ranks.rank_each(turned, [Options()] * len(frame)), expected)
    assert_same_rankings([ranks.rank(turned.iloc[0])], expected[:1])
    assert ranks.rank(turned.to_numpy()[0]).ids != expected[0].ids
    for cause, wrong in {
        "missing: 'x3'$": frame.drop(columns="x3"),
        "extra: 'label'$": frame.assign(label="item 1"),
        "missing: 'x3'; extra: 'y'$": frame.rename(columns={"x3": "y"}),
        "repeated: 'x3'$": frame[[*frame.columns, "x3"]],
    }.items():
        with pytest.raises(InputError, match=cause):
            ranks.rank_many(wrong)
        with pytest.raises(InputError, match=cause):
            ranks.rank(wrong.iloc[0])


def varied_options(labels):
    """Keywords of `rank` that use every option, and give full, short and empty lists."""
    return [
        {},
        {"k": 1},
        {"k": 1000},
        {"epsilon": 0},
        {"epsilon": 0.3, "k": 2},
        {"min_score": 0.1},
        {"min_score": 1},
        {"coverage": 0.5},
        {"coverage": 0.9, "k": 1},
        {"allow": labels[2:5]},
        {"allow": []},
        {"deny": labels[::2], "k": 3},
        {"allow": labels[:6], "deny": labels[1:3], "min_score": 1e-3},
    ]


@contextmanager
def under_load(call, threads=4):
    """Call `call` over and over during the block, and yield its results. Any failure is raised."""
    results, stop, end = [], threading.Event(), time.monotonic() + 3 * PATIENCE_S

    def work():
        while not stop.wait(0.005) and time.monotonic() < end:
            results.append(call())

    def go_on():
        count = len(results)
        wait_until(lambda: len(results) >= count + 5 * threads or any(job.done() for job in jobs))

    with ThreadPoolExecutor(threads) as pool:
        jobs = [pool.submit(work) for _ in range(threads)]
        try:
            go_on()
            yield results
            go_on()
        finally:
            stop.set()
            for job in jobs:
                job.result()


@contextmanager
def calls_of(client):
    """The gRPC calls that `client` makes during the block. They are sent as ever."""
    calls, send = [], client._connection.send
    client._connection.send = lambda call: calls.append(call) or send(call)
    yield calls
    del client._connection.send


class Command:
    """`shortlist serve` on free ports, once it answers."""

    def __init__(self, *arguments, log, environment=None):
        command = [Path(sys.executable).with_name("shortlist"), "serve", "--port", "0", *map(str, arguments)]
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command,
                stdout=file,
                stderr=file,
                env=os.environ | (environment or {}),
                start_new_session=True,
            )

    def __enter__(self):
        try:
            wait_until(lambda: "Ctrl-C" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        self.target = self._said("Serving ")
        self.address = self.target.split("/")[2]
        self.metrics_url = self._said("Metrics are at ").rstrip(".")
        self.http_url = self._said("HTTP is at ")
        self.workspace = Path(triton_of(self).environ()["PROMETHEUS_MULTIPROC_DIR"]).parent
        self._family = psutil.Process(self.process.pid).children(recursive=True)
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def leftovers(self):
        def alive(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() != psutil.STATUS_ZOMBIE

        return [*filter(alive, self._family), *filter(Path.exists, [self.workspace])]

    def _said(self, start):
        return self.log.partition(start)[2].partition("\n")[0].partition(" ")[0]


@pytest.fixture(scope="session")
def triton_runtime():
    try:
        return set_up_runtime()
    except SetupError as error:
        if "cannot run here" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared_repository(text_model, tmp_path_factory):
    return publish(text_model, tmp_path_factory.mktemp("repository"), "text").folder.parents[1]


@pytest.fixture(scope="session")
def text_server(triton_runtime, shared_repository):
    """`text_model` under the name "text"."""
    with Server(shared_repository, ServerConfig(port=0, tuning=Tuning(instances=1))) as server:
        yield server


@pytest.fixture(scope="session")
def serve_too(text_server, shared_repository):
    """Publishes a model into the running `text_server`, once, and returns the server's address."""

    def serve(model, name):
        if name not in text_server.models:
            publish(model, shared_repository, name)
            wait_until(lambda: name in text_server.models)
        return text_server.address

    return serve


@pytest.fixture(scope="session")
def catalog_models(vectors, tmp_path_factory):
    """A model with attributes, and its update: "item 39" is new, "item 1" renamed, "item 2" retired."""
    folder, (values, labels) = tmp_path_factory.mktemp("catalog"), vectors
    rows = pd.DataFrame({"vector": list(values), "label": labels})
    is_new = rows.label == "item 39"
    catalog = pd.DataFrame(
        [(f"item {n}", ("red", "green", "blue")[n % 3], n + 0.5) for n in range(39)],
        columns=["id", "colour", "price"],
    )
    shortlist.train(
        rows[~is_new], out=folder / "old", catalog=catalog, m=1, epochs=2, precision="fp32", quiet=True
    )
    shortlist.update(
        folder / "old", rows[is_new], rename={"item 1": "first"}, retire=["item 2"], out=folder / "new"
    )
    return folder / "old", folder / "new"


@pytest.fixture(scope="session")
def local_ranker(text_model):
    return Ranker.load(text_model, threads=1)


@pytest.fixture(scope="session")
def assert_same_rankings():
    def check(served, local):
        def facts(rankings):
            return [(r.labels, r.ids, r.exact, r.truncated) for r in rankings]

        assert facts(served) == facts(local)
        for first, second in zip(served, local, strict=True):
            assert first.scores == pytest.approx(second.scores, abs=1e-4)

    return check


@pytest.fixture
def held_socket():
    """A loopback port that is ours for the test, and refuses connections until it is told to listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture(scope="session")
def find_tool():
    """A program that .ci/install-tools put beside this Python, or one on PATH. Skips if there is none."""

    def find(name):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")

    return find
