"""Reconciling a camera's stored outbreaks and sightings with its history, in the transaction that changed the history.

The alert rule is run again over every frame that the change can affect, and each result is matched with the alert
that already describes it. The outcome therefore depends neither on the order of the photos nor on that of the reviews.

An alert that no longer applies becomes either void, which hides it, or withdrawn, which stays visible to the user.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection

from edge.alerting.follow_ups import announce_withdrawal, cancel_withdrawal, update_outbreak_endings
from edge.alerting.rules import Outbreak, Sighting, find_outbreaks, find_sightings
from edge.domain.alert_policy import AlertPolicy, OutbreakCause
from edge.domain.detection import BLAST
from edge.domain.records import OUTBREAK, SIGHTING, Alert, Camera, Frame, make_id
from edge.storage.alerts import add_alert, get_alert, list_alerts_with_evidence_since, list_sightings, update_alert
from edge.storage.cameras import update_camera
from edge.storage.deliveries import get_delivered_alert_ids
from edge.storage.history import get_latest_photo_time, list_frames, list_photo_times_before
from edge.storage.reviews import get_last_confirmation_time
from edge.storage.tracks import get_latest_unreviewed_track, get_tracks
from edge.system import clock

_SIGHTING_LEVEL = 1.0  # lesions per photo


@dataclass(frozen=True)
class HistoryChange:
    """Photos of one camera, taken within a time range, that have been added, moved, discarded or reviewed."""

    camera: Camera
    first_taken_at: datetime
    last_taken_at: datetime
    is_review: bool = False


def reconcile_alerts(connection: Connection, change: HistoryChange, policy: AlertPolicy) -> list[Alert]:
    """Update the camera's outbreaks, sightings and follow-ups after `change`, and return the alerts to be sent."""
    camera = change.camera
    latest_photo_time = get_latest_photo_time(connection, camera.id) or change.last_taken_at
    start = _find_evaluation_start(connection, change, latest_photo_time, policy)
    # Earlier sightings are needed for the rate limit, and earlier outbreaks may still be open.
    alerts_since = start - policy.sighting_period
    stored_alerts = list_alerts_with_evidence_since(connection, camera.id, alerts_since)

    is_newest_photo_added = not change.is_review and latest_photo_time == change.first_taken_at
    if is_newest_photo_added and not stored_alerts:
        new_frames = list_frames(connection, camera, start, latest_photo_time, policy)
        if new_frames and not any(frame.effective_lesion_count for frame in new_frames):
            # This is the common case: a healthy field needs no evaluation of the rule.
            return update_outbreak_endings(connection, camera, alerts_since, policy)

    context_times = list_photo_times_before(connection, camera.id, start, policy.max_window_frame_count)
    context_start = max(min(context_times, default=start), start - policy.window_duration)
    frames = list_frames(connection, camera, context_start, latest_photo_time, policy)

    alerts_to_send = []
    for cycle_frames, cycle_alerts in _split_by_crop_cycle(camera, frames, stored_alerts):
        reported_alert_ids = _get_reported_alert_ids(connection, cycle_alerts)
        reconciler = _Reconciler(connection, change, policy, cycle_frames, start, reported_alert_ids)
        outbreak_alerts = [alert for alert in cycle_alerts if alert.kind == OUTBREAK]
        sighting_alerts = [alert for alert in cycle_alerts if alert.kind == SIGHTING]
        outbreaks = reconciler.reconcile_outbreaks(outbreak_alerts)
        reconciler.reconcile_sightings(sighting_alerts, outbreaks)
        alerts_to_send += reconciler.alerts_to_send
    alerts_to_send += update_outbreak_endings(connection, camera, alerts_since, policy)
    update_suspected_until(connection, camera, latest_photo_time, policy)
    return alerts_to_send


def update_suspected_until(
    connection: Connection, camera: Camera, reference_time: datetime, policy: AlertPolicy
) -> None:
    """Store the time until which the established tracks of `camera` that have no verdict make it SUSPECTED.

    Such a track is suspect until `policy.outbreak_end_delay` after it was last seen. If it has a sighting within
    `policy.alert_lookback` of `reference_time`, the longer `policy.finding_lifetime` applies.
    """
    recent_alerts = list_alerts_with_evidence_since(connection, camera.id, reference_time - policy.alert_lookback)
    sighted_track_ids = {alert.track_id for alert in recent_alerts if alert.is_valid and alert.track_id is not None}
    sighted_tracks = get_tracks(connection, sighted_track_ids)
    suspect_durations = [(track, policy.finding_lifetime) for track in sighted_tracks if not track.verdict]
    latest_track = get_latest_unreviewed_track(connection, camera.id)
    if latest_track:
        suspect_durations.append((latest_track, policy.outbreak_end_delay))

    expiry_times = []
    for track, duration in suspect_durations:
        if camera.crop_started_at is None or track.last_seen_at >= camera.crop_started_at:
            expiry_times.append(track.last_seen_at + duration)
    suspected_until = max(expiry_times, default=None)
    if suspected_until != camera.suspected_until:
        update_camera(connection, camera.id, suspected_until=suspected_until)


