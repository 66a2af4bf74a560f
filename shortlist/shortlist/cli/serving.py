"""The commands `publish`, `rollback` and `serve`."""

import contextlib
import logging
import signal
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shortlist.cli.arguments import Model
from shortlist_core.errors import InputError
from shortlist_core.system.extras import needs_extra
from shortlist_core.wire import GRPC_PORT


def _tuning(text: str, default: str) -> Any:
    return Option(help=text, show_default=f"config.pbtxt's; at first {default}", rich_help_panel="Tuning")


def _security(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Security")


def publish(
    model: Model,
    repository: Annotated[Path, Argument(help="A Triton model repository; made if missing.")],
    name: Annotated[str | None, Option(help="The model's name; by default its folder's.")] = None,
    backend: Annotated[
        str | None,
        Option(
            help="python, or onnxruntime: tensors in, and no Python.", show_default="as before, or python"
        ),
    ] = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or webgpu.", show_default="as before, or cpu")
    ] = None,
) -> None:
    """Try a model, and add it to a repository as its next version. A running server switches to it."""
    with needs_extra("cpu", "Publishing"):
        from shortlist_serving.repository import publishing

    published = publishing.publish(model, repository, name, backend=backend, device=device)
    typer.echo(f"Published version {published.version} of '{published.name}' in {published.folder}")
    for line in published.changes:
        typer.echo(line, err=True)


def rollback(
    repository: Annotated[Path, Argument(help="A Triton model repository.")],
    name: Annotated[str, Argument(help="The model's name.")],
    to: Annotated[
        int | None, Option(help="The version to go back to.", show_default="the one before")
    ] = None,
) -> None:
    """Go back to a model's previous version. A running server switches to it."""
    with needs_extra("cpu", "Rolling back"):
        from shortlist_serving.repository import publishing

    done = publishing.rollback(repository, name, to)
    typer.echo(
        f"'{done.name}' is back at version {done.version}; withdrawn: {', '.join(map(str, done.withdrawn))}"
    )
    for line in done.changes:
        typer.echo(line, err=True)


def serve(
    model_or_repository: Annotated[
        Path | None, Argument(help="A model folder, or a repository, whose changes are followed.")
    ] = None,
    name: Annotated[
        str | None,
        Option(help="The model's name, by default its folder's; of a repository, the one to serve."),
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The gRPC port; 0 picks a free one.")] = GRPC_PORT,
    metrics_port: Annotated[
        int | None, Option(help="For /metrics, /ready and /live: 8002, or a free one with --port 0.")
    ] = None,
    http_port: Annotated[int | None, Option(help="Also answer plain JSON over HTTP, on this port.")] = None,
    keep_versions: Annotated[int, Option(help="Versions of each model to keep loaded, for pinning.")] = 1,
    device: Annotated[str | None, _tuning("cpu, cuda or webgpu.", "cpu")] = None,
    instances: Annotated[
        int | None, _tuning("Processes per model, on each GPU if any.", "to suit the machine")
    ] = None,
    threads: Annotated[int | None, _tuning("CPU threads per instance.", "its share of the CPUs")] = None,
    max_batch_size: Annotated[int | None, _tuning("Rows per batch, and per request.", "64")] = None,
    queue_delay_ms: Annotated[float | None, _tuning("How long a request waits for others.", "0")] = None,
    max_queue_size: Annotated[int | None, _tuning("Requests that may wait, per model.", "1024")] = None,
    engine: Annotated[str | None, _tuning("auto, compiled, graph or flat.", "auto")] = None,
    token_file: Annotated[
        Path | None, _security("Callers must send this token, or $SHORTLIST_TOKEN.")
    ] = None,
    tls_cert: Annotated[Path | None, _security("The server's certificate chain, in PEM form.")] = None,
    tls_key: Annotated[Path | None, _security("Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _security("Callers must show a certificate signed by this.")
    ] = None,
    allow_insecure: Annotated[
        bool, _security("Listen on a public address without protection.", "--allow-insecure")
    ] = False,
    setup_only: Annotated[
        bool,
        Option("--setup-only", help="Only fetch Triton and build its backend, for images and offline hosts."),
    ] = False,
) -> None:
    """Serve ranked labels over gRPC with NVIDIA Triton, until Ctrl-C."""
    with needs_extra("cpu", "Serving"):
        from shortlist_core.system.credentials import find_token
        from shortlist_serving.install.runtime import set_up_runtime
        from shortlist_serving.repository.model_config import Tuning
        from shortlist_serving.supervisor.config import Security, ServerConfig
        from shortlist_serving.supervisor.server import Server

    if setup_only:
        typer.echo(f"Triton is ready to run: {set_up_runtime().executable}")
        return
    if model_or_repository is None:
        raise InputError("name the model folder or repository to serve: shortlist serve MODEL")
    tuning = Tuning(device, instances, threads, max_batch_size, queue_delay_ms, max_queue_size, engine)
    security = Security(find_token(token_file), tls_cert, tls_key, tls_client_ca, allow_insecure)
    config = ServerConfig(name, host, port, metrics_port, http_port, keep_versions, tuning, security)
    _show_log()
    _interrupt_once()
    with contextlib.suppress(KeyboardInterrupt), Server(model_or_repository, config) as server:
        if config.is_public and not tls_cert:
            exposed = (
                "the token and the inputs travel in the clear" if security.token else "anyone can use it"
            )
            typer.echo(f"Warning: the server on {host} has no TLS, and {exposed}.", err=True)
        for model in server.models:
            typer.echo(f"Serving {'grpcs' if tls_cert else 'grpc'}://{server.address}/{model}")
        if server.http_url:
            typer.echo(f"HTTP is at {server.http_url}", err=True)
        typer.echo(f"Metrics are at {server.metrics_url}. Press Ctrl-C to stop.", err=True)
        server.wait()


def _show_log() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    logging.getLogger("shortlist_serving").setLevel(logging.INFO)


def _interrupt_once() -> None:
    """A repeated signal must not cut the drain short."""
    numbers = [signal.SIGINT, signal.SIGTERM]  # even if ignored, as SIGINT is in a shell's background job
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
