"""A station's health and its list of problems, for `edge status` and the home page."""

import shutil
from collections.abc import Iterable, Sequence
from datetime import tzinfo

from sqlalchemy import Connection

from edge.alerting.camera_state import get_camera_states
from edge.alerting.problems import list_notice_problems
from edge.config.destinations import Destination, list_destinations
from edge.config.station import Station
from edge.domain.problems import Problem, ProblemCode
from edge.domain.reports import StationStatus, SyncLag
from edge.domain.states import CameraState, InactiveReason, StationInfo, get_overall_state
from edge.i18n.translation import _, format_date, ngettext
from edge.reports import phrases
from edge.storage import deliveries, forwarding
from edge.storage.heartbeat import Heartbeat, read_heartbeat
from edge.storage.stations import load_local_station
from edge.system import clock
from edge.system.files import find_existing_ancestor
from edge.system.text import format_count

_BYTES_PER_MB = 1_000_000
_HEADING_WIDTH = 15  # characters


def load_status(connection: Connection, station: Station, *, hide_technical_causes: bool = False) -> StationStatus:
    """Collect the current state and problems of `station`.

    Args:
        connection: A connection to the station's database.
        station: The local station.
        hide_technical_causes: Omit the untranslated error messages, which are meant for the installer: why a delivery
            failed, and what blocks the scanner.
    """
    station_info = load_local_station(connection, station)
    heartbeat = read_heartbeat(station)
    camera_states = get_camera_states(connection, station_info)

    problems = _list_scanner_problems(station_info, heartbeat, hide_technical_causes)
    if not camera_states and not problems:
        problems.append(Problem(ProblemCode.NO_CAMERAS, _("No photo has arrived yet.")))
    notice_problems = list_notice_problems(connection, station_info)
    problems += notice_problems
    problems += _list_camera_problems(camera_states, station_info, notice_problems)

    unsent_counts = {}
    for destination in list_destinations(station.config.alerts):
        unsent_count = len(deliveries.list_pending_alerts(connection, destination.key))
        unsent_counts[destination.name] = unsent_count
        if unsent_count and not hide_technical_causes:
            problems += _list_delivery_problems(connection, destination, unsent_count)

    return StationStatus(
        station_info=station_info,
        state=get_overall_state(camera_states),
        cameras=camera_states,
        is_daemon_alive=heartbeat is not None,
        backlog_count=heartbeat.backlog_count if heartbeat else 0,
        unsent_counts=unsent_counts,
        free_mb=shutil.disk_usage(find_existing_ancestor(station.data_directory)).free // _BYTES_PER_MB,
        is_clock_synchronised=clock.is_synchronized(),
        sync_lag=forwarding.get_sync_lag(connection) if station.config.sync.url else None,
        problems=problems,
    )


def _list_scanner_problems(
    station_info: StationInfo, heartbeat: Heartbeat | None, hide_technical_causes: bool
) -> list[Problem]:
    if heartbeat and heartbeat.error:
        if hide_technical_causes:
            text = _("The station is not checking photos now. If this lasts, switch it off and on again.")
        else:
            text = _("The scanner is held up: %(cause)s", cause=heartbeat.error)
        return [Problem(ProblemCode.SCANNER_BLOCKED, text)]
    if not station_info.is_scanning:
        return [Problem(ProblemCode.SCANNER_STOPPED, phrases.format_scanner_stopped())]
    return []


def _list_camera_problems(
    camera_states: Iterable[CameraState], station_info: StationInfo, notice_problems: Iterable[Problem]
) -> list[Problem]:
    """Return a problem for each fixed camera that sends no usable photos, unless `notice_problems` already has one.

    Acknowledging a camera's notice therefore changes the wording of its problem, but does not hide it.
    """
    reported_camera_ids = {problem.camera for problem in notice_problems}
    problems = []
    for camera_state in camera_states:
        camera = camera_state.camera
        is_camera_fault = camera_state.inactive_reason in (InactiveReason.NO_PHOTOS, InactiveReason.UNUSABLE)
        if camera.is_fixed and is_camera_fault and camera.id not in reported_camera_ids:
            text = f"{camera.display_name}: {phrases.format_inactive_reason(camera_state, station_info)}"
            problems.append(Problem(ProblemCode.CAMERA_INACTIVE, text, camera.id))
    return problems


def _list_delivery_problems(connection: Connection, destination: Destination, unsent_count: int) -> list[Problem]:
    error = deliveries.get_last_error(connection, destination.key)
    if not error:
        return []
    text = ngettext(
        "%(count)s alert not sent to %(destination)s: %(cause)s.",
        "%(count)s alerts not sent to %(destination)s: %(cause)s.",
        unsent_count,
        destination=destination.name,
        cause=error,
    )
    return [Problem(ProblemCode.DELIVERY_FAILED, text)]


