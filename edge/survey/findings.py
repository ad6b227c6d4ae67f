"""The on-disk cache of scan results, which lets a survey scan each photo only once.

A cache directory holds `DIGEST.json` for each photo, where DIGEST is the SHA-256 of the photo's file, and a thumbnail
`DIGEST.jpg` for each photo with damage.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from edge.domain.detection import BLAST, Lesion
from edge.domain.epidemiology import PhotoResult
from edge.domain.severity import Outline, View
from edge.imaging.metadata import Position
from edge.imaging.rendering import encode_jpeg, render_detail, render_preview
from edge.imaging.timestamps import MetadataTimes
from edge.inference.scanner import Scan
from edge.system.stored_json import InvalidDataError, read_json

_THUMBNAIL_SIDE_PIXELS = 420  # sharp when printed 45 mm wide
_CANOPY_THUMBNAIL_JPEG_QUALITY = 70
_DIGEST_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Finding(PhotoResult):
    """One photo's result without its lesions, which is small enough to keep in memory for every photo of a survey."""

    view: View | None = None
    leaf_area_pixels: float | None = None
    position: Position | None = None
    times: MetadataTimes = field(default_factory=MetadataTimes)


# The named tuples below are stored as JSON arrays, so the order of their fields is the file format.
# `int | float` stops pydantic from converting 0 to 0.0, which the CSV tables would print differently.


class CachedLesion(NamedTuple):
    """A lesion, in pixels of the upright photo. The last two fields are omitted if it has no outline."""

    x: int
    y: int
    w: int
    h: int
    score: int | float
    disease: str = BLAST
    area_pixels: int | float | None = None
    length_pixels: int | float | None = None


class _CachedResult(NamedTuple):
    """The fields after `height` are omitted unless `status` is "ok"."""

    status: str
    reason: str | None
    width: int | None
    height: int | None
    score: int | float | None = None
    diagnosis: str | None = None
    lesion_count: int = 0
    other_lesion_count: int = 0
    diseased_percent: int | float | None = None
    blast_percent: int | float | None = None
    view: View | None = None
    leaf_area_pixels: int | float | None = None


class _CachedTimes(NamedTuple):
    """ISO 8601 timestamps, with a UTC offset only if the photo's metadata gave one."""

    taken_at: str | None
    gps_fix_at: str | None
    saved_at: str | None


@dataclass(frozen=True)
class _CachedFinding:
    """The keys of a cache file, apart from its lesions."""

    result: _CachedResult = field(metadata={"alias": "photo"})
    position: tuple[int | float, int | float] | None = field(metadata={"alias": "position"})  # latitude, longitude
    times: _CachedTimes = field(metadata={"alias": "times"})
    is_from_raspberry_pi: bool = field(metadata={"alias": "by_pi"})


@dataclass(frozen=True)
class _CachedLesionList:
    """The lesions of a cache file, which are validated only when they are needed."""

    lesions: list[CachedLesion] = field(metadata={"alias": "lesions"})


def write_finding(cache_directory: Path, digest: str, scan: Scan) -> list[Path]:
    """Cache `scan` under `digest`, and return the paths written. The files are not synced to disk."""
    lesions = (*scan.detection.lesions, *scan.detection.other_lesions)
    outlines = (*scan.severity.outlines, *scan.severity.other_outlines)
    position = scan.metadata.position
    times = scan.metadata.times
    document = {
        "photo": _serialize_result(scan),
        "position": [position.latitude, position.longitude] if position else None,
        "times": [_format_timestamp(timestamp) for timestamp in (times.taken_at, times.gps_fix_at, times.saved_at)],
        "by_pi": times.is_from_raspberry_pi,
        "lesions": [_serialize_lesion(lesion, outline) for lesion, outline in zip(lesions, outlines, strict=True)],
    }
    # The JSON file is last, because its presence marks the photo as scanned.
    contents_by_path = {}
    if lesions:
        contents_by_path[cache_directory / f"{digest}.jpg"] = _render_thumbnail(scan, lesions)
    contents_by_path[cache_directory / f"{digest}.json"] = json.dumps(document).encode()
    for path, content in contents_by_path.items():
        path.write_bytes(content)
    return list(contents_by_path)


def _serialize_result(scan: Scan) -> list[object]:
    """Return the values of a `_CachedResult`."""
    width, height = scan.size or (None, None)
    values: list[object] = [scan.status, scan.reason, width, height]
    if scan.status == "ok":
        detection = scan.detection
        severity = scan.severity
        values += [detection.score, detection.diagnosis, len(detection.lesions), len(detection.other_lesions)]
        values += [severity.diseased_percent, severity.blast_percent, severity.view, severity.leaf_area_pixels]
    return values


def _serialize_lesion(lesion: Lesion, outline: Outline | None) -> list[object]:
    """Return the values of a `CachedLesion`."""
    values: list[object] = [lesion.x, lesion.y, lesion.w, lesion.h, lesion.score, lesion.disease]
    if outline:
        values += [outline.area_pixels, outline.length_pixels]
    return values


def _format_timestamp(timestamp: datetime | None) -> str | None:
    return timestamp.isoformat() if timestamp else None


def _parse_timestamp(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _render_thumbnail(scan: Scan, lesions: Sequence[Lesion]) -> bytes:
    """Render a close-up whole. In a whole canopy a lesion would be a dot, so render the area around the best one."""
    side = _THUMBNAIL_SIDE_PIXELS
    if scan.severity.view == "canopy":
        return encode_jpeg(render_detail(scan.levels, lesions, side, scan.severity), _CANOPY_THUMBNAIL_JPEG_QUALITY)
    smallest_level = next((level for level in reversed(scan.levels) if max(level.size) >= side), scan.levels[0])
    return render_preview(smallest_level, lesions, side, scan.levels[0].width, scan.severity)


def read_finding(cache_directory: Path, digest: str) -> Finding | None:
    """Return the cached finding for `digest`, or None if its file is missing, truncated or invalid."""
    try:
        cached = read_json(cache_directory / f"{digest}.json", _CachedFinding)
    except FileNotFoundError, InvalidDataError:
        return None
    times = MetadataTimes(
        taken_at=_parse_timestamp(cached.times.taken_at),
        gps_fix_at=_parse_timestamp(cached.times.gps_fix_at),
        saved_at=_parse_timestamp(cached.times.saved_at),
        is_from_raspberry_pi=cached.is_from_raspberry_pi,
    )
    position = Position(*cached.position) if cached.position else None
    return Finding(**cached.result._asdict(), position=position, times=times)


def read_lesions(cache_directory: Path, digest: str) -> list[CachedLesion]:
    """Return the cached lesions for `digest`, blast first.

    Raises:
        OSError: The cache file is missing or unreadable.
        InvalidDataError: Its content is invalid.
    """
    return read_json(cache_directory / f"{digest}.json", _CachedLesionList).lesions


def read_thumbnail(cache_directory: Path, digest: str) -> bytes | None:
    """Return the cached JPEG thumbnail for `digest`, or None if there is none."""
    path = cache_directory / f"{digest}.jpg"
    return path.read_bytes() if path.exists() else None


def prune_findings(cache_directory: Path, retained_digests: Collection[str]) -> None:
    """Delete the findings and thumbnails in `cache_directory`, except those of `retained_digests`."""
    for path in cache_directory.glob("?" * _DIGEST_LENGTH + ".*"):
        if path.stem not in retained_digests:
            path.unlink()
