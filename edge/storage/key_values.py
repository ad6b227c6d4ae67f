"""Small JSON values that a station keeps between runs, and the keys under which they are stored."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from edge.storage.database import upsert_rows
from edge.storage.schema import key_values

# These strings are stored, so they must not change.
STATION_KEY = "station"  # a SavedStation
HEALTH_KEY = "health"  # each camera's recent activity, and the open notices
DESTINATIONS_KEY = "destinations"  # the keys of the registered alert destinations
STEADY_CLOCK_KEY = "steady"  # elapsed time that does not jump with the system clock
BACKUP_TIME_KEY = "backed_up"  # the steady clock's seconds at the last routine backup
BACKUP_SIGNATURE_KEY = "in_backup"  # `backups.get_backup_signature` at that backup
BACKUP_STATION_NAME_KEY = "backed_up_as"  # the station's name at that backup
RUNS_KEY = "runs"  # the times of recent runs of `edge watch --once`
SYNC_KEY = "sync"  # a `forwarding.SyncProgress`
CAMERA_CLOCK_KEY_PREFIX = "clock/"  # followed by a camera id: the state of that camera's clock
FAILURE_COUNT_KEY_PREFIX = "failures/"  # followed by a destination key: its count of failed deliveries


@dataclass(frozen=True)
class SavedStation:
    """The settings that the daemon last ran with, for commands that cannot read the configuration."""

    name: str | None
    timezone: str | None
    watched_directory: str | None


def get_value(connection: Connection, key: str, default: Any = None) -> Any:
    """Return the value stored under `key`, or `default` if it is missing or null."""
    value = connection.scalar(select(key_values.c.value).where(key_values.c.name == key))
    return default if value is None else value


def set_value(connection: Connection, key: str, value: Any) -> None:
    """Store `value`, which must be serializable as JSON, under `key`."""
    upsert_rows(connection, key_values, [{"name": key, "value": value}])


def get_saved_station(connection: Connection) -> SavedStation:
    """Return the settings that `save_station` stored. Every field is None if the daemon has never run."""
    # Most commands read this as they start, so it is not validated with pydantic, which is slow to import.
    stored = get_value(connection, STATION_KEY, {})
    return SavedStation(
        name=stored.get("name"), timezone=stored.get("timezone"), watched_directory=stored.get("folder")
    )


def save_station(connection: Connection, saved_station: SavedStation) -> None:
    """Store `saved_station` as the settings that the daemon is running with."""
    stored = {
        "name": saved_station.name,
        "timezone": saved_station.timezone,
        "folder": saved_station.watched_directory,
    }
    set_value(connection, STATION_KEY, stored)
