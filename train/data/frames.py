"""Whole training frames for the context classifiers: real photos, altered copies of them, and composed scenes.

Every frame is made from photos of one cross-validation fold. It follows from its `FrameSpec` alone.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edge.demo.drawing import draw_leaf, draw_spot, sample_blast_spot, sample_leaf_color
from edge.demo.scenes import draw_scene_with_boxes
from edge.domain.detection import BLAST
from edge.imaging.rendering import encode_jpeg
from edge.inference.boxes import get_lengths
from train.data.augmentation import apply_color_jitter, augment_pixels
from train.data.dataset import Example
from train.data.decoys import draw_random_ground
from train.data.foreign_objects import add_foreign_object, replace_paper
from train.data.paste import LesionCutout, cut_lesion, paste_lesion
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS, TrainingPhoto, load_photos
from train.data.scenes import sample_log_uniform

FOLD_COUNT = 4
# Photo labels that are no class of the model.
NOT_BLAST = "not_blast"  # The plants may have any damage except blast.
NO_RICE = "no_rice"

_TILE_SIZE = (480, 640)
_MIN_HOST_SIDE_PIXELS = 400  # A smaller healthy photo is a close-up, and not a camera's view of a field.
_MIN_HOST_BLADE_POINT_COUNT = 50
_PASTED_LENGTH_RANGE_PIXELS = (18, 48)
_SMALL_BOX_RANGE_PIXELS = (22, 44)
_PASTE_MARGIN_PIXELS = 48


class FrameKind(StrEnum):
    """How a frame is made from a photo."""

    ORIGINAL = "original"
    AUGMENTED = "augmented"  # rotated, rescaled and relit
    FOREIGN_OBJECT = "foreign object"  # with a stamp, a ruler, a finger or a coloured backdrop
    PASTED = "pasted"  # a healthy photo with real lesions blended in
    PASTED_MOSAIC = "pasted mosaic"  # 12 MP of such photos, as from a camera on a pole
    SHRUNK_MOSAIC = "shrunk mosaic"  # 12 MP of healthy photos, with shrunken diseased photos laid on them
    DRAWN = "drawn"  # like the photos of `edge demo`


@dataclass(frozen=True)
class FrameSpec:
    """One frame to make. `repeat_index` tells apart the frames of one `kind` from one `example`."""

    kind: FrameKind
    example: Example
    repeat_index: int = 0

    @property
    def seed(self) -> int:
        """A seed that does not depend on the other photos in the dataset."""
        key = f"{self.kind} {self.example.digest} {self.repeat_index}"
        return int(hashlib.sha256(key.encode()).hexdigest()[:12], 16)


@dataclass(frozen=True)
class Frame:
    """A frame's file, and what is known about its damage.

    Attributes:
        content: An image file.
        disease: The label of the whole frame: a disease, NOT_BLAST, NO_RICE, or "" for healthy.
        boxes: Shape (N, 4), as fractions of the frame's size.
        box_labels: The class index of each box.
        is_fully_annotated: Whether the frame has no damage outside `boxes`.
    """

    content: bytes
    disease: str
    boxes: np.ndarray = field(default_factory=np.zeros((0, 4)).copy)
    box_labels: np.ndarray = field(default_factory=np.zeros(0, int).copy)
    is_fully_annotated: bool = False


def assign_folds(examples: Sequence[Example]) -> dict[str, int]:
    """Return a fold for each group of `examples`, so that each label of each source is spread evenly over the folds."""
    counts_by_group: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for example in examples:
        counts_by_group[example.group][example.source, example.disease] += 1
    fold_counts: list[Counter[tuple[str, str]]] = [Counter() for _ in range(FOLD_COUNT)]
    folds = {}
    for group in sorted(counts_by_group, key=lambda group: (-counts_by_group[group].total(), group)):
        counts = counts_by_group[group]
        overlaps = [sum(count * fold_count[key] for key, count in counts.items()) for fold_count in fold_counts]
        folds[group] = int(np.argmin(overlaps))
        fold_counts[folds[group]] += counts
    return folds


class FrameGenerator:
    """Makes the frames for a list of labelled photos."""

    def __init__(self, examples: Sequence[Example], diseases: Sequence[str], box_scale: float) -> None:
        """Load `examples`. `diseases` are the model's classes, and `box_scale` multiplies the sides of loose boxes."""
        self.folds = assign_folds(examples)
        self._diseases = diseases
        photos = map(_remove_assumed_box, load_photos(examples, diseases, box_scale))
        self._photos = {photo.example.digest: photo for photo in photos}
        self._hosts: dict[int, list[TrainingPhoto]] = defaultdict(list)
        self._boxed_photos: dict[int, list[TrainingPhoto]] = defaultdict(list)
        self._cutouts: dict[int, list[LesionCutout]] = defaultdict(list)
        for photo in self._photos.values():
            fold = self.folds[photo.example.group]
            if _is_host(photo):
                self._hosts[fold].append(photo)
            elif photo.label > BACKGROUND_CLASS and photo.label in photo.box_labels:
                self._boxed_photos[fold].append(photo)
                cutouts = [cut_lesion(photo, box, photo.label) for box in photo.boxes[photo.box_labels == photo.label]]
                self._cutouts[fold] += list(filter(None, cutouts))[:4]

    def list_specs(self) -> list[FrameSpec]:
        """Return every photo as it is, followed by a sample of the frames that can be made from the photos."""
        examples = [photo.example for photo in self._photos.values()]
        hosts = [photo.example for fold in self._hosts if self._cutouts[fold] for photo in self._hosts[fold]]
        host_digests = {photo.example.digest for photos in self._hosts.values() for photo in photos}
        label_counts = Counter((example.source, example.disease) for example in examples)
        specs = [FrameSpec(FrameKind.ORIGINAL, example) for example in examples]
        for example in examples:
            # Rare labels get more copies, and so do a camera's views, in which false alarms must be very rare.
            is_view = example.digest in host_digests or example.disease == NOT_BLAST
            copy_count = 1.0 if is_view else min(2.0, 60 / label_counts[example.source, example.disease])
            specs += _sample_specs(FrameKind.AUGMENTED, example, copy_count)
            if example.disease not in (NOT_BLAST, NO_RICE):
                specs += _sample_specs(FrameKind.FOREIGN_OBJECT, example, 0.04 if example.disease else 0.22)
        for host in hosts:
            specs += _sample_specs(FrameKind.PASTED, host, 0.4)
            specs += _sample_specs(FrameKind.PASTED_MOSAIC, host, 0.06)
            specs += _sample_specs(FrameKind.SHRUNK_MOSAIC, host, 0.025)
            specs += _sample_specs(FrameKind.DRAWN, host, 0.2)
        return specs

    def build_frame(self, spec: FrameSpec) -> Frame:
        """Return the frame that `spec` describes."""
        rng = np.random.default_rng(spec.seed)
        photo = self._photos[spec.example.digest]
        match spec.kind:
            case FrameKind.ORIGINAL:
                return _convert_photo(photo, spec.example.path.read_bytes())
            case FrameKind.AUGMENTED:
                return _build_augmented_frame(photo, rng)
            case FrameKind.FOREIGN_OBJECT:
                return _build_foreign_object_frame(photo, rng)
            case FrameKind.PASTED:
                return self._build_pasted_frame([[photo]], int(rng.integers(1, 4)), rng)
            case FrameKind.PASTED_MOSAIC:
                return self._build_pasted_frame(self._sample_host_grid(photo, rng), int(rng.integers(8, 40)), rng)
            case FrameKind.SHRUNK_MOSAIC:
                return self._build_shrunk_frame(self._sample_host_grid(photo, rng), rng)
            case FrameKind.DRAWN:
                return _draw_canopy_frame(rng) if rng.random() < 0.5 else _draw_close_up_frame(rng)

    def _sample_host_grid(self, photo: TrainingPhoto, rng: Generator) -> list[list[TrainingPhoto]]:
        """Return rows of healthy photos from the fold of `photo`, which make a 12 MP frame."""
        hosts = self._hosts[self.folds[photo.example.group]]
        return [[hosts[index] for index in row] for row in rng.integers(len(hosts), size=(4, 10))]

    def _sample_label(self, available_labels: set[int], rng: Generator) -> int:
        other_labels = sorted(available_labels - {BLAST_CLASS})
        if BLAST_CLASS in available_labels and (not other_labels or rng.random() < 0.7):
            return BLAST_CLASS
        return other_labels[rng.integers(len(other_labels))]

    def _build_pasted_frame(self, host_grid: list[list[TrainingPhoto]], lesion_count: int, rng: Generator) -> Frame:
        """Tile `host_grid`, and blend `lesion_count` lesions of one disease onto its blades."""
        cutouts = self._cutouts[self.folds[host_grid[0][0].example.group]]
        label = self._sample_label({cutout.label for cutout in cutouts}, rng)
        cutouts = [cutout for cutout in cutouts if cutout.label == label]
        pixels = _tile_photos(host_grid)
        boxes = []
        for _ in range(lesion_count):
            row = int(rng.integers(len(host_grid)))
            column = int(rng.integers(len(host_grid[0])))
            host = host_grid[row][column]
            *point, angle = host.blade_points[rng.integers(len(host.blade_points))]
            scale = np.divide(_TILE_SIZE, host.size)
            center = point * scale + np.multiply((column, row), _TILE_SIZE)
            left, top = (center - _PASTE_MARGIN_PIXELS).astype(int).clip(0)
            window = pixels[top : top + 2 * _PASTE_MARGIN_PIXELS, left : left + 2 * _PASTE_MARGIN_PIXELS]
            angle = math.atan2(math.sin(angle) * scale[1], math.cos(angle) * scale[0])
            cutout = cutouts[rng.integers(len(cutouts))]
            length = sample_log_uniform(rng, *_PASTED_LENGTH_RANGE_PIXELS)
            box = paste_lesion(window, rng, cutout, center - (left, top), length, angle)
            boxes.append(box + np.array([left, top, left, top]))
        frame = _encode_frame(pixels, self._diseases[label - 1], boxes, label, rng)
        return replace(frame, is_fully_annotated=True)

    def _build_shrunk_frame(self, host_grid: list[list[TrainingPhoto]], rng: Generator) -> Frame:
        """Tile `host_grid`, and lay photos of one disease on it, shrunk until their lesions are small."""
        photos = self._boxed_photos[self.folds[host_grid[0][0].example.group]]
        label = self._sample_label({photo.label for photo in photos}, rng)
        photos = [photo for photo in photos if photo.label == label]
        pixels = _tile_photos(host_grid)
        boxes = []
        for column in range(len(host_grid[0])):
            for row in range(0, len(host_grid), 2):
                photo = photos[rng.integers(len(photos))]
                photo_boxes = photo.boxes[photo.box_labels == label]
                zoom = rng.uniform(*_SMALL_BOX_RANGE_PIXELS) / get_lengths(photo_boxes).max()
                zoom = min(zoom, min(_TILE_SIZE) / photo.size.max())
                size = (photo.size * zoom).astype(int).clip(1)
                left, top = np.multiply((column, row), _TILE_SIZE)
                inset = cv2.resize(photo.levels[0], size.tolist(), interpolation=cv2.INTER_AREA)
                pixels[top : top + size[1], left : left + size[0]] = inset
                boxes += list(photo_boxes * zoom + (left, top, left, top))
        return _encode_frame(pixels, self._diseases[label - 1], boxes, label, rng)


