"""C-Tran on frozen features: a transformer over the image's tokens and a token for each label.

Lanchantin, Wang, Ordonez and Qi, 2021. It is narrow enough for a CPU. So that this costs it nothing beside
the other losses, its outputs are added to the scores of their head, and it starts where they do.
"""

import torch
from torch import Tensor, nn

from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.losses import Loss, Targets
from shortlist_trainer.heads.trunks import Trunk

WIDTH, LAYERS, HEADS, IMAGE_TOKENS = 64, 3, 4, 4
MOST_KNOWN = 0.75
"""In training, a row is told the truth about up to this share of the labels."""
UNKNOWN, NEGATIVE, POSITIVE = range(3)


class CTran(FlatHead):
    def __init__(self, reads: int | Trunk, label_count: int) -> None:
        super().__init__(reads, label_count)
        self.image = nn.Linear(self.trunk.width, IMAGE_TOKENS * WIDTH)
        self.labels = nn.Parameter(torch.randn(label_count, WIDTH))
        self.states = nn.Embedding(3, WIDTH, padding_idx=UNKNOWN)
        layers = (
            nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, dropout=0.0, batch_first=True)
            for _ in range(LAYERS)
        )
        self.transformer = nn.Sequential(nn.LayerNorm(WIDTH), *layers)
        self.readout = nn.Parameter(torch.zeros(label_count, WIDTH))

    def logits(self, features: Tensor, states: Tensor | None = None) -> Tensor:
        """states: [rows, labels], what is known of each. By default nothing is."""
        values, labels = self.trunk(features), self.labels.expand(len(features), -1, -1)
        image = self.image(values).view(len(features), IMAGE_TOKENS, WIDTH)
        tokens = torch.cat([image, labels if states is None else labels + self.states(states)], 1)
        return self.output(values) + (self.transformer(tokens)[:, IMAGE_TOKENS:] * self.readout).sum(2)

    def losses(self, features: Tensor, targets: Targets, loss: Loss) -> Tensor:
        """Label mask training, for a loss that is a sum over labels: the known ones give no gradient."""
        truth = torch.full((len(features), self.label_count), NEGATIVE).scatter(
            1, targets.positives, POSITIVE
        )
        known = torch.rand(truth.shape) < MOST_KNOWN * torch.rand(len(truth), 1)
        scores = self.logits(features, truth.where(known, UNKNOWN))
        return loss.function(scores.where(~known, scores.detach()), targets)
