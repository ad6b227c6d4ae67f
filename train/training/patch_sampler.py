"""The batches of patches that train the patch classifier and its teacher."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from edge.inference.boxes import get_centers, get_sizes
from edge.inference.tiling import compute_patch_extents
from train.data.augmentation import add_jpeg_artifacts, augment_pixels
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS, sample_crop
from train.data.scenes import Scene, SceneGenerator, SceneLayout, sample_log_uniform
from train.models.detector import CONTEXT_FACTOR, PATCH_SIZE_PIXELS
from train.training.mining import MinedCandidate


class _LesionCounts(NamedTuple):
    blast: int
    other: int  # other diseases and look-alikes


# The composition of a batch, in order.
MINED_BACKGROUND_COUNT = 21
_MINED_DAMAGE_COUNT = 10
_REAL_COUNTS = _LesionCounts(blast=9, other=13)
_PASTED_COUNTS = _LesionCounts(blast=7, other=3)
_DRAWN_COUNTS = _LesionCounts(blast=2, other=2)
_OFF_LEAF_COUNT = 2
_WEED_COUNT = 1
_PARTIAL_LESION_COUNT = 1
_DRAWN_BACKGROUND_COUNT = 1

# Some labels are wrong, and fitting them would teach the network to guess. After this fraction of the steps, each
# batch drops its worst-fitted real damage, and the background of diseased photos that scores as certain damage.
_TRIMMING_START_FRACTION = 0.15
_TRIMMED_SAMPLE_COUNT = 2
_MAX_UNVERIFIED_BACKGROUND_SCORE = 0.85
_MIN_RESOLUTION_PIXELS = 26

# The rows of `PatchSampler.hardness`.
_CURRENT_ROW = 0
_ROUND_START_ROW = 1


class PatchSample(NamedTuple):
    """One training patch."""

    patch: np.ndarray  # uint8 (64, 64, 3)
    label: int
    box_offsets: np.ndarray  # (4,): the target for `PatchOutput.box_offsets`
    group: str


class PatchBatch(NamedTuple):
    """Stacked samples. The first `len(background_indices)` of them are mined background."""

    patches: Tensor
    labels: Tensor
    box_offsets: Tensor
    background_indices: np.ndarray  # into `PatchSampler.background_candidates`


class PatchSampler:
    """Samples batches in which the mined background that the network mistakes for damage occurs more often.

    Attributes:
        hardness: (2, N): a moving average of each background candidate's damage score. The first row is current.
            The second is its value at the start of the round, which sampling uses so that a resumed run draws the
            same batches. Checkpoints store this tensor.
    """

    def __init__(self, scene_generator: SceneGenerator, candidates: Sequence[MinedCandidate]) -> None:
        self.scene_generator = scene_generator
        self.background_candidates = [candidate for candidate in candidates if candidate.label == BACKGROUND_CLASS]
        self._damage_candidates = [candidate for candidate in candidates if candidate.label != BACKGROUND_CLASS]
        self._damage_weights = _compute_balanced_weights(self._damage_candidates)

        # A diseased photo may hold damage that no box marks, so its background is less trustworthy.
        photos = [candidate.photo for candidate in self.background_candidates]
        is_unverified = [photo.label != BACKGROUND_CLASS for photo in photos]
        self._is_unverified = torch.tensor(is_unverified, dtype=torch.bool)
        self._background_priors = np.array([photo.weight**0.3 for photo in photos]) * np.where(is_unverified, 0.4, 1)
        self.hardness = torch.tensor([[candidate.damage_score for candidate in self.background_candidates]] * 2)

    def start_round(self) -> None:
        """Make the current hardness scores the ones that sampling uses."""
        self.hardness[_ROUND_START_ROW] = self.hardness[_CURRENT_ROW]

    def sample_batch(self, rng: Generator) -> PatchBatch:
        """Return a batch of mined background, mined damage and generated scenes, in that order."""
        hardness = self.hardness[_ROUND_START_ROW].numpy()
        background_weights = self._background_priors * (0.015 + hardness.clip(0, 0.4))
        background_indices = _sample_indices(rng, background_weights, MINED_BACKGROUND_COUNT)
        damage_indices = _sample_indices(rng, self._damage_weights, _MINED_DAMAGE_COUNT)
        candidates = [self.background_candidates[index] for index in background_indices]
        candidates += [self._damage_candidates[index] for index in damage_indices]

        samples = [crop_candidate(candidate, self.scene_generator, rng) for candidate in candidates]
        samples += _generate_samples(self.scene_generator, rng)
        return PatchBatch(
            patches=torch.from_numpy(np.stack([sample.patch for sample in samples])),
            labels=torch.from_numpy(np.array([sample.label for sample in samples])),
            box_offsets=torch.from_numpy(np.stack([sample.box_offsets for sample in samples])),
            background_indices=background_indices,
        )

    def compute_loss(self, batch: PatchBatch, logits: Tensor, progress: float) -> Tensor:
        """Return the trimmed cross-entropy of `logits` on `batch`, and update the hardness of its background.

        `progress` is the fraction of the training steps that are done.
        """
        indices = batch.background_indices
        background_count = len(indices)
        damage_scores = 1 - logits[:background_count].detach().softmax(1)[:, BACKGROUND_CLASS]
        self.hardness[_CURRENT_ROW, indices] = 0.7 * self.hardness[_CURRENT_ROW, indices] + 0.3 * damage_scores

        losses = functional.cross_entropy(logits, batch.labels, label_smoothing=0.005, reduction="none")
        weights = torch.ones(len(losses))
        if progress > _TRIMMING_START_FRACTION:
            mined_damage_count = _MINED_DAMAGE_COUNT if self._damage_candidates else 0
            real_damage = slice(background_count, background_count + mined_damage_count + sum(_REAL_COUNTS))
            worst_indices = losses[real_damage].detach().topk(_TRIMMED_SAMPLE_COUNT).indices
            weights[real_damage][worst_indices] = 0
            is_likely_damage = self._is_unverified[indices] & (damage_scores > _MAX_UNVERIFIED_BACKGROUND_SCORE)
            weights[:background_count][is_likely_damage] = 0
        return (losses * weights).mean()


def _sample_indices(rng: Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` indices, sampled with replacement in proportion to `weights`, or none if `weights` is empty."""
    if not len(weights):
        return np.zeros(0, int)
    cumulative_weights = np.cumsum(weights)
    return cumulative_weights.searchsorted(rng.random(count) * cumulative_weights[-1])


