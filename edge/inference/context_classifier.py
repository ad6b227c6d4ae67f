"""The heads on the frozen backbone: one classifies a candidate with its surroundings, and one the whole photo."""

from dataclasses import dataclass

import numpy as np

from edge.inference.scores import apply_softmax
from edge.inference.serialization import decode_fields, encode_fields

_CENTER_SIGMA = 0.15  # The width of the Gaussian that pools a crop's candidate, as a fraction of the crop's side.
_LAYER_NORM_EPSILON = 1e-5

# The keys in the model file. They must not change.
_FIELD_BY_STORED_KEY = {
    "crop_mean": "crop_mean",
    "crop_scale": "crop_scale",
    "crop_hidden_weights": "crop_hidden_weights",
    "crop_weights": "crop_weights",
    "crop_biases": "crop_biases",
    "crop_projection": "crop_projection",
    "token_mean": "token_mean",
    "token_scale": "token_scale",
    "attention_queries": "attention_queries",
    "photo_weights": "photo_weights",
    "photo_biases": "photo_biases",
    "photo_projection": "photo_projection",
}


@dataclass(frozen=True)
class ContextClassifier:
    """The weights of both heads. The classes are the background and then the model's diseases.

    Attributes:
        crop_mean: Subtracted from the result of `pool_crop_tokens` to standardize it, shape (F,).
        crop_scale: The divisor that standardizes it.
        crop_hidden_weights: Shape (F, H), for a hidden layer with a ReLU.
        crop_weights: Shape (F + H, classes). The output layer reads the features and the hidden layer.
        crop_biases: Shape (classes,).
        crop_projection: The principal axes of the standardized features, shape (F, components).
        token_mean: Subtracted from a thumbnail's normalized tokens to standardize them, shape (384,).
        token_scale: The divisor that standardizes them.
        attention_queries: Shape (384, heads). Each head pools the tokens that match its query.
        photo_weights: Shape ((heads + 1) * 384, classes + 1). The last output is for a photo with no rice.
        photo_biases: Shape (classes + 1,).
        photo_projection: The principal axes of the pooled tokens, shape ((heads + 1) * 384, components).
    """

    crop_mean: np.ndarray
    crop_scale: np.ndarray
    crop_hidden_weights: np.ndarray
    crop_weights: np.ndarray
    crop_biases: np.ndarray
    crop_projection: np.ndarray
    token_mean: np.ndarray
    token_scale: np.ndarray
    attention_queries: np.ndarray
    photo_weights: np.ndarray
    photo_biases: np.ndarray
    photo_projection: np.ndarray

    @classmethod
    def from_text(cls, text: str) -> ContextClassifier:
        """Parse the `text` that a model file stores. An unknown key raises `ValueError`."""
        arrays = decode_fields(text, _FIELD_BY_STORED_KEY)
        return cls(**{name: array.astype(np.float32) for name, array in arrays.items()})

    def to_text(self) -> str:
        """Return the text to store in a model file."""
        return encode_fields(self, _FIELD_BY_STORED_KEY)

    @property
    def embedding_size(self) -> int:
        """The length of a crop's embedding and a photo's together."""
        return self.crop_projection.shape[1] + self.photo_projection.shape[1]

    def classify_crops(self, pooled_tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities (N, classes) and the embeddings for the result of `pool_crop_tokens`."""
        features = (pooled_tokens - self.crop_mean) / self.crop_scale
        hidden = np.maximum(features @ self.crop_hidden_weights, 0)
        logits = np.hstack([features, hidden]) @ self.crop_weights + self.crop_biases
        return apply_softmax(logits), features @ self.crop_projection

    def pool_photo_tokens(self, tokens: np.ndarray) -> np.ndarray:
        """Return each attention head's mean of a thumbnail's normalized `tokens`, followed by the class token."""
        standardized_tokens = (tokens - self.token_mean) / self.token_scale
        cell_tokens = standardized_tokens[1:]
        attention = apply_softmax((cell_tokens @ self.attention_queries).T)  # (heads, cells)
        return np.concatenate([(attention @ cell_tokens).ravel(), standardized_tokens[0]])

    def classify_photo(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities (classes + 1,) and the embedding for a thumbnail's normalized `tokens`."""
        features = self.pool_photo_tokens(tokens)
        return apply_softmax(features @ self.photo_weights + self.photo_biases), features @ self.photo_projection


def normalize_tokens(tokens: np.ndarray) -> np.ndarray:
    """Return the backbone's `tokens`, each with a mean of 0 and a variance of 1 over its channels."""
    centered = tokens - tokens.mean(-1, keepdims=True)
    return np.asarray(centered / np.sqrt(centered.var(-1, keepdims=True) + _LAYER_NORM_EPSILON))


def pool_crop_tokens(tokens: np.ndarray) -> np.ndarray:
    """Return (N, 3 * 384) for the normalized `tokens` of N crops: the class token, the center, and the mean."""
    cell_tokens = tokens[:, 1:]
    grid_side = round(cell_tokens.shape[1] ** 0.5)
    offsets = (np.arange(grid_side, dtype=np.float32) + 0.5) / grid_side - 0.5
    profile = np.exp(-0.5 * (offsets / _CENTER_SIGMA) ** 2)
    center_weights = np.outer(profile, profile).ravel() / profile.sum() ** 2
    return np.hstack([tokens[:, 0], center_weights @ cell_tokens, cell_tokens.mean(1)])
