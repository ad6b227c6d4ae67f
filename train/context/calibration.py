"""Fitting the fusion and choosing the thresholds, from predictions of heads that never saw their frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edge.domain.detection import BLAST, NO_DAMAGE, UNSURE, Detection
from edge.inference.context import compute_survival_scores
from edge.inference.context_classifier import ContextClassifier
from edge.inference.fusion import Fusion, FusionFeatures, compute_fusion_features
from edge.inference.model_metadata import ModelMetadata
from edge.inference.pipeline import classify_survivors
from edge.inference.postprocessing import ScoredCandidates, merge_candidates
from edge.inference.scores import BACKGROUND_COLUMN, BLAST_COLUMN
from edge.system.errors import UserError
from train.context.records import FrameRecord
from train.data.frames import NO_RICE, NOT_BLAST, FrameKind
from train.evaluation.metrics import FRAME_PIXEL_COUNT

# The limits on held-out frames, from which the thresholds follow.
_MAX_FALSE_LESIONS_PER_FRAME = 0.4  # in 12 MP of a camera's view with no blast
_MAX_OTHER_DISEASE_FLAGGED_FRACTION = 0.05
_MAX_OTHER_DISEASE_UNSURE_FRACTION = 0.07
_MAX_HEALTHY_NOTICED_FRACTION = 0.025

# The values to try, the most sensitive first.
_THRESHOLDS = [percent / 100 for percent in range(40, 100, 2)]
_CLOSE_UP_PRIOR_LOGITS = [quarters / 4 for quarters in range(6, -7, -1)]
_DAMAGE_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_UNSURE_THRESHOLDS = [percent / 100 for percent in range(6, 52, 2)]

_MIN_VIEW_SIDE_PIXELS = 480  # A smaller photo is a close-up, and not a camera's view of a field.
_PHOTO_LOSS_WEIGHT = 0.6  # relative to the loss on single candidates
_LABEL_NOISE = 0.003  # Added to each likelihood, so that a wrong label cannot dominate the fit.
_WEIGHT_PENALTY = 1e-3


@dataclass(frozen=True)
class PredictedFrame:
    """A frame's survivors, as one context classifier sees them. `features` is None if there is no survivor."""

    record: FrameRecord
    weight: float
    boxes: np.ndarray
    allowed_classes: np.ndarray
    embeddings: np.ndarray
    features: FusionFeatures | None

    def detect_lesions(self, fusion: Fusion, metadata: ModelMetadata) -> Detection:
        """Return what a model with `fusion` and the thresholds of `metadata` would find in the frame."""
        if self.features is None:
            return Detection()
        probabilities = fusion.compute_probabilities(self.features)
        return merge_candidates(ScoredCandidates(self.boxes, probabilities, self.embeddings), metadata)


def predict_frame(
    record: FrameRecord, weight: float, classifier: ContextClassifier, survivor_threshold: float
) -> PredictedFrame:
    """Apply `classifier` to those candidates of `record` that reach `survivor_threshold`."""
    survivors = record.survivors
    survival_scores = compute_survival_scores(survivors.boxes, survivors.patch_probabilities, survivors.size)
    is_survivor = survival_scores >= survivor_threshold
    boxes = survivors.boxes[is_survivor]
    allowed_classes = record.allowed_classes[is_survivor]
    if not is_survivor.any():
        return PredictedFrame(record, weight, boxes, allowed_classes, np.zeros((0, classifier.embedding_size)), None)
    result = classify_survivors(survivors, classifier)
    predictions = replace(
        result.predictions,
        boxes=boxes,
        patch_probabilities=survivors.patch_probabilities[is_survivor],
        crop_probabilities=result.predictions.crop_probabilities[is_survivor],
    )
    features = compute_fusion_features(predictions)
    return PredictedFrame(record, weight, boxes, allowed_classes, result.embeddings[is_survivor], features)


