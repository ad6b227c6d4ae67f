"""The main loop of `edge watch`.

`watch_directory` runs one `_Session` after another. A session has fixed settings and one open database, and ends when
the settings change or the storage fails. What must survive that is in `_DaemonContext`.
"""

import logging
import sqlite3
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from edge.config.destinations import list_destinations
from edge.config.station import Station
from edge.daemon import health
from edge.daemon.background import BackgroundTasks
from edge.daemon.discovery import iter_photo_files, iter_unscanned_files, read_file_version
from edge.daemon.disk_space import release_reserve_if_full
from edge.daemon.ingest import Ingester
from edge.daemon.maintenance import Maintenance
from edge.daemon.quarantine import Quarantine
from edge.daemon.watcher import DirectoryWatcher, ScanQueue
from edge.inference import registry
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.storage import backups
from edge.storage.connections import open_station_database
from edge.storage.database import Database, describe_error, get_sqlite_error_code, is_corruption_error
from edge.storage.deliveries import register_destinations
from edge.storage.files import FileVersion
from edge.storage.heartbeat import HeartbeatWriter, acquire_daemon_lock, clear_runs, record_run
from edge.storage.key_values import SavedStation, save_station
from edge.system import clock
from edge.system.errors import UserError
from edge.system.process import notify_systemd
from edge.system.text import escape_unprintable

_STORAGE_ERRORS = (DBAPIError, sqlite3.Error, OSError)
_STORAGE_RETRY_SECONDS = 3.0
_DATABASE_LOCK_GRACE_SECONDS = 300.0  # another program may legitimately hold the database for a while

_IDLE_POLL_SECONDS = 5.0
_SETTLE_POLL_SECONDS = 0.1  # while a queued file is not ready yet
_SINGLE_PASS_POLL_SECONDS = 0.05
_SINGLE_PASS_SETTLE_PERIODS = 5  # how long `--once` waits for files that keep changing
_BUSY_HEARTBEAT_SECONDS = 1.0
_IDLE_HEARTBEAT_SECONDS = 4.0
_MAINTENANCE_INTERVAL_SECONDS = 600.0
_MAINTENANCE_INTERVAL_PHOTOS = 100
# A sweep that takes more CPU time than the first value is repeated only as often as the second allows.
_EXPENSIVE_SWEEP_SECONDS = 0.1
_MAX_SWEEP_CPU_FRACTION = 0.004  # of one core
log = logging.getLogger(__name__)


class DaemonControl:
    """Lets a signal handler or another thread stop the daemon."""

    def __init__(self) -> None:
        self.is_stopping = False
        self.wake_event = threading.Event()

    def stop(self, *_signal_arguments: object) -> None:
        """Make the daemon exit after its current photo. This method can be installed as a signal handler."""
        self.is_stopping = True
        # A signal may arrive while this thread holds the event's lock, so another thread must set the event.
        threading.Thread(target=self.wake_event.set).start()


@dataclass(frozen=True)
class _DaemonContext:
    control: DaemonControl
    heartbeat_writer: HeartbeatWriter
    background: BackgroundTasks
    pinned_model: Model | None  # from `--model`; None follows the station's active model
    is_single_pass: bool


def watch_directory(
    station: Station,
    directory: Path,
    once: bool = False,
    control: DaemonControl | None = None,
    model_path: Path | None = None,
) -> None:
    """Scan each new photo in `directory`, store the results and deliver the alerts, until stopped.

    A damaged database is restored from a backup. Other storage errors are retried indefinitely, except with `once`.

    Args:
        station: The local station. Changes to its settings files apply without a restart.
        directory: The resolved path to watch. If it is the configured one, it follows changes to that setting.
        once: Return after scanning the existing photos and trying each delivery once.
        control: A handle through which the caller can stop the daemon.
        model_path: A model to use instead of the station's active one.

    Raises:
        UserError: Another daemon uses the same data directory, or `model_path` is not a usable model.
        DBAPIError, sqlite3.Error, OSError: With `once`, the results cannot be stored.
    """
    control = control or DaemonControl()
    pinned_model = registry.load_model(station, model_path) if model_path else None
    with (
        acquire_daemon_lock(station) as heartbeat_writer,
        closing(BackgroundTasks(station, on_settings_change=control.wake_event.set)) as background,
    ):
        follows_settings = directory == _get_configured_directory(station)
        notify_systemd("READY=1")
        if not once:
            background.start_settings_monitor()
        context = _DaemonContext(control, heartbeat_writer, background, pinned_model, is_single_pass=once)
        _run_sessions(context, directory, follows_settings)


