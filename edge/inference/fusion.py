"""Combining the classifiers' predictions into one probability for each class of each candidate.

The fusion is two linear models. One gives the log odds that a candidate is damage. The other gives a logit for each
disease, with weights that all diseases share. `train context` fits both to predictions for held-out photos.
"""

from dataclasses import dataclass

import numpy as np

from edge.inference.boxes import get_centers, get_lengths
from edge.inference.context import compute_visibility
from edge.inference.scores import BACKGROUND_COLUMN, BLAST_COLUMN, apply_sigmoid, apply_softmax
from edge.inference.serialization import decode_fields, encode_fields

# Stored weights depend on these constants and on the order of the features.
_PROBABILITY_FLOOR = 0.01  # Added before each logarithm, so that no classifier can overrule the others by itself.
_NEIGHBOR_RADIUS_PIXELS = 300  # About a hand's length of leaf in a pole camera's frame. The boxes' lengths are added.
_OWN_WEIGHT = 0.25  # The least weight of a candidate's own prediction in the mean of its neighborhood.
_MAX_NEIGHBOR_COUNT = 300
# A candidate's length as a fraction of the photo's. A camera's view of a field has no lesion that is longer.
_CLOSE_UP_RANGE = (0.06, 0.15)

# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {"damage_weights": "damage_weights", "disease_weights": "disease_weights"}


@dataclass(frozen=True)
class Predictions:
    """What the classifiers predict for the N survivors of a photo. The columns are the background and the diseases.

    Attributes:
        size: The photo's width and height.
        boxes: Shape (N, 4), in order of priority.
        patch_probabilities: The patch classifier's, shape (N, classes).
        crop_probabilities: The crop classifier's, shape (N, classes).
        photo_probabilities: The photo classifier's, shape (classes,), or None if it did not run.
    """

    size: tuple[int, int]
    boxes: np.ndarray
    patch_probabilities: np.ndarray
    crop_probabilities: np.ndarray
    photo_probabilities: np.ndarray | None


@dataclass(frozen=True)
class FusionFeatures:
    """The fusion's inputs for N candidates, with the shapes (N, features) and (N, diseases, features)."""

    damage_features: np.ndarray
    disease_features: np.ndarray


@dataclass(frozen=True)
class Fusion:
    """A weight for each of the `FusionFeatures`."""

    damage_weights: np.ndarray
    disease_weights: np.ndarray

    @classmethod
    def from_text(cls, text: str) -> Fusion:
        """Parse the `text` that a model file stores. An unknown key raises `ValueError`."""
        return cls(**decode_fields(text, _FIELD_BY_STORED_KEY))

    def to_text(self) -> str:
        """Return the text to store in a model file."""
        return encode_fields(self, _FIELD_BY_STORED_KEY)

    def shift_close_up_prior(self, logits: float) -> Fusion:
        """Return a fusion that gives blast `logits` more in close-ups. That is the last of the disease weights."""
        disease_weights = self.disease_weights.copy()
        disease_weights[-1] += logits
        return Fusion(self.damage_weights, disease_weights)

    def compute_probabilities(self, features: FusionFeatures) -> np.ndarray:
        """Return the probabilities, shape (N, 1 + diseases), for `features`."""
        damage_scores = apply_sigmoid(features.damage_features @ self.damage_weights)[:, None]
        disease_probabilities = apply_softmax(features.disease_features @ self.disease_weights)
        return np.hstack([1 - damage_scores, damage_scores * disease_probabilities])


def compute_fusion_features(predictions: Predictions) -> FusionFeatures:
    """Return the fusion's inputs for `predictions`.

    Damage that is large in its photo and damage that is small in it get separate weights, blended by its visibility.
    """
    boxes = predictions.boxes
    patch_probabilities = predictions.patch_probabilities
    crop_probabilities = predictions.crop_probabilities
    class_count = patch_probabilities.shape[1]
    photo_probabilities = predictions.photo_probabilities
    if photo_probabilities is None:
        photo_probabilities = np.full(class_count, 1 / class_count)
    visibility = compute_visibility(boxes, predictions.size)
    relative_lengths = get_lengths(boxes) / max(predictions.size)
    close_up_weights = np.interp(relative_lengths, _CLOSE_UP_RANGE, (0, 1))

    damage_features = [
        _compute_damage_logits(patch_probabilities),
        _compute_damage_logits(crop_probabilities),
        visibility * _compute_damage_logits(photo_probabilities),
        close_up_weights * _compute_damage_logits(photo_probabilities),
        np.log(relative_lengths),
        visibility,
        np.ones(len(boxes)),
    ]

    neighbor_weights = _compute_neighbor_weights(predictions)
    patch_logits = _average_over_neighbors(_compute_disease_logits(patch_probabilities), neighbor_weights)
    crop_logits = _average_over_neighbors(_compute_disease_logits(crop_probabilities), neighbor_weights)
    photo_logits = np.log(photo_probabilities[BLAST_COLUMN:] + 2 * _PROBABILITY_FLOOR)
    is_blast = np.arange(class_count - 1) == 0
    large_weights = visibility[:, None]
    small_weights = 1 - large_weights
    disease_features = [
        *(small_weights * logits for logits in (patch_logits, crop_logits, is_blast)),
        *(large_weights * logits for logits in (patch_logits, crop_logits, photo_logits, is_blast)),
        close_up_weights[:, None] * is_blast,
    ]
    return FusionFeatures(np.stack(damage_features, -1), np.stack(disease_features, -1))


def _compute_damage_logits(probabilities: np.ndarray) -> np.ndarray:
    background = probabilities[..., BACKGROUND_COLUMN]
    return np.asarray(np.log((1 - background + _PROBABILITY_FLOOR) / (background + _PROBABILITY_FLOOR)))


def _compute_disease_logits(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithm of each disease's probability given damage. They level out where damage is improbable."""
    diseases = probabilities[:, BLAST_COLUMN:]
    totals = diseases.sum(1, keepdims=True) + _PROBABILITY_FLOOR / 10
    return np.asarray(np.log(diseases / totals + _PROBABILITY_FLOOR))


def _compute_neighbor_weights(predictions: Predictions) -> np.ndarray:
    """Return weights (N, neighbors) whose rows sum to 1, and which favor near, confident and large damage."""
    neighbors = slice(_MAX_NEIGHBOR_COUNT)
    centers = get_centers(predictions.boxes)
    lengths = get_lengths(predictions.boxes)
    distances = np.linalg.norm(centers[:, None] - centers[neighbors], axis=-1)
    radii = _NEIGHBOR_RADIUS_PIXELS + lengths[:, None] + lengths[neighbors]
    patch_damage = 1 - predictions.patch_probabilities[neighbors, BACKGROUND_COLUMN]
    crop_damage = 1 - predictions.crop_probabilities[neighbors, BACKGROUND_COLUMN]
    weights = np.exp(-((distances / radii) ** 2)) * patch_damage * crop_damage * np.sqrt(lengths[neighbors])
    return np.asarray(weights / (weights.sum(1, keepdims=True) + 1e-9))


def _average_over_neighbors(logits: np.ndarray, neighbor_weights: np.ndarray) -> np.ndarray:
    """Blend each row of `logits` with its neighbors' rows, because a leaf usually has one disease."""
    weights = (1 - _OWN_WEIGHT) * neighbor_weights
    own_weights = 1 - weights.sum(1, keepdims=True)
    return np.asarray(own_weights * logits + weights @ logits[:_MAX_NEIGHBOR_COUNT])
