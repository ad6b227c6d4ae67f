"""Whether a station is still scanning, either with the daemon or with scheduled runs of `edge watch --once`.

The daemon holds a lock file, which limits a station to one daemon, and writes its heartbeat into that file.
Scheduled runs record their times in the database.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from sqlalchemy import Connection

from edge.config.station import Station
from edge.domain.states import STALENESS_LIMIT
from edge.storage.key_values import RUNS_KEY, get_value, set_value
from edge.system import clock
from edge.system.errors import UserError
from edge.system.locks import acquire_lock
from edge.system.process import notify_systemd

HEARTBEAT_TIMEOUT_SECONDS = 600  # a daemon with an older heartbeat is considered hung

_LOCK_FILE_NAME = "daemon.lock"
_LOCK_TIMEOUT_SECONDS = 0.3  # `read_heartbeat` in another process may hold the lock briefly
_HEARTBEAT_BYTES = 1024  # each heartbeat is padded to this size, so that it overwrites the previous one completely
_MAX_ERROR_LENGTH = 80  # characters, which fit in _HEARTBEAT_BYTES even as JSON escapes

_RUN_HISTORY_DURATION = timedelta(days=2)  # long enough to include the gap of a schedule that pauses at night
_RUN_TIMEOUT_FACTOR = 1.5  # times the longest recent gap between runs
_MIN_RUN_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class Heartbeat:
    """The daemon's latest report of its own state."""

    monotonic_seconds: float  # when it was written, by the monotonic clock, which all processes share
    backlog_count: int = 0  # photos that are waiting to be scanned
    error: str = ""  # why the daemon cannot scan, or empty if it can


class HeartbeatWriter:
    """Writes heartbeats into the lock file that `acquire_daemon_lock` holds."""

    def __init__(self, lock_descriptor: int) -> None:
        self._lock_descriptor = lock_descriptor

    def write_heartbeat(self, backlog_count: int, error: str) -> None:
        """Publish `backlog_count` and `error`, and reset systemd's watchdog.

        Only the main loop may call this, so that systemd restarts a daemon whose main loop hangs.
        """
        stored = {"at": clock.monotonic(), "backlog": backlog_count, "trouble": error[:_MAX_ERROR_LENGTH]}
        content = json.dumps(stored).encode().ljust(_HEARTBEAT_BYTES)
        with suppress(OSError):
            os.pwrite(self._lock_descriptor, content, 0)  # overwriting in place works even on a full disk
        notify_systemd("WATCHDOG=1")


@contextmanager
def acquire_daemon_lock(station: Station) -> Iterator[HeartbeatWriter]:
    """Hold the lock that allows only one daemon for `station`, and yield the writer of its heartbeats.

    Raises:
        UserError: Another daemon holds the lock.
    """
    descriptor = _open_lock_file(station)
    try:
        if not acquire_lock(descriptor, timeout_seconds=_LOCK_TIMEOUT_SECONDS):
            raise UserError(
                f"Another `edge watch` is already running on {station.data_directory}. Stop it, or use --data-dir."
            )
        yield HeartbeatWriter(descriptor)
    finally:
        os.close(descriptor)


def _open_lock_file(station: Station) -> int:
    """Return a descriptor to lock: the lock file, or the data directory if that file cannot be created."""
    station.data_directory.mkdir(parents=True, exist_ok=True)
    lock_path = station.data_directory / _LOCK_FILE_NAME
    try:
        return os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        # The disk may have become read-only. The daemon must still start, in order to report that.
        return os.open(lock_path if lock_path.exists() else station.data_directory, os.O_RDONLY)


def read_heartbeat(station: Station) -> Heartbeat | None:
    """Return the last heartbeat of the daemon of `station`, or None if no daemon is running."""
    try:
        with (station.data_directory / _LOCK_FILE_NAME).open("rb") as stream:
            if acquire_lock(stream.fileno(), shared=True, timeout_seconds=0):
                return None
            # `edge status` reads this as it starts, so it is not validated with pydantic, which is slow to import.
            stored = json.load(stream)
    except FileNotFoundError:
        return None
    except ValueError:  # the daemon has only just started, and has not written a heartbeat yet
        return Heartbeat(clock.monotonic())
    return Heartbeat(stored["at"], stored.get("backlog", 0), stored.get("trouble", ""))


def record_run(connection: Connection) -> None:
    """Add the current time to the history of runs of `edge watch --once`."""
    now = clock.now()
    run_times = [run_time for run_time in _list_run_times(connection) if now - _RUN_HISTORY_DURATION < run_time < now]
    if len(run_times) > 1 and now - run_times[-2] < _MIN_RUN_TIMEOUT / 2:
        run_times.pop()  # a gap this short cannot affect the deadline, and dropping it keeps the list short
    run_times.append(now)
    set_value(connection, RUNS_KEY, [run_time.isoformat() for run_time in run_times])


def clear_runs(connection: Connection) -> None:
    """Erase the history of runs when a daemon takes over, so that the daemon's exit is noticed at once."""
    set_value(connection, RUNS_KEY, [])


def _list_run_times(connection: Connection) -> list[datetime]:
    return [datetime.fromisoformat(run_time) for run_time in get_value(connection, RUNS_KEY, [])]


def get_next_run_deadline(connection: Connection) -> datetime | None:
    """Return the time by which `edge watch --once` should have run again, given the gaps between its recent runs.

    Returns None if no run is recorded, or if the last one is in the future because the clock was set back.
    """
    run_times = _list_run_times(connection)
    if not run_times or run_times[-1] > clock.now() + clock.MAX_CLOCK_DRIFT:
        return None
    longest_gap = max((later - earlier for earlier, later in pairwise(run_times)), default=timedelta())
    timeout = max(_RUN_TIMEOUT_FACTOR * longest_gap, _MIN_RUN_TIMEOUT)
    return run_times[-1] + min(timeout, STALENESS_LIMIT)


def is_scanning(connection: Connection, station: Station) -> bool:
    """Return whether `station` has a healthy daemon or, if none is running, scheduled runs that are not overdue."""
    heartbeat = read_heartbeat(station)
    if heartbeat:
        age_seconds = clock.monotonic() - heartbeat.monotonic_seconds
        return age_seconds <= HEARTBEAT_TIMEOUT_SECONDS and not heartbeat.error
    deadline = get_next_run_deadline(connection)
    return deadline is not None and clock.now() < deadline
