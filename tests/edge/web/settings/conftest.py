import pytest

from edge.config import settings
from edge.web import passwords
from edge.web.app import create_app
from edge.web.context import Site


@pytest.fixture
def create_client(database):
    """Return a function that creates a same-origin client, which is signed in unless `password` is None."""

    def create_station_client(station, password="paddy-field"):
        app = create_app(Site(settings.reload_station(station), database))
        client = app.test_client()
        client.environ_base.update(HTTP_ORIGIN="http://localhost", HTTP_ACCEPT="text/html")
        if password:
            client.set_cookie(app.config["TOKEN_COOKIE"], passwords.set_password(station, password).issue_token())
        return client

    return create_station_client


@pytest.fixture
def client(create_client, station):
    return create_client(station)


@pytest.fixture
def load_saved_config(station):
    return lambda: settings.reload_station(station).config
