"""The photos that a model is evaluated on: labelled photos as they are, and stress tests that are derived from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from edge.domain.detection import BLAST
from edge.imaging.rendering import encode_jpeg
from edge.inference.boxes import get_sizes
from edge.inference.scanner import Scan, Scanner
from train.data.dataset import Example
from train.data.frames import NO_RICE, NOT_BLAST
from train.data.paste import LesionCutout, cut_lesion, paste_lesion
from train.data.photos import BLAST_CLASS, TrainingPhoto, load_photos
from train.evaluation.metrics import PhotoOutcome

_SMALL_BOX_SIZES_PIXELS = (12, 16, 24, 32)  # a lesion as a pole camera sees it, plus the margin of a loose box
_PASTED_LESION_PIXELS = 30
_MULTIPLE_LESION_COUNT = 5  # pasted in one photo, to test the lesion count
_MIN_HOST_SIDE_PIXELS = 400  # a smaller photo is a close-up, and not a camera's view of a field
_JPEG_QUALITY = 93  # the default of rpicam-still

# Each takes and returns RGB values from 0 to 1.
_LIGHTING_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "overcast": lambda rgb: (0.6 * rgb + 0.4 * rgb.mean(-1, keepdims=True)) ** 1.6 * 0.85,
    "blue-green": lambda rgb: rgb + (rgb[..., 1:2] - rgb[..., :1]).clip(0) * (-0.2, -0.1, 0.9),
    "low sun": lambda rgb: rgb**1.2 * (1.15, 1.0, 0.8),
}


@dataclass(frozen=True)
class Trial:
    """One photo to evaluate on, with its labels."""

    set_name: str
    disease: str
    photo: Path | bytes  # a file, or its content
    blast_boxes: np.ndarray  # (N, 4), as fractions of the photo's width and height

    def build_outcome(self, scan: Scan) -> PhotoOutcome:
        """Pair `scan`, which is of this trial's photo, with the labels."""
        size = scan.size or (1, 1)
        pixel_count = math.prod(size) if scan.status == "ok" else 0
        blast_boxes = self.blast_boxes * np.tile(size, 2)
        return PhotoOutcome(self.set_name, self.disease, blast_boxes, pixel_count, scan.detection)


def run_trial(trial: Trial, scanner: Scanner) -> PhotoOutcome:
    """Scan the photo of `trial` with `scanner`, and return the result with the trial's labels."""
    return trial.build_outcome(scanner.analyze_photo(scanner.prepare_photo(trial.photo)))


def generate_original_trials(examples: Sequence[Example]) -> Iterator[Trial]:
    """Yield each of `examples` unmodified, in the set SOURCE/KIND. NOT_BLAST and NO_RICE are kinds of their own."""
    for example in examples:
        kind = example.disease if example.disease in (NOT_BLAST, NO_RICE) else example.kind
        yield Trial(f"{example.source}/{kind}", example.disease, example.path, example.get_boxes("blast", 1, 1))


def generate_stress_trials(examples: Sequence[Example]) -> Iterator[Trial]:
    """Yield the lighting, small-lesion and pasted-lesion trials of `examples`.

    Raises:
        UserError: A photo cannot be decoded.
    """
    yield from generate_lighting_trials(examples)
    yield from generate_small_lesion_trials(examples)
    yield from generate_pasted_lesion_trials(examples)


def generate_lighting_trials(examples: Sequence[Example]) -> Iterator[Trial]:
    """Yield each of `examples` that is healthy or has blast boxes under each simulated light, in the set LIGHT/KIND."""
    for example in examples:
        if not example.has_blast_boxes and example.kind != "healthy":
            continue
        rgb = np.asarray(example.load_image(), np.float32) / 255
        for light_name, transform in _LIGHTING_TRANSFORMS.items():
            jpeg = _encode_pixels((transform(rgb).clip(0, 1) * 255).astype(np.uint8))
            yield Trial(f"{light_name}/{example.kind}", example.disease, jpeg, example.get_boxes("blast", 1, 1))


