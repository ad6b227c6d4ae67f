"""Queries on a camera's history: the input of the alert rule, and the photos and lesions behind each alert."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sqlalchemy import ColumnElement, Connection, Float, Row, bindparam, exists, func, select

from edge.domain.alert_policy import AlertPolicy
from edge.domain.detection import BLAST
from edge.domain.filters import Period
from edge.domain.records import DAMAGE, LOCAL_STATION_ID, SIGHTING, Alert, Camera, Frame, Photo, StoredLesion
from edge.storage.database import load_record, load_records
from edge.storage.photos import (
    IS_BLAST,
    IS_NOT_REPLACED,
    IS_OTHER_DAMAGE,
    MATCHES_CAMERA,
    PHOTOS_JOIN_LESIONS,
    SELECT_LESIONS,
    SELECT_PHOTOS,
    build_period_conditions,
    get_camera_parameters,
    get_photo,
    list_lesions,
)
from edge.storage.schema import lesions, photos, tracks
from edge.storage.tracks import HAS_ESTABLISHED_TRACK

# The conditions for a usable photo of one of the local station's cameras.
_USABLE_PHOTO_CONDITIONS = (
    photos.c.station == LOCAL_STATION_ID,
    photos.c.camera == bindparam("camera_id"),
    photos.c.status == "ok",
)
_IS_IN_TIME_RANGE = photos.c.taken_at.between(bindparam("start"), bindparam("end"))
_IS_NOT_REJECTED = func.coalesce(lesions.c.verdict, BLAST) == BLAST
_WAS_ESTABLISHED_WHEN_TAKEN = tracks.c.established_at <= photos.c.taken_at
_LESION_LENGTH = func.max(lesions.c.w, lesions.c.h)
_PHOTO_LENGTH = func.max(photos.c.width, photos.c.height)
_MIN_CLOSE_UP_LENGTH = bindparam("close_up_length_fraction", type_=Float) * _PHOTO_LENGTH
_IS_AT_CLOSE_RANGE = _LESION_LENGTH >= _MIN_CLOSE_UP_LENGTH

_SELECT_FRAMES = (
    select(
        photos.c.id,
        photos.c.taken_at,
        photos.c.lesion_count,
        func.group_concat(tracks.c.id).filter(_WAS_ESTABLISHED_WHEN_TAKEN & _IS_NOT_REJECTED),
        func.count().filter(lesions.c.verdict == BLAST),
        func.count().filter(IS_BLAST, _IS_AT_CLOSE_RANGE),
        func.count().filter(IS_BLAST, tracks.c.first_seen_at < photos.c.taken_at),
    )
    # A burst is an outbreak by its lesion count alone, so its lesions and tracks are not read.
    .outerjoin(
        lesions,
        (lesions.c.photo_id == photos.c.id)
        & (photos.c.lesion_count < bindparam("burst_lesion_count"))
        & ~photos.c.is_cleared,
    )
    .outerjoin(tracks, tracks.c.id == lesions.c.track_id)
    .where(*_USABLE_PHOTO_CONDITIONS, _IS_IN_TIME_RANGE)
    .group_by(photos.c.taken_at, photos.c.id)
    .order_by(photos.c.taken_at, photos.c.id)
)
_SELECT_TIMES = select(photos.c.taken_at).where(*_USABLE_PHOTO_CONDITIONS)
_SELECT_TIMES_IN_RANGE = _SELECT_TIMES.distinct().where(_IS_IN_TIME_RANGE).order_by(photos.c.taken_at)
_SELECT_TIMES_NEWEST_FIRST = _SELECT_TIMES.order_by(photos.c.taken_at.desc())
_SELECT_TIMES_BEFORE = _SELECT_TIMES_NEWEST_FIRST.where(photos.c.taken_at < bindparam("end")).limit(bindparam("limit"))
_SELECT_LATEST_TIME = _SELECT_TIMES_NEWEST_FIRST.limit(1)
_SELECT_MARGINS = (
    select(lesions.c.track_id, photos.c.taken_at, lesions.c.margin)
    .join(lesions, lesions.c.photo_id == photos.c.id)
    .where(*_USABLE_PHOTO_CONDITIONS, _IS_IN_TIME_RANGE, ~photos.c.is_cleared)
    # "+ 0" disables the index on track_id, so that the time range is scanned instead of each track's whole history.
    .where((lesions.c.track_id + 0).in_(bindparam("track_ids", expanding=True)))
)


@dataclass(frozen=True)
class SupportingPhoto:
    """A photo that supports an alert, with the lesions in it that do so."""

    photo: Photo
    lesions: list[StoredLesion]


def list_frames(
    connection: Connection, camera: Camera, start: datetime, end: datetime, policy: AlertPolicy
) -> list[Frame]:
    """Return a frame for each usable photo that `camera` took from `start` to `end` inclusive, oldest first.

    `policy` determines which lesions are at close range. A frame with `policy.burst_lesion_count` lesions or more
    has only its lesion count filled in.
    """
    length_fraction = policy.scout_close_up_length_fraction if camera.is_occasional else policy.close_up_length_fraction
    parameters = {
        "camera_id": camera.id,
        "start": start,
        "end": end,
        "close_up_length_fraction": length_fraction,
        "burst_lesion_count": policy.burst_lesion_count,
    }
    return [_to_frame(row) for row in connection.execute(_SELECT_FRAMES, parameters)]


def _to_frame(row: Row) -> Frame:
    photo_id, taken_at, lesion_count, joined_track_ids, confirmed_count, close_range_count, seen_before_count = row
    track_ids = map(int, joined_track_ids.split(",")) if joined_track_ids else ()
    return Frame(
        photo_id,
        taken_at,
        lesion_count,
        recurring_track_ids=tuple(sorted(track_ids)),
        is_confirmed=confirmed_count > 0,
        is_close_up=close_range_count > 0 and seen_before_count == 0,
    )


def list_photo_times(connection: Connection, camera_id: str, start: datetime, end: datetime) -> list[datetime]:
    """Return the distinct capture times of `camera_id`'s usable photos from `start` to `end`, in ascending order."""
    return list(connection.scalars(_SELECT_TIMES_IN_RANGE, {"camera_id": camera_id, "start": start, "end": end}))


