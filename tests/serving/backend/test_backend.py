"""The served model as plain tritonclient sees it, with none of Shortlist's client code."""

import json
from concurrent.futures import Future

import grpc
import numba.core.event
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

from shortlist_core.request.options import Options
from shortlist_core.runtime.ranker import Ranker
from shortlist_core.wire import to_parameters
from shortlist_serving.backend.measurements import ServedRanker
from tests.shop_fixtures import PAGE_OPTIONS
from tests.triton_fixtures import fetch, metric, triton_of, varied_options, wait_until


@pytest.fixture(scope="module")
def plain(text_server):
    with triton.InferenceServerClient(text_server.address) as client:
        yield client


def tensor(rows):
    data = np.array([[row] for row in rows], dtype=object)
    return [triton.InferInput("INPUT", data.shape, "BYTES").set_data_from_numpy(data)]


def send_together(plain, requests, model="text"):
    """Each (rows, parameters)'s result or error. A slow request goes first, so that these queue."""
    futures = []
    for rows, parameters in [(["some words " * 30] * (16 if model == "text" else 64), {}), *requests]:
        futures.append(future := Future())
        plain.async_infer(
            model,
            tensor(rows),
            lambda result, error, future=future: future.set_result(error or result),
            parameters=parameters,
        )
    return [future.result(60) for future in futures][1:]


def counts(plain, model="text"):
    (statistics,) = plain.get_inference_statistics(model).model_stats
    return np.array([statistics.inference_stats.success.count, statistics.execution_count])


def test_plain_tritonclient_gets_label_names(plain, text_model, texts, local_ranker):
    result = plain.infer("text", tensor(texts[:2]), parameters={"k": 3})

    labels = [[label.decode() for label in row] for row in result.as_numpy("LABELS")]
    names = np.array(json.loads((text_model / "labels.json").read_bytes()))
    expected = local_ranker.rank_many(texts[:2], k=3)
    assert labels == names[result.as_numpy("IDS")].tolist() == [ranking.labels for ranking in expected]
    np.testing.assert_allclose(result.as_numpy("SCORES"), [r.scores for r in expected], atol=1e-4)
    assert result.as_numpy("EXACT").tolist() == [[True], [True]]
    assert result.as_numpy("ERRORS") is None


def test_64_concurrent_texts_share_batches_and_equal_the_local_answers(plain, texts, local_ranker):
    rows = [(text, 1 + position % 5) for position, text in enumerate(texts[::4])]
    assert len(rows) == 64 and len({len(text) for text, _ in rows}) > 10
    before = counts(plain)

    results = send_together(plain, [([text], {"k": k}) for text, k in rows])

    wait_until(lambda: (counts(plain) - before)[0] >= 65)  # Triton answers first, and counts afterwards
    assert (counts(plain) - before)[1] <= 16
    for (text, k), result in zip(rows, results, strict=True):
        expected = local_ranker.rank(text, k)
        assert result.as_numpy("IDS").tolist() == [expected.ids]
        np.testing.assert_allclose(result.as_numpy("SCORES")[0], expected.scores, atol=1e-4)


def test_a_bad_request_fails_only_itself(plain, texts, local_ranker):
    bad = [
        (["  "], {}, "the text is blank"),
        (["fine", ""], {}, "input 1: the text is blank"),
        ([b"caf\xe9"], {}, "not valid UTF-8 at byte 3"),
        (["x" * 1_000_001], {}, "the limit is 1,000,000"),
        (["fine"], {"k": 0}, "k must be a whole number from 1"),
        (["fine"], {"k": 2.5}, "k must be a whole number"),
        (["fine"], {"k": "many"}, "k must be a whole number"),
        (["fine"], {"k": float("nan")}, "must be"),
        (["fine"], {"topk": 3}, "unknown request parameter 'topk'"),
        (["fine"], {"row_errors": 1}, "row_errors must be true or false"),
        (["fine"], {"row_options": "{}"}, "row_options must be a JSON list"),
        (["fine"], {"row_options": "[0]"}, "at row 0: expected an object or the position of an earlier row"),
        (["fine", "too"], {"row_options": '[{}, {"k": 0}]'}, "at row 1: k must be a whole number"),
        (["fine"], {"row_options": "[{}, 0]"}, "row_options has 2 entries for 1 row"),
        (["fine"], {"row_options": "[{}]", "k": 2}, "move k into it"),
    ]
    good = ([texts[0]], {})

    results = send_together(plain, [request for case in bad for request in (case[:2], good)])

    for (*_, message), error, result in zip(bad, results[::2], results[1::2], strict=True):
        assert error.status() == "StatusCode.INVALID_ARGUMENT"
        assert message in error.message()
        assert result.as_numpy("IDS").tolist() == [local_ranker.rank(texts[0]).ids]


