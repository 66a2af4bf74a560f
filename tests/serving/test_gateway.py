"""The HTTP port, against a real server with a token."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import fields
from http.client import HTTPConnection

import jsonschema
import numpy as np
import psutil
import pytest

from shortlist import Options, Ranker
from shortlist_serving.gateway.openapi import OPTION_SCHEMAS
from shortlist_serving.repository.model_config import Tuning
from shortlist_serving.repository.publishing import publish
from shortlist_serving.supervisor.config import Security, ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.shop_fixtures import PAGE_OPTIONS
from tests.triton_fixtures import metric, triton_of, under_load, wait_until

RANK, INFER = "/v1/models/shop/rank", "/v2/models/shop/infer"


@pytest.fixture(scope="module")
def models(search_tree_model, vector_model, record_model, history_model, image_model):
    return {
        "shop": search_tree_model,
        "my vectors": vector_model,
        "records": record_model,
        "next": history_model,
        "images": image_model,
    }


@pytest.fixture(scope="module")
def server(triton_runtime, models, tmp_path_factory):
    repository = tmp_path_factory.mktemp("gateway")
    for name, folder in models.items():
        publish(folder, repository, name)
    with Server(
        repository, ServerConfig(port=0, http_port=0, tuning=Tuning(threads=1), security=Security("s3cret"))
    ) as server:
        yield server


@pytest.fixture(scope="module")
def call(server):
    def call(path, content=None, token="s3cret", raw=False, **headers):
        body = json.dumps(content).encode() if isinstance(content, dict | list) else content
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "Authorization": f"Bearer {token}",
        } | headers
        with closing(HTTPConnection(server.http_url.removeprefix("http://"), timeout=60)) as connection:
            with suppress(BrokenPipeError, ConnectionResetError):  # it was refused before it had been read
                connection.request("GET" if content is None else "POST", path, body, headers)
            reply = connection.getresponse()
            return (reply, reply.read()) if raw else (reply.status, json.load(reply))

    return call


def test_every_option_gives_rankers_answer_in_the_described_form(call, models):
    ranker, described = Ranker.load(models["shop"], threads=1), call("/openapi.json")[1]
    operation = described["paths"]["/v1/models/{name}/rank"]["post"]
    asked, answered = (
        part["content"]["application/json"]["schema"]
        for part in (operation["requestBody"], operation["responses"]["200"])
    )
    assert list(OPTION_SCHEMAS) == [field.name for field in fields(Options)]
    for options in [*PAGE_OPTIONS, {"coverage": 0.5}, {"allow": ["sku-2", "other"], "ignore_unknown": True}]:
        expected = ranker.rank("makita dril", **options)
        one, many = (
            call(RANK, body | options)[1]
            for body in ({"input": "makita dril"}, {"inputs": ["makita dril"] * 70})
        )
        assert many == {"rankings": [one] * 70} and one["version"] == 1
        assert (one["labels"], one["ids"], one.get("details")) == (
            expected.labels,
            expected.ids,
            expected.details,
        )
        assert one["scores"] == pytest.approx(expected.scores, abs=1e-4)
        jsonschema.validate({"input": "a", **options}, asked)
        for answer in (one, many):
            jsonschema.validate(answer, answered)


def test_every_kind_of_input(call, models, image_pairs, tmp_path):
    picture = image_pairs[0][0]
    inputs = {
        "my vectors": [0.5] * 24,
        "records": {"subject": "barin", "age": 90},
        "next": ["i4", "gone"],
        "images": picture,
    }
    for name, value in inputs.items():
        sent = base64.b64encode(value).decode() if name == "images" else value
        status, answer = call(f"/v1/models/{name.replace(' ', '%20')}/versions/1/rank", {"input": sent})
        assert (status, answer["labels"]) == (200, Ranker.load(models[name], threads=1).rank(value).labels)
    (path := tmp_path / "picture.png").write_bytes(picture)
    for value in (str(path), {"path": str(path)}, [str(path)]):  # the server opens no file for a caller
        assert call("/v1/models/images/rank", {"input": value})[0] == 400


@pytest.mark.parametrize(
    ("path", "content", "status", "message"),
    [
        (RANK, b"input=drill", 400, "the body is not JSON"),
        (RANK, b"[" * 100_000, 400, "the body is not JSON"),
        (RANK, [1], 400, "must be a JSON object"),
        (RANK, {"k": 3}, 400, "give either `input`"),
        (RANK, {"input": " "}, 400, "the text is blank"),
        (RANK, {"input": None}, 400, "of type NoneType"),
        (RANK, {"input": {"a": 1}}, 400, "is a JSON object"),
        (RANK, {"input": "\ud800"}, 400, "not valid UTF-8"),
        (RANK, {"inputs": ["a", ""]}, 400, "input 1: the text is blank"),
        (RANK, {"inputs": ["a"] * 5_000}, 400, "at most 4,096"),
        (RANK, {"input": "a", "top": 3}, 400, "unknown option 'top'"),
        (RANK, {"input": "a", "k": [3]}, 400, "k must be a whole number"),
        (RANK, {"inputs": ["a"], "where": {"size": 1}}, 400, "unknown attribute 'size'"),
        (RANK, None, 405, "takes POST"),
        ("/v1/models/other/rank", {"input": "a"}, 404, "the server has no model 'other'"),
        ("/v1/models/shop/versions/9/rank", {"input": "a"}, 404, "no version 9"),
        ("/", None, 404, "no such path"),
        ("/v2/repository/models/shop/unload", {}, 403, "restricted"),
        (INFER, {"inputs": [{"name": "INPUT"}]}, 400, "is not of the form"),
        (
            INFER,
            {"inputs": [{"name": "A", "datatype": "BYTES", "shape": [2**62, 4], "data": ["a"]}]},
            400,
            "",
        ),
        (INFER, b"a=" + b"b" * 5_000_000, 400, "the body is not JSON"),
        (INFER, bytes(33 << 20), 413, "over the limit"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_are_json_with_their_status(call, server, path, content, status, message):
    found, answer = call(path, content)
    assert found == status and message in answer["error"]
    assert metric(server, "shortlist_restarts_total") == 0


def test_a_bad_row_may_get_its_error_in_place(call):
    rankings = call(RANK, {"inputs": [{}, "drill", ""], "return_errors": True})[1]["rankings"]
    assert ["error" in ranking for ranking in rankings] == [True, False, True]


def test_a_lone_surrogate_in_a_record_fails_only_its_row(call):
    inputs = [{"channel": "mail"}, {"\ud800": 1}]
    status, answer = call("/v1/models/records/rank", {"inputs": inputs, "return_errors": True})
    assert status == 200 and ["error" in own for own in answer["rankings"]] == [False, True]


def test_all_but_health_and_the_description_needs_the_token(call):
    paths = {
        "/v2/health/ready": 200,
        "/v2/health/live": 200,
        "/openapi.json": 200,
        "/v2": 401,
        "/v2/models/shop/config": 401,
    }
    assert {path: call(path, token="wrong")[0] for path in paths} == paths
    assert {call(path, {"input": "a"}, token="")[0] for path in (RANK, INFER)} == {401}
    assert call("/v2/models/shop")[1]["inputs"] == [{"name": "INPUT", "datatype": "BYTES", "shape": [-1, 1]}]
    assert (
        call("/v2/models/shop/ready")[0] == 200 and call("/v2/models/shop/config")[1]["max_batch_size"] == 64
    )


def test_v2_takes_and_gives_tensors_as_bytes(call, models):
    tensor = {"name": "INPUT", "datatype": "FP32", "shape": [1, 24], "parameters": {"binary_data_size": 96}}
    outputs = [{"name": "LABELS"}, {"name": "IDS", "parameters": {"binary_data": True}}]
    head, row = (
        json.dumps({"inputs": [tensor], "outputs": outputs, "parameters": {"k": 2}}).encode(),
        np.ones(24, "<f4"),
    )
    length = "Inference-Header-Content-Length"

    reply, body = call("/v2/models/my%20vectors/infer", head + row.tobytes(), raw=True, **{length: len(head)})

    expected, end = Ranker.load(models["my vectors"]).rank(row, 2), int(reply.headers[length])
    assert json.loads(body[:end])["outputs"][0]["data"] == expected.labels
    assert np.frombuffer(body[end:], "<i8").tolist() == expected.ids


def test_calls_share_requests_and_outlive_triton_and_the_gateway(call, server):
    def gateways():
        return [own for own in psutil.Process().children() if "shortlist_serving.gateway" in own.cmdline()]

    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda at: call(RANK, {"input": f"sku-{at}", "k": 1})[1]["labels"], range(200))
        assert list(answers) == [[f"sku-{at}"] for at in range(200)]
    with under_load(lambda: call(RANK, {"input": "drill"})[0], threads=2) as statuses:
        triton_of(server).kill()
        wait_until(lambda: metric(server, "shortlist_restarts_total") and metric(server, "shortlist_ready"))
    assert set(statuses) == {200}
    (old,) = gateways()
    old.kill()
    wait_until(lambda: not old.is_running())
    assert call(RANK, {"input": "drill"})[0] == 200
