from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from edge.demo.scenes import draw_scene_with_boxes
from edge.domain.detection import Detection, Lesion
from edge.imaging.pyramid import build_pyramid
from edge.imaging.rendering import render_detail
from edge.inference.segmentation.measurement import measure_damage, measure_severity
from tests.support.leaves import draw_close_up

FRACTIONS = st.floats(0, 1)


def measure_image(image, detection):
    return measure_damage(build_pyramid(image), detection)


@pytest.mark.parametrize("background", ["paper", "canopy"])
@pytest.mark.parametrize(
    ("degrees", "side", "brightness"), [(20, 640, 1), (115, 640, 0.6), (60, 256, 1), (0, 1500, 1.2)]
)
def test_a_close_up_is_measured_at_any_rotation_scale_and_brightness(background, degrees, side, brightness):
    image, expected_percent, detection = draw_close_up(background=background, degrees=degrees, side=side)
    severity = measure_image(ImageEnhance.Brightness(image).enhance(brightness), detection)
    assert severity.view == "leaf"
    assert severity.grade == 5
    assert severity.diseased_percent == pytest.approx(expected_percent, rel=0.15)
    assert [outline.length_pixels for outline in severity.outlines] == pytest.approx([0.16 * side] * 2, rel=0.12)


def test_merged_lesions_count_even_if_only_one_was_detected():
    image, expected_percent, detection = draw_close_up(np.linspace(-0.35, 0.35, 7), lesion_length=0.3)
    severity = measure_image(image, replace(detection, lesions=detection.lesions[3:4]))
    assert severity.diseased_percent == pytest.approx(expected_percent, rel=0.15)
    assert severity.grade == 8


def test_a_yellowed_leaf_is_not_dead_tissue():
    image, expected_percent, detection = draw_close_up(leaf_color=(190, 180, 45))
    assert measure_image(image, detection).diseased_percent == pytest.approx(expected_percent, rel=0.2)


def test_another_disease_counts_as_diseased_but_not_toward_the_grade():
    image, expected_percent, detection = draw_close_up()
    blast = detection.lesions[0]
    other = replace(detection.lesions[1], disease="brown_spot")
    severity = measure_image(image, Detection(1, (blast,), other_lesions=(other,)))
    assert severity.diseased_percent == pytest.approx(expected_percent, rel=0.15)
    assert severity.blast_percent == pytest.approx(expected_percent / 2, rel=0.15)
    assert measure_image(image, Detection(other_lesions=(other,))).grade is None


@pytest.mark.slow
def test_a_canopy_is_measured_against_all_plants_unless_it_is_crowded():
    image, boxes = draw_scene_with_boxes(1, 6, (2560, 1920))
    lesions = tuple(Lesion(x, y, right - x, bottom - y, 0.99) for x, y, right, bottom in boxes.astype(int).tolist())
    severity = measure_image(image, Detection(1, lesions))
    assert severity.view == "canopy"
    assert 0.7 < severity.leaf_area_pixels / (2560 * 1920) <= 1
    assert all(28 < outline.length_pixels < 62 for outline in severity.outlines)  # Drawn 34 to 46 long, plus tails.
    assert 0.02 < severity.diseased_percent < 0.08
    assert measure_image(image, Detection(1, lesions, is_crowded=True)).diseased_percent is None


def test_there_is_no_percentage_without_a_leaf_or_without_dead_tissue():
    detection = Detection(1, (Lesion(300, 300, 60, 40, 0.9),))
    bare_soil = Image.new("RGB", (640, 640), (120, 100, 80))
    healthy_leaf = draw_close_up(lesion_positions=()).image
    assert measure_image(bare_soil, detection).diseased_percent is None
    assert measure_image(healthy_leaf, detection).diseased_percent is None
    assert measure_severity([], Detection(plant_cover=0)).diseased_percent is None


def test_a_photo_without_damage_has_zero_percent_and_no_grade():
    severity = measure_severity([], Detection())
    assert severity.diseased_percent == 0
    assert severity.grade is None


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from([(64, 64), (64, 3000), (900, 70), (500, 400)]),
    st.lists(st.tuples(FRACTIONS, FRACTIONS, FRACTIONS, FRACTIONS), min_size=1, max_size=4),
)
def test_any_box_in_a_photo_of_any_shape_gives_consistent_measurements(size, relative_boxes):
    width, height = size
    lesions = []
    for x_fraction, y_fraction, width_fraction, height_fraction in relative_boxes:
        x = int(x_fraction * (width - 1))
        y = int(y_fraction * (height - 1))
        box_width = max(int(width_fraction * (width - x)), 1)
        box_height = max(int(height_fraction * (height - y)), 1)
        lesions.append(Lesion(x, y, box_width, box_height, 0.9))
    levels = build_pyramid(draw_close_up(side=200).image.resize(size))

    severity = measure_damage(levels, Detection(1, tuple(lesions)))

    assert len(severity.outlines) == len(lesions)
    assert render_detail(levels, lesions, 120, severity).size == (120, 120)
    outlined_area = sum(outline.area_pixels for outline in severity.outlines if outline)
    if severity.view == "canopy" and outlined_area:
        assert severity.diseased_percent == pytest.approx(min(100 * outlined_area / severity.leaf_area_pixels, 100))
    if severity.diseased_percent is not None:
        assert 0 < severity.diseased_percent <= 100
        assert severity.leaf_area_pixels <= width * height


@pytest.mark.parametrize("size", [(64, 64), (500, 400), (400, 500), (900, 450)])
def test_moderately_stretching_a_photo_does_not_change_its_diseased_percentage(size):
    image, expected_percent, detection = draw_close_up()
    x_scale = size[0] / image.width
    y_scale = size[1] / image.height
    lesions = []
    for lesion in detection.lesions:
        box = np.array([lesion.x * x_scale, lesion.y * y_scale, lesion.w * x_scale, lesion.h * y_scale])
        x, y, width, height = box.round().astype(int).tolist()
        lesions.append(Lesion(x, y, width, height, lesion.score))
    severity = measure_image(image.resize(size), Detection(1, tuple(lesions)))
    assert severity.diseased_percent == pytest.approx(expected_percent, rel=0.2)


def test_a_segmentation_error_is_logged_and_only_removes_the_measurements(caplog):
    empty_pyramid = []
    severity = measure_severity(empty_pyramid, draw_close_up().detection)
    assert severity.diseased_percent is None
    assert severity.outlines == (None, None)
    assert "could not be outlined" in caplog.text
