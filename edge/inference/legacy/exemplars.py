"""The head of the disease classifier: a kernel ridge regression on the embeddings of labeled photos."""

from dataclasses import dataclass, replace

import numpy as np

from edge.inference.kernels import compute_rbf_kernel_in_place
from edge.inference.scores import BLAST_COLUMN
from edge.inference.serialization import decode_fields

_MIN_BLAST_EXEMPLAR_COUNT = 5  # With fewer, a station's own exemplars do not change the margin of blast.
_RBF_GAMMA = 0.4  # For vectors with a mean squared length of 1, which the training photos have.
# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {
    "mean": "feature_mean",
    "projection": "projection",
    "vectors": "vectors",
    "targets": "targets",
    "penalties": "penalties",
    "weights": "weights",
    "trained_weights": "trained_weights",
    "lasting": "permanent_count",
}


@dataclass(frozen=True)
class Exemplars:
    """A kernel ridge regression that retains its N training samples, among which may be a station's own photos.

    Attributes:
        feature_mean: Shape (features,).
        projection: Shape (features, components).
        vectors: The projected embeddings, shape (N, components).
        targets: Shape (N, classes). Each row sums to 0.
        penalties: The ridge penalty of each exemplar, shape (N,). A larger one gives the exemplar less influence.
        weights: The regression's coefficients, shape (N, classes).
        trained_weights: The coefficients from `train export`. They cover the first rows. Any others are a station's.
        permanent_count: The rows from this index on came from reviews.
    """

    feature_mean: np.ndarray
    projection: np.ndarray
    vectors: np.ndarray
    targets: np.ndarray
    penalties: np.ndarray
    weights: np.ndarray
    trained_weights: np.ndarray
    permanent_count: int

    @classmethod
    def from_text(cls, text: str) -> Exemplars:
        """Parse the `text` that a model file stores. An unknown key raises `ValueError`."""
        return cls(**decode_fields(text, _FIELD_BY_STORED_KEY))

    def restore_trained(self) -> Exemplars:
        """Return the regression as `train export` wrote it, without a station's exemplars."""
        trained_rows = slice(len(self.trained_weights))
        return replace(
            self,
            vectors=self.vectors[trained_rows],
            targets=self.targets[trained_rows],
            penalties=self.penalties[trained_rows],
            weights=self.trained_weights,
        )

    def compute_evidence(self, features: np.ndarray) -> np.ndarray:
        """Return the evidence for each class, from about -0.2 to 0.8, for one photo's embedding `features`.

        It tends to 0 for a photo that resembles no exemplar.
        """
        vectors = np.asarray((features[None] - self.feature_mean) @ self.projection, np.float16)
        similarities = compute_rbf_kernel_in_place(vectors, self.vectors, _RBF_GAMMA)[0]
        return self._apply_blast_guard(similarities @ self.weights, features)

    def _apply_blast_guard(self, evidence: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Reset the blast margin in `evidence` to the trained one for `features`, if the station has little blast.

        Otherwise the regression would learn that whatever resembles the station's field is not blast. `evidence` is
        modified in place and returned.
        """
        station_blast_targets = self.targets[len(self.trained_weights) :, BLAST_COLUMN]
        if len(station_blast_targets) and (station_blast_targets > 0).sum() < _MIN_BLAST_EXEMPLAR_COUNT:
            trained_margin = compute_blast_margin(self.restore_trained().compute_evidence(features))
            evidence[BLAST_COLUMN] += trained_margin - compute_blast_margin(evidence)
        return evidence


def compute_blast_margin(evidence: np.ndarray) -> float:
    """Return the amount by which the `evidence` for blast exceeds that for the most likely other disease."""
    return float(evidence[BLAST_COLUMN] - evidence[BLAST_COLUMN + 1 :].max())
