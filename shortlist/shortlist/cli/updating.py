"""The command that changes a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import arguments
from shortlist.cli.arguments import Catalog, Model, Quiet
from shortlist_core.errors import InputError


def update(
    model: Model,
    data: Annotated[Path | None, Argument(help="Examples or events, as for train.")] = None,
    catalog: Catalog = None,
    catalog_id_column: arguments.CatalogIdColumn = None,
    catalog_text_column: arguments.CatalogTextColumn = None,
    rename: Annotated[
        list[str] | None, Option(help="A name that is taken merges the two.", metavar="OLD=NEW")
    ] = None,
    retire: Annotated[
        list[str] | None, Option(help="Never return this label again.", metavar="LABEL")
    ] = None,
    retire_file: Annotated[
        Path | None, Option(help="Likewise: one a line, or a table's label column.")
    ] = None,
    retire_missing: Annotated[
        bool, Option("--retire-missing", help="Retire the labels that the catalog lacks.")
    ] = False,
    restore: Annotated[list[str] | None, Option(help="Bring a retired label back.", metavar="LABEL")] = None,
    out: Annotated[Path | None, Option(help="The model folder to write.", show_default="MODEL")] = None,
    labels: arguments.Labels = None,
    input_column: arguments.InputColumn = None,
    label_column: arguments.LabelColumn = None,
    weight_column: arguments.WeightColumn = None,
    encoding: arguments.Encoding = None,
    threads: arguments.Threads = None,
    quiet: Quiet = False,
) -> None:
    """Learn new rows, and add, rename, merge and retire labels, in seconds. No id moves."""
    options = dict(locals())
    from shortlist import updating
    from shortlist.predict.prediction import label_list

    options["retire"] = label_list(retire, options.pop("retire_file"), encoding)
    options["rename"] = _renames(rename or [], model)
    updating.update(**options)


def _renames(given: list[str], model: Path) -> dict[str, str]:
    """A name may hold an equals sign too, so the model's labels show which one divides."""
    from shortlist_core.format.files import ModelFiles
    from shortlist_core.format.schema import LABELS

    known, renames = set(ModelFiles(model).json(LABELS)) if given else (), dict[str, str]()
    for text in given:
        splits = [(text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "="]
        fitting = [pair for pair in splits if pair[0] in known] or splits[:1]
        if len(fitting) != 1:
            raise InputError(f"--rename takes OLD=NEW, with one label that OLD can be, not {text!r:.80}")
        if renames.setdefault(*fitting[0]) != fitting[0][1]:
            raise InputError(f"--rename gives {fitting[0][0]!r:.80} two new names")
    return renames
