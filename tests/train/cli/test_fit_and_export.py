"""`train fit` and `train export`, end to end."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest
import torch

from edge.demo.scenes import draw_scene
from edge.inference.model_file import embed_metadata
from edge.inference.runtime import Model
from edge.system.errors import UserError
from tests.support.commands import get_json_report, invoke_command, run_edge, scan_to_json
from tests.support.requirements import skip_unless_ci
from tests.support.yolo import write_drawn_photo
from train.cli import main
from train.models.detector import PATCH_BACKBONE_NAME
from train.models.pretrained import download_weights
from train.models.teacher import TEACHER_BACKBONE_NAME
from train.training import loop
from train.training.run_directory import load_finished_run, read_split

pytestmark = pytest.mark.slow


class TrainedRun(NamedTuple):
    data_directory: Path
    run_directory: Path


def run_fit(data_directory, run_directory, *options, exit_code=0):
    return invoke_command(main, "fit", data_directory, "--out", run_directory, *options, exit_code=exit_code)


def run_export(run_directory, *options, exit_code=0):
    return invoke_command(main, "export", run_directory, *options, exit_code=exit_code)


def fit_one_more_step(parent_run, run_directory, *options):
    options = ("--start-from", parent_run.run_directory, "--steps", 1, "--no-pretrained", *options)
    run_fit(parent_run.data_directory, run_directory, *options)


@pytest.fixture(scope="module")
def trained_run(drawn_dataset, tmp_path_factory):
    """A finished run, on a copy of the dataset that tests may modify."""
    directory = tmp_path_factory.mktemp("trained")
    data_directory = shutil.copytree(drawn_dataset, directory / "drawn")
    run_fit(data_directory, directory / "run", "--steps", 120, "--no-pretrained")
    return TrainedRun(data_directory, directory / "run")


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    """One healthy photo and two with blast, for runs that need not learn anything."""
    directory = tmp_path_factory.mktemp("small")
    for seed, lesion_count in enumerate([0, 3, 3]):
        write_drawn_photo(directory / f"{seed}.jpg", directory / f"{seed}.txt", seed, lesion_count, size=(256, 256))
    (directory / "classes.txt").write_text("blast")
    return directory


@pytest.fixture(scope="module")
def exported_model_path(trained_run):
    run_export(trained_run.run_directory)
    return trained_run.run_directory / "model.onnx"


@pytest.fixture(scope="module")
def cnn_run_directory(drawn_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("cnn2")
    run_fit(drawn_dataset, run_directory, "--network", "cnn2", "--epochs", 25)
    return run_directory


@pytest.fixture
def pretrained_weights():
    try:
        download_weights(f"timm/{PATCH_BACKBONE_NAME}")
        download_weights(f"timm/{TEACHER_BACKBONE_NAME}")
    except UserError as error:
        skip_unless_ci(f"the pretrained weights. {error}")


def test_an_exported_detector_is_int8_and_runs_in_edge(trained_run, exported_model_path):
    data_directory = trained_run.data_directory
    model_path = exported_model_path

    model = Model(model_path, head="svm")

    metadata = model.metadata
    assert metadata.format_version == 3
    assert model.context_classifier is None
    assert metadata.precision == "int8"
    assert sum(metadata.training["photos"].values()) < 24
    assert metadata.diseases == ("blast", "other")
    assert str(data_directory) not in metadata.to_json()
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(model_path).graph.node}
    assert scan_to_json(data_directory / "images/test/25.jpg", "--model", model_path)[0]["diagnosis"] == "blast"
    assert scan_to_json(data_directory / "images/test/24.jpg", "--model", model_path)[0]["diagnosis"] == "none"


def test_a_finished_run_keeps_its_split_when_photos_are_added(trained_run):
    original_run = load_finished_run(trained_run.run_directory)
    added_paths = [trained_run.data_directory / f"images/train/added-{index}.jpg" for index in range(4)]
    for index, path in enumerate(added_paths):
        draw_scene(50 + index, 0, (320, 320)).save(path)
    reloaded_run = load_finished_run(trained_run.run_directory)
    for path in added_paths:
        path.unlink()

    assert original_run.validation_examples
    assert reloaded_run.training_examples == original_run.training_examples
    assert reloaded_run.validation_examples == original_run.validation_examples


def test_a_run_can_be_extended_but_not_changed_and_is_not_exported_without_recall(small_dataset, tmp_path):
    def get_fit_messages(*options, exit_code=0):
        return run_fit(small_dataset, tmp_path, "--no-pretrained", *options, exit_code=exit_code).stderr

    get_fit_messages("--steps", 2)
    assert "patch_classifier: resuming at step 2 of 4" in get_fit_messages("--steps", 4)
    assert "more steps" in get_fit_messages("--steps", 3, exit_code=1)
    assert "different seed" in get_fit_messages("--steps", 4, "--seed", 1, exit_code=1)
    # After four steps the model finds nothing, so its int8 and float versions would agree.
    assert "flags only 0 of" in run_export(tmp_path, "--threshold", 0.9, exit_code=1).stderr
    assert not (tmp_path / "model.onnx").exists()


def test_a_child_run_inherits_weights_and_never_validates_on_its_parents_training_photos(trained_run, tmp_path):
    fit_one_more_step(trained_run, tmp_path, "--seed", 5)

    parent_digests = read_split(trained_run.run_directory).training_digests
    assert set(read_split(tmp_path).validation_digests).isdisjoint(parent_digests)
    parent_weights = torch.load(trained_run.run_directory / "proposal_network.pt")["network"]["head.weight"]
    child_weights = torch.load(tmp_path / "proposal_network.pt")["network"]["head.weight"]
    torch.testing.assert_close(child_weights, parent_weights, atol=0.02, rtol=0)


def test_a_run_without_validation_photos_inherits_its_parents_thresholds(trained_run, exported_model_path, tmp_path):
    parent_directory = shutil.copytree(trained_run.run_directory, tmp_path / "parent")
    parent_model = Model(exported_model_path)
    parent_metadata = replace(parent_model.metadata, threshold=0.51, damage_threshold=0.93)
    (parent_directory / "model.onnx").write_bytes(embed_metadata(parent_model.content, parent_metadata))
    fit_one_more_step(trained_run._replace(run_directory=parent_directory), tmp_path, "--validation", 0)
    # Inherited thresholds follow the change in scores, and even one step changes those by an amount that depends on
    # the CPU's rounding. With the parent's own weights, only the int8 calibration differs.
    for file_name in ("float.onnx", "samples.npz"):
        shutil.copyfile(trained_run.run_directory / file_name, tmp_path / file_name)

    run_export(tmp_path)

    metadata = Model(tmp_path / "model.onnx").metadata
    assert metadata.threshold == pytest.approx(0.51, abs=0.15)
    assert metadata.damage_threshold == pytest.approx(0.93, abs=0.05)


def test_a_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(
    small_dataset, pretrained_weights, tmp_path, monkeypatch
):
    save_checkpoint = loop.save_checkpoint

    def save_and_interrupt(checkpoint, path):
        save_checkpoint(checkpoint, path)
        if checkpoint["step"] == 1:
            raise KeyboardInterrupt

    run_fit(small_dataset, tmp_path / "uninterrupted", "--steps", 7)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_interrupt)
    for stage in ("proposal_network", "mining_classifier", "teacher", "patch_classifier"):
        run_fit(small_dataset, tmp_path / "resumed", "--steps", 7, exit_code=1)
        assert torch.load(tmp_path / f"resumed/{stage}.pt")["step"] == 1

    assert "patch_classifier: resuming at step 1" in run_fit(small_dataset, tmp_path / "resumed", "--steps", 7).stderr
    assert (tmp_path / "resumed/float.onnx").read_bytes() == (tmp_path / "uninterrupted/float.onnx").read_bytes()


@pytest.mark.parametrize("head", ["softmax", "svm"])
def test_the_papers_cnn_runs_as_a_sliding_window_in_scan_and_watch(drawn_dataset, cnn_run_directory, tmp_path, head):
    run_export(cnn_run_directory, "--head", head, "--out", tmp_path / "model.onnx")

    assert Model(tmp_path / "model.onnx").metadata.format_version == 3
    results = scan_to_json(drawn_dataset / "images/test", "--model", tmp_path / "model.onnx")
    lesions = [lesion for result in results for lesion in result["lesions"]]
    assert lesions
    assert {(lesion["w"], lesion["x"] % 96) for lesion in lesions} <= {(128, 0), (256, 0), (256, 64)}

    run_edge("model", "install", tmp_path / "model.onnx")
    run_edge("watch", drawn_dataset / "images/test", "--once")
    assert get_json_report()["lesions"] == len(lesions)


def test_a_run_of_an_earlier_version_is_not_resumed_exported_or_started_from(drawn_dataset, tmp_path):
    (tmp_path / "settings.json").write_text('{"network": "detector", "steps": 4000, "unnamed": []}')
    (tmp_path / "float.onnx").touch()
    expected_message = f"{tmp_path} holds a run of another version of Blastwatch"

    assert expected_message in run_fit(drawn_dataset, tmp_path, exit_code=1).stderr
    assert expected_message in run_export(tmp_path, exit_code=1).stderr
    assert expected_message in run_fit(drawn_dataset, tmp_path / "child", "--start-from", tmp_path, exit_code=1).stderr
