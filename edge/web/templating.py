"""The Jinja environment: its options, and the functions and constants that every template may use."""

from collections.abc import Callable
from datetime import date
from functools import partial

from flask import Flask, request
from jinja2 import StrictUndefined

from edge.domain.detection import BLAST, DISEASES, get_disease_name
from edge.domain.messages import format_full_text, get_coverage_disclaimer
from edge.domain.records import Camera
from edge.i18n.translation import install_translations
from edge.imaging.reasons import translate_reason
from edge.imaging.rendering import get_box_in_crop
from edge.reports import phrases
from edge.reports.survey import format_percent
from edge.web.context import build_camera_url, format_camera_name, format_local_time, get_site
from edge.web.review import build_undo_url, find_session_undo_url

_TAB_PATHS_BY_BLUEPRINT = {"review": "/review", "upload": "/upload", "settings": "/settings"}


def configure_templates(app: Flask, is_fleet: bool) -> None:
    """Set up the Jinja environment of `app`. This must precede any other access to `app.jinja_env`."""
    # With StrictUndefined, a misspelt variable or attribute raises an error instead of rendering as empty text.
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    install_translations(app.jinja_env)
    app.jinja_env.globals.update(
        OTHER_DISEASES=tuple(disease for disease in DISEASES if disease != BLAST),
        is_fleet=is_fleet,
        phrases=phrases,
        build_camera_url=build_camera_url,
        build_undo_url=build_undo_url,
        find_session_undo_url=find_session_undo_url,
        format_camera_name=format_camera_name,
        format_full_text=format_full_text,
        format_local_time=format_local_time,
        format_percent=format_percent,
        get_active_tab_path=_get_active_tab_path,
        get_box_in_crop=get_box_in_crop,
        get_coverage_disclaimer=get_coverage_disclaimer,
        get_disease_name=get_disease_name,
        make_day_url_builder=_make_day_url_builder,
        translate_reason=translate_reason,
    )


def _get_active_tab_path() -> str:
    """Return the path of the navigation tab that the current page belongs to."""
    top_level_blueprint = (request.blueprint or "").partition(".")[0]
    if top_level_blueprint == "alerts" and get_site().is_fleet:
        return "/alerts"
    return _TAB_PATHS_BY_BLUEPRINT.get(top_level_blueprint, "/")


def _make_day_url_builder(camera: Camera) -> Callable[[date], str]:
    """Return the function that a chart of `camera` calls to link each day to that day's photos."""
    return partial(build_camera_url, camera)
