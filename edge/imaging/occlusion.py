"""An exact check for a canopy that is mostly hidden behind something flat, such as dried mud on the lens.

The learnt quality check takes such an occlusion for a backdrop. What remains visible tells them apart: the blades of a
canopy point in many directions, and a leaf on a backdrop points in one.
"""

import numpy as np
from PIL import Image

from edge.imaging.frame_analysis import GREEN_HUES, compute_hue_mask
from edge.imaging.pyramid import find_thumbnail_level

_BLOCK_SIDE_PIXELS = 8
_MAX_FLAT_CONTRAST = 3.0  # In gray levels per pixel.
_MIN_CANOPY_CONTRAST = 9.0
_MIN_HIDDEN_FRACTION = 0.55
_MIN_CANOPY_BLOCK_COUNT = 12
_MAX_CANOPY_COHERENCE = 0.6  # The coherence is 1 if all edges are parallel, and 0 if no direction prevails.
# Limits on the fraction of a block's pixels that are green.
_MAX_HIDDEN_GREEN_FRACTION = 0.2
_MIN_CANOPY_GREEN_FRACTION = 0.7
_MIN_PLANT_GREEN_FRACTION = 0.1


def is_canopy_hidden(levels: list[Image.Image]) -> bool:
    """Return whether most of the photo in `levels` is flat and not green, while the rest shows a canopy."""
    thumbnail = levels[find_thumbnail_level(levels)]
    green_fractions = _average_blocks(compute_hue_mask(thumbnail, GREEN_HUES)[1:, 1:])
    gray = np.asarray(thumbnail.convert("L"), np.float32)
    # Gradients along the two diagonals. Their products form each block's structure tensor.
    falling: np.ndarray = gray[1:, 1:] - gray[:-1, :-1]
    rising: np.ndarray = gray[:-1, 1:] - gray[1:, :-1]
    energies = _average_blocks(falling**2 + rising**2) / 2
    contrasts = np.sqrt(energies)

    is_hidden = (green_fractions < _MAX_HIDDEN_GREEN_FRACTION) & (contrasts < _MAX_FLAT_CONTRAST)
    if is_hidden.mean() < _MIN_HIDDEN_FRACTION:
        return False
    is_canopy = green_fractions > _MIN_CANOPY_GREEN_FRACTION
    plant_block_count = np.count_nonzero(green_fractions > _MIN_PLANT_GREEN_FRACTION)
    if np.count_nonzero(is_canopy) < max(_MIN_CANOPY_BLOCK_COUNT, plant_block_count / 2):
        return False

    axial_anisotropy = _average_blocks(falling * rising)[is_canopy].mean()
    diagonal_anisotropy = _average_blocks(falling**2 - rising**2)[is_canopy].mean() / 2
    coherence = np.hypot(axial_anisotropy, diagonal_anisotropy) / (energies[is_canopy].mean() + 1)
    return bool(coherence < _MAX_CANOPY_COHERENCE and np.median(contrasts[is_canopy]) > _MIN_CANOPY_CONTRAST)


def _average_blocks(values: np.ndarray) -> np.ndarray:
    """Return the mean of the two-dimensional `values` in each square block."""
    return np.asarray(Image.fromarray(values.astype(np.float32)).reduce(_BLOCK_SIDE_PIXELS))
