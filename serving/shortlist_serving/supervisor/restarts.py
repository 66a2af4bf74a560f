"""Keeps Triton running, and serving what is published."""

import logging
import threading
import time
from collections import Counter

from shortlist_core.errors import ServerError, ShortlistError
from shortlist_serving.supervisor.gateway import GatewayProcess
from shortlist_serving.supervisor.mirror import LoadError, Mirror
from shortlist_serving.supervisor.triton import Fault, Launch, Triton

logger = logging.getLogger(__name__)

CHECK_EVERY_S = 0.05
SCAN_EVERY_S = 0.5
MAX_BACK_OFF_S = 5
STEADY_AFTER_S = 30
"""After so long without a fault, the next restart is again immediate."""


class Supervisor:
    """Restarts Triton if it dies or hangs. The bridge replaces a dead worker by itself."""

    def __init__(self, mirror: Mirror, launch: Launch, gateway: GatewayProcess | None) -> None:
        self.mirror, self._launch, self._gateway = mirror, launch, gateway
        self.triton: Triton | None = None
        self.restarts: Counter[str] = Counter()
        self.failures = 0
        """Restarts in a row, with no steady run between them."""
        self._up = False
        self._stopping = threading.Event()
        self._changing = threading.Lock()  # held while the mirror changes, or a Triton starts from it
        self._keeper = threading.Thread(target=self._keep_running, name="supervisor", daemon=True)
        self._follower = threading.Thread(target=self._follow_repository, name="repository", daemon=True)

    @property
    def ready(self) -> bool:
        triton = self.triton
        return self._up and not self._stopping.is_set() and triton is not None and not triton.crash()

    @property
    def alive(self) -> bool:
        return self._stopping.is_set() or self._keeper.ident is None or self._keeper.is_alive()

    def start(self) -> None:
        """Returns when Triton is ready. Only this first start raises; later ones are tried for ever."""
        self._start_triton()
        self._keeper.start()
        self._follower.start()

    def wait(self) -> None:
        # In slices: a signal that another thread receives does not interrupt a wait.
        while self._keeper.is_alive():
            time.sleep(0.1)

    def stop(self) -> None:
        self._stopping.set()
        if self._keeper.is_alive():
            self._keeper.join()
        if self._gateway:  # first, since its requests need Triton
            self._gateway.close()
        if self.triton:
            self.triton.process.stop(drain=self._up)
        if self._follower.is_alive():
            self._follower.join()
        if self.triton:
            self.triton.close()

    def _start_triton(self) -> None:
        """Start Triton on the newest versions that load."""
        with self._changing:
            while not self._stopping.is_set():
                self.mirror.update()
                if not self.mirror.served:
                    raise self.mirror.give_up()
                if self.triton:
                    self.triton.close()
                self.triton = triton = Triton(self._launch, self.mirror.configs())
                try:
                    while not self._stopping.wait(CHECK_EVERY_S):
                        if triton.has_started():
                            self._keep_gateway()
                            self._up = True
                            return
                except LoadError as error:
                    if not self.mirror.refuse(error):
                        raise
                    self.mirror.drop(error.model)
                finally:
                    if not self._up:
                        triton.process.stop(drain=False)

    def _keep_running(self) -> None:
        while True:
            since = time.monotonic()
            if not (fault := self._next_fault()):
                return
            self._up = False
            self.restarts[fault.cause] += 1
            logger.warning("Restarting, because %s", fault.message)
            assert self.triton
            self.triton.process.stop(drain=False)
            if time.monotonic() - since > STEADY_AFTER_S:
                self.failures = 0
            while not self._up:
                if self._stopping.wait(back_off_s(self.failures)):
                    return
                self.failures += 1
                try:
                    self._start_triton()
                except Exception as error:
                    _log_failure("The restart failed, and will be tried again", error)
            logger.info("Ready again")

    def _next_fault(self) -> Fault | None:
        assert self.triton
        while not self._stopping.wait(CHECK_EVERY_S):
            if fault := self.triton.crash() or self.triton.hang():
                return fault
            self._keep_gateway()
        return None

    def _keep_gateway(self) -> None:
        if self._gateway and self.triton:
            self._gateway.keep_running(self.triton.access.for_gateway)

    def _follow_repository(self) -> None:
        last_failure = ""
        while not self._stopping.wait(SCAN_EVERY_S):
            with self._changing:
                try:
                    if self.ready and self.triton:
                        self.mirror.update(self.triton.load)
                    last_failure = ""
                except ServerError:
                    pass  # Triton ended meanwhile, which the other thread sees to
                except Exception as error:
                    if repr(error) != last_failure:
                        _log_failure("Cannot follow the repository", error)
                    last_failure = repr(error)


def back_off_s(failures: int) -> float:
    return min(MAX_BACK_OFF_S, 0.125 * 2 ** min(failures, 10)) if failures else 0


def _log_failure(what: str, error: Exception) -> None:
    logger.error("%s: %s", what, error, exc_info=not isinstance(error, ShortlistError | OSError))
