"""Drawn hard negatives: things in a paddy that resemble blast, but that the training photos rarely show."""

import cv2
import numpy as np
from numpy.random import Generator

from edge.demo.drawing import Spot, draw_ground, draw_leaf, draw_spot, sample_color, sample_leaf_color
from edge.domain.detection import OTHER

_STRAW_COLORS = ((205, 180, 120), (150, 110, 65), (225, 215, 180), (190, 165, 60), (110, 85, 60))
_BROWN_COLORS = ((105, 55, 30), (60, 38, 28), (150, 85, 40))
_WHITE_COLORS = ((250, 250, 245), (215, 230, 240), (235, 245, 205))
_DRY_MUD_COLORS = ((150, 130, 105), (110, 105, 95))
_GROUND_PALETTES = (
    ((95, 75, 55), (45, 35, 28), *_DRY_MUD_COLORS),  # mud
    ((12, 16, 16), (35, 45, 45), (60, 60, 45), (150, 165, 175)),  # water that reflects the sky
    ((140, 180, 235), (240, 243, 248), (200, 200, 200)),  # sky or paper
    ((215, 160, 135), (140, 90, 70), (85, 55, 45)),  # skin
)


def sample_decoy_spot(rng: Generator) -> tuple[Spot, str]:
    """Return a random mark on a leaf that resembles blast, and its disease, which is empty if it is not damage."""
    brown = sample_color(rng, *_BROWN_COLORS)
    white = sample_color(rng, *_WHITE_COLORS)
    straw = sample_color(rng, *_STRAW_COLORS)
    uniform = rng.uniform
    # Spot's positional arguments: aspect ratio, roundness, core colour, core fraction and rim colour.
    match rng.integers(8):
        case 0 | 1:  # round, with a dark centre
            spot = Spot(
                uniform(0.5, 1), uniform(1.8, 2.3), brown * 0.6, uniform(0, 0.6), brown, halo_strength=uniform(0, 1)
            )
            return spot, "brown_spot"
        case 2:  # narrow brown spot or leaf streak
            return Spot(uniform(0.04, 0.12), uniform(2, 4), brown, 0, brown, halo_strength=uniform(0, 0.5)), OTHER
        case 3:  # feeding scars of hispa or leaf folder
            return Spot(uniform(0.04, 0.2), uniform(2.5, 5), white, 0, (white + straw) / 2, raggedness=0.25), OTHER
        case 4:  # sun glint
            return Spot(uniform(0.1, 0.8), uniform(1.2, 2), white, 0, white, softness=uniform(0.15, 0.7)), ""
        case 5:  # dew
            rim_color = sample_leaf_color(rng) * 0.55
            return Spot(uniform(0.7, 1), 2, white, uniform(0.15, 0.7), rim_color, raggedness=0.02, opacity=0.8), ""
        case 6:  # mud splash or insect
            dark = sample_color(rng, *_DRY_MUD_COLORS, (15, 15, 15))
            return Spot(uniform(0.4, 1), 2, dark, 0, dark, raggedness=uniform(0.05, 0.4), softness=0.06), ""
        case _:  # grain or chaff
            return Spot(uniform(0.3, 0.45), 1.8, straw * 1.1, 0.6, straw * 0.9, raggedness=0.02, softness=0.05), ""


def draw_random_ground(rng: Generator, size: int) -> np.ndarray:
    """Return a texture of mud, water, sky, paper or skin, as RGB pixels of shape (`size`, `size`, 3)."""
    palette = _GROUND_PALETTES[rng.integers(len(_GROUND_PALETTES))]
    first_color = sample_color(rng, *palette)
    second_color = sample_color(rng, *palette)
    scale_pixels = size * np.exp(rng.uniform(-3, 0))
    return draw_ground(rng, size, size, first_color, second_color, scale_pixels)


def draw_clutter(canvas: np.ndarray, rng: Generator) -> None:
    """Draw up to five living or dead blades across the square `canvas`, and sometimes a ripe panicle."""
    size = len(canvas)
    for _ in range(rng.integers(1, 6)):
        is_alive = rng.random() < 0.65
        color = sample_leaf_color(rng) * rng.uniform(0.4, 1.2) if is_alive else sample_color(rng, *_STRAW_COLORS)
        length = size * rng.uniform(0.8, 5)
        width = size * np.exp(rng.uniform(-3.2, -1.1))
        draw_leaf(canvas, rng, color, rng.uniform(0, size, 2), length, width, rng.uniform(0, np.pi))
    if rng.random() < 0.15:
        _draw_panicle(canvas, rng)


def _draw_panicle(canvas: np.ndarray, rng: Generator) -> None:
    """Draw a row of nine ripe grains at a random position on `canvas`."""
    size = len(canvas)
    angle = rng.uniform(0, np.pi)
    center = rng.uniform(0, size, 2)
    grain_length = size * rng.uniform(0.1, 0.4)
    color = sample_color(rng, *_STRAW_COLORS)
    direction = np.array([np.cos(angle), np.sin(angle)])
    for step in range(-4, 5):
        position = center + direction * step * grain_length * 0.45 + rng.normal(0, grain_length / 4, 2)
        grain_color = color * rng.uniform(0.7, 1.2)
        draw_leaf(canvas, rng, grain_color, position, grain_length, grain_length / 3, angle + rng.normal(0, 0.3))


def draw_sedge_flower(canvas: np.ndarray, rng: Generator, center: np.ndarray, length: float) -> None:
    """Draw a sedge's flower head, about `length` pixels across, at `center` of `canvas`.

    Its brown spikelets, which grow on stalks from one point, are spindles like blast lesions.
    """
    angle = rng.uniform(0, np.pi)
    rim_color = sample_color(rng, *_BROWN_COLORS, *_STRAW_COLORS)
    spikelet_fraction = rng.uniform(0.3, 0.9)
    root = center + np.array([np.cos(angle), np.sin(angle)]) * length * rng.uniform(0.5, 1.5)
    other_positions = center + rng.normal(0, length / 2, (rng.integers(3, 13), 2))
    for position in [center, *other_positions]:
        stalk_color = sample_leaf_color(rng) * rng.uniform(0.6, 1.2)
        cv2.line(canvas, root.astype(int).tolist(), position.astype(int).tolist(), stalk_color.tolist(), 1, cv2.LINE_AA)
        aspect_ratio = rng.uniform(0.3, 0.55)
        core_color = sample_color(rng, *_STRAW_COLORS, *_BROWN_COLORS)
        spikelet = Spot(aspect_ratio, 1.7, core_color, rng.uniform(0, 0.6), rim_color, raggedness=0.05)
        stalk_x, stalk_y = position - root
        spikelet_length = length * spikelet_fraction * rng.uniform(0.7, 1.2)
        draw_spot(canvas, rng, spikelet, position, spikelet_length, np.arctan2(stalk_y, stalk_x))
