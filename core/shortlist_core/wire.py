"""The names on the wire, and how options travel. The SDK and the server both take them from here."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple
from urllib.parse import quote

from shortlist_core.errors import InputError
from shortlist_core.request.batch import PADDING_ID, RankedBatch
from shortlist_core.request.columns import Names
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Ranking, Result

INPUT = "INPUT"
LABELS = "LABELS"
SCORES = "SCORES"
IDS = "IDS"
EXACT = "EXACT"
TRUNCATED = "TRUNCATED"
ERRORS = "ERRORS"

UNKNOWN_ITEMS = "UNKNOWN_ITEMS"
"""Only where a history has any."""
FAMILIARITY = "FAMILIARITY"
ESCALATED = "ESCALATED"
"""Each only from a model that tells it."""
DETAILS = "DETAILS"
"""Only with `include`: each row's list as JSON."""
ROW_ERRORS = "row_errors"
"""The request parameter that asks for `ERRORS` instead of a failed request."""
LIST_LABELS = "list_labels"
"""The request parameter that asks for all the model's labels instead of a ranking."""
DESCRIBE = "describe"
"""Likewise for its `Description`, as one JSON string in `LABELS`."""
COLUMNS = "columns"
"""The request parameter that names a vector's values, for the version that answers to put in its order."""
ROW_OPTIONS = "row_options"
"""The request parameter that lists each row's options, or the position of an earlier row with the same."""
AS_JSON = "as_json"
"""The request parameter that asks for all the answers as one string in `LABELS`. Each tensor costs time."""
MAX_BATCH_ROWS = 4096
GRPC_PORT = 8001
TOKEN_HEADER = "triton-grpc-protocol-token"

INPUT_KIND = "input"
"""The parameter of a model's configuration that says what it ranks."""
NATIVE_BACKEND = "onnxruntime"

Parameters = dict[str, bool | int | float | str]

_OPTION_NAMES = tuple(field.name for field in fields(Options))
_TILDE = "%7E"
_SWITCHES = (ROW_ERRORS, LIST_LABELS, DESCRIBE, AS_JSON)

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Asked(NamedTuple):
    """What a request's parameters ask for."""

    options: Options
    row_errors: bool
    list_labels: bool
    columns: Names | None
    describe: bool
    as_json: bool
    row_options: tuple[Options, ...] | None


def to_parameters(
    options: Options | Sequence[Options], row_errors: bool = False, columns: Names | None = None
) -> Parameters:
    """Numbers travel as they are, and anything else as a JSON string. `options` may be one for each row."""
    parameters: Parameters = {ROW_ERRORS: True} if row_errors else {}
    if columns:
        parameters[COLUMNS] = json.dumps(columns)
    if not isinstance(options, Options):
        firsts: dict[Options, int] = {}
        places = ((row, firsts.setdefault(row_options, row)) for row, row_options in enumerate(options))
        rows = [_given(options[row]) if first == row else first for row, first in places]
        return parameters | {ROW_OPTIONS: to_json(rows)}
    for name, value in _given(options).items():
        parameters[name] = value if isinstance(value, int | float | str) else json.dumps(value)
    return parameters


def from_parameters(parameters: Mapping[str, Any]) -> Asked:
    values = {name: _decoded(value) for name, value in parameters.items()}
    switches = {name: values.pop(name, False) for name in _SWITCHES}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r:.40}")
    columns = values.pop(COLUMNS, [])
    if not isinstance(columns, list) or not all(isinstance(name, str) for name in columns):
        raise InputError(f"{COLUMNS} must be a JSON list of names, not {columns!r:.40}")
    by_row = _row_options(values.pop(ROW_OPTIONS)) if ROW_OPTIONS in values else None
    options = _options(values)
    if by_row and values:
        raise InputError(f"{ROW_OPTIONS} holds all of a row's options; move {next(iter(values))} into it")
    return Asked(options, columns=tuple(columns) or None, row_options=by_row, **switches)


