"""The plan of a run: one pure function from the data's shape and the options to all that will be done.

Every threshold that switches a path, and every combination that is refused, stands here.
docs/training.md has the same as a table.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shortlist_core.errors import InputError
from shortlist_trainer.heads.fitting import Schedule
from shortlist_trainer.runs.config import TrainConfig

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
IMAGE_ENCODER = "facebook/dinov2-small"
SMALL_IMAGE_SIZE = 154
"""Enlarging thumbnails to the encoder's own size doubles the time for a small gain."""
MAX_NON_LATIN_SHARE = 0.2
NAME_CHARACTERS = 30
"""Texts this short on average are names and keywords, where spelling says more than meaning."""
MANY_ROWS = 200_000
"""From here, a transformer on a CPU costs far more time than n-grams do."""

MAX_MARGIN_LABELS = 255
"""With a column for each label, the n-gram table is then no wider than that of the wording recipe."""
MIN_RECURRING_SHARE = 0.7
"""With fewer words that recur, texts are names and not phrases."""
MAX_NAMES_PER_LABEL = 50
"""A label with more rows is a class of things, and not one name in several spellings."""
DOCUMENT_CHARACTERS = 300
"""From this mean length, the n-grams that a text repeats would drown the others."""
MAX_CUT_SHARE, DOCUMENT_WORDS = 0.01, 2_048

MAX_ROWS_PER_LABEL, MAX_KERNEL_ROWS, MIN_JUDGED_ROWS = 10, 4_096, 10
"""The bounds of ridge regression, whose solution takes the cube of the rows."""
MAX_DENSE_LABELS = 4_096
"""Above this, a step scores only each row's hard negatives and a random draw of the other labels."""
MIN_STEPS = 400
"""A small data set gets more epochs, so that its heads still converge."""
PLENTY_OF_ROWS = 20_000
"""From here a head underfits, so it gets twice the width and learning rate, and less dropout."""

MAX_FLAT_LABELS = 5_000
"""Up to here, scoring every label is about as fast as searching."""
MIN_COARSE_LABELS = 2_000
"""With fewer, a search opens too few labels for a coarse pass to pay."""
MIN_LABELS_FOR_LINEAR_ROUTERS = 25_000
"""A search's time is the bytes that it reads. Twice the clusters without a hidden layer read 40% fewer."""
HUGE_TREE_LABELS = 128_000

MIN_REPEAT_SHARE = 0.01
"""Where more of the events repeat an item of their history, those items are ranked too."""
MIN_RERANKING_GAIN = 0.002
"""The share of the log loss that a second stage must save on validation."""
MIN_BASELINE_HITS = 0.5
"""It stays in any case if a simple method, such as BM25, lists so many true labels among its first ten."""

PAPER = {
    "text": TrainConfig("google-bert/bert-base-uncased", m=8, epochs=20, batch_size=10, learning_rate=2e-5),
    "image": TrainConfig(
        "timm/swin_small_patch4_window7_224.ms_in1k", m=5, epochs=100, batch_size=64, learning_rate=5e-5
    ),
}
OF_GRADIENT_DESCENT = "loss m alpha epochs batch_size learning_rate valid_fraction split finetune cascade"
OF_TREES = ("tree", "arity", "taxonomy", "rescore")


@dataclass(frozen=True)
class Shape:
    """All that the plan knows of the data. The figures of texts are those of a record's text fields too."""

    kind: str
    """text, record, history, image, or a kind whose rows are features, such as vector."""
    rows: int
    labels: int
    distinct_rows: int
    """Rows of equal input and labels count once."""
    labels_with_rows: int
    rows_per_label: float
    """How many rows the median row's label has."""
    multilabel: bool = False
    held_out_by: str | None = None
    """The option that says which rows to hold out: valid, group_column, time_column or user_column."""
    judgeable_rows: int = 0
    """Those whose input is unique and whose label has another row, which leave-one-out can judge."""
    field_types: frozenset[str] = frozenset()
    characters: float = 0.0
    """The mean length of a text."""
    cut_share: float = 0.0
    """The share of the texts that pass 2,048 characters."""
    non_latin_share: float = 0.0
    recurring_share: float = 0.0
    """The share of the words that also stand in another text."""
    has_spaces: bool = True
    image_side: int = 0
    """The longest of the images' shorter sides."""
    baskets: bool = False
    repeat_share: float = 0.0
    """The share of the events whose item is in their history."""
    simultaneous_share: float = 0.0
    """The share that have their user's and their time in common with another, though no baskets are named."""
    described_labels: int = 0
    """Those with a text in the catalog, or with no row."""
    label_texts: bool = False
    """Whether a catalog describes the labels."""
    names_are_words: bool = False
    texts_mislead: bool = False
    """Whether most rows that have a label's text lack that label, as no package depends on itself."""


