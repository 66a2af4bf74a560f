"""Every stored file name, key and array name. docs/model-format.md says what each holds.

A field of these classes is a key on disk: renaming one changes the format.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

FORMAT_VERSION = 3
"""The one that is written. Every earlier one is read."""

MANIFEST = "manifest.json"
LABELS = "labels.json"
CATALOG = "catalog.json"
LABEL_IDS = "label_ids.npy"
LABEL_VECTORS = "label_vectors.npy"
TRUE_SCORES = "coverage.npy"
LABEL_COUNTS = "counts.npy"
LABEL_TEXTS = "texts.json"
HAS_EXAMPLES = "examples.npy"
RERANK_FOLDER = "rerank"
"""The arrays of the second stage's source."""
TOKENIZER = "tokenizer.json"
NGRAM_BUCKETS = "ngrams.npy"
GRAPH, ENCODER_GRAPH, FLAT_GRAPH = "model.onnx", "encoder.onnx", "flat.onnx"
GPU_GRAPH = "gpu.onnx"
FAMILIAR_GRAPHS = {GRAPH: "model.familiarity.onnx", FLAT_GRAPH: "flat.familiarity.onnx"}
"""The same graphs with more outputs. Callers of those two count on exactly three."""
GRAPH_WEIGHTS = "model.onnx.data"
COMPILED_FOLDER = "compiled"
"""The arrays of the compiled engine, which compiled.py names."""
RECENCY = f"{COMPILED_FOLDER}/recency.npy"
TRAINING_FOLDER = "training"
"""What only `export` and `update` read: torch weights, and statistics of the rows. It is never published."""
ENCODER_WEIGHTS = f"{TRAINING_FOLDER}/encoder.safetensors"
JOINED_WEIGHTS = f"{TRAINING_FOLDER}/joined.safetensors"
HEAD_WEIGHTS = f"{TRAINING_FOLDER}/head.safetensors"
FAMILIARITY_WEIGHTS = f"{TRAINING_FOLDER}/familiarity.safetensors"
OLD_LABEL_TEXTS = f"{TRAINING_FOLDER}/texts.json"
"""Where formats 1 and 2 have the labels' texts."""
TRAINING_KEYS = f"{TRAINING_FOLDER}/keys.npy"
MEMORY = f"{TRAINING_FOLDER}/memory.npz"
MEASUREMENTS = f"{TRAINING_FOLDER}/measurements.json"
HOLDOUT = f"{TRAINING_FOLDER}/holdout.safetensors"
CALIBRATION = f"{TRAINING_FOLDER}/calibration.safetensors"
"""These two hold real rows. Only formats 1 and 2 have them."""

# The tensors of the graphs.
NGRAM_FEEDS, TOKEN_FEEDS = ("ngram_ids",), ("input_ids", "attention_mask")
PIXEL_FEEDS, VECTOR_FEEDS = ("pixel_values",), ("vectors",)
FIELD_FEEDS, HISTORY_FEEDS = ("ngram_ids", "ngram_weights"), ("item_ids",)
QUERY_FEEDS = ("k", "epsilon", "allow", "deny")
GRAPH_OUTPUTS = ("ids", "scores", "exact")
GPU_FEEDS = ("places", "allow", "deny")
FEATURES, FAMILIARITY, ESCALATED = "features", "familiarity", "escalated"

_TRUNK_WEIGHTS = ("mean", "spread", "expand.", "project.", "first.", "second.", "gate.")
_FLAT_WEIGHTS = (*(f"trunk.{name}" for name in _TRUNK_WEIGHTS), "output.")
WEIGHT_PREFIXES = {
    "flat": _FLAT_WEIGHTS,
    "tree": (*_FLAT_WEIGHTS, "routing.", "routers.", "child_counts"),
    "ngram": ("table.",),
    "history": ("table.", "recency"),
    "transformer": ("backbone.", "layers."),
    **dict.fromkeys(("timm", "vision"), ("backbone.",)),
}
"""How the names in the safetensors files start, by the kind of head or tower."""

ABSENT: Any = None
"""The default of a key that only some kinds have. It is not stored."""


@dataclass(frozen=True)
class Framing:
    """How a picture is brought to an encoder's size: resized, then cut to the centre. Sizes are (h, w)."""

    size: tuple[int, int]
    resize: tuple[int, int]
    fit: Literal["cover", "contain", "stretch"]
    """Keep the proportions and cover `resize`; keep them and stay within it; or take its shape."""
    resample: int
    odd_margin: Literal["floor", "round"] = "floor"
    """Where the centre lies between two pixels, transformers rounds down and torchvision to even."""
    fill: tuple[int, int, int] = (0, 0, 0)

    def __post_init__(self) -> None:
        for name in ("size", "resize", "fill"):  # JSON gives lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def scaled_to(self, side: int | None) -> Self:
        """The same view of a picture, with `side` pixels on its shorter side."""

        def scaled(size: tuple[int, int]) -> tuple[int, int]:
            return size[0] * side // min(self.size), size[1] * side // min(self.size)  # type: ignore[operator]

        return replace(self, size=scaled(self.size), resize=scaled(self.resize)) if side else self