def _get_configured_directory(station: Station) -> Path | None:
    directory = station.config.watch.directory
    return directory.resolve() if directory else None


def _run_sessions(context: _DaemonContext, directory: Path, follows_settings: bool) -> None:
    is_database_damaged = False
    logged_error = ""
    while not context.control.is_stopping:
        station = context.background.station
        if follows_settings:
            directory = _get_configured_directory(station) or directory
        try:
            if is_database_damaged:
                is_database_damaged = False  # if the recovery fails, the next session detects the damage again
                with backups.lock_data_directory(station):
                    backups.restore_database(station, "damaged")
            with closing(open_station_database(station)) as database, closing(Quarantine(station)) as quarantine:
                _Session(context, station, database, directory, quarantine).run()
            if context.is_single_pass:
                return
        except _STORAGE_ERRORS as error:
            is_database_damaged = is_corruption_error(error)
            if is_database_damaged:
                continue
            if context.is_single_pass:
                _record_storage_failure(context, station, error)
                context.background.run_tasks_once()  # sends the outage notice
                raise
            if describe_error(error) != logged_error:
                logged_error = describe_error(error)
                log.error("Cannot store results: %s. Photos wait until that is mended.", logged_error)
            _record_storage_failure(context, station, error)
            _wait_for_retry(context, station, error)


def _record_storage_failure(context: _DaemonContext, station: Station, error: Exception) -> None:
    """Free the reserved disk space, and have the destinations notified once `error` has outlasted its grace period."""
    with suppress(OSError):
        release_reserve_if_full(station)
    if get_sqlite_error_code(error) == sqlite3.SQLITE_BUSY:
        grace_seconds = _DATABASE_LOCK_GRACE_SECONDS
    elif context.is_single_pass:
        grace_seconds = 0.0  # there will be no second attempt
    else:
        grace_seconds = _STORAGE_RETRY_SECONDS / 2  # so the second consecutive failure is reported
    has_outage_begun = context.background.outage_notifier.record_failure(grace_seconds)
    if has_outage_begun:
        context.background.trigger_tasks()


def _wait_for_retry(context: _DaemonContext, station: Station, error: Exception) -> None:
    """Pause after `error`, while keeping the heartbeat and the deliveries running."""
    context.background.start_threads(station)
    context.heartbeat_writer.write_heartbeat(backlog_count=0, error=describe_error(error))
    context.control.wake_event.clear()
    context.control.wake_event.wait(_STORAGE_RETRY_SECONDS)


