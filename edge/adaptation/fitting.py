"""Fitting a `Correction` by kernel ridge regression, and choosing its settings by cross-validation.

A labelled candidate's target is the offset that would give it its label. The target of each candidate in the model's
replay is 0, so that the correction fades out near what the model was trained on.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.adaptation.metrics import Metrics, compute_metrics
from edge.adaptation.samples import Sample, is_on_target
from edge.adaptation.status import MIN_PHOTO_COUNT, Metric
from edge.domain.detection import BLAST, NO_DAMAGE, OTHER
from edge.inference.correction import Correction, apply_offsets, compute_initial_logits
from edge.inference.kernels import compute_rbf_kernel_in_place
from edge.inference.model_metadata import ModelMetadata
from edge.inference.postprocessing import merge_candidates
from edge.inference.replay import Replay
from edge.inference.scores import BACKGROUND_COLUMN, BLAST_COLUMN, apply_softmax, compute_damage_scores, to_logit

MIN_NEW_CLASS_LABEL_COUNT = 5
MIN_BLAST_LABEL_COUNT = 10  # With fewer, the labels cannot show whether a correction loses the field's blast.
_MAX_BLAST_LOSS_RATE = 0.02  # The fraction of blast photos that a correction may lose.

_MAX_FOLD_COUNT = 5
_GAMMAS = (0.5, 1.0, 2.0, 4.0)  # For embeddings whose parts each have a total variance of 1.
# A field's blast resembles its look-alikes more than the replay's blast does, so learning them also lowers its scores,
# unless blast labels from that field hold them up. This many logits of a drop covered that effect on the training
# splits of the reference set `other-site`.
_IGNORED_DROP_LOGITS_WITHOUT_BLAST = 2.5
_IGNORED_DROP_LOGITS_WITH_BLAST = 1.5
_BLAST_GAIN_LIMITS = (0.0, math.inf)
_RIDGE_PENALTY = 0.1
_JITTER = 1e-3  # Keeps the equations well conditioned when two vectors are nearly equal.
_TARGET_LOGITS = 3.0  # The log odds that the regression aims to give each labelled candidate's class.
_REPLAY_WEIGHT = 0.03  # Relative to a label.
_REPLAY_BLAST_WEIGHT = 3.0

_MAX_ROWS_PER_SAMPLE = 8
_MIN_ROWS_PER_SAMPLE = 2  # This many of a diseased photo's best candidates are assumed to show its disease.
_MAX_LABELLED_VECTOR_COUNT = 700
_MAX_REPLAY_VECTOR_COUNT = 400

# The model is more confident of its replay than of blast in new photos, whose scores lie between the threshold and
# about this many logits above it. A drop of one logit therefore loses about 1 / this of such photos.
_BLAST_MARGIN_RANGE_LOGITS = 4.0
# The fractions of the replay's candidates that may become false detections.
_MAX_NEW_BLAST_RATE = 0.005  # Of those that are not blast.
_MAX_NEW_DAMAGE_RATE = 0.02  # Of the background.


@dataclass(frozen=True)
class FitResult:
    """A correction that cross-validation accepted.

    Attributes:
        correction: The correction, fitted to all samples.
        diseases: The base model's diseases, followed by the new ones.
        held_out_metrics: The metrics of corrections that were each fitted without the labels that they are measured on.
        rows: The labelled candidates, with the base model's probabilities.
    """

    correction: Correction
    diseases: tuple[str, ...]
    held_out_metrics: Metrics
    rows: Replay


@dataclass(frozen=True)
class _Regression:
    """The regression for one `gamma`, with the held-out offsets of each sample's candidates and of the replay."""

    gamma: float
    weights: np.ndarray
    sample_offsets: list[np.ndarray]
    replay_offsets: np.ndarray


def list_diseases(samples: Sequence[Sample], metadata: ModelMetadata) -> tuple[str, ...]:
    """Return the diseases in `metadata`, followed by each other label that enough of `samples` have."""
    label_counts = Counter(sample.label for sample in samples if sample.label not in (NO_DAMAGE, *metadata.diseases))
    new_diseases = sorted(label for label, count in label_counts.items() if count >= MIN_NEW_CLASS_LABEL_COUNT)
    return (*metadata.diseases, *new_diseases)


