"""Converting DINOv2-small to the two frozen ONNX files that `edge` ships beside its model."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from edge.inference.context import THUMBNAIL_SIDE_PIXELS
from edge.inference.runtime import EARLY_BACKBONE_FILE_NAME, LATE_BACKBONE_FILE_NAME
from edge.system.files import write_atomically
from train.models.pretrained import create_pretrained_network

BACKBONE_NAME = "vit_small_patch14_dinov2.lvd142m"

# Crops are classified as well after 6 blocks as after 8, on validation groups. Whole photos need all 12.
_EARLY_BLOCK_COUNT = 6
_PIXEL_MEAN = 114
_PIXEL_STANDARD_DEVIATION = 58.0


class _EarlyBlocks(nn.Module):
    """From uint8 pixels (N, side, side, 3), of any side that is a multiple of 14, to tokens (N, 1 + cells, 384)."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.projection = transformer.get_submodule("patch_embed.proj")
        self.blocks = nn.Sequential(*list(transformer.get_submodule("blocks").children())[:_EARLY_BLOCK_COUNT])
        positions = transformer.get_parameter("pos_embed").detach()
        self.class_token = transformer.get_parameter("cls_token").detach() + positions[:, :1]
        grid_side = round((positions.shape[1] - 1) ** 0.5)
        self.grid_positions = positions[:, 1:].transpose(1, 2).reshape(1, -1, grid_side, grid_side)

    def forward(self, pixels: Tensor) -> Tensor:
        normalized = (pixels.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_STANDARD_DEVIATION
        cells = self.projection(normalized)  # (N, 384, rows, columns)
        cells = cells + functional.interpolate(self.grid_positions, cells.shape[2:], mode="bilinear")
        class_tokens = self.class_token.expand(pixels.shape[0], -1, -1)
        return self.blocks(torch.cat([class_tokens, cells.flatten(2).transpose(1, 2)], 1))


def export_backbone(output_directory: Path) -> list[Path]:
    """Write the early and the late blocks to `output_directory`, and return the two paths.

    Raises:
        UserError: The pretrained weights cannot be downloaded.
    """
    transformer = create_pretrained_network(BACKBONE_NAME, img_size=THUMBNAIL_SIDE_PIXELS).eval()
    early_blocks = _EarlyBlocks(transformer)
    late_blocks = nn.Sequential(*list(transformer.get_submodule("blocks").children())[_EARLY_BLOCK_COUNT:])
    pixels = torch.zeros(2, THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS, 3, dtype=torch.uint8)
    with torch.no_grad():
        tokens = early_blocks(pixels)
    early_path = output_directory / EARLY_BACKBONE_FILE_NAME
    late_path = output_directory / LATE_BACKBONE_FILE_NAME
    write_atomically(early_path, _convert_blocks(early_blocks, pixels, {0: "count", 1: "height", 2: "width"}))
    write_atomically(late_path, _convert_blocks(late_blocks, tokens, {0: "count"}))
    return [early_path, late_path]


def _convert_blocks(network: nn.Module, example_input: Tensor, dynamic_axes: dict[int, str]) -> bytes:
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, "blocks.onnx")
        torch.onnx.export(
            network.eval(),
            (example_input,),
            path,
            input_names=["input"],
            output_names=["tokens"],
            dynamic_axes={"input": dynamic_axes},
            opset_version=20,
            dynamo=False,
        )
        model = onnx.load(path)
    _quantize_weights(model.graph)
    return model.SerializeToString()


def _quantize_weights(graph: onnx.GraphProto) -> None:
    """Store each constant matrix of `graph` as int8, with a scale for each column.

    The arithmetic stays in float. Quantizing the activations too changes the tokens by about 15%, because a few of
    their channels are far larger than the rest, and it would make the result depend on the processor.
    """
    matrix_names = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for initializer in [initializer for initializer in graph.initializer if initializer.name in matrix_names]:
        name = initializer.name
        weights = numpy_helper.to_array(initializer)
        scales = np.abs(weights).max(0) / 127
        graph.initializer.remove(initializer)
        graph.initializer.append(numpy_helper.from_array(np.round(weights / scales).astype(np.int8), f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        graph.node.insert(0, helper.make_node("DequantizeLinear", [f"{name}.int8", f"{name}.scales"], [name], axis=1))