def _find_evaluation_start(
    connection: Connection, change: HistoryChange, latest_photo_time: datetime, policy: AlertPolicy
) -> datetime:
    """Return the earliest capture time at which `change` can alter the result of the alert rule."""
    camera_id = change.camera.id
    # An outbreak's level depends on the photos after its first, so the change affects a few earlier photos.
    earlier_times = list_photo_times_before(connection, camera_id, change.first_taken_at, policy.level_frame_count - 1)
    start = min(earlier_times, default=change.first_taken_at)
    is_late = latest_photo_time > change.first_taken_at
    if not change.is_review and not is_late:
        return start
    # The change may lie within an outbreak, which must then be evaluated again from its beginning.
    reachable_alerts = list_alerts_with_evidence_since(connection, camera_id, start - policy.outbreak_end_delay)
    outbreak_start_times = [alert.occurred_at for alert in reachable_alerts if alert.kind == OUTBREAK]
    return min([start, *outbreak_start_times])


def _split_by_crop_cycle(
    camera: Camera, frames: list[Frame], alerts: list[Alert]
) -> list[tuple[list[Frame], list[Alert]]]:
    """Split `frames` and `alerts` at `camera.crop_started_at`, so that nothing carries over into a new planting."""
    boundary = camera.crop_started_at
    if boundary is None:
        return [(frames, alerts)]
    earlier_frames = [frame for frame in frames if frame.taken_at < boundary]
    earlier_alerts = [alert for alert in alerts if alert.occurred_at < boundary]
    later_frames = [frame for frame in frames if frame.taken_at >= boundary]
    later_alerts = [alert for alert in alerts if alert.occurred_at >= boundary]
    return [(earlier_frames, earlier_alerts), (later_frames, later_alerts)]


def _get_reported_alert_ids(connection: Connection, alerts: Sequence[Alert]) -> set[str]:
    """Return the ids of the `alerts` that the user knows of, because they were delivered or acknowledged."""
    delivered_ids = get_delivered_alert_ids(connection, [alert.id for alert in alerts])
    acknowledged_ids = {alert.id for alert in alerts if alert.acknowledged_at}
    return delivered_ids | acknowledged_ids


