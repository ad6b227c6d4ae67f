"""Color and texture statistics of a frame, which are the inputs of the learnt quality check.

`edge/quality.onnx` is fitted to these exact definitions. After changing one, run `train quality` again.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from edge.imaging.pyramid import find_thumbnail_level

# Half-open ranges of hue, in degrees. Red continues past 360, so that pink is a single range.
type HueRange = tuple[int, int]
LEAF_HUES = (36, 176)
GREEN_HUES = (48, 176)
# Maps Pillow's hues, 0 to 255, to degrees from 10 to 369.
_DEGREES_BY_PILLOW_HUE = ((np.arange(256) * 360 // 255 - 10) % 360 + 10).astype(np.int16)

THUMBNAIL_SIDE_PIXELS = 160
SAMPLE_GRID_SIDE = THUMBNAIL_SIDE_PIXELS // 2
_PATCH_SIDE_PIXELS = 32
_FINE_PATCHES_PER_SIDE = 7
_COARSE_PATCHES_PER_SIDE = 5
_BAND_FREQUENCIES = (1.8, 3.2, 5.5, 9, 14)  # The center of each band of the spectrum, in cycles per patch.
_DIRECTION_COUNT = 8
_MACROBLOCK_SIDE_PIXELS = 8  # At level 1. A video decoder that loses data repeats blocks of this size.
_NOISE_FLOOR = 0.1  # In gray levels. It is added before a logarithm, so that a flat patch has finite statistics.


@dataclass(frozen=True)
class FrameFeatures:
    """The inputs of the quality network for one frame.

    Attributes:
        thumbnail: The frame resized to a square, as uint8 RGB of shape (160, 160, 3).
        pixel_samples: Single pixels on a regular grid, which keep the color of thin blades. Shape (80, 80, 3).
        fine_texture: Statistics of patches at half size, the scale of a small lesion. Shape (49, statistic count).
        coarse_texture: The same at the scale of the whole frame, for close-ups. Shape (25, statistic count).
        frame_statistics: Color histograms, the spread of the colors, and the frame's size, as one vector.
    """

    thumbnail: np.ndarray
    pixel_samples: np.ndarray
    fine_texture: np.ndarray
    coarse_texture: np.ndarray
    frame_statistics: np.ndarray


def extract_frame_features(levels: list[Image.Image]) -> FrameFeatures:
    """Return the features of the photo whose pyramid is `levels`. Level 0 of a large photo is not read."""
    thumbnail_level = levels[find_thumbnail_level(levels)]
    thumbnail_size = (THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS)
    thumbnail = np.asarray(thumbnail_level.resize(thumbnail_size, Image.Resampling.BILINEAR))
    pixel_samples = np.asarray(levels[1].resize((SAMPLE_GRID_SIDE, SAMPLE_GRID_SIDE), Image.Resampling.NEAREST))
    log_sides = np.log2(sorted(levels[0].size))
    return FrameFeatures(
        thumbnail=thumbnail,
        pixel_samples=pixel_samples,
        fine_texture=_compute_texture_statistics(_sample_patches(levels[1], _FINE_PATCHES_PER_SIDE)),
        coarse_texture=_compute_texture_statistics(_sample_patches(thumbnail_level, _COARSE_PATCHES_PER_SIDE)),
        frame_statistics=np.concatenate([_compute_color_statistics(pixel_samples), log_sides], dtype=np.float32),
    )


def compute_hue_fraction(image: Image.Image, hues: HueRange) -> float:
    """Return the fraction of the RGB `image` whose hue is in the range `hues`."""
    return float(compute_hue_mask(image, hues).mean())


def compute_hue_mask(image: Image.Image, hues: HueRange) -> np.ndarray:
    """Return where the hue of the RGB `image` is in the range `hues`. Gray and black pixels have no hue."""
    hue, saturation, value = (np.asarray(band) for band in image.convert("HSV").split())
    has_hue = (saturation.astype(np.uint16) * value >= 10 * 255) & (saturation >= 28) & (value >= 30)
    degrees = _DEGREES_BY_PILLOW_HUE.take(hue)
    start, stop = hues
    return np.asarray(has_hue & (degrees >= start) & (degrees < stop))


def _sample_patches(level: Image.Image, patches_per_side: int) -> np.ndarray:
    """Return gray patches from a regular grid over `level`, as float32 of shape (patches_per_side**2, 32, 32)."""
    side = _PATCH_SIDE_PIXELS
    if min(level.size) < side:
        level = level.resize((max(level.width, side), max(level.height, side)), Image.Resampling.BILINEAR)
    strip = Image.new("RGB", (side, side * patches_per_side**2))
    for index in range(patches_per_side**2):
        row, column = divmod(index, patches_per_side)
        left = (level.width - side) * (2 * column + 1) // (2 * patches_per_side)
        top = (level.height - side) * (2 * row + 1) // (2 * patches_per_side)
        strip.paste(level.crop((left, top, left + side, top + side)), (0, index * side))
    return np.asarray(strip.convert("L"), np.float32).reshape(-1, side, side)


def _compute_texture_statistics(patches: np.ndarray) -> np.ndarray:
    """Return logarithmic statistics of `patches`, with shape (patch count, statistic count).

    Defocus removes the high bands of the spectrum in every direction, and shake removes them in one direction.
    """
    brightness = patches.mean((1, 2))
    transform, band_weights = _build_spectrum_filters()
    # On patches this small, two matrix products are several times as fast as NumPy's FFT.
    centered_rows = (patches - brightness[:, None, None]).reshape(-1, _PATCH_SIDE_PIXELS)
    row_spectra = centered_rows @ transform[: _PATCH_SIDE_PIXELS // 2 + 1].T
    spectra = transform @ row_spectra.reshape(len(patches), _PATCH_SIDE_PIXELS, -1)
    power = (spectra.real**2 + spectra.imag**2).reshape(len(patches), -1)
    band_amplitudes = np.sqrt(power @ band_weights.T)
    row_statistics = _compute_row_statistics(patches)
    column_statistics = _compute_row_statistics(np.ascontiguousarray(patches.transpose(0, 2, 1)))
    return np.log(np.column_stack([band_amplitudes, row_statistics, column_statistics, brightness]) + _NOISE_FLOOR)


def _compute_row_statistics(patches: np.ndarray) -> np.ndarray:
    """Return how much the rows of `patches` differ, with shape (patch count, 4).

    Pixelation concentrates the differences in a few rows. Smearing removes them between rows or between macroblocks.
    """
    row_differences = np.sort(np.abs(np.diff(patches, axis=1)).mean(2))
    block_differences = np.abs(patches[:, _MACROBLOCK_SIDE_PIXELS:] - patches[:, :-_MACROBLOCK_SIDE_PIXELS])
    lower_quartile = row_differences[:, _PATCH_SIDE_PIXELS // 4]
    second_largest = row_differences[:, -2]
    return np.column_stack([lower_quartile, row_differences.mean(1), second_largest, block_differences.mean((1, 2))])


@functools.cache
def _build_spectrum_filters() -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix of a windowed Fourier transform, and weights that average power by band and direction."""
    side = _PATCH_SIDE_PIXELS
    taper = np.hanning(side + 2)[1:-1]
    transform = np.fft.fft(np.diag(taper / np.linalg.norm(taper)), axis=0)  # (frequencies, pixels)

    frequencies = (np.fft.rfftfreq(side, 1 / side) + 1j * np.fft.fftfreq(side, 1 / side)[:, None]).ravel()
    octave_offsets = np.log2(np.maximum(np.abs(frequencies), 0.1) / np.array(_BAND_FREQUENCIES)[:, None])
    directions = np.arange(_DIRECTION_COUNT)[:, None] * np.pi / _DIRECTION_COUNT
    radial_weights = np.exp(-8 * octave_offsets**2)  # (bands, frequencies)
    angular_weights = np.cos(np.angle(frequencies) - directions) ** 48  # (directions, frequencies)
    weights = (radial_weights[:, None] * angular_weights).reshape(-1, len(frequencies))
    weights[weights < 1e-4] = 0  # Subnormal numbers would slow the arithmetic down.
    return transform.astype(np.complex64), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _compute_color_statistics(pixels: np.ndarray) -> np.ndarray:
    """Return histograms of the RGB `pixels`, and their spread along each principal axis of color.

    A tinted gray image has no spread along two of the three axes.
    """
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    is_colored = cv2.inRange(hsv, (0, 24, 40), (180, 255, 255))
    hue_counts = cv2.calcHist([hsv], [0, 1], is_colored, [18, 3], [0, 180, 0, 256])
    value_counts = cv2.calcHist([hsv], [2], None, [16], [0, 256])
    fractions = np.concatenate([hue_counts.ravel(), value_counts.ravel()]) / is_colored.size

    colors = pixels.reshape(-1, 3).T.astype(np.float32, order="C")
    colors -= colors.mean(1, keepdims=True)
    covariance = np.einsum("in,jn->ij", colors, colors, dtype=float) / is_colored.size
    deviations = np.sqrt(np.abs(np.linalg.eigvalsh(covariance)))
    return np.concatenate([np.sqrt(fractions), np.log(deviations + _NOISE_FLOOR)])
