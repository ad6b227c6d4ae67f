"""Drawing leaves, spots and ground on RGB arrays, for the demo's scenes and for training.

A canvas is a uint8 array of shape (height, width, 3). Positions are (x, y) in pixels, and angles are in radians from
the x axis. A seed reproduces an image only while the order of the random draws stays the same.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

type Color = np.ndarray  # RGB from 0 to 255, shape (3,)

_NOISE_SIDE_PIXELS = 256
_SPOT_REACH = 1.9  # how far a spot's halo and tail extend from its center, in spot radii
_MIN_SPOT_HALF_WIDTH_PIXELS = 0.7
_MIDRIB_POINT_COUNT = 17
_SUBPIXEL_BITS = 4  # fractional bits of the vertex coordinates given to OpenCV


def _create_noise_texture() -> np.ndarray:
    """Return a square float32 texture of smooth noise with unit standard deviation."""
    white_noise = np.random.default_rng(0).normal(size=(_NOISE_SIDE_PIXELS, _NOISE_SIDE_PIXELS))
    smooth_noise = cv2.GaussianBlur(white_noise.astype(np.float32), (0, 0), 2.0)
    return (smooth_noise / smooth_noise.std()).astype(np.float32)


_NOISE_TEXTURE = _create_noise_texture()


@dataclass(frozen=True)
class Spot:
    """The appearance of a mark on a leaf: a core inside a rim inside a halo.

    Attributes:
        aspect_ratio: The width divided by the length.
        roundness: The exponent of the outline's superellipse: 1 is a diamond, and 2 is an ellipse.
        core_color: The color of the center.
        core_fraction: The core's radius as a fraction of the spot's, or 0 for no core.
        rim_color: The color of the border.
        halo_strength: How strongly the leaf yellows around the spot, from 0 to 1.
        tail_strength: How strongly the dead vein shows beyond the spot's tips, from 0 to 1.
        raggedness: The relative amplitude of the noise in the outlines.
        softness: The width of the transitions between colors, as a fraction of the radius.
        opacity: From 0 for invisible to 1 for opaque.
    """

    aspect_ratio: float
    roundness: float
    core_color: Color
    core_fraction: float
    rim_color: Color
    halo_strength: float = 0.0
    tail_strength: float = 0.0
    raggedness: float = 0.1
    softness: float = 0.15
    opacity: float = 1.0


def sample_color(rng: Generator, *colors: tuple[int, int, int]) -> Color:
    """Return a random blend of `colors`, in which one of them usually dominates."""
    weights = rng.random(len(colors)) ** 3 + 1e-6
    return (weights / weights.sum() @ np.array(colors)).astype(np.float32)


def sample_leaf_color(rng: Generator) -> Color:
    """Return a random green of a rice leaf."""
    return sample_color(
        rng, (70, 140, 45), (140, 185, 60), (45, 95, 50), (85, 150, 115), (110, 125, 25), (150, 195, 130)
    )


def sample_blast_spot(rng: Generator) -> Spot:
    """Return a random blast lesion: a spindle with a gray or straw center and a brown rim."""
    return Spot(
        aspect_ratio=math.exp(rng.uniform(math.log(0.16), math.log(0.55))),
        roundness=rng.uniform(1.0, 1.7),
        core_color=sample_color(
            rng, (205, 200, 190), (225, 205, 165), (160, 155, 140), (235, 230, 220), (190, 160, 120)
        ),
        core_fraction=rng.uniform(0.35, 0.78),
        rim_color=sample_color(rng, (120, 65, 35), (70, 42, 30), (165, 105, 50), (130, 80, 70), (160, 125, 75)),
        halo_strength=max(0.0, rng.uniform(-0.3, 0.9)),
        tail_strength=max(0.0, rng.uniform(-0.5, 0.9)),
        raggedness=rng.uniform(0.03, 0.2),
        softness=rng.uniform(0.08, 0.35),
        opacity=rng.uniform(0.85, 1.0),
    )


def sample_noise(rng: Generator, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return smooth noise of unit standard deviation at `xs` and `ys`, which are float32 arrays of one 2-D shape."""
    offset_x, offset_y = rng.uniform(0, _NOISE_SIDE_PIXELS, 2).tolist()
    return cv2.remap(_NOISE_TEXTURE, xs + offset_x, ys + offset_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def draw_spot(
    canvas: np.ndarray, rng: Generator, spot: Spot, center: np.ndarray, length: float, angle: float
) -> np.ndarray:
    """Paint `spot`, `length` pixels long at `angle`, on the leaf of `canvas` that lies under `center`.

    Pixels whose color is far from that leaf's are not painted.

    Returns:
        The spot's bounding box in pixels, as (left, top, right, bottom).
    """
    cosine = math.cos(angle)
    sine = math.sin(angle)
    half_length = float(length) / 2
    half_width = max(float(length) * spot.aspect_ratio / 2, _MIN_SPOT_HALF_WIDTH_PIXELS)
    half_extent = np.array(
        [math.hypot(half_length * cosine, half_width * sine), math.hypot(half_length * sine, half_width * cosine)]
    )
    left, top = np.maximum(center - _SPOT_REACH * half_extent - 1, 0).astype(int)
    right, bottom = np.maximum(center + _SPOT_REACH * half_extent + 2, 0).astype(int)
    window = canvas[top:bottom, left:right]
    if window.size:
        offsets_x = np.arange(left, left + window.shape[1], dtype=np.float32)[None] + (0.5 - float(center[0]))
        offsets_y = np.arange(top, top + window.shape[0], dtype=np.float32)[:, None] + (0.5 - float(center[1]))
        axial = (offsets_x * cosine + offsets_y * sine) / half_length
        lateral = (offsets_y * cosine - offsets_x * sine) / half_width
        center_index = (int(np.abs(offsets_y).argmin()), int(np.abs(offsets_x).argmin()))
        window[:] = _blend_spot(window.astype(np.float32), rng, spot, axial, lateral, center_index)
    return np.concatenate([center - half_extent - 1, center + half_extent + 1])


def _blend_spot(
    pixels: np.ndarray,
    rng: Generator,
    spot: Spot,
    axial: np.ndarray,
    lateral: np.ndarray,
    center_index: tuple[int, int],
) -> np.ndarray:
    """Blend the halo, rim and core of `spot` into `pixels`, and return the result.

    Args:
        pixels: A float32 window of shape (height, width, 3), which is modified.
        rng: The source of the noise.
        spot: The appearance to draw.
        axial: Each pixel's coordinate along the spot, which is -1 and 1 at its tips. Shape (height, width).
        lateral: Each pixel's coordinate across the spot, which is -1 and 1 at its sides. Shape (height, width).
        center_index: The (row, column) of the pixel that gives the leaf's color.
    """
    leaf_color = pixels[center_index].copy()
    color_distance = np.abs(pixels - leaf_color) @ np.full(3, 1 / 110, np.float32)
    leaf_alpha = (2.2 - color_distance).clip(0, 1) * spot.opacity

    # The green channel stands for the light on the leaf, so that the spot shares the leaf's shading.
    illumination = (pixels[..., 1] + 20) / (leaf_color[1] + 20) * float(np.clip(leaf_color[1] / 150, 0.5, 1.15))
    illumination = (illumination * (1 + 0.07 * sample_noise(rng, axial * 9, lateral * 9)))[..., None]

    radius = (np.abs(axial) ** spot.roundness + np.abs(lateral) ** spot.roundness) ** (1 / spot.roundness)
    rim_radius = radius * (1 + spot.raggedness * sample_noise(rng, axial * 3, lateral * 5))
    core_radius = rim_radius * (1 + spot.raggedness * sample_noise(rng, axial * 4, lateral * 4))

    halo_color = pixels[..., 1:2] * np.array([1.2, 1.05, 0.3], np.float32)
    halo_alpha = spot.halo_strength * (1.8 - rim_radius).clip(0, 1)
    tail_alpha = spot.tail_strength * (1 - np.abs(lateral) * 3.5).clip(0, 1) * (_SPOT_REACH - np.abs(axial)).clip(0, 1)
    rim_alpha = (0.5 + (1 - rim_radius) / (2 * spot.softness)).clip(0, 1)
    layers = [(halo_color, halo_alpha), (spot.rim_color * illumination, np.maximum(rim_alpha, tail_alpha))]
    if spot.core_fraction > 0:
        core_alpha = (0.5 + (spot.core_fraction - core_radius) / spot.softness).clip(0, 1)
        layers.append((spot.core_color * illumination, core_alpha))
    for color, alpha in layers:
        pixels += (color - pixels) * (alpha * leaf_alpha)[..., None]
    return pixels.clip(0, 255)


def draw_leaf(
    canvas: np.ndarray, rng: Generator, color: Color, center: np.ndarray, length: float, width: float, angle: float
) -> None:
    """Paint a veined, slightly curved blade of `length` by `width` pixels on `canvas`, through `center` at `angle`."""
    axial = np.linspace(-1, 1, _MIDRIB_POINT_COUNT)[:, None]
    direction = np.array([math.cos(angle), math.sin(angle)])
    normal = np.array([-math.sin(angle), math.cos(angle)])
    curvature = rng.uniform(-0.08, 0.08)
    midrib = center + axial * direction * length / 2 + axial**2 * normal * length * curvature
    edge_offsets = (1 - np.abs(axial) ** 3) * normal * width / 2
    strip_count = int(np.clip(width / 2, 2, 18))
    fold_contrast = rng.uniform(-0.15, 0.15)  # between the halves on each side of the midrib
    vein_contrast = rng.uniform(0.01, 0.07)
    # Each polygon reaches the far edge, and the next one covers all but a strip of it.
    for lateral in np.linspace(-1, 1, strip_count, endpoint=False):
        outline = np.vstack([midrib + edge_offsets * lateral, (midrib + edge_offsets)[::-1]])
        brightness = 1 + fold_contrast * np.sign(lateral + 1e-3) + rng.normal(0, vein_contrast)
        strip_color = (color * brightness).clip(0, 255)
        vertices = (outline * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(canvas, [vertices], strip_color.tolist(), cv2.LINE_AA, shift=_SUBPIXEL_BITS)


def draw_ground(
    rng: Generator, width: int, height: int, first_color: Color, second_color: Color, scale_pixels: float
) -> np.ndarray:
    """Return a canvas of two colors mottled in patches of about `scale_pixels`, like mud, water, sky or skin."""
    xs, ys = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    frequency = 4 / float(scale_pixels)
    coarse_noise = sample_noise(rng, xs * frequency, ys * frequency)
    fine_noise = sample_noise(rng, xs * frequency * 5, ys * frequency * 5)
    blend_fraction = (0.5 + 0.3 * coarse_noise + 0.1 * fine_noise).clip(0, 1)
    return (first_color + (second_color - first_color) * blend_fraction[..., None]).astype(np.uint8)
