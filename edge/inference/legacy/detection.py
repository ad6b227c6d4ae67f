"""The decision rule of model formats 1 and 2, which keeps the results of users' models of those formats.

Its steps are test-time augmentation, the disease classifier, a vote among neighbors, and thresholds.
`damage_scores` and `disease_probabilities` have a row for each candidate, and are defined in `scores`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.domain.detection import BLAST, NO_DAMAGE, OTHER, UNSURE, Detection, Lesion
from edge.inference.boxes import (
    clip_boxes,
    get_centers,
    get_lengths,
)
from edge.inference.candidates import Candidates, extract_model_patches, get_finest_patch_level, iter_batches
from edge.inference.legacy import disease_classifier
from edge.inference.model_metadata import ModelMetadata
from edge.inference.postprocessing import (
    SUBTHRESHOLD_MARGIN_LOGITS,
    make_lesion,
    select_blast,
    select_other_damage,
)
from edge.inference.proposals import MapFunction
from edge.inference.runtime import Model
from edge.inference.scores import (
    PROBABILITY_EPSILON,
    compute_blast_scores,
    compute_damage_scores,
    compute_disease_probabilities,
    to_logit,
)
from edge.inference.tiling import PyramidLevel, compute_patch_extents, get_level_size

_AUGMENTATION_MARGIN_LOGITS = 2.0  # Candidates within this distance of the threshold get test-time augmentation.
_MAX_AUGMENTED_CANDIDATE_COUNT = 16

# Voting among neighboring candidates.
_MIN_VOTER_DAMAGE_SCORE = 0.5
_MAX_VOTER_COUNT = 300
_VOTING_RADIUS_PIXELS = 250  # About a hand's length of leaf in a pole camera's frame. The boxes' lengths are added.
_OWN_VOTE_EXPONENT = 0.2  # The weight of a candidate's own probabilities. Its neighborhood has the remainder.
_MIN_VOTE_EXEMPT_BLAST_PROBABILITY = 0.97

# Labeling damage that did not pass as blast.
_POSSIBLE_BLAST_FACTOR = 0.75  # From this multiple of `blast_probability_threshold`, the label is UNSURE.
_MIN_LABEL_PROBABILITY = 0.5  # Below this, the label is OTHER.

# `damage_threshold` applies to a box that fits into its photo this many times. A smaller box or a larger photo gives
# more opportunities for a false detection, so the threshold rises with the logarithm of that count.
_REFERENCE_POSITION_COUNT = 100
_THRESHOLD_LOGITS_PER_LOG_POSITION = 0.4
_MIN_POSITION_COUNT_RATIO = 0.1


def detect_lesions(
    levels: Sequence[PyramidLevel], model: Model, candidates: Candidates, map_function: MapFunction
) -> Detection:
    """Return the lesions among the `candidates` that `model`, of format 1 or 2, found in the pyramid `levels`."""
    size = get_level_size(levels[0])
    if model.metadata.has_proposal_network:
        candidates = _apply_test_time_augmentation(levels, model, candidates, map_function)
    evidence = None
    if model.exemplars and _needs_disease_classifier(candidates, model.metadata, size):
        evidence = model.exemplars.compute_evidence(_compute_photo_embedding(levels, model, candidates))
    return merge_candidates(candidates, model.metadata, size, evidence)


def _apply_test_time_augmentation(
    levels: Sequence[PyramidLevel], model: Model, candidates: Candidates, map_function: MapFunction
) -> Candidates:
    """Rescore the `candidates` that are nearest to the threshold. Few chance detections remain above it afterward.

    Their probabilities become the geometric mean of the first prediction and of three more, which are made on mirror
    images of the corrected box.
    """
    margins = np.abs(to_logit(candidates.scores) - to_logit(model.metadata.threshold))
    uncertain_count = min(_MAX_AUGMENTED_CANDIDATE_COUNT, (margins < _AUGMENTATION_MARGIN_LOGITS).sum())
    if uncertain_count == 0:
        return candidates
    indices = np.argsort(margins, kind="stable")[:uncertain_count]
    extents = compute_patch_extents(candidates.boxes[indices], model.metadata.context_factor)
    patches = extract_model_patches(levels, extents, model.metadata)
    mirrored_patches = np.concatenate([patches[:, ::-1], patches[:, :, ::-1], patches.transpose(0, 2, 1, 3)])
    mirrored_probabilities = map_function(
        lambda batch: model.classify_patches(batch).probabilities, iter_batches(mirrored_patches)
    )
    predictions = np.vstack([candidates.probabilities[indices], *mirrored_probabilities])
    predictions = predictions.reshape(4, len(indices), -1)  # (views, candidates, classes)
    geometric_means = np.exp(np.log(predictions + PROBABILITY_EPSILON).mean(0))

    probabilities = candidates.probabilities.copy()
    probabilities[indices] = geometric_means / geometric_means.sum(1, keepdims=True)
    scores = candidates.scores.copy()
    scores[indices] = model.compute_scores(probabilities[indices])
    return replace(candidates, probabilities=probabilities, scores=scores)


def _compute_photo_embedding(levels: Sequence[PyramidLevel], model: Model, candidates: Candidates) -> np.ndarray:
    """Return the disease classifier's feature vector for the damage among `candidates` in the pyramid `levels`."""
    photo_size = get_level_size(levels[0])
    boxes, weights = disease_classifier.select_regions(
        clip_boxes(candidates.boxes, photo_size), compute_damage_scores(candidates.probabilities), photo_size
    )
    finest_level = get_finest_patch_level(photo_size, model.metadata)
    close_ups = disease_classifier.extract_close_ups(
        levels, boxes, model.metadata.close_up_side, max(photo_size), finest_level
    )
    return disease_classifier.pool_features(model.embed_close_ups(close_ups), weights)


