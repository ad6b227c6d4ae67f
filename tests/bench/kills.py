"""Kill the daemon 200 times while 2,000 photos arrive, a tenth of them written slowly. Argument: the kill count."""

import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from edge.demo.scenes import draw_scene
from edge.storage import schema
from edge.storage.connections import open_station_database
from tests.bench.harness import create_temporary_station, parse_count_argument, report_metric, run_edge_subprocess
from tests.support.commands import scan_to_json, start_process
from tests.support.photos import encode_image
from tests.support.stations import read_rows

DEFAULT_KILL_COUNT = 200
PHOTOS_PER_KILL = 10
EXTRA_TOML = "settle_seconds = 0.2\nsweep_seconds = 1\n[cameras.camera]\noccasional = true"


def _write_in_chunks(path, content, delays_seconds):
    """Append `content` to `path` in equal chunks, each followed by one of `delays_seconds`."""
    chunk_count = len(delays_seconds)
    for chunk_index, delay_seconds in enumerate(delays_seconds):
        start = len(content) * chunk_index // chunk_count
        stop = len(content) * (chunk_index + 1) // chunk_count
        with path.open("ab") as stream:
            stream.write(content[start:stop])
        time.sleep(delay_seconds)


def _write_photos_and_kill_daemon(directory, kill_count):
    """Kill the daemon `kill_count` times while writing to `directory`. Return the number of kills during scanning."""
    rng = random.Random(0)
    jpegs = [encode_image(draw_scene(seed, 2, (480, 360))) for seed in range(kill_count * PHOTOS_PER_KILL)]
    writers = []
    scanning_kill_count = 0
    for kill_index in range(kill_count):
        for photo_index in range(kill_index * PHOTOS_PER_KILL, (kill_index + 1) * PHOTOS_PER_KILL):
            is_slow = photo_index % 10 == 0
            delays_seconds = [rng.uniform(0, 1.2) for _ in range(4)] if is_slow else [0]
            path = directory / f"{photo_index}.jpg"
            writer = threading.Thread(target=_write_in_chunks, args=[path, jpegs[photo_index], delays_seconds])
            writer.start()
            writers.append(writer)
        # Every fourth kill occurs during startup. The others wait until the daemon has logged a photo.
        is_startup_kill = kill_index % 4 == 0
        with start_process("watch", stderr=subprocess.PIPE) as daemon:
            if not is_startup_kill and any(b".jpg" in line for line in daemon.stderr):
                scanning_kill_count += 1
            time.sleep(rng.uniform(0, 1.0 if is_startup_kill else 0.25))
    for writer in writers:
        writer.join()
    return scanning_kill_count


def _check_stored_photos(station, photo_count):
    """Compare the database of `station` with an uninterrupted scan of its `photo_count` photos."""
    with closing(open_station_database(station)) as database, database.read() as connection:
        photo_rows = read_rows(database, schema.photos)
        lesion_counts = Counter(row.photo_id for row in read_rows(database, schema.lesions) if row.origin == "found")
        integrity_result = connection.exec_driver_sql("PRAGMA integrity_check").scalar()
    current_rows = [row for row in photo_rows if row.status != "replaced"]
    stored_results = {(row.name, row.status, lesion_counts[row.id]) for row in current_rows}
    expected_results = {
        (Path(scan["path"]).name, scan["status"], len(scan["lesions"]) + len(scan["other_lesions"]))
        for scan in scan_to_json(station.config.watch.directory)
    }
    lost_count = photo_count - len(expected_results & stored_results)
    duplicate_count = len(current_rows) - len({row.name for row in current_rows})
    report_metric("files read while partially written", len(photo_rows) - len(current_rows))
    report_metric("lost", lost_count, lost_count == 0)
    report_metric("duplicated", duplicate_count, duplicate_count == 0)
    report_metric("integrity_check", integrity_result, integrity_result == "ok")


def main():
    """Check that every photo is stored exactly once despite the kills."""
    kill_count = parse_count_argument(DEFAULT_KILL_COUNT)
    with create_temporary_station(EXTRA_TOML) as station:
        scanning_kill_count = _write_photos_and_kill_daemon(station.config.watch.directory, kill_count)
        run_edge_subprocess("watch", "--once")
        report_metric("kills, and those while scanning", (kill_count, scanning_kill_count))
        _check_stored_photos(station, kill_count * PHOTOS_PER_KILL)


if __name__ == "__main__":
    main()
