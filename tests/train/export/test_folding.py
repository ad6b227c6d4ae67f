import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from edge.inference.model_metadata import ModelMetadata
from train.export import quantization
from train.models.layers import normalize_pixels
from train.models.onnx_graph import convert_to_onnx


class SingleConvolution(nn.Module):
    """One convolution, with the three outputs that a model of patches must have."""

    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, kernel_size, stride, padding)

    def forward(self, patches):
        feature_maps = self.convolution(normalize_pixels(patches)).relu()
        return feature_maps, feature_maps.mean((2, 3)), feature_maps.amax((2, 3))


def compute_first_output(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize(("kernel_size", "stride", "padding"), [(4, 4, 0), (3, 2, 1), (5, 1, 2)])
def test_folding_the_first_layer_gives_identical_output(kernel_size, stride, padding, monkeypatch):
    torch.manual_seed(0)
    metadata = ModelMetadata("single", threshold=0.5, patch_side=16, stride=16, has_proposal_network=False)
    float_content = convert_to_onnx(SingleConvolution(kernel_size, stride, padding), metadata)
    inputs = {"patches": np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)}

    folded_model = quantization.quantize_model(onnx.load_from_string(float_content), iter([inputs]))
    monkeypatch.setattr(quantization, "fold_first_layer", lambda model, input_name: None)
    unfolded_model = quantization.quantize_model(onnx.load_from_string(float_content), iter([inputs]))

    expected_output = compute_first_output(unfolded_model, inputs)
    assert folded_model != unfolded_model
    assert expected_output.any()
    np.testing.assert_array_equal(compute_first_output(folded_model, inputs), expected_output)
