"""Writes the arrays of the compiled engine, for the models that it makes faster."""

from pathlib import Path

import numpy as np

from shortlist_core.format.compiled import GATE, Layer, Lexicon, NgramBag, save_arrays, symmetric_int8
from shortlist_core.format.schema import LABEL_VECTORS, RECENCY
from shortlist_export.precision.int8 import MIN_TABLE_SIZE
from shortlist_trainer.heads import Head, TreeHead
from shortlist_trainer.heads.trunks import LENGTH, JoinedTrunk, KernelTrunk
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.plan import MAX_FLAT_LABELS


def bag_of(model: TrainedModel, int8: bool) -> NgramBag | None:
    """The compiled form of a first tower that adds up embeddings."""
    tower, trunk = model.encoder.towers[0], getattr(model.head.trunk, "first", model.head.trunk)
    if not tower.learns:
        return None
    table = tower.get_parameter("table.weight").detach().numpy()
    scales = np.ones(len(table), np.float32)
    if int8 and table.size >= MIN_TABLE_SIZE:
        table, scales = symmetric_int8(table, axis=1)
    return NgramBag(
        table, scales.ravel(), trunk.mean.numpy(), trunk.spread.numpy(), np.array([LENGTH], np.float32)
    )


def embeds_compiled(model: TrainedModel) -> bool:
    """With many labels, the graph's one product for a batch of texts is faster. Histories come singly."""
    head, trunk = model.head, model.head.trunk
    if isinstance(trunk, JoinedTrunk):
        return bool(trunk.rule)
    suits = head.searches or head.label_count <= MAX_FLAT_LABELS or model.input == "history"
    return suits and model.tower.learns and not isinstance(trunk, KernelTrunk)


def write_encoder_arrays(model: TrainedModel, bag: NgramBag, folder: Path) -> list[str]:
    """Returns the names of the files that it wrote. A bag without a table shares the graph's."""
    names, known, trunk = save_arrays(bag, folder), model.familiarity, model.head.trunk
    if known.counts is not None:
        names += save_arrays(
            Lexicon(known.counts, np.ones((2, 1), np.float32) if known.steps is None else known.steps), folder
        )
    if isinstance(trunk, JoinedTrunk):
        weights, biases = (part.detach().numpy() for part in trunk.gate.parameters())
        names += save_arrays(Layer.pack(weights, biases, int8=False), folder, GATE)
    if (recency := getattr(model.tower, "recency", None)) is not None:
        np.save(folder / RECENCY, recency[None].numpy())
        names.append(RECENCY)
    return names


def write_head_arrays(head: Head, compiled: bool, int8: bool, folder: Path) -> list[str]:
    """A tree always has compiled code. Of a flat head that is not `compiled`, only directions are kept."""
    if isinstance(head, TreeHead):
        return save_arrays(head.search_tree(int8), folder)
    weights, biases = (part.detach().numpy() for part in head.output.parameters())
    if compiled:
        return save_arrays(Layer.pack(weights, biases, int8 and head.label_count > MAX_FLAT_LABELS), folder)
    np.save(folder / LABEL_VECTORS, symmetric_int8(weights, axis=1)[0])
    return [LABEL_VECTORS]
