"""Periodic maintenance between scans: disk clean-up, health checks and backups, and the clock that times them."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection

from edge.config.station import Station
from edge.daemon import disk_space, health
from edge.storage import backups
from edge.storage.database import Database
from edge.storage.key_values import (
    BACKUP_SIGNATURE_KEY,
    BACKUP_STATION_NAME_KEY,
    BACKUP_TIME_KEY,
    STEADY_CLOCK_KEY,
    get_value,
    set_value,
)
from edge.system import clock
from edge.system.process import release_free_memory

_MAX_UNTRUSTED_DOWNTIME_SECONDS = 14 * 3600.0  # one night
_BACKUP_INTERVAL_SECONDS = 24 * 3600.0
_PRIORITY_BACKUP_INTERVAL_SECONDS = 3600.0  # while there are changes that a rescan would not restore
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SteadyClock:
    """A count of elapsed seconds that continues across restarts and is robust to jumps of the system clock.

    It follows the monotonic clock while the daemon runs. Downtime is measured with the system clock, and counts as
    at most one night unless that clock was synchronized both before and after.
    """

    elapsed_offset_seconds: float  # added to the monotonic clock, gives the elapsed seconds
    epoch_offset_seconds: float  # added to the monotonic clock, gives the latest plausible Unix time

    @classmethod
    def load_state(cls, connection: Connection) -> SteadyClock:
        """Resume from the state that `save_state` stored, or start at 0 if there is none."""
        now_seconds = clock.now().timestamp()
        initial_state = {"seconds": 0.0, "wall": now_seconds, "trusted": now_seconds, "synchronised": False}
        state = get_value(connection, STEADY_CLOCK_KEY, initial_state)
        downtime_seconds = max(now_seconds - state["wall"], 0.0)
        if not (state["synchronised"] and clock.is_synchronized()):
            downtime_seconds = min(downtime_seconds, _MAX_UNTRUSTED_DOWNTIME_SECONDS)
        return cls(
            elapsed_offset_seconds=state["seconds"] + downtime_seconds - clock.monotonic(),
            epoch_offset_seconds=state["trusted"] + downtime_seconds - clock.monotonic(),
        )

    def save_state(self, connection: Connection) -> None:
        """Store the current readings for the next `load_state`."""
        now_seconds = clock.now().timestamp()
        is_synchronized = clock.is_synchronized()
        state = {
            "seconds": self.get_elapsed_seconds(),
            "wall": now_seconds,
            "trusted": now_seconds if is_synchronized else self.get_trusted_now().timestamp(),
            "synchronised": is_synchronized,
        }
        set_value(connection, STEADY_CLOCK_KEY, state)

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since the station first ran."""
        return self.elapsed_offset_seconds + clock.monotonic()

    def get_trusted_now(self) -> datetime:
        """Return the system time, limited to what the elapsed time accounts for. Deletion by age uses this."""
        return min(clock.now(), datetime.fromtimestamp(self.epoch_offset_seconds + clock.monotonic(), UTC))


class Maintenance:
    """Runs the periodic tasks of `station` in short rounds, so that they never delay a scan for long."""

    def __init__(self, station: Station, database: Database, watch_directory: Path) -> None:
        self._station = station
        self._database = database
        self._watch_directory = watch_directory
        with database.read() as connection:
            self._steady_clock = SteadyClock.load_state(connection)

    def run_round(self, conditions: health.Conditions) -> bool:
        """Run each task once. `conditions` are the faults that the daemon itself has detected.

        Returns:
            Whether the clean-up has more to delete, so that the next round should follow at once.
        """
        station = self._station
        release_free_memory()
        disk_space.release_reserve_if_full(station)
        self._report_recovery()
        has_more_crops = disk_space.prune_crops(station, self._database)
        trusted_now = self._steady_clock.get_trusted_now()
        has_more_photos = disk_space.delete_photos(station, self._database, self._watch_directory, trusted_now)
        with self._database.write() as connection:
            self._steady_clock.save_state(connection)
            health.check_health(connection, station, self._steady_clock.get_elapsed_seconds(), conditions)
            is_backup_due = self._is_backup_due(connection)
        disk_space.create_reserve_file(station)
        if is_backup_due:
            self._create_backup()
        return has_more_crops or has_more_photos

    def save_irreplaceable_changes(self) -> None:
        """Back up now if a verdict or a delivery is in no backup yet. The next `--once` run may be a day away."""
        with self._database.read() as connection:
            has_changes = _has_irreplaceable_changes(connection)
        if has_changes:
            self._create_backup()

    def _report_recovery(self) -> None:
        """Raise a notice if any process has replaced a lost or damaged database."""
        recovery = backups.read_unreported_recovery(self._station)
        if not recovery:
            return
        log.error("The database was %s. %s takes its place.", recovery.cause, recovery.backup_name or "An empty one")
        details = {"restored": bool(recovery.backup_name)}
        with self._database.write() as connection:
            health.raise_notice(connection, self._station, health.DATABASE_RECOVERED, details)
        backups.mark_recovery_reported(self._station)

    def _is_backup_due(self, connection: Connection) -> bool:
        station_name = self._station.config.station_name
        # Photo ids derive from the station's name. After a rename, the photos that are rescanned on top of an older
        # backup would get new ids, and the fleet database would count them twice.
        if get_value(connection, BACKUP_STATION_NAME_KEY, station_name) != station_name:
            return True
        if not backups.list_routine_backups(self._station):
            return True
        age_seconds = self._steady_clock.get_elapsed_seconds() - get_value(connection, BACKUP_TIME_KEY, 0.0)
        if _has_irreplaceable_changes(connection):
            return age_seconds > _PRIORITY_BACKUP_INTERVAL_SECONDS
        return age_seconds > _BACKUP_INTERVAL_SECONDS

    def _create_backup(self) -> None:
        required_bytes = self._station.database_path.stat().st_size + disk_space.DATABASE_HEADROOM_BYTES
        if disk_space.get_free_bytes(self._station.data_directory) < required_bytes:
            return  # the low-disk notice tells the user
        with self._database.read() as connection:
            signature = backups.get_backup_signature(connection)
        backups.create_routine_backup(self._station)
        with self._database.write() as connection:
            set_value(connection, BACKUP_TIME_KEY, self._steady_clock.get_elapsed_seconds())
            set_value(connection, BACKUP_SIGNATURE_KEY, signature)
            set_value(connection, BACKUP_STATION_NAME_KEY, self._station.config.station_name)


def _has_irreplaceable_changes(connection: Connection) -> bool:
    """Return whether reviews, inspections or deliveries have changed since the last backup."""
    return bool(backups.get_backup_signature(connection) != get_value(connection, BACKUP_SIGNATURE_KEY))
