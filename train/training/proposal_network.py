"""Training the proposal network to predict the centre and size of any damage, and which cells show a plant."""

from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from edge.imaging.plant_mask import HsvRange, compute_plant_mask
from edge.inference.boxes import get_centers, get_sizes
from train.data.augmentation import augment_pixels
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS
from train.data.scenes import Scene, SceneGenerator, SceneLayout, sample_log_uniform
from train.models.detector import ANCHOR_SIZE_PIXELS, PROPOSAL_STRIDE_PIXELS, ProposalNetwork
from train.models.layers import use_mixed_precision
from train.training.echoing import DihedralTransform, EchoBuffer
from train.training.loop import run_training_loop

_MOSAIC_TILE_COUNT = 12  # in a batch; each is a mosaic of four lesion scenes
_BACKGROUND_TILE_COUNT = 12
_SCENE_SIZE_PIXELS = 64
_TILE_SIZE_PIXELS = 2 * _SCENE_SIZE_PIXELS
_ECHO_COUNT = 4
# The lesion lengths to detect at one pyramid level. They span over two octaves, so two levels can find each lesion.
_MIN_LESION_PIXELS = 6.0
_MAX_LESION_PIXELS = 28.0
_OTHER_DAMAGE_WEIGHT = 0.5  # the cost of missing it, relative to missing blast
_UNVERIFIED_NEGATIVE_WEIGHT = 0.15  # for the empty cells of a scene that may have damage without a box
_BOX_LOSS_WEIGHT = 0.6

_PLANT_HSV_RANGES = (HsvRange((24, 70, 25), (37, 255, 255)), HsvRange((38, 28, 25), (95, 255, 255)))  # yellow, green
_AMBIGUOUS_HSV_RANGES = (HsvRange((14, 110, 60), (23, 255, 255)),)  # orange: a dying leaf, mud or a hand

# The channels of a cell's target.
_POSITIVE_WEIGHT = 0
_NEGATIVE_WEIGHT = 1
_BOX_WEIGHT = 2
_OFFSET = slice(3, 5)
_LOG_SIZE = slice(5, 7)
_BOX = slice(_OFFSET.start, _LOG_SIZE.stop)
_PLANT_FRACTION = 7
_PLANT_WEIGHT = 8
_TARGET_CHANNEL_COUNT = 9


def train_proposal_network(
    network: ProposalNetwork, scene_generator: SceneGenerator, step_count: int, seed: int, checkpoint_path: Path
) -> None:
    """Train `network` for `step_count` steps on generated scenes, resuming from `checkpoint_path` if it exists."""
    network.to(memory_format=torch.channels_last)
    batches = EchoBuffer(lambda rng: _sample_batch(scene_generator, rng), _ECHO_COUNT, step_count, seed)

    def compute_loss(rng: Generator, step: int) -> Tensor:
        tiles, targets = batches.get_batch(step)  # (24, 128, 128, 3), (24, 16, 16, 9)
        transform = DihedralTransform.sample_uniformly(rng)
        targets = transform.transform_maps(targets).clone()
        targets[..., _OFFSET] = transform.transform_offsets(targets[..., _OFFSET])
        targets[..., _LOG_SIZE] = transform.transform_sizes(targets[..., _LOG_SIZE])
        with use_mixed_precision():
            predictions = network(transform.transform_maps(tiles))  # (24, 16, 16, 6)
        return _compute_proposal_loss(predictions, targets)

    optimizer = torch.optim.AdamW(network.parameters(), 6e-3, weight_decay=0.02, fused=True)
    run_training_loop(
        network, optimizer, compute_loss, step_count=step_count, seed=seed, checkpoint_path=checkpoint_path
    )


