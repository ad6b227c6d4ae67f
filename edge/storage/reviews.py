"""The log of the user's reviews, and the queue of tracks that are waiting for a verdict."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, func, select, update

from edge.domain.detection import BLAST, UNSURE
from edge.domain.records import LOCAL_STATION_ID, Photo, Review, StoredLesion, Track
from edge.storage.database import load_record, load_records, select_records
from edge.storage.photos import SELECT_LESIONS, SELECT_PHOTOS
from edge.storage.schema import lesions, photos, reviews, tracks
from edge.storage.tracks import SELECT_TRACKS
from edge.system import clock

_SELECT_REVIEWS = select_records(reviews, Review)
_SELECT_ACTIVE_REVIEWS = _SELECT_REVIEWS.where(~reviews.c.is_undone)
_SELECT_LATEST_ACTIVE_REVIEW = _SELECT_ACTIVE_REVIEWS.order_by(reviews.c.id.desc()).limit(1)

_IS_PENDING = tracks.c.verdict.is_(None) & tracks.c.review_priority.is_not(None)
# This selects the same rows as IS NOT NULL, but as a range that the index `tracks_queue` can search.
_HAS_VERDICT = tracks.c.verdict > ""


@dataclass(frozen=True)
class ReviewItem:
    """A track, with the lesion whose evidence crop represents it and that lesion's photo."""

    track: Track
    lesion: StoredLesion
    photo: Photo


@dataclass(frozen=True)
class VerdictCounts:
    """How many verdicts are available as training samples."""

    verdict_count: int
    non_blast_count: int
    photo_count: int  # distinct photos that represent the reviewed tracks


def add_review(
    connection: Connection,
    verdict: str | None,
    *,
    track_id: int | None = None,
    photo_id: str | None = None,
    parent_id: int | None = None,
) -> int:
    """Log `verdict` for either `track_id` or `photo_id`, and return the new review's id.

    This does not change the track or the photo. `parent_id` is the review that caused this one, if any.
    """
    statement = reviews.insert().values(
        created_at=clock.now(), verdict=verdict, track_id=track_id, photo_id=photo_id, parent_id=parent_id
    )
    return connection.execute(statement.returning(reviews.c.id)).scalar_one()


def list_review_with_children(connection: Connection, review_id: int) -> list[Review]:
    """Return the review with `review_id` and the reviews that it caused, including undone ones."""
    query = _SELECT_REVIEWS.where((reviews.c.id == review_id) | (reviews.c.parent_id == review_id))
    return load_records(connection, Review, query)


def mark_reviews_undone(connection: Connection, undone_reviews: list[Review]) -> None:
    """Mark `undone_reviews` as undone in the log, without changing their tracks or photos."""
    review_ids = [review.id for review in undone_reviews]
    connection.execute(update(reviews).where(reviews.c.id.in_(review_ids)).values(is_undone=True))


def get_track_review(connection: Connection, track_id: int) -> Review | None:
    """Return the review that gives `track_id` its verdict, which is the latest that is not undone, or None."""
    return load_record(connection, Review, _SELECT_LATEST_ACTIVE_REVIEW.where(reviews.c.track_id == track_id))


def get_photo_review(connection: Connection, photo_id: str) -> Review | None:
    """Return the latest review that cleared or reopened `photo_id` and is not undone, or None."""
    return load_record(connection, Review, _SELECT_LATEST_ACTIVE_REVIEW.where(reviews.c.photo_id == photo_id))


def get_active_reviews(connection: Connection, review_ids: Collection[int]) -> list[Review]:
    """Return the reviews with `review_ids` that are not undone, oldest first."""
    if not review_ids:
        return []
    query = _SELECT_ACTIVE_REVIEWS.where(reviews.c.id.in_(review_ids)).order_by(reviews.c.id)
    return load_records(connection, Review, query)


def list_recent_reviews(connection: Connection, limit: int, before_id: int | None = None) -> list[Review]:
    """Return up to `limit` reviews that the user made directly and has not undone, newest first.

    For the next page, pass the id of the last review of the previous page as `before_id`.
    """
    query = _SELECT_ACTIVE_REVIEWS.where(reviews.c.parent_id.is_(None))
    if before_id:
        query = query.where(reviews.c.id < before_id)
    return load_records(connection, Review, query.order_by(reviews.c.id.desc()).limit(limit))


