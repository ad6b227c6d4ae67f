"""Sync 100 stations of 2,000 photos each, six at a time, over dropped connections. Argument: the station count."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from edge.storage.connections import open_fleet_database, open_station_database
from edge.sync.client import set_up_server, sync_station
from edge.system import clock
from edge.system.errors import UserError
from tests.bench.harness import (
    create_temporary_station,
    insert_history,
    measure_command_seconds,
    measure_median_seconds,
    parse_count_argument,
    report_metric,
)
from tests.support.commands import get_json_report
from tests.support.history import make_recent_frames, store_frames
from tests.support.servers import TcpProxy, run_postgres
from tests.support.stations import override_config

DEFAULT_STATION_COUNT = 100
PHOTOS_PER_STATION = 2000
DAY_COUNT = 20
CONCURRENT_SYNC_COUNT = 6
MEAN_BYTES_PER_CONNECTION = 500_000
HISTORY_COPY_COUNT = 9
MAX_SLOWDOWN = 1.5


def _find_postgres_bin_directory():
    initdb_path = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(initdb_path).resolve().parent


def _make_station(base_station, station_index, url):
    """Return a copy of `base_station` that has its own name and data directory, and syncs to `url`."""
    config = replace(base_station.config, station_name=f"station-{station_index}")
    station = replace(base_station, config=config, data_directory=base_station.data_directory / str(station_index))
    return override_config(station, sync={"url": url})


def _sync_with_retries(station):
    with closing(open_station_database(station)) as database:
        while True:
            with suppress(UserError):
                return sync_station(station, database)


def _benchmark_unreliable_sync(base_station, postgres, database_name, station_count):
    """Sync `station_count` stations through a proxy that drops connections, and compare the totals at both ends."""
    rng = random.Random(0)
    proxy = TcpProxy(postgres.port, lambda: rng.expovariate(1 / MEAN_BYTES_PER_CONNECTION))
    proxy_url = postgres.get_url(database_name, port=proxy.port)
    stations = [_make_station(base_station, index, proxy_url) for index in range(station_count)]
    for index, station in enumerate(stations):
        with closing(open_station_database(station)) as database:
            insert_history(database, station, PHOTOS_PER_STATION, DAY_COUNT, camera_count=1, lesion_count=1 + index % 3)
    with ThreadPoolExecutor(CONCURRENT_SYNC_COUNT) as pool:
        list(pool.map(_sync_with_retries, stations))

    fleet_report = get_json_report("--db", postgres.get_url(database_name))
    server_totals_by_station = {entry["station"]: entry for entry in fleet_report["stations"]}
    matching_count = 0
    expected_lesion_count = 0
    for station in stations:
        report = get_json_report("--data-dir", station.data_directory)
        expected_totals = {"photos": report["photos"], "lesions": report["lesions"], "alerts": len(report["alerts"])}
        server_totals = server_totals_by_station[station.config.station_name]
        if all(server_totals[key] == expected for key, expected in expected_totals.items()):
            matching_count += 1
        expected_lesion_count += report["lesions"]
    server_lesion_count = postgres.execute(database_name, "SELECT count(*) FROM lesions")[0][0]
    is_exact = matching_count == station_count and server_lesion_count == expected_lesion_count
    report_metric("connections dropped", proxy.drop_count, proxy.drop_count > 0)
    report_metric("stations whose totals are exact", matching_count, is_exact)


def _measure_operations(station, url):
    """Return the seconds that a fleet report from `url` and an empty sync of `station` take, by name."""
    with closing(open_station_database(station)) as database:
        return {
            "fleet report for today": measure_command_seconds("report", "--since", "today", "--db", url),
            "sync with nothing new": measure_median_seconds(lambda: sync_station(station, database), 21),
        }


def _extend_server_history(postgres, database_name):
    """Copy the server's rows of every station except station-0 to `HISTORY_COPY_COUNT` earlier periods."""
    offset_days = f"n * {DAY_COUNT}"
    copies = f"generate_series(1, {HISTORY_COPY_COUNT}) n WHERE station <> 'station-0'"
    copy_photos = (
        f"CREATE TEMP TABLE older AS SELECT photos.*, n FROM photos, {copies};"
        "INSERT INTO lesions SELECT n || photo_id, number, x, y, w, h, l.score, origin, 0, disease, "
        "margin, area, length, track_id + n * 1000000, verdict FROM lesions l JOIN older ON id = photo_id;"
        f"UPDATE older SET id = n || id, day = day - {offset_days}, taken_at = taken_at - {offset_days} * 86400e6, "
        f"scanned_at = scanned_at - {offset_days} * 86400e6;"
        "ALTER TABLE older DROP n; INSERT INTO photos SELECT * FROM older"
    )
    copy_daily_totals = (
        f"INSERT INTO days SELECT station, camera, day - {offset_days}, ok, unusable, failed, lesions, other_lesions "
        f"FROM days, {copies} ON CONFLICT DO NOTHING"
    )
    for statement in (copy_photos, copy_daily_totals, "VACUUM ANALYZE"):
        postgres.execute(database_name, statement)


