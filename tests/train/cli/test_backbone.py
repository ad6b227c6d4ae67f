import numpy as np
import pytest

from edge.demo.scenes import draw_scene
from edge.inference.context import CROP_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS
from edge.inference.runtime import create_session, run_early_backbone, run_late_backbone
from edge.system.errors import UserError
from tests.support.commands import invoke_command
from tests.support.requirements import skip_unless_ci
from train.cli import main
from train.export.backbone import BACKBONE_NAME
from train.models.pretrained import download_weights

pytestmark = pytest.mark.slow


def assert_tokens_match(path, network_input, expected_tokens):
    """Assert that the ONNX file at `path` gives `expected_tokens` for `network_input`, within rounding."""
    [tokens] = create_session(path, is_float_arithmetic=True).run(None, {"input": network_input})
    assert np.linalg.norm(tokens - expected_tokens) < 1e-3 * np.linalg.norm(expected_tokens)


def test_the_exported_backbone_gives_the_tokens_of_the_shipped_files(tmp_path):
    try:
        download_weights(f"timm/{BACKBONE_NAME}")
    except UserError as error:
        skip_unless_ci(f"the pretrained weights. {error}")
    invoke_command(main, "backbone", tmp_path)

    image = draw_scene(0, 2, (320, 320))
    crop = np.asarray(image.resize((CROP_SIDE_PIXELS, CROP_SIDE_PIXELS)))[None]
    thumbnail = np.asarray(image.resize((THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS)))[None]
    early_tokens = run_early_backbone(thumbnail)
    assert_tokens_match(tmp_path / "dinov2-small-early.onnx", crop, run_early_backbone(crop))
    assert_tokens_match(tmp_path / "dinov2-small-early.onnx", thumbnail, early_tokens)
    assert_tokens_match(tmp_path / "dinov2-small-late.onnx", early_tokens, run_late_backbone(early_tokens))
