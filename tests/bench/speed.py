"""Measure on one core: scan time by pixel count, a crowded frame, `edge watch` against `edge scan`, and peak memory.

The argument is the directory of the reference photos.
"""

import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from edge.demo.scenes import draw_scene
from edge.inference.registry import load_model
from edge.inference.scanner import Scanner
from tests.bench.harness import (
    FRAME_SIZE,
    create_temporary_station,
    make_unique_jpeg,
    measure_command_seconds,
    measure_median_seconds,
    report_metric,
    set_single_core_affinity,
)
from tests.support.commands import EDGE_COMMAND
from tests.support.photos import encode_image

PHOTO_SIZES = ((640, 480), (2048, 1536), FRAME_SIZE, (9248, 6936))
LARGEST_PHOTO_SIZE = (12000, 9160)
TILE_SIZE = (480, 640)
COPY_COUNT = 60
ROUND_COUNT = 3
MAX_PER_PIXEL_SLOWDOWN = 1.25
MIN_CROWDED_LESION_COUNT = 440
MAX_CROWDED_SLOWDOWN = 3
MAX_WATCH_SLOWDOWN = 1.15
MAX_PEAK_MB = 1500
# A child inherits its parent's peak memory, so a small intermediate process runs the command and prints its peak in kB.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _compose_canopy(data_directory, size):
    """Return an image of `size`, tiled from the photos of healthy canopy in `data_directory`."""
    rng = np.random.default_rng(0)
    tiles = [Image.open(path).resize(TILE_SIZE) for path in sorted(data_directory.glob("canopy/test/healthy/*"))]
    frame = Image.new("RGB", size)
    for top in range(0, frame.height, TILE_SIZE[1]):
        for left in range(0, frame.width, TILE_SIZE[0]):
            frame.paste(tiles[rng.integers(len(tiles))], (left, top))
    return frame


def _benchmark_photo_sizes(scanner, data_directory):
    rates = []
    for width, height in PHOTO_SIZES:
        jpeg = encode_image(_compose_canopy(data_directory, (width, height)))
        megapixels = width * height / 1e6
        ms_per_megapixel = measure_median_seconds(partial(scanner.scan, jpeg)) / megapixels * 1000
        rates.append(ms_per_megapixel)
        report_metric(
            f"ms a megapixel at {megapixels:.1f} MP",
            ms_per_megapixel,
            ms_per_megapixel <= MAX_PER_PIXEL_SLOWDOWN * rates[0],
        )


def _benchmark_crowded_frame(scanner, healthy_jpeg):
    crowded_jpeg = encode_image(draw_scene(0, 10**6, FRAME_SIZE))
    healthy_seconds = measure_median_seconds(lambda: scanner.scan(healthy_jpeg))
    crowded_seconds = measure_median_seconds(lambda: scanner.scan(crowded_jpeg))
    detection = scanner.scan(crowded_jpeg).detection
    report_metric(
        "of 448 drawn lesions: detected, and marked crowded",
        (len(detection.lesions), detection.is_crowded),
        len(detection.lesions) >= MIN_CROWDED_LESION_COUNT or detection.is_crowded,
    )
    report_metric(
        "a frame full of lesions over a healthy one",
        crowded_seconds / healthy_seconds,
        crowded_seconds <= MAX_CROWDED_SLOWDOWN * healthy_seconds,
    )


def _measure_seconds_per_photo(station, jpeg, *arguments):
    """Return the seconds that `edge` with `arguments` takes for each variant of `jpeg`, excluding startup."""
    photo_directory = station.config.watch.directory

    def measure_run(photo_count):
        for directory in (photo_directory, station.data_directory):
            shutil.rmtree(directory, ignore_errors=True)
        photo_directory.mkdir()
        for index in range(photo_count):
            (photo_directory / f"{index}.jpg").write_bytes(make_unique_jpeg(jpeg, index))
        os.sync()
        return measure_command_seconds(*arguments, photo_directory, round_count=1)

    return statistics.median((measure_run(COPY_COUNT + 1) - measure_run(1)) / COPY_COUNT for _ in range(ROUND_COUNT))


def _benchmark_watch_overhead(station, jpeg):
    scan_seconds = _measure_seconds_per_photo(station, jpeg, "scan")
    watch_seconds = _measure_seconds_per_photo(station, jpeg, "watch", "--once")
    report_metric(
        "s a photo: scan and watch",
        (round(scan_seconds, 3), round(watch_seconds, 3)),
        watch_seconds <= MAX_WATCH_SLOWDOWN * scan_seconds,
    )


def _benchmark_peak_memory(station, data_directory):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotated by 90 degrees
    jpeg = encode_image(_compose_canopy(data_directory, LARGEST_PHOTO_SIZE), exif=exif)
    (station.config.watch.directory / "largest.jpg").write_bytes(jpeg)
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *EDGE_COMMAND, "watch", "--once"])
    peak_mb = int(output) // 1024
    report_metric("peak MB of watch on a rotated JPEG of 110 MP", peak_mb, peak_mb < MAX_PEAK_MB)


def main():
    """Run the four measurements on one core."""
    data_directory = Path(sys.argv[1])
    set_single_core_affinity()
    with create_temporary_station("settle_seconds = 0") as station:
        scanner = Scanner(load_model(station), thread_count=1)
        _benchmark_photo_sizes(scanner, data_directory)
        healthy_jpeg = encode_image(_compose_canopy(data_directory, FRAME_SIZE))
        _benchmark_crowded_frame(scanner, healthy_jpeg)
        _benchmark_watch_overhead(station, healthy_jpeg)
        _benchmark_peak_memory(station, data_directory)


if __name__ == "__main__":
    main()
