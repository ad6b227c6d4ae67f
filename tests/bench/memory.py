"""Measure one daemon's memory over 10,000 photos of mixed sizes. Argument: the photo count."""

import subprocess
from pathlib import Path

import numpy as np

from edge.demo.scenes import draw_scene
from tests.bench.harness import FRAME_SIZE, create_temporary_station, parse_count_argument, report_metric
from tests.support.commands import get_json_report, start_process
from tests.support.photos import encode_image

DEFAULT_PHOTO_COUNT = 10_000
BATCH_SIZE = 200
LARGE_PHOTO_SIZES = (FRAME_SIZE, (2592, 1944))
MAX_MEMORY_GROWTH = 1.1
MIN_STORED_FRACTION = 0.99


def _read_memory_mb(process, field_name):
    """Return the value of `field_name` in /proc/PID/status of `process`, in MB."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    field_line = next(line for line in lines if line.startswith(field_name))
    return int(field_line.split()[1]) / 1024


def _draw_photo(photo_index, rng):
    """Return a large photo for one `photo_index` in 100, and otherwise a small photo of random size."""
    scene = draw_scene(photo_index, 3, (640, 640))
    if photo_index % 100 == 50:
        return scene.resize(LARGE_PHOTO_SIZES[photo_index // 100 % 2])
    width, height = rng.integers(64, 640, 2).tolist()
    return scene.crop((0, 0, width, height))


def main():
    """Check that memory after the last batch of photos is within `MAX_MEMORY_GROWTH` of that after the first."""
    photo_count = parse_count_argument(DEFAULT_PHOTO_COUNT)
    rng = np.random.default_rng(0)
    resident_samples_mb = []
    peak_samples_mb = []
    with (
        create_temporary_station("settle_seconds = 0.1") as station,
        start_process("watch", stderr=subprocess.PIPE) as daemon,
    ):
        for first_index in range(0, photo_count, BATCH_SIZE):
            photo_indexes = range(first_index, first_index + BATCH_SIZE)
            paths = [station.config.watch.directory / f"{index}.jpg" for index in photo_indexes]
            for photo_index, path in zip(photo_indexes, paths):
                path.write_bytes(encode_image(_draw_photo(photo_index, rng)))
            # The daemon logs one line for each photo that it has scanned.
            for _ in paths:
                next(line for line in daemon.stderr if b".jpg: " in line)
            resident_samples_mb.append(_read_memory_mb(daemon, "VmRSS"))
            peak_samples_mb.append(_read_memory_mb(daemon, "VmHWM"))
            for path in paths:
                path.unlink()

        for name, samples_mb in (("resident", resident_samples_mb), ("peak", peak_samples_mb)):
            report_metric(
                f"{name} MB after {BATCH_SIZE} and after {photo_count}",
                (round(samples_mb[0]), round(samples_mb[-1])),
                samples_mb[-1] <= MAX_MEMORY_GROWTH * samples_mb[0],
            )
        report_metric("maximum resident MB between batches", round(max(resident_samples_mb)))
        counts_by_status = get_json_report()["photos"]
        stored_count = sum(counts_by_status.values())
        report_metric("photos stored", counts_by_status, stored_count > MIN_STORED_FRACTION * photo_count)


if __name__ == "__main__":
    main()
