"""The labels that candidates get from a frame's boxes and its own label."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from edge.inference.candidates import Candidates
from edge.inference.pipeline import Survivors
from tests.support.frame_records import DISEASES, make_record
from train.context import records
from train.data.frames import Frame

SIDE_PIXELS = 400
CLASS_NAMES = np.array(["background", *DISEASES])
LESION_BOX = [100, 100, 140, 140]
DISTANT_BOX = [300, 300, 340, 340]


@pytest.fixture
def label_candidates(scanner, tmp_path, monkeypatch):
    """A function that writes and reads a record with the given candidates, and returns each one's allowed classes."""

    def examine_survivors(levels, model, boxes, probabilities):
        return Survivors((SIDE_PIXELS, SIDE_PIXELS), boxes, probabilities, np.zeros((len(boxes), 1)), np.ones((2, 2)))

    def get_labels(disease, boxes, lesion_class=None, damage_scores=None, is_fully_annotated=False):
        scores = np.array(damage_scores or [0.9] * len(boxes))
        probabilities = np.stack([1 - scores, scores / 2, scores / 2], 1)
        candidates = Candidates(np.reshape(boxes, (-1, 4)), probabilities, scores, np.zeros((len(boxes), 0)))
        monkeypatch.setattr(records, "find_candidates", lambda *arguments: candidates)
        monkeypatch.setattr(records, "examine_survivors", examine_survivors)
        buffer = BytesIO()
        Image.new("RGB", (SIDE_PIXELS, SIDE_PIXELS)).save(buffer, "JPEG")
        lesion_classes = np.array([] if lesion_class is None else [lesion_class], int)
        lesion_boxes = np.tile(LESION_BOX, (len(lesion_classes), 1)) / SIDE_PIXELS
        frame = Frame(buffer.getvalue(), disease, lesion_boxes, lesion_classes, is_fully_annotated)
        spec = make_record(0, "").spec
        path = tmp_path / "record.npz"
        records.write_record(path, frame, spec, scanner.model)
        return [set(CLASS_NAMES[row]) for row in records.read_record(path, spec, 0, DISEASES).allowed_classes]

    return get_labels


@pytest.mark.parametrize(
    ("box", "expected_classes"),
    [
        pytest.param(LESION_BOX, {"blast"}, id="on the box"),
        pytest.param([125, 100, 165, 140], {"background", "blast"}, id="near the box"),
        pytest.param([20, 20, 220, 220], {"background", "blast"}, id="much larger than the box"),
        pytest.param(DISTANT_BOX, {"background"}, id="far from the box"),
    ],
)
def test_candidates_in_a_fully_annotated_frame_follow_its_boxes(label_candidates, box, expected_classes):
    assert label_candidates("blast", [box], lesion_class=1, is_fully_annotated=True) == [expected_classes]


def test_a_candidate_outside_the_boxes_of_a_real_photo_may_show_its_disease(label_candidates):
    assert label_candidates("blast", [DISTANT_BOX], lesion_class=1) == [{"background", "blast"}]


def test_the_class_of_a_box_overrides_the_label_of_its_photo(label_candidates):
    assert label_candidates("blast", [LESION_BOX], lesion_class=2) == [{"brown_spot"}]


def test_a_candidate_on_an_ignored_box_may_be_any_class(label_candidates):
    assert label_candidates("blast", [LESION_BOX], lesion_class=-1) == [set(CLASS_NAMES)]


@pytest.mark.parametrize(
    ("disease", "expected_classes"),
    [
        ("", {"background"}),
        ("no_rice", {"background"}),
        ("not_blast", {"background", "brown_spot"}),
        ("brown_spot", {"brown_spot"}),
        ("unsure", {"blast", "brown_spot"}),
    ],
)
def test_a_confident_candidate_in_an_unboxed_photo_follows_its_label(label_candidates, disease, expected_classes):
    assert label_candidates(disease, [LESION_BOX]) == [expected_classes]


@pytest.mark.parametrize(("damage_scores", "lesion_count"), [([0.99, 0.98, 0.97, 0.96], 3), ([0.99, 0.8, 0.7, 0.6], 1)])
def test_at_most_three_confident_candidates_of_an_unboxed_photo_must_be_lesions(
    label_candidates, damage_scores, lesion_count
):
    boxes = [[left, 0, left + 40, 40] for left in (0, 100, 200, 300)]
    expected_labels = lesion_count * [{"blast"}] + (4 - lesion_count) * [{"background", "blast"}]
    assert label_candidates("blast", boxes, damage_scores=damage_scores) == expected_labels


@pytest.mark.parametrize("lesion_class", [None, 1])
def test_a_frame_may_have_no_survivor(label_candidates, lesion_class):
    assert label_candidates("blast", [LESION_BOX], lesion_class, damage_scores=[0.1]) == []


def test_a_rare_label_gets_a_higher_weight():
    weights = records.compute_frame_weights([make_record(0, "blast"), make_record(1, ""), make_record(2, "")])
    assert weights[0] > weights[1]
