"""Browsing stored photos: a camera's photos by day, a photo's page, and the JPEG images that the pages embed."""

import functools
from collections.abc import Mapping
from datetime import date, timedelta

from flask import Blueprint, Response, abort, render_template, request
from sqlalchemy import Connection

from edge.alerting.camera_state import get_camera_state
from edge.alerting.originals import DECODE_LOCK, load_original_image, render_annotated_photo
from edge.domain.detection import BLAST
from edge.domain.records import LOCAL_STATION_ID, Camera, Photo, StoredLesion, Track
from edge.domain.states import StationInfo
from edge.imaging import rendering
from edge.imaging.pyramid import build_pyramid
from edge.reports.chart import Chart
from edge.storage import photos
from edge.storage.alerts import list_camera_inspections
from edge.storage.database import Database
from edge.storage.evidence import read_crop
from edge.storage.files import find_original_path
from edge.storage.reviews import get_photo_review
from edge.storage.summaries import list_daily_totals
from edge.storage.tracks import get_tracks
from edge.web.context import get_local_date, get_page_offset, get_site, require_station_info

_PHOTOS_PER_PAGE = 12
_CHART_DAY_COUNT = 21
# Exclusive bounds of the `day` query parameter, so that date arithmetic cannot overflow.
_MIN_DAY = date(1900, 1, 1)
_MAX_DAY = date(9000, 1, 1)
_ANNOTATED_SIDE_PIXELS = 640
_SIDE_PIXELS_BY_SIZE = {"thumb": 280, "plain": 800, "full": 4608}  # of the longer side; the keys appear in URLs

blueprint = Blueprint("photos", __name__)