def test_row_errors_leave_the_other_rows_answered(plain, texts, local_ranker):
    result = plain.infer("text", tensor(["", texts[0]]), parameters={"k": 2, "row_errors": True})

    assert result.as_numpy("ERRORS").tolist() == [[b"the text is blank"], [b""]]
    assert result.as_numpy("IDS").tolist() == [[-1, -1], local_ranker.rank(texts[0], 2).ids]
    assert result.as_numpy("EXACT").tolist() == [[False], [True]]


def test_row_errors_when_every_row_is_bad(plain):
    result = plain.infer("text", tensor([" "]), parameters={"row_errors": True})

    assert result.as_numpy("ERRORS").tolist() == [[b"the text is blank"]]
    assert result.as_numpy("IDS").tolist() == [[-1]]


def test_a_caller_may_ask_for_some_outputs(plain):
    result = plain.infer("text", tensor(["hello"]), outputs=[triton.InferRequestedOutput("LABELS")])

    assert [output.name for output in result.get_response().outputs] == ["LABELS"]


def test_each_row_may_bring_its_own_options(plain, texts, local_ranker):
    rows = '[{"k": 1}, {"allow": ["no such label"]}, 0, {"k": 2}]'
    parameters = {"row_options": rows, "row_errors": True}

    tensors = plain.infer("text", tensor(texts[:4]), parameters=parameters)
    in_one = plain.infer("text", tensor(texts[:4]), parameters=parameters | {"as_json": True})

    first, _, third, last = local_ranker.rank_many(texts[:4], 2)
    assert tensors.as_numpy("IDS").tolist() == [[first.ids[0], -1], [-1, -1], [third.ids[0], -1], last.ids]
    assert [bool(error) for (error,) in tensors.as_numpy("ERRORS")] == [False, True, False, False]
    assert [output.name for output in in_one.get_response().outputs] == ["LABELS"]
    answers = json.loads(in_one.as_numpy("LABELS")[0, 0])
    assert answers[1] == tensors.as_numpy("ERRORS")[1, 0].decode()
    assert answers[3][:6] == [last.labels, pytest.approx(last.scores, abs=1e-4), last.ids, True, False, 0]


def test_requests_with_different_options_share_a_batch(plain, serve_too, tree_model, texts):
    serve_too(tree_model, "tree")
    local = Ranker.load(tree_model, threads=1)
    rows = [(text, Options(**options)) for text in texts[:6] for options in varied_options(local.labels)]
    before = counts(plain, "tree")

    results = send_together(plain, [([text], to_parameters(options)) for text, options in rows], "tree")

    wait_until(lambda: (counts(plain, "tree") - before)[0] > len(rows))
    requests, executions = counts(plain, "tree") - before
    assert executions < requests / 2
    expected = local.rank_each(*zip(*rows, strict=True))
    for ranking, result in zip(expected, results, strict=True):
        assert result.as_numpy("IDS").tolist() == [ranking.ids or [-1]]
        assert result.as_numpy("EXACT").tolist() == [[ranking.exact]]
        assert result.as_numpy("TRUNCATED").tolist() == [[ranking.truncated]]
    assert (
        {ranking.exact for ranking in expected}
        == {ranking.truncated for ranking in expected}
        == {True, False}
    )


