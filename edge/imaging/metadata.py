"""Reading when and where a photo was taken from its EXIF, XMP and PNG metadata."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from PIL import ExifTags, Image

from edge.imaging.dates import parse_timestamp
from edge.imaging.timestamps import MetadataTimes

_XMP_CAPTURE_TIME_PROPERTIES = (b"exif:DateTimeOriginal", b"photoshop:DateCreated", b"xmp:CreateDate")
_PNG_CAPTURE_TIME_KEYS = ("exif:DateTimeOriginal", "Creation Time")
_CORRUPT_METADATA_ERRORS = (KeyError, ValueError, TypeError, AttributeError, SyntaxError, OSError, ArithmeticError)
_MAX_TEXT_LENGTH = 100
_GPS_STATUS_VOID = "V"


@dataclass(frozen=True)
class Position:
    """A geographic position in degrees north and east."""

    latitude: float
    longitude: float


@dataclass(frozen=True)
class PhotoMetadata:
    """The metadata of a photo's file.

    Attributes:
        encoding: A description of the format, the quantization tables, and whether there is a capture time.
            Stored fingerprints contain a hash of it, so its text must not change.
    """

    times: MetadataTimes = field(default_factory=MetadataTimes)
    position: Position | None = None
    encoding: str = field(default="", repr=False)


def read_metadata(image: Image.Image) -> PhotoMetadata:
    """Return the metadata of the opened `image`. Corrupt values are omitted, so that they cannot fail the photo."""
    main_tags = read_exif_tags(image, None)
    all_tags = main_tags | read_exif_tags(image, ExifTags.IFD.Exif)
    gps_tags = read_exif_tags(image, ExifTags.IFD.GPSInfo)
    exif_saved_at = _read_exif_time(all_tags, ExifTags.Base.DateTime, ExifTags.Base.OffsetTime)
    times = MetadataTimes(
        taken_at=next(filter(None, _iter_capture_times(image, all_tags)), None),
        gps_fix_at=_read_gps_time(gps_tags),
        saved_at=exif_saved_at or _read_xmp_time(image, b"xmp:ModifyDate"),
        is_from_raspberry_pi=str(main_tags.get(ExifTags.Base.Make)).startswith("Raspberry"),
    )
    encoding = f"{image.format} {getattr(image, 'quantization', '')} {bool(times.taken_at)}"
    return PhotoMetadata(times, _read_position(gps_tags), encoding)


def read_exif_tags(image: Image.Image, ifd: int | None) -> dict[int, Any]:
    """Return the tags in the EXIF directory `ifd` of `image` (the main one if None), or no tags if it is corrupt."""
    try:
        exif = image.getexif()
        return dict(exif.get_ifd(ifd) if ifd else exif)
    except _CORRUPT_METADATA_ERRORS:
        return {}


def _iter_capture_times(image: Image.Image, tags: Mapping[int, Any]) -> Iterator[datetime | None]:
    """Yield the value of each property that may hold the capture time, most reliable first."""
    yield _read_exif_time(tags, ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)
    yield _read_exif_time(tags, ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeDigitized)
    for property_name in _XMP_CAPTURE_TIME_PROPERTIES:
        yield _read_xmp_time(image, property_name)
    for key in _PNG_CAPTURE_TIME_KEYS:
        yield parse_timestamp(_to_text(image.info.get(key)))


def _to_text(value: object) -> str:
    """Return the tag `value` as a string of limited length, without padding."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text[:_MAX_TEXT_LENGTH].strip("\0 ")


def _read_exif_time(tags: Mapping[int, Any], time_tag: int, utc_offset_tag: int) -> datetime | None:
    return parse_timestamp(_to_text(tags.get(time_tag)) + _to_text(tags.get(utc_offset_tag)))


def _read_xmp_time(image: Image.Image, property_name: bytes) -> datetime | None:
    """Return the time in the XMP property `property_name`, which may be an XML attribute or an XML element."""
    packet = image.info.get("xmp")
    if not isinstance(packet, bytes):
        return None
    match = re.search(property_name + rb"""\s*(?:=\s*["']|>)\s*([^"'<]+)""", packet)
    return parse_timestamp(_to_text(match[1])) if match else None


def _read_gps_time(gps_tags: Mapping[int, Any]) -> datetime | None:
    try:
        hours, minutes, seconds = map(float, gps_tags[ExifTags.GPS.GPSTimeStamp])
        iso_date = _to_text(gps_tags[ExifTags.GPS.GPSDateStamp]).replace(":", "-")
        midnight = datetime.fromisoformat(iso_date).replace(tzinfo=UTC)
        return midnight + timedelta(hours=hours, minutes=minutes, seconds=int(seconds))
    except _CORRUPT_METADATA_ERRORS:
        return None


def _read_position(gps_tags: Mapping[int, Any]) -> Position | None:
    """Return the position in `gps_tags`, or None if it is missing or invalid, or the receiver had no fix."""
    try:
        latitude = _read_degrees(gps_tags, ExifTags.GPS.GPSLatitude, ExifTags.GPS.GPSLatitudeRef)
        longitude = _read_degrees(gps_tags, ExifTags.GPS.GPSLongitude, ExifTags.GPS.GPSLongitudeRef)
    except _CORRUPT_METADATA_ERRORS:
        return None
    is_in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    is_origin = latitude == 0 and longitude == 0  # A receiver writes this while it has no fix.
    is_void = _to_text(gps_tags.get(ExifTags.GPS.GPSStatus)) == _GPS_STATUS_VOID
    if not is_in_range or is_origin or is_void:
        return None
    return Position(latitude, longitude)


def _read_degrees(gps_tags: Mapping[int, Any], angle_tag: int, hemisphere_tag: int) -> float:
    """Return the (degrees, minutes, seconds) in `angle_tag` as decimal degrees, negative in the south and west."""
    value = gps_tags[angle_tag]
    parts = value if isinstance(value, tuple) else (value,)
    # Zero parts are skipped, because some phones write them as the rational 0/0, which converts to NaN.
    degrees = sum(float(part) / 60**index for index, part in enumerate(parts) if getattr(part, "numerator", part))
    hemisphere = _to_text(gps_tags.get(hemisphere_tag)).upper()
    return -abs(degrees) if hemisphere.startswith(("S", "W")) else degrees
