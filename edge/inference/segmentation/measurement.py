"""Measuring a photo's severity from its detection, either for the leaf in a close-up or for a whole canopy."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from edge.domain.detection import BLAST, NO_DAMAGE, UNSURE, Detection, Lesion
from edge.domain.severity import Outline, Severity
from edge.imaging.plant_mask import compute_plant_mask
from edge.imaging.pyramid import get_finest_level
from edge.inference.segmentation.leaf import (
    IN_BOX_BIAS_LOGITS,
    assign_damage_to_lesions,
    measure_clutter,
    segment_damage,
    segment_leaf,
)
from edge.inference.segmentation.regions import WorkingImage, fill_holes, resample_lesion, resample_photo
from edge.inference.segmentation.tissue import predict_dead_tissue_logits

WORKING_SIDE_PIXELS = 384  # The longer side of the working image of a whole photo.
LESION_SIDE_PIXELS = 32  # The side of the working image of one lesion.
LESION_CONTEXT_FACTOR = 1.4  # The extent of that image, as a multiple of the lesion's length.

# Fractions of the photo's area.
_MIN_HEALTHY_PLANT_COVER = 0.005  # With less, there is no leaf area to report as healthy.
_MIN_CANOPY_PLANT_COVER = 0.02  # With less, a percentage of the plant area is meaningless.
_MIN_LIVING_LEAF_FRACTION = 0.002  # A traced band with less green or yellow may not be a leaf.

_MAX_CANOPY_LESION_FRACTION = 0.025  # Of the photo's length. A pole camera's largest lesions are shorter.
_MIN_CANOPY_CLUTTER = 0.15

logger = logging.getLogger(__name__)


def measure_severity(levels: list[Image.Image], detection: Detection) -> Severity:
    """Return the severity of the photo with the pyramid `levels` and the given `detection`.

    An error during segmentation is logged and gives a result without measurements. It is not raised, because it must
    not prevent an alert for the lesions.
    """
    if not detection.lesions and not detection.other_lesions:
        has_plants = detection.plant_cover is None or detection.plant_cover >= _MIN_HEALTHY_PLANT_COVER
        is_healthy = has_plants and detection.diagnosis == NO_DAMAGE and not detection.is_crowded
        return Severity(diseased_percent=0.0) if is_healthy else Severity()
    try:
        return measure_damage(levels, detection)
    except Exception:
        logger.exception("The lesions of a photo could not be outlined.")
        return Severity(
            outlines=(None,) * len(detection.lesions), other_outlines=(None,) * len(detection.other_lesions)
        )


def measure_damage(levels: list[Image.Image], detection: Detection) -> Severity:
    """Segment the photo in `levels` as a close-up or as a canopy. `detection` must have at least one lesion."""
    lesions = (*detection.lesions, *detection.other_lesions)
    image = resample_photo(levels, WORKING_SIDE_PIXELS)
    leaf_mask = None if _is_canopy(image, lesions) else segment_leaf(image, lesions)
    if leaf_mask is not None and (compute_plant_mask(image.pixels) & leaf_mask).mean() >= _MIN_LIVING_LEAF_FRACTION:
        return _measure_leaf(levels, image, leaf_mask, detection)
    return _measure_canopy(levels, image, detection)


def _is_canopy(image: WorkingImage, lesions: Sequence[Lesion]) -> bool:
    """Return whether `image` has only small `lesions` among many edges, so that no blade needs to be traced."""
    max_length = max(max(lesion.w, lesion.h) for lesion in lesions) / image.pixel_size
    has_small_lesions = max_length < _MAX_CANOPY_LESION_FRACTION * WORKING_SIDE_PIXELS
    return has_small_lesions and measure_clutter(image.pixels) > _MIN_CANOPY_CLUTTER


def _measure_leaf(
    levels: list[Image.Image], image: WorkingImage, leaf_mask: np.ndarray, detection: Detection
) -> Severity:
    """Return the severity of the leaf in `leaf_mask`. Dead tissue that the detector missed counts too."""
    lesions = (*detection.lesions, *detection.other_lesions)
    damage_mask = segment_damage(image, leaf_mask, lesions)
    lesion_numbers = assign_damage_to_lesions(image, damage_mask, lesions)
    pixel_counts = np.bincount(lesion_numbers[damage_mask > 0], minlength=len(lesions) + 1)
    areas = pixel_counts.astype(float) * image.pixel_size**2

    outlines = []
    for number, lesion in enumerate(lesions, 1):
        outline = image.trace_outline((lesion_numbers == number).view(np.uint8)) or _outline_lesion(levels, lesion)
        outlines.append(outline)
        if outline and not areas[number]:
            window = image.get_window(lesion)
            is_on_leaf = leaf_mask[window].mean() > 0.5
            is_uncounted = damage_mask[window].mean() * 3 < 0.5
            if is_on_leaf and is_uncounted:  # The lesion is too small to appear in the working image.
                areas[number] = outline.area_pixels

    severity = Severity(
        view="leaf", leaf_polygons=image.trace_polygons(leaf_mask), damage_polygons=image.trace_polygons(damage_mask)
    )
    leaf_area = cv2.countNonZero(leaf_mask) * image.pixel_size**2
    return _add_measurements(severity, detection, outlines, areas.tolist(), leaf_area)


def _measure_canopy(levels: list[Image.Image], image: WorkingImage, detection: Detection) -> Severity:
    """Return the severity of all plants. Only detected lesions count, since straw and mud look like dead tissue."""
    outlines = [_outline_lesion(levels, lesion) for lesion in (*detection.lesions, *detection.other_lesions)]
    areas = [0.0, *(outline.area_pixels if outline else 0.0 for outline in outlines)]
    # Single pixels are sampled, because averaging would blend thin blades with the mud between them.
    samples = levels[get_finest_level(levels[0].size)].resize(image.shape[::-1], Image.Resampling.NEAREST)
    plant_cover = float(compute_plant_mask(np.asarray(samples)).mean())
    leaf_area = None
    if plant_cover >= _MIN_CANOPY_PLANT_COVER and not detection.is_crowded:
        photo_area = levels[0].width * levels[0].height
        leaf_area = min(plant_cover * photo_area + sum(areas), photo_area)
    return _add_measurements(Severity(view="canopy"), detection, outlines, areas, leaf_area)


def _outline_lesion(levels: list[Image.Image], lesion: Lesion) -> Outline | None:
    """Outline `lesion` in its own working image, as the dead region that covers most of the center of its box."""
    image = resample_lesion(levels, lesion, LESION_SIDE_PIXELS, LESION_CONTEXT_FACTOR)
    box_mask = np.zeros(image.shape, np.uint8)
    box_mask[image.get_window(lesion, 0.1)] = 1
    logits = predict_dead_tissue_logits(image.pixels, compute_plant_mask(image.pixels) | box_mask)
    dead_mask = fill_holes((logits > -IN_BOX_BIAS_LOGITS).view(np.uint8) & box_mask)
    _, labels = cv2.connectedComponents(dead_mask)
    central_areas = np.bincount(labels[image.get_window(lesion, -0.1)].ravel(), minlength=2)[1:]
    if not central_areas.any():
        return None
    return image.trace_outline((labels == central_areas.argmax() + 1).view(np.uint8))


def _add_measurements(
    severity: Severity,
    detection: Detection,
    outlines: list[Outline | None],
    areas: list[float],
    leaf_area: float | None,
) -> Severity:
    """Return `severity` with the outlines, and with the percentages if there is a leaf area and any damage.

    Args:
        severity: The view and the polygons.
        detection: The photo's detection.
        outlines: One for each blast lesion, and then one for each other lesion.
        areas: The area of the damage that belongs to no lesion, followed by the area of each lesion.
        leaf_area: The total leaf area, or None if it is unknown. All areas are in pixels of the photo.
    """
    blast_count = len(detection.lesions)
    severity = replace(severity, outlines=tuple(outlines[:blast_count]), other_outlines=tuple(outlines[blast_count:]))
    total_area = sum(areas)
    if not leaf_area or not total_area:
        return severity
    blast_areas = areas[1 : blast_count + 1]
    other_areas = areas[blast_count + 1 :]
    other_disease_area = sum(
        area for area, lesion in zip(other_areas, detection.other_lesions) if lesion.disease not in (BLAST, UNSURE)
    )
    diseased_percent = min(100 * total_area / leaf_area, 100)
    blast_percent = diseased_percent * (1 - other_disease_area / total_area) if any(blast_areas) else None
    return replace(severity, diseased_percent=diseased_percent, blast_percent=blast_percent, leaf_area_pixels=leaf_area)