def test_short_lists_are_padded(plain, texts, local_ranker):
    lengths = [len(ranking.ids) for ranking in local_ranker.rank_many(texts[:8], min_score=0.1)]
    assert len(set(lengths)) > 1

    result = plain.infer("text", tensor(texts[:8]), parameters={"min_score": 0.1})

    padding = np.arange(max(lengths)) >= np.array(lengths)[:, None]
    for name, filler in {"IDS": -1, "SCORES": 0, "LABELS": b""}.items():
        np.testing.assert_array_equal(result.as_numpy(name) == filler, padding)


@pytest.mark.parametrize(
    ("shape", "content"),
    [
        ([0, 1], b""),
        ([65, 1], b"\1\0\0\0a" * 65),
        ([1, 1], b"\xff\0\0\0a"),
        ([2, 1], b"\1\0\0\0a"),
        ([1], b""),
    ],
    ids=["no rows", "too many rows", "a wrong length", "a missing row", "one axis"],
)
def test_a_malformed_tensor_is_refused(plain, text_server, shape, content):
    request = service_pb2.ModelInferRequest(model_name="text", raw_input_contents=[content])
    request.inputs.add(name="INPUT", datatype="BYTES", shape=shape)

    with grpc.insecure_channel(text_server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, timeout=60)

    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, caught.value
    assert plain.infer("text", tensor(["hello"])).as_numpy("IDS").shape == (1, 5)


def test_metrics_count_time_rows_and_refusals_and_hold_no_text(plain, text_server, caplog):
    names = ["batch_rows_sum", "batch_rows_count", "model_seconds_sum", "preprocessing_seconds_sum"]

    def read():
        values = [metric(text_server, f"shortlist_{name}", model="text") for name in names]
        reasons = ["bad_row", "bad_parameter"]
        return np.array(values + [metric(text_server, "shortlist_refusals_total", reason=r) for r in reasons])

    before = read()
    with caplog.at_level("DEBUG", "shortlist_serving"):
        plain.infer("text", tensor(["confidential", " ", ""]), parameters={"row_errors": True})
        with pytest.raises(triton.InferenceServerException):
            plain.infer("text", tensor(["confidential"]), parameters={"confidential": 1})

    rows, batches, model_s, preprocessing_s, bad_rows, bad_parameters = read() - before
    assert (rows, batches, bad_rows, bad_parameters) == (3, 1, 2, 1)
    assert model_s > 0 and preprocessing_s > 0
    assert metric(text_server, "nv_inference_count_total", model="text") > 0
    assert "confidential" not in fetch(text_server, "metrics")[1] + caplog.text


def test_refused_rows_leave_no_memory_behind(plain, text_server):
    def memory():
        return sum(worker.memory_info().rss for worker in triton_of(text_server).children())

    def send(times):
        for _ in range(times):
            plain.infer("text", tensor([b"\xff" * 1_000_000]), parameters={"row_errors": True})

    send(5)
    before = memory()
    send(60)

    assert memory() < before + 5_000_000


def test_the_batcher_is_on_and_has_no_bound_that_would_make_it_sleep(plain):
    config = plain.get_model_config("text").config

    assert config.HasField("dynamic_batching") and not config.dynamic_batching.HasField(
        "default_queue_policy"
    )
    assert config.parameters["max_queue_size"].string_value == "1024"


@pytest.mark.parametrize("model", ["tree_model", "search_tree_model"])
def test_no_request_compiles_code_after_the_warm_up(model, texts, request):
    ranker = ServedRanker.load(request.getfixturevalue(model), threads=1)
    ranker.warm_up()

    with numba.core.event.install_recorder("numba:compiler_lock") as compilations:  # cache loads count too
        for options in varied_options(ranker.labels) + PAGE_OPTIONS * ("search" in model):
            ranker.rank(texts[0].encode(), **options)
            ranker.rank_many([text.encode() for text in texts[:20]], **options)

    assert compilations.buffer == []
