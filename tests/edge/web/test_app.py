import re

import pytest
from flask import render_template_string
from jinja2 import UndefinedError

from edge.config import settings
from edge.web.app import create_app
from edge.web.context import Site, get_site
from edge.web.onboarding import schedule_onboarding
from tests.support.history import make_recent_frames, store_frames


@pytest.fixture
def render_text(tmp_path, write_config, database):
    """Return a function that renders a template string within a request, for a station with a configuration file."""
    app = create_app(Site(settings.load_station(tmp_path / "data", write_config()), database))
    app.testing = True

    @app.get("/render/<template>")
    def render_from_url(template):
        return render_template_string(template, site=get_site())

    return lambda template, headers=None: app.test_client().get(f"/render/{template}", headers=headers).text


def test_request_uses_the_most_recently_saved_language(render_text, station):
    assert render_text("{{ format_number(1234.5, 1) }}") == "1,234.5"
    settings.update_settings(station, {"language": "vi"})
    assert render_text("{{ get_language() }} {{ format_number(1234.5, 1) }}") == "vi 1.234,5"


def test_new_station_uses_the_browser_language_until_one_is_set(render_text, station):
    headers = {"Accept-Language": "th, tl-PH;q=0.9, en;q=0.8"}
    assert render_text("{{ get_language() }}", headers) == "en"
    schedule_onboarding(station)
    assert render_text("{{ get_language() }}", headers) == "fil"
    settings.update_settings(station, {"language": "en"})
    assert render_text("{{ get_language() }}", headers) == "en"


def test_invalid_config_file_leaves_the_last_valid_settings_in_use(render_text, write_config):
    write_config("nonsense")
    assert render_text("{{ site.station.config.station_name }}") == "north"


def test_translated_text_and_its_values_are_escaped(render_text):
    assert render_text("{{ _('<%25(a)s> %25(b)s', a='<i>', b='<br>' | safe) }}") == "&lt;&lt;i&gt;&gt; <br>"
    assert render_text("{{ ngettext('one', '%25(count)s %25(a)s', 1000, a='<i>') }}") == "1,000 &lt;i&gt;"


def test_unknown_attribute_in_a_template_is_an_error(render_text):
    with pytest.raises(UndefinedError):
        render_text("{{ site.misspelt }}")


def test_invalid_url_gets_a_readable_error_page(client, database, station):
    store_frames(database, station, make_recent_frames(0))
    for url in (
        "/nowhere",
        "/alerts/0",
        "/photos/0",
        "/photos/0/thumb.jpg",
        "/tracks/1",
        "/camera",
        "/camera?name=%00",
        "/camera?name=east&day=0001-01-01",
        "/camera?name=east&day=9999-12-31",
    ):
        response = client.get(url)
        assert 400 <= response.status_code < 500, url
        assert re.search("There is nothing here|Go back and try again", response.text), url


@pytest.mark.parametrize("url_prefix", ["/review?card=", "/review?skip=", "/verdicts?before=", "/alerts?skip="])
def test_invalid_number_in_the_query_still_gives_a_page(client, url_prefix):
    for value in ("-1", "x", "9" * 30):
        assert client.get(url_prefix + value).status_code == 200, value
