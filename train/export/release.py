"""Exporting a finished run: quantise it, choose its thresholds, check it against float, and add the SVM head."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import onnx

from edge.adaptation.svm import fit_svm_head, search_hyperparameters, split_folds_by_group
from edge.domain.detection import Detection
from edge.inference.boxes import compute_intersection_area, stack_lesion_boxes
from edge.inference.candidates import iter_batches
from edge.inference.model_file import embed_metadata
from edge.inference.model_metadata import SVM_HEAD_KEY, ModelMetadata
from edge.inference.runtime import Model
from edge.inference.scanner import Scanner
from edge.inference.scores import BLAST_COLUMN
from edge.inference.svm_head import SvmHead
from edge.system.errors import UserError
from edge.system.files import write_atomically
from train.data.dataset import Example
from train.data.photos import BLAST_CLASS
from train.evaluation.metrics import compute_metrics_by_set, format_metrics_table
from train.evaluation.trials import generate_original_trials, run_trial
from train.export.quantization import CalibrationBatch, quantize_model
from train.export.thresholds import (
    MIN_BLAST_FLAGGED_FRACTION,
    ThresholdOverrides,
    choose_proposal_threshold,
    choose_thresholds,
    transfer_thresholds,
)
from train.training.loop import console
from train.training.run_directory import (
    FLOAT_MODEL_FILE_NAME,
    CalibrationSamples,
    FinishedRun,
    load_finished_run,
    read_split,
)

MODEL_FILE_NAME = "model.onnx"  # the default output, in the run directory
_FLOAT_EXPORT_FILE_NAME = "float-as-exported.onnx"  # the float model with the chosen thresholds

_MAX_CALIBRATION_PATCH_COUNT = 1024
_CALIBRATION_PATCHES_PER_BATCH = 32
_CALIBRATION_PHOTOS_PER_BATCH = 4
_CALIBRATION_TILE_SIZE = (256, 256)

_CHECK_PHOTOS_PER_KIND = 60  # with blast, and without
_CONFIDENT_SCORE_MARGIN = 0.1  # a lesion this far above the threshold in one model must be a lesion in the other
_MAX_UNMATCHED_FRACTION = 0.05  # of the confident lesions
_MAX_MEAN_SCORE_DIFFERENCE = 0.05  # between the two models' scores for a photo
_SVM_FOLD_COUNT = 3


def export_model(
    run_directory: Path, output_path: Path, overrides: ThresholdOverrides, default_head: str
) -> ModelMetadata:
    """Write the finished run in `run_directory` to `output_path` as an int8 model, and return its metadata.

    The model has no context classifier. `train context` adds one.

    Args:
        run_directory: The run to export. It also receives a float model with the same thresholds.
        output_path: The model file to write.
        overrides: The thresholds to use instead of choosing them on the validation photos.
        default_head: "softmax" or "svm". The file holds both heads.

    Raises:
        UserError: The run is unfinished or of another format, no threshold meets its limit, or the int8 model finds
            too little blast or disagrees with the float model. Nothing is written in those cases.
    """
    run = load_finished_run(run_directory)
    float_model = Model(run_directory / FLOAT_MODEL_FILE_NAME)
    rng = np.random.default_rng(run.config.seed)
    shuffled_examples = [run.training_examples[index] for index in rng.permutation(len(run.training_examples))]

    console.print("Quantising to int8.")
    calibration_batches = _iter_calibration_batches(run.samples, shuffled_examples, float_model.metadata, rng)
    int8_graph = quantize_model(onnx.load_from_string(float_model.content), calibration_batches).SerializeToString()
    int8_model = _load_model(int8_graph, replace(float_model.metadata, precision="int8"))
    if int8_model.metadata.has_proposal_network:
        _calibrate_detector(int8_model, run, shuffled_examples, overrides)
    metadata = replace(
        int8_model.metadata,
        threshold=overrides.threshold or int8_model.metadata.threshold,
        default_head=default_head,
        training=int8_model.metadata.training | {"made": datetime.now(UTC).date().isoformat()},
    )
    int8_model.metadata = metadata
    float_model.metadata = replace(metadata, precision="float")

    console.print("Comparing int8 with float.")
    blast_examples, other_examples = _select_check_examples(run.validation_examples + shuffled_examples)
    int8_detections = _detect_lesions(int8_model, blast_examples)
    _check_recall(int8_detections, metadata.threshold)
    int8_detections += _detect_lesions(int8_model, other_examples)
    float_detections = _detect_lesions(float_model, blast_examples + other_examples)
    console.print(check_agreement(float_detections, int8_detections, metadata.threshold))

    svm_head = _fit_calibrated_svm_head(int8_model, run.samples)
    write_atomically(output_path, embed_metadata(int8_graph, metadata, {SVM_HEAD_KEY: svm_head.to_text()}))
    write_atomically(run_directory / _FLOAT_EXPORT_FILE_NAME, embed_metadata(float_model.content, float_model.metadata))
    if run.validation_examples:
        _print_validation_metrics(int8_model, run.validation_examples)
    return metadata


def _load_model(graph_content: bytes, metadata: ModelMetadata) -> Model:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, MODEL_FILE_NAME)
        path.write_bytes(embed_metadata(graph_content, metadata))
        return Model(path)


def _iter_calibration_batches(
    samples: CalibrationSamples, examples: Sequence[Example], metadata: ModelMetadata, rng: np.random.Generator
) -> Iterator[CalibrationBatch]:
    """Yield values for every input of the model: patches from `samples`, and tiles from `examples`."""
    patch_indices = rng.permutation(len(samples.patches))[:_MAX_CALIBRATION_PATCH_COUNT]
    batch_count = max(1, len(patch_indices) // _CALIBRATION_PATCHES_PER_BATCH)
    remaining_examples = cycle(examples)
    for indices in np.array_split(patch_indices, batch_count):
        batch = {"patches": samples.patches[indices]}
        if metadata.has_proposal_network:
            images = [example.load_image() for example in islice(remaining_examples, _CALIBRATION_PHOTOS_PER_BATCH)]
            batch["tiles"] = np.stack([np.asarray(image.resize(_CALIBRATION_TILE_SIZE)) for image in images])
        yield batch


def _calibrate_detector(
    model: Model, run: FinishedRun, shuffled_examples: Sequence[Example], overrides: ThresholdOverrides
) -> None:
    """Set the proposal threshold of `model` in place, and then the thresholds that depend on it."""
    model.metadata = replace(model.metadata, proposal_threshold=choose_proposal_threshold(model, shuffled_examples))

    console.print("Choosing the thresholds.")
    if run.config.parent_run_directory and not run.validation_examples:
        parent_directory = Path(run.config.parent_run_directory)
        if (parent_directory / MODEL_FILE_NAME).exists():
            parent_digests = set(read_split(parent_directory).training_digests)
            shared_examples = [example for example in shuffled_examples if example.digest in parent_digests]
            overrides = transfer_thresholds(
                model, Model(parent_directory / MODEL_FILE_NAME), shared_examples, overrides
            )
    model.metadata = choose_thresholds(model, run.validation_examples, overrides)


def _select_check_examples(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Return some of `examples` with blast, preferring those with boxes, and some without blast."""
    blast_examples = [example for example in examples if example.kind == "blast"]
    blast_examples.sort(key=lambda example: not example.annotations)
    other_examples = [example for example in reversed(examples) if example.kind != "blast"]
    return blast_examples[:_CHECK_PHOTOS_PER_KIND], other_examples[:_CHECK_PHOTOS_PER_KIND]


