"""From a run's rows to each tower's features. A tower that is not pretrained learns first."""

from collections.abc import Sequence
from contextlib import nullcontext
from hashlib import sha256
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.errors import DataError
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.ngrams import CHARACTERS_PER_WORD
from shortlist_core.inputs.text import MAX_CHARACTERS
from shortlist_core.system.progress import note
from shortlist_trainer.dataset.split import Split
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.plan import Plan, TowerPlan
from shortlist_trainer.runs.checkpoints import State, nested, part_of
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.runs.devices import fastest_precision, placed
from shortlist_trainer.runs.embedding_cache import cached
from shortlist_trainer.runs.processes import Processes
from shortlist_trainer.runs.run import Run
from shortlist_trainer.tklr.stages import Part, Stages
from shortlist_trainer.tklr.states import head_state, restored_head
from shortlist_trainer.towers.base import Encoder, Mapped, Tower, loss_weights
from shortlist_trainer.towers.fingerprints import encoder_print, fingerprint
from shortlist_trainer.trees.building import Taxonomy


class Prepared(NamedTuple):
    """Examples in the form that an encoder reads."""

    rows: Sequence[Any]
    truth: LabelSets
    originals: np.ndarray
    """The first row with each row's input. That one alone is embedded."""
    inputs: Sequence[Any]

    @classmethod
    def of(cls, examples: Examples, encoder: Encoder) -> Self:
        inputs = examples.inputs
        if isinstance(inputs, Histories):  # prepared all at once, they would be copies of every prefix
            return cls(Mapped(encoder.prepare, inputs), examples.targets, np.arange(len(examples)), inputs)
        distinct, places = np.unique(examples.originals, return_inverse=True)
        rows = examples.take(distinct.tolist()).each(encoder.prepare)
        return cls([rows[place] for place in places.tolist()], examples.targets, examples.originals, inputs)

    def of_tower(self, place: int) -> Self:
        return self._replace(rows=Mapped(itemgetter(slice(place, place + 1)), self.rows))


def embed(
    encoder: Encoder, split: Split, taxonomy: Taxonomy | None, plan: Plan, run: Run
) -> tuple[Stages, list[Prepared]]:
    """The stages on the frozen features; and for fine-tuning, the training and validation rows.

    Otherwise only the leader returns, since the heads need no other process.
    """
    if not encoder.pretrained:
        run = run.alone(f"The encoder {encoder.name} trains in one process, on the CPU")
    # The calibration rows too, so that a bad one is reported now and not after training.
    train, valid, _ = (Prepared.of(part, encoder) for part in split[:3])
    check_reading(encoder, split.train, train)
    run, parts = run.identified(fingerprint(plan.options, encoder, taxonomy, *split[:3])), list[Part]()
    for place, tower in reversed(list(enumerate(encoder.towers))):
        if parts:
            run = run.alone("The n-grams train in one process, on the CPU").within(tower.settings.kind)
        rows = train.of_tower(place), valid.of_tower(place)
        part, run = _part(tower, plan.towers[place], *rows, split.train, plan.options, run)
        parts.insert(0, part)
    tunes = plan.options.finetune
    return Stages(parts, plan.options, loss_weights(train.truth), run if tunes else run.alone()), [
        train,
        valid,
    ] * tunes


def _part(
    tower: Tower,
    plan: TowerPlan,
    train: Prepared,
    valid: Prepared,
    examples: Examples,
    options: TrainConfig,
    run: Run,
) -> tuple[Part, Run]:
    """Also the run for the stages that read what the tower has learned."""
    encoder, state = Encoder(tower), State()

    def learned() -> State:
        seed_stage(options.seed)
        features, head = tower.learn(Mapped(itemgetter(0), train.rows), examples, options)
        state = nested("encoder", encoder.state_dict()) | (head_state(head) if head else {})
        return state | ({} if features is None else {"features": features})

    if tower.learns:
        encoder.load_state_dict(
            part_of(state := run.checkpoints.kept("Learning the encoder", learned), "encoder")
        )
        run = run.after(encoder)
    embedding = run if encoder.state_dict() else Run()  # without weights, a checkpoint would copy the data
    with placed(encoder, run.processes.device):
        if "features" in state:  # as if the rows were new to it
            training = Labelled.of(state["features"], train.truth)
        else:
            training = labelled(embedding, encoder, train, "Embedding training rows", tower.pretrained)
        validation = labelled(embedding, encoder, valid, "Embedding validation rows", tower.pretrained)
    validation = validation._replace(excluded=encoder.excluded(valid.rows))
    start = restored_head(state) if part_of(state, "head") else None
    return Part(training, validation, len(examples.catalog), plan.head, start, plan.trains_head), run


def by_tower(
    encoder: Encoder, rows: Prepared, device: torch.device, name: str, frozen: bool = True
) -> list[Tensor]:
    """Each tower's features, in this process alone and without a checkpoint."""
    features = []
    for place, tower in enumerate(encoder.towers):
        run = Run(Processes(device) if tower.pretrained else Processes())
        with placed(alone := Encoder(tower), run.processes.device):
            features.append(
                labelled(run, alone, rows.of_tower(place), name, frozen and tower.pretrained).features
            )
    return features


def late_features(run: Run, encoder: Encoder, rows: Prepared, device: torch.device, frozen: bool) -> Tensor:
    """The calibration rows' features, by the encoder as it is in the end."""
    name = "Embedding calibration rows"
    return run.after(encoder).checkpoints.kept(
        name, lambda: {"features": torch.cat(by_tower(encoder, rows, device, name, frozen), 1)}
    )["features"]


def labelled(run: Run, encoder: Encoder, part: Prepared, name: str, frozen: bool = False) -> Labelled:
    """A `frozen` pretrained tower runs at its fastest precision, on the rows that are new to it."""
    distinct, places = np.unique(part.originals, return_inverse=True)

    def embedded(positions: Any) -> Tensor:
        with fastest_precision(run.processes.device) if frozen else nullcontext():
            return shared_out(run, encoder, Mapped(part.rows.__getitem__, distinct[positions].tolist()), name)

    def features() -> State:
        if not frozen or run.processes.count > 1:  # their caches would differ
            return {"features": embedded(slice(None))}
        contents = [sha256(KINDS[encoder.input].content(part.inputs[row])).digest() for row in distinct]
        return {"features": cached(encoder_print(encoder), contents, embedded)}

    found = run.together(name, features)["features"]
    return Labelled.of(found if len(distinct) == len(places) else found[places], part.truth)


def shared_out(run: Run, encoder: Encoder, rows: Sequence[Any], description: str) -> Tensor:
    """Each process embeds a share of the rows, and all get the features [rows, dimension]."""
    rank, count = run.processes.rank, run.processes.count
    if count == 1:
        return encoder.embed(rows, description)
    features = torch.empty(len(rows), encoder.dimension)
    for source, part in enumerate(run.processes.gathered(encoder.embed(rows[rank::count], description))):
        features[source::count] = part
    return features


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
