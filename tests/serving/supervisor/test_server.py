"""Starting and stopping."""

import os
import shutil
import signal
from concurrent.futures import Future

import numpy as np
import onnxruntime
import psutil
import pytest
import tritonclient.grpc as triton

from shortlist_client import Client
from shortlist_core.errors import InputError, ModelError, SetupError
from shortlist_core.format.manifest import Manifest
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository import sizing
from shortlist_serving.repository.model_config import (
    Tuning,
    config_for,
    read_config,
    served_config,
    uses_cuda,
    uses_gpu,
    write_config,
)
from shortlist_serving.repository.publishing import publish, rollback
from shortlist_serving.supervisor.config import ServerConfig, spare_port
from shortlist_serving.supervisor.server import Server
from tests.model_fixtures import run_cli
from tests.triton_fixtures import Command, fetch, metric, triton_of, wait_until


def test_everything_listens_on_loopback_and_http_is_off(text_server):
    def listening(process):
        return {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}

    grpc_and_metrics = listening(triton_of(text_server))
    (monitoring,) = [a for a in listening(psutil.Process()) if f":{a.port}/" in text_server.metrics_url]

    assert [a.ip.removeprefix("::ffff:") for a in (*grpc_and_metrics, monitoring)] == ["127.0.0.1"] * 3
    assert [fetch(text_server, page)[0] for page in ("ready", "live", "other")] == [200, 200, 404]


def test_tuning_and_names_with_spaces_and_accents(
    triton_runtime, vector_model, vectors, tmp_path, assert_same_rankings
):
    model = shutil.copytree(vector_model, tmp_path / "mon modèle")
    path = publish(model, tmp_path / "dépôt de modèles").folder.parent / "config.pbtxt"
    config = read_config(path)
    config.max_batch_size = 3
    write_config(path, config)
    settings = ServerConfig(port=0, tuning=Tuning(instances=2, threads=1, queue_delay_ms=1.5))

    with (
        Server(tmp_path / "dépôt de modèles", settings) as server,
        Client(server.address, model="mon modèle") as client,
        triton.InferenceServerClient(server.address) as plain,
    ):
        rows = vectors[0][:10]
        assert_same_rankings(client.rank_many(rows), Ranker.load(model, threads=1).rank_many(rows))
        served = plain.get_model_config(server.models[0]).config
        assert len(triton_of(server).children()) == 2

        config.max_batch_size = 2  # the client still believes in 3
        write_config(path, config)
        wait_until(lambda: plain.get_model_config(server.models[0]).config.max_batch_size == 2)
        assert len(client.rank_many(rows)) == 10

    assert (served.max_batch_size, served.dynamic_batching.max_queue_delay_microseconds) == (3, 1500)
    assert served.parameters["threads"].string_value == "1"


