"""`publish --backend onnxruntime`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tritonclient.grpc import model_config_pb2 as schema

from shortlist_client import Client, protocol
from shortlist_core.errors import InputError, ModelError, ServerError
from shortlist_core.runtime.gpu.providers import CUDA_SETTINGS
from shortlist_core.runtime.onnx import Hardware, open_session
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository.model_config import CONFIG, Tuning, read_config, served_config
from shortlist_serving.repository.publishing import publish, rollback
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.model_fixtures import run_cli
from tests.triton_fixtures import (
    CATALOG_OPTIONS,
    calls_of,
    check_columns,
    relabelled,
    under_load,
    varied_options,
    wait_until,
    with_columns,
)

NUMPY_TYPES = {schema.TYPE_FP32: np.float32, schema.TYPE_INT64: np.int64}
TYPES = {
    onnx.TensorProto.FLOAT: "TYPE_FP32",
    onnx.TensorProto.INT64: "TYPE_INT64",
    onnx.TensorProto.BOOL: "TYPE_BOOL",
}


@pytest.mark.parametrize("kind", ["text", "tree", "vector", "image"])
def test_the_repository_follows_the_backends_rules(request, kind, tmp_path):
    version = publish(request.getfixturevalue(f"{kind}_model"), tmp_path, "m", backend="onnxruntime").folder

    config = read_config(tmp_path / "m" / "config.pbtxt")  # parsed by Triton's own schema
    model = onnx.load(version / "model.onnx" / "model.onnx")  # which finds its external weights beside it
    assert (config.backend, config.max_batch_size, config.HasField("dynamic_batching")) == (
        "onnxruntime",
        64,
        True,
    )
    assert [path.name for path in version.iterdir()] == ["model.onnx"] and not list(tmp_path.rglob("*.py"))
    assert model.ir_version <= 10
    feeds = {
        name: np.fromfile(
            tmp_path / "m/warmup" / tensor.input_data_file, NUMPY_TYPES[tensor.data_type]
        ).reshape(1, *tensor.dims)
        for name, tensor in config.model_warmup[0].inputs.items()
    }
    assert open_session(version / "model.onnx/model.onnx", Hardware(1)).run(feeds)[0].min() >= 0
    assert [tensor.name for tensor in config.input][-4:] == ["k", "epsilon", "allow", "deny"]
    assert [tensor.name for tensor in config.output] == ["ids", "scores", "exact"]
    assert not any(tensor.optional for tensor in config.input)
    for declared, value in zip(
        [*config.input, *config.output], [*model.graph.input, *model.graph.output], strict=True
    ):
        batch, *sizes = value.type.tensor_type.shape.dim
        assert not batch.HasField("dim_value")
        assert (declared.name, list(declared.dims)) == (value.name, [size.dim_value or -1 for size in sizes])
        assert schema.DataType.Name(declared.data_type) == TYPES[value.type.tensor_type.elem_type]


def test_a_name_keeps_its_backend(vector_model, tmp_path):
    result = run_cli("publish", vector_model, tmp_path, "--name", "m", "--backend", "onnxruntime")
    assert result.returncode == 0, result.stderr

    assert (publish(vector_model, tmp_path, "m").folder / "model.onnx").is_dir()
    with pytest.raises(ModelError, match="another backend"):
        publish(vector_model, tmp_path, "m", backend="python")
    with pytest.raises(InputError, match="unknown backend"):
        publish(vector_model, tmp_path, "m", backend="tensorrt")


def test_a_gpu_gets_rankers_settings_and_optimization_is_served_without_paths(vector_model, tmp_path):
    def settings(config):
        accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
        return {own.name: dict(own.parameters) for own in accelerators}

    config = read_config(publish(vector_model, tmp_path, "m", backend="onnxruntime").folder.parent / CONFIG)
    served = served_config(config, "m", [1], Tuning(device="cuda"))
    assert settings(served) == {"cuda": CUDA_SETTINGS}
    assert served.parameters["cudnn_conv_algo_search"].string_value == "1"
    publish(vector_model, tmp_path, "m", device="cuda")
    config = read_config(tmp_path / "m" / CONFIG)
    assert settings(config) == {"cuda": CUDA_SETTINGS}

    config.optimization.graph.level = 1
    accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
    accelerators[0].parameters.update({"use_tf32": "1", "gpu_external_alloc": "4096"})
    accelerators.add(
        name="tensorrt", parameters={"precision_mode": "FP16", "trt_extra_plugin_lib_paths": "a.so"}
    )
    served = served_config(config, "m", [2], Tuning())
    assert served.optimization.graph.level == 1
    assert settings(served) == {
        "cuda": CUDA_SETTINGS | {"use_tf32": "1"},
        "tensorrt": {"precision_mode": "FP16"},
    }


def test_a_triton_without_the_backend_says_so(triton_runtime, vector_model, tmp_path):
    if not triton_runtime.is_wheel:
        pytest.skip("this Triton is not the wheel's")
    publish(vector_model, tmp_path, "m", backend="onnxruntime")

    with pytest.raises(ModelError, match="this Triton has no onnxruntime backend"):
        Server(tmp_path, ServerConfig(port=0)).__enter__()


@pytest.fixture(scope="module")
def native(full_triton, vector_model, tree_model, tmp_path_factory):
    """A server and its repository. A Triton on PATH uses its real backend, and the wheel's a stand-in."""
    repository = tmp_path_factory.mktemp("native")
    for name, model in {"items": vector_model, "words": tree_model}.items():
        publish(model, repository, name, backend="onnxruntime")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", full_triton["PATH"])
        with Server(repository, ServerConfig(port=0, tuning=Tuning(threads=1))) as server:
            patch.undo()
            yield server, repository


