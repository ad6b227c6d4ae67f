"""The quality network: a frozen backbone, and small heads for the frame's content, its faults and its plant cover."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.models.pretrained import create_pretrained_network

BACKBONE_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"

_PIXEL_MEAN = 114
_PIXEL_STANDARD_DEVIATION = 58.0
_PATCH_WIDTH = 32
_CONTEXT_WIDTH = 32
_HIDDEN_WIDTH = 96
_COVER_WIDTH = 16


class Backbone(nn.Module):
    """The frozen ImageNet network that describes a thumbnail."""

    def __init__(self) -> None:
        """Load the pretrained weights, or raise UserError if they cannot be downloaded."""
        super().__init__()
        network = create_pretrained_network(BACKBONE_NAME)
        stages = list(network.get_submodule("blocks").children())
        self.stem = nn.Sequential(network.get_submodule("conv_stem"), network.get_submodule("bn1"), stages[0])
        self.stages = nn.ModuleList(stages[1:])
        self.requires_grad_(False)
        self.eval()

    def compute_early_maps(self, thumbnails: Tensor) -> Tensor:
        """Map uint8 `thumbnails` (N, 160, 160, 3) to the first stage's feature maps (N, 32, 40, 40)."""
        return self.stem((thumbnails.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_STANDARD_DEVIATION)

    def forward(self, thumbnails: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings (N, 1248) of `thumbnails`, and the result of `compute_early_maps`."""
        early_maps = self.compute_early_maps(thumbnails)
        maps = early_maps
        stage_means = []
        for stage in self.stages:
            maps = stage(maps)
            stage_means.append(functional.adaptive_avg_pool2d(maps, 1).flatten(1))
        # The last stage ends in a ReLU. The square root evens out its long-tailed activations.
        stage_means[-1] = stage_means[-1].sqrt()
        return torch.cat(stage_means, 1), early_maps


class Standardizer(nn.Module):
    """Gives each feature, on the last axis, the mean 0 and about the variance 1 over `samples`."""

    def __init__(self, samples: Tensor) -> None:
        super().__init__()
        rows = samples.flatten(0, -2)
        self.mean = nn.Buffer(rows.mean(0))
        self.scale = nn.Buffer(1 / (rows.std(0) + 0.02))

    def forward(self, features: Tensor) -> Tensor:
        """Standardize `features`."""
        return (features - self.mean) * self.scale


class TextureEncoder(nn.Module):
    """Encodes each patch's statistics, and pools the patches. The maximum tells whether any part is sharp."""

    def __init__(self, textures: Tensor) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Standardizer(textures),
            nn.Linear(textures.shape[-1], _PATCH_WIDTH),
            nn.ReLU(),
            nn.Linear(_PATCH_WIDTH, _PATCH_WIDTH),
            nn.ReLU(),
        )

    def forward(self, textures: Tensor) -> Tensor:
        """Map `textures` (N, patches, statistics) to one vector for each frame."""
        patches = self.layers(textures)  # (N, patches, width)
        return torch.cat([patches.mean(1), patches.amax(1)], 1)


class FaultHead(nn.Module):
    """Gives a logit for each fault. The embedding tells it at which scale the frame must be sharp."""

    def __init__(self, embeddings: Tensor, fine: Tensor, coarse: Tensor, statistics: Tensor, fault_count: int) -> None:
        """Take the sizes and the standardization from training inputs, which are as in `forward`."""
        super().__init__()
        self.context = nn.Sequential(
            Standardizer(embeddings), nn.Dropout(0.3), nn.Linear(embeddings.shape[1], _CONTEXT_WIDTH), nn.Dropout(0.2)
        )
        self.fine_encoder = TextureEncoder(fine)
        self.coarse_encoder = TextureEncoder(coarse)
        self.standardizer = Standardizer(statistics)
        self.classifier = nn.Sequential(
            nn.Linear(_CONTEXT_WIDTH + 4 * _PATCH_WIDTH + statistics.shape[1], _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(_HIDDEN_WIDTH, fault_count),
        )

    def forward(self, embeddings: Tensor, fine: Tensor, coarse: Tensor, statistics: Tensor) -> Tensor:
        """Map the backbone's `embeddings` and the statistics of `FrameFeatures` to logits (N, fault_count)."""
        parts = [self.context(embeddings), self.fine_encoder(fine), self.coarse_encoder(coarse)]
        return self.classifier(torch.cat([*parts, self.standardizer(statistics)], 1))


def create_cover_head(pixel_features: Tensor) -> nn.Module:
    """Return an untrained head that maps a row like those of `pixel_features` to the logit of "plant"."""
    return nn.Sequential(
        Standardizer(pixel_features),
        nn.Linear(pixel_features.shape[-1], _COVER_WIDTH),
        nn.ReLU(),
        nn.Linear(_COVER_WIDTH, _COVER_WIDTH),
        nn.ReLU(),
        nn.Linear(_COVER_WIDTH, 1),
    )


def compute_pixel_features(pixel_samples: Tensor, early_maps: Tensor) -> Tensor:
    """Describe each of the uint8 `pixel_samples` (N, 80, 80, 3) by its color and surroundings: (N, 6400, features)."""
    colors = torch.log(pixel_samples.permute(0, 3, 1, 2).float() + 16)
    brightness = colors.mean(1, keepdim=True)
    colors = torch.cat([brightness, colors - brightness], 1)
    frame_colors = colors.mean((2, 3), keepdim=True).expand_as(colors)
    surroundings = functional.interpolate(early_maps, scale_factor=2.0)
    return torch.cat([colors, frame_colors, surroundings], 1).flatten(2).transpose(1, 2)
