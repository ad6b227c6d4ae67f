import re
from datetime import timedelta
from typing import NamedTuple

import pytest

from edge.alerting.cameras import set_camera_retired
from edge.alerting.reviews import record_verdict
from edge.config import settings
from edge.config.destinations import list_destinations
from edge.domain.detection import BLAST
from edge.storage import deliveries, heartbeat
from edge.storage.schema import alerts, tracks
from edge.system import clock
from tests.support.history import SyntheticLesion, make_lesions, make_recent_frames, store_frames
from tests.support.stations import read_rows


class Banner(NamedTuple):
    state: str
    text: str


def parse_banner(page):
    state, content = re.search(r'class="banner (\w+)">(.*?)</div>', page, re.DOTALL).groups()
    return Banner(state, " ".join(re.sub("<.*?>", " ", content).split()))


def extract_action_items(page):
    """Return the HTML of the action items' section, which must exist."""
    return page[page.index('id="action-items"') : page.index('id="problems"')]


def test_nothing_seen_is_never_described_as_healthy(client, database, station):
    store_frames(database, station, make_recent_frames(0, 0))
    page = client.get("/").text
    assert parse_banner(page) == Banner("nothing_seen", "Nothing seen in recent photos.")
    assert not re.search("healthy|is well|daemon", page)


def test_stale_photos_and_a_stopped_scanner_are_each_explained_once(client, database, station):
    store_frames(database, station, make_recent_frames(0, 0, age=timedelta(days=5)), "<b>east")
    page = client.get("/").text
    assert parse_banner(page).state == "not_watching"
    assert "No photo since" in parse_banner(page).text
    assert "<b>east" not in page
    with database.write() as connection:
        heartbeat.clear_runs(connection)
    page = client.get("/").text
    assert "scanner is not running" in parse_banner(page).text
    assert "notice warning" not in page


def test_acknowledgement_keeps_the_state_and_can_be_undone(client, post_action, database, station):
    store_frames(database, station, make_recent_frames(9, 9))
    acknowledge_url = f"/alerts/{read_rows(database, alerts)[0].id}/ack"
    undo_url = post_action(acknowledge_url)
    page = client.get("/").text
    assert parse_banner(page) == Banner("blast", "Go and inspect: east")
    assert undo_url in page
    assert acknowledge_url not in page
    post_action(undo_url)
    assert read_rows(database, alerts)[0].acknowledged_at is None


def test_current_outbreak_precedes_a_sighting_and_an_old_one_follows_the_cameras(client, database, station):
    store_frames(database, station, make_recent_frames(9, 9), "east")
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 5), "west")
    store_frames(database, station, make_recent_frames(9, 9, age=timedelta(days=40)), "old")
    page = client.get("/").text
    action_items = extract_action_items(page)
    assert action_items.index("north/east") < action_items.index("Is this blast?")
    assert "north/old" not in action_items
    assert "north/old" in page.partition('id="other-alerts"')[2]


@pytest.mark.parametrize(("verdict", "expected_state"), [(BLAST, "blast"), ("none", "nothing_seen")])
def test_sighting_stays_listed_briefly_after_its_verdict(
    client, database, station, monkeypatch, verdict, expected_state
):
    store_frames(database, station, make_recent_frames(*[make_lesions(1)] * 5))
    (track,) = read_rows(database, tracks)
    assert parse_banner(client.get("/").text).state == "suspected"
    record_verdict(database, station, track.id, verdict)
    page = client.get("/").text
    assert parse_banner(page).state == expected_state
    assert extract_action_items(page).count(f'action="/tracks/{track.id}"') == 1
    future_time = clock.now() + timedelta(minutes=20)
    monkeypatch.setattr(clock, "now", lambda: future_time)
    assert "Is this blast?" not in extract_action_items(client.get("/").text)


def test_recurring_lesion_is_listed_even_beyond_the_weekly_sighting_limit(client, database, station):
    for index in range(3):
        frames = make_recent_frames(*[[SyntheticLesion(index)]] * 5, age=timedelta(days=2 - index))
        store_frames(database, station, frames)
        alerted_track_ids = {row.track_id for row in read_rows(database, alerts)}
        for track in read_rows(database, tracks):
            if track.id in alerted_track_ids:
                record_verdict(database, station, track.id, "none")
    (third_track,) = [track for track in read_rows(database, tracks) if track.id not in alerted_track_ids]
    page = client.get("/").text
    assert parse_banner(page).state == "suspected"
    assert f'action="/tracks/{third_track.id}"' in extract_action_items(page)


def test_long_non_latin_camera_name_is_not_truncated(client, database, station):
    camera_id = "ধানক্ষেতের পূর্ব দিকের পুকুরপাড়ের ক্যামেরা"
    store_frames(database, station, make_recent_frames(9, 9), camera_id)
    assert f"north/{camera_id} since" in extract_action_items(client.get("/").text)


def test_retired_camera_has_no_action_item(client, database, station):
    store_frames(database, station, make_recent_frames(9, 9), "east")
    store_frames(database, station, make_recent_frames(0), "west")
    with database.write() as connection:
        set_camera_retired(connection, "east")
    page = client.get("/").text
    assert parse_banner(page).state == "nothing_seen"
    assert "north/east" not in extract_action_items(page)
    assert "is retired" in page


def test_failed_delivery_shows_the_destination_title_without_the_english_error(client, database, station):
    settings.update_destinations(station, add="json://127.0.0.1/hook")
    (destination,) = list_destinations(settings.reload_station(station).config.alerts)
    with database.write() as connection:
        deliveries.register_destinations(connection, [destination.key])
    store_frames(database, station, make_recent_frames(9, 9))
    assert "could not be sent" not in client.get("/").text
    alert_ids = [row.id for row in read_rows(database, alerts)]
    with database.write() as connection:
        deliveries.record_failure(connection, alert_ids, destination.key, "unreachable")
    page = client.get("/").text
    assert "1. Another service (json)" in page
    assert "1 alert could not be sent" in page
    assert "unreachable" not in page
    assert "URL 1" not in page


def test_other_damage_is_excluded_from_the_blast_count(client, database, station):
    lesions = make_lesions(9) + make_lesions(2, first_identity=9, disease="brown_spot")
    store_frames(database, station, make_recent_frames(lesions, lesions))
    action_items = extract_action_items(client.get("/").text)
    assert "up to 9 lesions" in action_items
    assert action_items.count("picture crop") == 3
    assert ">+6<" in action_items
    photo_page = client.get(re.search(r"/photos/\w+", action_items)[0]).text
    result = re.search('id="result">(.*?)</p>', photo_page, re.DOTALL)[1]
    assert " ".join(re.sub("<.*?>", "", result).split()) == "9 lesions · Other damage Brown spot"
