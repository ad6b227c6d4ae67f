from datetime import UTC

from hypothesis import given
from hypothesis import strategies as st

from edge.domain.messages import MESSAGE_TITLE, fit_to_sms, is_single_sms
from edge.domain.records import Alert
from edge.domain.states import StationInfo
from edge.notifications.formatting import build_digest_templates, compose_message
from edge.storage.deliveries import list_pending_alerts
from edge.system import clock
from tests.support.history import make_recent_frames, store_frames
from tests.support.stations import override_config

NAMES = st.text(st.characters(exclude_categories=["C"]), min_size=1, max_size=64)


def compose_pending_message(database, station):
    with database.read() as connection:
        return compose_message(connection, station, list_pending_alerts(connection, "phone"), with_image=False)


@given(NAMES, st.lists(NAMES, min_size=2, max_size=9), st.integers(1, 5000), st.sampled_from(["outbreak", "silent"]))
def test_a_digest_fits_one_sms_and_requests_an_inspection_only_for_outbreaks(
    station_name, camera_ids, lesion_count, kind
):
    now = clock.now()
    alerts = [Alert(camera_id, kind, camera_id, now, now, {"lesions": lesion_count}) for camera_id in camera_ids]
    templates = build_digest_templates(alerts, StationInfo(station_name, UTC, is_scanning=True))
    text = fit_to_sms([station_name], templates)
    sms_text = f"{MESSAGE_TITLE}\r\n{text}"
    assert len(sms_text) <= (160 if sms_text.isascii() else 70)
    assert f"{len(alerts)} alerts" in text
    assert ("inspect" in text.lower()) == (kind == "outbreak")


def test_a_digest_gives_the_peak_lesion_count_rather_than_a_mean(database, station):
    store_frames(database, station, make_recent_frames(4, 3, 4, 4, 3, 4, 9, 4, 3), "east")
    store_frames(database, station, make_recent_frames(8, 0, 0), "west")
    assert "up to 9 lesions" in compose_pending_message(database, station).short_text


def test_a_digest_requests_no_inspection_of_an_outbreak_that_has_ended(database, station):
    for camera in ("east", "west"):
        store_frames(database, station, make_recent_frames(9, 9, 0, 0, 0, interval_hours=48), camera)
    text = compose_pending_message(database, station).short_text
    assert "no longer seen" in text
    assert "inspect" not in text

    store_frames(database, station, make_recent_frames(8), "south")
    assert "blast at south, up to 8 lesions" in compose_pending_message(database, station).short_text


def test_only_the_long_text_has_complete_names_and_the_advice(database, station):
    station = override_config(station, alerts={"advice": "Ring the cooperative."})
    camera = "ruộng phía đông cạnh con kênh lớn"
    store_frames(database, station, make_recent_frames(9), camera)
    message = compose_pending_message(database, station)
    assert camera in message.lines[0]
    assert message.lines[1] == "Ring the cooperative."
    assert is_single_sms(message.short_text)
    assert "cooperative" not in message.short_text
