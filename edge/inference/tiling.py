"""Cutting a photo's pyramid into the inputs of the networks: tiles, sliding windows and patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from edge.inference.boxes import get_centers, get_lengths, get_sizes, make_boxes

type PyramidLevel = Image.Image | np.ndarray

# Covers the receptive field of the proposal network, so that a seam between tiles changes no output.
TILE_MARGIN_PIXELS = 24
# Without margins. Smaller tiles waste more work on their margins, and larger ones leave threads idle.
_MAX_TILE_SIDE_PIXELS = 768
_MIN_PATCH_EXTENT_PIXELS = 24  # In pixels of the photo.
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


@dataclass(frozen=True)
class TileSpan:
    """The pixel range of a tile along one axis, and the valid part of that range, whose outputs are used."""

    start: int
    stop: int
    valid_start: int
    valid_stop: int

    def get_valid_cells(self, stride: int) -> slice:
        """Return the valid part as a slice of the tile's output cells, which are `stride` pixels apart."""
        return slice((self.valid_start - self.start) // stride, (self.valid_stop - self.start) // stride)


def split_into_tiles(length: int, stride: int) -> list[TileSpan]:
    """Return overlapping tiles of equal size whose valid parts partition `length` pixels, a multiple of `stride`."""
    overlap = 2 * TILE_MARGIN_PIXELS
    tile_count = max(1, math.ceil((length - overlap) / _MAX_TILE_SIDE_PIXELS))
    unaligned_side = (length - overlap) / tile_count + overlap
    side = min(length, math.ceil(unaligned_side / stride) * stride)
    starts = [min(index * (side - overlap), length - side) for index in range(tile_count)]
    seams = [0, *(start + TILE_MARGIN_PIXELS for start in starts[1:]), length]
    return [TileSpan(start, start + side, seams[index], seams[index + 1]) for index, start in enumerate(starts)]


def generate_sliding_windows(levels: Sequence[PyramidLevel], side: int, stride: int) -> np.ndarray:
    """Return the boxes, in pixels of the photo, of the sliding windows that the paper's method classifies.

    Each of `levels` that can hold a window gets windows that are `side` pixels wide and `stride` pixels apart.
    """
    boxes = []
    for level_index, level in enumerate(levels):
        width, height = get_level_size(level)
        xs = list_window_starts(width, side, stride)
        ys = list_window_starts(height, side, stride)
        corners = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
        boxes.append(np.hstack([corners, corners + side]) * 2.0**level_index)
        if min(width, height) < 2 * side:
            break
    return np.vstack(boxes)


def list_window_starts(length: int, side: int, stride: int) -> list[int]:
    """Return offsets, `stride` apart, of windows of `side` along `length` pixels. The last one ends at the edge."""
    return [*range(0, length - side, stride), max(0, length - side)]


def compute_patch_extents(boxes: np.ndarray, context_factor: float) -> np.ndarray:
    """Return the square that the patch classifier sees for each of `boxes`: `context_factor` times its length."""
    sides = np.maximum(get_lengths(boxes) * context_factor, _MIN_PATCH_EXTENT_PIXELS)
    return make_boxes(get_centers(boxes), sides[..., None])


def convert_levels_to_arrays(levels: list[Image.Image]) -> list[PyramidLevel]:
    """Return `levels` as arrays, which are faster to crop. Level 0 stays an image, since it is too large to copy."""
    return [levels[0], *map(np.asarray, levels[1:])]


def get_level_size(level: PyramidLevel) -> tuple[int, int]:
    """Return the (width, height) of `level`."""
    return (level.shape[1], level.shape[0]) if isinstance(level, np.ndarray) else level.size


def extract_patches(
    levels: Sequence[PyramidLevel], extents: np.ndarray, side: int, finest_level: int = 0
) -> np.ndarray:
    """Resample each of `extents` from the one of `levels` that is nearest to its scale.

    Args:
        levels: The photo's pyramid.
        extents: Boxes in pixels of the photo, shape (N, 4).
        side: The width and height of each patch, in pixels.
        finest_level: The index of the finest level that may be read.

    Returns:
        uint8 RGB patches, shape (N, side, side, 3). They are black beyond the photo's edges.
    """
    patches = np.zeros((len(extents), side, side, 3), np.uint8)
    level_indices = np.log2(get_sizes(extents)[:, 0] / side).round().clip(finest_level, len(levels) - 1).astype(int)
    level_extents = extents / 2.0 ** level_indices[:, None]
    # Each crop has a border for interpolation.
    crop_boxes = (np.floor(level_extents) + np.array([-1, -1, 2, 2])).astype(int).clip(0)
    pixel_sizes = get_sizes(level_extents) / side
    # OpenCV's coordinates refer to the centers of pixels.
    first_pixel_centers = level_extents[:, :2] - crop_boxes[:, :2] + pixel_sizes / 2 - 0.5
    transforms = np.concatenate([pixel_sizes[:, None] * np.eye(2), first_pixel_centers[..., None]], 2)  # (N, 2, 3)
    for patch, level_index, box, transform in zip(patches, level_indices.tolist(), crop_boxes.tolist(), transforms):
        pixels = _crop_level(levels[level_index], *box)
        if pixels.size:
            cv2.warpAffine(pixels, transform, (side, side), dst=patch, flags=_WARP_FLAGS)
    return patches


def _crop_level(level: PyramidLevel, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    if isinstance(level, np.ndarray):
        return level[top:bottom, left:right]
    return np.asarray(level.crop((left, top, right, bottom)))
