"""The fast stages of detection: proposing candidate boxes, and scoring each with the patch classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.imaging.pyramid import get_finest_level
from edge.inference.boxes import apply_non_max_suppression, get_centers, get_sizes, is_center_in_any_zone, make_boxes
from edge.inference.model_metadata import ModelMetadata
from edge.inference.proposals import MapFunction, Proposals, propose_candidates
from edge.inference.runtime import Model
from edge.inference.tiling import (
    PyramidLevel,
    compute_patch_extents,
    extract_patches,
    generate_sliding_windows,
    get_level_size,
)
from edge.system.clock import Stopwatch

NO_ZONES = np.zeros((0, 4))

_BATCH_SIZE = 32
# At the candidate limit that these give, a frame takes about three times as long as a healthy one.
_BASE_CANDIDATE_COUNT = 100
_CANDIDATES_PER_MEGAPIXEL = 50
_MAX_CANDIDATE_COUNT = 5000
_MAX_PROPOSAL_OVERLAP = 0.4


@dataclass(frozen=True)
class Candidates:
    """The N candidates of one photo, with the patch classifier's predictions.

    Attributes:
        boxes: Shape (N, 4), in pixels of the photo, as the patch classifier corrected them.
        probabilities: Shape (N, 1 + diseases). The columns are the background, blast, and the other diseases.
        scores: The patch classifier's own blast scores, shape (N,).
        features: The patch classifier's feature vectors, shape (N, features).
        is_vetoed: Whether the SVM head ruled out blast for each candidate.
        is_crowded: As in `Detection`.
        plant_cover: As in `Detection`.
    """

    boxes: np.ndarray
    probabilities: np.ndarray
    scores: np.ndarray
    features: np.ndarray
    is_vetoed: np.ndarray | bool = False
    is_crowded: bool = False
    plant_cover: float | None = None


def find_candidates(
    levels: Sequence[PyramidLevel],
    model: Model,
    ignore_zones: np.ndarray,
    map_function: MapFunction,
    stopwatch: Stopwatch,
) -> Candidates:
    """Propose the candidates in a photo, and run the patch classifier on them.

    Args:
        levels: The photo's pyramid.
        model: The model to run. If it has no proposal network, the candidates are sliding windows.
        ignore_zones: Boxes as fractions of the photo's size, shape (N, 4). Candidates centered in one are dropped.
        map_function: Applies the networks to tiles and batches, possibly in parallel.
        stopwatch: Records the time of the stages `screen` and `verify`, which are keys in `edge bench`'s output.
    """
    metadata = model.metadata
    photo_size = get_level_size(levels[0])
    zone_boxes = ignore_zones * (*photo_size, *photo_size)
    with stopwatch.measure_stage("screen"):
        if metadata.has_proposal_network:
            proposals = propose_candidates(levels, model.run_proposal_network, metadata.stride, map_function)
            boxes, is_crowded = _select_proposals(proposals, metadata, zone_boxes, photo_size)
            plant_cover = proposals.plant_cover
        else:
            windows = generate_sliding_windows(levels, metadata.patch_side, metadata.stride)
            boxes = windows[~is_center_in_any_zone(windows, zone_boxes)]
            is_crowded = False
            plant_cover = None
    with stopwatch.measure_stage("verify"):
        candidates = classify_boxes(levels, model, boxes, map_function)
    return replace(candidates, is_crowded=is_crowded, plant_cover=plant_cover)


def classify_boxes(
    levels: Sequence[PyramidLevel], model: Model, boxes: np.ndarray, map_function: MapFunction = map
) -> Candidates:
    """Run the patch classifier of `model` on `boxes` in the pyramid `levels`. The result has corrected boxes."""
    if not len(boxes):
        class_count = 1 + len(model.metadata.diseases)
        return Candidates(boxes, np.zeros((0, class_count)), scores=np.zeros(0), features=np.zeros((0, 0)))
    extents = compute_patch_extents(boxes, model.metadata.context_factor)
    predictions = list(
        map_function(
            lambda batch: model.classify_patches(extract_model_patches(levels, batch, model.metadata)),
            iter_batches(extents),
        )
    )
    offsets = np.vstack([prediction.box_offsets for prediction in predictions])
    half_extents = get_sizes(extents) / 2
    centers = get_centers(extents) + offsets[:, :2] * half_extents
    sizes = np.exp(offsets[:, 2:]) * half_extents
    return Candidates(
        boxes=make_boxes(centers, sizes),
        probabilities=np.vstack([prediction.probabilities for prediction in predictions]),
        scores=np.concatenate([prediction.scores for prediction in predictions]),
        features=np.vstack([prediction.features for prediction in predictions]),
        is_vetoed=np.concatenate([prediction.is_vetoed for prediction in predictions]),
    )


def extract_model_patches(levels: Sequence[PyramidLevel], extents: np.ndarray, metadata: ModelMetadata) -> np.ndarray:
    """Return the `extents` of the pyramid `levels` as inputs for the patch classifier that `metadata` describes."""
    finest_level = get_finest_patch_level(get_level_size(levels[0]), metadata)
    return extract_patches(levels, extents, metadata.patch_side, finest_level)


def get_finest_patch_level(size: tuple[int, int], metadata: ModelMetadata) -> int:
    """Return the index of the finest level from which the model with `metadata` takes patches of a photo of `size`.

    It does not depend on the file's format, so that a photo gives the same result in any format.
    """
    return get_finest_level(size) if metadata.uses_half_size else 0


def iter_batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive slices of `rows` that have the networks' batch size. The last may be shorter."""
    for start in range(0, len(rows), _BATCH_SIZE):
        yield rows[start : start + _BATCH_SIZE]


def _select_proposals(
    proposals: Proposals, metadata: ModelMetadata, zone_boxes: np.ndarray, photo_size: tuple[int, int]
) -> tuple[np.ndarray, bool]:
    """Return the boxes to classify, and whether the candidate limit excluded some that passed the threshold."""
    is_outside_zones = ~is_center_in_any_zone(proposals.boxes, zone_boxes)
    boxes = proposals.boxes[is_outside_zones]
    strong_count = int((proposals.scores[is_outside_zones] >= metadata.proposal_threshold).sum())
    width, height = photo_size
    max_count = min(_MAX_CANDIDATE_COUNT, _BASE_CANDIDATE_COUNT + int(_CANDIDATES_PER_MEGAPIXEL * width * height / 1e6))

    # Suppression removes duplicates, so it is given more boxes than are needed afterward.
    max_input_count = 3 * max_count
    input_count = min(max(strong_count, 2 * metadata.min_candidate_count), max_input_count)
    distinct_indices = apply_non_max_suppression(boxes[:input_count], _MAX_PROPOSAL_OVERLAP, suppress_nested=False)

    required_count = max(int((distinct_indices < strong_count).sum()), metadata.min_candidate_count)
    is_crowded = required_count > max_count or strong_count > max_input_count
    return boxes[distinct_indices[: min(required_count, max_count)]], is_crowded
