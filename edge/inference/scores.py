"""Deriving scores from the patch classifier's `probabilities`.

That array has a row for each candidate. Its columns are the background, blast, and then the other diseases.
"""

import numpy as np

from edge.inference.model_metadata import ModelMetadata

BACKGROUND_COLUMN = 0
BLAST_COLUMN = 1
EMPTY_ARRAY = np.zeros(0)
PROBABILITY_EPSILON = 1e-9  # Added to probabilities before a logarithm or a division.
SATURATED_SCORE = 0.97  # Above this, differences between the patch classifier's scores are noise.

_LOGIT_EPSILON = 1e-6


def to_logit(probability: np.ndarray | float) -> np.ndarray:
    """Return the log odds of `probability`, which is first clipped so that the result is finite."""
    clipped = np.clip(probability, _LOGIT_EPSILON, 1 - _LOGIT_EPSILON)
    return np.log(clipped / (1 - clipped))


def apply_sigmoid(logits: np.ndarray | float) -> np.ndarray:
    """Return the probabilities whose log odds are `logits`. This form of the logistic function cannot overflow."""
    return (1 + np.tanh(np.divide(logits, 2))) / 2


def apply_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities that are proportional to the exponentials of `logits`, along the last axis."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def compute_damage_scores(probabilities: np.ndarray) -> np.ndarray:
    """Return the probability that each row of `probabilities` is any disease, shape (N,)."""
    return np.asarray(probabilities[:, BLAST_COLUMN:].sum(1))


def compute_disease_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return `probabilities` conditional on the candidate being damage, shape (N, diseases). Column 0 is blast."""
    disease_columns = probabilities[:, BLAST_COLUMN:] + PROBABILITY_EPSILON
    return np.asarray(disease_columns / disease_columns.sum(1, keepdims=True))


def compute_blast_scores(
    damage_scores: np.ndarray, disease_probabilities: np.ndarray, metadata: ModelMetadata
) -> np.ndarray:
    """Return scores that reach `metadata.threshold` exactly where a candidate passes both tests for blast.

    `damage_scores` must reach that threshold, and the blast column of `disease_probabilities` must reach
    `metadata.blast_probability_threshold`. A single threshold on their product would not do, because mud determines
    how strict the first test must be, and similar diseases determine the second.
    """
    blast_logits = to_logit(disease_probabilities[:, 0])
    # The shift maps the second test's threshold onto the first's.
    shifted_logits = to_logit(metadata.threshold) + blast_logits - to_logit(metadata.blast_probability_threshold)
    return np.minimum(damage_scores, apply_sigmoid(shifted_logits))
