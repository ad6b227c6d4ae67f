"""Administration of a fleet's server: the privileges of its roles, and its stations' locks, names and cameras."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, exists, select, text, update

from edge.domain.records import Camera
from edge.storage.database import load_records, split_ids, to_row, upsert_rows
from edge.storage.forwarding import RowIds
from edge.storage.merging import EDITABLE_FIELDS
from edge.storage.photos import DAY_PHOTO_COUNT, CameraDay, update_daily_totals
from edge.storage.schema import alerts, cameras, days, lesions, metadata, photos, stations
from edge.storage.stations import SELECT_DEVICE_STATUSES, DeviceStatus

_STATION_ROLE = "blastwatch_station"
_VIEWER_ROLE = "blastwatch_viewer"

# What a station updates besides EDITABLE_FIELDS, when it is renamed and when it recounts a photo's lesions.
_EXTRA_UPDATED_FIELDS = {photos: ("station", "lesion_count", "other_lesion_count"), lesions: (), alerts: ("station",)}

# The role named :role, if it exists, and every role that has :privilege on `photos`, except the current user.
_SELECT_ROLES = text(
    "SELECT rolname FROM pg_roles WHERE rolname <> current_user AND (rolname = :role OR oid IN (SELECT grantee"
    " FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = 'photos'::regclass AND privilege_type = :privilege))"
)

# The next two statements are sent with every batch over a metered link, so they have no optional spaces.
#
# A device syncs one batch at a time, so any session that holds its lock is one of its own that a dropped link left
# behind, and is terminated. The timeouts end the session of a device that never reconnects.
_TERMINATE_STALE_SESSIONS = text(
    "SELECT set_config('lock_timeout','90s',true),"
    "set_config('idle_in_transaction_session_timeout','60s',true),"
    "set_config('tcp_keepalives_idle','30',true),"
    "set_config('tcp_keepalives_interval','5',true),"
    "(SELECT count(pg_terminate_backend(pid)) FROM pg_locks JOIN pg_stat_activity USING(pid)"
    " WHERE locktype='advisory' AND pid<>pg_backend_pid()"
    " AND (classid,objid,objsubid,datname,usename)=(1,hashtext(:device)::oid,2,current_database(),session_user))"
)
_LOCK_DEVICE_AND_STATION = text(
    "SELECT pg_advisory_xact_lock(1,hashtext(:device)),pg_advisory_xact_lock(hashtext(:station))"
)


def grant_privileges(server: Connection) -> tuple[list[str], list[str]]:
    """Grant the privileges that this release needs to the stations' roles and the viewers' roles.

    Those are the two standard roles, and any role that can already insert or read photos. Each set-up grants the
    privileges again, so that they cover the tables and columns that an upgrade has added.

    Returns:
        The sorted names of the roles that may sync, and of those that may only read.
    """
    writer_roles = set(server.scalars(_SELECT_ROLES, {"role": _STATION_ROLE, "privilege": "INSERT"}))
    reader_roles = set(server.scalars(_SELECT_ROLES, {"role": _VIEWER_ROLE, "privilege": "SELECT"}))
    for role in writer_roles | reader_roles:
        privileges = [f"SELECT ON alembic_version, {', '.join(metadata.tables)}"]
        if role in writer_roles:
            privileges += _list_write_privileges()
        quoted_role = server.dialect.identifier_preparer.quote_identifier(role)
        for privilege in privileges:
            server.exec_driver_sql(f"GRANT {privilege} TO {quoted_role}")
    return sorted(writer_roles), sorted(reader_roles - writer_roles)


def _list_write_privileges() -> list[str]:
    """Return a station's write privileges as SQL. It cannot delete results or change what the model detected."""
    privileges = ["INSERT ON photos, lesions, alerts, crops", "INSERT, UPDATE, DELETE ON cameras, days, stations"]
    for table, extra_fields in _EXTRA_UPDATED_FIELDS.items():
        column_names = [table.c[key].name for key in EDITABLE_FIELDS[table] + extra_fields]
        privileges.append(f"UPDATE ({', '.join(column_names)}) ON {table.name}")
    return privileges


def lock_station(server: Connection, station_name: str, device_id: str) -> None:
    """Hold the locks of `device_id` and `station_name` until the transaction ends.

    Without the station's lock, two devices cloned from one disk could compute the same day's totals concurrently.
    """
    server.execute(_TERMINATE_STALE_SESSIONS, {"device": device_id})
    server.execute(_LOCK_DEVICE_AND_STATION, {"device": device_id, "station": station_name})


def get_batch_counts(server: Connection, device_id: str) -> dict[str, int]:
    """Return the number of the last batch that `device_id` sent under each station name that it has used."""
    rows = server.execute(select(stations.c.station, stations.c.batch_count).where(stations.c.device == device_id))
    return {row.station: row.batch_count for row in rows}


def save_device_status(server: Connection, device_status: DeviceStatus) -> None:
    """Store `device_status`, replacing the previous one of the same station name and device."""
    upsert_rows(server, stations, [to_row(device_status)])


def list_other_devices(server: Connection, station_name: str, device_id: str) -> list[DeviceStatus]:
    """Return the devices other than `device_id` that have synced as `station_name`."""
    query = SELECT_DEVICE_STATUSES.where(stations.c.station == station_name, stations.c.device != device_id)
    return load_records(server, DeviceStatus, query)


def rename_station(server: Connection, device_id: str, old_name: str, new_name: str, row_ids: RowIds | None) -> None:
    """Move photos and alerts from the station `old_name` to `new_name`, and update the daily totals of both.

    If `row_ids` is None, every row moves and `old_name` is removed. Otherwise only `row_ids` move, and `old_name`
    remains for the devices other than `device_id`.
    """
    old_days = server.execute(select(days.c.camera, days.c.day).where(days.c.station == old_name)).all()
    move_photos = update(photos).where(photos.c.station == old_name).values(station=new_name)
    move_alerts = update(alerts).where(alerts.c.station == old_name).values(station=new_name)
    delete_devices = delete(stations).where(stations.c.station == old_name)
    if row_ids is None:
        server.execute(move_photos)
        server.execute(move_alerts)
        server.execute(delete_devices)
    else:
        for id_batch in split_ids(row_ids.photo_ids):
            server.execute(move_photos.where(photos.c.id.in_(id_batch)))
        for id_batch in split_ids(row_ids.alert_ids):
            server.execute(move_alerts.where(alerts.c.id.in_(id_batch)))
        server.execute(delete_devices.where(stations.c.device == device_id))

    for station_name in (old_name, new_name):
        update_daily_totals(server, {CameraDay(station_name, camera, day) for camera, day in old_days})
        _delete_empty_days_and_cameras(server, station_name)


def save_cameras(server: Connection, station_name: str, local_cameras: Sequence[Camera]) -> None:
    """Store `local_cameras` as cameras of `station_name`. Those without photos on the server are not kept."""
    upsert_rows(server, cameras, [to_row(replace(camera, station=station_name)) for camera in local_cameras])
    _delete_empty_days_and_cameras(server, station_name)


def _delete_empty_days_and_cameras(server: Connection, station_name: str) -> None:
    """Delete the days and cameras of `station_name` whose photos have all moved to another camera or station."""
    server.execute(delete(days).where(days.c.station == station_name, DAY_PHOTO_COUNT == 0))
    has_days = exists().where(days.c.station == station_name, days.c.camera == cameras.c.id)
    server.execute(delete(cameras).where(cameras.c.station == station_name, ~has_days))
