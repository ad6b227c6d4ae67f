import numpy as np
import onnx
import pytest
import torch

from edge.inference.model_metadata import ModelMetadata
from edge.inference.registry import SHIPPED_MODEL_PATH
from train.baselines.cnn import build_cnn_metadata
from train.export.quantization import quantize_model
from train.models.detector import Detector, PatchClassifier, ProposalNetwork
from train.models.onnx_graph import convert_to_onnx
from train.models.patch_cnn import PatchCNN

DETECTOR_FLOAT_LAYERS = {
    "/head/Conv",
    "/verifier/widen/widen.0/Conv",
    "/verifier/classify/Gemm",
    "/verifier/place/Gemm",
}


def quantize_network(network, metadata, input_sides):
    """Convert and quantise `network`, calibrating on noise of the side that `input_sides` gives for each input."""
    rng = np.random.default_rng(0)
    batch = {name: rng.integers(0, 256, (2, side, side, 3), np.uint8) for name, side in input_sides.items()}
    return quantize_model(onnx.load_from_string(convert_to_onnx(network, metadata)), iter([batch]))


def find_float_layers(model):
    """Return the names of the convolutions and linear layers whose weights are not dequantised from int8."""
    dequantized_names = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    return {layer.name for layer in layers if layer.input[1] not in dequantized_names}


@pytest.fixture(scope="module")
def quantized_detector():
    torch.manual_seed(0)
    detector = Detector(ProposalNetwork(), PatchClassifier(3))
    metadata = ModelMetadata("detector", threshold=0.5, patch_side=64, stride=8)
    return quantize_network(detector, metadata, {"patches": 64, "tiles": 64})


@pytest.mark.slow
def test_exactly_the_last_layers_of_a_detector_stay_in_float(quantized_detector):
    assert find_float_layers(quantized_detector) == DETECTOR_FLOAT_LAYERS


def test_the_shipped_model_has_the_same_float_layers():
    assert find_float_layers(onnx.load(SHIPPED_MODEL_PATH)) == DETECTOR_FLOAT_LAYERS


@pytest.mark.slow
def test_a_detector_has_the_input_and_output_names_that_edge_reads(quantized_detector):
    graph = quantized_detector.graph
    assert [value.name for value in graph.input] == ["patches", "tiles"]
    assert [value.name for value in graph.output] == ["probabilities", "shifts", "features", "cells"]


def test_exactly_the_head_of_a_patch_cnn_stays_in_float():
    torch.manual_seed(0)
    model = quantize_network(PatchCNN("CNN 2"), build_cnn_metadata({}), {"patches": 128})
    assert find_float_layers(model) == {"/head/head.0/Gemm", "/head/head.3/Gemm"}
