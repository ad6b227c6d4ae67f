"""Hard-example mining: the proposal network's candidates in the training photos, labelled for the patch classifier.

It finds the background that the patch classifier must reject, and the damage that no box marks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from edge.imaging.plant_mask import compute_greenness
from edge.imaging.pyramid import build_pyramid
from edge.inference.boxes import (
    apply_non_max_suppression,
    get_centers,
    get_sizes,
    is_center_in_any_zone,
    is_center_in_zone,
    make_boxes,
)
from edge.inference.proposals import propose_candidates
from edge.inference.tiling import compute_patch_extents, extract_patches
from train.data.augmentation import apply_color_jitter
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS, IGNORED_CLASS, TrainingPhoto
from train.models.detector import (
    CONTEXT_FACTOR,
    PATCH_SIZE_PIXELS,
    PROPOSAL_STRIDE_PIXELS,
    PatchClassifier,
    ProposalNetwork,
)
from train.models.layers import use_mixed_precision

# The number of candidates from one pass over a photo.
_BASE_CANDIDATE_COUNT = 10
_CANDIDATES_PER_MEGAPIXEL = 60
_MAX_CANDIDATE_OVERLAP = 0.4
# The damage scores that decide a candidate's label in a diseased photo.
_MIN_BOXED_DAMAGE_SCORE = 0.4
_MIN_UNBOXED_DAMAGE_SCORE = 0.9
_MAX_BACKGROUND_SCORE = 0.1
_MAX_UNBOXED_DAMAGE_PER_PHOTO = 4
_BATCH_SIZE_MULTIPLE = 8  # PyTorch plans its kernels again for each new input shape


class _MiningPass(NamedTuple):
    zoom: float
    has_color_jitter: bool


_PLAIN_PASS = _MiningPass(zoom=1.0, has_color_jitter=False)
_AUGMENTED_PASS = _MiningPass(zoom=1.45, has_color_jitter=True)


@dataclass(frozen=True)
class MinedCandidate:
    """A proposed box in a training photo, with the class that it is trained as."""

    photo: TrainingPhoto
    box: np.ndarray
    label: int
    damage_score: float  # at the time of mining


@torch.no_grad()
def mine_candidates(
    proposal_network: ProposalNetwork,
    patch_classifier: PatchClassifier | None,
    photos: Sequence[TrainingPhoto],
    rng: Generator,
) -> list[MinedCandidate]:
    """Return the candidates of `proposal_network` in `photos` whose class can be determined.

    Without `patch_classifier` to score them as damage, only background is returned. With it, each healthy photo also
    gets a second, augmented pass.
    """
    candidates: list[MinedCandidate] = []
    for photo in photos:
        passes = [_PLAIN_PASS]
        if patch_classifier and photo.label == BACKGROUND_CLASS:
            passes.append(_AUGMENTED_PASS)
        for mining_pass in passes:
            candidates += _mine_photo(proposal_network, patch_classifier, photo, mining_pass, rng)
    if patch_classifier:
        return [candidate for candidate in candidates if candidate.label != IGNORED_CLASS]
    return [candidate for candidate in candidates if candidate.label == BACKGROUND_CLASS]


def _mine_photo(
    proposal_network: ProposalNetwork,
    patch_classifier: PatchClassifier | None,
    photo: TrainingPhoto,
    mining_pass: _MiningPass,
    rng: Generator,
) -> Iterator[MinedCandidate]:
    def predict_cells(tiles: np.ndarray) -> np.ndarray:
        return proposal_network.predict_cells(torch.from_numpy(tiles)).numpy()

    pixels = apply_color_jitter(photo.levels[0], rng) if mining_pass.has_color_jitter else photo.levels[0]
    zoomed_size = (photo.size * mining_pass.zoom).astype(int).tolist()
    levels = build_pyramid(Image.fromarray(pixels).resize(zoomed_size, Image.Resampling.BILINEAR))
    proposals = propose_candidates(levels, predict_cells, PROPOSAL_STRIDE_PIXELS)

    max_count = _BASE_CANDIDATE_COUNT + int(_CANDIDATES_PER_MEGAPIXEL * photo.size.prod() / 1e6)
    best_boxes = proposals.boxes[: 2 * max_count]
    indices = apply_non_max_suppression(best_boxes, _MAX_CANDIDATE_OVERLAP, suppress_nested=False)[:max_count]
    zoomed_boxes = proposals.boxes[indices]
    if patch_classifier and len(zoomed_boxes):
        patches = extract_patches(levels, compute_patch_extents(zoomed_boxes, CONTEXT_FACTOR), PATCH_SIZE_PIXELS)
        damage_scores = _compute_damage_scores(patch_classifier, patches)
    else:
        damage_scores = proposals.scores[indices] / 2

    boxes = zoomed_boxes / mining_pass.zoom
    labels = _label_candidates(photo, boxes, damage_scores)
    for box, label, damage_score in zip(boxes, labels.tolist(), damage_scores.tolist()):
        yield MinedCandidate(photo, box, label, damage_score)


def _compute_damage_scores(patch_classifier: PatchClassifier, patches: np.ndarray) -> np.ndarray:
    """Return the probability that each of `patches` is not background."""
    padding = -len(patches) % _BATCH_SIZE_MULTIPLE
    padded_patches = np.pad(patches, [(0, padding), (0, 0), (0, 0), (0, 0)])
    with use_mixed_precision():
        logits = patch_classifier(torch.from_numpy(padded_patches)).logits
    return np.asarray(1 - logits.softmax(1)[: len(patches), BACKGROUND_CLASS].numpy())


def _label_candidates(photo: TrainingPhoto, boxes: np.ndarray, damage_scores: np.ndarray) -> np.ndarray:
    """Return the class of each of `boxes`, or `IGNORED_CLASS` where the labels of `photo` do not determine it."""
    doubled_boxes = make_boxes(get_centers(photo.boxes), get_sizes(photo.boxes) * 2)
    is_near_box = is_center_in_any_zone(boxes, doubled_boxes)
    if photo.label == BACKGROUND_CLASS:
        return np.where(is_near_box, IGNORED_CLASS, BACKGROUND_CLASS)

    labels = np.full(len(boxes), IGNORED_CLASS)
    if len(photo.boxes):
        # The labelled boxes miss some lesions, so only a candidate that lies off the leaf is safely background.
        is_on_leaf = np.array([_is_on_leaf(photo, box) for box in boxes], bool)
        labels[~is_near_box & ~is_on_leaf] = BACKGROUND_CLASS

        length_ratios = get_sizes(boxes).max(-1)[:, None] / get_sizes(photo.boxes).max(-1)  # (candidates, boxes)
        min_ratios = np.where(photo.box_labels == BLAST_CLASS, 0.5, 0)
        matches = is_center_in_zone(boxes, photo.boxes) & (length_ratios < 2.5) & (length_ratios > min_ratios)
        is_boxed_damage = matches.any(1) & (damage_scores > _MIN_BOXED_DAMAGE_SCORE)
        labels[is_boxed_damage] = photo.box_labels[matches.argmax(1)][is_boxed_damage]
    else:
        labels[damage_scores < _MAX_BACKGROUND_SCORE] = BACKGROUND_CLASS

    # The most confident damage without a box is pseudo-labelled with the photo's own class.
    is_unboxed_damage = ~is_near_box & (labels == IGNORED_CLASS) & (damage_scores > _MIN_UNBOXED_DAMAGE_SCORE)
    unboxed_indices = np.flatnonzero(is_unboxed_damage)
    ranking = np.argsort(-damage_scores[unboxed_indices])
    labels[unboxed_indices[ranking[:_MAX_UNBOXED_DAMAGE_PER_PHOTO]]] = photo.label
    return labels


def _is_on_leaf(photo: TrainingPhoto, box: np.ndarray) -> bool:
    """Return whether over 40% of `box` and its margin is lit, green leaf. A box outside `photo` counts as leaf."""
    left, top, right, bottom = make_boxes(get_centers(box), get_sizes(box) * 1.5).clip(0).astype(int)
    pixels = photo.levels[0][top : bottom + 1, left : right + 1]
    if not pixels.size:
        return True
    # In a canopy, the gaps between blades are green too, but dark.
    is_lit = pixels[..., 1] > 0.8 * np.median(photo.levels[-1][..., 1])
    return bool(((compute_greenness(pixels) > 0) & is_lit).mean() > 0.4)