def merge_candidates(
    candidates: Candidates, metadata: ModelMetadata, size: tuple[int, int], evidence: np.ndarray | None = None
) -> Detection:
    """Merge the `candidates` of a photo of `size` into one box for each lesion, by the thresholds in `metadata`.

    `evidence` is the disease classifier's for each class, if it ran. It cannot overrule a veto of the SVM head.
    """
    boxes = clip_boxes(candidates.boxes, size)
    damage_scores = compute_damage_scores(candidates.probabilities)
    own_probabilities = compute_disease_probabilities(candidates.probabilities)
    voter_count = min(_MAX_VOTER_COUNT, (damage_scores >= _MIN_VOTER_DAMAGE_SCORE).sum())
    voter_indices = np.argsort(-damage_scores, kind="stable")[:voter_count]
    voted_probabilities = _apply_neighbor_vote(boxes, damage_scores, own_probabilities, voter_indices)

    damage_biases = np.zeros(len(boxes))
    if evidence is not None:
        visibility = disease_classifier.compute_visibility(boxes, size)
        blast_biases = disease_classifier.compute_blast_biases(evidence, visibility, metadata.blast_logit_bias)
        blast_biases = np.where(candidates.is_vetoed, blast_biases.clip(max=0), blast_biases)
        own_probabilities = disease_classifier.apply_evidence(own_probabilities, blast_biases, evidence, visibility)
        voted_probabilities = disease_classifier.apply_evidence(voted_probabilities, blast_biases, evidence, visibility)
        damage_biases = disease_classifier.compute_damage_biases(evidence, visibility)

    blast_scores = compute_blast_scores(damage_scores, voted_probabilities, metadata)
    blast_indices, subthreshold_indices, best_score = select_blast(boxes, blast_scores, metadata.threshold)

    is_damage = _is_damage(boxes, damage_scores, voted_probabilities[:, 0], damage_biases, metadata, size)
    is_other_damage = is_damage & (blast_scores < metadata.threshold)
    other_indices = select_other_damage(boxes, damage_scores, is_other_damage, blast_indices)

    if len(blast_indices):
        diagnosis = BLAST
    elif len(other_indices):
        indices = np.union1d(voter_indices, other_indices)
        vote_weights = _compute_vote_weights(boxes[indices], damage_scores[indices])
        diagnosis = _choose_label(np.average(own_probabilities[indices], axis=0, weights=vote_weights), metadata)
    else:
        diagnosis = NO_DAMAGE

    def make_blast_lesion(index: int) -> Lesion:
        return make_lesion(boxes[index], blast_scores[index], BLAST)

    def make_other_lesion(index: int) -> Lesion:
        return make_lesion(boxes[index], damage_scores[index], _choose_label(voted_probabilities[index], metadata))

    return Detection(
        score=best_score,
        lesions=tuple(map(make_blast_lesion, blast_indices)),
        subthreshold_lesions=tuple(map(make_blast_lesion, subthreshold_indices)),
        is_crowded=candidates.is_crowded,
        other_lesions=tuple(map(make_other_lesion, other_indices)),
        diagnosis=diagnosis,
        plant_cover=candidates.plant_cover,
    )


