"""A graph rewrite that makes a quantised network's first convolution faster, with identical output.

ONNX Runtime gathers a convolution's input pixel by pixel, which for three channels takes longer than the arithmetic.
The convolution is therefore rewritten to read each run of four adjacent pixels as one pixel of twelve channels.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RUN_PIXELS = 4  # the input's width must be a multiple of this


def fold_first_layer(model: onnx.ModelProto, input_name: str) -> None:
    """Rewrite, in place, the first convolution that reads the input `input_name` of `model`.

    `model` must be a QDQ graph in which that input passes through Transpose, DequantizeLinear, Conv and
    QuantizeLinear, in that order. The convolution's horizontal stride must divide the run length of four.
    """
    graph = model.graph
    transpose = find_consumer(graph, input_name)
    dequantize = find_consumer(graph, transpose.output[0])
    convolution = find_consumer(graph, dequantize.output[0])
    quantize = find_consumer(graph, convolution.output[0])
    outputs_per_run = _fold_convolution(graph, convolution)

    runs_name = f"{input_name}/runs"
    transpose.input[0] = runs_name
    folding_nodes = _build_regrouping_nodes(input_name, runs_name, join_count=_RUN_PIXELS, split_count=1)
    _insert_nodes(graph, list(graph.node).index(transpose), folding_nodes)

    output_name = quantize.output[0]
    pixels_name = f"{input_name}/pixels"
    quantize.output[0] = f"{output_name}/folded"
    unfolding_nodes = [
        helper.make_node("Transpose", [quantize.output[0]], [f"{pixels_name}/folded"], perm=[0, 2, 3, 1]),
        *_build_regrouping_nodes(f"{pixels_name}/folded", pixels_name, join_count=1, split_count=outputs_per_run),
        helper.make_node("Transpose", [pixels_name], [output_name], perm=[0, 3, 1, 2]),
    ]
    _insert_nodes(graph, list(graph.node).index(quantize) + 1, unfolding_nodes)


def find_consumer(graph: onnx.GraphProto, tensor_name: str) -> onnx.NodeProto:
    """Return the first node of `graph` that reads the values, and not just the shape, of `tensor_name`."""
    return next(node for node in graph.node if tensor_name in node.input and node.op_type != "Shape")


def _fold_convolution(graph: onnx.GraphProto, convolution: onnx.NodeProto) -> int:
    """Rewrite the weights and attributes of `convolution` for folded input. Return its output pixels for each run."""
    producers = {node.output[0]: node for node in graph.node}
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    attributes = {attribute.name: attribute for attribute in convolution.attribute}
    stride = attributes["strides"].ints[1]
    left_padding = attributes["pads"].ints[1]
    outputs_per_run = _RUN_PIXELS // stride
    left_padding_runs = math.ceil(left_padding / _RUN_PIXELS)

    weights_name = producers[convolution.input[1]].input[0]
    weights = numpy_helper.to_array(initializers[weights_name])
    folded_weights = _fold_weights(weights, stride, left_padding_runs * _RUN_PIXELS - left_padding)
    # The weights and the bias each come from a DequantizeLinear node. Apart from the weights themselves, every input
    # of those nodes has one value for each output channel.
    for parameter_name in convolution.input[1:]:
        for name in producers[parameter_name].input:
            values = numpy_helper.to_array(initializers[name])
            folded_values = folded_weights if values.ndim == 4 else np.tile(values, outputs_per_run)
            initializers[name].CopyFrom(numpy_helper.from_array(folded_values, name))

    kernel_width_runs = folded_weights.shape[3]
    attributes["strides"].ints[1] = 1
    attributes["kernel_shape"].ints[1] = kernel_width_runs
    attributes["pads"].ints[1] = left_padding_runs
    attributes["pads"].ints[3] = kernel_width_runs - 1 - left_padding_runs
    return outputs_per_run


def _fold_weights(weights: np.ndarray, stride: int, offset_pixels: int) -> np.ndarray:
    """Return a kernel with one shifted copy of `weights` (out, in, height, width) for each output pixel of a run.

    The first copy starts `offset_pixels` into the first run that the kernel reads.
    """
    out_channels, in_channels, height, width = weights.shape
    run_count = math.ceil((offset_pixels + _RUN_PIXELS - stride + width) / _RUN_PIXELS)
    copy_count = _RUN_PIXELS // stride
    copies = np.zeros((copy_count, out_channels, height, run_count * _RUN_PIXELS, in_channels), weights.dtype)
    for index, left in enumerate(range(offset_pixels, offset_pixels + _RUN_PIXELS, stride)):
        copies[index, :, :, left : left + width] = weights.transpose(0, 2, 3, 1)
    return copies.reshape(-1, height, run_count, _RUN_PIXELS * in_channels).transpose(0, 3, 1, 2).copy()


def _build_regrouping_nodes(source: str, target: str, join_count: int, split_count: int) -> list[onnx.NodeProto]:
    """Return nodes that reshape (N, H, W, C) `source` by joining adjacent pixels, or splitting each into several.

    The new shape is computed in the graph, because a -1 in it would be ambiguous for an empty batch.
    """
    old_shape = f"{target}/old"
    multiplier = f"{target}/times"
    divisor = f"{target}/over"
    product = f"{target}/product"
    new_shape = f"{target}/new"
    return [
        helper.make_node("Shape", [source], [old_shape]),
        helper.make_node("Constant", [], [multiplier], value_ints=[1, 1, split_count, join_count]),
        helper.make_node("Constant", [], [divisor], value_ints=[1, 1, join_count, split_count]),
        helper.make_node("Mul", [old_shape, multiplier], [product]),
        helper.make_node("Div", [product, divisor], [new_shape]),
        helper.make_node("Reshape", [source, new_shape], [target]),
    ]


def _insert_nodes(graph: onnx.GraphProto, index: int, nodes: list[onnx.NodeProto]) -> None:
    for node in reversed(nodes):
        graph.node.insert(index, node)
