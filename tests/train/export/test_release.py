from dataclasses import replace

import pytest

from edge.domain.detection import Detection, Lesion
from edge.system.errors import UserError
from train.export.release import check_agreement

DETECTION = Detection(0.95, (Lesion(0, 0, 9, 9, 0.95),))


def test_identical_detections_agree():
    assert "0 of 20" in check_agreement([DETECTION] * 10, [DETECTION] * 10, threshold=0.7)


@pytest.mark.parametrize(
    "int8_detection",
    [replace(DETECTION, lesions=()), replace(DETECTION, score=0.8)],
    ids=["missing lesion", "different score"],
)
def test_an_int8_model_that_disagrees_with_float_is_rejected(int8_detection):
    with pytest.raises(UserError, match="disagrees"):
        check_agreement([DETECTION] * 10, [int8_detection] * 10, threshold=0.7)
