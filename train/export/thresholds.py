"""Choosing a model's thresholds. Each is the lowest that keeps false alarms within their limits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.domain.detection import BLAST
from edge.imaging.pyramid import build_pyramid
from edge.inference.candidates import NO_ZONES, find_candidates
from edge.inference.model_metadata import ModelMetadata
from edge.inference.pipeline import score_candidates
from edge.inference.postprocessing import ScoredCandidates, merge_candidates
from edge.inference.proposals import propose_candidates
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.inference.scores import BLAST_COLUMN, apply_sigmoid, compute_damage_scores, to_logit
from edge.inference.tiling import convert_levels_to_arrays
from edge.system.clock import Stopwatch
from edge.system.errors import UserError
from train.data.dataset import Example
from train.evaluation.metrics import FRAME_PIXEL_COUNT, PhotoOutcome, SetMetrics, compute_metrics
from train.evaluation.trials import Trial, generate_lighting_trials, generate_original_trials
from train.training.loop import console

# The proposal threshold passes this many candidates in a healthy 12 MP frame, which bounds the classifier's time.
_CANDIDATES_PER_FRAME = 150
_MAX_PROPOSAL_PHOTO_COUNT = 240
_MIN_CANDIDATE_BUDGET = 10  # with too few healthy pixels for this many candidates, the default is used
_DEFAULT_PROPOSAL_THRESHOLD = 0.3
_PROPOSAL_THRESHOLD_RANGE = (0.1, 0.5)

_THRESHOLD_GRID = tuple(percent / 100 for percent in range(50, 100))
MIN_BLAST_FLAGGED_FRACTION = 0.25  # Export refuses a model that flags fewer of the blast photos.
_MAX_FALSE_LESIONS_PER_FRAME = 0.5  # in a healthy 12 MP frame
_MAX_OTHER_DISEASE_FLAGGED_FRACTION = 0.1
_MAX_HEALTHY_NOTICED_FRACTION = 0.03

_MAX_TRANSFER_PHOTO_COUNT = 480
_TOP_SCORE_FRACTION = 0.03  # the healthy photos whose scores lie near a threshold


@dataclass(frozen=True)
class ThresholdOverrides:
    """Values for the model metadata fields of the same names. A threshold that is None is chosen from the data."""

    threshold: float | None = None
    damage_threshold: float | None = None


@dataclass(frozen=True)
class _ScoredPhoto:
    """A photo's network outputs, kept so that trying another threshold needs only post-processing."""

    outcome: PhotoOutcome
    candidates: ScoredCandidates

    def apply_thresholds(self, metadata: ModelMetadata) -> PhotoOutcome:
        """Return the outcome that a model with `metadata` would give."""
        return replace(self.outcome, detection=merge_candidates(self.candidates, metadata))


def choose_proposal_threshold(model: Model, examples: Sequence[Example]) -> float:
    """Return the proposal score above which `model` finds about 150 candidates in 12 MP of the healthy `examples`."""
    scores = []
    pixel_count = 0
    for example in _select_healthy(examples)[:_MAX_PROPOSAL_PHOTO_COUNT]:
        image = example.load_image()
        proposals = propose_candidates(build_pyramid(image), model.run_proposal_network, model.metadata.stride)
        scores += proposals.scores.tolist()
        pixel_count += image.width * image.height
    candidate_budget = round(_CANDIDATES_PER_FRAME * pixel_count / FRAME_PIXEL_COUNT)
    if not _MIN_CANDIDATE_BUDGET <= candidate_budget < len(scores):
        return _DEFAULT_PROPOSAL_THRESHOLD
    best_rejected_score = sorted(scores, reverse=True)[candidate_budget]
    return round(float(np.clip(best_rejected_score, *_PROPOSAL_THRESHOLD_RANGE)), 3)


