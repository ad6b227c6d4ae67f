from datetime import datetime

import pytest
from PIL import ExifTags, Image, PngImagePlugin
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import IFDRational

from edge.imaging.decoding import decode_photo
from edge.imaging.metadata import Position
from tests.support.photos import encode_image

IMAGE = Image.new("RGB", (64, 64), "green")
TIMESTAMP = datetime.fromisoformat("2027-02-14T15:41:09")


def read_written_metadata(image_format="JPEG", main_tags=(), exif_tags=(), gps_tags=(), **options):
    """Encode an image with the given tags, and return the metadata that the decoder reads from it."""
    exif = Image.Exif()
    exif.update(main_tags)
    exif.get_ifd(ExifTags.IFD.Exif).update(exif_tags)
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps_tags)
    return decode_photo(encode_image(IMAGE, image_format, exif=exif.tobytes(), **options)).metadata


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize(
    "tags",
    [
        {"exif_tags": {Base.DateTimeOriginal: "2027:02:14 15:41:09", Base.OffsetTimeOriginal: "   :  "}},
        {"exif_tags": {Base.DateTimeOriginal: "2027/02/14 15:41:09\0"}},
        {"exif_tags": {Base.DateTimeOriginal: "0000:00:00 00:00:00", Base.DateTimeDigitized: "2027:02:14 15:41:09"}},
        {"main_tags": {Base.DateTimeOriginal: "2027-02-14T15:41:09"}},
    ],
)
def test_the_capture_time_is_read_from_any_exif_tag_and_notation(image_format, tags):
    assert read_written_metadata(image_format, **tags).times.taken_at == TIMESTAMP


@pytest.mark.parametrize(
    "xmp", [b'<x xmp:CreateDate="2027-02-14T15:41:09.25"/>', b"<photoshop:DateCreated>2027-02-14T15:41:09</"]
)
def test_the_capture_time_is_read_from_xmp(xmp):
    assert read_written_metadata(xmp=xmp).times.taken_at == TIMESTAMP


def test_the_capture_time_is_read_from_png_text():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Creation Time", "Sun, 14 Feb 2027 15:41:09 -0300")
    assert read_written_metadata("PNG", pnginfo=chunks).times.taken_at.isoformat() == "2027-02-14T15:41:09-03:00"


def test_the_times_of_saving_and_of_the_gps_fix_are_not_the_capture_time():
    gps_tags = {ExifTags.GPS.GPSDateStamp: "2027:02:13", ExifTags.GPS.GPSTimeStamp: (23.0, 5.0, 1.5)}
    times = read_written_metadata(main_tags={Base.DateTime: "2027:02:14 15:41:09"}, gps_tags=gps_tags).times
    assert times.taken_at is None
    assert times.saved_at == TIMESTAMP
    assert times.gps_fix_at.isoformat() == "2027-02-13T23:05:01+00:00"


@pytest.mark.parametrize(
    ("gps_tags", "expected"),
    [
        ({1: "S", 2: (6.0, 30.0, 0.0), 3: "E", 4: (107.0, 15.0, IFDRational(0, 0))}, Position(-6.5, 107.25)),
        ({1: "N", 2: (0.0, 0.0, 0.0), 3: "W", 4: (50.0, 0.0, 0.0)}, Position(0, -50)),
        ({1: "N", 2: (0.0, 0.0, 0.0), 3: "E", 4: (0.0, 0.0, 0.0)}, None),
        ({1: "N", 2: (6.0, 0.0, 0.0), 3: "E", 4: (IFDRational(5, 0), 0.0, 0.0)}, None),
        ({1: "N", 2: (96.0, 0.0, 0.0), 3: "E", 4: (5.0, 0.0, 0.0)}, None),
        ({1: "N", 2: (6.0, 0.0, 0.0)}, None),
        ({}, None),
    ],
)
def test_a_position_is_read_only_from_a_valid_fix(gps_tags, expected):
    assert read_written_metadata(gps_tags=gps_tags).position == expected
