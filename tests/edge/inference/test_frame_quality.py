from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from edge.demo.scenes import draw_scene
from edge.domain.detection import Detection, Lesion
from edge.imaging import reasons
from edge.imaging.decoding import decode_photo, read_photo
from edge.imaging.pyramid import build_pyramid
from edge.inference import scanner as scanner_module
from edge.inference.frame_quality import SHIPPED_NETWORK_PATH, FrameAssessment, load_shipped_network
from tests.support.frame_faults import shake_pixels
from tests.support.leaves import BLADE_HALF_WIDTH, PAPER_COLOR, draw_close_up
from tests.support.photos import encode_image

CANOPY = np.array(draw_scene(1, 0), np.float32)
CANOPY[:480, :480] = np.rot90(CANOPY[:480, :480]).copy()  # Real blades point in every direction.
ROWS, COLUMNS = np.indices(CANOPY.shape[:2])[..., None]
NOISE = np.random.default_rng(0).normal(0, 5, CANOPY.shape)
DEEP_BLUE = pytest.param((40, 80, 190), marks=pytest.mark.xfail(reason="A drawn stripe on blue resembles no rice."))
BLAST_DETECTION = Detection(0.9, (Lesion(50, 50, 40, 20, 0.9),), diagnosis="blast")


def to_jpeg_image(pixels):
    """Return `pixels` as an image that has been through JPEG compression."""
    return decode_photo(encode_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))).image


def assess_image(image):
    return load_shipped_network().assess_frame(build_pyramid(image))


def to_gray(pixels):
    return pixels.mean(2, keepdims=True)


