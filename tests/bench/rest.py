"""Measure the idle daemon's CPU usage with 100,000 scanned photos. Argument: the duration in seconds."""

import os
import time
from contextlib import closing
from pathlib import Path

from edge.storage import schema
from edge.storage.connections import open_station_database
from edge.storage.files import get_file_version
from tests.bench.harness import create_temporary_station, insert_history, parse_count_argument, report_metric
from tests.support.commands import start_process, wait_until
from tests.support.stations import read_rows

PHOTO_COUNT = 100_000
WARM_UP_SECONDS = 30
DEFAULT_DURATION_SECONDS = 600  # long enough to include directory sweeps and a maintenance run
MAX_CPU_PERCENT = 1


def _read_cpu_seconds(process):
    user_ticks, system_ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def _create_scanned_files(database, directory):
    """Write a placeholder file in `directory` for each photo in `database`, and record it as scanned."""
    file_rows = []
    for photo in read_rows(database, schema.photos):
        path = directory / photo.name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"x")  # if the daemon read this, it would store a failed photo
        size_bytes, modified_ns = get_file_version(path.stat())
        file_rows.append(
            {"path": bytes(path), "size_bytes": size_bytes, "modified_ns": modified_ns, "photo_id": photo.id}
        )
    with database.write() as connection:
        connection.execute(schema.files.insert(), file_rows)


def main():
    """Check that the idle daemon stays under `MAX_CPU_PERCENT` of a core and reads no file again."""
    duration_seconds = parse_count_argument(DEFAULT_DURATION_SECONDS)
    with create_temporary_station() as station, closing(open_station_database(station)) as database:
        insert_history(database, station, PHOTO_COUNT, day_count=150, lesion_count=1)
        _create_scanned_files(database, station.config.watch.directory)
        with start_process("watch") as daemon:
            wait_until(lambda: any(station.backups_directory.glob("0*.db")), timeout_seconds=300)
            time.sleep(WARM_UP_SECONDS)
            initial_cpu_seconds = _read_cpu_seconds(daemon)
            time.sleep(duration_seconds)
            cpu_percent = 100 * (_read_cpu_seconds(daemon) - initial_cpu_seconds) / duration_seconds
            report_metric("percent of a core", cpu_percent, cpu_percent < MAX_CPU_PERCENT and daemon.poll() is None)
        rescanned_count = len(read_rows(database, schema.photos)) - PHOTO_COUNT
        report_metric("files read again", rescanned_count, rescanned_count == 0)


if __name__ == "__main__":
    main()
