"""The server's side of sync: merging a station's batch into the fleet's database.

Merging is idempotent, because any batch may arrive twice. Of two versions of a row, the higher revision wins, except
that the server keeps the user's decisions which a station has lost by restoring a backup.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, Table, bindparam, exists, select, update
from sqlalchemy.exc import DBAPIError

from edge.domain.detection import BLAST
from edge.domain.records import OUTBREAK
from edge.storage.database import RowValues, load_rows, upsert_rows
from edge.storage.forwarding import Batch
from edge.storage.photos import IS_BLAST, CameraDay, get_camera_days, recount_lesions, update_daily_totals
from edge.storage.schema import alerts, crops, lesions, photos

# The column keys that an edit can change. `fleet.grant_privileges` lets stations update these.
EDITABLE_FIELDS = {
    photos: ("camera", "name", "status", "reason", "taken_at", "day", "time_source", "is_cleared", "revision"),
    lesions: ("track_id", "verdict", "revision"),
    alerts: tuple(column.key for column in alerts.c if column.key not in ("id", "station", "kind", "is_unsent")),
}

# Photo fields that only the station uses, with the values that the server stores in their place.
_LOCAL_ONLY_PHOTO_VALUES = {"evidence_bytes": 0, "fingerprint": None, "camera_time": None}

# Among lesions that the user rejected, fewer new lesions than this do not reinstate a withdrawn outbreak.
_MIN_LESIONS_TO_REINSTATE = 3


@dataclass(frozen=True)
class _MergeResult:
    """The ids of the rows that a merge inserted and updated. For lesions, these are their photos' ids."""

    inserted_ids: set[str]
    updated_ids: set[str]


def merge_batch(server: Connection, station_name: str, batch: Batch) -> None:
    """Merge `batch` into the rows of `station_name`, and update the lesion counts and daily totals that it affects.

    A row that the server already has is changed only if the batch has a later edit of it.
    """
    server_values = {"station": station_name, "is_unsent": False}
    edited_photo_ids = [row["id"] for row in batch.photos if row["revision"]]
    previous_days = get_camera_days(server, edited_photo_ids) if edited_photo_ids else set()

    photo_rows = [row | server_values | _LOCAL_ONLY_PHOTO_VALUES for row in batch.photos]
    photo_result = _merge_rows(server, photos, photo_rows)
    new_photo_ids = photo_result.inserted_ids
    lesion_result = _merge_rows(server, lesions, batch.lesions, absent_ids=new_photo_ids)
    _reinstate_outbreaks(server, batch.alerts)
    _merge_rows(server, alerts, [row | server_values for row in batch.alerts])

    # The server recounts an edited photo's lesions itself, since it may hold verdicts that the station has lost.
    changed_photo_ids = photo_result.updated_ids | lesion_result.inserted_ids | lesion_result.updated_ids
    recount_lesions(server, changed_photo_ids - new_photo_ids)
    affected_days = {
        CameraDay(station_name, row["camera"], row["day"]) for row in batch.photos if row["id"] in new_photo_ids
    }
    if photo_result.updated_ids:
        affected_days |= previous_days
    update_daily_totals(server, affected_days)


def _reinstate_outbreaks(server: Connection, alert_rows: list[RowValues]) -> None:
    """Undo the withdrawal of each outbreak in `alert_rows` that has continued with lesions which nobody rejected.

    This applies when a station has lost the withdrawal by restoring a backup, and has then extended the outbreak.
    """
    edited_outbreaks = {
        row["id"]: row for row in alert_rows if row["kind"] == OUTBREAK and row["revision"] and not row["is_withdrawn"]
    }
    if not edited_outbreaks:
        return
    withdrawn_rows = load_rows(server, select(alerts).where(alerts.c.id.in_(edited_outbreaks), alerts.c.is_withdrawn))
    reinstated_ids = [
        row["id"] for row in withdrawn_rows if _has_new_evidence(server, row, edited_outbreaks[row["id"]])
    ]
    if reinstated_ids:
        server.execute(update(alerts).where(alerts.c.id.in_(reinstated_ids)).values(is_withdrawn=False))


def _has_new_evidence(server: Connection, stored_alert: RowValues, incoming_alert: RowValues) -> bool:
    """Return whether the photos by which `incoming_alert` extends `stored_alert` show enough unrejected lesions."""
    track_lesions = lesions.alias()
    is_rejected = exists().where(track_lesions.c.track_id == lesions.c.track_id, track_lesions.c.verdict != BLAST)
    query = (
        select(is_rejected)
        .select_from(lesions.join(photos, photos.c.id == lesions.c.photo_id))
        .where(
            photos.c.station == stored_alert["station"],
            photos.c.camera == incoming_alert["camera"],
            photos.c.taken_at > stored_alert["last_evidence_at"],
            photos.c.taken_at <= incoming_alert["last_evidence_at"],
            IS_BLAST,
        )
    )
    rejection_flags = server.scalars(query).all()
    if not rejection_flags:
        return False
    unrejected_count = rejection_flags.count(False)
    return unrejected_count >= min(_MIN_LESIONS_TO_REINSTATE, len(rejection_flags))


