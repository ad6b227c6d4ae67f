"""Syncing a station to a real PostgreSQL server, through failures, restored backups, renames and clones."""

import json
import random
import re
import shutil
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from edge.alerting import cameras, reviews
from edge.daemon import main_loop
from edge.domain.filters import get_midnight
from edge.domain.records import Camera
from edge.storage import forwarding
from edge.storage.connections import open_fleet_database, open_station_database
from edge.storage.photos import get_photos
from edge.storage.schema import lesions, photos, tracks
from edge.sync.client import SyncCounts, _hash_cameras, sync_station
from edge.system import clock
from edge.system.errors import UserError
from edge.system.files import write_atomically
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.commands import get_json_report, run_edge, start_process, wait_until
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.photos import write_photo
from tests.support.servers import TcpProxy, find_free_port
from tests.support.stations import override_config, read_rows


def copy_station(station, data_directory, **config_overrides):
    return replace(station, data_directory=data_directory, config=replace(station.config, **config_overrides))


def rename_station(station, station_name):
    return copy_station(station, station.data_directory, station_name=station_name)


def clone_station(station, data_directory, **config_overrides):
    """Copy the data of `station` to `data_directory`, as cloning its disk does, and return the clone."""
    shutil.copytree(station.data_directory, data_directory)
    return copy_station(station, data_directory, **config_overrides)


def scan_and_sync(station, directory):
    main_loop.watch_directory(station, directory, once=True)


def reject_one_lesion(database, station):
    lesion = next(row for row in read_rows(database, lesions) if row.origin == "found" and row.disease == "blast")
    reviews.record_verdict(database, station, lesion.track_id, "none")


def reject_all_tracks(database, station):
    for track in read_rows(database, tracks):
        reviews.record_verdict(database, station, track.id, "none")


def extract_totals(report):
    alert_ids = sorted(alert["id"] for alert in report["alerts"])
    return {"photos": report["photos"], "lesions": report["lesions"], "alert_ids": alert_ids}


def extract_summary(report):
    """Return the parts of `report` that must be equal on a station and on its fleet's server."""
    keys = ("camera", "state", "photos", "lesions", "distinct_lesions", "photos_with_other_damage", "days")
    camera_summaries = [{key: camera[key] for key in keys} for camera in report["cameras"]]
    return extract_totals(report) | {"cameras": camera_summaries}


@pytest.mark.slow
def test_results_reviews_alerts_and_crops_arrive_and_then_only_changes_are_sent(
    station, watch_directory, database, fleet_url, postgres, fleet_name
):
    write_photo(watch_directory / "east/1.jpg", lesion_count=10)
    (watch_directory / "east/2.jpg").write_bytes(b"half")
    scan_and_sync(station, watch_directory)
    assert extract_totals(get_json_report("--db", fleet_url)) == extract_totals(get_json_report())
    assert get_json_report()["alerts"]
    assert postgres.execute(fleet_name, "SELECT count(*) FROM crops") == [(6,)]
    assert sync_station(station, database) == SyncCounts(batch_count=1)

    reject_one_lesion(database, station)
    run_edge("alerts", "ack", "--all")
    write_photo(watch_directory / "east/2.jpg", seed=2)
    scan_and_sync(station, watch_directory)
    local_report = get_json_report()
    fleet_report = get_json_report("--db", fleet_url)
    assert extract_totals(fleet_report) == extract_totals(local_report)
    assert fleet_report["lesions"] == 9
    assert fleet_report["alerts"][0]["acknowledged"]
    assert fleet_report["cameras"][0]["days"] == local_report["cameras"][0]["days"]


@pytest.mark.slow
def test_connections_dropped_at_random_lose_and_duplicate_nothing(station, database, fleet_url, postgres, fleet_name):
    sync_station(station, database)
    store_frames(database, station, make_recent_frames(*range(80)))
    rng = random.Random(0)
    with closing(TcpProxy(postgres.port, get_byte_limit=lambda: rng.randrange(60_000))) as proxy:
        proxied_station = override_config(station, sync={"url": postgres.get_url(fleet_name, port=proxy.port)})
        error_messages = []
        for _ in range(200):
            try:
                sync_station(proxied_station, database)
                break
            except UserError as error:
                error_messages.append(error.message)
    assert "SECRET" not in "".join(error_messages)
    assert proxy.drop_count >= 3
    assert extract_totals(get_json_report("--db", fleet_url)) == extract_totals(get_json_report())


