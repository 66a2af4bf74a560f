"""Next-item methods that only count: popularity, the user's own items, successors, item-kNN and EASE."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from scipy.sparse import csr_array

Scorer = Callable[[Sequence[np.ndarray]], np.ndarray]
"""From histories of item numbers, oldest first, to scores [histories, items]."""
DECAYS = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0)


def bags(histories: Sequence[np.ndarray], items: int, decay: float = 1.0) -> csr_array:
    """[histories, items], where each older event counts `decay` times as much."""
    weights = np.concatenate([decay ** np.arange(len(history))[::-1] for history in histories])
    rows = np.repeat(np.arange(len(histories)), list(map(len, histories)))
    return csr_array((weights, (rows, np.concatenate(histories))), (len(histories), items))


def settings_of(
    users: Sequence[np.ndarray], groups: Sequence[np.ndarray], items: int
) -> Iterator[tuple[str, str, Scorer]]:
    """Each method, setting and scorer. The items of a user, or of one of `groups`, go together."""
    popularity = bags(users, items).sum(0)
    ties = 1e-6 * popularity / popularity.max()

    def through(matrix: np.ndarray | None, decay: float) -> Scorer:
        def scores(histories: Sequence[np.ndarray]) -> np.ndarray:
            bag = bags(histories, items, decay)
            return (bag.toarray() if matrix is None else bag @ matrix) + ties

        return scores

    yield "Popularity", "", lambda histories: np.tile(popularity, (len(histories), 1))
    follows = np.zeros((items, items), np.float32)
    np.add.at(
        follows,
        tuple(np.concatenate([user[part] for user in users]) for part in (slice(-1), slice(1, None))),
        1,
    )
    follows /= np.maximum(follows.sum(1, keepdims=True), 1)
    for decay in (0.0, *DECAYS):
        yield "The user's own items", f"decay {decay}", through(None, decay)
        yield "Counts of what follows", f"decay {decay}", through(follows, decay)
    for name, sets in (("users", users), ("baskets", groups))[: 1 + bool(groups)]:
        seen = (bags(sets, items) > 0).astype(np.float32)
        gram = (seen.T @ seen).toarray()
        norms = np.sqrt(np.maximum(gram.diagonal(), 1))
        for own, decay in product((0.0, 1.0), DECAYS):
            cosines = gram / norms / norms[:, None]
            np.fill_diagonal(cosines, own)
            yield "Item-kNN", f"{name}, decay {decay}, itself {own}", through(cosines, decay)
        for ridge in (30, 200, 1_000):
            inverse = np.linalg.inv(gram + ridge * np.eye(items, dtype=np.float32))
            for own, decay in product((0, 0.1, 0.3), DECAYS):
                weights = inverse / -inverse.diagonal()
                np.fill_diagonal(weights, own)
                yield "EASE", f"{name}, λ {ridge}, decay {decay}, itself {own}", through(weights, decay)
