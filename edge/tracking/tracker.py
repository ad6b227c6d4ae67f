"""Updating the stored tracks with each photo, in whatever order the photos arrive."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from edge.domain.alert_policy import AlertPolicy
from edge.domain.detection import BLAST
from edge.domain.records import Photo, StoredLesion, Track, make_id
from edge.imaging.appearance import LesionObservation
from edge.storage.cameras import get_local_camera
from edge.storage.history import get_latest_photo_time, get_track_margins, list_photo_times
from edge.storage.tracks import TrackKind, get_tracks, list_tracks_near_time, merge_tracks, save_tracks
from edge.tracking.association import associate_observations, is_track_rejected
from edge.tracking.cusum import compute_evidence, find_establishment_time

# A lesion's row, with the position and evidence crop by which it is recognized in other photos.
type ObservedLesion = tuple[StoredLesion, LesionObservation]

# A lesion that has been out of view for longer than this starts a new track when it reappears.
_MAX_TIME_GAPS = {
    TrackKind.SINGLE_PHOTO: timedelta(days=4),
    TrackKind.RECURRING: timedelta(days=4),
    TrackKind.REVIEWED: timedelta(days=30),
}
# The number of tracks of each kind that are loaded for one photo is a base limit plus an allowance for each lesion.
_BASE_TRACK_LIMITS = {TrackKind.SINGLE_PHOTO: 100, TrackKind.RECURRING: 200, TrackKind.REVIEWED: 1000}
_EXTRA_TRACKS_PER_LESION = 3
_TRACK_ID_HEX_DIGITS = 13  # 52 bits, which the floating-point numbers of JavaScript and R represent exactly

# The terms of a track's priority in the review queue.
_RECENCY_PRIORITY_UNIT = timedelta(days=10)  # being seen this much later adds 1
_UNCERTAINTY_SCALE_LOGITS = 2
_UNCOUNTED_UNCERTAINTY_WEIGHT = 0.5  # for a detection that does not count as blast
_RECURRENCE_PRIORITY_WEIGHT = 0.3
_MAX_PRIORITY_PHOTO_COUNT = 30
_ESTABLISHED_PRIORITY_BONUS = 2


def assign_tracks(
    connection: Connection, photo: Photo, observed_lesions: Sequence[ObservedLesion], is_fixed_camera: bool
) -> list[StoredLesion]:
    """Add each of the `observed_lesions` of `photo` to its track, or start a new track, and save the tracks.

    Returns:
        The lesions in the same order, each with its track's id and verdict. They are not stored yet.
    """
    if not observed_lesions:
        return []
    known_tracks = _load_nearby_tracks(connection, photo, len(observed_lesions), TrackKind)
    observations = [observation for _, observation in observed_lesions]
    assignments = associate_observations(observations, known_tracks, photo.taken_at, is_fixed_camera)

    changed_tracks = []
    tracked_lesions = []
    for (lesion, observation), assigned_tracks in zip(observed_lesions, assignments):
        if assigned_tracks:
            track = _merge_assigned_tracks(connection, assigned_tracks)
            track = _extend_track(track, photo, lesion, observation)
        else:
            track = create_track(photo, lesion, observation)
        changed_tracks.append(track)
        tracked_lesions.append(replace(lesion, track_id=track.id, verdict=track.verdict))
    save_tracks(connection, changed_tracks)
    return tracked_lesions


def create_track(photo: Photo, lesion: StoredLesion, observation: LesionObservation) -> Track:
    """Return a new, unsaved track that consists of `lesion` in `photo`. Its id is derived from those two."""
    digest = make_id(photo.id, str(lesion.number))
    appearance = observation.encode_appearance()
    track = Track(
        id=int(digest[:_TRACK_ID_HEX_DIGITS], 16),
        camera=photo.camera,
        photo_id=photo.id,
        lesion_number=lesion.number,
        first_seen_at=photo.taken_at,
        last_seen_at=photo.taken_at,
        first_appearance=appearance,
        last_appearance=appearance,
    )
    return replace(track, review_priority=_compute_review_priority(track, lesion))


def _load_nearby_tracks(
    connection: Connection, photo: Photo, lesion_count: int, kinds: Iterable[TrackKind]
) -> list[Track]:
    """Return the tracks of `kinds` that `photo`'s camera saw around its capture time, in the same crop cycle."""
    nearby_tracks = []
    for kind in kinds:
        limit = _BASE_TRACK_LIMITS[kind] + _EXTRA_TRACKS_PER_LESION * lesion_count
        max_gap = _MAX_TIME_GAPS[kind]
        nearby_tracks += list_tracks_near_time(connection, photo.camera, photo.taken_at, max_gap, kind, limit)

    camera = get_local_camera(connection, photo.camera)
    if camera is None or camera.crop_started_at is None:
        return nearby_tracks
    if photo.taken_at < camera.crop_started_at:
        return [track for track in nearby_tracks if track.first_seen_at < camera.crop_started_at]
    return [track for track in nearby_tracks if track.first_seen_at >= camera.crop_started_at]


