"""Runs the gateway under uvicorn. Standard input brings its `Settings` as JSON, and its end stops it."""

import asyncio
import json
import os
import signal
import socket
import ssl
import sys
from typing import Any

import uvicorn
import uvloop

from shortlist_client import TLS
from shortlist_serving.gateway.app import Gateway
from shortlist_serving.gateway.settings import Settings
from shortlist_serving.gateway.upstream import Upstream

KEEP_ALIVE_S = 75
"""Longer than load balancers keep an idle connection."""


def _in_memory(pem: str | None) -> str | None:
    """A path to it, which is what the SDK takes."""
    if pem is None:
        return None
    os.write(descriptor := os.memfd_create("pem"), pem.encode())
    return f"/proc/self/fd/{descriptor}"


async def _serve(settings: Settings) -> None:
    tls, secure = None, dict[str, Any]()
    if settings.chain:
        ca, cert, key = map(_in_memory, (settings.chain, settings.own_cert, settings.own_key))
        tls = TLS(ca, cert, key, settings.server_name)
        secure = {"ssl_certfile": ca, "ssl_keyfile": _in_memory(settings.key)}
        if settings.client_ca:
            secure |= {"ssl_ca_certs": _in_memory(settings.client_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
    config = uvicorn.Config(
        Gateway(Upstream(settings.address, settings.token, tls), settings.token),
        http="httptools",
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_level="critical",  # a request line is the caller's text
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=settings.drain_s,
        **secure,
    )
    server, loop = uvicorn.Server(config), asyncio.get_running_loop()

    def stop() -> None:
        server.should_exit = True
        loop.remove_reader(0)

    loop.add_reader(0, stop)
    await server.serve([socket.socket(fileno=settings.listener)])


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn drains on these, and then raises them again
        signal.signal(number, signal.SIG_IGN)
    uvloop.run(_serve(Settings(*json.loads(sys.stdin.readline()))))
