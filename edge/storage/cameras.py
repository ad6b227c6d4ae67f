"""Each camera's stored settings and state, and moving photos from one camera to another."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, select, update

from edge.domain.records import LOCAL_STATION_ID, Camera
from edge.storage.database import build_edit_values, load_record, load_records, select_records, split_ids
from edge.storage.photos import update_photos
from edge.storage.schema import alerts, cameras, days, inspections, photos, tracks

_IS_LOCAL = cameras.c.station == LOCAL_STATION_ID
_SELECT_CAMERAS = select_records(cameras, Camera)
_SELECT_LOCAL_CAMERA = _SELECT_CAMERAS.where(_IS_LOCAL, cameras.c.id == bindparam("camera_id"))


def list_cameras(connection: Connection) -> list[Camera]:
    """Return every camera, including retired ones, ordered by station and id."""
    return load_records(connection, Camera, _SELECT_CAMERAS.order_by(cameras.c.station, cameras.c.id))


def get_local_camera(connection: Connection, camera_id: str) -> Camera | None:
    """Return this station's camera with `camera_id`, or None if there is none."""
    return load_record(connection, Camera, _SELECT_LOCAL_CAMERA, camera_id=camera_id)


def update_camera(connection: Connection, camera_id: str, **field_values: Any) -> None:
    """Set `field_values`, which are named after the fields of `Camera`, on this station's camera `camera_id`."""
    connection.execute(update(cameras).where(_IS_LOCAL, cameras.c.id == camera_id).values(field_values))


def has_photos(connection: Connection, camera_id: str) -> bool:
    """Return whether any photo, of any status, belongs to this station's camera `camera_id`."""
    has_photo = exists().where(photos.c.station == LOCAL_STATION_ID, photos.c.camera == camera_id)
    return bool(connection.scalar(select(has_photo)))


def move_photos(connection: Connection, photo_ids: Collection[str], camera_id: str) -> None:
    """Assign the photos with `photo_ids` to `camera_id`, with the tracks and alerts that those photos represent."""
    update_photos(connection, photo_ids, camera=camera_id)
    for id_batch in split_ids(photo_ids):
        connection.execute(update(tracks).where(tracks.c.photo_id.in_(id_batch)).values(camera=camera_id))
        alert_update = update(alerts).where(alerts.c.photo_id.in_(id_batch))
        connection.execute(alert_update.values(camera=camera_id, **build_edit_values(alerts)))


def merge_camera(connection: Connection, source_camera_id: str, target_camera_id: str) -> None:
    """Move the remaining alerts, inspections and tracks of `source_camera_id` to `target_camera_id`.

    The source camera, which must have no photos left, is then deleted.
    """
    alert_update = update(alerts).where(alerts.c.camera == source_camera_id)
    connection.execute(alert_update.values(camera=target_camera_id, **build_edit_values(alerts)))
    for table in (inspections, tracks):
        connection.execute(update(table).where(table.c.camera == source_camera_id).values(camera=target_camera_id))
    connection.execute(delete(days).where(days.c.station == LOCAL_STATION_ID, days.c.camera == source_camera_id))
    connection.execute(delete(cameras).where(_IS_LOCAL, cameras.c.id == source_camera_id))
