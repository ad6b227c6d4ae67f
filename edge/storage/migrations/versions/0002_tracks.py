"""Upgrade to the schema of release 0.3.0. This migration is released, so its effect must not change.

It replaces spots with tracks, adds diseases and severity, stores an alert as a kind with details, and stores reviews
as a log of the user's actions.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_OUTBREAK_END_DELAY_MICROSECONDS = 3 * 86400 * 10**6
_VERDICT_SQL = "CASE WHEN blast THEN 'blast' WHEN NOT blast THEN 'none' END"


def upgrade() -> None:
    """Change the tables of schema 0001, and convert their rows."""
    _upgrade_photos()
    _upgrade_lesions()
    _upgrade_alerts()
    _upgrade_cameras()
    _create_tracks_table()
    _create_reviews_table()
    _create_inspections_table()


def _add_columns(table: str, column_type: sa.types.TypeEngine, *names: str, default: str | None = None) -> None:
    """Add the columns `names` to `table`. They are nullable unless `default`, an SQL literal, is given."""
    for name in names:
        server_default = None if default is None else sa.text(default)
        op.add_column(table, sa.Column(name, column_type, nullable=default is None, server_default=server_default))


def _drop_columns(table: str, *names: str) -> None:
    """Drop columns with ALTER TABLE. Rebuilding `photos` would change its row ids, which give the order of arrival."""
    for name in names:
        op.execute(f"ALTER TABLE {table} DROP COLUMN {name}")


def _build_partial_index_options(condition: str) -> dict:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def _upgrade_photos() -> None:
    op.drop_index("photos_day")
    _drop_columns("photos", "close_up")
    _add_columns("photos", sa.Integer(), "other_lesions", default="0")
    _add_columns("photos", sa.Text(), "diagnosis")
    _add_columns("photos", sa.Float(), "plant_cover", "diseased_percent", "mm_per_pixel")
    _add_columns("photos", sa.LargeBinary(), "fingerprint")
    _add_columns("photos", sa.BigInteger(), "camera_time")
    op.create_index("photos_day", "photos", ["station", "camera", "day", "status", "lesions", "other_lesions"])
    _drop_columns("days", "squares", "close_ups")
    _add_columns("days", sa.BigInteger(), "other_lesions", default="0")


def _upgrade_lesions() -> None:
    op.drop_index("lesions_spot")
    _add_columns("lesions", sa.Text(), "disease", default="'blast'")
    _add_columns("lesions", sa.Float(), "margin", "area", "length")
    _add_columns("lesions", sa.BigInteger(), "track_id")
    _add_columns("lesions", sa.Text(), "verdict")
    # The threshold was not stored, so assume one logit over it, or one under for a subthreshold detection.
    margin = "CASE origin WHEN 'near' THEN -1 ELSE 1 END"
    op.execute(f"UPDATE lesions SET track_id = spot_id, verdict = {_VERDICT_SQL}, margin = {margin}")
    _drop_columns("lesions", "spot_id", "blast")
    op.create_index("lesions_track", "lesions", ["track_id"], **_build_partial_index_options("track_id IS NOT NULL"))


def _upgrade_alerts() -> None:
    _add_columns("alerts", sa.JSON(), "details", default="'{}'")
    _add_columns("alerts", sa.BigInteger(), "ended_at", "track_id")
    _add_columns("alerts", sa.Boolean(), "reviewed", "muted", "void", default="false")
    _add_columns("alerts", sa.BigInteger(), "decided", default="0")
    op.execute("UPDATE alerts SET decided = revision WHERE withdrawn OR acknowledged_at IS NOT NULL")
    # Close the outbreaks that ended long ago, so that their end is not announced now.
    op.execute(
        "UPDATE alerts SET ended_at = (SELECT min(taken_at) FROM photos WHERE photos.station = alerts.station"
        " AND photos.camera = alerts.camera AND status = 'ok'"
        f" AND taken_at > alerts.raised_until + {_OUTBREAK_END_DELAY_MICROSECONDS})"
        " WHERE kind = 'outbreak'"
    )
    _add_columns("deliveries", sa.Boolean(), "urgent", default="false")
    op.execute("UPDATE deliveries SET urgent = true WHERE alert_id IN (SELECT id FROM alerts WHERE urgent)")
    _drop_columns("alerts", "urgent")


def _upgrade_cameras() -> None:
    _add_columns("cameras", sa.Text(), "label")
    _add_columns("cameras", sa.Boolean(), "occasional", default="false")
    _add_columns("cameras", sa.BigInteger(), "retired_at", "crop_started_at", "suspected_until")
    _add_columns("stations", sa.BigInteger(), "scanning_until")


def _create_tracks_table() -> None:
    op.create_table(
        "tracks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("photo_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("first_seen", sa.BigInteger(), nullable=False),
        sa.Column("last_seen", sa.BigInteger(), nullable=False),
        sa.Column("photos", sa.Integer(), nullable=False),
        sa.Column("established_at", sa.BigInteger()),
        sa.Column("interest", sa.Float()),
        sa.Column("verdict", sa.Text()),
        sa.Column("first_appearance", sa.LargeBinary(), nullable=False),
        sa.Column("last_appearance", sa.LargeBinary(), nullable=False),
    )
    op.execute(
        "INSERT INTO tracks SELECT spots.id, spots.camera, photo_id, number, taken_at, seen_at, sightings, NULL,"
        f" CASE WHEN interest > -1e8 THEN interest END, {_VERDICT_SQL}, look, look"
        " FROM spots JOIN photos ON photos.id = photo_id"
    )
    op.drop_table("spots")
    op.create_index("tracks_seen", "tracks", ["camera", "last_seen"])
    op.create_index(
        "tracks_established",
        "tracks",
        ["camera", "last_seen"],
        **_build_partial_index_options("established_at IS NOT NULL"),
    )
    op.create_index("tracks_queue", "tracks", ["verdict", "interest"])
    op.create_index("tracks_photo", "tracks", ["photo_id"])
    # A camera with a recurring, unreviewed lesion is suspected at once, not only after its next photo.
    op.execute(
        f"UPDATE cameras SET suspected_until = (SELECT max(last_seen) + {_OUTBREAK_END_DELAY_MICROSECONDS} FROM tracks"
        " WHERE tracks.camera = cameras.camera AND verdict IS NULL"
        " AND (SELECT count(*) FROM lesions WHERE track_id = tracks.id AND origin = 'found') >= 3)"
    )


def _create_reviews_table() -> None:
    """Create one review for each verdict and each cleared photo, dated by the revision of the row that it edited."""
    op.drop_table("reviews")
    op.create_table(
        "reviews",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("made_at", sa.BigInteger(), nullable=False),
        sa.Column("track_id", sa.BigInteger()),
        sa.Column("photo_id", sa.Text()),
        sa.Column("verdict", sa.Text()),
        sa.Column("part_of", sa.Integer()),
        sa.Column("undone", sa.Boolean(), nullable=False),
    )
    op.create_index("reviews_track", "reviews", ["track_id"])
    op.create_index("reviews_photo", "reviews", ["photo_id"])
    op.execute(
        "INSERT INTO reviews (made_at, track_id, verdict, undone) SELECT revision * 1000, id, tracks.verdict, false"
        " FROM tracks JOIN lesions USING (photo_id, number) WHERE tracks.verdict IS NOT NULL ORDER BY revision"
    )
    op.execute(
        "INSERT INTO reviews (made_at, photo_id, verdict, undone) SELECT revision * 1000, id, 'none', false"
        " FROM photos WHERE cleared AND station = '' ORDER BY revision"
    )


def _create_inspections_table() -> None:
    op.create_table(
        "inspections",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("alert_id", sa.Text()),
        sa.Column("at", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("found", "action", "note")),
        sa.Column("undone", sa.Boolean(), nullable=False),
    )
    op.create_index("inspections_camera", "inspections", ["camera", "at"])
