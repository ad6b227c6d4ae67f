"""The queries behind reports, the status and the web pages.

The cost of each query depends on the length of its period, not on the size of the database. Replaced photos are
never counted.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, or_, select

from edge.domain.filters import Period
from edge.domain.records import LOCAL_STATION_ID, Camera, DailyTotals, Photo, StoredLesion
from edge.domain.reports import Totals
from edge.storage.database import load_record, load_records, select_records, sum_or_zero
from edge.storage.photos import (
    DAY_MATCHES_CAMERA,
    EFFECTIVE_DISEASE,
    IS_BLAST,
    IS_NOT_REPLACED,
    IS_OTHER_DAMAGE,
    MATCHES_CAMERA,
    PHOTO_TOTALS,
    PHOTOS_JOIN_LESIONS,
    SELECT_LESIONS,
    SELECT_PHOTOS,
    build_period_conditions,
    get_camera_parameters,
)
from edge.storage.schema import days, lesions, photos

# Limits on what `iter_photos_with_lesions` holds in memory.
MAX_PHOTOS_PER_PAGE = 500
MAX_LESIONS_PER_PAGE = 20_000

_UNDATED_TIME_SOURCES = ("file", "scan")  # the photo itself gave no time
_IS_FLAGGED = photos.c.lesion_count > 0

_SELECT_RECENT_PHOTOS = SELECT_PHOTOS.where(*MATCHES_CAMERA, IS_NOT_REPLACED).order_by(photos.c.taken_at.desc())
_SELECT_LATEST_PHOTO = _SELECT_RECENT_PHOTOS.where(photos.c.taken_at <= bindparam("until")).limit(1)
_SELECT_LATEST_USABLE_PHOTO = _SELECT_LATEST_PHOTO.where(photos.c.status == "ok")
_SELECT_DAILY_TOTALS = (
    select_records(days, DailyTotals)
    .where(*DAY_MATCHES_CAMERA, days.c.ok_count > 0)
    .where(days.c.day.between(bindparam("first_day"), bindparam("last_day")))
    .order_by(days.c.day)
)


@dataclass(frozen=True)
class LatePhotoCounts:
    """Counts of the photos that were taken before a period but scanned during it."""

    photo_count: int = 0
    flagged_count: int = 0  # those with blast lesions


class PhotoCounts(NamedTuple):
    """Counts of photos by status."""

    ok_count: int
    unusable_count: int
    failed_count: int


def _build_photo_conditions(period: Period) -> list[ColumnElement[bool]]:
    """Return the conditions for a camera's photos taken in `period`. Bind them with `get_camera_parameters`."""
    return [*MATCHES_CAMERA, IS_NOT_REPLACED, *build_period_conditions(photos.c.taken_at, period)]


def compute_totals(connection: Connection, camera: Camera, period: Period) -> Totals:
    """Count the photos that `camera` took in `period`, and their lesions.

    The counts of distinct lesions and late photos stay 0; see `count_distinct_lesions` and `count_late_photos`.
    """
    query = select(
        *PHOTO_TOTALS,
        func.count().filter(_IS_FLAGGED).label("flagged_count"),
        func.count().filter(photos.c.is_crowded).label("crowded_count"),
        func.count().filter(~photos.c.is_clock_set).label("clock_unset_count"),
        func.count().filter(photos.c.time_source.in_(_UNDATED_TIME_SOURCES)).label("undated_count"),
    ).where(*_build_photo_conditions(period))
    row = connection.execute(query, get_camera_parameters(camera)).one()
    return Totals(**{label: int(count) for label, count in row._asdict().items()})


