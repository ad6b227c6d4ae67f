"""Reviews and the tracking behind them, mostly with drawn photos that the shipped model scans."""

from datetime import timedelta

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from edge.alerting.reviews import clear_photo, mark_lesion, record_verdict, undo_review
from edge.config.schema import CameraConfig
from edge.daemon import main_loop
from edge.demo.drawing import Spot, draw_leaf, draw_spot
from edge.demo.scenes import draw_scene, draw_scene_with_boxes, save_photo
from edge.inference.boxes import get_centers, make_boxes
from edge.storage.reviews import list_pending_items
from edge.storage.schema import alerts, photos
from edge.system import clock
from tests.support.commands import get_json_report, run_edge
from tests.support.history import make_lesions, make_recent_frames, store_frames
from tests.support.photos import SMALL_PHOTO_SIZE, write_photo
from tests.support.stations import read_rows
from train.data.dataset import read_examples

SCENE, (LESION_BOX,) = draw_scene_with_boxes(6, 1, SMALL_PHOTO_SIZE)
LEAF_COLOR = np.array([98, 162, 52])
SPINDLE_SPOT = Spot(
    aspect_ratio=0.4,
    roundness=1.3,
    core_color=np.array([200, 195, 180]),
    core_fraction=0.6,
    rim_color=np.array([120, 65, 35]),
)


@pytest.fixture
def scan_photos(station, watch_directory):
    """A function that scans the new photos in the watched directory."""
    return lambda: main_loop.watch_directory(station, watch_directory, once=True)


def write_frame(directory, index, image=SCENE):
    """Write `image` as the `index`th of hourly photos, each slightly darker and shifted from the one before."""
    darkened = ImageEnhance.Brightness(image).enhance(1 - 0.03 * index)
    shifted = darkened.rotate(0, translate=(index, -index))
    save_photo(shifted, directory / f"{index}.jpg", clock.now() - timedelta(hours=9 - index))


def list_queued_tracks(database):
    """Return the tracks that wait for review, except those of subthreshold detections."""
    with database.read() as connection:
        return [item.track for item in list_pending_items(connection, 100) if item.lesion.origin == "found"]


def count_lesions():
    return get_json_report()["lesions"]


def test_a_lesion_in_many_frames_is_queued_once_and_rejected_in_all(station, watch_directory, database, scan_photos):
    for index in range(4):
        write_frame(watch_directory, index)
    scan_photos()
    (track,) = list_queued_tracks(database)
    assert track.photo_count == 4
    assert count_lesions() == 4

    review_id = record_verdict(database, station, track.id, "none")
    write_frame(watch_directory, 4)
    scan_photos()
    assert list_queued_tracks(database) == []
    assert count_lesions() == 0

    undo_review(database, station, review_id)
    assert len(list_queued_tracks(database)) == 1
    assert count_lesions() == 5


def test_a_new_lesion_at_the_position_of_a_rejected_one_counts(station, watch_directory, database, scan_photos):
    write_frame(watch_directory, 0)
    scan_photos()
    record_verdict(database, station, list_queued_tracks(database)[0].id, "none")

    pixels = np.array(SCENE)
    center = get_centers(LESION_BOX)
    left, top, right, bottom = make_boxes(center, np.full(2, 90)).astype(int).clip(0)
    pixels[top:bottom, left:right] = LEAF_COLOR
    draw_spot(pixels, np.random.default_rng(0), SPINDLE_SPOT, center, length=42, angle=np.pi / 2 + 0.8)
    write_frame(watch_directory, 1, Image.fromarray(pixels))
    scan_photos()
    assert count_lesions() == 1
    assert len(list_queued_tracks(database)) == 1


@pytest.mark.parametrize(("is_occasional", "expected_track_count"), [(False, 1), (True, 2)])
def test_a_roughly_similar_lesion_at_the_same_position_matches_only_for_a_fixed_camera(
    station, watch_directory, database, scan_photos, is_occasional, expected_track_count
):
    station.config.cameras[watch_directory.name] = CameraConfig(is_occasional=is_occasional)
    rotated_scene = SCENE.rotate(18, Image.Resampling.BICUBIC, center=tuple(get_centers(LESION_BOX)))
    write_frame(watch_directory, 0)
    write_frame(watch_directory, 1, rotated_scene)
    scan_photos()
    assert len(list_queued_tracks(database)) == expected_track_count


def test_an_identical_lesion_beyond_the_gating_radius_of_a_rejected_one_counts(
    station, watch_directory, database, scan_photos
):
    write_frame(watch_directory, 0)
    scan_photos()
    record_verdict(database, station, list_queued_tracks(database)[0].id, "none")

    gating_radius_pixels = 2.5 * (LESION_BOX[2:] - LESION_BOX[:2]).max()
    direction_to_center = np.sign(SMALL_PHOTO_SIZE[0] / 2 - LESION_BOX[0])
    shift_pixels = int(1.6 * gating_radius_pixels * direction_to_center)
    write_frame(watch_directory, 1, Image.fromarray(np.roll(SCENE, shift_pixels, axis=1)))
    scan_photos()
    assert count_lesions() == 1
    assert len(list_queued_tracks(database)) == 1


