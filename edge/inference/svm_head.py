"""The optional RBF SVM head, which rescores the patch classifier's features.

It is stored as plain arrays in the model's metadata, and applied without scikit-learn. `softmax_scores` are the blast
scores that the patch classifier gives without it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge.inference.kernels import compute_rbf_kernel
from edge.inference.model_metadata import ModelMetadata
from edge.inference.scores import BACKGROUND_COLUMN, BLAST_COLUMN, EMPTY_ARRAY, apply_sigmoid, to_logit
from edge.inference.serialization import decode_fields, encode_fields

_LOGITS_PER_MARGIN = 2.0
_MIN_VETO_LOGITS = 0.01  # A smaller reduction of a score is not a veto.
# Where the network is confident of blast, its ranking of the other classes means little. These multiples of the blast
# probability are therefore added to them before a correction. The background gets less, so that a lesion that is only
# relabeled keeps a high damage score.
_DISEASE_SMOOTHING = 0.05
_BACKGROUND_SMOOTHING = 0.005
_MIN_CORRECTABLE_PROBABILITY = 1e-4  # Lets a correction restore a class that the network rules out.

# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {
    "vectors": "support_vectors",
    "weights": "dual_coefficients",
    "intercept": "intercept",
    "gamma": "gamma",
    "mean": "feature_mean",
    "spread": "feature_scale",
    "cut": "margin_threshold",
    "leeway": "deferral_margin",
    "reach": "max_logit_gain",
    "naming_vectors": "correction_vectors",
    "naming_weights": "correction_weights",
}
# Formats 1 and 2 also store the patches to which their releases refitted the head. Scanning does not use them.
_REPLAY_WEIGHT_KEYS = ("replay_weights", "anchor_weights")
_REPLAY_KEYS = (
    *_REPLAY_WEIGHT_KEYS,
    "replay_features",
    "replay_classes",
    "replay_scores",
    "replay_probabilities",
    "anchors",
    "anchor_labels",
    "anchor_scores",
)


@dataclass(frozen=True)
class SvmHead:
    """An SVM that can overrule the network on blast, and a kernel regression that corrects the other classes.

    Attributes:
        support_vectors: Standardized features, shape (N, features).
        dual_coefficients: The signed weight of each support vector, shape (N,).
        intercept: The constant term of the margin.
        gamma: The parameter of the RBF kernel.
        feature_mean: Subtracted from features to standardize them.
        feature_scale: The divisor that standardizes features.
        margin_threshold: From this margin, a candidate is a blast lesion.
        deferral_margin: Within this distance below `margin_threshold`, the softmax score decides. Further below, the
            candidate is not a blast lesion.
        max_logit_gain: The number of logits by which a blast score may exceed the network's damage score.
        correction_vectors: Standardized features, shape (M, features). Only an adapted head of format 2 has any.
        correction_weights: Logits, shape (M, classes except blast).
    """

    support_vectors: np.ndarray
    dual_coefficients: np.ndarray
    intercept: float
    gamma: float
    feature_mean: np.ndarray
    feature_scale: np.ndarray
    margin_threshold: float = 0.0
    deferral_margin: float = 0.0
    max_logit_gain: float = math.inf
    correction_vectors: np.ndarray = field(default_factory=EMPTY_ARRAY.copy)
    correction_weights: np.ndarray = field(default_factory=EMPTY_ARRAY.copy)

    @classmethod
    def from_text(cls, text: str) -> SvmHead:
        """Parse the `text` that a model file of any format stores. An unknown key raises `ValueError`."""
        arrays = _decode_arrays(text)
        return cls(**{name: array for name, array in arrays.items() if name not in _REPLAY_KEYS})

    def to_text(self) -> str:
        """Return the text to store in a model file."""
        return encode_fields(self, _FIELD_BY_STORED_KEY)

    def compute_kernel(self, features: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return the RBF kernel between the raw `features` and the standardized `vectors`."""
        standardized_features = (features - self.feature_mean) / self.feature_scale
        return compute_rbf_kernel(standardized_features, vectors.astype(np.float32), self.gamma)

    def compute_margins(self, features: np.ndarray) -> np.ndarray:
        """Return the margin of each row of `features`, as scikit-learn's `decision_function` would."""
        return self.compute_kernel(features, self.support_vectors) @ self.dual_coefficients + self.intercept

    def compute_scores(
        self, features: np.ndarray, softmax_scores: np.ndarray, damage_scores: np.ndarray, threshold: float
    ) -> np.ndarray:
        """Return blast scores, from 0 to 1, that cross the model's `threshold` where the margins of `features` say so.

        Each of `softmax_scores` is clipped to the interval that its margin allows, and then limited by its entry in
        `damage_scores`.
        """
        min_logits = to_logit(threshold) + _LOGITS_PER_MARGIN * (self.compute_margins(features) - self.margin_threshold)
        max_logits = min_logits + _LOGITS_PER_MARGIN * self.deferral_margin
        scores = apply_sigmoid(np.clip(to_logit(softmax_scores), min_logits, max_logits))
        max_scores = apply_sigmoid(to_logit(damage_scores) + self.max_logit_gain)
        return np.asarray(np.minimum(scores, max_scores))

    def compute_corrections(self, features: np.ndarray) -> np.ndarray | None:
        """Return the logits to add to the classes other than blast for `features`, or None if the head has none."""
        if not len(self.correction_weights):
            return None
        return self.compute_kernel(features, self.correction_vectors) @ self.correction_weights


