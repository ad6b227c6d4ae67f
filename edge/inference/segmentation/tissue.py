"""Classifying each pixel of a leaf as dead or living tissue.

Yellowed leaf and straw-colored dead leaf are close in color, and both vary with the light. Each pixel is therefore
compared with its neighborhood and with its own leaf. A small multilayer perceptron, which `train severity --fit` fits,
weighs the differences.
"""

import functools
import json
from pathlib import Path

import cv2
import numpy as np

type Layers = list[tuple[np.ndarray, np.ndarray]]  # The weights and the bias of each layer.

WEIGHTS_PATH = Path(__file__).with_name("tissue.json")

_SMALL_WINDOW_PIXELS = 5  # About the width of a lesion's rim.
_LARGE_WINDOW_PIXELS = 31  # About a lesion with the leaf around it.
_BACKGROUND_LOGIT = -9
_INTENSITIES = np.arange(256, dtype=np.float32)
# An affine map from log RGB to redness, blueness and lightness. The fourth channel is 1, which becomes 0 outside the
# leaf, so that a blur can be normalized to ignore the background.
_COLOR_TRANSFORM = np.array([[1, -1, 0, 0], [0, -1, 1, 0], [0, 1, 0, -1.8], [0, 0, 0, 1]], np.float32)


def predict_dead_tissue_logits(pixels: np.ndarray, leaf_mask: np.ndarray) -> np.ndarray:
    """Return the log odds that each of the RGB `pixels` is dead tissue. They are far below 0 outside `leaf_mask`."""
    activations = compute_tissue_features(pixels, leaf_mask)
    *hidden_layers, (output_weights, output_bias) = _load_layers()
    for weights, bias in hidden_layers:
        activations = activations @ weights
        activations += bias
        np.maximum(activations, 0, out=activations)
    logits = np.full(leaf_mask.size, _BACKGROUND_LOGIT, np.float32)
    logits[leaf_mask.ravel() > 0] = (activations @ output_weights + output_bias)[:, 0]
    return logits.reshape(leaf_mask.shape)


def compute_tissue_features(pixels: np.ndarray, leaf_mask: np.ndarray) -> np.ndarray:
    """Return 16 features for each of the RGB `pixels` in `leaf_mask`, in row-major order.

    Colors are logarithms of ratios, so they do not depend on the exposure. The columns are:

    - 0-2: the pixel's color; 3: its local texture.
    - 4-6: the mean color in the small window; 7: the fraction of that window that is leaf.
    - 8-10: the mean color in the large window; 11: the highest redness nearby.
    - 12-15: the leaf's reference color.
    """
    leaf_indices = np.flatnonzero(leaf_mask)
    sample_indices = leaf_indices[:: len(leaf_indices) // 1000 + 3]
    # The floor keeps noise in the shadows from appearing as color.
    noise_floor = 0.2 * float(pixels.reshape(-1, 3)[sample_indices, 1].mean()) + 1
    log_pixels = cv2.LUT(pixels, np.log1p(_INTENSITIES / noise_floor))
    colors = cv2.copyTo(cv2.transform(log_pixels, _COLOR_TRANSFORM), leaf_mask)

    def select_leaf_pixels(values: np.ndarray) -> np.ndarray:
        return values.reshape(leaf_mask.size, -1).take(leaf_indices, 0)

    def compute_window_means(side: int) -> np.ndarray:
        means = select_leaf_pixels(cv2.blur(colors, (side, side)))
        means[:, :3] /= means[:, 3:]
        return means

    laplacian = np.abs(cv2.Laplacian(log_pixels[..., 1], -1, ksize=3))
    texture = cv2.blur(laplacian, (_SMALL_WINDOW_PIXELS, _SMALL_WINDOW_PIXELS))
    redness = colors[..., 0] + colors[..., 3] - 1  # The value is -1 outside the leaf.
    max_redness = cv2.dilate(redness, np.ones((7, 7), np.uint8))

    features = np.empty((len(leaf_indices), 16), np.float32)
    features[:, :4] = select_leaf_pixels(colors)
    features[:, 3] = select_leaf_pixels(texture)[:, 0].clip(0, 2)
    features[:, 4:8] = compute_window_means(_SMALL_WINDOW_PIXELS)
    features[:, 8:12] = compute_window_means(_LARGE_WINDOW_PIXELS)
    features[:, 11] = select_leaf_pixels(max_redness)[:, 0]
    features[:, 12:] = _compute_reference_color(colors.reshape(-1, 4)[sample_indices, :3])
    return features


@functools.cache
def _load_layers() -> Layers:
    stored_layers = json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))
    return [(np.array(layer["weights"], np.float32), np.array(layer["bias"], np.float32)) for layer in stored_layers]


def _compute_reference_color(colors: np.ndarray) -> np.ndarray:
    """Return the mean of the greenest third of `colors`, followed by the mean redness of all of them."""
    greenest_indices = np.argsort(colors[:, 0] + 0.3 * colors[:, 1])[: len(colors) // 3 + 1]
    return np.append(colors[greenest_indices].mean(0), colors[:, 0].mean())
