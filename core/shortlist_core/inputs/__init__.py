"""The kinds of input. Each checks, decodes and preprocesses its values, and describes them on the wire."""

from pkgutil import resolve_name

from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_core.inputs.base import InputKind, JoinedPreprocessor, Preprocessor
from shortlist_core.inputs.histories import HISTORY
from shortlist_core.inputs.images import IMAGE
from shortlist_core.inputs.records import RECORD
from shortlist_core.inputs.text import TEXT
from shortlist_core.inputs.vectors import VECTOR

KINDS: dict[str, InputKind] = {kind.name: kind for kind in (TEXT, IMAGE, HISTORY, VECTOR, RECORD)}
"""In the order in which they are asked whether they hold a value."""


def input_kind(name: str) -> InputKind:
    if name not in KINDS:
        raise ModelError(f"cannot run a model of {name!r} inputs; upgrade Shortlist")
    return KINDS[name]


def kind_of(value: object) -> InputKind:
    """A value's kind, by type alone. A string is text even if a path, and text reports what no kind holds."""
    return next((kind for kind in KINDS.values() if kind.holds(value)), TEXT)


def load_preprocessors(files: ModelFiles) -> list[Preprocessor]:
    """One for each tower."""
    known, loaded = input_kind(files.manifest.input).preprocessors, []
    for settings, _ in files.manifest.towers:
        if settings.kind not in known:
            raise ModelError(
                f"the model in {files.folder} has unknown preprocessing {settings.kind!r}; upgrade Shortlist"
            )
        loaded.append(resolve_name(known[settings.kind]).load(settings, files))
    return loaded


def load_preprocessor(files: ModelFiles) -> Preprocessor:
    parts = load_preprocessors(files)
    return parts[0] if len(parts) == 1 else JoinedPreprocessor(parts)
