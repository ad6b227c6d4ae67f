import pytest
from PIL import ImageFilter

from edge.demo.scenes import draw_scene
from edge.imaging import reasons
from edge.imaging.pyramid import build_pyramid
from edge.imaging.quality import check_exposure_and_color, measure_sharpness


@pytest.fixture(scope="module")
def canopy():
    return draw_scene(1, 0, (640, 480))


def test_a_daylight_frame_passes(canopy):
    assert check_exposure_and_color(build_pyramid(canopy)) is None


def test_a_night_frame_is_too_dark(canopy):
    assert check_exposure_and_color(build_pyramid(canopy.point(lambda value: value // 10))) == reasons.TOO_DARK


def test_a_gray_frame_has_no_color(canopy):
    assert check_exposure_and_color(build_pyramid(canopy.convert("L").convert("RGB"))) == reasons.NO_COLOR


def test_sharpness_falls_as_defocus_grows(canopy):
    sharp, soft, blurred = (
        measure_sharpness(build_pyramid(canopy.filter(ImageFilter.GaussianBlur(sigma)))) for sigma in (0, 2, 6)
    )
    assert sharp > soft > blurred
