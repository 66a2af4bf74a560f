"""A batch as arrays: what is asked of an engine for each row, and what it answers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from shortlist_core.errors import InputError
from shortlist_core.format.schema import ESCALATED, FAMILIARITY, QUERY_FEEDS
from shortlist_core.request.columns import frame_rows
from shortlist_core.request.ranking import Draft, Ranking
from shortlist_core.request.where import Selection

NO_IDS = np.empty(0, np.int64)
PADDING_ID = -1


class Query(NamedTuple):
    """One row's options, resolved against the model. At least k labels pass its filters."""

    k: int
    epsilon: float
    allow: np.ndarray = NO_IDS  # sorted label ids; none means no such filter
    deny: np.ndarray = NO_IDS
    selection: Selection | None = None
    """If `allow` is just its labels."""


class RankedBatch(NamedTuple):
    """The answers for some rows, as they pass from an engine to the wire."""

    ids: np.ndarray  # [rows, width], best first, then PADDING_ID
    scores: np.ndarray  # [rows, width], 0 in the padding
    exact: np.ndarray  # [rows, 1]
    opened: np.ndarray | None = None  # [rows] nodes, from an engine that counts them
    truncated: Collection[int] = ()
    errors: Mapping[int, InputError] = MappingProxyType({})
    unknown_items: Mapping[int, int] = MappingProxyType({})
    """All three name rows, and most batches have none."""
    familiarity: np.ndarray | None = None  # [rows, 1]; NaN where the encoder did not run
    escalated: np.ndarray | None = None  # [rows, 1]
    details: Mapping[int, list[dict[str, Any]]] = MappingProxyType({})

    @classmethod
    def merged(
        cls, rows: int, parts: Sequence[tuple[Sequence[int], Self]], errors: Mapping[int, InputError]
    ) -> Self:
        """Each part goes to the ascending positions beside it. A row that is in none has no labels."""
        if len(parts) == 1 and len(parts[0][0]) == rows:
            return parts[0][1]
        width = max((part.ids.shape[1] for _, part in parts), default=1)
        ids, scores = np.full((rows, width), PADDING_ID), np.zeros((rows, width), np.float32)
        exact, truncated = np.ones((rows, 1), bool), set[int]()
        exact[list(errors)], unknown = False, dict[int, int]()
        extras: dict[str, Any] = {"details": {}}
        for positions, part in parts:
            places, columns = np.array(positions), slice(part.ids.shape[1])
            ids[places, columns], scores[places, columns], exact[places] = part[:3]
            for name, blank in ((FAMILIARITY, np.float32("nan")), (ESCALATED, False)):
                if (values := getattr(part, name)) is not None:
                    if name not in extras:
                        extras[name] = np.full((rows, 1), blank)
                    extras[name][places] = values
            truncated.update(positions[row] for row in part.truncated)
            unknown |= {positions[row]: count for row, count in part.unknown_items.items()}
            extras["details"] |= {positions[row]: details for row, details in part.details.items()}
        return cls(ids, scores, exact, None, truncated, errors, unknown, **extras)

    def rankings(self, labels: Sequence[str], version: int | None = None) -> list[Ranking]:
        """A row with an error gets an empty one."""
        results, nothing = [], repeat(None)
        opened = nothing if self.opened is None else self.opened.tolist()
        familiar = nothing if self.familiarity is None else self.familiarity.ravel().tolist()
        escalated = nothing if self.escalated is None else self.escalated.ravel().tolist()
        rows = zip(
            self.ids.tolist(),
            self.scores.tolist(),
            self.exact.tolist(),
            opened,
            familiar,
            escalated,
            strict=False,
        )
        for ids, scores, (exact,), nodes, known, passed in rows:
            if ids[-1] == PADDING_ID:
                length = ids.index(PADDING_ID)
                del ids[length:], scores[length:]
            names, known = [labels[label] for label in ids], known if known == known else None
            results.append(
                ranking := Draft(names, scores, ids, exact, nodes, False, version, 0, known, passed, None)
            )
            ranking.__class__ = Ranking
        for row in self.truncated:
            object.__setattr__(results[row], "truncated", True)
        for row in self.unknown_items:
            object.__setattr__(results[row], "unknown_items", self.unknown_items[row])
        for row in self.details:
            object.__setattr__(results[row], "details", self.details[row])
        return results


def query_feeds(queries: Sequence[Query]) -> dict[str, np.ndarray]:
    """The queries as the graph's inputs, which the compiled search takes too. They may be shared."""
    first = queries[0]
    if len(queries) == 1 or all(query is first for query in queries):
        feeds = _unfiltered_feeds(first.k, first.epsilon, len(queries))
        if not len(first.allow) and not len(first.deny):
            return feeds
        if len(queries) == 1:  # as for every lone history
            lists = zip(QUERY_FEEDS[2:], first[2:4], strict=True)
            return feeds | {name: ids[None] for name, ids in lists if len(ids)}
    return _feeds(queries)


@lru_cache(maxsize=128)
def _unfiltered_feeds(k: int, epsilon: float, rows: int) -> dict[str, np.ndarray]:
    return _feeds([Query(k, epsilon)] * rows)


def _feeds(queries: Sequence[Query]) -> dict[str, np.ndarray]:
    k, epsilon, allow, deny, _ = zip(*queries, strict=True)
    columns = np.array(k, np.int64).reshape(-1, 1), np.array(epsilon, np.float32).reshape(-1, 1)
    return dict(zip(QUERY_FEEDS, (*columns, _padded(allow), _padded(deny)), strict=True))


def _padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    widest = max(map(len, lists))
    padded = np.empty((len(lists), widest or 1), np.int64)
    padded.fill(PADDING_ID)
    if widest:
        for row, ids in enumerate(lists):
            padded[row, : len(ids)] = ids
    return padded


def as_rows(inputs: Iterable[Any], keep_names: bool = True) -> list[Any]:
    """The argument of `rank_many` as a list; a lone string would be ranked letter by letter."""
    if hasattr(inputs, "columns"):  # a data frame would give its column names, not its rows
        return frame_rows(inputs, keep_names)
    if isinstance(inputs, str | bytes | bytearray | memoryview | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(
            f"rank_many takes a list of inputs, not a {type(inputs).__name__}; use rank for one input"
        )
    if getattr(inputs, "shape", ())[2:] in ((3,), (4,)):  # its lines would pass for grey images
        raise InputError("rank_many takes a list of inputs, not one image; use rank for one input")
    return list(inputs)


def raise_first_error(results: Iterable[object]) -> None:
    for position, result in enumerate(results):
        if isinstance(result, InputError):
            raise InputError(f"input {position}: {result}")
