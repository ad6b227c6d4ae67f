"""Translated sentences and numbers that the terminal report, the HTML report, the status and the web page share."""

from collections.abc import Sequence
from datetime import datetime

from edge.domain.alert_policy import DEFAULT_POLICY
from edge.domain.detection import DAMAGE_LABELS, NO_DAMAGE, get_disease_name
from edge.domain.messages import format_full_text
from edge.domain.records import OUTBREAK, SIGHTING, Alert, Inspection
from edge.domain.reports import CameraReport, Report, Totals, Trend
from edge.domain.states import CameraState, InactiveReason, State, StationInfo
from edge.i18n.translation import _, format_datetime, format_number, ngettext
from edge.imaging.reasons import translate_reason
from edge.system import clock


def format_photo_count(count: int) -> str:
    """Return `count` with its noun, such as "3 photos"."""
    return ngettext("%(count)s photo", "%(count)s photos", count)


def format_lesion_count(count: int) -> str:
    """Return `count` with its noun, such as "3 lesions"."""
    return ngettext("%(count)s lesion", "%(count)s lesions", count)


def format_lesion_rate(lesions_per_photo: float | None) -> str:
    """Return `lesions_per_photo` to one decimal: "-" for None, and "<0.1" for a positive rate that rounds to 0."""
    if lesions_per_photo is None:
        return "-"
    if 0 < lesions_per_photo < 0.05:
        return f"<{format_number(0.1, decimals=1)}"
    return format_number(lesions_per_photo, decimals=1)


def format_local_time(timestamp: datetime, station_info: StationInfo) -> str:
    """Return `timestamp` to the minute, with its year, in the time zone of `station_info`."""
    return format_datetime(timestamp.astimezone(station_info.timezone), with_year=True)


def format_trend(trend: Trend) -> str:
    """Return the label of `trend`."""
    return {"rising": _("rising"), "steady": _("steady"), "falling": _("falling")}[trend]


def format_state(state: State) -> str:
    """Return the label of `state`."""
    return {
        State.BLAST: _("Blast"),
        State.SUSPECTED: _("Suspected"),
        State.NOT_WATCHING: _("Not watching"),
        State.NOTHING_SEEN: _("Nothing seen"),
    }[state]


def format_advice(state: State, camera_names: Sequence[str]) -> str:
    """Return the sentence that tells the grower what to do, given the `camera_names` that are in `state`."""
    names = ", ".join(camera_names)
    if state == State.BLAST:
        return _("Go and inspect: %(cameras)s", cameras=names)
    if state == State.SUSPECTED:
        return _("It may be blast. Look at: %(cameras)s", cameras=names)
    if state == State.NOTHING_SEEN:
        return _("Nothing seen in recent photos.")
    if camera_names:
        return _("Not watching: %(cameras)s", cameras=names)
    return _("Not watching: no recent photos.")


def format_report_advice(report: Report) -> str:
    """Return `format_advice` for the overall state of `report`."""
    cameras = [camera for camera in report.cameras if camera.camera_state.state == report.state]
    if report.state == State.NOT_WATCHING:  # occasional and retired cameras are not expected to send photos
        cameras = [camera for camera in cameras if camera.camera_state.camera.is_fixed]
    return format_advice(report.state, [camera.name for camera in cameras])


def format_inactive_reason(camera_state: CameraState, station_info: StationInfo) -> str:
    """Return why the camera of `camera_state` is not being monitored, or "" if it is."""
    latest_photo = camera_state.latest_photo
    match camera_state.inactive_reason:
        case InactiveReason.RETIRED:
            return _("This camera is retired.")
        case InactiveReason.NO_SCANNER:
            return format_scanner_stopped()
        case InactiveReason.NO_CONTACT:
            return _("Its station has stopped scanning, or cannot be reached.")
        case InactiveReason.NO_PHOTOS if latest_photo:
            return _("No photo since %(when)s.", when=format_local_time(latest_photo.taken_at, station_info))
        case InactiveReason.NO_PHOTOS:
            return _("No photo has arrived yet.")
        case InactiveReason.UNUSABLE:
            reason = latest_photo.reason if latest_photo else None
            return _("Its recent photos are not usable: %(reason)s.", reason=translate_reason(reason or ""))
    return ""


def format_scanner_stopped() -> str:
    """Return the sentence that says that no scanner is running."""
    return _("The scanner is not running, so no photos are being checked.")


