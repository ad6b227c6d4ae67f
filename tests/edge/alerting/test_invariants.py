"""Properties that hold for any history, any sequence of reviews, and any order in which the photos arrive."""

import random
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edge.alerting.reviews import clear_photo, record_verdict, undo_review
from edge.config.schema import Config
from edge.config.station import Station
from edge.domain.filters import ReportQuery
from edge.domain.states import State
from edge.reports.builder import build_report
from edge.storage.alerts import acknowledge_alerts
from edge.storage.database import create_sqlite_database
from edge.storage.deliveries import list_pending_alerts, record_delivery
from edge.storage.heartbeat import record_run
from edge.storage.schema import lesions, metadata, photos, tracks
from edge.storage.stations import load_stations
from edge.system import clock
from tests.support.history import make_lesions, store_frames
from tests.support.stations import read_rows

pytestmark = pytest.mark.slow
NOW = clock.now()

# A history is a list of segments, newest first. Each segment is a run of photos that show the same lesions.
SEGMENTS = st.tuples(
    st.integers(1, 6),  # the number of photos
    st.sampled_from([2, 12]),  # the hours between them
    st.sampled_from([0, 0, 1, 2, 3, 5, 9, 20]),  # the number of lesions
    st.sampled_from([0, 0, 100]),  # the additional hours without photos before the segment
)
HISTORIES = st.lists(SEGMENTS, min_size=1, max_size=4)
# An action is a name, and a number that selects the track, photo or review to which it applies.
ACTION_NAMES = st.sampled_from(["blast", "none", "none", "clear", "ack", "undo"])
ACTIONS = st.lists(st.tuples(ACTION_NAMES, st.integers(0, 999)), max_size=8)
SEEDS = st.integers(0, 10**6)
PROPERTY_SETTINGS = settings(max_examples=40)


class OutbreakPeriod(NamedTuple):
    started_at: datetime
    last_seen_at: datetime
    ended_at: datetime | None


def build_frames(history):
    """Return the frames of `history`, oldest first."""
    frames = []
    taken_at = NOW
    for segment_index, (photo_count, interval_hours, lesion_count, gap_hours) in enumerate(history):
        for _ in range(photo_count):
            frames.append((taken_at, make_lesions(lesion_count, first_identity=100 * segment_index)))
            taken_at -= timedelta(hours=interval_hours)
        taken_at -= timedelta(hours=gap_hours)
    return frames[::-1]


def shuffle_items(items, seed):
    return random.Random(seed).sample(items, len(items))


@contextmanager
def create_station():
    """Yield an empty database and its station. Hypothesis would share a fixture between its examples."""
    with tempfile.TemporaryDirectory() as directory:
        database_path = Path(directory, "test.db")
        database_path.touch()
        with closing(create_sqlite_database(database_path)) as database:
            with database.write() as connection:
                metadata.create_all(connection)
                record_run(connection)
            yield database, Station(Config(station_name="north", timezone_name="UTC"), Path(directory))


def load_report(database, station):
    with database.read() as connection:
        return build_report(connection, load_stations(connection, station), ReportQuery("all"))


def build_report_for_frames(frames):
    """Return the report of a new station at which `frames` arrived in the given order."""
    with create_station() as (database, station):
        store_frames(database, station, frames)
        return load_report(database, station)


def get_outbreak_periods(report):
    valid_outbreaks = [alert for alert in report.outbreaks if alert.is_valid]
    return [OutbreakPeriod(alert.occurred_at, alert.last_seen_at, alert.ended_at) for alert in valid_outbreaks]


def get_sighting_times(report):
    return sorted(alert.occurred_at for alert in report.sightings)


def deliver_pending_alerts(database):
    """Mark the pending alerts as delivered, and return them."""
    with database.write() as connection:
        pending_alerts = list_pending_alerts(connection, "phone")
        record_delivery(connection, {alert.id: True for alert in pending_alerts}, "phone")
    return pending_alerts


def apply_action(database, station, action, selector, review_ids):
    """Perform one of ACTIONS if it has a target, and append the id of any new review to `review_ids`."""
    track_ids = sorted(track.id for track in read_rows(database, tracks))
    photo_ids = sorted(photo.id for photo in read_rows(database, photos))
    if action == "ack":
        with database.write() as connection:
            acknowledge_alerts(connection)
    elif action == "clear":
        review_ids.append(clear_photo(database, station, photo_ids[selector % len(photo_ids)]))
    elif action == "undo":
        if review_ids:
            undo_review(database, station, review_ids[selector % len(review_ids)])
    elif track_ids:
        review_ids.append(record_verdict(database, station, track_ids[selector % len(track_ids)], action))


