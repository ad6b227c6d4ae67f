"""Scanning one file and storing its photo, lesions and alerts in one transaction."""

import logging
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from edge.alerting.cameras import discard_photo
from edge.alerting.intake import extract_lesions, record_photo
from edge.config.station import Station
from edge.daemon import camera_moves, deduplication
from edge.daemon.capture_times import PhotoTiming, resolve_photo_timing, save_clock_reading
from edge.daemon.deduplication import Duplicate, FingerprintCache
from edge.daemon.discovery import IncomingFile, get_camera_id, read_file_version
from edge.daemon.disk_space import has_space_for_crops
from edge.daemon.tamper_detection import has_view_changed
from edge.domain.messages import format_full_text
from edge.domain.records import Photo, StoredLesion, make_id
from edge.imaging import reasons
from edge.imaging.appearance import LesionObservation
from edge.imaging.decoding import UnreadablePhotoError, compute_content_digest, read_photo_bytes
from edge.imaging.fingerprints import compute_fingerprint
from edge.imaging.path_patterns import get_skip_reason, is_missing_suffix
from edge.imaging.rendering import encode_jpeg
from edge.inference.scanner import Scan, Scanner
from edge.storage.cameras import get_local_camera
from edge.storage.database import Database
from edge.storage.evidence import write_crops
from edge.storage.files import SKIPPED_PHOTO_ID, UNREAD_VERSION, FileVersion, record_file
from edge.storage.photos import find_photo_id_by_digest, get_photos
from edge.storage.stations import load_local_station
from edge.system import clock
from edge.system.text import escape_unprintable, format_count

_COPY_RECHECK_SECONDS = 600.0  # how often to check whether a copied photo has left its first camera's directory
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _PendingPhoto:
    """A photo that has not been stored yet."""

    file: IncomingFile
    photo: Photo
    timing: PhotoTiming
    scan: Scan


