"""Deciding whether a file is a new observation, a copy of a stored photo, or a frozen camera's repeated frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlalchemy import Connection

from edge.daemon.discovery import IncomingFile
from edge.domain.records import Photo
from edge.imaging.decoding import UnreadablePhotoError, compute_content_digest, read_photo, strip_jpeg_metadata
from edge.imaging.fingerprints import (
    FINGERPRINT_DTYPE,
    FingerprintMatch,
    compute_fingerprint,
    find_similar_fingerprints,
)
from edge.imaging.pyramid import build_pyramid
from edge.storage import files
from edge.storage.photos import get_photos
from edge.system import clock

_MAX_CACHED_FINGERPRINTS = 5000  # an older photo is still recognized by its bytes, its path or its capture time
_MAX_SIMILAR_PHOTOS = 10  # bounds the work for a static scene, whose frames are all similar
_MIN_FROZEN_DURATION = timedelta(hours=1)  # a video stream may repeat most of a static scene for a shorter time
_MIN_RESEND_INTERVAL_NS = 4 * 60 * 10**9
_MAX_ASPECT_RATIO_DIFFERENCE = 0.03  # between a photo and its resized copy


@dataclass(frozen=True)
class Duplicate:
    """How a new photo repeats a stored one."""

    stored_photo: Photo
    is_frozen_frame: bool  # the camera sent the same frame again; otherwise the file is a copy
    is_identical: bool  # pixel for pixel


class FingerprintCache:
    """The fingerprints of the most recently scanned photos, packed into one buffer for a vectorized search."""

    def __init__(self, connection: Connection) -> None:
        fingerprints_by_id = files.get_recent_fingerprints(connection, _MAX_CACHED_FINGERPRINTS)
        self._photo_ids = list(fingerprints_by_id)
        self._buffer = bytearray().join(fingerprints_by_id.values())

    def add_photo(self, photo: Photo) -> None:
        """Cache the fingerprint of `photo` if it has one, evicting the oldest when the cache is full."""
        if photo.fingerprint:
            self._photo_ids.append(photo.id)
            self._buffer += photo.fingerprint
        if len(self._photo_ids) > _MAX_CACHED_FINGERPRINTS:
            del self._photo_ids[0]
            del self._buffer[: FINGERPRINT_DTYPE.itemsize]

    def find_similar_photos(self, connection: Connection, fingerprint: bytes) -> list[Photo]:
        """Load the cached photos that are most similar to `fingerprint`."""
        matches = find_similar_fingerprints(fingerprint, memoryview(self._buffer), _MAX_SIMILAR_PHOTOS)
        return get_photos(connection, {self._photo_ids[index] for index in matches})


def find_duplicate(
    connection: Connection, cache: FingerprintCache, file: IncomingFile, photo: Photo, content: bytes
) -> Duplicate | None:
    """Find the stored photo that `photo` repeats, although their bytes differ.

    The candidates are the photo that `file` contained before, those that the camera took at the same time, and
    similar photos in `cache`. `content` is the bytes of `file`.
    """
    overwritten_id = files.get_photo_id_at_path(connection, file.encoded_path)
    candidates = []
    for candidate in files.list_duplicate_candidates(connection, overwritten_id, photo):
        if candidate.fingerprint or candidate.status == "replaced" or not _has_same_size(candidate, photo):
            candidates.append(candidate)
        elif candidate.id == overwritten_id and _is_metadata_edit(candidate, photo, content):
            return Duplicate(candidate, is_frozen_frame=False, is_identical=True)
        else:
            candidates.append(_attach_fingerprint(connection, candidate))
    candidates += cache.find_similar_photos(connection, photo.fingerprint or b"")

    # A camera that always writes to one file name gives each frame the current time. An editor keeps the old time.
    file_delay_seconds = abs(photo.taken_at.timestamp() - file.stat_result.st_mtime)
    is_written_by_camera = photo.camera_time and file_delay_seconds < clock.MAX_CLOCK_DRIFT.total_seconds()
    return _choose_duplicate(photo, candidates, edited_photo_id=None if is_written_by_camera else overwritten_id)


def _is_metadata_edit(legacy_photo: Photo, photo: Photo, content: bytes) -> bool:
    """Return whether `photo` is `legacy_photo` with edited metadata.

    Release 0.2.0 stored `legacy_photo` without a fingerprint, and its file has been overwritten with `content`.
    """
    if legacy_photo.time_source == "exif":
        return legacy_photo.taken_at == photo.camera_time
    return compute_content_digest(strip_jpeg_metadata(content)) == legacy_photo.digest


def _attach_fingerprint(connection: Connection, legacy_photo: Photo) -> Photo:
    """Compute the fields that release 0.2.0 did not store for `legacy_photo`, if its file can still be read."""
    path = files.find_original_path(connection, legacy_photo.id)
    if not path:
        return legacy_photo
    try:
        decoded = read_photo(path)
        fingerprint = compute_fingerprint(build_pyramid(decoded.image), decoded.metadata.encoding)
    except UnreadablePhotoError:
        return legacy_photo
    camera_time = legacy_photo.taken_at if legacy_photo.time_source == "exif" else None
    return replace(legacy_photo, fingerprint=fingerprint, camera_time=camera_time)


def _choose_duplicate(photo: Photo, candidates: Sequence[Photo], edited_photo_id: str | None) -> Duplicate | None:
    """Return the best match for `photo` in `candidates`: identical first, then copies, then the earliest.

    `edited_photo_id` is the photo that the same file contained before, if an editor may have changed it.
    """
    candidates = [candidate for candidate in candidates if candidate.fingerprint and candidate.status != "replaced"]
    packed_fingerprints = b"".join(candidate.fingerprint or b"" for candidate in candidates)
    duplicates = []
    for index, match in find_similar_fingerprints(photo.fingerprint or b"", packed_fingerprints).items():
        candidate = candidates[index]
        duplicate = _classify_match(photo, candidate, match, is_edited=candidate.id == edited_photo_id)
        if duplicate:
            duplicates.append(duplicate)
    return min(
        duplicates,
        key=lambda duplicate: (not duplicate.is_identical, duplicate.is_frozen_frame, duplicate.stored_photo.taken_at),
        default=None,
    )


def _classify_match(photo: Photo, stored_photo: Photo, match: FingerprintMatch, is_edited: bool) -> Duplicate | None:
    """Classify two similar photos as a copy, a frozen frame, or (None) separate exposures.

    `is_edited` says that `photo` has overwritten the file of `stored_photo` and was not written by the camera.
    """
    is_same_camera = photo.camera == stored_photo.camera
    if match.is_identical and is_edited:
        return Duplicate(stored_photo, is_frozen_frame=False, is_identical=True)
    differs_only_locally = match.is_frozen and not match.is_identical  # as when a clock is printed on the frame
    if differs_only_locally and not is_edited and abs(photo.taken_at - stored_photo.taken_at) >= _MIN_FROZEN_DURATION:
        return Duplicate(stored_photo, is_frozen_frame=True, is_identical=False) if is_same_camera else None
    if _have_distinct_camera_times(photo, stored_photo):
        if match.is_identical and is_same_camera:
            return Duplicate(stored_photo, is_frozen_frame=True, is_identical=True)
        return None
    if abs(_get_aspect_ratio(photo) - _get_aspect_ratio(stored_photo)) < _MAX_ASPECT_RATIO_DIFFERENCE:
        return Duplicate(stored_photo, is_frozen_frame=False, is_identical=match.is_identical)
    return None


def _have_distinct_camera_times(first: Photo, second: Photo) -> bool:
    """Return whether the same clock gave the two photos different times.

    A messaging app names its smaller copy after the time of sending. A time from a file name is therefore comparable
    only with that of another file name, for a photo of the same size.
    """
    if not (first.camera_time and second.camera_time) or first.camera_time == second.camera_time:
        return False
    if first.time_source == "name" and second.time_source == "name":
        return _has_same_size(first, second)
    return "name" not in (first.time_source, second.time_source)


def is_resent_frame(connection: Connection, stored_photo: Photo, file: IncomingFile) -> bool:
    """Return whether `file`, which has the exact bytes of `stored_photo`, shows that its camera is frozen.

    One copy proves nothing. The camera's latest photo must have arrived under at least three names, minutes apart.
    """
    if stored_photo.camera != file.camera_id or stored_photo.status != "ok":
        return False
    if files.get_photo_id_at_path(connection, file.encoded_path):  # not a new name
        return False
    earlier_times_ns = files.list_modification_times(connection, stored_photo.id)
    if len(earlier_times_ns) < 2:
        return False
    _, modified_ns = file.version
    earlier_span_ns = max(earlier_times_ns) - min(earlier_times_ns)
    latest_gap_ns = modified_ns - max(earlier_times_ns)
    if min(earlier_span_ns, latest_gap_ns) < _MIN_RESEND_INTERVAL_NS:
        return False
    newest_photo = files.get_newest_photo(connection, stored_photo.camera)
    if newest_photo is None:
        return False
    return newest_photo.id == stored_photo.id or newest_photo.fingerprint == stored_photo.fingerprint


def should_analyze_copy(photo: Photo, duplicate: Duplicate) -> bool:
    """Return whether `photo`, a copy, could give a better result than the stored photo of `duplicate`."""
    stored_photo = duplicate.stored_photo
    if duplicate.is_identical or stored_photo.is_cleared or photo.status != "ok":
        return False
    return _count_pixels(photo) >= _count_pixels(stored_photo)


def should_replace_photo(photo: Photo, lesion_count: int, stored_photo: Photo) -> bool:
    """Return whether the analyzed copy `photo` should replace `stored_photo`, as an original replaces its preview.

    `lesion_count` is the number of blast lesions in `photo`. A larger copy wins unless that would lose every lesion.
    Another copy wins if `stored_photo` is unusable, or if only the copy has lesions and `stored_photo` is unedited.
    """
    if photo.status != "ok":
        return False
    if _count_pixels(photo) > _count_pixels(stored_photo):
        return lesion_count > 0 or stored_photo.lesion_count == 0
    if stored_photo.status != "ok":
        return True
    return lesion_count > 0 and stored_photo.lesion_count == 0 and not stored_photo.revision


def _has_same_size(first: Photo, second: Photo) -> bool:
    return first.width == second.width and first.height == second.height


def _get_aspect_ratio(photo: Photo) -> float:
    return (photo.width or 1) / (photo.height or 1)


def _count_pixels(photo: Photo) -> int:
    width, height = photo.size
    return width * height
