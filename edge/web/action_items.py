"""Action items: the ongoing outbreaks, unreviewed recurring lesions and other damage that need the user's attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.detection import BLAST
from edge.domain.records import DAMAGE, LOCAL_STATION_ID, OUTBREAK, SIGHTING, Alert, Camera, StoredLesion
from edge.domain.states import CameraState, State, StationInfo
from edge.storage.alerts import list_alerts_with_evidence_since
from edge.storage.history import get_evidence_lesions
from edge.storage.reviews import get_review_item, get_track_review
from edge.storage.tracks import get_latest_unreviewed_track
from edge.system import clock

# A sighting stays listed this long after its verdict, so that another item's button does not move under the finger.
_REVIEWED_ITEM_LIFETIME = timedelta(minutes=10)
_RANKS_BY_KIND = {OUTBREAK: 0, SIGHTING: 1, DAMAGE: 2}


@dataclass(frozen=True)
class ActionItem:
    """An alert or a recurring lesion, with the lesions whose crops illustrate it."""

    station_info: StationInfo
    camera_id: str
    alert: Alert | None  # None for a recurring lesion that raised no alert because of the weekly limit on sightings
    lesions: Sequence[StoredLesion]

    @property
    def is_review_request(self) -> bool:
        """Whether the item asks for a verdict on its first lesion."""
        return bool(self.lesions) and (self.alert is None or self.alert.kind == SIGHTING)


def load_alert_item(connection: Connection, alert: Alert, station_info: StationInfo) -> ActionItem:
    """Return the action item for `alert`, which belongs to the station `station_info`."""
    lesions = get_evidence_lesions(connection, alert.photo_id, alert.track_id) if alert.photo_id else []
    if alert.track_id and alert.station == LOCAL_STATION_ID:
        review_item = get_review_item(connection, alert.track_id)
        if review_item:
            lesions = [review_item.lesion]  # the track's latest clear observation
    if alert.kind == OUTBREAK:
        # The number of crops must match the alert's text, which counts blast lesions only.
        blast_lesions = [lesion for lesion in lesions if lesion.get_effective_disease(is_cleared=False) == BLAST]
        lesions = blast_lesions or lesions
    return ActionItem(station_info, alert.camera, alert, lesions)


def list_camera_items(connection: Connection, camera_state: CameraState, station_info: StationInfo) -> list[ActionItem]:
    """Return the action items of the camera in `camera_state`. A retired camera has none."""
    camera = camera_state.camera
    if camera.is_retired:
        return []
    since = clock.now() - DEFAULT_POLICY.alert_lookback
    if camera.crop_started_at:
        since = max(since, camera.crop_started_at)
    recent_alerts = list_alerts_with_evidence_since(connection, camera.id, since, camera.station)
    open_alerts = [alert for alert in reversed(recent_alerts) if _needs_attention(connection, alert, camera)]

    items = []
    if camera_state.outbreak:
        items.append(load_alert_item(connection, camera_state.outbreak, station_info))
    items += [load_alert_item(connection, alert, station_info) for alert in open_alerts]

    # A suspected camera must always offer a lesion to review, even if that lesion raised no alert.
    is_suspected = camera_state.state == State.SUSPECTED and _is_awaiting_verdict(camera)
    has_unreviewed_sighting = any(alert.track_id is not None and not alert.is_muted for alert in open_alerts)
    if is_suspected and not has_unreviewed_sighting and camera.station == LOCAL_STATION_ID:
        track = get_latest_unreviewed_track(connection, camera.id)
        review_item = get_review_item(connection, track.id) if track else None
        if review_item:
            items.append(ActionItem(station_info, camera.id, None, [review_item.lesion]))
    return items


def get_sort_key(item: ActionItem) -> tuple[int, float]:
    """Return a key that orders outbreaks, then review requests, then other damage, each most recently seen first."""
    if item.alert is None:
        return _RANKS_BY_KIND[SIGHTING], 0
    return _RANKS_BY_KIND.get(item.alert.kind, 0), -item.alert.last_seen_at.timestamp()


def _is_awaiting_verdict(camera: Camera) -> bool:
    return camera.suspected_until is not None and clock.now() < camera.suspected_until


def _needs_attention(connection: Connection, alert: Alert, camera: Camera) -> bool:
    """Return whether to list `alert`, if it is a sighting or other damage. The caller handles outbreaks."""
    if alert.kind == DAMAGE:
        return alert.is_valid and clock.now() - alert.last_seen_at < DEFAULT_POLICY.finding_lifetime
    if alert.kind != SIGHTING or alert.is_void:
        return False
    if not alert.is_muted:
        return _is_awaiting_verdict(camera)
    review = get_track_review(connection, alert.track_id or 0)
    return review is not None and clock.now() - review.created_at < _REVIEWED_ITEM_LIFETIME
