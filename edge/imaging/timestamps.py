"""Deciding when a photo was taken, from its metadata, its path and its file's modification time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from pathlib import PurePath
from typing import Literal

from edge.imaging.dates import DateMatch, find_date_in_path
from edge.system import clock

type TimeSource = Literal["exif", "name", "file", "scan"]

# A timestamp is suspected of coming from a reset clock only if it is at least this old.
MIN_CLOCK_RESET_AGE = timedelta(days=300)

_EARLIEST_PLAUSIBLE_TIME = datetime(2005, 1, 1, tzinfo=UTC)
_MAX_DATE_DIRECTORY_DEPTH = 6  # The number of directories above a file that are searched for a date.
_CAPTURE_SCRIPT_STEM_PATTERN = r"capture-\d{7}(-\d{8}T\d{6}Z)?"  # The file names that deploy/capture.sh writes.
# Every time zone is a whole number of quarter hours from UTC, and at most 14 hours.
_ZONE_OFFSET_STEP = timedelta(minutes=15)
_MAX_ZONE_OFFSET_STEPS = 14 * 4
_ZONE_OFFSET_TOLERANCE_STEPS = 0.1


@dataclass(frozen=True)
class MetadataTimes:
    """The timestamps in a photo's metadata. Each is naive unless the file gives its time zone."""

    taken_at: datetime | None = None
    gps_fix_at: datetime | None = None
    saved_at: datetime | None = None  # Written by the camera, or later by an editor.
    is_from_raspberry_pi: bool = False


@dataclass(frozen=True)
class CaptureTime:
    """An estimate of when a photo was taken, and where the estimate came from."""

    timestamp: datetime
    source: TimeSource
    has_time_of_day: bool = True  # False if only the date is known.


def resolve_capture_time(
    metadata_times: MetadataTimes, path: PurePath | None, mtime_seconds: float, zone: tzinfo, now: datetime
) -> CaptureTime:
    """Return the most reliable capture time that is plausible and does not come from a reset clock.

    The camera's own timestamps come first, then the file's modification time, and finally `now`.

    Args:
        metadata_times: The timestamps in the photo's metadata.
        path: The photo's path, which may contain a date, or None if the photo is not a file.
        mtime_seconds: The file's modification time, as Unix time.
        zone: The station's time zone, which applies to timestamps that have none.
        now: The time of the scan.
    """
    file_time = get_file_time(mtime_seconds, zone, now)
    for candidate in iter_capture_time_candidates(metadata_times, path, file_time, zone, now):
        if not is_from_reset_clock(candidate.timestamp, file_time, now):
            return candidate
    if not is_from_reset_clock(file_time.timestamp, file_time, now):
        return file_time
    return CaptureTime(now.astimezone(zone), "scan")


def get_file_time(mtime_seconds: float, zone: tzinfo, now: datetime) -> CaptureTime:
    """Return the Unix time `mtime_seconds` in `zone`, or `now` if it is implausibly old or in the future."""
    if _EARLIEST_PLAUSIBLE_TIME.timestamp() <= mtime_seconds <= (now + clock.MAX_CLOCK_DRIFT).timestamp():
        return CaptureTime(datetime.fromtimestamp(mtime_seconds, zone), "file")
    return CaptureTime(now.astimezone(zone), "scan")


def iter_capture_time_candidates(
    metadata_times: MetadataTimes, path: PurePath | None, file_time: CaptureTime, zone: tzinfo, now: datetime
) -> Iterator[CaptureTime]:
    """Yield the plausible times that the camera recorded in `metadata_times` and `path`, most reliable first.

    `file_time` is the result of `get_file_time`. The other arguments are those of `resolve_capture_time`.
    """
    date_match = find_date_in_path(path.parts[:-1][-_MAX_DATE_DIRECTORY_DEPTH:], path.stem) if path else None
    path_time = _resolve_path_time(date_match, file_time.timestamp, zone, now) if date_match else None
    path_time_of_day = date_match.time_of_day if date_match else None

    taken_at = metadata_times.taken_at
    if taken_at and not taken_at.tzinfo:
        zoned_path_time = path_time if path_time_of_day and path_time_of_day.tzinfo else None
        taken_at = _localize_taken_at(taken_at, metadata_times, path, zoned_path_time, file_time.timestamp, zone)
    saved_at = metadata_times.saved_at
    if saved_at and not saved_at.tzinfo:
        saved_at = saved_at.replace(tzinfo=zone)

    candidates = []
    if taken_at:
        candidates.append(CaptureTime(taken_at, "exif"))
    if metadata_times.gps_fix_at:
        candidates.append(CaptureTime(metadata_times.gps_fix_at, "exif"))
    if path_time:
        # The path outranks the time of saving, unless the path gives only the date of that same day.
        is_saved_at_more_precise = saved_at and not path_time_of_day and saved_at.date() == path_time.date()
        if not is_saved_at_more_precise:
            candidates.append(CaptureTime(path_time, "name", has_time_of_day=path_time_of_day is not None))
    if saved_at:
        candidates.append(CaptureTime(saved_at, "exif"))

    for candidate in candidates:
        if _EARLIEST_PLAUSIBLE_TIME <= candidate.timestamp <= now + clock.MAX_CLOCK_DRIFT:
            yield candidate


