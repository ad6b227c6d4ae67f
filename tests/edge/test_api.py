import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from PIL import ExifTags, Image

import edge
from tests.support.commands import scan_to_json
from tests.support.photos import write_photo

EXIF_ROTATE_90_CLOCKWISE = 6

# Prints the process-wide settings before and after a scan, and exits with an error if malloc is reconfigured.
PROCESS_SETTINGS_SCRIPT = """
import ctypes, json, os, sys, threading, warnings
import cv2
from PIL import Image

def get_settings():
    return {
        "max_image_pixels": Image.MAX_IMAGE_PIXELS,
        "environment": dict(os.environ),
        "python_threads": threading.active_count(),
        "opencv_threads": cv2.getNumThreads(),
        "warning_filters": str(warnings.filters),
    }

settings_before = get_settings()
ctypes.CDLL.mallopt = lambda *_: sys.exit("mallopt")
import edge
assert edge.scan(sys.argv[1]).lesions
print(json.dumps([settings_before, get_settings()]))
"""

TELEMETRY_SCRIPT = """
import edge, os, sys
assert "onnxruntime" not in sys.modules
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""


@pytest.fixture
def photo_path(tmp_path):
    return write_photo(tmp_path / "leaf.jpg", lesion_count=3)


def test_every_source_type_gives_the_same_lesions_as_the_command(photo_path):
    (command_result,) = scan_to_json(photo_path)
    expected_corners = [(lesion["x"], lesion["y"]) for lesion in command_result["lesions"]]
    image = Image.open(photo_path)
    for source in (photo_path, str(photo_path), photo_path.read_bytes(), image, np.asarray(image)):
        result = edge.scan(source)
        assert [lesion.box[:2] for lesion in result.lesions] == expected_corners
        assert len(result.lesions) == 3
        assert result.diagnosis == "blast"
        assert result.status == "ok"
    assert {field.name for field in fields(result)} == {*command_result, "reason"}


def test_exif_orientation_is_applied_without_modifying_the_image(photo_path, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    rotated_path = tmp_path / "rotated.jpg"
    Image.open(photo_path).transpose(Image.Transpose.ROTATE_90).save(rotated_path, exif=exif, quality=93)
    image = Image.open(rotated_path)
    assert edge.scan(image).width == 800
    assert image.size == (480, 800)
    assert image.getexif()[ExifTags.Base.Orientation] == EXIF_ROTATE_90_CLOCKWISE


def test_unreadable_photo_gives_a_failed_result(tmp_path):
    for source in (tmp_path / "missing.jpg", b"no photo", np.zeros((8, 8, 3), np.uint8)):
        result = edge.scan(source)
        assert result.status == "failed"
        assert result.diagnosis is None


def test_invalid_argument_raises_an_error(tmp_path):
    with pytest.raises(ValueError, match="RGB uint8"):
        edge.scan(np.zeros((3, 480, 640), np.float32))
    with pytest.raises(TypeError, match="not list"):
        edge.scan([1])
    with pytest.raises(edge.UserError, match="Cannot read the model"):
        edge.Scanner(tmp_path / "missing.onnx")


def test_threads_can_share_a_scanner(photo_path):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(edge.Scanner().scan, [photo_path] * 8))
    assert {len(result.lesions) for result in results} == {3}


def test_importing_and_scanning_change_no_process_setting_except_telemetry(photo_path):
    command = [sys.executable, "-c", PROCESS_SETTINGS_SCRIPT, photo_path]
    output = subprocess.check_output(command, env={"PYTHONPATH": os.pathsep.join(sys.path)})
    settings_before, settings_after = json.loads(output)
    assert settings_after["environment"].pop("ORT_DISABLE_TELEMETRY") == "1"
    assert settings_after == settings_before


def test_telemetry_is_disabled_before_onnx_runtime_loads():
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", TELEMETRY_SCRIPT], env=environment) == b"1\n"
