"""The `shortlist` command. Commands import their machinery when they run, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from shortlist.cli import parsing, ranking, serving, training, updating
from shortlist.cli.process import checked_output, ending_like_ctrl_c
from shortlist_core.errors import ShortlistError, printable

app = typer.Typer(
    cls=parsing.Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    training.train,
    updating.update,
    training.export,
    ranking.predict,
    ranking.evaluate,
    ranking.bench,
    ranking.info,
    serving.publish,
    serving.rollback,
    serving.serve,
    training.demo,
):
    app.command(cls=parsing.Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shortlist {version('shortlist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train top-k classifiers, export them to ONNX and serve ranked labels on NVIDIA Triton."""


def main() -> None:
    try:
        with ending_like_ctrl_c(), checked_output():
            app(prog_name="shortlist")
    except BrokenPipeError:  # the reader has had enough, as `head` does
        sys.exit(1)
    except (ShortlistError, OSError) as error:
        print("error:", printable(str(error), "\n"), file=sys.stderr)
        sys.exit(2)
