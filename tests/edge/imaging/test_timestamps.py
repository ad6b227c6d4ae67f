from datetime import UTC, datetime, timedelta
from pathlib import PurePath
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.imaging.timestamps import CaptureTime, MetadataTimes, resolve_capture_time
from edge.system import clock

MANILA = ZoneInfo("Asia/Manila")
NOW = datetime(2027, 3, 28, 17, 0, tzinfo=UTC)  # 01:00 on the 29th in Manila.
COPIED_AT = NOW - timedelta(minutes=30)
parse_time = datetime.fromisoformat


def resolve_time(path="a.jpg", modified_at=COPIED_AT, **metadata_times):
    """Return the resolved capture time as text in Manila's zone, and its source."""
    result = resolve_capture_time(MetadataTimes(**metadata_times), PurePath(path), modified_at.timestamp(), MANILA, NOW)
    return f"{result.timestamp.astimezone(MANILA):%Y-%m-%d %H:%M:%S}", result.source


@pytest.mark.parametrize(
    "path",
    [
        "WhatsApp Image 2027-02-14 at 15.41.09 (2).jpeg",
        "WhatsApp Image 2027-02-14 at 3.41.09 PM.jpeg",
        "WhatsApp Bild 2027-02-14 um 15.41.09_ab12cd34.jpg",
        "PHOTO-2027-02-14-15-41-09-1.jpg",
        "photo_2027-02-14_15-41-09.jpg",
        "photo_12@14-02-2027_15-41-09.jpg",
        "signal-2027-02-14-154109.jpg",
        "signal-2027-02-14-15-41-09-718-2.jpg",
        "viber_image_2027-02-14_15-41-09-123.jpg",
        "Screenshot_20270214-154109.png",
        "IMG_20270214_154109123_HDR.jpg",
        "IMG_2027.02.14_154109.jpg",
        "PXL_20270214_074109123.MP.jpg",
        "微信图片_20270214154109.jpg",
        "mmexport1802590869000.jpg",
        "FB_IMG_1802590869123.jpg",
        "1802590869-camera.jpg",
        "192.168.1.64_01_20270214154109123_TIMING.jpg",
        "2027/02/14/RLC-410_00_20270214154109.jpg",
        "20270213/image-20270214154109.jpg",
        "20270214/images/P27021415410910.jpg",
        "east/2027-02-14/15-41-09.jpg",
        "2027/02/14/Corridor1_154109.jpg",
        "2027-02/14/154109.jpg",
        "202702/14/15-41-09.jpg",
        "2027-02-14/001/jpg/15/41/09[R][0@0][0].jpg",
        "2027-02-14/001/jpg/15/41.09[M][0@0][0].jpg",
        "2027-02-14T07:41:09Z.jpg",
        "2027-02-14T14:41:09+07:00.jpg",
        "14 Feb 2027 15.41.09.jpg",
        "02-14-2027_15h41m09s.jpg",
        "2027年2月14日 15時41分09秒.jpg",
    ],
)
def test_a_photo_without_metadata_takes_its_time_from_its_path(path):
    assert resolve_time(path) == ("2027-02-14 15:41:09", "name")


@pytest.mark.parametrize(
    "path",
    [
        "IMG-20270214-WA0007.jpg",
        "IMG_20270214_0001.jpg",
        "2027-02-14/IMG_1234.jpg",
        "2027-02-14/000123.jpg",
        "survey 14.02.2027/plot 3/a.jpg",
        "February 14, 2027/a.jpg",
        "2027/Feb/14/a.jpg",
    ],
)
def test_a_date_without_a_time_means_noon(path):
    assert resolve_time(path) == ("2027-02-14 12:00:00", "name")


def test_a_date_without_a_time_takes_the_time_of_a_file_from_that_day():
    assert resolve_time("IMG-20270329-WA0001.jpg") == ("2027-03-29 00:30:00", "name")


def test_a_date_without_a_time_is_never_in_the_future():
    assert resolve_time("IMG-20270329-WA0001.jpg", NOW - timedelta(days=9)) == ("2027-03-29 01:00:00", "name")


@pytest.mark.parametrize(
    ("path", "expected_date"),
    [("02-03-2027.jpg", "2027-03-02"), ("03-02-2027.jpg", "2027-03-02"), ("02-11-2027.jpg", "2027-02-11")],
)
def test_an_ambiguous_date_resolves_to_its_latest_past_interpretation(path, expected_date):
    timestamp, _ = resolve_time(path)
    assert timestamp.startswith(expected_date)


