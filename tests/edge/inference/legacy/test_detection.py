from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge.domain.detection import DISEASES
from edge.inference.candidates import Candidates
from edge.inference.legacy.detection import _needs_disease_classifier, merge_candidates
from edge.inference.model_metadata import ModelMetadata
from edge.inference.postprocessing import MAX_SUBTHRESHOLD_LESION_COUNT

METADATA = ModelMetadata(
    "test", 0.8, 64, 8, diseases=DISEASES, blast_probability_threshold=0.6, damage_threshold=0.85, format_version=2
)
CLOSE_UP_SIZE = (640, 640)
FRAME_SIZE = (4608, 2592)


def make_probabilities(**probability_by_disease):
    """Return a row of probabilities in which the background has the remainder."""
    probabilities = [probability_by_disease.get(disease, 0) for disease in DISEASES]
    return [1 - sum(probabilities), *probabilities]


def make_candidate(x, y, side=30, **probability_by_disease):
    return [x, y, x + side, y + side], make_probabilities(**probability_by_disease)


def make_brown_spots(count):
    return [make_candidate(100 + 40 * index, 100, brown_spot=0.96, blast=0.03) for index in range(count)]


def make_evidence(**probability_by_disease):
    """Return the disease classifier's evidence, which sums to 0, for the given probabilities."""
    return np.array(make_probabilities(**probability_by_disease)) - 1 / (1 + len(DISEASES))


def run_merge(candidates, size=CLOSE_UP_SIZE, metadata=METADATA, evidence=None):
    """Merge (box, probabilities) pairs. As in the pipeline, `evidence` is used only where it is needed."""
    boxes = np.array([box for box, _ in candidates]).reshape(-1, 4)
    probabilities = np.array([row for _, row in candidates]).reshape(-1, 1 + len(metadata.diseases))
    scored_candidates = Candidates(boxes, probabilities, scores=np.zeros(len(boxes)), features=np.zeros(0))
    if not _needs_disease_classifier(scored_candidates, metadata, size):
        evidence = None
    return merge_candidates(scored_candidates, metadata, size, evidence)


def test_no_candidate_or_only_background_is_no_damage():
    assert run_merge([]).diagnosis == "none"
    assert run_merge([make_candidate(0, 0, blast=0.1, other=0.3)]).diagnosis == "none"


def test_damage_that_may_be_blast_is_labeled_unsure():
    detection = run_merge([make_candidate(50, 50, blast=0.45, brown_spot=0.5)])
    assert detection.diagnosis == "unsure"
    assert detection.lesions == ()
    assert [lesion.disease for lesion in detection.other_lesions] == ["unsure"]
    assert len(detection.subthreshold_lesions) == 1


def test_a_weak_blast_candidate_among_brown_spots_is_outvoted():
    weak_blast = make_candidate(200, 160, blast=0.7, brown_spot=0.29)
    assert run_merge([weak_blast]).diagnosis == "blast"
    detection = run_merge([weak_blast, *make_brown_spots(6)])
    assert detection.diagnosis == "brown_spot"
    assert detection.lesions == ()
    assert len(detection.other_lesions) == 7


def test_a_confident_blast_candidate_is_not_outvoted():
    detection = run_merge([make_candidate(200, 160, blast=0.98, brown_spot=0.01), *make_brown_spots(6)])
    assert detection.diagnosis == "blast"
    assert len(detection.lesions) == 1
    assert len(detection.other_lesions) == 6


def test_a_distant_disease_does_not_outvote_a_lesion():
    weak_blast = make_candidate(3000, 2000, blast=0.7, brown_spot=0.29)
    expected_lesions = run_merge([weak_blast], FRAME_SIZE).lesions
    assert len(expected_lesions) == 1
    assert run_merge([weak_blast, *make_brown_spots(20)], FRAME_SIZE).lesions == expected_lesions


def test_merged_damage_is_reported_as_one_box_together_with_the_blast_lesion_in_it():
    merged_damage = make_candidate(0, 0, 300, blast=0.3, other=0.68)
    detection = run_merge([make_candidate(100, 100, blast=0.99), merged_damage, make_candidate(200, 200, other=0.99)])
    assert [lesion.w for lesion in detection.lesions] == [30]
    assert [lesion.w for lesion in detection.other_lesions] == [300]


def test_damage_that_is_not_blast_and_has_no_probable_class_is_labeled_other():
    candidate = make_candidate(9, 9, brown_spot=0.35, bacterial_blight=0.33, sheath_blight=0.3)
    assert run_merge([candidate]).diagnosis == "other"


def test_small_damage_in_a_large_frame_needs_a_higher_score_unless_it_may_be_blast():
    other_damage = make_candidate(9, 9, other=0.93)
    possible_blast = make_candidate(9, 9, other=0.42, blast=0.43)
    assert run_merge([other_damage], CLOSE_UP_SIZE).diagnosis == "other"
    assert run_merge([other_damage], FRAME_SIZE).diagnosis == "none"
    assert run_merge([possible_blast], FRAME_SIZE).diagnosis == "unsure"


