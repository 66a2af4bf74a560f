"""The frozen encoders' features for a data set, computed once and kept."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness.models import WORK, code_print, sample
from shortlist_core.data.examples import Examples, read_examples
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.plan import IMAGE_ENCODER, TEXT_ENCODER
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.embedding import Prepared

ENCODERS = {
    "text": TrainConfig(TEXT_ENCODER, max_tokens=128),
    "image": TrainConfig(IMAGE_ENCODER, image_size=84),
    "vector": TrainConfig("none"),
}
"""By kind of input. They read less than `shortlist train` does by default, so that one core is enough."""
SAMPLED_ROWS = {("20newsgroups", "train"): 2_000, ("20newsgroups", "test"): 1_500}


class Features(NamedTuple):
    name: str
    encoder: str
    kind: str
    label_count: int
    train: Labelled
    test: Labelled


def kept(file: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array in a .npy file, computed if it is not there yet. A killed run leaves no half of one."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := file.with_suffix(".unfinished.npy"), compute())
        unfinished.replace(file)
    return np.load(file)


def features_of(folder: Path, work: Path = WORK, all_rows: bool = False) -> Features:
    """Of FOLDER/train.parquet and FOLDER/test.parquet."""
    counts = {
        split: None if all_rows else SAMPLED_ROWS.get((folder.name, split)) for split in ("train", "test")
    }
    splits = {
        split: sample(folder.parent, folder.name, count, split)
        if count
        else read_examples(folder / f"{split}.parquet")
        for split, count in counts.items()
    }
    train, test = splits.values()
    ids = {label: position for position, label in enumerate(sorted(set(train.labels)))}
    if unknown := set(test.labels) - set(ids):
        raise SystemExit(f"{test.source} has labels that {train.source} lacks, such as {min(unknown)!r}")
    config = ENCODERS[train.kind]
    encoder, short_name = (
        cache(lambda: create_encoder(plan_for(train, config), train)),
        str(config.encoder).rpartition("/")[2],
    )

    def embed(examples: Examples) -> np.ndarray:
        rows = Prepared.of(examples, encoder()).rows
        return encoder().embed(rows, f"Embedding {examples.source}").numpy()

    def labelled(split: str) -> Labelled:
        name = f"{folder.name}_{short_name}_{split}{counts[split] or ''}.npy"
        file = work / "features" / code_print() / name
        features = torch.from_numpy(kept(file, partial(embed, splits[split])))
        return Labelled(features, torch.tensor([ids[label] for label in splits[split].labels]))

    return Features(folder.name, short_name, train.kind, len(ids), *map(labelled, splits))
