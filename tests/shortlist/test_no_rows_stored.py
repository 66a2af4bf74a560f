"""A model can be handed to someone who may not read the rows that it learned."""

import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy

import shortlist
from shortlist import Ranker
from shortlist_core.format.schema import FAMILIARITY_WEIGHTS, MEMORY
from shortlist_core.inputs import KINDS
from tests.model_fixtures import held_out_inputs, with_its_rows
from tests.target_fixtures import QUICK


def content_of(folder):
    return b"\0".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def traces(model, value):
    """An input as it travels, and its ids in each width."""
    yield KINDS[model.input].encode(value)
    for feed in model.encoder.preprocessor.collate([model.encoder.prepare(value)]).values():
        if feed.dtype.kind == "i" and len(np.unique(ids := feed[0][feed[0] > 0])) >= 6:
            yield from (ids.astype(kind).tobytes() for kind in ("<i4", "<i8"))


@pytest.mark.parametrize(
    "source", ["text_model", "cascade_model", "record_model", "history_model", "vector_model", "image_model"]
)
def test_no_held_out_row_is_in_the_folder(source, request):
    model = with_its_rows(folder := request.getfixturevalue(source))
    content, names = content_of(folder), json.dumps(model.catalog.names).encode().lower()
    rows = [*model.holdout.inputs[:8], *held_out_inputs(folder)[-8:]]
    sought = [own for row in rows for own in traces(model, row) if len(own) > 12 and own.lower() not in names]
    assert sought and not [own for own in sought if own in content]


def test_no_row_is_in_a_pickle_or_after_an_update(pairs, tmp_path):
    texts, labels = zip(
        *[(f"{text} ref {at:05}", label) for at, (text, label) in enumerate(pairs)], strict=True
    )
    estimator = shortlist.ShortlistClassifier(encoder="ngram", m=1, threads=1).fit(texts[::2], labels[::2])
    estimator.save(folder := tmp_path / "model")
    shortlist.update(folder, texts[1::2], labels[1::2], quiet=True)
    assert b" ref 00" not in pickle.dumps(estimator) + content_of(folder)


def test_no_statistic_is_of_a_single_vector(tmp_path):
    generator, labels = np.random.default_rng(0), [*"ab" * 30, "lone"]
    values = generator.normal(size=(len(labels), 16)).astype(np.float32)
    folder = shortlist.train(values, labels, out=tmp_path / "model", valid_fraction=0.3, **QUICK).folder
    known = safetensors.numpy.load_file(folder / FAMILIARITY_WEIGHTS)
    prototypes = known["prototypes"] * known["spread"] + known["mean"]
    assert np.linalg.norm(prototypes[:, None] - values, axis=2).min() > 1
    assert Ranker.load(folder).labels.index("lone") not in np.load(folder / MEMORY)["mean_ids"]


@pytest.mark.parametrize("source", ["text_model", "tree_model"])
def test_later_exports_need_no_rows(source, request, pairs, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(source), tmp_path / "model")
    texts = [text for text, _ in pairs[::20]]
    expected = Ranker.load(folder).rank_many(texts, coverage=0.5)
    for precision in ("fp16", "int8"):
        assert shortlist.export(folder, precision=precision, quiet=True).validation["top1"] > 0.3
    assert Ranker.load(folder).rank_many(texts, coverage=0.5) == expected
