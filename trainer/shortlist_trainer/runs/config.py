"""The options of a training run, each checked by itself. The plan checks them together."""

import os
from dataclasses import dataclass
from numbers import Real

from shortlist_core.errors import InputError
from shortlist_core.limits import MAX_K
from shortlist_core.request.checks import whole_number
from shortlist_core.request.options import DEFAULT_K, device_name
from shortlist_trainer.heads.losses import LOSSES, Loss

_WHOLE_NUMBERS = {
    "k": (1, MAX_K),
    "m": (1, 100),
    "epochs": (1, 10_000),
    "batch_size": (1, 1 << 20),
    "max_tokens": (4, 1 << 20),
    "image_size": (16, 4_096),
    "arity": (2, 65_536),
    "seed": (0, 2**32 - 1),
    "threads": (1, 1024),
}
_CHOICES = {
    "tree": (None, "clusters", "code"),
    "rescore": (None, True, False),
    "finetune": (True, False),
    "cascade": (True, False),
    "label_names": (None, True, False),
    "preset": (None, "paper"),
    "split": (None, "input", "row"),
}


@dataclass(frozen=True)
class TrainConfig:
    """None means that the value follows from the data. docs/training.md explains each one."""

    encoder: str | None = None
    loss: str | Loss | None = None
    k: int = DEFAULT_K
    m: int | None = None
    alpha: float = 0.8
    valid_fraction: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_tokens: int | None = None
    image_size: int | None = None
    head: str = "auto"
    tree: str | None = None
    arity: int | None = None
    taxonomy: str | os.PathLike[str] | None = None
    split: str | None = None
    encoding: str | None = None
    """The encoding of the taxonomy's file."""
    rescore: bool | None = None
    finetune: bool = False
    preset: str | None = None
    device: str | None = None
    seed: int = 0
    threads: int | None = None
    cascade: bool = False
    label_names: bool | None = None

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _WHOLE_NUMBERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, lowest, highest))
        for name, top in (("alpha", 1), ("valid_fraction", 0.5), ("learning_rate", 10)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) <= top):
                raise InputError(f"{name} must be above 0 and at most {top}, not {value!r}")
        if not isinstance(self.loss, Loss) and self.loss not in (None, *LOSSES):
            raise InputError(f"unknown loss {self.loss!r}; choose from {', '.join(LOSSES)}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                listed = ", ".join(str(choice) for choice in choices if choice is not None)
                raise InputError(f"unknown {name} {value!r}; choose from {listed}")
        if self.preset:
            object.__setattr__(self, "finetune", True)
        if self.device == "webgpu":
            raise InputError(
                "the device webgpu only ranks, since PyTorch cannot train on it; choose cpu or cuda"
            )
        if self.device is not None:
            object.__setattr__(self, "device", device_name(self.device, ("cpu", "cuda")))

    @property
    def objective(self) -> Loss:
        return self.loss if isinstance(self.loss, Loss) else LOSSES[self.loss or "tklr"]
