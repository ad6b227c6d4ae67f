"""Exact checks of a photo's exposure and color, and the meters for aiming a camera.

Every function takes `levels`, the photo's pyramid. The other faults are left to `edge.inference.frame_quality`.
"""

import numpy as np
from PIL import Image

from edge.imaging import reasons
from edge.imaging.frame_analysis import GREEN_HUES, compute_hue_fraction
from edge.imaging.pyramid import find_thumbnail_level

_BRIGHTNESS_PERCENTILE = 97
_MIN_BRIGHTNESS = 40  # Of 255, at that percentile.
_CHROMA_PERCENTILE = 99.5
_MIN_CHROMA = 14  # The difference between a pixel's highest and lowest channel, of 255, at that percentile.
_PINK_HUES = (270, 370)
_MIN_INFRARED_PINK_FRACTION = 0.5
_MAX_INFRARED_GREEN_FRACTION = 0.005
_EDGE_PERCENTILE = 99.7
_GRADIENT_SAMPLE_COUNT = 100_000


def check_exposure_and_color(levels: list[Image.Image]) -> str | None:
    """Return the reason why the photo in `levels` is not worth searching for lesions, or None."""
    thumbnail_index = find_thumbnail_level(levels)
    channels = np.asarray(levels[thumbnail_index]).reshape(-1, 3).T.copy()  # (3, N)
    brightness = channels.max(0)
    if _compute_percentile(brightness, _BRIGHTNESS_PERCENTILE) < _MIN_BRIGHTNESS:
        return reasons.TOO_DARK
    chroma = brightness - channels.min(0)
    if _compute_percentile(chroma, _CHROMA_PERCENTILE) < _MIN_CHROMA:
        return reasons.NO_COLOR
    return None


def has_infrared_cast(levels: list[Image.Image]) -> bool:
    """Return whether the photo in `levels` is mostly pink with no green, as leaves are with no infrared filter."""
    level = levels[find_thumbnail_level(levels) + 1]
    is_pink = compute_hue_fraction(level, _PINK_HUES) > _MIN_INFRARED_PINK_FRACTION
    return is_pink and compute_hue_fraction(level, GREEN_HUES) < _MAX_INFRARED_GREEN_FRACTION


def measure_sharpness(levels: list[Image.Image]) -> int:
    """Return the sharpness of the photo in `levels`, from 0 to 100, for focusing a camera.

    It is the steepness of the edges at full size, as a percentage of their steepness at an eighth of that size.
    """
    fine_gradient = _measure_edge_gradient(levels, 0)
    coarse_gradient = _measure_edge_gradient(levels, 3)
    return min(round(100 * fine_gradient / max(coarse_gradient, 1)), 100)


def measure_brightness(levels: list[Image.Image]) -> int:
    """Return the mean brightness of the photo in `levels`, from 0 to 100."""
    gray_thumbnail = np.asarray(levels[find_thumbnail_level(levels)].convert("L"))
    return round(float(gray_thumbnail.mean()) / 2.55)


def _measure_edge_gradient(levels: list[Image.Image], level_index: int) -> int:
    """Return the gradient of the steepest edges at `level_index`, or at the last level if there are too few."""
    level = levels[min(level_index, len(levels) - 1)]
    return _compute_percentile(_sample_gradients(level), _EDGE_PERCENTILE)


def _sample_gradients(level: Image.Image) -> np.ndarray:
    """Return the larger of the horizontal and vertical difference in green, on a regular sample of pixels."""
    green = np.asarray(level.getchannel("G"))
    step = int((level.width * level.height / _GRADIENT_SAMPLE_COUNT) ** 0.5) + 1
    samples = green[:-1:step, :-1:step].astype(np.int16)
    # Annotated, because mypy takes minutes to resolve NumPy's overloads if these expressions are nested.
    vertical: np.ndarray = green[1::step, :-1:step] - samples
    horizontal: np.ndarray = green[:-1:step, 1::step] - samples
    return np.maximum(np.abs(vertical), np.abs(horizontal))


def _compute_percentile(values: np.ndarray, percentile: float) -> int:
    """Return the `percentile` of the small non-negative integers `values`, from a histogram instead of a sort."""
    cumulative_counts = np.bincount(values.ravel()).cumsum()
    return int(cumulative_counts.searchsorted(values.size * percentile / 100))