def is_improvement(metrics: Metrics, baseline: Metrics) -> bool:
    """Return whether `metrics` have a lower cost than `baseline`, and keep nearly all of its blast."""
    min_blast_count = (1 - _MAX_BLAST_LOSS_RATE) * baseline.event_counts[Metric.BLAST_DETECTED]
    return metrics.cost < baseline.cost and metrics.event_counts[Metric.BLAST_DETECTED] >= min_blast_count


def fit_correction(
    samples: Sequence[Sample], replay: Replay, metadata: ModelMetadata, baseline: Metrics
) -> FitResult | None:
    """Return the safe correction with the lowest cross-validated cost, or None if none improves on `baseline`.

    Args:
        samples: The labels, in an order that does not depend on their history.
        replay: The base model's replay.
        metadata: The base model's thresholds and classes.
        baseline: The base model's metrics on `samples`.
    """
    metadata = replace(metadata, diseases=list_diseases(samples, metadata))
    rows = _select_rows(samples, metadata)
    if rows is None:
        return None
    vectors = _select_vectors(rows, replay)
    # The most cautious setting comes first, so that it wins a tie.
    ignored_drops = [math.inf, _IGNORED_DROP_LOGITS_WITHOUT_BLAST]
    if baseline.label_counts[Metric.BLAST_DETECTED] >= MIN_BLAST_LABEL_COUNT:
        ignored_drops.append(_IGNORED_DROP_LOGITS_WITH_BLAST)
    best_result = None
    for regression in _fit_regressions(samples, rows, replay, vectors, 1 + len(metadata.diseases)):
        for ignored_drop, max_gain in itertools.product(ignored_drops, _BLAST_GAIN_LIMITS):
            probabilities = apply_offsets(replay.probabilities, regression.replay_offsets, ignored_drop, max_gain)
            if not _is_safe(replay, probabilities, metadata):
                continue
            correction = Correction(vectors, regression.weights, regression.gamma, ignored_drop, max_gain)
            metrics = _evaluate_offsets(samples, regression.sample_offsets, correction, metadata)
            is_best = best_result is None or metrics.cost < best_result.held_out_metrics.cost
            if is_best and is_improvement(metrics, baseline):
                best_result = FitResult(correction, metadata.diseases, metrics, rows)
    return best_result


def _select_rows(samples: Sequence[Sample], metadata: ModelMetadata) -> Replay | None:
    """Return the candidates to fit, if any. Their `frame_indices` are indices into `samples`."""
    class_labels = (NO_DAMAGE, *metadata.diseases)
    embeddings = []
    probabilities = []
    classes = []
    sample_indices = []
    for sample_index, sample in enumerate(samples):
        label = sample.label if sample.label in class_labels else OTHER
        candidates = sample.marked_candidates or sample.analysis.candidates
        if label not in class_labels or not len(candidates.boxes):
            continue
        is_target = (
            np.ones(1, bool) if sample.marked_candidates else is_on_target(candidates.boxes, sample.target_boxes)
        )
        indices = _rank_candidates(sample, candidates.probabilities, is_target, metadata)
        embeddings += list(candidates.embeddings[indices])
        probabilities += list(candidates.probabilities[indices])
        classes += [class_labels.index(label)] * len(indices)
        sample_indices += [sample_index] * len(indices)
    if not classes:
        return None
    return Replay(
        np.array(embeddings, np.float16), np.array(probabilities), np.array(classes), np.array(sample_indices)
    )


def _rank_candidates(
    sample: Sample, probabilities: np.ndarray, is_target: np.ndarray, metadata: ModelMetadata
) -> np.ndarray:
    """Return the indices of the candidates that are assumed to show the label of `sample`, most certain first."""
    blast_scores = probabilities[:, BLAST_COLUMN]
    damage_scores = compute_damage_scores(probabilities)
    indices = np.argsort(-(damage_scores + blast_scores), kind="stable")
    if sample.label == NO_DAMAGE or sample.is_review:
        return indices[is_target[indices]][:_MAX_ROWS_PER_SAMPLE]
    # A diseased photo also has background, and a blast photo often has other spots.
    is_false_blast = (blast_scores >= metadata.threshold) & (sample.label != BLAST)
    indices = indices[(is_target | is_false_blast)[indices]]
    if sample.label == BLAST:
        is_certain = blast_scores[indices] >= metadata.threshold
    else:
        is_certain = (damage_scores[indices] >= metadata.damage_threshold) | is_false_blast[indices]
    is_certain[:_MIN_ROWS_PER_SAMPLE] = True
    return indices[is_certain][:_MAX_ROWS_PER_SAMPLE]


