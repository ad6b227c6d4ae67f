"""Synthetic paddy photos, for the demo and for code that needs a photo and has no real one."""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageEnhance

from edge.demo.drawing import draw_ground, draw_leaf, draw_spot, sample_blast_spot

_DEFAULT_SIZE = (1280, 960)
_LEAF_COLOR = np.array([98, 162, 52])
_CANOPY_MARGIN_PIXELS = 200  # each scene is a different crop of one canopy that is larger by this much
_CANOPY_PIXELS_PER_LEAF = 2600
_CELL_SIDE_PIXELS = 160  # each lesion has a grid cell to itself
# The short blades are drawn last, so that no long blade hides the lesion of another.
_FRONT_BLADE_LENGTHS_PIXELS = (520, 190)
_FRONT_BLADE_WIDTH_PIXELS = 40
_JPEG_QUALITY = 93

_OUTBREAK_LESION_COUNTS = (0, 0, 0, 0, 0, 1, 1, 1, 1, 4, 6, 7)  # in consecutive photos
_PHOTO_INTERVAL = timedelta(hours=12)
_LAST_PHOTO_AGE = timedelta(seconds=5)
_MAX_WIND_SHIFT_PIXELS = 24  # how far one camera's view moves between photos


def draw_scene(seed: int, lesion_count: int, size: tuple[int, int] = _DEFAULT_SIZE) -> Image.Image:
    """Return a canopy of `size` (width, height) with `lesion_count` blast lesions, which `seed` reproduces."""
    image, _boxes = draw_scene_with_boxes(seed, lesion_count, size)
    return image


def draw_scene_with_boxes(
    seed: int, lesion_count: int, size: tuple[int, int] = _DEFAULT_SIZE, visible_count: int | None = None
) -> tuple[Image.Image, np.ndarray]:
    """Draw a canopy over dark water, with blast lesions on blades in the foreground.

    Args:
        seed: The seed of all random choices.
        lesion_count: The number of foreground blades, each with one lesion. The number of grid cells limits it.
        size: The (width, height) in pixels.
        visible_count: If given, only this many of the blades get their lesion.

    Returns:
        The image, and the (left, top, right, bottom) of each drawn lesion in pixels, with shape (N, 4).
    """
    rng = np.random.default_rng(seed)
    width, height = size
    left, top = rng.integers(_CANOPY_MARGIN_PIXELS, size=2)
    canopy = _draw_canopy(width + _CANOPY_MARGIN_PIXELS, height + _CANOPY_MARGIN_PIXELS)
    canvas = canopy[top : top + height, left : left + width].copy()
    canvas = cv2.convertScaleAbs(canvas, alpha=rng.uniform(0.9, 1.05))

    centers = _sample_lesion_centers(rng, lesion_count, size)
    angles = [_sample_blade_angle(rng) for _ in centers]
    for blade_length in _FRONT_BLADE_LENGTHS_PIXELS:
        for center, angle in zip(centers, angles):
            color = _LEAF_COLOR * rng.uniform(0.95, 1.1)
            draw_leaf(canvas, rng, color, center, blade_length, _FRONT_BLADE_WIDTH_PIXELS, angle)

    boxes = []
    for center, angle in zip(centers[:visible_count], angles):
        spot = sample_blast_spot(rng)
        spot = replace(spot, aspect_ratio=rng.uniform(0.3, 0.42), core_fraction=0.62, softness=0.15, opacity=1.0)
        lesion_length = rng.uniform(34, 46)
        boxes.append(draw_spot(canvas, rng, spot, center, lesion_length, angle))
    image = Image.fromarray(cv2.GaussianBlur(canvas, (0, 0), 0.7))
    return image, np.array(boxes).reshape(-1, 4)


