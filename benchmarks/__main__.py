"""`make bench`: runs the benchmarks one after another, each in a process of its own."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from benchmarks.harness.models import DATA_IS_MISSING, ROOT


class Part(NamedTuple):
    folder: str
    reads_data: bool = False


PARTS = {
    "machine": Part(""),
    "overview": Part("decoding"),
    "searches": Part("decoding"),
    "label_counts": Part("decoding"),
    "faiss_search": Part("decoding"),
    "training_cost": Part("training"),
    "million_labels": Part("decoding"),
    "text_rivals": Part("inference", reads_data=True),
    "tagging_rivals": Part("inference", reads_data=True),
    "next_item": Part("inference", reads_data=True),
    "targets": Part("training", reads_data=True),
    "search": Part("catalog", reads_data=True),
    "recommending": Part("catalog", reads_data=True),
    "few_shot": Part("catalog", reads_data=True),
    "updates": Part("catalog", reads_data=True),
    "month": Part("catalog", reads_data=True),
    "filters": Part("catalog"),
    "unseen_labels": Part("catalog", reads_data=True),
    "cascade": Part("confidence", reads_data=True),
    "audit": Part("confidence", reads_data=True),
    "gate": Part("confidence", reads_data=True),
    "encoder_speed": Part("inference", reads_data=True),
    "serving": Part("inference", reads_data=True),
    "heavy_neighbour": Part("inference", reads_data=True),
    "accuracy": Part("training", reads_data=True),
    "coverage": Part("training", reads_data=True),
    "label_shapes": Part("training", reads_data=True),
    "comparison": Part("losses", reads_data=True),
    "finetuned_comparison": Part("losses", reads_data=True),
    "image_encoders": Part("training", reads_data=True),
    "predict_memory": Part("inference"),
    "soak": Part("inference"),
}


def module_of(name: str) -> str:
    return ".".join(filter(None, ["benchmarks.suites", PARTS[name].folder, name]))


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Of: {', '.join(PARTS)}.")] = None,
    data: Annotated[str, typer.Option(help="A folder with one subfolder per data set.")] = "",
) -> None:
    """Run the overview, or the named benchmarks, and write their tables and plots into docs/."""
    if data and not Path(data).expanduser().is_dir():
        raise typer.BadParameter(f"there is no folder {data}", param_hint="DATA")
    if unknown := [name for name in names or () if name not in PARTS]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(PARTS)}", param_hint="ONLY")
    codes = {}
    for name in dict.fromkeys(["machine", *(names or ["overview"])]):
        print(f"== {name}", flush=True)
        command = [sys.executable, "-m", module_of(name)]
        # Without DATA, a part says which file it lacks.
        command += [str(Path(data or "DATA").expanduser().absolute())] * PARTS[name].reads_data
        codes[name] = subprocess.run(command, cwd=ROOT, check=False).returncode
    if skipped := [name for name, code in codes.items() if code == DATA_IS_MISSING]:
        print(f"Tables left as they were for lack of data, in: {', '.join(skipped)}", file=sys.stderr)
    if failed := [name for name, code in codes.items() if code not in (0, DATA_IS_MISSING)]:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