def _detect_lesions(model: Model, examples: Sequence[Example]) -> list[Detection]:
    return [scan.detection for _, scan in Scanner(model).scan_files(example.path for example in examples)]


def _check_recall(blast_detections: Sequence[Detection], threshold: float) -> None:
    """Raise `UserError` if too few of `blast_detections`, which are of blast photos, have a lesion.

    A model that finds nothing would pass the comparison with float, and then report a healthy field all season.
    """
    flagged_count = sum(1 for detection in blast_detections if detection.lesions)
    if flagged_count < max(1, MIN_BLAST_FLAGGED_FRACTION * len(blast_detections)):
        raise UserError(
            f"At threshold {threshold:g} the model flags only {flagged_count} of {len(blast_detections)} blast photos,"
            " so nothing was written. Lower --threshold, or run `train fit` again with more --steps or --epochs."
        )


def check_agreement(
    first_detections: Sequence[Detection], second_detections: Sequence[Detection], threshold: float
) -> str:
    """Check that two versions of a model with this `threshold` found the same lesions in the same photos.

    Returns:
        A sentence that summarises the differences.

    Raises:
        UserError: Too many confident lesions of one version overlap no lesion of the other, or the scores differ.
    """
    min_confident_score = min(threshold + _CONFIDENT_SCORE_MARGIN, (1 + threshold) / 2)
    pairs = list(zip(first_detections, second_detections))
    reversed_pairs = list(zip(second_detections, first_detections))
    confident_count = 0
    unmatched_count = 0
    for detection, other_detection in pairs + reversed_pairs:
        other_boxes = stack_lesion_boxes(other_detection.lesions)
        for lesion in detection.lesions:
            if lesion.score >= min_confident_score:
                confident_count += 1
                if not compute_intersection_area(np.array(lesion.box), other_boxes).any():
                    unmatched_count += 1

    score_difference = fmean(abs(first.score - second.score) for first, second in pairs)
    summary = (
        f"{unmatched_count} of {confident_count} confident lesions differ,"
        f" and photos' scores by {score_difference:.3f} on average"
    )
    has_too_many_unmatched = unmatched_count > max(1, _MAX_UNMATCHED_FRACTION * confident_count)
    if has_too_many_unmatched or score_difference > _MAX_MEAN_SCORE_DIFFERENCE:
        raise UserError(
            f"The int8 model disagrees with the float one: {summary}. Nothing was written."
            " Run `train fit` again with more --steps or --epochs."
        )
    return f"In {len(first_detections)} photos, {summary}."