class Choice(NamedTuple):
    name: str
    value: str
    reason: str


class HeadPlan(NamedTuple):
    """How a flat head trains on one tower's features."""

    hidden: int
    dropout: float
    schedule: Schedule
    sampled: bool
    m: int
    base_epochs: int


class TowerPlan(NamedTuple):
    name: str
    kind: str
    """ngram, history, transformer, vision or none. The first two learn from the labels."""
    head: HeadPlan
    recipe: str | None = None
    documents: bool = False
    """Whether an n-gram that a text repeats counts less."""
    title_only: bool = False
    """Whether only a text's start gives runs of characters."""
    max_tokens: int | None = None
    image_size: int | None = None
    repeats: bool = False

    @property
    def pretrained(self) -> bool:
        return self.kind in ("transformer", "vision")

    @property
    def trains_head(self) -> bool:
        """Whether it learns the labels' weights itself, with the run's epochs, batch size and rate."""
        return self.kind == "history" or self.recipe == "tagging"


class TreePlan(NamedTuple):
    required: bool
    """Otherwise the head stays flat if a search would open over half of the tree."""
    linear_routers: bool
    huge: bool
    """Clusters of 100 labels and not 50, and an ε that may lose a whole point."""


@dataclass(frozen=True)
class Plan:
    options: TrainConfig
    """With the preset and the loss filled in."""
    solver: str
    """ridge, gradient descent or fine-tuning."""
    towers: tuple[TowerPlan, ...]
    may_drop_a_tower: bool
    head: str
    tree: TreePlan
    label_rows: str
    """Which labels get one more row, of their text or name: none, described or all."""
    choices: tuple[Choice, ...]
    warnings: tuple[str, ...]


def plan(shape: Shape, options: TrainConfig) -> Plan:
    """What a run on such data will do, or an `InputError` for options that cannot be used together on it."""
    if options.preset and shape.kind in PAPER:
        preset: dict[str, Any] = vars(PAPER[shape.kind]) | {"loss": "tklr-paper"}
        options = replace(options, **{key: v for key, v in preset.items() if getattr(options, key) is None})
    _refuse_misfits(shape, options)
    solver, of_solver = _solver(shape, options)
    names, of_encoder = _encoder(shape, options)
    label_rows, of_label_rows = _label_rows(shape, options)
    share, of_split = _split(shape, options, solver)
    head, tree, of_head = _head(shape, options)

    described = {"none": 0, "described": shape.described_labels, "all": shape.labels}[label_rows]
    rows = max(1, round(shape.distinct_rows * (1 - share)) + described)
    towers, of_towers = zip(
        *(_tower(name, len(names), rows, solver, shape, options) for name in names), strict=True
    )
    _refuse_unusable_towers(towers, options)
    options, of_loss = _loss(options, towers[-1], solver)
    may_drop = len(towers) > 1 and not (options.encoder or options.cascade)
    if may_drop:
        of_encoder = of_encoder._replace(reason=f"{of_encoder.reason}. Validation may drop either tower")
    choices = of_encoder, *of_towers, of_solver, of_loss, of_label_rows, of_split, of_head, _source(shape)
    sizes = _sizes(towers[-1], solver, options)
    listed = tuple(choice for choice in (*choices, sizes) if choice)
    return Plan(
        options, solver, towers, may_drop, head, tree, label_rows, listed, _idle(options, solver, towers)
    )


def _given(options: TrainConfig, names: Any) -> list[str]:
    return [name for name in names if getattr(options, name) != getattr(TrainConfig, name)]


