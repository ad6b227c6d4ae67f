"""Queries on tracks. A track groups the detections of one lesion across a camera's photos."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from sqlalchemy import BigInteger, Connection, bindparam, delete, exists, func, select, type_coerce, update

from edge.domain.records import Track
from edge.storage.database import build_edit_values, load_record, load_records, select_records, to_row, upsert_rows
from edge.storage.photos import LESION_COUNT_VALUES, update_photos
from edge.storage.schema import UtcTimestamp, alerts, lesions, tracks


class TrackKind(Enum):
    """A partition of the tracks. Each kind is queried separately, so that many of one cannot displace the others."""

    SINGLE_PHOTO = auto()  # without a verdict, and seen in one photo
    RECURRING = auto()  # without a verdict, and seen in several photos
    REVIEWED = auto()  # with a verdict


SELECT_TRACKS = select_records(tracks, Track)
# A condition on a row of `tracks`: the track has recurred often enough to be believed as possible blast.
IS_ESTABLISHED = tracks.c.established_at.is_not(None)
# A condition on a row of `lesions`: the lesion belongs to such a track.
HAS_ESTABLISHED_TRACK = exists().where(tracks.c.id == lesions.c.track_id, IS_ESTABLISHED)

# Appending "" to a column stops the query planner from using that column's index. Unreviewed tracks are best found by
# camera and time, because few tracks are recent. Reviewed tracks are best found by verdict, because few have one.
_MATCHES_CAMERA = tracks.c.camera == bindparam("camera_id")
_MATCHES_CAMERA_UNINDEXED = tracks.c.camera + "" == bindparam("camera_id")
_IS_REVIEWED = tracks.c.verdict > ""
_IS_UNREVIEWED_UNINDEXED = (tracks.c.verdict + "").is_(None)

_TIME_DISTANCE = func.abs(type_coerce(tracks.c.last_seen_at - bindparam("timestamp", type_=UtcTimestamp), BigInteger))
_SELECT_NEAREST = (
    SELECT_TRACKS.where(tracks.c.last_seen_at >= bindparam("start"))
    .where(tracks.c.first_seen_at <= bindparam("end"))
    .order_by(_TIME_DISTANCE)
    .limit(bindparam("limit"))
)
_SELECT_NEAREST_BY_KIND = {
    TrackKind.SINGLE_PHOTO: _SELECT_NEAREST.where(_MATCHES_CAMERA, _IS_UNREVIEWED_UNINDEXED, tracks.c.photo_count == 1),
    TrackKind.RECURRING: _SELECT_NEAREST.where(_MATCHES_CAMERA, _IS_UNREVIEWED_UNINDEXED, tracks.c.photo_count > 1),
    TrackKind.REVIEWED: _SELECT_NEAREST.where(_MATCHES_CAMERA_UNINDEXED, _IS_REVIEWED),
}
_SELECT_BY_IDS = SELECT_TRACKS.where(tracks.c.id.in_(bindparam("track_ids", expanding=True)))
_SELECT_LATEST_UNREVIEWED = (
    SELECT_TRACKS.where(_MATCHES_CAMERA, IS_ESTABLISHED, _IS_UNREVIEWED_UNINDEXED)
    .order_by(tracks.c.last_seen_at.desc())
    .limit(1)
)


def get_track(connection: Connection, track_id: int) -> Track | None:
    """Return the track `track_id`, or None if it does not exist."""
    return load_record(connection, Track, SELECT_TRACKS.where(tracks.c.id == track_id))


def get_tracks(connection: Connection, track_ids: Collection[int | None]) -> list[Track]:
    """Return the tracks with `track_ids`, in no particular order. None and unknown ids are ignored."""
    if not track_ids:
        return []
    return load_records(connection, Track, _SELECT_BY_IDS, track_ids=list(track_ids))


def get_established_track_ids(connection: Connection, track_ids: Collection[int | None]) -> set[int]:
    """Return the subset of `track_ids` whose tracks are established."""
    return set(connection.scalars(select(tracks.c.id).where(tracks.c.id.in_(track_ids), IS_ESTABLISHED)))


def get_latest_unreviewed_track(connection: Connection, camera_id: str) -> Track | None:
    """Return the most recently seen track of `camera_id` that is established and has no verdict."""
    return load_record(connection, Track, _SELECT_LATEST_UNREVIEWED, camera_id=camera_id)


def list_tracks_near_time(
    connection: Connection, camera_id: str, timestamp: datetime, max_gap: timedelta, kind: TrackKind, limit: int
) -> list[Track]:
    """Return up to `limit` tracks of `kind` that `camera_id` saw within `max_gap` before or after `timestamp`.

    They are ordered by the distance between `timestamp` and the time at which each was last seen.
    """
    return load_records(
        connection,
        Track,
        _SELECT_NEAREST_BY_KIND[kind],
        camera_id=camera_id,
        timestamp=timestamp,
        start=timestamp - max_gap,
        end=timestamp + max_gap,
        limit=limit,
    )


def list_track_photo_ids(connection: Connection, track_id: int) -> list[str]:
    """Return the ids of the photos that show the track `track_id`."""
    return list(connection.scalars(select(lesions.c.photo_id).where(lesions.c.track_id == track_id)))


def save_tracks(connection: Connection, changed_tracks: Sequence[Track]) -> None:
    """Insert `changed_tracks`, overwriting any stored tracks with the same ids."""
    upsert_rows(connection, tracks, [to_row(track) for track in changed_tracks])


def set_track_verdict(connection: Connection, track_id: int, verdict: str | None) -> None:
    """Set `verdict` on the track `track_id` and on all its lesions, and recount their photos. None removes it."""
    connection.execute(update(tracks).where(tracks.c.id == track_id).values(verdict=verdict))
    _update_track_lesions(connection, track_id, {"verdict": verdict})


def merge_tracks(connection: Connection, target: Track, source: Track) -> None:
    """Move the lesions and alerts of `source` to `target`, and delete `source`. The lesions take `target`'s verdict."""
    _update_track_lesions(connection, source.id, {"track_id": target.id, "verdict": target.verdict})
    update_source_alerts = update(alerts).where(alerts.c.track_id == source.id)
    connection.execute(update_source_alerts.values(track_id=target.id, **build_edit_values(alerts)))
    connection.execute(delete(tracks).where(tracks.c.id == source.id))


def _update_track_lesions(connection: Connection, track_id: int, field_values: dict[str, str | int | None]) -> None:
    """Set `field_values` on every lesion of the track `track_id`, and recount the lesions of their photos."""
    photo_ids = list_track_photo_ids(connection, track_id)
    update_lesions = update(lesions).where(lesions.c.track_id == track_id)
    connection.execute(update_lesions.values(field_values | build_edit_values(lesions)))
    update_photos(connection, photo_ids, **LESION_COUNT_VALUES)
