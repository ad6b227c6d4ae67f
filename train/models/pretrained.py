"""Creating `timm` networks, and downloading their pretrained weights from the Hugging Face Hub."""

from typing import Any

import timm
from huggingface_hub import constants as hub_settings
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from edge.system.errors import UserError

# Sockets poll with a 32-bit count of milliseconds, so a timeout above 24.8 days raises OverflowError.
MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def download_weights(repository: str) -> dict[str, Tensor]:
    """Return the state dict in `model.safetensors` of the Hub repository `repository`.

    The file is cached, so only the first call needs a connection.

    Raises:
        UserError: The file is not cached and cannot be downloaded.
    """
    _clamp_hub_timeouts()
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise UserError(f"Cannot download {repository}: {error}. Connect, or use --no-pretrained.") from None


def _clamp_hub_timeouts() -> None:
    """Limit the timeouts that the Hub client read from the environment to `MAX_TIMEOUT_SECONDS`.

    The client lets the environment override its `etag_timeout` argument, so the settings themselves must change.
    """
    hub_settings.HF_HUB_ETAG_TIMEOUT = min(hub_settings.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    hub_settings.HF_HUB_DOWNLOAD_TIMEOUT = min(hub_settings.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)


def create_untrained_network(name: str, **options: Any) -> nn.Module:
    """Return the `timm` network `name` with random weights and no classifier. `options` go to `timm`."""
    return timm.create_model(name, pretrained=False, num_classes=0, **options)


def create_pretrained_network(name: str, **options: Any) -> nn.Module:
    """Return the `timm` network `name` with its pretrained weights and no classifier. `options` go to `timm`.

    Raises:
        UserError: The weights are not cached and cannot be downloaded.
    """
    weights = download_weights(f"timm/{name}")
    return timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"state_dict": weights}, num_classes=0, **options
    )
