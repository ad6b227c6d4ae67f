"""Photos, their lesions and the daily totals derived from them, with the SQL fragments that other queries share."""

from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select, tuple_, update

from edge.domain.detection import BLAST, NO_DAMAGE
from edge.domain.filters import Period, get_midnight
from edge.domain.records import Camera, Photo, StoredLesion
from edge.storage.database import (
    build_edit_values,
    load_record,
    load_records,
    select_records,
    split_ids,
    sum_or_zero,
    to_row,
    upsert_rows,
)
from edge.storage.schema import cameras, days, lesions, photos

# Frequent statements are built once, at import, because building one can take longer than running it.
SELECT_PHOTOS = select_records(photos, Photo)
SELECT_LESIONS = select_records(lesions, StoredLesion)
PHOTOS_JOIN_LESIONS = photos.join(lesions, lesions.c.photo_id == photos.c.id)

# Bind these with `get_camera_parameters`.
MATCHES_CAMERA = (photos.c.station == bindparam("station"), photos.c.camera == bindparam("camera"))
DAY_MATCHES_CAMERA = (days.c.station == bindparam("station"), days.c.camera == bindparam("camera"))

IS_NOT_REPLACED = photos.c.status != "replaced"

# `StoredLesion.get_effective_disease` in SQL, for a query that joins lesions to their photos.
EFFECTIVE_DISEASE = func.coalesce(
    lesions.c.verdict, case((lesions.c.origin == "found", lesions.c.disease), else_=NO_DAMAGE)
)
IS_BLAST = (EFFECTIVE_DISEASE == BLAST) & ~photos.c.is_cleared
IS_OTHER_DAMAGE = (EFFECTIVE_DISEASE != BLAST) & (EFFECTIVE_DISEASE != NO_DAMAGE)

# UPDATE values that derive a photo's lesion counts from its lesions.
_COUNT_LESIONS_OF_PHOTO = select(func.count()).where(lesions.c.photo_id == photos.c.id)
LESION_COUNT_VALUES = {
    "lesion_count": _COUNT_LESIONS_OF_PHOTO.where(IS_BLAST).scalar_subquery(),
    "other_lesion_count": _COUNT_LESIONS_OF_PHOTO.where(IS_OTHER_DAMAGE).scalar_subquery(),
}

# Aggregates over photos, labelled with the keys of the `days` table. Only usable photos' lesions count.
PHOTO_TOTALS = (
    func.count().filter(photos.c.status == "ok").label("ok_count"),
    func.count().filter(photos.c.status == "unusable").label("unusable_count"),
    func.count().filter(photos.c.status == "failed").label("failed_count"),
    sum_or_zero(case((photos.c.status == "ok", photos.c.lesion_count))).label("lesion_count"),
    sum_or_zero(case((photos.c.status == "ok", photos.c.other_lesion_count))).label("other_lesion_count"),
)
DAY_PHOTO_COUNT = days.c.ok_count + days.c.unusable_count + days.c.failed_count

_MATCHES_IDS = photos.c.id.in_(bindparam("ids", expanding=True))
_SELECT_PHOTO_BY_ID = SELECT_PHOTOS.where(photos.c.id == bindparam("id"))
_RECOUNT_LESIONS = update(photos).where(_MATCHES_IDS).values(LESION_COUNT_VALUES)
_SELECT_CAMERA_DAYS = select(photos.c.station, photos.c.camera, photos.c.day).where(_MATCHES_IDS)
_SELECT_DAY_TOTALS = select(*PHOTO_TOTALS).where(*MATCHES_CAMERA, photos.c.day == bindparam("day"))
_SELECT_PHOTOS_ON_DAY = (
    SELECT_PHOTOS.where(*MATCHES_CAMERA, IS_NOT_REPLACED, photos.c.day == bindparam("day"))
    .where(photos.c.taken_at.between(bindparam("start"), bindparam("end")))
    .order_by(photos.c.taken_at.desc(), photos.c.id.desc())
)
_SELECT_DAYS_WITH_PHOTOS = select(days.c.day).where(*DAY_MATCHES_CAMERA, DAY_PHOTO_COUNT > 0)

