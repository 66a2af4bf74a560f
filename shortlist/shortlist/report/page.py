"""Fills in the report's template. Jinja escapes every value, so users' text stays text."""

import base64
import io
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from shortlist import display
from shortlist.output_files import whole_file
from shortlist.report import charts, findings
from shortlist_core.errors import InputError
from shortlist_core.evaluation.outcomes import RanksEach, epsilon_name
from shortlist_core.format.manifest import Manifest
from shortlist_core.system.progress import note

THUMBNAIL_SIZE = (128, 128)


class _Shown(NamedTuple):
    text: str
    thumbnail: bytes = b""


def write_report(path: Path, model: RanksEach, evaluation: findings.Evaluation) -> None:
    examples, curves = evaluation.examples, findings.measure_curves(model, evaluation)
    mistakes = findings.confident_mistakes(evaluation)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "number": "{:,}".format,
        "text": display.printable,
        "base64": lambda content: base64.b64encode(content).decode(),
        "epsilon": epsilon_name,
    }
    page = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8")).render(
        **_model_facts(evaluation.target),
        **vars(evaluation),
        data=Path(examples.source).name,
        curves=curves,
        charts=charts,
        display=display,
        evaluation=evaluation,
        epsilon=evaluation.options.epsilon,
        several=examples.targets.multilabel,
        lines_shown=findings.LINES_SHOWN,
        worst=findings.worst_labels(evaluation),
        pairs=findings.confused_pairs(evaluation),
        mistakes=mistakes,
        shown_inputs={row: _shown(examples.inputs[row], examples.kind) for row in mistakes},
        version=version("shortlist"),
    )
    with whole_file(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    note(f"Wrote the report to {path}")


def _model_facts(target: str) -> dict[str, Any]:
    """Names without their folders, because the page is made to be passed on."""
    if "://" in target:
        return {"model": target.rstrip("/").split("/", 3)[3], "facts": ["served over gRPC"]}
    folder = Path(target).resolve()
    manifest = Manifest.read(folder)
    facts = [
        f"{manifest.head.kind} head over {manifest.label_count:,} labels",
        f"encoder {'+'.join(Path(tower.name).name for _, tower in manifest.towers)}",
        manifest.export.precision,
    ]
    if (epsilon := manifest.head.epsilon) is not None:
        facts.append(f"default ε = {epsilon:.3g}")
    if not display.headline_figures(manifest):
        facts.append("scores not calibrated, for want of rows")
    return {"model": folder.name, "facts": facts}


def _shown(value: Any, kind: str) -> _Shown:
    if kind != "image":
        return _Shown(display.input_summary(value))
    from shortlist_core.inputs.pictures import picture_of

    name = display.printable(value.name) if isinstance(value, Path) else ""
    try:
        picture = picture_of(value).copy()
    except InputError:  # its file has gone since it was ranked
        return _Shown(name)
    picture.thumbnail(THUMBNAIL_SIZE)
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return _Shown(name, file.getvalue())
