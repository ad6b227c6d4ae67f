"""What a running daemon applies without a restart."""

import json
import os

import pytest

from edge.config import settings
from edge.notifications.destination_check import send_test_message
from edge.storage.heartbeat import read_heartbeat
from edge.storage.schema import alerts
from tests.support.commands import get_json_report, run_edge, start_process, wait_until
from tests.support.daemon import count_messages
from tests.support.photos import write_photo
from tests.support.stations import read_rows

pytestmark = pytest.mark.slow


def test_the_test_message_is_sent_by_the_running_daemon(write_config, station, tmp_path):
    command = ["sh", "-c", "test -z $SANDBOXED"]  # fails only in the daemon's environment
    write_config(f"[alerts]\ncommand = {json.dumps(command)}")
    other_config_path = tmp_path / "other.toml"
    other_config_path.write_text(f'[alerts]\ncommand = ["touch", "{tmp_path}/ran"]')

    assert "delivered" in run_edge("alerts", "test").stdout
    with start_process("watch", env=os.environ | {"SANDBOXED": "yes"}):
        wait_until(lambda: read_heartbeat(station))
        assert "failed, exit status 1" in run_edge("alerts", "test", exit_code=1).stdout
        assert "another configuration" in run_edge("alerts", "test", "--config", other_config_path, exit_code=1).stdout

    assert not (tmp_path / "ran").exists()
    assert not list(station.data_directory.glob("requests/test/*"))


def test_changed_settings_apply_without_a_restart_and_invalid_ones_raise_a_notice(
    write_config, watch_directory, station, database, webhook_server
):
    config_path = write_config()
    write_photo(watch_directory / "1.jpg")
    with start_process("watch") as daemon:
        wait_until(lambda: get_json_report()["photos"]["ok"])

        updated_station = settings.load_station(station.data_directory, config_path)
        updated_station = settings.update_settings(updated_station, {"station": "south"})
        updated_station = settings.update_destinations(updated_station, add=webhook_server.url)
        assert list(send_test_message(updated_station).values()) == [None]
        write_photo(watch_directory / "east/2.jpg", seed=2, lesion_count=10)
        wait_until(lambda: count_messages(webhook_server, "south/east"))

        config_path.write_text("station = ")
        wait_until(lambda: "settings" in [alert.kind for alert in read_rows(database, alerts)])
        assert daemon.poll() is None
