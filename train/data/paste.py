"""Copy-paste augmentation: cutting real lesions out of their photos and blending them onto other blades."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from edge.inference.boxes import get_centers, get_sizes, make_boxes
from train.data.photos import TrainingPhoto, build_rotation_matrix

_CUTOUT_SIDE_PIXELS = 80
_CUTOUT_BOX_PIXELS = 44  # the longer side of the labelled box, within a cutout
_MIN_LESION_PIXELS = 14  # a shorter lesion has too little detail to paste
_MAX_LESION_FRACTION = 0.8  # of the photo's longer side
_MIN_SURROUND_PIXEL_COUNT = 100
_MIN_LESION_COVERAGE = 0.15  # of the ellipse inside the box
# (2, side, side): each cutout pixel's x and y distance from the centre.
_PIXEL_OFFSETS = np.indices((_CUTOUT_SIDE_PIXELS,) * 2, np.float32)[::-1] + 0.5 - _CUTOUT_SIDE_PIXELS / 2


@dataclass(frozen=True)
class LesionCutout:
    """A lesion with some leaf around it, at a standard scale."""

    pixels: np.ndarray  # float32 (80, 80, 3), with the lesion horizontal and centred
    size: np.ndarray  # the lesion's length and width, in cutout pixels
    label: int
    photo: TrainingPhoto  # that it was cut from


def cut_lesion(photo: TrainingPhoto, box: np.ndarray, label: int) -> LesionCutout | None:
    """Cut out the lesion of class `label` that lies in `box` of `photo`.

    Returns:
        None if the lesion is too small or too large, has too little leaf around it, or does not stand out from it.
    """
    box_length = float(get_sizes(box).max())
    if box_length < _MIN_LESION_PIXELS or box_length > _MAX_LESION_FRACTION * photo.size.max():
        return None
    zoom = _CUTOUT_BOX_PIXELS / box_length
    pixels = extract_cutout_pixels(photo, get_centers(box), zoom, 0)
    half_axes = get_sizes(box) * _CUTOUT_BOX_PIXELS / box_length / 2
    radius = np.hypot(*(_PIXEL_OFFSETS / half_axes[:, None, None]))  # 1 on the ellipse inside the box

    surround = pixels[(radius > 1.05) & (radius < 1.5) & (pixels.max(-1) > 0)]
    surround = surround[surround[:, 1] > 1.15 * surround[:, 2]]  # green or yellow leaf, and not paper
    if len(surround) < _MIN_SURROUND_PIXEL_COUNT:
        return None
    lesion_weights = _compute_hue_difference(pixels, np.median(surround, 0), 0.07) ** 2 * (radius < 1.2)
    statistics = cv2.moments(lesion_weights.astype(np.float32))
    area = statistics["m00"]
    if area < _MIN_LESION_COVERAGE * (radius < 1).sum():
        return None

    # The eigenvalues of the covariance give the lesion's axes. An ellipse spans about four standard deviations.
    variance_x = statistics["mu20"] / area
    variance_y = statistics["mu02"] / area
    covariance = statistics["mu11"] / area
    anisotropy = math.hypot(variance_x - variance_y, 2 * covariance)
    total_variance = variance_x + variance_y
    size = 4.2 * np.sqrt(np.maximum([total_variance + anisotropy, total_variance - anisotropy], 2) / 2)
    angle = math.atan2(2 * covariance, variance_x - variance_y) / 2
    return LesionCutout(extract_cutout_pixels(photo, get_centers(box), zoom, angle), size, label, photo)


def extract_cutout_pixels(photo: TrainingPhoto, center: np.ndarray, zoom: float, angle: float) -> np.ndarray:
    """Return a cutout-sized crop of `photo` around `center`, scaled by `zoom`, with `angle` (radians) horizontal."""
    level_index = min(max(math.floor(-math.log2(zoom)), 0), len(photo.levels) - 1)
    level_center = center / 2**level_index - 0.5
    matrix = cv2.getRotationMatrix2D(level_center.tolist(), math.degrees(angle), zoom * 2**level_index)
    matrix[:, 2] += _CUTOUT_SIDE_PIXELS / 2 - 0.5 - level_center
    size = (_CUTOUT_SIDE_PIXELS, _CUTOUT_SIDE_PIXELS)
    return cv2.warpAffine(photo.levels[level_index], matrix, size, borderMode=cv2.BORDER_REFLECT).astype(np.float32)


def paste_lesion(
    canvas: np.ndarray, rng: Generator, cutout: LesionCutout, center: np.ndarray, length: float, angle: float
) -> np.ndarray:
    """Blend `cutout` into `canvas` in place, matching the lighting of the blade under it.

    Args:
        canvas: RGB uint8 (H, W, 3).
        rng: Varies the lesion's width, mirroring and blending.
        cutout: The lesion to paste.
        center: The lesion's (x, y) position on the canvas.
        length: The lesion's length on the canvas, in pixels.
        angle: The direction of the blade, in radians.

    Returns:
        The pasted lesion's box: left, top, right, bottom.
    """
    source_length, source_width = cutout.size
    aspect_ratio = source_width / source_length * math.exp(rng.uniform(-0.45, 0.2))
    width = length * float(np.clip(aspect_ratio, 0.16, 0.9))
    rotation = build_rotation_matrix(angle)
    linear = rotation * (length / source_length, width / source_width) * rng.choice([-1, 1], 2)
    translation = center - 0.5 - linear.sum(1) * (_CUTOUT_SIDE_PIXELS / 2 - 0.5)
    matrix = np.hstack([linear, translation[:, None]])

    source = cutout.pixels
    if source_length > 1.3 * length:
        source = cv2.GaussianBlur(source, (0, 0), 0.4 * source_length / length)  # anti-aliasing
    mask_length = source_length * rng.uniform(1.05, 1.4)
    mask_width = source_width * rng.uniform(1.1, 1.8)
    radius = np.hypot(_PIXEL_OFFSETS[0] / (mask_length / 2), _PIXEL_OFFSETS[1] / (mask_width / 2))
    feather = rng.uniform(0.15, 0.5)
    alpha = ((1 - radius) / feather + 0.5).clip(0, 1).astype(np.float32)

    canvas_size = canvas.shape[1::-1]
    source = cv2.warpAffine(source, matrix, canvas_size)
    alpha = cv2.warpAffine(alpha, matrix, canvas_size)
    is_rim = (alpha > 0.02) & (alpha < 0.7)
    is_covered = alpha > 0
    if is_rim.sum() > 3:
        source_leaf_color = np.median(source[is_rim], 0)
        target_leaf_color = np.median(canvas[is_rim], 0)
        canvas[is_covered] = _blend_pixels(
            source[is_covered], canvas[is_covered], alpha[is_covered], source_leaf_color, target_leaf_color, rng
        )
    return make_boxes(center, np.sqrt(rotation**2 @ np.array([length, width]) ** 2))


def _blend_pixels(
    source: np.ndarray,
    target: np.ndarray,
    alpha: np.ndarray,
    source_leaf_color: np.ndarray,
    target_leaf_color: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Return the (N, 3) `source` pixels, relit to match the target's leaf, blended over `target` by `alpha` (N,)."""
    brightness_ratio = (target_leaf_color.mean() + 10) / (source_leaf_color.mean() + 10)
    gain = float(np.clip(brightness_ratio, 0.5, 2.2)) ** rng.uniform(0.5, 1)
    lesion_weights = _compute_hue_difference(source, source_leaf_color, rng.uniform(0.04, 0.1))[:, None]
    source = _apply_gain(source, gain)
    source_leaf_color = _apply_gain(source_leaf_color, gain)
    # The leaf that was cut out with the lesion is either recoloured to match the target, or replaced by it.
    surround = source + target_leaf_color - source_leaf_color if rng.random() < 0.6 else target
    source = lesion_weights * source + (1 - lesion_weights) * surround
    return np.asarray((target + (source - target) * alpha[:, None]).clip(0, 255))


def _apply_gain(pixels: np.ndarray, gain: float) -> np.ndarray:
    """Multiply dark `pixels` by `gain`, along a curve that leaves white unchanged."""
    return 255 * gain * pixels / (255 + (gain - 1) * pixels)


def _compute_hue_difference(pixels: np.ndarray, leaf_color: np.ndarray, tolerance: float) -> np.ndarray:
    """Return 0 where a pixel has the chromaticity of `leaf_color`, rising towards 1 beyond `tolerance` from it."""
    difference = pixels / (pixels.sum(-1, keepdims=True) + 12) - leaf_color / (leaf_color.sum() + 12)
    return np.asarray(1 - np.exp(-(difference**2).sum(-1) / tolerance**2))
