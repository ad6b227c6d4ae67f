"""A camera with a wrong clock is distinguished from a backlog of old photos."""

from datetime import UTC, datetime, timedelta

import pytest
from PIL import ExifTags, Image

from edge.daemon.capture_times import save_clock_reading
from edge.demo.scenes import draw_scene
from edge.imaging.camera_clock import ClockReading
from edge.storage.key_values import get_value
from edge.system import clock
from tests.support.commands import get_json_report
from tests.support.daemon import save_image
from tests.support.photos import SMALL_PHOTO_SIZE, write_photo

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
TINY_PHOTO_SIZE = (320, 240)
with_and_without_file_times = pytest.mark.parametrize(
    "preserves_file_times", [True, False], ids=["file times preserved", "file times of the copy"]
)


def write_series(watch_directory, exif_times, modification_times):
    for index, (exif_time, modified_at) in enumerate(zip(exif_times, modification_times, strict=True)):
        path = watch_directory / f"east/IMG_{index:04}.jpg"
        save_image(path, draw_scene(index, 0, TINY_PHOTO_SIZE), exif_time, modified_at)


def make_copy_times(count):
    """Return the modification times of `count` files that have just been copied, one second apart."""
    return [clock.now() - timedelta(seconds=count - index) for index in range(count)]


def make_2020_time(month, day):
    return datetime(2020, month, day, 8, tzinfo=UTC)


def assert_dated_within_last_hour(rows):
    assert rows
    for row in rows:
        assert clock.now() - row.taken_at < HOUR


@pytest.mark.parametrize(
    "get_start",
    [
        pytest.param(lambda: make_2020_time(1, 1), id="reset to New Year"),
        pytest.param(lambda: make_2020_time(6, 15), id="years behind"),
        pytest.param(lambda: clock.now() - 40 * DAY, id="weeks behind"),
    ],
)
def test_a_camera_whose_clock_is_behind_is_dated_by_its_file_times(scan_once, watch_directory, get_start):
    offsets = [5 * index * DAY for index in range(5)]
    modification_times = [clock.now().replace(microsecond=0) - 20 * DAY + offset for offset in offsets]
    write_series(watch_directory, [get_start() + offset for offset in offsets], modification_times)

    rows = scan_once()

    assert [row.taken_at for row in rows] == modification_times
    assert {row.time_source for row in rows} == {"file"}


@with_and_without_file_times
def test_a_reset_cameras_times_are_rejected_however_long_it_ran(scan_once, watch_directory, preserves_file_times):
    exif_times = [make_2020_time(1, 1) + index * 12 * DAY for index in range(6)]
    write_series(watch_directory, exif_times, exif_times if preserves_file_times else make_copy_times(6))

    rows = scan_once()

    assert_dated_within_last_hour(rows)
    assert [row.camera_time for row in rows] == exif_times


@pytest.mark.parametrize("reset_time", [make_2020_time(1, 20), make_2020_time(6, 15)], ids=["January", "June"])
def test_a_backward_jump_is_rejected_and_its_outbreak_is_urgent(scan_once, watch_directory, reset_time):
    write_series(watch_directory, [clock.now()], [clock.now()])
    scan_once()

    save_image(watch_directory / "east/IMG_0001.jpg", draw_scene(1, 10, SMALL_PHOTO_SIZE), reset_time)

    assert_dated_within_last_hour(scan_once())
    assert [alert["urgent"] for alert in get_json_report()["alerts"]] == [True]


@with_and_without_file_times
@pytest.mark.parametrize(
    "get_start",
    [
        pytest.param(lambda: clock.now() - 30 * DAY, id="last month"),
        pytest.param(lambda: clock.now() - 500 * DAY, id="last year"),
        pytest.param(lambda: make_2020_time(12, 28), id="across a New Year"),
    ],
)
def test_a_backlog_keeps_its_dates(scan_once, watch_directory, get_start, preserves_file_times):
    write_photo(watch_directory / "east/now.jpg", seed=99)
    scan_once()

    exif_times = [get_start().replace(microsecond=0) + 2 * index * DAY for index in range(5)]
    write_series(watch_directory, exif_times, exif_times if preserves_file_times else make_copy_times(5))

    assert [row.taken_at for row in scan_once()][:5] == exif_times


def test_a_directorys_date_is_ignored_once_photos_keep_arriving_in_it(scan_once, watch_directory):
    directory = watch_directory / f"east/sown {clock.now() - 40 * DAY:%Y-%m-%d}"
    for index in range(4):
        modified_at = clock.now() - (8 - 2 * index) * HOUR
        save_image(directory / f"{index}.jpg", draw_scene(index, 0, TINY_PHOTO_SIZE), modified_at=modified_at)

    assert [row.time_source for row in scan_once()] == ["name", "name", "file", "file"]


def test_a_gps_fix_confirms_a_new_years_day_photo(scan_once, watch_directory):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2021:01:01 09:00:00"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSDateStamp: "2021:01:01", ExifTags.GPS.GPSTimeStamp: (1.0, 0.0, 0.0)}
    save_image(watch_directory / "phone/1.jpg", draw_scene(0, 0, SMALL_PHOTO_SIZE), exif=exif)

    assert scan_once()[0].taken_at.isoformat() == "2021-01-01T01:00:00+00:00"


@pytest.mark.parametrize("has_battery", [True, False])
def test_a_hardware_clock_is_trusted_only_if_it_kept_the_time(
    scan_once, watch_directory, tmp_path, monkeypatch, has_battery
):
    hardware_clock_path = tmp_path / "since_epoch"
    hardware_clock_path.write_text(f"{int(clock.now().timestamp()) if has_battery else 90}\n")
    monkeypatch.setattr(clock, "HARDWARE_CLOCK_PATH", hardware_clock_path)
    monkeypatch.setattr(clock, "is_synchronized", lambda: False)
    write_photo(watch_directory / "east/1.jpg")

    scan_once()

    has_clock_warning = any("clock" in note for note in get_json_report()["notes"])
    assert has_clock_warning != has_battery


def test_a_clock_reading_keeps_its_stored_format(database):
    reading = ClockReading(
        claimed_at=datetime.fromtimestamp(1000, UTC),
        arrived_at=datetime.fromtimestamp(2000, UTC),
        is_clock_wrong=True,
        delivery_count=3,
    )
    with database.write() as connection:
        save_clock_reading(connection, "east", reading)

        assert get_value(connection, "clock/east") == [1000, 2000, True, 3]
