"""Alerts for spreading damage that the model classifies as unsure or as a disease other than blast."""

from collections import Counter
from dataclasses import replace
from datetime import date, datetime

from sqlalchemy import Connection

from edge.alerting.rules import is_damage_spreading
from edge.domain.alert_policy import AlertPolicy
from edge.domain.detection import BLAST
from edge.domain.records import DAMAGE, Alert, AlertDetails, Camera, Photo, make_id
from edge.storage.alerts import add_alert, list_alerts_with_evidence_since, update_alert
from edge.storage.history import find_peak_damage_photo
from edge.storage.photos import get_photo, list_counted_lesions
from edge.storage.summaries import list_daily_totals
from edge.system import clock


def update_damage_alerts(
    connection: Connection, camera: Camera, first_day: date, last_day: date, policy: AlertPolicy
) -> list[Alert]:
    """Raise or extend damage alerts after a change to the photos of `camera` from `first_day` to `last_day`.

    Later days are evaluated too, because the changed days are part of their baseline.

    Returns:
        The alerts to be sent.
    """
    baseline_duration = policy.damage_baseline_duration
    daily_totals = list_daily_totals(connection, camera, first_day - baseline_duration, last_day + baseline_duration)
    alerts_to_send = []
    for totals in daily_totals:
        if totals.day < first_day:
            continue
        compared_days = [other for other in daily_totals if totals.day - baseline_duration <= other.day <= totals.day]
        if not is_damage_spreading(compared_days, policy):
            continue
        photo = find_peak_damage_photo(connection, camera.id, totals.day)
        if photo:
            level = totals.other_lesion_count / totals.ok_count
            alerts_to_send += _raise_or_extend_alert(connection, photo, level, policy)
    return alerts_to_send


def revalidate_damage_alerts(connection: Connection, camera: Camera, since: datetime, policy: AlertPolicy) -> None:
    """Withdraw or restore each damage alert of `camera` with evidence from `since` on, as after a review.

    An alert is valid only while its photo shows at least `policy.min_damage_lesion_count` non-blast lesions.
    """
    for alert in list_alerts_with_evidence_since(connection, camera.id, since):
        if alert.kind != DAMAGE or not alert.photo_id:
            continue
        photo = get_photo(connection, alert.photo_id)
        if photo:
            is_withdrawn = photo.other_lesion_count < policy.min_damage_lesion_count
            update_alert(connection, alert, replace(alert, is_withdrawn=is_withdrawn))


def _raise_or_extend_alert(connection: Connection, photo: Photo, level: float, policy: AlertPolicy) -> list[Alert]:
    """Record that `photo` shows damage spreading at `level` lesions per photo, and return the new alert, if any.

    A recent alert is extended instead, unless `level` is an escalation of it.
    """
    details: AlertDetails = {"disease": _find_dominant_disease(connection, photo), "lesions": photo.other_lesion_count}
    recent_alert = _find_recent_alert(connection, photo, policy)
    if recent_alert:
        if photo.taken_at <= recent_alert.last_seen_at:
            return []
        if level < policy.compute_escalation_threshold(recent_alert.level or 0):
            extended_alert = replace(recent_alert, last_evidence_at=photo.taken_at, photo_id=photo.id, details=details)
            update_alert(connection, recent_alert, extended_alert)
            return []

    new_alert = Alert(
        id=make_id(DAMAGE, photo.id),
        kind=DAMAGE,
        camera=photo.camera,
        occurred_at=photo.taken_at,
        created_at=clock.now(),
        details=details,
        level=level,
        last_evidence_at=photo.taken_at,
        photo_id=photo.id,
    )
    add_alert(connection, new_alert)
    return [new_alert]


def _find_dominant_disease(connection: Connection, photo: Photo) -> str:
    """Return the most frequent disease other than blast in `photo`, which must have a lesion of one."""
    lesions = list_counted_lesions(connection, photo)
    disease_counts = Counter(lesion.get_effective_disease(photo.is_cleared) for lesion in lesions)
    return next(disease for disease, _ in disease_counts.most_common() if disease and disease != BLAST)


def _find_recent_alert(connection: Connection, photo: Photo, policy: AlertPolicy) -> Alert | None:
    """Return the camera's latest valid damage alert within `policy.damage_repeat_interval` of `photo`."""
    start = photo.taken_at - policy.damage_repeat_interval
    end = photo.taken_at + policy.damage_repeat_interval
    for alert in reversed(list_alerts_with_evidence_since(connection, photo.camera, start)):
        if alert.kind == DAMAGE and alert.is_valid and alert.occurred_at <= end:
            return alert
    return None