def _refuse_misfits(shape: Shape, options: TrainConfig) -> None:
    kind, is_text, of_trees = shape.kind, shape.kind in ("text", "record"), _given(options, OF_TREES)
    has_text = kind == "text" or "text" in shape.field_types
    refusals = {
        f"image_size is for images, but the inputs are of the kind {kind}": options.image_size
        and kind != "image",
        f"max_tokens is for texts, but the inputs are of the kind {kind}": options.max_tokens and not is_text,
        "label_names makes examples of texts, but the inputs hold no text": options.label_names
        and not has_text,
        "a cascade puts n-grams before a frozen text encoder, but fine-tuning trains one encoder": (
            options.cascade and options.finetune
        ),
        f"a cascade puts n-grams before a frozen text encoder, but the inputs are {kind}s": (
            options.cascade and not is_text
        ),
        "a cascade passes from n-grams to a pretrained model; give --encoder ngram+NAME": (
            options.cascade and options.encoder == "ngram"
        ),
        f"the loss {options.objective.name} has no form for several labels a row": (
            shape.multilabel and not options.objective.for_sets
        ),
        "histories need rescore, which lets the scores leave out a history's own items": (
            kind == "history" and options.rescore is False
        ),
        "--split is not for events, where each user's last one is held out": (
            options.split and shape.held_out_by == "user_column"
        ),
        f"{''.join(of_trees[:1])} is a setting of label trees, but the head is {options.head}": (
            of_trees and options.head not in ("auto", "tree")
        ),
        "give either tree or taxonomy: each says how the labels are grouped": options.tree
        and options.taxonomy,
    }
    for message, applies in refusals.items():
        if applies:
            raise InputError(message)


def _solver(shape: Shape, options: TrainConfig) -> tuple[str, Choice]:
    """Ridge regression needs no held-out rows, so it serves where none can be spared."""
    asked = _given(options, OF_GRADIENT_DESCENT.split()) + [shape.held_out_by] * bool(shape.held_out_by)
    if not shape.rows and asked:
        raise InputError(f"{asked[0]} needs examples, and there is only a catalog")
    one_each = shape.rows == shape.labels_with_rows
    few = shape.rows <= MAX_ROWS_PER_LABEL * shape.labels and shape.rows + shape.labels <= MAX_KERNEL_ROWS
    can_judge = shape.judgeable_rows >= MIN_JUDGED_ROWS or shape.labels_with_rows < shape.labels
    solver = "gradient descent"
    if options.finetune:
        solver, reason = "fine-tuning", "as asked"
    elif not (one_each or (few and can_judge)):
        reason = "too few rows differ for leave-one-out" if few else "rows can be spared for validation"
    elif shape.kind != "text" or shape.multilabel:
        reason = "the rows are few, but ridge takes only one text and one label a row"
    elif asked:
        reason = f"the rows are few, but {asked[0]} switches from ridge, which has no use for it"
    elif options.encoder == "ngram" and not one_each:
        reason = "the rows are few, but ngram alone does better by learning them"
    else:
        solver, reason = "ridge", f"{shape.rows:,} rows for {shape.labels:,} labels leave none to hold out"
    return solver, Choice("solver", solver, reason)


def _encoder(shape: Shape, options: TrainConfig) -> tuple[list[str], Choice]:
    """The towers' names. Of two, ngram is the first."""
    name, reason = (options.encoder, "as asked") if options.encoder else _default_encoder(shape, options)
    names = [name]
    if "ngram" in (parts := name.split("+")) and len(parts) > 1:
        names = ["ngram", "+".join(parts[1:] if parts[0] == "ngram" else parts[:-1])]
        if {"ngram", "none", ""} & set(names[1].split("+")):
            raise InputError(f"the encoder {name!r} is not of the form ngram+NAME, with one pretrained NAME")
    elif name in (TEXT_ENCODER, MULTILINGUAL_ENCODER) and not (options.encoder or options.finetune):
        names = ["ngram", name]  # the two make different mistakes
    elif options.cascade:
        names, reason = ["ngram", name], "a cascade starts with n-grams"
    elif len(shape.field_types) > 1 and name not in ("ngram", "none"):
        names, reason = ["ngram", name], f"{name} reads only the text fields"
    if shape.field_types and "text" not in shape.field_types and names[-1] not in ("ngram", "none"):
        raise InputError(f"the encoder {names[-1]!r} reads text, but the records have no text field")
    return names, Choice("encoder", "+".join(names), reason)


