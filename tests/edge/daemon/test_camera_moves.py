"""A stored photo belongs to the camera whose directory contains its file."""

import shutil
from datetime import timedelta

import pytest

from edge.config import settings
from edge.daemon import discovery, main_loop
from edge.storage.schema import cameras
from tests.support.commands import get_json_report
from tests.support.photos import write_photo
from tests.support.stations import read_rows

HOUR = timedelta(hours=1)


def list_alert_cameras():
    return [alert["camera"] for alert in get_json_report()["alerts"]]


def test_an_alert_follows_its_photos_to_a_renamed_directory_and_back(scan_once, watch_directory, database):
    for index in range(3):
        write_photo(watch_directory / f"west/{index}.jpg", seed=index, lesion_count=10, age=(3 - index) * HOUR)
    scan_once()
    (original_alert,) = get_json_report()["alerts"]

    for old_name, new_name in (("west", "east"), ("east", "west")):
        (watch_directory / old_name).rename(watch_directory / new_name)

        photo_names = [row.name for row in scan_once() if row.camera == new_name]
        assert photo_names == [f"{new_name}/{index}.jpg" for index in range(3)]
        (alert,) = get_json_report()["alerts"]
        assert alert["id"] == original_alert["id"]
        assert alert["camera"] == new_name
        assert [row.id for row in read_rows(database, cameras)] == [new_name]


def test_a_copied_photo_moves_only_when_its_first_file_is_deleted(scan_once, watch_directory):
    first_path = write_photo(watch_directory / "west/1.jpg")
    write_photo(watch_directory / "east/2.jpg", seed=2)
    shutil.copy(first_path, watch_directory / "east")
    assert [row.camera for row in scan_once()] == ["east", "west"]

    first_path.unlink()
    assert [row.camera for row in scan_once()] == ["east", "east"]


def test_cameras_that_0_2_0_named_after_date_directories_are_merged(scan_once, watch_directory, database, monkeypatch):
    for seed, name in enumerate(["2026-12-01/a.jpg", "2026-12-02/a.jpg", "2026-12-02/east/a.jpg"]):
        write_photo(watch_directory / name, seed)
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "find_camera_name", lambda directory_names: directory_names[0])
        assert {row.camera for row in scan_once()} >= {"2026-12-01", "2026-12-02"}

    assert [row.camera for row in scan_once()] == ["camera", "camera", "east"]
    assert {row.id for row in read_rows(database, cameras)} == {"camera", "east"}


@pytest.mark.parametrize(("subdirectory", "expected_camera"), [("east", "east"), ("", "camera")])
def test_a_photo_moves_even_if_a_new_photo_reuses_its_old_path(
    scan_once, watch_directory, subdirectory, expected_camera
):
    path = write_photo(watch_directory / subdirectory / "1.jpg", age=HOUR)
    scan_once()

    (watch_directory / "west").mkdir()
    path.rename(watch_directory / "west/1.jpg")
    write_photo(path, seed=1)

    assert [row.camera for row in scan_once()] == [expected_camera, "west"]


def test_two_directories_can_swap_names(scan_once, watch_directory):
    write_photo(watch_directory / "east/1.jpg", lesion_count=10)
    write_photo(watch_directory / "west/1.jpg", seed=1)
    scan_once()

    for old_name, new_name in (("east", "spare"), ("west", "east"), ("spare", "west")):
        (watch_directory / old_name).rename(watch_directory / new_name)

    assert [(row.camera, row.lesion_count > 0) for row in scan_once()] == [("east", False), ("west", True)]
    assert list_alert_cameras() == ["west"]


def test_a_renamed_directory_with_a_new_photo_keeps_its_settings_and_repeats_no_alert(station, watch_directory, caplog):
    camera_settings = {"cameras.east.ignore": [[0, 0.9, 1, 1]], "cameras.east.mm_per_pixel": 0.5}
    station = settings.update_settings(station, camera_settings)
    write_photo(watch_directory / "east/1.jpg", lesion_count=12, age=HOUR)
    main_loop.watch_directory(station, watch_directory, once=True)

    (watch_directory / "east").rename(watch_directory / "west")
    write_photo(watch_directory / "west/2.jpg", seed=1, lesion_count=12)
    main_loop.watch_directory(station, watch_directory, once=True)

    assert caplog.text.count("ALERT") == 1
    assert list_alert_cameras() == ["west"]
    assert settings.reload_station(station).config.get_camera("west") == station.config.get_camera("east")


def test_the_photos_of_an_unplugged_disk_do_not_move_to_their_copies(scan_once, watch_directory, tmp_path):
    disk_directory = tmp_path / "disk"
    write_photo(disk_directory / "1.jpg")
    (watch_directory / "east").symlink_to(disk_directory)
    scan_once()

    shutil.copytree(disk_directory, watch_directory / "best")
    disk_directory.rename(tmp_path / "unplugged")

    assert [row.camera for row in scan_once()] == ["east"]


def test_the_photos_of_an_overwritten_snapshot_do_not_move_to_its_archive(scan_once, watch_directory):
    (watch_directory / "archive").mkdir()
    for seed in range(2):
        snapshot_path = write_photo(watch_directory / "east/snapshot.jpg", seed)
        scan_once()
        shutil.copy(snapshot_path, watch_directory / f"archive/{seed}.jpg")

    assert [row.camera for row in scan_once()] == ["east", "east"]