def list_photo_times_before(connection: Connection, camera_id: str, end: datetime, limit: int) -> list[datetime]:
    """Return the capture times of the last `limit` usable photos of `camera_id` before `end`, newest first."""
    return list(connection.scalars(_SELECT_TIMES_BEFORE, {"camera_id": camera_id, "end": end, "limit": limit}))


def get_latest_photo_time(connection: Connection, camera_id: str) -> datetime | None:
    """Return the capture time of the newest usable photo of `camera_id`, or None if it has none."""
    return connection.scalar(_SELECT_LATEST_TIME, {"camera_id": camera_id})


def find_first_blast_free_time(connection: Connection, camera_id: str, after: datetime) -> datetime | None:
    """Return the capture time of the first usable photo of `camera_id` later than `after` that has no blast lesion."""
    query = _SELECT_TIMES.where(photos.c.taken_at > after, photos.c.lesion_count == 0)
    return connection.scalar(query.order_by(photos.c.taken_at).limit(1), {"camera_id": camera_id})


def get_track_margins(
    connection: Connection, camera_id: str, track_ids: Collection[int], start: datetime, end: datetime
) -> dict[int, dict[datetime, float | None]]:
    """Return the margin of each detection of `track_ids` from `start` to `end`, by track id and capture time.

    A margin is in logits above the model's blast threshold, and is None if the lesion was classified as another
    disease. Photos that the user has cleared are omitted.
    """
    margins: dict[int, dict[datetime, float | None]] = {track_id: {} for track_id in track_ids}
    parameters = {"camera_id": camera_id, "track_ids": list(track_ids), "start": start, "end": end}
    for track_id, taken_at, margin in connection.execute(_SELECT_MARGINS, parameters):
        margins[track_id][taken_at] = margin
    return margins


def find_peak_damage_photo(connection: Connection, camera_id: str, day: date) -> Photo | None:
    """Return the usable photo of `camera_id` on `day` with the most non-blast lesions. The earliest wins a tie."""
    query = SELECT_PHOTOS.where(*_USABLE_PHOTO_CONDITIONS, photos.c.day == day)
    query = query.order_by(photos.c.other_lesion_count.desc(), photos.c.taken_at).limit(1)
    return load_record(connection, Photo, query, camera_id=camera_id)


