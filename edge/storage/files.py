"""Which photo each watched file contained when it was last read, and the stored photos to compare a new file with.

Paths are stored as bytes (`os.fsencode`), since a file name need not be valid UTF-8.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, Text, bindparam, cast, delete, func, select, update

from edge.domain.records import LOCAL_STATION_ID, Photo
from edge.storage.database import build_edit_values, load_record, load_records, upsert_rows
from edge.storage.photos import SELECT_PHOTOS, get_photos, update_photos
from edge.storage.schema import files, photos

type FileVersion = tuple[int, int]  # a file's size in bytes and its modification time in nanoseconds

UNREAD_VERSION = (-1, -1)  # no file has this version, so the next sweep reads the file again
SKIPPED_PHOTO_ID = ""  # recorded for a file that is not stored as a photo, such as a preview

_MAX_SIMULTANEOUS_PHOTOS = 5  # photos with a new photo's timestamp that are compared with it

_FILE_CONTAINS_PHOTO = files.c.photo_id == photos.c.id
_MATCHES_LOCAL_CAMERA = (photos.c.station == LOCAL_STATION_ID) & (photos.c.camera == bindparam("camera"))
_SELECT_PHOTO_ID_AT_PATH = select(files.c.photo_id).where(files.c.path == bindparam("path"))
_SELECT_PHOTOS_TAKEN_AT = SELECT_PHOTOS.where(_MATCHES_LOCAL_CAMERA, photos.c.taken_at == bindparam("taken_at")).limit(
    _MAX_SIMULTANEOUS_PHOTOS
)


@dataclass(frozen=True)
class FileRecord:
    """A file's version when it was last read, and the photo that it contained."""

    path: Path
    version: FileVersion
    photo_id: str


@dataclass(frozen=True)
class RelocatedPhoto:
    """A photo that has been read from a path other than the one that it is named after."""

    photo_id: str
    camera: str
    name: str
    paths: list[Path]  # every recorded path of the photo, sorted


def get_file_version(stat_result: os.stat_result) -> FileVersion:
    """Return the size and modification time in `stat_result`, which change when the file is rewritten."""
    return stat_result.st_size, stat_result.st_mtime_ns


def get_stored_versions(connection: Connection, paths: Collection[bytes]) -> dict[bytes, FileVersion]:
    """Return the version that each of `paths` had when it was last read. Paths that were never read are omitted."""
    query = select(files.c.path, files.c.size_bytes, files.c.modified_ns).where(files.c.path.in_(paths))
    return {path: (size_bytes, modified_ns) for path, size_bytes, modified_ns in connection.execute(query)}


def find_original_path(connection: Connection, photo_id: str) -> Path | None:
    """Return a file that contained `photo_id` and has not changed since, or None."""
    for row in connection.execute(select(files).where(files.c.photo_id == photo_id)).all():
        path = Path(os.fsdecode(row.path))
        if path.is_file() and get_file_version(path.stat()) == (row.size_bytes, row.modified_ns):
            return path
    return None


def record_file(connection: Connection, path: bytes, version: FileVersion, photo_id: str) -> None:
    """Record that `version` of the file at `path` contains `photo_id`.

    If the file previously contained a photo that failed, that photo is marked as replaced and no longer counts.
    """
    failed_query = (
        select(photos.c.id)
        .join(files, _FILE_CONTAINS_PHOTO)
        .where(files.c.path == path, photos.c.status == "failed", photos.c.id != photo_id)
    )
    failed_photo_ids = connection.scalars(failed_query).all()
    size_bytes, modified_ns = version
    row = {"path": path, "size_bytes": size_bytes, "modified_ns": modified_ns, "photo_id": photo_id}
    upsert_rows(connection, files, [row])
    update_photos(connection, failed_photo_ids, status="replaced")


def delete_file_record(connection: Connection, path: bytes) -> None:
    """Delete the record of the file at `path`. Its photo remains stored."""
    connection.execute(delete(files).where(files.c.path == path))


def get_photo_id_at_path(connection: Connection, path: bytes) -> str | None:
    """Return the id of the photo that the file at `path` contained when it was last read, or None if it never was."""
    return connection.scalar(_SELECT_PHOTO_ID_AT_PATH, {"path": path})


def list_modification_times(connection: Connection, photo_id: str) -> list[int]:
    """Return the modification times, in nanoseconds, of the files that contained `photo_id`."""
    return list(connection.scalars(select(files.c.modified_ns).where(files.c.photo_id == photo_id)))


