"""Training the small per-pixel network that distinguishes dead tissue from living leaf."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from edge.domain.detection import Lesion
from edge.imaging.decoding import read_photo
from edge.imaging.plant_mask import compute_plant_mask
from edge.imaging.pyramid import build_pyramid
from edge.inference.segmentation.leaf import segment_leaf
from edge.inference.segmentation.measurement import LESION_CONTEXT_FACTOR, LESION_SIDE_PIXELS, WORKING_SIDE_PIXELS
from edge.inference.segmentation.regions import WorkingImage, resample_lesion, resample_photo
from edge.inference.segmentation.tissue import Layers, compute_tissue_features
from train.data.severity_references import SeverityReference, adjust_lighting, rescale_pixels

_HIDDEN_WIDTHS = (16,)
_EPOCH_COUNT = 8
_WEIGHT_DECAY = 3.0  # strong, or the network memorises the colours of the few outlined photos
_PIXELS_PER_VIEW = 300
_VIEWS_PER_OUTLINED_PHOTO = 6
_VIEWS_PER_COMPOSED_LEAF = 2


class _PixelSamples(NamedTuple):
    features: np.ndarray  # (N, features)
    is_dead: np.ndarray  # (N,)


def train_tissue_network(
    outlined_photos: Iterable[SeverityReference],
    composed_leaves: Iterable[SeverityReference],
    healthy_paths: Iterable[Path],
    seed: int,
) -> Layers:
    """Train on pixels from the two kinds of reference and from the healthy close-ups at `healthy_paths`.

    Returns:
        The weights and bias of each layer, with the feature standardisation folded into the first.
    """
    rng = np.random.default_rng(seed)
    samples = [
        *_sample_references(outlined_photos, _VIEWS_PER_OUTLINED_PHOTO, rng),
        *_sample_references(composed_leaves, _VIEWS_PER_COMPOSED_LEAF, rng),
        *_sample_healthy_photos(healthy_paths, rng),
    ]
    return _fit_network(samples, seed)


def save_tissue_network(layers: Layers, path: Path) -> None:
    """Write `layers` to `path` as the JSON that `edge` reads, rounded to four decimals."""
    records = [
        {"weights": weights.astype(float).round(4).tolist(), "bias": bias.astype(float).round(4).tolist()}
        for weights, bias in layers
    ]
    path.write_text(json.dumps(records) + "\n", encoding="utf-8")


def _sample_references(
    references: Iterable[SeverityReference], view_count: int, rng: Generator
) -> Iterator[_PixelSamples]:
    for reference in references:
        for index in range(view_count):
            yield from _sample_reference(reference, rng, uses_segmented_leaf=index % 2 == 0)


def _sample_reference(
    reference: SeverityReference, rng: Generator, uses_segmented_leaf: bool
) -> Iterator[_PixelSamples]:
    """Yield pixels of the whole leaf in random light, and then of one lesion at the resolution of a canopy photo.

    With `uses_segmented_leaf`, they include the shadow and background that the real segmentation lets in.
    """
    levels = build_pyramid(Image.fromarray(_apply_random_lighting(reference.pixels, rng)))
    lesions = reference.list_lesions()
    side = WORKING_SIDE_PIXELS if uses_segmented_leaf else int(WORKING_SIDE_PIXELS * rng.uniform(0.6, 1.4))
    image = resample_photo(levels, side)
    leaf_mask = segment_leaf(image, lesions) if uses_segmented_leaf else None
    if leaf_mask is None:
        leaf_mask = _resize_mask(reference.leaf_mask, image)
    yield _sample_pixels(image.pixels, leaf_mask, _resize_mask(reference.dead_mask, image), _PIXELS_PER_VIEW, rng)

    lesion = lesions[rng.integers(min(len(lesions), 4))]
    close_up = resample_lesion(levels, lesion, LESION_SIDE_PIXELS, LESION_CONTEXT_FACTOR)
    blurred_pixels = cv2.resize(rescale_pixels(close_up.pixels, rng.uniform(0.4, 1)), close_up.shape)
    plant_mask = compute_plant_mask(blurred_pixels)
    plant_mask[close_up.get_window(lesion, 0.1)] = 1
    dead_mask = _resize_mask(reference.dead_mask, close_up)
    yield _sample_pixels(blurred_pixels, plant_mask, dead_mask, _PIXELS_PER_VIEW // 8, rng)


def _sample_healthy_photos(paths: Iterable[Path], rng: Generator) -> Iterator[_PixelSamples]:
    """Yield pixels of healthy close-ups. They need no outline, since nothing that is segmented as leaf is dead."""
    for path in paths:
        pixels = _apply_random_lighting(np.asarray(read_photo(path).image), rng)
        image = resample_photo(build_pyramid(Image.fromarray(pixels)), WORKING_SIDE_PIXELS)
        # Segmentation starts from a lesion, so a small one is imagined at the innermost point of the plant.
        edge_distances = cv2.distanceTransform(compute_plant_mask(image.pixels), cv2.DIST_L2, 3)
        y, x = np.unravel_index(edge_distances.argmax(), image.shape)
        side = round(4 * image.pixel_size) + 1
        seed_lesion = Lesion(round(x * image.pixel_size), round(y * image.pixel_size), side, side, 1.0)
        leaf_mask = segment_leaf(image, [seed_lesion])
        if leaf_mask is not None and leaf_mask.any():
            yield _sample_pixels(image.pixels, leaf_mask, np.zeros_like(leaf_mask), _PIXELS_PER_VIEW // 3, rng)


def _apply_random_lighting(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    channel_gains = rng.uniform(0.65, 1.2) * rng.normal(1, [0.045, 0.01, 0.07])
    return adjust_lighting(pixels, channel_gains, gamma=rng.uniform(0.8, 1.2))


def _resize_mask(mask: np.ndarray, image: WorkingImage) -> np.ndarray:
    """Resample `mask`, which has the size of the photo, onto the pixel grid of `image`."""
    x, y = image.origin
    scale = image.pixel_size
    matrix = np.array([[scale, 0, x + (scale - 1) / 2], [0, scale, y + (scale - 1) / 2]])
    return cv2.warpAffine(mask, matrix, image.shape[::-1], flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)


def _sample_pixels(
    pixels: np.ndarray, leaf_mask: np.ndarray, dead_mask: np.ndarray, count: int, rng: Generator
) -> _PixelSamples:
    features = compute_tissue_features(pixels, leaf_mask)
    indices = rng.integers(len(features), size=count)
    return _PixelSamples(features[indices], dead_mask[leaf_mask > 0][indices])


def _fit_network(samples: Sequence[_PixelSamples], seed: int) -> Layers:
    features = np.vstack([sample.features for sample in samples])
    is_dead = np.concatenate([sample.is_dead for sample in samples])
    mean = features.mean(0)
    std = features.std(0)
    network = MLPClassifier(
        _HIDDEN_WIDTHS,
        alpha=_WEIGHT_DECAY,
        batch_size=512,
        learning_rate_init=0.006,
        max_iter=_EPOCH_COUNT,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit((features - mean) / std, is_dead)
    (weights, bias), *later_layers = zip(network.coefs_, network.intercepts_)
    return [(weights / std[:, None], bias - mean / std @ weights), *later_layers]
