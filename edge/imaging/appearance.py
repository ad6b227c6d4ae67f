"""Appearance descriptors, with which a lesion is recognized in another photo from the same camera."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from edge.domain.detection import Lesion
from edge.imaging.rendering import get_crop_extent

_TEMPLATE_SIDE = 12  # Pixels of a template, which span the lesion's length.
_MAX_SHIFT = 3  # Pixels of a template by which the detector's box may be off center.
_SEARCH_SIDE = _TEMPLATE_SIDE + 2 * _MAX_SHIFT
_SEARCH_PIXEL_INDICES = np.arange(_SEARCH_SIDE**2).reshape(_SEARCH_SIDE, _SEARCH_SIDE)
# For each shift of the template within the search region, the flat indices that it covers: (shifts, template pixels).
_SHIFTED_PIXEL_INDICES = sliding_window_view(_SEARCH_PIXEL_INDICES, (_TEMPLATE_SIDE, _TEMPLATE_SIDE)).reshape(
    -1, _TEMPLATE_SIDE**2
)
_RGB_TO_BRIGHTNESS_AND_REDNESS = np.array([[1, 1, 1], [1, -1, 0]], np.float32)
_REDNESS_CORRELATION_TOLERANCE = 0.05  # How far the redness may correlate less than the brightness at no cost.
_MIN_GROWTH_LOG_RATIO = 0.15  # A lesion whose length differs by more than this may have grown.

# The binary layout of a stored descriptor. `center` and `length` are as in `LesionObservation`.
APPEARANCE_DTYPE = np.dtype(
    [("center", "<f4", 2), ("length", "<f4"), ("pixels", "u1", (_TEMPLATE_SIDE, _TEMPLATE_SIDE, 3))]
)


@dataclass(frozen=True)
class LesionObservation:
    """A lesion in one photo, with its evidence crop."""

    lesion: Lesion
    crop: Image.Image
    photo_size: tuple[int, int]

    @property
    def center(self) -> np.ndarray:
        """The (x, y) of the lesion's center, as fractions of the photo's width and height."""
        return np.array([self.lesion.x + self.lesion.w / 2, self.lesion.y + self.lesion.h / 2]) / self.photo_size

    @property
    def length(self) -> float:
        """The longer side of the lesion's box, as a fraction of the photo's longer side."""
        return max(self.lesion.w, self.lesion.h) / max(self.photo_size)

    def encode_appearance(self) -> bytes:
        """Return the lesion's descriptor in the layout APPEARANCE_DTYPE."""
        template = self._resample_center(self.length, _TEMPLATE_SIDE)
        return np.array((self.center, self.length, template), APPEARANCE_DTYPE).tobytes()

    def compute_similarity(self, appearance: np.void) -> float:
        """Return the best correlation, at most 1, with the APPEARANCE_DTYPE record `appearance` over small shifts.

        If the lengths differ, two hypotheses are tested: that only the box has changed, and that the lesion has grown.
        """
        stored_length = float(appearance["length"])
        lengths = [stored_length]
        if abs(np.log(self.length / stored_length)) > _MIN_GROWTH_LOG_RATIO:
            lengths.append(self.length)
        template = _to_brightness_and_redness(appearance["pixels"])[:, None]  # (2, 1, template pixels)
        regions = [_to_brightness_and_redness(self._resample_center(length, _SEARCH_SIDE)) for length in lengths]
        windows = np.hstack([region[:, _SHIFTED_PIXEL_INDICES] for region in regions])  # (2, shifts, template pixels)
        brightness_correlations, redness_correlations = _compute_correlations(windows, template)
        return float(np.minimum(brightness_correlations, redness_correlations + _REDNESS_CORRELATION_TOLERANCE).max())

    def _resample_center(self, length: float, side: int) -> np.ndarray:
        """Return `side` by `side` RGB pixels from the crop's center, at the scale where `length` spans a template."""
        crop_center = self.crop.width / 2
        crop_extent = get_crop_extent(self.lesion).side
        radius = crop_center * length * max(self.photo_size) / crop_extent * side / _TEMPLATE_SIDE
        radius = min(radius, crop_center)
        box = (crop_center - radius, crop_center - radius, crop_center + radius, crop_center + radius)
        return np.asarray(self.crop.resize((side, side), Image.Resampling.BILINEAR, box))


def _to_brightness_and_redness(pixels: np.ndarray) -> np.ndarray:
    """Return two channels, shape (2, N), of the RGB `pixels`.

    They are compared separately, because a leaf's light and shade would otherwise outweigh a lesion's brown rim.
    """
    return _RGB_TO_BRIGHTNESS_AND_REDNESS @ pixels.reshape(-1, 3).T.astype(np.float32)


def _compute_correlations(windows: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Return Pearson's r, shape (channels, N), of `windows` (channels, N, pixels) and `template` (channels, 1, ...)."""
    windows = windows - windows.mean(-1, keepdims=True)
    template = template - template.mean(-1, keepdims=True)
    squared_norms = np.einsum("cnp,cnp->cn", windows, windows) * np.einsum("cnp,cnp->cn", template, template)
    return (windows @ template.swapaxes(1, 2))[..., 0] / np.sqrt(squared_norms + 1e-6)