def count_distinct_lesions(connection: Connection, camera: Camera, period: Period) -> tuple[int, int]:
    """Return the number of blast tracks in the photos that `camera` took in `period`, and how many are new.

    A track is new if no photo before `period` shows it as blast.
    """
    period_tracks = (
        select(lesions.c.track_id)
        .distinct()
        .select_from(PHOTOS_JOIN_LESIONS)
        .where(*_build_photo_conditions(period), _IS_FLAGGED, IS_BLAST)
        .subquery()
    )
    count_all = func.count(period_tracks.c.track_id)
    count_new: ColumnElement[int] = func.count(period_tracks.c.track_id)
    if period.since:
        # Appending "" stops the planner from reading all of the station's older photos through an index.
        was_seen_earlier = (
            exists()
            .select_from(PHOTOS_JOIN_LESIONS)
            .where(lesions.c.track_id == period_tracks.c.track_id, photos.c.station + "" == camera.station)
            .where(photos.c.taken_at < period.since, IS_BLAST)
        )
        count_new = func.count(period_tracks.c.track_id).filter(~was_seen_earlier)
    distinct_count, new_count = connection.execute(select(count_all, count_new), get_camera_parameters(camera)).one()
    return distinct_count, new_count


def count_photos_by_other_damage(connection: Connection, camera: Camera, period: Period) -> dict[str, int]:
    """Return how many photos of `camera` in `period` show each disease other than blast, the most common first."""
    photo_diseases = (
        select(EFFECTIVE_DISEASE.label("disease"), photos.c.id)
        .distinct()
        .select_from(PHOTOS_JOIN_LESIONS)
        .where(*_build_photo_conditions(period), photos.c.other_lesion_count > 0, IS_OTHER_DAMAGE)
        .subquery()
    )
    disease = photo_diseases.c.disease
    query = select(disease, func.count().label("photo_count")).group_by(disease).order_by(func.count().desc(), disease)
    return {row.disease: row.photo_count for row in connection.execute(query, get_camera_parameters(camera))}


def list_worst_photos(connection: Connection, camera: Camera, period: Period, limit: int) -> list[Photo]:
    """Return up to `limit` photos of `camera` in `period` that have blast lesions, the most lesions first."""
    query = (
        SELECT_PHOTOS.where(*_build_photo_conditions(period), _IS_FLAGGED)
        .order_by(photos.c.lesion_count.desc(), photos.c.score.desc(), photos.c.id)
        .limit(limit)
    )
    return load_records(connection, Photo, query, **get_camera_parameters(camera))


def get_most_common_reason(connection: Connection, camera: Camera, period: Period, status: str) -> str:
    """Return the most common `reason` of the photos of `camera` in `period` with `status`, or "" if there is none."""
    query = (
        select(photos.c.reason)
        .where(*MATCHES_CAMERA, photos.c.status == status, *build_period_conditions(photos.c.taken_at, period))
        .group_by(photos.c.reason)
        .order_by(func.count().desc())
        .limit(1)
    )
    return connection.scalar(query, get_camera_parameters(camera)) or ""


def get_latest_photo(
    connection: Connection, camera: Camera, until: datetime, usable_only: bool = False
) -> Photo | None:
    """Return the last photo that `camera` took at or before `until`, or None. `usable_only` requires status "ok"."""
    query = _SELECT_LATEST_USABLE_PHOTO if usable_only else _SELECT_LATEST_PHOTO
    return load_record(connection, Photo, query, until=until, **get_camera_parameters(camera))


def list_recent_photos(connection: Connection, camera: Camera, limit: int) -> list[Photo]:
    """Return the last `limit` photos that `camera` took, newest first."""
    return load_records(connection, Photo, _SELECT_RECENT_PHOTOS.limit(limit), **get_camera_parameters(camera))


def get_last_scanned_photo(connection: Connection) -> Photo | None:
    """Return the photo, of any camera, that was scanned last, or None."""
    query = SELECT_PHOTOS.where(IS_NOT_REPLACED).order_by(photos.c.scanned_at.desc()).limit(1)
    return load_record(connection, Photo, query)


