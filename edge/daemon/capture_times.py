"""Choosing a watched photo's capture time, using its camera's other photos to detect a wrong camera clock."""

import os
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path, PurePath

from sqlalchemy import Connection

from edge.daemon.discovery import IncomingFile
from edge.imaging import camera_clock
from edge.imaging.camera_clock import MAX_ARRIVAL_DELAY, ClockReading, LatestPhoto
from edge.imaging.dates import find_date
from edge.imaging.decoding import UnreadablePhotoError, read_header
from edge.imaging.path_patterns import is_photo_name
from edge.imaging.timestamps import CaptureTime, MetadataTimes, get_file_time, iter_capture_time_candidates
from edge.storage.files import get_newest_photo
from edge.storage.key_values import CAMERA_CLOCK_KEY_PREFIX, get_value, set_value
from edge.system import clock


@dataclass(frozen=True)
class PhotoTiming:
    """The result of dating a photo."""

    taken: CaptureTime  # the accepted capture time
    claimed: CaptureTime  # the best time that the photo itself states, whether or not it was accepted
    clock_reading: ClockReading | None = None  # to store for the camera's next photo; None keeps the stored one


@dataclass(frozen=True)
class _TimeEvidence:
    """The timestamps available for one file."""

    claims: list[CaptureTime]  # from its metadata and path, best first; never empty
    modified: CaptureTime
    arrived: CaptureTime  # when it reached the station

    @property
    def clock_reading(self) -> ClockReading:
        return ClockReading(self.claims[0].timestamp, self.arrived.timestamp)


def resolve_photo_timing(
    connection: Connection, file: IncomingFile, metadata_times: MetadataTimes, watch_directory: Path, zone: tzinfo
) -> PhotoTiming:
    """Decide when the photo in `file` was taken.

    The photo's own claim is accepted if it arrived promptly or its GPS fix agrees. A late photo is either part of a
    backlog, and keeps its claim, or from a camera whose clock is wrong. In that case it gets an independent claim,
    such as the date in its file name, or else its arrival time.

    Args:
        connection: A connection to the station's database, which is only read.
        file: The photo's file.
        metadata_times: The times in the photo's metadata.
        watch_directory: The directory that contains the cameras' directories.
        zone: The time zone of times that have no offset.
    """
    evidence = _collect_time_evidence(file.path, file.stat_result, metadata_times, watch_directory, zone)
    claim, *other_claims = evidence.claims
    is_prompt = evidence.arrived.timestamp - claim.timestamp < MAX_ARRIVAL_DELAY
    gps_fix_at = metadata_times.gps_fix_at
    if is_prompt or (gps_fix_at and abs(gps_fix_at - claim.timestamp) < MAX_ARRIVAL_DELAY):
        return PhotoTiming(taken=claim, claimed=claim)

    previous_reading = _load_clock_reading(connection, file.camera_id)
    is_from_directory_name = claim.source == "name" and not claim.has_time_of_day and not find_date(file.path.stem)
    reading = camera_clock.assess_reading(evidence.clock_reading, previous_reading, is_from_directory_name)
    if reading is None:  # the previous late photo is unrelated, so this one starts a new run
        other_readings = _read_adjacent_clock_readings(file.path, watch_directory, zone)
        if previous_reading:
            other_readings.append(previous_reading)
        reading = _assess_first_reading(evidence, other_readings, _find_latest_photo(connection, file))

    taken = claim
    if reading.is_clock_wrong:
        independent_claims = (other for other in other_claims if other.timestamp - claim.timestamp > MAX_ARRIVAL_DELAY)
        taken = next(independent_claims, evidence.arrived)
    return PhotoTiming(taken, claim, clock_reading=reading if reading != previous_reading else None)


def _collect_time_evidence(
    path: Path, stat_result: os.stat_result, metadata_times: MetadataTimes, watch_directory: Path, zone: tzinfo
) -> _TimeEvidence:
    now = clock.now()
    modified = get_file_time(stat_result.st_mtime, zone, now)
    dated_path = PurePath(watch_directory.name, path.relative_to(watch_directory))
    claims = list(iter_capture_time_candidates(metadata_times, dated_path, modified, zone, now))
    if not claims:
        claims = [replace(modified, has_time_of_day=False)]
    arrived = modified
    if modified.timestamp - claims[0].timestamp < MAX_ARRIVAL_DELAY:
        # The copy preserved the camera's modification time, so only the inode change time shows the arrival.
        arrived = get_file_time(stat_result.st_ctime, zone, now)
    return _TimeEvidence(claims, modified, arrived)


def _assess_first_reading(
    evidence: _TimeEvidence, other_readings: list[ClockReading], latest_photo: LatestPhoto | None
) -> ClockReading:
    """Mark the clock as wrong if it lags by the same offset in one of `other_readings`, or appears to have reset."""
    reading = evidence.clock_reading
    has_constant_offset = any(camera_clock.has_constant_offset(reading, other) for other in other_readings)
    was_reset = camera_clock.is_first_reading_after_reset(reading, evidence.modified, latest_photo)
    return replace(reading, is_clock_wrong=has_constant_offset or was_reset)


def _read_adjacent_clock_readings(path: Path, watch_directory: Path, zone: tzinfo) -> list[ClockReading]:
    """Return the readings of the photos before and after `path` by name, or none if either cannot be read."""
    readings = []
    try:
        names = sorted(entry.name for entry in path.parent.iterdir() if is_photo_name(entry.name))
        earlier_names = [name for name in names if name < path.name]
        later_names = [name for name in names if name > path.name]
        for name in earlier_names[-1:] + later_names[:1]:
            adjacent_path = path.with_name(name)
            times = read_header(adjacent_path).metadata.times
            evidence = _collect_time_evidence(adjacent_path, adjacent_path.stat(), times, watch_directory, zone)
            readings.append(evidence.clock_reading)
    except OSError, UnreadablePhotoError:
        return []
    return readings


def _find_latest_photo(connection: Connection, file: IncomingFile) -> LatestPhoto | None:
    """Describe the newest stored photo of the camera of `file`, and whether `file` follows it in a numbered series."""
    photo = get_newest_photo(connection, file.camera_id)
    if photo is None:
        return None
    is_same_series = re.sub(r"\d", "0", photo.name) == re.sub(r"\d", "0", file.name)
    return LatestPhoto(photo.taken_at, precedes_by_name=is_same_series and photo.name < file.name)


def _load_clock_reading(connection: Connection, camera_id: str) -> ClockReading | None:
    stored = get_value(connection, CAMERA_CLOCK_KEY_PREFIX + camera_id)
    if not stored:
        return None
    claimed_seconds, arrived_seconds, is_clock_wrong, delivery_count = stored
    return ClockReading(
        claimed_at=datetime.fromtimestamp(claimed_seconds, UTC),
        arrived_at=datetime.fromtimestamp(arrived_seconds, UTC),
        is_clock_wrong=is_clock_wrong,
        delivery_count=delivery_count,
    )


def save_clock_reading(connection: Connection, camera_id: str, reading: ClockReading) -> None:
    """Store `reading` as the one that the next late photo of `camera_id` is compared with."""
    stored = [
        reading.claimed_at.timestamp(),
        reading.arrived_at.timestamp(),
        reading.is_clock_wrong,
        reading.delivery_count,
    ]
    set_value(connection, CAMERA_CLOCK_KEY_PREFIX + camera_id, stored)
