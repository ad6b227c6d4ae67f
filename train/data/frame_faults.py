"""Simulated camera faults, and the harmless variations that must not be mistaken for them.

Every function takes and returns uint8 RGB pixels of shape (height, width, 3).
"""

import cv2
import numpy as np
from numpy.random import Generator

from edge.demo.drawing import sample_color

_CHANNEL_ORDERS = ((2, 1, 0), (2, 1, 0), (2, 1, 0), (1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1))
_DIRT_COLORS = ((95, 70, 45), (130, 105, 70), (60, 50, 35), (170, 168, 165), (30, 28, 25), (190, 120, 100))
_DECODER_FILL_COLORS = ((0, 135, 0), (128, 128, 128))
_MASK_SIDE_PIXELS = 96
_NOISE_TILE_SIDE_PIXELS = 251


def apply_defocus(pixels: np.ndarray, rng: Generator, sigma_pixels: float) -> np.ndarray:
    """Blur `pixels` with a Gaussian or a box whose standard deviation is `sigma_pixels`."""
    box_side = round(sigma_pixels * 12**0.5)
    if box_side > 4 and rng.random() < 0.3:
        return cv2.blur(pixels, (box_side, box_side))
    if sigma_pixels < 4:
        return cv2.GaussianBlur(pixels, (0, 0), sigma_pixels)
    for _ in range(3):  # three boxes approximate a wide Gaussian, and are much faster
        pixels = cv2.blur(pixels, (round(2 * sigma_pixels),) * 2)
    return pixels


def apply_shake(pixels: np.ndarray, rng: Generator, length_pixels: float) -> np.ndarray:
    """Blur `pixels` along a straight line of `length_pixels`, at a random angle."""
    angle = rng.uniform(0, np.pi) if rng.random() < 0.8 else rng.choice([0, np.pi / 2])
    offset = np.array([np.cos(angle), np.sin(angle)]) * length_pixels
    # Averaging two shifted copies doubles the number of points on the line, at a cost that ignores its length.
    while np.hypot(*offset) > 1.5:
        offset /= 2
        x, y = np.round(offset).astype(int).tolist()
        height, width = pixels.shape[:2]
        padded = cv2.copyMakeBorder(pixels, abs(y), abs(y), abs(x), abs(x), cv2.BORDER_REFLECT)
        shifted = padded[abs(y) + y : abs(y) + y + height, abs(x) + x : abs(x) + x + width]
        pixels = cv2.addWeighted(pixels, 0.5, shifted, 0.5, 0)
    return pixels


def apply_pixelation(pixels: np.ndarray, rng: Generator, block_side_pixels: float) -> np.ndarray:
    """Replace `pixels` with uniform blocks of `block_side_pixels`."""
    height, width = pixels.shape[:2]
    reduced_size = (max(round(width / block_side_pixels), 2), max(round(height / block_side_pixels), 2))
    interpolation = cv2.INTER_AREA if rng.random() < 0.6 else cv2.INTER_NEAREST
    blocks = cv2.resize(pixels, reduced_size, interpolation=interpolation)
    return cv2.resize(blocks, (width, height), interpolation=cv2.INTER_NEAREST)


