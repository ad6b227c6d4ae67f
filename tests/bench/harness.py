"""Helpers that the benchmarks share: a temporary station, unique photos, a long history, timing and reporting."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image
from sqlalchemy import text

from edge.config.loader import load_config
from edge.config.station import Station
from edge.domain.records import LOCAL_STATION_ID, OUTBREAK, Alert
from edge.imaging.appearance import APPEARANCE_DTYPE
from edge.storage import schema
from edge.storage.alerts import add_alert
from edge.storage.database import to_row
from edge.storage.photos import CameraDay, update_daily_totals
from edge.system import clock
from tests.support.commands import EDGE_COMMAND
from tests.support.history import make_photo_record

FRAME_SIZE = (4608, 2592)  # pixels of a 12 MP camera frame

_QUANTIZATION_TABLE_HEADER = b"\xff\xdb\x00\x43"
_EXIF_MARKER = b"\xff\xe1"
_PHOTO_INDEX_BITS = 16
_PHOTOS_PER_ALERT = 1000

_failed_metric_names: list[str] = []


@contextmanager
def create_temporary_station(extra_toml=""):
    """Yield a station in a temporary directory, and set the environment so that `edge` commands use it.

    `extra_toml` is appended to the configuration file, whose last section is `[watch]`.

    Raises:
        SystemExit: On leaving the context, if `report_metric` has recorded a failed limit.
    """
    with tempfile.TemporaryDirectory(prefix="blastwatch-bench-") as directory:
        Path(directory, "camera").mkdir()
        data_directory = Path(directory, "data")
        config_path = Path(directory, "config.toml")
        config_path.write_text(f'station = "bench"\ntimezone = "UTC"\n[watch]\nfolder = "camera"\n{extra_toml}')
        os.environ.update(EDGE_CONFIG=str(config_path), EDGE_DATA_DIR=str(data_directory))
        yield Station(load_config(config_path), data_directory, config_path)
    if _failed_metric_names:
        sys.exit(f"Missed: {'; '.join(_failed_metric_names)}")


def report_metric(name, value, is_within_limit=True):
    """Print `name` and `value`, and record a failure unless `is_within_limit`."""
    formatted_value = f"{value:.3g}" if isinstance(value, float) else value
    print(f"{name}: {formatted_value}", "" if is_within_limit else "(MISSED)", flush=True)
    if not is_within_limit:
        _failed_metric_names.append(name)


def parse_count_argument(default):
    """Return the first command-line argument as an integer, or `default` if there is none."""
    return int(sys.argv[1]) if len(sys.argv) > 1 else default


def set_single_core_affinity():
    """Restrict this thread, and the threads and processes that it starts, to one CPU core."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def measure_median_seconds(function, round_count=5, timer=time.perf_counter):
    """Return the median duration of `round_count` calls of `function`, as measured by `timer`."""
    durations = []
    for _ in range(round_count):
        started_at = timer()
        function()
        durations.append(timer() - started_at)
    return statistics.median(durations)


def run_edge_subprocess(*arguments):
    """Run `edge` with `arguments` in a subprocess. Raise `CalledProcessError` if it fails."""
    subprocess.run([*EDGE_COMMAND, *map(str, arguments)], check=True, capture_output=True)


def measure_command_seconds(*arguments, round_count=5):
    """Return the median wall-clock duration of `round_count` runs of `edge` with `arguments`."""
    return measure_median_seconds(lambda: run_edge_subprocess(*arguments), round_count)


@cache
def _get_base_capture_time():
    """Return the capture time of photo 0. It is cached so that equal indexes give equal bytes."""
    return clock.now() - timedelta(hours=12)


def make_unique_jpeg(jpeg, photo_index):
    """Return a variant of `jpeg` with its own capture time, and with `photo_index` added to its quantization table."""
    taken_at = _get_base_capture_time() + timedelta(seconds=photo_index)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: f"{taken_at:%Y:%m:%d %H:%M:%S}",
        ExifTags.Base.OffsetTimeOriginal: "+00:00",
    }
    exif_bytes = exif.tobytes()
    exif_segment = _EXIF_MARKER + (len(exif_bytes) + 2).to_bytes(2) + exif_bytes

    content = bytearray(jpeg)
    # The offset skips the header, the table's id and the DC coefficient.
    table_offset = jpeg.index(_QUANTIZATION_TABLE_HEADER) + len(_QUANTIZATION_TABLE_HEADER) + 2
    for bit_index in range(_PHOTO_INDEX_BITS):
        content[table_offset + bit_index] += (photo_index >> bit_index) & 1
    return jpeg[:2] + exif_segment + content[2:]


def insert_history(database, station, photo_count, day_count, camera_count=4, lesion_count=10, until=None):
    """Bulk-insert `photo_count` photos, evenly spaced over the `day_count` days before `until` (default: now).

    Each photo has `lesion_count` lesions and one track. One photo in `_PHOTOS_PER_ALERT` has an ended outbreak.
    """
    last_taken_at = until or clock.now()
    interval = timedelta(days=day_count) / photo_count
    photos = []
    for index in reversed(range(photo_count)):
        camera = f"camera-{index % camera_count}"
        taken_at = last_taken_at - index * interval
        photos.append(make_photo_record(station, camera, taken_at, lesion_count=lesion_count, scanned_at=taken_at))

    with database.write() as connection:
        previous_rowid = connection.scalar(text("SELECT coalesce(max(rowid), 0) FROM photos"))
        connection.execute(schema.photos.insert(), [to_row(photo) for photo in photos])
        _insert_lesions_and_tracks(connection, previous_rowid, lesion_count)
        update_daily_totals(connection, {CameraDay(LOCAL_STATION_ID, photo.camera, photo.day) for photo in photos})
        for photo in photos[::_PHOTOS_PER_ALERT]:
            alert = Alert(
                id=photo.id,
                kind=OUTBREAK,
                camera=photo.camera,
                occurred_at=photo.taken_at,
                created_at=photo.taken_at,
                details={"cause": "count", "lesions": lesion_count},
                level=9,
                last_evidence_at=photo.taken_at,
                ended_at=photo.taken_at,
                photo_id=photo.id,
            )
            add_alert(connection, alert)


def _insert_lesions_and_tracks(connection, previous_rowid, lesion_count):
    """Insert `lesion_count` lesions, and a track for the first of them, for each photo after `previous_rowid`."""
    insert_lesions = (
        f"WITH RECURSIVE n(v) AS (SELECT 0 UNION ALL SELECT v + 1 FROM n WHERE v + 1 < {lesion_count}) "
        "INSERT INTO lesions (photo_id, number, x, y, w, h, score, origin, revision, margin, track_id) "
        "SELECT id, v, abs(random() % 4500), abs(random() % 2500), 30, 20, 0.9123, 'found', 0, 1, "
        f"CASE v WHEN 0 THEN photos.rowid END FROM photos, n WHERE photos.rowid > {previous_rowid} ORDER BY id, v"
    )
    empty_appearance = f"zeroblob({APPEARANCE_DTYPE.itemsize})"
    insert_tracks = (
        "INSERT INTO tracks (id, camera, photo_id, number, first_seen, last_seen, photos, interest, "
        "first_appearance, last_appearance) SELECT rowid, camera, id, 0, taken_at, taken_at, 1, rowid, "
        f"{empty_appearance}, {empty_appearance} FROM photos WHERE rowid > {previous_rowid}"
    )
    connection.execute(text(insert_lesions))
    connection.execute(text(insert_tracks))
