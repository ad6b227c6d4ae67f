"""The daemon's background threads: alert delivery, fleet sync and the reloading of settings.

They keep network waits out of the scan loop, and they continue while the station's storage is failing.
"""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import override

from edge.config.destinations import list_destinations
from edge.config.settings import DESTINATIONS_FILE_NAME, SETTINGS_FILE_NAME, reload_station
from edge.config.station import Station
from edge.notifications.destination_check import handle_test_request, list_test_requests
from edge.notifications.outbox import DeliveryWorker, StorageOutageNotifier
from edge.storage.database import create_sqlite_database, describe_error
from edge.storage.key_values import DESTINATIONS_KEY, get_value
from edge.system.errors import UserError

_SETTINGS_POLL_SECONDS = 1.0
_DELIVERY_INTERVAL_SECONDS = 10.0
_SHUTDOWN_TIMEOUT_SECONDS = 1.0  # enough to record a delivery; one that is interrupted is sent again
log = logging.getLogger(__name__)
type _SettingsVersion = list[tuple[int, int]]  # the inode and change time in ns of each settings file


class _PeriodicThread(threading.Thread):
    """Runs `task` at once, then every `interval_seconds` and whenever `wake_event` is set."""

    def __init__(self, name: str, task: Callable[[], object], interval_seconds: float) -> None:
        super().__init__(name=name, daemon=True)
        self.wake_event = threading.Event()
        self._task = task
        self._interval_seconds = interval_seconds
        self._is_stopping = False
        self._last_error = ""

    @override
    def run(self) -> None:
        while not self._is_stopping:
            self.wake_event.clear()
            self.run_task()
            if not self._is_stopping:
                self.wake_event.wait(self._interval_seconds)

    def run_task(self) -> None:
        """Run the task once in the calling thread. An error is logged unless it repeats the previous one."""
        try:
            self._task()
        except Exception as error:
            message = describe_error(error)
            if message != self._last_error:
                log.warning("%s: %s", self.name, message)
            self._last_error = message
        else:
            self._last_error = ""

    def stop(self) -> None:
        """Make the thread exit after its current task."""
        self._is_stopping = True
        self.wake_event.set()


class BackgroundTasks:
    """Owns one thread for each alert destination, one for sync, and one that monitors the settings.

    Attributes:
        station: The station with its latest valid settings. It is replaced, and `on_settings_change` is called, when
            they change.
        has_invalid_settings: Whether the last attempt to reload the settings failed.
        outage_notifier: Tells the destinations when results cannot be stored.
    """

    def __init__(self, station: Station, on_settings_change: Callable[[], None]) -> None:
        self.station = station
        self.has_invalid_settings = False
        self.outage_notifier = StorageOutageNotifier()
        self._on_settings_change = on_settings_change
        self._database = create_sqlite_database(station.database_path)
        self._polled_settings_version: _SettingsVersion = []
        self._loaded_settings_version: _SettingsVersion = []
        self._settings_thread = _PeriodicThread("settings", self._poll_settings, _SETTINGS_POLL_SECONDS)
        # By destination key. They outlive their threads, because they remember deliveries that could not be recorded.
        self._delivery_workers: dict[str, DeliveryWorker] = {}
        self._threads: list[_PeriodicThread] = []
        self._threads_station: Station | None = None  # the settings that `_threads` were started with

    def start_settings_monitor(self) -> None:
        """Start polling for changed settings and for requests to send a test message."""
        self._settings_thread.start()

    def start_threads(self, station: Station) -> None:
        """Start the delivery and sync threads of `station`, replacing any that have other settings."""
        if station is self._threads_station:
            return
        for thread in self._threads:
            thread.stop()
        self._threads = self._create_threads(station)
        self._threads_station = station
        for thread in self._threads:
            thread.start()

    def trigger_tasks(self) -> None:
        """Make the delivery and sync threads run now, without waiting for their intervals."""
        for thread in self._threads:
            thread.wake_event.set()

    def run_tasks_once(self) -> None:
        """Run every delivery and the sync once, in parallel, and wait for them."""
        threads = [threading.Thread(target=task.run_task, daemon=True) for task in self._create_threads(self.station)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def close(self) -> None:
        """Stop every thread and close their database."""
        for thread in [self._settings_thread, *self._threads]:
            thread.stop()
        for thread in self._threads:
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
        self._database.close()

    def _create_threads(self, station: Station) -> list[_PeriodicThread]:
        threads = []
        for destination in list_destinations(station.config.alerts):
            worker = self._delivery_workers.setdefault(destination.key, DeliveryWorker(station, destination))
            worker.station = station
            worker.destination = destination
            deliver = partial(self._deliver_alerts, worker)
            threads.append(_PeriodicThread(destination.name, deliver, _DELIVERY_INTERVAL_SECONDS))
        if station.config.sync.url:
            from edge.sync.client import sync_station  # only a station that syncs pays for this import

            sync = partial(sync_station, station, self._database)
            threads.append(_PeriodicThread("sync", sync, station.config.sync.interval_minutes * 60))
        return threads

    def _deliver_alerts(self, worker: DeliveryWorker) -> None:
        self.outage_notifier.notify_if_due(worker.station, worker.destination)
        with self._database.read() as connection:
            registered_keys = get_value(connection, DESTINATIONS_KEY, [])
        if worker.destination.key in registered_keys:  # before the main loop registers it, all old alerts are pending
            worker.deliver_pending(self._database)

    def _poll_settings(self) -> None:
        # The requests are listed first, so that a test of settings that were just saved uses those settings.
        test_requests = list_test_requests(self.station)
        version = _read_settings_version(self.station)
        is_stable = version == self._polled_settings_version  # a file that is still changing may be half written
        self._polled_settings_version = version
        if version != self._loaded_settings_version and (is_stable or test_requests):
            self._loaded_settings_version = version
            self._reload_settings()
        for request_path in test_requests:
            handle_test_request(self.station, request_path)

    def _reload_settings(self) -> None:
        try:
            station = reload_station(self.station)
        except UserError as error:
            log.error("%s The earlier settings stay in use.", error.message)
            self.has_invalid_settings = True
            return
        self.has_invalid_settings = False
        if station is not self.station:
            log.info("The settings have changed.")
            self.station = station
            self._on_settings_change()


def _read_settings_version(station: Station) -> _SettingsVersion:
    data_directory = station.data_directory
    paths = [station.config_path, data_directory / SETTINGS_FILE_NAME, data_directory / DESTINATIONS_FILE_NAME]
    stat_results = [path.stat() for path in paths if path and path.exists()]
    return [(stat_result.st_ino, stat_result.st_ctime_ns) for stat_result in stat_results]
