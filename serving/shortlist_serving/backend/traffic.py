"""What each version's answers look like, so that drift shows in the metrics."""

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
        self._empty_lists.inc(firsts.count(PADDING_ID) - len(batch.errors))
        for label, score in zip(firsts, batch.scores[:, 0].tolist(), strict=True):
            if label != PADDING_ID:
                self._top_score.observe(score)
        if batch.familiarity is not None:
            for (value,) in batch.familiarity.tolist():
                if value == value:  # not NaN
                    self._familiarity.observe(value)
        if batch.escalated is not None:
            self._escalations.inc(batch.escalated.tolist().count([True]))
