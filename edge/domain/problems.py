"""Faults of a station that need the operator's attention."""

from dataclasses import dataclass
from enum import StrEnum


class ProblemCode(StrEnum):
    """The kind of a problem. Code branches on this, because a problem's text depends on the language."""

    SCANNER_STOPPED = "scanner_stopped"  # neither the daemon nor a scheduled `edge watch --once` is scanning
    SCANNER_BLOCKED = "scanner_blocked"  # the daemon runs, but cannot read photos or store results
    NO_CAMERAS = "no_cameras"  # no photo has ever arrived
    NOTICE = "notice"  # a health notice is open and unacknowledged
    CAMERA_INACTIVE = "camera_inactive"  # a fixed camera sends no usable photos
    DELIVERY_FAILED = "delivery_failed"  # alerts are waiting for a destination that has failed
    STATION_SILENT = "station_silent"  # a station of a fleet has stopped syncing
    STATION_REPORTED = "station_reported"  # the fleet database lists it for a station, as text only


@dataclass(frozen=True)
class Problem:
    """One line of the problem list of `edge status` and the home page."""

    code: ProblemCode
    text: str  # in the reader's language
    camera: str | None = None  # the id of the camera that it concerns, if any


def format_duplicate_name_problem(device_count: int) -> str:
    """Return the untranslated warning that `device_count` devices sync under one station name."""
    return f"{device_count} devices use this name. Give each its own `station`."
