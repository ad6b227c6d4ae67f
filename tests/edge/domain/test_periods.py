from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from edge.domain.filters import parse_period
from edge.system.errors import UserError

MANILA = ZoneInfo("Asia/Manila")
NOW = datetime(2027, 3, 28, 17, 0, tzinfo=UTC)  # 01:00 on the 29th in Manila


@pytest.mark.parametrize(
    ("since", "expected_start"),
    [
        ("today", "2027-03-29T00:00+08:00"),
        (" Yesterday", "2027-03-28T00:00+08:00"),
        ("36h", "2027-03-27T13:00+08:00"),
        ("7 days", "2027-03-22T01:00+08:00"),
        ("2027-02-01", "2027-02-01T00:00+08:00"),
        ("2027/02/01", "2027-02-01T00:00+08:00"),
        ("2027-02-01 06:30", "2027-02-01T06:30+08:00"),
        ("2027-02-01T06:30Z", "2027-02-01T14:30+08:00"),
    ],
)
def test_time_is_parsed_in_the_station_timezone(since, expected_start):
    assert parse_period(since, None, MANILA, NOW).since == datetime.fromisoformat(expected_start)


def test_first_day_of_daylight_saving_time_has_23_hours():
    period = parse_period("today", "today", ZoneInfo("Europe/Rome"), NOW)
    assert period.until - period.since == timedelta(hours=23)


@pytest.mark.parametrize("since", ["01/02/2027", "soon", "", "99999999999d", "2027-13-01"])
def test_ambiguous_or_invalid_time_is_rejected_with_examples(since):
    with pytest.raises(UserError, match="2027-01-31"):
        parse_period(since, None, MANILA, NOW)
