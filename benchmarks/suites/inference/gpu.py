"""Flat scoring and the tree on each GPU provider, beside the CPU and PyTorch. It needs only the checkout."""

import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch
import typer

from benchmarks.datasets.seeded_models import MINILM, text_model, vector_tree
from benchmarks.harness.publishing import microseconds, percent, publish_table
from benchmarks.harness.timing import batches_of, in_turns, mean_time, speed_ratio, timed_calls
from benchmarks.rivals.pytorch_model import PyTorchModel
from shortlist import Ranker, SetupError
from shortlist_core.runtime.gpu.providers import PROVIDERS, SOFTWARE_ADAPTER
from shortlist_core.runtime.onnx import Hardware
from shortlist_core.system.cpus import usable_cpus
from shortlist_core.system.progress import silenced
from shortlist_export.exporter import write_model
from shortlist_trainer.model import TrainedModel

LABELS, SIZES, K = (100_000, 1_000_000), (1, 32, 256), 5
TURN_S = 0.1
CHECKED_ROWS, MIN_AGREEMENT = 128, 0.97
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Rank = Callable[[Any], Sequence[Any]]
"""From inputs to an answer for each."""
Runner = tuple[str, Rank, Callable[[Any], str]]
"""With a title, and the first label of one answer."""


def exported(model: TrainedModel, folder: Path, precision: str, flat_up_to: int = 0) -> Path:
    folder.mkdir()
    with patch("shortlist_export.decoder.decoding.MAX_FLAT_ON_GPU", flat_up_to):
        write_model(model, folder, precision)
    return folder


def ours(title: str, folder: Path, **settings: Any) -> Runner:
    return title, partial(Ranker.load(folder, **settings).rank_many, k=K), lambda answer: answer.labels[0]


def flat_in_pytorch(model: TrainedModel) -> Runner:
    kind = torch.float16 if TORCH_DEVICE == "cuda" else torch.float32
    weights = model.head.output.weight.detach().to(TORCH_DEVICE, kind)

    @torch.inference_mode()
    def rank(rows: np.ndarray) -> list[Any]:
        logits = torch.from_numpy(rows).to(TORCH_DEVICE, kind) @ weights.T
        scores, ids = logits.softmax(1, torch.float32).topk(K)
        return list(zip(ids.tolist(), scores.tolist(), strict=True))

    return f"PyTorch on {TORCH_DEVICE}, flat", rank, lambda answer: str(answer[0][0])


def tree_runners(model: TrainedModel, work: Path, devices: Sequence[str]) -> tuple[Ranker, list[Runner]]:
    beam, flat = (
        exported(model, work / name, "fp16", most) for name, most in (("beam", 0), ("flat", 1 << 30))
    )
    runners = [ours("CPU, compiled search, int8", exported(model, work / "int8", "int8"), threads=1)]
    for device in devices:
        runners.append(ours(f"{device}, flat", flat, device=device))
        runners.append(ours(f"{device}, tree, beam", beam, device=device))
        runners.append(ours(f"{device}, tree, ε search", beam, device=device, engine="graph"))
    return Ranker.load(flat, engine="flat"), [*runners, flat_in_pytorch(model)]


def text_runners(model: TrainedModel, work: Path, devices: Sequence[str]) -> tuple[Ranker, list[Runner]]:
    half, pytorch = exported(model, work / "fp16", "fp16"), PyTorchModel(work / "model", TORCH_DEVICE)
    runners = [ours("CPU, int8", exported(model, work / "int8", "int8"), threads=1)]
    runners += [ours(device, half, device=device) for device in devices]

    def rank(texts: Sequence[str]) -> Sequence[Any]:
        with torch.autocast("cuda", torch.float16, enabled=TORCH_DEVICE == "cuda"):
            return pytorch.rank_many(texts, K)

    return Ranker.load(work / "model"), [
        *runners,
        (f"PyTorch on {TORCH_DEVICE}", rank, lambda own: own[0][0]),
    ]


def measured(
    case: str, reference: Ranker, runners: list[Runner], inputs: Any, sizes: Sequence[int]
) -> Iterator[dict[str, str]]:
    """The first runner is the CPU's, and the others' speed is given against it."""
    expected = [ranking.labels[0] for ranking in reference.rank_many(inputs[:CHECKED_ROWS])]
    agreement, timers = {}, {}
    for title, rank, first_label in runners:
        agreement[title] = np.mean(np.array(list(map(first_label, rank(inputs[:CHECKED_ROWS])))) == expected)
        if agreement[title] < MIN_AGREEMENT:
            raise SystemExit(
                f"{case}: {title} gives the CPU's first label on {agreement[title]:.0%} of the rows"
            )
        for size in sizes:
            batches = batches_of(inputs, size)
            calls = int(TURN_S / min(timed_calls(rank, [batches[0]] * 2))) or 1
            timers[title, size] = partial(timed_calls, rank, batches[:calls])
    times = in_turns(timers)
    for title, own in agreement.items():
        row = {"Model": case, "Ranked by": title, "Same first label, %": percent(own)}
        for size in sizes:
            cpu, seconds = times[runners[0][0], size], times[title, size]
            row[f"µs a row, batch {size}"] = microseconds(mean_time(seconds) / size)
            row[f"Against the CPU, {size}"] = "" if seconds is cpu else speed_ratio(cpu, seconds)
        yield row


def usable_devices() -> list[str]:
    found, causes = [], []
    for device in PROVIDERS:
        try:
            found.append(Hardware(1, device).device)
        except SetupError as error:
            causes.append(str(error))
    if not found:
        raise SystemExit("\n".join(causes))
    return found


def card() -> str:
    if os.environ.get(SOFTWARE_ADAPTER) == "1":
        return "Possibly a software adapter, whose times mean nothing"
    if TORCH_DEVICE == "cuda":
        return torch.cuda.get_device_name()
    listed = subprocess.getoutput("nvidia-smi -L 2>/dev/null || lspci 2>/dev/null | grep -E 'VGA|3D'")
    return listed.partition("\n")[0].partition(" (UUID")[0] or "Unknown"


def main(
    device: Annotated[list[str] | None, typer.Option(help="By default, all that are there.")] = None,
    small: Annotated[bool, typer.Option(help="Try it out at a small size, and write no table.")] = False,
) -> None:
    devices, rows = [Hardware(1, name).device for name in device or usable_devices()], list[dict[str, str]]()
    counts, sizes, layers = ((2_000,), (1, 8), 1) if small else (LABELS, SIZES, MINILM["num_hidden_layers"])
    for labels in (*counts, None):
        with tempfile.TemporaryDirectory() as name, silenced(True):
            work, count = Path(name), max(CHECKED_ROWS, 4 * sizes[-1])
            inputs: Any
            if labels:
                model, inputs = vector_tree(labels, count, work / "small")
                rows += measured(f"{labels:,} labels", *tree_runners(model, work, devices), inputs, sizes)
            else:
                model, inputs = text_model(count, work, layers)
                rows += measured("MiniLM's shape", *text_runners(model, work, devices), inputs, sizes)
    facts = {
        "GPU": card(),
        "Providers": f"{', '.join(devices)}, in ONNX Runtime {onnxruntime.__version__}",
        "CPU": f"{platform.machine()}, one thread of {usable_cpus()}",
        "PyTorch": torch.__version__,
    }
    writes = not small and os.environ.get(SOFTWARE_ADAPTER) != "1"
    publish_table("gpu-machine", [{"Part": part, "As measured": own} for part, own in facts.items()], writes)
    publish_table("gpu", rows, writes)


if __name__ == "__main__":
    typer.run(main)
