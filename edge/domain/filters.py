"""Report filters: the period, camera and station that `--since`, `--until`, `--camera` and `--station` select."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from edge.domain.records import Camera
from edge.domain.states import StationInfo
from edge.system import clock
from edge.system.errors import UserError
from edge.system.text import escape_unprintable

_DURATION_PATTERN = r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>[mhdw])(?:in(?:ute)?s?|ours?|ays?|eeks?)?"
_DURATION_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_ISO_DATE_LENGTH = len("2027-01-31")
_MAX_SUGGESTION_COUNT = 5


@dataclass(frozen=True)
class Period:
    """A half-open time interval. None leaves that end unbounded."""

    since: datetime | None  # inclusive
    until: datetime | None  # exclusive

    def overlaps(self, start: datetime, end: datetime) -> bool:
        """Return whether the closed interval from `start` to `end` intersects this period."""
        if self.since and end < self.since:
            return False
        return not self.until or start < self.until


@dataclass(frozen=True)
class ReportQuery:
    """The filters of a report as the user typed them. None selects everything."""

    since: str
    until: str | None = None
    camera: str | None = None
    station: str | None = None


@dataclass(frozen=True)
class ReportScope:
    """What a `ReportQuery` selects. The mappings are keyed by station id."""

    stations: Mapping[str, StationInfo]
    periods: Mapping[str, Period]  # each station has its own, because "today" depends on its time zone
    cameras: Sequence[Camera]
    is_camera_filtered: bool


def apply_query(query: ReportQuery, stations: Mapping[str, StationInfo], now: datetime) -> ReportScope:
    """Select the stations, periods and cameras that `query` names among `stations`.

    Relative times such as "7d" count back from `now`. A camera matches by its directory name or by its label.

    Raises:
        UserError: A time is invalid, or no station or camera has the given name.
    """
    # Validate the times first, so that they are also rejected when the fleet has no stations.
    parse_period(query.since, query.until, clock.get_system_timezone(), now)
    stations = filter_stations(stations, query.station)
    periods = {
        station_id: parse_period(query.since, query.until, station_info.timezone, now)
        for station_id, station_info in stations.items()
    }
    cameras = [camera for station_info in stations.values() for camera in station_info.cameras.values()]
    if query.camera is not None:
        cameras = _filter_cameras(cameras, query.camera)
    return ReportScope(stations, periods, cameras, is_camera_filtered=query.camera is not None)


def filter_stations(stations: Mapping[str, StationInfo], station_name: str | None) -> dict[str, StationInfo]:
    """Return the entries of `stations` that are named `station_name`, or all of them if it is None.

    Raises:
        UserError: No station has that name.
    """
    if station_name is None:
        return dict(stations)
    known_names = [station_info.name for station_info in stations.values()]
    name = _resolve_name(station_name, known_names, "station")
    return {station_id: station_info for station_id, station_info in stations.items() if station_info.name == name}


def _filter_cameras(cameras: Sequence[Camera], camera_name: str) -> list[Camera]:
    known_names = {name for camera in cameras for name in (camera.id, camera.display_name)}
    name = _resolve_name(camera_name, known_names, "camera")
    return [camera for camera in cameras if name in (camera.id, camera.display_name)]


def _resolve_name(typed_name: str, known_names: Collection[str], noun: str) -> str:
    """Return the item of `known_names` that equals `typed_name`, ignoring case if that leaves a single match.

    Raises:
        UserError: There is no single match. The message calls the item `noun` and suggests similar names.
    """
    typed_name = escape_unprintable(typed_name)
    if typed_name in known_names:
        return typed_name
    matches = [name for name in known_names if name.casefold() == typed_name.strip().casefold()]
    if len(matches) == 1:
        return matches[0]
    suggestions = difflib.get_close_matches(typed_name, known_names, n=_MAX_SUGGESTION_COUNT, cutoff=0)
    hint = f"Try: {', '.join(suggestions)}." if suggestions else "None has reported yet."
    raise UserError(f"There is no {noun} named {typed_name}. {hint}")


def parse_period(since: str, until: str | None, zone: tzinfo, now: datetime) -> Period:
    """Parse the values of `--since` and `--until` into a period in UTC.

    Each value is "all", "today", "yesterday", a duration before `now` such as "36h", or an ISO date or time. Dates
    and times without an offset are in `zone`. A day that either value names is included entirely.

    Raises:
        UserError: A value cannot be parsed, or `until` is not after `since`.
    """
    start = _parse_time_expression(since, zone, now).since
    end = _parse_time_expression(until, zone, now).until if until else None
    if start and end and end <= start:
        raise UserError(f"--until {until} is not after --since {since}.")
    return Period(start, end)


def get_midnight(day: date, zone: tzinfo) -> datetime:
    """Return the start of `day` in `zone`."""
    return datetime.combine(day, time(), zone)


def _parse_time_expression(expression: str, zone: tzinfo, now: datetime) -> Period:
    """Return the interval that `expression` names: all time, one day, or an instant, whose two ends are equal."""
    text = expression.strip().lower()
    if text == "all":
        return Period(None, None)
    duration = re.fullmatch(_DURATION_PATTERN, text)
    try:
        if duration:
            timestamp = now - timedelta(**{_DURATION_UNITS[duration["unit"]]: float(duration["amount"])})
        elif len(text) <= _ISO_DATE_LENGTH:
            day = _parse_day(text, today=now.astimezone(zone).date())
            start = get_midnight(day, zone)
            end = get_midnight(day + timedelta(days=1), zone)
            return Period(start.astimezone(UTC), end.astimezone(UTC))
        else:
            timestamp = datetime.fromisoformat(text.upper())
        if not timestamp.tzinfo:
            timestamp = timestamp.replace(tzinfo=zone)
        timestamp = timestamp.astimezone(UTC)
    except ValueError, OverflowError:
        raise UserError(
            f"Cannot read {expression!r} as a time. Use today, yesterday, all, 36h, 7d, 2027-01-31 or 2027-01-31T06:00."
        ) from None
    return Period(timestamp, timestamp)


def _parse_day(text: str, today: date) -> date:
    if text == "today":
        return today
    if text == "yesterday":
        return today - timedelta(days=1)
    return date.fromisoformat(text.replace("/", "-"))
