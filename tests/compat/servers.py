"""Starts Triton on copies of a release's repositories."""

from contextlib import contextmanager

from tests.triton_fixtures import Command, triton_of, wait_until


def copy_repository(release, backend, names, folder):
    for name in names:
        release.copy(f"repositories/{backend}/{name}", folder / "repository")
    return folder / "repository"


@contextmanager
def serving(release, backend, names, folder, environment=None):
    """`shortlist serve`. It is killed in the end, since a drain takes a second for each model."""
    repository = copy_repository(release, backend, names, folder)
    with Command(repository, "--threads", 1, log=folder / "log", environment=environment) as server:
        server.repository, server.backend = repository, backend
        yield server
        triton = triton_of(server)
    triton.kill()
    wait_until(lambda: not server.leftovers())