class Ingester:
    """Turns the files of `watch_directory` into rows of `database`, storing each distinct photo exactly once."""

    def __init__(self, station: Station, database: Database, scanner: Scanner, watch_directory: Path) -> None:
        self._station = station
        self._database = database
        self._scanner = scanner
        self._watch_directory = watch_directory
        self._next_move_check = 0.0  # monotonic seconds
        self._checked_camera_ids: set[str] = set()
        with database.read() as connection:
            self._fingerprint_cache = FingerprintCache(connection)

    def ingest_file(self, path: Path, version: FileVersion, failure_reason: str | None = None) -> bool:
        """Scan the file at `path` and store the result.

        Nothing is stored if the file has vanished or is no longer at `version`. With `failure_reason`, the file is
        stored as failed without being read. Database errors propagate.

        Returns:
            Whether the photo raised an alert.
        """
        try:
            name = escape_unprintable(path.relative_to(self._watch_directory))
            file = IncomingFile(path, version, name, get_camera_id(self._watch_directory, path), path.lstat())
        except OSError:
            return False
        if failure_reason:
            self._record_failure(file, failure_reason)
            return False
        skip_reason = get_skip_reason(self._watch_directory, path)
        if skip_reason:
            self._record_skip(file, skip_reason)
            return False
        if file.camera_id not in self._checked_camera_ids:
            self._detect_camera_rename(file.camera_id)
        return self._scan_file(file)

    def _scan_file(self, file: IncomingFile) -> bool:
        """Read, decode and deduplicate `file`, cheapest test first. Return whether it raised an alert."""
        measure_stage = self._scanner.stopwatch.measure_stage
        content = None
        try:
            with measure_stage("read and hash"):
                content = read_photo_bytes(file.path)
                digest = compute_content_digest(content)
        except UnreadablePhotoError as error:
            is_io_error = content is None and error.__cause__ is not None
            self._record_failure(file, str(error), should_retry=is_io_error)
            return False
        if read_file_version(file.path) != file.version:
            return False  # it is still being written, and the caller queues it again

        with self._database.read() as connection:
            known_photo_id = find_photo_id_by_digest(connection, digest)
        if known_photo_id:
            return self._handle_known_content(file, known_photo_id)

        scan = self._scanner.prepare_photo(content)
        if scan.status == "failed":
            self._record_failure(file, scan.reason or "")
            return False
        with measure_stage("recognise"), self._database.read() as connection:
            pending = self._create_pending_photo(connection, file, digest, scan)
            duplicate = deduplication.find_duplicate(connection, self._fingerprint_cache, file, pending.photo, content)
        del content  # lowers the peak memory of the analysis
        return self._handle_new_content(pending, duplicate)

    def _handle_known_content(self, file: IncomingFile, photo_id: str) -> bool:
        """Record `file`, whose bytes are those of the stored `photo_id`. Return whether that raised an alert."""
        with self._database.read() as connection:
            (stored_photo,) = get_photos(connection, [photo_id])
            is_frozen_frame = deduplication.is_resent_frame(connection, stored_photo, file)
        if is_frozen_frame:
            return self._store_undecoded(file, Scan("unusable", reasons.FROZEN_FRAME), stored_photo.fingerprint)
        self._record_copy(file, stored_photo)
        return False

    def _handle_new_content(self, pending: _PendingPhoto, duplicate: Duplicate | None) -> bool:
        """Store `pending` unless it is a copy that adds nothing. Return whether it raised an alert."""
        if duplicate is None or duplicate.is_frozen_frame:
            return self._store_photo(self._analyze_photo(pending, frozen_frame=duplicate))
        if deduplication.should_analyze_copy(pending.photo, duplicate):
            pending = self._analyze_photo(pending)
            lesion_count = len(pending.scan.detection.lesions)
            if deduplication.should_replace_photo(pending.photo, lesion_count, duplicate.stored_photo):
                return self._store_photo(pending, replaced_photo=duplicate.stored_photo)
        self._record_copy(pending.file, duplicate.stored_photo)
        return False

    def _create_pending_photo(
        self, connection: Connection, file: IncomingFile, digest: str, scan: Scan
    ) -> _PendingPhoto:
        """Date `file` and fill in the fields of its record that are known before detection."""
        config = self._station.config
        timing = resolve_photo_timing(connection, file, scan.metadata.times, self._watch_directory, config.tzinfo)
        width, height = scan.size or (None, None)
        photo = Photo(
            id=make_id(config.station_name, digest),
            camera=file.camera_id,
            name=file.name,
            digest=digest,
            status=scan.status,
            reason=scan.reason and escape_unprintable(scan.reason),
            taken_at=timing.taken.timestamp,
            day=timing.taken.timestamp.astimezone(config.tzinfo).date(),
            time_source=timing.taken.source,
            scanned_at=clock.now(),
            is_clock_set=clock.is_trusted(),
            model_version=self._scanner.model.version,
            width=width,
            height=height,
            score=0.0,
            mm_per_pixel=config.get_camera(file.camera_id).mm_per_pixel,
            fingerprint=compute_fingerprint(scan.levels, scan.metadata.encoding) if scan.levels else None,
            camera_time=timing.claimed.timestamp if timing.claimed.has_time_of_day else None,
        )
        return _PendingPhoto(file, photo, timing, scan)

    def _analyze_photo(self, pending: _PendingPhoto, frozen_frame: Duplicate | None = None) -> _PendingPhoto:
        """Detect the lesions in `pending`. A frozen or displaced camera's photo is unusable unless it shows blast."""
        scan = pending.scan
        if frozen_frame and frozen_frame.is_identical and scan.status == "ok":
            scan = _mark_unusable(scan, reasons.FROZEN_FRAME)  # it can show nothing new, so detection is skipped
        scan = self._scanner.analyze_photo(scan, self._station.config.get_camera(pending.file.camera_id).ignore_zones)
        if scan.status == "ok" and not scan.detection.lesions:
            if frozen_frame:
                scan = _mark_unusable(scan, reasons.FROZEN_FRAME)
            elif self._is_camera_displaced(pending.photo, scan):
                scan = _mark_unusable(scan, reasons.VIEW_CHANGED)
        photo = replace(
            pending.photo,
            status=scan.status,
            reason=scan.reason,
            score=round(scan.detection.score, 4),
            is_crowded=scan.detection.is_crowded,
            diagnosis=scan.detection.diagnosis if scan.status == "ok" else None,
            plant_cover=scan.detection.plant_cover,
            diseased_percent=scan.severity.diseased_percent,
        )
        return replace(pending, photo=photo, scan=scan)

    def _is_camera_displaced(self, photo: Photo, scan: Scan) -> bool:
        if scan.metadata.position or self._station.config.get_camera(photo.camera).is_occasional:
            return False  # a phone has a new view in every photo
        return has_view_changed(self._database, photo)

    def _store_photo(self, pending: _PendingPhoto, replaced_photo: Photo | None = None) -> bool:
        """Write the evidence crops, then commit `pending` and its alerts. Return whether it raised any."""
        measure_stage = self._scanner.stopwatch.measure_stage
        scan = pending.scan
        with measure_stage("evidence"):
            lesions = extract_lesions(pending.photo, scan, self._scanner.model.metadata.threshold)
            photo = replace(pending.photo, evidence_bytes=self._write_evidence(pending.photo.id, lesions))
        with measure_stage("commit"), self._database.write() as connection:
            alerts = record_photo(connection, self._station, photo, lesions)
            if replaced_photo:
                discard_photo(connection, self._station, replaced_photo)
            record_file(connection, pending.file.encoded_path, pending.file.version, photo.id)
            if pending.timing.clock_reading:
                save_clock_reading(connection, photo.camera, pending.timing.clock_reading)
            alert_texts = [format_full_text(alert, load_local_station(connection, self._station)) for alert in alerts]
        self._fingerprint_cache.add_photo(photo)
        _log_result(photo, scan, replaced_photo)
        for text in alert_texts:
            log.warning("ALERT %s", text)
        return bool(alerts)

    def _write_evidence(self, photo_id: str, lesions: list[tuple[StoredLesion, LesionObservation]]) -> int:
        """Write the crops of `lesions` if the disk has space, and return the bytes that they occupy."""
        if not lesions or not has_space_for_crops(self._station):
            return 0
        try:
            return write_crops(self._station, photo_id, [encode_jpeg(observation.crop) for _, observation in lesions])
        except OSError as error:  # the result and its alert matter more than the crops
            log.warning("Cannot keep evidence crops: %s", error.strerror)
            return 0

    def _store_undecoded(
        self, file: IncomingFile, scan: Scan, fingerprint: bytes | None = None, should_retry: bool = False
    ) -> bool:
        """Store `file` with the status and reason of `scan`, and return whether that raised an alert.

        `fingerprint` is that of the photo that it repeats. With `should_retry`, the next sweep reads the file again.
        """
        with self._database.read() as connection:
            pending = self._create_pending_photo(connection, file, file.compute_fallback_digest(), scan)
        pending = replace(
            pending,
            file=replace(file, version=UNREAD_VERSION) if should_retry else file,
            photo=replace(pending.photo, fingerprint=fingerprint),
            timing=replace(pending.timing, clock_reading=None),  # without metadata, it says nothing about the clock
        )
        return self._store_photo(pending)

    def _record_failure(self, file: IncomingFile, reason: str, should_retry: bool = False) -> None:
        """Store `file` as failed, once for each version. With `should_retry`, every sweep tries to read it again."""
        if read_file_version(file.path) != file.version:
            return
        if is_missing_suffix(file.path.name):  # it may be a temporary file, whose failure would outlast its renaming
            self._record_skip(file, reason)
            return
        with self._database.read() as connection:
            known_photo_id = find_photo_id_by_digest(connection, file.compute_fallback_digest())
        if not known_photo_id:
            self._store_undecoded(file, Scan("failed", reason), should_retry=should_retry)
        elif not should_retry:
            self._record_file(file, known_photo_id)

    def _record_copy(self, file: IncomingFile, stored_photo: Photo) -> None:
        self._record_file(file, stored_photo.id)
        if stored_photo.camera != file.camera_id:
            self._next_move_check = 0.0
        log.info("%s: the same photo as one already scanned, %s", file.name, stored_photo.name)

    def _record_skip(self, file: IncomingFile, reason: str) -> None:
        self._record_file(file, SKIPPED_PHOTO_ID)
        log.info("%s: skipped, %s", file.name, reason)

    def _record_file(self, file: IncomingFile, photo_id: str) -> None:
        with self._database.write() as connection:
            record_file(connection, file.encoded_path, file.version, photo_id)

    def _detect_camera_rename(self, camera_id: str) -> None:
        """If `camera_id` is a renamed directory, move its history now, or a new photo would repeat its alert."""
        camera_directory = self._watch_directory / camera_id
        photo_ids_by_path = {}
        with self._database.read() as connection:
            if get_local_camera(connection, camera_id) is None and camera_directory.is_dir():
                photo_ids_by_path = camera_moves.match_moved_files(connection, self._station, camera_directory)
        if photo_ids_by_path:
            with self._database.write() as connection:
                for path, photo_id in photo_ids_by_path.items():
                    record_file(connection, os.fsencode(path), UNREAD_VERSION, photo_id)
            self._next_move_check = 0.0
            self.apply_due_moves()
        self._checked_camera_ids.add(camera_id)

    def apply_due_moves(self) -> None:
        """Reassign the photos that have moved between cameras, if a check is due.

        Call this when the scan queue is empty, so that all the files of a moved directory have been recorded.
        """
        if clock.monotonic() < self._next_move_check:
            return
        with self._database.read() as connection:
            plan = camera_moves.plan_moves(connection, self._watch_directory)
        if plan.photo_ids_by_camera:
            self._checked_camera_ids.clear()
            self._station = camera_moves.copy_camera_settings(self._station, plan)
            with self._database.write() as connection:
                camera_moves.apply_moves(connection, self._station, plan)
        self._next_move_check = clock.monotonic() + _COPY_RECHECK_SECONDS if plan.has_pending_copies else math.inf


def _mark_unusable(scan: Scan, reason: str) -> Scan:
    return Scan("unusable", reason, scan.size, scan.metadata)


def _log_result(photo: Photo, scan: Scan, replaced_photo: Photo | None) -> None:
    outcome = f"{scan.status}: {scan.reason}" if scan.reason else format_count(len(scan.detection.lesions), "lesion")
    if replaced_photo:
        outcome += f", in place of its copy {replaced_photo.name}"
    log.log(logging.WARNING if scan.status == "failed" else logging.INFO, "%s: %s", photo.name, outcome)