def format_title(report: Report) -> str:
    """Return the stations, period and time zone of `report`, such as "north, all photos (Asia/Manila)"."""
    if report.is_fleet:
        subject = ngettext("%(count)s station", "%(count)s stations", len(report.stations))
        since = report.query.since
        until = report.query.until
        zone_name = _("each in its own time zone")
    else:
        station_info = report.stations[0].station_info
        period = report.stations[0].period
        subject = station_info.name
        since = format_local_time(period.since, station_info) if period.since else ""
        until = format_local_time(period.until, station_info) if period.until else ""
        zone_name = clock.get_timezone_name(station_info.timezone)
    parts = [subject, _("all photos") if since in ("", "all") else _("since %(when)s", when=since)]
    if until:
        parts.append(_("until %(when)s", when=until))
    return f"{', '.join(parts)} ({zone_name})"


def format_headline(totals: Totals) -> str:
    """Summarize `totals` in one or two sentences, distinguishing no photos, no usable photos and no lesions."""
    if not totals.photo_count:
        return _("No photos were taken in this period, so nothing is known about the field.")
    if not totals.ok_count:
        return _(
            "No usable photo among %(all)s, so nothing is known about the field.", all=format_number(totals.photo_count)
        )
    if not totals.flagged_count:
        return _("No blast lesions found in %(photos)s.", photos=format_photo_count(totals.ok_count))
    rate_sentence = _(
        "Lesions in %(flagged)s of %(photos)s: %(rate)s a photo.",
        flagged=format_number(totals.flagged_count),
        photos=format_photo_count(totals.ok_count),
        rate=format_lesion_rate(totals.lesions_per_photo),
    )
    if not totals.distinct_lesion_count:
        return rate_sentence
    distinct_sentence = ngettext(
        "%(count)s distinct lesion, %(new)s new.",
        "%(count)s distinct lesions, %(new)s new.",
        totals.distinct_lesion_count,
        new=format_number(totals.new_lesion_count),
    )
    return f"{rate_sentence} {distinct_sentence}"


def format_other_damage(camera: CameraReport) -> str:
    """List the diseases other than blast that `camera` saw, such as "Brown spot (3 photos)"."""
    return ", ".join(
        f"{get_disease_name(disease)} ({format_photo_count(count)})"
        for disease, count in camera.other_damage_counts.items()
    )


def format_alert_status(alert: Alert) -> str:
    """Return whether `alert` was answered, withdrawn, ended or acknowledged, or "" if it is still open."""
    if alert.kind == SIGHTING and alert.is_muted:
        return _("answered: not blast") if alert.is_withdrawn else _("answered: blast")
    if alert.is_withdrawn:
        return _("withdrawn after review")
    if alert.kind == OUTBREAK and _has_outbreak_ended(alert):
        # Translators: a label on an outbreak
        return _("ended")
    return _("acknowledged") if alert.acknowledged_at else ""


def _has_outbreak_ended(alert: Alert) -> bool:
    # An alert is also closed, without the delay, when a more severe one supersedes it. Its outbreak then continues.
    return alert.ended_at is not None and alert.ended_at - alert.last_seen_at > DEFAULT_POLICY.outbreak_end_delay


def format_alert_line(alert: Alert, station_info: StationInfo) -> str:
    """Return the full text of `alert`, followed by its status in parentheses if it has one."""
    text = format_full_text(alert, station_info)
    status = format_alert_status(alert)
    return f"{text} ({status})" if status else text


def get_finding_labels() -> dict[str, str]:
    """Return the label of each diagnosis that an inspection can record, by its stored value."""
    return {diagnosis: get_disease_name(diagnosis) for diagnosis in (*DAMAGE_LABELS, NO_DAMAGE)}


def get_action_labels() -> dict[str, str]:
    """Return the label of each action that an inspection can record, by its stored value."""
    return {
        "nothing": _("Nothing yet"),
        "asked": _("Asked for advice"),
        "treated": _("Treated the field"),
        "husbandry": _("Changed the water or fertiliser"),
        "other": _("Something else"),
    }


def format_inspection(inspection: Inspection) -> str:
    """Return what the user found and did at `inspection`."""
    action = get_action_labels().get(inspection.action, inspection.action)
    return _("Found: %(finding)s. Done: %(action)s.", finding=get_disease_name(inspection.diagnosis), action=action)
