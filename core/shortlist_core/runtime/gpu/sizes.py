"""The bytes that one row adds to a graph's largest tensor, by which a batch is cut to fit a device."""

import numpy as np

from shortlist_core.format.compiled import FIRST_CHILD
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import HISTORY_FEEDS, NGRAM_FEEDS, PIXEL_FEEDS, TOKEN_FEEDS
from shortlist_core.inputs.base import Feeds
from shortlist_core.request.batch import Query

FLOAT, ID = 4, 8
ATTENTION_HEADS, EXPANSION = 16, 4
"""As in BERT-large, whose widest layer is four times its features."""
PIXEL_EXPANSION = 16
"""A ResNet's first layer is 5 times its image, and a Swin's widest 8 times."""


def bucket(size: int, factor: int = 2) -> int:
    """The least power of `factor` that holds `size`."""
    power = 1
    while power < size:
        power *= factor
    return power


def rows_within(limit: int, row_bytes: int) -> int:
    """A power of two, so that a padded batch fits too. A larger row runs alone."""
    return 1 << max(0, (limit // row_bytes).bit_length() - 1)


def encoder_bytes(feeds: Feeds, dimension: int) -> int:
    sizes = {name: feed[0].size for name, feed in feeds.items()}
    tokens, ids = sizes.get(TOKEN_FEEDS[0], 0), sizes.get(NGRAM_FEEDS[0], sizes.get(HISTORY_FEEDS[0], 1))
    pixels = sizes.get(PIXEL_FEEDS[0], 0)
    by_token = max(EXPANSION * dimension, ATTENTION_HEADS * tokens)
    return FLOAT * max(ids * dimension, tokens * by_token, pixels * PIXEL_EXPANSION)


class DecoderSizes:
    def __init__(self, files: ModelFiles) -> None:
        head = files.manifest.head
        self._budget, self._levels = head.node_budget, list[tuple[int, int]]()
        self._width = max(files.manifest.export.width or 2 * head.dimension, head.routing_width or 0)
        scores = head.label_count + 1
        if head.kind == "tree":
            # Each level below the first: its parents, and their most children, to which all are padded.
            children = np.split(np.diff(files.array(FIRST_CHILD)), np.cumsum([1, *head.level_sizes[:-2]]))
            self._levels = [(len(counts), int(counts.max())) for counts in children[1:] if len(counts)]
            scores = max([scores, *(parents * arity for parents, arity in self._levels if not head.rescore)])
        self.flat = max(ID * scores, FLOAT * max(self._width, head.hidden))  # TopK sorts with ids

    def opening(self, nodes: int) -> int:
        """The bytes of a search that gathers the weights under so many nodes of each level."""
        children = max((min(nodes, parents) * arity for parents, arity in self._levels), default=1)
        return FLOAT * children * self._width

    def search(self, query: Query) -> int:
        """It opens a node more for each denied label, and marks those among all labels."""
        return max(self.flat, self.opening(max(self._budget, query.k + len(query.deny))))
