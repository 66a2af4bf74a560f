"""The blocking and the asyncio client. Each carries out the steps that the protocol asks for."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Literal, Self, Unpack, overload

import grpc
from tritonclient.grpc.service_pb2 import ModelStatistics

from shortlist_client.codec import ModelInfo
from shortlist_client.config import DEFAULT_TIMEOUT_S, TLS, ClientConfig, File
from shortlist_client.errors import closed
from shortlist_client.protocol import Protocol
from shortlist_client.transport import (
    PIPELINE_DEPTH,
    Call,
    Connection,
    Operation,
    Pause,
    Signal,
    Step,
    T,
    TaskSignal,
    ThreadSignal,
    Wait,
    Work,
)
from shortlist_core.errors import InputError
from shortlist_core.format.schema import Description
from shortlist_core.request.options import Options, RankOptions
from shortlist_core.request.ranking import Ranking

_plain_options = lru_cache(maxsize=64)(Options)


def _options(k: int | None, keywords: RankOptions) -> Options:
    """Most calls give only k. They share one object, so that a shared request need not compare them."""
    return _plain_options(k) if not keywords and (k is None or type(k) is int) else Options(k, **keywords)


class BaseClient:
    _opens_at_once = True
    _signal: type[Signal] = ThreadSignal

    def __init__(
        self,
        address: str | Sequence[str],
        model: str,
        *,
        version: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        token: File | None = None,
        tls: TLS | bool | None = None,
    ) -> None:
        """`address` is HOST:PORT, or several of them: the calls are spread over all that are up.

        `version` pins one version of the model. `timeout_s` bounds each request with its retries;
        `rank_many` may make several. `token` is the token itself, or a `Path` to it. It and `tls`
        default to the environment's SHORTLIST_TOKEN and SHORTLIST_TLS_* variables.
        """
        self._config = ClientConfig(address, model, version, timeout_s, token, tls)
        self._connection = Connection(self._config)
        self._protocol = Protocol(self._config, self._signal)
        self._closed = False
        if self._opens_at_once:
            self._connection.open(grpc)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._config.address!r}, model={self._config.model!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._config.portable()), ()

    def __copy__(self) -> Self:
        """With a connection of its own. It stays in this process, so unlike a pickle it keeps the token."""
        arguments = self._config.portable()
        arguments["token"] = self._config.token
        return type(self)(**arguments)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()


class Client(BaseClient):
    """Ranks with one served model. It connects on first use; any number of threads may share it."""

    def rank(self, input: Any, k: int | None = None, **options: Unpack[RankOptions]) -> Ranking:
        """The k most probable labels for one input. `Options` describes the keywords."""
        return self._run(self._protocol.rank(input, _options(k, options)))

    @overload
    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[RankOptions],
    ) -> list[Ranking]: ...

    @overload
    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool,
        **options: Unpack[RankOptions],
    ) -> list[Ranking | InputError]: ...

    def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool = False,
        **options: Unpack[RankOptions],
    ) -> Sequence[Ranking | InputError]:
        """One ranking per input, in order. A bad input raises, or with `return_errors` yields its error."""
        return self._run(self._protocol.rank_many(inputs, Options(k, **options), return_errors))

    def rank_each(self, inputs: Sequence[Any], options: Sequence[Options]) -> list[Ranking | InputError]:
        """As `Ranker.rank_each`: a bad row gets its error in place of a ranking."""
        return self._run(self._protocol.rank_each(inputs, options))

    def ready(self) -> bool:
        """Whether the model can answer now. It is asked once, with no retry."""
        return self._run(self._protocol.ready())

    def info(self) -> ModelInfo:
        """The model's versions, input and labels."""
        return self._run(self._protocol.info())

    def close(self) -> None:
        self._closed = True
        self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while not self._closed:
                try:
                    result = self._take(step)
                except grpc.RpcError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(result)
        except StopIteration as finished:
            return finished.value
        finally:
            operation.close()  # other calls may be waiting for this one
        raise closed(self._config)

    def _take(self, step: Step) -> Any:
        if isinstance(step, Wait):
            return step.signal.wait(step.timeout_s)
        if isinstance(step, Call):
            try:
                return self._connection.send(step)
            except ValueError:
                if self._closed:  # by another thread, just now
                    raise closed(self._config) from None
                raise
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        return step.function() if isinstance(step, Work) else self._pipeline(step.operations)

    def _pipeline(self, operations: Iterator[Operation[None]]) -> None:
        first = list(islice(operations, 2))
        if len(first) == 1:
            return self._run(first[0])
        running: deque[Future[None]] = deque()
        with ThreadPoolExecutor(PIPELINE_DEPTH, "shortlist-client") as pool:
            for operation in chain(first, operations):
                if len(running) == PIPELINE_DEPTH:
                    running.popleft().result()
                running.append(pool.submit(self._run, operation))
            for future in running:
                future.result()


