"""Requests from the web page to the privileged services that control the Pi's camera and the system clock.

The page only writes a request file, which a systemd path unit watches. The installer creates a request's directory
when it installs the service, so the directory shows whether the service is available.
"""

import time
from datetime import datetime, timedelta
from pathlib import Path

from edge.config.station import Station
from edge.system import clock
from edge.system.files import write_atomically

PI_CAMERA_NAME = "pi"
SET_CLOCK_TIMEOUT_SECONDS = 5.0

_CLOCK_TOLERANCE = timedelta(seconds=30)
_POLL_INTERVAL_SECONDS = 0.1


def get_request_path(station: Station, subject: str) -> Path:
    """Return the request file of `station` for `subject`, such as "photo" or "clock"."""
    return station.data_directory / "requests" / subject / "request"


def has_pi_camera(station: Station) -> bool:
    """Return whether the capture service is installed for `station`."""
    return get_request_path(station, "photo").parent.is_dir()


def request_photo(station: Station) -> None:
    """Ask the capture service of `station` for a photo, and return without waiting.

    The photo reaches the directory of `PI_CAMERA_NAME` some seconds later, even if it is dark.

    Raises:
        OSError: The request file cannot be created.
    """
    get_request_path(station, "photo").touch()


def can_set_clock(station: Station) -> bool:
    """Return whether the clock service is installed for `station` and the network has not set the clock."""
    return get_request_path(station, "clock").parent.is_dir() and not clock.is_synchronized()


def set_clock(station: Station, timestamp: datetime) -> bool:
    """Ask the clock service of `station` to set the clock to `timestamp`, and return whether the clock then agrees.

    This waits for up to `SET_CLOCK_TIMEOUT_SECONDS`. The service does not change a clock that the network has set.

    Raises:
        OSError: The request file cannot be written.
    """
    request_path = get_request_path(station, "clock")
    if not request_path.parent.is_dir():
        return False
    deadline = clock.monotonic() + SET_CLOCK_TIMEOUT_SECONDS
    write_atomically(request_path, f"{timestamp.timestamp():.0f}\n".encode())
    while clock.monotonic() < deadline:
        is_request_consumed = not request_path.exists()
        if is_request_consumed and _is_clock_near(timestamp):
            break
        time.sleep(_POLL_INTERVAL_SECONDS)
    request_path.unlink(missing_ok=True)  # if served later, it would set a time that has passed
    return _is_clock_near(timestamp)


def _is_clock_near(timestamp: datetime) -> bool:
    return abs(clock.now() - timestamp) <= _CLOCK_TOLERANCE
