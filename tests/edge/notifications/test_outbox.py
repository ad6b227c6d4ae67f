import base64
import json
import socket
import subprocess
import sys
from datetime import timedelta
from io import BytesIO

import pytest
from PIL import Image
from sqlalchemy.exc import DBAPIError

from edge.alerting.reviews import clear_photo
from edge.config.destinations import list_destinations
from edge.daemon import main_loop
from edge.notifications import outbox
from edge.notifications.transports import SendResult, send_message
from edge.storage.deliveries import list_pending_alerts, record_delivery, register_destinations
from edge.storage.schema import photos
from edge.system import clock
from tests.support.commands import EDGE_COMMAND, get_json_report, run_edge, start_process, wait_until
from tests.support.history import make_recent_frames, store_frames
from tests.support.photos import write_photo
from tests.support.stations import override_config, read_rows


@pytest.fixture
def run_daemon_once(station, watch_directory):
    """A function that runs one pass of the daemon, with its keyword arguments as the `[alerts]` settings."""

    def run_with_settings(**alert_settings):
        main_loop.watch_directory(override_config(station, alerts=alert_settings), watch_directory, once=True)

    return run_with_settings


def create_worker(station, **alert_settings):
    """Return a new worker for the one destination in `alert_settings`."""
    station = override_config(station, alerts=alert_settings)
    (destination,) = list_destinations(station.config.alerts)
    return outbox.DeliveryWorker(station, destination)


@pytest.mark.slow
def test_a_failing_recipient_causes_no_duplicate_or_delay_for_the_others(
    database, station, webhook_server, monkeypatch
):
    def get_messages(topic):
        return [message["message"] for message in webhook_server.messages if message["topic"] == topic]

    url = f"ntfy://127.0.0.1:{webhook_server.server_port}/bad/good?mode=private"
    webhook_server.rejected_topics = {"bad"}
    monkeypatch.setattr(clock, "monotonic", lambda: 0)
    store_frames(database, station, make_recent_frames(9), "east")
    create_worker(station, urls=[url]).deliver_pending(database)
    restarted_worker = create_worker(station, urls=[url])
    restarted_worker.deliver_pending(database)
    store_frames(database, station, make_recent_frames(9), "west")
    restarted_worker.deliver_pending(database)
    assert webhook_server.attempt_count == 5
    assert ["east" in text for text in get_messages("good")] == [True, False]

    webhook_server.rejected_topics = set()
    monkeypatch.setattr(clock, "monotonic", lambda: 1000)
    for _ in range(2):
        restarted_worker.deliver_pending(database)
    assert len(get_messages("good")) == 2
    (digest,) = get_messages("bad")
    assert "2 alerts" in digest


def test_an_alert_reaches_a_webhook_with_its_image_and_a_command_as_json(
    write_config, watch_directory, webhook_server, tmp_path
):
    output_path = tmp_path / "received.json"
    script = f"import sys, shutil; shutil.copyfileobj(sys.stdin, open({str(output_path)!r}, 'a'))"
    command = json.dumps([sys.executable, "-c", script])
    write_config(f'[alerts]\nurls = ["{webhook_server.url}"]\ncommand = {command}')
    camera = "$(echo expanded)"  # it must arrive verbatim, because no shell is involved
    write_photo(watch_directory / camera / "1.jpg", lesion_count=10)
    for _ in range(2):
        run_edge("watch", "--once")

    (message,) = webhook_server.messages
    assert f"north/{camera}" in message["message"]
    assert "10 lesions" in message["message"]
    image_jpeg = base64.b64decode(message["attachments"][0]["base64"])
    assert Image.open(BytesIO(image_jpeg)).size == (720, 480)
    payload = json.loads(output_path.read_text())
    assert payload["kind"] == "outbreak"
    assert payload["camera"] == camera
    assert payload["urgent"] is True
    assert payload["text"] == message["message"]


def test_a_backlog_survives_restarts_and_arrives_as_one_digest(database, station, webhook_server, run_daemon_once):
    for camera, age_weeks in [("east", 2), ("west", 1), ("south", 0)]:
        store_frames(database, station, make_recent_frames(9, 9, age=timedelta(weeks=age_weeks)), camera)
    webhook_server.status = 503
    run_daemon_once(urls=[webhook_server.url])
    assert webhook_server.attempt_count == 1
    assert webhook_server.messages == []

    webhook_server.status = 200
    for _ in range(2):
        run_daemon_once(urls=[webhook_server.url])
    (message,) = webhook_server.messages
    digest, *alert_lines = message["message"].splitlines()
    assert "3 alerts" in digest
    assert sorted(alert_lines) == sorted(alert["full_text"] for alert in get_json_report()["alerts"])


@pytest.mark.parametrize("kind", ["ended", "withdrawn"])
def test_an_outbreak_that_ends_while_its_alert_is_in_transit_gets_a_follow_up(database, station, monkeypatch, kind):
    def end_outbreak_while_sending(*_):
        if kind == "ended":
            store_frames(database, station, make_recent_frames(0))
        else:
            clear_photo(database, station, read_rows(database, photos)[0].id)
        return SendResult()

    store_frames(database, station, make_recent_frames(9, age=timedelta(days=5)))
    monkeypatch.setattr(outbox, "send_message", end_outbreak_while_sending)
    worker = create_worker(station, command=["true"])
    worker.deliver_pending(database)
    with database.read() as connection:
        assert [alert.kind for alert in list_pending_alerts(connection, worker.destination.key)] == [kind]


