import pytest

from edge.storage.deliveries import list_pending_alerts, record_delivery
from edge.storage.heartbeat import record_run
from edge.storage.schema import tracks
from edge.system import clock
from tests.support.stations import read_rows


@pytest.fixture
def deliver_alerts(database):
    """A function that marks the pending alerts as delivered to one destination, and returns their kinds."""

    def deliver_pending_alerts():
        with database.write() as connection:
            pending_alerts = list_pending_alerts(connection, "phone")
            urgency_by_alert_id = {alert.id: alert.is_urgent(clock.now()) for alert in pending_alerts}
            record_delivery(connection, urgency_by_alert_id, "phone")
        return [alert.kind for alert in pending_alerts]

    return deliver_pending_alerts


@pytest.fixture
def recent_scanner_run(database):
    """Make the station count as scanning, as after a run of `edge watch --once`."""
    with database.write() as connection:
        record_run(connection)


@pytest.fixture
def list_track_ids(database):
    """A function that returns the ids of all tracks, oldest first."""

    def list_sorted_track_ids():
        rows = sorted(read_rows(database, tracks), key=lambda track: (track.first_seen_at, track.lesion_number))
        return [track.id for track in rows]

    return list_sorted_track_ids


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that moves the clock forward by a duration and stops it there."""

    def advance_by(duration):
        later = clock.now() + duration
        monkeypatch.setattr(clock, "now", lambda: later)

    return advance_by