def test_crash_between_the_server_commit_and_the_local_commit_duplicates_nothing(
    station, database, fleet_url, monkeypatch
):
    def raise_crash(*_):
        raise RuntimeError("simulated crash")

    store_frames(database, station, make_recent_frames(9, 9))
    with monkeypatch.context() as patch:
        patch.setattr(forwarding, "mark_batch_sent", raise_crash)
        with pytest.raises(RuntimeError, match="simulated crash"):
            sync_station(station, database)
    assert sync_station(station, database).photo_count == 2
    assert extract_totals(get_json_report("--db", fleet_url)) == extract_totals(get_json_report())


def test_restored_backup_neither_duplicates_photos_nor_undoes_reviews(station, watch_directory, database, fleet_url):
    empty_backup = station.database_path.read_bytes()
    write_photo(watch_directory / "1.jpg", lesion_count=3)
    scan_and_sync(station, watch_directory)
    reject_one_lesion(database, station)
    sync_station(station, database)

    database.close()
    station.database_path.write_bytes(empty_backup)
    write_photo(watch_directory / "2.jpg", seed=2, lesion_count=1)
    scan_and_sync(station, watch_directory)

    fleet_report = get_json_report("--db", fleet_url)
    assert fleet_report["photos"]["ok"] == 2
    assert fleet_report["lesions"] == 3
    assert get_json_report()["lesions"] == 4


@pytest.mark.parametrize(("clone_name", "is_duplicate_name"), [("north", True), ("south", False)])
def test_two_stations_cloned_from_one_disk_keep_all_their_rows(
    station, database, fleet_url, tmp_path, clone_name, is_duplicate_name
):
    store_frames(database, station, make_recent_frames(1, 1, age=timedelta(days=1)))
    sync_station(station, database)
    clone = clone_station(station, tmp_path / "clone", station_name=clone_name)
    with closing(open_station_database(clone)) as clone_database:
        store_frames(database, station, make_recent_frames(2))
        store_frames(clone_database, clone, make_recent_frames(3))
        for _ in range(2):
            sync_station(station, database)
            sync_station(clone, clone_database)

    fleet_report = get_json_report("--db", fleet_url)
    assert fleet_report["photos"]["ok"] == 4
    assert fleet_report["lesions"] == 7
    assert any("2 devices use this name" in note for note in fleet_report["notes"]) == is_duplicate_name


def test_new_server_gets_the_whole_history_with_the_alert_crops(station, database, watch_directory, postgres):
    store_frames(database, station, make_recent_frames(1, 2, 3), "west")
    write_photo(watch_directory / "east/1.jpg", lesion_count=10)
    scan_and_sync(station, watch_directory)
    run_edge("alerts", "ack", "--all")
    assert sync_station(station, database).crop_count == 0

    new_fleet_name = postgres.create_database()
    new_fleet_url = postgres.get_url(new_fleet_name)
    sync_station(override_config(station, sync={"url": new_fleet_url}), database)
    assert extract_totals(get_json_report("--db", new_fleet_url)) == extract_totals(get_json_report())
    assert postgres.execute(new_fleet_name, "SELECT count(*) FROM crops") == [(6,)]


def test_schema_mismatch_is_reported_and_the_rows_stay_unsent(
    station, database, postgres, fleet_name, fleet_url, write_config
):
    sync_station(station, database)
    postgres.execute(fleet_name, "UPDATE alembic_version SET version_num = '9999'")
    store_frames(database, station, make_recent_frames(1, 2))
    write_config(f'[sync]\nurl = "{fleet_url}"')

    assert "Upgrade this station" in run_edge("sync", exit_code=1).stderr
    sync_lag = json.loads(run_edge("status", "--json", exit_code=1).stdout)["sync"]
    assert sync_lag["photos"] == 2
    assert "9999" in sync_lag["error"]


@pytest.mark.slow
def test_daemon_scans_while_the_server_is_down_and_hides_the_password(
    write_config, watch_directory, postgres, fleet_name, tmp_path
):
    write_config(f'[sync]\nurl = "{postgres.get_url(fleet_name, port=find_free_port())}"')
    write_photo(watch_directory / "1.jpg")
    log_path = tmp_path / "log"
    with log_path.open("w") as log_file, start_process("watch", stderr=log_file):
        wait_until(lambda: get_json_report()["photos"]["ok"])
        wait_until(lambda: "Cannot sync" in log_path.read_text())

    assert "SECRET" not in log_path.read_text()
    assert "SECRET" not in run_edge("status", exit_code=1).output
    assert "SECRET" not in run_edge("doctor").output


