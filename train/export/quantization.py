"""Static int8 quantisation of a float ONNX graph."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from train.export.folding import find_consumer, fold_first_layer
from train.models.layers import PIXEL_MEAN, PIXEL_STD

# The last layers stay in float: they are tiny, and their outputs need the precision. PyTorch names each node after
# the attributes that lead to its module, as in /verifier/widen/widen.0/Conv.
FLOAT_NODE_PREFIXES = (
    "/head/",  # ProposalNetwork.head and PatchCNN.head
    "/verifier/widen/",  # PatchClassifier.widen
)
_QUANTIZED_OPERATORS = ("Conv", "Add", "Relu", "MaxPool")

type CalibrationBatch = dict[str, np.ndarray]  # by input name


class _CalibrationReader(CalibrationDataReader):
    """Adapts an iterator of batches to ONNX Runtime's calibration interface."""

    def __init__(self, batches: Iterator[CalibrationBatch]) -> None:
        self._batches = batches

    def get_next(self) -> CalibrationBatch | None:
        return next(self._batches, None)


def quantize_model(model: onnx.ModelProto, calibration_batches: Iterator[CalibrationBatch]) -> onnx.ModelProto:
    """Return an int8 QDQ copy of the float `model`, with activation ranges measured on `calibration_batches`."""
    quantized_model = _run_quantizer(model, calibration_batches)
    for graph_input in quantized_model.graph.input:
        _remove_normalization(quantized_model.graph, graph_input.name)
        fold_first_layer(quantized_model, graph_input.name)
    return quantized_model


def _run_quantizer(model: onnx.ModelProto, calibration_batches: Iterator[CalibrationBatch]) -> onnx.ModelProto:
    # With these parameters, quantising a normalised input gives back its original uint8 pixels.
    pixel_parameters = {"scale": np.array(1 / PIXEL_STD, np.float32), "zero_point": np.array(PIXEL_MEAN, np.uint8)}
    overrides = {}
    for graph_input in model.graph.input:
        normalization_nodes = _list_nodes_before(model.graph, graph_input.name, "Conv")
        overrides[normalization_nodes[-1].output[0]] = [pixel_parameters]
    float_node_names = [node.name for node in model.graph.node if node.name.startswith(FLOAT_NODE_PREFIXES)]

    logging.disable(logging.WARNING)  # the quantiser advises pre-processing, which PyTorch's export has done
    try:
        with tempfile.TemporaryDirectory() as directory:
            float_path = Path(directory, "float.onnx")
            int8_path = Path(directory, "int8.onnx")
            onnx.save(model, float_path)
            quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(calibration_batches),
                op_types_to_quantize=list(_QUANTIZED_OPERATORS),
                nodes_to_exclude=float_node_names,
                per_channel=True,
                reduce_range=True,  # 7-bit weights cannot saturate AVX2, so x86 and ARM agree
                activation_type=QuantType.QUInt8,
                extra_options={
                    "TensorQuantOverrides": overrides,
                    "CalibMovingAverage": True,
                    "CalibMovingAverageConstant": 0.05,
                },
            )
            return onnx.load(int8_path)
    finally:
        logging.disable(logging.NOTSET)


def _list_nodes_before(graph: onnx.GraphProto, tensor_name: str, operator: str) -> list[onnx.NodeProto]:
    """Return the chain of nodes from `tensor_name` up to, and excluding, the first node of type `operator`."""
    chain = []
    node = find_consumer(graph, tensor_name)
    while node.op_type != operator:
        chain.append(node)
        node = find_consumer(graph, node.output[0])
    return chain


def _remove_normalization(graph: onnx.GraphProto, input_name: str) -> None:
    """Feed the pixels of `input_name` straight to the first layer, since normalising and quantising cancel out."""
    transpose, *redundant_nodes = _list_nodes_before(graph, input_name, "DequantizeLinear")
    transpose.output[0] = redundant_nodes[-1].output[0]
    for node in redundant_nodes:
        graph.node.remove(node)
    del graph.value_info[:]

    used_names = {name for node in graph.node for name in node.input}
    used_names |= {output.name for output in graph.output}
    unused_constants = [node for node in graph.node if node.op_type == "Constant" and node.output[0] not in used_names]
    for node in unused_constants:
        graph.node.remove(node)