def list_cleared_photo_ids(connection: Connection, track_id: int) -> list[str]:
    """Return the ids of the photos that show `track_id` and that the user has cleared of blast."""
    shows_track = photos.c.id.in_(select(lesions.c.photo_id).where(lesions.c.track_id == track_id))
    return list(connection.scalars(select(photos.c.id).where(shows_track, photos.c.is_cleared)))


def get_last_confirmation_time(connection: Connection, camera: str, start: datetime, end: datetime) -> datetime | None:
    """Return when the user last confirmed as blast a track that `camera` showed between `start` and `end`, or None."""
    query = (
        select(func.max(reviews.c.created_at))
        .join(tracks, tracks.c.id == reviews.c.track_id)
        .where(tracks.c.verdict == BLAST, ~reviews.c.is_undone)
        .where(tracks.c.camera == camera, tracks.c.last_seen_at >= start, tracks.c.first_seen_at <= end)
    )
    return connection.scalar(query)


def get_review_item(connection: Connection, track_id: int) -> ReviewItem | None:
    """Return the track with `track_id` with its representative lesion and photo, or None if there is none."""
    items = _load_review_items(connection, SELECT_TRACKS.where(tracks.c.id == track_id))
    return items[0] if items else None


def list_pending_items(connection: Connection, limit: int, offset: int = 0) -> list[ReviewItem]:
    """Return up to `limit` items of the review queue, highest priority first, after skipping `offset`."""
    query = SELECT_TRACKS.where(_IS_PENDING).order_by(tracks.c.review_priority.desc()).limit(limit).offset(offset)
    return _load_review_items(connection, query)


def count_pending_items(connection: Connection, max_count: int) -> int:
    """Return the length of the review queue, counting no further than `max_count`."""
    pending_tracks = select(tracks.c.id).where(_IS_PENDING).limit(max_count).subquery()
    return connection.execute(select(func.count()).select_from(pending_tracks)).scalar_one()


def list_reviewed_items(connection: Connection) -> list[ReviewItem]:
    """Return the items whose tracks have a verdict, the last seen first."""
    query = SELECT_TRACKS.where(_HAS_VERDICT).order_by(tracks.c.last_seen_at.desc(), tracks.c.id)
    return _load_review_items(connection, query)


def _load_review_items(connection: Connection, track_query: Select[Any]) -> list[ReviewItem]:
    """Run `track_query`, which is built on `SELECT_TRACKS`, joined to each track's lesion and photo."""
    represents_track = (lesions.c.photo_id == tracks.c.photo_id) & (lesions.c.number == tracks.c.lesion_number)
    query = (
        track_query.join(lesions, represents_track)
        .join(photos, photos.c.id == tracks.c.photo_id)
        .add_columns(*SELECT_LESIONS.selected_columns, *SELECT_PHOTOS.selected_columns)
    )
    lesion_start = len(SELECT_TRACKS.selected_columns)
    photo_start = lesion_start + len(SELECT_LESIONS.selected_columns)
    return [
        ReviewItem(
            track=Track(*row[:lesion_start]),
            lesion=StoredLesion(*row[lesion_start:photo_start]),
            photo=Photo(*row[photo_start:]),
        )
        for row in connection.execute(query)
    ]


def list_reviewed_photos(connection: Connection) -> list[Photo]:
    """Return this station's photos that are cleared or that represent a track with a verdict, oldest first."""
    represents_reviewed_track = photos.c.id.in_(select(tracks.c.photo_id).where(_HAS_VERDICT))
    query = SELECT_PHOTOS.where(photos.c.station == LOCAL_STATION_ID, represents_reviewed_track | photos.c.is_cleared)
    return load_records(connection, Photo, query.order_by(photos.c.taken_at))


def count_verdicts(connection: Connection) -> VerdictCounts:
    """Count the tracks that have a verdict other than UNSURE."""
    query = select(
        func.count(), func.count().filter(tracks.c.verdict != BLAST), func.count(tracks.c.photo_id.distinct())
    ).where(_HAS_VERDICT, tracks.c.verdict != UNSURE)
    return VerdictCounts(*connection.execute(query).one())