def _default_encoder(shape: Shape, options: TrainConfig) -> tuple[str, str]:
    """The main tower. `_encoder` puts n-grams beside a default text encoder."""
    pretrained, short = options.finetune or options.cascade, shape.characters < NAME_CHARACTERS
    if shape.kind not in ("text", "record"):
        name = {"image": IMAGE_ENCODER, "history": "history"}.get(shape.kind, "none")
        return name, f"the inputs are of the kind {shape.kind}"
    # N-grams know only the words of the rows, and a catalog has many more.
    describes = shape.label_texts and "text" in shape.field_types and not shape.texts_mislead
    if shape.kind == "record" and not describes:
        return (
            (TEXT_ENCODER, "a pretrained one is needed") if pretrained else ("ngram", "it reads every field")
        )
    if shape.multilabel and not pretrained:
        return "ngram", "rows have several labels"
    if shape.non_latin_share > MAX_NON_LATIN_SHARE:
        name = "ngram" if (short or shape.rows > MANY_ROWS) and not pretrained else MULTILINGUAL_ENCODER
        return name, f"{shape.non_latin_share:.0%} of the texts are not in Latin script"
    if shape.rows > MANY_ROWS and short and not pretrained:
        return "ngram", "there are many rows and their texts are short"
    return TEXT_ENCODER, "the inputs are texts" + "; --encoder ngram is much faster" * (
        shape.rows > MANY_ROWS
    )


def _tower(
    name: str, towers: int, rows: int, solver: str, shape: Shape, options: TrainConfig
) -> tuple[TowerPlan, Choice | None]:
    if name in ("ngram", "history", "none"):
        kind, fits = name, {"ngram": shape.kind in ("text", "record"), "history": shape.kind == "history"}
        fits["none"] = shape.kind not in ("text", "record", "history", "image")
    else:
        kind = "vision" if shape.kind == "image" else "transformer"
        fits = {kind: shape.kind in ("text", "record", "image")}
    if not fits[kind]:
        raise InputError(
            f"the encoder {name!r} cannot read the {shape.kind} inputs; vectors take --encoder none, text "
            "and records ngram or a pretrained model, images a pretrained model, and histories no --encoder"
        )
    fields: dict[str, Any] = {"max_tokens": options.max_tokens, "image_size": options.image_size}
    choice = None
    if kind == "ngram":
        choice, documents = _recipe(shape, solver, joined=towers > 1), shape.characters > DOCUMENT_CHARACTERS
        fields |= {"recipe": choice.value, "documents": documents}
        fields["title_only"] = documents and choice.value == "tagging" and shape.has_spaces
        fields["max_tokens"] = options.max_tokens or (
            DOCUMENT_WORDS if shape.cut_share > MAX_CUT_SHARE else None
        )
    elif kind == "history":
        fields["repeats"] = repeats = shape.repeat_share > MIN_REPEAT_SHARE
        reason = f"{shape.repeat_share:.1%} of the events repeat an item of their history"
        choice = Choice("repeats", "ranked by default" if repeats else "left out by default", reason)
    elif (
        kind == "vision"
        and not (options.encoder or options.image_size)
        and shape.image_side <= SMALL_IMAGE_SIZE
    ):
        fields["image_size"] = SMALL_IMAGE_SIZE
        choice = Choice("image size", f"{SMALL_IMAGE_SIZE} pixels", "the images are no larger")
    tower = TowerPlan(name, kind, None, **fields)  # type: ignore[arg-type]
    if options.finetune or tower.trains_head:  # then these three are theirs, and frozen heads follow the data
        options = replace(options, epochs=None, batch_size=None, learning_rate=None)
    learns = kind in ("ngram", "history")  # learned features already suit the labels
    return tower._replace(head=head_plan(options, rows, shape.labels, not learns, shape.kind)), choice


