"""The stages of `train context`, from an exported model and labelled photos to a model with a context classifier.

| File in the run directory | Content                                                   |
|---------------------------|-----------------------------------------------------------|
| settings.json             | The options, and fingerprints of the model and the photos |
| records/SEED.npz          | What the networks saw in one frame                        |
| heads.json                | The context classifiers of all folds, and of all frames   |
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx.utils import Extractor

from edge.domain.detection import BLAST
from edge.inference.context_classifier import ContextClassifier
from edge.inference.fusion import Fusion
from edge.inference.model_file import embed_metadata
from edge.inference.model_metadata import CONTEXT_KEY, FORMAT_VERSION, FUSION_KEY, SVM_HEAD_KEY, ModelMetadata
from edge.inference.replay import REPLAY_KEY, Replay
from edge.inference.runtime import Model
from edge.system import clock
from edge.system.errors import UserError
from edge.system.files import write_atomically
from train.context.calibration import PredictedFrame, choose_operating_point, fit_fusion, predict_frame
from train.context.heads import fit_context_classifiers
from train.context.records import FrameRecord, compute_frame_weights, read_record, write_record
from train.data.box_overrides import apply_box_overrides
from train.data.dataset import Example, exclude_small_photos, exclude_test_groups, read_examples
from train.data.frames import FOLD_COUNT, FrameGenerator, FrameKind
from train.data.photos import BLAST_CLASS
from train.evaluation.metrics import PhotoOutcome, compute_metrics_by_set, format_metrics_table
from train.training.loop import console
from train.training.run_directory import compute_dataset_fingerprint, record_settings

# At this survival score, a healthy 12 MP frame has about one survivor, and 97% of blast close-ups have at least one.
_SURVIVOR_THRESHOLD = 0.6
_REPLAY_COUNT_PER_CLASS = 400
_BLAST_REPLAY_FACTOR = 3  # Adaptation must above all not forget blast.
_PROGRESS_INTERVAL = 250


@dataclass(frozen=True)
class ContextConfig:
    """The options of `train context`."""

    data_directories: Sequence[Path]
    base_model_path: Path
    label_mapping: dict[str, str]
    box_overrides_path: Path | None
    box_scale: float
    plot_labelled_sources: Sequence[str]  # Their diseased photos are used only if they have boxes of that disease.
    max_counts_by_source: Mapping[str, int]  # The number of photos to use of each label in a dataset.
    seed: int


def train_context_model(run_directory: Path, output_path: Path, config: ContextConfig) -> ModelMetadata:
    """Write the base model with a fitted context classifier to `output_path`, resuming from `run_directory`.

    Raises:
        UserError: The base model, the datasets or the options are unsuitable, `run_directory` holds a run with other
            settings, or no threshold keeps the false alarms within their limits.
    """
    base_model = _load_base_model(config.base_model_path)
    diseases = base_model.metadata.diseases
    examples = select_examples(config, diseases)
    settings = {
        "base": base_model.version,
        "photos": compute_dataset_fingerprint(examples),
        "sources": dict(sorted(Counter(example.source for example in examples).items())),
        "shrink_boxes": config.box_scale,
        "seed": config.seed,
    }
    record_settings(run_directory, settings, option_name="--run")

    records = _collect_records(run_directory / "records", examples, base_model, config.box_scale)
    classifiers = _load_or_fit_classifiers(run_directory / "heads.json", records, diseases, config.seed)

    console.print("Fitting the fusion and choosing the thresholds.")
    weights = compute_frame_weights(records)
    held_out_frames = [
        predict_frame(record, weight, classifiers[record.fold], _SURVIVOR_THRESHOLD)
        for record, weight in zip(records, weights)
    ]
    metadata = _build_metadata(base_model.metadata, examples)
    fusion, metadata = choose_operating_point(held_out_frames, fit_fusion(held_out_frames), metadata)
    console.print(f"On held-out groups:\n{_format_results(held_out_frames, fusion, metadata)}", soft_wrap=True)

    classifier = _shrink_projections(classifiers[FOLD_COUNT])
    texts = {
        CONTEXT_KEY: classifier.to_text(),
        FUSION_KEY: fusion.to_text(),
        REPLAY_KEY: _sample_replay(records, weights, classifier, fusion, config.seed).to_text(),
        SVM_HEAD_KEY: base_model.properties.get(SVM_HEAD_KEY),
    }
    write_atomically(output_path, embed_metadata(_extract_fast_networks(base_model.content), metadata, texts))
    return metadata


def select_examples(config: ContextConfig, diseases: Sequence[str]) -> list[Example]:
    """Return the photos that `config` selects for training, in an order that depends only on their content.

    Raises:
        UserError: A dataset is invalid, an option names none of them, or too few groups are blast or healthy.
    """
    examples = exclude_test_groups(read_examples(config.data_directories, config.label_mapping, console.print))
    sources = {example.source for example in examples}
    for source in (*config.plot_labelled_sources, *config.max_counts_by_source):
        if source not in sources:
            raise UserError(f"{source} is none of the data sets: {', '.join(sorted(sources))}.")
    if config.box_overrides_path:
        examples = apply_box_overrides(examples, config.box_overrides_path, diseases)

    selected_examples = []
    label_counts: Counter[tuple[str, str]] = Counter()
    for example in sorted(exclude_small_photos(examples, console.print), key=lambda example: example.digest):
        annotations = example.override_annotations or example.annotations
        has_own_box = any(annotation.disease == example.disease for annotation in annotations)
        if example.source in config.plot_labelled_sources and example.disease and not has_own_box:
            continue
        label_counts[example.source, example.disease] += 1
        if label_counts[example.source, example.disease] <= config.max_counts_by_source.get(example.source, np.inf):
            selected_examples.append(example)

    for disease, description in ((BLAST, "blast"), ("", "healthy")):
        group_count = len({example.group for example in selected_examples if example.disease == disease})
        if group_count < FOLD_COUNT:
            raise UserError(f"Cross-validation needs {FOLD_COUNT} groups of {description} photos, not {group_count}.")
    return selected_examples


def _load_base_model(path: Path) -> Model:
    """Load the model at `path`, and raise `UserError` if a context classifier cannot be added to it."""
    model = Model(path, head="softmax")
    if not model.metadata.has_proposal_network or len(model.metadata.diseases) < 2:
        raise UserError(f"{path} is not a detector that names diseases. Make one with `train fit`.")
    # A correction reads the embeddings of the heads that would be replaced, and may add classes that the networks lack.
    if model.fine_tunings or model.adaptations:
        raise UserError(f"{path} is adapted or fine-tuned, which would be lost. Give its original model as --base.")
    return model


def _collect_records(directory: Path, examples: Sequence[Example], model: Model, box_scale: float) -> list[FrameRecord]:
    """Return a record of each frame that can be made from `examples`, computing those that `directory` lacks."""
    diseases = model.metadata.diseases
    generator = FrameGenerator(examples, diseases, box_scale)
    specs = generator.list_specs()
    records = []
    for index, spec in enumerate(specs):
        path = directory / f"{spec.seed}.npz"
        if not path.exists():
            if index % _PROGRESS_INTERVAL == 0:
                console.print(f"Running the networks on frame {index + 1} of {len(specs)}.")
            write_record(path, generator.build_frame(spec), spec, model)
        records.append(read_record(path, spec, generator.folds[spec.example.group], diseases))
    return records


def _load_or_fit_classifiers(
    path: Path, records: Sequence[FrameRecord], diseases: Sequence[str], seed: int
) -> list[ContextClassifier]:
    if not path.exists():
        console.print("Fitting the heads.")
        texts = [classifier.to_text() for classifier in fit_context_classifiers(records, diseases, seed)]
        write_atomically(path, json.dumps(texts).encode())
    return [ContextClassifier.from_text(text) for text in json.loads(path.read_bytes())]


def _shrink_projections(classifier: ContextClassifier) -> ContextClassifier:
    """Return `classifier` with float16 projections. They are its largest arrays, and no prediction depends on them."""
    return replace(
        classifier,
        crop_projection=classifier.crop_projection.astype(np.float16),
        photo_projection=classifier.photo_projection.astype(np.float16),
    )


def _build_metadata(base_metadata: ModelMetadata, examples: Sequence[Example]) -> ModelMetadata:
    """Return the new model's metadata, with thresholds that are still to be chosen."""
    photo_counts = Counter(f"{example.source}/{example.disease or example.kind}" for example in examples)
    provenance = {"context_photos": dict(sorted(photo_counts.items())), "made": clock.now().date().isoformat()}
    return replace(
        base_metadata,
        format_version=FORMAT_VERSION,
        close_up_side=0,
        blast_logit_bias=0.0,
        default_head="softmax",
        survivor_threshold=_SURVIVOR_THRESHOLD,
        training=base_metadata.training | provenance,
    )


