"""Reads what a sentence-transformers model does around its transformer, and refuses what it cannot repeat."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

import safetensors.torch
import torch
from torch import Tensor

from shortlist_core.errors import ModelError
from shortlist_core.format.schema import Layer
from shortlist_core.system.progress import warn
from shortlist_trainer.towers.pretrained.hub import Source

ACTIVATIONS = ("Identity", "Tanh", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid")
"""Classes of torch.nn."""

_ANY: Any = object()
_ON_THE_POOLED = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_SETTINGS = {
    "model": {
        "model_type": "SentenceTransformer",
        **dict.fromkeys(("prompts", "default_prompt_name", "truncate_dim"), _ANY),
        **dict.fromkeys(("__version__", "requirements", "similarity_fn_name"), _ANY),
    },
    "Transformer": {
        "transformer_task": "feature-extraction",
        "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        "module_output_name": "token_embeddings",
        **dict.fromkeys(("max_seq_length", "do_lower_case", "unpad_inputs"), _ANY),
    },
    "Pooling": {
        **dict.fromkeys(("embedding_dimension", "word_embedding_dimension", "include_prompt"), _ANY),
        **dict.fromkeys(("pooling_mode", "pooling_mode_cls_token", "pooling_mode_lasttoken"), _ANY),
        **{f"pooling_mode_{mode}_tokens": _ANY for mode in ("max", "mean", "mean_sqrt_len", "weightedmean")},
    },
    "Dense": _ON_THE_POOLED
    | dict.fromkeys(("in_features", "out_features", "bias", "activation_function"), _ANY),
    "Normalize": _ON_THE_POOLED,
}
"""The value that each setting must have. One that is not here must be empty or off."""
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
"""Early models name the Transformer module's settings after their architecture."""
_E5 = re.compile(r"(^|[-_])e5([-_]|$)", re.IGNORECASE)


@dataclass
class Modules:
    """The defaults describe a plain transformers model."""

    stated: bool = False
    folder: str = ""
    """The transformer's."""
    max_tokens: int | None = None
    lowercase: bool = False
    prompt: str | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    pooling: dict[str, Any] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    weights: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """The dense layers' weights, by their place in `layers`."""


def read_modules(source: Source) -> Modules:
    listed = source.json("modules.json")
    if (source.json("config.json") or {}).get("model_type") == "model2vec":
        refuse(source, "is a model2vec table of static embeddings")
    if listed is None:
        return Modules()
    kinds, folders = [_kind(source, module["type"]) for module in listed], [m["path"] for m in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        refuse(source, f"has its modules in the order [{', '.join(kinds)}]")
    model = _settings(source, "model", "config_sentence_transformers.json")
    files = (PurePosixPath(folders[0], f"sentence_{family}_config.json") for family in _FAMILIES)
    transformer = next(filter(None, (_settings(source, "Transformer", str(file)) for file in files)), {})
    prompts, default = model.get("prompts") or {}, model.get("default_prompt_name")
    if default is not None and default not in prompts:
        raise ModelError(f"the encoder {source.name!r} has no prompt by its default_prompt_name {default!r}")
    modules = Modules(
        stated=True,
        folder=folders[0],
        max_tokens=transformer.get("max_seq_length"),
        lowercase=bool(transformer.get("do_lower_case")),
        prompt=prompts.get(default) or None,
        prompts={name: text for name, text in prompts.items() if text and default is None},
    )
    for kind, folder in zip(kinds[1:], folders[1:], strict=True):
        file = str(PurePosixPath(folder, "config.json"))
        if not (settings := _settings(source, kind, file)) and kind != "Normalize":
            raise ModelError(f"the encoder {source.name!r} lacks {file}, the settings of its {kind} module")
        if kind == "Pooling":
            modules.pooling = settings
        elif kind == "Dense":
            modules.weights[len(modules.layers)] = _dense_weights(source, folder)
            modules.layers.append(_dense(source, settings))
        else:
            modules.layers.append(Layer("normalize"))
    if (width := model.get("truncate_dim")) is not None:
        if not isinstance(width, int) or width < 1:
            refuse(source, f"sets truncate_dim to {width!r}")
        modules.layers.append(Layer("truncate", width))
    return modules


def expects_e5_prompt(name: str) -> bool:
    """E5's files do not state its prompt, so only the name tells. Its instruction models take others."""
    path = Path(name).absolute()
    model_name = (
        path.parents[1].name if path.parent.name == "snapshots" else path.name
    )  # in the hub client's cache
    return bool(_E5.search(model_name)) and "instruct" not in model_name.lower()


def warn_of_unused_prompts(name: str, modules: Modules, texts: Sequence[Any]) -> None:
    """sentence-transformers adds no prompt but the default, and which other one suits is the user's call."""
    starts = tuple(modules.prompts.values())
    if starts and not modules.prompt and not any(str(text).startswith(starts) for text in texts[:1]):
        listed = ", ".join(f"{key} = {text!r:.60}" for key, text in modules.prompts.items())
        warn(
            f"the encoder {name!r} has prompts but no default among them ({listed}), so none is added. To "
            "use one, start every text with it, in training and in ranking, or set default_prompt_name in "
            "config_sentence_transformers.json, in a copy of the encoder's folder"
        )


def refuse(source: Source, finding: str) -> NoReturn:
    raise ModelError(
        f"the encoder {source.name!r} {finding}, which Shortlist does not support. Of sentence-transformers, "
        "it runs a Transformer, then a Pooling, then any Dense and Normalize modules"
    )


def _kind(source: Source, class_path: str) -> str:
    """A class of the same name from another package is the repository's own code."""
    kind = class_path.rpartition(".")[2]
    if kind == "StaticEmbedding":
        refuse(source, "is a table of static embeddings (StaticEmbedding, as in model2vec)")
    if not class_path.startswith("sentence_transformers.") or kind not in _SETTINGS:
        refuse(source, f"has the module {class_path}")
    return kind


def _settings(source: Source, kind: str, file: str) -> dict[str, Any]:
    settings = source.json(file) or {}
    for key, value in settings.items():
        if value and _SETTINGS[kind].get(key) not in (_ANY, value):
            refuse(source, f"sets {key} to {value!r:.200} in {file}")
    return settings


def _dense(source: Source, settings: dict[str, Any]) -> Layer:
    class_path = settings.get("activation_function", "torch.nn.Tanh")
    activation = class_path.rpartition(".")[2]
    if not class_path.startswith("torch.nn.") or activation not in ACTIVATIONS:
        refuse(source, f"has a Dense module with the activation {class_path}")
    return Layer("dense", settings["out_features"], bool(settings.get("bias", True)), activation)


def _dense_weights(source: Source, folder: str) -> dict[str, Tensor]:
    path = source.weights(folder)
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)
