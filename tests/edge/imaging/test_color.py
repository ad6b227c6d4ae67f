from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from edge.demo.scenes import draw_scene
from edge.imaging.color import DISPLAY_P3, build_icc_profile
from edge.imaging.decoding import decode_photo, load_photo
from tests.support.photos import encode_image

SCENE = draw_scene(3, 2, (320, 240))
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
P3_PROFILE = build_icc_profile(DISPLAY_P3)
LINEAR_SRGB_TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
LINEAR_SRGB_TO_ADOBE_RGB = [[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]]


def convert_scene(matrix=LINEAR_SRGB_TO_P3):
    """Return SCENE with `matrix` applied in linear light."""
    values = np.asarray(SCENE) / 255
    linear = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92) @ np.transpose(matrix)
    values = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, linear * 12.92)
    return Image.fromarray((values * 255).round().astype(np.uint8))


def measure_color_error(image):
    """Return the largest difference between a channel's mean in `image` and in SCENE."""
    return np.abs((np.asarray(image, float) - np.asarray(SCENE)).mean((0, 1))).max()


def encode_heic_with_color_code():
    buffer = BytesIO()
    options = {"quality": 90, "color_primaries": 12, "transfer_characteristics": 13, "save_nclx_profile": True}
    pillow_heif.from_pillow(convert_scene()).save(buffer, **options)
    return buffer.getvalue()


def encode_png_with_color_code():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    return encode_image(convert_scene(), "PNG", pnginfo=chunks)


def encode_jpeg_marked_as_adobe_rgb():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    return encode_image(convert_scene(LINEAR_SRGB_TO_ADOBE_RGB), exif=exif)


WIDE_GAMUT_ENCODERS = {
    "jpeg": lambda: encode_image(convert_scene(), icc_profile=P3_PROFILE),
    "png with alpha": lambda: encode_image(convert_scene().convert("RGBA"), "PNG", icc_profile=P3_PROFILE),
    "avif": lambda: encode_image(convert_scene(), "AVIF", icc_profile=P3_PROFILE, speed=10),
    "heic with color code": encode_heic_with_color_code,
    "png with color code": encode_png_with_color_code,
    "adobe rgb in exif": encode_jpeg_marked_as_adobe_rgb,
}


@pytest.mark.parametrize("variant", WIDE_GAMUT_ENCODERS)
def test_a_wide_gamut_file_is_converted_to_srgb(variant):
    assert measure_color_error(convert_scene()) > 6
    assert measure_color_error(decode_photo(WIDE_GAMUT_ENCODERS[variant]()).image) < 1.5


def test_an_image_with_a_profile_is_converted_without_being_modified():
    image = convert_scene()
    image.info["icc_profile"] = P3_PROFILE
    assert measure_color_error(load_photo(image).image) < 1.5
    assert image.tobytes() == convert_scene().tobytes()
    assert image.info["icc_profile"] == P3_PROFILE


@pytest.mark.parametrize("profile", [SRGB_PROFILE, P3_PROFILE[:150], b"nonsense"], ids=["srgb", "truncated", "invalid"])
def test_an_srgb_or_corrupt_profile_changes_no_pixel(profile):
    assert decode_photo(encode_image(SCENE, "PNG", icc_profile=profile)).image.tobytes() == SCENE.tobytes()


def test_the_display_p3_profile_of_an_iphone_restores_the_colors(shared_data_directory):
    iphone_profile = pillow_heif.open_heif(shared_data_directory / "camera-files/IMG_2927.HEIC").info["icc_profile"]
    content = encode_image(convert_scene(), "PNG", icc_profile=iphone_profile)
    assert measure_color_error(decode_photo(content).image) < 1