def _sample_batch(generator: SceneGenerator, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return a batch of tiles and their targets."""
    tiles = []
    targets = []
    for _ in range(_MOSAIC_TILE_COUNT):
        # The seams of a mosaic teach the network to disregard straight edges.
        scenes = [_sample_lesion_scene(generator, rng) for _ in range(4)]
        tiles.append(_build_mosaic([augment_pixels(scene.pixels, rng) for scene in scenes]))
        targets.append(_build_mosaic([_build_targets(scene) for scene in scenes]))
    for _ in range(_BACKGROUND_TILE_COUNT):
        zoom = min(sample_log_uniform(rng, 0.2, 1.2), rng.uniform(0.45, 1.2))
        pixels = generator.sample_background(rng, _TILE_SIZE_PIXELS, zoom)
        tiles.append(augment_pixels(pixels, rng))
        targets.append(_build_targets(Scene(pixels)))
    return torch.from_numpy(np.stack(tiles)), torch.from_numpy(np.stack(targets))


def _sample_lesion_scene(generator: SceneGenerator, rng: Generator) -> Scene:
    lesion_length = sample_log_uniform(rng, _MIN_LESION_PIXELS + 1, _MAX_LESION_PIXELS - 3)
    layout = SceneLayout(_SCENE_SIZE_PIXELS, lesion_length, max_offset=16)
    choices = (  # cumulative probability, method, is_blast
        (0.28, generator.sample_real_lesion, True),
        (0.58, generator.sample_pasted_lesion, True),
        (0.68, generator.sample_drawn_lesion, True),
        (0.92, generator.sample_real_lesion, False),
        (0.96, generator.sample_pasted_lesion, False),
        (1.0, generator.sample_drawn_lesion, False),
    )
    cumulative_probabilities = [probability for probability, _, _ in choices]
    _, sample_lesion, is_blast = choices[np.searchsorted(cumulative_probabilities, rng.random())]
    return sample_lesion(rng, is_blast, layout)


def _build_mosaic(quadrants: list[np.ndarray]) -> np.ndarray:
    return np.vstack([np.hstack(quadrants[:2]), np.hstack(quadrants[2:])])


def _build_targets(scene: Scene) -> np.ndarray:
    """Return the targets and loss weights for each cell of `scene`, as (rows, columns, 9)."""
    grid_size = len(scene.pixels) // PROPOSAL_STRIDE_PIXELS
    targets = np.zeros((grid_size, grid_size, _TARGET_CHANNEL_COUNT), np.float32)
    targets[..., _NEGATIVE_WEIGHT] = 1.0 if scene.is_fully_annotated else _UNVERIFIED_NEGATIVE_WEIGHT
    targets[..., [_PLANT_FRACTION, _PLANT_WEIGHT]] = _compute_plant_targets(scene.pixels, grid_size)

    cell_centers = (np.indices((grid_size, grid_size)).T + 0.5) * PROPOSAL_STRIDE_PIXELS  # (rows, columns, 2)
    centers = get_centers(scene.boxes)
    sizes = get_sizes(scene.boxes)
    distances = np.abs(cell_centers[:, :, None] - centers)  # (rows, columns, boxes, 2)
    is_in_box = (distances < np.maximum(sizes / 2, PROPOSAL_STRIDE_PIXELS)).all(-1).any(-1)
    targets[is_in_box, _NEGATIVE_WEIGHT] = 0
    targets[is_in_box, _PLANT_WEIGHT] = 0

    lengths = sizes.max(-1)
    is_target = (
        (scene.box_labels > BACKGROUND_CLASS) & (lengths >= _MIN_LESION_PIXELS) & (lengths <= _MAX_LESION_PIXELS)
    )
    is_target &= ((centers >= 0) & (centers < len(scene.pixels))).all(-1)
    for center, size, label in zip(centers[is_target], sizes[is_target], scene.box_labels[is_target]):
        weight = 1.0 if label == BLAST_CLASS else _OTHER_DAMAGE_WEIGHT
        # The cells around the centre all regress the box, but only the cell that contains it is a positive.
        offsets = (center - cell_centers) / PROPOSAL_STRIDE_PIXELS
        is_adjacent = np.abs(offsets).max(-1) < 1
        targets[is_adjacent, _BOX_WEIGHT] = weight / 2
        targets[is_adjacent, _OFFSET] = offsets[is_adjacent]
        targets[is_adjacent, _LOG_SIZE] = np.log(size / ANCHOR_SIZE_PIXELS)
        column, row = (center // PROPOSAL_STRIDE_PIXELS).astype(int)
        targets[row, column, [_POSITIVE_WEIGHT, _BOX_WEIGHT]] = weight
        targets[row, column, [_PLANT_FRACTION, _PLANT_WEIGHT]] = 1
    return targets


def _compute_plant_targets(pixels: np.ndarray, grid_size: int) -> np.ndarray:
    """Return (rows, columns, 2): each cell's fraction of plant-coloured pixels, and of unambiguous pixels.

    `pixels` are not yet augmented, so the network learns to recognise a plant in any light, and when it has yellowed.
    """
    plant_mask = compute_plant_mask(pixels, _PLANT_HSV_RANGES, value=255)
    unambiguous_mask = cv2.bitwise_not(compute_plant_mask(pixels, _AMBIGUOUS_HSV_RANGES, value=255))
    masks = cv2.merge([plant_mask, unambiguous_mask])
    return cv2.resize(masks, (grid_size, grid_size), interpolation=cv2.INTER_AREA) / 255


def _compute_proposal_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return a focal loss on damage, plus an L1 loss on boxes, plus a cross-entropy on plant cover.

    The focal loss lets the few hard cells count among the many easy background cells.
    """
    damage_logits = predictions[..., 0]
    positive_weights = targets[..., _POSITIVE_WEIGHT]
    scores = damage_logits.sigmoid().detach()
    positive_loss = positive_weights * (1 - scores) * functional.softplus(-damage_logits)
    negative_loss = targets[..., _NEGATIVE_WEIGHT] * scores * functional.softplus(damage_logits)
    box_loss = targets[..., _BOX_WEIGHT] * (predictions[..., 1:5] - targets[..., _BOX]).abs().mean(-1)
    plant_loss = functional.binary_cross_entropy_with_logits(
        predictions[..., 5], targets[..., _PLANT_FRACTION], targets[..., _PLANT_WEIGHT]
    )
    damage_loss = (positive_loss + negative_loss + _BOX_LOSS_WEIGHT * box_loss).sum()
    return damage_loss / positive_weights.sum().clamp(min=1) + plant_loss
