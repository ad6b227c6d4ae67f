"""The decision rule of model format 3."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.domain.detection import DISEASES, Detection
from edge.inference.model_metadata import ModelMetadata
from edge.inference.postprocessing import MAX_SUBTHRESHOLD_LESION_COUNT, ScoredCandidates, merge_candidates

METADATA = ModelMetadata("test", 0.6, 64, 8, diseases=DISEASES, damage_threshold=0.75, unsure_threshold=0.2)


def make_candidate(x, y, side=30, **probability_by_disease):
    """Return a box, and a row of probabilities in which the background has the remainder."""
    probabilities = [probability_by_disease.get(disease, 0) for disease in DISEASES]
    return [x, y, x + side, y + side], [1 - sum(probabilities), *probabilities]


def run_merge(candidates, metadata=METADATA, **attributes):
    """Merge (box, probabilities) pairs. `attributes` are for `ScoredCandidates`."""
    boxes = np.array([box for box, _ in candidates], int).reshape(-1, 4)
    probabilities = np.array([row for _, row in candidates]).reshape(-1, 1 + len(metadata.diseases))
    return merge_candidates(ScoredCandidates(boxes, probabilities, np.zeros((len(boxes), 0)), **attributes), metadata)


def test_no_candidate_gives_an_empty_detection():
    assert run_merge([]) == Detection()


def test_the_threshold_is_inclusive_and_a_score_just_below_it_is_a_subthreshold_lesion():
    detection = run_merge([make_candidate(0, 0, blast=0.59), make_candidate(100, 0, blast=0.6)])
    assert [lesion.x for lesion in detection.lesions] == [100]
    assert [lesion.x for lesion in detection.subthreshold_lesions] == [0]


@pytest.mark.parametrize(
    ("probability_by_disease", "expected_diagnosis"),
    [
        ({"blast": 0.1, "other": 0.6}, "none"),
        ({"blast": 0.15, "brown_spot": 0.8}, "brown_spot"),
        ({"blast": 0.25, "brown_spot": 0.7}, "unsure"),
        ({"blast": 0.55, "brown_spot": 0.25}, "unsure"),
        ({"blast": 0.65, "brown_spot": 0.3}, "blast"),
    ],
)
def test_the_thresholds_determine_the_diagnosis(probability_by_disease, expected_diagnosis):
    assert run_merge([make_candidate(9, 9, **probability_by_disease)]).diagnosis == expected_diagnosis


def test_damage_whose_most_probable_disease_is_blast_is_unsure_at_any_unsure_threshold():
    candidate = make_candidate(9, 9, blast=0.4, brown_spot=0.3, other=0.29)
    assert run_merge([candidate], replace(METADATA, unsure_threshold=0.9)).diagnosis == "unsure"


def test_larger_damage_determines_the_diagnosis():
    candidates = [make_candidate(0, 0, brown_spot=0.99), make_candidate(100, 0, 300, sheath_blight=0.9)]
    assert run_merge(candidates).diagnosis == "sheath_blight"


def test_nested_boxes_are_one_lesion():
    detection = run_merge([make_candidate(0, 0, 60, blast=0.7), make_candidate(10, 10, blast=0.9)])
    assert [lesion.w for lesion in detection.lesions] == [30]


def test_other_damage_on_a_blast_lesion_is_reported_only_if_it_is_much_larger():
    blast = make_candidate(100, 100, blast=0.99)
    assert run_merge([blast, make_candidate(100, 100, 40, other=0.99)]).other_lesions == ()
    assert len(run_merge([blast, make_candidate(0, 0, 300, other=0.99)]).other_lesions) == 1


@pytest.mark.parametrize(("rejected_score", "expected_score"), [(0.1, 0.1), (0.9, 0.3)])
def test_a_rejected_candidate_gives_a_score_of_at_most_half_the_threshold(rejected_score, expected_score):
    assert run_merge([], rejected_score=rejected_score).score == expected_score


def test_the_attributes_of_the_photo_are_retained():
    attributes = {"has_rice": False, "is_crowded": True, "plant_cover": 0.4}
    assert run_merge([], **attributes) == Detection(**attributes)


def test_a_custom_model_uses_its_own_class_labels():
    metadata = replace(METADATA, diseases=("blast", "tungro"))
    assert run_merge([([0, 0, 30, 30], [0.01, 0.01, 0.98])], metadata).diagnosis == "tungro"


@given(st.integers(0, 2**31), st.sampled_from([0, 1, 2, 5, 60, 1000]), st.sampled_from([0.4, 0.6, 0.98]))
def test_random_candidates_give_a_consistent_detection(seed, count, threshold):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 600, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 200, (count, 2))])
    probabilities = rng.dirichlet(np.full(6, 0.2), count)
    metadata = replace(METADATA, threshold=threshold)
    detection = run_merge(list(zip(boxes, probabilities)), metadata, rejected_score=rng.random())

    has_blast = bool((probabilities[:, 1] >= threshold).any())
    has_damage = has_blast or bool((probabilities[:, 1:].sum(1) >= metadata.damage_threshold).any())
    assert bool(detection.lesions) == has_blast
    assert (detection.diagnosis == "blast") == has_blast
    assert (detection.score >= threshold) == has_blast
    assert (detection.diagnosis != "none") == has_damage
    scores = [lesion.score for lesion in detection.lesions]
    assert scores == sorted(scores, reverse=True)
    assert len(detection.subthreshold_lesions) <= MAX_SUBTHRESHOLD_LESION_COUNT
    assert all(lesion.score < threshold for lesion in detection.subthreshold_lesions)
    assert all(lesion.disease != "blast" for lesion in detection.other_lesions)
