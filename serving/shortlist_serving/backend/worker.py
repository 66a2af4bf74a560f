"""The process that ranks for one of Triton's instances. Its standard input is a socket to the bridge."""

import signal
import socket
import sys

from shortlist_core.errors import ShortlistError
from shortlist_serving.backend import frames
from shortlist_serving.backend.batches import Failure, ServedModel, Setup
from shortlist_serving.backend.measurements import WORKER_RESTARTS
from shortlist_serving.backend.settings import LOAD_LIMIT_S, QUEUE_PARAMETERS

STUCK_AFTER_S, STUCK_AFTER_S_PER_ROW = 60, 5


def main(model_class: type[ServedModel] = ServedModel) -> None:
    # A service manager signals every process at once, and Triton needs this one to drain.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with socket.socket(fileno=0) as bridge, bridge.makefile("rb") as source:
        if not (frame := frames.read_frame(source)):
            return
        setup = frames.read_setup(frame)
        signal.alarm(LOAD_LIMIT_S)  # the kernel ends a process that is stuck, whatever locks it holds
        try:
            model = model_class(setup)
        except ShortlistError as error:
            bridge.sendall(frames.answers_frame([Failure("INTERNAL", str(error))]))
            return
        if again := sys.argv[1:] == ["again"]:
            print(
                f"A worker of version {setup.version} of '{model.name}' has died, and is replaced",
                file=sys.stderr,
            )
        WORKER_RESTARTS.labels(model.name).inc(again)
        signal.alarm(0)
        bridge.sendall(frames.answers_frame([[]], _limits(setup)))
        while (frame := frames.read_frame(source)) is not None:
            requests = frames.read_requests(frame)
            signal.alarm(STUCK_AFTER_S + STUCK_AFTER_S_PER_ROW * sum(request[0] for request in requests))
            bridge.sendall(frames.answers_frame(model.answer(requests)))
            signal.alarm(0)
            del frame, requests
            if model.fault:  # such as a lost GPU, which only a new process cures
                sys.exit(f"'{model.name}' now fails on its own example: {model.fault}")


def _limits(setup: Setup) -> list[int]:
    return [
        max(1, setup.config["max_batch_size"]),
        *(int(setup.parameter(name)) for name in QUEUE_PARAMETERS),
    ]


if __name__ == "__main__":
    main()
