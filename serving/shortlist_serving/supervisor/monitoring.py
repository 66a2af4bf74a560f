"""The metrics port: /metrics, /ready and /live. It is the supervisor's, so it answers during a restart."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from shortlist_serving.repository.model_config import queue_limit
from shortlist_serving.supervisor.restarts import Supervisor


class _Metrics(Collector):
    def __init__(self, supervisor: Supervisor, folder: Path) -> None:
        self._supervisor, self._backends = supervisor, MultiProcessCollector(None, str(folder))

    def collect(self) -> Iterator[Metric]:
        supervisor, mirror = self._supervisor, self._supervisor.mirror
        yield GaugeMetricFamily("shortlist_ready", "1 while requests are answered.", supervisor.ready)
        restarts = CounterMetricFamily("shortlist_restarts", "Restarts of Triton.", labels=["cause"])
        for cause in ("server", "hang"):
            restarts.add_metric([cause], supervisor.restarts[cause])
        newest = GaugeMetricFamily("shortlist_model_version", "The newest one served.", labels=["model"])
        limits = GaugeMetricFamily("shortlist_queue_limit", "Requests that may wait.", labels=["model"])
        for config in mirror.configs():
            limits.add_metric([config.name], queue_limit(config))
            newest.add_metric([config.name], config.version_policy.specific.versions[-1])
        refused = CounterMetricFamily("shortlist_refused_versions", "Failed loads.", labels=["model"])
        for name, count in (dict.fromkeys(mirror.served, 0) | mirror.refusal_counts).items():
            refused.add_metric([name], count)
        yield from (restarts, newest, limits, refused)
        # Only the versions in service, or each release would add series for good.
        served = {(name, str(version)) for name, model in mirror.served.items() for version in model.versions}
        for metric in self._backends.collect():
            metric.samples = [
                sample
                for sample in metric.samples
                if "version" not in sample.labels
                or (sample.labels["model"], sample.labels["version"]) in served
            ]
            yield metric

    def page(self) -> bytes:
        return generate_latest(self) + self._tritons_page()

    def _tritons_page(self) -> bytes:
        if not (triton := self._supervisor.triton) or not self._supervisor.ready:
            return b""
        try:
            with closing(HTTPConnection("127.0.0.1", triton.metrics_port, timeout=5)) as connection:
                connection.request("GET", "/metrics")
                return connection.getresponse().read()
        except (OSError, HTTPException):
            return b""


@contextmanager
def monitoring(host: str, port: int, supervisor: Supervisor, metrics_folder: Path) -> Iterator[None]:
    metrics = _Metrics(supervisor, metrics_folder)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, status, body = self.path.partition("?")[0], HTTPStatus.OK, None
            if path == "/metrics":
                body = metrics.page()
            elif path not in ("/ready", "/live"):
                status = HTTPStatus.NOT_FOUND
            elif not (supervisor.ready if path == "/ready" else supervisor.alive):
                status = HTTPStatus.SERVICE_UNAVAILABLE
            body = body or f"{status.phrase}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            """A request line is the caller's text."""

    class Listener(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True
        request_queue_size = 64

        def handle_error(self, *arguments: Any) -> None:
            """A prober that hangs up is no news."""

    with Listener((host, port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.1], name="metrics", daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown()