def _select_vectors(rows: Replay, replay: Replay) -> np.ndarray:
    """Return the embeddings that span the regression: those of `rows`, and the nearest to them in `replay`."""
    labelled_vectors = np.unique(rows.embeddings, axis=0)
    labelled_vectors = np.random.default_rng(0).permutation(labelled_vectors)[:_MAX_LABELLED_VECTOR_COUNT]
    similarities = compute_rbf_kernel_in_place(replay.embeddings, labelled_vectors, gamma=1).max(1)
    nearest_indices = np.argsort(-similarities * _get_replay_weights(replay), kind="stable")[:_MAX_REPLAY_VECTOR_COUNT]
    return np.vstack([labelled_vectors, replay.embeddings[nearest_indices]]).astype(np.float16)


def _get_replay_weights(replay: Replay) -> np.ndarray:
    return np.where(replay.classes == BLAST_COLUMN, _REPLAY_BLAST_WEIGHT, _REPLAY_WEIGHT)


def _compute_targets(rows: Replay, class_count: int) -> np.ndarray:
    """Return the offsets, shape (N, `class_count`), that give each of `rows` its class with `_TARGET_LOGITS`."""
    logits = compute_initial_logits(rows.probabilities, class_count)
    is_label = np.eye(class_count, dtype=bool)[rows.classes]
    deficits = np.maximum(_TARGET_LOGITS - to_logit(apply_softmax(logits)[is_label]), 0)
    # Half of a deficit raises the label. The other half lowers its competitors, the most probable by the most.
    competitors = apply_softmax(np.where(is_label, -np.inf, logits))
    directions = is_label - competitors / competitors.max(1, keepdims=True)
    return np.asarray(deficits[:, None] / 2 * directions)


def _assign_folds(samples: Sequence[Sample]) -> np.ndarray:
    """Return each sample's fold. Groups stay whole if a label has enough of them, and otherwise photos do."""
    group_counts = Counter(label for label, _group in {(sample.label, sample.group) for sample in samples})
    keys = [sample.group if group_counts[sample.label] >= MIN_PHOTO_COUNT else sample.photo_id for sample in samples]
    # Sorting by label before the groups are assigned in turn stratifies the folds.
    sorted_keys = dict.fromkeys(key for _label, key in sorted(zip((sample.label for sample in samples), keys)))
    fold_by_key = {key: index % _MAX_FOLD_COUNT for index, key in enumerate(sorted_keys)}
    return np.array([fold_by_key[key] for key in keys])


