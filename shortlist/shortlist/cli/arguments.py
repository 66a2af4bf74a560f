"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(help="Labelled rows: CSV, TSV, xlsx, JSON Lines, Parquet, fastText, libsvm, .npy or a folder."),
]
Model = Annotated[Path, Argument(help="A model folder.")]
Target = Annotated[str, Argument(help="A model folder, or grpc://HOST:PORT/NAME.")]
InputColumn = Annotated[
    list[str] | None,
    Option(help="The column of inputs; repeat it for a record.", show_default="as in training, or the usual"),
]
LabelSeparator = Annotated[str | None, Option(help="What stands between a row's labels, such as '|'.")]
MultiLabel = Annotated[
    bool, Option("--multi-label", help="Rows with one input and a label each give that input all of them.")
]
WeightColumn = Annotated[str | None, Option(help="How much each row counts, such as its clicks.")]
UserColumn = Annotated[str | None, Option(help="The rows are events of these users, and the labels items.")]
BasketColumn = Annotated[
    str | None, Option(help="Events that share it are one basket, and the next basket is predicted.")
]
Repeats = Annotated[
    bool | None, Option(help="Rank the items of a history too, or never.", show_default="the model's own")
]
LabelColumn = Annotated[
    str | None, Option(help="The column of labels.", show_default="label, or as in training")
]
Encoding = Annotated[
    str | None,
    Option(help="Of the text files read, such as cp1251.", show_default="UTF-8, UTF-16 or Windows-1252"),
]
Catalog = Annotated[Path | None, Option(help="A table of the labels: id, text, and any attributes.")]
CatalogIdColumn = Annotated[
    str | None, Option(help="The catalog's column of ids.", show_default="as before, or found by its name")
]
CatalogTextColumn = Annotated[
    list[str] | None,
    Option(help="A column that describes the labels; repeat for more.", show_default="text, or all prose"),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Threads = Annotated[int | None, Option(help="CPU threads.", show_default="all that may be used")]
Quiet = Annotated[bool, Option("--quiet", help="Print only warnings and errors.")]
Labels = Annotated[Path | None, Option(help="A file of labels, one for each vector of a .npy DATA.")]
Epsilon = Annotated[
    float | None,
    Option(help="A label tree opens only nodes more probable than this.", show_default="the model's own"),
]
Engine = Annotated[str, Option(help="What runs a model folder: auto, compiled, graph or flat.")]
Device = Annotated[str, Option(help="Where a model folder runs: cpu, cuda or webgpu.")]
