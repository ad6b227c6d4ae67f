"""Delivering pending alerts with retries, and reporting a storage outage, during which no alert can be stored.

Each destination has its own `DeliveryWorker`, so an unreachable destination delays no other.
"""

import logging
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.alerting.follow_ups import announce_missed_follow_ups
from edge.config.destinations import Destination
from edge.config.station import Station
from edge.domain.alert_policy import POLICIES
from edge.domain.records import Alert
from edge.i18n.translation import use_locale
from edge.notifications.formatting import compose_message
from edge.notifications.transports import SendResult, build_transient_notice, send_message
from edge.storage import deliveries
from edge.storage.database import Database
from edge.storage.key_values import FAILURE_COUNT_KEY_PREFIX, get_value, set_value
from edge.system import clock
from edge.system.text import format_count

_MIN_RETRY_DELAY_SECONDS = 15.0
_MAX_RETRY_DELAY_SECONDS = 900.0
_MAX_BACKOFF_EXPONENT = 10
# After a message, alerts that are not urgent wait this long, so that they are sent together.
_BATCHING_DELAY_SECONDS = 120.0
# Every fourth attempt omits the image, because a link that is too weak for it may still carry the text.
_TEXT_ONLY_ATTEMPT_INTERVAL = 4

_OUTAGE_END_SECONDS = 120.0  # an outage is over after this long without a storage failure
_OUTAGE_RETRY_SECONDS = 300.0
_OUTAGE_REMINDER_SECONDS = 86400.0

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Backoff:
    """The exponential backoff of one group of alerts."""

    failure_count: int = 0  # consecutive
    retry_at_seconds: float = 0.0  # on the monotonic clock

    def add_failure(self) -> _Backoff:
        """Return the backoff after one more failure, whose delay is twice as long, up to the maximum."""
        exponent = min(self.failure_count, _MAX_BACKOFF_EXPONENT)
        delay_seconds = min(_MIN_RETRY_DELAY_SECONDS * 2**exponent, _MAX_RETRY_DELAY_SECONDS)
        return _Backoff(self.failure_count + 1, clock.monotonic() + delay_seconds)


@dataclass(frozen=True)
class _Attempt:
    """One attempt to deliver a group of alerts."""

    alerts: list[Alert]
    urgency_by_alert_id: dict[str, bool]  # whether each alert was sent as urgent
    result: SendResult


class DeliveryWorker:
    """Delivers the pending alerts of `station` to one `destination`.

    Its delays use the monotonic clock and are kept only in memory. A change of the system time therefore does not
    affect them, and a restart retries immediately.
    """

    def __init__(self, station: Station, destination: Destination) -> None:
        self.station = station
        self.destination = destination
        self._lock = threading.Lock()
        # Keyed by the recipients that already have the alerts, so that one failing recipient does not delay the next
        # alert for the others.
        self._backoffs: dict[frozenset[str], _Backoff] = {}
        self._batching_until_seconds = 0.0
        # Consecutive failures, or None before the first attempt. The count is also stored, because each run of
        # `edge watch --once` makes only one attempt.
        self._failure_count: int | None = None
        # An attempt that could not be written to the database yet. It is written before anything else is sent.
        self._unrecorded_attempt: _Attempt | None = None

    def deliver_pending(self, database: Database) -> None:
        """Send the pending alerts in `database` that are due, in as few messages as possible.

        A failure to send is logged and stored for a later retry.

        Raises:
            sqlalchemy.exc.DBAPIError: If `database` cannot be read or written.
        """
        with self._lock, use_locale(self.station.config.language):
            self._record_attempt(database)
            with database.read() as connection:
                pending_alerts = deliveries.list_pending_alerts(connection, self.destination.key)
                groups = deliveries.group_by_reached_recipients(connection, self.destination.key, pending_alerts)
                if groups and self._failure_count is None:
                    # Resume the cycle of text-only attempts. The last group is the one that most recipients have.
                    stored_failure_count = get_value(connection, self._failure_count_key, 0)
                    last_group_key = list(groups)[-1]
                    self._backoffs[last_group_key] = _Backoff(stored_failure_count % _TEXT_ONLY_ATTEMPT_INTERVAL)
            for reached_recipients, alerts in groups.items():
                self._send_if_due(database, alerts, reached_recipients)

    @property
    def _failure_count_key(self) -> str:
        return FAILURE_COUNT_KEY_PREFIX + self.destination.key

    def _send_if_due(self, database: Database, alerts: list[Alert], reached_recipients: frozenset[str]) -> None:
        """Send `alerts` as one message to all but `reached_recipients`, unless a backoff or batching delay applies."""
        backoff = self._backoffs.get(reached_recipients, _Backoff())
        urgency_by_alert_id = {alert.id: alert.is_urgent(clock.now()) for alert in alerts}
        due_at_seconds = backoff.retry_at_seconds
        if not any(urgency_by_alert_id.values()):
            due_at_seconds = max(due_at_seconds, self._batching_until_seconds)
        if clock.monotonic() < due_at_seconds:
            return

        attempt_number = backoff.failure_count + 1
        with_image = attempt_number % _TEXT_ONLY_ATTEMPT_INTERVAL != 0
        with database.read() as connection:
            message = compose_message(connection, self.station, alerts, with_image)
        result = send_message(self.destination, message, reached_recipients)

        self._backoffs.pop(reached_recipients, None)
        count_text = format_count(len(alerts), "alert")
        if result.error:
            self._failure_count = attempt_number
            self._backoffs[reached_recipients | result.reached_recipients] = backoff.add_failure()
            _logger.warning("%s: %s. %s kept to send later.", self.destination.name, result.error, count_text)
        else:
            self._failure_count = 0
            _logger.info("%s: delivered %s.", self.destination.name, count_text)
        if result.reached_recipients or not result.error:
            self._batching_until_seconds = clock.monotonic() + _BATCHING_DELAY_SECONDS
        self._unrecorded_attempt = _Attempt(alerts, urgency_by_alert_id, result)
        self._record_attempt(database)

    def _record_attempt(self, database: Database) -> None:
        """Write the unrecorded attempt, if any, to `database`. If that fails, a delivery is kept for the next call."""
        attempt = self._unrecorded_attempt
        if attempt is None:
            return
        result = attempt.result
        if result.error and not result.reached_recipients:
            self._unrecorded_attempt = None  # a failure that cannot be recorded must not block the retries

        key = self.destination.key
        with database.write() as connection:
            set_value(connection, self._failure_count_key, self._failure_count)
            if result.error:
                deliveries.record_failure(connection, list(attempt.urgency_by_alert_id), key, result.error)
                deliveries.record_reached_recipients(
                    connection, attempt.urgency_by_alert_id, key, result.reached_recipients
                )
            else:
                deliveries.record_delivery(connection, attempt.urgency_by_alert_id, key)
                policy = POLICIES[self.station.config.alerts.sensitivity]
                announce_missed_follow_ups(connection, attempt.alerts, policy)
        self._unrecorded_attempt = None


