"""Turning a directory of photos into survey photos, scanning only those that are not in the cache."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from edge.imaging.decoding import UnreadablePhotoError, read_photo_bytes
from edge.imaging.timestamps import resolve_capture_time
from edge.inference.scanner import Scanner
from edge.survey.findings import Finding, prune_findings, read_finding, write_finding
from edge.system import clock
from edge.system.files import write_atomically
from edge.system.stored_json import InvalidDataError, read_json

# Takes the paths that need scanning and their count, and yields the paths while it displays progress.
type ProgressCallback = Callable[[Iterable[Path], int], Iterable[Path]]

_INDEX_FILE_NAME = "index.json"


@dataclass(frozen=True, slots=True)
class SurveyPhoto:
    """One photo of a survey, with its scan result and capture time."""

    path: PurePosixPath  # relative to the survey's directory
    digest: str  # the SHA-256 of the file; empty if it could not be read
    finding: Finding
    taken_at: datetime
    time_source: str  # where `taken_at` came from, such as "exif", "name" or "file"

    @property
    def has_failed(self) -> bool:
        """Whether the file could not be read or decoded."""
        return self.finding.status == "failed"


@dataclass(frozen=True)
class _FileState:
    """A photo file as it was when the survey started."""

    mtime_ns: int
    signature: str  # its modification time, size and relative path, so that it changes when the file does


@dataclass(frozen=True)
class _CacheIndex:
    """The stored index of a cache directory, which avoids hashing unchanged files again."""

    scanner_version: str = field(metadata={"alias": "maker"})  # the versions of the model and of Blastwatch
    digests_by_signature: dict[str, str] = field(metadata={"alias": "digests"})


def create_survey_photo(
    path: PurePosixPath, digest: str, finding: Finding, mtime_seconds: float, time_zone: tzinfo, base_directory: Path
) -> SurveyPhoto:
    """Return a survey photo, dated by the metadata in `finding`, by `base_directory / path` or by `mtime_seconds`."""
    capture_time = resolve_capture_time(finding.times, base_directory / path, mtime_seconds, time_zone, clock.now())
    return SurveyPhoto(path, digest, finding, capture_time.timestamp, capture_time.source)


def scan_survey_directory(
    directory: Path,
    photo_paths: Sequence[Path],
    cache_directory: Path,
    scanner: Scanner,
    time_zone: tzinfo,
    report_progress: ProgressCallback,
) -> list[SurveyPhoto]:
    """Return a survey photo for each of `photo_paths`, which are under `directory`.

    A photo that is in `cache_directory` is not scanned again, even if it was moved, renamed or copied. Afterwards the
    cache holds only these photos. An unreadable photo gets a finding with the status "failed".

    Raises:
        OSError: A file has disappeared, or the cache cannot be written.
    """
    scanner_version = f"{scanner.model.version} {version('blastwatch')}"
    indexed_digests = _load_or_reset_index(cache_directory, scanner_version)
    states = {path: _read_file_state(directory, path) for path in photo_paths}
    digests: dict[Path, str] = {}
    findings: dict[Path, Finding] = {}
    for path, state in states.items():
        if state.signature in indexed_digests:
            digests[path] = indexed_digests[state.signature]
            cached_finding = read_finding(cache_directory, digests[path])
            if cached_finding:
                findings[path] = cached_finding
    new_paths = [path for path in states if path not in findings]

    def iter_uncached_paths() -> Iterator[Path]:
        """Hash each new file into `digests`, and yield the first file with each uncached digest."""
        submitted_digests = set()
        for path in report_progress(new_paths, len(new_paths)):
            try:
                digest = hashlib.sha256(read_photo_bytes(path)).hexdigest()
            except UnreadablePhotoError as error:
                findings[path] = Finding("failed", str(error))
                continue
            digests[path] = digest
            if digest not in submitted_digests and not read_finding(cache_directory, digest):
                submitted_digests.add(digest)
                yield path

    # Failures are not cached: the memory card may have been removed, so the next run tries again.
    failures_by_digest: dict[str, Finding] = {}
    try:
        for path, scan in scanner.scan_files(iter_uncached_paths()):
            if scan.status == "failed":
                failures_by_digest[digests[path]] = Finding("failed", scan.reason)
            else:
                write_finding(cache_directory, digests[path], scan)
    finally:
        digests_by_signature = {states[path].signature: digest for path, digest in digests.items()}
        _write_index(cache_directory, _CacheIndex(scanner_version, digests_by_signature))
    prune_findings(cache_directory, retained_digests=set(digests.values()))

    base_directory = directory.resolve()
    photos = []
    for path, state in states.items():
        digest = digests.get(path, "")
        finding = findings.get(path) or failures_by_digest.get(digest) or read_finding(cache_directory, digest)
        assert finding
        relative_path = PurePosixPath(path.relative_to(directory))
        photos.append(
            create_survey_photo(relative_path, digest, finding, state.mtime_ns / 1e9, time_zone, base_directory)
        )
    return photos


def _read_file_state(directory: Path, path: Path) -> _FileState:
    stat_result = path.stat() if path.exists() else path.lstat()  # the path may be a broken symbolic link
    signature = f"{stat_result.st_mtime_ns} {stat_result.st_size} {path.relative_to(directory)}"
    return _FileState(stat_result.st_mtime_ns, signature)


def _load_or_reset_index(cache_directory: Path, scanner_version: str) -> dict[str, str]:
    """Return the digests by file signature. Empty the cache if its index is invalid or has another version."""
    try:
        index = read_json(cache_directory / _INDEX_FILE_NAME, _CacheIndex)
    except FileNotFoundError, InvalidDataError:
        index = None
    if index and index.scanner_version == scanner_version:
        return index.digests_by_signature
    prune_findings(cache_directory, retained_digests=())
    _write_index(cache_directory, _CacheIndex(scanner_version, {}))
    return {}


def _write_index(cache_directory: Path, index: _CacheIndex) -> None:
    document = {"maker": index.scanner_version, "digests": index.digests_by_signature}
    write_atomically(cache_directory / _INDEX_FILE_NAME, json.dumps(document).encode())