def _merge_rows(
    server: Connection, table: Table, incoming_rows: list[RowValues], absent_ids: Collection[str] = ()
) -> _MergeResult:
    """Insert the `incoming_rows` that `table` lacks, and merge the others into the stored rows.

    An id here is the first column of the primary key. Rows with `absent_ids` are known to be new, so they are not
    looked up.
    """
    primary_keys = [column.key for column in table.primary_key]
    id_key = primary_keys[0]

    def get_primary_key(row: RowValues) -> tuple[object, ...]:
        return tuple(row[key] for key in primary_keys)

    stored_rows = {}
    lookup_ids = sorted({row[id_key] for row in incoming_rows}.difference(absent_ids))
    if lookup_ids:
        query = select(*table.primary_key, *table.c[EDITABLE_FIELDS[table]]).where(table.c[id_key].in_(lookup_ids))
        stored_rows = {get_primary_key(row): row for row in load_rows(server, query)}

    new_rows = []
    changed_rows = []
    for incoming_row in incoming_rows:
        stored_row = stored_rows.get(get_primary_key(incoming_row))
        if stored_row is None:
            new_rows.append(incoming_row)
            continue
        merged_row = _reconcile_row(table, stored_row, incoming_row)
        if merged_row != stored_row:
            changed_rows.append(merged_row)

    _copy_rows(server, table, new_rows)
    _update_rows(server, table, changed_rows)
    return _MergeResult({row[id_key] for row in new_rows}, {row[id_key] for row in changed_rows})


def _reconcile_row(table: Table, stored_row: RowValues, incoming_row: RowValues) -> RowValues:
    """Return `stored_row` of `table`, updated from `incoming_row` if that has the higher revision."""
    if incoming_row["revision"] <= stored_row["revision"]:
        if table is lesions and stored_row["track_id"] is None:
            # 0.2.0 sent no track ids. They arrive when the upgraded station sends its history again.
            return stored_row | {"track_id": incoming_row["track_id"]}
        return stored_row
    preserved_fields = _get_preserved_fields(table, stored_row, incoming_row)
    return stored_row | {key: incoming_row[key] for key in EDITABLE_FIELDS[table] if key not in preserved_fields}


def _get_preserved_fields(table: Table, stored_row: RowValues, incoming_row: RowValues) -> set[str]:
    """Return the fields of `stored_row` that hold decisions of the user's which `incoming_row` does not know of."""
    if table is photos:
        return set() if incoming_row["has_review"] else {"is_cleared"}
    if table is lesions:
        return set() if incoming_row["has_review"] else {"verdict"}

    preserved_fields = set()
    if stored_row["is_reviewed"]:
        preserved_fields.add("is_reviewed")
    if incoming_row["decision_revision"] <= stored_row["decision_revision"]:
        preserved_fields |= {"is_withdrawn", "acknowledged_at", "decision_revision"}
    elif stored_row["is_withdrawn"] and stored_row["is_reviewed"] and not incoming_row["is_reviewed"]:
        # Acknowledging an alert does not undo the review that withdrew it.
        preserved_fields.add("is_withdrawn")
    return preserved_fields


def _copy_rows(server: Connection, table: Table, rows: list[RowValues]) -> None:
    """Insert `rows` into `table` with COPY, which sends a third of the bytes of INSERT over a metered link."""
    if not rows:
        return
    # COPY goes directly to the driver, so values must be converted here as SQLAlchemy would convert them.
    converters = {
        column.key: column.type.dialect_impl(server.dialect).bind_processor(server.dialect) for column in table.c
    }
    statement = f"COPY {table.name} ({', '.join(column.name for column in table.c)}) FROM STDIN"
    try:
        with server.connection.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row([convert(row[key]) if convert else row[key] for key, convert in converters.items()])
    except server.dialect.loaded_dbapi.Error as error:
        server.invalidate()
        raise DBAPIError(statement, None, error) from None


def _update_rows(server: Connection, table: Table, rows: list[RowValues]) -> None:
    """Write the editable fields of `rows` to the rows of `table` that have the same primary keys."""
    if not rows:
        return
    # SQLAlchemy reserves parameters that are named after a column for the SET clause.
    key_columns = {f"key_{column.key}": column for column in table.primary_key}
    statement = update(table).where(*(column == bindparam(name) for name, column in key_columns.items()))
    parameters = []
    for row in rows:
        values = {key: row[key] for key in EDITABLE_FIELDS[table]}
        key_values = {name: row[column.key] for name, column in key_columns.items()}
        parameters.append(values | key_values)
    server.execute(statement, parameters)


def add_crops(server: Connection, crop_rows: list[RowValues]) -> None:
    """Store `crop_rows`, which have the keys `photo_id`, `number` and `jpeg`, unless the server has them."""
    upsert_rows(server, crops, crop_rows, overwrite=False)


def get_stored_crop_keys(server: Connection, photo_ids: set[str]) -> set[tuple[str, int]]:
    """Return the photo id and lesion number of each crop of `photo_ids` that the server has."""
    if not photo_ids:
        return set()
    query = select(crops.c.photo_id, crops.c.number).where(crops.c.photo_id.in_(sorted(photo_ids)))
    return {(photo_id, number) for photo_id, number in server.execute(query)}
