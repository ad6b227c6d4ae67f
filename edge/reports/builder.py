"""Building a `Report` from the database."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta, tzinfo

from sqlalchemy import Connection

from edge.alerting.camera_state import get_camera_state
from edge.domain.filters import Period, ReportQuery, ReportScope, apply_query
from edge.domain.messages import get_coverage_disclaimer
from edge.domain.records import LOCAL_STATION_ID, OUTBREAK, SIGHTING, Alert, Camera, DailyTotals
from edge.domain.reports import CameraReport, Report, StationReport, Totals, Trend
from edge.domain.states import CameraState, State, StationInfo, get_overall_state
from edge.i18n.translation import _, format_number, ngettext
from edge.reports.phrases import format_photo_count
from edge.reports.status import list_fleet_problems
from edge.storage import summaries
from edge.storage.alerts import list_alerts_in_period
from edge.storage.summaries import LatePhotoCounts
from edge.system import clock

# A camera's daily totals cover the report's period, extended or clipped to this range.
MIN_HISTORY_DAYS = 14
MAX_HISTORY_DAYS = 150  # a growing season
_WORST_PHOTO_COUNT = 3
_TREND_WINDOW_DAYS = 7
# A change in the mean lesion count is a trend only if it reaches all three of these.
_MIN_CHANGE_LESIONS_PER_PHOTO = 1
_MIN_CHANGE_FRACTION = 0.25  # of the lower of the two means
_MIN_CHANGE_STANDARD_ERRORS = 1.5  # treating the counts as Poisson


def build_report(connection: Connection, station_infos: Mapping[str, StationInfo], query: ReportQuery) -> Report:
    """Build the report that `query` asks for.

    Args:
        connection: A connection to a station's database or to the fleet database.
        station_infos: All the stations of that database, by station id.
        query: The period, camera and station filters.

    Raises:
        UserError: `query` has an invalid time, or names an unknown station or camera.
    """
    scope = apply_query(query, station_infos, clock.now())
    camera_states = [get_camera_state(connection, scope.stations[camera.station], camera) for camera in scope.cameras]
    alerts = _list_alerts(connection, scope)
    if not query.until:  # a report that extends to the present includes ongoing outbreaks, even without a new photo
        listed_ids = {alert.id for alert in alerts}
        alerts += [state.outbreak for state in camera_states if state.outbreak and state.outbreak.id not in listed_ids]
    alerts.sort(key=lambda alert: (alert.is_valid, alert.last_seen_at, alert.occurred_at), reverse=True)
    outbreaks = [alert for alert in alerts if alert.kind == OUTBREAK]

    late_counts = _count_late_photos(connection, scope)
    cameras = [_build_camera_report(connection, scope, state, late_counts, outbreaks) for state in camera_states]
    cameras.sort(key=_get_camera_sort_key)
    stations = [
        _build_station_report(station_info, scope.periods[station_id], cameras)
        for station_id, station_info in scope.stations.items()
    ]
    stations.sort(key=_get_station_sort_key)
    totals = sum((camera.totals for camera in cameras), Totals())
    station_problems = [problem.text for problem in list_fleet_problems(scope.stations.values())]
    return Report(
        query=query,
        is_fleet=LOCAL_STATION_ID not in station_infos,
        state=min((station.state for station in stations), key=lambda state: state.rank, default=State.NOT_WATCHING),
        totals=totals,
        station_infos=scope.stations,
        outbreaks=outbreaks,
        sightings=[alert for alert in alerts if alert.kind == SIGHTING],
        notices=[alert for alert in alerts if alert.kind not in (OUTBREAK, SIGHTING)],
        cameras=cameras,
        stations=stations,
        notes=[*station_problems, *_list_caveats(totals), get_coverage_disclaimer()],
    )


def _list_alerts(connection: Connection, scope: ReportScope) -> list[Alert]:
    """Return the alerts in `scope`, with one query for each distinct period."""
    alerts = []
    for period in set(scope.periods.values()):
        period_alerts = list_alerts_in_period(connection, period)
        alerts += [alert for alert in period_alerts if scope.periods.get(alert.station) == period]
    if not scope.is_camera_filtered:
        return alerts
    camera_ids = {camera.id for camera in scope.cameras}
    return [alert for alert in alerts if alert.camera in camera_ids]


def _count_late_photos(connection: Connection, scope: ReportScope) -> dict[tuple[str, str], LatePhotoCounts]:
    """Count the photos taken before a station's period but scanned during it, by station id and camera id."""
    late_counts = {}
    for period in set(scope.periods.values()):
        for (station_id, camera_id), counts in summaries.count_late_photos(connection, period).items():
            if scope.periods.get(station_id) == period:
                late_counts[station_id, camera_id] = counts
    return late_counts


def _build_camera_report(
    connection: Connection,
    scope: ReportScope,
    camera_state: CameraState,
    late_counts: Mapping[tuple[str, str], LatePhotoCounts],
    outbreaks: Sequence[Alert],
) -> CameraReport:
    """Build the report of the camera of `camera_state`. `late_counts` and `outbreaks` cover all of `scope`."""
    camera = camera_state.camera
    station_info = scope.stations[camera.station]
    period = scope.periods[camera.station]
    camera_late_counts = late_counts.get((camera.station, camera.id), LatePhotoCounts())
    totals = _compute_camera_totals(connection, camera, period, camera_late_counts)
    first_day, last_day = _get_history_range(camera_state, period, station_info.timezone)
    days = summaries.list_daily_totals(connection, camera, first_day, last_day)

    # The totals show which of the remaining queries would return nothing, and those are skipped.
    failure_reasons = {
        status: summaries.get_most_common_reason(connection, camera, period, status)
        for status, count in (("unusable", totals.unusable_count), ("failed", totals.failed_count))
        if count
    }
    other_damage_counts = {}
    if totals.other_lesion_count:
        other_damage_counts = summaries.count_photos_by_other_damage(connection, camera, period)
    worst_photos = []
    if totals.lesion_count:
        worst_photos = summaries.list_worst_photos(connection, camera, period, _WORST_PHOTO_COUNT)
    camera_outbreaks = [alert for alert in outbreaks if alert.station == camera.station and alert.camera == camera.id]
    return CameraReport(
        station_info=station_info,
        camera_state=camera_state,
        totals=totals,
        failure_reasons=failure_reasons,
        other_damage_counts=other_damage_counts,
        trend=_estimate_trend(days) if totals.ok_count else None,
        days=days,
        worst_photos=worst_photos,
        outbreak_count=sum(1 for alert in camera_outbreaks if alert.is_valid),
    )


