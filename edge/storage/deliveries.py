"""Which alerts have been delivered to which destinations.

There is no queue: an alert is pending for every destination that has no delivery of it. A `destination` is a
destination's key, which is a digest of its URL. If a URL has several recipients and only some were reached, each of
those is recorded as the destination `KEY/RECIPIENT`.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, func, select

from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.records import OUTBREAK, SIGHTING, Alert
from edge.storage.alerts import IS_OPEN, SELECT_ALERTS
from edge.storage.database import load_records, upsert_rows
from edge.storage.key_values import DESTINATIONS_KEY, get_value, set_value
from edge.storage.schema import alerts, deliveries
from edge.system import clock

_OUTBREAKS = alerts.alias("outbreaks")
_OUTBREAK_DELIVERIES = deliveries.alias("outbreak_deliveries")

# A backlog of late photos can create a sighting after the outbreak that followed it has been delivered.
_IS_SUPERSEDED_SIGHTING = (alerts.c.kind == SIGHTING) & exists().where(
    _OUTBREAKS.c.station == alerts.c.station,
    _OUTBREAKS.c.camera == alerts.c.camera,
    _OUTBREAKS.c.last_evidence_at >= alerts.c.occurred_at,
    _OUTBREAKS.c.kind == OUTBREAK,
    ~_OUTBREAKS.c.is_withdrawn,
    ~_OUTBREAKS.c.is_void,
    _OUTBREAK_DELIVERIES.c.alert_id == _OUTBREAKS.c.id,
    _OUTBREAK_DELIVERIES.c.delivered_at <= alerts.c.created_at,
)
_SHOULD_BE_SENT = IS_OPEN & ~alerts.c.is_muted & ~_IS_SUPERSEDED_SIGHTING


def _build_delivered_condition(destination: str) -> ColumnElement[bool]:
    """Return the condition that an alert has been delivered to `destination` with the urgency that it has now.

    An outbreak that was delivered as not urgent, and then proves to be ongoing, must be delivered again.
    """
    is_recent = alerts.c.last_evidence_at > clock.now() - DEFAULT_POLICY.urgency_window
    is_urgent = (alerts.c.kind == OUTBREAK) & alerts.c.ended_at.is_(None) & is_recent
    return exists().where(
        deliveries.c.alert_id == alerts.c.id,
        deliveries.c.destination == destination,
        deliveries.c.delivered_at.is_not(None),
        deliveries.c.is_urgent | ~is_urgent,
    )


def _build_delivered_to_all_condition(destinations: Sequence[str]) -> ColumnElement[bool]:
    return and_(*(_build_delivered_condition(destination) for destination in destinations))


def list_pending_alerts(connection: Connection, destination: str) -> list[Alert]:
    """Return the alerts that have yet to be delivered to `destination`, oldest first."""
    query = SELECT_ALERTS.where(_SHOULD_BE_SENT, ~_build_delivered_condition(destination))
    registered_destinations = get_value(connection, DESTINATIONS_KEY, [])
    if registered_destinations and destination not in registered_destinations:
        # Give the result that `destination` will have once `register_destinations` has added it.
        query = query.where(~_build_delivered_to_all_condition(registered_destinations))
    return load_records(connection, Alert, query.order_by(alerts.c.occurred_at))


def get_delivered_alert_ids(connection: Connection, alert_ids: Collection[str]) -> set[str]:
    """Return those of `alert_ids` that have been delivered to at least one destination or recipient."""
    if not alert_ids:
        return set()
    query = select(deliveries.c.alert_id).where(
        deliveries.c.alert_id.in_(alert_ids), deliveries.c.delivered_at.is_not(None)
    )
    return set(connection.scalars(query))


def reset_deliveries(connection: Connection, alert_id: str) -> None:
    """Delete the deliveries of `alert_id`, so that it is sent to every destination again."""
    connection.execute(delete(deliveries).where(deliveries.c.alert_id == alert_id))


def register_destinations(connection: Connection, destinations: list[str]) -> None:
    """Store `destinations` as the current ones, unless the list is empty.

    A new destination gets only the alerts that some previous destination still lacks. All other alerts are recorded
    as delivered to it.
    """
    previous_destinations = get_value(connection, DESTINATIONS_KEY, [])
    if not destinations or set(previous_destinations) == set(destinations):
        return
    delivered_ids: list[str] = []
    if previous_destinations:
        query = select(alerts.c.id).where(_build_delivered_to_all_condition(previous_destinations))
        delivered_ids = list(connection.scalars(query))
    for destination in set(destinations) - set(previous_destinations):
        record_delivery(connection, dict.fromkeys(delivered_ids, True), destination)
    set_value(connection, DESTINATIONS_KEY, destinations)


def record_delivery(connection: Connection, urgency_by_alert_id: dict[str, bool], destination: str) -> None:
    """Record that the alerts in `urgency_by_alert_id` have just reached `destination`, each as urgent or not."""
    outcome = {"destination": destination, "error": None, "delivered_at": clock.now()}
    rows = [
        {"alert_id": alert_id, "is_urgent": is_urgent, **outcome} for alert_id, is_urgent in urgency_by_alert_id.items()
    ]
    upsert_rows(connection, deliveries, rows)


def record_failure(connection: Connection, alert_ids: Collection[str], destination: str, error: str) -> None:
    """Record that sending `alert_ids` to `destination` failed with the message `error`."""
    rows = [{"alert_id": alert_id, "destination": destination, "error": error} for alert_id in alert_ids]
    upsert_rows(connection, deliveries, rows)


def get_last_error(connection: Connection, destination: str) -> str | None:
    """Return the recorded error of an alert that should still be sent to `destination`, or None."""
    query = (
        select(func.max(deliveries.c.error))
        .join(alerts, alerts.c.id == deliveries.c.alert_id)
        .where(deliveries.c.destination == destination, _SHOULD_BE_SENT)
    )
    return connection.scalar(query)


def group_by_reached_recipients(
    connection: Connection, destination: str, pending_alerts: Sequence[Alert]
) -> dict[frozenset[str], list[Alert]]:
    """Group `pending_alerts` by the set of recipients of `destination` who already have them.

    Each group can be sent as one message. Groups with fewer reached recipients come first. A recipient who got an
    alert as not urgent does not count as reached once that alert is urgent.
    """
    if not pending_alerts:
        return {}
    prefix = f"{destination}/"
    query = select(deliveries.c.alert_id, deliveries.c.destination, deliveries.c.is_urgent).where(
        deliveries.c.destination.startswith(prefix)
    )
    recipients_by_alert_id = defaultdict(set)
    urgent_recipients_by_alert_id = defaultdict(set)
    for alert_id, recipient_key, was_urgent in connection.execute(query):
        recipient = recipient_key.removeprefix(prefix)
        recipients_by_alert_id[alert_id].add(recipient)
        if was_urgent:
            urgent_recipients_by_alert_id[alert_id].add(recipient)

    now = clock.now()
    groups = defaultdict(list)
    for alert in pending_alerts:
        reached_by_alert_id = urgent_recipients_by_alert_id if alert.is_urgent(now) else recipients_by_alert_id
        groups[frozenset(reached_by_alert_id[alert.id])].append(alert)
    return {recipients: groups[recipients] for recipients in sorted(groups, key=len)}


def record_reached_recipients(
    connection: Connection, urgency_by_alert_id: dict[str, bool], destination: str, recipients: Collection[str]
) -> None:
    """Record that the alerts in `urgency_by_alert_id` have reached these `recipients` of `destination`."""
    for recipient in recipients:
        record_delivery(connection, urgency_by_alert_id, f"{destination}/{recipient}")