def _merge_assigned_tracks(connection: Connection, assigned_tracks: Sequence[Track]) -> Track:
    """Return the one track of a lesion, after merging the two `assigned_tracks` if a late photo has bridged them.

    The track with a verdict keeps its id. If neither has one, the earlier track does.
    """
    if len(assigned_tracks) == 1:
        return assigned_tracks[0]
    earlier, later = sorted(assigned_tracks, key=lambda track: track.first_seen_at)
    target = later if later.verdict else earlier
    source = earlier if later.verdict else later
    merge_tracks(connection, target, source)
    return replace(
        target,
        first_seen_at=earlier.first_seen_at,
        first_appearance=earlier.first_appearance,
        last_seen_at=later.last_seen_at,
        last_appearance=later.last_appearance,
        photo_count=earlier.photo_count + later.photo_count,
        established_at=earlier.established_at or later.established_at,
    )


def _extend_track(track: Track, photo: Photo, lesion: StoredLesion, observation: LesionObservation) -> Track:
    """Return `track` with `lesion` added. `photo` may be earlier than, later than or among the track's photos."""
    track = replace(track, photo_count=track.photo_count + 1)
    # A rejected track keeps the appearance with which it was rejected, so that it cannot gradually become a real
    # lesion that is never reported.
    appearance = None if is_track_rejected(track) else observation.encode_appearance()
    if photo.taken_at < track.first_seen_at:
        track = replace(track, first_seen_at=photo.taken_at, first_appearance=appearance or track.first_appearance)
    if photo.taken_at > track.last_seen_at:
        track = replace(track, last_seen_at=photo.taken_at, last_appearance=appearance or track.last_appearance)
        if not track.verdict and lesion.origin == "found":
            # The newest evidence crop represents the track, because it is the last to be pruned.
            track = replace(track, photo_id=photo.id, lesion_number=lesion.number)
    review_priority = max(track.review_priority or 0, _compute_review_priority(track, lesion))
    return replace(track, review_priority=review_priority)


def _compute_review_priority(track: Track, lesion: StoredLesion) -> float:
    """Return how useful a verdict on `track` would be, given its new `lesion`. Higher values are reviewed first.

    Being established matters most, followed by being recent, being near the model's threshold, and recurring.
    """
    recency = track.last_seen_at.timestamp() / _RECENCY_PRIORITY_UNIT.total_seconds()
    margin = 0.0 if lesion.margin is None else lesion.margin
    uncertainty = math.exp(-abs(margin) / _UNCERTAINTY_SCALE_LOGITS)
    if lesion.origin != "found" or lesion.disease != BLAST:
        uncertainty *= _UNCOUNTED_UNCERTAINTY_WEIGHT
    recurrence = _RECURRENCE_PRIORITY_WEIGHT * math.log(min(track.photo_count, _MAX_PRIORITY_PHOTO_COUNT))
    return recency + uncertainty + recurrence + _get_establishment_bonus(track)


