"""Repositories that a release wrote, with no server running."""

from tests.compat.releases import for_each
from tests.compat.scripts.kinds import BACKENDS, PUBLISHED
from tests.compat.scripts.usage import command


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def versions(folder):
    return sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal())


@for_each(["backend", "name"], lambda format: [(b, name) for b in BACKENDS for name in PUBLISHED[format][b]])
def test_publish_onto_it_and_roll_back(release, backend, name, assert_ranks_alike, tmp_path):
    repository = tmp_path / "repository"
    folder = release.copy(f"repositories/{backend}/{name}", repository)
    inside, first = "model.onnx" if backend == "onnxruntime" else "", contents(folder / "1")

    command("publish", release.copy(f"models/{name}", tmp_path), repository)
    assert versions(folder) == [1, 3]  # the release withdrew 2, and no number is used twice
    assert contents(folder / "3").keys() == first.keys()
    assert_ranks_alike(folder / "3" / inside, name)

    command("rollback", repository, name)
    assert versions(folder) == [1]
    assert contents(folder / "1") == first
    assert_ranks_alike(folder / "1" / inside, name)
