"""What the pipeline, the exporter and `update` ask of every tower."""

import numpy as np
import pytest
import torch
import transformers

from shortlist_core.data.columns import Columns
from shortlist_core.data.examples import read_examples
from shortlist_trainer.pipeline import planned
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers import TOWERS, create_encoder
from tests.target_fixtures import event_rows
from tests.trainer.towers.pretrained.test_image_encoders import SMALL_VIT
from tests.trainer.word_order import sentences


def case(kind, request):
    """The name of an encoder with such a tower, and examples for it."""
    texts, labels = sentences(40, 0)
    if kind == "history":
        return None, read_examples(event_rows(40, 0), None, Columns(None, "item", user="user", time="day"))
    if kind == "none":
        return kind, read_examples(list(np.random.default_rng(0).normal(size=(40, 9))), labels)
    if kind in ("ngram", "transformer"):
        name = kind if kind == "ngram" else request.getfixturevalue("small_bert")
        return str(name), read_examples(texts, labels)
    name = request.getfixturevalue("small_swin" if kind == "timm" else "tmp_path")
    if kind == "vision":
        transformers.ViTModel(transformers.ViTConfig(**SMALL_VIT)).save_pretrained(name)
        transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(name)
    images = [content for content, _ in request.getfixturevalue("image_pairs")[:40]]
    return str(name), read_examples(images, labels)


@pytest.mark.parametrize("kind", TOWERS)
def test_a_tower_does_what_its_plan_says_and_embeds_each_row_alone(kind, request):
    name, examples = case(kind, request)
    examples, plan = planned(examples, None, TrainConfig(encoder=name, epochs=1))
    (tower,), (of_tower,) = create_encoder(plan, examples).towers, plan.towers
    rows = list(map(tower.preprocessor.prepare, examples.inputs))
    learned = tower.learn(rows, examples, plan.options)

    assert tower.settings.kind == kind and tower.pretrained == of_tower.pretrained
    assert not (tower.pretrained and tower.learns)
    assert tower.learns == (tower.lexicon(examples) is not None)
    assert learned.head is not None or not of_tower.trains_head

    features = tower.embed(rows)
    assert (
        features.shape == (len(rows), tower.dimension) and features.isfinite().all() and features.std(0).any()
    )
    assert tower.embed([]).shape == (0, tower.dimension)
    with torch.no_grad():
        alone = torch.cat([tower(*tower.tensors([row]).values()) for row in rows[:8]])
    torch.testing.assert_close(alone, features[:8], atol=1e-4, rtol=1e-3)

    tower.extend(examples.inputs[:8])  # which may round a table to fp16, as it is stored
    torch.testing.assert_close(
        tower.embed(list(map(tower.preprocessor.prepare, examples.inputs))), features, atol=1e-3, rtol=0
    )
