"""The stages within a run: on an encoder's features, and each with its result in a checkpoint."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from operator import itemgetter
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.examples import Examples
from shortlist_core.errors import DataError
from shortlist_core.format.schema import HeadSettings
from shortlist_core.inputs.ngrams import CHARACTERS_PER_WORD
from shortlist_core.inputs.text import MAX_CHARACTERS
from shortlist_core.system.progress import note
from shortlist_trainer.dataset.split import Prepared, Split
from shortlist_trainer.heads import FlatHead, Head
from shortlist_trainer.heads.allowance import accuracy_lost
from shortlist_trainer.heads.base import Grown, Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.heads.losses import Loss, Targets
from shortlist_trainer.runs.checkpoints import State, json_of, json_state, nested, part_of
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import placed
from shortlist_trainer.runs.run import Run, fingerprint
from shortlist_trainer.tklr.relabelling import Voter
from shortlist_trainer.tklr.stages import BASE_CLASSIFIERS, HIDDEN, Stages
from shortlist_trainer.towers.bags.ngram import NgramTower
from shortlist_trainer.towers.base import Encoder, Mapped, Tower, loss_weights
from shortlist_trainer.trees.building import Taxonomy
from shortlist_trainer.trees.kinds import HeadKind, built_head

PRUNING_LOSS = 1.01


@dataclass(kw_only=True)
class CheckpointedStages(Stages):
    run: Run
    encoder: Encoder
    rows: list[Prepared]
    """The training and the validation rows, as the encoder reads them."""

    def without_encoder(self) -> Self:
        """The heads need the rows' memory, and only the leader."""
        self.run.dismiss_followers()
        self.rows.clear()
        return self

    @cached_property
    def plain(self) -> Targets:
        compute = partial(Stages.plain.func, self)  # type: ignore[attr-defined]
        return self._targets("Hard negatives", compute) if self.samples else compute()

    def base_classifier(self, index: int, advance: Callable[[int], None] = lambda epochs: None) -> FlatHead:
        train = partial(super().base_classifier, index, advance)
        return self._head(f"Stage 1: head {index + 1} of {self.m}", train)

    def ensemble_together(self, groups: np.ndarray) -> list[Voter]:
        def compute() -> State:
            state = State()
            for index, (head, _, seen) in enumerate(Stages.ensemble_together(self, groups)):
                state |= nested(str(index), head_state(head) | {"seen": cast(Tensor, seen)})
            return {name: part.clone() for name, part in state.items()}  # they share their trunk

        state = self.run.checkpoints.kept(f"Stage 1: {self.m} base classifiers", compute)
        parts = (part_of(state, str(at)) for at in range(self.m))
        return [Voter(restored_head(own), self.train.features, own["seen"]) for own in parts]

    def relabel(self, ensemble: Iterable[Voter]) -> Targets:
        compute = partial(super().relabel, ensemble)
        return self._targets("Stage 2: pseudo-labels", compute) if self.relabels else compute()

    def train_classifier(self, targets: Targets, loss: Loss | None = None) -> FlatHead:
        train = partial(super().train_classifier, targets, loss)
        return self._head(f"Stage 3: training with {(loss or self.config.objective).name}", train)

    def prune(self, flat: FlatHead, inputs: Sequence[Any]) -> None:
        """Shrink a table of n-grams while it does as well on the validation rows, which are `inputs`."""
        if not isinstance(tower := self.encoder.towers[0], NgramTower):
            return
        rows, whole = list(map(tower.preprocessor.prepare, inputs)), self.valid
        sample = whole.first(flat.calibration_rows)
        loss, figures = cache(lambda: flat.fit_temperature(*sample)[1]), cache(lambda: flat.measure(*sample))

        def holds() -> bool:
            features = torch.cat([tower.embed(rows), whole.features[:, tower.dimension :]], 1)
            pruned = sample._replace(features=features[: flat.calibration_rows])
            if flat.fit_temperature(*pruned)[1] > PRUNING_LOSS * loss():
                return False
            # Where the log loss is high, a hundredth of it can hide a point of accuracy.
            if accuracy_lost(figures(), flat.measure(*pruned)):
                return False
            self.valid = whole._replace(features=features)
            return True

        tower.prune(holds)
        self.encoder = Encoder(*self.encoder.towers)

    def grow(self, kind: HeadKind, flat: FlatHead, targets: Targets) -> Grown:
        if (grow := kind.grow) is None:
            return Grown.unchanged(flat)

        def compute() -> State:
            head, order = grow(self, flat, targets)
            return {"order": torch.as_tensor(order)} | ({} if head is flat else head_state(head))

        state = self.run.checkpoints.kept("Head", compute)
        return Grown(restored_head(state) if len(state) > 1 else flat, state["order"].numpy())

    def _head(self, name: str, compute: Callable[[], Head]) -> Any:
        return restored_head(self.run.checkpoints.kept(name, lambda: head_state(compute())))

    def _targets(self, name: str, compute: Callable[[], Targets]) -> Targets:
        return Targets(**self.run.checkpoints.kept(name, lambda: targets_state(compute())))


