import json
from datetime import timedelta

import pytest

from edge.alerting.cameras import set_camera_retired
from edge.config.schema import CameraConfig
from edge.daemon.health import check_health
from edge.storage.heartbeat import record_run
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.commands import get_json_report, run_edge
from tests.support.history import make_recent_frames, store_frames

pytestmark = pytest.mark.usefixtures("recent_scanner_run")
HOUR = timedelta(hours=1)


def assert_state(expected_state, inactive_reason):
    """Assert the report's overall state and the inactive reason of its first camera."""
    report = get_json_report()
    assert report["state"] == expected_state
    assert report["cameras"][0]["cause"] == inactive_reason


def test_a_station_without_photos_is_not_watching():
    assert get_json_report()["state"] == "not_watching"


def test_a_stopped_scanner_is_not_watching_in_every_view(database, station, advance_clock):
    store_frames(database, station, make_recent_frames(0, 0))
    assert_state("nothing_seen", inactive_reason=None)
    assert "Nothing seen" in run_edge("status").stdout

    advance_clock(3 * HOUR)
    assert_state("not_watching", inactive_reason="no_scanner")
    assert json.loads(run_edge("status", "--json", exit_code=1).stdout)["state"] == "not_watching"
    assert "Not watching" in run_edge("report", "--format", "table").stdout
    assert "Not watching" in run_edge("report", "--format", "html").stdout
    assert "not_watching" in run_edge("report", "--format", "csv").stdout
    assert "Not watching" in create_app(Site(station, database)).test_client().get("/").text


def test_daily_runs_count_as_scanning_until_one_is_missed(database, station, advance_clock):
    advance_clock(24 * HOUR)
    store_frames(database, station, make_recent_frames(0))
    with database.write() as connection:
        record_run(connection)
    advance_clock(23 * HOUR)
    assert get_json_report()["state"] == "nothing_seen"
    advance_clock(3 * HOUR)
    assert_state("not_watching", inactive_reason="no_scanner")


def test_acknowledging_the_notice_about_a_stale_camera_does_not_change_its_state(database, station):
    store_frames(database, station, make_recent_frames(0, age=30 * HOUR), "east")
    store_frames(database, station, make_recent_frames(0), "west")
    for elapsed_seconds in (0, 30 * 3600):
        with database.write() as connection:
            check_health(connection, station, elapsed_seconds, {})
    run_edge("alerts", "ack", "--all")
    assert_state("not_watching", inactive_reason="no_photos")
    assert "east: No photo since" in run_edge("status", exit_code=1).stdout


@pytest.mark.parametrize(
    ("dark_hours", "expected_state", "inactive_reason"), [(15, "nothing_seen", None), (20, "not_watching", "unusable")]
)
def test_unusable_photos_for_longer_than_a_night_give_not_watching(
    database, station, dark_hours, expected_state, inactive_reason
):
    store_frames(database, station, make_recent_frames(0, age=dark_hours * HOUR))
    store_frames(database, station, make_recent_frames(*[0] * dark_hours), status="unusable")
    assert_state(expected_state, inactive_reason)


def test_a_photo_dated_in_the_future_is_not_recent(database, station):
    store_frames(database, station, make_recent_frames(0, age=-100 * HOUR))
    assert_state("not_watching", inactive_reason="no_photos")


def test_only_fixed_cameras_must_keep_sending_photos(database, station):
    station.config.cameras["phone"] = CameraConfig(is_occasional=True)
    for camera, age_hours in [("east", 0), ("phone", 99), ("old", 99)]:
        store_frames(database, station, make_recent_frames(0, age=age_hours * HOUR), camera)
    assert get_json_report()["state"] == "not_watching"
    with database.write() as connection:
        set_camera_retired(connection, "old")
    assert get_json_report()["state"] == "nothing_seen"


@pytest.mark.parametrize("lesion_counts", [(0, 2), (7, 0)])
def test_several_lesions_today_give_suspected(database, station, lesion_counts):
    store_frames(database, station, make_recent_frames(*lesion_counts, interval_hours=1e-4))
    assert get_json_report()["state"] == "suspected"
