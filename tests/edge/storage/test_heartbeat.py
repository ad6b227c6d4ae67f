import json

from edge.storage.heartbeat import Heartbeat, acquire_daemon_lock, read_heartbeat
from edge.system import clock


def test_heartbeat_has_stable_keys_and_lasts_only_while_the_lock_is_held(station, monkeypatch):
    monkeypatch.setattr(clock, "monotonic", lambda: 12.5)
    with acquire_daemon_lock(station) as writer:
        writer.write_heartbeat(backlog_count=3, error="disk full")
        stored = json.loads((station.data_directory / "daemon.lock").read_text())
        assert stored == {"at": 12.5, "backlog": 3, "trouble": "disk full"}
        assert read_heartbeat(station) == Heartbeat(monotonic_seconds=12.5, backlog_count=3, error="disk full")
    assert read_heartbeat(station) is None