def _sample_specs(kind: FrameKind, example: Example, mean_count: float) -> list[FrameSpec]:
    """Return `mean_count` specs on average. Raising `mean_count` only adds specs."""
    specs = [FrameSpec(kind, example, index) for index in range(math.ceil(mean_count))]
    return [spec for spec in specs if spec.repeat_index + spec.seed % 1000 / 1000 < mean_count]


def _remove_assumed_box(photo: TrainingPhoto) -> TrainingPhoto:
    """Return `photo` without the box that a small, unboxed photo gets, if its label does not imply damage."""
    example = photo.example
    width, height = photo.size.tolist()
    has_assumed_box = example.is_patch((width, height)) and not example.override_annotations
    if has_assumed_box and example.disease in (NOT_BLAST, NO_RICE):
        return replace(photo, boxes=photo.boxes[:0], box_labels=photo.box_labels[:0])
    return photo


def _is_host(photo: TrainingPhoto) -> bool:
    is_healthy = not photo.example.disease and not len(photo.boxes)
    has_blades = len(photo.blade_points) >= _MIN_HOST_BLADE_POINT_COUNT
    return is_healthy and has_blades and photo.size.min() >= _MIN_HOST_SIDE_PIXELS


def _tile_photos(photo_grid: list[list[TrainingPhoto]]) -> np.ndarray:
    return np.vstack([np.hstack([cv2.resize(photo.levels[0], _TILE_SIZE) for photo in row]) for row in photo_grid])