def test_evidence_changes_an_uncertain_label_but_not_a_confident_one():
    evidence = make_evidence(bacterial_blight=0.6, other=0.2, brown_spot=0.1, sheath_blight=0.1)
    uncertain = make_candidate(9, 9, other=0.6, bacterial_blight=0.38)
    confident = make_candidate(9, 9, brown_spot=0.99)
    assert run_merge([uncertain]).diagnosis == "other"
    assert run_merge([uncertain], evidence=evidence).diagnosis == "bacterial_blight"
    assert run_merge([confident], evidence=evidence).diagnosis == "brown_spot"
    assert run_merge([uncertain], FRAME_SIZE, evidence=evidence).diagnosis == "other"  # Its visibility is 0.


def test_evidence_decides_uncertain_blast_in_either_direction_but_never_gives_no_damage():
    below_threshold = make_candidate(9, 9, blast=0.45, brown_spot=0.5)
    above_threshold = make_candidate(9, 9, blast=0.7, brown_spot=0.25)
    assert run_merge([below_threshold]).diagnosis == "unsure"
    assert run_merge([below_threshold], evidence=make_evidence(blast=0.9)).diagnosis == "blast"
    assert run_merge([above_threshold]).diagnosis == "blast"
    assert run_merge([above_threshold], evidence=make_evidence(brown_spot=0.95)).diagnosis == "brown_spot"
    assert run_merge([above_threshold], evidence=make_evidence()).diagnosis != "none"


def test_the_blast_logit_bias_applies_only_to_a_close_up_with_evidence_of_disease():
    biased_metadata = replace(METADATA, blast_logit_bias=2)
    candidates = [make_candidate(9, 9, blast=0.3, brown_spot=0.68)]
    diseased_evidence = make_evidence(blast=0.45, brown_spot=0.5)
    healthy_evidence = make_evidence()
    assert run_merge(candidates, evidence=diseased_evidence).diagnosis == "brown_spot"
    assert run_merge(candidates, CLOSE_UP_SIZE, biased_metadata, diseased_evidence).diagnosis == "blast"
    assert run_merge(candidates, CLOSE_UP_SIZE, biased_metadata, healthy_evidence).diagnosis == "brown_spot"
    assert run_merge(candidates, FRAME_SIZE, biased_metadata, diseased_evidence).diagnosis != "blast"


def test_evidence_from_large_damage_does_not_affect_a_small_distant_lesion():
    weak_blast = make_candidate(4000, 2000, blast=0.7, brown_spot=0.29)
    large_damage = make_candidate(0, 0, 400, brown_spot=0.99)
    expected_lesions = run_merge([weak_blast], FRAME_SIZE).lesions
    assert len(expected_lesions) == 1
    detection = run_merge([weak_blast, large_damage], FRAME_SIZE, evidence=make_evidence(brown_spot=0.95))
    assert detection.lesions == expected_lesions


def test_weak_damage_needs_evidence_of_disease_and_confident_damage_does_not():
    weak = make_candidate(9, 9, 64, bacterial_blight=0.75)
    confident = make_candidate(9, 9, 64, bacterial_blight=0.95)
    assert run_merge([weak]).diagnosis == "none"
    assert run_merge([weak], evidence=make_evidence(bacterial_blight=0.95)).diagnosis == "bacterial_blight"
    assert run_merge([confident], evidence=make_evidence()).diagnosis == "bacterial_blight"


def test_a_custom_model_uses_its_own_class_labels():
    metadata = ModelMetadata("custom", 0.8, 64, 8, diseases=("blast", "tungro"), format_version=2)
    assert run_merge([([0, 0, 30, 30], [0.01, 0.01, 0.98])], metadata=metadata).diagnosis == "tungro"


@given(st.integers(0, 2**31), st.integers(1, 60))
def test_random_candidates_give_a_consistent_detection(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-40, 660, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 200, (count, 2))])
    candidates = list(zip(boxes, rng.dirichlet(np.full(6, 0.2), count)))
    detection = run_merge(candidates, evidence=rng.dirichlet(np.full(6, 0.5)) - 1 / 6)

    if run_merge(candidates).lesions:
        assert detection.diagnosis != "none"
    has_blast = bool(detection.lesions)
    has_damage = bool(detection.lesions or detection.other_lesions)
    assert (detection.diagnosis == "blast") == has_blast
    assert (detection.score >= METADATA.threshold) == has_blast
    assert (detection.diagnosis != "none") == has_damage
    assert len(detection.subthreshold_lesions) <= MAX_SUBTHRESHOLD_LESION_COUNT
    assert all(lesion.score < METADATA.threshold for lesion in detection.subthreshold_lesions)
    assert all(lesion.disease != "blast" for lesion in detection.other_lesions)
    for lesion in (*detection.lesions, *detection.subthreshold_lesions, *detection.other_lesions):
        assert min(lesion.x, lesion.y) >= 0
        assert max(lesion.box) <= 640
        assert min(lesion.w, lesion.h) > 0
