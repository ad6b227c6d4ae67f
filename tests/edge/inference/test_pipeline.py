"""Detection with the shipped model, from a pyramid to a `Detection`."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge.demo.scenes import draw_scene, draw_scene_with_boxes
from edge.imaging.pyramid import build_pyramid
from edge.inference import context, pipeline, runtime
from edge.inference.boxes import is_center_in_any_zone, stack_lesion_boxes
from edge.inference.pipeline import detect_lesions
from edge.system.errors import UserError

SIZE = (800, 480)
LESION_COUNT = 6


@pytest.fixture(scope="module")
def diseased_levels():
    return build_pyramid(draw_scene(1, LESION_COUNT, SIZE))


@pytest.fixture
def backbone_directory(tmp_path, monkeypatch):
    """An empty directory from which the backbone is loaded, with an empty cache of sessions."""
    monkeypatch.setattr(runtime, "_BACKBONE_DIRECTORY", tmp_path)
    monkeypatch.setattr(runtime, "_load_backbone", functools.cache(runtime._load_backbone.__wrapped__))
    return tmp_path


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_frame_does_not_load_the_backbone(scanner, backbone_directory, seed):
    assert detect_lesions(build_pyramid(draw_scene(seed, 0, SIZE)), scanner.model).diagnosis == "none"


def test_a_frame_without_candidates_has_no_damage(scanner, diseased_levels, backbone_directory):
    detection = detect_lesions(diseased_levels, scanner.model, ignore_zones=np.array([[-1, -1, 2, 2]]))
    assert detection.diagnosis == "none"
    assert detection.score == 0


@pytest.mark.parametrize("content", [None, b"truncated"])
def test_a_missing_or_damaged_backbone_is_reported_by_name(scanner, diseased_levels, backbone_directory, content):
    if content:
        (backbone_directory / "dinov2-small-early.onnx").write_bytes(content)
    with pytest.raises(UserError, match=r"dinov2-small-early\.onnx is missing or damaged\. Install Blastwatch again"):
        detect_lesions(diseased_levels, scanner.model)


def test_survivors_beyond_the_crop_limit_are_still_reported(scanner, monkeypatch):
    crops = []

    def run_early_backbone(pixels):
        if pixels.shape[1] == context.CROP_SIDE_PIXELS:
            crops.extend(pixels)
        return runtime.run_early_backbone(pixels)

    monkeypatch.setattr(context, "get_max_crop_count", lambda size: 2)
    monkeypatch.setattr(pipeline, "run_early_backbone", run_early_backbone)
    image, expected_boxes = draw_scene_with_boxes(1, LESION_COUNT, SIZE)
    detection = detect_lesions(build_pyramid(image), scanner.model)
    assert len(crops) == 2
    assert is_center_in_any_zone(expected_boxes, stack_lesion_boxes(detection.lesions)).all()


def test_several_threads_give_the_same_result_as_one(scanner, diseased_levels):
    expected_detection = detect_lesions(diseased_levels, scanner.model)
    assert expected_detection.diagnosis == "blast"
    with ThreadPoolExecutor(3) as pool:
        assert detect_lesions(diseased_levels, scanner.model, map_function=pool.map) == expected_detection
