"""A run directory: the settings and the split of one `train fit`, and the results that `train export` reads.

| File          | Content                                                          |
|---------------|------------------------------------------------------------------|
| settings.json | The `TrainingConfig`, the format, and the dataset's fingerprint  |
| split.json    | The `RunSplit`                                                   |
| STAGE.pt      | The checkpoint of each training stage                            |
| samples.npz   | The `CalibrationSamples`                                         |
| float.onnx    | The trained model. It is written last, and marks a finished run  |
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from edge.datasets.annotations import Annotation
from edge.domain.detection import BLAST, DISEASES, OTHER
from edge.inference.model_metadata import ModelMetadata
from edge.system.errors import UserError
from edge.system.files import write_atomically
from edge.system.stored_json import InvalidDataError, read_json
from edge.system.text import format_count
from train.data.box_overrides import apply_box_overrides
from train.data.dataset import Example, exclude_small_photos, exclude_test_groups, read_examples, split_by_group
from train.data.frames import NO_RICE, NOT_BLAST
from train.models.onnx_graph import convert_to_onnx
from train.training.loop import console

FLOAT_MODEL_FILE_NAME = "float.onnx"
_SETTINGS_FILE_NAME = "settings.json"
_SPLIT_FILE_NAME = "split.json"
_SAMPLES_FILE_NAME = "samples.npz"
_RUN_FORMAT_VERSION = 2  # Version 1 recorded no number, and its checkpoints have other names and keys.
_EXTENDABLE_KEYS = ("steps", "epochs")  # the settings that may increase, to continue a run for longer


@dataclass(frozen=True)
class TrainingConfig:
    """The options of `train fit`. Each alias is the field's key in settings.json."""

    data_directories: list[str] = field(metadata={"alias": "data"})
    network: str  # "detector" or "cnn2"
    step_count: int = field(metadata={"alias": "steps"})  # of the detector's patch classifier
    epoch_count: int = field(metadata={"alias": "epochs"})  # of cnn2
    seed: int
    validation_fraction: float = field(metadata={"alias": "validation"})
    box_scale: float = field(metadata={"alias": "shrink_boxes"})
    is_pretrained: bool = field(metadata={"alias": "pretrained"})
    box_overrides_path: str | None = field(default=None, metadata={"alias": "boxes"})
    # A finished run whose weights initialise this one.
    parent_run_directory: str | None = field(default=None, metadata={"alias": "start_from"})
    label_mapping: dict[str, str] = field(default_factory=dict, metadata={"alias": "labels"})

    def to_settings(self) -> dict[str, object]:
        """Return the options under their keys in settings.json."""
        return {
            "data": self.data_directories,
            "network": self.network,
            "steps": self.step_count,
            "epochs": self.epoch_count,
            "seed": self.seed,
            "validation": self.validation_fraction,
            "shrink_boxes": self.box_scale,
            "pretrained": self.is_pretrained,
            "boxes": self.box_overrides_path,
            "start_from": self.parent_run_directory,
            "labels": self.label_mapping,
        }


@dataclass(frozen=True)
class RunSplit:
    """A run's photos by digest, so that export finds the same ones even if the datasets have grown since."""

    training_digests: list[str] = field(metadata={"alias": "learnt"})  # of this run and of all its ancestors
    validation_digests: list[str] = field(metadata={"alias": "validation"})
    diseases: list[str]  # the model's classes after the background

    def to_json(self) -> str:
        """Return the content of split.json."""
        return json.dumps(
            {"learnt": self.training_digests, "validation": self.validation_digests, "diseases": self.diseases}
        )


@dataclass(frozen=True)
class CalibrationSamples:
    """Training patches from which export calibrates int8 and fits the SVM head."""

    patches: np.ndarray  # uint8 (N, side, side, 3)
    labels: np.ndarray  # class indices
    groups: np.ndarray


@dataclass(frozen=True)
class FinishedRun:
    """What export needs of a finished run, besides its float model."""

    config: TrainingConfig
    training_examples: list[Example]
    validation_examples: list[Example]
    samples: CalibrationSamples