def _benchmark_history_growth(base_station, postgres, database_name):
    """Compare the durations of a report and a sync before and after the history grows tenfold."""
    url = postgres.get_url(database_name)
    station = _make_station(base_station, 0, url)
    postgres.execute(database_name, "VACUUM ANALYZE")
    baseline_durations = _measure_operations(station, url)

    with closing(open_station_database(station)) as database:
        insert_history(
            database,
            station,
            HISTORY_COPY_COUNT * PHOTOS_PER_STATION,
            HISTORY_COPY_COUNT * DAY_COUNT,
            camera_count=1,
            lesion_count=1,
            until=clock.now() - timedelta(days=DAY_COUNT + 1),
        )
        sync_station(station, database)
    _extend_server_history(postgres, database_name)
    report_metric("photos on the server", postgres.execute(database_name, "SELECT count(*) FROM photos")[0][0])

    for name, seconds in _measure_operations(station, url).items():
        baseline_seconds = baseline_durations[name]
        report_metric(
            f"{name}, s: before and with ten times the history",
            (round(baseline_seconds, 3), round(seconds, 3)),
            seconds <= MAX_SLOWDOWN * baseline_seconds,
        )


def _benchmark_traffic(base_station, postgres, database_name, station_index):
    """Count the bytes of a sync, for a new station with `station_index`."""
    proxy = TcpProxy(postgres.port)
    proxy_url = postgres.get_url(database_name, port=proxy.port)
    station = _make_station(base_station, station_index, f"{proxy_url}?sslmode=disable")
    with closing(open_station_database(station)) as database:
        sync_station(station, database)
        for description, photo_count in (
            ("a sync with nothing new", 0),
            ("a sync of one photo with one lesion", 1),
            ("each of 1,000 such photos at once", 1000),
        ):
            lesion_counts = [1] * photo_count
            store_frames(database, station, make_recent_frames(*lesion_counts))
            proxy.byte_count = 0
            sync_station(station, database)
            report_metric(f"bytes for {description}", proxy.byte_count // max(photo_count, 1))
        proxy.byte_count = 0
        sync_station(_make_station(base_station, station_index, f"{proxy_url}?sslmode=require"), database)
        report_metric("bytes for a sync with nothing new, over TLS", proxy.byte_count)


def main():
    """Measure the correctness, scaling and traffic of sync against a temporary PostgreSQL server."""
    station_count = parse_count_argument(DEFAULT_STATION_COUNT)
    with create_temporary_station() as base_station, run_postgres(_find_postgres_bin_directory()) as postgres:
        database_name = postgres.create_database()
        set_up_server(open_fleet_database(postgres.get_url(database_name)))
        _benchmark_unreliable_sync(base_station, postgres, database_name, station_count)
        _benchmark_history_growth(base_station, postgres, database_name)
        _benchmark_traffic(base_station, postgres, database_name, station_index=station_count)


if __name__ == "__main__":
    main()
