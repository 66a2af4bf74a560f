"""Ranking on a real device, against the CPU."""

import gc
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import shortlist
from shortlist import InputError, Options, Ranker, SetupError
from shortlist_core.format.schema import GPU_GRAPH
from shortlist_core.runtime.gpu import providers, session, thread
from shortlist_core.runtime.gpu.providers import SOFTWARE_ADAPTER
from tests.export.conftest import with_the_gpu_form
from tests.model_fixtures import run_cli, with_its_rows, write_csv


def assert_close(found, expected, tolerance=0.02):
    """Labels may trade places only where their scores are within the tolerance."""
    for ours, theirs in zip(found, expected, strict=True):
        assert len(set(ours.ids)) == len(ours.ids) and min(ours.ids) >= 0
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=tolerance)
        scores = dict(zip(theirs.ids, theirs.scores, strict=True))
        by_label = [scores.get(label, theirs.scores[-1]) for label in ours.ids]
        np.testing.assert_allclose(ours.scores, by_label, atol=tolerance)
        assert ours.familiarity == pytest.approx(theirs.familiarity, abs=0.05)


def mixed_options(labels, **shared):
    filters = {"allow": labels[:3]}, {"deny": labels[:3]}, {"allow": labels[1:], "deny": labels[2:3]}
    return [Options(**own, **shared) for own in ({}, {"k": 1}, {"k": 17}, *filters)]


def test_a_device_gives_the_answers_of_the_cpu(device, exported):
    folder, inputs = exported
    cpu, gpu = Ranker.load(folder, threads=1, engine="flat"), Ranker.load(folder, threads=1, device=device)
    options = mixed_options(cpu.labels, epsilon=0)
    # The second batch reuses the buffers of the first, with other inputs and other options in each row.
    for rows, own in ((inputs[:6], options), (inputs[6:12], options[::-1]), (inputs[:1], options[3:4])):
        found = gpu.rank_each(rows, own)
        assert_close(found, cpu.rank_each(rows, own))
        for ranking, asked in zip(found, own, strict=True):
            assert set(ranking.labels) <= set(asked.allow or cpu.labels) - set(asked.deny or ())
    np.testing.assert_allclose(gpu.embed(inputs[:4]), cpu.embed(inputs[:4]), atol=0.01)


@pytest.mark.parametrize("source", ["tree_model", "tag_tree_model", "history_tree_model", "vector_model"])
def test_a_trees_search_runs_on_a_device(device, in_fp16, source, request):
    folder, inputs = in_fp16(request.getfixturevalue(source), "tree")
    cpu, gpu = (Ranker.load(folder, threads=1, engine="graph", device=own) for own in ("cpu", device))
    options = mixed_options(cpu.labels) + mixed_options(cpu.labels, epsilon=0)
    assert_close(gpu.rank_each(inputs[:12], options), cpu.rank_each(inputs[:12], options))
    flat = (Ranker.load(folder, threads=1, engine="flat", device=own) for own in (device, "cpu"))
    assert_close(*(own.rank_each(inputs[:12], options) for own in flat))
    covering = Ranker.load(folder, threads=1, device=device).rank_many(inputs[:8], coverage=0.5)
    assert_close(covering, cpu.rank_many(inputs[:8], coverage=0.5))


@pytest.mark.parametrize(
    "source", ["cascade_model", "record_model", "tags_model", "history_model", "history_tree_model"]
)
def test_an_fp32_export_runs_on_a_device(device, source, request):
    model = with_its_rows(folder := request.getfixturevalue(source))
    cpu, gpu = (Ranker.load(folder, threads=1, engine="graph", device=own) for own in ("cpu", device))
    inputs, options = list(model.holdout.inputs)[:6], mixed_options(cpu.labels)
    assert_close(gpu.rank_each(inputs, options), cpu.rank_each(inputs, options), 1e-4)


