"""What the clean-up deletes, and what it retains."""

import os
import resource
import shutil
import time
from datetime import timedelta

import pytest

from edge.alerting.reviews import clear_photo, record_verdict
from edge.daemon import disk_space
from edge.storage.evidence import get_crop_path, write_crops
from edge.storage.files import get_file_version, record_file
from edge.storage.photos import update_photos
from edge.storage.schema import photos, tracks
from edge.system import clock
from edge.system.files import write_atomically
from tests.support.daemon import mount_tmpfs
from tests.support.history import SyntheticLesion, make_lesions, make_recent_frames, store_frames
from tests.support.stations import override_config, read_rows

PHOTO_AGE = timedelta(days=60)
DELETE_BY_AGE = {"delete_photos_after_days": 5}
DELETE_BY_FREE_SPACE = {"delete_photos_below_free_mb": 1e9}


@pytest.fixture
def add_old_photos(database, station, watch_directory):
    """A function that stores old frames of a camera, each with a file named by its index, and returns the photo ids."""

    def add_photos(camera_id, *contents, interval_hours=1, **overrides):
        frames = make_recent_frames(*contents, interval_hours=interval_hours, age=PHOTO_AGE)
        store_frames(database, station, frames, camera_id, scanned_at=clock.now() - PHOTO_AGE, **overrides)
        rows = [row for row in read_rows(database, photos) if row.camera == camera_id]
        rows.sort(key=lambda row: row.taken_at)
        (watch_directory / camera_id).mkdir(exist_ok=True)
        for index, row in enumerate(rows):
            path = watch_directory / camera_id / f"{index}.jpg"
            path.write_bytes(b"photo")
            mark_scanned(database, path, row.id)
        return [row.id for row in rows]

    return add_photos


def mark_scanned(database, path, photo_id):
    with database.write() as connection:
        record_file(connection, bytes(path), get_file_version(path.stat()), photo_id)


def list_photo_files(watch_directory):
    return {f"{path.parent.name}/{path.stem}" for path in watch_directory.glob("*/*.jpg")}


@pytest.mark.parametrize("storage_settings", [DELETE_BY_AGE, DELETE_BY_FREE_SPACE], ids=["age", "free space"])
def test_photo_deletion_retains_everything_that_the_docs_promise(
    station, watch_directory, database, add_old_photos, storage_settings
):
    add_old_photos("reviewed", make_lesions(1), make_lesions(1), 0, interval_hours=0.1)
    record_verdict(database, station, read_rows(database, tracks)[0].id, "none")
    clear_photo(database, station, add_old_photos("cleared", 0, 0)[0])
    close_ups = [[SyntheticLesion(identity, length=400)] for identity in range(10, 13)]
    add_old_photos("scouted", *close_ups, 0)
    recurring_lesions = [make_lesions(1, first_identity=20)] * 6
    add_old_photos("recurring", *recurring_lesions, 0, interval_hours=4)
    add_old_photos("outbreak", 0, 9, 9)
    add_old_photos("failed", 0, status="failed")
    add_old_photos("plain", 0, 1, 0)
    (watch_directory / "plain/2.jpg").write_bytes(b"changed since the scan")
    (watch_directory / "plain/unscanned.jpg").touch()
    original_files = list_photo_files(watch_directory)

    def list_deleted_files(**sections):
        trusted_now = clock.now() + timedelta(days=6)
        disk_space.delete_photos(override_config(station, **sections), database, watch_directory, trusted_now)
        return original_files - list_photo_files(watch_directory)

    assert list_deleted_files() == set()  # deletion is opt-in
    assert list_deleted_files(storage=storage_settings, sync={"url": "postgresql://"}) == set()  # nothing is synced
    expected_files = {"reviewed/2", "cleared/1", "scouted/3", "recurring/6", "outbreak/0", "plain/0", "plain/1"}
    assert list_deleted_files(storage=storage_settings) == expected_files


def test_a_new_copy_of_an_old_photo_is_not_deleted_by_age(station, watch_directory, database, add_old_photos):
    (photo_id,) = add_old_photos("east", 0)
    original_path = watch_directory / "east/0.jpg"
    os.utime(original_path, (0, 0))
    mark_scanned(database, original_path, photo_id)
    time.sleep(0.05)
    trusted_now = clock.now() + timedelta(days=5)  # puts the cutoff between the change times of the two files
    time.sleep(0.05)
    mark_scanned(database, shutil.copy2(original_path, watch_directory / "east/copy.jpg"), photo_id)

    disk_space.delete_photos(override_config(station, storage=DELETE_BY_AGE), database, watch_directory, trusted_now)

    assert list_photo_files(watch_directory) == {"east/copy"}


@pytest.mark.parametrize(("full_camera", "retained_camera"), [("own", "linked"), ("linked", "own")])
def test_photos_are_deleted_only_from_the_disk_that_is_short_of_space(
    station, watch_directory, database, add_old_photos, tmp_path, full_camera, retained_camera
):
    linked_directory = tmp_path / "disk"
    linked_directory.mkdir()
    station = override_config(station, storage={"delete_photos_below_free_mb": 5})
    with mount_tmpfs(watch_directory if full_camera == "own" else linked_directory, size="1m"):
        (watch_directory / "linked").symlink_to(linked_directory)
        add_old_photos("linked", 0, 0)
        add_old_photos("own", 0, 0)

        disk_space.delete_photos(station, database, watch_directory, clock.now())

        assert list_photo_files(watch_directory) == {f"{retained_camera}/0", f"{retained_camera}/1"}


def test_the_size_limit_prunes_only_the_oldest_ordinary_crops(station, database, add_old_photos):
    (outbreak_id,) = add_old_photos("east", 9)
    reviewed_id, *ordinary_ids = add_old_photos("west", 1, 1, 1, 1, 1, 1, interval_hours=48)
    photo_ids = [outbreak_id, reviewed_id, *ordinary_ids]
    for photo_id in photo_ids:
        crop_bytes = write_crops(station, photo_id, [bytes(50_000)])
        with database.write() as connection:
            update_photos(connection, [photo_id], evidence_bytes=crop_bytes)
    reviewed_track = next(track for track in read_rows(database, tracks) if track.photo_id == reviewed_id)
    record_verdict(database, station, reviewed_track.id, "none")
    unrelated_path = station.evidence_directory / "notes.jpg"
    unrelated_path.write_bytes(b"not a crop")

    def prune_and_list_retained(**sections):
        disk_space.prune_crops(override_config(station, **sections), database)
        return [photo_id for photo_id in photo_ids if get_crop_path(station, photo_id, 0).exists()]

    allowed_bytes = disk_space.measure_unprunable_bytes(station) + 4.5 * crop_bytes
    max_mb = allowed_bytes / 0.9 / disk_space.BYTES_PER_MB  # a tenth of the limit is headroom
    assert prune_and_list_retained(storage={"max_mb": max_mb}) == [outbreak_id, reviewed_id, *ordinary_ids[2:]]
    assert len(prune_and_list_retained(storage={"max_mb": 0.01}, sync={"url": "postgresql://unsent"})) == 5
    assert prune_and_list_retained(storage={"max_mb": 0.01}) == [outbreak_id, reviewed_id]
    assert unrelated_path.exists()
    assert len(read_rows(database, photos)) == 7


def test_a_write_that_runs_out_of_space_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "models" / "model.onnx"
    write_atomically(path, b"old")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, hard_limit))
    try:
        with pytest.raises(OSError, match="too large"):
            write_atomically(path, bytes(2 * 10**6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"
