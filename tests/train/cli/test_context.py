"""`train context`, end to end."""

import shutil

import numpy as np
import pytest

from edge.inference.correction import ADAPTATION_KEY, FINE_TUNING_KEY, Correction
from edge.inference.model_file import replace_properties
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.replay import REPLAY_KEY, Replay
from edge.inference.runtime import Model
from tests.support.commands import invoke_command, scan_to_json
from train.cli import main
from train.context import pipeline
from train.data import frames

pytestmark = pytest.mark.slow


def run_context(data_directory, directory, *options, base_path=SHIPPED_MODEL_PATH, exit_code=0):
    """Run `train context` with the run directory `directory`/run and the output `directory`/model.onnx."""
    paths = ("--base", base_path, "--run", directory / "run", "--out", directory / "model.onnx")
    return invoke_command(main, "context", data_directory, *paths, "--threads", 1, *options, exit_code=exit_code)


@pytest.fixture(scope="module", autouse=True)
def use_only_original_frames():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(frames, "_sample_specs", lambda kind, example, mean_count: [])
        yield


@pytest.fixture(scope="module")
def trained_directory(drawn_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("context")
    run_context(drawn_dataset, directory)
    return directory


def test_edge_scans_held_out_photos_with_the_new_model(drawn_dataset, trained_directory):
    paths = [drawn_dataset / f"images/test/{index}.jpg" for index in (24, 25)]
    results = scan_to_json("--model", trained_directory / "model.onnx", *paths)
    assert [result["diagnosis"] for result in results] == ["none", "blast"]


def test_the_new_model_has_its_own_heads_and_a_replay_that_matches_them(scanner, trained_directory):
    model = Model(trained_directory / "model.onnx")
    replay = Replay.from_text(model.properties[REPLAY_KEY])
    assert model.metadata.format_version == 3
    assert model.metadata.training["context_photos"] == {"drawn/blast": 16, "drawn/healthy": 8}
    assert not np.array_equal(model.context_classifier.crop_weights, scanner.model.context_classifier.crop_weights)
    assert replay.embeddings.shape == (len(replay.classes), model.context_classifier.embedding_size)


def test_a_finished_run_resumes_without_recomputing(drawn_dataset, trained_directory, tmp_path, monkeypatch):
    shutil.copytree(trained_directory / "run", tmp_path / "run")
    for name in ("write_record", "fit_context_classifiers"):
        monkeypatch.setattr(pipeline, name, lambda *arguments: pytest.fail("A finished stage was recomputed."))
    run_context(drawn_dataset, tmp_path)
    expected_model = Model(trained_directory / "model.onnx")
    assert Model(tmp_path / "model.onnx").properties[REPLAY_KEY] == expected_model.properties[REPLAY_KEY]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--seed", 1), "different seed"),
        (("--shrink-boxes", 0.8), "different shrink_boxes"),
        (("--limit", "drawn", 6), "different photos"),
        (("--limit", "drawn", 3), "needs 4 groups of blast photos, not 3"),
        (("--by-plot", "absent"), "absent is none of the data sets: drawn"),
    ],
)
def test_changed_or_invalid_settings_are_rejected(drawn_dataset, trained_directory, options, expected_message):
    assert expected_message in run_context(drawn_dataset, trained_directory, *options, exit_code=1).output


def test_a_changed_base_model_is_rejected(drawn_dataset, trained_directory):
    result = run_context(drawn_dataset, trained_directory, base_path=trained_directory / "model.onnx", exit_code=1)
    assert "different base" in result.output


@pytest.mark.parametrize("key", [ADAPTATION_KEY, FINE_TUNING_KEY])
def test_a_base_model_with_a_correction_is_rejected(drawn_dataset, tmp_path, key):
    correction = Correction(np.zeros((1, 1)), np.zeros((1, 6)), gamma=1, ignored_blast_drop=0, max_blast_gain=1)
    base_path = tmp_path / "corrected.onnx"
    base_path.write_bytes(replace_properties(SHIPPED_MODEL_PATH.read_bytes(), {key: correction.to_text()}))
    assert "is adapted or fine-tuned" in run_context(drawn_dataset, tmp_path, base_path=base_path, exit_code=1).output