def _compute_camera_totals(
    connection: Connection, camera: Camera, period: Period, late_counts: LatePhotoCounts
) -> Totals:
    totals = summaries.compute_totals(connection, camera, period)
    totals = replace(totals, late_count=late_counts.photo_count, late_flagged_count=late_counts.flagged_count)
    if not totals.lesion_count:
        return totals
    distinct_count, new_count = summaries.count_distinct_lesions(connection, camera, period)
    return replace(totals, distinct_lesion_count=distinct_count, new_lesion_count=new_count)


def _get_history_range(camera_state: CameraState, period: Period, zone: tzinfo) -> tuple[date, date]:
    """Return the first and last day of a camera's history, which ends at its latest photo or at the end of `period`."""
    last_day = camera_state.latest_photo.day if camera_state.latest_photo else clock.now().date()
    if period.until:
        last_second = period.until - timedelta(seconds=1)
        last_day = min(last_day, last_second.astimezone(zone).date())
    day_count = MAX_HISTORY_DAYS
    if period.since:
        period_day_count = (last_day - period.since.astimezone(zone).date()).days + 1
        day_count = min(max(period_day_count, MIN_HISTORY_DAYS), MAX_HISTORY_DAYS)
    return last_day - timedelta(days=day_count - 1), last_day


def _estimate_trend(days: Sequence[DailyTotals]) -> Trend | None:
    """Return the direction of the latest change in lesions per photo that exceeds the counting noise.

    The last of `days` is compared with each earlier day of the trend window, nearest first. If the window has no
    other day, it is compared with the preceding item of `days`. The result is None with fewer than two days.
    """
    if len(days) < 2:
        return None
    *earlier_days, latest = days
    comparison_days = [totals for totals in earlier_days if (latest.day - totals.day).days <= _TREND_WINDOW_DAYS]
    latest_mean = latest.lesion_count / latest.ok_count
    for earlier in reversed(comparison_days or earlier_days[-1:]):
        earlier_mean = earlier.lesion_count / earlier.ok_count
        standard_error = math.sqrt(latest_mean / latest.ok_count + earlier_mean / earlier.ok_count)
        min_change = max(
            _MIN_CHANGE_LESIONS_PER_PHOTO,
            _MIN_CHANGE_FRACTION * min(latest_mean, earlier_mean),
            _MIN_CHANGE_STANDARD_ERRORS * standard_error,
        )
        if abs(latest_mean - earlier_mean) >= min_change:
            return "rising" if latest_mean > earlier_mean else "falling"
    return "steady"


def _build_station_report(station_info: StationInfo, period: Period, cameras: Sequence[CameraReport]) -> StationReport:
    station_cameras = [camera for camera in cameras if camera.station_info is station_info]
    return StationReport(
        station_info=station_info,
        state=get_overall_state(camera.camera_state for camera in station_cameras),
        period=period,
        totals=sum((camera.totals for camera in station_cameras), Totals()),
        outbreak_count=sum(camera.outbreak_count for camera in station_cameras),
    )


def _get_camera_sort_key(camera: CameraReport) -> tuple[float, ...]:
    """Sort by the worst state, then cameras with an outbreak first, then the most lesions per photo."""
    return camera.camera_state.state.rank, not camera.outbreak_count, -(camera.totals.lesions_per_photo or 0)


def _get_station_sort_key(station: StationReport) -> tuple[float, ...]:
    """Sort stations with an outbreak first, then by the worst state, then the most lesions per photo."""
    state_rank = min(station.state.rank, State.NOT_WATCHING.rank)  # NOT_WATCHING and NOTHING_SEEN tie
    return not station.outbreak_count, state_rank, -(station.totals.lesions_per_photo or 0)


def _list_caveats(totals: Totals) -> list[str]:
    """Return a note for each condition that makes `totals` incomplete or their dates doubtful."""
    caveats = []
    if totals.late_count:
        caveats.append(
            _(
                "Also scanned: %(photos)s, %(flagged)s with lesions. If they are new, set the camera's clock.",
                photos=ngettext("%(count)s older photo", "%(count)s older photos", totals.late_count),
                flagged=format_number(totals.late_flagged_count),
            )
        )
    if totals.crowded_count:
        caveats.append(
            _(
                "There may be more lesions in %(photos)s with too many marks to check.",
                photos=format_photo_count(totals.crowded_count),
            )
        )
    if totals.undated_count:
        caveats.append(
            _(
                "The camera's date is missing or impossible in %(photos)s, so the file's time is used.",
                photos=format_photo_count(totals.undated_count),
            )
        )
    if totals.clock_unset_count:
        caveats.append(
            _(
                "The station's clock was not synchronised for %(photos)s, so times may be wrong.",
                photos=format_photo_count(totals.clock_unset_count),
            )
        )
    return caveats
