import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from edge.alerting.reviews import clear_photo, record_verdict
from edge.daemon import main_loop
from edge.datasets.loader import load_dataset
from edge.demo.scenes import draw_scene
from edge.storage import schema
from edge.storage.reviews import list_pending_items
from tests.support.commands import run_edge
from tests.support.photos import SMALL_PHOTO_SIZE
from tests.support.stations import read_rows


@pytest.mark.slow
def test_the_export_has_each_disease_in_upright_jpeg_files(station, watch_directory, database, tmp_path):
    for camera_name in "abc":
        (watch_directory / camera_name).mkdir()
    pillow_heif.from_pillow(draw_scene(1, 1, SMALL_PHOTO_SIZE)).save(watch_directory / "a/1.heic", quality=95)
    draw_scene(2, 1, SMALL_PHOTO_SIZE).save(watch_directory / "b/2.jfif", "JPEG", quality=95)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_scene(3, 1, SMALL_PHOTO_SIZE).rotate(90, expand=True).save(watch_directory / "c/3.jpg", quality=95, exif=exif)
    main_loop.watch_directory(station, watch_directory, once=True)

    verdicts_by_name = {"a/1.heic": "blast", "b/2.jfif": "brown_spot", "c/3.jpg": "tungro"}
    with database.read() as connection:
        items = list_pending_items(connection, 100)
    detected_items = [item for item in items if item.lesion.origin == "found"]
    for item in items:
        verdict = verdicts_by_name[item.photo.name] if item.lesion.origin == "found" else "none"
        record_verdict(database, station, item.track.id, verdict)
    assert "--label tungro=tungro" in run_edge("export", tmp_path / "set").stdout

    photos_by_id = {photo.path.stem: photo for photo in load_dataset(tmp_path / "set", {"tungro": "tungro"}).photos}
    assert sorted(photo.disease for photo in photos_by_id.values()) == ["blast", "brown_spot", "tungro"]
    for item in detected_items:
        photo = photos_by_id[item.photo.id]
        assert photo.path.suffix == ".jpg"
        with Image.open(photo.path) as image:
            assert image.format == "JPEG"
            assert image.size == SMALL_PHOTO_SIZE
        box_errors = np.abs(photo.get_boxes(photo.kind, *SMALL_PHOTO_SIZE) - item.lesion.to_lesion().box).max(axis=1)
        assert box_errors.min() < 0.01


def test_the_export_has_no_gps_position(station, watch_directory, database, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (14.0, 10.0, 0.0), 3: "E", 4: (121.0, 15.0, 0.0)}
    draw_scene(0, 0, SMALL_PHOTO_SIZE).save(watch_directory / "1.jpg", exif=exif, quality=93)
    main_loop.watch_directory(station, watch_directory, once=True)
    clear_photo(database, station, read_rows(database, schema.photos)[0].id)
    run_edge("export", tmp_path / "set")
    (exported_path,) = (tmp_path / "set").rglob("*.jpg")
    with Image.open(exported_path) as image:
        assert image.size == SMALL_PHOTO_SIZE
        assert dict(image.getexif()) == {}
