"""Evidence crops, and the retention rules for crops and for the user's photo files.

An evidence crop is a small JPEG of one lesion. A station keeps crops as files, and a fleet keeps them in its database.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import BigInteger, ColumnElement, Connection, exists, literal_column, select, type_coerce, update

from edge.config.station import Station
from edge.storage.database import Database, sum_or_zero
from edge.storage.files import FileVersion
from edge.storage.schema import MICROSECOND, alerts, crops, files, lesions, photos, tracks
from edge.storage.tracks import IS_ESTABLISHED

_DISK_BLOCK_BYTES = 4096
_JPEG_END_MARKER = b"\xff\xd9"
_PHOTO_ID_PATTERN = re.compile(r"[0-9a-f]{24}")
_MAX_PHOTOS_PER_PRUNE = 200
_FILES_PER_PAGE = 500
_RETENTION_BEFORE_ALERT = timedelta(days=7)  # the photos that trigger an alert are taken before it

# SQLite's row id gives the order of scanning, even if the clock has jumped.
_SCAN_ORDER: ColumnElement[int] = literal_column("photos.rowid")
# The 0 is a literal, not a parameter, so that the condition matches the partial index `photos_evidence`.
_HAS_PRUNABLE_CROPS = photos.c.evidence_bytes > literal_column("0")

_LESION_IS_IN_PHOTO = lesions.c.photo_id == photos.c.id
_IS_REVIEWED = photos.c.is_cleared | exists().where(_LESION_IS_IN_PHOTO, lesions.c.verdict.is_not(None))
_IS_ALERT_PHOTO = photos.c.id.in_(select(alerts.c.photo_id).where(alerts.c.photo_id.is_not(None)))
_SHOWS_ESTABLISHED_TRACK = exists().where(_LESION_IS_IN_PHOTO, tracks.c.id == lesions.c.track_id, IS_ESTABLISHED)
_SHOWS_DAMAGE = photos.c.lesion_count + photos.c.other_lesion_count > 0
_IS_TAKEN_DURING_ALERT = exists().where(
    alerts.c.station == photos.c.station,
    alerts.c.camera == photos.c.camera,
    alerts.c.last_evidence_at >= photos.c.taken_at,
    type_coerce(alerts.c.occurred_at, BigInteger) - _RETENTION_BEFORE_ALERT // MICROSECOND <= photos.c.taken_at,
    ~alerts.c.is_void,
)
_SUPPORTS_ALERT = _IS_ALERT_PHOTO | _SHOWS_ESTABLISHED_TRACK | (_SHOWS_DAMAGE & _IS_TAKEN_DURING_ALERT)


@dataclass(frozen=True)
class ScannedFile:
    """A photo file in the watched directory, as it was when it was scanned."""

    path: Path
    version: FileVersion
    latest_timestamp: datetime  # the later of the times when the photo was taken and when it was scanned


def get_crop_path(station: Station, photo_id: str, number: int) -> Path:
    """Return the path, on `station`, of the crop of lesion `number` of `photo_id`."""
    return _get_crop_directory(station, photo_id) / f"{photo_id}-{number}.jpg"


def _get_crop_directory(station: Station, photo_id: str) -> Path:
    return station.evidence_directory / photo_id[:2]


def write_crops(station: Station, photo_id: str, jpegs: Sequence[bytes], first_number: int = 0) -> int:
    """Write `jpegs` as the crops of the lesions of `photo_id`, numbered from `first_number`.

    File names are derived from `photo_id`, so writing the same crops again leaves no orphaned files.

    Returns:
        The disk space that the crops occupy, in bytes, with each file rounded up to whole blocks.
    """
    if jpegs:
        _get_crop_directory(station, photo_id).mkdir(parents=True, exist_ok=True)
    occupied_bytes = 0
    for number, jpeg in enumerate(jpegs, first_number):
        get_crop_path(station, photo_id, number).write_bytes(jpeg)
        padding_bytes = -len(jpeg) % _DISK_BLOCK_BYTES
        occupied_bytes += len(jpeg) + padding_bytes
    return occupied_bytes


def flush_crops(station: Station, photo_id: str) -> None:
    """Wait until the first ten crops of `photo_id` are on disk. This is slow, so it is done only for an alert."""
    for path in _get_crop_directory(station, photo_id).glob(f"{photo_id}-?.jpg"):
        with path.open("rb") as stream:
            os.fsync(stream.fileno())


def read_crop(connection: Connection, station: Station, photo_id: str, number: int) -> bytes | None:
    """Return the JPEG of lesion `number` of `photo_id`, or None if it is missing or truncated.

    It is read from the files of `station`, or from the database if `connection` is to a fleet's server. `photo_id`
    may be untrusted input.
    """
    if not _PHOTO_ID_PATTERN.fullmatch(photo_id):
        return None
    if connection.dialect.name != "sqlite":
        return connection.scalar(select(crops.c.jpeg).where(crops.c.photo_id == photo_id, crops.c.number == number))
    try:
        jpeg = get_crop_path(station, photo_id, number).read_bytes()
    except FileNotFoundError:
        return None
    return jpeg if jpeg.endswith(_JPEG_END_MARKER) else None  # a power cut can leave a partial file


def get_evidence_bytes(connection: Connection) -> int:
    """Return the disk space, in bytes, of the crops of all photos that have not been pruned."""
    query = select(sum_or_zero(photos.c.evidence_bytes)).where(_HAS_PRUNABLE_CROPS)
    return int(connection.scalar(query) or 0)


def prune_crops(connection: Connection, station: Station, target_bytes: int, keep_unsent: bool) -> int:
    """Delete the crops of the oldest photos until `target_bytes` are freed, but of at most 200 photos.

    An alert's own photo keeps its crops. With `keep_unsent`, so do photos that have not been synced.

    Returns:
        The number of bytes freed, which is 0 if no crop may be deleted.
    """
    query = select(photos.c.id, photos.c.evidence_bytes).where(_HAS_PRUNABLE_CROPS, ~_IS_ALERT_PHOTO)
    if keep_unsent:
        query = query.where(~photos.c.is_unsent)
    oldest_photos = connection.execute(query.order_by(_SCAN_ORDER).limit(_MAX_PHOTOS_PER_PRUNE)).all()
    freed_bytes = 0
    for photo_id, evidence_bytes in oldest_photos:
        if freed_bytes >= target_bytes:
            break
        _delete_crops(connection, station, photo_id)
        freed_bytes += evidence_bytes
    return freed_bytes


def _delete_crops(connection: Connection, station: Station, photo_id: str) -> None:
    """Delete the crops of `photo_id`, except those that represent a track with a verdict.

    A track is reviewed, and used as a training sample, through the one crop that represents it. An unreviewed track
    that loses that crop therefore leaves the review queue.
    """
    is_represented_here = tracks.c.photo_id == photo_id
    reviewed_numbers = select(tracks.c.lesion_number).where(is_represented_here, tracks.c.verdict.is_not(None))
    query = select(lesions.c.number).where(lesions.c.photo_id == photo_id, lesions.c.number.not_in(reviewed_numbers))
    for number in connection.scalars(query):
        get_crop_path(station, photo_id, number).unlink(missing_ok=True)
    unreviewed_tracks = update(tracks).where(is_represented_here, tracks.c.verdict.is_(None))
    connection.execute(unreviewed_tracks.values(review_priority=None))
    connection.execute(update(photos).where(photos.c.id == photo_id).values(evidence_bytes=0))


def iter_deletable_files(database: Database, directory: Path, keep_unsent: bool) -> Iterator[ScannedFile]:
    """Yield the scanned files under `directory` that may be deleted, in the order of scanning.

    A file is never yielded if its photo failed, was reviewed or supports an alert. With `keep_unsent`, neither is
    one whose photo has not been synced. No connection is held between pages, so the caller may write to `database`.
    """
    prefix = os.fsencode(directory).rstrip(b"/") + b"/"
    query = (
        select(_SCAN_ORDER, files.c.path, files.c.size_bytes, files.c.modified_ns)
        .add_columns(photos.c.taken_at, photos.c.scanned_at)
        .join_from(photos, files, photos.c.id == files.c.photo_id)
        .where(photos.c.status.in_(["ok", "unusable"]), ~_IS_REVIEWED, ~_SUPPORTS_ALERT)
        .order_by(_SCAN_ORDER)
        .limit(_FILES_PER_PAGE)
    )
    if keep_unsent:
        query = query.where(~photos.c.is_unsent)
    last_row_id = 0
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(last_row_id < _SCAN_ORDER)).all()
        if not rows:
            return
        for row_id, path, size_bytes, modified_ns, taken_at, scanned_at in rows:
            last_row_id = row_id
            if path.startswith(prefix):
                yield ScannedFile(Path(os.fsdecode(path)), (size_bytes, modified_ns), max(taken_at, scanned_at))
