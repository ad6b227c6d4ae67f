"""Photometric augmentation that simulates other weather and cameras: light, colour, focus, noise and compression.

Every function takes RGB uint8 pixels of shape (H, W, 3), and leaves its argument unmodified.
"""

import cv2
import numpy as np
from numpy.random import Generator

from edge.demo.drawing import sample_noise

_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11], np.float32)
_INTENSITY_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]


def augment_pixels(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` with a random selection of yellowing, shadow, colour jitter, blur or sharpening, and noise."""
    if rng.random() < 0.15:
        pixels = simulate_yellowing(pixels, rng)
    if rng.random() < 0.15:
        pixels = _add_shadow(pixels, rng)
    if rng.random() < 0.75:
        pixels = apply_color_jitter(pixels, rng)
    focus_choice = rng.random()
    if focus_choice < 0.3:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.1), sigmaY=rng.uniform(0.3, 1.1))
    elif focus_choice < 0.5:
        sharpening = rng.uniform(0.3, 1.2)
        pixels = cv2.addWeighted(pixels, 1 + sharpening, cv2.GaussianBlur(pixels, (5, 5), 1.2), -sharpening, 0)
    if rng.random() < 0.2:
        noise = rng.standard_normal((*pixels.shape[:2], 1), np.float32) * rng.uniform(2, 8)
        pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
    return pixels


def apply_color_jitter(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` with a random hue, saturation, exposure, white balance, black level and gamma."""
    matrix = np.eye(3) + rng.normal(0, 0.04, (3, 3))
    if rng.random() < 0.35:  # shift only the greens, to cover blue-green varieties and yellowing leaves
        matrix += np.outer([rng.uniform(-0.35, 0.4), 0, rng.uniform(-0.2, 0.7)], [-0.8, 1, -0.2])
    saturation = np.exp(rng.uniform(-0.55, 0.35))
    matrix = saturation * matrix / matrix.sum(1, keepdims=True) + (1 - saturation) * _LUMA_WEIGHTS
    channel_gains = np.exp(rng.uniform(-0.45, 0.3) + rng.normal(0, 0.06, 3))
    black_level = rng.uniform(-0.1, 0.08)
    gamma = np.exp(rng.uniform(-0.4, 0.5))
    tone_curve = (black_level + (1 - black_level) * channel_gains * _INTENSITY_LEVELS**gamma).clip(0, 1)
    return cv2.LUT(cv2.transform(pixels, matrix), (tone_curve * 255).astype(np.uint8)[:, None])


def simulate_yellowing(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` with the green leaves turned yellow or orange, wholly or in patches. Other colours stay."""
    red, green, blue = cv2.split(pixels)
    excess_green = cv2.subtract(green, cv2.max(red, blue)).astype(np.float32)
    if rng.random() < 0.5:
        ys, xs = _build_coordinate_grid(pixels, rng.uniform(2, 12))
        excess_green *= (0.7 + 0.5 * sample_noise(rng, xs, ys)).clip(0, 1)
    hue_shift = np.array([rng.uniform(0.7, 1.5), 0, rng.uniform(-0.3, 0.4)])
    brightening = np.array([1, 1, 0.3]) * rng.uniform(0, 0.8)
    color_shift = (hue_shift + brightening).astype(np.float32)
    return cv2.add(pixels, excess_green[..., None] * color_shift, dtype=cv2.CV_8U)


def add_jpeg_artifacts(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` after JPEG compression at a random quality from 60 to 96."""
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 97))]
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))


def _add_shadow(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    ys, xs = _build_coordinate_grid(pixels, rng.uniform(2, 10))
    shadow_mask = (sample_noise(rng, xs, ys * 0.4) * rng.uniform(0.5, 5)).clip(0, 1)
    darkening = shadow_mask * rng.uniform(0.2, 0.6)
    return (pixels * (1 - darkening)[..., None]).astype(np.uint8)


def _build_coordinate_grid(pixels: np.ndarray, height: float) -> np.ndarray:
    """Return each pixel's row and column as (2, H, W), scaled so that the rows span `height`."""
    return np.indices(pixels.shape[:2], np.float32) * np.float32(height / len(pixels))
