import pytest

from tests.compat.releases import RELEASES, built
from tests.compat.scripts.usage import local_answers


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def release(request):
    return built(request.param)


@pytest.fixture(scope="session")
def recorded(release):
    """By model: its labels, some inputs and choices of options, and the release's answers on each engine."""
    return release.record("models")


@pytest.fixture(scope="session")
def assert_ranks_alike(release, recorded, assert_same_rankings):
    def check(folder, name):
        record = recorded[name]
        for engine in release.kinds[name].engines:
            today = local_answers(folder, engine, record.inputs, record.choices)
            assert_same_rankings(today, record.answers[engine])

    return check
