"""Formatting pending alerts as one message, with a text that fits an SMS, a longer text, and an image.

Several alerts are summarized in a digest, which counts them all and describes the most important.
"""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

from PIL import Image
from sqlalchemy import Connection

from edge.config.station import Station
from edge.domain.messages import MessageTemplate, fit_to_sms, format_full_text, format_notice, format_short_text
from edge.domain.public_json import serialize_alert
from edge.domain.records import DAMAGE, ENDED, OUTBREAK, SIGHTING, WITHDRAWN, Alert
from edge.domain.states import StationInfo
from edge.i18n.translation import _, format_date, ngettext
from edge.imaging.rendering import render_contact_sheet
from edge.notifications.transports import Message
from edge.storage.evidence import read_crop
from edge.storage.history import get_evidence_lesions
from edge.storage.photos import get_photo
from edge.storage.stations import load_local_station
from edge.system import clock
from edge.system.text import truncate_text

_PRIORITY_BY_KIND = {OUTBREAK: 3, SIGHTING: 2, DAMAGE: 1, "alive": -1}
_DEFAULT_PRIORITY = 0
_MAX_CROPS_PER_IMAGE = 6
_MAX_ABBREVIATED_NAME_LENGTH = 16  # characters


def compose_message(
    connection: Connection, station: Station, pending_alerts: Sequence[Alert], with_image: bool
) -> Message:
    """Format `pending_alerts`, which must not be empty, as one message in the current language.

    Alerts are ordered by urgency, then by kind, then newest first. If `with_image` is true, the message includes the
    evidence crops of the first alert.
    """
    station_info = load_local_station(connection, station)
    now = clock.now()
    alerts = sorted(
        pending_alerts,
        key=lambda alert: (
            alert.is_urgent(now),
            _PRIORITY_BY_KIND.get(alert.kind, _DEFAULT_PRIORITY),
            alert.occurred_at,
        ),
        reverse=True,
    )
    top_alert = alerts[0]

    lines = [format_full_text(alert, station_info) for alert in alerts]
    if len(alerts) == 1:
        short_text = format_short_text(top_alert, station_info)
    else:
        digest_alerts = [_fill_legacy_lesion_count(connection, alert) for alert in alerts]
        templates = build_digest_templates(digest_alerts, station_info)
        short_text = fit_to_sms([station_info.name], templates)
        full_digest = templates[0](station_info.name)
        lines.insert(0, full_digest)
    advice = station.config.alerts.advice
    if advice and top_alert.kind in (OUTBREAK, SIGHTING):
        lines.insert(1, advice)  # ahead of the lines that a service may have no space for

    image_jpeg = _render_evidence_image(connection, station, top_alert) if with_image else None
    alerts_json = [serialize_alert(alert, station_info) for alert in alerts]
    return Message(short_text, alerts_json, image_jpeg, lines)


def _fill_legacy_lesion_count(connection: Connection, alert: Alert) -> Alert:
    """Return `alert` with its peak lesion count. Release 0.2.0 stored only a mean, so the count is the peak photo's."""
    if alert.kind != OUTBREAK or "lesions" in alert.details:
        return alert
    photo = get_photo(connection, alert.photo_id or "")
    lesion_count = photo.lesion_count if photo else round(alert.level or 0)
    return replace(alert, details={"lesions": lesion_count})


def _render_evidence_image(connection: Connection, station: Station, alert: Alert) -> bytes | None:
    """Return a JPEG contact sheet of the evidence crops of `alert`, or None if they are missing or unreadable."""
    if not alert.photo_id:
        return None
    lesions = get_evidence_lesions(connection, alert.photo_id, alert.track_id)
    crops = []
    try:
        for lesion in lesions[:_MAX_CROPS_PER_IMAGE]:
            jpeg = read_crop(connection, station, lesion.photo_id, lesion.number)
            if jpeg:
                crops.append(Image.open(BytesIO(jpeg)).convert("RGB"))
    except OSError:  # a corrupt crop must not block the alert
        return None
    return render_contact_sheet(crops) if crops else None


