import pytest

from edge.config.schema import CameraConfig
from edge.daemon.health import check_health
from edge.storage.key_values import get_value
from edge.storage.schema import alerts
from tests.support.commands import run_edge
from tests.support.history import make_recent_frames, store_frames
from tests.support.stations import read_rows

SECONDS_PER_DAY = 86400


@pytest.fixture
def check_on_day(database, station):
    """A function that runs a health check after the given number of days, and returns the new notices."""

    def run_check(elapsed_days):
        previous_ids = {row.id for row in read_rows(database, alerts)}
        with database.write() as connection:
            check_health(connection, station, elapsed_days * SECONDS_PER_DAY, {})
        return [row for row in read_rows(database, alerts) if row.id not in previous_ids]

    return run_check


def test_a_silent_camera_is_reported_once_for_each_outage(check_on_day, database, station):
    store_frames(database, station, make_recent_frames(0))
    assert check_on_day(0) == []
    assert check_on_day(0.9) == []
    assert [(notice.kind, notice.camera) for notice in check_on_day(1.1)] == [("silent", "east")]
    assert "east: No new photo" in run_edge("status", exit_code=1).stdout
    assert check_on_day(2) == []

    store_frames(database, station, make_recent_frames(0))
    assert check_on_day(2.1) == []
    assert [notice.kind for notice in check_on_day(3.2)] == ["silent"]


def test_an_occasional_camera_may_be_silent(check_on_day, database, station):
    station.config.cameras["east"] = CameraConfig(is_occasional=True)
    store_frames(database, station, make_recent_frames(0))

    assert check_on_day(0) == []
    assert check_on_day(3) == []


@pytest.mark.parametrize(
    ("status", "photo_count", "expected_kind"), [("unusable", 1, "unusable"), ("failed", 5, "failures")]
)
def test_a_camera_that_sends_nothing_usable_is_reported(
    check_on_day, database, station, status, photo_count, expected_kind
):
    store_frames(database, station, make_recent_frames(0))
    check_on_day(0)

    store_frames(database, station, make_recent_frames(*[0] * photo_count), status=status)

    assert [notice.kind for notice in check_on_day(1.1)] == [expected_kind]


def test_the_alive_notice_is_raised_weekly(check_on_day, database, station):
    notices = []
    for day in range(15):
        store_frames(database, station, make_recent_frames(0, 0))
        notices += [(day, notice.kind, notice.details) for notice in check_on_day(day)]

    assert notices == [(7, "alive", {"photos": 16, "days": 7}), (14, "alive", {"photos": 14, "days": 7})]


def test_the_health_state_keeps_its_stored_format(check_on_day, database, station):
    store_frames(database, station, make_recent_frames(0, 0))
    check_on_day(1)
    store_frames(database, station, make_recent_frames(0), status="failed")
    (notice,) = check_on_day(3)

    with database.read() as connection:
        assert get_value(connection, "health") == {
            "cameras": {"east": {"counts": [2, 0, 1], "heard": 259200, "usable": 86400, "failures": 1}},
            "open": {"unusable/east": {"id": notice.id}},
            "alive_at": 86400,
            "alive_photos": 0,
        }
