"""Training photos decoded into memory, and random crops of them at any position, scale and angle."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edge.domain.detection import OTHER, UNSURE
from edge.imaging.plant_mask import compute_greenness
from edge.inference.boxes import get_centers, get_sizes, make_boxes
from train.data.dataset import Example

# Class indices. The other diseases follow blast, in the order of the model's `diseases`.
BACKGROUND_CLASS = 0
BLAST_CLASS = 1
IGNORED_CLASS = -1  # damage that is trained neither as a disease nor as background

# A photo is reduced to about _MAX_SIDE_PIXELS, unless that would make a blast box smaller than _MIN_BOX_PIXELS.
_MAX_SIDE_PIXELS = 2048
_MIN_BOX_PIXELS = 32
_MIN_HALVED_LEVEL_PIXELS = 32  # a pyramid level with a shorter side is the last
_PATCH_BOX = (0.15, 0.15, 0.85, 0.85)  # where a small, unboxed picture is assumed to show its lesion
_MAX_BLADE_POINT_COUNT = 400


@dataclass(frozen=True)
class TrainingPhoto:
    """A decoded photo with its labels. Coordinates are pixels of `levels[0]`."""

    example: Example
    levels: list[np.ndarray]  # an RGB pyramid; each level is half the size of the one before
    label: int  # the class of the photo as a whole
    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    box_labels: np.ndarray  # (N,): the class of each box
    blade_points: np.ndarray  # (M, 3): x, y and blade angle of points well inside a green blade, in a healthy photo
    weight: float  # a sampling weight, so that a leaf that was photographed ten times does not count ten times

    @property
    def size(self) -> np.ndarray:
        """The width and height."""
        return np.array(self.levels[0].shape[1::-1])


@dataclass(frozen=True)
class AffineCrop:
    """A square crop of a photo, with the transform from the photo's coordinates to its own."""

    pixels: np.ndarray
    valid_mask: np.ndarray  # False where the crop extends beyond the photo
    matrix: np.ndarray  # (2, 3)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Map (x, y) `points` from the photo to the crop."""
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]

    def transform_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map `boxes` from the photo to the crop. Each is rotated as its inscribed ellipse, which keeps it tight."""
        centers = self.transform_points(get_centers(boxes))
        sizes = np.sqrt(get_sizes(boxes) ** 2 @ self.matrix[:, :2].T ** 2)
        return make_boxes(centers, sizes)

    def transform_angle(self, angle: float) -> float:
        """Map the direction `angle`, in radians, from the photo to the crop."""
        x, y = self.matrix[:, :2] @ (math.cos(angle), math.sin(angle))
        return math.atan2(y, x)


class WeightedSampler[Item]:
    """Samples `items` with replacement, in proportion to `get_weight(item)`."""

    def __init__(self, items: Sequence[Item], get_weight: Callable[[Item], float]) -> None:
        self.items = items
        self._cumulative_weights = np.cumsum([get_weight(item) for item in items])

    def __len__(self) -> int:
        return len(self.items)

    def sample_item(self, rng: Generator) -> Item:
        """Return one item. There must be at least one."""
        index = self._cumulative_weights.searchsorted(rng.random() * self._cumulative_weights[-1])
        return self.items[int(index)]


def get_class_index(disease: str, diseases: Sequence[str]) -> int:
    """Return the class of `disease` in a model of `diseases`. An empty `disease` is background.

    A disease that the model lacks counts as `other`, or is ignored if the model lacks that too.
    """
    if not disease:
        return BACKGROUND_CLASS
    class_name = disease if disease in diseases else OTHER
    if disease == UNSURE or class_name not in diseases:
        return IGNORED_CLASS
    return BLAST_CLASS + diseases.index(class_name)


def load_photos(examples: Sequence[Example], diseases: Sequence[str], box_scale: float) -> list[TrainingPhoto]:
    """Decode `examples`, weighting each by the inverse square root of the size of its group.

    See `build_training_photo` for `diseases` and `box_scale`.

    Raises:
        UserError: A photo cannot be decoded.
    """
    group_sizes = Counter((example.group, example.disease) for example in examples)
    photos = []
    for example in examples:
        weight = group_sizes[example.group, example.disease] ** -0.5
        photos.append(build_training_photo(example, example.load_image(), diseases, box_scale, weight))
    return photos


def build_training_photo(
    example: Example, image: Image.Image, diseases: Sequence[str], box_scale: float, weight: float
) -> TrainingPhoto:
    """Build the pyramid and the pixel boxes of `example`, whose decoded photo is `image`.

    Args:
        example: The photo's labels.
        image: The photo, which is reduced if it is large.
        diseases: The model's diseases, which define the class indices.
        box_scale: Multiplies the sides of the dataset's own boxes, to tighten loose ones. Overrides are not scaled.
        weight: The photo's sampling weight.
    """
    smallest_box_pixels = get_sizes(example.get_boxes("blast", *image.size)).max(-1).min(initial=np.inf)
    reduction = min(math.ceil(max(image.size) / _MAX_SIDE_PIXELS), smallest_box_pixels / _MIN_BOX_PIXELS)
    image = image.reduce(max(1, int(reduction)))
    levels = [np.asarray(image)]
    while len(levels) < 2 or min(levels[-1].shape[:2]) >= _MIN_HALVED_LEVEL_PIXELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))

    label = get_class_index(example.disease, diseases)
    all_annotations = example.override_annotations or example.annotations
    annotations = [annotation for annotation in all_annotations if annotation.disease]
    boxes = np.array([annotation.box for annotation in annotations]).reshape(-1, 4)
    box_labels = [get_class_index(annotation.disease, diseases) for annotation in annotations]
    if example.crowd_regions:
        boxes = np.vstack([boxes, [region.box for region in example.crowd_regions]])
        box_labels += [IGNORED_CLASS] * len(example.crowd_regions)
    if label != BACKGROUND_CLASS and not annotations and example.is_patch(image.size):
        boxes = np.array([_PATCH_BOX])
        box_labels = [label]
    scale = 1 if example.override_annotations else box_scale
    boxes = make_boxes(get_centers(boxes), get_sizes(boxes) * scale) * np.tile(image.size, 2)

    blade_points = _find_blade_points(levels[1]) if label == BACKGROUND_CLASS else np.zeros((0, 3))
    return TrainingPhoto(example, levels, label, boxes, np.array(box_labels, int), blade_points, weight)


def _find_blade_points(half_size_pixels: np.ndarray) -> np.ndarray:
    """Return (x, y, blade angle) rows, in full-size pixels, of smooth and bright green points with parallel veins."""
    green = half_size_pixels[..., 1].astype(np.float32)
    gradient_x = cv2.Sobel(green, -1, 1, 0)
    gradient_y = cv2.Sobel(green, -1, 0, 1)
    # The structure tensor: the local means of the gradient's products.
    tensor_xx = cv2.blur(gradient_x * gradient_x, (13, 13))
    tensor_yy = cv2.blur(gradient_y * gradient_y, (13, 13))
    tensor_xy = cv2.blur(gradient_x * gradient_y, (13, 13))

    kernel = np.ones((3, 3), np.uint8)
    is_oriented = np.hypot(tensor_xx - tensor_yy, 2 * tensor_xy) > 0.55 * (tensor_xx + tensor_yy)
    is_smooth = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, kernel) < 35
    is_green = cv2.erode(compute_greenness(half_size_pixels), kernel) > 0
    is_bright = green > 70
    is_not_sky = cv2.erode(green - half_size_pixels[..., 2], kernel) > 12
    rows, columns = np.nonzero(is_oriented & is_smooth & is_green & is_bright & is_not_sky)

    step = len(rows) // _MAX_BLADE_POINT_COUNT + 1
    rows = rows[::step]
    columns = columns[::step]
    gradient_angles = np.arctan2(2 * tensor_xy, tensor_xx - tensor_yy)[rows, columns] / 2
    return np.stack([columns * 2 + 1, rows * 2 + 1, gradient_angles + np.pi / 2], -1)


def sample_crop(
    photo: TrainingPhoto, rng: Generator, center: np.ndarray, zoom: float, size: int, max_stretch: float = 1.3
) -> AffineCrop:
    """Return a square crop of `photo` that is rotated, mirrored and stretched at random, and black beyond the photo.

    Args:
        photo: The photo to crop.
        rng: The source of randomness.
        center: The (x, y) point of the photo that lands in the centre of the crop.
        zoom: Crop pixels for each photo pixel.
        size: The side of the crop, in pixels.
        max_stretch: The largest ratio between the scales of the two axes.
    """
    angle = rng.uniform(0, 2 * math.pi) if rng.random() < 0.7 else rng.integers(4) * math.pi / 2
    stretch = max_stretch ** rng.uniform(-0.5, 0.5)
    mirror_sign = 1 if rng.random() < 0.5 else -1
    linear = build_rotation_matrix(angle) * (zoom * stretch * mirror_sign, zoom / stretch)
    matrix = np.hstack([linear, (size / 2 - linear @ center)[:, None]])

    level_index = min(max(round(-math.log2(zoom)), 0), len(photo.levels) - 1)
    level_linear = linear * 2**level_index
    level_translation = matrix[:, 2] + level_linear.sum(1) / 2 - 0.5  # OpenCV's coordinates are pixel centres
    level_matrix = np.hstack([level_linear, level_translation[:, None]])
    pixels = cv2.warpAffine(photo.levels[level_index], level_matrix, (size, size))
    return AffineCrop(pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) > 0, matrix)


def build_rotation_matrix(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix of a rotation by `angle` radians."""
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