def _format_results(frames: Sequence[PredictedFrame], fusion: Fusion, metadata: ModelMetadata) -> str:
    """Return the table of `train evaluate` for those of `frames` that are unaltered photos."""
    outcomes = []
    for frame in frames:
        example = frame.record.spec.example
        if frame.record.spec.kind == FrameKind.ORIGINAL:
            width, height = frame.record.survivors.size
            outcome = PhotoOutcome(
                set_name=f"{example.source}/{example.disease or example.kind}",
                disease=example.disease,
                blast_boxes=example.get_boxes("blast", width, height),
                pixel_count=width * height,
                detection=frame.detect_lesions(fusion, metadata),
            )
            outcomes.append(outcome)
    return format_metrics_table(compute_metrics_by_set(outcomes, metadata.threshold))


def _sample_replay(
    records: Sequence[FrameRecord], weights: np.ndarray, classifier: ContextClassifier, fusion: Fusion, seed: int
) -> Replay:
    """Return a sample of the candidates in `records` whose class is known, by the frames' `weights`."""
    frames = [
        predict_frame(record, weight, classifier, _SURVIVOR_THRESHOLD) for record, weight in zip(records, weights)
    ]
    probabilities = np.vstack([fusion.compute_probabilities(frame.features) for frame in frames if frame.features])
    embeddings = np.vstack([frame.embeddings for frame in frames])
    allowed_classes = np.vstack([frame.allowed_classes for frame in frames])
    candidate_counts = np.array([len(frame.boxes) for frame in frames])
    frame_indices = np.repeat(np.arange(len(frames)), candidate_counts)
    classes = allowed_classes.argmax(1)
    is_known = allowed_classes.sum(1) == 1

    # Sorting by these keys samples by weight, without replacement.
    candidate_weights = weights[frame_indices] / np.sqrt(candidate_counts[frame_indices])
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(classes)) / candidate_weights)
    samples = []
    for class_index in range(allowed_classes.shape[1]):
        count = _REPLAY_COUNT_PER_CLASS * (_BLAST_REPLAY_FACTOR if class_index == BLAST_CLASS else 1)
        samples.append(order[is_known[order] & (classes[order] == class_index)][:count])
    indices = np.sort(np.concatenate(samples))
    return Replay(
        embeddings=embeddings[indices].astype(np.float16),
        probabilities=probabilities[indices].astype(np.float32),
        classes=classes[indices],
        frame_indices=frame_indices[indices],
    )


def _extract_fast_networks(content: bytes) -> bytes:
    """Return the proposal network and the patch classifier of the model file `content`, with no metadata."""
    model = onnx.load_from_string(content)
    output_names = ["probabilities", "shifts", "features", "cells"]
    return Extractor(model).extract_model(["patches", "tiles"], output_names).SerializeToString()
