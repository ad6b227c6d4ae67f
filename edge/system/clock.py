"""Access to the system clock and time zone. Other modules call `clock.now()`, so that tests can replace it."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from time import monotonic as monotonic
from zoneinfo import ZoneInfo

# The largest offset between two clocks, such as a camera's and the station's, that does not count as a fault.
MAX_CLOCK_DRIFT = timedelta(minutes=10)
HARDWARE_CLOCK_PATH = Path("/sys/class/rtc/rtc0/since_epoch")

_FIRST_RELEASE_YEAR = 2026
_TIMESYNCD_FLAG_PATH = Path("/run/systemd/timesync/synchronized")
_TIMEX_BUFFER_BYTES = 512  # larger than `struct timex`
_TIME_ERROR = 5  # the state that adjtimex(2) returns for an unsynchronized clock


def now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


def is_synchronized() -> bool:
    """Return whether the clock has been set from the network since boot."""
    if _TIMESYNCD_FLAG_PATH.exists():
        return True
    adjtimex = getattr(ctypes.CDLL(None), "adjtimex", None)
    if adjtimex is None:  # only Linux has it
        return True
    clock_state = adjtimex(ctypes.create_string_buffer(_TIMEX_BUFFER_BYTES))  # a zeroed request only reads
    return 0 <= clock_state < _TIME_ERROR


def is_trusted() -> bool:
    """Return whether the time comes from the network or from a hardware clock that holds a plausible time."""
    if is_synchronized():
        return True
    try:
        hardware_time = datetime.fromtimestamp(int(HARDWARE_CLOCK_PATH.read_text()), UTC)
    except OSError, ValueError:
        return False
    # A hardware clock without a battery restarts in 1970.
    return hardware_time.year >= _FIRST_RELEASE_YEAR and abs(hardware_time - now()) < MAX_CLOCK_DRIFT


def get_system_timezone() -> tzinfo:
    """Return the system's time zone, or its current UTC offset if the zone has no IANA name."""
    import tzlocal  # deferred for start-up time: most stations name their zone in the configuration

    try:
        return tzlocal.get_localzone()
    except LookupError, ValueError:  # TZ holds a POSIX rule such as PHT-8, not a name
        return now().astimezone().tzinfo or UTC


def get_timezone_name(timezone: tzinfo) -> str:
    """Return the IANA name of `timezone`, or its current UTC offset (such as "+0800") if it has no name."""
    iana_name = getattr(timezone, "key", None)
    if iana_name and iana_name != "local":
        return iana_name
    return f"{now().astimezone(timezone):%z}"


def parse_timezone(name: str) -> tzinfo:
    """Return the time zone for a `name` that `get_timezone_name` produced.

    Raises:
        LookupError: `name` is not a known IANA name.
        ValueError: `name` is malformed.
    """
    if name[0] in "+-":
        return datetime.strptime(name, "%z").tzinfo or get_system_timezone()
    return ZoneInfo(name)


class Stopwatch:
    """Accumulates the elapsed time of each processing stage, for `edge bench`."""

    def __init__(self) -> None:
        self.seconds_by_stage: dict[str, float] = defaultdict(float)

    @contextmanager
    def measure_stage(self, stage: str) -> Iterator[None]:
        """Add the duration of the `with` block to the total for `stage`."""
        start_seconds = time.perf_counter()
        try:
            yield
        finally:
            self.seconds_by_stage[stage] += time.perf_counter() - start_seconds
