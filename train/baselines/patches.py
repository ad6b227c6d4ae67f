"""Cutting, labelling and balancing the paper's 128 px patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from edge.inference.boxes import compute_intersection_area, get_sizes
from edge.inference.tiling import extract_patches, generate_sliding_windows
from edge.system.errors import UserError
from edge.system.tables import escape_formula, write_csv
from train.data.dataset import Example, interleave_by_key

PATCH_SIZE_PIXELS = 128
STRIDE_PIXELS = 96
MAX_PATCH_COUNT = 20_000  # the training time of an SVM grows with the square of this
_MIN_POSITIVE_OVERLAP = 0.5  # of the lesion's box or of the window, whichever is smaller
_MANIFEST_COLUMNS = ("path", "split", "label", "group", "photo", "photo_label", "x", "y")


@dataclass(frozen=True)
class Patch:
    """A labelled window of a photo."""

    example: Example
    extent: tuple[float, ...] | None  # left, top, right, bottom; None if the whole picture is a ready-made patch
    is_positive: bool


def select_patches(examples: Sequence[Example], seed: int) -> list[Patch]:
    """Return, for each split of `examples`, its ready-made patches, its positive windows and as many negative ones.

    The result is sorted by photo and position. `seed` determines which negative windows are taken.

    Raises:
        UserError: There are no positive patches, no negative ones, or more than `MAX_PATCH_COUNT`.
    """
    rng = np.random.default_rng(seed)
    distinct_examples = list({example.digest: example for example in examples}.values())
    selected_patches: list[Patch] = []
    for split in sorted({example.split for example in distinct_examples}):
        split_examples = [example for example in distinct_examples if example.split == split]
        patches = [patch for example in split_examples for patch in label_windows(example)]
        selected_patches += [patch for patch in patches if not patch.extent]
        selected_patches += _balance_patches([patch for patch in patches if patch.extent], rng)
    if len({patch.is_positive for patch in selected_patches}) < 2:
        raise UserError(
            "Both positive and negative patches are needed."
            " Give photos with blast boxes, or directories named positive and negative."
        )
    if len(selected_patches) > MAX_PATCH_COUNT:
        raise UserError(
            f"{len(selected_patches):,} patches are over the limit of {MAX_PATCH_COUNT:,}. Give fewer photos."
        )
    return sorted(selected_patches, key=lambda patch: (patch.example.path, patch.extent or ()))


def label_windows(example: Example) -> list[Patch]:
    """Return the sliding windows of `example` that clearly contain blast, and those that do not touch it.

    A blast photo without boxes gives no windows, since any of them might contain a lesion.
    """
    image = example.load_image()
    if example.is_patch(image.size):
        return [Patch(example, None, is_positive=example.kind == "blast")]
    boxes = example.get_boxes("blast", *image.size)
    if min(image.size) < PATCH_SIZE_PIXELS or (example.kind == "blast" and not len(boxes)):
        return []

    extents = generate_sliding_windows([image], PATCH_SIZE_PIXELS, STRIDE_PIXELS)
    crowd_boxes = np.array([region.box for region in example.crowd_regions if region.kind == "blast"]).reshape(-1, 4)
    box_overlaps = compute_intersection_area(extents[:, None], boxes)  # (windows, boxes)
    crowd_overlaps = compute_intersection_area(extents[:, None], crowd_boxes * np.tile(image.size, 2))
    min_overlaps = _MIN_POSITIVE_OVERLAP * np.minimum(get_sizes(boxes).prod(-1), PATCH_SIZE_PIXELS**2)
    is_positive = (box_overlaps >= min_overlaps).any(1)
    is_negative = ~box_overlaps.any(1) & ~crowd_overlaps.any(1)
    return [
        Patch(example, tuple(extents[index].tolist()), bool(is_positive[index]))
        for index in np.flatnonzero(is_positive | is_negative)
    ]


def _balance_patches(patches: list[Patch], rng: np.random.Generator) -> list[Patch]:
    """Return the positive `patches` and as many negative ones, spread evenly over photo kinds and then over photos."""
    positives = [patch for patch in patches if patch.is_positive]
    negatives = [patches[index] for index in rng.permutation(len(patches)) if not patches[index].is_positive]
    negatives = interleave_by_key(negatives, lambda patch: patch.example.path)
    negatives = interleave_by_key(negatives, lambda patch: patch.example.kind)
    return positives + negatives[: len(positives)]


def load_patch_pixels(patches: Sequence[Patch]) -> np.ndarray:
    """Return `patches` as uint8 (N, 128, 128, 3). A photo is decoded once if its patches are adjacent."""
    arrays = []
    for example, photo_patches in groupby(patches, lambda patch: patch.example):
        extents = [patch.extent for patch in photo_patches]
        image = example.load_image()
        if extents[0]:
            arrays.append(extract_patches([image], np.array(extents), PATCH_SIZE_PIXELS))
        else:
            arrays.append(np.asarray(image.resize((PATCH_SIZE_PIXELS, PATCH_SIZE_PIXELS)))[None])
    return np.concatenate(arrays)


def get_patch_labels(patches: Sequence[Patch]) -> np.ndarray:
    """Return 1 for each of `patches` that is positive, and 0 for each that is negative."""
    return np.array([patch.is_positive for patch in patches], int)


def write_patches(patches: Sequence[Patch], output_directory: Path) -> None:
    """Save `patches` as SPLIT/LABEL/NUMBER.png in `output_directory`, with a photos.csv of their photos and groups."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / "photos.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        rows = _save_patch_images(patches, output_directory)
        write_csv(stream, _MANIFEST_COLUMNS, rows, byte_order_mark=False, line_terminator="\r\n")


def _save_patch_images(patches: Sequence[Patch], output_directory: Path) -> Iterator[list[object]]:
    """Save each of `patches` as a PNG file, and yield its row of the manifest."""
    for index, (patch, pixels) in enumerate(zip(patches, load_patch_pixels(patches))):
        example = patch.example
        label = "positive" if patch.is_positive else "negative"
        split_directory = example.split if example.split.isalnum() else ""
        relative_path = Path(split_directory, label, f"{index:05}.png")
        (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(output_directory / relative_path, compress_level=1)
        left, top = patch.extent[:2] if patch.extent else (0, 0)
        group = escape_formula(example.group)
        yield [relative_path.as_posix(), example.split, label, group, example.path, example.kind, int(left), int(top)]
