"""Pins which routes each access rule lets through, by URL and method, so that no rename can open or close one.

In a route's text, `*` stands for a URL parameter.
"""

import re

import pytest

from edge.web import passwords, review
from edge.web.app import create_app
from edge.web.context import Site

PUBLIC_ROUTES = {"GET /static/*", "GET /login", "POST /login"}
# A fleet serves these and the public routes.
READ_ONLY_ROUTES = {
    "POST /logout",
    "GET /",
    "GET /alerts",
    "GET /alerts/*",
    "GET /guide",
    "GET /camera",
    "GET /photos/*",
    "GET /photos/*/small.jpg",
    "GET /photos/*/*.jpg",
    "GET /photos/*/crops/*.jpg",
    "GET /upload/sheet.css",
}
# A station serves these even if it has no password.
STATION_ROUTES = {
    "POST /alerts/*/ack",
    "POST /alerts/*/reopen",
    "POST /alerts/*/inspections",
    "POST /inspections/*/undo",
    "POST /inspections/*/restore",
    "GET /review",
    "GET /verdicts",
    "POST /tracks/*",
    "POST /photos/*/clear",
    "POST /photos/*/mark",
    "POST /reviews/*/undo",
    "GET /learn",
    "POST /learn",
    "POST /learn/undo",
    "GET /upload",
    "POST /upload",
    "GET /upload/surveys/*",
    "GET /upload/surveys/*/sheet",
    "GET /upload/surveys/*/files/*",
    "POST /upload/surveys/*/delete",
    "GET /setup/static/*",
    "POST /setup/finish",
    "GET /settings",
    "GET /settings/password",
    "POST /settings/password",
    "GET /aim",
    "GET /aim.json",
    "POST /aim/photo",
    "GET /settings/downloads",
    "GET /download/report",
    "GET /download/*",
    "GET /download/backup",
}
# A station serves these only once it has a password.
PASSWORD_ROUTES = {
    "GET /settings/*",
    "POST /settings/*",
    "POST /settings/clock",
    "GET /settings/alerts",
    "POST /settings/alerts",
    "POST /settings/alerts/remove",
    "GET /settings/test",
    "POST /settings/test",
    "GET /settings/camera",
    "POST /settings/camera",
    "GET /settings/model",
    "POST /settings/model",
}
ALL_ROUTES = PUBLIC_ROUTES | READ_ONLY_ROUTES | STATION_ROUTES | PASSWORD_ROUTES


@pytest.fixture(autouse=True)
def disable_adaptation(monkeypatch):
    monkeypatch.setattr(review, "start_adaptation", lambda station: False)


def request_all_routes(app):
    """Return the response to each route of `app`, keyed by its text. No request has a token."""
    headers = {"Origin": "http://localhost", "Accept": "application/json"}
    form = {"found": "blast", "action": "nothing"}  # An inspection's form is validated before access is checked.
    responses = {}
    for rule in app.url_map.iter_rules():
        pattern = re.sub(r"<.*?>", "*", rule.rule)
        path = re.sub(r"<any\((\w+).*?>", r"\1", rule.rule)  # the first of the allowed values
        path = re.sub(r"<.*?>", "0", path)
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            route = f"{method} {pattern}"
            assert route not in responses
            # An invalid period stops a download before it starts a subprocess.
            url = f"{path}?since=invalid"
            responses[route] = app.test_client().open(url, method=method, headers=headers, data=form, buffered=True)
    return responses


def find_refused_routes(responses, status_code, message):
    return {
        route
        for route, response in responses.items()
        if response.status_code == status_code and response.is_json and response.json["error"].startswith(message)
    }


def test_every_route_is_listed(app):
    assert request_all_routes(app).keys() == ALL_ROUTES


def test_only_the_public_routes_are_open_to_a_signed_out_client(app, station):
    passwords.set_password(station, "paddy-field")
    refused_routes = find_refused_routes(request_all_routes(app), 401, "Sign in first.")
    assert refused_routes == ALL_ROUTES - PUBLIC_ROUTES


def test_station_without_a_password_refuses_exactly_the_routes_that_edit_settings(app):
    responses = request_all_routes(app)
    refused_routes = find_refused_routes(responses, 403, "Changes need a password.")
    redirected_routes = {
        route for route, response in responses.items() if (response.location or "").startswith("/settings/password")
    }
    assert refused_routes == {route for route in PASSWORD_ROUTES if route.startswith("POST")}
    assert redirected_routes == {route for route in PASSWORD_ROUTES if route.startswith("GET")}


def test_fleet_serves_only_the_read_only_routes(station, database):
    responses = request_all_routes(create_app(Site(station, database, is_fleet=True)))
    refused_routes = find_refused_routes(responses, 403, "This page only shows the stations.")
    assert refused_routes == STATION_ROUTES | PASSWORD_ROUTES
