"""Small training scenes around one subject: a real, pasted or drawn lesion, a decoy, or plain background.

Every operation that is applied to blast scenes is also applied to scenes without blast, so that no artefact of
the synthesis reveals the label.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edge.datasets.annotations import Kind, create_annotation
from edge.demo.drawing import draw_leaf, draw_spot, sample_blast_spot, sample_leaf_color
from edge.demo.scenes import draw_scene_with_boxes
from edge.domain.detection import BLAST
from edge.imaging.plant_mask import compute_greenness
from edge.inference.boxes import get_centers, get_sizes, make_boxes
from train.data.augmentation import simulate_yellowing
from train.data.dataset import Example
from train.data.decoys import draw_clutter, draw_random_ground, draw_sedge_flower, sample_decoy_spot
from train.data.paste import LesionCutout, cut_lesion, extract_cutout_pixels, paste_lesion
from train.data.photos import (
    BACKGROUND_CLASS,
    BLAST_CLASS,
    AffineCrop,
    TrainingPhoto,
    WeightedSampler,
    build_training_photo,
    get_class_index,
    sample_crop,
)

_MAX_SUBJECT_FRACTION = 0.33  # of a photo's longer side, for diseases other than blast
_MAX_OFF_LEAF_ATTEMPTS = 12  # to find a background without a leaf in its centre
_MAX_CUTOUTS_PER_PHOTO = 6
_MIN_BLADE_POINT_COUNT = 51  # for a healthy photo to receive pasted and drawn lesions


@dataclass(frozen=True)
class Scene:
    """A square RGB image with its boxes. The first box is the subject."""

    pixels: np.ndarray
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    box_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    is_fully_annotated: bool = True  # False if there may be damage without a box
    group: str = ""  # of the photo that the subject comes from

    @property
    def label(self) -> int:
        """The class of the subject, or background if there is none."""
        return int(self.box_labels[0]) if len(self.box_labels) else BACKGROUND_CLASS


@dataclass(frozen=True)
class SceneLayout:
    """The geometry of a scene, in pixels."""

    size: int  # the scene's side
    subject_length: float  # approximate
    max_offset: float  # of the subject from the centre, along each axis

    def sample_offset(self, rng: Generator) -> np.ndarray:
        """Return a random (x, y) offset of the subject from the centre."""
        return rng.uniform(-self.max_offset, self.max_offset, 2)


class _Blade(NamedTuple):
    """A scene of a healthy blade, ready to receive a lesion."""

    pixels: np.ndarray
    lesion_center: np.ndarray
    angle: float  # of the blade at that point, in radians


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number from `low` to `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_demo_photos(diseases: Sequence[str]) -> list[TrainingPhoto]:
    """Return nine drawn canopies like those of `edge demo`, so that any model of `diseases` can run the demo."""
    photos = []
    for side, lesion_count in product((900, 1000, 1100), (0, 25, 30)):
        seed = side + lesion_count
        image, boxes = draw_scene_with_boxes(seed, lesion_count, (side, side))
        annotations = tuple(create_annotation(BLAST, tuple(box / side)) for box in boxes)
        kind: Kind = "blast" if lesion_count else "healthy"
        disease = BLAST if lesion_count else ""
        example = Example(Path(), kind, annotations, disease, source="drawn", group=f"drawn {side}")
        photos.append(build_training_photo(example, image, diseases, box_scale=1.0, weight=1.0))
    return photos


def _compute_area_weight(photo: TrainingPhoto) -> float:
    return math.sqrt(photo.weight * photo.size.prod())


class SceneGenerator:
    """Generates random scenes from `photos`, for a model of `diseases`.

    In the methods that take `is_blast`, False asks for another disease or a look-alike instead.
    """

    def __init__(self, photos: Sequence[TrainingPhoto], diseases: Sequence[str]) -> None:
        self._diseases = diseases
        self._boxed_photos_by_class: dict[int, WeightedSampler[TrainingPhoto]] = {}
        for class_index in range(BLAST_CLASS, BLAST_CLASS + len(diseases)):
            boxed_photos = [photo for photo in photos if class_index in photo.box_labels]
            if boxed_photos:
                self._boxed_photos_by_class[class_index] = WeightedSampler(boxed_photos, lambda photo: photo.weight)

        healthy_photos = [photo for photo in photos if photo.label == BACKGROUND_CLASS]
        blade_photos = [photo for photo in healthy_photos if len(photo.blade_points) >= _MIN_BLADE_POINT_COUNT]
        self._healthy_photos = WeightedSampler(healthy_photos, _compute_area_weight)
        self._blade_photos = WeightedSampler(blade_photos, _compute_area_weight)

        cutouts = []
        for photo in photos:
            for box, label in zip(photo.boxes[:_MAX_CUTOUTS_PER_PHOTO], photo.box_labels):
                cutout = cut_lesion(photo, box, label) if label > BACKGROUND_CLASS else None
                if cutout:
                    cutouts.append(cutout)
        blast_cutouts = [cutout for cutout in cutouts if cutout.label == BLAST_CLASS]
        other_cutouts = [cutout for cutout in cutouts if cutout.label != BLAST_CLASS]
        self._blast_cutouts = WeightedSampler[LesionCutout](blast_cutouts, lambda cutout: cutout.photo.weight)
        self._other_cutouts = WeightedSampler[LesionCutout](other_cutouts, lambda cutout: cutout.photo.weight)

    def sample_background(self, rng: Generator, size: int, zoom: float) -> np.ndarray:
        """Return a `size` px square without damage: usually a healthy photo at `zoom`, and sometimes a drawing."""
        if not self._healthy_photos or rng.random() < 0.1:
            return self.draw_background(rng, size)
        photo = self._healthy_photos.sample_item(rng)
        zoom = max(zoom, size / photo.size.min())
        margin = size / zoom / 2
        center = margin + rng.random(2) * (photo.size - 2 * margin)
        pixels = sample_crop(photo, rng, center, zoom, size).pixels
        if rng.random() < 0.1:
            draw_clutter(pixels, rng)
        return pixels

    def draw_background(self, rng: Generator, size: int) -> np.ndarray:
        """Return a `size` px square of drawn ground with drawn blades across it."""
        pixels = draw_random_ground(rng, size)
        draw_clutter(pixels, rng)
        return pixels

    def sample_real_lesion(self, rng: Generator, is_blast: bool, layout: SceneLayout) -> Scene:
        """Return a scene around a labelled box, or a drawn lesion if no photo has a suitable box."""
        labels = [label for label in self._boxed_photos_by_class if (label == BLAST_CLASS) == is_blast]
        if not labels:
            return self.sample_drawn_lesion(rng, is_blast, layout)
        label = labels[rng.integers(len(labels))]
        photo = self._boxed_photos_by_class[label].sample_item(rng)
        # Boxes are sampled in proportion to their length, since large ones are the most reliably labelled.
        lengths = get_sizes(photo.boxes).max(-1) * (photo.box_labels == label)
        box_index = int(np.cumsum(lengths).searchsorted(rng.random() * lengths.sum(), "right"))
        # A blighted blade may fill its photo. Only its centre is used, or the photo's edges would reveal the label.
        box_fraction = 1.0 if is_blast else min(1.0, _MAX_SUBJECT_FRACTION * photo.size.max() / lengths[box_index])
        zoom = layout.subject_length / (lengths[box_index] * box_fraction)
        center = get_centers(photo.boxes[box_index]) + layout.sample_offset(rng) / zoom
        crop = sample_crop(photo, rng, center, zoom, layout.size, max_stretch=1.6)

        boxes = crop.transform_boxes(np.roll(photo.boxes, -box_index, 0))
        box_labels = np.roll(photo.box_labels, -box_index)
        pixels = self.augment_background(rng, crop, boxes, layout.subject_length)
        boxes[0] = make_boxes(get_centers(boxes[0]), get_sizes(boxes[0]) * box_fraction)
        return Scene(pixels, boxes, box_labels, is_fully_annotated=False, group=photo.example.group)

    def augment_background(
        self, rng: Generator, crop: AffineCrop, boxes: np.ndarray, subject_length: float
    ) -> np.ndarray:
        """Return the pixels of `crop`, sometimes with a new background behind the photo or behind only its leaves.

        The damage in `boxes` counts as leaf. `subject_length`, in pixels, sets the size of the gaps that are closed.
        """
        choice = rng.random()
        size = len(crop.pixels)
        if choice < 0.25:
            leaf_mask: np.ndarray = (compute_greenness(crop.pixels) > -6).astype(np.uint8)
            for center, axes in zip(get_centers(boxes).tolist(), (get_sizes(boxes) * 0.8).tolist()):
                cv2.ellipse(leaf_mask, (center, axes, 0.0), (1,), -1)
            kernel_size = int(min(subject_length, size) / 6) * 2 + 1
            leaf_mask = cv2.morphologyEx(leaf_mask, cv2.MORPH_CLOSE, np.ones((kernel_size, kernel_size), np.uint8))
            alpha = cv2.blur(leaf_mask * crop.valid_mask.astype(np.float32), (3, 3))
        elif (choice < 0.7 or size > 4 * subject_length) and not crop.valid_mask.all():
            alpha = crop.valid_mask.astype(np.float32)
        else:
            return crop.pixels
        background = self.sample_background(rng, size, sample_log_uniform(rng, 0.5, 1.5))
        return cv2.blendLinear(crop.pixels, background, alpha, 1 - alpha)

    def sample_pasted_lesion(self, rng: Generator, is_blast: bool, layout: SceneLayout) -> Scene:
        """Return a real lesion pasted on another blade, or a drawn lesion if there is no suitable cutout.

        Unless `is_blast`, the cutout is often a piece of healthy leaf, so that a paste's seam does not imply damage.
        """
        cutouts = self._blast_cutouts if is_blast else self._other_cutouts
        if not cutouts:
            return self.sample_drawn_lesion(rng, is_blast, layout)
        cutout = cutouts.sample_item(rng)
        if not is_blast and self._blade_photos and rng.random() < 0.3:
            photo, point, angle = self._sample_blade_point(rng)
            healthy_pixels = extract_cutout_pixels(photo, point, zoom=3, angle=angle)
            cutout = replace(cutout, pixels=healthy_pixels, label=BACKGROUND_CLASS)
        blade = self._sample_blade(rng, layout, real_probability=0.85)
        box = paste_lesion(blade.pixels, rng, cutout, blade.lesion_center, layout.subject_length, blade.angle)
        return Scene(blade.pixels, box[None], np.array([cutout.label]), group=cutout.photo.example.group)

    def sample_drawn_lesion(self, rng: Generator, is_blast: bool, layout: SceneLayout) -> Scene:
        """Return a drawn blast lesion, or a drawn decoy, on a real or drawn blade."""
        spot, disease = (sample_blast_spot(rng), BLAST) if is_blast else sample_decoy_spot(rng)
        blade = self._sample_blade(rng, layout, real_probability=0.55)
        pixels = blade.pixels
        box = draw_spot(pixels, rng, spot, blade.lesion_center, layout.subject_length, blade.angle)
        if rng.random() < 0.6:  # a drawing is sharper than any photo
            sigma = min(layout.subject_length, layout.size) * rng.uniform(0.01, 0.04)
            pixels = cv2.GaussianBlur(pixels, (0, 0), sigma)
        label = max(get_class_index(disease, self._diseases), BACKGROUND_CLASS)
        return Scene(pixels, box[None], np.array([label]))

    def sample_off_leaf_lesion(self, rng: Generator, layout: SceneLayout) -> Scene:
        """Return a real blast lesion pasted on mud or in a dark gap. It is background, since it lies on no plant."""
        size = layout.size
        for _ in range(_MAX_OFF_LEAF_ATTEMPTS):
            pixels = self.sample_background(rng, size, sample_log_uniform(rng, 0.6, 2))
            interior = pixels[size // 5 : -size // 5, size // 5 : -size // 5]
            is_leaf = (compute_greenness(interior) > -4) & (interior[..., 1] > 60)
            is_paper = interior.mean() > 170
            if self._blast_cutouts and is_leaf.mean() < 0.2 and not is_paper:
                center = size / 2 + layout.sample_offset(rng)
                cutout = self._blast_cutouts.sample_item(rng)
                paste_lesion(pixels, rng, cutout, center, layout.subject_length, rng.uniform(0, math.pi))
                break
        return Scene(pixels)

    def sample_weed(self, rng: Generator, layout: SceneLayout) -> Scene:
        """Return a background scene whose subject is a drawn sedge flower."""
        pixels = self.sample_background(rng, layout.size, sample_log_uniform(rng, 0.6, 2))
        if rng.random() < 0.6:
            pixels = cv2.GaussianBlur(pixels, (0, 0), layout.size * rng.uniform(0.01, 0.06))
        draw_sedge_flower(pixels, rng, layout.size / 2 + layout.sample_offset(rng), layout.subject_length)
        return Scene(cv2.GaussianBlur(pixels, (0, 0), layout.subject_length * rng.uniform(0.015, 0.04)))

    def _sample_blade_point(self, rng: Generator) -> tuple[TrainingPhoto, np.ndarray, float]:
        """Return a healthy photo, an (x, y) point on one of its blades, and the blade's angle there."""
        photo = self._blade_photos.sample_item(rng)
        x, y, angle = photo.blade_points[rng.integers(len(photo.blade_points))]
        return photo, np.array([x, y]), angle

    def _sample_blade(self, rng: Generator, layout: SceneLayout, real_probability: float) -> _Blade:
        """Return a healthy blade, which is from a photo with probability `real_probability` and otherwise drawn."""
        offset = layout.sample_offset(rng)
        if self._blade_photos and rng.random() < real_probability:
            blade = self._crop_real_blade(rng, layout, offset)
        else:
            blade = self._draw_blade(rng, layout, offset)
        pixels = simulate_yellowing(blade.pixels, rng) if rng.random() < 0.08 else blade.pixels
        return _Blade(pixels, blade.lesion_center, blade.angle + rng.normal(0, 0.08))

    def _crop_real_blade(self, rng: Generator, layout: SceneLayout, offset: np.ndarray) -> _Blade:
        photo, point, angle = self._sample_blade_point(rng)
        lesion_length_in_photo = sample_log_uniform(rng, 13, 42)  # the healthy photos have narrow blades
        zoom = layout.subject_length / lesion_length_in_photo
        crop = sample_crop(photo, rng, point + offset / zoom, zoom, layout.size)
        return _Blade(crop.pixels, crop.transform_points(point), crop.transform_angle(angle))

    def _draw_blade(self, rng: Generator, layout: SceneLayout, offset: np.ndarray) -> _Blade:
        pixels = self.sample_background(rng, layout.size, sample_log_uniform(rng, 0.5, 2))
        lesion_center = layout.size / 2 + offset
        angle = rng.uniform(0, math.pi)
        width = layout.subject_length * sample_log_uniform(rng, 0.4, 2)
        lateral_offset = np.array([-math.sin(angle), math.cos(angle)]) * rng.uniform(-0.25, 0.25) * width
        color = sample_leaf_color(rng)
        length = max(layout.size, width) * rng.uniform(4, 10)
        draw_leaf(pixels, rng, color, lesion_center + lateral_offset, length, width, angle)
        return _Blade(pixels, lesion_center, angle)