class StorageOutageNotifier:
    """Sends the notice that the station cannot store results, once a day and without using the database."""

    def __init__(self) -> None:
        self.is_persistent = False  # whether the latest outage has outlasted its grace period
        # Times are on the monotonic clock. The initial values describe an outage that is already over.
        self._started_at_seconds = -_OUTAGE_END_SECONDS
        self._last_failure_at_seconds = -_OUTAGE_END_SECONDS
        # Both are keyed by `Destination.key`.
        self._due_at_seconds: dict[str, float] = {}
        self._reached_recipients: dict[str, frozenset[str]] = {}

    def record_failure(self, grace_seconds: float) -> bool:
        """Record a storage failure, and return whether the outage has only now lasted for `grace_seconds`."""
        now_seconds = clock.monotonic()
        if now_seconds - self._last_failure_at_seconds >= _OUTAGE_END_SECONDS:
            self._started_at_seconds = now_seconds
        self._last_failure_at_seconds = now_seconds
        was_persistent = self.is_persistent
        self.is_persistent = now_seconds - self._started_at_seconds >= grace_seconds
        return self.is_persistent and not was_persistent

    def notify_if_due(self, station: Station, destination: Destination) -> None:
        """Send the notice to `destination` if a persistent outage is ongoing and it has had none for a day."""
        now_seconds = clock.monotonic()
        key = destination.key
        is_ongoing = self.is_persistent and now_seconds - self._last_failure_at_seconds <= _OUTAGE_END_SECONDS
        if not is_ongoing or now_seconds < self._due_at_seconds.get(key, 0) or _has_recent_receipt(destination):
            return

        self._due_at_seconds[key] = now_seconds + _OUTAGE_RETRY_SECONDS
        reached_recipients = self._reached_recipients.pop(key, frozenset())
        result = send_message(destination, build_transient_notice(station, "cannot_store"), reached_recipients)
        if result.error:
            _logger.warning("%s: %s.", destination.name, result.error)
            self._reached_recipients[key] = reached_recipients | result.reached_recipients
        else:
            self._due_at_seconds[key] = now_seconds + _OUTAGE_REMINDER_SECONDS
            with suppress(OSError):
                _get_receipt_path(destination).touch()


def _get_receipt_path(destination: Destination) -> Path:
    """Return the file whose modification time says when `destination` last received the outage notice.

    `edge watch --once` needs it, because it may run every few minutes and keeps nothing in memory. The file is outside
    the data directory, which is failing.
    """
    return Path(tempfile.gettempdir(), f"blastwatch-cannot-store-{destination.key}")


def _has_recent_receipt(destination: Destination) -> bool:
    try:
        sent_at_seconds = _get_receipt_path(destination).stat().st_mtime
    except OSError:
        return False
    return abs(clock.now().timestamp() - sent_at_seconds) < _OUTAGE_REMINDER_SECONDS
