"""The gateway's way to Triton, and the replies that its handlers give."""

import json
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as calls

from shortlist_client import TLS, AsyncClient
from shortlist_client.config import DEFAULT_TIMEOUT_S, ClientConfig
from shortlist_client.errors import ModelChangedError, translate
from shortlist_client.protocol import DEADLINE_GRACE_S
from shortlist_client.transport import Call, Connection
from shortlist_core import wire
from shortlist_core.errors import InputError, UnknownModelError, UnreachableError

Headers = dict[bytes, bytes]
Reply = tuple[int, bytes, list[tuple[bytes, bytes]]]


class HttpError(Exception):
    def __init__(self, status: int, message: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def json_reply(content: Any, status: int = 200, *headers: tuple[bytes, bytes]) -> Reply:
    return status, wire.to_json(content).encode(), [(b"content-type", b"application/json"), *headers]


def json_object(body: bytes, example: str) -> dict[str, Any]:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON ({error!s:.100}); send an object such as {example}") from None
    if not isinstance(content, dict):
        raise InputError(f"the body must be a JSON object such as {example}")
    return content


class Upstream:
    def __init__(self, address: str, token: str | None, tls: TLS | None) -> None:
        self._address, self._credentials = address, (token, tls or False)
        self._connection = Connection(self._config("model", ""))
        self._connection.open(grpc.aio)
        self._clients: dict[tuple[str, str], AsyncClient] = {}

    async def client(self, model: str, version: str) -> AsyncClient:
        """One is kept for each model that the server has had, so callers' calls share requests."""
        if (model, version) not in self._clients:
            try:
                await self.ask(
                    "ModelMetadata", calls.ModelMetadataRequest(name=model, version=version), model, version
                )
            except UnknownModelError:
                former = calls.ModelMetadataRequest(name=wire.former_spelling(model), version=version)
                await self.ask("ModelMetadata", former, model, version)
            (token, tls), pinned = self._credentials, int(version) if version else None
            self._clients.setdefault(
                (model, version), AsyncClient(self._address, model, version=pinned, token=token, tls=tls)
            )
        return self._clients[model, version]

    async def ask(self, method: str, request: Any, model: str = "model", version: str = "") -> Any:
        """One call, which is not tried again."""
        try:
            return await self._connection.send(Call(method, request, DEFAULT_TIMEOUT_S + DEADLINE_GRACE_S))
        except grpc.RpcError as error:
            failure = translate(error, self._config(model, version))
            raise InputError(error.details()) if isinstance(failure, ModelChangedError) else failure from None

    def without_address(self, error: Exception) -> str:
        """The error's message for a caller, to whom the gateway and Triton are one server."""
        if isinstance(error, UnreachableError):
            return "the server is restarting or stopping; try again"
        return str(error).replace(f" at {self._address}", "")

    def _config(self, model: str, version: str) -> ClientConfig:
        return ClientConfig(
            self._address, model, int(version) if version else None, DEFAULT_TIMEOUT_S, *self._credentials
        )