class _Reconciler:
    """Reconciles the alerts of one camera within one crop cycle, and collects those to send in `alerts_to_send`."""

    def __init__(
        self,
        connection: Connection,
        change: HistoryChange,
        policy: AlertPolicy,
        frames: list[Frame],
        start: datetime,
        reported_alert_ids: set[str],
    ) -> None:
        self._connection = connection
        self._change = change
        self._policy = policy
        self._frames = frames
        self._start = start  # earlier frames are only context, and earlier alerts keep their start times
        self._reported_alert_ids = reported_alert_ids
        self.alerts_to_send: list[Alert] = []

    def reconcile_outbreaks(self, stored_alerts: Sequence[Alert]) -> list[Outbreak]:
        """Find the outbreaks in the frames, make `stored_alerts` agree with them, and return them."""
        earlier_alerts = [alert for alert in stored_alerts if alert.occurred_at < self._start and alert.is_valid]
        previous_alert = max(earlier_alerts, key=lambda alert: alert.last_seen_at, default=None)
        previous_outbreak = None
        if previous_alert:
            last_seen_at = min(previous_alert.last_seen_at, self._start)
            previous_outbreak = replace(_to_outbreak(previous_alert), last_seen_at=last_seen_at)
        affected_alerts = [self._mark_if_reviewed(alert) for alert in stored_alerts if alert.occurred_at >= self._start]

        outbreaks = find_outbreaks(
            self._frames,
            self._start,
            previous_outbreak,
            self._get_retained_outbreaks(affected_alerts),
            self._policy,
            is_scout=self._change.camera.is_occasional,
        )
        new_outbreaks = outbreaks
        if previous_alert:
            self._update_outbreak_alert(previous_alert, outbreaks[0])
            new_outbreaks = outbreaks[1:]

        unmatched_alerts = list(affected_alerts)
        for outbreak in reversed(new_outbreaks):
            matching_alert = self._find_matching_alert(outbreak, unmatched_alerts)
            if matching_alert:
                unmatched_alerts.remove(matching_alert)
                self._update_outbreak_alert(matching_alert, outbreak)
            else:
                self._add_outbreak_alert(outbreak, affected_alerts)
        for alert in unmatched_alerts:
            is_absorbed = any(_is_overlapping(alert, outbreak) for outbreak in outbreaks)
            self._invalidate_outbreak_alert(alert, is_absorbed)
        return outbreaks

    def _mark_if_reviewed(self, alert: Alert) -> Alert:
        """Return `alert`, marked and stored as reviewed if the change is a review that can concern it."""
        if not self._change.is_review or not alert.is_valid or alert.occurred_at > self._change.last_taken_at:
            return alert
        reviewed_alert = replace(alert, is_reviewed=True)
        update_alert(self._connection, alert, reviewed_alert)
        return reviewed_alert

    def _get_retained_outbreaks(self, alerts: Sequence[Alert]) -> list[Outbreak]:
        """Return the outbreaks of the `alerts` that the user knows of, which last while any of their lesions does."""
        retained_outbreaks = []
        for alert in alerts:
            is_known_to_user = alert.is_reviewed or alert.id in self._reported_alert_ids
            outbreak = _to_outbreak(alert)
            # An outbreak that rests on a verdict is not retained, because it must end if that verdict is undone.
            if is_known_to_user and not alert.is_void and outbreak.cause != OutbreakCause.CONFIRMED:
                retained_outbreaks.append(outbreak)
        return retained_outbreaks

    def _find_matching_alert(self, outbreak: Outbreak, alerts: Sequence[Alert]) -> Alert | None:
        """Return the best of the `alerts` that overlap `outbreak` in time, or None if none does."""

        def get_preference_key(alert: Alert) -> tuple[object, ...]:
            starts_within_outbreak = alert.occurred_at >= outbreak.started_at
            is_reported = alert.id in self._reported_alert_ids
            return alert.is_valid, starts_within_outbreak, is_reported, alert.occurred_at

        overlapping_alerts = [alert for alert in alerts if _is_overlapping(alert, outbreak)]
        return max(overlapping_alerts, key=get_preference_key, default=None)

    def _update_outbreak_alert(self, alert: Alert, outbreak: Outbreak) -> None:
        """Make `alert` describe `outbreak`. If it was void or withdrawn, it is restored and is to be sent."""
        updated_alert = replace(_apply_outbreak(alert, outbreak), is_withdrawn=False, is_void=False)
        if alert.is_reviewed and self._has_confirmed_lesion(updated_alert):
            updated_alert = replace(updated_alert, details={**updated_alert.details, "confirmed": True})
        update_alert(self._connection, alert, updated_alert)
        if alert.is_withdrawn:
            cancel_withdrawal(self._connection, updated_alert)
        if not alert.is_valid and not updated_alert.is_muted:
            self.alerts_to_send.append(updated_alert)

    def _has_confirmed_lesion(self, alert: Alert) -> bool:
        confirmed_at = get_last_confirmation_time(self._connection, alert.camera, alert.occurred_at, alert.last_seen_at)
        return confirmed_at is not None

    def _add_outbreak_alert(self, outbreak: Outbreak, existing_alerts: Sequence[Alert]) -> None:
        """Store a new alert for `outbreak`.

        It is muted if one of `existing_alerts` already reports that period, as when a review or a late photo has split
        an outbreak in two.
        """
        outbreak_end = outbreak.last_seen_at + self._policy.outbreak_end_delay
        is_muted = any(
            alert.is_valid and outbreak.started_at <= alert.last_seen_at and alert.occurred_at <= outbreak_end
            for alert in existing_alerts
        )
        new_alert = _apply_outbreak(self._create_alert(OUTBREAK, outbreak.started_at), outbreak)
        add_alert(self._connection, replace(new_alert, is_muted=is_muted))
        if not is_muted:
            self.alerts_to_send.append(new_alert)

    def _invalidate_outbreak_alert(self, alert: Alert, is_absorbed: bool) -> None:
        """Void or withdraw an `alert` that matches no outbreak. If the user knows of it, it stays in the history.

        `is_absorbed` means that its period now belongs to an outbreak that has another alert.
        """
        is_reported = alert.id in self._reported_alert_ids or bool(alert.legacy_text)
        if not alert.is_valid or (is_absorbed and is_reported):
            return
        if is_absorbed or not (is_reported or alert.is_reviewed):
            update_alert(self._connection, alert, replace(alert, is_void=True))
            return
        withdrawn_alert = replace(alert, is_withdrawn=True)
        update_alert(self._connection, alert, withdrawn_alert)
        self.alerts_to_send += announce_withdrawal(self._connection, withdrawn_alert, self._policy)

    def reconcile_sightings(self, stored_alerts: list[Alert], outbreaks: Sequence[Outbreak]) -> None:
        """Find the sightings in the frames outside `outbreaks`, and make `stored_alerts` agree with them.

        A sighting is final once it has been reported or answered, or if it precedes the evaluated frames. Any other
        sighting is provisional, and is moved or voided as the rule requires.
        """
        visible_track_ids: set[int] = set()
        for frame in self._frames:
            if frame.taken_at >= self._start:
                visible_track_ids.update(frame.recurring_track_ids)
        stored_track_ids = {alert.track_id for alert in stored_alerts}
        older_alerts = list_sightings(self._connection, visible_track_ids - stored_track_ids)
        tracks = get_tracks(self._connection, stored_track_ids | visible_track_ids)
        verdicts = {track.id: track.verdict for track in tracks}

        final_sighting_times = {}
        provisional_alerts = {}
        for alert in stored_alerts + older_alerts:
            track_id = alert.track_id or 0
            verdict = verdicts.get(track_id)
            is_final = verdict or alert.occurred_at < self._start or alert.id in self._reported_alert_ids
            if is_final and not alert.is_void:
                final_sighting_times[track_id] = alert.occurred_at
                is_rejected = verdict not in (None, BLAST)
                update_alert(self._connection, alert, replace(alert, is_muted=bool(verdict), is_withdrawn=is_rejected))
            else:
                provisional_alerts[track_id] = alert

        for sighting in find_sightings(self._frames, self._start, final_sighting_times, outbreaks, self._policy):
            self._store_sighting(sighting, provisional_alerts.pop(sighting.track_id, None))
        for alert in provisional_alerts.values():
            update_alert(self._connection, alert, replace(alert, is_void=True))

    def _store_sighting(self, sighting: Sighting, provisional_alert: Alert | None) -> None:
        """Move `provisional_alert` to `sighting`, or add a new alert if the track has none."""
        alert = replace(
            provisional_alert or self._create_alert(SIGHTING, sighting.taken_at),
            track_id=sighting.track_id,
            occurred_at=sighting.taken_at,
            last_evidence_at=sighting.taken_at,
            photo_id=sighting.photo_id,
            level=_SIGHTING_LEVEL,
            is_void=False,
            is_muted=False,
            is_withdrawn=False,
        )
        if provisional_alert:
            update_alert(self._connection, provisional_alert, alert)
        else:
            add_alert(self._connection, alert)
            self.alerts_to_send.append(alert)

    def _create_alert(self, kind: str, taken_at: datetime) -> Alert:
        """Return a new, unsaved alert of `kind` for the frame at `taken_at`.

        Its id is derived from the photo's id, so that scanning the photo again after a restore yields the same alert.
        """
        photo_id = next(frame.photo_id for frame in self._frames if frame.taken_at == taken_at)
        alert_id = make_id(kind, photo_id)
        while get_alert(self._connection, alert_id):
            alert_id = make_id(alert_id)
        return Alert(alert_id, kind, self._change.camera.id, occurred_at=taken_at, created_at=clock.now())


