"""Learned embeddings of n-grams: any script, no download."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from shortlist_core.data.examples import Examples
from shortlist_core.format.schema import Preprocessing, TowerSettings
from shortlist_core.inputs.fields import FieldPreprocessor
from shortlist_core.inputs.ngrams import CHARACTERS_PER_WORD, NgramPreprocessor
from shortlist_core.inputs.text import MAX_CHARACTERS, folded
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.stages import MAX_DENSE_LABELS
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
"""By the table's width."""
SAMPLE_ROWS = 20_000
RECURRING_SHARE = 0.7
"""Of the words of a set of phrases, at least this share also stands in another text."""
MAX_MARGIN_LABELS = 255
"""With a column for each label, the table is then no wider than that of the wording recipe."""
MAX_NAMES_PER_LABEL = 50
"""A label with more rows is a class of things, and not one name in several spellings."""
SPELLED_CHARACTERS = 64
"""Of a document to tag. A title says the most, and runs of the rest would take most of the time."""
WORD_SHARE = 0.35
"""Under margins, words weigh about this much beside the runs of characters."""
ROWS_AT_A_TIME = 4_096
PROJECTED = 256
PRUNING_STEPS = (2, 3, 5)
"""The fewest training rows that an n-gram must stand in."""
MIN_PRUNED_VALUES = 1 << 20
MAX_CUT_SHARE = 0.01
DOCUMENT_WORDS = 2_048
"""Read where the usual cut would shorten more than that share of the texts."""
DOCUMENT_CHARACTERS = 300
"""From this mean length, the n-grams that a text repeats would drown the others."""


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
    """For a text, or for all the fields of a record."""

    not_pretrained = "learns from the labels in every run"
    learns = True

    def __init__(self, settings: TowerSettings, preprocessor: NgramPreprocessor) -> None:
        super().__init__(settings, preprocessor)
        self.dimension, self.trains_head = settings.dimension, settings.recipe == "tagging"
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
        return Bags(map(self._own.bag, rows))

    @classmethod
    def create(cls, name: str, examples: Examples, config: TrainConfig) -> Self:
        inputs = examples.inputs
        if examples.fields:
            names = [field["name"] for field in examples.fields if field["type"] == "text"]
            texts = [str(record[name]) for record in inputs for name in names if record.get(name)]
        else:
            inputs = texts = [
                text for text in inputs if isinstance(text, str)
            ]  # `prepare` reports the others
        chosen = _chosen_recipe(texts, examples)
        recipe = RECIPES["wording" if chosen == "margins" else chosen]  # both read the same n-grams
        settings, kind = _preprocessing(chosen, texts, config), NgramPreprocessor
        if examples.fields:
            settings, kind = replace(settings, kind="fields", fields=list(examples.fields)), FieldPreprocessor
        preprocessor = kind.of_inputs(inputs, settings, MAX_NGRAMS[recipe.dimension])
        dimension = len(examples.catalog) + 1 if chosen == "margins" else recipe.dimension
        return cls(TowerSettings(name, name, dimension=dimension, recipe=chosen), preprocessor)

    def for_a_join(self, examples: Examples) -> Self:
        """For phrases it takes the wording recipe, whose table can say more than a score for each label."""
        phrases = examples.kind == "text" and not (examples.targets.multilabel or self._own.settings.damped)
        if self.settings.recipe != "margins" or not phrases:
            return self
        settings = replace(self.settings, recipe="wording", dimension=RECIPES["wording"].dimension)
        return type(self)(settings, self._own)

    @property
    def _own(self) -> NgramPreprocessor:
        return cast(NgramPreprocessor, self.preprocessor)

    def ids(self, row: Any) -> np.ndarray:
        return self._own.bag(row)[0]

    def lexicon(self, examples: Examples) -> np.ndarray:
        sample = examples.inputs[:: 1 + len(examples) // SAMPLE_ROWS]
        return lexicon_counts(self._own.rows_with, self._among(sample, longest=1, words=False))

    def _among(self, inputs: Sequence[Any], **settings: Any) -> np.ndarray:
        """[ids]: whether these inputs still have it under other settings."""
        own, found = self._own, np.zeros(len(self.table.weight), bool)
        other = type(own)(replace(own.settings, **settings), own.vocabulary)
        for value in inputs:
            found[other.bag(other.prepare(value))[0]] = True
        return found

    def project(self, rows: int) -> None:
        """In place of learning: a random projection of TF-IDF, which keeps its cosines."""
        idf = torch.from_numpy(1 + np.log((1 + rows) / (1 + self._own.rows_with))).float()
        self.settings = replace(self.settings, dimension=PROJECTED, recipe="projection")
        self._set_table(torch.randn(len(idf), PROJECTED).sign_() * idf[:, None])

    def prune(self, holds: Callable[[], bool]) -> None:
        """Drop the rarest n-grams for as long as validation `holds`."""
        own, table = self._own, self.table.weight
        size = len(table)
        for fewest in PRUNING_STEPS if table.numel() >= MIN_PRUNED_VALUES else ():
            kept = 1 + int(np.count_nonzero(own.rows_with >= fewest))
            dropped, table[kept:size] = table[kept:size].clone(), 0
            if not holds():
                table[kept:size] = dropped
                break
            size = kept
        self.preprocessor = type(own)(own.settings, own.vocabulary[: size - 1])
        self._own.rows_with = own.rows_with[:size]
        self._set_table(table[:size])

    def _set_table(self, table: Tensor) -> None:
        """Rounded to what fp16 holds, since that is how it is stored."""
        table[0], self.dimension = 0, table.shape[1]
        self.table = nn.Embedding.from_pretrained(table.clamp(-6e4, 6e4).half().float(), padding_idx=0)

    def _word_scales(self, examples: Examples, counts: csr_array) -> np.ndarray:
        """For each id. Words are few beside the runs of characters, which would drown them."""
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
        recipe, own = RECIPES[name], config if self.trains_head else TrainConfig()
        objective = recipe.objective(examples.targets, len(examples.catalog), self.dimension)
        optimizer = RowAdagrad(table.mul_(recipe.first_spread))
        idf = 1 + (len(rows) / bags.ids.bincount(minlength=len(table)).clamp(1, len(rows))).log()
        scales = (idf / idf.mean()) ** recipe.idf_power
        title, batch_size = f"Learning n-gram embeddings, by {name}", own.batch_size or recipe.batch_size
        for batch, decay in steps(title, len(rows), batch_size, recipe.epochs, own.epochs):
            ids, weights, owners, offsets = bags.take(objective.rows_for(batch), recipe.dropout)
            weights *= scales[ids]
            sums = functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
            gradients = objective.step(sums.requires_grad_(), batch, decay)
            optimizer.step((own.learning_rate or recipe.rate) * decay, ids, owners, gradients, weights)
        table *= scales[:, None]
        return Learned(head=objective.head())


def _chosen_recipe(texts: list[str], examples: Examples) -> str:
    few, labels = len(examples.catalog) <= MAX_MARGIN_LABELS, examples.targets.ids
    if examples.targets.multilabel:
        return "margins" if few else "tagging"
    if len(examples.catalog) > MAX_DENSE_LABELS:
        return "spelling"
    if examples.fields or _words_recur(texts):
        return "margins" if few else "wording"
    broad = np.median(np.bincount(labels)[labels]) > MAX_NAMES_PER_LABEL
    return "margins" if few and broad else "spelling"


def _preprocessing(name: str, texts: list[str], config: TrainConfig) -> Preprocessing:
    """Short texts get none of the keys that need format 2."""
    recipe = RECIPES.get(name, RECIPES["wording"])
    settings = Preprocessing("ngrams", longest=recipe.longest, words=recipe.words)
    many_cut = sum(len(text) > MAX_CHARACTERS for text in texts) > MAX_CUT_SHARE * len(texts)
    if config.max_tokens or many_cut:
        settings = replace(settings, max_words=config.max_tokens or DOCUMENT_WORDS)
    characters = sum(map(len, texts))
    if characters <= DOCUMENT_CHARACTERS * len(texts):
        return settings
    has_words = CHARACTERS_PER_WORD * sum(text.count(" ") for text in texts) > characters
    spelled = SPELLED_CHARACTERS if name == "tagging" and has_words else None
    return replace(settings, damped=True, spelled=spelled)


def _words_recur(texts: list[str]) -> bool:
    sample = texts[:: max(1, len(texts) // SAMPLE_ROWS)]
    counts = Counter(word for text in sample for word in set(folded(text).split()))
    return sum(count for count in counts.values() if count > 1) >= RECURRING_SHARE * counts.total()
