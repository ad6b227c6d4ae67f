"""Segmenting the leaf in a close-up, and the damage on that leaf."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from edge.domain.detection import BLAST, Lesion
from edge.imaging.plant_mask import compute_plant_mask
from edge.inference.segmentation.blade import trace_blade
from edge.inference.segmentation.regions import WorkingImage, fill_holes, find_contours, measure_diameter
from edge.inference.segmentation.tissue import predict_dead_tissue_logits

IN_BOX_BIAS_LOGITS = 1.0  # Added to the log odds of dead tissue within a detected box.

_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_TRACING_SIDE_PIXELS = 160
# As fractions of the photo's length. A narrower blade is always part of a canopy, and a wider one never is.
_SUBJECT_WIDTH_RANGE = (0.045, 0.2)
_MAX_SEED_COUNT = 8
_MAX_BLADE_COUNT = 4
_SHARPNESS_EXPONENT = 0.5  # The weight of a lesion's sharpness in the choice of the first blade.
_MIN_SAME_BLADE_FRACTION = 0.4  # A lesion with less of its box on the traced leaf lies on another blade.
# Another blade is traced only if its lesion has these fractions of the first lesion's sharpness and salience.
_MIN_RELATIVE_SHARPNESS = 0.5
_MIN_RELATIVE_SALIENCE = 0.3
_MAX_COLOR_LOG_RATIO = 0.2
_MIN_UNDETECTED_DAMAGE_LOGIT = 1.2  # A component that has no detected lesion must exceed this somewhere.
_LOCAL_CALIBRATION_WEIGHT = 0.25  # How far the decision boundary moves toward this photo's own midpoint.
_BOX_MARGIN_FRACTION = 0.1  # A box extends beyond its lesion by this fraction of its length at each side.
_MAX_HOLE_FRACTION = 0.004  # Of the image's area. A hole is the pale center within a lesion's rim.
_MAX_BOUNDARY_CONTACT = 5.0  # A component's pixels on the leaf's boundary, over the square root of its area.


def segment_leaf(image: WorkingImage, lesions: Sequence[Lesion]) -> np.ndarray | None:
    """Return the mask of the blades in `image` that have the most salient `lesions`, or None if it is no close-up."""
    trace_lesion_blade = _create_blade_tracer(image, lesions)
    plant_mask = compute_plant_mask(image.pixels)
    salience = {lesion: _compute_salience(image, plant_mask, lesion) for lesion in lesions}
    seeds = sorted(lesions, key=salience.__getitem__, reverse=True)[:_MAX_SEED_COUNT]
    sharpness = {lesion: _measure_sharpness(image, lesion) for lesion in seeds}
    seeds.sort(key=lambda lesion: -salience[lesion] * sharpness[lesion] ** _SHARPNESS_EXPONENT)
    first_seed, *other_seeds = seeds

    leaf_mask = trace_lesion_blade(first_seed)
    has_backdrop = _has_plain_backdrop(image.pixels, leaf_mask)
    if not has_backdrop and not _is_subject(image.pixels, leaf_mask):
        return None

    traced_count = 1
    for lesion in other_seeds:
        if traced_count == _MAX_BLADE_COUNT:
            break
        is_on_another_blade = leaf_mask[image.get_window(lesion, 0.1)].mean() < _MIN_SAME_BLADE_FRACTION
        is_in_focus = sharpness[lesion] >= _MIN_RELATIVE_SHARPNESS * sharpness[first_seed]
        is_salient = salience[lesion] >= _MIN_RELATIVE_SALIENCE * salience[first_seed]
        if not (is_on_another_blade and is_in_focus and is_salient):
            continue
        blade_mask = trace_lesion_blade(lesion)
        traced_count += 1
        if not _has_similar_color(image.pixels, blade_mask, leaf_mask):
            continue
        if has_backdrop or _is_subject(image.pixels, blade_mask):
            leaf_mask |= blade_mask

    if has_backdrop:
        return leaf_mask | _segment_other_leaves(image.pixels, leaf_mask)
    return leaf_mask


def measure_clutter(pixels: np.ndarray, mask: np.ndarray | bool = True) -> float:
    """Return the median local contrast of `pixels` in `mask`: about 0.1 behind a close-up, and 0.25 in a canopy."""
    green = cv2.extractChannel(pixels, 1)
    gradients = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _KERNEL_3X3)
    samples = gradients[np.broadcast_to(mask, green.shape)][::7]
    if not samples.size:
        return 0
    return float(np.median(samples) / (cv2.mean(green)[0] + 10)) + 0.02


def segment_damage(image: WorkingImage, leaf_mask: np.ndarray, lesions: Sequence[Lesion]) -> np.ndarray:
    """Return the mask of the dead regions in `leaf_mask` that contain one of `lesions`, or are unambiguous."""
    logits = cv2.blur(predict_dead_tissue_logits(image.pixels, leaf_mask), (3, 3))
    logits = _calibrate_logits(logits, image, leaf_mask, lesions)
    dead_mask = fill_holes((logits > 0).view(np.uint8), _MAX_HOLE_FRACTION * leaf_mask.size) & leaf_mask
    component_count, component_labels = cv2.connectedComponents(dead_mask)
    labels = np.asarray(component_labels, np.int32)
    areas = np.bincount(labels[dead_mask > 0], minlength=component_count)
    interior_mask = cv2.erode(leaf_mask, _KERNEL_3X3, iterations=2, borderValue=0)
    boundary_counts = np.bincount(labels[dead_mask > interior_mask], minlength=component_count)

    is_damage = np.zeros(component_count, np.uint8)
    is_damage[labels[logits > _MIN_UNDETECTED_DAMAGE_LOGIT]] = 1
    # A component that runs along the traced boundary may be the leaf's shadow, or a strip of the hand behind it.
    is_damage[boundary_counts > _MAX_BOUNDARY_CONTACT * np.sqrt(areas)] = 0
    for lesion in lesions:
        is_damage[labels[image.get_window(lesion)]] = 1
    is_damage[0] = 0  # The background.
    return is_damage[labels]


def assign_damage_to_lesions(image: WorkingImage, damage_mask: np.ndarray, lesions: Sequence[Lesion]) -> np.ndarray:
    """Return, for each pixel of `damage_mask`, the number of its lesion among `lesions`, from 1, or 0 for none.

    Where lesions have merged, each pixel is assigned to the nearest one.
    """
    component_count, labels = cv2.connectedComponents(damage_mask)
    numbers_by_label: list[list[int]] = [[] for _ in range(component_count)]
    for number, lesion in enumerate(lesions, 1):
        overlaps = np.bincount(labels[image.get_window(lesion)].ravel(), minlength=2)[1:]
        for index in np.flatnonzero((overlaps > 0) & (overlaps >= overlaps.max() / 3)).tolist():
            numbers_by_label[index + 1].append(number)

    first_numbers = np.array([numbers[0] if numbers else 0 for numbers in numbers_by_label], np.int32)
    lesion_numbers = first_numbers.take(labels.astype(np.int32))
    for label, numbers in enumerate(numbers_by_label):
        if len(numbers) > 1:
            rows, columns = np.nonzero(labels == label)
            centers = [image.get_center(lesions[number - 1]) for number in numbers]
            nearest_indices = np.argmin([np.hypot(columns - x, rows - y) for x, y in centers], 0)
            lesion_numbers[rows, columns] = np.array(numbers)[nearest_indices]
    return lesion_numbers


def _create_blade_tracer(image: WorkingImage, lesions: Sequence[Lesion]) -> Callable[[Lesion], np.ndarray]:
    """Return a function that gives the mask of the blade under one of `lesions`. It traces a reduced `image`."""
    scale = _TRACING_SIDE_PIXELS / max(image.shape)
    reduced_size = [max(round(length * scale), 1) for length in image.shape[::-1]]
    reduced_pixels = cv2.resize(cv2.GaussianBlur(image.pixels, (3, 3), 0), reduced_size)
    reduced_image = WorkingImage(reduced_pixels, image.pixel_size / scale)
    lesion_mask = np.zeros(reduced_image.shape, np.uint8)
    for lesion in lesions:
        ellipse_size = (lesion.w / reduced_image.pixel_size / 2, lesion.h / reduced_image.pixel_size / 2)
        cv2.ellipse(lesion_mask, (reduced_image.get_center(lesion), ellipse_size, 0), 1, cv2.FILLED)

    def trace_lesion_blade(lesion: Lesion) -> np.ndarray:
        polygon = (trace_blade(reduced_pixels, lesion_mask, reduced_image.get_center(lesion)) + 0.5) / scale - 0.5
        fixed_point_polygon = (polygon * 16).astype(np.int32)  # Four fractional bits.
        return cv2.fillPoly(np.zeros(image.shape, np.uint8), [fixed_point_polygon], 1, shift=4)

    return trace_lesion_blade


def _compute_salience(image: WorkingImage, plant_mask: np.ndarray, lesion: Lesion) -> float:
    """Return a rank for `lesion` that favors size, a high score, surrounding plant pixels, and blast."""
    plant_weight = 0.1 + plant_mask[image.get_window(lesion, 0.3)].mean()
    disease_weight = 1.5 if lesion.disease == BLAST else 1
    return float(min(lesion.w, lesion.h) ** 0.5 * lesion.score * plant_weight * disease_weight)


def _measure_sharpness(image: WorkingImage, lesion: Lesion) -> float:
    """Return the amount of fine detail around `lesion`, relative to its contrast."""
    green = image.pixels[image.get_window(lesion, 0.2)][..., 1]
    return float(cv2.Laplacian(green, cv2.CV_32F).std() / (green.std() + 5))


def _is_subject(pixels: np.ndarray, blade_mask: np.ndarray) -> bool:
    """Return whether the blade is the photo's subject. The more cluttered the background, the wider it must be."""
    contours = find_contours(blade_mask)
    if not contours:
        return False
    length = measure_diameter(np.vstack(contours))
    if length <= 0.4 * min(blade_mask.shape):
        return False
    width_fraction = cv2.countNonZero(blade_mask) / length / max(blade_mask.shape)
    return bool(width_fraction > np.clip(0.5 * measure_clutter(pixels, blade_mask == 0), *_SUBJECT_WIDTH_RANGE))


