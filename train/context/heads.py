"""Fitting the heads of the context classifier: one set without each fold, and one on all frames.

The sets are fitted together, as the first axis K of every weight, because they read the same batches.
"""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn
from torch.nn import functional

from edge.inference.context_classifier import ContextClassifier
from edge.inference.scores import compute_damage_scores
from edge.system.errors import UserError
from train.context.records import FrameRecord, compute_frame_weights, get_allowed_classes
from train.data.frames import FOLD_COUNT, NO_RICE

_MODEL_COUNT = FOLD_COUNT + 1
_HIDDEN_UNIT_COUNT = 48
_ATTENTION_HEAD_COUNT = 2
_CLASS_TOKEN_WEIGHT = 0.3  # The class token mostly describes the scene, which gives away the dataset.
_DROPOUT = 0.2
_LABEL_SMOOTHING = 0.03
_CROP_EPOCH_COUNT = 16
_PHOTO_EPOCH_COUNT = 10
_CROP_COMPONENT_COUNT = 96
_PHOTO_COMPONENT_COUNT = 48
_MAX_PROJECTION_SAMPLE_COUNT = 3000


class _CropHead(nn.Module):
    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        hidden_weights = torch.randn(feature_count, _MODEL_COUNT, _HIDDEN_UNIT_COUNT) * 0.5 / feature_count**0.5
        self.hidden_weights = nn.Parameter(hidden_weights)
        self.weights = nn.Parameter(torch.zeros(_MODEL_COUNT, feature_count + _HIDDEN_UNIT_COUNT, class_count))
        self.biases = nn.Parameter(torch.zeros(_MODEL_COUNT, 1, class_count))

    def forward(self, features: Tensor) -> Tensor:
        features = functional.dropout(features, _DROPOUT)  # (N, F)
        hidden = torch.einsum("nf,fkh->knh", features, self.hidden_weights).relu()  # (K, N, H)
        direct_weights, output_weights = self.weights.split([features.shape[1], _HIDDEN_UNIT_COUNT], 1)
        return torch.einsum("nf,kfc->knc", features, direct_weights) + hidden @ output_weights + self.biases


class _PhotoHead(nn.Module):
    def __init__(self, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(channel_count, _MODEL_COUNT, _ATTENTION_HEAD_COUNT) * 0.02)
        self.weights = nn.Parameter(torch.zeros(_MODEL_COUNT, (_ATTENTION_HEAD_COUNT + 1) * channel_count, class_count))
        self.biases = nn.Parameter(torch.zeros(_MODEL_COUNT, 1, class_count))
        head_scales = torch.tensor([1.0] * _ATTENTION_HEAD_COUNT + [_CLASS_TOKEN_WEIGHT])
        self.feature_scales = head_scales.repeat_interleave(channel_count)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.float()  # (N, 1 + cells, channels)
        cell_tokens = tokens[:, 1:]
        attention = (cell_tokens @ self.queries.flatten(1)).softmax(1)  # (N, cells, K * heads)
        pooled = (attention.mT @ cell_tokens).reshape(len(tokens), _MODEL_COUNT, -1).transpose(0, 1)
        features = torch.cat([pooled, tokens[:, 0].expand(_MODEL_COUNT, -1, -1)], 2) * self.feature_scales
        return functional.dropout(features, _DROPOUT) @ self.weights + self.biases  # (K, N, classes)


def fit_context_classifiers(
    records: Sequence[FrameRecord], diseases: Sequence[str], seed: int
) -> list[ContextClassifier]:
    """Return a classifier that never saw fold k at each index k, and then one that was fitted to all `records`.

    The standardization, the projections and the sampling weights are shared, and are computed from all folds.

    Raises:
        UserError: No record has a candidate.
    """
    if not any(len(record.survivors.boxes) for record in records):
        raise UserError("The base model finds no damage in any photo. Check the photos, or give another --base.")
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # Tiny attention weights would make each step many times slower.
    weights = compute_frame_weights(records)
    has_crops = [len(record.survivors.boxes) > 0 for record in records]
    has_tokens = [record.survivors.photo_tokens is not None for record in records]
    crop_records = [record for record, is_used in zip(records, has_crops) if is_used]
    photo_records = [record for record, is_used in zip(records, has_tokens) if is_used]
    crop_arrays = _fit_crop_heads(crop_records, weights[has_crops], seed)
    photo_arrays = _fit_photo_heads(photo_records, weights[has_tokens], diseases, seed)
    torch.set_flush_denormal(False)
    return [ContextClassifier(**crop, **photo) for crop, photo in zip(crop_arrays, photo_arrays)]


