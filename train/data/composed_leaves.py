"""Synthetic leaves with a known diseased area: real healthy blades, with real or drawn lesions, on new backgrounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edge.demo.drawing import Spot, draw_ground, draw_spot, sample_blast_spot
from edge.imaging.decoding import read_photo
from edge.imaging.plant_mask import compute_lab_plant_mask
from edge.system.errors import UserError
from train.data.severity_references import SeverityReference, adjust_lighting

_SIDE_PIXELS = 768
_IMAGE_SIZE = (_SIDE_PIXELS, _SIDE_PIXELS)
_MIN_DEAD_FRACTION = 0.005
_MAX_DEAD_FRACTION = 0.6
_MIN_LEAF_FRACTION = 0.08  # of the photo
_MAX_BLADE_ATTEMPTS = 100
_MIN_LESION_WIDTH_PIXELS = 10
_MAX_LESION_ELONGATION = 6  # length / width
_WHITE = np.full(3, 255, np.float32)


@dataclass(frozen=True)
class MaskedLesion:
    """A real lesion, cut out along its outline."""

    pixels: np.ndarray  # RGB, divided by the mean green of its own leaf so that it can take another leaf's brightness
    mask: np.ndarray
    length_pixels: float
    angle_degrees: float  # of its long axis


def extract_masked_lesions(references: Sequence[SeverityReference]) -> list[MaskedLesion]:
    """Return the lesions of `references` that are neither too narrow nor too elongated to paste."""
    lesions = []
    for reference in references:
        is_living_leaf = reference.leaf_mask > reference.dead_mask
        mean_green = reference.pixels[is_living_leaf, 1].mean()
        contours, _ = cv2.findContours(reference.dead_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            _, (first_side, second_side), angle_degrees = cv2.minAreaRect(contour)
            width, length = sorted((first_side, second_side))
            if width < _MIN_LESION_WIDTH_PIXELS or length >= _MAX_LESION_ELONGATION * width:
                continue
            if second_side > first_side:
                angle_degrees += 90
            x, y, w, h = cv2.boundingRect(contour)
            mask = cv2.fillPoly(np.zeros((h, w), np.float32), [contour - (x, y)], 1)
            pixels = (reference.pixels[y : y + h, x : x + w] / mean_green).astype(np.float32)
            lesions.append(MaskedLesion(pixels, mask, length, angle_degrees))
    return lesions


def compose_leaves(
    blade_paths: Sequence[Path], canopy_paths: Sequence[Path], lesions: Sequence[MaskedLesion], count: int, seed: int
) -> Iterator[SeverityReference]:
    """Yield `count` diseased leaves. Half have real lesions and half drawn ones; half lie on paper and half on canopy.

    Args:
        blade_paths: Photos of one healthy leaf on paper.
        canopy_paths: Photos of healthy canopy, which are blurred into backgrounds.
        lesions: The real lesions to paste.
        count: The number of leaves.
        seed: The random seed.

    Raises:
        UserError: No photo in `blade_paths` shows a large enough green leaf.
    """
    rng = np.random.default_rng(seed)
    for index in range(count):
        pixels, leaf_mask = _sample_healthy_blade(rng, blade_paths)
        # Nearly log-uniform, with a bias towards severe damage.
        dead_fraction = _MIN_DEAD_FRACTION * (_MAX_DEAD_FRACTION / _MIN_DEAD_FRACTION) ** (rng.random() ** 0.7)
        real_lesions = lesions if index % 4 < 2 else ()
        dead_mask = _add_lesions(rng, pixels, leaf_mask, real_lesions, dead_fraction)
        if index % 2:
            background = _draw_paper(rng)
        else:
            background = cv2.GaussianBlur(_sample_square_photo(rng, canopy_paths), (0, 0), rng.uniform(1.5, 6))
        alpha = cv2.GaussianBlur(leaf_mask.astype(np.float32), (0, 0), 0.8)
        yield SeverityReference(cv2.blendLinear(pixels, background, alpha, 1 - alpha), leaf_mask, dead_mask)


def _sample_square_photo(rng: Generator, paths: Sequence[Path]) -> np.ndarray:
    path = paths[int(rng.integers(len(paths)))]
    return cv2.resize(np.asarray(read_photo(path).image), _IMAGE_SIZE, interpolation=cv2.INTER_CUBIC)


def _draw_paper(rng: Generator) -> np.ndarray:
    color = rng.uniform(190, 240) + rng.uniform(-8, 8, 3)
    return draw_ground(rng, _SIDE_PIXELS, _SIDE_PIXELS, color, color - 20, 200)


def _sample_healthy_blade(rng: Generator, blade_paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return a relit photo and its leaf mask, which is eroded so that it includes no paper or shadow."""
    for _ in range(_MAX_BLADE_ATTEMPTS):
        pixels = _sample_square_photo(rng, blade_paths)
        plant_mask = cv2.medianBlur(compute_lab_plant_mask(pixels), 15)
        leaf_mask = cv2.erode(plant_mask, np.ones((7, 7), np.uint8))
        if leaf_mask.mean() > _MIN_LEAF_FRACTION:
            channel_gains = rng.uniform(1, 1.4) * np.array([rng.uniform(0.85, 1.15), 1, 1])
            return adjust_lighting(pixels, channel_gains), leaf_mask
    raise UserError("No photo in --on-paper shows a broad green leaf.")


