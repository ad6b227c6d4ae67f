"""A station's data, as release 0.2.0 wrote it, opens without loss. `0.2.0/make.py` generated the data."""

import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from edge.alerting.reviews import undo_review
from edge.config.settings import load_station
from edge.demo.scenes import draw_scene, save_photo
from edge.storage.connections import open_station_database
from edge.storage.deliveries import list_pending_alerts
from edge.storage.evidence import read_crop
from edge.storage.reviews import get_track_review, list_reviewed_items
from edge.storage.schema import lesions
from edge.system import clock
from tests.support.commands import get_json_report, run_edge, scan_to_json
from tests.support.photos import SMALL_PHOTO_SIZE
from tests.support.stations import read_rows

RELEASE_DIRECTORY = Path(__file__).with_name("0.2.0")
DESTINATION_KEY = "8894cdad26ef749f311249c1"  # of the stored station's alert command


@pytest.fixture
def expected():
    """The output that release 0.2.0 itself gave for the stored data."""
    return json.loads((RELEASE_DIRECTORY / "shown.json").read_text())


@pytest.fixture
def station_directory(tmp_path, monkeypatch):
    """A copy of the stored station's configuration, data and photos, which commands then use."""
    with tarfile.open(RELEASE_DIRECTORY / "station.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("EDGE_CONFIG", str(tmp_path / "config.toml"))
    return tmp_path


@pytest.fixture
def station(station_directory):
    return load_station(station_directory / "data", station_directory / "config.toml")


@pytest.fixture
def frozen_clock(expected, monkeypatch):
    """Stop the clock one hour after the stored station's last notice."""
    last_notice_at = max(datetime.fromisoformat(notice["at"]) for notice in expected["report"]["notices"])
    monkeypatch.setattr(clock, "now", lambda: last_notice_at + timedelta(hours=1))


def extract_values(entries, keys):
    """Return the values of `keys` in each of `entries`, sorted so that the order of the entries is ignored."""
    return sorted([entry[key] for key in keys] for entry in entries)


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def test_totals_alerts_and_acknowledgements_are_unchanged(station_directory, expected):
    old_report = expected["report"]
    new_report = get_json_report()
    for key in ("photos", "lesions", "lesions_per_photo"):
        assert new_report[key] == old_report[key]

    keys = ["camera", "photos", "lesions", "photos_with_lesions", "days", "worst", "last_photo_at", "alerts", "reasons"]
    assert extract_values(new_report["cameras"], keys) == extract_values(old_report["cameras"], keys)
    for old_camera, new_camera in zip(old_report["cameras"], new_report["cameras"], strict=True):
        assert old_camera.keys() <= new_camera.keys()

    keys = ["id", "kind", "camera", "at", "until", "level", "text", "photo_id", "acknowledged", "withdrawn"]
    assert extract_values(new_report["alerts"], keys) == extract_values(old_report["alerts"], keys)
    assert extract_values(new_report["notices"], keys) == extract_values(old_report["notices"], keys)
    decisions = {(alert["acknowledged"], alert["withdrawn"]) for alert in new_report["alerts"]}
    assert decisions == {(True, False), (False, False), (False, True)}


def test_database_is_backed_up_unchanged_before_migration(station):
    original_dump = dump_database(station.database_path)
    open_station_database(station).close()
    assert dump_database(station.backups_directory / "schema-0001.db") == original_dump
    assert dump_database(station.database_path) != original_dump


def test_reviews_and_crops_survive_and_a_verdict_can_be_undone(station, database, expected):
    lesion_rows = read_rows(database, lesions)
    verdicts = [[row.photo_id, row.number, int(row.verdict == "blast")] for row in lesion_rows if row.verdict]
    assert sorted(verdicts) == sorted(expected["verdicts"])

    with database.read() as connection:
        assert all(read_crop(connection, station, row.photo_id, row.number) for row in lesion_rows)
        rejected_item = next(item for item in list_reviewed_items(connection) if item.photo.camera == "west")
        review = get_track_review(connection, rejected_item.track.id)
    undo_review(database, station, review.id)
    assert get_json_report()["lesions"] == expected["report"]["lesions"] + 1


def test_adapted_model_detects_the_same_lesions(station_directory, expected):
    assert json.loads(run_edge("model", "show", "--json").stdout)["version"] == expected["model"]
    scans = scan_to_json(station_directory / "camera/west/0-1.jpg", station_directory / "camera/east/25-2.jpg")
    assert [len(scan["lesions"]) for scan in expected["trial"]] == [0, 10]
    assert [len(scan["lesions"]) for scan in scans] == [0, 10]


def test_outbreak_continues_and_no_old_alert_is_sent_again(
    frozen_clock, station_directory, station, database, expected
):
    shifted_image = draw_scene(25, 10, SMALL_PHOTO_SIZE).rotate(0, translate=(3, 2))
    save_photo(shifted_image, station_directory / "camera/east/new.jpg", clock.now())
    run_edge("watch", "--once")

    old_report = expected["report"]
    new_report = get_json_report()
    assert new_report["photos"]["ok"] == old_report["photos"]["ok"] + 1
    assert extract_values(new_report["alerts"], ["id", "text"]) == extract_values(old_report["alerts"], ["id", "text"])
    assert new_report["state"] == "blast"
    notice_kinds = {notice["kind"] for notice in new_report["notices"]}
    assert "ended" not in notice_kinds
    assert "withdrawn" not in notice_kinds
    with database.read() as connection:
        assert "outbreak" not in {alert.kind for alert in list_pending_alerts(connection, DESTINATION_KEY)}


def test_recurring_unreviewed_lesion_is_suspected_right_after_migration(frozen_clock, station):
    # In the old schema, remove the verdict of the latest spot, and put one lesion of every photo into that spot.
    with closing(sqlite3.connect(station.database_path)) as connection, connection:
        (spot_id,) = connection.execute(
            "SELECT max(id) FROM spots WHERE camera = 'west' AND seen_at = "
            "(SELECT max(seen_at) FROM spots WHERE camera = 'west')"
        ).fetchone()
        connection.execute("UPDATE spots SET blast = NULL WHERE id = ?", [spot_id])
        connection.execute(
            "UPDATE lesions SET spot_id = ?, blast = NULL "
            "WHERE photo_id IN (SELECT id FROM photos WHERE camera = 'west') AND number = 0",
            [spot_id],
        )
    assert get_json_report("--camera", "west")["state"] == "suspected"