def start_run(run_directory: Path, config: TrainingConfig) -> list[Example]:
    """Read and split the datasets of `config`, record both in `run_directory`, and return the training examples.

    Raises:
        UserError: The datasets are invalid or have no blast, an option does not match them or the parent run,
            or `run_directory` holds a run with other settings or of another format.
    """
    _check_run_format(run_directory)
    directories = map(Path, config.data_directories)
    examples = exclude_test_groups(read_examples(directories, config.label_mapping, console.print))
    examples = _exclude_classless_photos(exclude_small_photos(examples, console.print))

    diseases = _list_diseases(examples)
    training_digests: set[str] = set()
    if config.parent_run_directory:
        parent_split = read_split(Path(config.parent_run_directory))
        new_diseases = [disease for disease in diseases if disease not in parent_split.diseases]
        if new_diseases:
            raise UserError(
                f"{config.parent_run_directory} has no class {new_diseases[0]}."
                f" Use --label {new_diseases[0]}=other, or fit without --start-from."
            )
        diseases = parent_split.diseases
        training_digests = set(parent_split.training_digests)
    if config.box_overrides_path:
        examples = apply_box_overrides(examples, Path(config.box_overrides_path), diseases)

    parent_training_groups = {example.group for example in examples if example.digest in training_digests}
    validation_groups = _select_validation_groups(examples, config) - parent_training_groups
    training_examples = [example for example in examples if example.group not in validation_groups]
    if not any(example.kind == BLAST for example in training_examples):
        raise UserError("No training photo is labelled blast. Say which name means it, as in --label lesion=blast.")
    fingerprint = compute_dataset_fingerprint(examples)
    record_settings(run_directory, config.to_settings() | {"photos": fingerprint, "format": _RUN_FORMAT_VERSION})

    training_digests |= {example.digest for example in training_examples}
    # A healthy photo with a region that is marked unsure cannot show whether a detection is false.
    validation_digests = [
        example.digest
        for example in examples
        if example.group in validation_groups and (example.disease or not example.override_annotations)
    ]
    split = RunSplit(sorted(training_digests), validation_digests, diseases)
    write_atomically(run_directory / _SPLIT_FILE_NAME, split.to_json().encode())
    return training_examples


def _check_run_format(run_directory: Path) -> None:
    """Raise `UserError` if `run_directory` holds a run whose format is not `_RUN_FORMAT_VERSION`."""
    path = run_directory / _SETTINGS_FILE_NAME
    if path.exists() and _read_run_file(path, dict[str, Any]).get("format") != _RUN_FORMAT_VERSION:
        raise UserError(
            f"{run_directory} holds a run of another version of Blastwatch, which this version cannot resume,"
            " export or start from. Run `train fit` with a new --out."
        )


def _exclude_classless_photos(examples: Sequence[Example]) -> list[Example]:
    """Return `examples` without those whose label is no class of the patch classifier, and print their count."""
    remaining_examples = [example for example in examples if example.disease not in (NOT_BLAST, NO_RICE)]
    excluded_count = len(examples) - len(remaining_examples)
    if excluded_count:
        photo_count_text = format_count(excluded_count, "photo")
        console.print(f"Left out {photo_count_text} labelled {NOT_BLAST} or {NO_RICE}, which are for `train context`.")
    return remaining_examples


def _list_diseases(examples: Sequence[Example]) -> list[str]:
    """Return blast, `other` and every disease in `examples`: first the built-in ones, and then the user's own."""
    diseases = {BLAST, OTHER}
    for example in examples:
        diseases.add(example.disease)
        diseases.update(annotation.disease for annotation in example.annotations)
    custom_diseases = diseases - {"", *DISEASES}
    return [disease for disease in DISEASES if disease in diseases] + sorted(custom_diseases)


def _select_validation_groups(examples: Sequence[Example], config: TrainingConfig) -> set[str]:
    """Split each source separately, so that adding a dataset does not change the others' validation groups."""
    validation_groups = set()
    for source in {example.source for example in examples}:
        # `split_by_group` stratifies by source, so substituting the class name stratifies by that instead.
        relabelled = [replace(example, source=example.class_name) for example in examples if example.source == source]
        _, validation_examples = split_by_group(relabelled, config.validation_fraction, config.seed)
        validation_groups |= {example.group for example in validation_examples}
    return validation_groups


def record_settings(run_directory: Path, settings: Mapping[str, Any], option_name: str = "--out") -> None:
    """Write `settings` to `run_directory`, after checking that any checkpoints there can be resumed with them.

    Only `steps` and `epochs` may differ, by increasing, which marks the run as unfinished again. An error suggests
    `option_name`, which is the command's option for the run directory.

    Raises:
        UserError: The directory holds a run with other settings, or its settings file is invalid.
    """
    path = run_directory / _SETTINGS_FILE_NAME
    previous_settings = _read_run_file(path, dict[str, Any]) if path.exists() else {}
    extended_keys = [
        key for key in _EXTENDABLE_KEYS if key in previous_settings and settings[key] > previous_settings[key]
    ]
    conflicts = [
        f"more {key}" if key in _EXTENDABLE_KEYS else f"different {key}"
        for key, previous_value in previous_settings.items()
        if settings.get(key) != previous_value and key not in extended_keys
    ]
    if conflicts:
        raise UserError(
            f"{run_directory} holds a run with {' and '.join(conflicts)}. Choose another {option_name}, or delete it."
        )
    if extended_keys:
        (run_directory / FLOAT_MODEL_FILE_NAME).unlink(missing_ok=True)
    write_atomically(path, json.dumps(settings, indent=2).encode())


