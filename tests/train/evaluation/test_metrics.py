import numpy as np
import pytest

from edge.domain.detection import Detection, Lesion
from train.evaluation.metrics import FRAME_PIXEL_COUNT, PhotoOutcome, compute_metrics_by_set, format_confusion_matrix


def build_outcome(set_name, disease, detection, boxes=(), pixel_count=FRAME_PIXEL_COUNT):
    return PhotoOutcome(set_name, disease, np.reshape(boxes, (-1, 4)), pixel_count, detection)


def compute_json_rows(*outcomes):
    return {name: metrics.to_dict() for name, metrics in compute_metrics_by_set(outcomes, threshold=0.5).items()}


def test_photos_are_ranked_against_those_without_blast_from_their_own_source():
    rows = compute_json_rows(
        build_outcome("site/blast", "blast", Detection(0.9)),
        build_outcome("site/blast", "blast", Detection(0.3)),
        build_outcome("site/other", "brown_spot", Detection(0.6)),
        build_outcome("elsewhere/healthy", "", Detection(1.0)),
        build_outcome("alone/blast", "blast", Detection(0.9)),
    )

    assert rows["site/blast"]["photo_ap"] == pytest.approx((1 + 2 / 3) / 2, abs=0.001)
    assert "box_ap" not in rows["site/blast"]
    assert "photo_ap" not in rows["site/other"]
    assert "photo_ap" not in rows["alone/blast"]


def test_box_average_precision_counts_duplicates_false_lesions_and_missed_boxes():
    boxes = [(0, 0, 40, 40), (100, 0, 140, 40), (200, 0, 240, 40)]
    exact_lesion = Lesion(0, 0, 40, 40, 0.9)
    duplicate_lesion = Lesion(2, 2, 40, 40, 0.8)
    undersized_lesion = Lesion(115, 15, 10, 10, 0.4)
    detection = Detection(0.9, (exact_lesion, duplicate_lesion), subthreshold_lesions=(undersized_lesion,))

    rows = compute_json_rows(
        build_outcome("site/blast", "blast", detection, boxes),
        build_outcome("site/blast", "blast", detection),  # Its lesions do not count, since it has no boxes.
        build_outcome("site/healthy", "", Detection(0.7, (Lesion(0, 0, 40, 40, 0.7),))),
    )

    assert rows["site/blast"]["box_ap"] == pytest.approx((1 + 2 / 4) / 3, abs=0.001)
    assert rows["site/blast"]["box_ap50"] == pytest.approx(1 / 3, abs=0.001)


def test_box_average_precision_is_zero_without_lesions():
    rows = compute_json_rows(build_outcome("site/blast", "blast", Detection(), [(0, 0, 40, 40)]))
    assert rows["site/blast"]["box_ap"] == 0


def test_the_confusion_matrix_separates_unsure_and_unscanned_photos_from_clean_ones():
    outcomes = [
        build_outcome("site/other", "brown_spot", Detection(diagnosis="unsure")),
        build_outcome("site/other", "brown_spot", Detection(diagnosis="brown_spot")),
        build_outcome("site/healthy", "", Detection()),
        build_outcome("site/healthy", "", Detection(), pixel_count=0),
    ]

    rows = compute_json_rows(*outcomes)

    assert rows["site/other"]["unsure"] == 1
    assert rows["site/healthy"]["confusion"] == {"healthy": {"none": 1, "not_scanned": 1}}
    assert format_confusion_matrix(outcomes).splitlines() == [
        "label \\ diagnosis  brown_spot  unsure  none  not_scanned",
        "brown_spot                  1       1     0            0",
        "healthy                     0       0     1            1",
    ]


def test_any_damage_but_blast_is_correct_in_a_not_blast_photo():
    rows = compute_json_rows(
        build_outcome("site/not_blast", "not_blast", Detection(diagnosis="brown_spot")),
        build_outcome("site/not_blast", "not_blast", Detection(0.9, (Lesion(0, 0, 9, 9, 0.9),), diagnosis="blast")),
        build_outcome("office/no_rice", "no_rice", Detection()),
    )

    assert rows["site/not_blast"]["false_per_12mp"] == 0.5
    assert rows["site/not_blast"].keys().isdisjoint({"nameable", "named", "misnamed"})
    assert rows["office/no_rice"].keys().isdisjoint({"nameable", "misnamed", "false_per_12mp"})
