"""Converting between boxes, masks and polygons in a working image, which is a resampled part of a photo.

Masks are uint8 arrays of 0 and 1, with the shape of the working image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from edge.domain.detection import Lesion
from edge.domain.severity import Outline, Polygon
from edge.imaging.pyramid import get_finest_level
from edge.inference.tiling import extract_patches

_POLYGON_TOLERANCE_PIXELS = 0.7
_MIN_OUTLINE_PIXEL_COUNT = 3


@dataclass(frozen=True)
class WorkingImage:
    """A resampled part of a photo."""

    pixels: np.ndarray  # uint8 RGB, (height, width, 3).
    pixel_size: float  # The side of one of these pixels, in pixels of the photo.
    origin: tuple[float, float] = (0, 0)  # The position of the top left corner in the photo.

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width, in pixels."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def get_window(self, lesion: Lesion, margin_fraction: float = 0) -> tuple[slice, slice]:
        """Return the rows and columns of the box of `lesion`, with each side moved out by `margin_fraction`.

        That is a fraction of the lesion's length. A negative one shrinks the box.
        """
        margin = margin_fraction * max(lesion.w, lesion.h)
        height, width = self.shape
        x = lesion.x - self.origin[0]
        y = lesion.y - self.origin[1]
        rows = _make_slice((y - margin) / self.pixel_size, (y + lesion.h + margin) / self.pixel_size, height)
        columns = _make_slice((x - margin) / self.pixel_size, (x + lesion.w + margin) / self.pixel_size, width)
        return rows, columns

    def get_center(self, lesion: Lesion) -> tuple[float, float]:
        """Return the (x, y) of the center of `lesion` in this image."""
        rows, columns = self.get_window(lesion)
        return (columns.start + columns.stop - 1) / 2, (rows.start + rows.stop - 1) / 2

    def trace_polygons(self, mask: np.ndarray) -> tuple[Polygon, ...]:
        """Return the outer boundary of each region in `mask`, in pixels of the photo."""
        return tuple(self._to_photo_polygon(contour) for contour in find_contours(mask))

    def trace_outline(self, mask: np.ndarray) -> Outline | None:
        """Return the outline of the one lesion in `mask`, or None if it is too small. Parts get a convex hull."""
        pixel_count = cv2.countNonZero(mask)
        if pixel_count < _MIN_OUTLINE_PIXEL_COUNT:
            return None
        contours = find_contours(mask)
        boundary = contours[0] if len(contours) == 1 else cv2.convexHull(np.vstack(contours))
        return Outline(
            polygon=self._to_photo_polygon(boundary),
            area_pixels=pixel_count * self.pixel_size**2,
            length_pixels=measure_diameter(boundary) * self.pixel_size,
        )

    def _to_photo_polygon(self, contour: np.ndarray) -> Polygon:
        vertices = cv2.approxPolyDP(contour, _POLYGON_TOLERANCE_PIXELS, closed=True).reshape(-1, 2)
        photo_vertices = (vertices + 0.5) * self.pixel_size + self.origin
        return tuple((x, y) for x, y in photo_vertices.round(1).tolist())


def resample_photo(levels: list[Image.Image], side: int) -> WorkingImage:
    """Return the photo in `levels` with a longer side of `side`, so that its resolution affects no measurement."""
    pixel_size = max(levels[0].size) / side
    level_index = min(max(int(math.log2(pixel_size)), 0), len(levels) - 1)
    size = [max(round(length / pixel_size), 1) for length in levels[0].size]
    return WorkingImage(cv2.resize(np.asarray(levels[level_index]), size, interpolation=cv2.INTER_LINEAR), pixel_size)


def resample_lesion(levels: list[Image.Image], lesion: Lesion, side: int, context_factor: float) -> WorkingImage:
    """Return a square, `side` pixels wide, of the photo in `levels` around `lesion`.

    It spans `context_factor` times the lesion's length, and is black beyond the photo's edges.
    """
    extent = context_factor * max(lesion.w, lesion.h)
    left = lesion.x + (lesion.w - extent) / 2
    top = lesion.y + (lesion.h - extent) / 2
    boxes = np.array([[left, top, left + extent, top + extent]])
    patches = extract_patches(levels, boxes, side, get_finest_level(levels[0].size, lesion.disease))
    return WorkingImage(patches[0], extent / side, (left, top))


def find_contours(mask: np.ndarray) -> Sequence[np.ndarray]:
    """Return the outer contour of each region in `mask`."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return contours


def measure_diameter(points: np.ndarray) -> float:
    """Return the diameter of the smallest circle that encloses the pixels at `points`."""
    _, radius = cv2.minEnclosingCircle(points)
    return 2 * radius + 1


def fill_holes(mask: np.ndarray, max_hole_area: float = math.inf) -> np.ndarray:
    """Return `mask` with every hole of at most `max_hole_area` pixels filled. `mask` is not modified."""
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = []
    for index, contour in enumerate(contours):
        has_parent = hierarchy[0, index, 3] >= 0
        if has_parent and cv2.contourArea(contour) <= max_hole_area:
            holes.append(contour)
    return cv2.fillPoly(mask.copy(), holes, 1) if holes else mask


def _make_slice(start: float, stop: float, length: int) -> slice:
    """Round `start` and `stop` to a slice that has at least one index and lies within `length`."""
    start_index = min(round(start), length - 1) if start > 0 else 0
    return slice(start_index, min(max(round(stop), start_index + 1), length))
