"""Tests of fitting a correction, on synthetic embeddings in which each kind of damage is one cluster."""

from dataclasses import replace

import numpy as np
import pytest

from edge.adaptation.fitting import fit_correction
from edge.adaptation.metrics import compute_metrics
from edge.adaptation.samples import PhotoAnalysis, Sample
from edge.domain.detection import BLAST, NO_DAMAGE, OTHER
from edge.inference.correction import Correction
from edge.inference.model_metadata import ModelMetadata
from edge.inference.pipeline import apply_corrections
from edge.inference.postprocessing import ScoredCandidates, merge_candidates
from edge.inference.replay import Replay

METADATA = ModelMetadata("test", 0.5, patch_side=64, stride=8, diseases=(BLAST, OTHER), damage_threshold=0.6)
BOXES = np.array([[10, 10, 50, 50]])
FEATURE_COUNT = 16
BLAST_CLUSTER, BACKGROUND_CLUSTER, FIELD_CLUSTER, SECOND_FIELD_CLUSTER = range(4)
BLAST_PROBABILITIES = [0.1, 0.8, 0.1]
BACKGROUND_PROBABILITIES = [0.8, 0.1, 0.1]


def draw_embeddings(cluster, count, seed):
    noise = np.random.default_rng([cluster, seed]).normal(0, 0.1, (count, FEATURE_COUNT))
    return np.eye(FEATURE_COUNT)[cluster] + noise


def make_candidates(cluster, probabilities, seed):
    return ScoredCandidates(BOXES, np.array([probabilities]), draw_embeddings(cluster, 1, seed))


def make_samples(label, cluster, probabilities, count=20):
    samples = []
    for seed in range(count):
        analysis = PhotoAnalysis((640, 480), make_candidates(cluster, probabilities, seed))
        samples.append(Sample(label, f"{cluster}-{seed}", f"{cluster}-{seed}", analysis, np.zeros((0, 4))))
    return samples


def fit_samples(samples):
    embeddings = np.vstack([draw_embeddings(BLAST_CLUSTER, 100, 99), draw_embeddings(BACKGROUND_CLUSTER, 100, 99)])
    probabilities = np.repeat([BLAST_PROBABILITIES, BACKGROUND_PROBABILITIES], 100, axis=0)
    replay = Replay(embeddings.astype(np.float16), probabilities, np.repeat([1, 0], 100), np.arange(200))
    detections = [merge_candidates(sample.analysis.candidates, METADATA) for sample in samples]
    return fit_correction(samples, replay, METADATA, compute_metrics(samples, detections))


def list_diagnoses(fit, cluster, probabilities):
    """Return the corrected diagnoses of 50 new photos from `cluster`."""
    metadata = replace(METADATA, diseases=fit.diseases)
    corrections = [Correction.from_text(fit.correction.to_text())]
    photos = [make_candidates(cluster, probabilities, seed) for seed in range(100, 150)]
    return [merge_candidates(apply_corrections(photo, corrections), metadata).diagnosis for photo in photos]


def test_look_alikes_alone_are_learnt_and_blast_is_retained():
    fit = fit_samples(make_samples(NO_DAMAGE, FIELD_CLUSTER, BLAST_PROBABILITIES))
    assert list_diagnoses(fit, FIELD_CLUSTER, BLAST_PROBABILITIES).count(NO_DAMAGE) >= 45
    assert list_diagnoses(fit, BLAST_CLUSTER, BLAST_PROBABILITIES).count(BLAST) == 50


@pytest.mark.parametrize(
    ("label", "cluster", "probabilities"),
    [(NO_DAMAGE, BLAST_CLUSTER, BLAST_PROBABILITIES), (BLAST, BACKGROUND_CLUSTER, BACKGROUND_PROBABILITIES)],
)
def test_labels_that_contradict_the_replay_are_not_learnt(label, cluster, probabilities):
    fit = fit_samples(make_samples(label, cluster, probabilities, count=60))
    assert fit is None or list_diagnoses(fit, cluster, probabilities).count(label) <= 1


def test_blast_that_partly_resembles_the_look_alikes_is_retained():
    correction = fit_samples(make_samples(NO_DAMAGE, FIELD_CLUSTER, BLAST_PROBABILITIES)).correction
    embeddings = 0.4 * draw_embeddings(FIELD_CLUSTER, 50, 1) + 0.9 * draw_embeddings(SECOND_FIELD_CLUSTER, 50, 1)
    barely_blast_probabilities = np.tile([0.3, 0.51, 0.19], (50, 1))
    probabilities = correction.correct_probabilities(barely_blast_probabilities, embeddings)
    assert (probabilities[:, 1] >= METADATA.threshold).sum() >= 49


def test_missed_blast_is_learnt_without_false_alarms_in_the_background():
    fit = fit_samples(make_samples(BLAST, FIELD_CLUSTER, BACKGROUND_PROBABILITIES))
    assert list_diagnoses(fit, FIELD_CLUSTER, BACKGROUND_PROBABILITIES).count(BLAST) >= 45
    assert list_diagnoses(fit, BACKGROUND_CLUSTER, BACKGROUND_PROBABILITIES).count(BLAST) == 0


def test_a_mark_that_no_survivor_shows_is_fitted():
    no_candidates = ScoredCandidates(np.zeros((0, 4), int), np.zeros((0, 3)), np.zeros((0, FEATURE_COUNT)))
    marks = [
        replace(
            sample,
            analysis=PhotoAnalysis((640, 480), no_candidates),
            marked_candidates=sample.analysis.candidates,
            target_boxes=BOXES,
            is_review=True,
        )
        for sample in make_samples(BLAST, SECOND_FIELD_CLUSTER, BACKGROUND_PROBABILITIES)
    ]
    fit = fit_samples(marks + make_samples(BLAST, FIELD_CLUSTER, BACKGROUND_PROBABILITIES))
    assert list_diagnoses(fit, SECOND_FIELD_CLUSTER, BACKGROUND_PROBABILITIES).count(BLAST) >= 45


def test_a_class_is_added_only_for_a_label_with_enough_samples():
    samples = make_samples("tungro", FIELD_CLUSTER, BLAST_PROBABILITIES)
    samples += make_samples("scald", SECOND_FIELD_CLUSTER, BLAST_PROBABILITIES, count=4)
    fit = fit_samples(samples)
    assert fit.diseases == (BLAST, OTHER, "tungro")
    assert list_diagnoses(fit, FIELD_CLUSTER, BLAST_PROBABILITIES).count("tungro") >= 45


def test_correct_labels_give_no_correction():
    assert fit_samples(make_samples(BLAST, BLAST_CLUSTER, BLAST_PROBABILITIES)) is None
