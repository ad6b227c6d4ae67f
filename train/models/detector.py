"""The detector's two fast networks.

The proposal network finds candidate damage in a whole photo. The patch classifier labels each candidate and refines
its box.

The attribute names of these modules are a stored format. They are the state-dict keys of checkpoints and the scopes
of ONNX node names, by which `train.export.quantization` selects the layers that stay in float.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from train.models.layers import Float32Convolution, build_conv_block, normalize_pixels
from train.models.pretrained import create_pretrained_network, create_untrained_network

PATCH_BACKBONE_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
PROPOSAL_STRIDE_PIXELS = 8
ANCHOR_SIZE_PIXELS = 16.0  # the proposal network predicts log(box side / this)
PATCH_SIZE_PIXELS = 64  # side of the patch classifier's input
CONTEXT_FACTOR = 2.0  # patch side / box side; enough to see whether a mark lies on a blade or between two
FEATURE_CHANNEL_COUNT = 160  # in the patch classifier's last feature map
_BACKBONE_STAGE_COUNT = 3  # of five


class ProposalNetwork(nn.Module):
    """A fully convolutional damage detector that is small enough to run on a whole photo."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv_block(3, 16, kernel_size=4, stride=4),
            build_conv_block(16, 32, kernel_size=3, stride=2),
            build_conv_block(32, 32, kernel_size=3),
            build_conv_block(32, 32, kernel_size=3),
        )
        self.head = nn.Conv2d(32, 6, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0, 0]))  # a low prior, since lesions are rare

    def forward(self, tiles: Tensor) -> Tensor:
        """Return the raw predictions for uint8 `tiles` (N, H, W, 3), with shape (N, H/8, W/8, 6).

        The channels are the damage logit, the centre's x and y offset in cells, the log width and height relative
        to the anchor, and the plant logit.
        """
        return self.head(self.body(normalize_pixels(tiles))).permute(0, 2, 3, 1).float()

    def predict_cells(self, tiles: Tensor) -> Tensor:
        """Return the output of `forward` in the units that `edge` reads: probabilities and pixels."""
        damage_logits, offsets, log_sizes, plant_logits = self.forward(tiles).split([1, 2, 2, 1], -1)
        sizes = log_sizes.clamp(-2, 2).exp() * ANCHOR_SIZE_PIXELS
        return torch.cat([damage_logits.sigmoid(), offsets * PROPOSAL_STRIDE_PIXELS, sizes, plant_logits.sigmoid()], -1)


class PatchOutput(NamedTuple):
    """The patch classifier's output for a batch of N patches."""

    logits: Tensor  # (N, classes)
    box_offsets: Tensor  # (N, 4): the lesion's centre relative to the patch's, and its log size, in half patches
    features: Tensor  # (N, 240), for the SVM head
    feature_maps: Tensor  # (N, FEATURE_CHANNEL_COUNT, 4, 4)


class PatchClassifier(nn.Module):
    """Classifies a patch that is centred on one candidate, and refines its box.

    Its backbone is MobileNetV4-conv-small up to stride 16.
    """

    def __init__(self, class_count: int, is_pretrained: bool = False) -> None:
        """Create the network for `class_count` classes. The backbone has ImageNet weights if `is_pretrained`.

        Raises:
            UserError: The pretrained weights cannot be downloaded.
        """
        super().__init__()
        backbone = _create_backbone(is_pretrained)
        self.stem = nn.Sequential(backbone.get_submodule("conv_stem"), backbone.get_submodule("bn1"))
        self.blocks = nn.Sequential(*list(backbone.get_submodule("blocks").children())[:_BACKBONE_STAGE_COUNT])
        self.widen = build_conv_block(96, FEATURE_CHANNEL_COUNT)
        self.dropout = nn.Dropout(0.2)
        self.classify = nn.Linear(2 * FEATURE_CHANNEL_COUNT, class_count)
        self.place = nn.Linear(4 * FEATURE_CHANNEL_COUNT, 4)  # the box regression head

    def forward(self, patches: Tensor) -> PatchOutput:
        """Classify uint8 `patches` of shape (N, 64, 64, 3)."""
        stem = self.stem(normalize_pixels(patches))  # (N, 32, 32, 32)
        first_stage = self.blocks[0](stem)  # (N, 32, 16, 16)
        second_stage = self.blocks[1](first_stage)  # (N, 64, 8, 8)
        feature_maps = self.widen(self.blocks[2](second_stage))  # (N, 160, 4, 4)
        embedding = pool_features(feature_maps)  # (N, 320)
        # The last layer discards whatever the training photos did not need. Another field may need it, so the SVM
        # head gets the early layers' colours and textures, and only 48 channels of the last layer.
        features = torch.cat([pool_features(first_stage), pool_features(second_stage), embedding[:, :48]], 1)
        box_offsets = self.place(feature_maps[:, :, 1:3, 1:3].flatten(1)) * 0.2
        logits = self.classify(self.dropout(embedding))
        return PatchOutput(logits.float(), box_offsets.float(), features, feature_maps)


def _create_backbone(is_pretrained: bool) -> nn.Module:
    """Return the whole of MobileNetV4-conv-small, prepared for training on a CPU."""
    create_network = create_pretrained_network if is_pretrained else create_untrained_network
    backbone = create_network(PATCH_BACKBONE_NAME)
    convolutions = {name: module for name, module in backbone.named_modules() if isinstance(module, nn.Conv2d)}
    for name, convolution in convolutions.items():
        if not is_pretrained:
            convolution.reset_parameters()  # The learning rates suit PyTorch's initialisation, and timm's differs.
        if convolution.kernel_size == (5, 5):
            # A 5x5 depthwise gradient is eight times faster in float32 than in bfloat16.
            backbone.set_submodule(name, Float32Convolution(convolution))
    return backbone


def pool_features(feature_maps: Tensor) -> Tensor:
    """Average `feature_maps` (N, C, H, W) over the central quarter, where the lesion is, and over the whole area.

    Returns:
        The two means side by side, (N, 2C).
    """
    margin = int(feature_maps.shape[2]) // 4
    center_mean = feature_maps[:, :, margin:-margin, margin:-margin].mean((2, 3))
    return torch.cat([center_mean, feature_maps.mean((2, 3))], 1)


class Detector(nn.Module):
    """The two networks as one module, with the inputs and outputs that `edge` expects of a model file."""

    def __init__(self, proposal_network: ProposalNetwork, patch_classifier: PatchClassifier) -> None:
        super().__init__()
        # These attribute names are the prefixes of the node and weight names in every model file.
        self.screen = proposal_network
        self.verifier = patch_classifier

    def forward(self, patches: Tensor, tiles: Tensor) -> tuple[Tensor, ...]:
        """Run each network on its own input. Return probabilities, box offsets, features and cells."""
        output = self.verifier(patches)
        return output.logits.softmax(1), output.box_offsets, output.features, self.screen.predict_cells(tiles)
