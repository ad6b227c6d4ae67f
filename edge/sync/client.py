"""Sending a station's rows and evidence crops to a fleet's PostgreSQL server.

The station's SQLite database remains the source of truth. Rows are sent in batches of one transaction each, and
sending a batch twice changes nothing.
"""

import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from edge.alerting.problems import list_notice_problems
from edge.config.station import Station
from edge.domain.records import Camera, make_id
from edge.domain.states import STATION_CONTACT_TIMEOUT, StationInfo
from edge.storage import fleet, forwarding, merging
from edge.storage.connections import open_fleet_database, require_current_schema
from edge.storage.database import Database, RowValues, describe_error
from edge.storage.evidence import read_crop
from edge.storage.forwarding import MAX_BATCH_SIZE, Batch, SyncProgress
from edge.storage.heartbeat import get_next_run_deadline
from edge.storage.history import get_evidence_lesions
from edge.storage.schema import SCHEMA_REVISION
from edge.storage.stations import DeviceStatus, load_local_station
from edge.system import clock
from edge.system.errors import UserError
from edge.system.locks import hold_lock

# A Raspberry Pi's serial number is not stored on its SD card, so it distinguishes clones of one card.
_HARDWARE_ID_PATHS = (Path("/proc/device-tree/serial-number"), Path("/etc/machine-id"))
_DEVICE_ID_LENGTH = 12  # hexadecimal digits
_INSUFFICIENT_PRIVILEGE_SQLSTATE = "42501"

# The fleet shows a station as not watching after this many sync intervals without a sync, within these limits.
_GRACE_INTERVAL_COUNT = 4
_MIN_GRACE_PERIOD = timedelta(hours=1)
_MAX_GRACE_PERIOD = STATION_CONTACT_TIMEOUT + _MIN_GRACE_PERIOD

_MAX_CROPS_PER_ALERT = 6
_MAX_CROPS_PER_PHOTO = 2  # for a photo that is not an alert's


@dataclass
class SyncCounts:
    """How much one sync has sent."""

    photo_count: int = 0
    lesion_count: int = 0
    alert_count: int = 0
    crop_count: int = 0
    batch_count: int = 0

    def add_batch(self, batch: Batch, crop_count: int) -> None:
        """Count `batch`, which was sent with `crop_count` evidence crops."""
        self.photo_count += len(batch.photos)
        self.lesion_count += len(batch.lesions)
        self.alert_count += len(batch.alerts)
        self.crop_count += crop_count
        self.batch_count += 1


@dataclass(frozen=True)
class _Payload:
    """A batch, and the station's state as read from the same snapshot of its database."""

    batch: Batch
    cameras: list[Camera]
    problems: list[str]
    scanning_until: datetime


def sync_station(station: Station, database: Database) -> SyncCounts:
    """Send every unsent row of `database` to the server that `station` is configured with.

    At least one batch is sent, even an empty one, so that the server gets the station's current status. If another
    process is syncing the station, this waits for it to finish.

    Raises:
        UserError: The URL is invalid, the server cannot be reached or refuses the rows, or its schema differs.
    """
    server = open_fleet_database(station.config.sync.url)
    with closing(server), hold_lock(station.data_directory / "sync.lock"):
        try:
            return _send_unsent_rows(station, database, server)
        except (DBAPIError, UserError) as error:
            reason = describe_error(error)
            if _is_permission_error(error):
                reason += ". Run `edge sync --set-up` as the database's owner"
            _record_failure(database, reason)
            raise UserError(f"Cannot sync: {reason}") from None


def set_up_server(server: Database) -> tuple[list[str], list[str]]:
    """Create or migrate the tables of `server`, and grant privileges on them.

    Returns:
        The names of the roles that may sync, and of those that may only read.

    Raises:
        UserError: The server's schema is newer than this release's, or the role does not own the database.
        DBAPIError: Any other database error.
    """
    try:
        revision = server.get_schema_revision()
        if revision and revision > SCHEMA_REVISION:
            require_current_schema(server)
        server.migrate()
        with server.write() as connection:
            return fleet.grant_privileges(connection)
    except DBAPIError as error:
        if not _is_permission_error(error):
            raise
        raise UserError(
            f"Cannot set up the server: {describe_error(error)}. "
            "Run `edge sync --set-up` as the role that owns the database and its tables. "
            "A superuser can give a role the database with: ALTER DATABASE name OWNER TO role"
        ) from None


