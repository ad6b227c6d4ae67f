"""The text of alerts and notices, in full and shortened to one SMS.

An alert stores only its kind and details. Its text is formatted each time that it is shown or sent, so that it is in
the reader's language and reflects whether the alert is still urgent.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from edge.domain.alert_policy import OutbreakCause
from edge.domain.detection import UNSURE, get_disease_name
from edge.domain.records import DAMAGE, ENDED, OUTBREAK, SIGHTING, WITHDRAWN, Alert, AlertDetails
from edge.domain.states import StationInfo
from edge.i18n.translation import _, format_date, format_datetime, format_number, ngettext
from edge.system import clock
from edge.system.text import truncate_text

MESSAGE_TITLE = "Blastwatch"

# An SMS holds 160 characters of the basic GSM alphabet, or 70 UTF-16 code units of any other text.
_MAX_GSM_SMS_LENGTH = 160
_MAX_UNICODE_SMS_LENGTH = 70
_NON_GSM_ASCII_CHARACTERS = frozenset("[]{}\\^~|`")
_SMS_HEADER_LENGTH = len(f"{MESSAGE_TITLE}\r\n")
# The lengths, in characters, to which names are truncated in turn until a message fits.
_NAME_LENGTHS = (64, 24, 16, 10)
_FALLBACK_NAME_LENGTHS = (12, 6)
_MIN_MESSAGE_LENGTH = 3
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.।]) |(?<=。)")  # after a Latin, Devanagari or Chinese full stop

# Takes a location, such as "north/east" for a station and a camera, and returns a message about it.
type MessageTemplate = Callable[[str], str]


def format_full_text(alert: Alert, station_info: StationInfo) -> str:
    """Return the complete message for `alert` in the current language."""
    if alert.legacy_text:
        return alert.legacy_text
    names = _get_location_names(alert, station_info)
    location = "/".join(name for name in names if name)
    full_template = _build_templates(alert, station_info)[0]
    return full_template(location)


def format_short_text(alert: Alert, station_info: StationInfo) -> str:
    """Return the message for `alert` in the current language, shortened to fit one SMS."""
    if alert.legacy_text:
        return alert.legacy_text
    return fit_to_sms(_get_location_names(alert, station_info), _build_templates(alert, station_info))


def format_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` to the minute, omitting the year if it is the current one."""
    current_year = clock.now().astimezone(timestamp.tzinfo).year
    return format_datetime(timestamp, with_year=timestamp.year != current_year)


def get_coverage_disclaimer() -> str:
    """Return the statement of what Blastwatch cannot detect, in the current language."""
    return _("Blastwatch sees leaf blast only, in a small part of the field. Neck and panicle blast are not covered.")


def format_notice(kind: str, details: AlertDetails) -> str:
    """Return the text of a notice about the station itself, or `kind` if that kind is unknown.

    The first sentence of each text must make sense alone, because an SMS may have space for no more.
    """
    match kind:
        case "silent":
            return _("No new photo for a day. Check the camera, its power and its cable.")
        case "unusable":
            return _("No usable photo for a day. Check the lens, the focus and the light.")
        case "failures":
            return _("Photos keep failing to open. Check the camera and its card.")
        case "disk":
            return _(
                "The card is nearly full. Only %(free)s MB are free: move old photos off it.", free=details["free_mb"]
            )
        case "database" if details["restored"]:
            return _("Stored results were lost or damaged. The last backup is in use.")
        case "database":
            return _("Stored results were lost or damaged. There was no backup, so the station starts afresh.")
        case "cannot_store":
            return _("Not watching: results cannot be stored. Check the station's card.")
        case "model":
            return _("The installed model cannot be used. The standard one is in use.")
        case "settings":
            return _("The changed settings cannot be read. The earlier ones stay in use.")
        case "alive":
            return ngettext(
                "Still working: %(photos)s photos scanned in %(count)s day.",
                "Still working: %(photos)s photos scanned in %(count)s days.",
                int(details["days"]),
                photos=format_number(int(details["photos"])),
            )
        case "test":
            return _("This is a test. Alerts will reach you here.")
    return kind


def is_single_sms(text: str) -> bool:
    """Return whether `text` fits in one SMS after `MESSAGE_TITLE` and a line break."""
    is_gsm_text = text.isascii() and _NON_GSM_ASCII_CHARACTERS.isdisjoint(text)
    max_length = _MAX_GSM_SMS_LENGTH if is_gsm_text else _MAX_UNICODE_SMS_LENGTH
    code_unit_count = len(text.encode("utf-16-le")) // 2
    return _SMS_HEADER_LENGTH + code_unit_count <= max_length


def fit_to_sms(names: Sequence[str], templates: Sequence[MessageTemplate]) -> str:
    """Return the most complete message that fits in one SMS.

    Args:
        names: The parts of the location: a station's name and, optionally, a camera's. Empty names are omitted.
        templates: Variants of one message, from the longest to the shortest.
    """
    return next(text for text in _iter_shortened_messages(names, templates) if is_single_sms(text))


def _iter_shortened_messages(names: Sequence[str], templates: Sequence[MessageTemplate]) -> Iterator[str]:
    """Yield ever shorter messages: each template with truncated names, then with one name, then truncated itself."""
    for template in templates:
        for name_length in _NAME_LENGTHS:
            location = "/".join(truncate_text(name, name_length) for name in names if name)
            yield template(location)

    shortest_template = templates[-1]
    single_name = names[-1] or names[0]
    for name_length in _FALLBACK_NAME_LENGTHS:
        text = shortest_template(truncate_text(single_name, name_length))
        yield text

    for text_length in range(len(text), _MIN_MESSAGE_LENGTH - 1, -1):
        yield truncate_text(text, text_length)


