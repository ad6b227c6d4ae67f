"""Frames with a label for each pixel, from which the quality network learns plant cover."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edge.imaging.plant_mask import HsvRange, compute_plant_mask
from train.data.dataset import Example
from train.data.foreign_objects import add_foreign_object
from train.data.frame_faults import vary_lighting
from train.data.quality_frames import View, recolor_paper

BACKGROUND_PIXEL = 0
PLANT_PIXEL = 1
UNLABELLED_PIXEL = 2

_MASK_DIRECTORY = Path("masks", "vegetation")
# Colors that are almost always a plant, and those that almost never are: bright gray, dull brown, and blue.
_PLANT_RANGES = (HsvRange((33, 70, 55), (80, 255, 255)),)
_BACKGROUND_RANGES = (
    HsvRange((0, 0, 60), (180, 22, 255)),
    HsvRange((0, 0, 0), (21, 75, 200)),
    HsvRange((98, 0, 0), (180, 255, 255)),
)
_MUD_RANGES = (HsvRange((0, 0, 0), (26, 170, 235)),)  # in a close-up, these colors are more often a dead leaf
_MIN_OBJECT_DIFFERENCE = 25  # in gray levels, between a pixel of a drawn object and the pixel that it hides


def find_vegetation_mask(example: Example) -> Path | None:
    """Return the path of masks/vegetation/STEM.png in the dataset of `example`, or None if there is no such file."""
    paths = (directory / _MASK_DIRECTORY / f"{example.path.stem}.png" for directory in example.path.parents[:3])
    return next((path for path in paths if path.exists()), None)


def label_pixels(view: View, mask_path: Path | None) -> np.ndarray:
    """Label each pixel of `view` from the mask at `mask_path`. Without a mask, only unambiguous colors get a label."""
    if mask_path:
        with Image.open(mask_path) as mask:
            is_plant = np.asarray(mask.convert("L").resize(view.pixels.shape[1::-1], Image.Resampling.NEAREST)) > 0
        return np.where(is_plant, PLANT_PIXEL, BACKGROUND_PIXEL).astype(np.uint8)
    labels = np.full(view.pixels.shape[:2], UNLABELLED_PIXEL, np.uint8)
    labels[compute_plant_mask(view.pixels, _PLANT_RANGES) > 0] = PLANT_PIXEL
    background_ranges = (*_BACKGROUND_RANGES, *_MUD_RANGES) if view.is_wide else _BACKGROUND_RANGES
    labels[compute_plant_mask(view.pixels, background_ranges) > 0] = BACKGROUND_PIXEL
    return labels


def augment_labelled_view(view: View, labels: np.ndarray, rng: Generator) -> tuple[View, np.ndarray]:
    """Return `view` with random lighting, and sometimes a backdrop, an object or tiling, and its new `labels`."""
    pixels = view.pixels
    if not view.is_wide and rng.random() < 0.7:
        pixels = recolor_paper(view, rng).pixels
    if rng.random() < 0.25:
        pixels = add_foreign_object(pixels, rng)
    is_hidden = cv2.cvtColor(cv2.absdiff(pixels, view.pixels), cv2.COLOR_RGB2GRAY) > _MIN_OBJECT_DIFFERENCE
    labels = np.where(is_hidden, np.uint8(BACKGROUND_PIXEL), labels)
    if rng.random() < 0.7:
        pixels = vary_lighting(pixels, rng)
    view = replace(view, pixels=pixels)
    if view.is_wide and not view.is_half_size and rng.random() < 0.25:
        # In a pole camera's frame, a blade is thinner than a pixel of the thumbnail.
        rows, columns = rng.integers(2, 7, 2)
        half_size_pixels = np.asarray(Image.fromarray(pixels).reduce(2))
        view = replace(view, pixels=np.tile(half_size_pixels, (rows, columns, 1)), is_half_size=True)
        labels = np.tile(labels[::2, ::2], (rows, columns))
    return view, labels
