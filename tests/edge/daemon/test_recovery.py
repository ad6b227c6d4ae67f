"""Backups, and a database that is lost, damaged or cannot be written."""

import json
import os
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy.exc import DBAPIError

from edge.alerting.reviews import record_verdict
from edge.daemon import main_loop
from edge.storage.backups import create_routine_backup, list_routine_backups
from edge.storage.connections import open_station_database
from edge.storage.schema import photos, tracks
from edge.system import clock
from edge.web.app import create_app
from edge.web.context import Site
from tests.support.commands import get_json_report, run_edge, start_process, wait_until
from tests.support.daemon import count_messages, list_notice_kinds, mount_tmpfs
from tests.support.history import make_recent_frames, store_frames
from tests.support.photos import write_photo
from tests.support.stations import override_config, read_rows

CORRUPT_CONTENT = b"\xff" * 9000


def run_single_pass(station):
    main_loop.watch_directory(station, station.config.watch.directory, once=True)


def count_usable_photos():
    return get_json_report()["photos"]["ok"]


@pytest.fixture
def backed_up_station(station):
    """The station with three photos, which its only backup contains."""
    with closing(open_station_database(station)) as database:
        store_frames(database, station, make_recent_frames(0, 0, 0))
    run_single_pass(station)
    return station


@pytest.mark.parametrize(
    "destroy_file",
    [
        pytest.param(lambda path: path.unlink(), id="missing"),
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.write_bytes(bytes(path.stat().st_size)), id="zeroed"),
        pytest.param(lambda path: os.truncate(path, 8192), id="truncated"),
    ],
)
def test_a_lost_database_is_restored_with_one_notice(backed_up_station, destroy_file):
    destroy_file(backed_up_station.database_path)
    assert "backup" in run_edge("doctor", exit_code=1).stdout

    for _ in range(2):
        run_single_pass(backed_up_station)

    assert count_usable_photos() == 3
    assert list_notice_kinds() == ["database"]


def test_a_damaged_database_is_preserved_under_another_name(backed_up_station):
    backed_up_station.database_path.write_bytes(CORRUPT_CONTENT)
    assert "edge doctor" in run_edge("report", exit_code=1).stderr

    run_single_pass(backed_up_station)

    assert [path.read_bytes() for path in backed_up_station.data_directory.glob("damaged-*.db")] == [CORRUPT_CONTENT]


def test_a_running_web_server_shows_an_outbreak_stored_after_a_recovery(backed_up_station, database, watch_directory):
    client = create_app(Site(backed_up_station, database)).test_client()
    assert "outbreak-camera" not in client.get("/").text

    backed_up_station.database_path.write_bytes(CORRUPT_CONTENT)
    write_photo(watch_directory / "outbreak-camera/1.jpg", lesion_count=10)
    run_single_pass(backed_up_station)

    assert "outbreak-camera" in client.get("/").text


def test_the_first_process_to_open_a_lost_database_restores_it(backed_up_station):
    backed_up_station.database_path.unlink()
    assert count_usable_photos() == 3

    run_single_pass(backed_up_station)
    assert list_notice_kinds() == ["database"]


def test_a_damaged_backup_is_skipped(backed_up_station):
    (backed_up_station.backups_directory / "000002.db").write_bytes(CORRUPT_CONTENT)
    backed_up_station.database_path.unlink()

    assert count_usable_photos() == 3


def test_a_loss_without_a_backup_also_raises_a_notice(station, watch_directory):
    write_photo(watch_directory / "1.jpg", lesion_count=1)
    run_single_pass(station)
    for path in [station.database_path, *station.backups_directory.iterdir()]:
        path.unlink()

    run_single_pass(station)

    assert "database" in list_notice_kinds()