def build_digest_templates(alerts: Sequence[Alert], station_info: StationInfo) -> list[MessageTemplate]:
    """Return the variants of a digest of `alerts`, from the longest to the shortest.

    `alerts` must be ordered with the highest priority first.
    """
    count_text = ngettext("%(count)s alert", "%(count)s alerts", len(alerts))
    dated_heading = _format_dated_heading(alerts, count_text, station_info)
    outbreaks = [alert for alert in alerts if alert.kind == OUTBREAK]
    if outbreaks:
        summaries = _summarize_outbreaks(outbreaks, station_info)
    else:
        summaries = [_summarize_non_outbreak(alerts[0], station_info)]

    templates = []
    for summary in summaries:
        templates.append(_build_prefixed_template(f"{dated_heading} {summary}"))
        templates.append(_build_prefixed_template(f"{count_text}. {summary}"))
    if any(outbreak.ended_at is None for outbreak in outbreaks):
        templates.append(
            lambda location: _("%(place)s: %(alerts)s. Leaf blast? Inspect", place=location, alerts=count_text)
        )
    else:
        templates.append(_build_prefixed_template(dated_heading))
    return templates


def _build_prefixed_template(text: str) -> MessageTemplate:
    return lambda location: f"{location}: {text}"


def _format_dated_heading(alerts: Sequence[Alert], count_text: str, station_info: StationInfo) -> str:
    """Return `count_text` followed by the date, or the range of dates, of `alerts`."""
    timestamps = [alert.occurred_at for alert in alerts]
    first_date = format_date(min(timestamps).astimezone(station_info.timezone))
    last_date = format_date(max(timestamps).astimezone(station_info.timezone))
    if first_date == last_date:
        return f"{count_text}, {first_date}."
    return _("%(alerts)s, %(first)s to %(last)s.", alerts=count_text, first=first_date, last=last_date)


def _summarize_outbreaks(outbreaks: Sequence[Alert], station_info: StationInfo) -> list[str]:
    """Return two summaries of `outbreaks`: one that names every affected camera, and one that names only the first.

    If any outbreak is ongoing, cameras whose outbreaks have all ended are omitted.
    """
    ongoing_outbreaks = [outbreak for outbreak in outbreaks if outbreak.ended_at is None]
    camera_ids = list(dict.fromkeys(outbreak.camera for outbreak in ongoing_outbreaks or outbreaks))
    camera_names = [station_info.get_camera_name(camera_id) for camera_id in camera_ids]
    abbreviated_list = truncate_text(camera_names[0], _MAX_ABBREVIATED_NAME_LENGTH)
    if len(camera_names) > 1:
        abbreviated_list += f" +{len(camera_names) - 1}"
    camera_lists = [", ".join(camera_names), abbreviated_list]

    if not ongoing_outbreaks:
        return [
            _("Possible leaf blast at %(cameras)s is no longer seen. Not urgent.", cameras=camera_list)
            for camera_list in camera_lists
        ]
    peak_count = max(int(outbreak.details["lesions"]) for outbreak in outbreaks if outbreak.camera in camera_ids)
    return [
        _(
            "Possible leaf blast at %(cameras)s, up to %(most)s lesions in a photo. Please inspect.",
            cameras=camera_list,
            most=peak_count,
        )
        for camera_list in camera_lists
    ]


def _summarize_non_outbreak(alert: Alert, station_info: StationInfo) -> str:
    """Return the summary of a digest without outbreaks, whose highest-priority alert is `alert`."""
    if alert.kind in (SIGHTING, DAMAGE, ENDED, WITHDRAWN) or alert.legacy_text:
        return _("None is urgent. See the station's page.")
    notice_text = format_notice(alert.kind, alert.details)
    camera_name = station_info.get_camera_name(alert.camera)
    return f"{camera_name}: {notice_text}" if camera_name else notice_text