def _get_location_names(alert: Alert, station_info: StationInfo) -> list[str]:
    return [station_info.name, station_info.get_camera_name(alert.camera)]


def _build_templates(alert: Alert, station_info: StationInfo) -> list[MessageTemplate]:
    """Return the full and the short template for `alert`, in that order."""
    occurred_at = alert.occurred_at.astimezone(station_info.timezone)
    if alert.kind == OUTBREAK and alert.is_urgent(clock.now()):
        return _build_urgent_outbreak_templates(alert, occurred_at)
    if alert.kind == OUTBREAK:
        return _build_past_outbreak_templates(alert, occurred_at)
    if alert.kind == SIGHTING:
        return _build_sighting_templates(occurred_at)
    if alert.kind == DAMAGE:
        return _build_damage_templates(str(alert.details["disease"]), occurred_at)
    if alert.kind in (ENDED, WITHDRAWN):
        outbreak_started_at = datetime.fromisoformat(str(alert.details["since"]))
        return _build_follow_up_templates(alert.kind, outbreak_started_at.astimezone(station_info.timezone))
    return _build_notice_templates(alert, occurred_at)


def _format_peak_lesion_count(outbreak: Alert) -> str:
    lesion_count = int(outbreak.details["lesions"])
    if lesion_count <= 1:
        return ngettext("%(count)s lesion", "%(count)s lesions", 1)
    return ngettext("up to %(count)s lesion in a photo", "up to %(count)s lesions in a photo", lesion_count)


def _build_urgent_outbreak_templates(outbreak: Alert, occurred_at: datetime) -> list[MessageTemplate]:
    cause = outbreak.details["cause"]
    is_confirmed = cause == OutbreakCause.CONFIRMED or outbreak.details.get("confirmed")
    lesion_text = _format_peak_lesion_count(outbreak)

    def format_full_message(location: str) -> str:
        placeholders = {"place": location, "when": format_timestamp(occurred_at), "lesions": lesion_text}
        if is_confirmed:
            return _(
                "Confirmed leaf blast at %(place)s since %(when)s: %(lesions)s. Please inspect the plants today.",
                **placeholders,
            )
        if cause == OutbreakCause.ESCALATION:
            return _(
                "Possible leaf blast at %(place)s is worse since %(when)s: %(lesions)s. Please inspect today.",
                **placeholders,
            )
        return _(
            "Possible leaf blast at %(place)s since %(when)s: %(lesions)s. Please inspect the plants today.",
            **placeholders,
        )

    return [format_full_message, lambda location: _("%(place)s: leaf blast? Inspect today", place=location)]


def _build_past_outbreak_templates(outbreak: Alert, occurred_at: datetime) -> list[MessageTemplate]:
    return [
        lambda location: _(
            "Not urgent: possible leaf blast at %(place)s in photos of %(day)s: %(lesions)s. Please inspect.",
            place=location,
            day=format_date(occurred_at, with_year=True),
            lesions=_format_peak_lesion_count(outbreak),
        ),
        lambda location: _("%(place)s: leaf blast on %(day)s? Inspect", place=location, day=format_date(occurred_at)),
    ]


def _build_sighting_templates(occurred_at: datetime) -> list[MessageTemplate]:
    return [
        lambda location: _(
            "Is this blast? A new lesion keeps showing at %(place)s, seen %(when)s. Not urgent: see its picture.",
            place=location,
            when=format_timestamp(occurred_at),
        ),
        lambda location: _("%(place)s: new lesion. Is this blast?", place=location),
    ]


def _build_damage_templates(disease: str, occurred_at: datetime) -> list[MessageTemplate]:
    def format_full_message(location: str) -> str:
        placeholders = {
            "place": location,
            "day": format_date(occurred_at, with_year=True),
            "disease": get_disease_name(disease),
        }
        if disease == UNSURE:
            return _(
                "Not urgent: damage that may be blast is spreading at %(place)s, seen %(day)s. Please inspect.",
                **placeholders,
            )
        return _(
            "Not urgent: damage is spreading at %(place)s, seen %(day)s. It does not look like blast: %(disease)s.",
            **placeholders,
        )

    return [format_full_message, lambda location: _("%(place)s: damage is spreading. Not urgent", place=location)]


def _build_follow_up_templates(kind: str, outbreak_started_at: datetime) -> list[MessageTemplate]:
    if kind == ENDED:
        return [
            lambda location: _(
                "The outbreak of %(day)s at %(place)s has ended in the camera's view. Keep an eye on the field.",
                place=location,
                day=format_date(outbreak_started_at),
            ),
            lambda location: _("%(place)s: blast is no longer seen", place=location),
        ]
    return [
        lambda location: _(
            "The blast alert of %(day)s at %(place)s is withdrawn after review.",
            place=location,
            day=format_date(outbreak_started_at),
        ),
        lambda location: _("%(place)s: blast alert withdrawn", place=location),
    ]


def _build_notice_templates(notice: Alert, occurred_at: datetime) -> list[MessageTemplate]:
    text = format_notice(notice.kind, notice.details)
    first_sentence = _SENTENCE_BOUNDARY.split(text)[0]
    return [
        lambda location: f"{location}, {format_timestamp(occurred_at)}: {text}",
        lambda location: f"{location}: {first_sentence}",
    ]