# The transform that simulates each fault, and the expected reason.
FAULTS = {
    "overexposed": (lambda rgb: rgb * 2 + 60, reasons.NO_COLOR),
    "no infrared filter": (lambda rgb: rgb + rgb[..., 1:2] * (0.8, 0.1, 0.9), reasons.WRONG_COLORS),
    "purple night": (lambda rgb: to_gray(rgb) * (1.1, 0.8, 1.15), reasons.WRONG_COLORS),
    "green night": (lambda rgb: to_gray(rgb) * (0.7, 1.1, 0.7), reasons.WRONG_COLORS),
    "red and blue swapped": (lambda rgb: rgb[..., ::-1], reasons.WRONG_COLORS),
    "red and green swapped": (lambda rgb: rgb[..., [1, 0, 2]], reasons.WRONG_COLORS),
    "red lost": (lambda rgb: rgb * (0.4, 1.1, 0.5), reasons.WRONG_COLORS),
    "mostly magenta": (lambda rgb: rgb + (ROWS > 200) * (90, -60, 110), reasons.WRONG_COLORS),
    "last row repeated": (lambda rgb: rgb[np.minimum(ROWS[:, 0, 0], 600)], reasons.SMEARED),
    "last column repeated": (lambda rgb: rgb[:, np.minimum(COLUMNS[0, :, 0], 600)], reasons.SMEARED),
    "noisy stripes": (lambda rgb: rgb[np.minimum(ROWS[:, 0, 0], 300)] + NOISE / 2, reasons.SMEARED),
    "blocks repeated": (lambda rgb: rgb[np.minimum(ROWS, 320 + ROWS % 16)[:, 0, 0]], reasons.SMEARED),
    "green fill": (lambda rgb: np.where(ROWS > 400, (0, 135, 0), rgb), reasons.SMEARED),
    "brown mud": (lambda rgb: np.where(COLUMNS > 220, NOISE + np.array((95, 70, 45)), rgb), reasons.COVERED),
    "dried mud": (lambda rgb: np.where(COLUMNS > 300, NOISE + np.array((170, 168, 165)), rgb), reasons.COVERED),
    "sky": (lambda rgb: (120, 160, 220) + 40 * (ROWS // 100 % 2) * (COLUMNS // 90 % 2) + NOISE, reasons.NO_RICE),
    "pixelated": (lambda rgb: rgb[::12, ::12].repeat(12, 0).repeat(12, 1), reasons.BLURRED),
    "shaken": (lambda rgb: shake_pixels(rgb, 41, 30), reasons.BLURRED),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_frame_has_the_matching_reason(fault):
    apply_fault, expected_reason = FAULTS[fault]
    assert assess_image(to_jpeg_image(apply_fault(CANOPY))).reason == expected_reason


def test_a_lens_that_is_entirely_muddy_is_covered():
    assert assess_image(to_jpeg_image(NOISE + np.array((95, 70, 45)))).reason == reasons.COVERED


def test_a_frame_of_one_color_is_unusable():
    assert assess_image(Image.new("RGB", (1280, 960), (0, 128, 0))).reason is not None


@pytest.mark.parametrize(
    "apply_weather",
    [
        lambda rgb: rgb * 0.45 + 102,
        lambda rgb: rgb * 0.5,
        lambda rgb: rgb * (1.15, 1, 0.8),
        lambda rgb: np.where(COLUMNS < 300, NOISE + np.array((95, 70, 45)), rgb),
    ],
    ids=["fog", "dusk", "low sun", "mud splash"],
)
def test_a_frame_stays_usable_in_ordinary_weather(apply_weather):
    assert assess_image(to_jpeg_image(apply_weather(CANOPY))).reason is None


@pytest.mark.parametrize("size", [(64, 64), (160, 120), (800, 480), (1920, 1080), (4000, 3000)])
def test_a_canopy_is_usable_and_green_at_any_size(size):
    assessment = assess_image(draw_scene(1, 0).resize(size))
    assert assessment.reason is None
    assert assessment.plant_cover > 0.7


@pytest.mark.parametrize("size", [(64, 4000), (4000, 64)])
def test_a_narrow_strip_can_be_assessed(size):
    assert 0 <= assess_image(draw_scene(1, 0).resize(size)).plant_cover <= 1


def test_a_soft_close_up_is_usable():
    close_up = draw_scene(1, 0).crop((0, 0, 120, 90)).resize((2400, 1800), Image.Resampling.BICUBIC)
    assert assess_image(close_up).reason is None


def test_a_close_up_with_a_blurred_background_is_usable():
    assert assess_image(draw_close_up((), background="canopy").image).reason is None


@pytest.mark.parametrize(
    "color", [PAPER_COLOR, DEEP_BLUE, (120, 160, 220), (190, 40, 50), (230, 120, 190), (20, 20, 20)]
)
def test_a_backdrop_is_neither_a_fault_nor_a_plant(color):
    pixels = np.array(draw_close_up((), degrees=10).image)
    pixels[pixels[..., 2] > 140] = color
    assessment = assess_image(to_jpeg_image(pixels))
    assert assessment.reason is None
    assert assessment.plant_cover == pytest.approx(2 * BLADE_HALF_WIDTH, abs=0.05)


@pytest.mark.parametrize(
    ("fault", "expected_reason"), [("brown mud", None), ("no infrared filter", reasons.WRONG_COLORS)]
)
def test_a_lesion_counts_despite_a_fault_unless_the_frame_is_infrared(fault, expected_reason):
    apply_fault, _ = FAULTS[fault]
    assert assess_image(to_jpeg_image(apply_fault(CANOPY))).get_unusable_reason(BLAST_DETECTION) == expected_reason


@pytest.mark.parametrize(("is_decisive", "expected_reason"), [(True, reasons.NO_RICE), (False, None)])
def test_no_rice_overrides_a_lesion_only_if_it_is_confident(is_decisive, expected_reason):
    assessment = FrameAssessment(reasons.NO_RICE, is_decisive, plant_cover=0)
    assert assessment.get_unusable_reason(BLAST_DETECTION) == expected_reason


def test_the_scanner_refuses_a_blurred_frame(scanner):
    scan = scanner.scan(encode_image(draw_scene(1, 0).filter(ImageFilter.GaussianBlur(10))))
    assert scan.status == "unusable"
    assert scan.reason == reasons.BLURRED


def test_the_scanner_refuses_a_frame_in_which_the_detector_sees_no_rice(scanner, monkeypatch):
    monkeypatch.setattr(scanner_module, "detect_lesions", lambda *_: replace(BLAST_DETECTION, has_rice=False))
    scan = scanner.scan(encode_image(draw_scene(1, 0)))
    assert scan.status == "unusable"
    assert scan.reason == reasons.NO_RICE
    assert scan.detection.lesions == ()


def test_the_scanner_replaces_the_detectors_plant_cover(scanner, monkeypatch):
    monkeypatch.setattr(scanner_module, "detect_lesions", lambda *_: Detection(plant_cover=0.0))
    assert scanner.scan(encode_image(draw_scene(1, 0))).detection.plant_cover > 0.7


def test_the_scanner_gives_no_plant_cover_if_the_detector_gives_none(scanner, monkeypatch):
    monkeypatch.setattr(scanner_module, "detect_lesions", lambda *_: Detection())
    assert scanner.scan(encode_image(draw_scene(1, 0))).detection.plant_cover is None


def test_the_network_is_under_three_megabytes():
    assert SHIPPED_NETWORK_PATH.stat().st_size < 3_000_000


@pytest.mark.parametrize("name", ["Landscape_1.jpg", "Sanyo S1.JPG", "african_elephants_cmyk.jpg", "photo_1742.jpg"])
def test_a_real_photo_without_rice_is_unusable(shared_data_directory, name):
    assert assess_image(read_photo(shared_data_directory / "camera-files" / name).image).reason == reasons.NO_RICE


def test_nearly_all_real_close_ups_in_tinted_grayscale_are_unusable(shared_data_directory):
    paths = sorted((shared_data_directory / "lesions/images/train").glob("blast*"))[:20]
    assert len(paths) == 20
    tinted_photos = [to_gray(np.asarray(read_photo(path).image)) * (0.7, 1.1, 0.7) for path in paths]
    results = [assess_image(to_jpeg_image(pixels)).reason for pixels in tinted_photos]
    assert results.count(reasons.WRONG_COLORS) >= 19


@pytest.mark.parametrize("degrees", [0, 35, 90, 120])
def test_a_real_canopy_that_is_shaken_at_any_angle_is_blurred(shared_data_directory, degrees):
    for path in sorted((shared_data_directory / "canopy/train/blast").glob("*.jpg"))[::50]:
        pixels = shake_pixels(np.asarray(read_photo(path).image), 31, degrees)
        assert assess_image(to_jpeg_image(pixels)).reason == reasons.BLURRED, path


@pytest.mark.parametrize("dataset", ["canopy/train", "young-paddy/train", "on-paper/train", "other-site/train"])
def test_real_photos_of_rice_are_usable(shared_data_directory, dataset):
    paths = sorted((shared_data_directory / dataset).rglob("*.jpg"))
    for path in paths[:: len(paths) // 30]:
        assert assess_image(read_photo(path).image).reason is None, path
