"""The ε-approximate search in standard ONNX operators. docs/trees.md defines it.

A frontier is a matrix of one level's nodes, sorted by id within each row so that TopK breaks ties by id.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from shortlist_core.format.compiled import BOUND_MARGIN
from shortlist_export.decoder.node_logits import Int8NodeLogits, NodeLogits
from shortlist_export.decoder.selection import BLOCKED, Answer, Request, columns, widest
from shortlist_export.graph.builder import FLOAT, INT64, Builder
from shortlist_trainer.heads import TreeHead
from shortlist_trainer.heads.losses import NOTHING

SOMETHING = NOTHING / 2
"""Any log Q above this belongs to a real node."""


class Frontier(NamedTuple):
    nodes: ir.Value  # [rows, width]
    log_q: ir.Value  # [rows, width]; NOTHING in the padding


class TreeGraph:
    def __init__(self, build: Builder, head: TreeHead, request: Request, int8: bool = False) -> None:
        self.build, self.head, self.request = build, head, request
        self.logits = (Int8NodeLogits if int8 else NodeLogits)(build, head)
        self.last = head.tree.depth - 1

    def all_probabilities(self) -> ir.Value:
        """Q of every label [rows, labels], level by level."""
        op, tree, routing = self.build.op, self.head.tree, self._routing()
        log_q = self._log_link(self.logits.of_level(0, routing))
        for level in range(1, tree.depth):
            logits = self.logits.of_level(level, self.request.features if level == self.last else routing)
            children, real = self.logits.children(level), tree.children(level)[1]
            padding = self.build.constant(np.where(real, np.float32(0), np.float32(NOTHING)))
            siblings = self._log_link(
                op.Add(op.Gather(logits, children, axis=1), padding)
            )  # [rows, parents, arity]
            padded = op.Reshape(op.Add(siblings, op.Unsqueeze(log_q, [2])), [0, -1])
            log_q = op.Gather(padded, self.build.constant(np.flatnonzero(real)), axis=1)
        return op.Exp(log_q)

    def search(self, width: ir.Value) -> Answer:
        op, request, routing = self.build.op, self.request, self._routing()
        log_q = self._log_link(self.logits.of_top(routing))
        top = Frontier(op.Expand(columns(self.build, log_q), op.Shape(log_q)), log_q)
        least = op.Add(request.k, op.ReduceSum(op.Cast(op.GreaterOrEqual(request.deny, 0), to=INT64), [1]))
        floor = op.Max(op.Log(request.epsilon), SOMETHING)
        if not self.head.rescore:
            # A narrow pass first. No node below its k-th score can hold a better label.
            narrow, _ = self._descend(top, routing, op.Constant(value_float=0.0), least)
            kth = self._kth(self._best(narrow, width))
            floor = op.Max(floor, op.Sub(kth, op.Mul(op.Sub(1.0, kth), BOUND_MARGIN)))
        labels, unopened = self._descend(top, routing, floor, least)
        best = self._best(labels, width)
        exact = op.Less(unopened, SOMETHING)
        if not self.head.rescore:
            exact = op.Or(exact, op.Greater(self._kth(best), unopened))
        return Answer(
            best.nodes, op.Where(op.Greater(best.log_q, SOMETHING), op.Exp(best.log_q), BLOCKED), exact
        )

    def beam(self, nodes: int, width: ir.Value) -> Answer:
        """A search that opens so many nodes of each level, whatever their Q. It takes no filter."""
        op, head, routing = self.build.op, self.head, self._routing()
        log_q, ids = self._log_link(self.logits.of_top(routing)), None
        for level in range(1, self.last + 1):
            log_q, places = op.TopK(log_q, [min(nodes, head.tree.sizes[level - 1])], _outputs=2)
            parents = places if ids is None else op.GatherElements(ids, places, axis=1)
            logits = self.logits.of_beam(
                level, self.request.features if level == self.last else routing, parents
            )
            if level == self.last and head.rescore:
                log_q = self._log_link(op.Reshape(logits, [0, -1]))
            else:
                log_q = op.Reshape(op.Add(self._log_link(logits), op.Unsqueeze(log_q, [2])), [0, -1])
            ids = op.Reshape(op.Gather(self.logits.children(level), parents), [0, -1])
        log_q, places = op.TopK(log_q, width, _outputs=2)
        scores = op.Where(op.Greater(log_q, SOMETHING), op.Exp(log_q), BLOCKED)
        return Answer(op.GatherElements(ids, places, axis=1), scores, op.Less(self.request.k, 0))

    def _log_link(self, logits: ir.Value) -> ir.Value:
        op = self.build.op
        return op.Neg(op.Softplus(op.Neg(logits))) if self.head.multilabel else op.LogSoftmax(logits)

    def _routing(self) -> ir.Value:
        if self.head.routing is None:
            return self.request.features
        return self.build.op.Relu(self.build.linear(self.request.features, self.head.routing, "routing"))

    def _descend(
        self, top: Frontier, routing: ir.Value, floor: ir.Value, least: ir.Value
    ) -> tuple[Frontier, ir.Value]:
        """The labels of the opened nodes, and each row's best log Q left unopened."""
        frontier, unopened = top, []
        for level in range(1, self.last + 1):
            parents, left_out = self._prune(frontier, floor, least)
            unopened.append(left_out)
            frontier = self._expand(level, parents, self.request.features if level == self.last else routing)
        return frontier, self.build.op.Max(*unopened)

    def _prune(self, frontier: Frontier, floor: ir.Value, least: ir.Value) -> tuple[Frontier, ir.Value]:
        op, build = self.build.op, self.build
        above = op.ReduceSum(op.Cast(op.Greater(frontier.log_q, floor), to=INT64), [1])
        count = op.Max(op.Min(above, self.head.node_budget), least)  # [rows, 1]
        available = op.Shape(frontier.log_q, start=1)
        log_q, places = op.TopK(frontier.log_q, widest(build, op.Add(count, 1), available), _outputs=2)
        kept = op.Less(columns(build, log_q), count)
        left_out = op.ReduceMax(op.Where(kept, NOTHING, log_q), [1])
        places, order = op.TopK(places, op.Shape(places, start=1), largest=0, _outputs=2)
        log_q = op.GatherElements(op.Where(kept, log_q, NOTHING), order, axis=1)
        return Frontier(op.GatherElements(frontier.nodes, places, axis=1), log_q), left_out

    def _expand(self, level: int, parents: Frontier, inputs: ir.Value) -> Frontier:
        """Only real (row, parent) pairs gather weights, so one hard row does not widen the others' work."""
        op, table = self.build.op, self.logits.children(level)
        is_open = op.Reshape(op.Greater(parents.log_q, SOMETHING), [-1])
        pairs = op.Reshape(op.NonZero(is_open), [-1])
        opened = op.Gather(op.Reshape(parents.nodes, [-1]), pairs)
        rows = op.Div(pairs, op.Shape(parents.nodes, start=1))
        logits = self.logits.of_children(level, inputs, rows, opened)

        # Back to rows. Padding reads some pair's values, which its NOTHING then blanks.
        pair_of = op.Reshape(op.Sub(op.CumSum(op.Cast(is_open, to=INT64), 0), 1), op.Shape(parents.nodes))
        if level == self.last and self.head.rescore:
            blanks = op.Where(op.Greater(parents.log_q, SOMETHING), op.Constant(value_float=0.0), NOTHING)
            log_q = self._log_link(
                op.Reshape(op.Add(op.Gather(logits, pair_of), op.Unsqueeze(blanks, [2])), [0, -1])
            )
        else:
            log_q = op.Reshape(
                op.Add(op.Gather(self._log_link(logits), pair_of), op.Unsqueeze(parents.log_q, [2])), [0, -1]
            )
        return Frontier(op.Reshape(op.Gather(table, parents.nodes), [0, -1]), log_q)

    def _best(self, labels: Frontier, width: ir.Value) -> Frontier:
        """The best `width` labels that are not denied."""
        build, deny = self.build, self.request.deny
        (log_q,) = build.choose(
            build.op.GreaterOrEqual(deny, 0),
            lambda: [self._without_denied(labels)],
            lambda: [labels.log_q],
            [FLOAT],
        )
        op = build.op
        log_q, places = op.TopK(log_q, width, _outputs=2)
        return Frontier(op.GatherElements(labels.nodes, places, axis=1), log_q)

    def _without_denied(self, labels: Frontier) -> ir.Value:
        op, deny = self.build.op, self.request.deny
        # One column more than there are labels, for the padding's -1 to fall on.
        shape = op.Concat(op.Shape(deny, end=1), op.Constant(value_ints=[self.head.label_count + 1]), axis=0)
        penalties = op.Expand(op.Constant(value_float=NOTHING), op.Shape(deny))
        by_label = op.ScatterElements(op.ConstantOfShape(shape), deny, penalties, axis=1)
        log_q = op.Add(labels.log_q, op.GatherElements(by_label, labels.nodes, axis=1))
        return op.LogSoftmax(log_q) if self.head.renormalizes else log_q

    def _kth(self, best: Frontier) -> ir.Value:
        op = self.build.op
        within_k = op.Less(columns(self.build, best.log_q), self.request.k)
        return op.ReduceMin(op.Where(within_k, best.log_q, 0.0), [1])