def _recipe(shape: Shape, solver: str, joined: bool) -> Choice:
    """How the n-gram table learns.

    margins: a linear SVM, with a column for each label. wording: embeddings that predict the label.
    spelling: embeddings that pull one label's texts together. tagging: embeddings and head at once.
    """
    few_labels, labels = shape.labels <= MAX_MARGIN_LABELS, f"{shape.labels:,} labels"
    phrases = shape.kind == "record" or shape.recurring_share >= MIN_RECURRING_SHARE
    broad_classes = few_labels and shape.rows_per_label > MAX_NAMES_PER_LABEL
    if shape.multilabel:
        recipe, reason = "margins" if few_labels else "tagging", f"label sets of {labels}"
    elif shape.labels > MAX_DENSE_LABELS:
        recipe, reason = "spelling", f"{labels} are too many for a direction each"
    elif not phrases and not broad_classes:
        recipe, reason = "spelling", "the texts are names, whose words seldom recur"
    elif not few_labels:
        recipe, reason = "wording", f"words recur, and {labels} are too many for a column each"
    elif joined and solver != "ridge" and shape.kind == "text" and shape.characters <= DOCUMENT_CHARACTERS:
        recipe, reason = "wording", "beside a transformer, short texts gain from more than a score a label"
    else:
        recipe, reason = "margins", f"{labels} can have a column each"
    return Choice("n-grams", recipe, reason + "; under ridge they are only projected" * (solver == "ridge"))


def _refuse_unusable_towers(towers: tuple[TowerPlan, ...], options: TrainConfig) -> None:
    if options.finetune and not towers[0].pretrained:
        cause = "has no weights" if towers[0].kind == "none" else "learns from the labels in every run"
        remedy = ", or name a pretrained --encoder, or give only text columns" * (towers[0].kind == "ngram")
        raise InputError(
            f"there is nothing to fine-tune, since the encoder {towers[0].name} {cause}; "
            f"leave out {'--preset' if options.preset else '--finetune'}{remedy}"
        )


