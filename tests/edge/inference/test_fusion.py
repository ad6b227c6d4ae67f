"""The fusion's features, and the decisions that follow from the shipped weights."""

from math import log

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.inference.fusion import Fusion, Predictions, compute_fusion_features
from edge.inference.postprocessing import ScoredCandidates, merge_candidates

CLOSE_UP_SIZE = (640, 640)
FRAME_SIZE = (4608, 2592)
BROWN_SPOT = [0.01, 0.02, 0.94, 0.01, 0.01, 0.01]
DOUBTFUL_BLAST = [0.01, 0.7, 0.26, 0.01, 0.01, 0.01]
CONFIDENT_BLAST = [0.002, 0.99, 0.002, 0.002, 0.002, 0.002]


def compute_example_features(length, photo_probabilities=(0.19, 0.48, 0.33)):
    """Return the features of one candidate of `length` pixels, in a photo of 1000, for a model with two diseases."""
    predictions = Predictions(
        size=(1000, 500),
        boxes=np.array([[0, 0, length, 5]]),
        patch_probabilities=np.array([[0.1, 0.6, 0.3]]),
        crop_probabilities=np.array([[0.4, 0.15, 0.45]]),
        photo_probabilities=photo_probabilities and np.array(photo_probabilities),
    )
    return compute_fusion_features(predictions)


def make_spot_boxes(count):
    """Return the boxes of `count` spots, in rows of five."""
    corners = np.array([[100 + 50 * (index % 5), 100 + 50 * (index // 5)] for index in range(count)])
    return np.hstack([corners, corners + 30])


def detect_lesions(model, size, boxes, rows):
    """Return the detection of `model` if both classifiers predict `rows`, and the photo classifier their mean."""
    rows = np.array(rows)
    predictions = Predictions(size, boxes, rows, rows, rows.mean(0) if size == CLOSE_UP_SIZE else None)
    probabilities = model.fusion.compute_probabilities(compute_fusion_features(predictions))
    return merge_candidates(ScoredCandidates(boxes, probabilities, np.zeros((len(boxes), 0))), model.metadata)


@pytest.mark.parametrize(
    ("length", "visibility", "close_up_weight"), [(10, 0, 0), (22, 0.2, 0), (87, 1, 0.3), (200, 1, 1)]
)
def test_the_features_have_the_order_and_values_that_stored_weights_expect(length, visibility, close_up_weight):
    features = compute_example_features(length)

    photo_damage_logit = log(0.82 / 0.2)
    expected_damage_features = [
        log(0.91 / 0.11),
        log(0.61 / 0.41),
        visibility * photo_damage_logit,
        close_up_weight * photo_damage_logit,
        log(length / 1000),
        visibility,
        1,
    ]
    np.testing.assert_allclose(features.damage_features, [expected_damage_features])

    patch_logits = np.log([0.6 / 0.901 + 0.01, 0.3 / 0.901 + 0.01])
    crop_logits = np.log([0.15 / 0.601 + 0.01, 0.45 / 0.601 + 0.01])
    is_blast = np.array([1, 0])
    expected_disease_features = [
        (1 - visibility) * patch_logits,
        (1 - visibility) * crop_logits,
        (1 - visibility) * is_blast,
        visibility * patch_logits,
        visibility * crop_logits,
        visibility * np.log([0.5, 0.35]),
        visibility * is_blast,
        close_up_weight * is_blast,
    ]
    np.testing.assert_allclose(features.disease_features[0].T, expected_disease_features)


def test_neighbors_are_averaged_with_the_weights_that_stored_weights_expect():
    rows = np.array([[0, 1.0, 0], [0.5, 0, 0.5]])
    boxes = np.array([[0, 0, 16, 16], [327, 0, 363, 16]])  # The centers are 337 pixels apart.
    features = compute_fusion_features(Predictions(FRAME_SIZE, boxes, rows, rows, None))
    neighbor_weight = np.exp(-((337 / (300 + 16 + 36)) ** 2)) * 0.5 * 0.5 * 36**0.5
    neighbor_fraction = 0.75 * neighbor_weight / (neighbor_weight + 16**0.5)
    expected_logit = (1 - neighbor_fraction) * log(1 / 1.001 + 0.01) + neighbor_fraction * log(0.01)
    assert features.disease_features[0, 0, 0] == pytest.approx(expected_logit)


def test_the_photo_classifier_does_not_affect_a_candidate_that_the_thumbnail_does_not_show(scanner):
    fusion = scanner.model.fusion
    expected_probabilities = fusion.compute_probabilities(compute_example_features(10, None))
    np.testing.assert_array_equal(fusion.compute_probabilities(compute_example_features(10)), expected_probabilities)


@pytest.mark.parametrize(("length", "expected_odds"), [(40, 1), (200, np.e)])
def test_the_close_up_prior_changes_the_odds_of_blast_only_in_close_ups(length, expected_odds):
    fusion = Fusion(np.zeros(7), np.zeros(8)).shift_close_up_prior(1)
    _, blast, other = fusion.compute_probabilities(compute_example_features(length))[0]
    assert blast / other == pytest.approx(expected_odds)


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**31), is_one_hot=st.booleans(), has_photo=st.booleans())
def test_probabilities_are_valid_for_any_predictions(scanner, count, seed, is_one_hot, has_photo):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 2000, (count, 2))
    boxes = np.hstack([corners, corners + 2 ** rng.integers(0, 11, (count, 2))])
    row_count = 2 * count + 1
    rows = np.eye(6)[rng.integers(6, size=row_count)] if is_one_hot else rng.dirichlet(np.full(6, 0.2), row_count)
    rows = rows.astype(np.float32)
    predictions = Predictions(FRAME_SIZE, boxes, rows[:count], rows[count:-1], rows[-1] if has_photo else None)
    probabilities = scanner.model.fusion.compute_probabilities(compute_fusion_features(predictions))
    assert probabilities.shape == (count, 6)
    assert np.isfinite(probabilities).all()
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-6)


@pytest.mark.parametrize("size", [CLOSE_UP_SIZE, FRAME_SIZE])
def test_one_doubtful_box_among_twenty_brown_spots_is_not_blast(scanner, size):
    assert detect_lesions(scanner.model, size, make_spot_boxes(1), [DOUBTFUL_BLAST]).diagnosis == "blast"
    detection = detect_lesions(scanner.model, size, make_spot_boxes(21), [DOUBTFUL_BLAST] + 20 * [BROWN_SPOT])
    assert detection.diagnosis == "brown_spot"
    assert len(detection.other_lesions) == 21


def test_distant_brown_spots_do_not_hide_a_blast_lesion(scanner):
    boxes = np.vstack([[4000, 2000, 4030, 2030], make_spot_boxes(20)])
    detection = detect_lesions(scanner.model, FRAME_SIZE, boxes, [CONFIDENT_BLAST] + 20 * [BROWN_SPOT])
    assert [lesion.x for lesion in detection.lesions] == [4000]


@pytest.mark.parametrize("size", [CLOSE_UP_SIZE, FRAME_SIZE])
def test_damage_between_brown_spot_and_blast_is_unsure_and_never_clean(scanner, size):
    diagnoses = []
    for row in np.linspace(BROWN_SPOT, CONFIDENT_BLAST, 40):
        diagnoses.append(detect_lesions(scanner.model, size, make_spot_boxes(1), [row]).diagnosis)
    expected_order = ["brown_spot", "unsure", "blast"]
    assert set(diagnoses) == set(expected_order)
    assert diagnoses == sorted(diagnoses, key=expected_order.index)
