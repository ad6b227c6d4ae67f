"""Fitting the heads of the quality network. The backbone is frozen, so each takes under a minute."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

from edge.imaging import reasons
from edge.imaging.frame_analysis import SAMPLE_GRID_SIDE, extract_frame_features
from edge.inference.frame_quality import FAULT_REASONS
from train.data import cover_frames, quality_frames
from train.data.dataset import Example
from train.models.quality import Backbone, FaultHead, Standardizer, compute_pixel_features, create_cover_head
from train.training.quality_features import (
    MOSAIC_SOURCE,
    NO_RICE_CLASS,
    USABLE,
    FeatureTable,
    sample_examples_by_source,
)

_PEAK_LEARNING_RATE = 5e-3
_BATCH_SIZE = 128
_CONTENT_REGULARIZATION = 100.0
_FAULT_STEP_COUNT = 3000
_COVER_STEP_COUNT = 2500
_COVER_BATCH_SIZE = 1024
# Sampling weights. Real photos must not be refused, and the few mosaics stand for the pole camera.
_ORIGINAL_PHOTO_WEIGHT = 1.5
_MOSAIC_WEIGHT = 2.0
_COVER_PHOTOS_PER_SOURCE = 40  # of those without a mask
_FRAMES_PER_MASK = 3
_PIXELS_PER_FRAME = 400


def fit_content_head(table: FeatureTable) -> nn.Module:
    """Return a logistic regression from an embedding to the logit of "no rice", fitted to the frames of `table`."""
    embeddings = torch.from_numpy(table.embeddings)
    standardizer = Standardizer(embeddings)
    regression = LogisticRegression(alpha=_CONTENT_REGULARIZATION, max_iter=300)
    regression.fit(standardizer(embeddings).numpy(), table.labels == reasons.NO_RICE)
    layer = nn.Linear(embeddings.shape[1], 1)
    layer.load_state_dict({"weight": torch.tensor(regression.coef_), "bias": torch.tensor(regression.intercept_)})
    return nn.Sequential(standardizer, layer)


def fit_fault_head(table: FeatureTable, seed: int) -> FaultHead:
    """Return a head that gives the logit of each of FAULT_REASONS, fitted to the frames of rice in `table`."""
    torch.manual_seed(seed)
    table = table.select_rows(table.labels != reasons.NO_RICE)
    inputs = table.get_inputs()
    embeddings, fine, coarse, statistics = inputs
    head = FaultHead(embeddings, fine, coarse, statistics, len(FAULT_REASONS))
    class_labels = [USABLE, *FAULT_REASONS]
    targets = torch.tensor([class_labels.index(label) for label in table.labels])
    weights = torch.ones(len(targets))
    weights[table.is_original] = _ORIGINAL_PHOTO_WEIGHT
    weights[table.sources == MOSAIC_SOURCE] = _MOSAIC_WEIGHT

    def compute_loss() -> Tensor:
        rows = torch.multinomial(weights, _BATCH_SIZE, replacement=True)
        # A usable frame has the logit 0, so each fault's logit is its log odds against being usable.
        logits = functional.pad(head(*(column[rows] for column in inputs)), (1, 0))
        return functional.cross_entropy(logits, targets[rows])

    _minimize_loss(head, compute_loss, _FAULT_STEP_COUNT, weight_decay=0.1)
    return head


def collect_cover_pixels(
    examples: Sequence[Example], wide_sources: Collection[str], backbone: Backbone, seed: int
) -> tuple[Tensor, Tensor]:
    """Return the features (N, features) of pixels from `examples` and drawings, and whether each is a plant (N,).

    Raises:
        UserError: A photo cannot be decoded.
    """
    rng = np.random.default_rng(seed)
    rice_examples = [example for example in examples if example.disease != NO_RICE_CLASS]
    mask_paths = {example.path: cover_frames.find_vegetation_mask(example) for example in rice_examples}
    selected_examples = [example for example in rice_examples if mask_paths[example.path]] * _FRAMES_PER_MASK
    unmasked_examples = [example for example in rice_examples if not mask_paths[example.path]]
    for source_examples in sample_examples_by_source(unmasked_examples, _COVER_PHOTOS_PER_SOURCE, seed).values():
        selected_examples += source_examples

    samples = []
    for example in selected_examples:
        view = quality_frames.load_view(example, example.source in wide_sources)
        samples.append(
            _sample_labelled_pixels(view, cover_frames.label_pixels(view, mask_paths[example.path]), backbone, rng)
        )
    for canopy in quality_frames.draw_canopy_views(rng, count_per_size=5):
        for view in (canopy, quality_frames.draw_close_up_view(canopy, rng)):
            samples.append(_sample_labelled_pixels(view, cover_frames.label_pixels(view, None), backbone, rng))
    features, targets = zip(*samples)
    return torch.cat(features), torch.cat(targets)


def fit_cover_head(pixel_features: Tensor, targets: Tensor, seed: int) -> nn.Module:
    """Return a head that gives the logit of "plant", fitted to the result of `collect_cover_pixels`."""
    torch.manual_seed(seed)
    head = create_cover_head(pixel_features)

    def compute_loss() -> Tensor:
        rows = torch.randint(len(targets), (_COVER_BATCH_SIZE,))
        return functional.binary_cross_entropy_with_logits(head(pixel_features[rows])[:, 0], targets[rows])

    _minimize_loss(head, compute_loss, _COVER_STEP_COUNT, weight_decay=0.02)
    return head


def _sample_labelled_pixels(
    view: quality_frames.View, labels: np.ndarray, backbone: Backbone, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Augment `view`, and return the features and the targets of a sample of its labelled pixels."""
    view, labels = cover_frames.augment_labelled_view(view, labels, rng)
    features = extract_frame_features(view.build_levels())
    early_maps = backbone.compute_early_maps(torch.tensor(features.thumbnail[None]))
    pixel_features = compute_pixel_features(torch.tensor(features.pixel_samples[None]), early_maps)[0]
    grid_size = (SAMPLE_GRID_SIDE, SAMPLE_GRID_SIDE)
    grid_labels = np.asarray(Image.fromarray(labels).resize(grid_size, Image.Resampling.NEAREST)).ravel()
    indices = rng.permutation(np.flatnonzero(grid_labels != cover_frames.UNLABELLED_PIXEL))[:_PIXELS_PER_FRAME]
    return pixel_features[indices], torch.from_numpy(grid_labels[indices] == cover_frames.PLANT_PIXEL).float()


def _minimize_loss(head: nn.Module, compute_loss: Callable[[], Tensor], step_count: int, weight_decay: float) -> None:
    """Train `head` for `step_count` steps, and leave it frozen in evaluation mode."""
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_LEARNING_RATE, step_count, pct_start=0.1)
    torch.set_flush_denormal(True)  # confident predictions give subnormal gradients, which are slow
    head.train()
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
        schedule.step()
    torch.set_flush_denormal(False)
    head.eval().requires_grad_(False)
