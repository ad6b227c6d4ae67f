"""Follow-up alerts, which report once that an outbreak has ended or that its alert is withdrawn.

A follow-up is raised only if the outbreak's own alert was delivered.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import zip_longest

from sqlalchemy import Connection

from edge.domain.alert_policy import AlertPolicy
from edge.domain.records import ENDED, OUTBREAK, WITHDRAWN, Alert, Camera, make_id
from edge.storage.alerts import (
    add_alert,
    get_alert,
    list_alerts_with_evidence_since,
    list_newest_alerts,
    list_ongoing_alerts,
    reopen_alert,
    update_alert,
)
from edge.storage.deliveries import get_delivered_alert_ids, reset_deliveries
from edge.storage.history import find_first_blast_free_time
from edge.storage.reviews import get_last_confirmation_time
from edge.system import clock

# An undelivered withdrawal covers later ones for its camera, if it is this recent and among the newest alerts.
_MAX_PENDING_WITHDRAWAL_AGE = timedelta(days=1)
_PENDING_WITHDRAWAL_SEARCH_LIMIT = 10


def update_outbreak_endings(
    connection: Connection, camera: Camera, since: datetime, policy: AlertPolicy
) -> list[Alert]:
    """Set or clear `ended_at` on the outbreaks of `camera` that are ongoing or have evidence from `since` on.

    An outbreak ends at the earliest of a blast-free photo, the start of the next outbreak, and the start of a new crop
    cycle. Only the first of these is announced, and only for the camera's last outbreak.

    Returns:
        The follow-ups to be sent.
    """
    recent_outbreaks = _list_valid_outbreaks(connection, camera.id, since)
    ongoing_outbreaks = list_ongoing_alerts(connection, camera.id, OUTBREAK)
    outbreaks_by_id = {outbreak.id: outbreak for outbreak in recent_outbreaks + ongoing_outbreaks}
    outbreaks = sorted(outbreaks_by_id.values(), key=lambda outbreak: (outbreak.last_seen_at, outbreak.occurred_at))

    follow_ups = []
    for outbreak, next_outbreak in zip_longest(outbreaks, outbreaks[1:]):
        observed_end = _find_observed_end(connection, outbreak, policy)
        end_times = [observed_end] if observed_end else []
        if next_outbreak:
            end_times.append(max(next_outbreak.occurred_at, outbreak.last_seen_at))
        if camera.crop_started_at and outbreak.occurred_at < camera.crop_started_at:
            end_times.append(camera.crop_started_at)
        ended_at = min(end_times, default=None)
        update_alert(connection, outbreak, replace(outbreak, ended_at=ended_at))

        if ended_at and not outbreak.ended_at and not next_outbreak and ended_at == observed_end:
            follow_ups += _announce_follow_up(connection, ENDED, outbreak, ended_at, policy)
        elif outbreak.ended_at and not ended_at:
            _cancel_follow_up(connection, ENDED, outbreak)
    return follow_ups


def announce_withdrawal(connection: Connection, outbreak: Alert, policy: AlertPolicy) -> list[Alert]:
    """Raise the follow-up that `outbreak` is withdrawn, and return it in a list if it is to be sent.

    An escalated outbreak has several alerts. They share one follow-up, so none is raised while another is pending.
    """
    now = clock.now()
    for alert in list_newest_alerts(connection, _PENDING_WITHDRAWAL_SEARCH_LIMIT):
        is_camera_withdrawal = alert.kind == WITHDRAWN and alert.camera == outbreak.camera and alert.is_valid
        is_recent = now - alert.occurred_at < _MAX_PENDING_WITHDRAWAL_AGE
        if is_camera_withdrawal and is_recent and not _is_delivered(connection, alert):
            return []
    return _announce_follow_up(connection, WITHDRAWN, outbreak, now, policy)


def cancel_withdrawal(connection: Connection, outbreak: Alert) -> None:
    """Void the withdrawal of `outbreak`. If that was delivered, send `outbreak` again, even if it was acknowledged."""
    was_delivered = _cancel_follow_up(connection, WITHDRAWN, outbreak)
    if was_delivered:
        reset_deliveries(connection, outbreak.id)
        reopen_alert(connection, outbreak.id)


def announce_missed_follow_ups(connection: Connection, delivered_alerts: Sequence[Alert], policy: AlertPolicy) -> None:
    """Raise follow-ups for the outbreaks that ended or were withdrawn while their alerts were in transit.

    `delivered_alerts` holds the alerts as they were when their message was composed.
    """
    for delivered_alert in delivered_alerts:
        if delivered_alert.kind != OUTBREAK:
            continue
        outbreak = get_alert(connection, delivered_alert.id)
        if outbreak is None:
            continue
        if outbreak.is_withdrawn:
            if not _has_follow_up(connection, WITHDRAWN, outbreak):
                announce_withdrawal(connection, outbreak, policy)
        elif outbreak.ended_at and not delivered_alert.ended_at and _needs_end_follow_up(connection, outbreak, policy):
            _announce_follow_up(connection, ENDED, outbreak, outbreak.ended_at, policy)


def _needs_end_follow_up(connection: Connection, outbreak: Alert, policy: AlertPolicy) -> bool:
    """Return whether a blast-free photo ended `outbreak`, no later outbreak exists, and the end is unannounced."""
    if outbreak.ended_at != _find_observed_end(connection, outbreak, policy):
        return False
    recent_outbreaks = _list_valid_outbreaks(connection, outbreak.camera, outbreak.last_seen_at)
    has_later_outbreak = any(other.occurred_at > outbreak.occurred_at for other in recent_outbreaks)
    return not has_later_outbreak and not _has_follow_up(connection, ENDED, outbreak)


def _find_observed_end(connection: Connection, outbreak: Alert, policy: AlertPolicy) -> datetime | None:
    """Return the capture time of the blast-free photo that shows `outbreak` to be over, or None if there is none.

    The photo must be later than `policy.outbreak_end_delay` after the outbreak's last evidence. If the user confirmed
    one of its lesions soon after that evidence, the delay runs from the confirmation instead.
    """
    delay = policy.outbreak_end_delay
    blast_free_at = find_first_blast_free_time(connection, outbreak.camera, outbreak.last_seen_at + delay)
    if blast_free_at is None:
        return None
    confirmed_at = get_last_confirmation_time(connection, outbreak.camera, outbreak.occurred_at, outbreak.last_seen_at)
    if confirmed_at and outbreak.last_seen_at < confirmed_at < outbreak.last_seen_at + policy.finding_lifetime:
        return find_first_blast_free_time(connection, outbreak.camera, confirmed_at + delay)
    return blast_free_at


def _find_original_start(connection: Connection, outbreak: Alert, policy: AlertPolicy) -> datetime:
    """Return the start of the first alert in the chain of escalations that led to `outbreak`.

    The user knows an escalated outbreak by the date of its first alert.
    """
    started_at = outbreak.occurred_at
    while True:
        adjacent_outbreaks = _list_valid_outbreaks(connection, outbreak.camera, started_at - policy.outbreak_end_delay)
        earliest_start = min((other.occurred_at for other in adjacent_outbreaks), default=started_at)
        if earliest_start >= started_at:
            return started_at
        started_at = earliest_start


def _announce_follow_up(
    connection: Connection, kind: str, outbreak: Alert, occurred_at: datetime, policy: AlertPolicy
) -> list[Alert]:
    """Store a follow-up of `kind` for `outbreak` and return it in a list, unless `outbreak` was never delivered."""
    if not _is_delivered(connection, outbreak):
        return []
    started_at = _find_original_start(connection, outbreak, policy) if kind == ENDED else outbreak.occurred_at
    follow_up = Alert(
        id=make_id(kind, outbreak.id),
        kind=kind,
        camera=outbreak.camera,
        occurred_at=occurred_at,
        created_at=clock.now(),
        details={"since": started_at.isoformat()},
    )
    previous_follow_up = _get_follow_up(connection, kind, outbreak)
    if previous_follow_up:
        update_alert(connection, previous_follow_up, follow_up)
        reset_deliveries(connection, follow_up.id)
    else:
        add_alert(connection, follow_up)
    return [follow_up]


def _cancel_follow_up(connection: Connection, kind: str, outbreak: Alert) -> bool:
    """Void the follow-up of `kind` for `outbreak`, if it has one, and return whether that had been delivered."""
    follow_up = _get_follow_up(connection, kind, outbreak)
    if follow_up is None or follow_up.is_void:
        return False
    update_alert(connection, follow_up, replace(follow_up, is_void=True))
    return _is_delivered(connection, follow_up)


def _get_follow_up(connection: Connection, kind: str, outbreak: Alert) -> Alert | None:
    return get_alert(connection, make_id(kind, outbreak.id))


def _has_follow_up(connection: Connection, kind: str, outbreak: Alert) -> bool:
    follow_up = _get_follow_up(connection, kind, outbreak)
    return follow_up is not None and follow_up.is_valid


def _is_delivered(connection: Connection, alert: Alert) -> bool:
    return alert.id in get_delivered_alert_ids(connection, [alert.id])


def _list_valid_outbreaks(connection: Connection, camera_id: str, since: datetime) -> list[Alert]:
    """Return the outbreak alerts of `camera_id` with evidence from `since` on that are neither void nor withdrawn."""
    alerts = list_alerts_with_evidence_since(connection, camera_id, since)
    return [alert for alert in alerts if alert.kind == OUTBREAK and alert.is_valid]