def _fit_regressions(
    samples: Sequence[Sample], rows: Replay, replay: Replay, vectors: np.ndarray, class_count: int
) -> Iterator[_Regression]:
    """Yield the regression on the kernel with `vectors` for each gamma. Each fold also holds out part of `replay`."""
    sample_folds = _assign_folds(samples)
    replay_folds = replay.frame_indices % _MAX_FOLD_COUNT
    folds = np.concatenate([sample_folds[rows.frame_indices], replay_folds])
    # The candidates of one photo are correlated, so each counts for less than a label.
    row_weights = np.bincount(rows.frame_indices)[rows.frame_indices] ** -0.5
    scales = np.sqrt(np.concatenate([row_weights, _get_replay_weights(replay)]))[:, None]
    embeddings = np.vstack([rows.embeddings, replay.embeddings])
    targets = np.vstack([_compute_targets(rows, class_count), np.zeros((len(replay_folds), class_count))])

    for gamma in _GAMMAS:
        # The normal equations are sums over the rows, so a fold is held out by subtracting its terms.
        grams = []
        right_sides = []
        for fold in range(_MAX_FOLD_COUNT):
            is_in_fold = folds == fold
            features = scales[is_in_fold] * compute_rbf_kernel_in_place(embeddings[is_in_fold], vectors, gamma)
            grams.append(features.T @ features)
            right_sides.append(features.T @ (scales * targets)[is_in_fold])
        penalty = _RIDGE_PENALTY * compute_rbf_kernel_in_place(vectors, vectors, gamma) + _JITTER * np.eye(len(vectors))
        total_gram = penalty + sum(grams)
        total_right_side = np.sum(right_sides, axis=0)
        fold_weights = [
            np.linalg.solve(total_gram - gram, total_right_side - right_side)
            for gram, right_side in zip(grams, right_sides)
        ]

        sample_offsets = [
            compute_rbf_kernel_in_place(sample.analysis.candidates.embeddings, vectors, gamma) @ fold_weights[fold]
            for sample, fold in zip(samples, sample_folds)
        ]
        replay_offsets = np.zeros((len(replay_folds), class_count))
        for fold, weights in enumerate(fold_weights):
            is_in_fold = replay_folds == fold
            kernel = compute_rbf_kernel_in_place(replay.embeddings[is_in_fold], vectors, gamma)
            replay_offsets[is_in_fold] = kernel @ weights
        weights = np.linalg.solve(total_gram, total_right_side).astype(np.float32)
        yield _Regression(gamma, weights, sample_offsets, replay_offsets)


def _evaluate_offsets(
    samples: Sequence[Sample], sample_offsets: Sequence[np.ndarray], correction: Correction, metadata: ModelMetadata
) -> Metrics:
    """Return the metrics of `samples` with `sample_offsets` applied, within the limits of `correction`."""
    detections = []
    for sample, offsets in zip(samples, sample_offsets):
        candidates = sample.analysis.candidates
        probabilities = apply_offsets(
            candidates.probabilities, offsets, correction.ignored_blast_drop, correction.max_blast_gain
        )
        detections.append(merge_candidates(replace(candidates, probabilities=probabilities), metadata))
    return compute_metrics(samples, detections)


def _is_safe(replay: Replay, probabilities: np.ndarray, metadata: ModelMetadata) -> bool:
    """Return whether the corrected `probabilities` of `replay` keep its blast, and add few false detections."""
    is_non_blast = replay.classes != BLAST_COLUMN
    was_blast = replay.probabilities[:, BLAST_COLUMN] >= metadata.threshold
    is_blast = probabilities[:, BLAST_COLUMN] >= metadata.threshold
    new_blast_count = (is_blast & ~was_blast & is_non_blast).sum()

    is_background = replay.classes == BACKGROUND_COLUMN
    was_damage = compute_damage_scores(replay.probabilities) >= metadata.damage_threshold
    is_damage = compute_damage_scores(probabilities) >= metadata.damage_threshold
    new_damage_count = (is_damage & ~was_damage & is_background).sum()
    return bool(
        new_blast_count <= _MAX_NEW_BLAST_RATE * is_non_blast.sum()
        and new_damage_count <= _MAX_NEW_DAMAGE_RATE * is_background.sum()
        and _estimate_blast_loss(replay, probabilities, metadata.threshold) <= _MAX_BLAST_LOSS_RATE
    )


def _estimate_blast_loss(replay: Replay, probabilities: np.ndarray, threshold: float) -> float:
    """Return the fraction of blast photos that would be lost, from the corrected `probabilities` of `replay`."""
    is_detected_blast = (replay.classes == BLAST_COLUMN) & (replay.probabilities[:, BLAST_COLUMN] >= threshold)
    losses = []
    for frame_index in np.unique(replay.frame_indices[is_detected_blast]):
        is_in_frame = is_detected_blast & (replay.frame_indices == frame_index)
        corrected_score = probabilities[is_in_frame, BLAST_COLUMN].max()
        drop = to_logit(replay.probabilities[is_in_frame, BLAST_COLUMN].max()) - to_logit(corrected_score)
        losses.append(1.0 if corrected_score < threshold else np.clip(drop / _BLAST_MARGIN_RANGE_LOGITS, 0, 1))
    return float(np.mean(losses)) if losses else 0.0
