import numpy as np

from edge.imaging.plant_mask import HsvRange, compute_greenness, compute_lab_plant_mask, compute_plant_mask

# A green leaf, a yellowed leaf, mud and sky.
PIXELS = np.array([[(96, 150, 48), (190, 180, 45), (95, 70, 45), (120, 160, 220)]], np.uint8)


def test_the_default_mask_selects_green_and_yellowed_leaves():
    assert compute_plant_mask(PIXELS).tolist() == [[1, 1, 0, 0]]


def test_the_ranges_and_the_mask_value_are_configurable():
    blue_range = HsvRange((100, 0, 0), (130, 255, 255))
    assert compute_plant_mask(PIXELS, [blue_range], value=255).tolist() == [[0, 0, 0, 255]]


def test_the_lab_mask_selects_leaves():
    assert compute_lab_plant_mask(PIXELS).tolist() == [[1, 1, 0, 0]]


def test_greenness_is_positive_only_on_leaves():
    assert (compute_greenness(PIXELS) > 0).tolist() == [[True, True, False, False]]