def apply_color_fault(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Swap channels, remove the infrared filter, tint a gray copy, weaken the red channel, or add magenta."""
    matrix = np.eye(3, 4)  # the last column is an offset
    match rng.choice(["swap", "infrared", "tint", "weak_red", "magenta"], p=[0.42, 0.18, 0.24, 0.08, 0.08]):
        case "swap":
            matrix = matrix[list(_CHANNEL_ORDERS[rng.integers(len(_CHANNEL_ORDERS))])]
        case "infrared":  # leaves reflect near infrared, which leaks mainly into red and blue
            matrix[:, 1] += rng.uniform((0.6, 0, 0.6), (1.1, 0.2, 1.1))
            matrix *= rng.uniform(0.6, 1)
        case "tint":
            tint = rng.uniform(0.6, 1.2, 3) if rng.random() < 0.6 else rng.uniform((0.5, 1, 0.4), (0.85, 1.2, 0.85))
            matrix[:, :3] = tint[:, None] / 3
        case "weak_red":
            matrix *= rng.uniform((0, 0.9, 0.3), (0.42, 1.15, 1))[:, None]
        case _:
            matrix[:, 3] = rng.uniform((60, -70, 70), (110, -30, 120))
    faulty_pixels = cv2.transform(pixels, matrix)
    if matrix[:, 3].any():  # a decoding error can start partway down the frame
        intact_row_count = int(len(pixels) * rng.uniform(0, 0.4))
        faulty_pixels[:intact_row_count] = pixels[:intact_row_count]
    return faulty_pixels


def apply_overexposure(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Brighten `pixels` until at least half of them are clipped."""
    offset = rng.uniform(20, 110)
    clipped_value = np.percentile(pixels[::8, ::8].max(2), rng.uniform(10, 45))
    return cv2.convertScaleAbs(pixels, alpha=max((255 - offset) / max(clipped_value, 20), 1.7), beta=offset)


def apply_smear(pixels: np.ndarray, rng: Generator, macroblock_side_pixels: int) -> np.ndarray:
    """Replace at least 30% of `pixels` as a video decoder does: by repeated rows or macroblocks, or by one color."""
    turn_count = int(rng.choice([0, 0, 1, 2, 3]))
    smeared = np.rot90(pixels, turn_count).copy()
    first_row = int(len(smeared) * rng.uniform(0.1, 0.7))
    if rng.random() < 0.2:
        smeared[first_row:] = _DECODER_FILL_COLORS[rng.integers(len(_DECODER_FILL_COLORS))]
    else:
        period = 1 if rng.random() < 0.7 else macroblock_side_pixels
        smeared[first_row:] = smeared[first_row + np.arange(len(smeared) - first_row) % period]
    return np.ascontiguousarray(np.rot90(smeared, -turn_count))


def apply_lens_dirt(pixels: np.ndarray, rng: Generator, covered_fraction: float) -> np.ndarray:
    """Hide `covered_fraction` of `pixels` behind unfocused dirt, in blotches or from one side."""
    mask_size = (_MASK_SIDE_PIXELS, _MASK_SIDE_PIXELS)
    cell_count = rng.integers(2, 8)
    thickness = cv2.resize(rng.random((cell_count, cell_count), np.float32), mask_size, interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.45:
        ramp = np.broadcast_to(np.linspace(0, 1, _MASK_SIDE_PIXELS, dtype=np.float32), mask_size)
        thickness = thickness * float(rng.choice([0, 0.3])) + np.rot90(ramp, rng.integers(4))
    is_covered = thickness >= np.quantile(thickness, 1 - min(covered_fraction, 1))
    opacity = cv2.GaussianBlur(is_covered.astype(np.float32), (0, 0), rng.choice([0.2, 1, 3]))
    opacity *= min(rng.uniform(0.85, 1.2), 1)

    size = pixels.shape[1::-1]
    shading = 1 + rng.normal(0, rng.uniform(0, 0.12), (4, 4, 1))
    dirt_colors = (shading * sample_color(rng, *_DIRT_COLORS)).clip(0, 255).astype(np.uint8)
    dirt = add_noise(cv2.resize(dirt_colors, size), rng, rng.uniform(0, 5))
    opacity = cv2.resize(opacity, size)
    return cv2.blendLinear(dirt, pixels, opacity, 1 - opacity)


def vary_lighting(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the exposure and the white balance of `pixels` as daylight does, and sometimes add fog."""
    warmth = rng.uniform(-0.1, 0.18)
    gains = rng.uniform(0.5, 1.12) * rng.uniform(0.94, 1.06, 3) * (1 + warmth, 1, 1 - warmth)
    curves = np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.8, 1.3) * gains
    if rng.random() < 0.2:
        fog_density = rng.uniform(0.2, 0.6)
        curves = curves * (1 - fog_density) + fog_density * rng.uniform(0.65, 0.9)
    return cv2.LUT(pixels, (255 * curves).clip(0, 255).astype(np.uint8)[None])


def add_noise(pixels: np.ndarray, rng: Generator, standard_deviation: float) -> np.ndarray:
    """Add sensor noise with `standard_deviation` gray levels to `pixels`."""
    side = _NOISE_TILE_SIDE_PIXELS
    tile = np.rint(rng.standard_normal((side, side, 3), np.float32) * standard_deviation).astype(np.int8)
    height, width = pixels.shape[:2]
    noise = np.tile(tile, (height // side + 1, width // side + 1, 1))[:height, :width]
    return cv2.add(pixels, noise, dtype=cv2.CV_8U)
