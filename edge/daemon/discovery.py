"""Listing the photos in the watched directory, assigning them to cameras, and finding those that need a scan."""

import functools
import itertools
import logging
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from edge.config.station import Station
from edge.domain.records import make_id
from edge.imaging.path_patterns import find_camera_name, is_ignored_directory, is_photo_candidate, is_photo_name
from edge.storage.database import Database
from edge.storage.files import FileVersion, get_file_version, get_stored_versions
from edge.system.text import escape_unprintable

_LOOKUP_BATCH_SIZE = 500  # paths in one query
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IncomingFile:
    """A file of the watched directory that is about to be scanned."""

    path: Path
    version: FileVersion  # when it was queued
    name: str  # printable, and relative to the watched directory
    camera_id: str
    stat_result: os.stat_result

    @property
    def encoded_path(self) -> bytes:
        """The path as the database stores it."""
        return os.fsencode(self.path)

    def compute_fallback_digest(self) -> str:
        """Derive a digest from the path and version, for a file whose content is unreadable or is another photo's."""
        return make_id(escape_unprintable(self.path), *map(str, self.version))


def get_camera_id(watch_directory: Path, path: Path) -> str:
    """Return the camera of the photo at `path`: the first subdirectory of `watch_directory` that is not a date.

    A photo with no such subdirectory belongs to a camera named after `watch_directory`. That name gets a suffix if a
    subdirectory has it too.
    """
    camera_name = find_camera_name(path.relative_to(watch_directory).parts[:-1])
    if camera_name:
        return escape_unprintable(camera_name)
    root_name = escape_unprintable(watch_directory.name or "camera")
    is_name_taken = (watch_directory / watch_directory.name).is_dir()
    return f"{root_name} (top)" if is_name_taken else root_name


def read_file_version(path: Path) -> FileVersion | None:
    """Return the size and modification time of `path`, or None unless it is a regular file.

    Symbolic links are excluded because some cameras keep one that points to their latest photo.
    """
    try:
        stat_result = path.lstat()
    except OSError:
        return None
    return get_file_version(stat_result) if stat.S_ISREG(stat_result.st_mode) else None


def iter_photo_files(
    station: Station, directory: Path, errors: list[str] | None = None
) -> Iterator[tuple[str, FileVersion]]:
    """Yield the path and version of each possible photo under `directory`, except the evidence crops of `station`.

    Symbolic links are followed only to the immediate subdirectories, which are the cameras. A message is appended to
    `errors` for each directory that cannot be read. Paths are strings, which makes a sweep of many files cheaper.
    """
    data_directory = str(station.data_directory.resolve())
    evidence_directory = str(station.evidence_directory.resolve())

    def walk_directory(parent: str, follow_links: bool) -> Iterator[tuple[str, FileVersion]]:
        # Some of the station's own files have no suffix, so in the data directory a photo must have one.
        is_in_data_directory = f"{parent}/".startswith(f"{data_directory}/")
        is_candidate = is_photo_name if is_in_data_directory else is_photo_candidate
        try:
            with os.scandir(parent) as entries:
                for entry in entries:
                    try:
                        if entry.is_dir(follow_symlinks=follow_links):
                            if not is_ignored_directory(entry.name) and entry.path != evidence_directory:
                                yield from walk_directory(entry.path, follow_links=False)
                        elif is_candidate(entry.name) and entry.is_file(follow_symlinks=False):
                            yield entry.path, get_file_version(entry.stat())
                        elif entry.is_symlink():
                            _log_skipped_links(parent)
                    except FileNotFoundError:  # deleted since it was listed
                        continue
        except OSError as error:
            if errors is not None:
                errors.append(f"{escape_unprintable(parent)}: {error.strerror}")

    return walk_directory(str(directory), follow_links=True)


@functools.lru_cache(maxsize=1000)  # logs once for each directory, not at every sweep
def _log_skipped_links(directory: str) -> None:
    log.info("%s: skipped its symbolic links. Only a camera's own folder may be one.", escape_unprintable(directory))


def iter_unscanned_files(
    database: Database, files: Iterable[tuple[str, FileVersion]]
) -> Iterator[tuple[Path, FileVersion]]:
    """Yield the `files` whose current version is not recorded in `database`.

    They are looked up in batches, so memory use does not grow with the number of files.
    """
    for batch in itertools.batched(files, _LOOKUP_BATCH_SIZE, strict=False):
        current_versions = {os.fsencode(path): version for path, version in batch}
        with database.read() as connection:
            stored_versions = get_stored_versions(connection, list(current_versions))
        for encoded_path, version in current_versions.items():
            if stored_versions.get(encoded_path) != version:
                yield Path(os.fsdecode(encoded_path)), version


def count_unscanned_photos(station: Station, database: Database, watch_directory: Path) -> int:
    """Count the photos in `watch_directory` that are waiting for a scan. Pass a resolved path."""
    return sum(1 for _ in iter_unscanned_files(database, iter_photo_files(station, watch_directory)))