@dataclass(frozen=True)
class _FingerprintedAnnotation:
    """Spells out the text that is hashed, so that renaming `Annotation` or its fields changes no fingerprint."""

    annotation: Annotation

    def __repr__(self) -> str:
        annotation = self.annotation
        return f"Annotation(kind={annotation.kind!r}, box={annotation.box!r}, disease={annotation.disease!r})"


def compute_dataset_fingerprint(examples: Sequence[Example]) -> str:
    """Return 16 hex digits that change if the photos, labels, boxes or groups of `examples` change."""
    rows = []
    for example in examples:
        annotations = tuple(map(_FingerprintedAnnotation, example.annotations))
        overrides = map(_FingerprintedAnnotation, example.override_annotations)
        rows.append((example.digest, example.disease, annotations, example.group, *overrides))
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def build_provenance(config: TrainingConfig, training_examples: Sequence[Example]) -> dict[str, object]:
    """Return photo counts and settings for the model metadata. It has no paths, since model files are shared."""
    photo_counts = Counter(f"{example.source}/{example.disease or example.kind}" for example in training_examples)
    provenance: dict[str, object] = {"photos": dict(sorted(photo_counts.items()))}
    if config.network == "detector":
        provenance["steps"] = config.step_count
        provenance["shrink_boxes"] = config.box_scale
        provenance["pretrained"] = config.is_pretrained
        provenance["redrawn_photos"] = sum(1 for example in training_examples if example.override_annotations)
    else:
        provenance["epochs"] = config.epoch_count
    return provenance | {"seed": config.seed, "validation": config.validation_fraction}


def finish_run(run_directory: Path, network: nn.Module, metadata: ModelMetadata, samples: CalibrationSamples) -> None:
    """Write `samples`, and then `network` as a float model with `metadata`, to `run_directory`."""
    buffer = BytesIO()
    np.savez(buffer, patches=samples.patches, labels=samples.labels, groups=samples.groups)
    write_atomically(run_directory / _SAMPLES_FILE_NAME, buffer.getvalue())
    write_atomically(run_directory / FLOAT_MODEL_FILE_NAME, convert_to_onnx(network, metadata))


def require_finished_run(run_directory: Path) -> None:
    """Raise `UserError` unless `run_directory` holds a finished run of the current format."""
    _check_run_format(run_directory)
    if not (run_directory / FLOAT_MODEL_FILE_NAME).exists():
        raise UserError(f"{run_directory} holds no finished run. Run `train fit` first, or again to finish it.")


def read_split(run_directory: Path) -> RunSplit:
    """Return the split that is recorded in `run_directory`.

    Raises:
        UserError: The split file is missing or invalid.
    """
    path = run_directory / _SPLIT_FILE_NAME
    if not path.exists():
        raise UserError(f"{run_directory} holds no run of this version of Blastwatch. Run `train fit` first.")
    return _read_run_file(path, RunSplit)


def load_finished_run(run_directory: Path) -> FinishedRun:
    """Load the run in `run_directory`, with exactly the photos that it trained and validated on.

    Raises:
        UserError: The run is unfinished or invalid, or a validation photo or every training photo is missing.
    """
    require_finished_run(run_directory)
    split = read_split(run_directory)
    config = _read_run_file(run_directory / _SETTINGS_FILE_NAME, TrainingConfig)
    examples = read_examples(map(Path, config.data_directories), config.label_mapping)
    examples_by_digest = {example.digest: example for example in examples}
    training_examples = [
        examples_by_digest[digest] for digest in split.training_digests if digest in examples_by_digest
    ]
    if not training_examples or any(digest not in examples_by_digest for digest in split.validation_digests):
        raise UserError(
            f"Photos that {run_directory} was fitted with are missing or modified. Restore them, or fit a new run."
        )
    validation_examples = [examples_by_digest[digest] for digest in split.validation_digests]
    with np.load(run_directory / _SAMPLES_FILE_NAME) as arrays:
        samples = CalibrationSamples(arrays["patches"], arrays["labels"], arrays["groups"])
    return FinishedRun(config, training_examples, validation_examples, samples)


def _read_run_file[Record](path: Path, record_type: type[Record]) -> Record:
    try:
        return read_json(path, record_type)
    except InvalidDataError as error:
        raise UserError(f"{path} is invalid: {error}. Restore it, or fit a new run.") from None
