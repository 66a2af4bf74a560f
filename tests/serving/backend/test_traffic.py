"""Familiarity and escalations on the wire, and the metrics that show drift."""

import numpy as np
import pytest
import tritonclient.grpc as triton

import shortlist
from shortlist import Client, Ranker
from shortlist_serving.repository.publishing import publish
from tests.model_fixtures import save_small_bert
from tests.triton_fixtures import fetch, metric, wait_until


@pytest.fixture(scope="module")
def cascade(pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    bert = save_small_bert(
        folder / "bert", sorted({word for text, _ in pairs for word in text.lower().split()})
    )
    settings = {"encoder": f"ngram+{bert}", "cascade": True, "m": 1, "epochs": 4, "quiet": True}
    return shortlist.train(*zip(*pairs, strict=True), out=folder / "model", **settings).folder


@pytest.fixture(scope="module")
def inputs(pairs):
    return [text for text, _ in pairs[::20]] + ["zzqx", "what is the weather tomorrow"]


def test_the_sdk_and_the_tensors_tell_what_ranker_does(serve_too, cascade, inputs, assert_same_rankings):
    address = serve_too(cascade, "cascade")
    expected = Ranker.load(cascade, threads=1).rank_many(inputs, min_familiarity=0.05)
    tensor = triton.InferInput("INPUT", [len(inputs), 1], "BYTES")
    tensor.set_data_from_numpy(np.array(inputs, object)[:, None])

    with Client(address, "cascade") as client, triton.InferenceServerClient(address) as plain:
        served = client.rank_many(inputs, min_familiarity=0.05)
        result = plain.infer("cascade", [tensor])

    assert_same_rankings(served, expected)
    assert {bool(r.labels) for r in served} == {r.escalated for r in served} == {True, False}
    for name in ("familiarity", "escalated"):
        local = pytest.approx([getattr(r, name) for r in expected], abs=1e-4)
        assert [getattr(r, name) for r in served] == local
        assert result.as_numpy(name.upper()).ravel().tolist() == local


def test_the_metrics_describe_the_answers(serve_too, text_server, cascade, inputs):
    series = [("rankings_total", {}), ("empty_lists_total", {}), ("escalations_total", {})]
    for name in ("top_score", "familiarity"):
        series += [(f"{name}_count", {}), (f"{name}_sum", {}), (f"{name}_bucket", {"le": "0.5"})]

    def read():
        tags = {"model": "cascade", "version": "1"}
        return np.array([metric(text_server, f"shortlist_{name}", **tags, **more) for name, more in series])

    with Client(serve_too(cascade, "cascade"), "cascade") as client:
        before = read()
        _, *served = client.rank_many([b"\xff", *inputs], min_familiarity=0.05, return_errors=True)
        label = client.info().labels[0]

    expected = [len(served), sum(not r.labels for r in served), sum(r.escalated for r in served)]
    for values in ([r.scores[0] for r in served if r.labels], [r.familiarity for r in served]):
        expected += [len(values), sum(values), sum(value <= 0.5 for value in values)]
    assert (read() - before).tolist() == pytest.approx(expected)
    assert label not in fetch(text_server, "metrics")[1]


def test_only_the_versions_in_service_have_series(serve_too, text_server, shared_repository, vector_model):
    def has_series(version):
        labels = f'{{model="replaced",version="{version}"}}'
        return f"shortlist_rankings_total{labels}" in fetch(text_server, "metrics")[1]

    serve_too(vector_model, "replaced")
    assert has_series(1)
    publish(vector_model, shared_repository, "replaced")
    wait_until(lambda: has_series(2) and not has_series(1))
