"""Measure the report and the web pages with 200,000 photos and 2 million lesions stored."""

import statistics
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from edge.alerting.reviews import record_verdict
from edge.daemon.main_loop import watch_directory
from edge.domain.records import OUTBREAK
from edge.storage.alerts import list_newest_alerts
from edge.storage.connections import open_station_database
from edge.storage.reviews import list_pending_items
from edge.storage.summaries import get_last_scanned_photo
from edge.system import clock
from edge.web.app import create_app
from edge.web.context import Site
from tests.bench.harness import create_temporary_station, insert_history, measure_command_seconds, report_metric
from tests.support.photos import write_photo

URL_TEMPLATES = (
    "/",
    "/alerts",
    "/alerts/ALERT",
    "/camera?name=camera-0",
    "/photos/PHOTO",
    "/photos/PHOTO/thumb.jpg",
    "/review",
    "/verdicts",
    "/learn",
    "/settings",
    "/aim.json?camera=camera-0",
)
SMALL_PHOTO_COUNT = 100
LARGE_PHOTO_COUNT = 200_000
ROUND_COUNT = 21
VERDICT_COUNT = 12
MAX_PAGE_SLOWDOWN = 2
MAX_REPORT_SLOWDOWN = 1.5


def _create_page_timer(station, database):
    """Scan the new photos, record some verdicts, and return a function that gives the CPU seconds of one request."""
    watch_directory(station, station.config.watch.directory, once=True)
    with database.read() as connection:
        photo = get_last_scanned_photo(connection)
        pending_items = list_pending_items(connection, VERDICT_COUNT)
    assert photo is not None, "the database has no photos"
    for item in pending_items:
        record_verdict(database, station, item.track.id, "none")
    with database.read() as connection:
        alerts = list_newest_alerts(connection, 20)
    outbreak = next(alert for alert in alerts if alert.kind == OUTBREAK and alert.is_valid)
    client = create_app(Site(station, database)).test_client()

    def measure_request(url_template):
        started_at = time.process_time()
        response = client.get(url_template.replace("PHOTO", photo.id).replace("ALERT", outbreak.id))
        assert response.status_code == 200, f"{url_template} returned status {response.status_code}"
        return time.process_time() - started_at

    return measure_request


def _compare_page(url_template, measure_small, measure_large):
    small_durations = []
    large_durations = []
    # The requests alternate so that background load affects both databases equally.
    for _ in range(ROUND_COUNT):
        small_durations.append(measure_small(url_template))
        large_durations.append(measure_large(url_template))
    small_ms = 1000 * statistics.median(small_durations)
    large_ms = 1000 * statistics.median(large_durations)
    report_metric(
        f"{url_template}, ms of CPU: {SMALL_PHOTO_COUNT} and {LARGE_PHOTO_COUNT:,} photos",
        (round(small_ms, 1), round(large_ms, 1)),
        large_ms <= MAX_PAGE_SLOWDOWN * small_ms,
    )


def _benchmark_pages(small_station, large_station):
    """Populate both stations, with an ongoing outbreak at each camera, and compare the CPU time of each page."""
    with (
        closing(open_station_database(small_station)) as small_database,
        closing(open_station_database(large_station)) as large_database,
    ):
        insert_history(small_database, small_station, SMALL_PHOTO_COUNT, 2, until=clock.now() - timedelta(minutes=1))
        insert_history(large_database, large_station, LARGE_PHOTO_COUNT, 150, until=clock.now() - timedelta(minutes=1))
        for camera_index in range(4):
            path = large_station.config.watch.directory / f"camera-{camera_index}/new.jpg"
            write_photo(path, seed=camera_index, lesion_count=10, age=timedelta(seconds=5))
        measure_small = _create_page_timer(small_station, small_database)
        measure_large = _create_page_timer(large_station, large_database)
        for url_template in URL_TEMPLATES:
            _compare_page(url_template, measure_small, measure_large)


def _measure_daily_report(station):
    return measure_command_seconds("report", "--since", "today", "--data-dir", station.data_directory, round_count=9)


def main():
    """Compare the large database with a small one for the pages, and with an empty one for the report."""
    with create_temporary_station() as large_station:
        empty_station = replace(large_station, data_directory=large_station.data_directory.with_name("empty"))
        small_station = replace(large_station, data_directory=large_station.data_directory.with_name("small"))
        open_station_database(empty_station).close()
        _benchmark_pages(small_station, large_station)
        empty_seconds = _measure_daily_report(empty_station)
        large_seconds = _measure_daily_report(large_station)
        report_metric(
            "report for today, s: empty and full",
            (round(empty_seconds, 3), round(large_seconds, 3)),
            large_seconds <= MAX_REPORT_SLOWDOWN * empty_seconds,
        )
        report_metric("report for all, s", measure_command_seconds("report", "--since", "all", round_count=1))


if __name__ == "__main__":
    main()