def get_supporting_photos(
    connection: Connection, alert: Alert, lead_time: timedelta, limit: int, offset: int = 0
) -> list[SupportingPhoto]:
    """Return one page of the photos that support `alert`, newest first, as selected by `limit` and `offset`.

    Photos taken up to `lead_time` before the alert are included, because they contributed to raising it. A sighting
    is supported by every photo of its track.
    """
    is_supporting_lesion = _build_support_condition(alert)
    photo_query = SELECT_PHOTOS.where(photos.c.status == "ok")
    if alert.kind == SIGHTING:
        photo_query = photo_query.where(photos.c.id.in_(select(lesions.c.photo_id).where(is_supporting_lesion)))
    else:
        photo_query = photo_query.where(
            photos.c.station == alert.station,
            photos.c.camera == alert.camera,
            photos.c.taken_at.between(alert.occurred_at - lead_time, alert.last_seen_at),
            exists().where(lesions.c.photo_id == photos.c.id, is_supporting_lesion),
        )
    photo_query = photo_query.order_by(photos.c.taken_at.desc(), photos.c.id).limit(limit).offset(offset)
    photos_by_id = {photo.id: SupportingPhoto(photo, []) for photo in load_records(connection, Photo, photo_query)}

    lesion_query = (
        SELECT_LESIONS.select_from(PHOTOS_JOIN_LESIONS)
        .where(photos.c.id.in_(photos_by_id), is_supporting_lesion)
        .order_by(lesions.c.number)
    )
    for lesion in load_records(connection, StoredLesion, lesion_query):
        photos_by_id[lesion.photo_id].lesions.append(lesion)
    return list(photos_by_id.values())


def _build_support_condition(alert: Alert) -> ColumnElement[bool]:
    """Return the SQL condition under which a lesion, joined to its photo, supports `alert`."""
    if alert.kind == SIGHTING:
        return lesions.c.track_id == alert.track_id
    if alert.kind == DAMAGE:
        return IS_OTHER_DAMAGE
    # Even a subthreshold detection of an established track counts towards an outbreak, until the user rejects it.
    is_recurring = HAS_ESTABLISHED_TRACK & _IS_NOT_REJECTED & ~photos.c.is_cleared
    return IS_BLAST | is_recurring


def get_confirmed_lesions(connection: Connection, camera: Camera, period: Period) -> list[StoredLesion]:
    """Return the latest detection within `period` of each track of `camera` that the user has confirmed as blast."""
    query = (
        SELECT_LESIONS.select_from(PHOTOS_JOIN_LESIONS)
        .where(*MATCHES_CAMERA, IS_NOT_REPLACED, photos.c.lesion_count > 0)
        .where(*build_period_conditions(photos.c.taken_at, period))
        .where(lesions.c.verdict == BLAST, IS_BLAST)
        .order_by(photos.c.taken_at)
    )
    confirmed_lesions = load_records(connection, StoredLesion, query, **get_camera_parameters(camera))
    latest_by_track_id = {lesion.track_id: lesion for lesion in confirmed_lesions}
    return list(latest_by_track_id.values())


def get_evidence_lesions(connection: Connection, photo_id: str, track_id: int | None = None) -> list[StoredLesion]:
    """Return the lesions of the photo `photo_id` whose evidence crops illustrate an alert.

    Returns:
        The first of these groups that is not empty, or an empty list if the photo does not exist:
        the lesion of `track_id`, which a sighting has; the lesions that count as a disease, with blast first; and the
        unreviewed subthreshold detections, whose recurrence must have raised the alert.
    """
    photo = get_photo(connection, photo_id)
    if photo is None:
        return []
    photo_lesions = list_lesions(connection, photo_id)

    tracked_lesions = [lesion for lesion in photo_lesions if lesion.track_id == track_id]
    if track_id is not None and tracked_lesions:
        return tracked_lesions
    counted_lesions = [lesion for lesion in photo_lesions if lesion.get_effective_disease(photo.is_cleared)]
    if counted_lesions:
        return sorted(counted_lesions, key=lambda lesion: lesion.get_effective_disease(photo.is_cleared) != BLAST)
    if photo.is_cleared:
        return []
    return [lesion for lesion in photo_lesions if not lesion.verdict]
