"""POST /v1/models/NAME/rank: inputs and options as plain JSON."""

import base64
import json
from dataclasses import fields
from typing import Any

from shortlist_client.clients import model_input
from shortlist_core.errors import InputError
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Result
from shortlist_core.wire import MAX_BATCH_ROWS
from shortlist_serving.gateway.upstream import Upstream, json_object

OPTIONS = tuple(field.name for field in fields(Options))
NOTES = ("truncated", "unknown_items", "familiarity", "escalated", "details")
"""These stand in an answer only where they say something."""
_EXAMPLE = '{"input": "cordless drill", "k": 3}'


async def ranked(upstream: Upstream, model: str, version: str, body: bytes) -> dict[str, Any]:
    options = json_object(body, _EXAMPLE)
    if ("input" in options) == ("inputs" in options):
        raise InputError(f"give either `input`, or a list as `inputs`, as in {_EXAMPLE}")
    is_one = "input" in options
    inputs, return_errors = (
        [options.pop("input")] if is_one else options.pop("inputs"),
        options.pop("return_errors", False),
    )
    if unknown := [name for name in options if name not in OPTIONS]:
        raise InputError(
            f"unknown option {unknown[0]!r:.40}; the options are {', '.join(OPTIONS)}, return_errors"
        )
    if not isinstance(inputs, list) or len(inputs) > MAX_BATCH_ROWS:
        raise InputError(f"`inputs` must be a list of at most {MAX_BATCH_ROWS:,} inputs")
    if not isinstance(return_errors, bool):
        raise InputError("return_errors must be true or false")
    client = await upstream.client(model, version)
    kind = await model_input(client)
    if is_one:
        return _answer(await client.rank(_as_input(inputs[0], kind), **options))
    rows, errors = [], {}
    for position, value in enumerate(inputs):
        try:
            rows.append(_as_input(value, kind))
        except InputError as error:
            errors[position] = error
    results = iter(await client.rank_many(rows, return_errors=True, **options))
    answers = [errors.get(position) or next(results) for position in range(len(inputs))]
    for position, answer in enumerate(() if return_errors else answers):
        if isinstance(answer, InputError):
            raise InputError(f"input {position}: {answer}")
    return {"rankings": list(map(_answer, answers))}


def _as_input(value: Any, kind: str) -> Any:
    """Never a string or a dict, in which the SDK may see the path of an image on this machine."""
    if kind == "image":
        try:
            return base64.b64decode(value.rpartition("base64,")[2], validate=True)
        except (AttributeError, ValueError):
            raise InputError("this model ranks images; send each one's file as a string in base64") from None
    if isinstance(value, dict):
        if kind != "record":
            raise InputError(f"this model ranks {kind}, but the input is a JSON object")
        value = json.dumps(value)
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


def _answer(result: Result) -> dict[str, Any]:
    if isinstance(result, InputError):
        return {"error": str(result)}
    answer = {
        "labels": result.labels,
        "scores": result.scores,
        "ids": result.ids,
        "version": result.version,
        "exact": result.exact,
    }
    for name in NOTES:
        if (note := getattr(result, name)) is not None and (note or name not in NOTES[:2]):
            answer[name] = note
    return answer