@blueprint.get("/camera", endpoint="camera")
def show_camera() -> str:
    """Render a camera's chart and one page of one day's photos.

    The query parameters are `name`, `station` (in a fleet), `day` (by default that of the latest photo) and `skip`.
    """
    site = get_site()
    station_id = request.args["station"] if site.is_fleet else LOCAL_STATION_ID
    offset = get_page_offset()
    with site.database.read() as connection:
        station_info = site.load_stations(connection).get(station_id) or abort(404)
        camera = station_info.cameras.get(request.args["name"]) or abort(404)
        camera_state = get_camera_state(connection, station_info, camera)
        today = get_local_date(station_info)
        default_day = camera_state.latest_photo.day if camera_state.latest_photo else today
        day = request.args.get("day", default_day, type=date.fromisoformat)
        if not _MIN_DAY < day < _MAX_DAY:
            abort(404)
        # The chart is centred on `day`, but extends past today only if `day` is in the future.
        centered_last_day = day + timedelta(days=_CHART_DAY_COUNT // 2)
        last_chart_day = max(day, min(today, centered_last_day))
        return render_template(
            "camera.html",
            station_info=station_info,
            camera_state=camera_state,
            selected_day=day,
            chart=load_chart(connection, camera, station_info, last_chart_day, _CHART_DAY_COUNT),
            previous_day=photos.find_previous_day(connection, camera, day),
            next_day=photos.find_next_day(connection, camera, day),
            inspections=list_camera_inspections(connection, camera, day, day, station_info.timezone),
            photos=photos.list_photos_on_day(connection, camera, day, _PHOTOS_PER_PAGE, offset),
            photo_count=photos.count_photos_on_day(connection, camera, day),
            offset=offset,
            page_size=_PHOTOS_PER_PAGE,
        )


def load_chart(
    connection: Connection, camera: Camera, station_info: StationInfo, last_day: date, day_count: int
) -> Chart:
    """Return the chart of the lesions and inspections of `camera` for the `day_count` days up to `last_day`."""
    first_day = last_day - timedelta(days=day_count - 1)
    timezone = station_info.timezone
    inspections = list_camera_inspections(connection, camera, first_day, last_day, timezone)
    inspection_days = {inspection.inspected_at.astimezone(timezone).date() for inspection in inspections}
    daily_totals = list_daily_totals(connection, camera, first_day, last_day)
    return Chart(daily_totals, first_day, last_day, sorted(inspection_days))


@blueprint.get("/photos/<id:photo_id>", endpoint="detail")
def show_photo(photo_id: str) -> str:
    """Render the photo `photo_id` with its lesions. The `lesion` query parameter selects one by its number."""
    selected_number = request.args.get("lesion", type=int)
    with get_site().database.read() as connection:
        photo = photos.get_photo(connection, photo_id) or abort(404)
        station_info = require_station_info(connection, photo)
        all_lesions = photos.list_lesions(connection, photo.id)
        tracks = get_tracks(connection, [lesion.track_id for lesion in all_lesions])
        tracks_by_id = {track.id: track for track in tracks}
        lesions = [
            lesion for lesion in all_lesions if lesion.number == selected_number or _is_listed(lesion, tracks_by_id)
        ]
        previous_photo, next_photo = photos.find_adjacent_photos(connection, photo)
        return render_template(
            "photo.html",
            photo=photo,
            station_info=station_info,
            lesions=lesions,
            other_diseases=_list_other_diseases(photo, lesions),
            tracks_by_id=tracks_by_id,
            selected_number=selected_number,
            previous_photo=previous_photo,
            next_photo=next_photo,
            has_image=has_original_image(connection, photo),
            clearing_review=get_photo_review(connection, photo.id) if photo.is_cleared else None,
        )


def has_original_image(connection: Connection, photo: Photo) -> bool:
    """Return whether `photo` could be decoded and its file is still available."""
    return photo.status != "failed" and find_original_path(connection, photo.id) is not None


def _is_listed(lesion: StoredLesion, tracks_by_id: Mapping[int, Track]) -> bool:
    """Return whether to show `lesion`. A subthreshold detection needs a verdict or an established track."""
    if lesion.origin == "found" or lesion.verdict:
        return True
    track = None if lesion.track_id is None else tracks_by_id.get(lesion.track_id)
    return track is not None and track.is_established


def _list_other_diseases(photo: Photo, lesions: list[StoredLesion]) -> list[str]:
    """Return the distinct labels, other than blast, that `lesions` count as, in order of first occurrence."""
    if photo.status != "ok":
        return []
    labels = dict.fromkeys(lesion.get_effective_disease(photo.is_cleared) for lesion in lesions)
    return [label for label in labels if label and label != BLAST]


@blueprint.get("/photos/<id:photo_id>/small.jpg", endpoint="annotated_image")
def send_annotated_image(photo_id: str) -> Response:
    """Send a small image of the photo `photo_id`, with a box around each lesion that counts."""
    with get_site().database.read() as connection:
        photo = _require_photo(connection, photo_id)
        return _send_jpeg(render_annotated_photo(connection, photo, _ANNOTATED_SIDE_PIXELS))


@blueprint.get("/photos/<id:photo_id>/<any(thumb, plain, full):size>.jpg", endpoint="image")
def send_image(photo_id: str, size: str) -> Response:
    """Send the photo `photo_id` scaled to `size`.

    Only a thumbnail has boxes, and only around blast. The photo's page draws its own boxes, which can be hidden.
    """
    side_pixels = _SIDE_PIXELS_BY_SIZE[size]
    with get_site().database.read() as connection:
        photo = _require_photo(connection, photo_id)
        with DECODE_LOCK:
            image = load_original_image(connection, photo, side_pixels)
            if image is None:
                abort(404)
            stored_lesions = photos.list_blast_lesions(connection, photo) if size == "thumb" else []
            lesions = [stored_lesion.to_lesion() for stored_lesion in stored_lesions]
            photo_width = photo.size[0]
            return _send_jpeg(rendering.render_preview(image, lesions, side_pixels, photo_width))


@blueprint.get("/photos/<id:photo_id>/crops/<int(max=99999):number>.jpg", endpoint="crop")
def send_crop(photo_id: str, number: int) -> Response:
    """Send the evidence crop of lesion `number` in the photo `photo_id`, recreating it if it was pruned."""
    site = get_site()
    with site.database.read() as connection:
        photo = _require_photo(connection, photo_id)
        content = read_crop(connection, site.station, photo.id, number)
        if content is None and find_original_path(connection, photo.id):
            with DECODE_LOCK:
                content = _recreate_crops(site.database, photo).get(number)
    return _send_jpeg(content)


@functools.lru_cache(maxsize=8)
def _recreate_crops(database: Database, photo: Photo) -> dict[int, bytes]:
    """Return the JPEG crop of each lesion of `photo` by lesion number, or {} if the original is unavailable.

    Decoding dominates the cost, and a page requests the crops separately, so all are made at once and cached.
    """
    with database.read() as connection:
        stored_lesions = photos.list_lesions(connection, photo.id)
        image = load_original_image(connection, photo)
    if image is None:
        return {}
    levels = build_pyramid(image)
    jpegs_by_number = {}
    for stored_lesion in stored_lesions:
        crop = rendering.crop_lesion(levels, stored_lesion.to_lesion())
        jpegs_by_number[stored_lesion.number] = rendering.encode_jpeg(crop)
    return jpegs_by_number


def _require_photo(connection: Connection, photo_id: str) -> Photo:
    """Return the photo `photo_id`, or abort with 404 if it is missing or this site does not show its station."""
    photo = photos.get_photo(connection, photo_id) or abort(404)
    require_station_info(connection, photo)
    return photo


def _send_jpeg(content: bytes | None) -> Response:
    if not content:
        abort(404)
    return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})
