"""Alert destinations: listing, adding, removing and testing them, and building an Apprise URL from a service's form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote, urlencode

from flask import Blueprint, flash, redirect, render_template, request, session
from flask.typing import ResponseReturnValue

from edge.config import settings
from edge.config.destinations import Destination, list_destinations
from edge.config.schema import AlertsConfig
from edge.config.settings import SettingSource
from edge.config.station import Station
from edge.i18n.translation import _
from edge.notifications.destination_check import send_test_message
from edge.notifications.transports import is_valid_apprise_url
from edge.system.errors import UserError
from edge.web.context import get_site
from edge.web.onboarding import build_settings_url, redirect_after_save
from edge.web.passwords import generate_random_text
from edge.web.settings.general import get_settings_file_warning, make_invalid_input_error

type FormData = Mapping[str, str]

_MAX_DESTINATIONS = 20
_MAX_URL_LENGTH = 2000
_EMAIL_ADDRESS_PATTERN = r"[\w.+-]+@[\w-]+(\.[\w-]+)+"
# With one of these URL parameters, Apprise would read a file on the station and could send its content.
_FILE_PARAMETER_PATTERN = re.compile(r"[?&;]\W*(template|\w*file|pgp\w*)\W*=", re.IGNORECASE)

blueprint = Blueprint("destinations", __name__)


@dataclass(frozen=True)
class DestinationEntry:
    """A destination as Settings lists it. Only one whose `source` is "page" can be removed there."""

    destination: Destination
    title: str
    source: SettingSource


def list_destination_entries(station: Station) -> list[DestinationEntry]:
    """Return the destinations of `station`, each with its title and where it was configured."""
    file_destinations = list_destinations(settings.get_base_config(station).alerts)
    file_keys = {destination.key for destination in file_destinations}
    return [
        DestinationEntry(destination, title, "file" if destination.key in file_keys else "page")
        for destination, title in list_titled_destinations(station.config.alerts)
    ]


def list_titled_destinations(alerts_config: AlertsConfig) -> list[tuple[Destination, str]]:
    """Return each destination of `alerts_config` with a numbered title that has no secret, such as "1. Telegram"."""
    return [
        (destination, f"{number}. {_describe_service(destination)}")
        for number, destination in enumerate(list_destinations(alerts_config), start=1)
    ]


def _describe_service(destination: Destination) -> str:
    if not isinstance(destination.target, str):
        return _("A program on the station")
    scheme = destination.target.partition(":")[0].lower()
    if scheme in ("mailto", "mailtos"):
        recipients = parse_qs(destination.target.partition("?")[2]).get("to")
        return recipients[0] if recipients else _("Email")
    names_by_scheme = {"ntfy": "ntfy", "ntfys": "ntfy", "tgram": "Telegram", "schan": _("WeChat")}
    if scheme in names_by_scheme:
        return names_by_scheme[scheme]
    return _("Another service") + f" ({scheme[:16]})"


@blueprint.get("/settings/alerts", endpoint="list")
def show_destinations(open_service: str = "") -> str:
    """Render the destinations and a form for each service, with the form of `open_service` expanded."""
    # The suggested ntfy topic is kept in the session, because a phone may reload the page while the ntfy app is open.
    suggested_topic = session.setdefault("topic", f"rice-{generate_random_text(16)}")
    return render_template(
        "settings/alerts.html",
        entries=list_destination_entries(get_site().station),
        suggested_topic=suggested_topic,
        open_service=open_service,
    )


@blueprint.post("/settings/alerts", endpoint="add")
def add_destination() -> ResponseReturnValue:
    """Add the destination that the form describes, or show the form again with the error."""
    station = get_site().station
    service = request.form["service"]
    try:
        warning = get_settings_file_warning()
        if warning:
            raise UserError(warning)
        if service not in _URL_BUILDERS_BY_SERVICE:
            raise make_invalid_input_error()
        if len(settings.read_destination_urls(station)) >= _MAX_DESTINATIONS:
            raise UserError(_("The limit is %(count)s. Remove one first.", count=_MAX_DESTINATIONS))
        settings.update_destinations(station, add=build_apprise_url(service, request.form))
    except UserError as error:
        flash(error.message, "error")
        return show_destinations(service), 400
    session.pop("topic", None)
    return redirect_after_save("/settings/test")


@blueprint.post("/settings/alerts/remove", endpoint="remove")
def remove_destination() -> ResponseReturnValue:
    """Remove the destination whose key is the form's `key`, if it was added on the page."""
    station = get_site().station
    for destination in list_destinations(station.config.alerts):
        if destination.key == request.form["key"] and isinstance(destination.target, str):
            settings.update_destinations(station, remove=destination.target)
    return redirect(build_settings_url("/settings/alerts"), 303)