def _fit_crop_heads(
    records: Sequence[FrameRecord], frame_weights: np.ndarray, seed: int
) -> list[dict[str, np.ndarray]]:
    """Return the `crop_` fields of `ContextClassifier` for each model."""
    crop_counts = np.array([len(record.survivors.crop_features) for record in records])
    features = np.vstack([record.survivors.crop_features for record in records]).astype(np.float32)
    mean = features.mean(0)
    scale = features.std(0) + 1e-3
    features = (features - mean) / scale
    allowed_classes = np.vstack([record.allowed_classes[:count] for record, count in zip(records, crop_counts)])
    patch_probabilities = [record.survivors.patch_probabilities[:count] for record, count in zip(records, crop_counts)]
    # The head is needed most where the patch classifier sees damage.
    weights = np.repeat(frame_weights * crop_counts**-0.3, crop_counts)
    weights *= 0.2 + compute_damage_scores(np.vstack(patch_probabilities))
    folds = np.repeat([record.fold for record in records], crop_counts)

    head = _CropHead(features.shape[1], allowed_classes.shape[1])
    optimizer = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.5)
    _train_head(head, optimizer, torch.from_numpy(features), allowed_classes, weights, folds, 256, _CROP_EPOCH_COUNT)
    projection = _find_principal_axes(features, _CROP_COMPONENT_COUNT, seed)
    return [
        {
            "crop_mean": mean,
            "crop_scale": scale,
            "crop_hidden_weights": head.hidden_weights[:, index].detach().numpy(),
            "crop_weights": head.weights[index].detach().numpy(),
            "crop_biases": head.biases[index, 0].detach().numpy(),
            "crop_projection": projection,
        }
        for index in range(_MODEL_COUNT)
    ]


def _fit_photo_heads(
    records: Sequence[FrameRecord], weights: np.ndarray, diseases: Sequence[str], seed: int
) -> list[dict[str, np.ndarray]]:
    """Return the other fields of `ContextClassifier` for each model."""
    tokens = torch.stack([torch.tensor(record.survivors.photo_tokens) for record in records])  # float16
    sample = tokens[:: 1 + len(tokens) // 400].float()
    mean = sample.mean((0, 1))
    scale = sample.std((0, 1)) + 1e-3
    for batch in tokens.split(64):
        batch.copy_((batch.float() - mean) / scale)
    allowed_classes = np.zeros((len(records), len(diseases) + 2), bool)
    for row, record in zip(allowed_classes, records):
        if record.disease == NO_RICE:
            row[-1] = True
        else:
            row[:-1] = get_allowed_classes(record.disease, diseases)
    folds = np.array([record.fold for record in records])

    head = _PhotoHead(tokens.shape[2], allowed_classes.shape[1])
    optimizer = torch.optim.AdamW(head.parameters(), 2e-3, weight_decay=1.0)
    _train_head(head, optimizer, tokens, allowed_classes, weights, folds, 96, _PHOTO_EPOCH_COUNT)

    with torch.no_grad():
        sample = tokens[:: 1 + len(tokens) // 800].float()
        attention = (sample[:, 1:] @ head.queries[:, -1]).softmax(1)
        pooled = torch.cat([(attention.mT @ sample[:, 1:]).flatten(1), sample[:, 0]], 1) * head.feature_scales
    feature_scales = head.feature_scales.numpy()[:, None]
    projection = feature_scales * _find_principal_axes(pooled.numpy(), _PHOTO_COMPONENT_COUNT, seed)
    return [
        {
            "token_mean": mean.numpy(),
            "token_scale": scale.numpy(),
            "attention_queries": head.queries[:, index].detach().numpy(),
            "photo_weights": feature_scales * head.weights[index].detach().numpy(),
            "photo_biases": head.biases[index, 0].detach().numpy(),
            "photo_projection": projection,
        }
        for index in range(_MODEL_COUNT)
    ]


def _train_head(
    head: nn.Module,
    optimizer: torch.optim.Optimizer,
    inputs: Tensor,
    allowed_classes: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    batch_size: int,
    epoch_count: int,
) -> None:
    """Maximize the total probability of each input's `allowed_classes`, sampling `inputs` by their `weights`."""
    step_count = max(epoch_count * len(inputs) // batch_size, 100)
    learning_rate = optimizer.defaults["lr"]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=step_count, pct_start=0.1)
    is_forbidden = torch.from_numpy(~allowed_classes)
    is_visible = torch.from_numpy(folds != np.arange(_MODEL_COUNT)[:, None])  # (K, inputs)
    for indices in torch.multinomial(torch.from_numpy(weights), step_count * batch_size, True).split(batch_size):
        log_probabilities = head(inputs[indices]).log_softmax(-1)  # (K, N, classes)
        likelihoods = log_probabilities.masked_fill(is_forbidden[indices], -1e4).logsumexp(-1)
        losses = -(1 - _LABEL_SMOOTHING) * likelihoods - _LABEL_SMOOTHING * log_probabilities.mean(-1)
        mask = is_visible[:, indices]
        optimizer.zero_grad()
        ((losses * mask).sum(1) / mask.sum(1).clamp(min=1)).sum().backward()
        optimizer.step()
        schedule.step()


def _find_principal_axes(features: np.ndarray, component_count: int, seed: int) -> np.ndarray:
    """Return axes (features, components), scaled so that the projected `features` have a total variance of 1."""
    sample = features[:: 1 + len(features) // _MAX_PROJECTION_SAMPLE_COUNT]
    centered = sample - sample.mean(0)
    _, singular_values, axes = randomized_svd(centered, component_count, random_state=seed)
    total_variance = (singular_values**2).sum() / len(centered)
    return np.asarray(axes.T / np.sqrt(total_variance), np.float32)