def embed(
    encoder: Encoder, split: Split, taxonomy: Taxonomy | None, config: TrainConfig, run: Run
) -> list[CheckpointedStages]:
    """For each tower, the stages on its frozen features. One that is not pretrained learns first."""
    if not encoder.pretrained:
        run = run.alone(f"The encoder {encoder.name} trains in one process, on the CPU")
    # The calibration rows too, so that a bad one is reported now and not after training.
    train, valid, _ = (Prepared.of(part, encoder) for part in split)
    check_reading(encoder, split.train, train)
    run, found = run.identified(fingerprint(config, encoder, taxonomy, *split)), list[CheckpointedStages]()
    for place, tower in reversed(list(enumerate(encoder.towers))):
        if found:
            run = run.alone("The n-grams train in one process, on the CPU").within(tower.settings.kind)
        rows = [train.of_tower(place), valid.of_tower(place)]
        found.insert(0, _stages_of(tower, rows, split.train, taxonomy, config, run))
    if (stages := found[-1]).relabels or not encoder.trains_head:
        note(
            f"k = {config.k}, m = {stages.m}, alpha = {config.alpha}; heads get up to "
            f"{stages.schedule.epochs} epochs in batches of {stages.schedule.batch_size:,}"
            + ", with sampled negatives"
            * stages.samples
        )
    return found


def _stages_of(
    tower: Tower,
    rows: list[Prepared],
    examples: Examples,
    taxonomy: Taxonomy | None,
    config: TrainConfig,
    run: Run,
) -> CheckpointedStages:
    encoder, (train, valid) = Encoder(tower), rows

    def learned() -> State:
        seed_stage(config.seed)
        found = tower.learn(Mapped(itemgetter(0), train.rows), examples, config)
        state = nested("encoder", encoder.state_dict()) | (head_state(found.head) if found.head else {})
        return state | ({} if found.features is None else {"features": found.features})

    state = run.checkpoints.kept("Learning the encoder", learned) if tower.learns else {}
    if tower.learns:
        encoder.load_state_dict(part_of(state, "encoder"))
        run = run.after(encoder)
    embedding = run if encoder.state_dict() else Run()  # without weights, a checkpoint would copy the data
    with placed(encoder, run.processes.device):
        if "features" in state:  # as if the rows were new to it
            training = Labelled.of(state["features"], train.truth)
        else:
            training = embedding.labelled(encoder, train, "Embedding training rows", encoder.pretrained)
        validation = embedding.labelled(encoder, valid, "Embedding validation rows", encoder.pretrained)
    # These three belong to fine-tuning, or to a tower that trains its own head. Other heads follow the data.
    own_schedule = config.finetune or tower.trains_head
    return CheckpointedStages(
        training,
        validation._replace(excluded=encoder.excluded(valid.rows)),
        len(examples.catalog),
        replace(config, epochs=None, batch_size=None, learning_rate=None) if own_schedule else config,
        hidden=0 if tower.learns else HIDDEN,  # learned features already suit the labels
        max_base_classifiers=BASE_CLASSIFIERS[examples.kind],
        described=examples.described,
        taxonomy=taxonomy,
        weights=loss_weights(train.truth),
        start=restored_head(state).requires_grad_(True) if part_of(state, "head") else None,
        start_is_trained=tower.trains_head,
        run=run,
        encoder=encoder,
        rows=rows,
    )


def check_reading(encoder: Encoder, examples: Examples, prepared: Prepared) -> None:
    """Say how many texts are cut, and refuse them if what is left is the same in all."""
    if examples.kind not in ("text", "record"):
        return
    preprocessor = encoder.towers[-1].preprocessor
    settings, cut = preprocessor.settings, sum(map(preprocessor.cuts, examples.inputs))
    if words := settings.max_words:
        limit = f"{words:,} words or {words * CHARACTERS_PER_WORD:,} characters"
    else:
        limit = f"{settings.max_tokens:,} tokens" if settings.max_tokens else f"{MAX_CHARACTERS:,} characters"
    if all(all(map(np.array_equal, row, prepared.rows[0])) for row in prepared.rows):
        cause = (
            f"the texts differ only after the cut at {limit}; drop their common start, or raise --max-tokens"
            if cut
            else "it cannot read what the texts differ in; try another --encoder"
        )
        raise DataError(
            f"the encoder {encoder.name} reads the same in every training row of {examples.source}, "
            f"because {cause}"
        )
    if cut:
        note(
            f"{cut / len(examples):.1%} of the training texts ({cut:,} of {len(examples):,}) "
            f"are cut at {limit}; --max-tokens sets the cut"
        )


def head_state(head: Head) -> State:
    return nested("head", head.state_dict() | json_state(asdict(head.settings())))


def restored_head(state: State) -> Any:
    """It shares its weights with `state`."""
    weights = part_of(state, "head")
    settings = HeadSettings(**json_of(weights))
    with torch.device("meta"):  # a million labels' weights are not drawn just to be replaced
        head = built_head(settings)
    head.load_state_dict({name: weights[name] for name in head.state_dict()}, assign=True)
    return head.eval().requires_grad_(False)


def targets_state(targets: Targets) -> State:
    return {name: part for name, part in targets._asdict().items() if part is not None}
