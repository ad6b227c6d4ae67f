"""Lesion detection, from a photo's pyramid to a `Detection`.

The stages are:

1. The proposal network proposes boxes, and the patch classifier scores and corrects them (`candidates`).
2. The backbone examines a crop around each candidate that survives, and the whole photo if a survivor is large in it
   (`context`, `context_classifier`). A healthy frame usually has no survivor.
3. The fusion combines the classifiers' predictions (`fusion`), and any corrections that the model has learnt since
   its training adjust them (`correction`).
4. The candidates are merged into lesions and a diagnosis (`postprocessing`).

A model with no context classifier skips stages 2 and 3.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from edge.domain.detection import Detection
from edge.inference import context
from edge.inference.boxes import clip_boxes
from edge.inference.candidates import NO_ZONES, Candidates, find_candidates, get_finest_patch_level
from edge.inference.context_classifier import ContextClassifier, normalize_tokens, pool_crop_tokens
from edge.inference.correction import Correction
from edge.inference.fusion import Predictions, compute_fusion_features
from edge.inference.postprocessing import ScoredCandidates, merge_candidates
from edge.inference.proposals import MapFunction
from edge.inference.runtime import Model, run_early_backbone, run_late_backbone
from edge.inference.scores import BLAST_COLUMN
from edge.inference.tiling import PyramidLevel, convert_levels_to_arrays, get_level_size
from edge.system.clock import Stopwatch

_NO_RICE_THRESHOLD = 0.7  # The photo classifier's probability from which a photo has no rice.


@dataclass(frozen=True)
class Survivors:
    """The N candidates of a photo that passed the patch classifier, with the backbone's view of them.

    Attributes:
        size: The photo's width and height.
        boxes: Shape (N, 4), in order of priority.
        patch_probabilities: Shape (N, 1 + diseases).
        crop_features: The result of `pool_crop_tokens` for the first survivors, up to the limit for this size.
        photo_tokens: The thumbnail's normalized tokens, or None if no survivor is visible in it.
    """

    size: tuple[int, int]
    boxes: np.ndarray
    patch_probabilities: np.ndarray
    crop_features: np.ndarray
    photo_tokens: np.ndarray | None


@dataclass(frozen=True)
class ContextResult:
    """The predictions of all classifiers for a photo's survivors, and their embeddings, shape (N, features)."""

    predictions: Predictions
    embeddings: np.ndarray
    has_rice: bool


def detect_lesions(
    levels: list[Image.Image],
    model: Model,
    ignore_zones: np.ndarray = NO_ZONES,
    map_function: MapFunction = map,
    stopwatch: Stopwatch | None = None,
) -> Detection:
    """Return the lesions that `model` finds in the pyramid `levels`. The arguments are as in `find_candidates`."""
    stopwatch = stopwatch or Stopwatch()
    array_levels = convert_levels_to_arrays(levels)
    candidates = find_candidates(array_levels, model, ignore_zones, map_function, stopwatch)
    if model.metadata.is_legacy:
        from edge.inference.legacy import detection as legacy_detection

        with stopwatch.measure_stage("merge"):
            return legacy_detection.detect_lesions(array_levels, model, candidates, map_function)
    with stopwatch.measure_stage("context"):
        scored_candidates = score_candidates(array_levels, model, candidates, map_function)
    with stopwatch.measure_stage("merge"):
        return merge_candidates(scored_candidates, model.metadata)