def _compute_balanced_weights(candidates: Sequence[MinedCandidate]) -> np.ndarray:
    """Return weights under which each disease of each source counts as the square root of its candidate count."""
    strata = [(candidate.photo.example.source, candidate.label) for candidate in candidates]
    counts = Counter(strata)
    return np.array(
        [candidate.photo.weight**0.5 / counts[stratum] ** 0.5 for candidate, stratum in zip(candidates, strata)]
    )


def _generate_samples(generator: SceneGenerator, rng: Generator) -> list[PatchSample]:
    """Return the samples of one batch that are not mined."""
    samples = []
    for sample_lesion, counts in (
        (generator.sample_real_lesion, _REAL_COUNTS),
        (generator.sample_pasted_lesion, _PASTED_COUNTS),
        (generator.sample_drawn_lesion, _DRAWN_COUNTS),
    ):
        for is_blast in [True] * counts.blast + [False] * counts.other:
            samples.append(convert_scene_to_sample(sample_lesion(rng, is_blast, sample_layout(rng)), rng))
    for _ in range(_OFF_LEAF_COUNT):
        samples.append(convert_scene_to_sample(generator.sample_off_leaf_lesion(rng, sample_layout(rng)), rng))
    for _ in range(_WEED_COUNT):
        samples.append(convert_scene_to_sample(generator.sample_weed(rng, sample_layout(rng)), rng))
    for _ in range(_PARTIAL_LESION_COUNT):
        samples.append(_sample_partial_lesion(generator, rng))
    for _ in range(_DRAWN_BACKGROUND_COUNT):
        pixels = generator.draw_background(rng, _sample_resolution(rng))
        samples.append(convert_scene_to_sample(Scene(pixels), rng))
    return samples


def sample_layout(rng: Generator) -> SceneLayout:
    """Return a patch layout whose subject is as far off-centre and as wrongly sized as real proposals are."""
    size = _sample_resolution(rng)
    subject_length = size / CONTEXT_FACTOR * sample_log_uniform(rng, 0.6, 1.45)
    return SceneLayout(size, subject_length, max_offset=size * 0.09)


def _sample_partial_lesion(generator: SceneGenerator, rng: Generator) -> PatchSample:
    """Return part of a large blast lesion, labelled as background.

    A coarser pyramid level finds the whole lesion, and that is the box to report.
    """
    size = _sample_resolution(rng)
    layout = SceneLayout(size, subject_length=size * rng.uniform(1.7, 3.5), max_offset=size * 0.45)
    pixels = generator.sample_drawn_lesion(rng, is_blast=True, layout=layout).pixels
    return convert_scene_to_sample(Scene(pixels), rng)


def crop_candidate(candidate: MinedCandidate, generator: SceneGenerator, rng: Generator) -> PatchSample:
    """Return a randomly augmented patch around `candidate`. `generator` may replace its background."""
    photo = candidate.photo
    side = get_sizes(compute_patch_extents(candidate.box, CONTEXT_FACTOR))[0] * sample_log_uniform(rng, 0.75, 1.35)
    is_full_resolution = side > PATCH_SIZE_PIXELS and rng.random() < 0.5
    size = PATCH_SIZE_PIXELS if is_full_resolution else _sample_resolution(rng)
    center = get_centers(candidate.box) + rng.uniform(-0.06, 0.06, 2) * side
    crop = sample_crop(photo, rng, center, size / side, size, max_stretch=1.6)
    boxes = crop.transform_boxes(candidate.box[None])
    pixels = crop.pixels
    if rng.random() < 0.5 or photo.label != BACKGROUND_CLASS:
        pixels = generator.augment_background(rng, crop, boxes, size / CONTEXT_FACTOR)
    return convert_scene_to_sample(Scene(pixels, boxes, np.array([candidate.label]), group=photo.example.group), rng)


def _sample_resolution(rng: Generator) -> int:
    """Return the side at which to render a patch. Half are below the input size, like those of small lesions."""
    return PATCH_SIZE_PIXELS if rng.random() < 0.5 else int(rng.integers(_MIN_RESOLUTION_PIXELS, PATCH_SIZE_PIXELS))


def convert_scene_to_sample(scene: Scene, rng: Generator) -> PatchSample:
    """Augment `scene`, resize it to the patch size, and encode its subject's box as regression targets."""
    pixels = augment_pixels(scene.pixels, rng)
    if rng.random() < 0.5:
        pixels = add_jpeg_artifacts(pixels, rng)
    box_offsets = np.zeros(4, np.float32)
    if scene.label >= BLAST_CLASS:
        half_side = len(scene.pixels) / 2
        box_offsets[:2] = get_centers(scene.boxes[0]) / half_side - 1
        box_offsets[2:] = np.log(get_sizes(scene.boxes[0]) / half_side)
    patch = cv2.resize(pixels, (PATCH_SIZE_PIXELS, PATCH_SIZE_PIXELS))
    return PatchSample(patch, scene.label, box_offsets, scene.group)
