"""The blueprint that contains all Settings routes, and their access rule: changing a setting requires a password."""

import logging

from flask import Blueprint, Flask, abort, current_app, g, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import ServiceUnavailable

from edge.config.service_requests import can_set_clock
from edge.config.settings import get_setting_source
from edge.i18n.translation import _
from edge.inference.registry import get_model_origin
from edge.system.clock import get_timezone_name
from edge.web import onboarding
from edge.web.context import get_site, require_local_site
from edge.web.settings import cameras, destinations, downloads, general, password

# A station without a password allows only these endpoints. The password form has its own check, and the others
# change no setting.
_PASSWORDLESS_ENDPOINTS = frozenset(
    {
        "settings.static",
        "settings.general.overview",
        "settings.password.form",
        "settings.onboarding.finish",
        "settings.cameras.aim",
        "settings.cameras.aim_status",
        "settings.cameras.capture",
        "settings.downloads.form",
        "settings.downloads.report",
        "settings.downloads.table",
        "settings.downloads.backup",
    }
)

log = logging.getLogger(__name__)


def register_settings(app: Flask) -> None:
    """Add the Settings routes, and the template functions that read settings, to `app`."""
    blueprint = Blueprint("settings", __name__, static_folder="static", static_url_path="/setup/static")
    blueprint.before_request(_require_password)
    blueprint.register_error_handler(OSError, _handle_write_error)
    for module in (onboarding, general, password, destinations, cameras, downloads):
        blueprint.register_blueprint(module.blueprint)
    app.register_blueprint(blueprint)
    app.jinja_env.globals.update(
        build_settings_url=onboarding.build_settings_url,
        can_set_clock=lambda: can_set_clock(get_site().station),
        get_config=lambda: get_site().station.config,
        get_model_origin=lambda: get_model_origin(get_site().station),
        get_onboarding_step=onboarding.get_onboarding_step,
        get_setting_source=lambda key: get_setting_source(get_site().station, key),
        get_station_time=general.get_station_time,
        get_timezone_name=lambda: get_timezone_name(get_site().station.config.tzinfo),
        list_destination_entries=lambda: destinations.list_destination_entries(get_site().station),
    )


def _require_password() -> ResponseReturnValue | None:
    """Refuse all Settings in a fleet. If the station has no password, refuse a POST and redirect a GET to set one."""
    require_local_site()
    if g.password or request.endpoint in _PASSWORDLESS_ENDPOINTS:
        return None
    if request.method == "POST":
        abort(403, _("Changes need a password."))
    return redirect(url_for("settings.password.form", next=request.full_path, walk=request.args.get("walk")))


def _handle_write_error(error: OSError) -> ResponseReturnValue:
    log.error("%s", error)
    message = _("The station's memory card is full or cannot be written to.")
    return current_app.handle_http_exception(ServiceUnavailable(message))
