"""What a switch of versions does to the labels, and to the ids that callers hold."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shortlist_core.data.catalog import Catalog, Changes, quoted, some_of
from shortlist_core.errors import ModelError
from shortlist_core.format.files import ModelFiles
from shortlist_serving.repository.layout import WITHDRAWN, model_folder, versions

logger = logging.getLogger(__name__)


def review_publication(folder: Path, version: int, backend: str) -> list[str]:
    """The changes from the version before, in words. Warns if an id changes its meaning."""
    new = _newest(folder, [version], backend)
    old = _newest(folder, [number for number in versions(folder) if number < version], backend)
    if not new or not old:
        return []
    changes = Changes.between(old[1], new[1])
    cure = "; `shortlist update` and `train --from` keep ids"
    _warn(changes.moved + changes.reused, version, old[0], cure)
    # Callers may still hold the ids of labels that a rollback took away.
    if gone := _newest(
        folder / WITHDRAWN, [number for number in versions(folder / WITHDRAWN) if number > old[0]], backend
    ):
        since = Changes.between(gone[1], new[1])
        _warn([name for name in since.reused if gone[1].slots[name] >= len(old[1])], version, gone[0])
    return changes.lines()


def review_rollback(folder: Path, version: int, withdrawn: list[int], backend: str) -> list[str]:
    old, new = _newest(folder / WITHDRAWN, withdrawn, backend), _newest(folder, [version], backend)
    if not new or not old:
        return []
    # The earlier version cannot know that its labels were renamed afterwards.
    restored, renames = new[1], old[1].former.items()
    undone = {later: name for name, later in renames if name in restored.slots and later not in restored.ids}
    changes = Changes.between(old[1], replace(restored, former={**restored.former, **undone}))
    _warn(changes.moved + changes.reused, version, old[0])
    return changes.lines()


def _newest(folder: Path, among: Iterable[int], backend: str) -> tuple[int, Catalog] | None:
    """The newest version that can be read, and its catalog. A server skips the others too."""
    for version in sorted(among, reverse=True):
        with suppress(ModelError):
            return version, Catalog.load(ModelFiles(model_folder(folder / str(version), backend)))
    return None


def _warn(labels: list[str], version: int, before: int, cure: str = "") -> None:
    if labels:
        logger.warning(
            "Warning: version %d moves or reuses the ids that %s label(s) had in version %d: %s. "
            "Callers that stored those ids will misread them%s",
            version,
            f"{len(labels):,}",
            before,
            some_of(quoted(labels)),
            cure,
        )
