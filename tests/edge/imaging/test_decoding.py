import csv
import struct
import subprocess
import sys
import zlib
from io import BytesIO

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edge.demo.scenes import draw_scene
from edge.imaging import decoding
from edge.imaging.decoding import UnreadablePhotoError, compute_content_digest, decode_photo
from edge.inference.boxes import get_centers, stack_lesion_boxes
from tests.support.commands import scan_to_json
from tests.support.photos import SMALL_PHOTO_SIZE, encode_image

SCENE = draw_scene(3, 4, SMALL_PHOTO_SIZE)
JPEG = encode_image(SCENE)
JPEG_END_MARKER = b"\xff\xd9"

CHECK_PILLOW_SCRIPT = """
import pathlib, sys
from PIL import Image

pixel_limit = Image.MAX_IMAGE_PIXELS
from edge.imaging.decoding import read_header

assert read_header(pathlib.Path(sys.argv[1])).size
assert "HEIF" not in Image.OPEN
assert Image.MAX_IMAGE_PIXELS == pixel_limit
"""


def get_lesion_centers(scan):
    assert scan.status == "ok", scan.reason
    return get_centers(stack_lesion_boxes(scan.detection.lesions))


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(SCENE.transpose(Image.Transpose.ROTATE_90), exif=exif)


def encode_heic():
    buffer = BytesIO()
    pillow_heif.from_pillow(SCENE).save(buffer, quality=80)
    return buffer.getvalue()


def encode_16_bit_png():
    bgr_pixels = np.asarray(SCENE)[..., ::-1].astype(np.uint16) * 257
    _, content = cv2.imencode(".png", bgr_pixels)
    return content.tobytes()


ENCODERS = {
    "png": lambda: encode_image(SCENE, "PNG"),
    "alpha": lambda: encode_image(SCENE.convert("RGBA"), "PNG"),
    "16-bit": encode_16_bit_png,
    "tiff": lambda: encode_image(SCENE, "TIFF", quality=None),
    "webp": lambda: encode_image(SCENE, "WEBP"),
    "heic": encode_heic,
    "avif": lambda: encode_image(SCENE, "AVIF", speed=10),
    "cmyk": lambda: encode_image(SCENE.convert("CMYK")),
    "progressive": lambda: encode_image(SCENE, progressive=True),
    "mpo": lambda: encode_image(SCENE, "MPO", save_all=True, append_images=[draw_scene(9, 0, SMALL_PHOTO_SIZE)]),
    "rotated": encode_rotated_jpeg,
}


@pytest.mark.parametrize("variant", ENCODERS)
def test_every_format_gives_the_lesions_of_a_plain_jpeg(scanner, variant):
    expected_centers = get_lesion_centers(scanner.scan(JPEG))
    centers = get_lesion_centers(scanner.scan(ENCODERS[variant]()))
    assert len(expected_centers) == 4
    assert len(centers) == 4
    distances = np.linalg.norm(expected_centers[:, None] - centers, axis=2)
    assert distances.min(1).max() < 8


@pytest.mark.slow
def test_real_camera_files_have_the_expected_size_status_and_time(shared_data_directory):
    directory = shared_data_directory / "camera-files"
    with (directory / "expected.csv").open() as stream:
        expected_rows = list(csv.DictReader(stream))
    results = scan_to_json(*(directory / row["file"] for row in expected_rows))
    for row, result in zip(expected_rows, results, strict=True):
        assert result["width"] == int(row["width"]), row
        assert result["height"] == int(row["height"]), row
        assert result["status"] != "failed", row
        if "unusable" in row["note"]:
            assert result["status"] == "unusable", row
        assert result["taken_at"].startswith(row["exif_time"]), row
        assert result["time_source"] == ("exif" if row["exif_time"] else "file"), row


def test_reading_a_heic_does_not_reconfigure_pillow(shared_data_directory):
    path = shared_data_directory / "camera-files/IMG_2927.HEIC"
    subprocess.run([sys.executable, "-c", CHECK_PILLOW_SCRIPT, path], check=True)


@given(st.integers(0, len(JPEG) - 1))
def test_a_jpeg_truncated_at_any_length_is_unreadable(length):
    with pytest.raises(UnreadablePhotoError, match="cut off"):
        decode_photo(JPEG[:length])


@pytest.mark.parametrize("suffix", [bytes(len(JPEG) // 2), JPEG_END_MARKER], ids=["preallocated", "closed early"])
def test_a_jpeg_whose_missing_half_would_decode_as_gray_is_unreadable(suffix):
    with pytest.raises(UnreadablePhotoError, match="cut off"):
        decode_photo(JPEG[: len(JPEG) // 2] + suffix)


def test_the_end_marker_of_an_embedded_thumbnail_does_not_complete_a_photo():
    content = encode_image(SCENE, comment=encode_image(SCENE.resize((64, 48))))
    with pytest.raises(UnreadablePhotoError, match="cut off"):
        compute_content_digest(content[:-5000])


@given(st.lists(st.sampled_from([b"\xff", b"\xd9", b"x"]), max_size=20).map(b"".join), st.integers(0, 5))
def test_an_end_marker_is_found_across_search_block_boundaries(monkeypatch, content, start):
    monkeypatch.setattr(decoding, "_SEARCH_BLOCK_BYTES", 3)
    marker_offset = content.find(JPEG_END_MARKER, start)
    if marker_offset < 0:
        with pytest.raises(UnreadablePhotoError):
            decoding._find_marker_end(JPEG_END_MARKER, content, start)
    else:
        assert decoding._find_marker_end(JPEG_END_MARKER, content, start) == marker_offset + 2


def test_the_digest_depends_on_the_image_and_not_on_a_trailer():
    digest = compute_content_digest(JPEG)
    assert compute_content_digest(JPEG + b"a motion photo's video") == digest
    assert compute_content_digest(encode_image(draw_scene(4, 0, SMALL_PHOTO_SIZE))) != digest


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4),
)
def test_corrupt_bytes_give_a_photo_or_a_reason(image_format, changes):
    content = bytearray(encode_image(SCENE.resize((96, 96)), image_format))
    for offset, value in changes:
        content[offset] = value
    try:
        assert decode_photo(bytes(content), max_pixels=10**6).image.mode == "RGB"
    except UnreadablePhotoError as error:
        assert str(error)


def test_an_oversized_photo_is_rejected_by_its_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 12000, 10000, 8, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    with pytest.raises(UnreadablePhotoError, match=r"too large .*110 MP"):
        decode_photo(content)


def test_a_photo_of_the_minimum_size_is_scanned_and_a_smaller_one_is_rejected(scanner):
    assert scanner.scan(encode_image(SCENE.crop((0, 0, 64, 64)))).status == "ok"
    assert "too small" in scanner.scan(encode_image(SCENE.crop((0, 0, 63, 64)))).reason