@pytest.mark.parametrize(
    "path",
    [
        "IMG_2027.jpg",
        "capture-0270214.jpg",
        "east_210305.jpg",
        "2027/a.jpg",
        "2027-02/a.jpg",
        "20271399.jpg",
        "2027-12-24.jpg",
        "20170214-aaaa-4bbb-8ccc-123456789abc.jpg",
        "a_jpg.rf.f3a20170214bc9d0e1f2a3b4c5d6e7f8.jpg",
        "received_1502590869123456.jpeg",
        "plot 12-3-4/1920x1080.jpg",
    ],
)
def test_numbers_that_are_not_a_plausible_date_are_ignored(path):
    assert resolve_time(path) == ("2027-03-29 00:30:00", "file")


@given(st.text("0123456789-_.:/ +TZ年月日febPM²٣", max_size=40))
def test_no_path_raises_an_error_or_gives_a_future_time(name):
    result = resolve_capture_time(MetadataTimes(), PurePath(f"{name}x.jpg"), 0, MANILA, NOW)
    assert result.timestamp <= NOW + clock.MAX_CLOCK_DRIFT


def test_the_exif_capture_time_outranks_the_path_which_outranks_the_time_of_saving():
    path = "IMG-20270214-WA0007.jpg"
    taken_at = parse_time("2027-02-01T09:00")
    saved_at = parse_time("2027-03-01T09:00")
    assert resolve_time(path, taken_at=taken_at, saved_at=saved_at) == ("2027-02-01 09:00:00", "exif")
    assert resolve_time(path, saved_at=saved_at) == ("2027-02-14 12:00:00", "name")


@pytest.mark.parametrize("path", ["IMG-20270301-WA0007.jpg", "a.jpg"])
def test_the_time_of_saving_is_used_if_the_path_has_no_date_or_the_same_date(path):
    assert resolve_time(path, saved_at=parse_time("2027-03-01T09:00")) == ("2027-03-01 09:00:00", "exif")


@pytest.mark.parametrize(
    "camera_time", ["1970-01-01T00:00", "2020-01-01T00:03", "2020-01-05T10:00", "2099-05-05T10:00", "2027-03-29T09:00"]
)
def test_an_implausible_or_reset_camera_time_falls_back_to_the_next_source(camera_time):
    taken_at = parse_time(camera_time)
    gps_fix_at = parse_time("2027-02-14T01:00Z")
    assert resolve_time(taken_at=taken_at) == ("2027-03-29 00:30:00", "file")
    assert resolve_time("2027-02-14/a.jpg", taken_at=taken_at) == ("2027-02-14 12:00:00", "name")
    assert resolve_time(taken_at=taken_at, gps_fix_at=gps_fix_at) == ("2027-02-14 09:00:00", "exif")


def test_a_file_time_from_the_same_reset_clock_is_rejected():
    _, source = resolve_time(modified_at=parse_time("2020-01-01T08:03+08:00"), taken_at=parse_time("2020-01-01T08:03"))
    assert source == "scan"


@pytest.mark.parametrize("mtime_seconds", [0, 4e9])
def test_an_implausible_file_time_falls_back_to_the_scan_time(mtime_seconds):
    assert resolve_capture_time(MetadataTimes(), None, mtime_seconds, MANILA, NOW) == CaptureTime(NOW, "scan")


@pytest.mark.parametrize(
    ("gps_fix_at", "expected"),
    [
        (None, "2027-03-28 10:00:00"),
        (parse_time("2027-03-28T08:59:40Z"), "2027-03-28 17:00:00"),
        (parse_time("2027-03-20T08:59:40Z"), "2027-03-28 10:00:00"),
    ],
)
def test_a_naive_time_is_in_the_station_zone_unless_the_gps_fix_shows_another_offset(gps_fix_at, expected):
    timestamp, _ = resolve_time(taken_at=parse_time("2027-03-28T10:00"), gps_fix_at=gps_fix_at)
    assert timestamp == expected


@pytest.mark.parametrize(
    ("path", "camera_time", "is_from_pi", "modified_at"),
    [
        ("pi/capture-0000012-20270210T020003Z.jpg", "2027-02-10T02:00", True, COPIED_AT),
        ("pi/capture-0000012.jpg", "2027-02-09T21:00", False, COPIED_AT),
        ("pi/mine.jpg", "2027-02-09T21:00", True, parse_time("2027-02-10T02:00:04Z")),
        ("another pi/mine.jpg", "2027-02-10T10:00", True, COPIED_AT),
    ],
)
def test_raspberry_pi_photos_get_the_correct_time_if_the_system_zone_differs(
    monkeypatch, path, camera_time, is_from_pi, modified_at
):
    monkeypatch.setattr(clock, "get_system_timezone", lambda: ZoneInfo("America/New_York"))
    result = resolve_time(path, modified_at, taken_at=parse_time(camera_time), is_from_raspberry_pi=is_from_pi)
    assert result == ("2027-02-10 10:00:00", "exif")
