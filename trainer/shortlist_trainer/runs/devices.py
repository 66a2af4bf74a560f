"""Where an encoder runs: on which device, in which number format, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from shortlist_core.errors import InputError, SetupError
from shortlist_core.system.cpus import usable_cpus

CPU = torch.device("cpu")


def chosen_device(name: str | None, local_rank: int = 0, local_count: int = 1) -> torch.device:
    """The device of process `local_rank` among the `local_count` that share this machine."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name is None and not gpus):
        return CPU
    if not gpus:
        cause = "finds no usable NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
        raise SetupError(f"the device is {name}, but PyTorch {torch.__version__} {cause}; use --device cpu")
    number = (name or "").partition(":")[2]
    if number and local_count > 1:
        raise InputError(f"{local_count} processes cannot share {name}; with --device cuda each gets its own")
    if local_count > gpus:
        raise SetupError(f"{local_count} processes need a GPU each, but this machine has {gpus}")
    if number and int(number) >= gpus:
        raise SetupError(f"the device is {name}, but this machine's last GPU is cuda:{gpus - 1}")
    return torch.device("cuda", int(number or local_rank))


def amp_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit format for mixed precision, or None where it would only be emulated, and slower."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def fastest_precision(device: torch.device) -> torch.autocast:
    """The autocast for a frozen encoder. Not fp16, in which some overflow."""
    return torch.autocast(device.type, torch.bfloat16, enabled=amp_dtype(device) == torch.bfloat16)


@contextmanager
def placed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Keep `module` on `device` for the block. Saving and export expect it on the CPU."""
    try:
        module.to(device)
        yield
    except torch.OutOfMemoryError as error:
        raise SetupError(
            f"{device} is out of memory; lower --batch-size, --max-tokens or --image-size, "
            "or use --device cpu"
        ) from error
    finally:
        module.to(CPU)


@contextmanager
def torch_settings(threads: int | None, processes: int = 1, device: torch.device = CPU) -> Iterator[None]:
    """Size torch's thread pool, and leave the caller's settings and random state as they were."""
    before, flushed = torch.get_num_threads(), not (torch.tensor(1e-30) * 1e-10).item()
    torch.set_flush_denormal(True)  # tiny probabilities and Adam's moments would take the CPU's slow path
    torch.set_num_threads(threads or max(1, usable_cpus() // processes))
    try:
        with torch.random.fork_rng(devices=[] if device == CPU else [device]):
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(flushed)
