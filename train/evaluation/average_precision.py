"""Average precision for blast, which measures a model's ranking without regard to its threshold."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.metrics import average_precision_score

from edge.domain.detection import Lesion
from edge.inference.boxes import compute_intersection_area, get_sizes, is_center_in_zone

# Returns how well a lesion fits each labelled box, shape (N,). The value 0 means that they do not match.
type BoxMatcher = Callable[[Lesion, np.ndarray], np.ndarray]

_MAX_AREA_RATIO = 2  # of a lesion to the labelled box that it locates
_ALWAYS_ALLOWED_AREA_PIXELS = 48**2  # however small that box is
_MIN_IOU = 0.5


def compute_photo_average_precision(blast_scores: Sequence[float], negative_scores: Sequence[float]) -> float:
    """Return the average precision of ranking the photos with `blast_scores` above those with `negative_scores`."""
    is_blast = [True] * len(blast_scores) + [False] * len(negative_scores)
    return float(average_precision_score(is_blast, [*blast_scores, *negative_scores]))


def compute_box_average_precision(
    lesions_by_photo: Sequence[Sequence[Lesion]], boxes_by_photo: Sequence[np.ndarray], match_boxes: BoxMatcher
) -> float:
    """Return the average precision of `lesions_by_photo` against the labelled `boxes_by_photo`, each (N, 4).

    In descending order of score, each lesion takes the unmatched box that it fits best by `match_boxes`. A lesion
    that gets no box is a false positive, and a box that gets no lesion lowers the recall.
    """
    scores = []
    is_true_positive = []
    for lesions, boxes in zip(lesions_by_photo, boxes_by_photo, strict=True):
        unmatched_boxes = boxes
        for lesion in sorted(lesions, key=lambda lesion: -lesion.score):
            match_scores = match_boxes(lesion, unmatched_boxes)
            scores.append(lesion.score)
            is_true_positive.append(bool(match_scores.any()))
            if match_scores.any():
                unmatched_boxes = np.delete(unmatched_boxes, match_scores.argmax(), axis=0)
    if not any(is_true_positive):
        return 0.0
    # scikit-learn knows only the boxes that were matched, so its recall always reaches 1.
    max_recall = sum(is_true_positive) / sum(map(len, boxes_by_photo))
    return float(average_precision_score(is_true_positive, scores)) * max_recall


def match_boxes_by_center(lesion: Lesion, boxes: np.ndarray) -> np.ndarray:
    """Return the IoU of `lesion` with each of `boxes` in which it is centred and which is not much smaller, else 0."""
    max_areas = np.maximum(_MAX_AREA_RATIO * get_sizes(boxes).prod(-1), _ALWAYS_ALLOWED_AREA_PIXELS)
    is_small_enough = lesion.w * lesion.h <= max_areas
    is_centered = is_center_in_zone(np.array([lesion.box]), boxes)[0]
    return np.where(is_centered & is_small_enough, _compute_iou(lesion, boxes), 0)


def match_boxes_by_iou(lesion: Lesion, boxes: np.ndarray) -> np.ndarray:
    """Return the IoU of `lesion` with each of `boxes` where it is at least 0.5, else 0."""
    iou = _compute_iou(lesion, boxes)
    return np.where(iou >= _MIN_IOU, iou, 0)


def _compute_iou(lesion: Lesion, boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of `lesion` and each of `boxes`."""
    intersections = compute_intersection_area(np.array(lesion.box), boxes)
    return np.asarray(intersections / (lesion.w * lesion.h + get_sizes(boxes).prod(-1) - intersections))
