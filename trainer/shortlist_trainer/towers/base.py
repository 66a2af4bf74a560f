"""An encoder is a list of towers whose features are joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.format.schema import TowerSettings
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.base import JoinedPreprocessor, Preprocessor
from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead, Head
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.runs.config import TrainConfig

HALF_COMMON = 3
"""An id that so many training rows have counts half. One that a single row has is a chance match."""


@dataclass(frozen=True)
class Mapped(Sequence[Any]):
    """A function of each of some values, which is computed when it is read."""

    function: Callable[[Any], Any]
    values: Sequence[Any]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        value = self.values[place]
        return Mapped(self.function, value) if isinstance(place, slice) else self.function(value)


class Learned(NamedTuple):
    """What a tower may have learned beside its own weights."""

    features: Tensor | None = None
    """The training rows' features, for a head to train on."""
    head: FlatHead | None = None
    """One that suits its features, to start from."""


def loss_weights(truth: LabelSets) -> Tensor | None:
    """The rows' weights at a mean of 1, unless they are all alike."""
    weights = truth.weights
    return None if (weights == weights[0]).all() else torch.from_numpy(weights / weights.mean())


class Tower(nn.Module):
    """Maps its preprocessor's feeds to features [rows, dimension].

    The constructor builds it from what a model folder stores, without the network, ready for its weights.
    """

    pretrained: ClassVar[bool] = True
    """Whether it comes with weights, which can be fine-tuned."""
    learns: ClassVar[bool] = False
    """Whether it is a table of embeddings that learns from the labels."""
    dimension: int

    def __init__(self, settings: TowerSettings, preprocessor: Any) -> None:
        super().__init__()
        self.settings = settings
        self.preprocessor: Preprocessor = preprocessor

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        """A new tower for these training examples."""
        raise NotImplementedError

    def learn(self, rows: Sequence[Any], examples: Examples, config: TrainConfig) -> Learned:
        """Train a tower that `learns` from the labels. It is frozen afterwards."""
        return Learned()

    def project(self, rows: int) -> None:
        """In place of `learn`, where so few rows could only be memorised."""

    def prune(self, flat: FlatHead, valid: Labelled, inputs: Sequence[Any]) -> Labelled:
        """Shrink while `flat` does as well on the validation rows, and return their new features."""
        return valid

    def extend(self, inputs: Sequence[Any]) -> None:
        """Make room for what is new in these inputs. It reads as nothing until it is learned."""

    def learn_more(
        self,
        head: Head,
        evidence: np.ndarray,
        features: Tensor,
        inputs: Sequence[Any],
        truth: LabelSets,
        places: np.ndarray,
        rows_with: np.ndarray | None = None,
    ) -> Tensor:
        """Learn rows through the finished head, and return the `features` of their inputs as they then are.

        Row i has the input at places[i]. Its labels, and `evidence`, go by position in the head. `rows_with`
        says how many rows each id has been learned from, which only a tower that has just trained knows.
        """
        return features

    def place(self, ids: np.ndarray, weights: Tensor) -> None:
        """Learn to read labels that an update has added, if labels are among its inputs."""

    def recount(self, head: Head, counts: np.ndarray) -> None:
        """Make the head answer an empty input by its labels' `counts`, if inputs can be empty."""

    def excluded(self, rows: Sequence[Any]) -> Tensor | None:
        """[rows, any]: the labels that each row rules out, padded with -1."""
        return None

    def renumber(self, catalog: Catalog, ids: np.ndarray) -> None:
        """From now on, what was label i is the catalog's ids[i]."""

    def lexicon(self, examples: Examples) -> np.ndarray | None:
        """How common each id of a bag is among these training rows, as `Lexicon.counts`."""
        return None

    def ids(self, row: Any) -> np.ndarray:
        """The ids in a prepared row, if it has a `lexicon`."""
        raise NotImplementedError

    def vocabulary(self) -> list[nn.Parameter]:
        """Its token embeddings, which fine-tuning may leave alone."""
        return []

    def tensors(self, rows: Sequence[Any]) -> dict[str, Tensor]:
        return {name: torch.from_numpy(feed) for name, feed in self.preprocessor.collate(rows).items()}

    def augmented(self, rows: Sequence[Any]) -> dict[str, Tensor]:
        """`tensors` for a training step. Any variation is drawn from torch's random state."""
        return self.tensors(rows)

    @torch.no_grad()
    def embed(self, rows: Sequence[Any], description: str = "Embedding") -> Tensor:
        self.eval()
        device = next(self.parameters(), torch.empty(0)).device
        features = torch.empty(len(rows), self.dimension)
        with progress_bar(description, len(rows := list(rows))) as advance:
            for batch in self.preprocessor.batches(rows):
                feeds = self.tensors([rows[i] for i in batch]).values()
                features[batch] = self(*(feed.to(device) for feed in feeds)).float().cpu()
                advance(len(batch))
        return features


