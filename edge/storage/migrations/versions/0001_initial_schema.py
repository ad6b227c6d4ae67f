"""Create the schema of release 0.2.0. This migration is released, so its effect must not change."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create every table in an empty database."""
    _create_alerts_table()
    _create_cameras_table()
    _create_crops_table()
    _create_days_table()
    _create_deliveries_table()
    _create_key_value_table()
    _create_files_table()
    _create_lesions_table()
    _create_photos_table()
    _create_reviews_table()
    _create_spots_table()
    _create_stations_table()


def _create_alerts_table() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("urgent", sa.Boolean(), nullable=False),
        sa.Column("level", sa.Float(), nullable=True),
        sa.Column("raised_until", sa.BigInteger(), nullable=True),
        sa.Column("photo_id", sa.Text(), nullable=True),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.Column("acknowledged_at", sa.BigInteger(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("unsent", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_camera", "alerts", ["station", "camera", "raised_until"])
    op.create_index("alerts_created", "alerts", ["created_at"])
    op.create_index("alerts_raised", "alerts", ["raised_until"])


def _create_cameras_table() -> None:
    op.create_table(
        "cameras",
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("station", "camera"),
    )


def _create_crops_table() -> None:
    op.create_table(
        "crops",
        sa.Column("photo_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("photo_id", "number"),
    )


def _create_days_table() -> None:
    op.create_table(
        "days",
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("ok", sa.BigInteger(), nullable=False),
        sa.Column("unusable", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("lesions", sa.BigInteger(), nullable=False),
        sa.Column("squares", sa.BigInteger(), nullable=False),
        sa.Column("close_ups", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("station", "camera", "day"),
    )


def _create_deliveries_table() -> None:
    op.create_table(
        "deliveries",
        sa.Column("alert_id", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("delivered_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("alert_id", "destination"),
    )


def _create_key_value_table() -> None:
    op.create_table(
        "facts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )


def _create_files_table() -> None:
    op.create_table(
        "files",
        sa.Column("path", sa.LargeBinary(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("photo_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("path"),
    )
    op.create_index("files_photo", "files", ["photo_id"])


def _create_lesions_table() -> None:
    op.create_table(
        "lesions",
        sa.Column("photo_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("x", sa.Integer(), nullable=False),
        sa.Column("y", sa.Integer(), nullable=False),
        sa.Column("w", sa.Integer(), nullable=False),
        sa.Column("h", sa.Integer(), nullable=False),
        sa.Column("score", sa.Float(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("blast", sa.Boolean(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("spot_id", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("photo_id", "number"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "lesions_spot",
        "lesions",
        ["spot_id"],
        sqlite_where=sa.text("spot_id IS NOT NULL"),
        postgresql_where=sa.text("spot_id IS NOT NULL"),
    )


def _create_photos_table() -> None:
    op.create_table(
        "photos",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("taken_at", sa.BigInteger(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("time_source", sa.Text(), nullable=False),
        sa.Column("scanned_at", sa.BigInteger(), nullable=False),
        sa.Column("clock_set", sa.Boolean(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=True),
        sa.Column("height", sa.Integer(), nullable=True),
        sa.Column("score", sa.Float(), nullable=False),
        sa.Column("crowded", sa.Boolean(), nullable=False),
        sa.Column("cleared", sa.Boolean(), nullable=False),
        sa.Column("lesions", sa.Integer(), nullable=False),
        sa.Column("close_up", sa.Integer(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("unsent", sa.Boolean(), nullable=False),
        sa.Column("evidence_bytes", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("photos_day", "photos", ["station", "camera", "day", "status", "lesions", "close_up"])
    op.create_index("photos_digest", "photos", ["digest"])
    op.create_index(
        "photos_evidence",
        "photos",
        ["evidence_bytes"],
        sqlite_where=sa.text("evidence_bytes > 0"),
        postgresql_where=sa.text("evidence_bytes > 0"),
    )
    op.create_index("photos_scanned", "photos", ["scanned_at"])
    op.create_index("photos_taken", "photos", ["station", "camera", "taken_at"])
    op.create_index("photos_unsent", "photos", ["unsent", "taken_at"])


def _create_reviews_table() -> None:
    op.create_table(
        "reviews",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("made_at", sa.BigInteger(), nullable=False),
        sa.Column("before", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )


def _create_spots_table() -> None:
    op.create_table(
        "spots",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("cell", sa.Integer(), nullable=False),
        sa.Column("photo_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("look", sa.LargeBinary(), nullable=False),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("sightings", sa.Integer(), nullable=False),
        sa.Column("interest", sa.Float(), nullable=False),
        sa.Column("blast", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("spots_photo", "spots", ["photo_id"])
    op.create_index("spots_place", "spots", ["camera", "cell", "seen_at"])
    op.create_index("spots_queue", "spots", ["blast", "interest"])


def _create_stations_table() -> None:
    op.create_table(
        "stations",
        sa.Column("station", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("heard_at", sa.BigInteger(), nullable=False),
        sa.Column("batches", sa.BigInteger(), nullable=False),
        sa.Column("problems", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("station", "device"),
    )
