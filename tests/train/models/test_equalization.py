import torch

from train.models.detector import PatchClassifier
from train.models.equalization import equalize_channels


@torch.no_grad()
def test_equalization_changes_the_weights_but_not_the_float_output():
    torch.manual_seed(0)
    network = PatchClassifier(3)
    pixels = torch.randint(0, 255, (8, 64, 64, 3), dtype=torch.uint8)
    for _ in range(40):
        network(pixels)  # updates the running statistics of the batch normalisations
    network.eval()
    expected_output = network(pixels).feature_maps
    original_weights = network.stem[1].weight.clone()

    equalize_channels(network, pixels)

    assert not torch.equal(network.stem[1].weight, original_weights)
    torch.testing.assert_close(network(pixels).feature_maps, expected_output, atol=1e-3, rtol=1e-3)
