"""The Settings overview, the forms that edit one value each, the clock and the model, and what all forms share."""

import functools
from datetime import UTC, datetime
from zoneinfo import available_timezones

from flask import Blueprint, current_app, flash, redirect, render_template, request
from flask.typing import ResponseReturnValue

from edge.adaptation.labels import is_model_out_of_date
from edge.adaptation.status import get_last_outcome, start_adaptation
from edge.config import service_requests, settings
from edge.config.schema import MAX_ADVICE_LENGTH, MAX_STATION_NAME_LENGTH
from edge.config.station import Station
from edge.i18n.translation import LANGUAGE_NAMES, _, use_locale
from edge.inference import registry
from edge.storage.cameras import list_cameras
from edge.system import clock
from edge.system.errors import UserError
from edge.web.context import get_site
from edge.web.onboarding import build_settings_url, redirect_after_save

# A form's name is the last part of its URL, and the name of its template.
_CONFIG_KEYS_BY_FORM = {
    "language": "language",
    "name": "station",
    "time": "timezone",
    "sensitivity": "alerts.sensitivity",
    "advice": "alerts.advice",
}
_MAX_LENGTHS_BY_FORM = {"name": MAX_STATION_NAME_LENGTH, "advice": MAX_ADVICE_LENGTH}
_TIMEZONE_PREFIXES = (
    "Africa/",
    "America/",
    "Asia/",
    "Atlantic/",
    "Australia/",
    "Europe/",
    "Indian/",
    "Pacific/",
    "UTC",
)
_MIN_PLAUSIBLE_TIME = datetime(2025, 1, 1, tzinfo=UTC)
_MAX_PLAUSIBLE_TIME = datetime(2100, 1, 1, tzinfo=UTC)

blueprint = Blueprint("general", __name__)


def make_invalid_input_error() -> UserError:
    """Return the generic, translated error for a form value that is rejected."""
    return UserError(_("That was not saved. Check what you entered."))


def get_settings_file_warning() -> str | None:
    """Return a translated warning if a settings file is invalid, and otherwise None."""
    if not current_app.config["SETTINGS_ERROR"]:
        return None
    return _(
        "A settings file has a mistake, so the station keeps its earlier settings. Ask whoever installed it to mend it."
    )


def save_setting(key: str, value: object) -> Station:
    """Store `value` under the dotted configuration `key`, and return the updated station. None resets the key.

    Raises:
        UserError: `value` or a settings file is invalid. A translated message replaces that of the configuration
            layer, which is in English and names configuration keys.
    """
    try:
        return settings.update_settings(get_site().station, {key: value})
    except UserError:
        warning = get_settings_file_warning()
        if warning:
            raise UserError(warning) from None
        raise make_invalid_input_error() from None


def get_station_time() -> datetime:
    """Return the current time in the station's time zone."""
    return clock.now().astimezone(get_site().station.config.tzinfo)


@blueprint.get("/settings", endpoint="overview")
def show_overview() -> ResponseReturnValue:
    """Render the list of all settings with their current values."""
    with get_site().database.read() as connection:
        cameras = sorted(list_cameras(connection), key=lambda camera: camera.is_retired)
    return render_template(
        "settings/overview.html", language_names=LANGUAGE_NAMES, cameras=cameras, warning=get_settings_file_warning()
    )


@blueprint.route(
    f"/settings/<any({', '.join(_CONFIG_KEYS_BY_FORM)}):form_name>", methods=["GET", "POST"], endpoint="value"
)
def handle_value_form(form_name: str) -> ResponseReturnValue:
    """Render the form `form_name`, or save its `value`. A `reset` field restores the file's value or the default."""
    if request.method != "POST":
        return _render_value_form(form_name)
    value = None if "reset" in request.form else request.form["value"]
    try:
        station = save_setting(_CONFIG_KEYS_BY_FORM[form_name], value)
    except UserError as error:
        flash(error.message, "error")
        return _render_value_form(form_name, value), 400
    with use_locale(station.config.language):  # The language may be what was changed.
        return redirect_after_save()


def _render_value_form(form_name: str, rejected_value: str | None = None) -> str:
    return render_template(
        f"settings/{form_name}.html",
        key=_CONFIG_KEYS_BY_FORM[form_name],
        rejected_value=rejected_value,
        language_names=LANGUAGE_NAMES,
        list_timezone_names=_list_timezone_names,
        max_length=_MAX_LENGTHS_BY_FORM.get(form_name),
    )


@functools.cache
def _list_timezone_names() -> list[str]:
    return sorted(name for name in available_timezones() if name.startswith(_TIMEZONE_PREFIXES))


@blueprint.post("/settings/clock", endpoint="set_clock")
def set_station_clock() -> ResponseReturnValue:
    """Set the station's clock to the form's `now`, which is the phone's time in Unix seconds."""
    station = get_site().station
    unix_seconds = request.form.get("now", 0.0, type=float)
    if not _MIN_PLAUSIBLE_TIME.timestamp() < unix_seconds < _MAX_PLAUSIBLE_TIME.timestamp():
        flash(_("This phone's own date looks wrong. Correct it first."), "error")
        return redirect(build_settings_url("/settings/time"), 303)
    phone_time = datetime.fromtimestamp(unix_seconds, UTC)
    if service_requests.can_set_clock(station) and service_requests.set_clock(station, phone_time):
        flash(_("The station's clock is set."), "done")
    else:
        flash(_("The station's clock could not be set."), "error")
    return redirect(build_settings_url("/settings/time"), 303)


@blueprint.get("/settings/model", endpoint="model")
def show_model() -> str:
    """Render the active model's origin, with buttons to roll it back or to upgrade to a newer shipped model."""
    station = get_site().station
    return render_template(
        "settings/model.html",
        active_file_name=registry.get_active_model_path(station).name,
        can_roll_back=bool(registry.list_installed_models(station)),
        has_newer_model=registry.is_shipped_model_newer(station),
        is_out_of_date=is_model_out_of_date(station),
        outcome=get_last_outcome(station),
    )


@blueprint.post("/settings/model", endpoint="change_model")
def change_model() -> ResponseReturnValue:
    """Upgrade the model if the form has `upgrade`, and otherwise roll it back. Do nothing during an adaptation.

    The form's `in_use` must name the active model file, so that a repeated request does not roll back twice.
    """
    station = get_site().station
    with settings.write_lock:
        outcome = get_last_outcome(station)
        is_adapting = outcome is not None and outcome.kind == "running"
        is_form_current = request.form["in_use"] == registry.get_active_model_path(station).name
        if is_form_current and not is_adapting:
            if "upgrade" in request.form:
                start_adaptation(station, upgrade=True)
            elif registry.list_installed_models(station):
                registry.roll_back_model(station)
                flash(_("The earlier model is in use again."), "done")
    return redirect("/settings/model", 303)
