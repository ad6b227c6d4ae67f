"""Detection metrics for each set of photos: counts of photos, average precision and the confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.datasets.class_names import HEALTHY
from edge.domain.detection import BLAST, NO_DAMAGE, OTHER, UNSURE, Detection, Lesion
from edge.domain.epidemiology import compute_wilson_interval
from train.data.frames import NO_RICE, NOT_BLAST
from train.evaluation.average_precision import (
    compute_box_average_precision,
    compute_photo_average_precision,
    match_boxes_by_center,
    match_boxes_by_iou,
)

FRAME_PIXEL_COUNT = 4608 * 2592  # 12 MP, a frame of the Pi Camera Module 3
_TOP_LESION_COUNT = 3  # a person inspects only the few best-scoring lesions of a photo
_GENERIC_LABELS = ("", NO_DAMAGE, OTHER, UNSURE)  # labels and diagnoses that name no particular disease
_CLASSLESS_LABELS = (NOT_BLAST, NO_RICE)  # labels that no diagnosis can equal
_NOT_SCANNED = "not_scanned"  # the confusion matrix's column for photos that are unreadable or unusable


@dataclass(frozen=True)
class PhotoOutcome:
    """A model's detection in one photo, with that photo's labels."""

    set_name: str  # such as canopy/healthy
    disease: str  # the photo's label; empty if it is healthy
    blast_boxes: np.ndarray  # (N, 4): the labelled blast lesions, in pixels
    pixel_count: int  # 0 if the photo could not be scanned
    detection: Detection

    def select_lesions(self, threshold: float) -> list[Lesion]:
        """Return the blast lesions, subthreshold ones included, that score at least `threshold`, best first."""
        lesions = (*self.detection.lesions, *self.detection.subthreshold_lesions)
        return [lesion for lesion in lesions if lesion.score >= threshold]


@dataclass(frozen=True)
class SetMetrics:
    """The metrics of one set of photos. Each count is of photos. A metric that does not apply to the set is None."""

    photo_count: int
    scanned_count: int
    flagged_count: int  # with a blast lesion
    noticed_count: int  # with any damage
    unsure_count: int  # diagnosed as damage that may be blast
    boxed_count: int | None  # with labelled blast boxes
    located_count: int | None  # boxed, and with a top lesion on one of those boxes
    mean_count_error: float | None  # the absolute difference between a boxed photo's numbers of lesions and of boxes
    nameable_count: int | None  # labelled with a particular disease
    named_count: int | None  # nameable, and diagnosed as that disease
    misnamed_count: int | None  # diagnosed as a particular disease that is not their label
    false_lesions_per_frame: float | None  # in 12 MP; only for a set of healthy or NOT_BLAST photos
    confusion_matrix: dict[str, dict[str, int]]  # by label, and then by diagnosis
    # These apply to a set of blast photos. The negatives are the photos without blast from the same source.
    photo_average_precision: float | None = None
    box_average_precision: float | None = None  # A lesion matches a box as for `located_count`.
    box_average_precision_at_iou_50: float | None = None

    def to_dict(self) -> dict[str, object]:
        """Return the metrics that apply, and their 95% intervals, under the keys of `train evaluate --json`."""
        intervals = {f"{key}_95": list(interval) for key, interval in self._compute_intervals().items()}
        return {**self._get_values(), **intervals, "confusion": self.confusion_matrix}

    def format_row(self) -> str:
        """Return the metrics that apply on one line, each count followed by its 95% interval."""
        intervals = self._compute_intervals()
        cells = []
        for key, value in self._get_values().items():
            cell = f"{key} {value}"
            if key in intervals:
                lower, upper = intervals[key]
                cell += f" ({lower:.0%}-{upper:.0%})"
            cells.append(cell)
        return "  ".join(cells)

    def _get_values(self) -> dict[str, float]:
        values = {
            "photos": self.photo_count,
            "scanned": self.scanned_count,
            "flagged": self.flagged_count,
            "noticed": self.noticed_count,
            "unsure": self.unsure_count,
            "boxed": self.boxed_count,
            "located": self.located_count,
            "count_error": self.mean_count_error,
            "nameable": self.nameable_count,
            "named": self.named_count,
            "misnamed": self.misnamed_count,
            "false_per_12mp": self.false_lesions_per_frame,
            "photo_ap": self.photo_average_precision,
            "box_ap": self.box_average_precision,
            "box_ap50": self.box_average_precision_at_iou_50,
        }
        return {key: value for key, value in values.items() if value is not None}

    def _compute_intervals(self) -> dict[str, tuple[float, float]]:
        proportions = {
            "flagged": (self.flagged_count, self.photo_count),
            "noticed": (self.noticed_count, self.photo_count),
            "located": (self.located_count, self.boxed_count),
            "named": (self.named_count, self.nameable_count),
        }
        if NO_RICE in self.confusion_matrix:
            proportions["scanned"] = (self.scanned_count, self.photo_count)
        intervals = {}
        for key, (success_count, total_count) in proportions.items():
            if success_count is not None and total_count:
                lower, upper = compute_wilson_interval(success_count, total_count, z_score=1.96)
                intervals[key] = round(lower, 2), round(upper, 2)
        return intervals


def compute_metrics(outcomes: Sequence[PhotoOutcome], threshold: float) -> SetMetrics:
    """Return the metrics of `outcomes`, counting the blast lesions that score at least `threshold`.

    A `threshold` slightly below the model's own also counts subthreshold detections. It does not change diagnoses.
    """
    lesions_by_photo = [outcome.select_lesions(threshold) for outcome in outcomes]

    located_count = 0
    count_errors = []
    for outcome, lesions in zip(outcomes, lesions_by_photo):
        if len(outcome.blast_boxes):
            count_errors.append(abs(len(lesions) - len(outcome.blast_boxes)))
            if any(matches_any_box(lesion, outcome.blast_boxes) for lesion in lesions[:_TOP_LESION_COUNT]):
                located_count += 1
    boxed_count = len(count_errors)

    nameable = [outcome for outcome in outcomes if outcome.disease not in (*_GENERIC_LABELS, *_CLASSLESS_LABELS)]
    named = [outcome for outcome in nameable if outcome.detection.diagnosis == outcome.disease]
    misnamed = [
        outcome for outcome in outcomes if outcome.detection.diagnosis not in (*_GENERIC_LABELS, outcome.disease)
    ]

    labels = {outcome.disease for outcome in outcomes}
    has_diseased_photos = bool(labels - {"", *_CLASSLESS_LABELS})
    pixel_count = sum(outcome.pixel_count for outcome in outcomes)
    false_lesions_per_frame = None
    if pixel_count and labels <= {"", NOT_BLAST}:
        lesion_count = sum(len(lesions) for lesions in lesions_by_photo)
        false_lesions_per_frame = round(lesion_count * FRAME_PIXEL_COUNT / pixel_count, 2)

    return SetMetrics(
        photo_count=len(outcomes),
        scanned_count=sum(1 for outcome in outcomes if outcome.pixel_count),
        flagged_count=sum(1 for lesions in lesions_by_photo if lesions),
        noticed_count=sum(1 for outcome in outcomes if outcome.detection.diagnosis != NO_DAMAGE),
        unsure_count=sum(1 for outcome in outcomes if outcome.detection.diagnosis == UNSURE),
        boxed_count=boxed_count or None,
        located_count=located_count if boxed_count else None,
        mean_count_error=round(sum(count_errors) / boxed_count, 2) if boxed_count else None,
        nameable_count=len(nameable) or None,
        named_count=len(named) if nameable else None,
        misnamed_count=len(misnamed) if has_diseased_photos else None,
        false_lesions_per_frame=false_lesions_per_frame,
        confusion_matrix=_compute_confusion_matrix(outcomes),
    )


def _compute_confusion_matrix(outcomes: Sequence[PhotoOutcome]) -> dict[str, dict[str, int]]:
    """Return the non-zero counts of `outcomes` by label, and then by diagnosis."""
    counts_by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        diagnosis = outcome.detection.diagnosis if outcome.pixel_count else _NOT_SCANNED
        counts_by_label[outcome.disease or HEALTHY][diagnosis] += 1
    return {label: dict(sorted(counts_by_label[label].items())) for label in sorted(counts_by_label)}


def compute_metrics_by_set(outcomes: Sequence[PhotoOutcome], threshold: float) -> dict[str, SetMetrics]:
    """Return `compute_metrics` at `threshold`, with average precision, for each set of `outcomes`, sorted by name."""
    outcomes_by_set = defaultdict(list)
    for outcome in outcomes:
        outcomes_by_set[outcome.set_name].append(outcome)
    negatives_by_source = defaultdict(list)
    for outcome in outcomes:
        if outcome.disease != BLAST:
            negatives_by_source[_get_source(outcome.set_name)].append(outcome)

    metrics_by_set = {}
    for set_name, set_outcomes in sorted(outcomes_by_set.items()):
        metrics = compute_metrics(set_outcomes, threshold)
        if all(outcome.disease == BLAST for outcome in set_outcomes):
            metrics = _add_average_precision(metrics, set_outcomes, negatives_by_source[_get_source(set_name)])
        metrics_by_set[set_name] = metrics
    return metrics_by_set


def _get_source(set_name: str) -> str:
    source, _, _ = set_name.rpartition("/")
    return source


def _add_average_precision(
    metrics: SetMetrics, positives: Sequence[PhotoOutcome], negatives: Sequence[PhotoOutcome]
) -> SetMetrics:
    """Return `metrics` with each average precision that the blast photos `positives` and the `negatives` define."""
    if negatives:
        blast_scores = [outcome.detection.score for outcome in positives]
        negative_scores = [outcome.detection.score for outcome in negatives]
        average_precision = compute_photo_average_precision(blast_scores, negative_scores)
        metrics = replace(metrics, photo_average_precision=round(average_precision, 3))
    # In a blast photo without boxes, a lesion is neither true nor false.
    boxed_positives = [outcome for outcome in positives if len(outcome.blast_boxes)]
    if not boxed_positives:
        return metrics
    outcomes = [*boxed_positives, *negatives]
    lesions_by_photo = [outcome.select_lesions(threshold=0) for outcome in outcomes]
    boxes_by_photo = [outcome.blast_boxes for outcome in outcomes]
    precision_by_center = compute_box_average_precision(lesions_by_photo, boxes_by_photo, match_boxes_by_center)
    precision_by_iou = compute_box_average_precision(lesions_by_photo, boxes_by_photo, match_boxes_by_iou)
    return replace(
        metrics,
        box_average_precision=round(precision_by_center, 3),
        box_average_precision_at_iou_50=round(precision_by_iou, 3),
    )


def format_metrics_table(metrics_by_set: dict[str, SetMetrics]) -> str:
    """Return one aligned line for each set in `metrics_by_set`."""
    name_width = max(map(len, metrics_by_set), default=0)
    return "\n".join(f"{set_name:{name_width}}  {metrics.format_row()}" for set_name, metrics in metrics_by_set.items())


def format_confusion_matrix(outcomes: Sequence[PhotoOutcome]) -> str:
    """Return a table of the counts of `outcomes`, with a row for each label and a column for each diagnosis."""
    matrix = _compute_confusion_matrix(outcomes)
    last_columns = (OTHER, UNSURE, NO_DAMAGE, _NOT_SCANNED)
    diagnoses = {diagnosis for counts in matrix.values() for diagnosis in counts}
    columns = sorted(diagnoses.difference(last_columns))
    columns += [diagnosis for diagnosis in last_columns if diagnosis in diagnoses]
    corner = "label \\ diagnosis"
    label_width = max(map(len, [corner, *matrix]))
    lines = ["  ".join([corner.ljust(label_width), *columns])]
    for label, counts in matrix.items():
        cells = [f"{counts.get(diagnosis, 0):{len(diagnosis)}}" for diagnosis in columns]
        lines.append("  ".join([label.ljust(label_width), *cells]))
    return "\n".join(lines)


def matches_any_box(lesion: Lesion, boxes: np.ndarray) -> bool:
    """Return whether `lesion` is centred in one of `boxes`, and is not much larger than that box."""
    return bool(match_boxes_by_center(lesion, boxes).any())