# In every time zone, a local day lies within these offsets from the start of the same date in UTC.
_EARLIEST_DAY_START = timedelta(hours=-14)
_LATEST_DAY_END = timedelta(hours=36)


class CameraDay(NamedTuple):
    """The primary key of a row of daily totals."""

    station: str
    camera: str
    day: date


def get_camera_parameters(camera: Camera) -> dict[str, str]:
    """Return the parameters that bind `MATCHES_CAMERA` or `DAY_MATCHES_CAMERA` to `camera`."""
    return {"station": camera.station, "camera": camera.id}


def build_period_conditions(column: ColumnElement[datetime], period: Period) -> list[ColumnElement[bool]]:
    """Return the conditions `period.since <= column < period.until`, omitting a bound that is None."""
    conditions = []
    if period.since:
        conditions.append(column >= period.since)
    if period.until:
        conditions.append(column < period.until)
    return conditions


def get_photo(connection: Connection, photo_id: str) -> Photo | None:
    """Return the photo with `photo_id`, or None if there is none."""
    return load_record(connection, Photo, _SELECT_PHOTO_BY_ID, id=photo_id)


def get_photos(connection: Connection, photo_ids: Collection[str]) -> list[Photo]:
    """Return the photos with `photo_ids`, in no guaranteed order. Unknown ids are ignored."""
    matching_photos = []
    for id_batch in split_ids(photo_ids):
        matching_photos += load_records(connection, Photo, SELECT_PHOTOS.where(photos.c.id.in_(id_batch)))
    return matching_photos


def find_photo_id_by_digest(connection: Connection, digest: str) -> str | None:
    """Return the id of a photo whose content has `digest`, ignoring replaced photos, or None."""
    return connection.scalar(select(photos.c.id).where(photos.c.digest == digest, IS_NOT_REPLACED))


def list_lesions(connection: Connection, photo_id: str) -> list[StoredLesion]:
    """Return all lesions of `photo_id` by number, including subthreshold and rejected ones."""
    query = SELECT_LESIONS.where(lesions.c.photo_id == photo_id).order_by(lesions.c.number)
    return load_records(connection, StoredLesion, query)


def list_blast_lesions(connection: Connection, photo: Photo) -> list[StoredLesion]:
    """Return the lesions of `photo` that count as blast."""
    photo_lesions = list_lesions(connection, photo.id)
    return [lesion for lesion in photo_lesions if lesion.get_effective_disease(photo.is_cleared) == BLAST]


def list_counted_lesions(connection: Connection, photo: Photo) -> list[StoredLesion]:
    """Return the lesions of `photo` that count as blast or as any other damage."""
    photo_lesions = list_lesions(connection, photo.id)
    return [lesion for lesion in photo_lesions if lesion.get_effective_disease(photo.is_cleared)]


def add_photo(connection: Connection, photo: Photo, photo_lesions: Sequence[StoredLesion]) -> None:
    """Store `photo` with `photo_lesions`, and update its lesion counts and its day's totals."""
    row = to_row(photo)
    if get_photo(connection, photo.id):
        # The id is derived from the content, so the same unreadable bytes have arrived again.
        del row["revision"]
        update_photos(connection, [photo.id], **row)
    else:
        connection.execute(photos.insert(), row)
    add_lesions(connection, photo_lesions)
    recount_lesions(connection, [photo.id])


def add_lesions(connection: Connection, new_lesions: Sequence[StoredLesion]) -> None:
    """Insert or overwrite `new_lesions`. The caller must then recount their photos' lesions."""
    upsert_rows(connection, lesions, [to_row(lesion) for lesion in new_lesions])


def update_photos(connection: Connection, photo_ids: Collection[str], **field_values: Any) -> None:
    """Set `field_values` on the photos with `photo_ids`, and mark them as edited.

    The totals of the days that the photos leave or join are updated too.
    """
    for id_batch in split_ids(photo_ids):
        previous_days = get_camera_days(connection, id_batch)
        values = field_values | build_edit_values(photos)
        connection.execute(update(photos).where(photos.c.id.in_(id_batch)).values(values))
        update_daily_totals(connection, previous_days | get_camera_days(connection, id_batch))