@PROPERTY_SETTINGS
@given(HISTORIES, SEEDS)
# In these histories, three recurring tracks lie near a lesion whose own track has been seen only once.
@example([(2, 2, 5, 0), (2, 2, 5, 0), (2, 2, 20, 0)], 0)
@example([(2, 2, 20, 0)] * 4, 0)
def test_the_order_of_arrival_changes_nothing(history, seed):
    frames = build_frames(history)
    expected = build_report_for_frames(frames)
    assert expected.totals.distinct_lesion_count == sum(lesion_count for _, _, lesion_count, _ in history)
    for reordered_frames in (frames[::-1], shuffle_items(frames, seed)):
        report = build_report_for_frames(reordered_frames)
        assert report.state == expected.state
        assert report.totals == expected.totals
        assert get_outbreak_periods(report) == get_outbreak_periods(expected)
        assert get_sighting_times(report) == get_sighting_times(expected)


@PROPERTY_SETTINGS
@given(HISTORIES, ACTIONS)
def test_the_state_reflects_the_evidence_and_acknowledging_does_not_change_it(history, actions):
    with create_station() as (database, station):
        store_frames(database, station, build_frames(history))
        review_ids = []
        for action, selector in actions:
            before = load_report(database, station)
            deliver_pending_alerts(database)
            apply_action(database, station, action, selector, review_ids)
            after = load_report(database, station)

            if action == "ack":
                assert after.state == before.state
                assert get_outbreak_periods(after) == get_outbreak_periods(before)
            latest_photo = after.cameras[0].camera_state.latest_photo
            verdicts = [lesion.verdict for lesion in read_rows(database, lesions) if lesion.photo_id == latest_photo.id]
            has_confirmed_lesion = "blast" in verdicts and not latest_photo.is_cleared
            if has_confirmed_lesion or latest_photo.lesion_count >= 8:
                assert after.state == State.BLAST
            if latest_photo.lesion_count >= 3:
                assert after.state != State.NOTHING_SEEN
            if after.totals.lesion_count == 0:
                assert get_outbreak_periods(after) == []
            if action in ("none", "clear"):  # removing evidence must not raise an outbreak
                assert "outbreak" not in [alert.kind for alert in deliver_pending_alerts(database)]


@PROPERTY_SETTINGS
@given(HISTORIES, ACTIONS, SEEDS)
def test_undoing_every_review_in_any_order_restores_the_initial_report(history, actions, seed):
    with create_station() as (database, station):
        store_frames(database, station, build_frames(history))
        before = load_report(database, station)
        review_ids = []
        for action, selector in actions:
            apply_action(database, station, action, selector, review_ids)
        for review_id in shuffle_items(review_ids, seed):
            undo_review(database, station, review_id)
        after = load_report(database, station)
    assert after.state == before.state
    assert after.totals == before.totals
    assert get_outbreak_periods(after) == get_outbreak_periods(before)


@PROPERTY_SETTINGS
@given(HISTORIES, SEEDS, st.booleans())
def test_no_alert_is_sent_twice_and_sightings_are_limited_to_two_per_week(history, seed, is_in_order):
    frames = build_frames(history)
    delivered_alerts = []
    with create_station() as (database, station):
        for frame in frames if is_in_order else shuffle_items(frames, seed):
            store_frames(database, station, [frame])
            delivered_alerts += deliver_pending_alerts(database)
        report = load_report(database, station)

    sighting_times = sorted(alert.occurred_at for alert in delivered_alerts if alert.kind == "sighting")
    for first_at, third_at in zip(sighting_times, sighting_times[2:]):
        assert third_at - first_at >= timedelta(days=7)
    delivery_counts = Counter(alert.id for alert in delivered_alerts if alert.kind != "ended")
    assert max(delivery_counts.values(), default=1) == 1
    delivered_kinds = {alert.kind for alert in delivered_alerts}
    assert "withdrawn" not in delivered_kinds
    if report.state == State.BLAST:
        assert "outbreak" in delivered_kinds
    if is_in_order:
        for earlier, later in pairwise(sorted(get_outbreak_periods(report))):
            assert earlier.last_seen_at < later.started_at