def _sample_lesion_centers(rng: np.random.Generator, lesion_count: int, size: tuple[int, int]) -> np.ndarray:
    """Return up to `lesion_count` points (x, y), each near the middle of a different grid cell. Shape (N, 2)."""
    width, height = size
    column_count = max(width // _CELL_SIDE_PIXELS, 1)
    row_count = max(height // _CELL_SIDE_PIXELS, 1)
    cell_indices = rng.permutation(column_count * row_count)[:lesion_count]
    cell_corners = np.stack([cell_indices % column_count, cell_indices // column_count], -1)
    offsets = rng.uniform(0.35, 0.65, (len(cell_indices), 2))
    return (cell_corners + offsets) * _CELL_SIDE_PIXELS


def _sample_blade_angle(rng: np.random.Generator) -> float:
    """Return a nearly vertical angle in radians."""
    return math.pi / 2 + rng.normal(0, 0.35)


@functools.lru_cache(maxsize=2)
def _draw_canopy(width: int, height: int) -> np.ndarray:
    """Return healthy leaves over dark water, darkest at the back. The array is cached, so do not modify it."""
    rng = np.random.default_rng(0)
    canvas = draw_ground(rng, width, height, np.array([18, 30, 22]), np.array([52, 58, 36]), scale_pixels=120)
    leaf_count = width * height // _CANOPY_PIXELS_PER_LEAF
    for brightness in np.linspace(0.35, 1.1, leaf_count):
        color = _LEAF_COLOR * brightness * rng.uniform(0.9, 1.1, 3)
        center = rng.random(2) * (width, height)
        blade_length = rng.uniform(400, 900)
        blade_width = rng.uniform(14, 34)
        draw_leaf(canvas, rng, color, center, blade_length, blade_width, _sample_blade_angle(rng))
    return canvas


def save_photo(image: Image.Image, path: Path, taken_at: datetime) -> None:
    """Save `image` to `path` as a camera would, with the aware `taken_at` as its EXIF time and modification time."""
    exif = Image.Exif()
    exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
    exif_tags[ExifTags.Base.DateTimeOriginal] = f"{taken_at:%Y:%m:%d %H:%M:%S}"
    exif_tags[ExifTags.Base.OffsetTimeOriginal] = taken_at.isoformat()[-len("+08:00") :]
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=_JPEG_QUALITY, exif=exif)
    os.utime(path, (taken_at.timestamp(), taken_at.timestamp()))


def write_demo_photos(watch_directory: Path, now: datetime) -> Path:
    """Write six days of photos up to `now` into `watch_directory`, for a healthy camera and one where blast spreads.

    Returns:
        The path of the last photo of the outbreak.
    """
    healthy_lesion_counts = [0] * len(_OUTBREAK_LESION_COUNTS)
    _write_photo_series(watch_directory / "west", healthy_lesion_counts, now, seed=0)
    outbreak_paths = _write_photo_series(watch_directory / "east", _OUTBREAK_LESION_COUNTS, now, seed=1)
    return outbreak_paths[-1]


def _write_photo_series(camera_directory: Path, lesion_counts: Sequence[int], now: datetime, seed: int) -> list[Path]:
    """Write one photo for each of `lesion_counts`, ending just before `now`, and return their paths."""
    paths = []
    for photo_index, lesion_count in enumerate(lesion_counts):
        later_photo_count = len(lesion_counts) - 1 - photo_index
        taken_at = now - (later_photo_count * _PHOTO_INTERVAL + _LAST_PHOTO_AGE)
        path = camera_directory / f"drawn-{photo_index + 1:02}.jpg"
        save_photo(_draw_camera_view(seed, lesion_count, photo_index), path, taken_at)
        paths.append(path)
    return paths


def _draw_camera_view(seed: int, lesion_count: int, photo_index: int) -> Image.Image:
    """Return a fixed camera's view. `seed` sets the lesions' positions, and `photo_index` the wind and the light."""
    rng = np.random.default_rng([seed, photo_index])
    left, top = rng.integers(_MAX_WIND_SHIFT_PIXELS, size=2).tolist()
    width, height = _DEFAULT_SIZE
    scene_size = (width + _MAX_WIND_SHIFT_PIXELS, height + _MAX_WIND_SHIFT_PIXELS)
    scene, _boxes = draw_scene_with_boxes(seed, max(_OUTBREAK_LESION_COUNTS), scene_size, visible_count=lesion_count)
    view = scene.crop((left, top, left + width, top + height))
    return ImageEnhance.Brightness(view).enhance(rng.uniform(0.9, 1.05))