def generate_small_lesion_trials(examples: Sequence[Example]) -> Iterator[Trial]:
    """Yield each of `examples` that has blast boxes, shrunk and inset in the centre of a healthy one.

    It is shrunk until its largest box has each of the small sizes in turn, in the set "small SIZE/SOURCE".
    """
    healthy_examples = [example for example in examples if example.kind == "healthy"]
    if not healthy_examples:
        return
    for (index, example), box_pixels in product(enumerate(examples), _SMALL_BOX_SIZES_PIXELS):
        if not example.has_blast_boxes:
            continue
        image = example.load_image()
        frame = healthy_examples[index % len(healthy_examples)].load_image()
        boxes = example.get_boxes("blast", *image.size)
        zoom = min(box_pixels / get_sizes(boxes).max(), 0.9 * min(frame.size) / max(image.size))
        inset = image.resize([max(1, round(side * zoom)) for side in image.size], Image.Resampling.BOX)
        corner = (frame.width - inset.width) // 2, (frame.height - inset.height) // 2
        frame.paste(inset, corner)
        frame_boxes = (boxes * zoom + np.tile(corner, 2)) / np.tile(frame.size, 2)
        yield Trial(f"small {box_pixels}/{example.source}", BLAST, encode_jpeg(frame, _JPEG_QUALITY), frame_boxes)


def generate_pasted_lesion_trials(examples: Sequence[Example]) -> Iterator[Trial]:
    """Yield each healthy field photo of `examples` with boxed blast lesions from the others pasted on its blades.

    Each photo gets one lesion in the set "pasted/SOURCE", and five in the set "pasted 5/SOURCE".
    """
    cutouts = _cut_blast_lesions(examples)
    if not cutouts:
        return
    rng = np.random.default_rng(0)
    for example in examples:
        if example.kind != "healthy":
            continue
        (host,) = load_photos([example], [BLAST], box_scale=1.0)
        if host.size.min() >= _MIN_HOST_SIDE_PIXELS and len(host.blade_points):
            yield _build_pasted_trial(f"pasted/{example.source}", host, cutouts, 1, rng)
            set_name = f"pasted {_MULTIPLE_LESION_COUNT}/{example.source}"
            yield _build_pasted_trial(set_name, host, cutouts, _MULTIPLE_LESION_COUNT, rng)


def _cut_blast_lesions(examples: Sequence[Example]) -> list[LesionCutout]:
    """Return the boxed blast lesions of `examples` that span under a third of their photo and can be cut out."""
    cutouts = []
    for example in examples:
        if not example.has_blast_boxes:
            continue
        (photo,) = load_photos([example], [BLAST], box_scale=1.0)
        for box in photo.boxes[photo.box_labels == BLAST_CLASS]:
            is_small_enough = get_sizes(box).max() < photo.size.max() / 3
            cutout = cut_lesion(photo, box, BLAST_CLASS) if is_small_enough else None
            if cutout:
                cutouts.append(cutout)
    return cutouts


def _build_pasted_trial(
    set_name: str, host: TrainingPhoto, cutouts: Sequence[LesionCutout], lesion_count: int, rng: np.random.Generator
) -> Trial:
    """Paste up to `lesion_count` of `cutouts` on the blades of `host`, clear of its edges and of each other."""
    pixels = host.levels[0].copy()
    points = rng.permutation(host.blade_points)
    is_interior = (points[:, :2] > _PASTED_LESION_PIXELS) & (points[:, :2] < host.size - _PASTED_LESION_PIXELS)
    points = points[is_interior.all(1)]
    boxes: list[np.ndarray] = []
    while len(points) and len(boxes) < lesion_count:
        center = points[0, :2]
        angle = points[0, 2]
        cutout = cutouts[int(rng.integers(len(cutouts)))]
        boxes.append(paste_lesion(pixels, rng, cutout, center, _PASTED_LESION_PIXELS, angle))
        points = points[np.abs(points[:, :2] - center).max(1) > 2 * _PASTED_LESION_PIXELS]
    return Trial(set_name, BLAST, _encode_pixels(pixels), np.reshape(boxes, (-1, 4)) / np.tile(host.size, 2))


def _encode_pixels(pixels: np.ndarray) -> bytes:
    return encode_jpeg(Image.fromarray(pixels), _JPEG_QUALITY)