def recount_lesions(connection: Connection, photo_ids: Collection[str]) -> None:
    """Derive the lesion counts of the photos with `photo_ids` from their lesions, and then their days' totals."""
    camera_days: set[CameraDay] = set()
    for id_batch in split_ids(photo_ids):
        connection.execute(_RECOUNT_LESIONS, {"ids": id_batch})
        camera_days |= get_camera_days(connection, id_batch)
    update_daily_totals(connection, camera_days)


def get_camera_days(connection: Connection, photo_ids: list[str]) -> set[CameraDay]:
    """Return the rows of daily totals in which the photos with `photo_ids` are counted."""
    return {CameraDay(*row) for row in connection.execute(_SELECT_CAMERA_DAYS, {"ids": photo_ids})}


def update_daily_totals(connection: Connection, camera_days: set[CameraDay]) -> None:
    """Recompute the totals of `camera_days` from their photos, and add a row for each camera that has none."""
    day_rows = []
    for station, camera, day in sorted(camera_days):
        primary_key = {"station": station, "camera": camera, "day": day}
        totals = connection.execute(_SELECT_DAY_TOTALS, primary_key).one()
        day_rows.append(primary_key | totals._asdict())
    upsert_rows(connection, days, day_rows)

    camera_keys = sorted({(station, camera) for station, camera, _ in camera_days})
    upsert_rows(connection, cameras, [{"station": station, "id": camera} for station, camera in camera_keys])


def list_photos_on_day(connection: Connection, camera: Camera, day: date, limit: int, offset: int) -> list[Photo]:
    """Return up to `limit` photos that `camera` took on `day`, newest first, after skipping `offset`."""
    # The redundant time range lets the index on `taken_at` supply the order, without reading other days' photos.
    utc_midnight = get_midnight(day, UTC)
    return load_records(
        connection,
        Photo,
        _SELECT_PHOTOS_ON_DAY.limit(limit).offset(offset),
        day=day,
        start=utc_midnight + _EARLIEST_DAY_START,
        end=utc_midnight + _LATEST_DAY_END,
        **get_camera_parameters(camera),
    )


def count_photos_on_day(connection: Connection, camera: Camera, day: date) -> int:
    """Return the number of photos that `camera` took on `day`, including unusable and failed ones."""
    query = select(DAY_PHOTO_COUNT).where(*DAY_MATCHES_CAMERA, days.c.day == day)
    return connection.scalar(query, get_camera_parameters(camera)) or 0


def find_previous_day(connection: Connection, camera: Camera, day: date) -> date | None:
    """Return the last day before `day` on which `camera` took a photo, or None."""
    query = _SELECT_DAYS_WITH_PHOTOS.where(days.c.day < day).order_by(days.c.day.desc()).limit(1)
    return connection.scalar(query, get_camera_parameters(camera))


def find_next_day(connection: Connection, camera: Camera, day: date) -> date | None:
    """Return the first day after `day` on which `camera` took a photo, or None."""
    query = _SELECT_DAYS_WITH_PHOTOS.where(days.c.day > day).order_by(days.c.day).limit(1)
    return connection.scalar(query, get_camera_parameters(camera))


def find_adjacent_photos(connection: Connection, photo: Photo) -> tuple[Photo | None, Photo | None]:
    """Return the same camera's photos just before and just after `photo`. Equal timestamps are ordered by id."""
    sort_key = tuple_(photos.c.taken_at, photos.c.id)
    position = (photo.taken_at, photo.id)
    query = SELECT_PHOTOS.where(*MATCHES_CAMERA, IS_NOT_REPLACED).limit(1)
    previous_query = query.where(sort_key < position).order_by(photos.c.taken_at.desc(), photos.c.id.desc())
    next_query = query.where(sort_key > position).order_by(photos.c.taken_at, photos.c.id)
    previous_photo = load_record(connection, Photo, previous_query, station=photo.station, camera=photo.camera)
    next_photo = load_record(connection, Photo, next_query, station=photo.station, camera=photo.camera)
    return previous_photo, next_photo
