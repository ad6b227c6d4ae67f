"""The home page: the overall state, the action items, the station's problems and a summary of each camera."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flask import Blueprint, abort, render_template, request
from sqlalchemy import Connection

from edge.alerting.camera_state import get_camera_states
from edge.domain.problems import Problem
from edge.domain.records import Alert, DailyTotals
from edge.domain.states import CameraState, State, StationInfo, get_overall_state
from edge.inference.registry import is_shipped_model_newer
from edge.reports.chart import Chart
from edge.reports.phrases import format_advice
from edge.reports.status import explain_inactive_cameras, list_fleet_problems, load_status
from edge.storage import deliveries
from edge.storage.alerts import list_newest_alerts
from edge.web import action_items
from edge.web.action_items import ActionItem
from edge.web.context import format_camera_name, get_local_date, get_site
from edge.web.photos import has_original_image, load_chart
from edge.web.settings.destinations import list_titled_destinations

_CHART_DAY_COUNT = 14
_MAX_CHARTED_CAMERAS = 12
_MAX_BANNER_CAUSES = 3
_MAX_OTHER_ALERTS = 3

blueprint = Blueprint("home", __name__)


class _StationCamera(NamedTuple):
    camera_state: CameraState
    station_info: StationInfo


@dataclass(frozen=True)
class _SiteStatus:
    """The state of the stations on display. `cameras` has the worst state first, and retired cameras last."""

    state: State
    cameras: list[_StationCamera]
    problems: Sequence[Problem]


@dataclass(frozen=True)
class _CameraSummary:
    station_info: StationInfo
    camera_state: CameraState
    chart: Chart
    today_totals: DailyTotals | None
    has_latest_image: bool


@blueprint.get("/", endpoint="index")
def show_home() -> str:
    """Render the home page. In a fleet, the `station` query parameter restricts it to one station."""
    site = get_site()
    with site.database.read() as connection:
        station_infos = _load_requested_stations(connection)
        status = _load_site_status(connection, station_infos)
        items = []
        for camera_state, station_info in status.cameras:
            items += action_items.list_camera_items(connection, camera_state, station_info)
        undelivered_counts = {} if site.is_fleet else _count_undelivered_alerts(connection)
        other_alerts = _list_other_alerts(connection, items, list(station_infos))
        camera_summaries = [
            _summarize_camera(connection, camera_state, station_info)
            for camera_state, station_info in status.cameras[:_MAX_CHARTED_CAMERAS]
            if not camera_state.camera.is_retired
        ]

    banner_cameras = _select_banner_cameras(status)
    camera_names = [format_camera_name(entry.camera_state.camera.id, entry.station_info) for entry in banner_cameras]
    inactive_cameras = banner_cameras if status.state == State.NOT_WATCHING else []
    causes, problems = explain_inactive_cameras(inactive_cameras, status.problems, _MAX_BANNER_CAUSES)
    return render_template(
        "home.html",
        station_infos=station_infos,
        state=status.state,
        advice=format_advice(status.state, camera_names),
        causes=causes,
        problems=problems,
        undelivered_counts=undelivered_counts,
        action_items=sorted(items, key=action_items.get_sort_key),
        camera_summaries=camera_summaries,
        remaining_cameras=status.cameras[len(camera_summaries) :],
        other_alerts=other_alerts,
        has_newer_model=not site.is_fleet and is_shipped_model_newer(site.station),
    )


def _load_requested_stations(connection: Connection) -> dict[str, StationInfo]:
    site = get_site()
    station_infos = site.load_stations(connection)
    station_id = request.args.get("station")
    if not (site.is_fleet and station_id):
        return station_infos
    if station_id not in station_infos:
        abort(404)
    return {station_id: station_infos[station_id]}


def _load_site_status(connection: Connection, station_infos: Mapping[str, StationInfo]) -> _SiteStatus:
    site = get_site()
    states_by_station: list[Sequence[CameraState]]
    problems: Sequence[Problem]
    if site.is_fleet:
        states_by_station = [get_camera_states(connection, station_info) for station_info in station_infos.values()]
        problems = list_fleet_problems(station_infos.values())
    else:
        station_status = load_status(connection, site.station, hide_technical_causes=True)
        states_by_station = [station_status.cameras]
        problems = station_status.problems

    cameras = []
    for camera_states, station_info in zip(states_by_station, station_infos.values()):
        cameras += [_StationCamera(camera_state, station_info) for camera_state in camera_states]
    cameras.sort(key=lambda entry: (entry.camera_state.camera.is_retired, entry.camera_state.state.rank))

    station_states = [get_overall_state(camera_states) for camera_states in states_by_station]
    worst_state = min(station_states, key=lambda state: state.rank, default=State.NOT_WATCHING)
    return _SiteStatus(worst_state, cameras, problems)


def _select_banner_cameras(status: _SiteStatus) -> list[_StationCamera]:
    """Return the cameras that are in the overall state. Only a fixed camera is reported as not watching."""
    cameras = [entry for entry in status.cameras if entry.camera_state.state == status.state]
    if status.state == State.NOT_WATCHING:
        return [entry for entry in cameras if entry.camera_state.camera.is_fixed]
    return cameras


def _count_undelivered_alerts(connection: Connection) -> dict[str, int]:
    """Return the number of pending alerts of each failing destination, keyed by its title in Settings."""
    counts_by_title = {}
    for destination, title in list_titled_destinations(get_site().station.config.alerts):
        pending_count = len(deliveries.list_pending_alerts(connection, destination.key))
        if pending_count and deliveries.get_last_error(connection, destination.key):
            counts_by_title[title] = pending_count
    return counts_by_title


def _list_other_alerts(connection: Connection, items: Sequence[ActionItem], station_ids: list[str]) -> list[Alert]:
    """Return the newest alerts that are not among `items`, omitting notices, which are shown as problems."""
    shown_ids = {item.alert.id for item in items if item.alert}
    query_limit = len(shown_ids) + 4 * _MAX_OTHER_ALERTS  # The surplus allows for notices, which have no photo.
    newest_alerts = list_newest_alerts(connection, query_limit, station_ids)
    other_alerts = [alert for alert in newest_alerts if alert.photo_id and alert.id not in shown_ids]
    return other_alerts[:_MAX_OTHER_ALERTS]


def _summarize_camera(connection: Connection, camera_state: CameraState, station_info: StationInfo) -> _CameraSummary:
    today = get_local_date(station_info)
    chart = load_chart(connection, camera_state.camera, station_info, today, _CHART_DAY_COUNT)
    today_totals = next((totals for totals in chart.days if totals.day == today), None)
    latest_photo = camera_state.latest_photo
    has_latest_image = latest_photo is not None and has_original_image(connection, latest_photo)
    return _CameraSummary(station_info, camera_state, chart, today_totals, has_latest_image)
