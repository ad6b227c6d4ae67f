import pytest

from tests.support.stations import override_config


@pytest.fixture
def fleet_name(postgres):
    """The name of a new, empty database on the PostgreSQL server."""
    return postgres.create_database()


@pytest.fixture
def fleet_url(postgres, fleet_name):
    return postgres.get_url(fleet_name)


@pytest.fixture
def station(station, fleet_url):
    """The usual station, configured to sync to `fleet_url`."""
    return override_config(station, sync={"url": fleet_url})
