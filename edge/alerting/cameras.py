"""Operations on a camera that can affect its alerts: renaming, retiring, starting a crop cycle and moving photos."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection

from edge.alerting.follow_ups import update_outbreak_endings
from edge.alerting.intake import reevaluate_photos
from edge.alerting.reconciliation import update_suspected_until
from edge.config.station import Station
from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.records import Alert, Camera, Photo
from edge.i18n.translation import _
from edge.storage import cameras as camera_storage
from edge.storage.photos import get_photos, update_photos
from edge.system import clock
from edge.system.errors import UserError
from edge.system.text import escape_unprintable

MAX_LABEL_LENGTH = 64  # characters


def require_camera(connection: Connection, camera_id: str) -> Camera:
    """Return the local camera `camera_id`.

    Raises:
        UserError: If the camera does not exist.
    """
    camera = camera_storage.get_local_camera(connection, camera_id)
    if camera is None:
        raise UserError(_("There is no such camera."))
    return camera


def rename_camera(connection: Connection, camera_id: str, label: str) -> None:
    """Set `label` as the display name of `camera_id`. An empty label restores the name of the camera's directory.

    The camera's id, directory and history do not change.

    Raises:
        UserError: If `label` is too long, has unprintable characters or is another camera's name, or if the camera
            does not exist.
    """
    label = label.strip()
    if len(label) > MAX_LABEL_LENGTH or escape_unprintable(label) != label:
        raise UserError(_("A name may have up to %(most)s characters, on one line.", most=MAX_LABEL_LENGTH))
    other_cameras = [camera for camera in camera_storage.list_cameras(connection) if camera.id != camera_id]
    if any(camera.display_name.casefold() == label.casefold() for camera in other_cameras):
        raise UserError(_("Another camera has that name."))
    require_camera(connection, camera_id)
    camera_storage.update_camera(connection, camera_id, label=label or None)


def set_camera_retired(connection: Connection, camera_id: str, is_retired: bool = True) -> None:
    """Retire `camera_id`, so that no more photos are expected from it, or return it to service.

    A photo that is taken after the retirement also returns the camera to service.

    Raises:
        UserError: If the camera does not exist.
    """
    require_camera(connection, camera_id)
    retired_at = clock.now() if is_retired else None
    camera_storage.update_camera(connection, camera_id, retired_at=retired_at)


def set_crop_start(connection: Connection, camera_id: str, started_at: datetime | None) -> None:
    """Record that `camera_id` has shown different plants since `started_at`, after replanting or after a move.

    Tracks, verdicts and outbreaks do not carry across that time. None removes the boundary.

    Raises:
        UserError: If the camera does not exist.
    """
    camera_storage.update_camera(connection, camera_id, crop_started_at=started_at)
    camera = require_camera(connection, camera_id)
    now = clock.now()
    update_outbreak_endings(connection, camera, now - DEFAULT_POLICY.alert_lookback, DEFAULT_POLICY)
    update_suspected_until(connection, camera, now, DEFAULT_POLICY)


def move_photos(connection: Connection, station: Station, photos: Collection[Photo], camera_id: str) -> list[Alert]:
    """Reassign `photos` to `camera_id`, with their tracks, verdicts and alerts, and return the alerts to be sent.

    A source camera that has no photos left is merged into `camera_id`. If `camera_id` is new, as after a directory was
    renamed, it also inherits that camera's label and crop start.
    """
    photo_ids = {photo.id for photo in photos}
    source_camera_ids = {photo.camera for photo in photos} - {camera_id}
    is_new_camera = camera_storage.get_local_camera(connection, camera_id) is None
    camera_storage.move_photos(connection, photo_ids, camera_id)

    # The records in `photos` still name their source cameras, so passing them on reevaluates those cameras.
    changed_photos = []
    for source_camera_id in source_camera_ids:
        if camera_storage.has_photos(connection, source_camera_id):
            changed_photos += [photo for photo in photos if photo.camera == source_camera_id]
            continue
        if is_new_camera:
            source = require_camera(connection, source_camera_id)
            camera_storage.update_camera(
                connection, camera_id, label=source.label, crop_started_at=source.crop_started_at
            )
        camera_storage.merge_camera(connection, source_camera_id, camera_id)
    changed_photos += get_photos(connection, photo_ids)
    return reevaluate_photos(connection, station, changed_photos, is_review=False)


def discard_photo(connection: Connection, station: Station, photo: Photo) -> None:
    """Exclude `photo` from all counts and alerts, as when a better copy of it has arrived."""
    update_photos(connection, [photo.id], status="replaced")
    reevaluate_photos(connection, station, [photo], is_review=False)