def json_rows(batch: RankedBatch, labels: Sequence[str]) -> list[Any]:
    """Each row as `AS_JSON` sends it: its error's message, or a list that later releases may lengthen."""
    rows: list[Any] = []
    nothing = [[None]] * len(batch.ids)
    columns = (
        nothing if array is None else array.tolist()
        for array in (*batch[:3], batch.familiarity, batch.escalated)
    )
    for row, (ids, scores, (exact,), (familiarity,), (escalated,)) in enumerate(zip(*columns, strict=True)):
        if ids[-1] == PADDING_ID:
            length = ids.index(PADDING_ID)
            del ids[length:], scores[length:]
        told = familiarity if familiarity == familiarity else None, escalated
        notes = row in batch.truncated, batch.unknown_items.get(row, 0), *told, batch.details.get(row)
        rows.append(([labels[label] for label in ids], scores, ids, exact, *notes))
    for row, error in batch.errors.items():
        rows[row] = str(error)
    return rows


def results_from_json(text: str, version: int) -> list[Result]:
    return [
        InputError(row) if isinstance(row, str) else Ranking(*row[:4], None, row[4], version, *row[5:9])  # type: ignore[call-arg]
        for row in json.loads(text)
    ]


def version_parameter(version: int | str) -> str:
    """The parameter of a native model's configuration that holds one version's `VersionFacts`."""
    return f"version-{version}"


def columns_parameter(version: int | str) -> str:
    """Likewise for its columns' names, if it has any. An older SDK would refuse them among the facts."""
    return f"{version_parameter(version)}-{COLUMNS}"


def catalog_parameter(version: int | str) -> str:
    """Likewise for its attributes, retired labels and former names."""
    return f"{version_parameter(version)}-catalog"


def description_parameter(version: int | str) -> str:
    return f"{version_parameter(version)}-description"


def model_name(name: str) -> str:
    """`name` as Triton knows it: percent-encoded, since Triton passes it to a shell unquoted."""
    if not isinstance(name, str) or not name or name.startswith(".") or "/" in name or "\\" in name:
        raise InputError(
            f"{name!r:.80} cannot name a model: a name is not empty, has no slash and starts with no dot"
        )
    try:
        encoded = quote(unicodedata.normalize("NFC", name), safe="%", errors="surrogateescape")
        encoded = encoded.replace("~", _TILDE)  # which newer Triton refuses
    except UnicodeEncodeError:
        raise InputError(f"{name!r:.80} cannot name a model: it is not valid Unicode") from None
    if len(encoded) > 200:
        raise InputError(f"the model name {name!r:.40} takes {len(encoded)} characters; the limit is 200")
    return encoded


def former_spelling(name: str) -> str:
    """A `model_name` as older repositories spell it, with `~` as it is."""
    return name.replace(_TILDE, "~")


def _given(options: Options) -> dict[str, Any]:
    return {name: value for name in _OPTION_NAMES if (value := getattr(options, name)) is not None}


def _options(values: Mapping[str, Any]) -> Options:
    for name in values:
        if name not in _OPTION_NAMES:
            known = ", ".join([*_OPTION_NAMES, *_SWITCHES, COLUMNS, ROW_OPTIONS])
            raise InputError(f"unknown request parameter {name!r:.40}; the parameters are {known}")
    return Options(**values)


def _row_options(rows: Any) -> tuple[Options, ...]:
    if not isinstance(rows, list) or not 0 < len(rows) <= MAX_BATCH_ROWS:
        raise InputError(f"{ROW_OPTIONS} must be a JSON list with an entry for each row, not {rows!r:.40}")
    options: list[Options] = []
    try:
        for row in rows:
            if not isinstance(row, dict) and not (type(row) is int and 0 <= row < len(options)):
                raise InputError(f"expected an object or the position of an earlier row, not {row!r:.40}")
            options.append(_options(row) if isinstance(row, dict) else options[row])
    except InputError as error:
        raise InputError(f"{ROW_OPTIONS}, at row {len(options)}: {error}") from None
    return tuple(options)


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value  # `Options` refuses it, and says what it expected
