"""The application factory, the middleware that reloads settings for each request, and the error handlers."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from sqlalchemy.exc import DBAPIError
from werkzeug.exceptions import HTTPException
from werkzeug.routing import BaseConverter
from werkzeug.wrappers import Request

from edge.config.settings import reload_station
from edge.config.station import Station
from edge.i18n.translation import LANGUAGE_NAMES, Language, _, use_locale
from edge.storage.database import describe_error
from edge.system.errors import UserError
from edge.web import alerts, auth, home, onboarding, photos, review, upload
from edge.web.context import MAX_UPLOAD_BYTES, Site, is_json_request
from edge.web.settings.routes import register_settings
from edge.web.templating import configure_templates

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIEnvironment

log = logging.getLogger(__name__)


class _IdConverter(BaseConverter):
    """Matches `<id:name>` in a URL rule: the id of a photo, an alert or an inspection."""

    regex = "[0-9a-z]{1,64}"


def create_app(site: Site, host: str = "127.0.0.1") -> Flask:
    """Create the application that serves `site` and will listen on the address `host`.

    Raises:
        UserError: Other devices can reach `host` and the station has no password, or the password file is invalid.
    """
    app = Flask(__name__)
    app.config.update(SITE=site, SETTINGS_ERROR=None, MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES)
    app.url_map.converters["id"] = _IdConverter
    configure_templates(app, site.is_fleet)
    _install_settings_middleware(app)
    # Request hooks run in the order of registration, and access control must be first.
    auth.install_access_control(app, site.station, host)
    app.before_request(onboarding.redirect_first_visit)
    register_settings(app)
    for module in (home, alerts, photos, review, upload):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_error_handler(UserError, _handle_user_error)
    app.register_error_handler(DBAPIError, _handle_database_error)
    return app


def _install_settings_middleware(app: Flask) -> None:
    """Make each request reload the settings and run in the station's language."""
    inner_app = app.wsgi_app

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        station = _reload_settings(app)
        language = _select_language(station, Request(environ, populate_request=False))
        with use_locale(language):
            return inner_app(environ, start_response)

    app.wsgi_app = handle_request  # type: ignore[method-assign]


def _reload_settings(app: Flask) -> Station:
    """Update the site of `app` from the settings files, and return its station.

    While a file is invalid, the last valid settings stay in use and `SETTINGS_ERROR` holds the error message.
    """
    site = app.config["SITE"]
    try:
        station = reload_station(site.station)
    except UserError as error:
        if error.message != app.config["SETTINGS_ERROR"]:
            log.warning("%s", error.message)
        app.config["SETTINGS_ERROR"] = error.message
        return site.station
    if station is not site.station:
        app.config["SITE"] = replace(site, station=station)
    app.config["SETTINGS_ERROR"] = None
    return station


def _select_language(station: Station, request: Request) -> Language:
    """Return the station's language or, while a new station is unconfigured, the browser's preferred one."""
    config = station.config
    is_configured = config.base_config is not None or "language" in config.file_keys
    if is_configured or not onboarding.is_onboarding_pending(station):
        return config.language
    for tag in request.accept_languages.values():
        code = tag.partition("-")[0].lower().replace("tl", "fil")  # Tagalog uses the Filipino catalogue.
        if code in LANGUAGE_NAMES:
            return cast(Language, code)
    return config.language


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    return _render_error(_describe_http_error(error), error.code or 500)


def _describe_http_error(error: HTTPException) -> str:
    """Return a translated message for `error`, never Werkzeug's default English description."""
    has_custom_description = "description" in vars(error)  # The default is a class attribute.
    if has_custom_description:
        return str(error.description)
    if error.code == 413:
        return _("That is too large. A photo may have %(size)s MB.", size=MAX_UPLOAD_BYTES // 10**6)
    if error.code in (404, 405):
        return _("There is nothing here. The link may be old or mistyped.")
    return _("Something went wrong. Go back and try again.")


def _handle_user_error(error: UserError) -> ResponseReturnValue:
    return _render_error(error.message, 400)


def _handle_database_error(error: DBAPIError) -> ResponseReturnValue:
    log.error("The database query failed: %s", describe_error(error))
    return _render_error(_("The stored results cannot be reached just now. Try again in a minute."), 503)


def _render_error(message: str, status_code: int) -> ResponseReturnValue:
    if is_json_request():
        return {"error": message}, status_code
    return render_template("error.html", message=message), status_code
