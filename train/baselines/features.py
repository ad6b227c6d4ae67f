"""The two hand-crafted features that the paper compares with its CNNs."""

import numpy as np
import pywt
from skimage.feature import local_binary_pattern

_NEIGHBOR_COUNT = 8
_RADIUS_PIXELS = 1
_BIN_COUNT = _NEIGHBOR_COUNT * (_NEIGHBOR_COUNT - 1) + 3  # one for each uniform pattern, and one for all the others
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def compute_haar_features(patch: np.ndarray, level: int) -> np.ndarray:
    """Return the flattened approximation band of RGB `patch` after `level` Haar wavelet decompositions."""
    approximation = pywt.wavedec2(patch.astype(np.float32), "haar", level=level, axes=(0, 1))[0]
    # The paper's low-pass filter is the mean of a pair, which is PyWavelets' filter divided by √2 on each axis.
    return (approximation / 2**level).ravel()


def compute_lbp_histograms(patch: np.ndarray, grid_size: int) -> np.ndarray:
    """Return normalised histograms of uniform local binary patterns in `grid_size` × `grid_size` blocks of `patch`.

    Returns:
        A float32 vector with 59 bins for each block, with the blocks in row-major order.
    """
    gray = (patch @ _LUMA_WEIGHTS).round().astype(np.uint8)
    codes = local_binary_pattern(gray, _NEIGHBOR_COUNT, _RADIUS_PIXELS, "nri_uniform")
    interior = slice(_RADIUS_PIXELS, -_RADIUS_PIXELS)  # border pixels lack neighbours
    histograms = []
    for block_row in np.array_split(codes[interior, interior].astype(int), grid_size):
        for block in np.array_split(block_row, grid_size, axis=1):
            histograms.append(np.bincount(block.ravel(), minlength=_BIN_COUNT) / block.size)
    return np.concatenate(histograms).astype(np.float32)
