from dataclasses import replace

from edge.web import onboarding
from tests.support.history import make_recent_frames, store_frames
from tests.support.stations import override_config


def test_onboarding_is_not_scheduled_for_a_station_in_use(station, database):
    def is_treated_as_new(candidate):
        onboarding.schedule_onboarding_if_new(candidate, database)
        is_pending = onboarding.is_onboarding_pending(candidate)
        onboarding.get_marker_path(candidate).unlink(missing_ok=True)
        return is_pending

    assert is_treated_as_new(station)
    assert not is_treated_as_new(override_config(station, alerts={"command": ["siren"]}))
    named_config = replace(station.config, file_keys=frozenset(["station"]))
    assert not is_treated_as_new(replace(station, config=named_config))
    store_frames(database, station, make_recent_frames(0))
    assert not is_treated_as_new(station)


def test_home_page_redirects_to_onboarding_only_while_it_is_pending(client, station):
    client.environ_base.update(HTTP_ORIGIN="http://localhost", HTTP_ACCEPT="text/html")
    assert client.get("/").status_code == 200
    onboarding.schedule_onboarding(station)
    assert (station.data_directory / "first-visit").read_text() == "pending"
    assert client.get("/").location == "/settings/language?walk=1"
    client.post("/setup/finish")
    onboarding.schedule_onboarding(station)
    assert client.get("/").status_code == 200