@dataclass(frozen=True)
class Preprocessing:
    kind: str
    # ngrams: runs of up to `longest` characters, and with `words` also words and pairs of words
    longest: int = ABSENT
    words: bool = ABSENT
    max_words: int = ABSENT
    """Without it, a text is cut at 2,048 characters."""
    damped: bool = ABSENT
    """An n-gram that stands n times in a text counts 1 + ⌊log₂ n⌋ times."""
    spelled: int | None = ABSENT
    """With it, only so many first characters give runs, and punctuation ends a word."""
    # fields, and the tokens of a record
    fields: list[dict[str, Any]] = ABSENT
    """Each a `Field`."""
    # items
    max_items: int = ABSENT
    repeats: bool = ABSENT
    """Whether a history's own items are ranked by default."""
    # tokens
    max_tokens: int = ABSENT
    pad_id: int = ABSENT
    lowercase: bool = ABSENT
    prompt: str | None = ABSENT
    # pixels: `mean` and `std` are on a scale of 0 to 1, and in the encoder's order of channels
    framing: Framing = ABSENT
    mean: list[float] = ABSENT
    std: list[float] = ABSENT
    bgr: bool = ABSENT
    # vector
    dimension: int = ABSENT


class Field(NamedTuple):
    """One field of a record."""

    name: str
    type: str
    weight: float
    """The length of its features together."""
    edges: list[float]
    """Between a number's buckets."""
    marks: str = ""
    """The decimal marks of a number's training values, which show what 1.200 means."""


@dataclass(frozen=True)
class TowerSettings:
    kind: str
    name: str
    revision: str | None = ABSENT
    """The commit on the hub that the pretrained files came from."""
    # ngram
    dimension: int = ABSENT
    recipe: str = ABSENT
    # transformer and vision
    config: dict[str, Any] = ABSENT
    pooling: list[str] = ABSENT
    normalize: bool = ABSENT
    pooler: bool = ABSENT
    unpooled_tokens: int | None = ABSENT
    """How many tokens at the start, the prompt's, the pooling leaves out."""
    layers: list[dict[str, Any]] | None = ABSENT
    """Each a `Layer`. They follow the pooling, in place of `normalize`."""
    # timm
    architecture: str = ABSENT
    arguments: dict[str, Any] = ABSENT


class Layer(NamedTuple):
    kind: Literal["dense", "normalize", "truncate"]
    width: int | None = None
    """The output's width."""
    bias: bool | None = None
    activation: str | None = None
    """A class of torch.nn."""

    def stored(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}


@dataclass(frozen=True)
class HeadSettings:
    kind: str
    dimension: int
    label_count: int
    hidden: int
    dropout: float
    # tree
    level_sizes: list[int] = ABSENT
    routing_width: int = ABSENT
    rescore: bool = ABSENT
    epsilon: float = ABSENT
    node_budget: int = ABSENT
    oversampling: int = ABSENT
    """In int8, a coarse pass picks about so many times k labels to rescore. With 0 there is no such pass."""
    multilabel: bool = ABSENT
    """Each label, and each node of a tree, has a sigmoid of its own in place of a softmax."""
    renormalizes: bool = ABSENT
    """The softmax leaves out the labels that a query denies."""
    codes: int = ABSENT
    """The hidden units are kernels, and give so many values after the features."""
    split: int = ABSENT
    """So many features are the first tower's. They have a trunk of their own, without hidden units."""
    gate: dict[str, Any] = ABSENT
    """The `Gate` of a cascade."""


class Gate(NamedTuple):
    """The n-grams answer alone if their best score and the text's commonness reach these."""

    score: float
    commonness: float
    label_count: int
    multilabel: bool
    boost: float
    """Alone, their values are multiplied by this, to undo their weight beside the second tower."""


@dataclass(frozen=True)
class SecondStage:
    source: str
    weights: dict[str, float]
    """By the name of each feature."""
    without_examples: dict[str, float] | None = None
    """Weights for the source's features alone. A label without examples scores at least what they give."""


FIRST_STAGE = "first stage"
"""In a title of `TrainingRecord.validation`."""

Figures = dict[str, float]
"""With the keys of `evaluate --json`."""


