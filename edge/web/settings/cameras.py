"""Setting up a camera: its label, ignore zones, crop start and retirement, and the page for aiming it."""

import json
from datetime import date, datetime, time, timedelta

import numpy as np
from babel.dates import format_timedelta
from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from edge.alerting import cameras
from edge.alerting.originals import DECODE_LOCK, load_original_image
from edge.config.service_requests import PI_CAMERA_NAME, has_pi_camera, request_photo
from edge.domain.records import Camera, Photo
from edge.i18n.translation import _, get_babel_locale
from edge.imaging.pyramid import build_pyramid
from edge.imaging.quality import measure_brightness, measure_sharpness
from edge.imaging.reasons import translate_reason
from edge.storage import heartbeat
from edge.storage.cameras import list_cameras
from edge.storage.summaries import get_latest_photo
from edge.system import clock
from edge.system.errors import UserError
from edge.web.context import get_site
from edge.web.settings.general import get_station_time, make_invalid_input_error, save_setting

_MAX_IGNORE_ZONES = 20
_MAX_IGNORED_FRACTION = 0.75  # of the photo's area; above it, the state "nothing seen" would be misleading
_COVERAGE_GRID_SIDE = 200  # cells; the union of the zones is measured on this grid
_MIN_CROP_START_DAY = date(2000, 1, 1)  # exclusive
_MAX_AIM_PHOTO_AGE = timedelta(minutes=3)

blueprint = Blueprint("cameras", __name__)


@blueprint.get("/settings/camera", endpoint="form")
def show_camera_settings() -> str:
    """Render the settings of the camera that the `name` query parameter identifies."""
    site = get_site()
    with site.database.read() as connection:
        camera = _require_camera(connection)
        photo = get_latest_photo(connection, camera, clock.now() + clock.MAX_CLOCK_DRIFT, usable_only=True)
    crop_start_day = None
    if camera.crop_started_at:
        crop_start_day = camera.crop_started_at.astimezone(site.station.config.tzinfo).date()
    return render_template(
        "settings/camera.html",
        camera=camera,
        photo=photo,
        crop_start_day=crop_start_day,
        max_label_length=cameras.MAX_LABEL_LENGTH,
    )


@blueprint.post("/settings/camera", endpoint="update")
def update_camera_settings() -> ResponseReturnValue:
    """Apply one of the page's forms, identified by its `part` field, to the camera in the `name` query parameter."""
    form_name = request.form["part"]
    with get_site().database.read() as connection:
        camera_id = _require_camera(connection).id
    try:
        _apply_camera_form(camera_id, form_name)
        flash(_("Saved."), "done")
    except UserError as error:
        flash(error.message, "error")
    return redirect(url_for("settings.cameras.form", name=camera_id), 303)


def _require_camera(connection: Connection) -> Camera:
    try:
        return cameras.require_camera(connection, request.args["name"])
    except UserError as error:
        abort(404, error.message)


def _apply_camera_form(camera_id: str, form_name: str) -> None:
    """Store the submitted values of the form `form_name`, either as settings or in the database.

    Raises:
        UserError: `form_name` is unknown, or a value is invalid.
    """
    database = get_site().database
    is_reset = "reset" in request.form
    match form_name:
        case "zones":
            zones = None if is_reset else _parse_ignore_zones(request.form["zones"])
            save_setting(f"cameras.{camera_id}.ignore", zones)
        case "occasional":
            is_occasional = None if is_reset else "on" in request.form
            save_setting(f"cameras.{camera_id}.occasional", is_occasional)
        case "label":
            with database.write() as connection:
                cameras.rename_camera(connection, camera_id, request.form["label"])
        case "crop":
            with database.write() as connection:
                started_at = None if is_reset else _parse_crop_start(request.form["day"])
                cameras.set_crop_start(connection, camera_id, started_at)
        case "retire" | "restore":
            with database.write() as connection:
                cameras.set_camera_retired(connection, camera_id, is_retired=form_name == "retire")
        case _:
            raise make_invalid_input_error()


def _parse_crop_start(text: str) -> datetime:
    """Return the local midnight that starts the ISO date `text`.

    Today's date gives the current time instead, so that this morning's photos stay with the previous crop.

    Raises:
        UserError: `text` is not a date, or is in the future or implausibly old.
    """
    now = get_station_time()
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise make_invalid_input_error() from None
    if not _MIN_CROP_START_DAY < day <= now.date():
        raise make_invalid_input_error()
    return now if day == now.date() else datetime.combine(day, time(), now.tzinfo)


def _parse_ignore_zones(text: str) -> list[list[float]]:
    """Parse the JSON `text` as a list of [left, top, right, bottom], in fractions of the photo's size.

    The configuration validates each zone's range when it is saved.

    Raises:
        UserError: `text` is malformed, has too many zones, or covers too much of the photo.
    """
    zones = []
    ignored_mask = np.zeros((_COVERAGE_GRID_SIDE, _COVERAGE_GRID_SIDE), bool)
    try:
        for raw_zone in json.loads(text):
            zone = [round(float(coordinate), 4) for coordinate in raw_zone]
            left, top, right, bottom = (round(coordinate * _COVERAGE_GRID_SIDE) for coordinate in zone)
            ignored_mask[top:bottom, left:right] = True
            zones.append(zone)
    except ValueError, TypeError, OverflowError, RecursionError:
        raise make_invalid_input_error() from None
    if len(zones) > _MAX_IGNORE_ZONES:
        raise UserError(_("The limit is %(count)s. Remove one first.", count=_MAX_IGNORE_ZONES))
    if ignored_mask.mean() > _MAX_IGNORED_FRACTION:
        raise UserError(_("That would hide most of the photo. Aim the camera at more rice instead."))
    return zones