@blueprint.route("/settings/test", methods=["GET", "POST"], endpoint="test")
def handle_test_alert() -> ResponseReturnValue:
    """Send a test alert to every destination (POST), or render the result of the last test once (GET)."""
    station = get_site().station
    if request.method != "POST":
        failed_names = session.pop("failed", None)
        return render_template(
            "settings/test.html", entries=list_destination_entries(station), failed_names=failed_names
        )
    errors_by_name = send_test_message(station)
    session["failed"] = [name for name, error in errors_by_name.items() if error]
    return redirect(build_settings_url("/settings/test"), 303)


def build_apprise_url(service: str, form: FormData) -> str:
    """Return the Apprise URL for the values that the user entered in the `form` of `service`.

    Raises:
        UserError: The values give no valid URL. The message repeats none of them, since they may be secret.
    """
    url = _URL_BUILDERS_BY_SERVICE[service](form)
    if len(url) <= _MAX_URL_LENGTH and is_valid_apprise_url(url):
        return url
    if service == "link":
        raise UserError(_get_unsupported_link_message())
    raise make_invalid_input_error()


def _extract_match(pattern: str, text: str, error_message: str | None = None) -> str:
    """Return the first match of `pattern` in `text`. Users often paste a key together with the text around it.

    Raises:
        UserError: There is no match. The message is `error_message`, or else a generic one.
    """
    match = re.search(pattern, text.strip(), re.ASCII)
    if match:
        return match[0]
    if error_message:
        raise UserError(error_message)
    raise make_invalid_input_error()


def _extract_api_key(pattern: str, text: str) -> str:
    return _extract_match(pattern, text, _("That is not the whole key. Copy it again."))


def _build_ntfy_url(form: FormData) -> str:
    # The topic has a minimum length because anyone who guesses it can read the alerts.
    error_message = _("A topic needs 12 to 64 characters: letters from a to z, digits or dashes.")
    topic = _extract_match(r"^[\w-]{12,64}$", form["topic"], error_message)
    return f"ntfys://ntfy.sh/{topic}"


def _build_telegram_url(form: FormData) -> str:
    from apprise.plugins.telegram import NotifyTelegram

    token = _extract_api_key(r"\d{6,}:[\w-]{30,}", form["token"])
    # The chat id is resolved now and stored, because Telegram keeps a bot's incoming messages for only a day.
    chat_id = NotifyTelegram(token, []).detect_bot_owner()
    if not chat_id:
        raise UserError(
            _("Telegram has no message for this bot. Send it one, check the station's internet, and try again.")
        )
    return f"tgram://{token}/{chat_id}"


def _build_email_url(form: FormData) -> str:
    from apprise import Apprise

    recipient_text = form["to"] or form["from"]
    sender = _extract_match(_EMAIL_ADDRESS_PATTERN, form["from"])
    recipient = _extract_match(_EMAIL_ADDRESS_PATTERN, recipient_text)
    parameters = {"user": sender, "pass": form["password"].strip(), "from": sender, "to": recipient}
    if form["server"].strip():
        parameters["smtp"] = _extract_match(r"^[\w.-]+$", form["server"])
    domain = sender.partition("@")[2].lower()
    url = f"mailtos://{domain}?{urlencode(parameters, quote_via=quote)}"
    # For a provider that it does not know, Apprise would send the password to the domain's own host.
    if "smtp" not in parameters and getattr(Apprise.instantiate(url), "smtp_host", None) == domain:
        raise UserError(_("Enter the mail server of this address. Your mail provider's help pages name it."))
    return url


def _build_wechat_url(form: FormData) -> str:
    send_key = _extract_api_key(r"(?i)\bsc[\w-]{16,}", form["key"])
    return f"schan://{send_key}"


def _build_custom_url(form: FormData) -> str:
    url = _extract_match(r"^\S+://\S+$", form["url"], _get_unsupported_link_message())
    if _FILE_PARAMETER_PATTERN.search(unquote(url)):
        raise UserError(_("A link that names a file can be set only in the configuration file."))
    return url


def _get_unsupported_link_message() -> str:
    return _("The station cannot send to this link. Check that it is whole, and from one of the services named.")


# The keys are the values of the `service` form field.
_URL_BUILDERS_BY_SERVICE: dict[str, Callable[[FormData], str]] = {
    "ntfy": _build_ntfy_url,
    "telegram": _build_telegram_url,
    "email": _build_email_url,
    "wechat": _build_wechat_url,
    "link": _build_custom_url,
}
