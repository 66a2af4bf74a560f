"""Checks an exported model against the torch model that it came from."""

import copy
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import GPU_GRAPH, Figures, Gaps
from shortlist_core.request.ranking import Ranking
from shortlist_core.runtime.gpu.engine import GpuEngine
from shortlist_core.runtime.onnx import Hardware
from shortlist_core.runtime.ranker import Ranker
from shortlist_core.system.cpus import usable_cpus
from shortlist_export.probes import probes
from shortlist_trainer.heads import Head
from shortlist_trainer.heads.allowance import accuracy_lost
from shortlist_trainer.heads.trunks import JoinedTrunk
from shortlist_trainer.model import TrainedModel

PARITY_ROWS = 96
BATCH_SIZES = (1, 3, 7, PARITY_ROWS)
K = 5
GATE_MARGIN = 0.03


TOLERANCES = {"fp32": Gaps(1e-4, 2e-3, 1e-4), "fp16": Gaps(3e-3, 0.05, 0.01), "int8": Gaps(0.04, 0.3, 1e-4)}
"""Past these, an export is refused."""
COARSE = TOLERANCES["int8"]._replace(between_batches=0.01)
"""A coarse pass rounds its input to 8 bits, where an encoder's last bit can move a node across ε."""
STRAY_SEARCHES = 2
"""Rows that count only toward the mean gap: in int8, a search now and then misses a row's best label."""
INT8_MEAN_GAP = 0.025
"""Past this, int8 is not worth its speed."""


def int8_cost(gaps: dict[str, float], trained: Figures, exported: Figures) -> str | None:
    """What int8 has cost, if that is too much. Without rows, there are no figures."""
    if trained and (lost := accuracy_lost(trained, exported)):
        return f"int8 loses {lost}"
    gap = Gaps(**gaps).mean
    return f"int8 moves the scores by {gap:.3f} on average" if gap > INT8_MEAN_GAP else None


class ParityError(ModelError):
    pass


@dataclass
class ParityCheck:
    inputs: list[Any]
    features: Tensor
    """What `head` reads for them."""
    head: Head
    positions: np.ndarray

    @classmethod
    @torch.no_grad()
    def of(cls, model: TrainedModel) -> Self:
        """On the validation rows if they are at hand, and else on made-up inputs."""
        inputs = made_up = probes(model, model.encoder.towers[0].preprocessor)
        if model.holdout:
            inputs = list(model.holdout.inputs[:2048])
            # Spread over all lengths, from the shortest to the longest.
            by_length = np.argsort(
                [len(value) if isinstance(value, Sized) else 0 for value in inputs], kind="stable"
            )
            chosen = by_length[np.linspace(0, len(inputs) - 1, PARITY_ROWS).astype(int)]
            inputs = [inputs[row] for row in np.random.default_rng(0).permutation(chosen)]
            if model.holdout.learned:  # the model is too sure of them to show much
                inputs[::2] = made_up[::2]
        features = model.features(inputs, "Scoring rows for the parity check")
        check = cls(inputs, features, model.head, model.positions)
        if isinstance(trunk := model.head.trunk, JoinedTrunk) and trunk.rule:
            margins = trunk.margins(check.features)[:, 0].abs()  # rounding may move a row across the gate
            clear = (margins >= min(GATE_MARGIN, margins.median().item())).nonzero()[:, 0].tolist()
            check.inputs, check.features = [check.inputs[row] for row in clear], check.features[clear]
        return check

    def run(
        self, folder: Path, precision: str, threads: int | None = None
    ) -> tuple[dict[str, float], Ranker]:
        """The widest gaps of any engine, or `ParityError` if one is too wide; and the default `Ranker`."""
        widest, files = dict[str, float](), ModelFiles(folder)
        flat_on_gpu = GPU_GRAPH in files.manifest.files and not files.manifest.export.beam
        for engine in reversed((*files.manifest.engines, *["gpu"] * flat_on_gpu)):
            ranker = Ranker.load(folder, threads=threads, engine=engine.replace("gpu", "graph"))
            if engine == "gpu":
                ranker._engine = GpuEngine(files, GPU_GRAPH, Hardware(threads or usable_cpus()))
            coarse = self._is_coarse(engine, precision)
            for name, gap in self._gaps(ranker._without_second_stage(), engine, precision)._asdict().items():
                if not gap <= (allowed := getattr(COARSE if coarse else TOLERANCES[precision], name)):
                    raise ParityError(
                        f"the {precision} export ({engine} engine) disagrees with the trained model: "
                        f"its scores' gap ({name.replace('_', ' ')}) is {gap:.2g}, and {allowed:g} is allowed"
                    )
                widest[name] = max(gap, widest.get(name, 0))
        return widest, ranker

    def _is_coarse(self, engine: str, precision: str) -> bool:
        return engine == "compiled" and precision == "int8" and bool(getattr(self.head, "oversampling", 0))

    def _gaps(self, ranker: Ranker, engine: str, precision: str) -> Gaps:
        # Flat scoring of a tree is slow, and shares its encoder with the other engines.
        flat = engine == "flat" or (engine == "gpu" and self.head.label_count > K)
        runs = [self._ranked(ranker, size) for size in BATCH_SIZES[-2 if flat else 0 :]]
        scores = np.array([[ranking.scores for ranking in run] for run in runs])  # [runs, rows, k]
        searches = self.head.searches and not flat
        expected = self._searched(self._is_coarse(engine, precision)) if searches else self._scored()
        gaps = np.array(
            [
                _gap(reference, ranking, self.positions)
                for reference, ranking in zip(expected, runs[0], strict=True)
            ]
        )
        strays = STRAY_SEARCHES * (searches and precision == "int8")
        worst, between_batches = np.sort(gaps)[-1 - strays], np.ptp(scores, axis=0).max()
        return Gaps(float(gaps.mean()), float(worst), float(between_batches))

    def _ranked(self, ranker: Ranker, size: int) -> list[Ranking]:
        starts = range(0, len(self.inputs), size)
        return [
            ranking
            for i in starts
            for ranking in ranker.rank_many(self.inputs[i : i + size], K, repeats=self.head.renormalizes)
        ]

    @torch.no_grad()
    def _scored(self) -> Iterator[Tensor]:
        for features in self.head.slices(self.features):
            yield from self.head.log_probabilities(features).exp()

    def _searched(self, coarse: bool) -> Iterator[Tensor]:
        """A label that the search did not return is known only to score no more than its last."""
        head = copy.copy(self.head)
        if not coarse:
            vars(head)["oversampling"] = 0
        for scores, ids in zip(*head.top_k(self.features, K), strict=True):
            yield scores[-1].repeat(self.head.label_count).index_put_((ids,), scores)


def _gap(expected: Tensor, ranking: Ranking, positions: np.ndarray) -> float:
    """Compares by label and by rank, so a near tie in another order is no gap but a missed label is."""
    by_label, by_rank = expected[positions[ranking.ids]], expected.topk(len(ranking.ids)).values
    return (torch.stack([by_label, by_rank]) - torch.tensor(ranking.scores)).abs().max().item()