def test_reviews_are_backed_up_hourly_and_photos_daily(backed_up_station, database, monkeypatch):
    get_real_time = clock.now

    def get_backup_number_after(hours):
        monkeypatch.setattr(clock, "now", lambda: get_real_time() + timedelta(hours=hours))
        run_single_pass(backed_up_station)
        return int(list_routine_backups(backed_up_station)[-1].stem)

    store_frames(database, backed_up_station, make_recent_frames(1))
    assert get_backup_number_after(2) == 1

    record_verdict(database, backed_up_station, read_rows(database, tracks)[0].id, "none")
    assert [get_backup_number_after(hours) for hours in (2.1, 4, 16, 27)] == [2, 2, 2, 3]


def test_a_backup_is_retained_if_newer_ones_lack_its_photos(backed_up_station, database):
    backups_directory = backed_up_station.backups_directory
    for _ in range(3):
        create_routine_backup(backed_up_station)
    assert sorted(path.name for path in backups_directory.iterdir()) == ["000003.db", "000004.db"]

    with database.write() as connection:
        connection.execute(photos.delete())
    store_frames(database, backed_up_station, make_recent_frames(0, 0, 0, 0, 0))  # more rows, but different ones
    for _ in range(4):
        create_routine_backup(backed_up_station)

    backup_names = sorted(path.stem for path in backups_directory.iterdir())
    assert backup_names == ["000007", "000008", "kept-000003", "kept-000004"]


def test_an_open_database_handle_follows_a_recovery(backed_up_station, database, watch_directory):
    assert len(read_rows(database, photos)) == 3
    backed_up_station.database_path.rename(backed_up_station.data_directory / "elsewhere.db")
    with pytest.raises(DBAPIError):  # neither stale rows nor an empty database
        read_rows(database, photos)

    write_photo(watch_directory / "1.jpg", lesion_count=10)
    run_single_pass(backed_up_station)

    assert len(read_rows(database, photos)) == 4


@pytest.mark.slow
def test_a_database_deleted_while_the_daemon_runs_is_restored(backed_up_station, write_config, watch_directory):
    write_config()
    write_photo(watch_directory / "1.jpg")
    with start_process("watch"):
        wait_until(lambda: count_usable_photos() == 4)

        backed_up_station.database_path.unlink()
        write_photo(watch_directory / "2.jpg", seed=2)

        wait_until(backed_up_station.database_path.exists)
        wait_until(lambda: count_usable_photos() == 5)
        wait_until(list_notice_kinds)


@pytest.mark.slow
def test_a_read_only_disk_is_reported_once_without_the_database(
    write_config, watch_directory, station, tmp_path, webhook_server, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_config(f'[alerts]\nurls = ["{webhook_server.url}"]')
    with mount_tmpfs(station.data_directory) as disk:
        run_edge("watch", "--once")
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        for _ in range(2):
            with start_process("watch", "--once") as process:
                assert process.wait(60) == 1
            assert len(webhook_server.messages) == 1
        assert count_messages(webhook_server, "cannot be stored") == 1

        (receipt_path,) = tmp_path.glob("blastwatch-cannot-store-*")
        receipt_path.unlink()
        write_photo(watch_directory / "1.jpg", lesion_count=10)
        with start_process("watch"):
            wait_until(lambda: len(webhook_server.messages) == 2)
            subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
            wait_until(lambda: "leaf blast" in webhook_server.messages[-1]["message"])
        assert count_messages(webhook_server, "cannot be stored") == 2


@pytest.mark.slow
def test_a_single_pass_backs_up_its_deliveries(station, watch_directory, tmp_path):
    output_path = tmp_path / "delivered"
    station = override_config(station, alerts={"command": ["sh", "-c", f"cat >> {output_path}"]})
    write_photo(watch_directory / "east/1.jpg", lesion_count=10)
    run_single_pass(station)

    station.database_path.unlink()
    run_single_pass(station)

    delivered_kinds = [json.loads(line)["kind"] for line in output_path.read_text().splitlines()]
    assert delivered_kinds == ["outbreak", "database"]
