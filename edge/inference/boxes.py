"""Geometry of axis-aligned boxes. The last axis of a box array is (left, top, right, bottom)."""

from collections.abc import Sequence

import numpy as np

from edge.domain.detection import Lesion

SAME_LESION_OVERLAP = 0.45  # Two boxes show one lesion if more than this fraction of the smaller is in the other.

_SUPPRESSION_BLOCK_SIZE = 128  # The number of boxes that are compared with all others in one array operation.


def stack_lesion_boxes(lesions: Sequence[Lesion]) -> np.ndarray:
    """Return the boxes of `lesions`, shape (N, 4)."""
    return np.array([lesion.box for lesion in lesions]).reshape(-1, 4)


def get_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (x, y) center of each of `boxes`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (width, height) of each of `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def get_lengths(boxes: np.ndarray) -> np.ndarray:
    """Return the longer side of each of `boxes`."""
    return get_sizes(boxes).max(-1)


def make_boxes(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the boxes that have the (x, y) `centers` and the (width, height) `sizes`. The two are broadcast."""
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def clip_boxes(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Round `boxes` to integers and clip them to an image of `size`. Each keeps at least one pixel."""
    rounded_boxes = boxes.round().astype(int)
    top_left = rounded_boxes[:, :2].clip(0, np.subtract(size, 1))
    bottom_right = rounded_boxes[:, 2:].clip(top_left + 1, size)
    return np.hstack([top_left, bottom_right])


def compute_intersection_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the area that the boxes `first` and `second` have in common, broadcast over their leading axes."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def is_center_in_zone(boxes: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Return whether the center of each of `boxes` is in each of the boxes `zones`, shape (boxes, zones)."""
    centers = get_centers(boxes)[:, None]
    return np.asarray(((centers >= zones[:, :2]) & (centers <= zones[:, 2:])).all(-1))


def is_center_in_any_zone(boxes: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Return whether the center of each of `boxes` is in any of the boxes `zones`."""
    return np.asarray(is_center_in_zone(boxes, zones).any(1))


def apply_non_max_suppression(boxes: np.ndarray, max_overlap: float, suppress_nested: bool) -> np.ndarray:
    """Return the indices of the `boxes` that do not duplicate an earlier box that is retained.

    Args:
        boxes: Shape (N, 4), in descending order of priority.
        max_overlap: Two boxes are duplicates if their intersection exceeds this fraction of the reference area.
        suppress_nested: If true, the reference is the smaller box, so a part duplicates the whole. If false, it is
            the larger box, so the same location is retained at different scales.
    """
    areas = get_sizes(boxes).prod(-1)
    select_reference_area = np.minimum if suppress_nested else np.maximum
    is_suppressed = np.zeros(len(boxes), bool)
    for start in range(0, len(boxes), _SUPPRESSION_BLOCK_SIZE):
        # The matrices have a row for each remaining box of this block, and a column for each box from `start` on.
        indices = start + np.flatnonzero(~is_suppressed[start : start + _SUPPRESSION_BLOCK_SIZE])
        intersections = compute_intersection_area(boxes[indices, None], boxes[start:])
        is_duplicate = intersections > max_overlap * select_reference_area(areas[indices, None], areas[start:])
        is_duplicate &= np.arange(start, len(boxes)) > indices[:, None]
        for row in np.flatnonzero(is_duplicate.any(1)):
            if not is_suppressed[indices[row]]:
                is_suppressed[start:] |= is_duplicate[row]
    return np.flatnonzero(~is_suppressed)
