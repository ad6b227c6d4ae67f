"""Converting a photo from the color space that its file declares to 8-bit sRGB, on which the model was trained."""

import functools
import struct
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

from edge.imaging.metadata import read_exif_tags

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

# The XYZ coordinates of pure red, green and blue under the D50 illuminant, as an ICC profile states them.
type Primaries = tuple[tuple[float, float, float], ...]
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
REC_2020 = ((0.6735, 0.2790, -0.0019), (0.1657, 0.6753, 0.0300), (0.1250, 0.0456, 0.7969))
ADOBE_RGB = ((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))

_D50_WHITE_POINT = (0.9642, 1.0, 0.8249)
_PRIMARIES_BY_H273_CODE = {9: REC_2020, 11: DISPLAY_P3, 12: DISPLAY_P3}  # Codes from ITU-T H.273.
_HEADER_SEARCH_BYTES = 8192
_EXIF_UNCALIBRATED_COLOR_SPACE = 0xFFFF
_EXIF_ADOBE_RGB_INTEROP_INDEX = "R03"
# Six RGB pixels. A profile counts as sRGB if it changes none of their values by more than the tolerance.
_PROBE_PIXELS = bytes([200, 40, 40, 60, 170, 50, 40, 60, 200, 128, 128, 128, 150, 100, 50, 40, 40, 40])
_PROBE_TOLERANCE = 2

_ICC_HEADER_BYTES = 128
_ICC_TAG_COUNT_BYTES = 4
_ICC_TAG_ENTRY_BYTES = 12
_ICC_MAJOR_VERSION = 4
_ICC_SRGB_CURVE_TYPE = 3
_SRGB_CURVE_PARAMETERS = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def convert_to_srgb(image: Image.Image, content: bytes = b"") -> Image.Image:
    """Return `image` as 8-bit sRGB. It may be modified in place.

    `content` is the image's file, which is searched for the color codes that Pillow does not expose.
    """
    profile = image.info.get("icc_profile") or _infer_profile(image, content)
    if image.mode.startswith("I"):  # 16-bit grayscale, which `convert` would clip to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    transform = _build_srgb_transform(profile, image.mode) if isinstance(profile, bytes) else None
    if transform:
        image = transform.apply_in_place(image) if image.mode == "RGB" else transform.apply(image)
    image.info.pop("icc_profile", None)
    return image if image.mode == "RGB" else image.convert("RGB")


@functools.cache
def build_icc_profile(primaries: Primaries) -> bytes:
    """Return a minimal ICC matrix profile that has `primaries` and the tone curve of sRGB."""
    red, green, blue = primaries
    tone_curve = b"para" + struct.pack(">4xH2x", _ICC_SRGB_CURVE_TYPE) + _pack_fixed_point(_SRGB_CURVE_PARAMETERS)
    tags = {
        b"wtpt": _pack_xyz(_D50_WHITE_POINT),
        b"rXYZ": _pack_xyz(red),
        b"gXYZ": _pack_xyz(green),
        b"bXYZ": _pack_xyz(blue),
        b"rTRC": tone_curve,
        b"gTRC": tone_curve,
        b"bTRC": tone_curve,
    }
    tag_table = struct.pack(">I", len(tags))
    offset = _ICC_HEADER_BYTES + _ICC_TAG_COUNT_BYTES + _ICC_TAG_ENTRY_BYTES * len(tags)
    for signature, data in tags.items():
        tag_table += signature + struct.pack(">II", offset, len(data))
        offset += len(data)
    profile_size = offset
    illuminant = _pack_fixed_point(_D50_WHITE_POINT)
    header = struct.pack(
        ">I4xB3x12s12x4s28x12s48x", profile_size, _ICC_MAJOR_VERSION, b"mntrRGB XYZ ", b"acsp", illuminant
    )
    return header + tag_table + b"".join(tags.values())


def _pack_xyz(coordinates: tuple[float, ...]) -> bytes:
    return b"XYZ \0\0\0\0" + _pack_fixed_point(coordinates)


def _pack_fixed_point(numbers: tuple[float, ...]) -> bytes:
    """Return `numbers` in ICC's s15Fixed16 format."""
    return struct.pack(f">{len(numbers)}i", *(round(number * 65536) for number in numbers))


def _infer_profile(image: Image.Image, content: bytes) -> bytes | None:
    """Return an ICC profile for an `image` that declares a wide color space without embedding one, or None.

    HEIC, AVIF and PNG files may give a code for their primaries, and cameras mark Adobe RGB in the EXIF data.
    """
    if image.format in ("PNG", "AVIF", "HEIF"):
        marker = b"cICP" if image.format == "PNG" else b"colrnclx\0"
        _, _, after_marker = content[:_HEADER_SEARCH_BYTES].partition(marker)
        if after_marker:
            primaries = _PRIMARIES_BY_H273_CODE.get(after_marker[0])
            return build_icc_profile(primaries) if primaries else None
    color_space = read_exif_tags(image, ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
    if color_space != _EXIF_UNCALIBRATED_COLOR_SPACE:
        return None
    interop_index = read_exif_tags(image, ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    return build_icc_profile(ADOBE_RGB) if interop_index == _EXIF_ADOBE_RGB_INTEROP_INDEX else None


@functools.lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB for an image of `mode`.

    Returns None if the profile is equivalent to sRGB, is corrupt, or does not apply to `mode`.
    """
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode != "RGB":
        return transform
    probe = Image.frombytes("RGB", (len(_PROBE_PIXELS) // 3, 1), _PROBE_PIXELS)
    transformed_pixels = transform.apply(probe).tobytes()
    max_change = max(abs(before - after) for before, after in zip(_PROBE_PIXELS, transformed_pixels))
    return transform if max_change > _PROBE_TOLERANCE else None
