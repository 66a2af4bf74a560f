"""Encoders turn preprocessed inputs into feature vectors."""

from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from shortlist_core.data.examples import Examples
from shortlist_core.errors import InputError
from shortlist_core.inputs import KINDS
from shortlist_core.system.progress import note, warn
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers.base import Encoder, Tower
from shortlist_trainer.towers.defaults import default_encoder, default_image_size

# By name, because importing transformers takes seconds.
_TOWERS = {
    "history": "bags.history:HistoryTower",
    "ngram": "bags.ngram:NgramTower",
    "none": "base:IdentityTower",
    "timm": "pretrained.timm_vision:TimmTower",
    "transformer": "pretrained.transformer:TransformerTower",
    "vision": "pretrained.transformers_vision:TransformersVisionTower",
}


def tower_class(kind: str) -> type[Tower]:
    return resolve_name(f"{__name__}.{_TOWERS[kind]}")


def create_encoder(config: TrainConfig, examples: Examples) -> Encoder:
    """The encoder that `config` names, or else the one that suits the examples."""
    name = config.encoder or default_encoder(examples, config.finetune, config.cascade)
    if examples.kind == "image" and not (config.encoder or config.image_size):
        config = replace(config, image_size=default_image_size(examples))
    names = _joined_names(name, examples)
    if config.cascade and names == ["ngram"]:
        raise InputError("a cascade passes from n-grams to a pretrained model; give --encoder ngram+NAME")
    names = ["ngram", names[-1]] if config.cascade else names
    towers = [tower_class(_kind(own, examples)) for own in names]
    if config.finetune and (first := towers[0]).not_pretrained:
        remedy = ", or name a pretrained --encoder" * (first.learns and examples.kind == "text")
        remedy += ", or give only text columns" * (examples.kind == "record")
        raise InputError(
            f"there is nothing to fine-tune, since the encoder {names[0]} {first.not_pretrained}; "
            f"leave out {'--preset' if config.preset else '--finetune'}{remedy}"
        )
    if towers[-1].not_pretrained and config.device not in (None, "cpu"):
        warn(f"the device {config.device} is not used, since the encoder {name} trains on the CPU")
    seed_stage(config.seed, 6)  # for the weights that do not come pretrained
    return Encoder(*(tower.create(own, examples, config) for tower, own in zip(towers, names, strict=True)))


def _joined_names(name: str, examples: Examples) -> list[str]:
    """`ngram+NAME` as two towers. A transformer reads only a record's texts, so ngram joins it."""
    names = [name]
    if not Path(name).exists() and "ngram" in (parts := name.split("+")) and len(parts) > 1:
        names = ["ngram", "+".join(parts[1:] if parts[0] == "ngram" else parts[:-1])]
        if {"ngram", "none", ""} & set(names[1].split("+")):
            raise InputError(f"the encoder {name!r} is not of the form ngram+NAME, with one pretrained NAME")
    types = {field["type"] for field in examples.fields}
    if types and names[-1] not in ("ngram", "none"):
        if "text" not in types:
            raise InputError(f"the encoder {names[-1]!r} reads text, but the records have no text field")
        if len(names) == 1 and len(types) > 1:
            note(f"Encoder: ngram+{name}, because {name} reads only the text fields")
            return ["ngram", name]
    return names


def _kind(name: str, examples: Examples) -> str:
    if KINDS[examples.kind].vectorizer(examples.inputs):
        if name == "none":
            return name
    elif examples.kind == "history":
        if name == "history":
            return name
    elif examples.kind in ("text", "record") and name != "none":
        return name if name == "ngram" else "transformer"
    elif name not in ("ngram", "none"):
        from shortlist_trainer.towers.pretrained.hub import is_timm_model

        return "timm" if is_timm_model(name) else "vision"
    raise InputError(
        f"the encoder {name!r} cannot read the {examples.kind} inputs of {examples.source}; vectors take "
        "--encoder none, text and records ngram or a pretrained model, images a pretrained model, and "
        "histories no --encoder"
    )
