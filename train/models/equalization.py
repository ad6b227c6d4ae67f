"""Cross-layer equalisation: rescaling channels to reduce int8 error without changing the float output."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from train.models.detector import PatchClassifier

_MIN_RELATIVE_RANGE = 0.05  # limits how much a nearly dead channel is amplified
# A depthwise consumer has one weight scale for each channel, so it absorbs a full rescaling at no cost.
# Any other consumer loses weight precision, so the rescaling is only partial.
_DEPTHWISE_EXPONENT = 1.0
_DENSE_EXPONENT = 0.6


class _Block(NamedTuple):
    """A convolution and its batch normalisation. In the backbone, the latter includes the activation."""

    convolution: nn.Conv2d
    batch_norm: nn.BatchNorm2d


class _Connection(NamedTuple):
    """The convolution blocks that write one set of channels, and those that read it."""

    producers: list[_Block]
    consumers: list[_Block]


@torch.no_grad()
def equalize_channels(network: PatchClassifier, pixels: Tensor) -> None:
    """Rescale the channels of `network` in place so that their activation ranges on `pixels` are similar.

    All channels of a tensor share one int8 scale, so one with a wide range costs the others their resolution.
    Each channel is divided by a factor, and the weights that read it are multiplied by the same factor.

    Args:
        network: The network to modify. It is left in evaluation mode.
        pixels: Calibration inputs, uint8 (N, H, W, 3).
    """
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    batch_norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    blocks = [_Block(*layers) for layers in zip(convolutions, batch_norms, strict=True)]
    ranges_by_layer = _measure_channel_ranges(network, batch_norms, pixels)
    for producers, consumers in _list_connections(network, blocks):
        ranges = torch.stack([ranges_by_layer[producer.batch_norm] for producer in producers]).amax(0)
        is_depthwise = all(consumer.convolution.groups > 1 for consumer in consumers)
        exponent = _DEPTHWISE_EXPONENT if is_depthwise else _DENSE_EXPONENT
        scale = (ranges / ranges.mean()).clamp(min=_MIN_RELATIVE_RANGE) ** exponent
        for producer in producers:
            for parameter in producer.batch_norm.parameters():
                parameter.div_(scale)
        for consumer in consumers:
            weight = consumer.convolution.weight  # (out channels, in channels in a group, height, width)
            weight.mul_(scale.view(-1, 1, 1, 1) if weight.shape[1] == 1 else scale.view(1, -1, 1, 1))


def _measure_channel_ranges(
    network: PatchClassifier, layers: list[nn.BatchNorm2d], pixels: Tensor
) -> dict[nn.Module, Tensor]:
    """Return, for each output channel of `layers`, the 99th percentile over `pixels` of its largest magnitude."""
    ranges_by_layer: dict[nn.Module, Tensor] = {}

    def record_range(layer: nn.Module, _inputs: object, feature_maps: Tensor) -> None:
        ranges_by_layer[layer] = feature_maps.abs().amax((2, 3)).quantile(0.99, 0)

    hooks = [layer.register_forward_hook(record_range) for layer in layers]
    network.eval()(pixels)
    for hook in hooks:
        hook.remove()
    return ranges_by_layer


def _list_connections(network: PatchClassifier, blocks: list[_Block]) -> list[_Connection]:
    """Pair each of `blocks`, which are in execution order, with the block that reads its output.

    The bottlenecks of a stage all add to one residual stream, so their projections form a single connection.
    """
    streams = []
    for stage in network.blocks:
        convolutions = [module for name, module in stage.named_modules() if name.endswith(".pw_proj.conv")]
        projections = [block for block in blocks if block.convolution in convolutions]
        if projections:
            streams.append(projections)
    connections = [
        _Connection([producer], [consumer])
        for producer, consumer in pairwise(blocks)
        if not any(producer in stream for stream in streams)
    ]
    for stream in streams:
        consumers = [consumer for producer, consumer in pairwise(blocks) if producer in stream]
        connections.append(_Connection(stream, consumers))
    return connections