def _get_establishment_bonus(track: Track) -> int:
    return _ESTABLISHED_PRIORITY_BONUS if track.is_established else 0


def update_establishment_times(
    connection: Connection, photo: Photo, photo_lesions: Sequence[StoredLesion], policy: AlertPolicy
) -> None:
    """Recompute and save `established_at` for each track that the new or edited `photo` can affect.

    `photo` and its `photo_lesions` must already be stored.
    """
    since = photo.taken_at
    affected_tracks = _find_affected_tracks(connection, photo, photo_lesions, policy)
    influence_end = since + policy.evidence_window + policy.independent_photo_interval
    establishment_times = _find_establishment_times(connection, affected_tracks, since, influence_end, policy)

    changed_tracks = []
    for track, established_at in zip(affected_tracks, establishment_times):
        if established_at is None and track.established_at is not None:
            # The track may still be established by photos that are beyond this photo's influence.
            track_end = max(track.established_at, track.last_seen_at)
            (established_at,) = _find_establishment_times(connection, [track], since, track_end, policy)
        if established_at != track.established_at:
            changed_tracks.append(_set_establishment_time(track, established_at))
    save_tracks(connection, changed_tracks)


def _find_affected_tracks(
    connection: Connection, photo: Photo, photo_lesions: Sequence[StoredLesion], policy: AlertPolicy
) -> list[Track]:
    """Return the recurring tracks whose establishment time may depend on `photo`."""
    is_edited = photo.revision > 0
    if is_edited or _is_late_photo(connection, photo):
        kinds = [TrackKind.RECURRING, TrackKind.REVIEWED]
        candidate_tracks = _load_nearby_tracks(connection, photo, len(photo_lesions), kinds)
    else:
        # The newest photo cannot undo an establishment, so only tracks whose evidence it increases can change.
        gaining_track_ids = [
            lesion.track_id
            for lesion in photo_lesions
            if compute_evidence(lesion.margin, policy) > policy.evidence_decay_per_photo
        ]
        candidate_tracks = get_tracks(connection, gaining_track_ids)

    affected_tracks = []
    for track in candidate_tracks:
        was_established_earlier = track.established_at is not None and track.established_at < photo.taken_at
        if track.photo_count > 1 and track.last_seen_at >= photo.taken_at and not was_established_earlier:
            affected_tracks.append(track)
    return affected_tracks


def _is_late_photo(connection: Connection, photo: Photo) -> bool:
    """Return whether `photo`'s camera already has a usable photo that was taken later."""
    latest_photo_time = get_latest_photo_time(connection, photo.camera)
    return latest_photo_time is not None and latest_photo_time > photo.taken_at


def _find_establishment_times(
    connection: Connection, tracks: Sequence[Track], since: datetime, until: datetime, policy: AlertPolicy
) -> list[datetime | None]:
    """Return, for each of one camera's `tracks`, when it becomes established between `since` and `until`, if at all."""
    if not tracks:
        return []
    camera_id = tracks[0].camera
    evidence_start = max(since - policy.evidence_window, min(track.first_seen_at for track in tracks))
    # The first photo's weight depends on the time since the photo before it.
    start = evidence_start - policy.independent_photo_interval
    photo_times = list_photo_times(connection, camera_id, start, until)
    margins_by_track_id = get_track_margins(connection, camera_id, [track.id for track in tracks], start, until)
    return [find_establishment_time(photo_times, margins_by_track_id[track.id], since, policy) for track in tracks]


def _set_establishment_time(track: Track, established_at: datetime | None) -> Track:
    """Return `track` with `established_at`, and with its review priority adjusted if it is in the review queue."""
    updated_track = replace(track, established_at=established_at)
    if not track.review_priority:
        return updated_track
    bonus_change = _get_establishment_bonus(updated_track) - _get_establishment_bonus(track)
    return replace(updated_track, review_priority=track.review_priority + bonus_change)
