"""Checking and backing up a station's database file, and restoring a backup when the file is corrupt or lost."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection, func, select

from edge.config.station import Station
from edge.storage.database import connect_sqlite, is_corruption_error
from edge.storage.schema import alerts, deliveries, inspections, reviews
from edge.system import clock
from edge.system.files import move_durably, write_atomically
from edge.system.locks import hold_lock
from edge.system.stored_json import read_json

_ROUTINE_BACKUP_COUNT = 2
_BACKUP_NUMBER_DIGITS = 6
_RECOVERY_FILE_NAME = "rescued"  # in the data directory, from a recovery until the user has been notified of it

type RecoveryCause = Literal["damaged", "missing"]


@dataclass(frozen=True)
class Recovery:
    """The outcome of replacing a corrupt or missing database."""

    cause: RecoveryCause
    # The restored backup's file name. None if there was no intact backup, so that the database starts empty.
    backup_name: str | None = field(metadata={"alias": "backup"})


def find_corruption(path: Path) -> str | None:
    """Read the whole SQLite file at `path`, and describe the first corruption, or return None if it is intact.

    Raises:
        sqlite3.DatabaseError: The file cannot be read for another reason, such as a lock or an I/O error.
    """
    try:
        with closing(connect_sqlite(path)) as connection:
            (check_result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        return str(error)
    return None if check_result == "ok" else " ".join(check_result.split())


def has_schema(path: Path) -> bool:
    """Return whether the SQLite file at `path` exists and has had a migration applied."""
    return _has_rows(path, "alembic_version")


def _has_rows(path: Path, table_name: str) -> bool:
    """Return whether the SQLite file at `path` has a row in `table_name`. A missing or empty file has none."""
    if not path.exists():
        return False
    with closing(connect_sqlite(path)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table_name]).fetchone():
            return False
        return bool(connection.execute(f"SELECT 1 FROM {table_name} LIMIT 1").fetchone())


def write_snapshot(station: Station, target_path: Path) -> None:
    """Copy the database of `station`, which may be in use, to `target_path`.

    Raises:
        sqlite3.DatabaseError: The copy is corrupt or cannot be written. `target_path` is then unchanged, so a
            corrupt database never replaces an intact backup.
    """
    partial_path = target_path.with_name(".partial")
    partial_path.unlink(missing_ok=True)
    try:
        with closing(connect_sqlite(station.database_path)) as source, closing(sqlite3.connect(partial_path)) as copy:
            source.backup(copy)
        corruption = find_corruption(partial_path)
        if corruption:
            error = sqlite3.DatabaseError(corruption)
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error
        move_durably(partial_path, target_path)
    finally:
        partial_path.unlink(missing_ok=True)


def create_backup(station: Station, file_name: str) -> Path:
    """Write a snapshot named `file_name` into the backups directory of `station`, and return its path.

    Raises:
        sqlite3.DatabaseError: The database is corrupt, or the snapshot cannot be written.
    """
    station.backups_directory.mkdir(exist_ok=True)
    backup_path = station.backups_directory / file_name
    write_snapshot(station, backup_path)
    return backup_path


def get_backup_signature(connection: Connection) -> list[int]:
    """Return counters that change with the data that a rescan cannot recreate: the user's input and deliveries.

    The list is stored with each backup and compared with the current one, so its order must not change.
    """
    aggregates = (
        func.max(reviews.c.id),
        func.count().filter(reviews.c.is_undone),
        func.count(inspections.c.id),
        func.max(alerts.c.decision_revision),
        func.count(deliveries.c.delivered_at),
    )
    return [connection.scalar(select(aggregate)) or 0 for aggregate in aggregates]


def list_routine_backups(station: Station) -> list[Path]:
    """Return the routine backups of `station`, oldest first. They are numbered, not dated, as the clock may jump."""
    return sorted(station.backups_directory.glob("[0-9]" * _BACKUP_NUMBER_DIGITS + ".db"))


def create_routine_backup(station: Station) -> None:
    """Write the next numbered backup of `station`, and delete all but the newest two.

    An expired backup that has scans which the new one lacks is renamed to `kept-NUMBER.db`, not deleted.

    Raises:
        sqlite3.DatabaseError: The database is corrupt, or the backup cannot be written. No backup is deleted.
    """
    old_backup_paths = list_routine_backups(station)
    last_number = int(old_backup_paths[-1].stem) if old_backup_paths else 0
    new_backup_path = create_backup(station, f"{last_number + 1:0{_BACKUP_NUMBER_DIGITS}}.db")
    expired_paths = [*old_backup_paths, new_backup_path][:-_ROUTINE_BACKUP_COUNT]
    for path in expired_paths:
        if _has_extra_scans(path, new_backup_path):
            path.rename(path.with_stem(f"kept-{path.stem}"))
        else:
            path.unlink()


def _has_extra_scans(old_backup_path: Path, new_backup_path: Path) -> bool:
    """Return whether the old backup has scans that the new one lacks, as after the database was started empty."""
    query = "SELECT 1 FROM main.photos WHERE status = 'ok' AND scanned_at NOT IN (SELECT scanned_at FROM new.photos)"
    try:
        if not _has_rows(old_backup_path, "photos"):
            return False
        with closing(connect_sqlite(old_backup_path)) as connection:
            connection.execute("ATTACH ? AS new", [str(new_backup_path)])
            return bool(connection.execute(query).fetchone())
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        return False  # the caller would mistake a corrupt backup's error for corruption of the live database


@contextmanager
def lock_data_directory(station: Station) -> Iterator[None]:
    """Create the data directory of `station` if necessary, and hold an exclusive lock on it.

    The daemon and the web server start at the same time, and only one of them may create or replace the database.
    """
    station.data_directory.mkdir(parents=True, exist_ok=True)
    with hold_lock(station.data_directory):
        yield


def is_database_lost(station: Station) -> bool:
    """Return whether `station` has backups or evidence crops, but its database is missing or has no schema."""
    had_results = any(station.backups_directory.glob("*.db")) or any(station.evidence_directory.glob("*/*.jpg"))
    return had_results and not has_schema(station.database_path)


def restore_database(station: Station, cause: RecoveryCause) -> Recovery:
    """Move the database of `station` aside, and replace it with the best backup if there is one.

    The caller must hold `lock_data_directory`. A power cut at any step leaves a state that the next start recovers
    from. `cause` is recorded for `read_unreported_recovery`, unless an earlier recovery is still unreported.
    """
    backup_path = _find_best_backup(station)
    recovery = Recovery(cause, backup_path.name if backup_path else None)
    staging_path = station.data_directory / ".restoring"
    try:
        if backup_path:
            shutil.copyfile(backup_path, staging_path)
        if not read_unreported_recovery(station):
            content = json.dumps({"cause": recovery.cause, "backup": recovery.backup_name})
            write_atomically(station.data_directory / _RECOVERY_FILE_NAME, content.encode())
        _quarantine_database(station)
        if backup_path:
            move_durably(staging_path, station.database_path)
    finally:
        staging_path.unlink(missing_ok=True)
    return recovery


def _find_best_backup(station: Station) -> Path | None:
    """Return the newest intact backup, preferring routine backups to others.

    A backup without photos is the last choice, since it may be of a database that was started empty.
    """
    routine_paths = list_routine_backups(station)
    other_paths = set(station.backups_directory.glob("*.db")) - set(routine_paths)
    candidate_paths = sorted(other_paths, key=lambda path: path.stat().st_mtime) + routine_paths
    empty_backup_path = None
    for path in reversed(candidate_paths):
        if find_corruption(path) or not has_schema(path):
            continue
        if _has_rows(path, "photos"):
            return path
        empty_backup_path = empty_backup_path or path
    return empty_backup_path


def _quarantine_database(station: Station) -> None:
    """Rename the database file and its journal to `damaged-TIMESTAMP.db`. An empty file is deleted instead."""
    quarantine_path = station.data_directory / f"damaged-{clock.now():%Y%m%d-%H%M%S-%f}.db"
    # The journal must go too, or SQLite would replay it into the restored file.
    for suffix in ("-journal", ""):
        path = Path(f"{station.database_path}{suffix}")
        with suppress(FileNotFoundError):
            if path.stat().st_size:
                path.rename(f"{quarantine_path}{suffix}")
            else:
                path.unlink()


def read_unreported_recovery(station: Station) -> Recovery | None:
    """Return the recovery, by any process, of which the user of `station` has not been notified, or None."""
    try:
        return read_json(station.data_directory / _RECOVERY_FILE_NAME, Recovery)
    except FileNotFoundError, ValueError:
        return None


def mark_recovery_reported(station: Station) -> None:
    """Record that the user of `station` has been notified of the last recovery."""
    (station.data_directory / _RECOVERY_FILE_NAME).unlink(missing_ok=True)