class AsyncClient(BaseClient):
    """`Client` for asyncio. It may be made outside an event loop, and any number of tasks may share it."""

    _opens_at_once = False  # its channel needs a running loop
    _signal = TaskSignal
    _loop: asyncio.AbstractEventLoop | None = None

    async def rank(self, input: Any, k: int | None = None, **options: Unpack[RankOptions]) -> Ranking:
        """The k most probable labels for one input. `Options` describes the keywords."""
        return await self._run(self._protocol.rank(input, _options(k, options)))

    @overload
    async def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[RankOptions],
    ) -> list[Ranking]: ...

    @overload
    async def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool,
        **options: Unpack[RankOptions],
    ) -> list[Ranking | InputError]: ...

    async def rank_many(
        self,
        inputs: Iterable[Any],
        k: int | None = None,
        *,
        return_errors: bool = False,
        **options: Unpack[RankOptions],
    ) -> Sequence[Ranking | InputError]:
        """One ranking per input, in order. A bad input raises, or with `return_errors` yields its error."""
        return await self._run(self._protocol.rank_many(inputs, Options(k, **options), return_errors))

    async def rank_each(
        self, inputs: Sequence[Any], options: Sequence[Options]
    ) -> list[Ranking | InputError]:
        """As `Ranker.rank_each`: a bad row gets its error in place of a ranking."""
        return await self._run(self._protocol.rank_each(inputs, options))

    async def ready(self) -> bool:
        """Whether the model can answer now. It is asked once, with no retry."""
        return await self._run(self._protocol.ready())

    async def info(self) -> ModelInfo:
        """The model's versions, input and labels."""
        return await self._run(self._protocol.info())

    async def close(self) -> None:
        """Close the connection, once the calls in flight have finished."""
        if is_open := self._loop is asyncio.get_running_loop():
            self._protocol.coalescer.flush()
            await asyncio.sleep(0)  # in which the calls that were held are sent
        self._closed = True
        if is_open:
            await self._connection.channel.close(grace=self._config.timeout_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, operation: Operation[T]) -> T:
        loop = asyncio.get_running_loop()
        if loop is not self._loop and not self._closed:  # a channel belongs to one loop
            self._connection.open(grpc.aio)
            self._protocol.forget_calls()
            self._loop = loop
        try:
            step = next(operation)
            while not self._closed:
                result = await self._take(step)
                step = (
                    operation.throw(result) if isinstance(result, grpc.RpcError) else operation.send(result)
                )
        except StopIteration as finished:
            return finished.value
        finally:
            operation.close()  # other calls may be waiting for this one
        raise closed(self._config)

    def _take(self, step: Step) -> Awaitable[Any]:
        if isinstance(step, Wait):
            return step.signal.wait(step.timeout_s)
        if isinstance(step, Call):
            # To Triton a cancelled call is an expired deadline, and many at once can crash it.
            return asyncio.shield(_outcome(self._connection.send(step)))
        if isinstance(step, Pause):
            return asyncio.sleep(step.seconds)
        return asyncio.to_thread(step.function) if isinstance(step, Work) else self._pipeline(step.operations)

    async def _pipeline(self, operations: Iterator[Operation[None]]) -> None:
        running: deque[asyncio.Task[None]] = deque()
        try:
            while operation := await asyncio.to_thread(next, operations, None):
                if len(running) == PIPELINE_DEPTH:
                    await running.popleft()
                running.append(asyncio.create_task(self._run(operation)))
            while running:
                await running.popleft()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)


async def _outcome(call: Awaitable[Any]) -> Any:
    """A call's response or its failure. Raised, a failure would be logged if its caller was cancelled."""
    try:
        return await call
    except grpc.RpcError as error:
        return error


def model_statistics(client: Client) -> list[ModelStatistics]:
    return list(client._run(client._protocol.statistics()).model_stats)


async def model_input(client: AsyncClient) -> str:
    """The kind of input that the model ranks."""
    return client._protocol.known_input() or await client._run(client._protocol.input())


def model_description(client: Client) -> Description:
    return client._run(client._protocol.description())
