"""What all views share: the site being served, pagination, display names, and the response to a user action."""

from dataclasses import dataclass
from datetime import date, datetime

from flask import abort, current_app, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from edge.config.station import Station
from edge.domain.filters import filter_stations
from edge.domain.messages import format_timestamp
from edge.domain.records import Alert, Camera, Photo
from edge.domain.states import StationInfo
from edge.i18n.translation import _
from edge.storage.database import Database
from edge.storage.stations import load_stations
from edge.system import clock

MAX_UPLOAD_BYTES = 50_000_000  # An upload is scanned while the daemon runs, on a Raspberry Pi with 2 GB.
_MAX_PAGE_OFFSET = 1_000_000


@dataclass(frozen=True)
class Site:
    """The data that one application serves.

    Attributes:
        station: The local configuration and data directory.
        database: The station's own database, or a fleet's.
        is_fleet: Whether `database` is a fleet's. A fleet's page is read-only.
        station_filter: The name of the only station to show, or None to show all.
    """

    station: Station
    database: Database
    is_fleet: bool = False
    station_filter: str | None = None

    def load_stations(self, connection: Connection) -> dict[str, StationInfo]:
        """Return the stations that this site shows, keyed by the `station` value of their rows.

        Raises:
            UserError: No station has the name `station_filter`.
        """
        return filter_stations(load_stations(connection, self.station), self.station_filter)


def get_site() -> Site:
    """Return the current application's site, with the settings that were loaded for this request."""
    return current_app.config["SITE"]


def require_local_site() -> Site:
    """Return the current site, or abort with 403 if it is a fleet's.

    Every view that writes calls this. Each station is the source of truth for its rows, so a fleet is read-only.
    """
    site = get_site()
    if site.is_fleet:
        abort(403, _("This page only shows the stations. Make changes on a station's own page."))
    return site


def require_station_info(connection: Connection, record: Photo | Alert) -> StationInfo:
    """Return the station that `record` belongs to, or abort with 404 if this site does not show that station."""
    return get_site().load_stations(connection).get(record.station) or abort(404)


def get_page_offset() -> int:
    """Return how many list entries precede this page: the `skip` query parameter, clamped to a valid range."""
    offset = request.args.get("skip", 0, type=int)
    return min(max(offset, 0), _MAX_PAGE_OFFSET)


def get_local_date(station_info: StationInfo) -> date:
    """Return today's date in the time zone of `station_info`."""
    return clock.now().astimezone(station_info.timezone).date()


def format_local_time(timestamp: datetime, station_info: StationInfo) -> str:
    """Format `timestamp` in the time zone of `station_info`."""
    return format_timestamp(timestamp.astimezone(station_info.timezone))


def format_camera_name(camera_id: str, station_info: StationInfo) -> str:
    """Return the display name of the camera `camera_id`, prefixed in a fleet with the name of its station."""
    camera_name = station_info.get_camera_name(camera_id)
    return f"{station_info.name}/{camera_name}" if get_site().is_fleet else camera_name


def build_camera_url(record: Camera | Photo | Alert, day: date | None = None) -> str:
    """Return the URL of the page of `record`'s camera, for `day` or else for the day of its latest photo."""
    camera_id = record.id if isinstance(record, Camera) else record.camera
    return url_for("photos.camera", name=camera_id, station=record.station or None, day=day)


def is_json_request() -> bool:
    """Return whether the client prefers a JSON response, as the page's scripts do."""
    return request.accept_mimetypes.best == "application/json"


def confirm_action(message: str, undo_url: str | None = None) -> ResponseReturnValue:
    """Return the response to a successful POST.

    A script receives `message` and `undo_url` as JSON. A plain form submission is redirected to the referring page,
    which shows `message`.
    """
    if is_json_request():
        return {"said": message, "undo": undo_url}
    flash(message, "done")
    referrer = request.referrer or ""
    return redirect(referrer if referrer.startswith(request.host_url) else "/", 303)