def score_candidates(
    levels: Sequence[PyramidLevel],
    model: Model,
    candidates: Candidates,
    map_function: MapFunction = map,
    survivor_threshold: float | None = None,
) -> ScoredCandidates:
    """Return the final probabilities of those `candidates` in the pyramid `levels` that survive the patch classifier.

    `model` is of format 3. `survivor_threshold` replaces the model's own, and 0 keeps every distinct candidate.
    """
    if survivor_threshold is None:
        survivor_threshold = model.metadata.survivor_threshold
    size = get_level_size(levels[0])
    boxes = clip_boxes(candidates.boxes, size)
    is_rejected = context.compute_survival_scores(boxes, candidates.probabilities, size) < survivor_threshold
    indices = context.select_survivors(boxes, candidates.probabilities, ~is_rejected)
    scored_candidates = ScoredCandidates(
        boxes=boxes[indices],
        probabilities=candidates.probabilities[indices],
        embeddings=candidates.features[indices],
        rejected_score=float(candidates.probabilities[is_rejected, BLAST_COLUMN].max(initial=0)),
        is_crowded=candidates.is_crowded,
        plant_cover=candidates.plant_cover,
    )
    if model.context_classifier is None or model.fusion is None:
        return apply_corrections(scored_candidates, (*model.fine_tunings, *model.adaptations))
    if not len(indices):
        return replace(
            scored_candidates,
            probabilities=np.zeros((0, 1 + len(model.metadata.diseases))),
            embeddings=np.zeros((0, model.context_classifier.embedding_size)),
        )

    survivors = examine_survivors(levels, model, boxes[indices], candidates.probabilities[indices], map_function)
    result = classify_survivors(survivors, model.context_classifier)
    probabilities = model.fusion.compute_probabilities(compute_fusion_features(result.predictions))
    fused_candidates = replace(
        scored_candidates, probabilities=probabilities, embeddings=result.embeddings, has_rice=result.has_rice
    )
    return apply_corrections(fused_candidates, (*model.fine_tunings, *model.adaptations))


def apply_corrections(candidates: ScoredCandidates, corrections: Sequence[Correction]) -> ScoredCandidates:
    """Return `candidates` with each of `corrections` applied to their probabilities in turn."""
    probabilities = candidates.probabilities
    for correction in corrections:
        probabilities = correction.correct_probabilities(probabilities, candidates.embeddings)
    return replace(candidates, probabilities=probabilities)


def examine_survivors(
    levels: Sequence[PyramidLevel],
    model: Model,
    boxes: np.ndarray,
    patch_probabilities: np.ndarray,
    map_function: MapFunction = map,
) -> Survivors:
    """Run the backbone for the `boxes` that survived the patch classifier of `model` in the pyramid `levels`."""
    size = get_level_size(levels[0])
    examined_boxes = boxes[: context.get_max_crop_count(size)]
    crops = context.extract_crops(levels, examined_boxes, get_finest_patch_level(size, model.metadata))
    crop_features = list(map_function(_embed_crop, crops))
    photo_tokens = embed_thumbnail(levels) if context.compute_visibility(boxes, size).any() else None
    return Survivors(size, boxes, patch_probabilities, np.array(crop_features), photo_tokens)


def embed_thumbnail(levels: Sequence[PyramidLevel]) -> np.ndarray:
    """Return the backbone's normalized tokens, shape (1 + cells, 384), for the whole photo in `levels`."""
    tokens = run_early_backbone(context.extract_thumbnail(levels)[None])
    return normalize_tokens(run_late_backbone(tokens)[0])


def classify_survivors(survivors: Survivors, classifier: ContextClassifier) -> ContextResult:
    """Apply the heads of `classifier` to `survivors`, of which there is at least one."""
    crop_probabilities, crop_embeddings = classifier.classify_crops(survivors.crop_features)
    crop_indices = context.match_examined_candidates(survivors.patch_probabilities, len(crop_probabilities))

    photo_probabilities = None
    photo_embedding = np.zeros(classifier.photo_projection.shape[1])
    no_rice_probability = 0.0
    if survivors.photo_tokens is not None:
        photo_outputs, photo_embedding = classifier.classify_photo(survivors.photo_tokens)
        no_rice_probability = float(photo_outputs[-1])
        # Whatever is not rice is background.
        photo_probabilities = np.array([photo_outputs[0] + no_rice_probability, *photo_outputs[1:-1]])

    predictions = Predictions(
        size=survivors.size,
        boxes=survivors.boxes,
        patch_probabilities=survivors.patch_probabilities,
        crop_probabilities=crop_probabilities[crop_indices],
        photo_probabilities=photo_probabilities,
    )
    visibility = context.compute_visibility(survivors.boxes, survivors.size)
    embeddings = np.hstack([crop_embeddings[crop_indices], np.outer(visibility, photo_embedding)])
    return ContextResult(predictions, embeddings, has_rice=no_rice_probability < _NO_RICE_THRESHOLD)


def _embed_crop(crop: np.ndarray) -> np.ndarray:
    return pool_crop_tokens(normalize_tokens(run_early_backbone(crop[None])))[0]
