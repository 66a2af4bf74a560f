"""A model behind FastAPI and uvicorn, as one would write it: python -m ... FOLDER RUNTIME DEVICE PORT."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Question(BaseModel):
    text: str
    k: int = 5


class Answer(BaseModel):
    labels: list[str]
    scores: list[float]


def load(folder: Path, runtime: str) -> Callable[[str, int], tuple[list[str], list[float]]]:
    if runtime == "pytorch":
        from benchmarks.rivals.pytorch_model import PyTorchModel

        model = PyTorchModel(folder)
        return lambda text, k: model.rank_many([text], k)[0]
    from shortlist import Ranker

    ranker = Ranker.load(folder, threads=1)
    return lambda text, k: ((ranking := ranker.rank(text, k)).labels, ranking.scores)


def batcher(folder: Path) -> Callable[[Question], Awaitable[Answer]]:
    """Ranks together all the requests that one turn of the event loop has read, so none waits for a timer."""
    from shortlist import Options, Ranker

    ranker, options = Ranker.load(folder, threads=1), cache(Options)
    waiting: list[tuple[Question, asyncio.Future[Answer]]] = []

    def flush() -> None:
        questions, futures = zip(*waiting, strict=True)
        waiting.clear()
        results = ranker.rank_each([own.text for own in questions], [options(own.k) for own in questions])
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


def one_by_one(folder: Path, runtime: str) -> Callable[[Question], Awaitable[Answer]]:
    """In the event loop: on one CPU, a pool of threads would only add contention."""
    rank = load(folder, runtime)

    async def answer(question: Question) -> Answer:
        labels, scores = rank(question.text, question.k)
        return Answer(labels=labels, scores=scores)

    return answer


def main(folder: str, runtime: str, port: str) -> None:
    app, path = FastAPI(), Path(folder)
    app.post("/rank")(batcher(path) if runtime == "batcher" else one_by_one(path, runtime))
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    main(*sys.argv[1:])