def _has_similar_color(pixels: np.ndarray, blade_mask: np.ndarray, leaf_mask: np.ndarray) -> bool:
    """Return whether the two masks have a similar mean color, apart from brightness.

    Leaves that are held together are in the same light. A false lesion in the background traces something else.
    """
    blade_color = np.array(cv2.mean(pixels, blade_mask)[:3]) + 20
    leaf_color = np.array(cv2.mean(pixels, leaf_mask)[:3]) + 20
    return bool(np.ptp(np.log(blade_color / leaf_color)) < _MAX_COLOR_LOG_RATIO)


def _has_plain_backdrop(pixels: np.ndarray, blade_mask: np.ndarray) -> bool:
    """Return whether most pixels outside `blade_mask` are uniform and not plant, as on paper, cloth or a light box."""
    samples = np.ascontiguousarray(pixels[::4, ::4])
    is_background = blade_mask[::4, ::4] == 0
    is_uniform = cv2.morphologyEx(samples[..., 1], cv2.MORPH_GRADIENT, _KERNEL_3X3) < 14
    is_backdrop = is_uniform & is_background & (compute_plant_mask(samples) == 0)
    return bool(is_backdrop.sum() > 0.5 * is_background.sum())


def _segment_other_leaves(pixels: np.ndarray, leaf_mask: np.ndarray) -> np.ndarray:
    """Return the mask of the leaves outside `leaf_mask`. On a backdrop every leaf counts, even without a lesion."""
    plant_mask = compute_plant_mask(pixels)
    living_leaf_mask = plant_mask & leaf_mask
    if not living_leaf_mask.any():
        return living_leaf_mask
    leaf_color = np.array(cv2.mean(pixels, living_leaf_mask)[:3])
    similar_color_mask = cv2.inRange(pixels, leaf_color * 0.5 - 20, leaf_color * 1.6 + 20)
    other_mask = fill_holes(plant_mask & similar_color_mask) & (1 - leaf_mask)
    # Opening removes the thin strips beside the traced blade, which are its shadow.
    return cv2.morphologyEx(other_mask, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))


def _calibrate_logits(
    logits: np.ndarray, image: WorkingImage, leaf_mask: np.ndarray, lesions: Sequence[Lesion]
) -> np.ndarray:
    """Raise `logits` within `lesions`, and move their zero toward the midpoint between lesions and surrounding leaf.

    In any light, a lesion's boundary lies at that midpoint.
    """
    inner_mask = np.zeros_like(leaf_mask)
    outer_mask = np.zeros_like(leaf_mask)
    for lesion in lesions:
        inner_mask[image.get_window(lesion, -_BOX_MARGIN_FRACTION)] = 1
        outer_mask[image.get_window(lesion, 0.4)] = 1
    lesion_logits = logits[(inner_mask & leaf_mask) > 0]
    surrounding_logits = logits[(outer_mask & leaf_mask) > inner_mask]
    has_samples = lesion_logits.size and surrounding_logits.size
    midpoint = (np.percentile(lesion_logits, 80) + np.median(surrounding_logits)) / 2 if has_samples else 0
    offset = float(_LOCAL_CALIBRATION_WEIGHT * (midpoint + 0.5))
    return logits + IN_BOX_BIAS_LOGITS * inner_mask.astype(np.float32) - offset
