"""Choosing the candidates that the backbone examines, and preparing its inputs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from edge.inference.boxes import apply_non_max_suppression, get_centers, get_lengths, make_boxes
from edge.inference.scores import BLAST_COLUMN, apply_sigmoid, compute_damage_scores, to_logit
from edge.inference.tiling import PyramidLevel, extract_patches, get_level_size

CROP_SIDE_PIXELS = 112
THUMBNAIL_SIDE_PIXELS = 224

_CROP_CONTEXT_FACTOR = 2.5  # A crop's extent, as a multiple of its candidate's longer side.
_MIN_CROP_EXTENT_PIXELS = 80
_MAX_SURVIVOR_OVERLAP = 0.4
# A box that fits into its photo more often than this has more opportunities to be false, so its survival score falls
# with the logarithm of that count. A lone speck in a 12 MP frame needs a damage score of about 0.99.
_REFERENCE_POSITION_COUNT = 100
_PENALTY_LOGITS_PER_LOG_POSITION = 0.7
# The number of crops for one photo, which bounds the backbone's time.
_BASE_CROP_COUNT = 6
_CROPS_PER_MEGAPIXEL = 4
_MAX_CROP_COUNT = 48
# A candidate's length as a fraction of the photo's. The thumbnail does not resolve a shorter one, and fully
# resolves a longer one.
_VISIBILITY_RANGE = (0.02, 0.03)


def compute_survival_scores(boxes: np.ndarray, probabilities: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the scores that a model's `survivor_threshold` applies to, for `boxes` in a photo of `size`.

    `probabilities` are the patch classifier's. A healthy frame has many small marks, so one that does not look like
    blast needs a higher damage score.
    """
    damage_scores = compute_damage_scores(probabilities)
    position_counts = size[0] * size[1] / get_lengths(boxes) ** 2
    penalties = _PENALTY_LOGITS_PER_LOG_POSITION * np.log(np.maximum(position_counts / _REFERENCE_POSITION_COUNT, 1))
    return np.maximum(probabilities[:, BLAST_COLUMN], apply_sigmoid(to_logit(damage_scores) - penalties))


def select_survivors(boxes: np.ndarray, probabilities: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    """Return the indices of the distinct `boxes` for which `is_eligible`, in order of priority.

    `probabilities` are the patch classifier's. What may be blast comes first, so that one blast lesion among many
    other spots gets a crop.
    """
    damage_scores = compute_damage_scores(probabilities)
    indices = np.argsort(-(damage_scores + probabilities[:, BLAST_COLUMN]), kind="stable")
    indices = indices[is_eligible[indices]]
    return indices[apply_non_max_suppression(boxes[indices], _MAX_SURVIVOR_OVERLAP, suppress_nested=False)]


def get_max_crop_count(size: tuple[int, int]) -> int:
    """Return the number of survivors that the backbone examines in a photo of `size`."""
    width, height = size
    return min(_BASE_CROP_COUNT + int(_CROPS_PER_MEGAPIXEL * width * height / 1e6), _MAX_CROP_COUNT)


def compute_visibility(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return how well the thumbnail of a photo of `size` shows each of `boxes`, from 0 to 1."""
    return np.interp(get_lengths(boxes) / max(size), _VISIBILITY_RANGE, (0, 1))


def extract_crops(levels: Sequence[PyramidLevel], boxes: np.ndarray, finest_level: int) -> np.ndarray:
    """Return each of `boxes` with its surroundings as uint8 (N, side, side, 3), from `levels[finest_level:]`."""
    photo_length = max(get_level_size(levels[0]))
    extents = np.maximum(_CROP_CONTEXT_FACTOR * get_lengths(boxes), _MIN_CROP_EXTENT_PIXELS)
    extents = np.minimum(extents, photo_length)
    return extract_patches(levels, make_boxes(get_centers(boxes), extents[:, None]), CROP_SIDE_PIXELS, finest_level)


def extract_thumbnail(levels: Sequence[PyramidLevel]) -> np.ndarray:
    """Return the whole photo with the pyramid `levels`, resized to a square, as uint8 (side, side, 3)."""
    large_levels = [level for level in levels if min(get_level_size(level)) >= THUMBNAIL_SIDE_PIXELS]
    level = large_levels[-1] if large_levels else levels[0]
    image = Image.fromarray(level) if isinstance(level, np.ndarray) else level
    return np.asarray(image.resize((THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS), Image.Resampling.BICUBIC))


def match_examined_candidates(probabilities: np.ndarray, examined_count: int) -> np.ndarray:
    """Return, for each survivor, the index of the examined one whose crop stands for it.

    The first `examined_count` stand for themselves. Any other gets the examined survivor with the most similar
    `probabilities` from the patch classifier.
    """
    indices = np.arange(len(probabilities))
    if examined_count < len(probabilities):
        logits = np.log(probabilities + 0.01)
        distances = np.linalg.norm(logits[examined_count:, None] - logits[:examined_count], axis=-1)
        indices[examined_count:] = distances.argmin(1)
    return indices
