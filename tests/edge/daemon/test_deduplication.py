"""Copies count once, separate exposures all count, and a frozen camera's frames are unusable."""

import shutil
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sqlalchemy import update

from edge.demo.scenes import draw_scene
from edge.imaging.reasons import FROZEN_FRAME
from edge.storage.schema import photos
from edge.system import clock
from tests.support.commands import get_json_report
from tests.support.daemon import save_image
from tests.support.photos import SMALL_PHOTO_SIZE, write_photo

HOUR = timedelta(hours=1)
SCENE = draw_scene(0, 0, SMALL_PHOTO_SIZE)
with_and_without_exif = pytest.mark.parametrize("has_exif", [True, False], ids=["with EXIF", "without EXIF"])


def add_jpeg_comment(path):
    content = path.read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\0\x0cnorth plot" + content[2:])


def add_sensor_noise(image, seed):
    pixels = np.asarray(image)
    noise = np.random.default_rng(seed).normal(0, 2, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def add_clock_overlay(image, hour):
    image = image.copy()
    ImageDraw.Draw(image).text((8, 8), f"0{hour}:00:00", font_size=24)
    return image


def remove_fingerprints(database):
    """Make the stored photos look as if release 0.2.0 had scanned them."""
    with database.write() as connection:
        connection.execute(update(photos).values(fingerprint=None, camera_time=None))


@pytest.mark.parametrize("is_legacy", [False, True], ids=["current", "stored by 0.2.0"])
@with_and_without_exif
def test_a_photo_with_an_edited_caption_counts_once(scan_once, watch_directory, database, is_legacy, has_exif):
    yesterday = clock.now() - timedelta(days=1)
    path = save_image(watch_directory / "east/1.jpg", SCENE, yesterday if has_exif else None, modified_at=yesterday)
    (original_row,) = scan_once()
    if is_legacy:
        remove_fingerprints(database)

    add_jpeg_comment(path)

    assert [row.id for row in scan_once()] == [original_row.id]


def test_a_captioned_copy_of_a_photo_stored_by_0_2_0_counts_once(scan_once, watch_directory, database):
    path = write_photo(watch_directory / "east/1.jpg")
    scan_once()
    remove_fingerprints(database)

    add_jpeg_comment(shutil.copy(path, watch_directory / "east/best.jpg"))

    assert len(scan_once()) == 1


def test_the_same_image_in_other_formats_and_sizes_counts_once(scan_once, watch_directory):
    original = Image.open(write_photo(watch_directory / "east/1.jpg", lesion_count=2, age=3 * HOUR))
    save_image(watch_directory / "east/1.png", original)
    save_image(watch_directory / "east/1.webp", original, exif=original.getexif())
    save_image(watch_directory / "east/again.jpg", original)
    save_image(watch_directory / "east/small/1.jpg", original.resize((300, 180)))
    messenger_path = watch_directory / f"phone/photo_{clock.now():%Y-%m-%d_%H-%M-%S}.jpg"
    save_image(messenger_path, original.resize((640, 384)), quality=70)

    assert [(row.name, row.lesion_count) for row in scan_once()] == [("east/1.jpg", 2)]


def test_an_original_replaces_its_preview(scan_once, watch_directory):
    scene = draw_scene(1, 3, SMALL_PHOTO_SIZE)
    preview_path = save_image(watch_directory / "east/a.jpg", scene.resize((200, 120)))
    scan_once()

    save_image(watch_directory / "east/b.jpg", scene)
    assert [(row.name, row.lesion_count) for row in scan_once()] == [("east/b.jpg", 3)]
    assert get_json_report()["lesions"] == 3

    preview_path.touch()
    assert len(scan_once()) == 1


@with_and_without_exif
def test_every_exposure_of_a_static_scene_counts(scan_once, watch_directory, has_exif):
    for index, age_hours in enumerate([0, 0, 2, 2]):  # pairs with the same EXIF time
        modified_at = clock.now() - age_hours * HOUR
        exif_time = modified_at.replace(second=0) - HOUR if has_exif else None
        save_image(watch_directory / f"east/{index}.jpg", add_sensor_noise(SCENE, seed=index), exif_time, modified_at)

    assert [row.status for row in scan_once()] == ["ok"] * 4


def test_different_leaves_on_the_same_white_background_all_count(scan_once, watch_directory):
    for index in range(3):
        image = Image.new("RGB", SMALL_PHOTO_SIZE, "white")
        image.paste(draw_scene(index, 0, (800, 64)), (0, 400))
        save_image(watch_directory / f"phone/{index}.jpg", image, modified_at=clock.now() - 2 * index * HOUR)

    rows = scan_once()

    assert len(rows) == 3
    assert FROZEN_FRAME not in {row.reason for row in rows}


@pytest.mark.parametrize(
    ("has_clock_overlay", "has_exif", "expected_frozen_count"),
    [
        pytest.param(False, True, 4, id="new EXIF times"),
        pytest.param(True, True, 4, id="clock overlay and EXIF"),
        pytest.param(True, False, 4, id="clock overlay only"),
        pytest.param(False, False, 3, id="identical bytes"),  # the first repeat is treated as a copy
    ],
)
def test_a_frozen_cameras_frames_are_unusable(
    scan_once, watch_directory, has_clock_overlay, has_exif, expected_frozen_count
):
    for index in range(5):
        taken_at = clock.now() - (10 - 2 * index) * HOUR
        image = add_clock_overlay(SCENE, hour=index) if has_clock_overlay else SCENE
        save_image(watch_directory / f"east/{index}.jpg", image, taken_at if has_exif else None, modified_at=taken_at)

    assert [row.reason for row in scan_once()] == [None] + [FROZEN_FRAME] * expected_frozen_count


def test_a_new_lesion_in_an_otherwise_unchanged_frame_is_detected(scan_once, watch_directory):
    later_image = SCENE.copy()
    later_image.paste(draw_scene(5, 1, (160, 160)), (320, 160))
    save_image(watch_directory / "east/1.jpg", SCENE, clock.now() - 3 * HOUR)
    save_image(watch_directory / "east/2.jpg", later_image, clock.now() - HOUR)

    assert [(row.status, row.lesion_count) for row in scan_once()] == [("ok", 0), ("ok", 1)]
