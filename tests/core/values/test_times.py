from datetime import UTC, date, datetime

import numpy as np
import pytest

from shortlist import DataError
from shortlist_core.values.times import read_times

MOMENTS = [datetime(2026, 1, 31), datetime(2026, 2, 3), datetime(2025, 12, 1)]
SECONDS = [moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]


def read(*cells):
    return read_times(cells, "row {}".format)[0].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
    ],
)
def test_every_spelling_of_a_date_gives_the_same_time(spelling):
    assert read(*(moment.strftime(spelling) for moment in MOMENTS)) == SECONDS


def test_objects_zones_and_numbers():
    assert read(MOMENTS[0], date(2026, 2, 3), np.datetime64("2025-12-01")) == SECONDS
    assert read("2026-01-31 02:00+02:00") == SECONDS[:1]
    assert read("10", 9, "1,5", "1e3") == [10, 9, 1.5, 1000]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["01/01/2026", "03/02/2026"],
            "row 1: no date shows whether 03/02/2026 has its day or its month first",
        ),
        (["31/01/2026", "01/30/2026"], "row 1: 01/30/2026 has its month first, unlike 31/01/2026"),
        (["2026-01-31", "soon"], "row 1: soon is not a date"),
        (["2026-01-31", "5 March"], "row 1: 5 March is not a date"),
        (["2026-01-31", "1700000000"], "row 1: 1700000000 is not a date"),
        (["2026-02-30"], "row 0"),
    ],
)
def test_an_unclear_time_is_refused_with_its_place(cells, message):
    with pytest.raises(DataError, match=message):
        read(*cells)


@pytest.mark.parametrize(
    "written",
    [
        "Mon Jan 05 2026 11:00:00 GMT+0200",
        "Mon Jan 05 2026 11:00:00 GMT+0200 (Eastern European Standard Time)",
        "2026-01-05 04:00 UTC-5",
        "2026-01-05 14:30:00 GMT +05:30",
        "2026-01-05 11:00:00 +0200 EET",
        "Mon, 05 Jan 2026 01:00:00 PST",
        "2026-01-05 10:00 CET",
        "2026-01-05 18:00:00 Asia/Tokyo",
        "2026-01-05T10:00:00+01:00[Europe/Paris]",
    ],
)
def test_a_zone_counts_however_it_is_written(written):
    nine = datetime(2026, 1, 5, 9, tzinfo=UTC).timestamp()
    assert read(written, "Mon Jan 05 2026 10:00:00 GMT+0000") == [nine, nine + 3600]


def test_an_uncertain_zone_is_refused_only_beside_another():
    assert np.diff(read("2026-01-05 10:00 IST", "2026-01-05 11:00 IST")) == 3600
    assert np.diff(read("2026-01-05 10:00 EST", "2026-01-05 10:00 CST")) == 3600
    with pytest.raises(DataError, match="row 0: 2026-01-05 10:00 IST has the zone IST"):
        read("2026-01-05 10:00 IST", "2026-01-05 11:00 UTC")


@pytest.mark.parametrize(
    "ascending",
    [
        ("950", "1,200"),
        ("950", "1.200"),
        ("900.000", "1.200.000"),
        (1767600000000, 1767700000, "1767800000000000"),
        ("20260104235959", "20260105", "202601050001"),
        (1767700000000000001, 1767700000000000002),
        (5, 1767700000, 10**11),
    ],
)
def test_numbers_sort_as_they_are_meant(ascending):
    assert (np.diff(read(*ascending)) > 0).all()


def test_a_known_spelling_reads_a_day_that_does_not_show_it():
    assert read_times(["31/01/2026"], str)[1] == "dmy"
    assert read_times(["03/02/2026"], str, "dmy")[0].tolist() == SECONDS[1:2]
    assert read_times(["02/03/2026"], str, "mdy")[0].tolist() == SECONDS[1:2]
