"""What a model has learnt after its training: a kernel regression from embeddings to offsets of the class logits."""

from dataclasses import dataclass

import numpy as np

from edge.inference.kernels import compute_rbf_kernel_in_place
from edge.inference.scores import BLAST_COLUMN, PROBABILITY_EPSILON, apply_sigmoid, apply_softmax, to_logit
from edge.inference.serialization import decode_fields, encode_fields

# The keys of the ONNX metadata properties. Each holds one correction a line, and they are applied in this order.
FINE_TUNING_KEY = "blastwatch.fine_tuning"  # From `train finetune`. It is a permanent part of the model.
ADAPTATION_KEY = "blastwatch.adaptation"  # From `edge adapt`, which replaces it each time.

# Stored corrections depend on these constants.
_PROBABILITY_FLOOR = 1e-3  # Added to each class, so that an offset can restore one that the model rules out.
_NEW_CLASS_FRACTION = 0.6  # A new class's initial probability, relative to the most probable disease other than blast.
_BLAST_DROP_SLOPE = 3.0  # Multiplies the drop beyond `ignored_blast_drop`, so that a close match is removed in full.

# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {
    "vectors": "vectors",
    "weights": "weights",
    "gamma": "gamma",
    "ignored_blast_drop": "ignored_blast_drop",
    "max_blast_gain": "max_blast_gain",
}


@dataclass(frozen=True)
class Correction:
    """A regression whose offsets tend to 0 for a candidate that resembles none of its `vectors`.

    Attributes:
        vectors: Embeddings, float16 (M, features).
        weights: Shape (M, classes). Any columns beyond those of the model are new classes.
        gamma: The parameter of the RBF kernel.
        ignored_blast_drop: A blast score falls only where the offsets lower it by more than this number of logits.
        max_blast_gain: The number of logits by which a blast score may rise.
    """

    vectors: np.ndarray
    weights: np.ndarray
    gamma: float
    ignored_blast_drop: float
    max_blast_gain: float

    @classmethod
    def from_text(cls, text: str) -> Correction:
        """Parse the `text` that a model file stores. An unknown key raises `ValueError`."""
        return cls(**decode_fields(text, _FIELD_BY_STORED_KEY))

    def to_text(self) -> str:
        """Return the text to store in a model file."""
        return encode_fields(self, _FIELD_BY_STORED_KEY)

    def correct_probabilities(self, probabilities: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """Return the corrected `probabilities`, shape (N, classes), of the candidates with these `embeddings`."""
        if not len(probabilities):
            return np.zeros((0, self.weights.shape[1]))
        offsets = compute_rbf_kernel_in_place(embeddings, self.vectors, self.gamma) @ self.weights
        return apply_offsets(probabilities, offsets, self.ignored_blast_drop, self.max_blast_gain)


def compute_initial_logits(probabilities: np.ndarray, class_count: int) -> np.ndarray:
    """Return the logits to which offsets are added, for `probabilities` extended to `class_count` columns."""
    background_and_blast, other_diseases = np.hsplit(probabilities.astype(float), [BLAST_COLUMN + 1])
    new_class_probabilities = _NEW_CLASS_FRACTION * other_diseases.max(1, keepdims=True, initial=0)
    new_class_count = class_count - probabilities.shape[1]
    extended_diseases = np.hstack([other_diseases, np.repeat(new_class_probabilities, new_class_count, axis=1)])
    # A new class takes its probability from those diseases alone, so that by itself it changes no diagnosis.
    scales = other_diseases.sum(1, keepdims=True) / (extended_diseases.sum(1, keepdims=True) + PROBABILITY_EPSILON)
    return np.log(np.hstack([background_and_blast, scales * extended_diseases]) + _PROBABILITY_FLOOR)


def apply_offsets(
    probabilities: np.ndarray, offsets: np.ndarray, ignored_blast_drop: float, max_blast_gain: float
) -> np.ndarray:
    """Return `probabilities` with `offsets` added to their logits. The limits are the attributes of `Correction`."""
    initial_logits = compute_initial_logits(probabilities, offsets.shape[1])
    corrected = apply_softmax(initial_logits + offsets)
    # The change is applied to the model's own blast score, so that neither the floor nor a new class alters it.
    blast_change = to_logit(corrected[:, BLAST_COLUMN]) - to_logit(apply_softmax(initial_logits)[:, BLAST_COLUMN])
    blast_gain = blast_change.clip(0, max_blast_gain)
    blast_drop = _BLAST_DROP_SLOPE * np.maximum(-blast_change - ignored_blast_drop, 0)
    blast_scores = apply_sigmoid(to_logit(probabilities[:, BLAST_COLUMN]) + blast_gain - blast_drop)
    non_blast = np.delete(corrected, BLAST_COLUMN, axis=1) + PROBABILITY_EPSILON
    non_blast *= ((1 - blast_scores) / non_blast.sum(1))[:, None]
    return np.insert(non_blast, BLAST_COLUMN, blast_scores, axis=1)
