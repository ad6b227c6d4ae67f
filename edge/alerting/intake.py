"""The path from a scanned photo to its stored lesions, tracks and alerts, all within the caller's transaction."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from edge.alerting.damage import revalidate_damage_alerts, update_damage_alerts
from edge.alerting.reconciliation import HistoryChange, reconcile_alerts
from edge.config.station import Station
from edge.domain.alert_policy import POLICIES
from edge.domain.detection import BLAST, UNSURE, Lesion
from edge.domain.records import Alert, Camera, LesionOrigin, Photo, StoredLesion
from edge.domain.severity import Outline
from edge.imaging.appearance import LesionObservation
from edge.imaging.pyramid import get_finest_level
from edge.imaging.rendering import crop_lesion
from edge.inference.scores import to_logit
from edge.storage.cameras import get_local_camera, update_camera
from edge.storage.evidence import flush_crops
from edge.storage.photos import add_photo
from edge.tracking.tracker import ObservedLesion, assign_tracks, update_establishment_times

if TYPE_CHECKING:
    from edge.inference.scanner import Scan

# The margin given to damage that may be blast, so that it adds to a track's evidence like a subthreshold detection.
UNSURE_MARGIN_LOGITS = -1.0


def extract_lesions(photo: Photo, scan: Scan, threshold: float) -> list[ObservedLesion]:
    """Convert the detections in `scan` to the lesion rows of `photo`, each with its evidence crop.

    Args:
        photo: The record of the scanned photo.
        scan: The scanner's result, including the photo's pixels.
        threshold: The model's score threshold for blast, from which the lesions' margins are measured.

    Returns:
        The blast lesions, then the other damage, then the subthreshold detections, numbered from 0 in that order.
    """
    photo_size = scan.size or (0, 0)
    observed_lesions: list[ObservedLesion] = []

    def add_lesions(lesions: Sequence[Lesion], outlines: Sequence[Outline | None], origin: LesionOrigin) -> None:
        for lesion, outline in zip_longest(lesions, outlines):
            stored_lesion = StoredLesion(
                photo_id=photo.id,
                number=len(observed_lesions),
                x=lesion.x,
                y=lesion.y,
                w=lesion.w,
                h=lesion.h,
                score=round(lesion.score, 4),
                disease=lesion.disease,
                origin=origin,
                margin=_compute_margin(lesion, threshold),
                area_pixels=outline.area_pixels if outline else None,
                length_pixels=outline.length_pixels if outline else None,
            )
            finest_level = get_finest_level(photo_size, lesion.disease if origin == "found" else "")
            crop = crop_lesion(scan.levels, lesion, finest_level)
            observed_lesions.append((stored_lesion, LesionObservation(lesion, crop, photo_size)))

    add_lesions(scan.detection.lesions, scan.severity.outlines, "found")
    add_lesions(scan.detection.other_lesions, scan.severity.other_outlines, "found")
    add_lesions(scan.detection.subthreshold_lesions, (), "near")
    return observed_lesions


def _compute_margin(lesion: Lesion, threshold: float) -> float | None:
    """Return by how many logits `lesion` exceeds the blast `threshold`, or None if it is another disease."""
    if lesion.disease == BLAST:
        return float(to_logit(lesion.score) - to_logit(threshold))
    if lesion.disease == UNSURE:
        return UNSURE_MARGIN_LOGITS
    return None


def record_photo(
    connection: Connection, station: Station, photo: Photo, observed_lesions: Sequence[ObservedLesion]
) -> list[Alert]:
    """Store the new `photo` with its `observed_lesions`, update tracks and alerts, and return the alerts to be sent.

    A retired camera returns to service if `photo` was taken after its retirement.
    """
    policy = POLICIES[station.config.alerts.sensitivity]
    is_fixed_camera = not station.config.get_camera(photo.camera).is_occasional
    lesions = assign_tracks(connection, photo, observed_lesions, is_fixed_camera)
    add_photo(connection, photo, lesions)
    camera = sync_camera_config(connection, station, photo.camera)
    if camera.retired_at and photo.taken_at > camera.retired_at:
        update_camera(connection, camera.id, retired_at=None)
    if photo.status != "ok":
        return []

    update_establishment_times(connection, photo, lesions, policy)
    alerts_to_send = reconcile_alerts(connection, HistoryChange(camera, photo.taken_at, photo.taken_at), policy)
    alerts_to_send += update_damage_alerts(connection, camera, photo.day, photo.day, policy)
    for photo_id in {alert.photo_id for alert in alerts_to_send if alert.photo_id}:
        flush_crops(station, photo_id)
    return alerts_to_send


def reevaluate_photos(
    connection: Connection, station: Station, changed_photos: Collection[Photo], is_review: bool
) -> list[Alert]:
    """Update the alerts after the stored `changed_photos` were edited, and return the alerts to be sent.

    `is_review` is true if the user's review caused the edit, and false if the photos were moved or discarded.
    """
    policy = POLICIES[station.config.alerts.sensitivity]
    sorted_photos = sorted(changed_photos, key=lambda photo: (photo.camera, photo.taken_at))
    alerts_to_send = []
    for camera_id, photo_group in groupby(sorted_photos, key=lambda photo: photo.camera):
        camera_photos = list(photo_group)
        first_photo = camera_photos[0]
        last_photo = camera_photos[-1]
        camera = sync_camera_config(connection, station, camera_id)
        change = HistoryChange(camera, first_photo.taken_at, last_photo.taken_at, is_review)
        alerts_to_send += reconcile_alerts(connection, change, policy)
        revalidate_damage_alerts(connection, camera, first_photo.taken_at, policy)
        alerts_to_send += update_damage_alerts(connection, camera, first_photo.day, last_photo.day, policy)
    return alerts_to_send


def sync_camera_config(connection: Connection, station: Station, camera_id: str) -> Camera:
    """Copy the `occasional` setting of `camera_id` into the database, and return the camera's record.

    The copy serves readers that have no access to the station's configuration, such as a fleet's server.
    """
    camera = get_local_camera(connection, camera_id) or Camera(camera_id)
    is_occasional = station.config.get_camera(camera_id).is_occasional
    if camera.is_occasional != is_occasional:
        update_camera(connection, camera_id, is_occasional=is_occasional)
    return replace(camera, is_occasional=is_occasional)
