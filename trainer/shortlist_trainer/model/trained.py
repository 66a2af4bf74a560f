"""A trained model, and the part of the model folder that stores it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import DataError, InputError, ModelError
from shortlist_core.evaluation.judged_rows import known_inputs
from shortlist_core.format import schema
from shortlist_core.format.compiled import Successors, load_arrays, save_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest
from shortlist_core.inputs import KINDS, load_preprocessors
from shortlist_core.inputs.histories import HistoryPreprocessor
from shortlist_core.rerank.blending import Blender, Source
from shortlist_core.rerank.history import Repeats
from shortlist_core.rerank.sources import has_source, words_for
from shortlist_trainer.confidence.familiarity import Familiarity
from shortlist_trainer.dataset.split import Split
from shortlist_trainer.heads.base import Grown, Head, Labelled
from shortlist_trainer.model.memory import Memory, Rows
from shortlist_trainer.model.successions import Successions
from shortlist_trainer.plan import Plan
from shortlist_trainer.towers import tower_class
from shortlist_trainer.towers.base import Encoder, Tower
from shortlist_trainer.trees.kinds import built_head

_TOWER_WEIGHTS = schema.ENCODER_WEIGHTS, schema.JOINED_WEIGHTS
_ARRAYS = schema.TRAINING_KEYS, schema.LABEL_COUNTS, schema.LABEL_IDS
ROWS_AT_A_TIME = 1 << 14


@dataclass(frozen=True)
class Holdout:
    """Real rows that were held out of training. They are never saved, but formats 1 and 2 hold some."""

    inputs: Sequence[Any]
    truth: LabelSets
    learned: schema.Figures | None = None
    """Once the last pass has learned them: the model's figures on them, which say nothing of new rows."""

    @classmethod
    def load(cls, stored: bytes, kind: str) -> Self:
        content, offsets, labels, label_offsets = schema.HoldoutArrays(**safetensors.numpy.load(stored))
        inputs = [KINDS[kind].decode(content[start:end].tobytes()) for start, end in pairwise(offsets)]
        if label_offsets is None:
            return cls(inputs, LabelSets.one_each(labels))
        return cls(inputs, LabelSets(label_offsets, labels, np.ones(len(inputs), np.float32), True))

    def renumbered(self, ids: np.ndarray) -> Self:
        """A label whose new id is -1 goes, and with it a row that has only that one."""
        truth = self.truth.renumbered(ids)
        if truth.multilabel:
            return replace(self, truth=truth.only(truth.ids >= 0).distinct())
        rows = np.flatnonzero(truth.ids >= 0)
        return replace(self, inputs=[self.inputs[row] for row in rows.tolist()], truth=truth.take(rows))


