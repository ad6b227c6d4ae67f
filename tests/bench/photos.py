"""Measure the quality checks: real photos rejected, corrupted photos accepted, plant cover error, and CPU time."""

import csv
import time
from collections import Counter

import cv2
import numpy as np
from PIL import Image

from edge.demo.scenes import draw_scene
from edge.imaging.decoding import MIN_SIDE_PIXELS, decode_photo, read_header, read_photo
from edge.imaging.fingerprints import compute_fingerprint
from edge.imaging.pyramid import build_pyramid
from edge.imaging.quality import check_exposure_and_color
from edge.inference.frame_quality import SHIPPED_NETWORK_PATH, QualityNetwork, load_shipped_network
from tests.bench.harness import FRAME_SIZE
from tests.support.frame_faults import shake_pixels
from tests.support.photos import encode_image
from tests.support.requirements import SHARED_DIRECTORY

MUD_COLOR = (95, 70, 45)
ROUND_COUNT = 50
CORRUPTED_PHOTO_STEP = 4  # Every fourth photo of canopy and young rice is corrupted.


def _check_quality(levels):
    """Return the reason to reject the pyramid `levels`, or "ok". It assumes no detections, which is the worst case."""
    return check_exposure_and_color(levels) or load_shipped_network().assess_frame(levels).reason or "ok"


def _add_mud_occlusion(pixels, rng):
    width = pixels.shape[1]
    is_covered = np.arange(width)[:, None] > width / 6
    return np.where(is_covered, 4 * rng.standard_normal((*pixels.shape[:2], 1)) + MUD_COLOR, pixels)


CORRUPTIONS = {
    "shake of 31 px": lambda pixels, rng: shake_pixels(pixels, 31, rng.uniform(0, 180)),
    "defocus of sigma 3 px": lambda pixels, _: cv2.GaussianBlur(pixels, (0, 0), 3),
    "blocks of 8 px": lambda pixels, _: pixels[::8, ::8].repeat(8, 0).repeat(8, 1),
    "no infrared filter": lambda pixels, _: pixels + pixels[..., 1:2] * (0.8, 0.1, 0.9),
    "tinted grey": lambda pixels, _: pixels.mean(2, keepdims=True) * (0.7, 1.1, 0.7),
    "red and blue swapped": lambda pixels, _: pixels[..., ::-1],
    "half smeared": lambda pixels, _: pixels[np.minimum(np.arange(len(pixels)), len(pixels) // 2)],
    "five sixths mud": _add_mud_occlusion,
    "fog, which should pass": lambda pixels, _: pixels / 2 + 102,
}


def _print_counts(counts):
    for key, count in sorted(counts.items()):
        print(*key, count, sep=": ")


def _benchmark_originals(data_directory, rows):
    """Print the counts of each result for the photos in `rows`, and the plant cover's error where there is a mask."""
    counts: Counter[tuple[str, str]] = Counter()
    cover_errors = []
    for row in rows:
        path = data_directory / row["path"]
        image = read_photo(path).image
        counts[row["set"], _check_quality(build_pyramid(image))] += 1
        mask_path = data_directory / row["set"] / "masks/vegetation" / f"{path.stem}.png"
        if mask_path.exists():
            expected_cover = np.mean(np.asarray(Image.open(mask_path).convert("L")) > 0)
            assessment = load_shipped_network().assess_frame(build_pyramid(image))
            cover_errors.append(abs(assessment.plant_cover - expected_cover))
    _print_counts(counts)
    print(f"mean absolute error of plant cover: {np.mean(cover_errors):.3f}")


def _benchmark_corruptions(data_directory, rows):
    """Print how many corrupted copies of the photos in `rows` are rejected."""
    rng = np.random.default_rng(0)
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        original_pixels = np.asarray(read_photo(data_directory / row["path"]).image, np.float32)
        for name, corrupt_pixels in CORRUPTIONS.items():
            pixels = corrupt_pixels(original_pixels, rng).clip(0, 255).astype(np.uint8)
            image = decode_photo(encode_image(Image.fromarray(pixels))).image
            counts[name, "ok" if _check_quality(build_pyramid(image)) == "ok" else "unusable"] += 1
    _print_counts(counts)


def _print_mean_duration(name, function):
    started_at = time.thread_time()
    for _ in range(ROUND_COUNT):
        function()
    mean_ms = 1000 * (time.thread_time() - started_at) / ROUND_COUNT
    print(f"{name}: {mean_ms:.1f} ms")


def main():
    """Print the results for the test photos, and the CPU time of the checks and of the fingerprint."""
    data_directory = SHARED_DIRECTORY / "data"
    with (data_directory / "photos.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["split"] == "test"]
    rows = [row for row in rows if min(read_header(data_directory / row["path"]).size) >= MIN_SIDE_PIXELS]
    _benchmark_originals(data_directory, rows)
    canopy_rows = [row for row in rows if row["set"] in ("canopy", "young-paddy")]
    _benchmark_corruptions(data_directory, canopy_rows[::CORRUPTED_PHOTO_STEP])

    levels = build_pyramid(draw_scene(0, 0).resize(FRAME_SIZE))
    _print_mean_duration("loading the network", lambda: QualityNetwork(SHIPPED_NETWORK_PATH))
    _print_mean_duration("checks of a 12 MP frame", lambda: _check_quality(levels))
    _print_mean_duration("fingerprint of a 12 MP frame", lambda: compute_fingerprint(levels, ""))


if __name__ == "__main__":
    main()