def _needs_disease_classifier(candidates: Candidates, metadata: ModelMetadata, size: tuple[int, int]) -> bool:
    """Return whether the disease classifier could change the result for the `candidates` of a photo of `size`.

    It is skipped otherwise, which saves its time on healthy frames. `metadata` gives the thresholds.
    """
    boxes = clip_boxes(candidates.boxes, size)
    damage_scores = compute_damage_scores(candidates.probabilities)
    visibility = disease_classifier.compute_visibility(boxes, size)
    max_damage_biases = disease_classifier.MAX_DAMAGE_BIAS_LOGITS * visibility
    no_blast = np.zeros(len(boxes))
    may_become_other_damage = _is_damage(boxes, damage_scores, no_blast, max_damage_biases, metadata, size)
    may_become_blast = to_logit(damage_scores) >= to_logit(metadata.threshold) - SUBTHRESHOLD_MARGIN_LOGITS
    return bool(visibility[may_become_other_damage | may_become_blast].any())


def _compute_vote_weights(boxes: np.ndarray, damage_scores: np.ndarray) -> np.ndarray:
    """Return weights that favor confident damage, and large damage, whose patch shows more detail."""
    return np.asarray(damage_scores**2 * get_lengths(boxes))


def _apply_neighbor_vote(
    boxes: np.ndarray, damage_scores: np.ndarray, disease_probabilities: np.ndarray, voter_indices: np.ndarray
) -> np.ndarray:
    """Return `disease_probabilities` blended with those of nearby voters, because a leaf usually has one disease."""
    centers = get_centers(boxes)
    lengths = get_lengths(boxes)
    distances = np.linalg.norm(centers[:, None] - centers[voter_indices], axis=-1)  # (candidates, voters)
    radii = _VOTING_RADIUS_PIXELS + lengths[:, None] + lengths[voter_indices]
    proximity = np.exp(-((distances / radii) ** 2))
    weights = _compute_vote_weights(boxes[voter_indices], damage_scores[voter_indices]) * proximity
    own_weights = _compute_vote_weights(boxes, np.full(len(boxes), _MIN_VOTER_DAMAGE_SCORE))[:, None]
    weighted_sums = weights @ disease_probabilities[voter_indices] + own_weights * disease_probabilities
    neighborhood_probabilities = weighted_sums / (weights.sum(1, keepdims=True) + own_weights)
    blended = disease_probabilities**_OWN_VOTE_EXPONENT * neighborhood_probabilities ** (1 - _OWN_VOTE_EXPONENT)
    is_exempt = disease_probabilities[:, :1] >= _MIN_VOTE_EXEMPT_BLAST_PROBABILITY
    return np.where(is_exempt, disease_probabilities, blended / blended.sum(1, keepdims=True))


def _is_damage(
    boxes: np.ndarray,
    damage_scores: np.ndarray,
    blast_probabilities: np.ndarray,
    damage_biases: np.ndarray,
    metadata: ModelMetadata,
    photo_size: tuple[int, int],
) -> np.ndarray:
    """Return whether each candidate is damage of any kind. `damage_biases` are added to the scores' logits.

    A candidate that may be blast needs no higher damage score than a blast lesion does.
    """
    position_counts = photo_size[0] * photo_size[1] / get_lengths(boxes) ** 2
    log_ratios = np.log(np.maximum(position_counts / _REFERENCE_POSITION_COUNT, _MIN_POSITION_COUNT_RATIO))
    min_logits = to_logit(metadata.damage_threshold) + _THRESHOLD_LOGITS_PER_LOG_POSITION * log_ratios
    may_be_blast = blast_probabilities >= _POSSIBLE_BLAST_FACTOR * metadata.blast_probability_threshold
    # Weak blast is a subthreshold detection, not other damage, so its part of the score is removed.
    other_scores = damage_scores * (1 - np.where(may_be_blast, blast_probabilities, 0))
    is_other_damage = to_logit(other_scores) + damage_biases >= min_logits
    return np.asarray(is_other_damage | (may_be_blast & (damage_scores >= metadata.threshold)))


def _choose_label(disease_probabilities: np.ndarray, metadata: ModelMetadata) -> str:
    """Return the label for damage that did not pass as blast, from one row of `disease_probabilities`."""
    blast_probability = disease_probabilities[0]
    max_probability = disease_probabilities.max()
    if blast_probability >= min(_POSSIBLE_BLAST_FACTOR * metadata.blast_probability_threshold, max_probability):
        return UNSURE
    if max_probability >= _MIN_LABEL_PROBABILITY:
        return metadata.diseases[int(disease_probabilities.argmax())]
    return OTHER