def test_a_beam_runs_on_a_device(device, beam_model, pairs):
    cpu, gpu = with_the_gpu_form(beam_model), Ranker.load(beam_model, threads=1, device=device)
    texts = [text for text, _ in pairs[:36:3]]
    assert_close(gpu.rank_many(texts), cpu.rank_many(texts))
    assert_close(*(own.rank_each(texts, mixed_options(cpu.labels) * 2) for own in (gpu, cpu)))


def test_where_and_long_filters_keep_no_buffers(device, tmp_path):
    generator, labels = np.random.default_rng(0), [f"item {number}" for number in range(600)]
    rows = np.repeat(generator.normal(size=(600, 16)), 4, 0) + generator.normal(0, 0.3, (2400, 16))
    catalog = write_csv(tmp_path / "catalog.csv", zip(labels, range(600), strict=True), ("id", "price"))
    settings = {"catalog": catalog, "m": 1, "epochs": 1, "precision": "fp16", "threads": 1, "quiet": True}
    folder = shortlist.train(rows, np.repeat(labels, 4), out=tmp_path / "model", **settings).folder
    cpu, gpu = (Ranker.load(folder, threads=1, device=own) for own in ("cpu", device))
    kept = (bound := gpu._engine._sessions[GPU_GRAPH]).bound_bytes
    for options in ({"where": {"price": {"min": 300}}}, {"deny": labels[:400]}, {"allow": labels[7:]}):
        assert_close(gpu.rank_many(rows[:5], **options), cpu.rank_many(rows[:5], **options))
    assert bound.bound_bytes == kept > 0


def test_shapes_past_the_bound_are_answered_without_buffers(device, in_fp16, vector_model, monkeypatch):
    monkeypatch.setattr(session, "MAX_BOUND_BYTES", 3000)
    folder, inputs = in_fp16(vector_model, "flat")
    cpu, gpu = (Ranker.load(folder, threads=1, device=own) for own in ("cpu", device))
    for rows, k in ((1, 5), (2, 5), (3, 30), (9, 5), (64, 40), (2, 5)):
        assert_close(gpu.rank_many(inputs[:rows], k), cpu.rank_many(inputs[:rows], k))
    assert 0 < gpu._engine._sessions[GPU_GRAPH].bound_bytes <= 3000


def test_eight_threads_and_two_models_share_one_device_thread(
    device, in_fp16, vector_model, tree_model, monkeypatch
):
    models, seen = [in_fp16(vector_model, "flat"), in_fp16(tree_model, "tree")], []

    def watch(name):
        def watched(self, *arguments, **options):
            if name != "_bind_session" or len(arguments[0].get_providers()) > 1:
                seen.append((name, threading.current_thread().name))
            return real(self, *arguments, **options) if real else None

        real = getattr(onnxruntime.InferenceSession, name, None)
        monkeypatch.setattr(onnxruntime.InferenceSession, name, watched, raising=False)

    expected = [Ranker.load(folder, engine="flat").rank_many(inputs) for folder, inputs in models]
    gc.collect()
    for name in ("_bind_session", "run", "run_with_iobinding", "__del__"):
        watch(name)
    shared = [Ranker.load(folder, threads=1, device=device) for folder, _ in models]

    def work(number):
        (folder, inputs), ranker = models[number % 2], shared[number % 2]
        ranker = Ranker.load(folder, threads=1, device=device) if number < 2 else ranker
        for start in range(number, 40, 5):
            rows = slice(start, start + 1 + number)
            assert_close(ranker.rank_many(inputs[rows]), expected[number % 2][rows])
        assert ranker.embed(inputs[:2]).shape[0] == 2

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    shared.clear()
    gc.collect()
    thread.on_device_thread(gc.collect)
    names = [name for name, _ in seen]
    assert {own for _, own in seen} == {thread.NAME} and "run_with_iobinding" in names
    assert names.count("__del__") >= names.count("_bind_session") >= 6