def _add_lesions(
    rng: Generator, pixels: np.ndarray, leaf_mask: np.ndarray, lesions: Sequence[MaskedLesion], dead_fraction: float
) -> np.ndarray:
    """Add lesions to `pixels` in place until they cover `dead_fraction` of the leaf, and return their mask.

    They are pasted from `lesions`, or drawn if that is empty, and lie along the blade.
    """
    leaf_points = cv2.findNonZero(leaf_mask).reshape(-1, 2)
    direction_x, direction_y = cv2.fitLine(leaf_points[::50], cv2.DIST_L2, 0, 0.01, 0.01).ravel()[:2]
    angle = math.atan2(direction_y, direction_x)
    blade_width = 2 * float(cv2.distanceTransform(leaf_mask, cv2.DIST_L2, 3).max())
    mean_green = float(pixels[leaf_mask > 0, 1].mean())
    spot = sample_blast_spot(rng)
    healthy_pixels = pixels.copy()

    dead_mask = np.zeros_like(leaf_mask)
    while cv2.countNonZero(dead_mask) < dead_fraction * len(leaf_points):
        center = leaf_points[rng.integers(len(leaf_points))]
        length = blade_width * rng.uniform(0.35, 0.9) * (1 + 2 * dead_fraction)
        if lesions:
            lesion = lesions[int(rng.integers(len(lesions)))]
            lesion_mask = _paste_masked_lesion(pixels, lesion, center, length, angle, mean_green)
        else:
            lesion_mask = _draw_lesion(rng, pixels, healthy_pixels, dead_mask, spot, center, length, angle)
        dead_mask |= lesion_mask & leaf_mask
    return dead_mask


def _paste_masked_lesion(
    pixels: np.ndarray, lesion: MaskedLesion, center: np.ndarray, length: float, angle: float, mean_green: float
) -> np.ndarray:
    """Paste `lesion` into `pixels`, at the brightness of a leaf of `mean_green`, and return its mask."""
    source_center = np.array(lesion.mask.shape[::-1]) / 2
    rotation_degrees = lesion.angle_degrees - math.degrees(angle)
    matrix = cv2.getRotationMatrix2D(source_center, rotation_degrees, length / lesion.length_pixels)
    matrix[:, 2] += center - source_center
    alpha = cv2.warpAffine(lesion.mask, matrix, _IMAGE_SIZE)
    relit_pixels = cv2.convertScaleAbs(lesion.pixels * mean_green)
    warped_pixels = cv2.warpAffine(relit_pixels, matrix, _IMAGE_SIZE, borderMode=cv2.BORDER_REPLICATE)
    pixels[:] = cv2.blendLinear(warped_pixels, pixels, alpha, 1 - alpha)
    return (alpha > 0.5).astype(np.uint8)


def _draw_lesion(
    rng: Generator,
    pixels: np.ndarray,
    healthy_pixels: np.ndarray,
    dead_mask: np.ndarray,
    spot: Spot,
    center: np.ndarray,
    length: float,
    angle: float,
) -> np.ndarray:
    """Draw `spot` into `pixels` and return its mask. Its halo is not drawn over the earlier lesions in `dead_mask`."""
    seed = rng.integers(2**31)
    drawn_pixels = healthy_pixels.copy()
    draw_spot(drawn_pixels, np.random.default_rng(seed), spot, center, length, angle)

    # Drawing it again with the same noise, in white on black and without a halo, shows which pixels it covers.
    stencil = np.zeros_like(pixels)
    white_spot = replace(spot, core_color=_WHITE, rim_color=_WHITE, halo_strength=0, opacity=1)
    draw_spot(stencil, np.random.default_rng(seed), white_spot, center, length, angle)
    is_covered = stencil[..., 1] > 64  # on black, a spot is drawn at half its brightness

    is_changed = cv2.absdiff(drawn_pixels, healthy_pixels)[..., 0] > 0
    copy_mask = is_covered | (is_changed & (dead_mask == 0))
    cv2.copyTo(drawn_pixels, copy_mask.view(np.uint8), pixels)
    return is_covered.view(np.uint8)
