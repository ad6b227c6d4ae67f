"""Which alerts a camera's history raises, and which of them are sent."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from edge.alerting.cameras import move_photos, set_crop_start
from edge.alerting.reviews import clear_photo, record_verdict, undo_review
from edge.config.schema import CameraConfig
from edge.storage.photos import get_photo, list_lesions
from edge.storage.schema import alerts, photos
from edge.system import clock
from tests.support.commands import get_json_report, run_edge
from tests.support.history import SyntheticLesion, make_lesions, make_recent_frames, store_frames
from tests.support.stations import override_config, read_rows

pytestmark = pytest.mark.usefixtures("recent_scanner_run")
DAY = timedelta(days=1)


def count_valid_alerts():
    """Return the numbers of sightings and outbreaks in the report that are not withdrawn."""
    report = get_json_report()
    return {
        "sightings": len([alert for alert in report["sightings"] if not alert["withdrawn"]]),
        "outbreaks": len([alert for alert in report["alerts"] if not alert["withdrawn"]]),
    }


def get_state():
    return get_json_report()["state"]


def test_a_recurring_lesion_sends_one_non_urgent_sighting(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 24, interval_hours=12))
    report = get_json_report()
    (sighting,) = report["sightings"]
    assert sighting["kind"] == "sighting"
    assert sighting["urgent"] is False
    assert "Is this blast?" in sighting["text"]
    assert sighting["photo_id"]
    assert report["alerts"] == []
    assert report["state"] == "suspected"
    assert report["distinct_lesions"] == 1
    assert deliver_alerts() == ["sighting"]
    assert deliver_alerts() == []


@pytest.mark.parametrize("photos_per_day", [5, 100])
def test_recurring_subthreshold_detections_raise_a_sighting_but_isolated_detections_do_not(
    database, station, photos_per_day
):
    interval_hours = 8 / photos_per_day
    recurring_contents = [make_lesions(1, margin=-0.1)] * (3 * min(photos_per_day, 40))
    isolated_contents = [0, make_lesions(1), 0, 0, 0, 0, make_lesions(1, first_identity=5), 0]
    store_frames(database, station, make_recent_frames(*recurring_contents, interval_hours=interval_hours), "recurring")
    store_frames(database, station, make_recent_frames(*isolated_contents, interval_hours=interval_hours), "isolated")
    assert [sighting["camera"] for sighting in get_json_report()["sightings"]] == ["recurring"]


def test_a_third_sighting_is_deferred_to_the_next_week(database, station):
    contents = [[SyntheticLesion(0)]] * 4 + [[SyntheticLesion(1)]] * 4 + [[SyntheticLesion(2)]] * 16
    store_frames(database, station, make_recent_frames(*contents, interval_hours=12))
    third_at, _, first_at = (datetime.fromisoformat(sighting["at"]) for sighting in get_json_report()["sightings"])
    assert third_at - first_at == 7 * DAY


def test_confirming_raises_an_outbreak_and_undoing_withdraws_it(database, station, deliver_alerts, list_track_ids):
    store_frames(database, station, make_recent_frames(make_lesions(1), make_lesions(1), 0))
    assert deliver_alerts() == ["sighting"]

    review_id = record_verdict(database, station, list_track_ids()[0], "blast")
    (alert,) = get_json_report()["alerts"]
    assert get_state() == "blast"
    assert alert["urgent"] is True
    assert alert["text"].startswith("Confirmed")
    assert deliver_alerts() == ["outbreak"]

    undo_review(database, station, review_id)
    assert get_state() == "suspected"
    assert deliver_alerts() == ["withdrawn"]
    assert deliver_alerts() == []

    record_verdict(database, station, list_track_ids()[0], "blast")
    assert len(get_json_report()["alerts"]) == 1
    assert deliver_alerts() == ["outbreak"]


def test_confirming_a_lesion_that_has_been_out_of_view_for_days_gives_blast(database, station, list_track_ids):
    store_frames(database, station, make_recent_frames(make_lesions(1), make_lesions(1), *[0] * 10, interval_hours=12))
    record_verdict(database, station, list_track_ids()[0], "blast")
    store_frames(database, station, make_recent_frames(0))
    assert get_state() == "blast"


def test_a_rejected_track_no_longer_counts(database, station, deliver_alerts, list_track_ids):
    store_frames(database, station, make_recent_frames(make_lesions(1), make_lesions(1), age=DAY))
    record_verdict(database, station, list_track_ids()[0], "none")
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 5))
    assert get_state() == "nothing_seen"
    assert get_json_report()["lesions"] == 0
    assert deliver_alerts() == []


@pytest.mark.parametrize(
    ("contents", "expected_cause"),
    [
        ([make_lesions(3)] * 3, "several"),
        ([0, 10], "burst"),
        ([0, 5, 5, 5], "count"),
        ([1, 2, 3, 4, 5, 6, 7], "count"),
    ],
)
def test_several_tracks_or_a_high_count_raise_an_outbreak(database, station, contents, expected_cause):
    store_frames(database, station, make_recent_frames(*contents, interval_hours=4))
    assert count_valid_alerts() == {"sightings": 0, "outbreaks": 1}
    assert get_state() == "blast"
    assert [alert.details["cause"] for alert in read_rows(database, alerts)] == [expected_cause]


@pytest.mark.parametrize(
    ("sensitivity", "sighting_count", "outbreak_count"), [("low", 0, 0), ("normal", 1, 0), ("high", 0, 1)]
)
def test_a_higher_sensitivity_alerts_on_less_evidence(database, station, sensitivity, sighting_count, outbreak_count):
    station = override_config(station, alerts={"sensitivity": sensitivity})
    store_frames(database, station, make_recent_frames(make_lesions(2), make_lesions(2)))
    assert count_valid_alerts() == {"sightings": sighting_count, "outbreaks": outbreak_count}


def test_an_acknowledged_outbreak_stays_blast_and_sends_nothing_until_it_doubles(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(*[make_lesions(10)] * 4, age=2.5 * DAY))
    run_edge("alerts", "ack", "--all")
    store_frames(database, station, make_recent_frames(*[make_lesions(14)] * 4, age=1.2 * DAY))
    assert get_state() == "blast"
    assert deliver_alerts() == []

    store_frames(database, station, make_recent_frames(*[make_lesions(56)] * 4))
    assert deliver_alerts() == ["outbreak"]
    assert "worse" in get_json_report()["alerts"][0]["text"]


def test_an_outbreak_stays_valid_while_any_lesion_remains(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(10, 9, 9, 10, interval_hours=6))
    assert deliver_alerts() == ["outbreak"]

    first, second, third, fourth = sorted(read_rows(database, photos), key=lambda photo: photo.taken_at)
    for photo in (first, fourth, second):
        clear_photo(database, station, photo.id)
    with database.read() as connection:
        *other_track_ids, last_track_id = [lesion.track_id for lesion in list_lesions(connection, third.id)]
    for track_id in other_track_ids:
        record_verdict(database, station, track_id, "none")
    assert count_valid_alerts() == {"sightings": 0, "outbreaks": 1}
    assert get_state() == "blast"
    assert deliver_alerts() == []

    record_verdict(database, station, last_track_id, "brown_spot")
    assert count_valid_alerts() == {"sightings": 0, "outbreaks": 0}
    assert deliver_alerts() == ["withdrawn"]


@pytest.mark.parametrize("empty_frame_count", [0, 1, 6])
def test_an_outlier_frame_does_not_suppress_the_next_outbreak(database, station, deliver_alerts, empty_frame_count):
    growing_contents = [make_lesions(count) for count in range(5, 16) for _ in range(2)]
    frames = make_recent_frames(0, 45, *[0] * empty_frame_count, *growing_contents, interval_hours=6)
    store_frames(database, station, frames[:2])
    run_edge("alerts", "ack", "--all")
    store_frames(database, station, frames[2:])
    assert deliver_alerts()[:1] == ["outbreak"]


@pytest.mark.parametrize("empty_frame_count", [0, 2])
def test_blast_far_below_an_outliers_count_is_a_separate_outbreak(database, station, deliver_alerts, empty_frame_count):
    frames = make_recent_frames(0, 45, *[0] * empty_frame_count, *[make_lesions(5)] * 4, interval_hours=6)
    store_frames(database, station, frames[:2])
    run_edge("alerts", "ack", "--all")
    store_frames(database, station, frames[2:])
    real_outbreak, outlier = get_json_report()["alerts"]
    assert deliver_alerts() == ["outbreak"]
    assert outlier["level"] == 45
    assert real_outbreak["level"] == 5
    assert "worse" not in real_outbreak["text"]


def test_small_close_ups_raise_an_outbreak_for_a_scout_but_not_for_a_fixed_camera(database, station):
    contents = [[SyntheticLesion(identity, length=130)] for identity in range(4)]
    frames = make_recent_frames(*contents, interval_hours=0.1)
    station = replace(station, config=replace(station.config, cameras={"scout": CameraConfig(is_occasional=True)}))
    for camera in ("scout", "pole"):
        store_frames(database, station, frames, camera)
    assert [alert["camera"] for alert in get_json_report()["alerts"]] == ["scout"]


def test_an_escalated_outbreak_ends_once_and_under_its_first_date(database, station, deliver_alerts):
    contents = [make_lesions(5)] * 4 + [make_lesions(14)] * 4
    store_frames(database, station, make_recent_frames(*contents, interval_hours=12, age=4 * DAY))
    assert deliver_alerts() == ["outbreak", "outbreak"]
    assert "(ended)" not in run_edge("alerts", "list").stdout

    store_frames(database, station, make_recent_frames(0))
    stored_alerts = read_rows(database, alerts)
    (follow_up,) = (alert for alert in stored_alerts if alert.kind == "ended")
    first_outbreak_at = min(alert.occurred_at for alert in stored_alerts if alert.kind == "outbreak")
    assert follow_up.details["since"] == first_outbreak_at.isoformat()
    assert run_edge("alerts", "list").stdout.count("(ended)") == 1


def test_a_second_series_of_close_ups_raises_a_second_outbreak(database, station):
    for first_identity, age in [(0, 60 * DAY), (10, timedelta(0))]:
        contents = [[lesion] for lesion in make_lesions(14, first_identity, length=600)]
        store_frames(database, station, make_recent_frames(*contents, interval_hours=0.1, age=age))
    assert [alert["urgent"] for alert in get_json_report()["alerts"]] == [True, False]


def test_a_large_lesion_that_moves_in_the_wind_is_one_track_and_no_outbreak(database, station):
    offsets = [(-300, -200), (300, -200), (300, 200), (-300, 200)] * 3
    contents = [[SyntheticLesion(1, length=220, offset=offset)] for offset in offsets]
    store_frames(database, station, make_recent_frames(*contents))
    assert get_json_report()["distinct_lesions"] == 1
    assert count_valid_alerts() == {"sightings": 1, "outbreaks": 0}


@pytest.mark.slow
def test_a_long_outbreak_that_arrives_newest_first_is_sent_once(database, station, deliver_alerts):
    frames = make_recent_frames(*[0] * 4, *[make_lesions(9)] * 60, interval_hours=12)
    store_frames(database, station, frames, "in order")
    deliver_alerts()
    delivered_kinds = []
    for frame in reversed(frames):
        store_frames(database, station, [frame], "reversed")
        delivered_kinds += deliver_alerts()
    first, second = get_json_report()["alerts"]
    for key in ("at", "until", "level", "urgent"):
        assert first[key] == second[key]
    assert delivered_kinds == ["outbreak"]


def test_the_end_of_an_outbreak_needs_a_photo_and_is_sent_once(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(9, 9, age=5 * DAY))
    assert deliver_alerts() == ["outbreak"]
    assert get_state() == "blast"

    store_frames(database, station, make_recent_frames(0, 0, 0))
    assert deliver_alerts() == ["ended"]
    assert deliver_alerts() == []
    assert get_state() == "nothing_seen"


def test_urgency_is_evaluated_at_the_time_of_sending(database, station, deliver_alerts, advance_clock):
    store_frames(database, station, make_recent_frames(9, 9))
    assert "today" in get_json_report()["alerts"][0]["text"]

    advance_clock(2.5 * DAY)
    (alert,) = get_json_report()["alerts"]
    assert not alert["urgent"]
    assert alert["text"].startswith("Not urgent")
    assert deliver_alerts() == ["outbreak"]

    store_frames(database, station, make_recent_frames(9))
    assert get_json_report()["alerts"][0]["urgent"] is True
    assert deliver_alerts() == ["outbreak"]
    assert deliver_alerts() == []


@pytest.mark.parametrize(
    ("disease", "expected_state", "expected_text"),
    [("brown_spot", "nothing_seen", "Brown spot"), ("unsure", "suspected", "may be blast")],
)
def test_spreading_non_blast_damage_raises_a_non_urgent_alert(
    database, station, disease, expected_state, expected_text
):
    spreading_contents = [make_lesions(count, disease=disease) for count in [0] * 6 + [4] * 4 + [6] * 4]
    steady_contents = [make_lesions(5, disease="brown_spot")] * 14
    store_frames(database, station, make_recent_frames(*spreading_contents, interval_hours=12), "east")
    store_frames(database, station, make_recent_frames(*steady_contents, interval_hours=12), "steady")
    (alert,) = get_json_report()["notices"]
    assert alert["kind"] == "damage"
    assert alert["urgent"] is False
    assert expected_text in alert["text"]
    assert get_json_report("--camera", "east")["state"] == expected_state
    assert count_valid_alerts() == {"sightings": 0, "outbreaks": 0}


def test_a_new_crop_cycle_inherits_no_outbreak_or_verdict(database, station, deliver_alerts, list_track_ids):
    store_frames(database, station, make_recent_frames(*[make_lesions(5)] * 3, age=DAY))
    record_verdict(database, station, list_track_ids()[0], "none")
    deliver_alerts()
    with database.write() as connection:
        set_crop_start(connection, "east", clock.now() - DAY / 2)
    assert get_state() == "not_watching"

    store_frames(database, station, make_recent_frames(make_lesions(1), make_lesions(1)))
    assert deliver_alerts() == ["sighting"]


def test_a_renamed_directory_keeps_its_verdicts_and_its_alert(database, station, deliver_alerts, list_track_ids):
    store_frames(database, station, make_recent_frames(*[make_lesions(5)] * 3, age=DAY / 2))
    record_verdict(database, station, list_track_ids()[0], "none")
    deliver_alerts()
    for row in read_rows(database, photos):
        with database.write() as connection:
            move_photos(connection, station, [get_photo(connection, row.id)], "pond")
    store_frames(database, station, make_recent_frames(make_lesions(5)), "pond")
    (camera_report,) = get_json_report()["cameras"]
    assert camera_report["camera"] == "pond"
    assert camera_report["lesions"] == 16
    assert camera_report["alerts"] == 1
    assert deliver_alerts() == []
    assert get_state() == "blast"


def test_an_acknowledged_outbreak_that_is_restored_after_withdrawal_is_sent_again(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(10))
    deliver_alerts()
    run_edge("alerts", "ack", "--all")
    review_id = clear_photo(database, station, read_rows(database, photos)[0].id)
    assert deliver_alerts() == ["withdrawn"]
    undo_review(database, station, review_id)
    assert deliver_alerts() == ["outbreak"]


def test_a_sighting_from_a_backlog_is_not_sent_after_its_outbreak(database, station, deliver_alerts):
    store_frames(database, station, make_recent_frames(9, 9))
    assert deliver_alerts() == ["outbreak"]
    store_frames(database, station, make_recent_frames(make_lesions(1), make_lesions(1), age=6 * DAY))
    assert count_valid_alerts() == {"sightings": 1, "outbreaks": 1}
    assert deliver_alerts() == []


def test_an_outbreak_is_described_as_confirmed_while_one_of_its_lesions_is(database, station, list_track_ids):
    store_frames(database, station, make_recent_frames(make_lesions(9), make_lesions(9)))
    review_id = record_verdict(database, station, list_track_ids()[0], "blast")
    assert [alert["text"].split()[0] for alert in get_json_report()["alerts"]] == ["Confirmed"]
    undo_review(database, station, review_id)
    assert [alert["text"].split()[0] for alert in get_json_report()["alerts"]] == ["Possible"]