def _encode_pixels(pixels: np.ndarray, rng: Generator) -> bytes:
    return encode_jpeg(Image.fromarray(pixels), int(rng.integers(75, 96)))


def _convert_photo(photo: TrainingPhoto, content: bytes) -> Frame:
    """Return a frame with the file `content` and the labels of `photo`."""
    return Frame(content, photo.example.disease, photo.boxes / np.tile(photo.size, 2), photo.box_labels)


def _encode_frame(pixels: np.ndarray, disease: str, boxes: Sequence[np.ndarray], label: int, rng: Generator) -> Frame:
    """Return a frame of `pixels`, often in other light, whose `boxes` are in pixels and all have the class `label`."""
    if rng.random() < 0.5:
        pixels = apply_color_jitter(pixels, rng)
    height, width, _ = pixels.shape
    box_fractions = np.reshape(boxes, (-1, 4)) / (width, height, width, height)
    return Frame(_encode_pixels(pixels, rng), disease, box_fractions, np.full(len(boxes), label))


def _build_augmented_frame(photo: TrainingPhoto, rng: Generator) -> Frame:
    # A photo of whole plants may come from a camera with several times the pixels.
    zoom = sample_log_uniform(rng, 1.2, 2.0) if photo.size.min() > 1000 else sample_log_uniform(rng, 0.7, 1.4)
    size = (photo.size * zoom).astype(int).clip(64)
    pixels = np.asarray(Image.fromarray(photo.levels[0]).resize(size.tolist(), Image.Resampling.BICUBIC))
    boxes = photo.boxes / np.tile(photo.size, 2)
    for _ in range(rng.integers(4)):
        pixels = np.rot90(pixels)
        boxes = np.stack([boxes[:, 1], 1 - boxes[:, 2], boxes[:, 3], 1 - boxes[:, 0]], 1)
    pixels = augment_pixels(np.ascontiguousarray(pixels), rng)
    return Frame(_encode_pixels(pixels, rng), photo.example.disease, boxes, photo.box_labels)