def test_fleet_lists_the_worst_station_first_names_silent_ones_and_uses_each_local_day(
    station, fleet_url, tmp_path, monkeypatch
):
    station_specs = [("mild", "Pacific/Kiritimati", 1), ("severe", "America/Lima", 9), ("offline", "UTC", 0)]
    for name, timezone_name, lesion_count in station_specs:
        fleet_station = copy_station(station, tmp_path / name, station_name=name, timezone_name=timezone_name)
        timezone = fleet_station.config.tzinfo
        midnight = get_midnight(clock.now().astimezone(timezone).date(), timezone)
        with closing(open_station_database(fleet_station)) as database, monkeypatch.context() as patch:
            if lesion_count:
                frames = [(midnight - timedelta(seconds=1), lesion_count), (midnight, lesion_count)]
                store_frames(database, fleet_station, frames)
            else:
                patch.setattr(clock, "now", lambda timestamp=midnight - timedelta(days=3): timestamp)
            sync_station(fleet_station, database)

    station_entries = get_json_report("--db", fleet_url, "--since", "today")["stations"]
    assert [entry["station"] for entry in station_entries] == ["severe", "mild", "offline"]
    assert [entry["lesions"] for entry in station_entries] == [9, 1, 0]
    assert [entry["silent"] for entry in station_entries] == [False, False, True]
    assert "offline has been silent" in run_edge("report", "--db", fleet_url).stdout
    assert get_json_report("--db", fleet_url, "--station", "mild")["lesions"] == 2

    with closing(open_fleet_database(fleet_url)) as server:
        client = create_app(Site(station, server, is_fleet=True)).test_client()
        page = client.get("/").text
        assert "severe/east" in page
        assert "offline has been silent" in page
        assert client.get(re.search(r'href="(/photos/\w+)"', page)[1]).status_code == 200
        assert "severe" not in client.get("/?station=mild").text
        assert client.post("/alerts/a/ack", headers={"Sec-Fetch-Site": "same-origin"}).status_code == 403


def test_fleet_has_the_tracks_diseases_and_state_of_each_camera(station, database, watch_directory, fleet_url):
    store_frames(database, station, make_recent_frames(*[make_lesions(9)] * 3), "east")
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 6, interval_hours=4), "west")
    store_frames(database, station, make_recent_frames(make_lesions(2, disease="brown_spot")), "south")
    store_frames(database, station, make_recent_frames(0), "old")
    scan_and_sync(station, watch_directory)
    with database.write() as connection:
        cameras.set_camera_retired(connection, "old")
    sync_station(station, database)

    fleet_report = get_json_report("--db", fleet_url)
    assert extract_summary(fleet_report) == extract_summary(get_json_report())
    states = {entry["camera"]: entry["state"] for entry in fleet_report["cameras"]}
    assert states == {"east": "blast", "west": "suspected", "south": "nothing_seen", "old": "not_watching"}
    distinct_counts = {entry["camera"]: entry["distinct_lesions"] for entry in fleet_report["cameras"]}
    assert distinct_counts == {"east": 9, "west": 1, "south": 0, "old": 0}
    assert any("brown_spot" in entry["photos_with_other_damage"] for entry in fleet_report["cameras"])


def test_station_that_stops_syncing_becomes_not_watching(station, database, watch_directory, fleet_url, monkeypatch):
    store_frames(database, station, make_recent_frames(0))
    scan_and_sync(station, watch_directory)
    assert get_json_report("--db", fleet_url)["state"] == "nothing_seen"

    three_hours_later = clock.now() + timedelta(hours=3)
    monkeypatch.setattr(clock, "now", lambda: three_hours_later)
    assert get_json_report("--db", fleet_url)["state"] == "not_watching"


@pytest.mark.parametrize(
    ("next_event", "expected_lesion_count"), [("photo", 9), ("acknowledgement", 0), ("verdict", 0)]
)
def test_restored_backup_does_not_reinstate_a_withdrawn_alert(
    station, database, fleet_url, next_event, expected_lesion_count
):
    store_frames(database, station, make_recent_frames(make_lesions(9), age=timedelta(hours=2)))
    sync_station(station, database)
    backup = station.database_path.read_bytes()
    reject_all_tracks(database, station)
    sync_station(station, database)

    write_atomically(station.database_path, backup)
    if next_event == "photo":
        store_frames(database, station, make_recent_frames(make_lesions(9)))
    elif next_event == "acknowledgement":
        run_edge("alerts", "ack", "--all")
    else:
        reviews.record_verdict(database, station, read_rows(database, tracks)[0].id, "none")
    assert sync_station(station, database).alert_count

    fleet_report = get_json_report("--db", fleet_url)
    assert [alert["withdrawn"] for alert in fleet_report["alerts"]] == [True]
    assert fleet_report["lesions"] == expected_lesion_count


