"""Noticing new files through file system events, and queueing them until they are completely written."""

import heapq
import logging
import os
import threading
from collections import deque
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, override

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from edge.daemon.discovery import read_file_version
from edge.imaging.path_patterns import is_ignored_directory, is_photo_name
from edge.storage.files import FileVersion
from edge.system import clock

_EVENT_TYPES = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]
_BACKLOG_AGE_SECONDS = 3600.0  # a file that was modified longer ago is backlog
log = logging.getLogger(__name__)


class DirectoryWatcher(events.FileSystemEventHandler):
    """Collects the paths of new photos and directories under `directory`, and sets `wake_event` for each.

    Events only reduce latency. They can be lost, so the periodic sweep is what guarantees that a photo is found.
    """

    def __init__(self, directory: Path, wake_event: threading.Event) -> None:
        self._directory = directory
        self._wake_event = wake_event
        self._lock = threading.Lock()
        self._changed_paths: set[Path] = set()
        self._observer: BaseObserver | None = None
        self._device_and_inode: tuple[int, int] | None = None

    @override
    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = Path(os.fsdecode(event.dest_path or event.src_path))
        if self._is_relevant(path, event.is_directory):
            with self._lock:
                self._changed_paths.add(path)
            self._wake_event.set()

    def _is_relevant(self, path: Path, is_directory: bool) -> bool:
        if not path.is_relative_to(self._directory):
            return False
        relative_path = path.relative_to(self._directory)
        directory_names = relative_path.parts if is_directory else relative_path.parts[:-1]
        if any(map(is_ignored_directory, directory_names)):
            return False
        return is_directory or is_photo_name(relative_path.name)

    def pop_changed_paths(self) -> set[Path]:
        """Return the paths collected since the previous call."""
        with self._lock:
            paths = self._changed_paths
            self._changed_paths = set()
        return paths

    def refresh_observer(self) -> bool:
        """Restart the observer if the directory has appeared, vanished or been replaced, as by a mount.

        Returns:
            Whether that has happened since the previous call, in which case the caller should sweep.
        """
        try:
            stat_result = self._directory.stat()
            device_and_inode = (stat_result.st_dev, stat_result.st_ino)
        except OSError:
            device_and_inode = None
        if device_and_inode == self._device_and_inode:
            return False
        self.stop()
        self._device_and_inode = device_and_inode
        if device_and_inode:
            self._start_observer()
        return True

    def _start_observer(self) -> None:
        observer = Observer()
        try:
            observer.schedule(self, str(self._directory), recursive=True, event_filter=_EVENT_TYPES)
            observer.start()
        except OSError as error:
            log.warning("No folder events (%s), so new photos wait for the next sweep.", error.strerror)
        else:
            self._observer = observer

    def stop(self) -> None:
        """Stop receiving events."""
        if self._observer:
            self._observer.stop()
            self._observer = None


class _Priority(IntEnum):
    """Lower values are scanned first. A live file appeared while the daemon ran; the others were there at its start."""

    RECENT_LIVE = 0
    RECENT = 1
    BACKLOG_LIVE = 2
    BACKLOG = 3


class _QueueEntry(NamedTuple):
    """The fields are in sort order."""

    priority: _Priority
    modified_ns: int
    path: Path
    version: FileVersion


class ScanQueue:
    """The files waiting for a scan. Each is released once it has been unchanged for `settle_seconds`.

    Files are released oldest first. With `prioritize_recent`, recent files go ahead of the backlog.
    """

    def __init__(self, settle_seconds: float, prioritize_recent: bool) -> None:
        self.settle_seconds = settle_seconds
        self.prioritize_recent = prioritize_recent
        self._versions: dict[Path, FileVersion] = {}  # an entry with any other version is stale, and is skipped
        self._settling: deque[tuple[float, _QueueEntry]] = deque()  # each with its monotonic release time
        self._ready: list[_QueueEntry] = []  # a heap

    def __len__(self) -> int:
        return len(self._versions)

    def add_file(self, path: Path, version: FileVersion, is_live: bool) -> None:
        """Queue this `version` of `path`. `is_live` is false for the files that existed when the daemon started."""
        if self._versions.get(path) == version:
            return
        self._versions[path] = version
        _, modified_ns = version
        age_seconds = clock.now().timestamp() - modified_ns / 1e9
        entry = _QueueEntry(self._get_priority(age_seconds, is_live), modified_ns, path, version)
        if not is_live and age_seconds > self.settle_seconds:
            heapq.heappush(self._ready, entry)
        else:
            self._settling.append((clock.monotonic() + self.settle_seconds, entry))

    def _get_priority(self, age_seconds: float, is_live: bool) -> _Priority:
        if not self.prioritize_recent:
            return _Priority.BACKLOG
        if age_seconds > _BACKLOG_AGE_SECONDS:
            return _Priority.BACKLOG_LIVE if is_live else _Priority.BACKLOG
        return _Priority.RECENT_LIVE if is_live else _Priority.RECENT

    def pop_file(self) -> tuple[Path, FileVersion] | None:
        """Remove and return the next file to scan, or None if none is ready. A file that has changed settles again."""
        self._release_settled_files()
        while self._ready:
            entry = heapq.heappop(self._ready)
            if self._versions.get(entry.path) != entry.version:
                continue
            del self._versions[entry.path]
            current_version = read_file_version(entry.path)
            if current_version == entry.version:
                return entry.path, entry.version
            if current_version:
                self.add_file(entry.path, current_version, is_live=True)
        return None

    def _release_settled_files(self) -> None:
        while self._settling:
            release_time, entry = self._settling[0]
            if release_time > clock.monotonic():
                return
            self._settling.popleft()
            heapq.heappush(self._ready, entry)
