"""The patch classifier's distillation teacher: the first blocks of DINOv2, which is too large for the device.

The attribute names of these modules are the state-dict keys of `teacher.pt`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.models.layers import normalize_pixels, use_mixed_precision
from train.models.pretrained import create_pretrained_network, create_untrained_network

TEACHER_BACKBONE_NAME = "vit_small_patch14_dinov2.lvd142m"
TOKEN_WIDTH = 384
EMBEDDING_WIDTH = 3 * TOKEN_WIDTH  # the class token, the mean of the central tokens, and the mean of all tokens
FROZEN_BLOCK_COUNT = 2  # the first blocks would hardly change in training
_BLOCK_COUNT = 7
_TOKEN_SIZE_PIXELS = 14
_GRID_SIZE = 5  # tokens along each side of a patch
_INPUT_SIZE_PIXELS = _TOKEN_SIZE_PIXELS * _GRID_SIZE


class TeacherOutput(NamedTuple):
    """The teacher's output for a batch of N patches."""

    logits: Tensor  # (N, classes)
    embedding: Tensor  # (N, EMBEDDING_WIDTH), standardised
    feature_maps: Tensor  # (N, TOKEN_WIDTH, 5, 5)


class Teacher(nn.Module):
    """A truncated DINOv2 with a classification head, for the same patches as the patch classifier."""

    def __init__(self, class_count: int, is_pretrained: bool = False) -> None:
        """Create the network for `class_count` classes. The backbone has DINOv2's weights if `is_pretrained`.

        Raises:
            UserError: The pretrained weights cannot be downloaded.
        """
        super().__init__()
        create_network = create_pretrained_network if is_pretrained else create_untrained_network
        backbone = create_network(TEACHER_BACKBONE_NAME, img_size=_INPUT_SIZE_PIXELS)
        self.patch_embedding = backbone.get_submodule("patch_embed").requires_grad_(False)
        self.class_token = backbone.get_parameter("cls_token").requires_grad_(False)
        self.position_embeddings = backbone.get_parameter("pos_embed").requires_grad_(False)
        self.blocks = nn.Sequential(*list(backbone.get_submodule("blocks").children())[:_BLOCK_COUNT])
        for block in self.blocks:
            _fold_layer_scales(block)
        self.blocks[:FROZEN_BLOCK_COUNT].requires_grad_(False)
        self.standardise = nn.BatchNorm1d(EMBEDDING_WIDTH, affine=False)
        self.classify = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(EMBEDDING_WIDTH, 256), nn.GELU(), nn.Dropout(0.2), nn.Linear(256, class_count)
        )

    def forward(self, patches: Tensor) -> TeacherOutput:
        """Classify uint8 `patches` of shape (N, H, W, 3), which are resized to the token grid."""
        inputs = functional.interpolate(normalize_pixels(patches), _INPUT_SIZE_PIXELS, mode="bilinear")
        grid_tokens = self.patch_embedding(inputs)  # (N, 25, 384)
        class_tokens = self.class_token.expand(len(patches), -1, -1)
        tokens = torch.cat([class_tokens, grid_tokens], 1) + self.position_embeddings  # (N, 26, 384)
        with use_mixed_precision():
            tokens = functional.layer_norm(self.blocks(tokens).float(), (TOKEN_WIDTH,))
        feature_maps = tokens[:, 1:].transpose(1, 2).unflatten(2, (_GRID_SIZE, _GRID_SIZE))  # (N, 384, 5, 5)
        pooled = [tokens[:, 0], feature_maps[..., 1:-1, 1:-1].mean((2, 3)), feature_maps.mean((2, 3))]
        embedding = self.standardise(torch.cat(pooled, 1))
        return TeacherOutput(self.classify(embedding), embedding, feature_maps)


@torch.no_grad()
def _fold_layer_scales(block: nn.Module) -> None:
    """Merge each layer scale of the transformer `block` into the linear layer before it.

    The output does not change. A separate scale would also scale that layer's updates, and so its learning rate.
    """
    for scale_name, linear_name in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
        scale = block.get_parameter(f"{scale_name}.gamma")
        block.get_parameter(f"{linear_name}.weight").mul_(scale[:, None])
        block.get_parameter(f"{linear_name}.bias").mul_(scale)
        block.set_submodule(scale_name, nn.Identity())