def test_withdrawal_lost_in_a_restore_does_not_hide_a_real_outbreak(station, database, fleet_url):
    store_frames(database, station, make_recent_frames(make_lesions(9), age=timedelta(hours=2)))
    backup = station.database_path.read_bytes()
    reject_all_tracks(database, station)
    sync_station(station, database)

    write_atomically(station.database_path, backup)
    for age in (timedelta(hours=1), timedelta(0)):
        store_frames(database, station, make_recent_frames(make_lesions(12), age=age))
        sync_station(station, database)
        fleet_report = get_json_report("--db", fleet_url)
        assert fleet_report["state"] == "blast"
        assert [alert["withdrawn"] for alert in fleet_report["alerts"]] == [False]


def test_restore_after_a_rename_duplicates_no_photo(station, watch_directory, fleet_url):
    write_photo(watch_directory / "east/1.jpg")
    scan_and_sync(station, watch_directory)
    renamed_station = rename_station(station, "south")
    scan_and_sync(renamed_station, watch_directory)
    station.database_path.unlink()
    scan_and_sync(renamed_station, watch_directory)
    assert get_json_report("--db", fleet_url)["photos"]["ok"] == 1


def test_undoing_a_review_reaches_the_server(station, database, fleet_url):
    store_frames(database, station, make_recent_frames(9))
    review_id = reviews.clear_photo(database, station, read_rows(database, tracks)[0].photo_id)
    sync_station(station, database)
    assert get_json_report("--db", fleet_url)["alerts"][0]["withdrawn"]

    reviews.undo_review(database, station, review_id)
    sync_station(station, database)
    fleet_report = get_json_report("--db", fleet_url)
    assert fleet_report["lesions"] == 9
    assert fleet_report["alerts"][0]["withdrawn"] is False
    assert fleet_report["state"] == "blast"


def test_renamed_station_keeps_its_history_and_its_open_alert(station, database, fleet_url):
    store_frames(database, station, make_recent_frames(9, 9))
    for name in ("north", "paddy 7", "north"):
        sync_station(rename_station(station, name), database)
        fleet_report = get_json_report("--db", fleet_url)
        assert [entry["station"] for entry in fleet_report["stations"]] == [name]
        assert fleet_report["stations"][0]["state"] == "blast"
        assert extract_summary(fleet_report) == extract_summary(get_json_report())


def test_renamed_clone_takes_only_its_own_rows(station, database, fleet_url, tmp_path):
    store_frames(database, station, make_recent_frames(1, 1, age=timedelta(days=1)))
    sync_station(station, database)
    clone = clone_station(station, tmp_path / "clone")
    with closing(open_station_database(clone)) as clone_database:
        store_frames(clone_database, clone, make_recent_frames(3))
        sync_station(clone, clone_database)
        sync_station(station, database)
        sync_station(rename_station(clone, "south"), clone_database)

    station_entries = get_json_report("--db", fleet_url)["stations"]
    assert {entry["station"]: entry["lesions"] for entry in station_entries} == {"north": 2, "south": 3}


def test_photos_moved_to_another_camera_move_on_the_server(station, database, fleet_url):
    store_frames(database, station, make_recent_frames(9, 9), "wrong")
    sync_station(station, database)
    photo_ids = [row.id for row in read_rows(database, photos)]
    with database.write() as connection:
        cameras.move_photos(connection, station, get_photos(connection, photo_ids), "right")
    sync_station(station, database)

    fleet_report = get_json_report("--db", fleet_url)
    assert extract_summary(fleet_report) == extract_summary(get_json_report())
    assert [entry["camera"] for entry in fleet_report["cameras"]] == ["right"]
    assert [alert["camera"] for alert in fleet_report["alerts"]] == ["right"]


def test_camera_digest_is_stable():
    retired_camera = Camera("east", label="Paddy 7", retired_at=datetime(2026, 1, 2, tzinfo=UTC))
    occasional_camera = Camera("phone", is_occasional=True)
    assert _hash_cameras([retired_camera, occasional_camera]) == "324db5591bc1acf3f0dda87f"