def head_plan(options: TrainConfig, rows: int, labels: int, hidden: bool, kind: str = "text") -> HeadPlan:
    """The sizes for so many training rows. With `hidden`, the head has a hidden layer."""
    sampled = labels > MAX_DENSE_LABELS
    roomy = hidden and not sampled and rows >= PLENTY_OF_ROWS
    # A step updates all labels' weights, so with many labels it must also carry many rows.
    batch_size = options.batch_size or max(16, min(rows // 32, max(256, rows // 1024, labels // 24)))
    epochs = max(2, min(24, 550_000 // rows))
    if sampled:
        # Most labels are only ever drawn at random, and Adam must not blow up their tiny gradients.
        # An encoder that learned from these rows makes them look easy, so its head takes smaller steps.
        rate, adam_eps = (2e-3, 0.3) if hidden else (7e-4, 1.2)
        epochs = options.epochs or min(6, epochs)
        schedule = Schedule(epochs, batch_size, options.learning_rate or rate, 0, adam_eps / batch_size)
    else:
        epochs = options.epochs or max(epochs, math.ceil(MIN_STEPS / math.ceil(rows / batch_size)))
        schedule = Schedule(epochs, batch_size, options.learning_rate or (4e-3 if roomy else 2e-3), 0.1)
    m = options.m or max(2, min(5 if kind == "image" else 8, 400_000 // rows))
    # Base classifiers only nominate pseudo-labels, and averaging them makes up for the shorter training.
    base_epochs = min(max(1, 1_000_000 // (m * rows)), math.ceil(epochs / 2))
    return HeadPlan(
        1024 if roomy else 512 * hidden, 0.12 if roomy else 0.2, schedule, sampled, m, base_epochs
    )


def _loss(options: TrainConfig, last: TowerPlan, solver: str) -> tuple[TrainConfig, Choice | None]:
    if solver == "ridge":
        return options, None
    reason = "as asked" if options.loss else "it trains for the whole list"
    if options.loss is None and last.trains_head:
        options, reason = (
            replace(options, loss="ce"),
            "an ensemble would only echo what the encoder has learned",
        )
    return options, Choice("loss", options.objective.name, reason)


def _label_rows(shape: Shape, options: TrainConfig) -> tuple[str, Choice | None]:
    if shape.kind != "text" and "text" not in shape.field_types:
        return "none", None
    plain = shape.kind == "text" and not shape.multilabel
    if options.label_names:
        rows, value, reason = "all", "texts and names", "as asked"
    elif shape.texts_mislead:
        rows, value, reason = "none", "none", "most rows that have a label's text do not have that label"
    elif (
        options.label_names is None
        and plain
        and shape.names_are_words
        and shape.described_labels < shape.labels
    ):
        rows, value, reason = (
            "all",
            "texts and names",
            "the names read like words; --no-label-names forbids it",
        )
    elif shape.described_labels:
        rows, value, reason = "described", "texts", f"{shape.described_labels:,} labels have a text or no row"
    else:
        return "described", None  # a split by time or group may yet leave a label without a row
    return rows, Choice("labels as examples", value, reason)


def default_holdout(rows: int) -> int:
    """A tenth of a small set. Past 2,000 rows a figure gains little precision, so the share shrinks."""
    return max(1, min(rows // 10, 2_000), min(rows // 25, 20_000))


def _split(shape: Shape, options: TrainConfig, solver: str) -> tuple[float, Choice]:
    """About the share that is held out, for the sizes."""
    if solver == "ridge":
        return 0.0, Choice("held out", "nothing", "leave-one-out judges the head")
    if shape.held_out_by == "valid":
        return 0.0, Choice("held out", "the rows given", "they are never trained on")
    share = options.valid_fraction or default_holdout(shape.distinct_rows) / shape.distinct_rows
    what = {
        "user_column": "users' last baskets" if shape.baskets else "users' last events",
        "time_column": f"the latest {share:.0%}",
        "group_column": f"{share:.0%} of the groups",
    }.get(
        shape.held_out_by or "",
        f"{share:.0%} of the {'rows' if options.split == 'row' else 'distinct inputs'}",
    )
    reason = "to choose and calibrate on; a last pass then learns them too"
    if shape.simultaneous_share > 0.5:
        reason += (
            f". {shape.simultaneous_share:.0%} of the events share their time with another: "
            "to predict the next basket and not the next line of this one, give --basket-column"
        )
    return share, Choice("held out", what, reason)


def _head(shape: Shape, options: TrainConfig) -> tuple[str, TreePlan, Choice]:
    required = options.head == "tree" or bool(_given(options, OF_TREES))
    plain = (
        options.tree != "code" and not (options.arity or options.taxonomy) and options.rescore is not False
    )
    linear = plain and shape.labels >= MIN_LABELS_FOR_LINEAR_ROUTERS and not shape.multilabel
    if options.head != "auto" or required:
        head, reason = "tree" if required else options.head, "as asked"
    elif shape.labels > MAX_FLAT_LABELS:
        head, reason = "tree", f"over {MAX_FLAT_LABELS:,} labels; it stays flat if a search would save little"
    else:
        head, reason = "flat", f"up to {MAX_FLAT_LABELS:,} labels a tree is hardly faster"
    value = head
    if head == "tree":
        value += " with linear routers" * linear
        reason += f". Validation chooses ε{' and whether to rescore' * (options.rescore is None)}"
    return head, TreePlan(required, linear, shape.labels > HUGE_TREE_LABELS), Choice("head", value, reason)


def _source(shape: Shape) -> Choice | None:
    if shape.label_texts:
        return Choice("second stage", "words", "the labels have texts; validation may drop it")
    if shape.kind == "history":
        return Choice(
            "second stage", "history", "counts of repeats and of what follows; validation may drop it"
        )
    return None


def _sizes(last: TowerPlan, solver: str, options: TrainConfig) -> Choice | None:
    relabels, head = options.objective.relabels and options.k > 1, last.head
    if solver == "ridge" or (last.trains_head and not relabels):
        return None
    value = f"k = {options.k}, m = {head.m}, alpha = {options.alpha}; " * relabels
    value += f"up to {head.schedule.epochs} epochs in batches of {head.schedule.batch_size:,}"
    sampled = f"; with sampled negatives above {MAX_DENSE_LABELS:,} labels" * head.sampled
    return Choice("frozen heads", value, f"by the numbers of rows and labels, unless given{sampled}")


def _idle(options: TrainConfig, solver: str, towers: tuple[TowerPlan, ...]) -> tuple[str, ...]:
    """Options that change nothing here are not refused, so that a grid of settings still runs."""
    idle = []
    if solver == "ridge" or not options.objective.relabels or options.k == 1:
        relabels = solver != "ridge" and options.objective.relabels
        cause = (
            "k = 1" if relabels else "ridge" if solver == "ridge" else f"the loss {options.objective.name}"
        )
        names = _given(options, ["m", "alpha", *["k"] * (not relabels)])
        idle = [f"{name} has no part in training, since {cause} takes no pseudo-labels" for name in names]
    if options.device not in (None, "cpu") and not towers[-1].pretrained:
        idle.append(
            f"the device {options.device} is not used, since the encoder {towers[-1].name} trains on the CPU"
        )
    return tuple(idle)
