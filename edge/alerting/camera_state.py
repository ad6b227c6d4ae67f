"""Computing each camera's current state, for the web page, `edge status`, every report and the fleet alike."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

# A fleet's server does not know a station's sensitivity. No threshold that is used here depends on it.
from edge.domain.alert_policy import DEFAULT_POLICY, OutbreakCause
from edge.domain.detection import UNSURE
from edge.domain.records import DAMAGE, OUTBREAK, Alert, Camera, Photo
from edge.domain.states import STALENESS_LIMIT, CameraState, InactiveReason, State, StationInfo
from edge.storage.alerts import list_alerts_with_evidence_since
from edge.storage.summaries import get_latest_photo, list_daily_totals
from edge.system import clock

# A photo that is dated further into the future, as after the clock was set back, does not describe the present.
_MAX_CLOCK_SKEW = timedelta(hours=1)


def get_camera_states(connection: Connection, station_info: StationInfo) -> list[CameraState]:
    """Return the current state of each camera of `station_info`, including retired cameras."""
    return [get_camera_state(connection, station_info, camera) for camera in station_info.cameras.values()]


def get_camera_state(connection: Connection, station_info: StationInfo, camera: Camera) -> CameraState:
    """Return the current state of `camera`, which belongs to the station `station_info`."""
    now = clock.now()
    latest_photo = get_latest_photo(connection, camera, now + _MAX_CLOCK_SKEW)
    if latest_photo and latest_photo.status == "ok":
        usable_photo: Photo | None = latest_photo
    else:
        usable_photo = get_latest_photo(connection, camera, now + _MAX_CLOCK_SKEW, usable_only=True)
    inactive_reason = _find_inactive_reason(station_info, camera, latest_photo, usable_photo, now)

    # A confirmation restarts an outbreak's lifetime, so its last evidence can be up to two lifetimes old.
    alerts_since = now - 2 * DEFAULT_POLICY.finding_lifetime
    recent_alerts = list_alerts_with_evidence_since(connection, camera.id, alerts_since, camera.station)
    ongoing_outbreaks = [alert for alert in recent_alerts if _is_ongoing_outbreak(alert, now)]
    outbreak = max(ongoing_outbreaks, key=lambda alert: alert.last_seen_at, default=None)

    if camera.is_retired:
        state = State.NOT_WATCHING
    elif outbreak:
        state = State.BLAST
    elif (
        _has_suspect_track(camera, now)
        or _has_unsure_damage(camera, recent_alerts, now)
        or _has_recent_lesions(connection, camera, usable_photo, now)
    ):
        state = State.SUSPECTED
    elif inactive_reason:
        state = State.NOT_WATCHING
    else:
        state = State.NOTHING_SEEN
    return CameraState(camera, state, inactive_reason, outbreak, latest_photo, usable_photo)


def _is_ongoing_outbreak(alert: Alert, now: datetime) -> bool:
    """Return whether `alert` is a valid outbreak that has neither ended nor expired by `now`."""
    if alert.kind != OUTBREAK or not alert.is_valid or alert.ended_at:
        return False
    last_activity_at = alert.last_seen_at
    if alert.details.get("cause") == OutbreakCause.CONFIRMED:
        # It lasts from the user's confirmation, however long ago its lesion was last in view.
        last_activity_at = max(last_activity_at, alert.created_at)
    return now - last_activity_at < DEFAULT_POLICY.finding_lifetime


def _has_suspect_track(camera: Camera, now: datetime) -> bool:
    """Return whether an established track of `camera` is still waiting for a verdict at `now`."""
    return camera.suspected_until is not None and now < camera.suspected_until


def _has_unsure_damage(camera: Camera, alerts: Sequence[Alert], now: datetime) -> bool:
    """Return whether one of `alerts` reports recent damage that may be blast, within the current crop cycle."""
    for alert in alerts:
        if alert.kind != DAMAGE or not alert.is_valid or alert.details["disease"] != UNSURE:
            continue
        is_in_current_cycle = camera.crop_started_at is None or alert.last_seen_at >= camera.crop_started_at
        if is_in_current_cycle and now - alert.last_seen_at < DEFAULT_POLICY.finding_lifetime:
            return True
    return False


def _has_recent_lesions(connection: Connection, camera: Camera, usable_photo: Photo | None, now: datetime) -> bool:
    """Return whether the latest `usable_photo`, or the mean of its day, has enough lesions to be suspect."""
    if usable_photo is None or _is_photo_stale(usable_photo, camera, now):
        return False
    policy = DEFAULT_POLICY
    min_lesion_count = policy.scout_suspect_lesion_count if camera.is_occasional else policy.suspect_lesion_count
    if usable_photo.lesion_count >= min_lesion_count:
        return True
    if camera.crop_started_at and usable_photo.taken_at - camera.crop_started_at < timedelta(days=1):
        return False  # the day's mean may include photos of the previous crop cycle
    daily_totals = list_daily_totals(connection, camera, usable_photo.day, usable_photo.day)
    return any(totals.lesion_count / totals.ok_count >= min_lesion_count for totals in daily_totals)


def _is_photo_stale(photo: Photo, camera: Camera, now: datetime) -> bool:
    """Return whether `photo` is older than `STALENESS_LIMIT` or belongs to the previous crop cycle of `camera`."""
    if camera.crop_started_at and photo.taken_at < camera.crop_started_at:
        return True
    return now - photo.taken_at > STALENESS_LIMIT


def _find_inactive_reason(
    station_info: StationInfo, camera: Camera, latest_photo: Photo | None, usable_photo: Photo | None, now: datetime
) -> InactiveReason | None:
    """Return why `camera` yields no current results, or None if it is working."""
    if camera.is_retired:
        return InactiveReason.RETIRED
    if not station_info.is_scanning:
        return InactiveReason.NO_CONTACT if station_info.last_contact_at else InactiveReason.NO_SCANNER
    if latest_photo is None or _is_photo_stale(latest_photo, camera, now):
        return InactiveReason.NO_PHOTOS
    if usable_photo is None or _is_photo_stale(usable_photo, camera, now):
        return InactiveReason.UNUSABLE
    if latest_photo.status != "ok" and now - usable_photo.taken_at > DEFAULT_POLICY.max_unusable_duration:
        return InactiveReason.UNUSABLE
    return None