class IdentityTower(Tower):
    """The rows are the features."""

    pretrained = False

    def __init__(self, settings: TowerSettings, preprocessor: Any) -> None:
        super().__init__(settings, preprocessor)
        self.dimension = preprocessor.settings.dimension

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors.clone()  # a graph's output cannot be its input

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        return cls(TowerSettings(plan.name, plan.name), KINDS[examples.kind].vectorizer(examples.inputs))


class Encoder(nn.Module):
    """Its rows are tuples, with a part for each tower."""

    def __init__(self, *towers: Tower) -> None:
        super().__init__()
        self.towers: Sequence[Tower] = nn.ModuleList(towers)  # type: ignore[assignment]
        self._listed = towers  # far quicker to go through than a ModuleList
        self.name = "+".join(tower.settings.name for tower in towers)
        self.input = towers[0].preprocessor.input.name
        self.pretrained = towers[-1].pretrained

    @property
    def dimension(self) -> int:
        return sum(tower.dimension for tower in self.towers)

    @property
    def preprocessor(self) -> JoinedPreprocessor:
        return JoinedPreprocessor([tower.preprocessor for tower in self.towers])

    @property
    def vocabulary(self) -> list[nn.Parameter]:
        return [table for tower in self.towers for table in tower.vocabulary()]

    def prepare(self, value: object) -> tuple[Any, ...]:
        return tuple(tower.preprocessor.prepare(value) for tower in self._listed)

    def length(self, row: tuple[Any, ...]) -> int:
        return sum(
            len(part) for tower, part in zip(self.towers, row, strict=True) if tower.preprocessor.free_axes
        )

    def forward(self, feeds: dict[str, Tensor]) -> Tensor:
        return torch.cat([tower(*map(feeds.get, tower.preprocessor.feeds)) for tower in self.towers], 1)

    def excluded(self, rows: Sequence[Any]) -> Tensor | None:
        return self.towers[0].excluded(self._by_tower(rows)[0][1])

    def augmented(self, rows: Sequence[Any]) -> dict[str, Tensor]:
        return {
            name: feed
            for tower, parts in self._by_tower(rows)
            for name, feed in tower.augmented(parts).items()
        }

    def embed(self, rows: Sequence[Any], description: str = "Embedding") -> Tensor:
        first, *others = (tower.embed(parts, description) for tower, parts in self._by_tower(rows))
        return torch.cat([first, *others], 1) if others else first  # a copy would double the memory

    def _by_tower(self, rows: Sequence[Any]) -> list[tuple[Tower, Sequence[Any]]]:
        return [(tower, Mapped(itemgetter(place), rows)) for place, tower in enumerate(self.towers)]


def lexicon_counts(rows_with: np.ndarray, is_unit: np.ndarray) -> np.ndarray:
    """From how many training rows have each id. Id 0 is padding."""
    counts = np.stack([np.rint(255 * rows_with / (rows_with + HALF_COMMON)), is_unit], 1).astype(np.uint8)
    counts[0] = 0
    return counts


def rows_by_lexicon(counts: np.ndarray) -> np.ndarray:
    """About the reverse of `lexicon_counts`."""
    common = counts[:, 0].astype(np.float32)
    return HALF_COMMON * common / np.maximum(255 - common, 0.5)
