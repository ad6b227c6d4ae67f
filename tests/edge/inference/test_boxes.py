import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge.inference.boxes import apply_non_max_suppression, compute_intersection_area, get_sizes

COORDINATES = st.integers(0, 60)
SIDES = st.integers(1, 40)


@given(st.lists(st.tuples(COORDINATES, COORDINATES, SIDES, SIDES), max_size=30))
def test_suppression_removes_exactly_the_duplicates_of_retained_boxes(monkeypatch, rectangles):
    monkeypatch.setattr("edge.inference.boxes._SUPPRESSION_BLOCK_SIZE", 7)
    boxes = np.array([(x, y, x + width, y + height) for x, y, width, height in rectangles]).reshape(-1, 4)
    retained = apply_non_max_suppression(boxes, 0.45, suppress_nested=True)
    areas = get_sizes(boxes).prod(-1)
    is_duplicate = compute_intersection_area(boxes[:, None], boxes) > 0.45 * np.minimum(areas[:, None], areas)
    expected = [index for index in range(len(boxes)) if not is_duplicate[index, retained[retained < index]].any()]
    assert retained.tolist() == expected