def _is_permission_error(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and getattr(error.orig, "sqlstate", None) == _INSUFFICIENT_PRIVILEGE_SQLSTATE


def _record_failure(database: Database, reason: str) -> None:
    """Store `reason`, and halve the batch size, since a link that keeps dropping may still carry a smaller batch."""
    with database.write() as connection:
        progress = forwarding.load_progress(connection)
        forwarding.save_progress(connection, replace(progress, error=reason, batch_size=progress.batch_size // 2 + 1))


def _send_unsent_rows(station: Station, database: Database, server: Database) -> SyncCounts:
    revision = server.get_schema_revision()
    if revision is None:
        set_up_server(server)
    elif revision != SCHEMA_REVISION:
        require_current_schema(server)

    progress = _reconcile_progress(station, database, server)
    counts = SyncCounts()
    while True:
        payload = _load_payload(station, database, progress.batch_size)
        batch = payload.batch
        if counts.batch_count and not (batch.photos or batch.alerts):
            return counts
        progress, crop_count = _send_payload(station, database, server, payload, progress)
        with database.write() as connection:
            forwarding.mark_batch_sent(connection, batch)
            forwarding.save_progress(connection, progress)
        counts.add_batch(batch, crop_count)


def _reconcile_progress(station: Station, database: Database, server: Database) -> SyncProgress:
    """Handle any change of station name, device, server or schema since the last sync, and return the progress."""
    station_name = station.config.station_name
    device_id = _compute_device_id(station)
    with database.read() as connection:
        progress = forwarding.load_progress(connection)
    if progress.device_id not in ("", device_id):
        progress = replace(progress, inherited_until=progress.synced_at)
    progress = replace(progress, device_id=device_id)

    with server.read() as connection:
        batch_counts_by_name = fleet.get_batch_counts(connection, device_id)
    for old_name in batch_counts_by_name.keys() - {station_name}:
        _move_history(database, server, old_name, station_name, progress)

    received_count = max(batch_counts_by_name.values(), default=0)
    # A new or restored server may lack rows that were sent, and an older release sent fewer columns of each row.
    must_resend_history = received_count < progress.batch_count or progress.schema_revision != SCHEMA_REVISION
    if batch_counts_by_name != {station_name: progress.batch_count}:
        progress = replace(progress, cameras_digest="")  # the server may lack the cameras, so send them again
    progress = replace(progress, batch_count=received_count, schema_revision=SCHEMA_REVISION)
    with database.write() as connection:
        if must_resend_history:
            forwarding.mark_all_unsent(connection)
        forwarding.save_progress(connection, progress)
    return progress


def _compute_device_id(station: Station) -> str:
    """Return an id of this hardware and of the data directory of `station`. Servers store it, so it must not change."""
    hardware_ids = [path.read_text(errors="replace") for path in _HARDWARE_ID_PATHS if path.exists()]
    if not hardware_ids:
        hardware_ids = [socket.gethostname()]
    return make_id(*hardware_ids, ascii(station.data_directory.resolve()))[:_DEVICE_ID_LENGTH]


def _move_history(database: Database, server: Database, old_name: str, new_name: str, progress: SyncProgress) -> None:
    """Move the station's rows on `server` from `old_name` to `new_name`.

    If another device still uses `old_name`, as the original of a cloned disk does, only the rows that this device
    stored itself are moved.
    """
    inherited_until = datetime.fromisoformat(progress.inherited_until) if progress.inherited_until else None
    with database.read() as connection:
        own_row_ids = forwarding.list_ids_stored_after(connection, inherited_until)
    with server.write() as connection:
        for station_name in sorted((old_name, new_name)):  # a fixed order of locking avoids deadlocks
            fleet.lock_station(connection, station_name, progress.device_id)
        other_devices = fleet.list_other_devices(connection, old_name, progress.device_id)
        if inherited_until:
            other_devices = [device for device in other_devices if device.last_sync_at > inherited_until]
        moved_row_ids = own_row_ids if other_devices else None
        fleet.rename_station(connection, progress.device_id, old_name, new_name, moved_row_ids)


def _load_payload(station: Station, database: Database, batch_size: int) -> _Payload:
    with database.read() as connection:
        batch = forwarding.load_unsent_batch(connection, batch_size)
        station_info = load_local_station(connection, station)
        return _Payload(
            batch=batch,
            cameras=list(station_info.cameras.values()),
            problems=[problem.text for problem in list_notice_problems(connection, station_info)],
            scanning_until=_compute_scanning_deadline(connection, station, station_info),
        )


def _compute_scanning_deadline(connection: Connection, station: Station, station_info: StationInfo) -> datetime:
    """Return the time after which, without another sync, the fleet shows `station` as not watching."""
    if not station_info.is_scanning:
        return clock.now()
    next_run_deadline = get_next_run_deadline(connection)
    if next_run_deadline:
        return next_run_deadline
    grace_period = timedelta(minutes=_GRACE_INTERVAL_COUNT * station.config.sync.interval_minutes)
    return clock.now() + min(max(grace_period, _MIN_GRACE_PERIOD), _MAX_GRACE_PERIOD)


def _send_payload(
    station: Station, database: Database, server: Database, payload: _Payload, progress: SyncProgress
) -> tuple[SyncProgress, int]:
    """Write `payload` and its evidence crops to `server` in one transaction.

    Returns:
        `progress` advanced by one batch, and the number of crops that were sent.
    """
    now = clock.now()
    today = now.date().isoformat()
    crop_count_today = progress.crop_count if progress.crop_day == today else 0
    station_name = station.config.station_name
    cameras_digest = _hash_cameras(payload.cameras)
    has_edited_photos = any(row["revision"] for row in payload.batch.photos)  # an edit may have emptied a camera
    device_status = DeviceStatus(
        station=station_name,
        device=progress.device_id,
        timezone=clock.get_timezone_name(station.config.tzinfo),
        last_sync_at=now,
        batch_count=progress.batch_count + 1,
        problems=payload.problems,
        scanning_until=payload.scanning_until,
    )

    with server.write() as connection:
        fleet.lock_station(connection, station_name, progress.device_id)
        merging.merge_batch(connection, station_name, payload.batch)
        crop_rows = _load_missing_crops(station, database, connection, payload.batch, crop_count_today)
        merging.add_crops(connection, crop_rows)
        if cameras_digest != progress.cameras_digest or has_edited_photos:
            fleet.save_cameras(connection, station_name, payload.cameras)
        fleet.save_device_status(connection, device_status)

    new_progress = replace(
        progress,
        batch_count=device_status.batch_count,
        batch_size=min(2 * progress.batch_size, MAX_BATCH_SIZE),
        crop_day=today,
        crop_count=crop_count_today + len(crop_rows),
        synced_at=now.isoformat(),
        error=None,
        cameras_digest=cameras_digest,
    )
    return new_progress, len(crop_rows)


def _hash_cameras(cameras: Sequence[Camera]) -> str:
    """Return a digest of every field of `cameras`. It is stored, so the hashed text is independent of Python names."""
    descriptions = [
        f"Camera(camera={camera.id!r}, station={camera.station!r}, label={camera.label!r}, "
        f"occasional={camera.is_occasional!r}, retired_at={camera.retired_at!r}, "
        f"crop_started_at={camera.crop_started_at!r}, suspected_until={camera.suspected_until!r})"
        for camera in cameras
    ]
    return make_id(f"[{', '.join(descriptions)}]")


def _load_missing_crops(
    station: Station, database: Database, server: Connection, batch: Batch, crop_count_today: int
) -> list[RowValues]:
    """Return the evidence crops of `batch` that are worth sending over a metered link and that `server` lacks.

    Alerts' crops are sent even if `crop_count_today` has reached the daily limit, unless that limit is 0.
    """
    max_crops_per_day = station.config.sync.max_crops_per_day
    if not max_crops_per_day:
        return []
    with database.read() as connection:
        crop_rows = _load_alert_crops(connection, station, batch)
        crop_rows += _load_worst_photo_crops(connection, station, batch, max_crops_per_day - crop_count_today)
    stored_keys = merging.get_stored_crop_keys(server, {row["photo_id"] for row in crop_rows})
    return [row for row in crop_rows if (row["photo_id"], row["number"]) not in stored_keys]


def _load_alert_crops(connection: Connection, station: Station, batch: Batch) -> list[RowValues]:
    """Return the crops that the alerts in `batch` show, without duplicates."""
    subjects = {(row["photo_id"], row["track_id"]) for row in batch.alerts if row["photo_id"] and not row["is_void"]}
    crop_rows_by_key = {}
    for photo_id, track_id in subjects:
        for row in _load_photo_crops(connection, station, photo_id, _MAX_CROPS_PER_ALERT, track_id):
            crop_rows_by_key[photo_id, row["number"]] = row
    return list(crop_rows_by_key.values())


def _load_worst_photo_crops(connection: Connection, station: Station, batch: Batch, max_count: int) -> list[RowValues]:
    """Return up to `max_count` crops of the photos in `batch` with the most lesions, except the alerts' own photos."""
    alert_photo_ids = {row["photo_id"] for row in batch.alerts}
    crop_rows: list[RowValues] = []
    for photo_row in sorted(batch.photos, key=lambda row: row["lesion_count"], reverse=True):
        remaining_count = max_count - len(crop_rows)
        if remaining_count <= 0 or not photo_row["lesion_count"]:
            break
        if photo_row["id"] not in alert_photo_ids:
            crop_limit = min(_MAX_CROPS_PER_PHOTO, remaining_count)
            crop_rows += _load_photo_crops(connection, station, photo_row["id"], crop_limit)
    return crop_rows


def _load_photo_crops(
    connection: Connection, station: Station, photo_id: str, max_count: int, track_id: int | None = None
) -> list[RowValues]:
    """Return the readable crops of the first `max_count` evidence lesions of `photo_id`, as rows of `crops`."""
    crop_rows = []
    for lesion in get_evidence_lesions(connection, photo_id, track_id)[:max_count]:
        jpeg = read_crop(connection, station, photo_id, lesion.number)
        if jpeg:
            crop_rows.append({"photo_id": photo_id, "number": lesion.number, "jpeg": jpeg})
    return crop_rows
