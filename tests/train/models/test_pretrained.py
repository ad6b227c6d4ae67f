import socket

import pytest
import torch
from huggingface_hub import constants as hub_settings
from safetensors.torch import save_file

from edge.system.errors import UserError
from train.models import pretrained


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """Replace the Hub client with one that applies its timeouts to an unconnected socket, and returns a local file."""
    path = tmp_path / "model.safetensors"
    save_file({"weight": torch.ones(2)}, path)

    def download_file(repository, file_name):
        with socket.socket() as client:
            client.settimeout(hub_settings.HF_HUB_ETAG_TIMEOUT)
            client.settimeout(hub_settings.HF_HUB_DOWNLOAD_TIMEOUT)
        return path

    monkeypatch.setattr(pretrained, "hf_hub_download", download_file)


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_that_would_overflow_a_socket_does_not_break_the_download(mock_hub, monkeypatch, setting):
    monkeypatch.setattr(hub_settings, setting, 1_500_000_000)
    assert pretrained.download_weights("owner/model")["weight"].tolist() == [1, 1]


def test_an_ordinary_timeout_is_left_unchanged(mock_hub, monkeypatch):
    monkeypatch.setattr(hub_settings, "HF_HUB_ETAG_TIMEOUT", 45)
    pretrained.download_weights("owner/model")
    assert hub_settings.HF_HUB_ETAG_TIMEOUT == 45


def test_a_failed_download_suggests_training_without_pretrained_weights(monkeypatch):
    def fail_download(repository, file_name):
        raise ConnectionError("offline")

    monkeypatch.setattr(pretrained, "hf_hub_download", fail_download)
    with pytest.raises(UserError, match=r"Cannot download owner/model: offline.*--no-pretrained"):
        pretrained.download_weights("owner/model")