@dataclass(frozen=True, kw_only=True)
class TrainedHead:
    """All of a model that `update` changes. Labels go by id everywhere but inside the head."""

    input: str
    head: Head
    catalog: Catalog
    holdout: Holdout | None = None
    """The validation rows, on which the first export is checked and measured."""
    calibration: Holdout | None = None
    """More of them, in a model of format 1 or 2."""
    memory: Memory | None = None
    measured: dict[str, Any] = field(default_factory=dict)
    """What an export has measured on those rows, for later ones, which have none."""
    record: schema.TrainingRecord
    training_keys: np.ndarray | None = None
    """`Examples.keys` of the training rows, by which `evaluate` knows them."""
    counts: np.ndarray | None = None
    """The weight of each label's training rows."""
    label_ids: np.ndarray | None = None
    """The ids of the head's labels, unless those are their positions."""
    true_scores: np.ndarray | None = None
    """The calibration rows' scores of their true labels, which `coverage` goes by."""
    has_examples: np.ndarray
    """[ids]: whether a training row has the label. Its own text is none."""
    preprocessing: schema.Preprocessing
    """The first tower's."""
    successions: Successions | None = None
    second_stage: schema.SecondStage | None = None

    @cached_property
    def source(self) -> Source | None:
        """What a second stage could draw on."""
        if not self.successions:
            return words_for(self.input, self.preprocessing.fields, self.catalog)
        histories, arrays = (
            HistoryPreprocessor(self.preprocessing, self.catalog),
            self.successions.arrays(self.catalog, self.has_examples),
        )
        return Repeats(arrays, histories, cast(np.ndarray, self.counts))

    @cached_property
    def blender(self) -> Blender | None:
        if not (self.second_stage and self.source):
            return None
        return Blender(
            self.source, self.second_stage, self.has_examples, self.catalog.active, self.head.multilabel
        )

    def with_stage(self, stage: schema.SecondStage | None, **changes: Any) -> Self:
        """The `changes` must leave the source as it is, which is not built again."""
        model = replace(self, second_stage=stage, **changes)
        vars(model).update({name: built for name, built in vars(self).items() if name == "source"})
        return model

    @property
    def ids(self) -> np.ndarray:
        return np.arange(self.head.label_count) if self.label_ids is None else self.label_ids

    @property
    def positions(self) -> np.ndarray:
        """In the head, by id; -1 for a retired label."""
        positions = np.full(len(self.catalog), -1)
        positions[self.ids] = np.arange(len(self.ids))
        return positions

    def with_ids(self, catalog: Catalog, ids: np.ndarray) -> Self:
        plain = len(ids) == len(catalog) and (ids == np.arange(len(ids))).all()
        return replace(self, catalog=catalog, label_ids=None if plain else ids)

    @property
    def weights_by_id(self) -> Tensor:
        """[ids, width]. Those of a retired label mean nothing."""
        return self.head.output.weight.detach()[self.positions]

    @property
    def typical_weight(self) -> float:
        record = self.record
        mean = record.total_weight / record.rows if record.total_weight and record.rows else 1.0
        return record.typical_weight or mean

    @property
    def evidence(self) -> np.ndarray:
        """[ids]: the weight of each label's rows, where a typical row weighs 1."""
        rows = max(self.record.rows, len(self.ids))
        if self.counts is None:
            return (self.positions >= 0) * rows / len(self.ids)
        return self.counts / self.typical_weight

    def remembering(self, values_of: Callable[[Sequence[Any]], Tensor]) -> Self:
        """A model of format 1 or 2 starts its memory from the rows that it holds, and its weights."""
        if self.memory:
            return self
        held = [part for part in (self.holdout, self.calibration) if part and len(part.truth.ids)]
        known = [Rows(values_of(part.inputs), part.truth) for part in held]
        nothing = Rows(torch.zeros(0, self.head.trunk.width), LabelSets.one_each(np.zeros(0, int)))
        # Few rows of a label make a poor mean, so the first of them also show how far a row lies from one.
        unseen = known.pop(0) if len(known) > 1 else nothing
        return replace(self, memory=Memory.of(known, unseen, self.evidence, self.weights_by_id))

    def save(self, folder: Path) -> None:
        """Write all but the graph and the manifest."""
        (folder / schema.TRAINING_FOLDER).mkdir(exist_ok=True)
        self.catalog.save(folder)
        _save_weights(self.head, self.head.kind, folder / schema.HEAD_WEIGHTS)
        if self.memory:
            self.memory.save(folder / schema.MEMORY)
        if (self.second_stage or self.successions) and self.source:  # the counts serve `evaluate` too
            save_arrays(self.source.arrays, folder)
        np.save(folder / schema.HAS_EXAMPLES, self.has_examples)
        for name, array in zip(_ARRAYS, (self.training_keys, self.counts, self.label_ids), strict=True):
            if array is not None:
                np.save(folder / name, array)
        for path in (folder / schema.TRAINING_FOLDER).iterdir():
            shutil.copymode(folder / schema.LABELS, path)  # safetensors ignores the umask

    @staticmethod
    def read(files: ModelFiles) -> "TrainedHead":
        manifest = files.manifest
        if not (files.folder / schema.TRAINING_FOLDER).is_dir():
            raise ModelError(
                f"{files.folder} has no {schema.TRAINING_FOLDER}/ folder, as a published copy has none"
            )
        _fill(head := built_head(manifest.head), safetensors.torch.load(files.read(schema.HEAD_WEIGHTS)))
        keys, counts, ids = (files.array(name) if name in manifest.files else None for name in _ARRAYS)
        holdout, calibration = (
            Holdout.load(files.read(name), manifest.input) if name in manifest.files else None
            for name in (schema.HOLDOUT, schema.CALIBRATION)
        )
        export = manifest.export
        known = {
            "validation": {export.precision: export.validation},
            "flat_temperature": export.flat_temperature,
        }
        return TrainedHead(
            input=manifest.input,
            head=head.eval(),
            catalog=Catalog.load(files, texts=True),
            holdout=holdout,
            calibration=calibration,
            memory=Memory.load(files.read(schema.MEMORY)) if schema.MEMORY in manifest.files else None,
            measured=files.json(schema.MEASUREMENTS) or known,
            record=manifest.training,
            training_keys=keys,
            counts=counts,
            label_ids=ids,
            true_scores=files.array(schema.TRUE_SCORES),
            has_examples=files.has_examples(),
            preprocessing=manifest.preprocessing,
            successions=Successions.of(load_arrays(Successors, files))
            if has_source(files) and manifest.input == "history"
            else None,
            second_stage=manifest.second_stage,
        )


