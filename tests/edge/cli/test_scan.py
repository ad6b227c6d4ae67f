import os
import pty
import subprocess

import numpy as np
from PIL import Image

from edge.imaging.rendering import BLAST_COLOR
from tests.support.commands import EDGE_COMMAND, run_edge, scan_to_json
from tests.support.photos import write_photo


def test_scan_reports_each_path_as_typed_and_fails_only_at_the_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photo(tmp_path / "a b.JPG", lesion_count=3)
    (tmp_path / "empty.jpg").touch()
    empty_result, missing_result, valid_result = scan_to_json("empty.jpg", "missing.jpg", "./a b.JPG", exit_code=1)
    assert empty_result["status"] == "failed"
    assert missing_result["reason"] == "No such file or directory"
    assert valid_result["path"] == "./a b.JPG"
    assert valid_result["status"] == "ok"
    assert valid_result["width"] == 800
    assert len(valid_result["lesions"]) == 3
    assert valid_result["score"] == max(lesion["score"] for lesion in valid_result["lesions"])
    assert not (tmp_path / "data").exists()


def test_photos_with_the_same_name_get_separate_overlays(tmp_path, watch_directory):
    for camera_name in ("east", "west"):
        write_photo(watch_directory / camera_name / "1.jpg", lesion_count=2)
    results = scan_to_json(watch_directory, "--overlay", tmp_path / "marked")
    assert len({result["overlay"] for result in results}) == 2
    pixels = np.asarray(Image.open(results[0]["overlay"])).astype(int)
    is_outline_pixel = np.abs(pixels - BLAST_COLOR).sum(axis=2) < 150
    assert is_outline_pixel.sum() > 100


def test_control_characters_in_a_file_name_are_escaped(watch_directory):
    write_photo(watch_directory / os.fsdecode(b"\x1b[2J\xff.jpg"))
    assert "\\x1b[2J\\xff.jpg: no lesions found" in run_edge("scan", watch_directory).stdout


def test_file_that_is_not_a_model_is_rejected(watch_directory):
    photo_path = write_photo(watch_directory / "a.jpg")
    result = run_edge("scan", photo_path, "--model", photo_path, exit_code=1)
    assert "is not a usable model" in result.stderr


def test_terminal_gets_a_progress_bar_and_a_pipe_gets_only_results(watch_directory):
    for seed in range(2):
        write_photo(watch_directory / f"{seed}.jpg", seed)
    controller_descriptor, terminal_descriptor = pty.openpty()
    try:
        process = subprocess.run(
            [*EDGE_COMMAND, "scan", watch_directory],
            stdout=subprocess.PIPE,
            stderr=terminal_descriptor,
            env=os.environ | {"TERM": "xterm"},
        )
        assert len(process.stdout.splitlines()) == 2
        assert b"Scanning" in os.read(controller_descriptor, 65536)
    finally:
        os.close(controller_descriptor)
        os.close(terminal_descriptor)
