"""Managing disk space: the limit on the station's own files, a reserve for the database, and opt-in photo deletion."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

from edge.config.station import Station
from edge.storage import evidence
from edge.storage.database import Database
from edge.storage.files import delete_file_record, get_file_version
from edge.system.files import find_existing_ancestor
from edge.system.text import escape_unprintable, format_count

BYTES_PER_MB = 1_000_000
DATABASE_HEADROOM_BYTES = 100 * BYTES_PER_MB  # crops are deleted to keep this much of the disk free
RESERVED_DISK_BYTES = 8 * BYTES_PER_MB  # the size of the reserve file
_RESERVE_FILE_NAME = "ballast"
_MIN_FREE_BYTES_FOR_CROPS = 20 * BYTES_PER_MB
_MAX_DELETIONS_PER_BATCH = 500  # photos
log = logging.getLogger(__name__)


def get_free_bytes(path: Path) -> int:
    """Return the free space on the disk of `path`, which need not exist yet."""
    return shutil.disk_usage(find_existing_ancestor(path)).free


def get_capacity_bytes(path: Path) -> int:
    """Return the size of the disk of `path`, which need not exist yet."""
    return shutil.disk_usage(find_existing_ancestor(path)).total


def has_space_for_crops(station: Station) -> bool:
    """Return whether the data disk of `station` has enough free space to write evidence crops."""
    return get_free_bytes(station.data_directory) > _MIN_FREE_BYTES_FOR_CROPS


def create_reserve_file(station: Station) -> None:
    """Reserve disk space in the data directory of `station`, if there is enough and none is reserved yet.

    When another program fills the disk, deleting this file lets the station store its results and a notice.
    """
    path = station.data_directory / _RESERVE_FILE_NAME
    if not path.exists() and get_free_bytes(station.data_directory) > 2 * RESERVED_DISK_BYTES:
        with suppress(OSError):
            path.write_bytes(bytes(RESERVED_DISK_BYTES))


def release_reserve_if_full(station: Station) -> None:
    """Delete the reserve file of `station` if its disk is almost completely full.

    Raises:
        OSError: The file cannot be deleted.
    """
    if get_free_bytes(station.data_directory) < RESERVED_DISK_BYTES / 4:
        (station.data_directory / _RESERVE_FILE_NAME).unlink(missing_ok=True)


def measure_unprunable_bytes(station: Station) -> int:
    """Return the size of the files of `station` that are never pruned: the database, its backups and the models."""
    directories = (station.data_directory, station.backups_directory, station.models_directory)
    return sum(path.stat().st_size for directory in directories for path in directory.glob("*") if path.is_file())


def prune_crops(station: Station, database: Database) -> bool:
    """Delete one batch of evidence crops if `station` is near `storage.max_mb` or its disk is nearly full.

    Returns:
        Whether another call would delete more.
    """
    with database.read() as connection:
        used_bytes = measure_unprunable_bytes(station) + evidence.get_evidence_bytes(connection)
    limit_bytes = station.config.storage.max_mb * BYTES_PER_MB
    # The headroom absorbs the growth of the database and the crops that arrive before the next call.
    headroom_bytes = min(DATABASE_HEADROOM_BYTES, limit_bytes / 10)
    over_limit_bytes = used_bytes + headroom_bytes - limit_bytes
    disk_shortfall_bytes = DATABASE_HEADROOM_BYTES - get_free_bytes(station.data_directory)
    excess_bytes = int(max(over_limit_bytes, disk_shortfall_bytes))
    if excess_bytes <= 0:
        return False
    is_syncing = bool(station.config.sync.url)
    with database.write() as connection:
        freed_bytes = evidence.prune_crops(connection, station, excess_bytes, keep_unsent=is_syncing)
        # Crops that have not been synced are deleted only to keep the database writable.
        if not freed_bytes and is_syncing and get_free_bytes(station.data_directory) < DATABASE_HEADROOM_BYTES:
            freed_bytes = evidence.prune_crops(connection, station, excess_bytes, keep_unsent=False)
    return 0 < freed_bytes < excess_bytes


def delete_photos(station: Station, database: Database, watch_directory: Path, trusted_now: datetime) -> bool:
    """Delete one batch of the user's scanned photos from `watch_directory`, if the `[storage]` settings ask for that.

    Ages are measured from `trusted_now`. A file that cannot be deleted is logged and left.

    Returns:
        Whether the batch was full, so that another call may delete more.
    """
    config = station.config.storage
    is_enabled = config.delete_photos_below_free_mb or config.delete_photos_after_days
    if not is_enabled or not watch_directory.is_dir():
        return False
    deleted_paths = []
    candidates = _iter_photos_to_delete(station, database, watch_directory, trusted_now)
    for path in islice(candidates, _MAX_DELETIONS_PER_BATCH):
        try:
            path.unlink()
        except OSError as error:
            log.warning("Cannot delete %s: %s", escape_unprintable(path), error.strerror)
        else:
            deleted_paths.append(path)
    if deleted_paths:
        with database.write() as connection:
            for path in deleted_paths:
                delete_file_record(connection, os.fsencode(path))
        log.info("Deleted %s, as [storage] asks.", format_count(len(deleted_paths), "scanned photo"))
    return len(deleted_paths) == _MAX_DELETIONS_PER_BATCH


def _iter_photos_to_delete(
    station: Station, database: Database, watch_directory: Path, trusted_now: datetime
) -> Iterator[Path]:
    """Yield the unchanged files that are too old or whose disk is short of space, oldest first.

    Free space is checked by directory, because a camera's directory may be a link to another disk. It is checked
    again for each file until there is enough, so the caller must delete each file before it asks for the next.
    """
    config = station.config.storage
    cutoff = trusted_now - timedelta(days=config.delete_photos_after_days)
    min_free_bytes = config.delete_photos_below_free_mb * BYTES_PER_MB
    directories_with_space: set[Path] = set()
    read_only_directories: set[Path] = set()
    for file in evidence.iter_deletable_files(database, watch_directory, keep_unsent=bool(station.config.sync.url)):
        directory = file.path.parent
        if directory not in directories_with_space and get_free_bytes(directory) >= min_free_bytes:
            directories_with_space.add(directory)
        needs_space = directory not in directories_with_space
        is_expired = bool(config.delete_photos_after_days) and file.latest_timestamp < cutoff
        if not (needs_space or is_expired) or directory in read_only_directories:
            continue
        if directory.is_dir() and not os.access(directory, os.W_OK):
            log.warning(
                "Cannot delete photos in %s. Add it to the unit's ReadWritePaths.", escape_unprintable(directory)
            )
            read_only_directories.add(directory)
            continue
        try:
            stat_result = file.path.lstat()
        except OSError:
            continue
        # A new copy of an old photo can have an old modification time, but not an old inode change time.
        is_file_old = stat_result.st_ctime < cutoff.timestamp()
        if (needs_space or is_file_old) and get_file_version(stat_result) == file.version:
            yield file.path
