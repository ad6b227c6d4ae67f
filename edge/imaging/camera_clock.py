"""Distinguishing a camera whose clock is behind from a backlog of old photos.

A backlog arrives all at once. A camera whose clock is behind sends photos at the rate at which it takes them, so the
offset between the claimed time and the arrival time stays constant from one photo to the next.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from edge.imaging.timestamps import MIN_CLOCK_RESET_AGE, CaptureTime, is_from_reset_clock
from edge.system import clock

MAX_ARRIVAL_DELAY = timedelta(hours=25)  # A photo may normally take this long to arrive, as with a daily upload.

_MAX_READING_INTERVAL = timedelta(days=14)  # Claimed times further apart may come from different clock settings.
_MIN_READING_INTERVAL = timedelta(minutes=2)  # Claimed times closer together count as the same time.
_MIN_DELIVERY_INTERVAL = timedelta(hours=1)
_MAX_PLAUSIBLE_DELIVERY_COUNT = 2  # Separate deliveries into one date's directory.
_MAX_PLAUSIBLE_FILE_DELAY = timedelta(days=3 * 365)  # From a photo's claimed time to its file's time.


@dataclass(frozen=True)
class ClockReading:
    """The claimed time and the arrival time of a photo that arrived late according to its camera's clock.

    Attributes:
        is_clock_wrong: Whether `claimed_at` is considered wrong.
        delivery_count: How many times, more than an hour apart, photos with this `claimed_at` have arrived.
    """

    claimed_at: datetime
    arrived_at: datetime
    is_clock_wrong: bool = False
    delivery_count: int = 1


@dataclass(frozen=True)
class LatestPhoto:
    """The camera's most recent stored photo, in relation to a new one."""

    taken_at: datetime
    precedes_by_name: bool  # As IMG_0041 precedes IMG_0042 in the same directory.


def has_constant_offset(first: ClockReading, second: ClockReading) -> bool:
    """Return whether `first` and `second` arrived as far apart as their claimed times are."""
    claimed_interval = first.claimed_at - second.claimed_at
    arrival_interval = first.arrived_at - second.arrived_at
    tolerance = min(abs(claimed_interval) / 4, clock.MAX_CLOCK_DRIFT)
    return abs(claimed_interval) >= _MIN_READING_INTERVAL and abs(arrival_interval - claimed_interval) <= tolerance


def assess_reading(
    reading: ClockReading, previous: ClockReading | None, is_from_directory_name: bool
) -> ClockReading | None:
    """Decide from the camera's `previous` late photo whether the clock behind `reading` is wrong.

    Args:
        reading: The reading of the new photo.
        previous: The reading that was stored for the camera, if any.
        is_from_directory_name: Whether the claimed time is a date in a directory's name. Such a date is wrong if
            photos keep arriving in that directory.

    Returns:
        The reading to store, with `is_clock_wrong` set, or None if `previous` is missing or unrelated.
    """
    if previous is None:
        return None
    claimed_interval = abs(reading.claimed_at - previous.claimed_at)
    if claimed_interval > _MAX_READING_INTERVAL:
        return None
    if claimed_interval < _MIN_READING_INTERVAL:
        if is_from_directory_name and reading.arrived_at - previous.arrived_at > _MIN_DELIVERY_INTERVAL:
            delivery_count = previous.delivery_count + 1
            is_clock_wrong = delivery_count > _MAX_PLAUSIBLE_DELIVERY_COUNT
            return replace(reading, is_clock_wrong=is_clock_wrong, delivery_count=delivery_count)
        return previous
    is_still_wrong = previous.is_clock_wrong and reading.arrived_at - reading.claimed_at > MIN_CLOCK_RESET_AGE
    return replace(reading, is_clock_wrong=has_constant_offset(reading, previous) or is_still_wrong)


def is_first_reading_after_reset(
    reading: ClockReading, file_time: CaptureTime, latest_photo: LatestPhoto | None
) -> bool:
    """Return whether `reading`, which has no related previous reading, shows that the camera's clock was reset.

    The evidence is either the claimed date alone, or a jump back in time from `latest_photo`. `file_time` is the
    modification time of the new photo's file.
    """
    claimed_at = reading.claimed_at
    is_before_last_year = reading.arrived_at.year - claimed_at.year > 1
    if is_before_last_year and is_from_reset_clock(claimed_at, file_time, reading.arrived_at):
        return True
    if latest_photo is None or latest_photo.taken_at - claimed_at < MIN_CLOCK_RESET_AGE:
        return False
    file_delay = file_time.timestamp - claimed_at
    max_january_day = 31 if is_before_last_year else 2
    if claimed_at.month == 1 and claimed_at.day <= max_january_day:
        return abs(file_delay) > MAX_ARRIVAL_DELAY or latest_photo.precedes_by_name
    return latest_photo.precedes_by_name and file_delay > _MAX_PLAUSIBLE_FILE_DELAY
