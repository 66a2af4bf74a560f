"""Accuracy per millisecond of frozen image encoders: python -m benchmarks.suites.training.image_encoders DATA

A linear probe is cross-validated on a sample of the training rows, so the test rows choose nothing.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness.models import sample, trained
from benchmarks.harness.publishing import percent, publish_table
from shortlist import Ranker
from shortlist_core.data.examples import Examples
from shortlist_core.evaluation.outcomes import score_rankings
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers import create_encoder

DATA_SET, ROWS_PER_LABEL = "cifar100_subset", 10
CANDIDATES = [
    ("timm/resnet18.a1_in1k", 112),
    ("timm/resnet18.a1_in1k", 224),
    ("timm/resnet50.a1_in1k", 128),
    ("google/vit-base-patch16-224", 96),
    ("facebook/dinov2-small", 84),
    ("facebook/dinov2-small", 112),
    ("facebook/dinov2-small", 154),
    ("facebook/dinov2-small", 224),
]


def measure(examples: Examples, name: str, size: int) -> dict[str, object]:
    encoder = create_encoder(plan_for(examples, TrainConfig(encoder=name, image_size=size)), examples)
    started = time.process_time()
    features = encoder.embed([encoder.prepare(image) for image in examples.inputs])
    seconds = time.process_time() - started
    _, labels = np.unique(examples.labels, return_inverse=True)
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200))
    scores = cross_val_predict(probe, features.numpy(), labels, cv=StratifiedKFold(5), method="predict_proba")
    ahead = (scores > scores[np.arange(len(labels)), labels, None]).sum(1)
    return {
        "Encoder": f"`{name}`",
        "Pixels": size,
        "Top-1": percent(np.mean(ahead < 1)),
        "Top-5": percent(np.mean(ahead < 5)),
        "ms per image": f"{1000 * seconds / len(labels):.0f}",
    }


def main(data: Path) -> None:
    torch.set_num_threads(1)
    examples = sample(data, DATA_SET, split="train")
    by_label = [np.flatnonzero(np.array(examples.labels) == label) for label in sorted(set(examples.labels))]
    examples = examples.take([row for rows in by_label for row in rows[:ROWS_PER_LABEL]])
    publish_table("image-encoders", [measure(examples, name, size) for name, size in CANDIDATES])
    ranker, test = Ranker.load(trained(data, DATA_SET)[0], threads=1), sample(data, DATA_SET)
    figures = score_rankings(ranker, test.inputs, test.labels)
    row = {"Top-1 %": percent(figures["top1"]), "Top-5 %": percent(figures["top5"])}
    publish_table("image-default", [row | {"ECE": f"{figures['ece']:.3f}"}])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