def fit_fusion(frames: Sequence[PredictedFrame]) -> Fusion:
    """Return the fusion under which the labels of `frames` are most likely.

    The loss has a term for each candidate. It also has one for each single photo, whose highest scores must agree with
    its label, because one candidate is enough to flag a photo.

    Raises:
        UserError: No frame of rice has a survivor.
    """
    frames = [frame for frame in frames if frame.record.disease != NO_RICE and frame.features]
    if not frames:
        raise UserError("No candidate reaches the survivor threshold. Check the photos, or give another --base.")
    features = [frame.features for frame in frames if frame.features]
    damage_features = torch.from_numpy(np.vstack([feature.damage_features for feature in features]))
    disease_features = torch.from_numpy(np.vstack([feature.disease_features for feature in features]))
    allowed_classes = torch.from_numpy(np.vstack([frame.allowed_classes for frame in frames]))
    candidate_counts = torch.tensor([len(frame.boxes) for frame in frames])
    frame_indices = torch.repeat_interleave(candidate_counts)
    frame_weights = torch.tensor([frame.weight for frame in frames])
    candidate_weights = (frame_weights / candidate_counts.sqrt())[frame_indices]
    photo_weights = frame_weights * torch.tensor([_has_photo_loss(frame) for frame in frames])
    has_blast = torch.tensor([frame.record.disease == BLAST for frame in frames])
    is_healthy = torch.tensor([not frame.record.disease for frame in frames])
    is_damage_known = torch.tensor([frame.record.disease != NOT_BLAST for frame in frames])

    damage_weights = torch.zeros(damage_features.shape[-1], dtype=torch.float64, requires_grad=True)
    disease_weights = torch.zeros(disease_features.shape[-1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([damage_weights, disease_weights], max_iter=80, line_search_fn="strong_wolfe")

    def find_frame_maxima(scores: Tensor) -> Tensor:
        return scores.new_zeros(len(frames)).scatter_reduce(0, frame_indices, scores, "amax")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        damage_scores = (damage_features @ damage_weights).sigmoid()[:, None]
        disease_probabilities = (disease_features @ disease_weights).softmax(1)
        probabilities = torch.cat([1 - damage_scores, damage_scores * disease_probabilities], 1)
        max_blast = find_frame_maxima(probabilities[:, BLAST_COLUMN])
        max_damage = find_frame_maxima(damage_scores[:, 0])
        candidate_loss = _average_log_loss((probabilities * allowed_classes).sum(1), candidate_weights)
        blast_loss = _average_log_loss(torch.where(has_blast, max_blast, 1 - max_blast), photo_weights)
        damage_likelihoods = torch.where(is_healthy, 1 - max_damage, max_damage)
        damage_loss = _average_log_loss(damage_likelihoods, photo_weights * is_damage_known)
        penalty = damage_weights[:-1].square().sum() + disease_weights.square().sum()  # The last is the bias.
        loss = candidate_loss + _PHOTO_LOSS_WEIGHT * (blast_loss + damage_loss) + _WEIGHT_PENALTY * penalty
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return Fusion(damage_weights.detach().numpy(), disease_weights.detach().numpy())


def choose_operating_point(
    frames: Sequence[PredictedFrame], fusion: Fusion, metadata: ModelMetadata
) -> tuple[Fusion, ModelMetadata]:
    """Return `fusion` and `metadata`, made as sensitive as the limits on the false alarms in `frames` allow.

    A camera's views set the threshold, or healthy close-ups if there is no view. Close-ups of other diseases then set
    the prior for blast in close-ups.

    Raises:
        UserError: No threshold satisfies the limit on false lesions.
    """
    real_frames = [frame for frame in frames if frame.record.is_real]
    views = [frame for frame in real_frames if _is_view_without_blast(frame.record)]
    view_pixel_count = sum(np.prod(frame.record.survivors.size) for frame in views)
    max_lesion_count = _MAX_FALSE_LESIONS_PER_FRAME * view_pixel_count / FRAME_PIXEL_COUNT
    originals = [frame for frame in real_frames if frame.record.spec.kind == FrameKind.ORIGINAL]
    healthy_frames = [frame for frame in originals if not frame.record.disease]
    other_frames = [frame for frame in originals if frame.record.disease not in ("", BLAST, NOT_BLAST, NO_RICE)]

    for threshold in _THRESHOLDS:
        metadata = replace(metadata, threshold=threshold)
        if views:
            lesion_count = sum(len(frame.detect_lesions(fusion, metadata).lesions) for frame in views)
            is_within_limit = lesion_count <= max_lesion_count
        else:
            flagged_fraction = _measure_fraction(healthy_frames, fusion, metadata, BLAST)
            is_within_limit = flagged_fraction <= _MAX_HEALTHY_NOTICED_FRACTION
        if is_within_limit:
            break
    else:
        raise UserError("No threshold keeps the false lesions within their limit. Check the labels, or add photos.")

    if other_frames:
        for logits in _CLOSE_UP_PRIOR_LOGITS:
            shifted_fusion = fusion.shift_close_up_prior(logits)
            if _measure_fraction(other_frames, shifted_fusion, metadata, BLAST) <= _MAX_OTHER_DISEASE_FLAGGED_FRACTION:
                break
        fusion = shifted_fusion

    for threshold in _DAMAGE_THRESHOLDS:
        metadata = replace(metadata, damage_threshold=threshold)
        if 1 - _measure_fraction(healthy_frames, fusion, metadata, NO_DAMAGE) <= _MAX_HEALTHY_NOTICED_FRACTION:
            break

    for threshold in _UNSURE_THRESHOLDS:
        metadata = replace(metadata, unsure_threshold=threshold)
        if _measure_fraction(other_frames, fusion, metadata, UNSURE) <= _MAX_OTHER_DISEASE_UNSURE_FRACTION:
            break
    return fusion, metadata


def _measure_fraction(
    frames: Sequence[PredictedFrame], fusion: Fusion, metadata: ModelMetadata, diagnosis: str
) -> float:
    """Return the fraction of `frames` that get `diagnosis` from a model with `fusion` and `metadata`."""
    count = sum(frame.detect_lesions(fusion, metadata).diagnosis == diagnosis for frame in frames)
    return count / max(len(frames), 1)


def _has_photo_loss(frame: PredictedFrame) -> bool:
    """Return whether `frame` is a real photo, or one with a pasted lesion that survived."""
    has_lesion = not frame.allowed_classes[:, BACKGROUND_COLUMN].all()
    return frame.record.is_real or (frame.record.spec.kind == FrameKind.PASTED and has_lesion)


def _average_log_loss(likelihoods: Tensor, weights: Tensor) -> Tensor:
    return -(torch.log(likelihoods + _LABEL_NOISE) * weights).sum() / weights.sum()


def _is_view_without_blast(record: FrameRecord) -> bool:
    """Return whether every lesion in `record` would be false. A healthy photo with a box has a doubtful mark."""
    has_no_blast = record.disease in ("", NOT_BLAST) and not len(record.lesion_boxes)
    return has_no_blast and min(record.survivors.size) >= _MIN_VIEW_SIDE_PIXELS
