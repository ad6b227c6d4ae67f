"""All the JSON that users' programs read. Keys may be added, but none may be removed or change its meaning."""

from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any

from edge.system import clock

if TYPE_CHECKING:  # defining the station's records would delay the start of `edge scan`
    from edge.domain.records import Alert, DailyTotals, Photo
    from edge.domain.reports import CameraReport, Report, StationReport, StationStatus, SyncLag, Totals
    from edge.domain.scan_result import MeasuredLesion, ScanResult
    from edge.domain.states import CameraState, StationInfo

type Json = dict[str, Any]


def serialize_scan(result: ScanResult, mm_per_pixel: float | None = None) -> Json:
    """Return `result` as one line of `edge scan --json`. With `mm_per_pixel`, lesions also get sizes in mm."""
    return {
        "path": result.path,
        "status": result.status,
        **({"reason": result.reason} if result.reason else {}),
        "width": result.width,
        "height": result.height,
        "taken_at": result.taken_at.isoformat(timespec="seconds") if result.taken_at else None,
        "time_source": result.time_source,
        "score": round(result.score, 6),
        "lesions": [_serialize_lesion(lesion, mm_per_pixel) for lesion in result.lesions],
        "other_lesions": [
            _serialize_lesion(lesion, mm_per_pixel) | {"disease": lesion.disease} for lesion in result.other_lesions
        ],
        "diagnosis": result.diagnosis,
        "plant_cover": _round_optional(result.plant_cover, 3),
        "diseased_percent": None if result.diseased_percent is None else float(f"{result.diseased_percent:.3g}"),
        "grade": result.grade,
        "view": result.view,
        "crowded": result.crowded,
    }


def _serialize_lesion(lesion: MeasuredLesion, mm_per_pixel: float | None) -> Json:
    entry: Json = {
        "x": lesion.x,
        "y": lesion.y,
        "w": lesion.w,
        "h": lesion.h,
        "score": round(lesion.score, 6),
        "area": _round_optional(lesion.area, 1),
        "length": _round_optional(lesion.length, 1),
    }
    if mm_per_pixel:
        entry["area_mm2"] = None if lesion.area is None else round(lesion.area * mm_per_pixel**2, 3)
        entry["length_mm"] = None if lesion.length is None else round(lesion.length * mm_per_pixel, 2)
    entry["outline"] = None if lesion.outline is None else [[round(x, 1), round(y, 1)] for x, y in lesion.outline]
    return entry


def serialize_alert(alert: Alert, station_info: StationInfo) -> Json:
    """Return `alert` as reports, `edge alerts` and notifications give it, in the time zone of `station_info`."""
    from edge.domain import messages  # not needed by `edge scan`

    zone = station_info.timezone
    return {
        "id": alert.id,
        "kind": alert.kind,
        "station": station_info.name,
        "camera": alert.camera,
        "at": _format_local_time(alert.occurred_at, zone),
        "until": _format_local_time(alert.last_evidence_at, zone),
        "ended_at": _format_local_time(alert.ended_at, zone),
        "level": _round_optional(alert.level, 1),
        "urgent": alert.is_urgent(clock.now()),
        "text": messages.format_short_text(alert, station_info),
        "full_text": messages.format_full_text(alert, station_info),
        "details": dict(alert.details),
        "photo_id": alert.photo_id,
        "track": alert.track_id,
        "acknowledged": alert.acknowledged_at is not None,
        "withdrawn": alert.is_withdrawn,
    }


def serialize_report(report: Report) -> Json:
    """Return `report` as `edge report --format json` prints it."""
    station_infos = report.station_infos
    return {
        "asked": {"since": report.query.since, "until": report.query.until},
        "fleet": report.is_fleet,
        "state": report.state,
        **_serialize_totals(report.totals),
        "alerts": [serialize_alert(alert, station_infos[alert.station]) for alert in report.outbreaks],
        "sightings": [serialize_alert(alert, station_infos[alert.station]) for alert in report.sightings],
        "notices": [serialize_alert(alert, station_infos[alert.station]) for alert in report.notices],
        "cameras": [serialize_camera_report(camera) for camera in report.cameras],
        "stations": [_serialize_station_report(station) for station in report.stations],
        "notes": list(report.notes),
    }