@dataclass(frozen=True)
class TrainingRecord:
    """The settings and validation figures of the run, for people to read."""

    loss: str
    k: int
    m: int
    alpha: float
    seed: int
    rows: int
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    smallest_gradient: float
    """Adam's ε."""
    validation: dict[str, Figures]
    cross_entropy: Figures
    plan: list[list[str]] | None = None
    """Each choice's name, value and reason."""
    finetuning: dict[str, Any] = ABSENT
    """A `FinetuningRecord`."""
    input_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    user_column: str | None = None
    time_column: str | None = None
    basket_column: str | None = None
    weight_column: str | None = None
    spellings: dict[str, str] | None = None
    """The `weight` and `time` columns' decimal marks, or "dmy" or "mdy"."""
    total_weight: float = ABSENT
    """The sum of the training rows' weights."""
    typical_weight: float = ABSENT
    """The weight that counts as one row in the memory. It is fixed once more rows are learned."""
    feature_names: list[str] | None = None
    """The columns of the data frame whose rows were the vectors."""
    majority_share: float = ABSENT
    """The share of the validation rows that have the commonest training label."""
    no_holdout: bool = ABSENT
    """The model trained on all its rows. Its figures are by leave-one-out, or there are none."""
    cascade: list[Figures] | None = None
    """Accuracy on the validation rows as more of them are `escalated`. The gate's own point comes first."""


def plan_lines(choices: Iterable[Sequence[str]]) -> list[str]:
    return ["Plan:", *("  {}: {} ({})".format(*choice) for choice in choices)]


class FinetuningRecord(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    head_learning_rate: float
    weight_decay: float
    trains_vocabulary: bool
    base_classifiers: str
    preset: str | None
    device: str
    processes: int
    number_format: str
    best_epoch: int
    log_loss_by_epoch: list[float]


@dataclass(frozen=True)
class ExportRecord:
    precision: str
    files: list[str]
    longest_list: int
    parity: dict[str, float] = ABSENT
    """`Gaps`."""
    validation: Figures = ABSENT
    reason: str = "as asked"
    flat_temperature: float | None = None
    """The divisor that calibrates a rescoring tree's logits over all labels."""
    beam: int = ABSENT
    """The width of the GPU form's search, unless that scores every label."""
    width: int = ABSENT
    """The width of what the labels' weights read."""
    table: dict[str, Any] = ABSENT
    """The `Span` of the table of embeddings, which the compiled engine shares with the graph."""


class Span(NamedTuple):
    """An array in the file of the graph's weights."""

    offset: int
    dtype: str
    shape: list[int]


class Gaps(NamedTuple):
    """How far an export's probabilities are from the trained model's."""

    mean: float
    worst: float
    between_batches: float


@dataclass(frozen=True)
class Description:
    """What the commands need to read a model's tables, and to measure it. A server tells it as JSON."""

    input: str
    input_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    user_column: str | None = None
    time_column: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    """Each one's type."""
    multilabel: bool = False
    threshold: float | None = None
    """The `min_score` with the best micro-F1 on the validation rows."""
    counts: list[float] | None = None
    """The weight of each label's training rows."""
    total_weight: float | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    """Each one's type."""
    retired: list[str] = field(default_factory=list)
    former: dict[str, str] = field(default_factory=dict)
    """From a label's earlier name to its present one."""
    cascade: list[Figures] | None = None
    weight_column: str | None = None
    spellings: dict[str, str] | None = None
    without_examples: list[int] | None = None
    """The ids of the labels that no training row has."""
    basket_column: str | None = None
    repeats: bool | None = None


class CatalogColumns(NamedTuple):
    """How a catalog's file was read, so that the next one is read alike."""

    id: str | None
    texts: list[str]
    spellings: dict[str, str]
    """Each attribute's spelling: a number's decimal marks, a date's "dmy" or "mdy", or a list's separator."""


class StoredCatalog(NamedTuple):
    """All of a catalog but its names and texts."""

    attributes: dict[str, dict[str, Any]]
    """Each with its `type`, and its `values` by id."""
    retired: list[str]
    former: dict[str, str]
    merged: list[str] | None = None
    """The former names of labels that were merged into others."""
    columns: dict[str, Any] | None = None
    """The `CatalogColumns`."""
    written: dict[str, dict[str, str]] | None = None
    """For each attribute, how the file wrote the values that are stored in another letter case."""


class HoldoutArrays(NamedTuple):
    """Row i is bytes[offsets[i] : offsets[i + 1]]. `label_offsets` likewise divides sets of labels."""

    bytes: Any
    offsets: Any
    labels: Any
    label_offsets: Any = None


class VersionFacts(NamedTuple):
    """One version of a model on Triton's native backend, as JSON in the repository's configuration."""

    labels: list[str]
    epsilon: float | None
    true_scores: list[float]
    longest_list: int