def test_the_commands_take_a_device(device, in_fp16, tree_model, tmp_path):
    folder, inputs = in_fp16(tree_model, "tree")
    inputs = inputs[:20]
    expected = Ranker.load(folder, engine="flat").rank_many(inputs)
    rows = write_csv(tmp_path / "rows.csv", zip(inputs, [own.labels[0] for own in expected], strict=False))
    predicted = run_cli("predict", folder, inputs[0], "--device", device)
    assert predicted.returncode == 0 and expected[0].labels[0][:3] in predicted.stdout
    assert json.loads(run_cli("evaluate", folder, rows, "--device", device, "--json").stdout)["top1"] == 1
    timed = run_cli("bench", folder, rows, "--device", device, "--seconds=0.05", "--concurrency=2", "--json")
    assert json.loads(timed.stdout)["device"] == device


def test_the_gpu_benchmark_runs_at_a_small_size(device):
    command = [sys.executable, "-m", "benchmarks.suites.inference.gpu", "--small", "--device", device]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=offline, text=True)
    for title in (f"{device}, flat", f"{device}, tree, beam", f"MiniLM's shape | {device}", "PyTorch on"):
        assert f"| {title}" in printed


def test_a_device_refuses_an_int8_model(device, text_model):
    with pytest.raises(InputError, match="--precision fp16"):
        Ranker.load(text_model, device=device)


def test_a_failure_in_the_warm_up_is_a_setup_error(device, vector_model, monkeypatch):
    def lacking(*_):
        raise onnxruntime.capi.onnxruntime_pybind11_state.Fail("libcudnn.so.9 cannot be opened")

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lacking)
    with pytest.raises(SetupError, match=f"device {device}: libcudnn.*It needs"):
        Ranker.load(vector_model, device=device)


def test_an_old_runtime_is_refused(device, vector_model, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.30.0")
    with pytest.raises(SetupError, match=r"1\.31\.1 or later"):
        Ranker.load(vector_model, device=device)


@pytest.mark.parametrize(
    ("before", "cure"),
    [
        ("del os.environ[ASKED]", f"{SOFTWARE_ADAPTER}=1"),
        # The provider has seen a card, but Vulkan has only a software driver.
        ("Hardware(1, 'webgpu'); del os.environ[ASKED]", "No supported adapters"),
        ("os.environ['VK_DRIVER_FILES'] = os.devnull", "a GPU with its driver"),
        ("sys.modules['onnxruntime_ep_webgpu'] = None", 'pip install ".[webgpu]"'),
        ("Hardware(1, 'webgpu'); os.fork() and sys.exit(os.wait()[1] >> 8)", "spawn"),
    ],
)
def test_webgpu_never_falls_back(webgpu, vector_model, before, cure):
    if SOFTWARE_ADAPTER not in os.environ:
        pytest.skip("it needs lavapipe as the only driver")
    script = (
        "import os, sys; from shortlist import Ranker; from shortlist_core.runtime.onnx import Hardware\n"
        f"ASKED = {SOFTWARE_ADAPTER!r}; {before}\nRanker.load(sys.argv[1], device='webgpu')"
    )
    result = subprocess.run([sys.executable, "-c", script, vector_model], capture_output=True, text=True)
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "SetupError" in last and cure in last


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_cuda_without_it_is_an_error(exported):
    with pytest.raises(SetupError, match=r"device cuda.*GPU"):
        Ranker.load(exported[0], device="cuda")


def test_a_device_that_cannot_work_is_named(vector_model, vectors, tmp_path):
    for name in ("gpu", "webgpu:1", "cuda:"):
        with pytest.raises(InputError, match=f"unknown device '{name}'"):
            Ranker.load(vector_model, device=name)
    with pytest.raises(InputError, match="webgpu only ranks"):
        shortlist.train(*vectors, out=tmp_path, device="webgpu")
    assert set(providers.PROVIDERS) == {"cuda", "webgpu"}