def count_late_photos(connection: Connection, period: Period) -> dict[tuple[str, str], LatePhotoCounts]:
    """Count the photos that were taken before `period` but scanned during it, by station and camera id."""
    if not period.since:
        return {}
    # Adding 0 and appending "" stop the planner from reading all older photos through an index on these columns.
    taken_at = (photos.c.taken_at + photos.c.lesion_count * 0).cast(photos.c.taken_at.type)
    query = (
        select((photos.c.station + "").label("station_name"), (photos.c.camera + "").label("camera_id"))
        .add_columns(func.count(), func.count().filter(_IS_FLAGGED))
        .where(IS_NOT_REPLACED, taken_at < period.since, *build_period_conditions(photos.c.scanned_at, period))
        .group_by("station_name", "camera_id")
    )
    return {
        (station, camera_id): LatePhotoCounts(photo_count, flagged_count)
        for station, camera_id, photo_count, flagged_count in connection.execute(query)
    }


def list_daily_totals(connection: Connection, camera: Camera, first_day: date, last_day: date) -> list[DailyTotals]:
    """Return the totals of `camera` for each day from `first_day` to `last_day` inclusive that has usable photos."""
    parameters = get_camera_parameters(camera)
    return load_records(
        connection, DailyTotals, _SELECT_DAILY_TOTALS, first_day=first_day, last_day=last_day, **parameters
    )


def count_photos_by_camera(connection: Connection) -> dict[str, PhotoCounts]:
    """Count all the photos that each of this station's cameras has ever taken, by camera id."""
    query = (
        select(days.c.camera)
        .add_columns(sum_or_zero(days.c.ok_count), sum_or_zero(days.c.unusable_count), sum_or_zero(days.c.failed_count))
        .where(days.c.station == LOCAL_STATION_ID)
        .group_by(days.c.camera)
    )
    return {camera_id: PhotoCounts(*counts) for camera_id, *counts in connection.execute(query)}


def iter_photos_with_lesions(
    connection: Connection, camera: Camera, period: Period
) -> Iterator[tuple[Photo, list[StoredLesion]]]:
    """Yield each photo that `camera` took in `period`, oldest first, with its lesions.

    A subthreshold detection is omitted unless it has a verdict. Each page of photos is a separate query: one long
    query would hold SQLite's read lock while the consumer waits, and the station could store no photo meanwhile.
    """
    first_page_query = (
        SELECT_PHOTOS.where(*_build_photo_conditions(period))
        .params(get_camera_parameters(camera))
        .order_by(photos.c.taken_at, photos.c.id)
        .limit(MAX_PHOTOS_PER_PAGE)
    )
    query = first_page_query
    while page := _truncate_page(load_records(connection, Photo, query)):
        lesions_by_photo_id = _load_reportable_lesions(connection, [photo.id for photo in page])
        for photo in page:
            yield photo, lesions_by_photo_id[photo.id]
        last_photo = page[-1]
        query = first_page_query.where(
            photos.c.taken_at >= last_photo.taken_at,
            (photos.c.taken_at > last_photo.taken_at) | (photos.c.id > last_photo.id),
        )


def _truncate_page(page: list[Photo]) -> list[Photo]:
    """Return `page` up to and including the photo that takes its lesions over `MAX_LESIONS_PER_PAGE`."""
    lesion_count = 0
    for photo_count, photo in enumerate(page, 1):
        lesion_count += photo.lesion_count + photo.other_lesion_count
        if lesion_count > MAX_LESIONS_PER_PAGE:
            return page[:photo_count]
    return page


def _load_reportable_lesions(connection: Connection, photo_ids: list[str]) -> defaultdict[str, list[StoredLesion]]:
    """Return the lesions of `photo_ids` by photo id, omitting subthreshold detections that have no verdict."""
    query = SELECT_LESIONS.where(
        lesions.c.photo_id.in_(photo_ids), or_(lesions.c.origin != "near", lesions.c.verdict.is_not(None))
    ).order_by(lesions.c.photo_id, lesions.c.number)
    lesions_by_photo_id = defaultdict(list)
    for lesion in load_records(connection, StoredLesion, query):
        lesions_by_photo_id[lesion.photo_id].append(lesion)
    return lesions_by_photo_id