@blueprint.get("/aim", endpoint="aim")
def show_aim_page() -> str:
    """Render the aiming page for the camera in the `camera` query parameter, or else for the first camera."""
    site = get_site()
    with site.database.read() as connection:
        aimable_cameras = _list_aimable_cameras(connection)
    default_camera = aimable_cameras[0] if aimable_cameras else None
    requested_id = request.args.get("camera")
    selected_camera = next((camera for camera in aimable_cameras if camera.id == requested_id), default_camera)
    can_capture = selected_camera is not None and selected_camera.id == PI_CAMERA_NAME and has_pi_camera(site.station)
    return render_template(
        "settings/aim.html", cameras=aimable_cameras, selected_camera=selected_camera, can_capture=can_capture
    )


@blueprint.get("/aim.json", endpoint="aim_status")
def get_aim_status() -> ResponseReturnValue:
    """Return, as JSON, an assessment of the latest photo of the camera in the `camera` query parameter.

    Sharpness and brightness require decoding, so they are omitted if `have` is already the id of that photo.
    """
    site = get_site()
    camera = Camera(request.args.get("camera", ""))
    with site.database.read() as connection:
        # Periodic runs of `edge watch --once` count as scanning elsewhere, but they are too infrequent for aiming.
        has_daemon = heartbeat.read_heartbeat(site.station) is not None
        is_scanning = has_daemon and heartbeat.is_scanning(connection, site.station)
        photo = get_latest_photo(connection, camera, clock.now() + clock.MAX_CLOCK_DRIFT)
        problem = _describe_aim_problem(photo, is_scanning)
        status: dict[str, object] = {
            "id": photo.id if photo else None,
            "verdict": problem or _("Good enough to look for blast."),
            "good": problem is None,
            "scanning": is_scanning,
            "cameras": len(_list_aimable_cameras(connection)),
        }
        if photo is None:
            return status
        status["age"] = _format_photo_age(photo)
        status["current"] = is_scanning and _is_recent(photo)
        if request.args.get("have") != photo.id:
            status.update(_measure_image_quality(connection, photo))
        return status


@blueprint.post("/aim/photo", endpoint="capture")
def capture_photo() -> ResponseReturnValue:
    """Ask the Raspberry Pi's own camera for a photo, without waiting for it."""
    station = get_site().station
    if not has_pi_camera(station):
        abort(404, _("There is no such camera."))
    request_photo(station)
    return {}


def _list_aimable_cameras(connection: Connection) -> list[Camera]:
    """Return all cameras, retired ones last. The Raspberry Pi's own camera is first, even before it has a photo."""
    cameras_by_id = {camera.id: camera for camera in list_cameras(connection)}
    pi_cameras = []
    if has_pi_camera(get_site().station):
        pi_cameras.append(cameras_by_id.pop(PI_CAMERA_NAME, Camera(PI_CAMERA_NAME)))
    return pi_cameras + sorted(cameras_by_id.values(), key=lambda camera: camera.is_retired)


def _describe_aim_problem(photo: Photo | None, is_scanning: bool) -> str | None:
    """Return a translated reason why `photo` does not confirm the camera's aim, or None if it does."""
    if not is_scanning:
        return _("The station is not checking photos now. If this lasts, switch it off and on again.")
    if photo is None:
        return _("No photo yet.")
    if not _is_recent(photo):
        return _("This is an old photo. Take a new one to check the aim.")
    if photo.status != "ok":
        return _("Not good enough: %(reason)s.", reason=translate_reason(photo.reason or ""))
    return None


def _get_photo_age(photo: Photo) -> timedelta:
    """Return the age of `photo`. The scan time bounds the capture time, because a camera's clock may be fast."""
    return clock.now() - min(photo.taken_at, photo.scanned_at)


def _is_recent(photo: Photo) -> bool:
    return abs(_get_photo_age(photo)) < _MAX_AIM_PHOTO_AGE


def _format_photo_age(photo: Photo) -> str:
    age = max(_get_photo_age(photo), timedelta(seconds=1))
    relative_time = format_timedelta(-age, add_direction=True, locale=get_babel_locale())
    return _("Taken %(when)s.", when=relative_time)


def _measure_image_quality(connection: Connection, photo: Photo) -> dict[str, int]:
    """Return the `sharpness` and `brightness` of `photo`, or {} if its file is unavailable."""
    with DECODE_LOCK:
        image = load_original_image(connection, photo)
        if image is None:
            return {}
        levels = build_pyramid(image)
        return {"sharpness": measure_sharpness(levels), "brightness": measure_brightness(levels)}
