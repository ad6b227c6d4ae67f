"""The two patch CNNs of Liang et al.

The paper fixes the sequence of layers. The widths, kernel sizes and dropout rates are this project's choices.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from train.models.layers import normalize_pixels

CNN_1 = "CNN 1"
CNN_2 = "CNN 2"
HIDDEN_WIDTHS = {CNN_1: (256, 64), CNN_2: (128,)}  # of the fully connected layers, by architecture
_FEATURE_COUNT = 64 * 6 * 6
# Box offsets that select the whole window: no shift, and a side of two half patches.
_FULL_WINDOW_OFFSETS = torch.tensor([1.0, 1.0, 2.0, 2.0]).log()


class PatchCNN(nn.Module):
    """A binary blast classifier for 128 px patches. `architecture` is a key of `HIDDEN_WIDTHS`.

    The attribute names `stages` and `head` are state-dict keys and ONNX node scopes.
    """

    def __init__(self, architecture: str) -> None:
        super().__init__()
        # Pooling before the ReLU gives the same result as the usual order, and is cheaper.
        self.stages = nn.Sequential(
            *(nn.Conv2d(3, 8, 5), nn.MaxPool2d(2), nn.ReLU()),  # (8, 62, 62)
            *(nn.Conv2d(8, 16, 3), nn.MaxPool2d(2), nn.ReLU()),  # (16, 30, 30)
            *(nn.Conv2d(16, 32, 3), nn.Dropout2d(0.1), nn.MaxPool2d(2), nn.ReLU()),  # (32, 14, 14)
            *(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.ReLU()),  # (64, 6, 6)
        )
        widths = (_FEATURE_COUNT, *HIDDEN_WIDTHS[architecture])
        hidden_layers: list[nn.Module] = []
        for in_width, out_width in pairwise(widths):
            hidden_layers += [nn.Linear(in_width, out_width), nn.ReLU()]
        self.head = nn.Sequential(*hidden_layers, nn.Dropout(0.5), nn.Linear(widths[-1], 2))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_in", nonlinearity="linear")

    def extract_features(self, patches: Tensor) -> Tensor:
        """Return the last pooling layer's output, (N, 2304), for uint8 `patches` of shape (N, 128, 128, 3)."""
        return self.stages(normalize_pixels(patches)).flatten(1)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs that `edge` expects: blast probabilities (N,), box offsets (N, 4) and features."""
        features = self.extract_features(patches)
        probabilities = self.head(features).softmax(1)[:, 1]
        # Multiplying by 0 gives the constant offsets a dynamic batch dimension in the ONNX graph.
        box_offsets = features[:, :4] * 0 + _FULL_WINDOW_OFFSETS.to(features.device)
        return probabilities, box_offsets, features
