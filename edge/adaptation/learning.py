"""Building a model file from a base model and samples, for `edge adapt` and for `train finetune`.

The result depends on nothing else, so the same labels always give the same bytes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.adaptation.fitting import (
    MIN_BLAST_LABEL_COUNT,
    MIN_NEW_CLASS_LABEL_COUNT,
    FitResult,
    fit_correction,
    is_improvement,
    list_diseases,
)
from edge.adaptation.labels import LABELS_DIGEST_KEY
from edge.adaptation.metrics import evaluate_model
from edge.adaptation.samples import Sample
from edge.adaptation.status import MetricChange, Readiness, list_metric_rows
from edge.domain.detection import BLAST, NO_DAMAGE
from edge.inference.correction import ADAPTATION_KEY, FINE_TUNING_KEY
from edge.inference.model_file import embed_metadata, replace_properties
from edge.inference.model_metadata import METADATA_KEY
from edge.inference.registry import ADAPTED_TO_KEY
from edge.inference.replay import REPLAY_KEY, Replay
from edge.inference.runtime import Model
from edge.system.errors import UserError
from edge.system.text import format_count

_BASE_METADATA_KEY = "blastwatch.base_card"  # The ONNX property in which an adapted model keeps its base's metadata.
_FINE_TUNED_ON_KEY = "fine_tuned_on"  # In `ModelMetadata.training`: the number of photos.


@dataclass(frozen=True)
class LearningResult:
    """The result of fitting a base model to samples.

    Attributes:
        model: The adapted model, or None if there are too few labels or it is no better than the base model.
        fit: The correction in `model`.
        is_ready: Whether there are enough labels.
        notes: Sentences for the command line, in English.
    """

    model: Model | None
    fit: FitResult | None
    is_ready: bool
    notes: tuple[str, ...]


def remove_adaptation(model: Model) -> Model:
    """Return the base model from which `model` was adapted, or `model` itself if it has no adaptation."""
    if _BASE_METADATA_KEY not in model.properties:
        return model
    texts = {METADATA_KEY: model.properties[_BASE_METADATA_KEY], _BASE_METADATA_KEY: None, ADAPTATION_KEY: None}
    return model.load_variant(replace_properties(model.content, texts))


def require_replay(model: Model) -> None:
    """Raise `UserError` if `model` has no replay, without which a correction cannot be checked for lost blast."""
    if REPLAY_KEY not in model.properties:
        raise UserError(
            f"{model.version} holds no replay of its training, so it cannot learn without the risk of losing blast."
            " Add one with `train context`, or start from the shipped model."
        )


def learn_from_samples(base_model: Model, samples: Sequence[Sample], labels_digest: str) -> LearningResult:
    """Adapt `base_model`, which has a replay, to `samples`. The model records `labels_digest`."""
    samples = sorted(samples, key=lambda sample: (sample.photo_id, sample.target_boxes.tolist(), sample.label))
    readiness = Readiness(
        label_count=len(samples),
        non_blast_count=sum(1 for sample in samples if sample.label != BLAST),
        photo_count=len({sample.photo_id for sample in samples}),
    )
    if not readiness.is_ready:
        note = f"Too few labels: at least {readiness.missing_label_count} more needed. {readiness.format_message()}"
        return LearningResult(None, None, is_ready=False, notes=(note,))

    notes = _list_warnings(base_model, samples)
    baseline = evaluate_model(base_model, samples)
    fit = fit_correction(samples, Replay.from_text(base_model.properties[REPLAY_KEY]), base_model.metadata, baseline)
    if fit:
        training = base_model.metadata.training | {ADAPTED_TO_KEY: len(samples), LABELS_DIGEST_KEY: labels_digest}
        metadata = replace(base_model.metadata, diseases=fit.diseases, training=training)
        texts = {ADAPTATION_KEY: fit.correction.to_text(), _BASE_METADATA_KEY: base_model.properties[METADATA_KEY]}
        model = base_model.load_variant(embed_metadata(base_model.content, metadata, texts))
        if is_improvement(evaluate_model(model, samples), baseline):
            notes += _describe_fit(fit, base_model, fit.held_out_metrics.list_changes(baseline))
            return LearningResult(model, fit, is_ready=True, notes=tuple(notes))
    return LearningResult(None, None, is_ready=True, notes=tuple(notes))


def _list_warnings(base_model: Model, samples: Sequence[Sample]) -> list[str]:
    warnings = []
    rare_labels = {sample.label for sample in samples} - {NO_DAMAGE, *list_diseases(samples, base_model.metadata)}
    if rare_labels:
        names = ", ".join(sorted(rare_labels))
        warnings.append(f"A new class needs {MIN_NEW_CLASS_LABEL_COUNT} labels, so {names} counts as other damage.")
    if sum(1 for sample in samples if sample.label == BLAST) < MIN_BLAST_LABEL_COUNT:
        warnings.append(
            f"With fewer than {MIN_BLAST_LABEL_COUNT} blast labels, it removes only those false alarms that closely"
            " match your labels, so that your field's blast is still found. Confirm some blast."
        )
    unseen_count = sum(1 for sample in samples if sample.label == BLAST and sample.marked_candidates)
    if unseen_count:
        warnings.append(
            f"The fast stages reject {format_count(unseen_count, 'blast lesion')} that you confirmed. Adapting cannot"
            " recover those, only clearer lesions that resemble them."
        )
    return warnings


def _describe_fit(fit: FitResult, base_model: Model, held_out_changes: Sequence[MetricChange]) -> list[str]:
    notes = [f"Added the class {disease}." for disease in fit.diseases[len(base_model.metadata.diseases) :]]
    if math.isinf(fit.correction.ignored_blast_drop):
        notes.append("It still reports all the blast that it reported without your labels.")
    rows = [f"{row.title} {row.before} to {row.after} of {row.total}" for row in list_metric_rows(held_out_changes)]
    notes.append(f"Cross-validated, as a guide to new photos: {'; '.join(rows)}.")
    return notes


def build_fine_tuned_model(base_model: Model, fit: FitResult, photo_count: int) -> Model:
    """Return `base_model` with the correction of `fit` as a permanent part, on which a station can adapt in turn."""
    replay = Replay.from_text(base_model.properties[REPLAY_KEY])
    embeddings = np.vstack([replay.embeddings, fit.rows.embeddings])
    probabilities = np.vstack([replay.probabilities, fit.rows.probabilities])
    new_frame_indices = replay.frame_indices.max() + 1 + fit.rows.frame_indices
    extended_replay = Replay(
        embeddings=embeddings,
        probabilities=fit.correction.correct_probabilities(probabilities, embeddings).astype(np.float32),
        classes=np.concatenate([replay.classes, fit.rows.classes]),
        frame_indices=np.concatenate([replay.frame_indices, new_frame_indices]),
    )
    correction_texts = [*base_model.properties.get(FINE_TUNING_KEY, "").split(), fit.correction.to_text()]
    training = base_model.metadata.training
    training = training | {_FINE_TUNED_ON_KEY: training.get(_FINE_TUNED_ON_KEY, 0) + photo_count}
    metadata = replace(base_model.metadata, diseases=fit.diseases, training=training)
    texts = {FINE_TUNING_KEY: "\n".join(correction_texts), REPLAY_KEY: extended_replay.to_text()}
    return base_model.load_variant(embed_metadata(base_model.content, metadata, texts))