def has_labelled_photo_rows(text: str) -> bool:
    """Return whether the head in `text` was adapted to labelled photos, whose patches had weights of their own."""
    arrays = _decode_arrays(text)
    return any(len(np.unique(arrays.get(key, ()))) > 1 for key in _REPLAY_WEIGHT_KEYS)


def _decode_arrays(text: str) -> dict[str, Any]:
    return decode_fields(text, _FIELD_BY_STORED_KEY | {key: key for key in _REPLAY_KEYS})


def apply_head_scores(
    probabilities: np.ndarray,
    softmax_scores: np.ndarray,
    head_scores: np.ndarray,
    corrections: np.ndarray | None,
    metadata: ModelMetadata,
) -> tuple[np.ndarray, np.ndarray]:
    """Adjust the network's `probabilities` to the head's blast scores `head_scores` and to its `corrections`.

    Returns:
        The adjusted probabilities, and whether the head vetoed each candidate. A candidate is vetoed if its head
        score is below both `metadata.threshold` and its entry in `softmax_scores`.
    """
    non_blast_probabilities = compute_non_blast_probabilities(probabilities, corrections)
    if metadata.is_legacy:
        adjusted_probabilities = rebuild_probabilities(
            non_blast_probabilities, head_scores, metadata.threshold, metadata.blast_probability_threshold
        )
    else:  # A blast score is the probability of blast.
        scaled_probabilities = non_blast_probabilities * (1 - head_scores[:, None])
        adjusted_probabilities = np.insert(scaled_probabilities, BLAST_COLUMN, head_scores, axis=1)
    is_lowered = to_logit(head_scores) < to_logit(softmax_scores) - _MIN_VETO_LOGITS
    return adjusted_probabilities, np.asarray((head_scores < metadata.threshold) & is_lowered)


def compute_non_blast_probabilities(probabilities: np.ndarray, corrections: np.ndarray | None = None) -> np.ndarray:
    """Return `probabilities` conditional on the candidate not being blast, with the logits `corrections` applied.

    The columns of the result are the background and the other diseases.
    """
    weights = np.delete(probabilities, BLAST_COLUMN, axis=1).astype(float) + 1e-12
    if corrections is not None:
        smoothing = np.full(weights.shape[1], _DISEASE_SMOOTHING)
        smoothing[BACKGROUND_COLUMN] = _BACKGROUND_SMOOTHING
        smoothed_weights = weights + smoothing * probabilities[:, [BLAST_COLUMN]] + _MIN_CORRECTABLE_PROBABILITY
        weights = smoothed_weights * np.exp(corrections)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def rebuild_probabilities(
    non_blast_probabilities: np.ndarray, blast_scores: np.ndarray, threshold: float, blast_probability_threshold: float
) -> np.ndarray:
    """Return the probabilities that have these `blast_scores` and these `non_blast_probabilities`.

    This inverts `scores.compute_blast_scores` for the model's `threshold` and `blast_probability_threshold`. The
    probability that blast loses goes to the other classes, so damage that the head rules out as blast is still damage.
    """
    background = non_blast_probabilities[:, BACKGROUND_COLUMN]
    # A blast score is the lower of two tests, so the blast probability must be high enough for both.
    min_for_damage_test = 1 - (1 - blast_scores) / background
    conditional_odds = np.exp(to_logit(blast_scores) - to_logit(threshold) + to_logit(blast_probability_threshold))
    odds = conditional_odds * (1 - background)
    min_for_disease_test = odds / (1 + odds)
    blast = np.maximum(min_for_damage_test, min_for_disease_test)
    return np.insert(non_blast_probabilities * (1 - blast[:, None]), BLAST_COLUMN, blast, axis=1)