def choose_thresholds(
    model: Model, validation_examples: Sequence[Example], overrides: ThresholdOverrides
) -> ModelMetadata:
    """Return the metadata of `model` with `overrides` applied, and the other thresholds chosen on the examples.

    The damage threshold keeps its value if no example is healthy.

    Raises:
        UserError: The lesion threshold must be chosen but no example is healthy, or no value meets a limit on the
            healthy examples.
    """
    metadata = replace(
        model.metadata,
        threshold=overrides.threshold or model.metadata.threshold,
        damage_threshold=overrides.damage_threshold or model.metadata.damage_threshold,
    )
    if overrides.threshold and overrides.damage_threshold:
        return metadata
    healthy_examples = _select_healthy(validation_examples)
    if not healthy_examples and not overrides.threshold:
        raise UserError("No validation photo is healthy, so no threshold can be chosen. Give one with --threshold.")

    healthy_photos = _score_trials(model, _list_healthy_trials(healthy_examples))
    if not overrides.threshold:
        diseased_examples = [example for example in validation_examples if example.kind != "healthy"]
        diseased_photos = _score_trials(model, generate_original_trials(diseased_examples))
        metadata = replace(metadata, threshold=_choose_lesion_threshold(metadata, healthy_photos, diseased_photos))
    if healthy_examples and not overrides.damage_threshold:
        metadata = replace(metadata, damage_threshold=_choose_damage_threshold(metadata, healthy_photos))
    return metadata


def _choose_lesion_threshold(
    metadata: ModelMetadata, healthy_photos: Sequence[_ScoredPhoto], diseased_photos: Sequence[_ScoredPhoto]
) -> float:
    """Return the lowest threshold that meets the limits on false lesions and on other diseases flagged as blast.

    The second limit is dropped, with a warning, if no threshold meets it and still flags enough of the blast photos.
    """
    blast_photos = [photo for photo in diseased_photos if photo.outcome.disease == BLAST]
    other_disease_photos = [photo for photo in diseased_photos if photo.outcome.disease != BLAST]

    def measure_photos(photos: Sequence[_ScoredPhoto], threshold: float) -> SetMetrics:
        return _compute_photo_metrics(photos, replace(metadata, threshold=threshold))

    def meets_false_lesion_limit(threshold: float) -> bool:
        false_lesion_rate = measure_photos(healthy_photos, threshold).false_lesions_per_frame or 0
        return false_lesion_rate <= _MAX_FALSE_LESIONS_PER_FRAME

    def meets_both_limits(threshold: float) -> bool:
        flagged_count = measure_photos(other_disease_photos, threshold).flagged_count
        max_flagged_count = _MAX_OTHER_DISEASE_FLAGGED_FRACTION * len(other_disease_photos)
        return flagged_count <= max_flagged_count and meets_false_lesion_limit(threshold)

    limit_description = f"at most {_MAX_FALSE_LESIONS_PER_FRAME} false lesions in a healthy 12 MP frame"
    lowest_threshold = _require_threshold(meets_false_lesion_limit, "threshold", limit_description)
    strict_threshold = next(filter(meets_both_limits, _THRESHOLD_GRID), None)
    if strict_threshold == lowest_threshold:
        return lowest_threshold
    if strict_threshold is not None:
        flagged_blast_count = measure_photos(blast_photos, strict_threshold).flagged_count
        if flagged_blast_count >= MIN_BLAST_FLAGGED_FRACTION * len(blast_photos):
            return strict_threshold
    console.print(
        f"No threshold finds blast and flags at most {_MAX_OTHER_DISEASE_FLAGGED_FRACTION:.0%} of other diseases."
        f" At {lowest_threshold:g}, {measure_photos(other_disease_photos, lowest_threshold).flagged_count}"
        f" of {len(other_disease_photos)} are flagged. Run `train context` on the model to tell them apart."
    )
    return lowest_threshold


def _choose_damage_threshold(metadata: ModelMetadata, healthy_photos: Sequence[_ScoredPhoto]) -> float:
    """Return the lowest damage threshold that meets the limit on `healthy_photos` with damage other than blast."""

    def meets_limit(damage_threshold: float) -> bool:
        metrics = _compute_photo_metrics(healthy_photos, replace(metadata, damage_threshold=damage_threshold))
        return metrics.noticed_count - metrics.flagged_count <= _MAX_HEALTHY_NOTICED_FRACTION * metrics.photo_count

    limit_description = f"damage in at most {_MAX_HEALTHY_NOTICED_FRACTION:.0%} of healthy photos"
    return _require_threshold(meets_limit, "damage-threshold", limit_description)


