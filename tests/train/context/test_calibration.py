from dataclasses import replace

import numpy as np
import pytest
import torch

from edge.inference.fusion import Fusion, FusionFeatures, Predictions, compute_fusion_features
from edge.inference.model_metadata import ModelMetadata
from edge.inference.scores import to_logit
from edge.system.errors import UserError
from tests.support.frame_records import DISEASES, LABELS, make_record
from train.context.calibration import PredictedFrame, choose_operating_point, fit_fusion

METADATA = ModelMetadata("test", 0.5, 64, 8, diseases=DISEASES)
FRAME_SIZE = (4608, 2592)
# The first disease feature is the logit itself. The last is the prior for blast in close-ups.
IDENTITY_FUSION = Fusion(np.array([1.0]), np.array([1.0, 0.0]))


def make_frame(record, features):
    return PredictedFrame(record, 1.0, record.survivors.boxes, record.allowed_classes, np.zeros((1, 0)), features)


def make_scored_frames(disease, damage_scores, blast_fractions, size=(256, 256)):
    """Return a frame for each of the broadcast `damage_scores` and `blast_fractions` that IDENTITY_FUSION gives it."""
    frames = []
    for index, (damage_score, blast_fraction) in enumerate(np.broadcast(damage_scores, blast_fractions)):
        disease_features = np.array([[[to_logit(blast_fraction), size != FRAME_SIZE], [0, 0]]])
        features = FusionFeatures(np.array([[to_logit(damage_score)]]), disease_features)
        frames.append(make_frame(make_record(index, disease, size), features))
    return frames


def count_diagnoses(frames, fusion, metadata, diagnosis):
    return sum(frame.detect_lesions(fusion, metadata).diagnosis == diagnosis for frame in frames)


@pytest.mark.parametrize("informative_input", ["patch_probabilities", "crop_probabilities", "photo_probabilities"])
def test_the_fusion_recovers_the_one_informative_classifier(informative_input):
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    frames = []
    for index in range(180):
        record = make_record(index, LABELS[index % 3])
        noise = rng.dirichlet(np.ones(3), 3)
        predictions = Predictions(record.survivors.size, record.survivors.boxes, noise[:1], noise[1:2], noise[2])
        probabilities = 0.6 * np.eye(3)[index % 3] + 0.4 * getattr(predictions, informative_input)
        predictions = replace(predictions, **{informative_input: probabilities})
        frames.append(make_frame(record, compute_fusion_features(predictions)))
    fusion = fit_fusion(frames[:120])
    true_class_probabilities = [
        fusion.compute_probabilities(frame.features)[frame.allowed_classes] for frame in frames[120:]
    ]
    assert np.mean(true_class_probabilities) > 0.9


def test_frames_without_any_survivor_are_rejected():
    with pytest.raises(UserError, match="No candidate reaches the survivor threshold"):
        fit_fusion([make_frame(make_record(0, "blast"), None)])


@pytest.mark.parametrize("disease", ["", "not_blast"])
def test_the_threshold_is_the_lowest_that_meets_the_limit_on_false_lesions(disease):
    # Eleven frames may have 4.4 false lesions, so the fifth highest score, 0.71, must be below the threshold.
    views = make_scored_frames(disease, np.linspace(0.41, 0.91, 11), 1, FRAME_SIZE)
    _, metadata = choose_operating_point(views, IDENTITY_FUSION, METADATA)
    assert metadata.threshold == 0.72


def test_healthy_close_ups_set_the_threshold_if_there_is_no_view():
    close_ups = make_scored_frames("", [0.95, 0.81, *48 * [0.1]], 1)
    _, metadata = choose_operating_point(close_ups, IDENTITY_FUSION, METADATA)
    assert metadata.threshold == 0.82


def test_false_lesions_at_every_threshold_are_an_error():
    with pytest.raises(UserError, match="No threshold keeps the false lesions within their limit"):
        choose_operating_point(make_scored_frames("", [0.999], 1, FRAME_SIZE), IDENTITY_FUSION, METADATA)


def test_close_ups_meet_their_limits_at_the_most_sensitive_settings():
    views = make_scored_frames("not_blast", [0.69], 1, FRAME_SIZE)
    healthy_frames = make_scored_frames("", np.linspace(0.01, 0.8, 100), 0)
    other_frames = make_scored_frames("brown_spot", 0.999, [*np.linspace(0.01, 0.2, 90), *np.linspace(0.3, 0.9, 10)])
    fusion, metadata = choose_operating_point([*views, *healthy_frames, *other_frames], IDENTITY_FUSION, METADATA)

    assert count_diagnoses(other_frames, fusion, metadata, "blast") <= 5
    assert count_diagnoses(other_frames, fusion.shift_close_up_prior(0.25), metadata, "blast") > 5
    assert count_diagnoses(other_frames, fusion, metadata, "unsure") <= 7
    lower_unsure_metadata = replace(metadata, unsure_threshold=metadata.unsure_threshold - 0.02)
    assert count_diagnoses(other_frames, fusion, lower_unsure_metadata, "unsure") > 7
    assert count_diagnoses(healthy_frames, fusion, metadata, "none") >= 97.5
    lower_damage_metadata = replace(metadata, damage_threshold=metadata.damage_threshold - 0.05)
    assert count_diagnoses(healthy_frames, fusion, lower_damage_metadata, "none") < 97.5