def _is_overlapping(alert: Alert, outbreak: Outbreak) -> bool:
    return alert.occurred_at <= outbreak.last_seen_at and outbreak.started_at <= alert.last_seen_at


def _to_outbreak(alert: Alert) -> Outbreak:
    """Return the outbreak that `alert` describes. The defaults are for alerts from 0.2.0, which have no details."""
    return Outbreak(
        cause=str(alert.details.get("cause", OutbreakCause.HIGH_MEAN_COUNT)),
        started_at=alert.occurred_at,
        last_seen_at=alert.last_seen_at,
        level=alert.level or 0,
        peak_photo_id=alert.photo_id or "",
        peak_lesion_count=int(alert.details.get("lesions", 0)),
    )


def _apply_outbreak(alert: Alert, outbreak: Outbreak) -> Alert:
    """Return `alert` with the period, level, peak photo and cause of `outbreak`."""
    if alert.legacy_text:
        # Release 0.2.0 stored the message itself, which names the alert's start time and photo, so those must stay.
        return replace(alert, last_evidence_at=max(outbreak.last_seen_at, alert.occurred_at))
    return replace(
        alert,
        occurred_at=outbreak.started_at,
        last_evidence_at=outbreak.last_seen_at,
        level=outbreak.level,
        photo_id=outbreak.peak_photo_id,
        details={"cause": str(outbreak.cause), "lesions": outbreak.peak_lesion_count},
    )
