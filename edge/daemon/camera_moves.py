"""Reassigning stored photos when their files move to another camera's directory, or that directory is renamed."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from sqlalchemy import Connection

from edge.alerting.cameras import move_photos
from edge.config.schema import CameraConfig
from edge.config.settings import update_settings
from edge.config.station import Station
from edge.daemon.discovery import get_camera_id, iter_photo_files
from edge.imaging.path_patterns import find_camera_name
from edge.storage import files
from edge.storage.cameras import get_local_camera, list_cameras
from edge.storage.files import RelocatedPhoto
from edge.storage.photos import get_photos
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

log = logging.getLogger(__name__)


@dataclass
class MovePlan:
    """The changes that make the database agree with the watched directory."""

    photo_ids_by_camera: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by new camera id
    new_photo_names: dict[str, str] = field(default_factory=dict)  # by photo id
    missing_paths: list[Path] = field(default_factory=list)  # the old paths of the moved photos
    old_camera_ids: dict[str, str] = field(default_factory=dict)  # of renamed directories, by new camera id
    has_pending_copies: bool = False  # a photo is in two cameras' directories, and may still leave the first


def plan_moves(connection: Connection, watch_directory: Path) -> MovePlan:
    """Find the stored photos whose files in `watch_directory` now belong to another camera. Nothing is changed."""
    plan = MovePlan()
    _plan_date_camera_merges(connection, watch_directory, plan)
    targets_by_removed_camera: dict[str, set[str]] = defaultdict(set)
    for photo in files.list_relocated_photos(connection, watch_directory):
        target_camera_id = _plan_photo_move(photo, watch_directory, plan)
        if target_camera_id is not None:
            targets_by_removed_camera[photo.camera].add(target_camera_id)

    for old_camera_id, target_camera_ids in targets_by_removed_camera.items():
        if len(target_camera_ids) == 1:  # a renamed directory, so the photos whose files were deleted move too
            (new_camera_id,) = target_camera_ids
            plan.photo_ids_by_camera[new_camera_id].update(files.get_photo_names(connection, old_camera_id))
            if not get_local_camera(connection, new_camera_id):
                plan.old_camera_ids[new_camera_id] = old_camera_id
    return plan


def _plan_date_camera_merges(connection: Connection, watch_directory: Path, plan: MovePlan) -> None:
    """Add to `plan` the photos of cameras that are named after a date directory, which release 0.2.0 created."""
    for camera in list_cameras(connection):
        if find_camera_name([camera.id]) == camera.id:
            continue
        for photo_id, photo_name in files.get_photo_names(connection, camera.id).items():
            correct_camera_id = get_camera_id(watch_directory, watch_directory / photo_name)
            if correct_camera_id != camera.id:
                plan.photo_ids_by_camera[correct_camera_id].add(photo_id)


def _plan_photo_move(photo: RelocatedPhoto, watch_directory: Path, plan: MovePlan) -> str | None:
    """Add `photo` to `plan` if it now exists only in other cameras' directories.

    Returns:
        The photo's new camera id if its old directory no longer exists, which suggests a rename. Otherwise None.
    """
    camera_by_path = {
        path: get_camera_id(watch_directory, path) for path in photo.paths if path.is_relative_to(watch_directory)
    }
    if all(camera_id == photo.camera for camera_id in camera_by_path.values()):
        return None
    if PurePath(photo.name).name not in {escape_unprintable(path.name) for path in photo.paths}:
        return None  # its camera writes every photo to one file, and another program archives them under other names

    old_directory = watch_directory / photo.camera
    existing_paths = [path for path in camera_by_path if os.path.lexists(path)]
    is_disk_unplugged = old_directory.is_symlink() and not os.access(old_directory, os.F_OK)
    if is_disk_unplugged or any(camera_by_path[path] == photo.camera for path in existing_paths):
        plan.has_pending_copies = True
        return None
    if not existing_paths:
        return None

    new_path = existing_paths[0]
    new_camera_id = camera_by_path[new_path]
    missing_paths = [path for path in camera_by_path if path not in existing_paths]
    plan.photo_ids_by_camera[new_camera_id].add(photo.photo_id)
    plan.new_photo_names[photo.photo_id] = escape_unprintable(new_path.relative_to(watch_directory))
    plan.missing_paths += missing_paths
    was_in_old_directory = bool(missing_paths) and missing_paths[0].is_relative_to(old_directory)
    return new_camera_id if was_in_old_directory and not os.path.lexists(old_directory) else None


def match_moved_files(connection: Connection, station: Station, camera_directory: Path) -> dict[Path, str]:
    """Identify the files in a new `camera_directory` without reading them.

    Returns:
        A photo id for each file that has the name, size and modification time of a recorded file that is missing.
    """
    new_paths = {
        (Path(path).name, version): Path(path) for path, version in iter_photo_files(station, camera_directory)
    }
    photo_ids = {}
    for record in files.list_files_with_versions(connection, {version for _, version in new_paths}):
        new_path = new_paths.get((record.path.name, record.version))
        if new_path and record.photo_id != files.SKIPPED_PHOTO_ID and not os.path.lexists(record.path):
            photo_ids[new_path] = record.photo_id
    return photo_ids


def copy_camera_settings(station: Station, plan: MovePlan) -> Station:
    """Give each camera that `plan` renames its old settings, such as ignore zones, unless the new name has its own.

    Returns:
        `station` with the new settings, or unchanged if they cannot be saved, which is logged.
    """
    values = {}
    for new_camera_id, old_camera_id in plan.old_camera_ids.items():
        if station.config.get_camera(new_camera_id) == CameraConfig():
            old_settings = station.config.get_camera(old_camera_id).to_settings()
            values.update({f"cameras.{new_camera_id}.{key}": value for key, value in old_settings.items() if value})
    if not values:
        return station
    try:
        return update_settings(station, values)
    except UserError as error:
        log.warning("A renamed camera's settings cannot go along: %s", error.message)
        return station


def apply_moves(connection: Connection, station: Station, plan: MovePlan) -> None:
    """Write `plan` to the database. A camera's photos move together, so that their outbreak is not alerted again."""
    for path in plan.missing_paths:
        files.delete_file_record(connection, os.fsencode(path))
    files.rename_photos(connection, plan.new_photo_names)
    for camera_id, photo_ids in plan.photo_ids_by_camera.items():
        move_photos(connection, station, get_photos(connection, photo_ids), camera_id)
        log.info("Moved %s to camera %s.", format_count(len(photo_ids), "photo"), camera_id)
