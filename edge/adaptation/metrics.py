"""Measuring a model on a station's labels, with the same post-processing as `edge scan`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from edge.adaptation.samples import Sample, is_on_target
from edge.adaptation.status import Metric, MetricChange
from edge.domain.detection import BLAST, NO_DAMAGE, Detection
from edge.inference.boxes import stack_lesion_boxes
from edge.inference.pipeline import apply_corrections
from edge.inference.postprocessing import merge_candidates
from edge.inference.runtime import Model

# The cost of one event. A mistake about blast costs the most, because only blast raises an alert.
_COST_BY_METRIC = {
    Metric.BLAST_DETECTED: -4,
    Metric.HEALTHY_AS_BLAST: 4,
    Metric.OTHER_DISEASE_AS_BLAST: 2,
    Metric.OTHER_DISEASE_IDENTIFIED: -1,
    Metric.DAMAGE_DETECTED: -1,
    Metric.HEALTHY_AS_DAMAGE: 1,
}


@dataclass
class Metrics:
    """How often each metric's event occurred, and the number of labels to which each metric applies."""

    event_counts: Counter[Metric] = field(default_factory=Counter)
    label_counts: Counter[Metric] = field(default_factory=Counter)

    @property
    def cost(self) -> int:
        """The weighted sum of the events. On the same labels, lower is better."""
        return sum(_COST_BY_METRIC[metric] * count for metric, count in self.event_counts.items())

    def add_diagnosis(self, label: str, diagnosis: str) -> None:
        """Count the events for one photo or lesion whose true class is `label`."""
        is_blast = diagnosis == BLAST
        is_damage = diagnosis != NO_DAMAGE
        if label == BLAST:
            events = {Metric.BLAST_DETECTED: is_blast, Metric.DAMAGE_DETECTED: is_damage}
        elif label == NO_DAMAGE:
            events = {Metric.HEALTHY_AS_BLAST: is_blast, Metric.HEALTHY_AS_DAMAGE: is_damage}
        else:
            events = {
                Metric.OTHER_DISEASE_AS_BLAST: is_blast,
                Metric.OTHER_DISEASE_IDENTIFIED: diagnosis == label,
                Metric.DAMAGE_DETECTED: is_damage,
            }
        self.event_counts.update(metric for metric, has_occurred in events.items() if has_occurred)
        self.label_counts.update(events.keys())

    def list_changes(self, baseline: Metrics) -> tuple[MetricChange, ...]:
        """Return the change from `baseline` in each metric that applies to at least one label."""
        return tuple(
            MetricChange(
                metric.value, baseline.event_counts[metric], self.event_counts[metric], self.label_counts[metric]
            )
            for metric in Metric
            if self.label_counts[metric]
        )


def get_lesion_diagnosis(detection: Detection, target_boxes: np.ndarray) -> str:
    """Return the label that `detection` gives to the lesion in `target_boxes`. Blast has priority."""
    lesions = (*detection.lesions, *detection.other_lesions)
    target_lesions = compress(lesions, is_on_target(stack_lesion_boxes(lesions), target_boxes))
    return next((lesion.disease for lesion in target_lesions), NO_DAMAGE)


def compute_metrics(samples: Sequence[Sample], detections: Sequence[Detection]) -> Metrics:
    """Compare each of `samples` with the detection for its photo in `detections`."""
    metrics = Metrics()
    for sample, detection in zip(samples, detections, strict=True):
        diagnosis = get_lesion_diagnosis(detection, sample.target_boxes) if sample.is_review else detection.diagnosis
        metrics.add_diagnosis(sample.label, diagnosis)
    return metrics


def evaluate_model(model: Model, samples: Sequence[Sample]) -> Metrics:
    """Return the metrics of `model`, which is the base model of `samples` or an adaptation of it.

    This runs the remaining stages of `detect_lesions` on the base model's candidates, so it equals a scan.
    """
    detections = [
        merge_candidates(apply_corrections(sample.analysis.candidates, model.adaptations), model.metadata)
        for sample in samples
    ]
    return compute_metrics(samples, detections)
