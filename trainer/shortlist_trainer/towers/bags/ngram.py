"""Learned embeddings of n-grams: any script, no download."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from shortlist_core.data.examples import Examples
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.format.schema import Preprocessing, TowerSettings
from shortlist_core.inputs.fields import FieldPreprocessor
from shortlist_core.inputs.ngrams import NgramPreprocessor
from shortlist_trainer.heads import FlatHead, Head
from shortlist_trainer.heads.allowance import accuracy_lost
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.towers.bags.last_pass import goals_of, learn_rows
from shortlist_trainer.towers.bags.margins import learn_margins
from shortlist_trainer.towers.bags.objectives import (
    Bags,
    LabelObjective,
    Objective,
    PairObjective,
    RowAdagrad,
    SetObjective,
    steps,
)
from shortlist_trainer.towers.base import Learned, Tower, lexicon_counts

MAX_NGRAMS = {128: 1 << 19, 256: 1 << 18, 512: 1 << 18}
"""The most rows of a table, by its width."""
SAMPLE_ROWS = 20_000
SPELLED_CHARACTERS = 64
"""The start of a document to tag that gives runs of characters. The rest would take most of the time."""
WORD_SHARE = 0.35
"""Under margins, words weigh about this much beside the runs of characters."""
ROWS_AT_A_TIME = 4_096
PROJECTED = 256
PRUNING_STEPS = (2, 3, 5)
"""The fewest training rows that an n-gram must stand in."""
MIN_PRUNED_VALUES = 1 << 20
PRUNING_LOSS = 1.01


class NgramRecipe(NamedTuple):
    longest: int
    words: bool
    dimension: int
    objective: type[Objective]
    epochs: int
    batch_size: int
    rate: float
    first_spread: float
    dropout: float
    idf_power: float = 0.0


RECIPES = {
    # Names and codes, where each text is a new spelling. Longer n-grams would only be memorised.
    "spelling": NgramRecipe(3, False, 128, PairObjective, 5, 1024, rate=0.3, first_spread=0.3, dropout=0.1),
    # Phrases, whose words recur.
    "wording": NgramRecipe(5, True, 256, LabelObjective, 8, 256, rate=0.05, first_spread=0.02, dropout=0.6),
    # Label sets, of too many labels for a column each.
    "tagging": NgramRecipe(5, True, 512, SetObjective, 16, 512, 0.15, 0.02, dropout=0.65, idf_power=0.6),
}


class NgramTower(Tower):
    """A sum of n-gram embeddings, of a text or of all the fields of a record."""

    pretrained, learns = False, True

    def __init__(self, settings: TowerSettings, preprocessor: NgramPreprocessor) -> None:
        super().__init__(settings, preprocessor)
        self.dimension = settings.dimension
        self.table = nn.Embedding(len(preprocessor.vocabulary) + 1, self.dimension, padding_idx=0)
        self.requires_grad_(False)

    def forward(self, ngram_ids: Tensor, ngram_weights: Tensor | None = None) -> Tensor:
        vectors = self.table(ngram_ids)  # [rows, n-grams, dimension]
        return functional.normalize(
            (vectors if ngram_weights is None else vectors * ngram_weights[:, :, None]).sum(1)
        )

    @torch.no_grad()
    def embed(self, rows: Sequence[Any], description: str = "Embedding") -> Tensor:
        """As `forward`, without its copy of every n-gram's vector."""
        parts = [torch.empty(0, self.dimension)]
        for start in range(0, len(rows), ROWS_AT_A_TIME):
            matrix = self._bags(rows[start : start + ROWS_AT_A_TIME]).matrix(len(self.table.weight))
            parts.append(functional.normalize(torch.from_numpy(matrix @ self.table.weight.cpu().numpy())))
        return torch.cat(parts)

    def _bags(self, rows: Sequence[Any]) -> Bags:
        return Bags(map(self._reader.bag, rows))

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        recipe = RECIPES.get(plan.recipe or "", RECIPES["wording"])  # margins reads as wording does
        kind = NgramPreprocessor
        reading: dict[str, Any] = {"max_words": plan.max_tokens, "damped": plan.documents or None}
        reading["spelled"] = SPELLED_CHARACTERS if plan.title_only else None
        settings = Preprocessing("ngrams", longest=recipe.longest, words=recipe.words, **reading)
        if examples.fields:
            settings, kind = replace(settings, kind="fields", fields=list(examples.fields)), FieldPreprocessor
        preprocessor = kind.of_inputs(examples.inputs, settings, MAX_NGRAMS[recipe.dimension])
        dimension = len(examples.catalog) + 1 if plan.recipe == "margins" else recipe.dimension
        return cls(
            TowerSettings("ngram", "ngram", dimension=dimension, recipe=cast(str, plan.recipe)), preprocessor
        )

    @property
    def _reader(self) -> NgramPreprocessor:
        return cast(NgramPreprocessor, self.preprocessor)

    def ids(self, row: Any) -> np.ndarray:
        return self._reader.bag(row)[0]

    def lexicon(self, examples: Examples) -> np.ndarray:
        sample = examples.inputs[:: 1 + len(examples) // SAMPLE_ROWS]
        return lexicon_counts(self._reader.rows_with, self._among(sample, longest=1, words=False))

    def _among(self, inputs: Sequence[Any], **settings: Any) -> np.ndarray:
        """[ids]: whether these inputs still have it under other settings."""
        reader, found = self._reader, np.zeros(len(self.table.weight), bool)
        other = type(reader)(replace(reader.settings, **settings), reader.vocabulary)
        for value in inputs:
            found[other.bag(other.prepare(value))[0]] = True
        return found

    def project(self, rows: int) -> None:
        """In place of learning: a random projection of TF-IDF, which keeps its cosines."""
        idf = torch.from_numpy(1 + np.log((1 + rows) / (1 + self._reader.rows_with))).float()
        self.settings = replace(self.settings, dimension=PROJECTED, recipe="projection")
        self._set_table(torch.randn(len(idf), PROJECTED).sign_() * idf[:, None])

    def prune(self, flat: FlatHead, valid: Labelled, inputs: Sequence[Any]) -> Labelled:
        """Drops the rarest n-grams."""
        rows, sample = list(map(self._reader.prepare, inputs)), valid.first(flat.calibration_rows)
        loss, figures = cache(lambda: flat.fit_temperature(*sample)[1]), cache(lambda: flat.measure(*sample))
        reader, table = self._reader, self.table.weight
        size = len(table)
        for fewest in PRUNING_STEPS if table.numel() >= MIN_PRUNED_VALUES else ():
            kept = 1 + int(np.count_nonzero(reader.rows_with >= fewest))
            dropped, table[kept:size] = table[kept:size].clone(), 0
            features = torch.cat([self.embed(rows), valid.features[:, self.dimension :]], 1)
            pruned = sample._replace(features=features[: flat.calibration_rows])
            # Where the log loss is high, a hundredth of it can hide a point of accuracy.
            worse = flat.fit_temperature(*pruned)[1] > PRUNING_LOSS * loss()
            if worse or accuracy_lost(figures(), flat.measure(*pruned)):
                table[kept:size] = dropped
                break
            size, valid = kept, valid._replace(features=features)
        self._set_vocabulary(reader.vocabulary[: size - 1], reader.rows_with[:size], table[:size])
        return valid

    def extend(self, inputs: Sequence[Any]) -> None:
        """Their new n-grams join the table, if they are no rarer than those that it keeps."""
        known, table = self._reader, self.table.weight
        found = type(known).of_inputs(inputs, known.settings, 1 << 22)
        fresh = (found.rows_with[1:] >= known.rows_with[-1]) & ~np.isin(found.vocabulary, known.vocabulary)
        new = found.vocabulary[fresh][
            : max(0, MAX_NGRAMS.get(self.dimension, MAX_NGRAMS[256]) - len(known.vocabulary))
        ]
        table = torch.cat([table, torch.zeros(len(new), self.dimension)])
        self._set_vocabulary(np.append(known.vocabulary, new), np.pad(known.rows_with, (0, len(new))), table)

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
        # Among many tags, one row's steps cost the other rows precision. And labels without rows were
        # turned toward their texts as this table reads them.
        if self.settings.recipe == "tagging" or (head.multilabel and not evidence.all()):
            return features
        table, rows_with = self.table.weight, self._reader.rows_with if rows_with is None else rows_with
        counts = self._bags(list(map(self._reader.prepare, inputs))).matrix(len(table))
        goals = goals_of(truth, places, (len(inputs), head.label_count))
        features = learn_rows(table, rows_with, counts, head, features, goals)
        self._set_table(table)
        return features

    def _set_vocabulary(self, buckets: np.ndarray, rows_with: np.ndarray, table: Tensor) -> None:
        self.preprocessor = type(self._reader)(self._reader.settings, buckets)
        self._reader.rows_with = rows_with
        self._set_table(table)

    def _set_table(self, table: Tensor) -> None:
        """Rounded to what fp16 holds, since that is how it is stored."""
        table[0], self.dimension = 0, table.shape[1]
        self.table = nn.Embedding.from_pretrained(table.clamp(-6e4, 6e4).half().float(), padding_idx=0)

    def _word_scales(self, examples: Examples, counts: csr_array) -> np.ndarray:
        """Each id's factor. Words are few beside the runs of characters, which would drown them."""
        is_word = ~self._among(examples.inputs, words=False)
        share = np.clip(is_word[counts.indices].mean(), 0.01, 0.99) if counts.nnz else 0.5
        return np.where(is_word, max(1, np.sqrt(WORD_SHARE * (1 - share) / share)), 1).astype(np.float32)

    def learn(self, rows: Sequence[Any], examples: Examples, config: TrainConfig) -> Learned:
        bags, table = self._bags(rows), self.table.weight
        if (name := self.settings.recipe) == "margins":
            counts = bags.matrix(len(table))
            boosts = self._word_scales(examples, counts)
            counts.data *= boosts[counts.indices]
            learned = learn_margins(counts, examples.targets, examples.originals, table)
            table *= torch.from_numpy(boosts)[:, None]
            return learned
        recipe, given = RECIPES[name], config if name == "tagging" else TrainConfig()
        objective = recipe.objective(examples.targets, len(examples.catalog), self.dimension)
        optimizer = RowAdagrad(table.mul_(recipe.first_spread))
        idf = 1 + (len(rows) / bags.ids.bincount(minlength=len(table)).clamp(1, len(rows))).log()
        scales = (idf / idf.mean()) ** recipe.idf_power
        title, batch_size = f"Learning n-gram embeddings, by {name}", given.batch_size or recipe.batch_size
        for batch, decay in steps(title, len(rows), batch_size, recipe.epochs, given.epochs):
            ids, weights, owners, offsets = bags.take(objective.rows_for(batch), recipe.dropout)
            weights *= scales[ids]
            sums = functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
            gradients = objective.step(sums.requires_grad_(), batch, decay)
            optimizer.step((given.learning_rate or recipe.rate) * decay, ids, owners, gradients, weights)
        table *= scales[:, None]
        return Learned(head=objective.head())
