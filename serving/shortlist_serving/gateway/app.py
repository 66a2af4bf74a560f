"""The ASGI application: the token, the size limit, the routes, and errors as JSON."""

import asyncio
import hmac
import re
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from shortlist_core import errors, wire
from shortlist_serving.gateway import kserve
from shortlist_serving.gateway.openapi import DESCRIPTION
from shortlist_serving.gateway.ranking import ranked
from shortlist_serving.gateway.upstream import Headers, HttpError, Reply, Upstream, json_reply

MAX_BODY_BYTES = 32 << 20
BODY_TIMEOUT_S = 60
_MODEL = r"/models/(?P<model>[^/]+)(?:/versions/(?P<version>[0-9]{1,18}))?"
_RANK, _INFER = re.compile(f"/v1{_MODEL}/rank"), re.compile(f"/v2{_MODEL}/infer")
_FACTS = re.compile(f"/v2(?:{_MODEL})?(?:/(?P<what>ready|config|stats|health/live|health/ready))?")
_RESTRICTED = re.compile(r"/v2(/repository|/\w*sharedmemory|/logging|.*/trace)(/.*)?")
_STATUSES: dict[type[Exception], int] = {
    errors.InputError: 400,
    errors.UnknownModelError: 404,
    errors.OverloadedError: 429,
    errors.UnreachableError: 503,
    errors.DeadlineError: 504,
    errors.ShortlistError: 500,
}
Receive = Callable[[], Awaitable[dict[str, Any]]]


class Gateway:
    def __init__(self, upstream: Upstream, token: str | None) -> None:
        self._upstream, self._token = upstream, token and token.encode()

    async def __call__(
        self, scope: dict[str, Any], receive: Receive, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        try:
            status, body, headers = await self._reply(
                scope["method"], scope["path"], dict(scope["headers"]), receive
            )
        except HttpError as error:
            status, body, headers = json_reply({"error": str(error)}, error.status, *error.headers)
        except errors.ShortlistError as error:
            code = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            status, body, headers = json_reply({"error": self._upstream.without_address(error)}, code)
        except Exception as error:  # without its message, which may quote the request
            print(*traceback.format_tb(error.__traceback__), type(error).__name__, sep="", file=sys.stderr)
            status, body, headers = json_reply({"error": "the gateway failed; see the server's log"}, 500)
        headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _reply(self, method: str, path: str, headers: Headers, receive: Receive) -> Reply:
        if route := _RANK.fullmatch(path) or _INFER.fullmatch(path):
            _expect(method, "POST")
            self._check_token(headers)
            body, target = (
                await _body(headers, receive),
                (wire.model_name(route["model"]), route["version"] or ""),
            )
            if route.re is _RANK:
                return json_reply(await ranked(self._upstream, *target, body))
            return await kserve.infer(self._upstream, *target, headers, body)
        if path == "/openapi.json":
            _expect(method, "GET")
            return json_reply(DESCRIPTION)
        if route := _FACTS.fullmatch(path):
            _expect(method, "GET")
            if route["what"] not in ("health/live", "health/ready"):  # load balancers ask for those
                self._check_token(headers)
            model = route["model"] and wire.model_name(route["model"])
            return await kserve.facts(self._upstream, model, route["version"] or "", route["what"])
        if _RESTRICTED.fullmatch(path):
            raise HttpError(403, "this API is restricted to the server itself")
        raise HttpError(404, "there is no such path; POST to /v1/models/NAME/rank, or see /openapi.json")

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if self._token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)
        ):
            message = "this API is restricted; send the server's token as `Authorization: Bearer TOKEN`"
            raise HttpError(401, message, (b"www-authenticate", b"Bearer"))


def _expect(method: str, expected: str) -> None:
    if method != expected:
        raise HttpError(405, f"this path takes {expected}", (b"allow", expected.encode()))


async def _body(headers: Headers, receive: Receive) -> bytes:
    """Whatever its content type. One that says that it is too large is not read."""
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise HttpError(415, "send the body without a Content-Encoding")
    parts, size, declared = [], 0, int(headers.get(b"content-length", 0))
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            while max(size, declared) <= MAX_BODY_BYTES:
                parts.append((message := await receive()).get("body", b""))
                if (size := size + len(parts[-1])) <= MAX_BODY_BYTES and not message.get("more_body"):
                    return b"".join(parts)
    except TimeoutError:
        raise HttpError(408, f"the body did not arrive within {BODY_TIMEOUT_S} s") from None
    raise HttpError(
        413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes; send fewer inputs at a time"
    )