def test_clearing_a_photo_withdraws_its_alert_and_does_not_suppress_the_next_outbreak(
    station, watch_directory, database, scan_photos
):
    write_photo(watch_directory / "1.jpg", lesion_count=10, age=timedelta(days=1))
    scan_photos()
    photo_id = read_rows(database, photos)[0].id
    review_id = clear_photo(database, station, photo_id)
    assert [alert.is_withdrawn for alert in read_rows(database, alerts)] == [True]
    undo_review(database, station, review_id)
    assert [alert.is_withdrawn for alert in read_rows(database, alerts)] == [False]

    clear_photo(database, station, photo_id)
    write_photo(watch_directory / "2.jpg", seed=2, lesion_count=10)
    scan_photos()
    assert sorted(alert.is_withdrawn for alert in read_rows(database, alerts)) == [False, True]


def test_exported_reviews_are_a_data_set_that_train_reads(station, watch_directory, database, scan_photos, tmp_path):
    lesion_counts = {"marked": 0, "cleared": 2, "confirmed": 2, "unreviewed": 1}
    for seed, (name, lesion_count) in enumerate(lesion_counts.items()):
        write_photo(watch_directory / f"{name}.jpg", seed, lesion_count, age=timedelta(days=seed))
    scan_photos()
    output_directory = tmp_path / "set"
    assert "Nothing has been reviewed" in run_edge("export", output_directory, exit_code=1).stderr

    photo_ids = {photo.name.removesuffix(".jpg"): photo.id for photo in read_rows(database, photos)}
    mark_lesion(database, station, photo_ids["marked"], x=0.5, y=0.25, size=0.05)
    clear_photo(database, station, photo_ids["cleared"])
    track = next(track for track in list_queued_tracks(database) if track.photo_id == photo_ids["confirmed"])
    record_verdict(database, station, track.id, "blast")
    run_edge("export", output_directory)

    examples_by_photo_id = {
        example.path.stem.partition("-")[0]: example for example in read_examples([output_directory])
    }
    assert len(examples_by_photo_id) == 3
    marked_example = examples_by_photo_id[photo_ids["marked"]]
    confirmed_example = examples_by_photo_id[photo_ids["confirmed"]]
    assert marked_example.kind == "blast"
    assert confirmed_example.kind == "blast"
    assert examples_by_photo_id[photo_ids["cleared"]].kind == "healthy"
    assert max(confirmed_example.load_image().size) <= 160
    np.testing.assert_allclose(marked_example.get_boxes("blast", *SMALL_PHOTO_SIZE), [[380, 100, 420, 140]], atol=0.01)
    assert "not an empty folder" in run_edge("export", output_directory, exit_code=1).stderr


@pytest.mark.slow
def test_growing_and_moving_lesions_keep_one_track_each(watch_directory, scan_photos):
    canopy = draw_scene(6, 0, SMALL_PHOTO_SIZE)
    two_lesion_scene = draw_scene(3, 2, SMALL_PHOTO_SIZE)
    center = np.array([400, 240])
    for index, lesion_length in enumerate(range(30, 60, 4)):
        pixels = np.array(canopy)
        draw_leaf(pixels, np.random.default_rng(0), LEAF_COLOR, center, length=460, width=50, angle=np.pi / 2)
        draw_spot(pixels, np.random.default_rng(0), SPINDLE_SPOT, center, lesion_length, angle=np.pi / 2)
        write_frame(watch_directory / "growing", index, Image.fromarray(pixels))
        wind_offset = (18 * (-1) ** index, 18 * (index % 3 - 1))
        write_frame(watch_directory / "moving", index, two_lesion_scene.rotate(0, translate=wind_offset))
    scan_photos()
    camera_reports = get_json_report()["cameras"]
    assert {report["camera"]: report["lesions"] for report in camera_reports} == {"growing": 8, "moving": 16}
    assert {report["camera"]: report["distinct_lesions"] for report in camera_reports} == {"growing": 1, "moving": 2}


def test_clearing_a_photo_does_not_change_other_photos(station, database, list_track_ids):
    store_frames(database, station, make_recent_frames(*[make_lesions(7)] * 30))
    for track_id in list_track_ids():
        record_verdict(database, station, track_id, "blast")
    photo_id = read_rows(database, photos)[5].id
    review_id = clear_photo(database, station, photo_id)
    assert count_lesions() == 203
    assert clear_photo(database, station, photo_id) == review_id
    undo_review(database, station, review_id)
    assert count_lesions() == 210


def test_repeated_undo_reverts_only_its_own_review(station, database, list_track_ids):
    store_frames(database, station, make_recent_frames(make_lesions(1)))
    (track_id,) = list_track_ids()
    confirmation_id = record_verdict(database, station, track_id, "blast")
    assert record_verdict(database, station, track_id, "blast") == confirmation_id
    rejection_id = record_verdict(database, station, track_id, "none")
    for _ in range(2):
        undo_review(database, station, confirmation_id)
    assert count_lesions() == 0

    undo_review(database, station, rejection_id)
    assert count_lesions() == 1
    assert len(list_queued_tracks(database)) == 1


def test_marking_a_lesion_twice_counts_it_once(station, watch_directory, database, scan_photos):
    write_photo(watch_directory / "1.jpg")
    scan_photos()
    photo_id = read_rows(database, photos)[0].id
    review_id = mark_lesion(database, station, photo_id, x=0.5, y=0.5, size=0.05)
    assert mark_lesion(database, station, photo_id, x=0.505, y=0.5, size=0.05) == review_id
    assert count_lesions() == 1
    assert get_json_report()["state"] == "blast"

    undo_review(database, station, review_id)
    assert count_lesions() == 0
    assert get_json_report()["state"] == "nothing_seen"
