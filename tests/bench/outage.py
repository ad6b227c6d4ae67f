"""Simulate a webhook that is unavailable for 30 days, with the daemon restarted each day."""

from datetime import timedelta
from unittest.mock import patch

from edge.daemon.main_loop import watch_directory
from edge.system import clock
from tests.bench.harness import create_temporary_station, report_metric
from tests.support.commands import get_json_report
from tests.support.photos import write_photo
from tests.support.servers import WebhookServer

DAY_COUNT = 32
OUTAGE_DAY_COUNT = 30
WEST_CAMERA_OFFLINE_DAYS = range(13, 16)
EXPECTED_OUTBREAK_COUNT = 6


def _shift_clock(day_count):
    """Return a context manager that adds `day_count` days to `clock.now()`."""
    get_real_time = clock.now
    return patch.object(clock, "now", lambda: get_real_time() + timedelta(days=day_count))


def _write_daily_photos(directory, day):
    """Write each camera's photo for `day`. A camera has 12 lesions on every tenth day."""
    cameras = ["east"] if day in WEST_CAMERA_OFFLINE_DAYS else ["east", "west"]
    for camera_index, camera in enumerate(cameras):
        has_outbreak = day % 10 == 5 + 3 * camera_index
        path = directory / camera / f"{day}.jpg"
        write_photo(path, seed=2 * day + camera_index, lesion_count=12 if has_outbreak else 0)


def _check_deliveries(report, webhook, backlog_message_count):
    """Compare the alerts in the JSON `report` with the messages that `webhook` has received."""
    alerts = report["alerts"] + report["sightings"] + report["notices"]
    alert_kinds = sorted(alert["kind"] for alert in alerts)
    received_lines = [line for message in webhook.messages for line in message["message"].splitlines()]
    delivery_counts = [received_lines.count(alert["full_text"]) for alert in alerts]
    exactly_once_count = delivery_counts.count(1)
    report_metric("failed attempts", webhook.attempt_count - len(webhook.messages))
    report_metric("alerts raised", alert_kinds, alert_kinds.count("outbreak") == EXPECTED_OUTBREAK_COUNT)
    report_metric("alerts that arrived exactly once", exactly_once_count, exactly_once_count == len(alerts))
    report_metric("messages for the backlog", backlog_message_count, backlog_message_count == 1)
    print(received_lines[0])


def main():
    """Check that every alert is delivered exactly once, and that the backlog is sent as one message."""
    with (
        WebhookServer() as webhook,
        create_temporary_station(f'settle_seconds = 0\n[alerts]\nurls = ["{webhook.url}"]') as station,
        patch.object(clock, "is_synchronized", lambda: True),
    ):
        directory = station.config.watch.directory
        for day in range(DAY_COUNT):
            webhook.status = 503 if day < OUTAGE_DAY_COUNT else 200
            with _shift_clock(day - DAY_COUNT):
                _write_daily_photos(directory, day)
                watch_directory(station, directory, once=True)
            if day == OUTAGE_DAY_COUNT:
                backlog_message_count = len(webhook.messages)
        with _shift_clock(-1):  # the last simulated day
            report = get_json_report()
        _check_deliveries(report, webhook, backlog_message_count)


if __name__ == "__main__":
    main()
