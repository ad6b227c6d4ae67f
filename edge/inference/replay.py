"""A sample of training candidates that a model file carries, so that adaptation does not make it forget them."""

from dataclasses import dataclass

import numpy as np

from edge.inference.serialization import decode_fields, encode_fields

REPLAY_KEY = "blastwatch.replay"

# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {
    "embeddings": "embeddings",
    "probabilities": "probabilities",
    "classes": "classes",
    "frame_indices": "frame_indices",
}


@dataclass(frozen=True)
class Replay:
    """N candidates from the training frames.

    Attributes:
        embeddings: As in `ScoredCandidates`, float16 (N, features).
        probabilities: What the model gives them, shape (N, 1 + diseases).
        classes: Their true classes, as columns of `probabilities`.
        frame_indices: The same number for all candidates of one frame.
    """

    embeddings: np.ndarray
    probabilities: np.ndarray
    classes: np.ndarray
    frame_indices: np.ndarray

    @classmethod
    def from_text(cls, text: str) -> Replay:
        """Parse the `text` that a model file stores. An unknown key raises `ValueError`."""
        return cls(**decode_fields(text, _FIELD_BY_STORED_KEY))

    def to_text(self) -> str:
        """Return the text to store in a model file."""
        return encode_fields(self, _FIELD_BY_STORED_KEY)
