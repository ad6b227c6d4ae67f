from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from edge.alerting.intake import extract_lesions
from edge.demo.scenes import draw_scene, draw_scene_with_boxes
from edge.domain.detection import Detection, Lesion
from edge.imaging.decoding import decode_photo
from edge.imaging.fingerprints import compute_fingerprint
from edge.inference import candidates
from edge.inference.boxes import (
    compute_intersection_area,
    get_centers,
    get_sizes,
    is_center_in_zone,
    make_boxes,
    stack_lesion_boxes,
)
from edge.inference.scanner import Scanner
from edge.inference.tiling import split_into_tiles
from edge.system import clock
from tests.support.history import make_photo_record
from tests.support.photos import encode_image


def get_lesion_boxes(scan):
    return stack_lesion_boxes(scan.detection.lesions)


def assert_each_detected_once(scan, expected_boxes):
    """Assert that `scan` has exactly one well-fitting lesion for each of `expected_boxes`."""
    boxes = get_lesion_boxes(scan)
    assert is_center_in_zone(boxes, expected_boxes).sum(0).tolist() == [1] * len(expected_boxes)
    assert len(boxes) == len(expected_boxes)
    intersections = compute_intersection_area(boxes[:, None], expected_boxes)
    unions = get_sizes(boxes).prod(-1)[:, None] + get_sizes(expected_boxes).prod(-1) - intersections
    assert (intersections / unions).max(0).min() > 0.4


def make_square_around(box, side):
    return make_boxes(get_centers(box), np.full(2, float(side))).tolist()


@pytest.mark.parametrize("scale", [0.6, 1, 3])
def test_each_lesion_is_detected_once_with_a_matching_box(scanner, scale):
    image, expected_boxes = draw_scene_with_boxes(5, 12)
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    assert_each_detected_once(scanner.scan(encode_image(image)), expected_boxes * scale)


def test_a_lesion_that_fills_a_close_up_is_detected_once(scanner):
    image, (box,) = draw_scene_with_boxes(6, 1)
    left, top, right, bottom = make_square_around(box, 100)
    close_up = image.resize((1200, 1200), Image.Resampling.BICUBIC, (left, top, right, bottom))
    expected_box = (box - (left, top, left, top)) * 12
    assert_each_detected_once(scanner.scan(encode_image(close_up)), expected_box[None])


def test_lesions_on_a_tile_seam_and_in_the_corners_are_detected(scanner):
    image, (box,) = draw_scene_with_boxes(6, 1)
    lesion_image = image.crop(make_square_around(box, 64))
    frame = draw_scene(0, 0, (1923, 963))
    seam_x = 2 * split_into_tiles(968, 8)[0].valid_stop
    centers = np.array([(seam_x, 300), (1923 - 32, 963 - 32), (32, 32)])
    for x, y in centers:
        frame.paste(lesion_image, (x - 32, y - 32))
    assert_each_detected_once(scanner.scan(encode_image(frame)), make_boxes(centers, get_sizes(box)))


def test_an_ignore_zone_excludes_only_the_lesions_in_it(scanner):
    image, boxes = draw_scene_with_boxes(5, 12)
    scan = scanner.scan(encode_image(image), ignore_zones=[[0, 0, 0.5, 1]])
    assert_each_detected_once(scan, boxes[get_centers(boxes)[:, 0] > image.width / 2])


def test_a_frame_that_exceeds_the_candidate_limit_is_crowded(scanner, monkeypatch):
    content = encode_image(draw_scene(5, 40))
    assert not scanner.scan(content).detection.is_crowded
    monkeypatch.setattr(candidates, "_MAX_CANDIDATE_COUNT", 20)
    assert scanner.scan(content).detection.is_crowded


def test_the_thread_count_does_not_change_the_result(scanner):
    content = encode_image(draw_scene(5, 12))
    assert Scanner(scanner.model, thread_count=3).scan(content).detection == scanner.scan(content).detection


@pytest.fixture(scope="module")
def large_healthy_frame():
    return draw_scene(0, 0, (1000, 626)).resize((4000, 2504))


def test_a_large_healthy_jpeg_is_never_decoded_at_full_size(scanner, station, large_healthy_frame):
    scan = scanner.scan(encode_image(large_healthy_frame))
    compute_fingerprint(scan.levels, "")
    detection = Detection(subthreshold_lesions=(Lesion(900, 900, 20, 20, 0.8),))
    photo = make_photo_record(station, "east", clock.now())
    ((_, observation),) = extract_lesions(photo, replace(scan, detection=detection), 0.85)
    assert scan.status == "ok"
    assert scan.size == (4000, 2504)
    assert observation.crop.size == (64, 64)
    assert scan.levels[0].is_pending


@pytest.mark.parametrize(("orientation", "stored_degrees"), [(1, 0), (6, 90)])
def test_deferred_decoding_gives_the_same_lesions_and_pixels(scanner, large_healthy_frame, orientation, stored_degrees):
    image, (box,) = draw_scene_with_boxes(6, 1)
    frame = large_healthy_frame.copy()
    frame.paste(image.crop(make_square_around(box, 96)), (3000, 700))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_image(frame.rotate(stored_degrees, expand=True), exif=exif)

    deferred_scan = scanner.scan(content)
    full_size_image = decode_photo(content).image
    full_size_scan = scanner.analyze_photo(scanner.prepare_photo(full_size_image))

    assert len(deferred_scan.detection.lesions) == 1
    assert deferred_scan.levels[0].tobytes() == full_size_image.tobytes()
    assert_each_detected_once(deferred_scan, get_lesion_boxes(full_size_scan))
