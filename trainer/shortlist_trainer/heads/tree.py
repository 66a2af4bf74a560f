"""A probabilistic label tree: routers over the labels of a trained flat head."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from shortlist_core.format.compiled import BLOCK_ROWS, LABEL_BITS, ROUTER_BITS, Blocks, Layer, SearchTree
from shortlist_core.format.schema import HeadSettings
from shortlist_core.request.batch import Query, query_feeds
from shortlist_core.runtime.compiled.search import decoder
from shortlist_trainer.heads.base import Head, Labelled
from shortlist_trainer.heads.calibration import best_temperature, fit_temperature, summarised
from shortlist_trainer.heads.flat import FlatHead
from shortlist_trainer.heads.losses import NOTHING, Targets
from shortlist_trainer.heads.partial import chosen_outputs
from shortlist_trainer.heads.shape import Tree
from shortlist_trainer.heads.trunks import built_trunk

ROWS_PER_TASK = 512
FLAT_ROWS = 2_000


class Found(NamedTuple):
    ids: Tensor  # [rows, k]
    scores: Tensor  # [rows, k]
    opened: Tensor  # [rows]


def search_rows(
    tree: SearchTree, values: Tensor, k: int, head: HeadSettings, excluded: Tensor | None = None
) -> Found:
    """The best labels of a search with the form and the ε of `head`."""
    decode = decoder(tree, head)

    def run(start: int) -> list[Tensor]:
        some = values[start : start + ROWS_PER_TASK].detach().contiguous()
        options = query_feeds([Query(k, head.epsilon)] * len(some))
        if excluded is not None:
            options = options | {"deny": excluded[start : start + ROWS_PER_TASK].contiguous().numpy()}
        ids, scores, _, opened = decode(some.numpy(), options)
        return [torch.from_numpy(array) for array in (ids, scores, opened)]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        parts = list(pool.map(run, range(0, len(values), ROWS_PER_TASK)))
    return Found(*map(torch.cat, zip(*parts, strict=True)))


NODE_BUDGET = 512
"""The most nodes that ε may open on one level for one row."""


class PathLevel(NamedTuple):
    """One level of the paths to some labels of each row."""

    logits: Tensor  # [rows, paths, arity]: the node on the path and its siblings; one path at the root
    parents: Tensor  # [rows, paths]
    slots: Tensor  # [rows, labels]: which of the siblings is on the path


class TreeHead(Head):
    kind = "tree"
    searches = True
    max_list_length = 100  # it opens as many nodes as it lists labels
    _ranking: tuple[Any, Any]

    def __init__(self, settings: HeadSettings) -> None:
        super().__init__(built_trunk(settings), settings.label_count)
        self._settings, level_sizes, routing_width = settings, settings.level_sizes, settings.routing_width
        self.rescore, self.epsilon = settings.rescore, settings.epsilon
        self.node_budget, self.oversampling = settings.node_budget, settings.oversampling
        self.renormalizes, self._ranking = bool(settings.renormalizes), (None, None)
        self.routing = nn.Linear(self.trunk.width, routing_width) if routing_width else None
        width = routing_width or self.trunk.width
        self.routers = nn.ModuleList(nn.Linear(width, size) for size in level_sizes[:-1])
        self.register_buffer("child_counts", torch.zeros(1 + sum(level_sizes[:-1]), dtype=torch.long))

    @classmethod
    def build(cls, settings: HeadSettings) -> Self:
        return cls(settings)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_ranking": (None, None)}

    def settings(self) -> HeadSettings:
        tuned = {name: getattr(self, name) for name in ("rescore", "epsilon", "node_budget", "oversampling")}
        return replace(self._settings, **tuned)

    @classmethod
    def over(cls, flat: FlatHead, tree: Tree, order: np.ndarray, routing_width: int) -> Self:
        """Untrained routers over frozen label weights. Label i of the tree is label order[i] of `flat`.

        With a `routing_width` of 0 the routers are linear, and start at the mean direction of their labels.
        """
        shape = replace(flat.settings(), kind=cls.kind, level_sizes=tree.sizes, routing_width=routing_width)
        head = cls(replace(shape, rescore=False, epsilon=0.0, node_budget=NODE_BUDGET))
        head.trunk = copy.deepcopy(flat.trunk).requires_grad_(False)
        head.output.requires_grad_(False)
        torch.index_select(flat.output.weight.detach(), 0, torch.from_numpy(order), out=head.output.weight)
        head.output.bias.copy_(flat.output.bias.detach()[order])
        head.get_buffer("child_counts").copy_(torch.from_numpy(np.concatenate(tree.child_counts)))
        for level in range(0 if routing_width else tree.depth - 1):
            sums = torch.zeros(tree.sizes[level], head.trunk.width)
            sums.index_add_(0, torch.from_numpy(tree.ancestors[level]), head.output.weight)
            head.layer(level).weight.data.copy_(nn.functional.normalize(sums))
            head.layer(level).bias.data.zero_()
        return head

    def with_labels(self, parents: np.ndarray, weights: Tensor, biases: Tensor) -> Self:
        """The same routers over other labels, sorted by their `parents`. A node without labels goes."""
        state, counts = (
            self.state_dict() | {"output.weight": weights, "output.bias": biases},
            list[np.ndarray](),
        )
        for level in reversed(range(self.tree.depth)):
            kept, children = np.unique(parents, return_counts=True)
            counts.insert(0, children)
            if level:
                parents = self.tree.parents[level - 1][kept]
                for name in (f"routers.{level - 1}.{part}" for part in ("weight", "bias")):
                    state[name] = state[name][kept]
        head = type(self)(replace(self.settings(), label_count=len(weights), level_sizes=Tree(counts).sizes))
        head.trunk = self.trunk
        head.load_state_dict(state | {"child_counts": torch.from_numpy(np.concatenate(counts))})
        return head.eval().requires_grad_(False)

    @cached_property
    def tree(self) -> Tree:
        levels = self.get_buffer("child_counts").split([1, *self._settings.level_sizes[:-1]])
        return Tree([counts.numpy() for counts in levels])

    def layer(self, level: int) -> nn.Linear:
        """The last level reads the trunk's output, and the others `routed` of it."""
        return [*self.routers, self.output][level]

    def routed(self, values: Tensor) -> Tensor:
        return values if self.routing is None else self.routing(values).relu()

    def forward(self, features: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
        """log Q of the positives, and in one more column the log of all other labels' Q together."""
        log_q, off_path = features.new_zeros(len(features), 1), []
        for logits, parents, slots in self._steps(features, targets.positives):
            siblings = logits.log_softmax(2) + log_q[:, :, None]
            arity, paths = siblings.shape[2], parents.shape[1]
            # Paths that share a parent all read the first one's siblings, so that none is counted twice.
            first = (parents[:, :, None] == parents[:, None, :]).int().argmax(2)
            repeated = first != torch.arange(paths)
            siblings, places = (
                siblings.masked_fill(repeated[:, :, None], NOTHING).flatten(1),
                first * arity + slots,
            )
            log_q = siblings.gather(1, places)
            off_path.append(siblings.scatter(1, places, NOTHING).logsumexp(1))
        others = torch.stack(off_path, 1).logsumexp(1, keepdim=True)
        return torch.cat([log_q, others], 1), targets.in_first_columns()

    def _steps(self, features: Tensor, labels: Tensor) -> Iterator[PathLevel]:
        values = self.trunk(features)
        routing, tree = self.routed(values), self.tree
        parents = labels.new_zeros(len(labels), 1)
        for level, (children, padding) in enumerate(self._children):
            if level == 0:
                logits = self.layer(0)(routing)[:, None]
            else:
                inputs, ids = values if level == tree.depth - 1 else routing, children[parents]
                logits = (
                    chosen_outputs(self.layer(level), inputs, ids.flatten(1)).view_as(ids) + padding[parents]
                )
            nodes = torch.from_numpy(tree.ancestors[level])[labels]
            yield PathLevel(logits, parents, nodes - children[parents, 0])
            parents = nodes

    @cached_property
    def _children(self) -> list[tuple[Tensor, Tensor]]:
        """Each level's ids [parents, arity], and what to add to their logits to blank the padding."""
        tables = (map(torch.from_numpy, self.tree.children(level)) for level in range(self.tree.depth))
        return [(ids, torch.where(real, 0.0, NOTHING)) for ids, real in tables]

    @staticmethod
    def log_link(logits: Tensor) -> Tensor:
        """From the logits of siblings, on the last axis, to their log-probabilities."""
        return logits.log_softmax(-1)

    def log_probabilities(self, features: Tensor) -> Tensor:
        """What a search returns at ε = 0."""
        values = self.trunk(features)
        return self.log_link(self.output(values)) if self.rescore else self.log_q(values, self.tree.depth)

    def log_q(self, values: Tensor, depth: int) -> Tensor:
        """The log probabilities of all nodes so many levels under the root."""
        routing, log_q = self.routed(values), values.new_zeros(len(values), 1)
        for level, (children, padding) in enumerate(self._children[:depth]):
            logits = self.layer(level)(values if level == self.tree.depth - 1 else routing)
            log_q = (self.log_link(logits[:, children] + padding) + log_q[:, :, None])[:, padding == 0]
        return log_q

    @torch.no_grad()
    def fit_temperature(
        self, features: Tensor, labels: Any, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        """The routers' temperature and its log loss. The labels' weights come calibrated."""
        steps = list(self._steps(features, labels[:, None]))[:-1]

        def loss_at(temperature: float) -> float:
            losses = (nn.functional.cross_entropy(s.logits[:, 0] / temperature, s.slots[:, 0]) for s in steps)
            return float(sum(losses))

        return best_temperature(loss_at)

    @torch.no_grad()
    def apply_temperature(self, temperature: float) -> None:
        for parameter in self.routers.parameters():
            parameter.div_(temperature)

    @torch.no_grad()
    def flat_temperature(self, valid: Labelled) -> float | None:
        if not (self.rescore and self.epsilon) or self.multilabel or self.renormalizes:
            return None
        features, labels, _ = valid
        slices = zip(self.slices(features[:FLAT_ROWS]), self.slices(labels[:FLAT_ROWS]), strict=True)
        parts = [summarised(self.log_probabilities(some), true) for some, true in slices]
        return fit_temperature(*map(torch.cat, zip(*parts, strict=True)))[0]

    def search_tree(self, int8: bool) -> SearchTree:
        """In int8, a tree that oversamples gets the arrays of its coarse pass too."""

        def joined(*layers: nn.Linear) -> list[np.ndarray]:
            parts = zip(*(layer.parameters() for layer in layers), strict=True)
            return [(torch.cat(part) if part[1:] else part[0]).detach().numpy() for part in parts]

        (weights, biases), routers, counts = (
            joined(self.output),
            joined(*self.routers),
            self.tree.child_counts,
        )
        trunk = joined(self.routing) if self.routing else (weights[:0], biases[:0])
        with_root = (np.insert(part, 0, 0, axis=0) for part in routers)
        layers = (Layer.pack(matrix, bias, int8) for matrix, bias in (trunk, with_root, (weights, biases)))
        tree = SearchTree.of(counts, *layers)
        if not (int8 and self.oversampling):
            return tree
        # Most of a block would be padding under a node with few children.
        if (arities := np.concatenate(counts[:-1])).mean() >= BLOCK_ROWS:
            tree = tree._replace(coarse_routers=Blocks.pack(routers[0], routers[1], arities, ROUTER_BITS))
        if counts[-1].mean() >= BLOCK_ROWS / 2:
            means = np.add.reduceat(weights, self.tree.first_children[-1]) / counts[-1][:, None].astype(
                np.float32
            )
            centres = Layer.pack(means, np.zeros(len(means), np.float32), int8)
            residuals = (centres.weights[:, : means.shape[1]] * -centres.scales[:, None]).repeat(
                counts[-1], 0
            )
            residuals += weights
            tree = tree._replace(
                coarse_labels=Blocks.pack(residuals, biases, counts[-1], LABEL_BITS), centres=centres
            )
        return tree

    def ranking_tree(self) -> SearchTree:
        """In int8 if it has a coarse pass, as it will rank. It is kept until a weight changes."""
        state = bool(self.oversampling), [(part.data_ptr(), part._version) for part in self.parameters()]
        if state != self._ranking[0]:
            self._ranking = state, self.search_tree(int8=state[0])
        return self._ranking[1]

    @torch.no_grad()
    def top_k(self, features: Tensor, k: int, excluded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The k best labels, by a search in this head's form and at its ε."""
        k = min(k, self.label_count)
        found = search_rows(self.ranking_tree(), self.trunk(features), k, self.settings(), excluded)
        return found.scores, found.ids