class _Session:
    """The scan loop for one version of the settings and one open database."""

    def __init__(
        self, context: _DaemonContext, station: Station, database: Database, directory: Path, quarantine: Quarantine
    ) -> None:
        self._context = context
        self._control = context.control
        self._background = context.background
        self._station = station
        self._database = database
        self._directory = directory
        self._quarantine = quarantine
        self._conditions: health.Conditions = {}
        self._model_path = None if context.pinned_model else registry.get_active_model_path(station)
        self._scanner = Scanner(context.pinned_model or self._load_model(), station.config.model.thread_count)
        self._ingester = Ingester(station, database, self._scanner, directory)
        self._maintenance = Maintenance(station, database, directory)
        # A single pass delivers nothing before its end, so it processes the history in chronological order.
        self._queue = ScanQueue(station.config.watch.settle_seconds, prioritize_recent=not context.is_single_pass)
        self._directory_errors: list[str] = []  # from the last sweep
        self._scans_since_maintenance = 0
        # Deadlines on the monotonic clock.
        self._next_sweep = 0.0
        self._next_maintenance = 0.0
        self._next_heartbeat = 0.0

    def run(self) -> None:
        """Scan until the single pass is complete, the settings change or the daemon is stopped."""
        config = self._station.config
        with self._database.write() as connection:
            save_station(connection, SavedStation(config.station_name, config.timezone_name, str(self._directory)))
            register_destinations(connection, [destination.key for destination in list_destinations(config.alerts)])
            if not self._context.is_single_pass:
                clear_runs(connection)
        self._ingester.apply_due_moves()
        if self._context.is_single_pass:
            self._run_single_pass()
        else:
            self._run_continuously()

    def _run_single_pass(self) -> None:
        self._sweep_directory(is_live=False)
        settle_deadline = clock.monotonic() + _SINGLE_PASS_SETTLE_PERIODS * self._queue.settle_seconds
        while self._queue and not self._control.is_stopping:
            if self._scan_next_file():
                continue
            if clock.monotonic() > settle_deadline:
                break
            time.sleep(_SINGLE_PASS_POLL_SECONDS)
        self._ingester.apply_due_moves()
        with self._database.write() as connection:
            record_run(connection)  # only now, so that runs that keep failing do not count as a working scanner
        has_more_cleanup = self._maintenance.run_round(self._conditions)
        while has_more_cleanup and not self._control.is_stopping:
            has_more_cleanup = self._maintenance.run_round(self._conditions)
        self._background.run_tasks_once()
        self._maintenance.save_irreplaceable_changes()

    def _run_continuously(self) -> None:
        log.info("Watching %s with model %s.", escape_unprintable(self._directory), self._scanner.model.version)
        wake_event = self._control.wake_event
        idle_seconds = min(_IDLE_POLL_SECONDS, self._station.config.watch.sweep_seconds)
        watcher = DirectoryWatcher(self._directory, wake_event)
        self._background.start_threads(self._station)
        self._background.trigger_tasks()
        try:
            watcher.refresh_observer()
            self._sweep_directory(is_live=False)
            while not self._control.is_stopping and self._background.station is self._station:
                wake_event.clear()
                is_directory_replaced = watcher.refresh_observer()
                if is_directory_replaced or clock.monotonic() > self._next_sweep:
                    self._sweep_directory(is_live=True)
                self._queue_changed_paths(watcher.pop_changed_paths())
                has_scanned = self._scan_next_file()
                if not has_scanned and not self._control.is_stopping:
                    wake_event.wait(_SETTLE_POLL_SECONDS if self._queue else idle_seconds)
        finally:
            watcher.stop()

    def _sweep_directory(self, is_live: bool) -> None:
        """Queue every unscanned file and schedule the next sweep. `is_live` is false for a session's first sweep."""
        errors: list[str] = []
        start_cpu_seconds = time.thread_time()
        files = iter_photo_files(self._station, self._directory, errors)
        for path, version in iter_unscanned_files(self._database, files):
            self._queue.add_file(path, version, is_live)
        cpu_seconds = time.thread_time() - start_cpu_seconds
        interval_seconds = self._station.config.watch.sweep_seconds
        if cpu_seconds > _EXPENSIVE_SWEEP_SECONDS:
            interval_seconds = max(interval_seconds, cpu_seconds / _MAX_SWEEP_CPU_FRACTION)
        self._next_sweep = clock.monotonic() + interval_seconds
        if errors and not self._directory_errors:
            log.warning("Cannot read %s. It will be tried again.", errors[0])
        self._directory_errors = errors

    def _queue_changed_paths(self, paths: set[Path]) -> None:
        """Queue the unscanned files among `paths`, and those under the directories among them."""
        files: list[tuple[str, FileVersion]] = []
        evidence_directory = self._station.evidence_directory.resolve()
        for path in paths:
            if path.is_relative_to(evidence_directory):
                continue
            version = read_file_version(path)
            if version:
                files.append((str(path), version))
            elif path.is_dir():
                files += iter_photo_files(self._station, path)
        for path, version in iter_unscanned_files(self._database, files):
            self._queue.add_file(path, version, is_live=True)

    def _scan_next_file(self) -> bool:
        """Run the periodic tasks that are due, then scan one file. Return whether a file was scanned."""
        self._run_periodic_tasks()
        queued_file = self._queue.pop_file()
        if not queued_file:
            return False
        path, version = queued_file
        self._reload_model_if_changed()
        with self._quarantine.track_scan(path) as failure_reason:
            if self._control.is_stopping:  # the signal may have killed the quarantine's probe, which is then no proof
                return False
            has_alert = self._ingest_file(path, version, failure_reason)
        current_version = read_file_version(path)
        if current_version and current_version != version:
            self._queue.add_file(path, current_version, is_live=True)
        if has_alert:
            self._background.trigger_tasks()
        self._scans_since_maintenance += 1
        return True

    def _ingest_file(self, path: Path, version: FileVersion, failure_reason: str | None) -> bool:
        """Ingest `path`, storing any error but a storage error as its failure. Return whether it raised an alert."""
        try:
            return self._ingester.ingest_file(path, version, failure_reason)
        except _STORAGE_ERRORS:
            raise
        except Exception as error:  # one photo must not stop the scanning of the others
            log.exception("Unexpected error in %s", escape_unprintable(path))
            return self._ingester.ingest_file(path, version, f"unexpected error: {describe_error(error)}")

    def _run_periodic_tasks(self) -> None:
        self._update_settings_condition()
        if not self._queue:
            self._ingester.apply_due_moves()
        if clock.monotonic() > self._next_heartbeat:
            self._write_heartbeat()
        if self._is_maintenance_due():
            has_more_cleanup = self._maintenance.run_round(self._conditions)
            self._next_maintenance = clock.monotonic() + (0 if has_more_cleanup else _MAINTENANCE_INTERVAL_SECONDS)
            self._scans_since_maintenance = 0

    def _update_settings_condition(self) -> None:
        """Bring the next health check forward if the settings files have become invalid, or valid again."""
        is_invalid = self._background.has_invalid_settings
        was_invalid = health.INVALID_SETTINGS in self._conditions
        if is_invalid == was_invalid:
            return
        if is_invalid:
            self._conditions[health.INVALID_SETTINGS] = {}
        else:
            del self._conditions[health.INVALID_SETTINGS]
        self._next_maintenance = 0.0

    def _write_heartbeat(self) -> None:
        error = f"cannot read {self._directory_errors[0]}" if self._directory_errors else ""
        self._context.heartbeat_writer.write_heartbeat(len(self._queue), error)
        self._next_heartbeat = clock.monotonic() + (_BUSY_HEARTBEAT_SECONDS if self._queue else _IDLE_HEARTBEAT_SECONDS)

    def _is_maintenance_due(self) -> bool:
        return (
            clock.monotonic() > self._next_maintenance
            or self._scans_since_maintenance >= _MAINTENANCE_INTERVAL_PHOTOS
            or backups.read_unreported_recovery(self._station) is not None
        )

    def _reload_model_if_changed(self) -> None:
        if self._context.pinned_model:
            return
        active_path = registry.get_active_model_path(self._station)
        if active_path != self._model_path:
            self._model_path = active_path
            self._scanner.model = self._load_model()
            log.info("Now using model %s.", self._scanner.model.version)

    def _load_model(self) -> Model:
        """Load the active model. If it is unusable, return the shipped one and have a notice raised."""
        self._conditions.pop(health.INVALID_MODEL, None)
        try:
            return registry.load_model(self._station, self._model_path)
        except UserError as error:
            log.error("%s Using the shipped model instead.", error.message)
            self._conditions[health.INVALID_MODEL] = {}
            return Model(registry.SHIPPED_MODEL_PATH)
