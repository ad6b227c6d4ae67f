"""Selecting plant pixels by color. Every function takes uint8 RGB `pixels` of shape (height, width, 3).

Severity measurement and each stage of training were tuned with their own thresholds, so thresholds are parameters.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np


class HsvRange(NamedTuple):
    """Inclusive bounds on (hue, saturation, value). On OpenCV's scales, hue is below 180 and the others below 256."""

    lower: tuple[int, int, int]
    upper: tuple[int, int, int]


# Green and yellowing leaves, as opposed to mud, water, sky, paper, skin and deep shade.
PLANT_HSV_RANGES = (HsvRange((33, 45, 35), (85, 255, 255)), HsvRange((23, 110, 60), (33, 255, 255)))

_GREENNESS_RGB_WEIGHTS = np.array([-0.7, 1.0, -0.3], np.float32)
_GREENNESS_OFFSET = 10


def compute_plant_mask(pixels: np.ndarray, ranges: Sequence[HsvRange] = PLANT_HSV_RANGES, value: int = 1) -> np.ndarray:
    """Return a uint8 mask that is `value` where `pixels` is within any of `ranges`, and 0 elsewhere."""
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    range_masks = [cv2.inRange(hsv, hsv_range.lower, hsv_range.upper) for hsv_range in ranges]  # 0 or 255
    return functools.reduce(np.bitwise_or, range_masks) & np.uint8(value)


def compute_lab_plant_mask(pixels: np.ndarray, max_a: int = 120, min_b: int = 145) -> np.ndarray:
    """Return a uint8 mask that is 1 where `pixels` is greener than `max_a` and yellower than `min_b`.

    Both limits are exclusive, and on OpenCV's 8-bit Lab scale, where 128 is neutral.
    """
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)
    return ((lab[..., 1] < max_a) & (lab[..., 2] > min_b)).astype(np.uint8)


def compute_greenness(pixels: np.ndarray) -> np.ndarray:
    """Return a float32 excess-green index of `pixels`, which is above 0 where a pixel has a living leaf's color."""
    return pixels.astype(np.float32) @ _GREENNESS_RGB_WEIGHTS - _GREENNESS_OFFSET