def list_fleet_problems(station_infos: Iterable[StationInfo]) -> list[Problem]:
    """Return a problem for each of `station_infos` that has stopped syncing, then the problems that each reported."""
    silence_problems = []
    reported_problems = []
    for station_info in station_infos:
        if station_info.last_contact_at and station_info.is_out_of_contact:
            last_contact_at = station_info.last_contact_at.astimezone(station_info.timezone)
            text = _(
                "%(station)s has been silent since %(day)s.",
                station=station_info.name,
                day=format_date(last_contact_at, with_year=True),
            )
            silence_problems.append(Problem(ProblemCode.STATION_SILENT, text))
        for text in station_info.problems:
            reported_problems.append(Problem(ProblemCode.STATION_REPORTED, f"{station_info.name}: {text}"))
    return silence_problems + reported_problems


def explain_inactive_cameras(
    cameras: Sequence[tuple[CameraState, StationInfo]], problems: Sequence[Problem], max_cause_count: int
) -> tuple[list[str], list[Problem]]:
    """Choose the sentences that explain why `cameras` are inactive, and drop the `problems` that would repeat them.

    Returns:
        At most `max_cause_count` distinct sentences, in the order of `cameras`, and the remaining problems.
    """
    states_by_cause: dict[str, list[CameraState]] = {}
    for camera_state, station_info in cameras:
        cause = phrases.format_inactive_reason(camera_state, station_info)
        states_by_cause.setdefault(cause, []).append(camera_state)
    causes = list(states_by_cause)[:max_cause_count]
    explained_states = [camera_state for cause in causes for camera_state in states_by_cause[cause]]
    return causes, [problem for problem in problems if not _is_explained(problem, explained_states)]


def _is_explained(problem: Problem, camera_states: Iterable[CameraState]) -> bool:
    """Return whether the inactive reason of one of `camera_states` describes the same fault as `problem`."""
    if problem.code == ProblemCode.SCANNER_STOPPED:
        return any(state.inactive_reason == InactiveReason.NO_SCANNER for state in camera_states)
    if problem.code == ProblemCode.CAMERA_INACTIVE:
        return any(state.camera.id == problem.camera for state in camera_states)
    return False


def format_status_lines(status: StationStatus) -> list[str]:
    """Return the lines that `edge status` prints for `status`."""
    zone = status.station_info.timezone
    unsent = ", ".join(f"{count} to {destination_name}" for destination_name, count in status.unsent_counts.items())
    rows = [
        ("Station", status.station_info.name),
        ("State", phrases.format_state(status.state)),
        ("Daemon", _describe_daemon(status)),
        *(("Camera", _describe_camera(camera_state, zone)) for camera_state in status.cameras),
        ("Backlog", format_count(status.backlog_count, "photo")),
        ("Unsent alerts", unsent or "no destination is configured"),
        ("Disk", f"{status.free_mb:,} MB free"),
        ("Clock", _describe_clock(status)),
    ]
    if status.sync_lag:
        rows.append(("Sync", _describe_sync_lag(status.sync_lag, zone)))
    rows += [("PROBLEM", problem.text) for problem in status.problems]
    return [heading.ljust(_HEADING_WIDTH) + value for heading, value in rows]


def _describe_daemon(status: StationStatus) -> str:
    if status.is_daemon_alive:
        return "alive"
    if status.station_info.is_scanning:
        return "not running, but `edge watch --once` is"
    return "not running"


def _describe_camera(camera_state: CameraState, zone: tzinfo) -> str:
    photo = camera_state.latest_photo
    last_photo = f"{photo.taken_at.astimezone(zone):%Y-%m-%d %H:%M} ({photo.status})" if photo else "none"
    return f"{camera_state.camera.display_name}: {phrases.format_state(camera_state.state)}; last photo {last_photo}"


def _describe_clock(status: StationStatus) -> str:
    if status.is_clock_synchronised:
        return "synchronised"
    if clock.is_trusted():
        return "from a hardware clock"
    return "not synchronised"


def _describe_sync_lag(lag: SyncLag, zone: tzinfo) -> str:
    last_sent = f"{lag.synced_at.astimezone(zone):%Y-%m-%d %H:%M}" if lag.synced_at else "never"
    photos = format_count(lag.photo_count, "photo")
    alerts = format_count(lag.alert_count, "alert")
    description = f"{photos} and {alerts} waiting; last sent {last_sent}"
    return f"{description}; {lag.error}" if lag.error else description