def _fit_calibrated_svm_head(model: Model, samples: CalibrationSamples) -> SvmHead:
    """Fit an SVM head to the features that `model` extracts from `samples`.

    For a detector, the margin threshold is set so that the SVM accepts as many samples, in cross-validation by group,
    as the softmax head does.
    """
    console.print("Fitting the SVM head.")
    predictions = [model.classify_patches(patches) for patches in iter_batches(samples.patches)]
    features = np.vstack([prediction.features for prediction in predictions])
    scores = np.concatenate([prediction.probabilities[:, BLAST_COLUMN] for prediction in predictions])
    labels = (samples.labels == BLAST_CLASS).astype(int)
    cost, gamma = search_hyperparameters(features, labels, samples.groups)
    head = fit_svm_head(features, labels, cost, gamma)
    if model.metadata.has_proposal_network:
        margins = head.compute_margins(features)
        for train_indices, test_indices in split_folds_by_group(labels, samples.groups, _SVM_FOLD_COUNT):
            fold_head = fit_svm_head(features[train_indices], labels[train_indices], cost, gamma)
            margins[test_indices] = fold_head.compute_margins(features[test_indices])
        rejected_fraction = (scores < model.metadata.threshold).mean()
        head = replace(head, margin_threshold=float(np.quantile(margins, rejected_fraction)))
    return head


def _print_validation_metrics(model: Model, examples: Sequence[Example]) -> None:
    scanner = Scanner(model)
    outcomes = [run_trial(trial, scanner) for trial in generate_original_trials(examples)]
    table = format_metrics_table(compute_metrics_by_set(outcomes, model.metadata.threshold))
    console.print(f"On the validation groups:\n{table}", soft_wrap=True)
