"""`edge bench`: timing each stage of a scan on this device, through the daemon's own code and a scratch database."""

import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge.config.station import Station
from edge.daemon.discovery import read_file_version
from edge.daemon.ingest import Ingester
from edge.inference.registry import load_model
from edge.inference.scanner import Scanner
from edge.storage.connections import open_station_database
from edge.storage.summaries import get_last_scanned_photo
from edge.system import clock
from edge.system.errors import UserError

_MIN_ROUND_COUNT = 4  # after one warm-up round
# Draws a 12 MP photo with three lesions. It runs in a subprocess, so that it does not raise the measured peak memory.
_DRAW_PHOTO_SCRIPT = """
import sys
from edge.demo.scenes import draw_scene
draw_scene(0, 3, (4608, 2592)).save(sys.argv[1], quality=93)
"""


@dataclass(frozen=True)
class _Measurement:
    seconds_by_stage: dict[str, float]
    megapixels: float


def run_benchmark(
    station: Station, photo_paths: Sequence[Path], model_path: Path | None, thread_count: int
) -> dict[str, Any]:
    """Measure the median time of each stage of ingesting a photo.

    Args:
        station: Supplies the settings. If its data directory is writable, the scratch databases are created there, so
            that the commit is timed on the real disk.
        photo_paths: The photos to scan. If it is empty, a drawn photo is used.
        model_path: A model to use instead of the station's active one.
        thread_count: The number of inference threads, or 0 for the configured number.

    Returns:
        The object that `edge bench --json` prints.

    Raises:
        UserError: The model or one of the photos is unusable.
    """
    scanner = Scanner(load_model(station, model_path), thread_count or station.config.model.thread_count)
    scratch_parent = station.data_directory if os.access(station.data_directory, os.W_OK) else None
    measurements = []
    with tempfile.TemporaryDirectory(dir=scratch_parent) as scratch_directory:
        if not photo_paths:
            photo_paths = [Path(scratch_directory, "drawn.jpg")]
            subprocess.run([sys.executable, "-P", "-c", _DRAW_PHOTO_SCRIPT, photo_paths[0]], check=True)
        for round_index in range(1 + max(_MIN_ROUND_COUNT, len(photo_paths))):
            # Each round has an empty database, where the photo cannot be recognized as a duplicate.
            scratch_station = replace(station, data_directory=Path(scratch_directory, str(round_index)))
            photo_path = photo_paths[round_index % len(photo_paths)].resolve()
            measurements.append(_measure_ingest(scratch_station, scanner, photo_path))
    del measurements[0]  # the warm-up round
    median_seconds = {
        stage: statistics.median(measurement.seconds_by_stage[stage] for measurement in measurements)
        for stage in measurements[-1].seconds_by_stage
    }
    return {
        "model": scanner.model.version,
        "threads": scanner.thread_count,
        "megapixels": round(statistics.median(measurement.megapixels for measurement in measurements), 1),
        "seconds": {stage: round(seconds, 4) for stage, seconds in median_seconds.items()},
        "peak_mb": round(_get_peak_memory_mib()),
    }


def _measure_ingest(station: Station, scanner: Scanner, photo_path: Path) -> _Measurement:
    scanner.stopwatch.seconds_by_stage.clear()
    with closing(open_station_database(station)) as database:
        start_seconds = clock.monotonic()
        ingester = Ingester(station, database, scanner, photo_path.parent)
        ingester.ingest_file(photo_path, read_file_version(photo_path) or (0, 0))
        total_seconds = clock.monotonic() - start_seconds
        with database.read() as connection:
            photo = get_last_scanned_photo(connection)
    if photo is None:
        raise UserError(f"Cannot time {photo_path}: it is not a file.")
    if photo.status != "ok":
        raise UserError(f"Cannot time {photo_path}: {photo.reason}.")
    return _Measurement({**scanner.stopwatch.seconds_by_stage, "total": total_seconds}, math.prod(photo.size) / 1e6)


def _get_peak_memory_mib() -> float:
    units_per_mib = 2**20 if sys.platform == "darwin" else 2**10  # `ru_maxrss` is in bytes on macOS, KiB on Linux
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_mib
