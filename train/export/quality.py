"""Joining the quality network's backbone, heads and thresholds in the ONNX file that `edge` runs."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image
from torch import Tensor, nn

from edge.imaging.frame_analysis import extract_frame_features
from edge.imaging.pyramid import build_pyramid
from edge.inference.frame_quality import INPUT_NAMES, OUTPUT_NAMES, get_network_inputs
from train.models.quality import Backbone, FaultHead, compute_pixel_features

# Logits, chosen on validation groups and on sources that were left out of training.
_NO_RICE_THRESHOLD = -1.0
_CONFIDENT_NO_RICE_THRESHOLD = 2.0
_FAULT_THRESHOLD = 1.0
_MIN_PLANT_COVER = 0.001  # sky and bare soil have less; the sparsest training mask has 0.006
_MIN_HALF_PRECISION_WEIGHT_COUNT = 2000


class _QualityGraph(nn.Module):
    """From INPUT_NAMES to OUTPUT_NAMES."""

    def __init__(
        self, backbone: Backbone, content_head: nn.Module, fault_head: FaultHead, cover_head: nn.Module
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.content_head = content_head
        self.fault_head = fault_head
        self.cover_head = cover_head

    def forward(
        self, thumbnails: Tensor, pixel_samples: Tensor, fine: Tensor, coarse: Tensor, statistics: Tensor
    ) -> tuple[Tensor, ...]:
        embeddings, early_maps = self.backbone(thumbnails)
        no_rice_logits = self.content_head(embeddings)[:, 0]
        fault_logits = self.fault_head(embeddings, fine, coarse, statistics)
        plant_logits = self.cover_head(compute_pixel_features(pixel_samples, early_maps))
        plant_cover = (plant_logits > 0).float().mean((1, 2))
        return (
            torch.maximum(no_rice_logits - _NO_RICE_THRESHOLD, _MIN_PLANT_COVER - plant_cover),
            no_rice_logits - _CONFIDENT_NO_RICE_THRESHOLD,
            fault_logits - _FAULT_THRESHOLD,
            plant_cover,
        )


def export_quality_network(
    backbone: Backbone, content_head: nn.Module, fault_head: FaultHead, cover_head: nn.Module
) -> bytes:
    """Return the content of the ONNX file, which takes one frame at a time."""
    blank_features = extract_frame_features(build_pyramid(Image.new("RGB", (64, 64))))
    example_inputs = tuple(torch.tensor(array) for array in get_network_inputs(blank_features).values())
    graph = _QualityGraph(backbone, content_head, fault_head, cover_head).eval()
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph,
            example_inputs,
            content,  # type: ignore[arg-type]
            input_names=INPUT_NAMES,
            output_names=OUTPUT_NAMES,
            opset_version=20,
            dynamo=False,
        )
    model = onnx.load_from_string(content.getvalue())
    _store_weights_in_half_precision(model.graph)
    return model.SerializeToString()


def _store_weights_in_half_precision(graph: onnx.GraphProto) -> None:
    """Halve the size of the large weights in `graph`. They become float32 again when the file is loaded."""
    for initializer in graph.initializer:
        weights = numpy_helper.to_array(initializer)
        if weights.dtype == np.float32 and weights.size >= _MIN_HALF_PRECISION_WEIGHT_COUNT:
            name = initializer.name
            initializer.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), f"{name}.float16"))
            graph.node.insert(0, helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT))
