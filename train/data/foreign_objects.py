"""Drawn things that people's photos hold besides rice: stamps, logos, rulers, fingers and backdrops."""

import colorsys
import math
import string

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from edge.demo.drawing import sample_color

type _Color = tuple[int, ...]

_SKIN_COLORS = ((225, 170, 145), (190, 130, 100), (140, 90, 70), (90, 60, 45))
_RULER_COLORS = ((240, 210, 50), (240, 240, 235), (185, 185, 190), (200, 160, 100), (235, 130, 40))
_TEXT_CHARACTERS = list(string.ascii_letters + 3 * string.digits + 8 * " " + ":/.,-")
_MAX_PAPER_CHROMA = 22  # of 255: by how much red or green may exceed blue in a pixel of white paper
_MIN_PAPER_FRACTION = 0.4


def add_foreign_object(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a copy of the RGB `pixels` with a stamp, a ruler or a finger drawn along one edge."""
    turn_count = int(rng.choice([0, 0, 0, 1, 2, 3]))
    image = Image.fromarray(np.rot90(pixels, turn_count))
    draw_object = (_draw_stamp, _draw_stamp, _draw_ruler, _draw_finger)[rng.integers(4)]
    draw_object(image, rng)
    return np.ascontiguousarray(np.rot90(np.asarray(image), -turn_count))


def replace_paper(pixels: np.ndarray, rng: Generator) -> np.ndarray | None:
    """Return the RGB `pixels` with the white paper behind a leaf in another colour, or None if there is no paper."""
    channels = pixels.astype(np.int16)
    is_paper = (channels[..., :2].max(-1) - channels[..., 2] < _MAX_PAPER_CHROMA) & (channels.min(-1) > 90)
    if is_paper.mean() < _MIN_PAPER_FRACTION:
        return None
    # Opening gives the grey centres of lesions back to the leaf.
    kernel_side = max(pixels.shape) // 40 * 2 + 1
    paper_mask = cv2.morphologyEx(is_paper.astype(np.float32), cv2.MORPH_OPEN, np.ones((kernel_side, kernel_side)))
    paper_mask = cv2.GaussianBlur(cv2.dilate(paper_mask, np.ones((3, 3))), (0, 0), 0.7)
    shading = pixels.mean(-1, keepdims=True) / pixels[is_paper].mean()
    backdrop = (shading.clip(0.85, 1.1) * _sample_vivid_color(rng)).clip(0, 255).astype(np.uint8)
    return cv2.blendLinear(backdrop, pixels, paper_mask, 1 - paper_mask)


def _sample_vivid_color(rng: Generator) -> _Color:
    channels = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.2, 1), rng.uniform(0.15, 1))
    return tuple(round(255 * channel) for channel in channels)


def _sample_text(rng: Generator) -> str:
    return "".join(rng.choice(_TEXT_CHARACTERS, rng.integers(8, 36)))


def _draw_stamp(image: Image.Image, rng: Generator) -> None:
    """Draw lines of text at the bottom of `image`, often on a panel, and often beside an icon or a map tile."""
    draw = ImageDraw.Draw(image, "RGBA")
    height = image.height * rng.uniform(0.08, 0.25)
    top = image.height * rng.uniform(0.95, 1) - height
    left = image.width * rng.uniform(0, 0.2)
    if rng.random() < 0.6:
        draw.rectangle((left, top, image.width, top + height), fill=(0, 0, 0, int(rng.integers(80, 256))))
    if rng.random() < 0.75:
        _draw_icon(draw, rng, left, top, height)
        left += 1.1 * height
    line_count = int(rng.integers(1, 5))
    font = ImageFont.load_default(max(6, min(height / (line_count + 1), image.width / 18)))
    text_color = ("white", "white", "orange", "yellow", "red")[rng.integers(5)]
    draw.multiline_text((left, top), "\n".join(_sample_text(rng) for _ in range(line_count)), text_color, font)


def _draw_icon(draw: ImageDraw.ImageDraw, rng: Generator, left: float, top: float, side: float) -> None:
    """Draw a pale or green square with lines, and concentric markers that resemble lesions."""
    tile_color = sample_color(rng, (235, 235, 230), (200, 225, 195), (95, 130, 80))
    draw.rectangle((left, top, left + side, top + side), fill=tuple(tile_color.astype(int).tolist()))
    for _ in range(rng.integers(4)):
        endpoints = rng.uniform(0, side, (2, 2)) + np.array([left, top])
        draw.line(endpoints.ravel().tolist(), fill="white", width=int(1 + side / 25))
    for _ in range(rng.integers(1, 3)):
        x, y = rng.uniform(0.3, 0.7, 2) * side + np.array([left, top])
        radius = side * rng.uniform(0.05, 0.18)
        marker_color = (int(rng.integers(170, 256)), int(rng.integers(20, 120)), int(rng.integers(10, 80)))
        fill = marker_color if rng.random() < 0.7 else _sample_vivid_color(rng)
        draw.circle((x, y), radius, fill)
        if rng.random() < 0.7:
            draw.polygon([(x - radius, y), (x + radius, y), (x, y + radius * rng.uniform(1.8, 3))], fill)
        draw.circle((x, y), radius * rng.uniform(0.25, 0.5), "white" if rng.random() < 0.5 else (90, 15, 15))


def _draw_ruler(image: Image.Image, rng: Generator) -> None:
    draw = ImageDraw.Draw(image)
    height = image.height * rng.uniform(0.06, 0.18)
    top = image.height * rng.uniform(0.92, 1) - height
    color = sample_color(rng, *_RULER_COLORS)
    draw.rectangle((0, top, image.width, top + height), fill=tuple(color.astype(int).tolist()))
    font = ImageFont.load_default(max(6, height / 3))
    for index, x in enumerate(np.arange(0, image.width, max(3, height * rng.uniform(0.06, 0.15)))):
        is_major = index % 10 == 0
        draw.line((x, top, x, top + height * (0.4 if is_major else 0.2)), fill=(25, 25, 25))
        if is_major:
            draw.text((x, top + height * 0.45), str(index // 10), (25, 25, 25), font)


def _draw_finger(image: Image.Image, rng: Generator) -> None:
    """Draw a shaded finger with a nail, reaching in from the bottom of `image`."""
    draw = ImageDraw.Draw(image)
    radius = min(image.size) * rng.uniform(0.05, 0.11)
    base = np.array([image.width * rng.uniform(0.1, 0.9), image.height + radius])
    angle = rng.normal(-math.pi / 2, 0.5)
    tip = base + radius * rng.uniform(2, 3.5) * np.array([math.cos(angle), math.sin(angle)])
    skin_color = sample_color(rng, *_SKIN_COLORS)
    for fraction in np.linspace(1, 0.2, 9):
        fill = tuple((skin_color * (1.1 - 0.35 * fraction**3)).clip(0, 255).astype(int).tolist())
        draw.line((*base, *tip), fill, round(2 * radius * fraction))
        draw.circle(tuple(tip), radius * fraction, fill)
    nail_color = (skin_color + np.array([235, 195, 190])) / 2
    draw.circle(tuple(tip), radius * 0.55, tuple(nail_color.astype(int).tolist()))
