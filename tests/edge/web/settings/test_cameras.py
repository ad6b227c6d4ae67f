import json
from datetime import timedelta

import pytest

from edge.alerting.camera_state import get_camera_states
from edge.config.service_requests import get_request_path
from edge.domain.states import State
from edge.storage.heartbeat import acquire_daemon_lock
from edge.storage.stations import load_local_station
from edge.system import clock
from tests.support.history import make_lesions, make_recent_frames, store_frames

CAMERA_ID = "<b>No. 1/é&"


@pytest.fixture
def submit_form(client, database, station):
    """Return a function that submits a form of a camera that has an outbreak, and returns the resulting page."""
    frames = make_recent_frames(*[make_lesions(6)] * 3, age=timedelta(minutes=5))
    store_frames(database, station, frames, CAMERA_ID)

    def post_form(**form):
        return client.post("/settings/camera", query_string={"name": CAMERA_ID}, data=form, follow_redirects=True).text

    return post_form


@pytest.fixture
def load_camera_state(database, station):
    def load_state():
        with database.read() as connection:
            return get_camera_states(connection, load_local_station(connection, station))[0]

    return load_state


def test_camera_is_renamed_retired_and_restored(submit_form, load_camera_state, client):
    for page in (client.get("/settings").text, client.get("/aim").text, submit_form(part="label", label="")):
        assert "<b>No." not in page
    assert "Saved" in submit_form(part="label", label="River")
    assert load_camera_state().camera.display_name == "River"
    assert "is retired" in submit_form(part="retire")
    assert load_camera_state().state == State.NOT_WATCHING
    submit_form(part="restore")
    assert load_camera_state().state == State.BLAST
    assert client.get("/settings/camera?name=other").status_code == 404


def test_new_crop_ends_the_outbreak_and_can_be_reset(submit_form, load_camera_state, station):
    today = clock.now().astimezone(station.config.tzinfo).date()
    for invalid_day in ("", "0001-01-01", today + timedelta(days=1)):
        assert "not saved" in submit_form(part="crop", day=invalid_day)
        assert load_camera_state().state == State.BLAST
    assert "This crop began" in submit_form(part="crop", day=today)
    assert load_camera_state().outbreak is None
    submit_form(part="crop", reset="")
    assert load_camera_state().state == State.BLAST


@pytest.mark.parametrize(
    "zones",
    [
        "",
        "7",
        "[[0, 0, 1]]",
        "[[0, 0, NaN, 1]]",
        "[[0.5, 0, 0.2, 1]]",
        "[[0, 0, 1, 0.5], [0, 0.5, 1, 1]]",
        json.dumps([[0, 0, 0.1, 0.1]] * 21),
    ],
)
def test_malformed_or_excessive_ignore_zones_are_rejected(submit_form, load_saved_config, zones):
    submit_form(part="zones", zones="[[0, 0.9, 1, 1]]")
    assert "Saved" not in submit_form(part="zones", zones=zones)
    assert load_saved_config().get_camera(CAMERA_ID).ignore_zones == [[0, 0.9, 1, 1]]


def test_occasional_flag_is_set_and_cleared(submit_form, load_saved_config):
    submit_form(part="occasional", on="on")
    assert load_saved_config().get_camera(CAMERA_ID).is_occasional
    submit_form(part="occasional")
    assert not load_saved_config().get_camera(CAMERA_ID).is_occasional


def test_aim_is_good_only_for_a_recent_usable_photo_while_the_daemon_runs(client, database, station):
    store_frames(database, station, make_recent_frames(0, age=timedelta(hours=3)), "old")  # but scanned just now
    store_frames(database, station, make_recent_frames(0), "new")
    store_frames(database, station, make_recent_frames(0), "dark", status="unusable")

    def fetch_statuses():
        return {name: client.get(f"/aim.json?camera={name}").json for name in ("new", "old", "dark", "none")}

    with acquire_daemon_lock(station):
        statuses = fetch_statuses()
    is_good_by_camera = {name: status["good"] for name, status in statuses.items()}
    assert is_good_by_camera == {"new": True, "old": False, "dark": False, "none": False}
    assert "old photo" in statuses["old"]["verdict"]
    assert statuses["old"]["age"] == "Taken 3 hours ago."
    assert "too dark" in statuses["dark"]["verdict"]
    assert not any(status["good"] for status in fetch_statuses().values())


def test_only_the_pi_camera_can_capture_on_request(client, database, station):
    store_frames(database, station, make_recent_frames(0))
    assert "Take photo" not in client.get("/aim").text
    assert client.post("/aim/photo").status_code == 404
    get_request_path(station, "photo").parent.mkdir(parents=True)
    assert "Take photo" in client.get("/aim").text
    assert "Take photo" not in client.get("/aim?camera=east").text
