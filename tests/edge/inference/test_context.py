import numpy as np
import pytest

from edge.inference import context

FRAME_SIZE = (4608, 2592)
SPOT_BOXES = np.array([[0, 0, 30, 30], [100, 0, 130, 30]])


def test_a_small_spot_in_a_large_frame_has_a_lower_survival_score_unless_it_is_blast():
    probabilities = np.array([[0.1, 0, 0.9], [0.1, 0.9, 0]])
    close_up_scores = context.compute_survival_scores(SPOT_BOXES, probabilities, (256, 256))
    other_score, blast_score = context.compute_survival_scores(SPOT_BOXES, probabilities, FRAME_SIZE)
    assert close_up_scores == pytest.approx([0.9, 0.9])
    assert other_score < 0.6
    assert blast_score == pytest.approx(0.9)


def test_survivors_are_eligible_and_distinct_with_possible_blast_first():
    boxes = np.vstack([SPOT_BOXES, SPOT_BOXES[1] + 2, SPOT_BOXES[1] + 200])
    probabilities = np.array([[0, 0, 1], [0.3, 0.7, 0], [0.4, 0.6, 0], [0, 1, 0]])
    is_eligible = np.array([True, True, True, False])
    assert context.select_survivors(boxes, probabilities, is_eligible).tolist() == [1, 0]


def test_a_survivor_without_a_crop_gets_the_most_similar_examined_one():
    probabilities = np.array([[0, 0.9, 0.1], [0, 0.1, 0.9], [0, 0.2, 0.8], [0, 0.7, 0.3]])
    assert context.match_examined_candidates(probabilities, 2).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(("size", "expected_count"), [((64, 64), 6), ((1000, 1000), 10), ((9000, 7000), 48)])
def test_the_crop_limit_grows_with_the_photo_up_to_a_maximum(size, expected_count):
    assert context.get_max_crop_count(size) == expected_count
