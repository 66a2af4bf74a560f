"""What tells one run, or one encoder, from another: for checkpoints and the cache of embeddings."""

import json
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from typing import Any

import torch

from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.format.atomic import temporary_folder
from shortlist_core.inputs import KINDS
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers.base import Encoder
from shortlist_trainer.trees.building import Taxonomy

_NOT_BY_VALUE = {"threads", "device", "encoder", "taxonomy", "encoding", "loss"}
"""A run may go on with other hardware. The others count by their content, not by their path."""


def fingerprint(config: TrainConfig, encoder: Encoder, taxonomy: Taxonomy | None, *parts: Examples) -> bytes:
    """Equal for runs with the same data, encoder and settings. The inputs of `parts` must be valid."""
    settings = {name: value for name, value in vars(config).items() if name not in _NOT_BY_VALUE}
    digest = sha256(encoder_print(encoder))
    add = partial(_add, digest)
    add(_json(version("shortlist"), settings, config.objective.name, taxonomy))
    for part in parts:
        catalog = part.catalog
        add(
            _json(part.labels, catalog.names, catalog.texts, catalog.stored()), part.targets.weights.tobytes()
        )
        if isinstance(inputs := part.inputs, Histories):
            add(
                _json(inputs.catalog.names),
                *(array.tobytes() for array in (inputs.items, inputs.starts, inputs.ends)),
            )
        else:
            for value in inputs:
                add(KINDS[part.kind].content(value))
    return digest.digest()[:12]


def encoder_print(encoder: Encoder) -> bytes:
    digest = sha256()
    for tower in encoder.towers:
        with temporary_folder() as folder:
            tower.preprocessor.save(folder)
            _add(digest, *(path.read_bytes() for path in sorted(folder.iterdir())))
        _add(digest, _json(vars(tower.settings) | {"name": "", "revision": ""}, tower.preprocessor.settings))
    for weight in encoder.state_dict().values():
        _add(digest, weight.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _add(digest: Any, *contents: Any) -> None:
    for content in contents:
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)


def _json(*values: object) -> bytes:
    return json.dumps(values, sort_keys=True, default=str).encode()
