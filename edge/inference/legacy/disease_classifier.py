"""The stage for damage that is large in its photo: extracting close-ups of it, and applying the resulting evidence.

A network embeds the close-ups, and `Exemplars.compute_evidence` turns their pooled features into `evidence`, which has
one value for each class. The evidence affects each candidate in proportion to its `visibility`.
"""

from collections.abc import Sequence

import numpy as np

from edge.inference.boxes import SAME_LESION_OVERLAP, apply_non_max_suppression, get_centers, get_lengths, make_boxes
from edge.inference.legacy.exemplars import compute_blast_margin
from edge.inference.scores import BACKGROUND_COLUMN, BLAST_COLUMN, SATURATED_SCORE, apply_sigmoid, to_logit
from edge.inference.tiling import PyramidLevel, extract_patches

MIN_CLOSE_UP_FRACTION = 0.15  # The smallest extent of a close-up, as a fraction of the photo's length.
MAX_DAMAGE_BIAS_LOGITS = 1.0

# Visibility rises from 0 to 1 as a candidate's length goes through this range, in fractions of the photo's length.
_VISIBILITY_LENGTH_RANGE = (0.02, 0.03)
_MAX_REGION_COUNT = 4
_MIN_REGION_DAMAGE_SCORE = 0.5  # The visible candidate with the highest score is selected even below this.
_CLOSE_UP_COUNT = 8
_CLOSE_UP_CONTEXT_FACTOR = 2.0  # The extent of a close-up, as a multiple of its candidate's length.
# Logits per unit of evidence. The patch classifier recognizes blast about as well as this classifier does, and the
# other diseases less well.
_BLAST_EVIDENCE_WEIGHT = 4.0
_DISEASE_EVIDENCE_WEIGHT = 15.0
_DAMAGE_EVIDENCE_WEIGHT = 3.0
_HEALTHY_EVIDENCE = 0.3  # From this evidence for the background, a photo is more likely healthy than not.


def compute_visibility(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the weight of the evidence, from 0 to 1, for each of `boxes` in a photo of `size`."""
    return np.interp(get_lengths(boxes) / max(size), _VISIBILITY_LENGTH_RANGE, (0, 1))


def select_regions(
    boxes: np.ndarray, damage_scores: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `boxes` that are largest and have the highest `damage_scores`, and a weight for each.

    Both arrays are empty if no box is visible in a photo of `size`.
    """
    visibility = compute_visibility(boxes, size)
    indices = np.argsort(-np.minimum(damage_scores, SATURATED_SCORE), kind="stable")
    indices = indices[visibility[indices] > 0]
    damage_count = (damage_scores[indices] > _MIN_REGION_DAMAGE_SCORE).sum()
    indices = indices[: max(1, damage_count)]
    indices = indices[apply_non_max_suppression(boxes[indices], SAME_LESION_OVERLAP, suppress_nested=True)]
    weights = (damage_scores**2 * visibility * np.sqrt(get_lengths(boxes)))[indices] + 1e-9
    top_ranks = np.argsort(-weights, kind="stable")[:_MAX_REGION_COUNT]
    return boxes[indices[top_ranks]], weights[top_ranks]


def extract_close_ups(
    levels: Sequence[PyramidLevel], boxes: np.ndarray, side: int, photo_length: float, finest_level: int
) -> np.ndarray:
    """Return eight close-ups, shape (8, side, side, 3), that cycle through `boxes`, each in a different orientation.

    `photo_length` is the photo's longer side, in the same pixels as `boxes`. `levels`, `side` and `finest_level` are
    as in `extract_patches`.
    """
    boxes = boxes[np.arange(_CLOSE_UP_COUNT) % len(boxes)]
    extents = np.clip(_CLOSE_UP_CONTEXT_FACTOR * get_lengths(boxes), MIN_CLOSE_UP_FRACTION * photo_length, photo_length)
    patches = extract_patches(levels, make_boxes(get_centers(boxes), extents[:, None]), side, finest_level)
    close_ups = []
    for index, patch in enumerate(patches):
        flipped_patch = patch[::-1] if index % 2 else patch
        close_ups.append(np.rot90(flipped_patch, k=index + index // 4))
    return np.stack(close_ups)


def pool_features(features: np.ndarray, region_weights: np.ndarray) -> np.ndarray:
    """Return the mean of the close-ups' `features`, in which each region has its weight in `region_weights`."""
    region_indices = np.arange(_CLOSE_UP_COUNT) % len(region_weights)
    close_up_weights = (region_weights / np.bincount(region_indices))[region_indices]
    return np.average(features, axis=0, weights=close_up_weights).astype(np.float32)


def compute_blast_biases(evidence: np.ndarray, visibility: np.ndarray, blast_logit_bias: float) -> np.ndarray:
    """Return the logits that `evidence` and the model's `blast_logit_bias` add to each blast probability."""
    # The model's bias fades out in a photo that looks healthy, where it would turn chance detections into blast.
    model_bias = blast_logit_bias * np.interp(evidence[BACKGROUND_COLUMN], (0, _HEALTHY_EVIDENCE), (1, 0))
    return np.asarray(visibility * (_BLAST_EVIDENCE_WEIGHT * compute_blast_margin(evidence) + model_bias))


def apply_evidence(
    disease_probabilities: np.ndarray, blast_biases: np.ndarray, evidence: np.ndarray, visibility: np.ndarray
) -> np.ndarray:
    """Return `disease_probabilities` with `blast_biases` applied to blast, and `evidence` to the other diseases."""
    blast_probabilities = apply_sigmoid(to_logit(disease_probabilities[:, :1]) + blast_biases[:, None])
    evidence_logits = _DISEASE_EVIDENCE_WEIGHT * visibility[:, None] * evidence[BLAST_COLUMN + 1 :]
    other_weights = disease_probabilities[:, 1:] * np.exp(evidence_logits)
    other_probabilities = (1 - blast_probabilities) * other_weights / other_weights.sum(1, keepdims=True)
    return np.hstack([blast_probabilities, other_probabilities])


def compute_damage_biases(evidence: np.ndarray, visibility: np.ndarray) -> np.ndarray:
    """Return the logits that `evidence` adds to each score for other damage. They are negative in a healthy photo."""
    bias = _DAMAGE_EVIDENCE_WEIGHT * (_HEALTHY_EVIDENCE - evidence[BACKGROUND_COLUMN])
    return np.asarray(visibility * np.clip(bias, -MAX_DAMAGE_BIAS_LOGITS, MAX_DAMAGE_BIAS_LOGITS))
