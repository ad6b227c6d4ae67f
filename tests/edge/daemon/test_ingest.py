"""Each file is scanned and stored exactly once."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy.exc import DBAPIError

from edge.daemon import ingest, main_loop
from edge.demo.scenes import draw_scene
from edge.inference.registry import SHIPPED_MODEL_PATH, get_active_model_path
from edge.storage.schema import alerts, lesions, photos
from tests.support.commands import get_json_report, run_edge
from tests.support.daemon import list_notice_kinds, make_photo_counts, save_image
from tests.support.photos import SMALL_PHOTO_SIZE, write_photo
from tests.support.stations import read_rows


@pytest.fixture
def scan_and_count(station, watch_directory):
    """A function that runs a single pass, and returns the report's photo counts by status."""

    def run_single_pass():
        main_loop.watch_directory(station, watch_directory, once=True)
        return get_json_report()["photos"]

    return run_single_pass


def test_a_photo_is_stored_with_its_camera_model_lesions_and_crops_and_is_not_modified(
    scan_and_count, watch_directory, database, station
):
    path = write_photo(watch_directory / "east/2027/01/a.JPG", lesion_count=3)
    write_photo(watch_directory / "b.jpg", seed=1)
    original_content = path.read_bytes()
    original_modified_ns = path.stat().st_mtime_ns

    assert scan_and_count() == make_photo_counts(ok=2)

    rows_by_camera = {row.camera: row for row in read_rows(database, photos)}
    assert {camera: row.lesion_count for camera, row in rows_by_camera.items()} == {"east": 3, "camera": 0}
    assert rows_by_camera["east"].model_version.startswith("blastwatch-")
    assert rows_by_camera["east"].time_source == "exif"
    lesion_row_count = len(read_rows(database, lesions))
    assert lesion_row_count >= 3
    assert len(list(station.evidence_directory.rglob("*.jpg"))) == lesion_row_count
    assert path.read_bytes() == original_content
    assert path.stat().st_mtime_ns == original_modified_ns


def test_a_copy_is_not_a_new_photo_but_new_content_under_an_old_name_is(scan_and_count, watch_directory):
    shutil.copy(write_photo(watch_directory / "1.jpg"), watch_directory / "copy.jpg")
    assert scan_and_count() == make_photo_counts(ok=1)
    assert scan_and_count() == make_photo_counts(ok=1)

    write_photo(watch_directory / "1.jpg", seed=2, age=timedelta(0))
    assert scan_and_count() == make_photo_counts(ok=2)


def test_no_file_is_read_again_after_a_restart(scan_and_count, watch_directory, monkeypatch):
    write_photo(watch_directory / "1.jpg")
    (watch_directory / "broken.jpg").write_bytes(b"no photo")
    scan_and_count()
    read_paths = []
    monkeypatch.setattr(ingest, "read_photo_bytes", read_paths.append)

    assert scan_and_count() == make_photo_counts(ok=1, failed=1)
    assert read_paths == []


def test_a_partially_written_file_fails_only_until_it_is_complete(scan_and_count, watch_directory):
    path = write_photo(watch_directory / "1.jpg", lesion_count=2)
    content = path.read_bytes()
    for length in (0, 900, len(content) - 2):
        path.write_bytes(content[:length])
        assert scan_and_count() == make_photo_counts(failed=1)

    path.write_bytes(content)
    assert scan_and_count() == make_photo_counts(ok=1)


