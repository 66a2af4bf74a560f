"""Sources of TkLR's pseudo-labels. Each gives probabilities [training rows, labels]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.datasets.features import ENCODERS, kept
from shortlist_core.data.examples import Examples
from shortlist_trainer.dataset.likeness import name_as_text
from shortlist_trainer.dataset.shape import plan_for
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.fitting import fit_head, seed_stage
from shortlist_trainer.heads.losses import LOSSES
from shortlist_trainer.tklr.ensemble import bags
from shortlist_trainer.tklr.relabelling import LINEAR_POWER
from shortlist_trainer.tklr.stages import Stages
from shortlist_trainer.towers import create_encoder
from shortlist_trainer.towers.bags.ngram import NgramTower

SOFTER = 2.0
"""A temperature."""
NAME_SCALE = 10.0
"""Of the cosine of two labels' names, as a logit."""


@dataclass(frozen=True)
class Teachers:
    """None of them sees a validation row."""

    stages: Stages
    examples: Callable[[], Examples]
    """The training rows of `stages`."""
    file: Callable[..., Path]
    """Where an array of this name and these settings is kept."""

    def whole_heads(self) -> Tensor:
        """The paper's: base classifiers of the final one's shape. All the other teachers' are linear."""

        def train() -> np.ndarray:
            part, features = self.stages.parts[0], self.stages.train.features
            seed_stage(self.stages.options.seed, 1)
            schedule, heads = part.plan.schedule._replace(epochs=part.plan.base_epochs), []
            for bag in bags(np.arange(len(features)), part.plan.m, self.stages.options.alpha).T:
                rows, plain = bag.nonzero()[:, 0], self.stages.plain
                heads.append(
                    fit_head(
                        part.new_head(rows), features, plain, rows, LOSSES["ce"], schedule, lambda _: None
                    )
                )
            return np.mean([head.log_probabilities(features).exp().detach().numpy() for head in heads], 0)

        return torch.from_numpy(
            kept(self.file("heads", m=self.stages.parts[0].plan.m, alpha=self.stages.options.alpha), train)
        )

    def all_votes(self) -> Tensor:
        """The mean over the base classifiers, most of which trained on the row."""
        return self._votes()[0]

    def squared(self) -> Tensor:
        """The trainer's."""
        return self.all_votes() ** LINEAR_POWER

    def softer(self) -> Tensor:
        return (self.all_votes().log() / SOFTER).softmax(1)

    def out_of_bag(self) -> Tensor:
        """The mean over those that did not."""
        return self._votes()[1]

    def both_towers(self) -> Tensor:
        """The geometric mean with an n-gram model that did not train on the row either."""
        ngrams = torch.from_numpy(kept(self.file("ngrams"), self._ngram_logits))
        return ((self.out_of_bag().log() + ngrams) / 2).softmax(1)

    def label_names(self) -> Tensor:
        """Half of the probability goes to the labels whose names are like the true one's."""
        vectors = torch.from_numpy(kept(self.file("names"), self._name_vectors))
        neighbours = (NAME_SCALE * vectors @ vectors.T).softmax(1)
        return (self.out_of_bag() + neighbours[self.stages.train.labels]) / 2

    def _votes(self) -> Tensor:
        def train() -> np.ndarray:
            voters = list(self.stages.ensemble())
            votes = torch.stack([head.log_probabilities(own).exp().detach() for head, own, _ in voters])
            unseen = ~torch.stack([cast(Tensor, voter.seen) for voter in voters])  # [m, rows]
            shares = functional.normalize((unseen | ~unseen.any(0)).float(), p=1, dim=0)
            return torch.stack([votes.mean(0), (votes * shares[:, :, None]).sum(0)]).numpy()

        file = self.file("votes", m=self.stages.parts[0].plan.m, alpha=self.stages.options.alpha)
        return torch.from_numpy(kept(file, train))

    def _name_vectors(self) -> np.ndarray:
        encoder = create_encoder(plan_for(examples := self.examples(), ENCODERS["text"]), examples)
        rows = [encoder.prepare(name_as_text(name)) for name in examples.catalog.names]
        return functional.normalize(encoder.embed(rows)).numpy()

    def _ngram_logits(self) -> np.ndarray:
        """By the recipe that gives each row features out of fold, whatever the number of labels."""
        examples, config = self.examples(), self.stages.options
        seed_stage(config.seed, 6)
        plan = plan_for(examples, replace(config, encoder="ngram")).towers[0]
        tower = NgramTower.create(plan._replace(recipe="margins"), examples)
        features, head = tower.learn(examples.each(tower.preprocessor.prepare), examples, config)[:2]
        assert features is not None and head is not None
        head.calibrate(Labelled(features, self.stages.train.labels))
        return head.log_probabilities(features).detach().numpy()


TEACHERS: dict[str, Callable[[Teachers], Tensor]] = {
    "squared": Teachers.squared,
    "all votes": Teachers.all_votes,
    "whole heads": Teachers.whole_heads,
    "softer": Teachers.softer,
    "out of bag": Teachers.out_of_bag,
    "both towers": Teachers.both_towers,
    "label names": Teachers.label_names,
}
