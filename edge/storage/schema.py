"""The database tables, and the mapping between their columns and the fields of `edge.domain.records`.

A column's first argument is its stored name. Its `key`, where one is given, is the name that Python code uses: the
record's field, the attribute of `table.c` and the key of an INSERT or UPDATE value. Renaming a field therefore
changes only a `key`. Any other change needs a migration and a new `SCHEMA_REVISION`.

Rows that are synced to a fleet have ids derived from their content, so sending one twice changes nothing. Their
`revision` is 0 until they are edited, and the higher revision wins.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Dialect,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from edge.domain.records import LOCAL_STATION_ID

SCHEMA_REVISION = "0002"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

metadata = MetaData()


class UtcTimestamp(TypeDecorator[datetime]):
    """An aware datetime, stored as microseconds since `EPOCH` so that every database compares it in the same way."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        """Convert `value` to microseconds since `EPOCH`."""
        return None if value is None else (value - EPOCH) // MICROSECOND

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        """Convert `value`, in microseconds since `EPOCH`, to a datetime in UTC."""
        return None if value is None else EPOCH + value * MICROSECOND


def _create_partial_index(name: str, *column_keys: str, where: str) -> Index:
    """Return an index of only the rows that satisfy the SQL condition `where`."""
    return Index(name, *column_keys, sqlite_where=text(where), postgresql_where=text(where))


def _create_key_column(name: str, column_type: Any, key: str | None = None) -> Column[Any]:
    """Return a primary key column whose values the application supplies."""
    return Column(name, column_type, key=key, primary_key=True, autoincrement=False)


# Tables that both a station and a fleet's server fill.

photos = Table(
    "photos",
    metadata,
    _create_key_column("id", Text),
    Column("station", Text, nullable=False, default=LOCAL_STATION_ID),
    Column("camera", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("taken_at", UtcTimestamp, nullable=False),
    Column("day", Date, nullable=False),
    Column("time_source", Text, nullable=False),
    Column("scanned_at", UtcTimestamp, nullable=False),
    Column("clock_set", Boolean, key="is_clock_set", nullable=False),
    Column("model", Text, key="model_version", nullable=False),
    Column("width", Integer),
    Column("height", Integer),
    Column("score", Float, nullable=False),
    Column("crowded", Boolean, key="is_crowded", nullable=False, default=False),
    Column("cleared", Boolean, key="is_cleared", nullable=False, default=False),
    Column("lesions", Integer, key="lesion_count", nullable=False, default=0),
    Column("revision", BigInteger, nullable=False, default=0),
    Column("unsent", Boolean, key="is_unsent", nullable=False, default=True),
    Column("evidence_bytes", Integer, nullable=False, default=0),
    Column("other_lesions", Integer, key="other_lesion_count", nullable=False, default=0),
    Column("diagnosis", Text),
    Column("plant_cover", Float),
    Column("diseased_percent", Float),
    Column("mm_per_pixel", Float),
    Column("fingerprint", LargeBinary),
    Column("camera_time", UtcTimestamp),
    Index("photos_digest", "digest"),
    Index("photos_taken", "station", "camera", "taken_at"),
    Index("photos_day", "station", "camera", "day", "status", "lesion_count", "other_lesion_count"),
    Index("photos_scanned", "scanned_at"),
    Index("photos_unsent", "is_unsent", "taken_at"),
    _create_partial_index("photos_evidence", "evidence_bytes", where="evidence_bytes > 0"),
)

lesions = Table(
    "lesions",
    metadata,
    _create_key_column("photo_id", Text),
    _create_key_column("number", Integer),
    Column("x", Integer, nullable=False),
    Column("y", Integer, nullable=False),
    Column("w", Integer, nullable=False),
    Column("h", Integer, nullable=False),
    Column("score", Float, nullable=False),
    Column("origin", Text, nullable=False),
    Column("revision", BigInteger, nullable=False, default=0),
    Column("disease", Text, nullable=False, default="blast"),
    Column("margin", Float),
    Column("area", Float, key="area_pixels"),
    Column("length", Float, key="length_pixels"),
    Column("track_id", BigInteger),
    Column("verdict", Text),
    _create_partial_index("lesions_track", "track_id", where="track_id IS NOT NULL"),
    sqlite_with_rowid=False,
)

alerts = Table(
    "alerts",
    metadata,
    _create_key_column("id", Text),
    Column("station", Text, nullable=False, default=LOCAL_STATION_ID),
    Column("kind", Text, nullable=False),
    Column("camera", Text, nullable=False, default=""),
    Column("at", UtcTimestamp, key="occurred_at", nullable=False),
    Column("created_at", UtcTimestamp, nullable=False),
    Column("text", Text, key="legacy_text", nullable=False, default=""),
    Column("level", Float),
    Column("raised_until", UtcTimestamp, key="last_evidence_at"),
    Column("photo_id", Text),
    Column("withdrawn", Boolean, key="is_withdrawn", nullable=False, default=False),
    Column("acknowledged_at", UtcTimestamp),
    Column("revision", BigInteger, nullable=False, default=0),
    Column("unsent", Boolean, key="is_unsent", nullable=False, default=True),
    Column("details", JSON, nullable=False, default={}),
    Column("ended_at", UtcTimestamp),
    Column("track_id", BigInteger),
    Column("reviewed", Boolean, key="is_reviewed", nullable=False, default=False),
    Column("muted", Boolean, key="is_muted", nullable=False, default=False),
    Column("void", Boolean, key="is_void", nullable=False, default=False),
    # The revision at which the alert was last withdrawn, acknowledged or restored.
    Column("decided", BigInteger, key="decision_revision", nullable=False, default=0),
    Index("alerts_camera", "station", "camera", "last_evidence_at"),
    Index("alerts_raised", "last_evidence_at"),
    Index("alerts_created", "created_at"),
)

# Daily totals derived from `photos`, so that the cost of a trend does not depend on the size of the database.
days = Table(
    "days",
    metadata,
    _create_key_column("station", Text),
    _create_key_column("camera", Text),
    _create_key_column("day", Date),
    Column("ok", BigInteger, key="ok_count", nullable=False, default=0),
    Column("unusable", BigInteger, key="unusable_count", nullable=False, default=0),
    Column("failed", BigInteger, key="failed_count", nullable=False, default=0),
    Column("lesions", BigInteger, key="lesion_count", nullable=False, default=0),
    Column("other_lesions", BigInteger, key="other_lesion_count", nullable=False, default=0),
)

cameras = Table(
    "cameras",
    metadata,
    _create_key_column("station", Text),
    _create_key_column("camera", Text, key="id"),
    Column("label", Text),
    Column("occasional", Boolean, key="is_occasional", nullable=False, default=False),
    Column("retired_at", UtcTimestamp),
    Column("crop_started_at", UtcTimestamp),
    Column("suspected_until", UtcTimestamp),
)

# Tables that only a station fills.

files = Table(
    "files",
    metadata,
    _create_key_column("path", LargeBinary),  # bytes, since a file name need not be valid UTF-8
    Column("size", BigInteger, key="size_bytes", nullable=False),
    Column("modified_ns", BigInteger, nullable=False),
    Column("photo_id", Text, nullable=False),
    Index("files_photo", "photo_id"),
)

tracks = Table(
    "tracks",
    metadata,
    # In SQLite, an INTEGER primary key is the table's own row id, which has 64 bits.
    _create_key_column("id", BigInteger().with_variant(Integer, "sqlite")),
    Column("camera", Text, nullable=False),
    Column("photo_id", Text, nullable=False),
    Column("number", Integer, key="lesion_number", nullable=False),
    Column("first_seen", UtcTimestamp, key="first_seen_at", nullable=False),
    Column("last_seen", UtcTimestamp, key="last_seen_at", nullable=False),
    Column("photos", Integer, key="photo_count", nullable=False, default=1),
    Column("established_at", UtcTimestamp),
    Column("interest", Float, key="review_priority"),
    Column("verdict", Text),
    Column("first_appearance", LargeBinary, nullable=False),
    Column("last_appearance", LargeBinary, nullable=False),
    Index("tracks_seen", "camera", "last_seen_at"),
    _create_partial_index("tracks_established", "camera", "last_seen_at", where="established_at IS NOT NULL"),
    Index("tracks_queue", "verdict", "review_priority"),
    Index("tracks_photo", "photo_id"),
)

reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("made_at", UtcTimestamp, key="created_at", nullable=False),
    Column("track_id", BigInteger),
    Column("photo_id", Text),
    Column("verdict", Text),
    Column("part_of", Integer, key="parent_id"),
    Column("undone", Boolean, key="is_undone", nullable=False, default=False),
    Index("reviews_track", "track_id"),
    Index("reviews_photo", "photo_id"),
)

inspections = Table(
    "inspections",
    metadata,
    _create_key_column("id", Text),
    Column("camera", Text, nullable=False),
    Column("alert_id", Text),
    Column("at", UtcTimestamp, key="inspected_at", nullable=False),
    Column("found", Text, key="diagnosis", nullable=False),
    Column("action", Text, nullable=False),
    Column("note", Text, nullable=False, default=""),
    Column("undone", Boolean, key="is_undone", nullable=False, default=False),
    Index("inspections_camera", "camera", "inspected_at"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _create_key_column("alert_id", Text),
    _create_key_column("destination", Text),  # a digest of the URL, because the URL itself is secret
    Column("error", Text),
    Column("delivered_at", UtcTimestamp),
    Column("urgent", Boolean, key="is_urgent", nullable=False, default=False),  # whether it was sent as urgent
)

key_values = Table(
    "facts",
    metadata,
    _create_key_column("name", Text),
    Column("value", JSON, nullable=False),
)

# Tables that only a fleet's server fills.

stations = Table(
    "stations",
    metadata,
    _create_key_column("station", Text),
    _create_key_column("device", Text),
    Column("timezone", Text, nullable=False),
    Column("heard_at", UtcTimestamp, key="last_sync_at", nullable=False),
    Column("batches", BigInteger, key="batch_count", nullable=False),
    Column("problems", JSON, nullable=False),
    Column("scanning_until", UtcTimestamp),
)

crops = Table(
    "crops",
    metadata,
    _create_key_column("photo_id", Text),
    _create_key_column("number", Integer),
    Column("jpeg", LargeBinary, nullable=False),
)