def test_the_sdk_ranks_vectors_with_every_option(native, vector_model, vectors, assert_same_rankings):
    local, rows = Ranker.load(vector_model, threads=1), vectors[0][:70]
    choices = varied_options(local.labels)

    with Client(native[0].address, "items") as client, ThreadPoolExecutor(8) as pool:
        for options in choices:
            assert_same_rankings(client.rank_many(rows, **options), local.rank_many(rows, **options))
        together = list(pool.map(lambda options: client.rank(rows[0], **options), choices))
        assert_same_rankings(together, [local.rank(rows[0], **options) for options in choices])
        assert (client.info().backend, client.info().labels) == ("onnxruntime", local.labels)
        with pytest.raises(InputError, match="allow names 'other'"):
            client.rank(rows[0], allow=["other"])


def test_a_large_configuration_is_downloaded_once_for_each_version(
    native, vector_model, vectors, tmp_path, monkeypatch
):
    server, repository = native
    wordy, row = relabelled(vector_model, tmp_path / "wordy", "x" * 9000), vectors[0][0]
    publish(wordy, repository, "wordy", backend="onnxruntime")
    wait_until(lambda: "wordy" in server.models)
    monkeypatch.setattr(protocol, "NATIVE_BYTES_PER_LIFE", 1000)

    with Client(server.address, "wordy") as client, calls_of(client) as calls, ThreadPoolExecutor(8) as pool:
        list(pool.map(client.rank, [row] * 8))
        monkeypatch.setattr(protocol, "DESCRIPTION_LIFE_S", 0)
        before = len(calls)
        assert client.rank(row).version == 1
        assert [call.method for call in calls[before:]] == ["ModelMetadata", "ModelInfer"]
        assert sum(call.method == "ModelConfig" for call in calls) == 1

        publish(vector_model, repository, "wordy")
        wait_until(lambda: client.rank(row).labels[0].startswith("item"))


def test_the_catalog_works_through_the_sdk(
    native, catalog_models, vectors, monkeypatch, assert_same_rankings
):
    (server, repository), rows = native, vectors[0][:20]
    publish(catalog_models[1], repository, "catalog", backend="onnxruntime")
    wait_until(lambda: "catalog" in server.models)
    local = Ranker.load(catalog_models[1], threads=1)
    monkeypatch.setattr("shortlist_client.native.BYTES_PER_REQUEST", 1000)

    with Client(server.address, "catalog") as client:
        for options in CATALOG_OPTIONS:
            assert_same_rankings(client.rank_many(rows, **options), local.rank_many(rows, **options))
        with pytest.raises(
            InputError,
            match="min_familiarity cannot be used, since the onnxruntime backend runs only the graph",
        ):
            client.rank(rows[0], min_familiarity=0.1)


def test_the_sdk_sends_no_text_to_it(native):
    with Client(native[0].address, "words") as client, pytest.raises(ServerError, match="cannot preprocess"):
        client.rank("hello")


def test_ids_never_meet_another_versions_labels(native, vector_model, vectors, tmp_path):
    server, repository = native
    renamed = relabelled(vector_model, tmp_path / "renamed", "new ")

    with Client(server.address, "items") as client, under_load(lambda: client.rank(vectors[0][0])) as answers:
        publish(renamed, repository, "items")
        wait_until(lambda: answers[-1].version == 2)
        rollback(repository, "items")
        wait_until(lambda: answers[-1].version == 1)

    assert {(answer.version, answer.labels[0].split()[0]) for answer in answers} == {(1, "item"), (2, "new")}


def test_columns_go_by_name(native, frame_model, frame, tmp_path, assert_same_rankings):
    server, repository = native
    publish(frame_model, repository, "frame", backend="onnxruntime")
    wait_until(lambda: "frame" in server.models)
    with Client(server.address, "frame") as client:
        check_columns(client, frame_model, frame, assert_same_rankings)
        publish(with_columns(frame_model, tmp_path / "turned", frame.columns[::-1]), repository, "frame")
        expected = client.rank(frame.to_numpy()[0, ::-1]).ids
        wait_until(lambda: client.rank(frame.iloc[0]).version == 2)
        assert client.rank(frame.iloc[0]).ids == expected