def is_from_reset_clock(timestamp: datetime, file_time: CaptureTime, now: datetime) -> bool:
    """Return whether `timestamp` is so soon after a past 1 January that the camera's clock was probably reset.

    A camera that loses power restarts its clock at 1 January of some year. A `file_time` that agrees with
    `timestamp` narrows the test but does not rule out a reset, because a memory card's times come from the same clock.
    """
    if now - timestamp < MIN_CLOCK_RESET_AGE:
        return False
    is_before_last_year = now.year - timestamp.year > 1
    day_of_year = timestamp.timetuple().tm_yday
    if abs(file_time.timestamp - timestamp) < timedelta(days=1):
        return is_before_last_year and day_of_year <= 2
    return day_of_year <= (10 if is_before_last_year else 2)


def _localize_taken_at(
    taken_at: datetime,
    metadata_times: MetadataTimes,
    path: PurePath | None,
    zoned_path_time: datetime | None,
    modified_at: datetime,
    zone: tzinfo,
) -> datetime:
    """Return the naive `taken_at` as an aware time in the station's `zone`.

    The camera is assumed to keep the station's zone, unless `zoned_path_time` or the GPS fix shows another offset,
    or the photo comes from a Raspberry Pi.
    """
    taken_at_as_utc = taken_at.replace(tzinfo=UTC)
    for reference_time in (zoned_path_time, metadata_times.gps_fix_at):
        if reference_time is None:
            continue
        offset_steps = (taken_at_as_utc - reference_time) / _ZONE_OFFSET_STEP
        is_whole_step = abs(offset_steps - round(offset_steps)) < _ZONE_OFFSET_TOLERANCE_STEPS
        if abs(offset_steps) <= _MAX_ZONE_OFFSET_STEPS and is_whole_step:
            return (taken_at_as_utc - round(offset_steps) * _ZONE_OFFSET_STEP).astimezone(zone)

    station_time = taken_at.replace(tzinfo=zone)
    is_from_capture_script = bool(path and re.fullmatch(_CAPTURE_SCRIPT_STEM_PATTERN, path.stem))
    if not is_from_capture_script and not metadata_times.is_from_raspberry_pi:
        return station_time
    # rpicam-still writes the local time of its operating system, whose zone may differ from the station's.
    system_time = taken_at.replace(tzinfo=clock.get_system_timezone())
    for candidate in (station_time, system_time, taken_at_as_utc):
        if abs(candidate - modified_at) < clock.MAX_CLOCK_DRIFT:
            return candidate.astimezone(zone)
    return system_time.astimezone(zone) if is_from_capture_script else station_time


def _resolve_path_time(match: DateMatch, modified_at: datetime, zone: tzinfo, now: datetime) -> datetime | None:
    """Return the latest interpretation of `match` that is not in the future, or None.

    A date without a time takes the time of `modified_at` if that is on the same day, and otherwise noon.
    """
    today = now.astimezone(zone).date()

    def to_timestamp(day: date) -> datetime:
        if match.time_of_day:
            return datetime.combine(day, match.time_of_day, match.time_of_day.tzinfo or zone).astimezone(zone)
        timestamp = modified_at if modified_at.date() == day else datetime.combine(day, time(12), zone)
        return min(timestamp, now) if day == today else timestamp

    timestamps = [to_timestamp(day) for day in match.candidate_dates]
    return max((timestamp for timestamp in timestamps if timestamp <= now + clock.MAX_CLOCK_DRIFT), default=None)
