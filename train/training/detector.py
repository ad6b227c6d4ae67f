"""The stages of training the detector, from labelled photos to a float model."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from edge.inference.model_metadata import ModelMetadata
from edge.system.errors import UserError
from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS, TrainingPhoto, load_photos
from train.data.scenes import SceneGenerator, draw_demo_photos
from train.models.detector import (
    CONTEXT_FACTOR,
    PATCH_SIZE_PIXELS,
    PROPOSAL_STRIDE_PIXELS,
    Detector,
    PatchClassifier,
    ProposalNetwork,
)
from train.models.equalization import equalize_channels
from train.models.teacher import Teacher
from train.training.loop import console, load_network_weights
from train.training.mining import mine_candidates
from train.training.patch_classifier import Student, train_patch_classifier, train_teacher
from train.training.patch_sampler import (
    MINED_BACKGROUND_COUNT,
    PatchSampler,
    convert_scene_to_sample,
    crop_candidate,
    sample_layout,
)
from train.training.proposal_network import train_proposal_network
from train.training.run_directory import (
    CalibrationSamples,
    TrainingConfig,
    build_provenance,
    finish_run,
    read_split,
    require_finished_run,
    start_run,
)

# Checkpoint file names in a run directory.
_PROPOSAL_CHECKPOINT = "proposal_network.pt"
_MINING_CLASSIFIER_CHECKPOINT = "mining_classifier.pt"
_TEACHER_CHECKPOINT = "teacher.pt"
_PATCH_CLASSIFIER_CHECKPOINT = "patch_classifier.pt"

# The steps of the earlier stages, as multiples of the patch classifier's.
_PROPOSAL_STEP_RATIO = 1.2
_MINING_CLASSIFIER_STEP_RATIO = 0.15
_TEACHER_STEP_RATIO = 0.1

_MAX_CALIBRATION_SAMPLES_PER_CLASS = 500
_PLACEHOLDER_THRESHOLD = 0.6  # export chooses the real one


class _InitialNetworks(NamedTuple):
    """The trainable networks before the first step. There is a teacher only in a pretrained run."""

    proposal_network: ProposalNetwork
    student: Student
    teacher: Teacher | None


def train_detector(run_directory: Path, config: TrainingConfig) -> None:
    """Train a detector as `config` specifies, resuming from the checkpoints in `run_directory`, and save it there.

    Raises:
        UserError: The datasets, the options or the parent run are invalid, or pretrained weights are unavailable.
    """
    if config.parent_run_directory:
        require_finished_run(Path(config.parent_run_directory))
    examples = start_run(run_directory, config)
    diseases = tuple(read_split(run_directory).diseases)
    console.print(f"Reading {len(examples)} training photos.")
    photos = load_photos(examples, diseases, config.box_scale)
    if not any(BLAST_CLASS in photo.box_labels for photo in photos):
        console.print("No blast photo has a box, so the model will start from drawn lesions alone.")
    photos += draw_demo_photos(diseases)
    generator = SceneGenerator(photos, diseases)
    networks = _create_initial_networks(config, class_count=1 + len(diseases))

    sampler = _run_training_stages(networks, photos, generator, config, run_directory)

    rng = np.random.default_rng(config.seed)
    samples_per_class = min(_MAX_CALIBRATION_SAMPLES_PER_CLASS, 4 * len(photos))
    samples = _collect_calibration_samples(sampler, samples_per_class, rng)
    patch_classifier = networks.student.patch_classifier
    equalize_channels(patch_classifier, torch.from_numpy(samples.patches[::3]))
    metadata = ModelMetadata(
        name="blastwatch",
        threshold=_PLACEHOLDER_THRESHOLD,
        patch_side=PATCH_SIZE_PIXELS,
        stride=PROPOSAL_STRIDE_PIXELS,
        context_factor=CONTEXT_FACTOR,
        uses_half_size=True,
        diseases=diseases,
        training=build_provenance(config, examples),
    )
    detector = Detector(networks.proposal_network, patch_classifier)
    finish_run(run_directory, detector, metadata, samples)


def _run_training_stages(
    networks: _InitialNetworks,
    photos: Sequence[TrainingPhoto],
    generator: SceneGenerator,
    config: TrainingConfig,
    run_directory: Path,
) -> PatchSampler:
    """Train `networks` in place, and return the sampler that the last stage used."""
    proposal_network, student, teacher = networks
    seed = config.seed

    step_count = math.ceil(config.step_count * _PROPOSAL_STEP_RATIO)
    train_proposal_network(proposal_network, generator, step_count, seed, run_directory / _PROPOSAL_CHECKPOINT)

    # A temporary classifier finds the hard background and the unboxed damage. The teacher would be too slow for that.
    mining_student = copy.deepcopy(student)
    sampler = _build_sampler(proposal_network, None, photos, generator, seed)
    step_count = math.ceil(config.step_count * _MINING_CLASSIFIER_STEP_RATIO)
    train_patch_classifier(mining_student, sampler, step_count, seed + 1, run_directory / _MINING_CLASSIFIER_CHECKPOINT)
    sampler = _build_sampler(proposal_network, mining_student.patch_classifier, photos, generator, seed)

    if teacher:
        step_count = math.ceil(config.step_count * _TEACHER_STEP_RATIO)
        train_teacher(teacher, sampler, step_count, seed + 2, run_directory / _TEACHER_CHECKPOINT)

    checkpoint_path = run_directory / _PATCH_CLASSIFIER_CHECKPOINT
    train_patch_classifier(student, sampler, config.step_count, seed, checkpoint_path, teacher)
    return sampler


def _create_initial_networks(config: TrainingConfig, class_count: int) -> _InitialNetworks:
    """Create networks for `class_count` classes, with the parent run's, pretrained or random weights.

    Raises:
        UserError: The parent run lacks a checkpoint, or the pretrained weights cannot be downloaded.
    """
    torch.manual_seed(config.seed)
    proposal_network = ProposalNetwork()
    loads_pretrained_weights = config.is_pretrained and not config.parent_run_directory
    student = Student(class_count, loads_pretrained_weights)
    teacher = Teacher(class_count, loads_pretrained_weights) if config.is_pretrained else None
    if config.parent_run_directory:
        _load_parent_weights(proposal_network, Path(config.parent_run_directory, _PROPOSAL_CHECKPOINT))
        _load_parent_weights(student, Path(config.parent_run_directory, _PATCH_CLASSIFIER_CHECKPOINT))
        if teacher:
            _load_parent_weights(teacher, Path(config.parent_run_directory, _TEACHER_CHECKPOINT))
    return _InitialNetworks(proposal_network, student, teacher)


def _load_parent_weights(network: nn.Module, checkpoint_path: Path) -> None:
    if not checkpoint_path.exists():
        raise UserError(f"{checkpoint_path} is missing. Start from a detector's run, and match its --no-pretrained.")
    load_network_weights(network, checkpoint_path)


def _build_sampler(
    proposal_network: ProposalNetwork,
    patch_classifier: PatchClassifier | None,
    photos: Sequence[TrainingPhoto],
    generator: SceneGenerator,
    seed: int,
) -> PatchSampler:
    """Mine `photos`, and return a sampler of the candidates."""
    console.print("Mining the proposal network's candidates.")
    if not patch_classifier:
        # In a diseased photo without boxes, only a classifier can tell the damage from the background.
        photos = [photo for photo in photos if photo.label == BACKGROUND_CLASS or len(photo.boxes)]
    candidates = mine_candidates(proposal_network, patch_classifier, photos, np.random.default_rng(seed))
    return PatchSampler(generator, candidates)


def _collect_calibration_samples(sampler: PatchSampler, count: int, rng: Generator) -> CalibrationSamples:
    """Return `count` patches of blast, `count` of other damage, and about twice `count` of hard background."""
    generator = sampler.scene_generator
    samples = []
    for is_blast in (True, False):
        for index in range(count):
            sample_lesion = generator.sample_pasted_lesion if index % 3 == 2 else generator.sample_real_lesion
            samples.append(convert_scene_to_sample(sample_lesion(rng, is_blast, sample_layout(rng)), rng))
    for _ in range(2 * count // MINED_BACKGROUND_COUNT):
        for index in sampler.sample_batch(rng).background_indices:
            samples.append(crop_candidate(sampler.background_candidates[index], generator, rng))
    return CalibrationSamples(
        patches=np.stack([sample.patch for sample in samples]),
        labels=np.array([sample.label for sample in samples]),
        groups=np.array([sample.group or str(index) for index, sample in enumerate(samples)]),
    )