def serialize_camera_report(report: CameraReport) -> Json:
    """Return `report` as an item of the JSON report's "cameras"."""
    zone = report.station_info.timezone
    return {
        "station": report.station_info.name,
        "camera": report.camera_state.camera.id,
        **_serialize_camera_state(report.camera_state, zone),
        **_serialize_totals(report.totals),
        "reasons": dict(report.failure_reasons),
        "photos_with_lesions": report.totals.flagged_count,
        "photos_with_other_damage": dict(report.other_damage_counts),
        "trend": report.trend,
        "alerts": report.outbreak_count,
        "days": [_serialize_day(totals) for totals in report.days],
        "worst": [_serialize_photo(photo, zone) for photo in report.worst_photos],
        "older_photos_with_lesions": report.totals.late_flagged_count,
        "crowded_photos": report.totals.crowded_count,
        "photos_dated_by_file": report.totals.undated_count,
        "photos_with_clock_unset": report.totals.clock_unset_count,
    }


def _serialize_station_report(report: StationReport) -> Json:
    station_info = report.station_info
    zone = station_info.timezone
    return {
        "station": station_info.name,
        "state": report.state,
        "timezone": clock.get_timezone_name(zone),
        "since": _format_local_time(report.period.since, zone),
        "until": _format_local_time(report.period.until, zone),
        **_serialize_totals(report.totals),
        "alerts": report.outbreak_count,
        "heard_at": _format_local_time(station_info.last_contact_at, zone),
        "silent": station_info.is_out_of_contact,
        "problems": list(station_info.problems),
    }


def _serialize_totals(totals: Totals) -> Json:
    return {
        "photos": {"ok": totals.ok_count, "unusable": totals.unusable_count, "failed": totals.failed_count},
        "lesions": totals.lesion_count,
        "lesions_per_photo": _round_optional(totals.lesions_per_photo, 3),
        "distinct_lesions": totals.distinct_lesion_count,
        "new_lesions": totals.new_lesion_count,
        "other_lesions": totals.other_lesion_count,
        "older_photos_scanned": totals.late_count,
    }


def _serialize_day(totals: DailyTotals) -> Json:
    return {
        "day": str(totals.day),
        "photos": totals.ok_count,
        "lesions_per_photo": round(totals.lesion_count / totals.ok_count, 3),
    }


def _serialize_photo(photo: Photo, zone: tzinfo) -> Json:
    return {
        "id": photo.id,
        "name": photo.name,
        "taken_at": _format_local_time(photo.taken_at, zone),
        "lesions": photo.lesion_count,
    }


def _serialize_camera_state(camera_state: CameraState, zone: tzinfo) -> Json:
    latest_photo = camera_state.latest_photo
    return {
        "name": camera_state.camera.display_name,
        "state": camera_state.state,
        "cause": camera_state.inactive_reason,
        "last_photo_at": _format_local_time(latest_photo.taken_at, zone) if latest_photo else None,
    }


def serialize_status(status: StationStatus) -> Json:
    """Return `status` as `edge status --json` prints it."""
    zone = status.station_info.timezone
    cameras = {}
    for camera_state in status.cameras:
        entry = _serialize_camera_state(camera_state, zone)
        entry["status"] = camera_state.latest_photo.status if camera_state.latest_photo else None
        cameras[camera_state.camera.id] = entry
    return {
        "station": status.station_info.name,
        "state": status.state,
        "alive": status.is_daemon_alive,
        "cameras": cameras,
        "backlog": status.backlog_count,
        "unsent_alerts": dict(status.unsent_counts),
        "free_mb": status.free_mb,
        "clock_synchronised": status.is_clock_synchronised,
        "sync": _serialize_sync_lag(status.sync_lag, zone) if status.sync_lag else None,
        "problems": [problem.text for problem in status.problems],
    }


def _serialize_sync_lag(lag: SyncLag, zone: tzinfo) -> Json:
    return {
        "photos": lag.photo_count,
        "alerts": lag.alert_count,
        "error": lag.error,
        "oldest": _format_local_time(lag.oldest_at, zone),
        "at": _format_local_time(lag.synced_at, zone),
    }


def _format_local_time(timestamp: datetime | None, zone: tzinfo) -> str | None:
    return timestamp.astimezone(zone).isoformat(timespec="seconds") if timestamp else None


def _round_optional(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
