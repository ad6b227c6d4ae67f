"""Onboarding: the guided set-up that a new station shows on the first visit.

Its steps are ordinary Settings pages, opened with `?walk=1`. A marker file records whether it is still pending.
"""

from dataclasses import dataclass
from pathlib import Path

from flask import Blueprint, flash, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.wrappers import Response

from edge.config.destinations import list_destinations
from edge.config.settings import get_setting_source
from edge.config.station import Station
from edge.i18n.translation import _
from edge.storage.database import Database
from edge.storage.summaries import get_last_scanned_photo
from edge.system.files import write_atomically
from edge.web.context import get_site

_STEP_PATHS = ("/settings/language", "/settings/name", "/settings/time", "/settings/alerts", "/settings/test", "/aim")
_PENDING_MARKER = b"pending"
_COMPLETED_MARKER = b"done"

blueprint = Blueprint("onboarding", __name__)


@dataclass(frozen=True)
class OnboardingStep:
    """The position of a page in the onboarding sequence."""

    number: int  # from 1; 0 for a page that precedes the sequence, such as choosing a password
    previous_url: str | None
    next_url: str | None
    step_count: int = len(_STEP_PATHS)


def get_marker_path(station: Station) -> Path:
    """Return the path of the file that holds the onboarding state of `station`."""
    return station.data_directory / "first-visit"


def schedule_onboarding(station: Station) -> None:
    """Make the next visit to the page of `station` start onboarding, unless it was completed before."""
    marker_path = get_marker_path(station)
    if not marker_path.exists():
        write_atomically(marker_path, _PENDING_MARKER)


def schedule_onboarding_if_new(station: Station, database: Database) -> None:
    """Schedule onboarding if `station` has no photo in `database`, no alert destination and no configured name.

    This covers a station that the installer did not create.
    """
    with database.read() as connection:
        has_photos = get_last_scanned_photo(connection) is not None
    if has_photos or list_destinations(station.config.alerts):
        return
    if get_setting_source(station, "station") == "default":
        schedule_onboarding(station)


def is_onboarding_pending(station: Station) -> bool:
    """Return whether onboarding is scheduled for `station` and not yet completed."""
    marker_path = get_marker_path(station)
    return marker_path.is_file() and marker_path.read_bytes() == _PENDING_MARKER


def complete_onboarding(station: Station) -> None:
    """Record that the user of `station` has finished or dismissed onboarding."""
    write_atomically(get_marker_path(station), _COMPLETED_MARKER)


def redirect_first_visit() -> ResponseReturnValue | None:
    """Redirect a browser from the home page to the first step while onboarding is pending. This is a request hook."""
    site = get_site()
    is_home_page = request.path == "/" and "text/html" in request.headers.get("Accept", "")
    if is_home_page and not site.is_fleet and is_onboarding_pending(site.station):
        return redirect(f"{_STEP_PATHS[0]}?walk=1")
    return None


def get_onboarding_step() -> OnboardingStep | None:
    """Return the step that the current request belongs to, or None if it is not part of onboarding."""
    if "walk" not in request.args:
        return None
    for index, path in enumerate(_STEP_PATHS):
        if request.path.startswith(path):
            is_last = index == len(_STEP_PATHS) - 1
            previous_url = build_settings_url(_STEP_PATHS[index - 1]) if index > 0 else None
            next_url = None if is_last else build_settings_url(_STEP_PATHS[index + 1])
            return OnboardingStep(index + 1, previous_url, next_url)
    return OnboardingStep(0, None, None)


def build_settings_url(path: str) -> str:
    """Return `path`, with the onboarding query parameter if the current request has it."""
    return f"{path}?walk=1" if "walk" in request.args else path


def redirect_after_save(default_url: str = "/settings") -> Response:
    """Redirect to the next onboarding step or, if there is none, to `default_url` with a confirmation."""
    step = get_onboarding_step()
    if step and step.next_url:
        return redirect(step.next_url, 303)
    flash(_("Saved."), "done")
    return redirect(default_url, 303)


@blueprint.post("/setup/finish", endpoint="finish")
def handle_finish() -> ResponseReturnValue:
    """End onboarding and redirect to the home page."""
    complete_onboarding(get_site().station)
    return redirect("/", 303)
