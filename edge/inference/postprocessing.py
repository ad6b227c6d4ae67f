"""The last stage of detection: turning the fused probabilities into a photo's lesions and its diagnosis."""

from dataclasses import dataclass

import numpy as np

from edge.domain.detection import BLAST, NO_DAMAGE, UNSURE, Detection, Lesion
from edge.inference.boxes import (
    SAME_LESION_OVERLAP,
    apply_non_max_suppression,
    compute_intersection_area,
    get_lengths,
    get_sizes,
)
from edge.inference.model_metadata import ModelMetadata
from edge.inference.scores import (
    BLAST_COLUMN,
    SATURATED_SCORE,
    compute_damage_scores,
    compute_disease_probabilities,
    to_logit,
)

SUBTHRESHOLD_MARGIN_LOGITS = 1.25  # Blast candidates this far below the threshold are still reported, separately.
MAX_SUBTHRESHOLD_LESION_COUNT = 8

_MAX_BLAST_OVERLAP = 0.25  # Other damage is dropped if blast lesions cover this fraction of its box.


@dataclass(frozen=True)
class ScoredCandidates:
    """The N candidates of one photo that survived the patch classifier, with their final probabilities.

    Attributes:
        boxes: Shape (N, 4), in whole pixels within the photo.
        probabilities: Shape (N, 1 + diseases). The columns are the background, blast, and the other diseases.
        embeddings: What each candidate looks like, shape (N, features). Adaptation learns from these.
        rejected_score: The highest probability of blast among the candidates that did not survive.
        has_rice: False if the whole-photo classifier ran and found no rice.
        is_crowded: As in `Detection`.
        plant_cover: As in `Detection`.
    """

    boxes: np.ndarray
    probabilities: np.ndarray
    embeddings: np.ndarray
    rejected_score: float = 0.0
    has_rice: bool = True
    is_crowded: bool = False
    plant_cover: float | None = None


def merge_candidates(candidates: ScoredCandidates, metadata: ModelMetadata) -> Detection:
    """Merge `candidates` into one box for each lesion, and diagnose their photo, by the thresholds in `metadata`."""
    boxes = candidates.boxes
    blast_scores = candidates.probabilities[:, BLAST_COLUMN]
    damage_scores = compute_damage_scores(candidates.probabilities)
    disease_probabilities = compute_disease_probabilities(candidates.probabilities)

    blast_indices, subthreshold_indices, best_score = select_blast(boxes, blast_scores, metadata.threshold)

    is_other_damage = (damage_scores >= metadata.damage_threshold) & (blast_scores < metadata.threshold)
    other_indices = select_other_damage(boxes, damage_scores, is_other_damage, blast_indices)

    if len(blast_indices):
        diagnosis = BLAST
    elif len(other_indices):
        # Confident damage counts for more, and so does large damage, which shows more detail.
        weights = is_other_damage * damage_scores * np.sqrt(get_lengths(boxes))
        diagnosis = _choose_label(np.average(disease_probabilities, axis=0, weights=weights), metadata)
    else:
        diagnosis = NO_DAMAGE

    def make_blast_lesion(index: int) -> Lesion:
        return make_lesion(boxes[index], blast_scores[index], BLAST)

    def make_other_lesion(index: int) -> Lesion:
        return make_lesion(boxes[index], damage_scores[index], _choose_label(disease_probabilities[index], metadata))

    return Detection(
        score=max(best_score, min(candidates.rejected_score, metadata.threshold / 2)),
        lesions=tuple(map(make_blast_lesion, blast_indices)),
        subthreshold_lesions=tuple(map(make_blast_lesion, subthreshold_indices)),
        is_crowded=candidates.is_crowded,
        other_lesions=tuple(map(make_other_lesion, other_indices)),
        diagnosis=diagnosis,
        plant_cover=candidates.plant_cover,
        has_rice=candidates.has_rice,
    )


def select_blast(boxes: np.ndarray, blast_scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the indices of the `boxes` that reach `threshold`, those of the ones just below it, and the best score."""
    ranked_indices = _rank_blast_candidates(boxes, blast_scores, threshold)
    blast_count = (blast_scores[ranked_indices] >= threshold).sum()
    subthreshold_indices = ranked_indices[blast_count:][:MAX_SUBTHRESHOLD_LESION_COUNT]
    best_score = blast_scores[ranked_indices[0]] if len(ranked_indices) else blast_scores.max(initial=0)
    return ranked_indices[:blast_count], subthreshold_indices, float(best_score)


def _rank_blast_candidates(boxes: np.ndarray, blast_scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return the indices of the distinct `boxes` above or near `threshold`, in descending order of `blast_scores`."""
    # Differences between saturated scores are noise. Those candidates keep the order of the earlier stages, which
    # indicates the box that fits best.
    capped_scores = np.minimum(blast_scores, max(SATURATED_SCORE, threshold))
    indices = np.argsort(-capped_scores, kind="stable")
    indices = indices[to_logit(blast_scores[indices]) >= to_logit(threshold) - SUBTHRESHOLD_MARGIN_LOGITS]
    indices = indices[apply_non_max_suppression(boxes[indices], SAME_LESION_OVERLAP, suppress_nested=True)]
    return indices[np.argsort(-blast_scores[indices], kind="stable")]


def select_other_damage(
    boxes: np.ndarray, damage_scores: np.ndarray, is_other_damage: np.ndarray, blast_indices: np.ndarray
) -> np.ndarray:
    """Return the indices of the distinct `boxes` for which `is_other_damage`, in descending order of `damage_scores`.

    Damage that overlaps one of `blast_indices` is retained only if it extends well beyond that lesion.
    """
    indices = np.flatnonzero(is_other_damage)
    areas = get_sizes(boxes[indices]).prod(-1)
    blast_areas = compute_intersection_area(boxes[indices, None], boxes[blast_indices]).sum(1)
    is_separate = blast_areas < _MAX_BLAST_OVERLAP * areas
    # The largest box has priority, so that merged damage is reported as a whole and not by its parts.
    indices = indices[is_separate][np.argsort(-areas[is_separate], kind="stable")]
    indices = indices[apply_non_max_suppression(boxes[indices], SAME_LESION_OVERLAP, suppress_nested=True)]
    return indices[np.argsort(-damage_scores[indices], kind="stable")]


def make_lesion(box: np.ndarray, score: float, disease: str) -> Lesion:
    """Return the lesion with the integer `box` (left, top, right, bottom)."""
    left, top, right, bottom = box.tolist()
    return Lesion(left, top, right - left, bottom - top, float(score), disease)


def _choose_label(disease_probabilities: np.ndarray, metadata: ModelMetadata) -> str:
    """Return the label for damage that did not pass as blast, from one row of `disease_probabilities`."""
    best_index = int(disease_probabilities.argmax())
    if best_index == 0 or disease_probabilities[0] >= metadata.unsure_threshold:
        return UNSURE
    return metadata.diseases[best_index]
