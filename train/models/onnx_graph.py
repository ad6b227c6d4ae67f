"""Converting a PyTorch network to a float ONNX model that carries its own metadata."""

import tempfile
import warnings
from pathlib import Path

import torch
from torch import nn

from edge.inference.model_file import embed_metadata
from edge.inference.model_metadata import ModelMetadata

# Part of the model format: `edge` runs a model by these input and output names.
_OUTPUT_NAMES_BY_INPUT = {
    "patches": ["probabilities", "shifts", "features"],
    "tiles": ["cells"],
}
_OPSET_VERSION = 17


def convert_to_onnx(network: nn.Module, metadata: ModelMetadata) -> bytes:
    """Return `network` as the content of a float model file, with `metadata` embedded.

    `network` must take uint8 `patches`, and then `tiles` if `metadata` has a proposal network. It must return the
    outputs of those inputs in the same order.
    """
    input_names = ["patches", "tiles"] if metadata.has_proposal_network else ["patches"]
    output_names = []
    dynamic_axes = {}
    for input_name in input_names:
        output_names += _OUTPUT_NAMES_BY_INPUT[input_name]
        for name in [input_name, *_OUTPUT_NAMES_BY_INPUT[input_name]]:
            dynamic_axes[name] = {0: input_name}  # each input has a batch size of its own
    if metadata.has_proposal_network:
        dynamic_axes["tiles"] |= {1: "height", 2: "width"}
        dynamic_axes["cells"] |= {1: "rows", 2: "columns"}

    input_shape = (2, metadata.patch_side, metadata.patch_side, 3)
    example_inputs = tuple(torch.zeros(input_shape, dtype=torch.uint8) for _ in input_names)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, "float.onnx")
        torch.onnx.export(
            network.eval(),
            example_inputs,
            path,
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            dynamo=False,
        )
        return embed_metadata(path.read_bytes(), metadata)
