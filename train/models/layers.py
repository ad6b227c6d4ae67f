"""Operations and layers that several networks share."""

import torch
from torch import Tensor, nn

# Close to ImageNet's statistics. They are also a valid uint8 zero point and inverse scale, which lets export
# remove the normalisation from the int8 graph.
PIXEL_MEAN = 114
PIXEL_STD = 58.0


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 `pixels` of shape (N, H, W, 3) to standardised floats of shape (N, 3, H, W)."""
    return (pixels.permute(0, 3, 1, 2).float() - PIXEL_MEAN) / PIXEL_STD


def use_mixed_precision() -> torch.autocast:
    """Return a context that computes in bfloat16 if the CPU supports it, and otherwise changes nothing.

    Native bfloat16 is over twice as fast as float32, but emulated bfloat16 is far slower.
    """
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", enabled=has_bfloat16)


class Float32Convolution(nn.Module):
    """A wrapper that excludes `convolution` from autocast."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Convolve `feature_maps` (N, C, H, W) in float32."""
        with torch.autocast("cpu", enabled=False):
            return self.convolution(feature_maps.float())


def build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Sequential:
    """Return a convolution, a batch normalisation and a ReLU, in that order."""
    padding = 0 if kernel_size == stride else kernel_size // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
