"""The shipped model must stay as accurate on the reference photos as its model card says.

Each bound is the measured figure with one photo or lesion of slack, because processors differ in the last digits of the
networks' outputs.
"""

import json
import operator

import cv2
import numpy as np
import pytest

from edge.demo.scenes import draw_scene
from edge.inference.boxes import get_sizes
from edge.inference.registry import SHIPPED_MODEL_PATH
from tests.support.commands import invoke_command
from tests.support.photos import encode_image
from train.cli import main
from train.data.dataset import read_examples
from train.evaluation import trials
from train.evaluation.metrics import matches_any_box

DATASET_NAMES = ("leaf-crops", "field-frames", "fixed-camera", "young-paddy", "no-rice")
LABEL_OPTIONS = ("--label", "no_blast=not_blast", "--label", "no_rice=no_rice")
# By set and metric, as `train evaluate --json` names them.
LOWER_BOUNDS = {
    ("leaf-crops/blast", "flagged"): 80,
    ("leaf-crops/blast", "noticed"): 85,
    ("leaf-crops/other", "named"): 103,
    ("field-frames/blast", "flagged"): 3,
}
UPPER_BOUNDS = {
    ("young-paddy/healthy", "noticed"): 1,
    ("fixed-camera/healthy", "noticed"): 1,
    ("leaf-crops/healthy", "noticed"): 3,
    ("leaf-crops/other", "flagged"): 9,
    ("field-frames/not_blast", "false_per_12mp"): 0.8,
    ("no-rice/no_rice", "scanned"): 1,
}
MIN_SCANNED_FRACTION = 0.97
STRESS_LOWER_BOUNDS = {
    ("lesions/blast", "located"): 30,
    ("lesions/other", "named"): 88,
    ("pasted/canopy", "located"): 51,
    ("pasted 5/canopy", "located"): 86,
    ("small 12/lesions", "located"): 3,
    ("small 16/lesions", "located"): 7,
    ("small 24/lesions", "located"): 20,
    ("small 32/lesions", "located"): 24,
}
STRESS_UPPER_BOUNDS = {
    ("lesions/other", "flagged"): 2,
    ("canopy/healthy", "noticed"): 3,
}
MIN_LOCATED_IN_FULL_FRAME_COUNT = 27
MAX_HEALTHY_FULL_FRAME_LESION_COUNT = 1  # in four frames
MAX_MODEL_FILES_BYTES = 30_000_000

FRAME_WIDTH = 4608  # of the Pi Camera Module 3
FRAME_HEIGHT = 2592


def evaluate_shipped_model(*arguments):
    return json.loads(invoke_command(main, "evaluate", *arguments, "--json", "--model", SHIPPED_MODEL_PATH).stdout)


def find_violations(metrics, bounds, is_within_bound):
    """Return the values in `metrics` that break their entry in `bounds`, so that one failure lists them all."""
    values = {(set_name, metric): metrics[set_name][metric] for set_name, metric in bounds}
    return {key: value for key, value in values.items() if not is_within_bound(value, bounds[key])}


def build_healthy_frame(data_directory, seed):
    """Return a 12 MP frame, as BGR pixels, that is tiled from 50 test photos of healthy canopy."""
    paths = sorted((data_directory / "canopy/test/healthy").glob("*.jpg"))
    index_grid = np.random.default_rng(seed).choice(len(paths), (5, 10), replace=False)
    rows = [np.hstack([cv2.resize(cv2.imread(paths[index]), (480, 640)) for index in row]) for row in index_grid]
    return np.ascontiguousarray(np.vstack(rows)[:FRAME_HEIGHT, :FRAME_WIDTH])


def scan_frame(scanner, frame):
    """Return the blast lesions in the BGR pixels `frame`, after JPEG compression at rpicam-still's quality."""
    _, jpeg = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 93])
    scan = scanner.scan(jpeg.tobytes())
    assert scan.status == "ok"
    return scan.detection.lesions


def test_the_model_is_small_and_int8(scanner):
    assert sum(path.stat().st_size for path in SHIPPED_MODEL_PATH.parent.glob("*.onnx")) < MAX_MODEL_FILES_BYTES
    assert scanner.model.metadata.precision == "int8"


@pytest.mark.parametrize("seed", [0, 7, 100, 105])
def test_a_drawn_healthy_canopy_has_plant_cover_and_no_damage(scanner, seed):
    detection = scanner.scan(encode_image(draw_scene(seed, 0))).detection
    assert detection.diagnosis == "none"
    assert detection.plant_cover > 0.7


@pytest.mark.slow
def test_accuracy_on_the_test_splits(shared_data_directory):
    metrics = evaluate_shipped_model(*(shared_data_directory / name for name in DATASET_NAMES), *LABEL_OPTIONS)

    assert find_violations(metrics, LOWER_BOUNDS, operator.ge) == {}
    assert find_violations(metrics, UPPER_BOUNDS, operator.le) == {}
    rice_rows = [row for set_name, row in metrics.items() if not set_name.startswith("no-rice/")]
    assert min(row["scanned"] / row["photos"] for row in rice_rows) >= MIN_SCANNED_FRACTION


@pytest.mark.slow
def test_accuracy_on_boxed_small_and_pasted_lesions(shared_data_directory, monkeypatch):
    monkeypatch.setattr(trials, "generate_lighting_trials", lambda examples: ())  # they would double the time
    data_directories = [shared_data_directory / "lesions", shared_data_directory / "canopy/test/healthy"]
    metrics = evaluate_shipped_model(*data_directories, "--stress")
    assert find_violations(metrics, STRESS_LOWER_BOUNDS, operator.ge) == {}
    assert find_violations(metrics, STRESS_UPPER_BOUNDS, operator.le) == {}


# A 12 MP frame is classified at half size, which no reference photo is large enough to exercise.
@pytest.mark.slow
def test_healthy_full_size_frames_rarely_have_a_lesion(shared_data_directory, scanner):
    lesion_counts = [len(scan_frame(scanner, build_healthy_frame(shared_data_directory, seed))) for seed in range(4)]
    assert sum(lesion_counts) <= MAX_HEALTHY_FULL_FRAME_LESION_COUNT


@pytest.mark.slow
def test_recall_of_small_lesions_in_a_full_size_frame(shared_data_directory, scanner):
    examples = read_examples([shared_data_directory / "lesions"])
    blast_examples = [example for example in examples if example.split == "test" and example.kind == "blast"]
    blast_examples.sort(key=lambda example: example.path)
    frame = build_healthy_frame(shared_data_directory, seed=0)
    boxes_by_inset = []
    for index, example in enumerate(blast_examples):
        pixels = cv2.imread(example.path)
        boxes = example.get_boxes("blast", pixels.shape[1], pixels.shape[0])
        zoom = min(32 / get_sizes(boxes).max(), 500 / max(pixels.shape))  # the largest box becomes 32 px
        inset = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        row, column = divmod(index, 8)
        left = 20 + column * 571
        top = 20 + row * 647
        frame[top : top + inset.shape[0], left : left + inset.shape[1]] = inset
        boxes_by_inset.append(boxes * zoom + (left, top, left, top))

    lesions = scan_frame(scanner, frame)

    is_located = [any(matches_any_box(lesion, boxes) for lesion in lesions) for boxes in boxes_by_inset]
    assert is_located.count(True) >= MIN_LOCATED_IN_FULL_FRAME_COUNT
