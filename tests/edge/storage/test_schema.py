from dataclasses import fields

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from edge.domain.records import Alert, Camera, DailyTotals, Inspection, Photo, Review, StoredLesion, Track, make_id
from edge.storage.schema import SCHEMA_REVISION, metadata
from edge.storage.stations import DeviceStatus

# Each table's stored column names. `column=field` is a column that Python code knows by another name.
STORED_COLUMNS = {
    "photos": """id station camera name digest status reason taken_at day time_source scanned_at clock_set=is_clock_set
        model=model_version width height score crowded=is_crowded cleared=is_cleared lesions=lesion_count revision
        unsent=is_unsent evidence_bytes other_lesions=other_lesion_count diagnosis plant_cover diseased_percent
        mm_per_pixel fingerprint camera_time""",
    "lesions": """photo_id number x y w h score origin revision disease margin area=area_pixels length=length_pixels
        track_id verdict""",
    "alerts": """id station kind camera at=occurred_at created_at text=legacy_text level raised_until=last_evidence_at
        photo_id withdrawn=is_withdrawn acknowledged_at revision unsent=is_unsent details ended_at track_id
        reviewed=is_reviewed muted=is_muted void=is_void decided=decision_revision""",
    "days": """station camera day ok=ok_count unusable=unusable_count failed=failed_count lesions=lesion_count
        other_lesions=other_lesion_count""",
    "cameras": "station camera=id label occasional=is_occasional retired_at crop_started_at suspected_until",
    "files": "path size=size_bytes modified_ns photo_id",
    "tracks": """id camera photo_id number=lesion_number first_seen=first_seen_at last_seen=last_seen_at
        photos=photo_count established_at interest=review_priority verdict first_appearance last_appearance""",
    "reviews": "id made_at=created_at track_id photo_id verdict part_of=parent_id undone=is_undone",
    "inspections": "id camera alert_id at=inspected_at found=diagnosis action note undone=is_undone",
    "deliveries": "alert_id destination error delivered_at urgent=is_urgent",
    "facts": "name value",
    "stations": "station device timezone heard_at=last_sync_at batches=batch_count problems scanning_until",
    "crops": "photo_id number jpeg",
}


def test_migrations_create_exactly_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert database.get_schema_revision() == SCHEMA_REVISION


def test_table_names_are_stable():
    assert metadata.tables.keys() == STORED_COLUMNS.keys()


@pytest.mark.parametrize("table_name", STORED_COLUMNS)
def test_each_column_keeps_its_stored_name_and_its_field(table_name):
    expected = {}
    for entry in STORED_COLUMNS[table_name].split():
        column_name, _, field_name = entry.partition("=")
        expected[column_name] = field_name or column_name
    assert {column.name: column.key for column in metadata.tables[table_name].c} == expected


@pytest.mark.parametrize(
    ("record_type", "table_name"),
    [
        (Photo, "photos"),
        (StoredLesion, "lesions"),
        (Alert, "alerts"),
        (DailyTotals, "days"),
        (Camera, "cameras"),
        (Track, "tracks"),
        (Review, "reviews"),
        (Inspection, "inspections"),
        (DeviceStatus, "stations"),
    ],
)
def test_each_record_field_has_a_column(record_type, table_name):
    field_names = {field.name for field in fields(record_type)}
    assert field_names <= {column.key for column in metadata.tables[table_name].c}


def test_ids_are_stable():
    assert make_id("north", "east") == "3014d207034a892f70b393c1"