def test_temporary_and_special_files_are_ignored_until_renamed(scan_and_count, watch_directory, tmp_path):
    ignored_names = [
        "a.jpg.filepart",
        ".b.jpg.Xy12",
        "._c.jpg",
        ".syncthing.d.jpg.tmp",
        "e.dng",
        ".stversions/f.jpg",
        "@eaDir/g.jpg",
    ]
    source_path = write_photo(tmp_path / "source.jpg")
    for name in ignored_names:
        (watch_directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(source_path, watch_directory / name)
    (watch_directory / "latest.jpg").symlink_to(source_path)
    os.mkfifo(watch_directory / "pipe.jpg")
    assert scan_and_count() == make_photo_counts()

    (watch_directory / "a.jpg.filepart").rename(watch_directory / "a.jpg")
    assert scan_and_count() == make_photo_counts(ok=1)


def test_each_skipped_image_is_logged_once(scan_once, watch_directory, caplog):
    save_image(watch_directory / "east/snapshot", draw_scene(0, 0, SMALL_PHOTO_SIZE), format="JPEG")
    save_image(watch_directory / "east/a.gif", draw_scene(1, 0, SMALL_PHOTO_SIZE))
    save_image(watch_directory / "east/thumbnails/b.jpg", draw_scene(2, 0, SMALL_PHOTO_SIZE).resize((50, 30)))
    (watch_directory / "east/c.NEF").write_bytes(b"II*\0")
    caplog.set_level("INFO")

    assert [(row.name, row.status) for row in scan_once()] == [("east/a.gif", "failed"), ("east/snapshot", "ok")]
    scan_once()

    assert caplog.text.count("b.jpg: skipped, a small preview") == 1
    assert caplog.text.count("c.NEF: skipped, a raw") == 1


def test_names_that_are_not_utf8_are_scanned_and_escaped(scan_and_count, watch_directory):
    write_photo(watch_directory / os.fsdecode(b"caf\xe9") / os.fsdecode(b"\xff\n[red].jpg"), lesion_count=2)

    assert scan_and_count() == make_photo_counts(ok=1)
    assert scan_and_count() == make_photo_counts(ok=1)
    assert "caf\\xe9/\\xff\\n[red].jpg" in run_edge("report", "--since", "all").stdout


def test_evidence_crops_are_not_scanned_when_the_data_directory_is_watched(tmp_path, watch_directory):
    write_photo(watch_directory / "1.jpg", lesion_count=3)
    for _ in range(2):
        run_edge("watch", tmp_path, "--once")

    assert get_json_report()["photos"] == make_photo_counts(ok=1)


def test_a_photo_and_its_alert_are_stored_atomically(scan_and_count, watch_directory, database, station):
    write_photo(watch_directory / "1.jpg", lesion_count=10)
    with closing(sqlite3.connect(station.database_path, isolation_level=None)) as connection:
        connection.execute("CREATE TRIGGER refuse BEFORE INSERT ON alerts BEGIN SELECT RAISE(ABORT, 'no'); END")
        with pytest.raises(DBAPIError):
            scan_and_count()
        assert read_rows(database, photos) == []
        assert read_rows(database, lesions) == []
        connection.execute("DROP TRIGGER refuse")

    assert scan_and_count() == make_photo_counts(ok=1)
    assert len(read_rows(database, alerts)) == 1


def test_an_ignore_zone_applies_only_to_its_camera(write_config, watch_directory):
    write_config("[cameras.east]\nignore = [[0, 0, 1, 1]]")
    write_photo(watch_directory / "east/1.jpg", seed=0, lesion_count=3)
    write_photo(watch_directory / "west/1.jpg", seed=1, lesion_count=3)

    run_edge("watch", "--once")

    assert {entry["camera"]: entry["lesions"] for entry in get_json_report()["cameras"]} == {"east": 0, "west": 3}


def test_a_single_pass_over_a_missing_directory_fails(tmp_path):
    assert "No such file or directory" in run_edge("watch", tmp_path / "typo", "--once", exit_code=1).stderr


def test_a_damaged_model_is_not_installed_and_later_corruption_does_not_stop_scanning(
    scan_and_count, station, watch_directory, tmp_path
):
    truncated_path = tmp_path / "truncated.onnx"
    truncated_path.write_bytes(SHIPPED_MODEL_PATH.read_bytes()[:100_000])
    assert "not a usable model" in run_edge("model", "install", truncated_path, exit_code=1).stderr
    assert "nothing to roll back" in run_edge("model", "rollback", exit_code=1).stderr

    run_edge("model", "install", SHIPPED_MODEL_PATH)
    get_active_model_path(station).write_bytes(b"corrupted")
    write_photo(watch_directory / "1.jpg", lesion_count=2)
    scan_and_count()

    assert get_json_report()["lesions"] == 2
    assert list_notice_kinds() == ["model"]
    assert "edge model rollback" in run_edge("doctor", exit_code=1).stdout
