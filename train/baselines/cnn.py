"""Training a patch CNN as the paper does: stochastic gradient descent on a softmax, without augmentation."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edge.inference.model_metadata import ModelMetadata
from train.baselines.patches import (
    PATCH_SIZE_PIXELS,
    STRIDE_PIXELS,
    get_patch_labels,
    load_patch_pixels,
    select_patches,
)
from train.models.patch_cnn import CNN_2, PatchCNN
from train.training.loop import run_training_loop
from train.training.run_directory import CalibrationSamples, TrainingConfig, build_provenance, finish_run, start_run

BLAST_THRESHOLD = 0.5  # on a patch's blast probability
_BATCH_SIZE = 32
_LEARNING_RATE = 0.01
_MAX_CALIBRATION_SAMPLE_COUNT = 2000
_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train_cnn2_model(run_directory: Path, config: TrainingConfig) -> None:
    """Train CNN 2 as `config` specifies, resuming from the checkpoint in `run_directory`, and save it there.

    Raises:
        UserError: The datasets or the options are invalid, or the datasets do not give both kinds of patch.
    """
    examples = start_run(run_directory, config)
    patches = select_patches(examples, config.seed)
    pixels = load_patch_pixels(patches)
    labels = get_patch_labels(patches)
    network = train_patch_cnn(CNN_2, pixels, labels, config.epoch_count, config.seed, run_directory / "cnn2.pt").cpu()

    indices = np.random.default_rng(config.seed).permutation(len(patches))[:_MAX_CALIBRATION_SAMPLE_COUNT]
    groups = np.array([patches[index].example.group for index in indices])
    samples = CalibrationSamples(pixels[indices], labels[indices], groups)
    finish_run(run_directory, network, build_cnn_metadata(build_provenance(config, examples)), samples)


def train_patch_cnn(
    architecture: str, pixels: np.ndarray, labels: np.ndarray, epoch_count: int, seed: int, checkpoint_path: Path
) -> PatchCNN:
    """Return a new CNN of `architecture`, trained on `pixels` (N, 128, 128, 3) and binary `labels` (N,).

    Training runs on a GPU if there is one, and resumes from `checkpoint_path` if that file exists.
    """
    torch.manual_seed(seed)
    network = PatchCNN(architecture).to(_DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches_per_epoch = math.ceil(len(labels) / _BATCH_SIZE)

    def compute_loss(_rng: np.random.Generator, step: int) -> Tensor:
        epoch, batch_index = divmod(step, batches_per_epoch)
        epoch_order = np.random.default_rng([seed, epoch, 1]).permutation(len(labels))
        indices = np.array_split(epoch_order, batches_per_epoch)[batch_index]
        features = network.extract_features(torch.from_numpy(pixels[indices]).to(_DEVICE))
        return functional.cross_entropy(network.head(features), torch.from_numpy(labels[indices]).to(_DEVICE))

    optimizer = torch.optim.SGD(network.parameters(), _LEARNING_RATE, momentum=0.9, weight_decay=5e-4)
    step_count = epoch_count * batches_per_epoch
    run_training_loop(
        network, optimizer, compute_loss, step_count=step_count, seed=seed, checkpoint_path=checkpoint_path
    )
    return network


def predict_patches(network: PatchCNN, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the blast probabilities (N,) and the features (N, 2304) that `network` gives the patches in `pixels`."""
    with torch.no_grad():
        outputs = [network(batch.to(_DEVICE)) for batch in torch.from_numpy(pixels).split(_BATCH_SIZE)]
    probabilities, _, features = zip(*outputs)
    return torch.cat(probabilities).cpu().numpy(), torch.cat(features).cpu().numpy()


def build_cnn_metadata(provenance: dict[str, object]) -> ModelMetadata:
    """Return the metadata with which `edge` runs CNN 2 as a sliding window. `provenance` describes its training."""
    return ModelMetadata(
        name="cnn2",
        threshold=BLAST_THRESHOLD,
        patch_side=PATCH_SIZE_PIXELS,
        stride=STRIDE_PIXELS,
        has_proposal_network=False,
        context_factor=1.0,
        training=provenance,
    )
