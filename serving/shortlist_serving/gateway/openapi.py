"""The OpenAPI description of POST /v1/models/NAME/rank."""

from typing import Any

from shortlist_core.limits import MAX_BOOSTS, MAX_K
from shortlist_core.wire import MAX_BATCH_ROWS


def _of(kind: str, description: str = "", **more: Any) -> dict[str, Any]:
    return {"type": kind, **({"description": description} if description else {}), **more}


def _list(items: dict[str, Any], description: str = "", **more: Any) -> dict[str, Any]:
    return _of("array", description, items=items, **more)


def _json(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


_TEXT, _SHARE = _of("string"), {"minimum": 0, "maximum": 1}
_INPUT = {
    "description": "A text, or an image's file in base64; a record; or a history's items, or a vector.",
    "type": ["string", "object", "array"],
}
_WHERE = _of("object", 'Conditions on attributes, as in {"brand": ["a", "b"], "price": {"max": 20}}.')
_RULE = _of(
    "object", properties={"where": _WHERE, "labels": _list(_TEXT), "by": _of("number")}, required=["by"]
)
OPTION_SCHEMAS = {
    "k": _of("integer", "The most labels to return.", minimum=1, maximum=MAX_K, default=5),
    "epsilon": _of("number", "How wide a label tree searches.", **_SHARE),
    "min_score": _of("number", "Drop the labels that are less probable.", **_SHARE),
    "coverage": _of("number", "Return a list just long enough to hold the true label this often.", **_SHARE),
    "allow": _list(_TEXT, "Rank only these labels."),
    "deny": _list(_TEXT, "Never return these labels."),
    "repeats": _of("boolean", "Whether to rank the items of a history too."),
    "where": _WHERE,
    "ignore_unknown": _of("boolean", "Pass over labels that the model never knew."),
    "min_familiarity": _of("number", "Return no label for a less familiar input.", **_SHARE),
    "boost": _list(_RULE, "Multiply the scores of the labels that each rule names.", maxItems=MAX_BOOSTS),
    "max_per": _of(
        "object", "The most labels that may share an attribute's value.", additionalProperties=_of("integer")
    ),
    "offset": _of("integer", "Skip so many labels. Give the first page 0.", minimum=0, maximum=MAX_K - 1),
    "include": _list(_TEXT, 'The attributes, or "text", to give in `details`.'),
}
_ERROR = _of("object", properties={"error": _TEXT}, required=["error"])
_FIELDS = {
    "labels": _list(_TEXT, "Best first."),
    "scores": _list(_of("number")),
    "ids": _list(_of("integer")),
    "version": _of("integer"),
    "exact": _of("boolean"),
    "truncated": _of("boolean"),
    "unknown_items": _of("integer"),
    "familiarity": _of("number"),
    "escalated": _of("boolean"),
    "details": _list(_of("object")),
}
_RANKING = _of("object", properties=_FIELDS, required=["labels", "scores", "ids", "version"])
_RANKINGS = _of(
    "object", properties={"rankings": _list({"oneOf": [_RANKING, _ERROR]})}, required=["rankings"]
)
_ROWS = {
    "input": _INPUT,
    "inputs": _list(_INPUT, maxItems=MAX_BATCH_ROWS),
    "return_errors": _of("boolean", "Give a bad one of `inputs` its error in place of a ranking."),
}
_EITHER = [{"required": ["input"]}, {"required": ["inputs"]}]
_BODY = _of("object", properties=_ROWS | OPTION_SCHEMAS, oneOf=_EITHER, additionalProperties=False)
_FAILURES = {
    "400": "A bad input or option",
    "401": "A missing or wrong token",
    "404": "No such model or version",
    "413": "The body is too large",
    "429": "The queue is full",
    "503": "The server is restarting",
    "504": "No answer in time",
}


def _path(operation: str, **parameters: str) -> dict[str, Any]:
    answers = {
        "200": _json("A ranking for `input`, or one for each of `inputs`", {"oneOf": [_RANKING, _RANKINGS]})
    }
    call = {
        "operationId": operation,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": _of(kind)}
            for name, kind in parameters.items()
        ],
        "requestBody": _json("One input or several, and any options", _BODY) | {"required": True},
        "responses": answers | {status: _json(cause, _ERROR) for status, cause in _FAILURES.items()},
    }
    return {"post": call}


DESCRIPTION = {
    "openapi": "3.1.0",
    "info": {"title": "Shortlist", "version": "1"},
    "paths": {
        "/v1/models/{name}/rank": _path("rank", name="string"),
        "/v1/models/{name}/versions/{version}/rank": _path(
            "rankWithVersion", name="string", version="integer"
        ),
    },
    "components": {"securitySchemes": {"token": _of("http", scheme="bearer")}},
    "security": [{"token": []}, {}],
}
