import numpy as np
import pytest
import timm
from click.testing import CliRunner
from PIL import Image

from edge.demo.scenes import draw_scene
from edge.imaging.pyramid import build_pyramid
from edge.inference.frame_quality import QualityNetwork
from edge.system.errors import UserError
from train.cli.quality import quality
from train.data import quality_frames
from train.models import quality as quality_model
from train.training import quality as quality_training
from train.training import quality_features


@pytest.fixture
def run_quality(tmp_path, monkeypatch):
    """A function that runs a very short `train quality` on the datasets that it names, with random backbone weights."""
    for index in range(3):
        noise = np.random.default_rng(index).integers(256, size=(96, 96, 3), dtype=np.uint8)
        images = {
            "paddy/train/healthy": draw_scene(index, 0, (320, 240)),
            "rooms/train/no_rice": Image.fromarray(noise),
        }
        for directory, image in images.items():
            (tmp_path / directory).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / directory / f"{index}.jpg")
    monkeypatch.chdir(tmp_path)
    backbone_network = timm.create_model(quality_model.BACKBONE_NAME)
    monkeypatch.setattr(quality_model, "create_pretrained_network", lambda _name: backbone_network)
    monkeypatch.setattr(quality_frames, "_DRAWN_CANOPY_SIZES", ((320, 240),))
    for name in ("WIDE_SOURCE", "NO_RICE", "MOSAIC", "HORIZON", "BACKDROP", "DRAWN"):
        monkeypatch.setattr(quality_features, f"_{name}_FRAME_COUNT", 4)
    for name in ("FAULT", "COVER"):
        monkeypatch.setattr(quality_training, f"_{name}_STEP_COUNT", 20)
    return lambda *arguments: CliRunner().invoke(quality, [*arguments, "--out", "quality.onnx", "--threads", "1"])


@pytest.mark.slow
def test_a_resumed_run_computes_only_missing_features_and_writes_the_same_network(run_quality, tmp_path):
    arguments = ("paddy", "rooms", "--wide-view", "paddy")
    network_path = tmp_path / "quality.onnx"
    assert run_quality(*arguments).exception is None
    first_content = network_path.read_bytes()
    assessment = QualityNetwork(network_path).assess_frame(build_pyramid(draw_scene(5, 0, (320, 240))))
    assert 0 <= assessment.plant_cover <= 1

    next(tmp_path.glob("runs/quality/paddy-*.npz")).unlink()
    network_path.unlink()
    assert run_quality(*arguments).output.count("Cached") == 1
    assert network_path.read_bytes() == first_content


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(("paddy",), "labelled no_rice"), (("paddy", "rooms", "--wide-view", "pady"), "pady names no dataset")],
)
def test_unsuitable_datasets_are_refused(run_quality, arguments, expected_message):
    error = run_quality(*arguments).exception
    assert isinstance(error, UserError)
    assert expected_message in str(error)