def list_relocated_photos(connection: Connection, watched_directory: Path) -> list[RelocatedPhoto]:
    """Return the photos that have been read from a path in `watched_directory` that differs from their name."""
    prefix = os.fsencode(watched_directory).rstrip(b"/") + b"/"
    is_in_directory = func.substr(files.c.path, 1, len(prefix)) == prefix
    relative_path = cast(func.substr(files.c.path, len(prefix) + 1), Text)
    relocated_ids = (
        select(files.c.photo_id)
        .join(photos, _FILE_CONTAINS_PHOTO)
        .where(is_in_directory, relative_path != photos.c.name)
        .correlate(None)
    )
    query = (
        select(files.c.path, photos.c.id, photos.c.camera, photos.c.name)
        .join(files, _FILE_CONTAINS_PHOTO)
        .where(photos.c.id.in_(relocated_ids))
        .order_by(files.c.path)
    )
    relocated_photos: dict[str, RelocatedPhoto] = {}
    for path, photo_id, camera, name in connection.execute(query):
        relocated_photo = relocated_photos.setdefault(photo_id, RelocatedPhoto(photo_id, camera, name, []))
        relocated_photo.paths.append(Path(os.fsdecode(path)))
    return list(relocated_photos.values())


def list_files_with_versions(connection: Connection, versions: Collection[FileVersion]) -> list[FileRecord]:
    """Return the records of the files that had one of `versions` when they were last read."""
    rows = connection.execute(select(files.c.path, files.c.size_bytes, files.c.modified_ns, files.c.photo_id))
    return [
        FileRecord(Path(os.fsdecode(path)), (size_bytes, modified_ns), photo_id)
        for path, size_bytes, modified_ns, photo_id in rows
        if (size_bytes, modified_ns) in versions
    ]


def get_photo_names(connection: Connection, camera: str) -> dict[str, str]:
    """Return the name of each photo of the local `camera`, by photo id."""
    rows = connection.execute(select(photos.c.id, photos.c.name).where(_MATCHES_LOCAL_CAMERA), {"camera": camera})
    return {row.id: row.name for row in rows}


def rename_photos(connection: Connection, new_names: Mapping[str, str]) -> None:
    """Give each photo its name in `new_names`, which is keyed by photo id, and mark it as edited."""
    if not new_names:
        return
    statement = update(photos).where(photos.c.id == bindparam("photo_id")).values(build_edit_values(photos))
    connection.execute(statement, [{"photo_id": photo_id, "name": name} for photo_id, name in new_names.items()])


def get_recent_fingerprints(connection: Connection, limit: int) -> dict[str, bytes]:
    """Return the fingerprints of the last `limit` photos scanned, by photo id and in the order of scanning."""
    query = select(photos.c.id, photos.c.fingerprint).order_by(photos.c.scanned_at.desc()).limit(limit)
    rows = connection.execute(query).all()
    return {photo_id: fingerprint for photo_id, fingerprint in reversed(rows) if fingerprint}


def list_duplicate_candidates(
    connection: Connection, overwritten_photo_id: str | None, new_photo: Photo
) -> list[Photo]:
    """Return a few photos with the camera and timestamp of `new_photo`, and then the photo that it overwrote."""
    candidates = load_records(
        connection, Photo, _SELECT_PHOTOS_TAKEN_AT, camera=new_photo.camera, taken_at=new_photo.taken_at
    )
    candidate_ids = {photo.id for photo in candidates}
    if overwritten_photo_id and overwritten_photo_id not in candidate_ids:
        candidates += get_photos(connection, [overwritten_photo_id])
    return candidates


def get_newest_photo(connection: Connection, camera: str) -> Photo | None:
    """Return the last photo that the local `camera` took, ignoring failed and replaced ones, or None."""
    query = SELECT_PHOTOS.where(_MATCHES_LOCAL_CAMERA, photos.c.status.in_(("ok", "unusable")))
    return load_record(connection, Photo, query.order_by(photos.c.taken_at.desc()).limit(1), camera=camera)


def get_earlier_fingerprints(connection: Connection, new_photo: Photo, since: datetime) -> dict[datetime, bytes]:
    """Return the fingerprints, by timestamp, of the usable photos taken from `since` until `new_photo`.

    Only photos with the camera and the width of `new_photo` are included.
    """
    query = select(photos.c.taken_at, photos.c.fingerprint).where(
        _MATCHES_LOCAL_CAMERA,
        photos.c.taken_at.between(since, new_photo.taken_at),
        photos.c.status == "ok",
        photos.c.width == new_photo.width,
        photos.c.fingerprint.is_not(None),
    )
    return {row.taken_at: row.fingerprint for row in connection.execute(query, {"camera": new_photo.camera})}
