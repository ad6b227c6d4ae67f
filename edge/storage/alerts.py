"""Alerts about the field, notices about the station, and the inspections that the user records in response."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, timedelta, tzinfo

from sqlalchemy import Connection, bindparam, or_, update

from edge.domain.filters import Period, get_midnight
from edge.domain.records import LOCAL_STATION_ID, Alert, Camera, Inspection
from edge.storage.database import (
    RowValues,
    build_edit_values,
    load_record,
    load_records,
    select_records,
    to_row,
    upsert_rows,
)
from edge.storage.schema import alerts, inspections
from edge.system import clock

SELECT_ALERTS = select_records(alerts, Alert)
IS_OPEN = alerts.c.acknowledged_at.is_(None) & ~alerts.c.is_withdrawn & ~alerts.c.is_void

# Changing one of these is a decision of the user's, which sync merges separately from other edits.
_DECISION_FIELDS = frozenset({"is_withdrawn", "acknowledged_at"})

_SELECT_VISIBLE_ALERTS = SELECT_ALERTS.where(~alerts.c.is_void)
_SELECT_CAMERA_ALERTS = SELECT_ALERTS.where(
    alerts.c.station == bindparam("station"), alerts.c.camera == bindparam("camera")
)
_SELECT_WITH_EVIDENCE_SINCE = _SELECT_CAMERA_ALERTS.where(alerts.c.last_evidence_at >= bindparam("since")).order_by(
    alerts.c.occurred_at, alerts.c.id
)
_SELECT_ONGOING_ALERTS = _SELECT_CAMERA_ALERTS.where(
    alerts.c.kind == bindparam("kind"), alerts.c.ended_at.is_(None), ~alerts.c.is_withdrawn, ~alerts.c.is_void
)

_SELECT_INSPECTIONS = (
    select_records(inspections, Inspection).where(~inspections.c.is_undone).order_by(inspections.c.inspected_at.desc())
)
_SELECT_CAMERA_INSPECTIONS = _SELECT_INSPECTIONS.where(
    inspections.c.camera == bindparam("camera"),
    inspections.c.inspected_at >= bindparam("start"),
    inspections.c.inspected_at < bindparam("end"),
)


def get_alert(connection: Connection, alert_id: str) -> Alert | None:
    """Return the alert with `alert_id`, or None if there is none."""
    return load_record(connection, Alert, SELECT_ALERTS.where(alerts.c.id == alert_id))


def get_alerts(connection: Connection, alert_ids: Collection[str]) -> list[Alert]:
    """Return the alerts with `alert_ids`, oldest first. Unknown ids are ignored."""
    if not alert_ids:
        return []
    query = SELECT_ALERTS.where(alerts.c.id.in_(alert_ids)).order_by(alerts.c.occurred_at)
    return load_records(connection, Alert, query)


def list_alerts_with_evidence_since(
    connection: Connection, camera: str, since: datetime, station: str = LOCAL_STATION_ID
) -> list[Alert]:
    """Return the field alerts of `camera` whose latest supporting photo was taken at or after `since`.

    They are ordered oldest first, and include withdrawn and void alerts.
    """
    return load_records(connection, Alert, _SELECT_WITH_EVIDENCE_SINCE, station=station, camera=camera, since=since)


def list_ongoing_alerts(connection: Connection, camera: str, kind: str, station: str = LOCAL_STATION_ID) -> list[Alert]:
    """Return the valid alerts of `camera` and `kind` that have not been marked as ended, however old they are."""
    return load_records(connection, Alert, _SELECT_ONGOING_ALERTS, station=station, camera=camera, kind=kind)


def list_newest_alerts(
    connection: Connection, limit: int, stations: Sequence[str] = (LOCAL_STATION_ID,), id_prefix: str = ""
) -> list[Alert]:
    """Return up to `limit` alerts of `stations` whose ids start with `id_prefix`, newest first, omitting void ones."""
    # Appending "" stops the planner from using the index on `station`, so it reads the index on `created_at`.
    query = _SELECT_VISIBLE_ALERTS.where(
        (alerts.c.station + "").in_(stations), alerts.c.id.startswith(id_prefix, autoescape=True)
    )
    return load_records(connection, Alert, query.order_by(alerts.c.created_at.desc()).limit(limit))


def list_alerts_in_period(connection: Connection, period: Period) -> list[Alert]:
    """Return the alerts that were created in `period` or whose evidence overlaps it, the last seen first.

    Void alerts are omitted.
    """
    query = _SELECT_VISIBLE_ALERTS
    if period.since:
        query = query.where(or_(alerts.c.created_at >= period.since, alerts.c.last_evidence_at >= period.since))
    matching_alerts = [alert for alert in load_records(connection, Alert, query) if _is_in_period(alert, period)]
    return sorted(matching_alerts, key=lambda alert: (alert.last_seen_at, alert.occurred_at), reverse=True)


def _is_in_period(alert: Alert, period: Period) -> bool:
    is_created_in_period = period.overlaps(alert.created_at, alert.created_at)
    return is_created_in_period or period.overlaps(alert.occurred_at, alert.last_seen_at)


def list_sightings(connection: Connection, track_ids: Collection[int]) -> list[Alert]:
    """Return the sighting alerts of the tracks with `track_ids`."""
    if not track_ids:
        return []
    return load_records(connection, Alert, SELECT_ALERTS.where(alerts.c.track_id.in_(track_ids)))


def add_alert(connection: Connection, alert: Alert) -> None:
    """Store `alert`, unless an alert with its id exists."""
    upsert_rows(connection, alerts, [to_row(alert)], overwrite=False)


def update_alert(connection: Connection, old_alert: Alert, new_alert: Alert) -> None:
    """Write the fields in which `new_alert` differs from `old_alert`. If none differs, the row is not edited."""
    old_row = to_row(old_alert)
    changes = {key: value for key, value in to_row(new_alert).items() if value != old_row[key]}
    if changes:
        connection.execute(update(alerts).where(alerts.c.id == old_alert.id).values(_with_edit_values(changes)))


def acknowledge_alerts(connection: Connection, alert_ids: Collection[str] | None = None) -> int:
    """Acknowledge the open alerts among `alert_ids`, or all open alerts if it is None, and return their number."""
    statement = update(alerts).where(IS_OPEN)
    if alert_ids is not None:
        statement = statement.where(alerts.c.id.in_(alert_ids))
    return connection.execute(statement.values(_with_edit_values({"acknowledged_at": clock.now()}))).rowcount


def reopen_alert(connection: Connection, alert_id: str) -> None:
    """Remove the acknowledgement of `alert_id`, if it has one."""
    statement = update(alerts).where(alerts.c.id == alert_id, alerts.c.acknowledged_at.is_not(None))
    connection.execute(statement.values(_with_edit_values({"acknowledged_at": None})))


def _with_edit_values(changes: RowValues) -> RowValues:
    """Return `changes` with a new revision, which is also the decision revision if they include a decision."""
    values = changes | build_edit_values(alerts)
    if not _DECISION_FIELDS.isdisjoint(changes):
        values["decision_revision"] = values["revision"]
    return values


def add_inspection(connection: Connection, inspection: Inspection) -> None:
    """Store `inspection`, overwriting and reinstating any inspection with the same id."""
    upsert_rows(connection, inspections, [to_row(inspection) | {"is_undone": False}])


def set_inspection_undone(connection: Connection, inspection_id: str, is_undone: bool) -> None:
    """Hide the inspection with `inspection_id` from all queries if `is_undone`, and otherwise reinstate it."""
    connection.execute(update(inspections).where(inspections.c.id == inspection_id).values(is_undone=is_undone))


def list_alert_inspections(connection: Connection, alert_id: str) -> list[Inspection]:
    """Return the inspections that were recorded for `alert_id`, newest first."""
    return load_records(connection, Inspection, _SELECT_INSPECTIONS.where(inspections.c.alert_id == alert_id))


def list_camera_inspections(
    connection: Connection, camera: Camera, first_day: date, last_day: date, zone: tzinfo
) -> list[Inspection]:
    """Return the inspections at `camera` from `first_day` to `last_day` inclusive in time zone `zone`, newest first.

    Inspections are not synced, so a fleet's cameras have none.
    """
    if camera.station != LOCAL_STATION_ID:
        return []
    start = get_midnight(first_day, zone)
    end = get_midnight(last_day + timedelta(days=1), zone)
    return load_records(connection, Inspection, _SELECT_CAMERA_INSPECTIONS, camera=camera.id, start=start, end=end)