def transfer_thresholds(
    model: Model, parent_model: Model, shared_examples: Sequence[Example], overrides: ThresholdOverrides
) -> ThresholdOverrides:
    """Fill the gaps in `overrides` from `parent_model`, for a run that has no validation photos.

    Further training shifts a model's scores. The lesion and damage thresholds are therefore shifted by as many logits
    as the highest scores on healthy photos differ between the two models.

    Args:
        model: The model that needs thresholds.
        parent_model: The exported model of the run that `model` started from.
        shared_examples: Photos that both models trained on.
        overrides: The values that the user gave, which take precedence.
    """
    trials = _list_healthy_trials(_select_healthy(shared_examples)[:_MAX_TRANSFER_PHOTO_COUNT])
    logit_shifts = _measure_top_logits(model, trials) - _measure_top_logits(parent_model, trials)
    parent = parent_model.metadata
    shifted_thresholds = apply_sigmoid(to_logit(np.array([parent.threshold, parent.damage_threshold])) + logit_shifts)
    threshold, damage_threshold = shifted_thresholds.round(2).clip(0.01, 0.99)
    return ThresholdOverrides(
        threshold=overrides.threshold or float(threshold),
        damage_threshold=overrides.damage_threshold or float(damage_threshold),
    )


def _measure_top_logits(model: Model, trials: Sequence[Trial]) -> np.ndarray:
    """Return the mean blast logit and the mean damage logit of the `trials` that `model` scores highest in each."""
    photo_scores = []
    for photo in _score_trials(model, trials, survivor_threshold=0):
        blast_score = photo.candidates.probabilities[:, BLAST_COLUMN].max(initial=0)
        damage_score = compute_damage_scores(photo.candidates.probabilities).max(initial=0)
        photo_scores.append((blast_score, damage_score))
    if not photo_scores:
        return np.zeros(2)
    top_count = 1 + int(_TOP_SCORE_FRACTION * len(photo_scores))
    return to_logit(np.sort(photo_scores, axis=0)[-top_count:]).mean(axis=0)


def _require_threshold(meets_limit: Callable[[float], bool], option_name: str, limit_description: str) -> float:
    """Return the lowest value of `_THRESHOLD_GRID` that `meets_limit`, or raise a `UserError` about `option_name`."""
    for threshold in _THRESHOLD_GRID:
        if meets_limit(threshold):
            return threshold
    raise UserError(
        f"No {option_name.replace('-', ' ')} gives {limit_description} on the validation photos,"
        f" so nothing was written. Check their labels, fit with more --steps, or give --{option_name} yourself."
    )


def _compute_photo_metrics(photos: Sequence[_ScoredPhoto], metadata: ModelMetadata) -> SetMetrics:
    return compute_metrics([photo.apply_thresholds(metadata) for photo in photos], metadata.threshold)


def _select_healthy(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.kind == "healthy"]


def _list_healthy_trials(healthy_examples: Sequence[Example]) -> list[Trial]:
    return [*generate_original_trials(healthy_examples), *generate_lighting_trials(healthy_examples)]


def _score_trials(model: Model, trials: Iterable[Trial], survivor_threshold: float | None = None) -> list[_ScoredPhoto]:
    """Run the networks of `model` on each of `trials`, skipping photos that are unreadable or unusable.

    `survivor_threshold` is as in `score_candidates`.
    """
    scanner = Scanner(model)
    photos = []
    for trial in trials:
        scan = scanner.prepare_photo(trial.photo)
        if scan.status == "ok":
            levels = convert_levels_to_arrays(scan.levels)
            candidates = find_candidates(levels, model, NO_ZONES, scanner.map_function, Stopwatch())
            scored_candidates = score_candidates(levels, model, candidates, scanner.map_function, survivor_threshold)
            photos.append(_ScoredPhoto(trial.build_outcome(scan), scored_candidates))
    return photos
