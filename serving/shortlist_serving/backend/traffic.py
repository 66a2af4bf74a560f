"""What each version's answers look like, so that drift shows in the metrics."""

from bisect import bisect_left
from functools import partial

from prometheus_client import Counter, Histogram

from shortlist_core.request.batch import PADDING_ID, RankedBatch

_BOUNDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_LABELS = ("model", "version")

RANKINGS = Counter("shortlist_rankings", "Rows answered.", _LABELS)
EMPTY_LISTS = Counter("shortlist_empty_lists", "Rows answered with no label.", _LABELS)
ESCALATIONS = Counter(
    "shortlist_escalations", "Rows that a cascade's n-grams left to the joined model.", _LABELS
)
TOP_SCORE = Histogram("shortlist_top_score", "The first score of each list.", _LABELS, buckets=_BOUNDS)
FAMILIARITY = Histogram("shortlist_familiarity", "The familiarity of each row.", _LABELS, buckets=_BOUNDS)


class Traffic:
    """One version's series. They exist, at zero, from the time that it loads."""

    def __init__(self, model: str, version: str) -> None:
        self._rankings = RANKINGS.labels(model, version)
        self._empty_lists = EMPTY_LISTS.labels(model, version)
        self._escalations = ESCALATIONS.labels(model, version)
        self._top_score = TOP_SCORE.labels(model, version)
        self._familiarity = FAMILIARITY.labels(model, version)

    def record(self, batch: RankedBatch) -> None:
        firsts = batch.ids[:, 0].tolist()
        self._rankings.inc(len(firsts) - len(batch.errors))
        if empty := firsts.count(PADDING_ID) - len(batch.errors):
            self._empty_lists.inc(empty)
        scores = zip(firsts, batch.scores[:, 0].tolist(), strict=True)
        _observe(self._top_score, [score for label, score in scores if label != PADDING_ID])
        if batch.familiarity is not None:
            _observe(self._familiarity, [value for (value,) in batch.familiarity.tolist() if value == value])
        if batch.escalated is not None:
            self._escalations.inc(batch.escalated.tolist().count([True]))


def _observe(histogram: Histogram, values: list[float]) -> None:
    """One write for each bucket. `Histogram.observe` makes two for each value, and has no form for many."""
    counts: dict[int, int] = {}
    for bucket in map(partial(bisect_left, _BOUNDS), values):
        counts[bucket] = counts.get(bucket, 0) + 1
    for bucket, count in counts.items():
        histogram._buckets[bucket].inc(count)
    histogram._sum.inc(sum(values))