@pytest.mark.parametrize(
    ("cpus", "gigabytes", "tuning", "instances"),
    [
        (1, 0.1, Tuning(), 2),
        (8, 0.1, Tuning(), 4),
        (64, 0.1, Tuning(), 8),
        (64, 1, Tuning(), 3),
        (64, 9, Tuning(), 1),
        (8, 0.1, Tuning(instances=1), 1),
        (8, 0.1, Tuning(threads=8), 0),  # which is one to Triton
        (8, 0.1, Tuning(device="cuda"), 0),
    ],
)
def test_instances_suit_the_machine(vector_model, monkeypatch, cpus, gigabytes, tuning, instances):
    monkeypatch.setattr(sizing, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(sizing, "usable_memory", lambda: 16e9)
    published = config_for(Manifest.read(vector_model), "items")

    assert (
        served_config(published, "items", [1], tuning, 1e9 * gigabytes).instance_group[0].count == instances
    )


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert sizing.usable_memory(tmp_path) > 1_000_000
    (tmp_path / "memory.max").write_text("1000000\n")
    assert sizing.usable_memory(tmp_path) == 1_000_000


def test_short_requests_pass_a_heavy_one(triton_runtime, text_model):
    tensor = triton.InferInput("INPUT", [64, 1], "BYTES")
    tensor.set_data_from_numpy(np.array([["some words " * 60]] * 64, object))
    heavy, passed = Future(), 0

    with (
        Server(text_model, ServerConfig("text", port=0)) as server,
        Client(server.address, "text") as client,
        triton.InferenceServerClient(server.address) as plain,
    ):
        plain.async_infer("text", [tensor], lambda result, error: heavy.set_result(error))
        while not heavy.done():
            passed += bool(client.rank("fever").labels)

    assert heavy.result() is None and passed > 5  # behind it in one queue, one or two would


def test_a_tilde_is_encoded_unless_an_older_release_stored_it(
    text_server, shared_repository, vector_model, tmp_path
):
    assert publish(vector_model, tmp_path, "a~b").name == "a%7Eb"
    (tmp_path / "a%7Eb").rename(shared_repository / "a~b")
    wait_until(lambda: "a~b" in text_server.models)

    with Client(text_server.address, "a~b") as client:
        assert client.ready() and client.rank([0.0] * 24).labels and client.info().name == "a~b"
    assert publish(vector_model, shared_repository, "a~b").version == 2
    assert rollback(shared_repository, "a~b").version == 1


def test_a_port_in_use_is_named(triton_runtime, vector_model, held_socket):
    held_socket.listen()
    port = held_socket.getsockname()[1]

    with pytest.raises(SetupError, match=f"port {port} on 127.0.0.1 is in use.*--port"):
        Server(vector_model, ServerConfig(port=port, metrics_port=0)).__enter__()


def test_a_spare_port_is_none_that_a_server_is_about_to_take():
    promised = {port for port in range(65_536) if port % 7}
    assert not promised & {spare_port(promised) for _ in range(20)}


def test_a_wrong_source_is_named(vector_model, tmp_path):
    with pytest.raises(ModelError, match="there is no model folder or repository"):
        Server(tmp_path / "missing").__enter__()
    with pytest.raises(ModelError, match="neither a model nor a repository"):
        Server(tmp_path).__enter__()
    publish(vector_model, tmp_path, "items")
    with pytest.raises(ModelError, match="has no model 'other'; it has items"):
        Server(tmp_path, ServerConfig(name="other")).__enter__()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ServerConfig(port=70_000), "--port must be a whole number"),
        (lambda: ServerConfig(port=8002), "--port and --metrics-port cannot both be 8002"),
        (lambda: ServerConfig(keep_versions=0), "--keep-versions"),
        (lambda: Tuning(instances=0), "--instances"),
        (lambda: Tuning(max_queue_size=0), "--max-queue-size"),
        (lambda: Tuning(queue_delay_ms=float("nan")), "--queue-delay-ms"),
        (lambda: Tuning(device="tpu"), "unknown device"),
        (lambda: Tuning(engine="steam"), "unknown engine"),
    ],
)
def test_bad_settings_name_their_flag(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_with_no_working_version_the_start_fails_with_the_cause(triton_runtime, vector_model, tmp_path):
    (publish(vector_model, tmp_path, "items").folder / "labels.json").write_text("[]")

    with pytest.raises(ModelError, match=r"version 1 of 'items': .*damaged: labels\.json has 2 bytes[^\n]*$"):
        Server(tmp_path, ServerConfig(port=0)).__enter__()


def test_the_engine_can_be_chosen(triton_runtime, tree_model, texts, assert_same_rankings):
    settings = ServerConfig("tree", port=0, tuning=Tuning(engine="flat"))
    with Server(tree_model, settings) as server, Client(server.address, model="tree") as client:
        served = client.rank_many(texts[:20], epsilon=0.5)
    assert all(ranking.exact for ranking in served)
    assert_same_rankings(served, Ranker.load(tree_model, engine="flat").rank_many(texts[:20]))


def test_the_device_sets_the_instance_groups(vector_model, tmp_path):
    path = publish(vector_model, tmp_path, "items").folder.parent / "config.pbtxt"
    assert not uses_gpu(read_config(path))
    assert uses_gpu(served_config(read_config(path), "items", [1], Tuning(device="cuda")))

    publish(vector_model, tmp_path, "items", device="cuda")

    assert uses_gpu(served_config(read_config(path), "items", [2], Tuning()))
    assert not uses_gpu(served_config(read_config(path), "items", [2], Tuning(device="cpu")))


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA")
def test_asking_for_a_gpu_without_one_is_an_error(triton_runtime, vector_model, tmp_path):
    result = run_cli("serve", vector_model, "--device", "cuda", "--port", "0")
    assert result.returncode == 2
    assert "needs an NVIDIA GPU" in result.stderr and "Traceback" not in result.stderr

    publish(vector_model, tmp_path, "items", device="cuda")
    with pytest.raises((ModelError, SetupError), match=r"'items'.*GPU"):
        Server(tmp_path, ServerConfig(port=0)).__enter__()


def test_webgpu_is_a_parameter_of_one_instance_on_the_cpu(vector_model, tmp_path):
    path = publish(vector_model, tmp_path, "items", device="webgpu").folder.parent / "config.pbtxt"
    served = served_config(read_config(path), "items", [1], Tuning())
    assert uses_gpu(served) and not uses_cuda(served) and [own.count for own in served.instance_group] == [1]
    assert not uses_gpu(served_config(read_config(path), "items", [1], Tuning(device="cpu")))
    assert "device" not in served_config(read_config(path), "items", [1], Tuning(device="cuda")).parameters
    with pytest.raises(InputError, match="no webgpu provider"):
        publish(vector_model, tmp_path, "native", backend="onnxruntime", device="webgpu")


def test_a_gpu_instance_gives_the_cpus_answers(triton_runtime, device, vector_model, vectors):
    rows, config = vectors[0][:100], ServerConfig(name="items", port=0, tuning=Tuning(device=device))

    with Server(vector_model, config) as server, Client(server.address, model="items") as client:
        found, expected = client.rank_many(rows), Ranker.load(vector_model).rank_many(rows)
        maps = [m.path for worker in triton_of(server).children() for m in worker.memory_maps()]
    assert [own.ids for own in found] == [own.ids for own in expected]
    np.testing.assert_allclose([own.scores for own in found], [own.scores for own in expected], atol=1e-5)
    assert any(f"onnxruntime_providers_{device}" in path for path in maps)


def test_sigterm_answers_every_accepted_request_and_leaves_nothing(triton_runtime, text_model, tmp_path):
    # A long queue delay holds the requests in the server, however fast the machine is.
    flags = "--name", "text", "--threads", "1", "--queue-delay-ms", "3000"
    text = triton.InferInput("INPUT", [1, 1], "BYTES").set_data_from_numpy(np.array([["cough"]], object))
    futures = [Future() for _ in range(40)]

    with (
        Command(text_model, *flags, log=tmp_path / "log") as server,
        triton.InferenceServerClient(server.address) as plain,  # which never retries
    ):
        for future in futures:
            plain.async_infer("text", [text], lambda result, error, f=future: f.set_result(error or result))
        wait_until(
            lambda: (
                metric(server, "nv_inference_pending_request_count") + sum(f.done() for f in futures) >= 40
            )
        )
        for _ in range(2):
            os.killpg(server.process.pid, signal.SIGTERM)

        assert [future.result(60).as_numpy("IDS").shape for future in futures] == [(1, 5)] * 40
        assert server.process.wait(60) == 0
        assert server.leftovers() == []
        assert "Traceback" not in server.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_other_signals_leave_nothing(triton_runtime, vector_model, tmp_path, number):
    with Command(vector_model, log=tmp_path / "log") as server:
        os.killpg(server.process.pid, number)  # the whole group, as a terminal does

        if number == signal.SIGINT:
            assert (server.process.wait(60), server.leftovers()) == (0, [])
        wait_until(lambda: not server.leftovers())
        assert "Traceback" not in server.log
