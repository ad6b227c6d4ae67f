"""The station's side of sync: the rows that the fleet's server has yet to receive, and the progress so far."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, func, select, update

from edge.domain.reports import SyncLag
from edge.storage.database import RowValues, load_rows
from edge.storage.key_values import SYNC_KEY, get_value, set_value
from edge.storage.schema import alerts, lesions, photos, reviews
from edge.storage.tracks import HAS_ESTABLISHED_TRACK

MAX_BATCH_SIZE = 200  # photos
_LESIONS_PER_PHOTO_BUDGET = 15  # if photos have more lesions than this on average, a batch holds fewer photos
_PHOTOS_PER_ALERT = 10  # an alert brings evidence crops, so it takes the room of this many photos

# Whether this database has any review of the row. After a backup is restored, the server may know of a review that
# the station has lost.
_PHOTO_HAS_REVIEW = exists().where(reviews.c.photo_id == photos.c.id).label("has_review")
_LESION_HAS_REVIEW = exists().where(reviews.c.track_id == lesions.c.track_id).label("has_review")

# A subthreshold detection is sent only if it has a verdict, was edited or belongs to an established track.
_SHOULD_SEND_LESION = (
    (lesions.c.origin != "near") | lesions.c.verdict.is_not(None) | (lesions.c.revision > 0) | HAS_ESTABLISHED_TRACK
)


@dataclass(frozen=True)
class Batch:
    """The rows that one transaction copies to the server. Photo and lesion rows also have the key `has_review`."""

    photos: list[RowValues]
    lesions: list[RowValues]
    alerts: list[RowValues]


@dataclass(frozen=True)
class SyncProgress:
    """What a station remembers between syncs."""

    batch_count: int = 0  # batches that the server has confirmed
    batch_size: int = MAX_BATCH_SIZE  # photos in the next batch
    crop_day: str = ""  # an ISO date in UTC
    crop_count: int = 0  # evidence crops sent on `crop_day`
    synced_at: str | None = None  # the last batch's ISO timestamp
    error: str | None = None  # why the last sync failed
    schema_revision: str = ""
    cameras_digest: str = ""  # of the cameras as they were last sent
    device_id: str = ""
    # An ISO timestamp. Rows up to that time were stored by another device, from which this disk was cloned or moved.
    inherited_until: str | None = None


# The key of each field of SyncProgress in the stored JSON.
_PROGRESS_KEYS_BY_FIELD = {
    "batch_count": "batches",
    "batch_size": "size",
    "crop_day": "crop_day",
    "crop_count": "crops",
    "synced_at": "at",
    "error": "error",
    "schema_revision": "schema",
    "cameras_digest": "cameras",
    "device_id": "device",
    "inherited_until": "inherited_until",
}


@dataclass(frozen=True)
class RowIds:
    """The ids of some of a station's photos and alerts."""

    photo_ids: list[str]
    alert_ids: list[str]


def load_progress(connection: Connection) -> SyncProgress:
    """Return the stored progress. Missing keys take their defaults, and unknown keys are ignored."""
    # `edge sync` and `edge status` read this as they start, so it is not validated with pydantic, which loads slowly.
    stored = get_value(connection, SYNC_KEY, {})
    return SyncProgress(**{name: stored[key] for name, key in _PROGRESS_KEYS_BY_FIELD.items() if key in stored})


def save_progress(connection: Connection, progress: SyncProgress) -> None:
    """Store `progress` for the next sync and for `get_sync_lag`."""
    stored = {key: getattr(progress, name) for name, key in _PROGRESS_KEYS_BY_FIELD.items()}
    set_value(connection, SYNC_KEY, stored)


def get_sync_lag(connection: Connection) -> SyncLag:
    """Return how many photos and alerts are unsent, and the time and outcome of the last sync."""
    photo_query = select(func.count(), func.min(photos.c.taken_at)).where(photos.c.is_unsent)
    photo_count, oldest_at = connection.execute(photo_query).one()
    alert_count = connection.execute(select(func.count()).where(alerts.c.is_unsent)).scalar_one()
    progress = load_progress(connection)
    synced_at = datetime.fromisoformat(progress.synced_at) if progress.synced_at else None
    return SyncLag(photo_count, alert_count, oldest_at, synced_at, progress.error)


def load_unsent_batch(connection: Connection, batch_size: int) -> Batch:
    """Return up to `batch_size` of the newest unsent photos with their lesions, and the newest unsent alerts.

    This begins a read transaction on `connection`, so that each photo's revision matches its lesions.
    """
    connection.exec_driver_sql("BEGIN")
    photo_query = select(photos, _PHOTO_HAS_REVIEW).where(photos.c.is_unsent).order_by(photos.c.taken_at.desc())
    photo_rows = []
    lesion_budget = batch_size * _LESIONS_PER_PHOTO_BUDGET
    for row in load_rows(connection, photo_query.limit(batch_size)):
        if lesion_budget <= 0:
            break
        photo_rows.append(row)
        lesion_budget -= row["lesion_count"] + row["other_lesion_count"]

    photo_ids = [row["id"] for row in photo_rows]
    lesion_query = select(lesions, _LESION_HAS_REVIEW).where(lesions.c.photo_id.in_(photo_ids), _SHOULD_SEND_LESION)
    alert_limit = batch_size // _PHOTOS_PER_ALERT + 1
    alert_query = select(alerts).where(alerts.c.is_unsent).order_by(alerts.c.occurred_at.desc()).limit(alert_limit)
    return Batch(photo_rows, load_rows(connection, lesion_query), load_rows(connection, alert_query))


def mark_batch_sent(connection: Connection, batch: Batch) -> None:
    """Mark the photos and alerts of `batch` as sent, except those that were edited after it was loaded."""
    for table, rows in ((photos, batch.photos), (alerts, batch.alerts)):
        if not rows:
            continue
        statement = (
            update(table)
            .where(table.c.id == bindparam("sent_id"), table.c.revision == bindparam("sent_revision"))
            .values(is_unsent=False)
        )
        connection.execute(statement, [{"sent_id": row["id"], "sent_revision": row["revision"]} for row in rows])


def mark_all_unsent(connection: Connection) -> None:
    """Mark every photo and alert as unsent, so that the whole history is sent again."""
    for table in (photos, alerts):
        connection.execute(update(table).where(~table.c.is_unsent).values(is_unsent=True))


def list_ids_stored_after(connection: Connection, timestamp: datetime | None) -> RowIds:
    """Return the ids of the photos and alerts that were stored after `timestamp`, or of all if it is None."""
    photo_query = select(photos.c.id)
    alert_query = select(alerts.c.id)
    if timestamp:
        photo_query = photo_query.where(photos.c.scanned_at > timestamp)
        alert_query = alert_query.where(alerts.c.created_at > timestamp)
    return RowIds(list(connection.scalars(photo_query)), list(connection.scalars(alert_query)))
