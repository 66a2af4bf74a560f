"""A model behind FastAPI and uvicorn, as one would write it: python -m ... FOLDER FORM PORT."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from shortlist import Options, Ranker


class Question(BaseModel):
    input: str
    k: int = 5


class Answer(BaseModel):
    labels: list[str]
    scores: list[float]


def batcher(folder: Path) -> Callable[[Question], Awaitable[Answer]]:
    """Ranks together all the requests that one turn of the event loop has read, so none waits for a timer."""
    ranker, options = Ranker.load(folder, threads=1), cache(Options)
    waiting: list[tuple[Question, asyncio.Future[Answer]]] = []

    def flush() -> None:
        questions, futures = zip(*waiting, strict=True)
        waiting.clear()
        results = ranker.rank_each([own.input for own in questions], [options(own.k) for own in questions])
        for future, result in zip(futures, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(Answer(labels=result.labels, scores=result.scores))

    async def answer(question: Question) -> Answer:
        loop = asyncio.get_running_loop()
        if not waiting:
            loop.call_soon(flush)
        waiting.append((question, future := loop.create_future()))
        return await future

    return answer


def one_by_one(folder: Path) -> Callable[[Question], Awaitable[Answer]]:
    """In the event loop: on one CPU, a pool of threads would only add contention."""
    ranker = Ranker.load(folder, threads=1)

    async def answer(question: Question) -> Answer:
        ranking = ranker.rank(question.input, question.k)
        return Answer(labels=ranking.labels, scores=ranking.scores)

    return answer


def main(folder: str, form: str, port: str) -> None:
    app, path = FastAPI(), Path(folder)
    app.post("/rank")(batcher(path) if form == "batcher" else one_by_one(path))
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    main(*sys.argv[1:])
