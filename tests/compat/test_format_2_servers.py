"""What format 2 added to the wire: records, histories and filters, from its release's repository and SDK."""

import pytest

from tests.compat.releases import RELEASES
from tests.compat.scripts.kinds import PUBLISHED
from tests.compat.scripts.usage import served_answers
from tests.compat.servers import serving


@pytest.mark.parametrize("release", [c for c, format in RELEASES.items() if format == 2], indirect=True)
def test_todays_server_answers_both_sdks(triton_runtime, release, recorded, assert_same_rankings, tmp_path):
    names = PUBLISHED[2]["python"]
    with serving(release, "python", names, tmp_path) as server:
        calls = {
            name: (server.address, name, recorded[name].inputs, recorded[name].choices) for name in names
        }
        old = release.ask({name: ("served_answers", *call) for name, call in calls.items()})
        new = {name: served_answers(*call) for name, call in calls.items()}

    for name in names:
        for rankings in (old[name], new[name]):
            assert_same_rankings(rankings, recorded[name].answers[release.kinds[name].engines[0]])
