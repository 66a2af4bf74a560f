"""Models of real shapes with seeded weights, which need no data set and no network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.functional import normalize

import shortlist
from shortlist_core.data.catalog import Catalog
from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.heads import FlatHead, TreeHead
from shortlist_trainer.heads.shape import Tree
from shortlist_trainer.model import Holdout, TrainedModel

WIDTH, GROUP = 128, 100
EPSILON = 1e-3
WORDS, TEXT_LABELS = 30_517, 77
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
QUICK = {"m": 1, "epochs": 2, "quiet": True}


def vector_tree(labels: int, rows: int, folder: Path) -> tuple[TrainedModel, np.ndarray]:
    """A rescoring tree over clusters of 100 labels, and `rows` queries that each lie near one label."""
    torch.manual_seed(0)
    groups = torch.arange(labels) // GROUP
    centres = normalize(torch.randn(int(groups[-1]) + 1, WIDTH))
    weights = normalize(centres[groups] + normalize(torch.randn(labels, WIDTH)))
    truth = torch.randint(labels, (rows,))
    queries = normalize(weights[truth] + normalize(torch.randn(rows, WIDTH))).numpy()
    shape = Tree([np.array([len(centres)]), groups.bincount().numpy()]), np.arange(labels)
    with torch.no_grad():
        head = TreeHead.over(FlatHead.given(weights, torch.zeros(labels)), *shape, routing_width=0).eval()
    head.rescore, head.epsilon = True, EPSILON
    # A small real model gives all that stands around the head.
    shortlist.train(queries, [str(row % 2) for row in range(rows)], out=folder, precision="fp32", **QUICK)  # type: ignore[arg-type]
    small = TrainedModel.load(folder)
    held = Holdout(list(queries[:64]), LabelSets.one_each(truth[:64].numpy()))
    catalog = Catalog(tuple(map(str, range(labels))))
    return replace(small, head=head, catalog=catalog, counts=None, holdout=held), queries


def text_model(rows: int, folder: Path, layers: int) -> tuple[TrainedModel, Sequence[str]]:
    """An encoder of MiniLM's shape under a flat head, and `rows` texts of 14 words."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(WORDS))]
    config = transformers.BertConfig(vocab_size=len(words), **MINILM | {"num_hidden_layers": layers})
    transformers.BertModel(config).save_pretrained(encoder := folder / "encoder")
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(encoder)
    generator, labels = np.random.default_rng(0), np.arange(max(rows, 8 * TEXT_LABELS)) % TEXT_LABELS
    texts = [" ".join(f"w{4 * label + own}" for own in generator.integers(4, size=14)) for label in labels]
    settings = {"encoder": str(encoder), "max_tokens": 16, "label_names": False, "precision": "fp32"}
    shortlist.train(texts, list(map(str, labels)), out=folder / "model", **QUICK | settings)  # type: ignore[arg-type]
    return TrainedModel.load(folder / "model"), texts[:rows]