@dataclass(frozen=True, kw_only=True)
class TrainedModel(TrainedHead):
    encoder: Encoder
    familiarity: Familiarity = Familiarity()  # noqa: RUF009

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        grown: Grown,
        split: Split,
        record: schema.TrainingRecord,
        plan: Plan,
        familiarity: Familiarity,
        embedded: Sequence[Labelled],
    ) -> Self:
        """Its ids are the positions in the head. `embedded` are the training rows, then any held-out ones."""
        train = split.train
        columns, counts = train.columns, train.targets.counts(len(train.catalog))
        commonest = np.count_nonzero(split.valid.targets.ids == counts.argmax())
        record = replace(
            record,
            plan=list(map(list, plan.choices)),
            input_column=cast(str | None, columns.input),
            label_column=columns.label if columns.input or columns.fields or columns.user else None,
            label_separator=columns.separator,
            user_column=columns.user,
            time_column=columns.user and columns.time,
            basket_column=columns.basket,
            weight_column=columns.weight,
            spellings=dict(columns.spellings) or None,
            total_weight=float(train.targets.weights.sum(dtype=np.float64)),
            feature_names=list(columns.features) if columns.features and encoder.input == "vector" else None,
            majority_share=commonest / max(1, len(split.valid)),
        )
        model = cls(
            input=encoder.input,
            encoder=encoder,
            head=grown.head,
            catalog=train.catalog,
            holdout=Holdout(split.valid.inputs, split.valid.targets),
            record=record,
            training_keys=np.unique(known_inputs(train)),
            counts=counts.astype(np.float32),
            label_ids=grown.order,
            familiarity=familiarity,
            has_examples=train.labels_with_rows,
            preprocessing=encoder.towers[0].preprocessor.settings,
            successions=Successions().with_events(train) if encoder.input == "history" else None,
        )
        trained, unseen = _values(grown.head, embedded[0]), next(_values(grown.head, embedded[-1]))
        unseen = unseen if embedded[1:] else unseen.take(np.zeros(0, int))
        model = replace(model, memory=Memory.of(trained, unseen, model.evidence, model.weights_by_id))
        return model.in_catalog(train.catalog.reordered(grown.order.tolist()))

    def in_catalog(self, catalog: Catalog) -> Self:
        """With the ids of a catalog that has all of its labels. This changes the encoder."""
        ids = np.array([catalog.slots[name] for name in self.catalog.names])
        self.encoder.towers[0].renumber(catalog, ids)
        familiarity, counts = self.familiarity, self.counts
        if counts is not None:
            counts = np.bincount(ids, counts, len(catalog)).astype(np.float32)
        if self.input == "history" and familiarity.counts is not None:
            counts_by_id = np.zeros((len(catalog) + 1, 2), np.uint8)
            counts_by_id[ids + 1] = familiarity.counts[1:]
            familiarity = familiarity._replace(counts=counts_by_id)
        holdout, calibration = (rows and rows.renumbered(ids) for rows in (self.holdout, self.calibration))
        model = replace(
            self, holdout=holdout, calibration=calibration, counts=counts, familiarity=familiarity
        )
        model = replace(model, has_examples=np.bincount(ids, self.has_examples, len(catalog)) > 0)
        model = replace(model, successions=self.successions and self.successions.renumbered(ids))
        model = replace(model, memory=self.memory and self.memory.renumbered(ids, len(catalog)))
        return model.with_ids(catalog, ids[self.ids])

    @property
    def tower(self) -> Tower:
        """The last: of two, the pretrained one."""
        return self.encoder.towers[-1]

    def features(self, inputs: Sequence[Any], description: str) -> Tensor:
        """What the head reads."""
        embedded = self.encoder.embed(list(map(self.encoder.prepare, inputs)), description)
        return self.familiarity.features(self.encoder, self.head, embedded, inputs)

    @torch.no_grad()
    def values(self, inputs: Sequence[Any], place: Callable[[int], str] = str) -> Tensor:
        """What the labels' weights read. A bad input is reported with its place."""
        for row, value in enumerate(inputs):
            try:
                self.encoder.prepare(value)
            except InputError as error:
                raise DataError(f"{place(row)}: {error}") from None
        return self.head.trunk(self.features(inputs, "Embedding"))

    def save(self, folder: Path) -> None:
        (folder / schema.TRAINING_FOLDER).mkdir()
        for tower, name in zip(self.encoder.towers, _TOWER_WEIGHTS, strict=False):
            tower.preprocessor.save(folder)
            _save_weights(tower, tower.settings.kind, folder / name)
        parts = self.familiarity._asdict().items()
        if arrays := {name: np.ascontiguousarray(array) for name, array in parts if array is not None}:
            safetensors.numpy.save_file(arrays, folder / schema.FAMILIARITY_WEIGHTS)
        super().save(folder)

    def manifest(self, export: schema.ExportRecord) -> Manifest:
        first, *others = self.encoder.towers
        parts = first.preprocessor.settings, first.settings, self.head.settings()
        manifest = Manifest(self.input, len(self.catalog), *parts, self.record, export)
        for tower in others:
            manifest = replace(
                manifest, joined_preprocessing=tower.preprocessor.settings, joined_encoder=tower.settings
            )
        manifest = replace(manifest, second_stage=cast(Any, self.second_stage))
        return replace(manifest, renumbered=cast(bool, self.label_ids is not None or None))

    @classmethod
    def load(cls, folder: Path) -> Self:
        files, towers = ModelFiles(folder), []
        trained, stored = cls.read(files), schema.FAMILIARITY_WEIGHTS in files.manifest.files
        for (_, settings), preprocessor, name in zip(
            files.manifest.towers, load_preprocessors(files), _TOWER_WEIGHTS, strict=False
        ):
            towers.append(tower_class(settings.kind)(settings, preprocessor))
            _fill(towers[-1], safetensors.torch.load(files.read(name)))
        arrays = safetensors.numpy.load(files.read(schema.FAMILIARITY_WEIGHTS)) if stored else {}
        return cls(**vars(trained), encoder=Encoder(*towers).eval(), familiarity=Familiarity(**arrays))


def _values(head: Head, rows: Labelled) -> Iterator[Rows]:
    truth = rows.truth
    for some in torch.arange(len(truth)).split(ROWS_AT_A_TIME):
        yield Rows(head.trunk(rows.features[some]).detach(), truth.take(some))


def _save_weights(module: nn.Module, kind: str, path: Path) -> None:
    state = module.state_dict()
    assert all(key.startswith(schema.WEIGHT_PREFIXES.get(kind, "")) for key in state), (
        "a new name is a new format"
    )
    if kind == "ngram" and all(weights.half().float().equal(weights) for weights in state.values()):
        safetensors.torch.save_file({name: weights.half() for name, weights in state.items()}, path)
    else:
        safetensors.torch.save_model(module, str(path))


def _fill(module: nn.Module, stored: dict[str, Any]) -> None:
    """Load stored weights. Of those that are tied, the file holds one."""
    places = {name: weight.data_ptr() for name, weight in module.state_dict().items()}
    by_place = {places.get(name): weight for name, weight in stored.items()}
    module.load_state_dict({name: by_place[at] for name, at in places.items() if at in by_place} | stored)