def test_an_unregistered_destination_has_only_undelivered_alerts_pending(database, station):
    store_frames(database, station, make_recent_frames(9), "east")
    with database.write() as connection:
        register_destinations(connection, ["old"])
        record_delivery(connection, {alert.id: True for alert in list_pending_alerts(connection, "old")}, "old")
    store_frames(database, station, make_recent_frames(9), "west")
    with database.read() as connection:
        assert [alert.camera for alert in list_pending_alerts(connection, "new")] == ["west"]


def test_a_failing_destination_is_retried_with_exponential_backoff(database, station, monkeypatch):
    attempt_times = []

    def record_and_send(*arguments):
        attempt_times.append(clock.monotonic())
        return send_message(*arguments)

    monkeypatch.setattr(outbox, "send_message", record_and_send)
    store_frames(database, station, make_recent_frames(9, 9))
    worker = create_worker(station, command=["false"])
    for elapsed_seconds in range(0, 3000, 15):
        monkeypatch.setattr(clock, "monotonic", lambda seconds=elapsed_seconds: seconds)
        worker.deliver_pending(database)
    assert attempt_times == [0, 15, 45, 105, 225, 465, 945, 1845, 2745]


def test_a_delivery_that_cannot_be_recorded_is_not_repeated(database, station, tmp_path):
    output_path = tmp_path / "received.jsonl"
    store_frames(database, station, make_recent_frames(9, 9))
    worker = create_worker(station, command=["tee", "-a", str(output_path)])
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TRIGGER full BEFORE INSERT ON deliveries BEGIN SELECT RAISE(ABORT, ''); END")
    for _ in range(2):
        with pytest.raises(DBAPIError):
            worker.deliver_pending(database)
    with database.write() as connection:
        connection.exec_driver_sql("DROP TRIGGER full")
    worker.deliver_pending(database)
    assert len(output_path.read_text().splitlines()) == 1


def test_an_alert_reports_the_peak_photo_at_the_time_of_sending(database, station, run_daemon_once, tmp_path):
    output_path = tmp_path / "received.json"
    store_frames(database, station, make_recent_frames(8, 8, 12, interval_hours=0.01))
    run_daemon_once(command=["tee", str(output_path)])
    assert "12 lesions" in json.loads(output_path.read_text())["text"]


def test_a_corrected_url_receives_only_the_alerts_that_the_invalid_url_missed(
    database, station, webhook_server, run_daemon_once
):
    store_frames(database, station, make_recent_frames(9, 9), "old")
    run_daemon_once(command=["true"])
    store_frames(database, station, make_recent_frames(9, 9), "new")
    run_daemon_once(command=["true"], urls=["typo://x"])
    run_daemon_once(command=["true"], urls=[webhook_server.url])
    (message,) = webhook_server.messages
    assert "north/new" in message["message"]
    assert "old" not in message["message"]


@pytest.mark.slow
def test_a_hanging_destination_blocks_neither_scanning_nor_other_destinations(
    write_config, watch_directory, webhook_server
):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        port = unresponsive_server.getsockname()[1]
        write_config(f'[alerts]\nurls = ["json://127.0.0.1:{port}?rto=40", "{webhook_server.url}"]')
        write_photo(watch_directory / "1.jpg", lesion_count=10)
        with start_process("watch"), unresponsive_server.accept()[0]:
            write_photo(watch_directory / "2.jpg", seed=2)
            wait_until(lambda: webhook_server.messages and get_json_report()["photos"]["ok"] == 2, timeout_seconds=30)


def test_a_command_is_killed_after_the_timeout(write_config):
    write_config('[alerts]\ncommand = ["sh", "-c", "sleep 100 & sleep 100"]\ntimeout_seconds = 1')
    assert "no answer within 1 s" in run_edge("alerts", "test", exit_code=1).stdout


@pytest.mark.slow
def test_a_token_appears_in_no_output_and_no_stored_file(write_config, watch_directory, webhook_server, tmp_path):
    webhook_server.status = 500
    write_config(f'[alerts]\nurls = ["{webhook_server.url}", "typo://SECRET-TOKEN"]')
    write_photo(watch_directory / "1.jpg", lesion_count=10)
    output = subprocess.run([*EDGE_COMMAND, "watch", "--once"], capture_output=True, text=True, check=True).stderr
    for arguments in (["status"], ["doctor"], ["alerts", "test"]):
        output += run_edge(*arguments, exit_code=1).output
    output += run_edge("alerts", "list").output
    output += run_edge("report").output
    assert "not a valid Apprise URL" in output
    assert "unreachable" in output
    assert "SECRET" not in output
    stored_paths = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert [path for path in stored_paths if b"SECRET" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("arguments", "expected_error"), [(["test"], "nowhere to send"), (["ack", "ffff"], "No alert"), (["ack"], "--all")]
)
def test_an_invalid_alerts_command_explains_the_error(arguments, expected_error):
    assert expected_error in run_edge("alerts", *arguments, exit_code=1).stderr


def test_every_fourth_attempt_omits_the_image_across_single_passes(watch_directory, run_daemon_once, monkeypatch):
    messages = []

    def fail_to_send(_destination, message, _reached_recipients):
        messages.append(message)
        return SendResult("weak link")

    monkeypatch.setattr(outbox, "send_message", fail_to_send)
    write_photo(watch_directory / "east/1.jpg", lesion_count=10)
    for _ in range(5):
        run_daemon_once(urls=["json://127.0.0.1/weak"])
    assert [bool(message.image_jpeg) for message in messages] == [True, True, True, False, True]
