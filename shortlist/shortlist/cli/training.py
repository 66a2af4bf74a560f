"""The commands that make a model: `train`, `export` and `demo`."""

from copy import copy
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from shortlist.cli import arguments
from shortlist.cli.arguments import Catalog, Model, Quiet
from shortlist_core.errors import InputError

Precision = Annotated[
    str,
    Option(help="fp32, fp16 (for GPUs), int8, or auto: int8 unless it costs accuracy or moves the scores."),
]
BY_DATA = "follows the data"
COLUMNS, VALIDATION, TREES, METHOD, RUN = (
    "Columns",
    "Validation",
    "Label trees",
    "Method",
    "Hardware and export",
)


def _in(panel: str, text: str, *names: str, default: str | bool = True, **settings: Any) -> Any:
    return Option(*names, help=text, show_default=default, rich_help_panel=panel, **settings)


def _moved(panel: str, shared: Any) -> Any:
    """An option that other commands have too."""
    option = copy(get_args(shared)[1])
    option.rich_help_panel = panel
    return option


def train(
    out: Annotated[Path | None, Option(help="The model folder to write.")] = None,
    data: Annotated[Path | None, get_args(arguments.Data)[1]] = None,
    catalog: Catalog = None,
    encoder: Annotated[
        str | None,
        Option(
            help="A transformers or timm model's NAME[@REVISION] or folder, ngram, ngram+NAME, or none.",
            show_default=BY_DATA,
        ),
    ] = None,
    cascade: Annotated[
        bool, Option("--cascade", help="Answer from n-grams alone where they are sure.")
    ] = False,
    from_model: Annotated[Path | None, Option("--from", help="Keep this model's label ids.")] = None,
    audit: Annotated[
        Path | None, Option(help="Write the rows whose label is doubtful to this table.")
    ] = None,
    quiet: Quiet = False,
    input_column: Annotated[
        list[str] | None,
        _in(COLUMNS, "The column of inputs; repeat it for a record.", default="text, image or vector"),
    ] = None,
    column_type: Annotated[
        list[str] | None,
        _in(COLUMNS, "A record's text, category, number, list or sparse column.", metavar="NAME=TYPE"),
    ] = None,
    label_column: Annotated[str, _in(COLUMNS, "The column of labels, or of an event's item.")] = "label",
    label_separator: Annotated[str | None, _moved(COLUMNS, arguments.LabelSeparator)] = None,
    multi_label: Annotated[bool, _moved(COLUMNS, arguments.MultiLabel)] = False,
    weight_column: Annotated[str | None, _moved(COLUMNS, arguments.WeightColumn)] = None,
    user_column: Annotated[str | None, _moved(COLUMNS, arguments.UserColumn)] = None,
    basket_column: Annotated[str | None, _moved(COLUMNS, arguments.BasketColumn)] = None,
    time_column: Annotated[
        str | None, _in(COLUMNS, "Hold out the latest rows, or order events, by it.")
    ] = None,
    catalog_id_column: Annotated[str | None, _moved(COLUMNS, arguments.CatalogIdColumn)] = None,
    catalog_text_column: Annotated[list[str] | None, _moved(COLUMNS, arguments.CatalogTextColumn)] = None,
    labels: Annotated[Path | None, _in(COLUMNS, "The labels of a .npy file's rows, one per line.")] = None,
    encoding: Annotated[str | None, _moved(COLUMNS, arguments.Encoding)] = None,
    valid: Annotated[Path | None, _in(VALIDATION, "Validation rows, in place of a split of DATA.")] = None,
    valid_fraction: Annotated[
        float | None, _in(VALIDATION, "The share of DATA to hold out.", default=BY_DATA)
    ] = None,
    split: Annotated[
        str | None, _in(VALIDATION, "input keeps equal inputs on one side; row does not.", default="input")
    ] = None,
    group_column: Annotated[
        str | None, _in(VALIDATION, "Rows that share its value stay on one side.")
    ] = None,
    head: Annotated[str, _in(TREES, "flat, tree, or auto: a tree where it pays.")] = "auto",
    tree: Annotated[
        str | None, _in(TREES, "Group labels by clusters or by a plain code.", default="clusters")
    ] = None,
    arity: Annotated[int | None, _in(TREES, "The most children of a node.", default=BY_DATA)] = None,
    taxonomy: Annotated[
        Path | None, _in(TREES, "Your own tree: a label column, and a column for each level.")
    ] = None,
    rescore: Annotated[
        bool | None, _in(TREES, "Rank a search's labels by their flat scores.", default=BY_DATA)
    ] = None,
    finetune: Annotated[bool, _in(METHOD, "Train the encoder too.", "--finetune")] = False,
    label_names: Annotated[
        bool | None, _in(METHOD, "Take the labels' names as examples.", default="if they help")
    ] = None,
    k: Annotated[int, _in(METHOD, "The list length to train for.")] = 5,
    loss: Annotated[str | None, _in(METHOD, "tklr, tklr-paper, tklr-no-rank or ce.", default="tklr")] = None,
    preset: Annotated[
        str | None, _in(METHOD, "paper: fine-tune every classifier, with the TkLR paper's settings.")
    ] = None,
    m: Annotated[int | None, _in(METHOD, "The number of base classifiers.", default=BY_DATA)] = None,
    alpha: Annotated[float, _in(METHOD, "The share of rows that each base classifier sees.")] = 0.8,
    epochs: Annotated[int | None, _in(METHOD, "The most passes over the rows.", default=BY_DATA)] = None,
    batch_size: Annotated[int | None, _in(METHOD, "Rows per step.", default=BY_DATA)] = None,
    learning_rate: Annotated[float | None, _in(METHOD, "The peak rate.", default=BY_DATA)] = None,
    max_tokens: Annotated[
        int | None,
        _in(METHOD, "Texts are cut to this many tokens, or words for ngram.", default="the encoder's own"),
    ] = None,
    image_size: Annotated[
        int | None, _in(METHOD, "The side, in pixels, that images are scaled to.", default=BY_DATA)
    ] = None,
    seed: Annotated[int, _in(METHOD, "The same seed gives the same model.")] = 0,
    precision: Annotated[str, _moved(RUN, Precision)] = "auto",
    device: Annotated[
        str | None, _in(RUN, "Where the encoder runs: cpu, cuda or cuda:N.", default="a GPU if there is one")
    ] = None,
    threads: Annotated[int | None, _moved(RUN, arguments.Threads)] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and train nothing.")] = False,
) -> None:
    """Train, calibrate and export a model. The same command resumes a run that was killed."""
    options = dict(locals())
    from shortlist import training

    pairs = [given.rpartition("=") for given in options.pop("column_type") or ()]
    if wrong := [kind for name, _, kind in pairs if not name]:
        raise InputError(f"--column-type takes NAME=TYPE, such as zip=category, not {wrong[0]!r:.60}")
    training.train(**options, column_types={name: kind.strip().lower() for name, _, kind in pairs})


def export(model: Model, precision: Precision = "auto", quiet: Quiet = False) -> None:
    """Export a model's ONNX graph again, and check it against the trained weights."""
    from shortlist import training

    training.export(model, precision=precision, quiet=quiet)


def demo(
    out: Annotated[
        Path | None, Option(help="Keep the model in this folder.", show_default="a temporary one")
    ] = None,
) -> None:
    """Train, serve and query a model that maps diagnosis phrases to ICD-10-CM categories."""
    from shortlist.demo import run_demo

    run_demo(out)
