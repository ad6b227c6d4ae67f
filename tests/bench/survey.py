"""Measure the cost of outlines, of a 2,000-photo survey and of a million-row CSV report. Argument: the photo count."""

import subprocess
import sys
import time
from contextlib import closing
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from edge.demo.scenes import draw_scene
from edge.inference.registry import load_model
from edge.inference.scanner import Scanner
from edge.inference.segmentation.measurement import measure_severity
from edge.storage.connections import open_station_database
from edge.system.process import configure_process
from tests.bench.harness import (
    FRAME_SIZE,
    create_temporary_station,
    insert_history,
    make_unique_jpeg,
    measure_median_seconds,
    parse_count_argument,
    report_metric,
)
from tests.support.commands import EDGE_COMMAND
from tests.support.leaves import draw_close_up
from tests.support.photos import encode_image

DEFAULT_PHOTO_COUNT = 2000
FIELD_COUNT = 20
ROUND_COUNT = 7
MAX_OUTLINE_OVERHEAD_PERCENT = 10
MAX_SURVEY_SLOWDOWN = 1.5
MAX_MEMORY_GROWTH = 1.15
MAX_REPORT_PEAK_MB = 200
# A child inherits its parent's peak memory, so a small intermediate process runs the command.
LAUNCHER_SCRIPT = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class _ResourceUsage(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def _measure_resource_usage(*arguments):
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, *EDGE_COMMAND, *map(str, arguments)]
    cpu_seconds, peak_mb = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return _ResourceUsage(float(cpu_seconds), float(peak_mb))


def _benchmark_outlines(scanner, name, image):
    """Report the percentage that severity measurement adds to the CPU time of scanning `image`."""
    jpeg = encode_image(image)
    scan = scanner.scan(jpeg)
    total_seconds = measure_median_seconds(lambda: scanner.scan(jpeg), ROUND_COUNT, time.process_time)
    outline_seconds = measure_median_seconds(
        lambda: measure_severity(scan.levels, scan.detection), ROUND_COUNT, time.process_time
    )
    lesion_count = len(scan.detection.lesions) + len(scan.detection.other_lesions)
    overhead_percent = 100 * outline_seconds / (total_seconds - outline_seconds)
    report_metric(
        f"% that outlines add to a {name} with {lesion_count} lesions ({1000 * outline_seconds:.1f} ms)",
        overhead_percent,
        overhead_percent <= MAX_OUTLINE_OVERHEAD_PERCENT,
    )


def _draw_survey_jpegs():
    """Return eight 1.2 MP photos: four of canopy and four close-ups, half of each with lesions."""
    images = [draw_scene(seed, lesion_count) for seed, lesion_count in enumerate((0, 4, 0, 4))]
    for index in range(4):
        lesion_positions = (-0.2, 0.15) if index % 2 else ()
        images.append(draw_close_up(lesion_positions, degrees=40 * index, side=1100).image)
    return [encode_image(image) for image in images]


def _benchmark_surveys(directory, photo_count):
    """Compare a survey of `photo_count` photos with their scan, and with a survey of a tenth as many."""
    jpegs = _draw_survey_jpegs()
    peaks_mb = []
    for survey_size in (photo_count // 10, photo_count):
        photo_directory = directory / f"photos-{survey_size}"
        for index in range(survey_size):
            field_directory = photo_directory / f"field-{index // len(jpegs) % FIELD_COUNT}"
            field_directory.mkdir(parents=True, exist_ok=True)
            (field_directory / f"{index}.jpg").write_bytes(make_unique_jpeg(jpegs[index % len(jpegs)], index))
        survey_arguments = ["survey", photo_directory, "--out", directory / f"output-{survey_size}"]
        survey_usage = _measure_resource_usage(*survey_arguments)
        peaks_mb.append(round(survey_usage.peak_mb))

    # The loop's variables now refer to the larger survey.
    scan_seconds = _measure_resource_usage("scan", photo_directory).cpu_seconds
    cached_seconds = _measure_resource_usage(*survey_arguments).cpu_seconds
    report_metric(
        f"a survey of {photo_count} photos over their scan ({scan_seconds:.0f} s)",
        survey_usage.cpu_seconds / scan_seconds,
        survey_usage.cpu_seconds <= MAX_SURVEY_SLOWDOWN * scan_seconds,
    )
    report_metric(
        f"peak MB with {photo_count // 10} and {photo_count} photos",
        peaks_mb,
        peaks_mb[1] <= MAX_MEMORY_GROWTH * peaks_mb[0],
    )
    report_metric("seconds for a second run", cached_seconds)


def _benchmark_csv_reports(station, photo_count):
    """Report the peak memory of each CSV table, for `photo_count` photos with ten lesions each."""
    with closing(open_station_database(station)) as database:
        insert_history(database, station, photo_count, day_count=150)
    for row_unit, row_count in (("lesion", 10 * photo_count), ("photo", photo_count), ("day", 600)):
        usage = _measure_resource_usage("report", "--since", "all", "--format", "csv", "--by", row_unit)
        report_metric(
            f"peak MB for {row_count:,} rows by {row_unit} ({usage.cpu_seconds:.1f} s)",
            usage.peak_mb,
            usage.peak_mb < MAX_REPORT_PEAK_MB,
        )


def main():
    """Run the three measurements with one thread."""
    photo_count = parse_count_argument(DEFAULT_PHOTO_COUNT)
    configure_process()
    with create_temporary_station("[model]\nthreads = 1\n") as station, threadpool_limits(1):
        scanner = Scanner(load_model(station), thread_count=1)
        _benchmark_outlines(scanner, "12 MP canopy", draw_scene(1, 20, FRAME_SIZE))
        _benchmark_outlines(scanner, "12 MP canopy", draw_scene(1, 0, FRAME_SIZE))
        lesion_positions = [index / 22 - 0.43 for index in range(20)]
        close_up = draw_close_up(lesion_positions, side=1728, lesion_length=0.035)
        _benchmark_outlines(scanner, "12 MP close-up", close_up.image.resize((3456, 3456)))
        _benchmark_surveys(station.data_directory.parent, photo_count)
        _benchmark_csv_reports(station, 50 * photo_count)


if __name__ == "__main__":
    main()