def _build_foreign_object_frame(photo: TrainingPhoto, rng: Generator) -> Frame:
    pixels = replace_paper(photo.levels[0], rng) if rng.random() < 0.6 else None
    if pixels is None:
        pixels = add_foreign_object(photo.levels[0], rng)
    return _convert_photo(photo, _encode_pixels(pixels, rng))


def _draw_canopy_frame(rng: Generator) -> Frame:
    lesion_count = int(rng.choice([0, 1, 2, 6, 12]))
    size = ((800, 480), (1280, 960))[rng.integers(2)]
    image, boxes = draw_scene_with_boxes(int(rng.integers(1000, 2**31)), lesion_count, size)
    frame = _encode_frame(np.asarray(image), BLAST if lesion_count else "", list(boxes), BLAST_CLASS, rng)
    return replace(frame, is_fully_annotated=True)


def _draw_close_up_frame(rng: Generator) -> Frame:
    side = int(rng.integers(300, 700))
    pixels = draw_random_ground(rng, side)
    if rng.random() < 0.6:
        pixels[:] = rng.uniform(205, 245) + rng.normal(0, 3, 3)  # paper
    angle = rng.uniform(0, math.pi)
    center = np.full(2, side / 2)
    width = side * rng.uniform(0.12, 0.3)
    draw_leaf(pixels, rng, sample_leaf_color(rng), center, 4 * side, width, angle)
    boxes = []
    for offset in rng.permutation([-0.25, 0, 0.25])[: rng.integers(4)]:
        lesion_center = center + offset * side * np.array([math.cos(angle), math.sin(angle)])
        spot = replace(sample_blast_spot(rng), opacity=1.0)
        boxes.append(draw_spot(pixels, rng, spot, lesion_center, side * rng.uniform(0.08, 0.22), angle))
    pixels = cv2.GaussianBlur(pixels, (0, 0), side / 700)
    frame = _encode_frame(pixels, BLAST if boxes else "", boxes, BLAST_CLASS, rng)
    return replace(frame, is_fully_annotated=True)
