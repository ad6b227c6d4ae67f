"""The station's open health notices as problems, for the status and for fleet sync."""

from sqlalchemy import Connection

from edge.domain.messages import format_notice
from edge.domain.problems import Problem, ProblemCode
from edge.domain.records import Alert
from edge.domain.states import StationInfo
from edge.storage.alerts import get_alerts
from edge.storage.key_values import HEALTH_KEY, get_value


def list_notice_problems(connection: Connection, station_info: StationInfo) -> list[Problem]:
    """Return a problem for each unacknowledged notice whose condition still holds, oldest first.

    `edge.daemon.health` stores which notices those are. `station_info` supplies the station and camera names.
    """
    open_notices = get_value(connection, HEALTH_KEY, {}).get("open", {})
    notices = get_alerts(connection, [entry["id"] for entry in open_notices.values()])
    return [_convert_notice(notice, station_info) for notice in notices if not notice.acknowledged_at]


def _convert_notice(notice: Alert, station_info: StationInfo) -> Problem:
    subject = station_info.get_camera_name(notice.camera) or station_info.name
    text = notice.legacy_text or f"{subject}: {format_notice(notice.kind, notice.details)}"
    return Problem(ProblemCode.NOTICE, text, camera=notice.camera or None)
