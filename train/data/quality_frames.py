"""Labelled frames for the quality check: real photos, drawings and mosaics, each with or without a simulated fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edge.demo.drawing import draw_ground, sample_color, sample_leaf_color
from edge.demo.scenes import draw_scene
from edge.imaging import reasons
from edge.imaging.decoding import MIN_SIDE_PIXELS, UnreadablePhotoError, read_header
from edge.imaging.pyramid import DeferredImage, build_pyramid
from edge.system.errors import UserError
from train.data import frame_faults
from train.data.dataset import Example
from train.data.foreign_objects import add_foreign_object, replace_paper

# Blur is measured in units of about a 25th of the smallest lesion that the view should show. In a canopy, a unit is
# one pixel. The gap between a harmless range and a faulty range is not trained, because either verdict is acceptable.
_HARMLESS_DEFOCUS_SIGMA = (0.4, 1.3)
_FAULTY_DEFOCUS_SIGMA = (2.7, 12)
_HARMLESS_SHAKE_LENGTH = (2, 6)
_FAULTY_SHAKE_LENGTH = (17, 60)
_FAULTY_BLOCK_SIDE = (6, 24)
_HARMLESS_COVERED_FRACTION = (0.03, 0.25)
_FAULTY_COVERED_FRACTION = (0.55, 1.05)

_WIDE_VIEW_SIDE_UNITS = 1400  # a wide view with a longer side was taken closer to the plants
_CLOSE_UP_SIDE_UNITS = 320
_MIN_CLOSE_UP_UNIT_PIXELS = 1.2
_MAX_FULL_SIZE_PIXELS = 1_300_000  # the check never reads level 0 of a larger frame, so it is simulated at half size
_MAX_FRAME_SIDE_PIXELS = 4608
_MOSAIC_SIZES = ((1920, 1280), (1920, 1080), (1920, 1280), (2592, 1944), (3280, 2464), (4608, 2592))
_DRAWN_CANOPY_SIZES = ((1280, 960), (640, 480), (320, 240))
_SKY_COLORS = ((120, 160, 220), (150, 190, 240), (205, 220, 240))

_WIDE_VIEW_FAULT_WEIGHTS = {
    reasons.BLURRED: 0.47,
    reasons.WRONG_COLORS: 0.23,
    reasons.COVERED: 0.14,
    reasons.SMEARED: 0.12,
    reasons.NO_COLOR: 0.04,
}
# A plain backdrop cannot be told from dirt or from repeated rows, so close-ups get neither fault.
_CLOSE_UP_FAULT_WEIGHTS = {reasons.BLURRED: 0.55, reasons.WRONG_COLORS: 0.45}


@dataclass(frozen=True)
class View:
    """The pixels of a frame, with the scale at which its blur matters.

    Attributes:
        pixels: RGB, shape (height, width, 3).
        blur_unit_pixels: The length of one unit of blur in `pixels`.
        is_wide: Whether it shows many plants, as opposed to a close-up.
        is_half_size: Whether `pixels` is level 1 of the frame.
    """

    pixels: np.ndarray
    blur_unit_pixels: float
    is_wide: bool
    is_half_size: bool = False

    def build_levels(self) -> list[Image.Image]:
        """Return the pyramid of the frame."""
        image = Image.fromarray(self.pixels)
        if not self.is_half_size:
            return build_pyramid(image)
        return build_pyramid(DeferredImage(image, lambda: image.resize((2 * image.width, 2 * image.height))))


def is_large_enough(example: Example) -> bool:
    """Return whether `edge` accepts the size of the photo of `example`.

    Raises:
        UserError: The file is not a photo.
    """
    try:
        return min(read_header(example.path).size) >= MIN_SIDE_PIXELS
    except UnreadablePhotoError as error:
        raise UserError(f"{example.path}: {error}. Replace or remove it.") from None


def load_view(example: Example, is_wide: bool) -> View:
    """Decode the photo of `example`.

    Raises:
        UserError: The photo cannot be decoded.
    """
    image = example.load_image()
    if is_wide:
        unit_pixels = max(max(image.size) / _WIDE_VIEW_SIDE_UNITS, 1)
    else:
        unit_pixels = max(max(image.size) / _CLOSE_UP_SIDE_UNITS, _MIN_CLOSE_UP_UNIT_PIXELS)
    if image.width * image.height > _MAX_FULL_SIZE_PIXELS:
        return View(np.asarray(image.reduce(2)), unit_pixels / 2, is_wide, is_half_size=True)
    return View(np.asarray(image), unit_pixels, is_wide)


def build_mosaic(views: Sequence[View], rng: Generator) -> View:
    """Tile a pole camera's frame of 2 to 12 MP from the wide `views`, and sometimes warp it as wind does."""
    width, height = (side // 2 for side in _MOSAIC_SIZES[rng.integers(len(_MOSAIC_SIZES))])
    tile_width, tile_height = ((240, 320), (256, 256), (320, 240))[rng.integers(3)]
    rows = []
    for _ in range(height // tile_height + 1):
        tile_indices = rng.integers(len(views), size=width // tile_width + 1)
        rows.append(np.hstack([cv2.resize(views[index].pixels, (tile_width, tile_height)) for index in tile_indices]))
    pixels = np.ascontiguousarray(np.vstack(rows)[:height, :width])
    if width <= 1000 and rng.random() < 0.5:
        displacements = cv2.resize(6 * rng.standard_normal((4, 6, 2), np.float32), (width, height))
        flags = cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP
        pixels = cv2.remap(pixels, displacements, np.empty(0), flags, borderMode=cv2.BORDER_WRAP)
    return View(pixels, 0.5, is_wide=True, is_half_size=True)


def draw_canopy_views(rng: Generator, count_per_size: int) -> list[View]:
    """Return the demo's drawn canopy in several sizes, with and without lesions."""
    return [
        View(np.asarray(draw_scene(int(rng.integers(2**31)), int(rng.choice([0, 0, 1, 3, 8])), size)), 1.3, True)
        for size in _DRAWN_CANOPY_SIZES
        for _ in range(count_per_size)
    ]


def draw_close_up_view(canopy: View, rng: Generator) -> View:
    """Draw a straight blade with up to four lesions, on a plain backdrop or in front of `canopy` out of focus."""
    side = int(rng.choice([200, 320, 320, 480, 640]))
    if rng.random() < 0.3:
        pixels = cv2.GaussianBlur(cv2.resize(canopy.pixels, (side, side)), (0, 0), side * rng.uniform(0.003, 0.012))
    else:
        color = sample_color(rng, (228, 226, 232), (245, 245, 245)) if rng.random() < 0.7 else rng.uniform(0, 255, 3)
        pixels = np.full((side, side, 3), np.clip(color, 0, 255), np.uint8)

    angle = rng.uniform(0, np.pi) if rng.random() < 0.85 else rng.choice([0, np.pi / 2])
    ys, xs = np.indices((side, side), np.float32) / side - rng.uniform(0.42, 0.58)
    along = xs * np.cos(angle) + ys * np.sin(angle)
    across = ys * np.cos(angle) - xs * np.sin(angle)
    is_leaf = np.abs(across) < rng.uniform(0.03, 0.16)
    veins = 1 + rng.uniform(0, 0.07) * np.sin(across[is_leaf] * rng.uniform(200, 500))
    pixels[is_leaf] = np.clip(veins[:, None] * sample_leaf_color(rng), 0, 255)
    for center in rng.uniform(-0.42, 0.42, rng.choice([0, 0, 1, 2, 3, 4])):
        distances = np.hypot(along - center, across * 2.6) / rng.uniform(0.03, 0.15)
        pixels[is_leaf & (distances < 1)] = np.clip(sample_color(rng, (115, 65, 35)), 0, 255)
        pixels[is_leaf & (distances < 0.6)] = np.clip(sample_color(rng, (200, 195, 175)), 0, 255)
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 0.9))
    return View(pixels, max(side / _CLOSE_UP_SIDE_UNITS, _MIN_CLOSE_UP_UNIT_PIXELS), is_wide=False)


def draw_view_without_rice(rng: Generator) -> View:
    """Draw what a displaced camera sees: a sky or a wall, often with rectangles such as windows."""
    color = sample_color(rng, (120, 160, 220), (150, 190, 240), (200, 205, 215), (190, 90, 80), (70, 90, 160))
    pixels = draw_ground(rng, 320, 240, color, color * rng.uniform(0.8, 1.2), scale_pixels=rng.uniform(30, 300))
    for _ in range(rng.choice([0, 4, 30])):
        left, top = rng.integers((320, 240))
        width, height = rng.integers(10, 100, 2)
        pixels[top : top + height, left : left + width] = np.clip(color + rng.normal(0, 30), 0, 255)
    return View(pixels, 1, is_wide=False)


def add_sky(view: View, rng: Generator) -> View:
    """Replace up to four fifths of the wide `view` with sky, often with clouds or wires, as a tilted camera sees it."""
    pixels = view.pixels.copy()
    width = pixels.shape[1]
    sky = pixels[: int(len(pixels) * rng.uniform(0.2, 0.8))]
    cloud_opacity = (rng.random((3, 4, 1)) * rng.choice([0, 0.3, 1])) ** 2
    colors = sample_color(rng, *_SKY_COLORS) * (1 - cloud_opacity) + 240 * cloud_opacity
    sky[:] = cv2.resize(colors.astype(np.uint8), (width, len(sky)), interpolation=cv2.INTER_CUBIC)
    wire_color = (int(rng.choice([40, 255])),) * 3
    for _ in range(rng.choice([0, 0, 3, 40])):
        start, end = rng.integers((width, len(sky)), size=(2, 2)).tolist()
        cv2.line(sky, start, end, wire_color, int(rng.integers(1, 4)))
    return replace(view, pixels=pixels)


def recolor_paper(view: View, rng: Generator) -> View:
    """Return `view` with the white paper behind its leaf in a random color, or unchanged if it shows no paper."""
    pixels = replace_paper(view.pixels, rng)
    return view if pixels is None else replace(view, pixels=pixels)


def crop_view(view: View, rng: Generator, min_side_fraction: float) -> View:
    """Return a random crop of `view`, each of whose sides is at least `min_side_fraction` of the original."""
    shape = np.array(view.pixels.shape[:2])
    fractions = _sample_log_uniform(rng, (min_side_fraction, 1)) * rng.uniform(0.8, 1.2, 2)
    height, width = np.minimum(np.maximum(shape * fractions, MIN_SIDE_PIXELS), shape).astype(int)
    top, left = rng.integers(shape - (height, width) + 1)
    return replace(view, pixels=view.pixels[top : top + height, left : left + width])


def sample_fault(view: View, rng: Generator) -> str:
    """Return the reason, from `reasons`, of a random fault that can be recognized in `view`."""
    weights = _WIDE_VIEW_FAULT_WEIGHTS if view.is_wide else _CLOSE_UP_FAULT_WEIGHTS
    return str(rng.choice(list(weights), p=list(weights.values())))


def simulate_frame(view: View, rng: Generator, fault: str | None = None) -> View:
    """Return `view` as another camera might record it, with the `fault` from `sample_fault` if one is given."""
    if rng.random() < 0.4:
        view = crop_view(view, rng, min_side_fraction=0.6)
    pixels = np.ascontiguousarray(view.pixels)
    for flip_code in (0, 1):
        if rng.random() < 0.5:
            pixels = cv2.flip(pixels, flip_code)
    if rng.random() < 0.3:
        pixels = cv2.transpose(pixels)
    if not view.is_wide and fault != reasons.WRONG_COLORS and rng.random() < 0.6:
        pixels = recolor_paper(replace(view, pixels=pixels), rng).pixels
    if rng.random() < 0.6:
        pixels = frame_faults.vary_lighting(pixels, rng)

    view = replace(view, pixels=pixels)
    pixels = _apply_fault(view, rng, fault) if fault else _apply_harmless_defect(view, rng)
    if rng.random() < (0.08 if fault else 0.2):
        pixels = add_foreign_object(pixels, rng)
    view = replace(view, pixels=pixels)
    if rng.random() < 0.3:
        view = _resize_view(view, rng, can_shrink=fault is None)
    return _simulate_sensor(view, rng)


def _apply_fault(view: View, rng: Generator, fault: str) -> np.ndarray:
    match fault:
        case reasons.WRONG_COLORS:
            return frame_faults.apply_color_fault(view.pixels, rng)
        case reasons.NO_COLOR:
            return frame_faults.apply_overexposure(view.pixels, rng)
        case reasons.SMEARED:
            return frame_faults.apply_smear(view.pixels, rng, 8 if view.is_half_size else 16)
        case reasons.COVERED:
            return frame_faults.apply_lens_dirt(view.pixels, rng, rng.uniform(*_FAULTY_COVERED_FRACTION))
    blurs = (
        (frame_faults.apply_shake, _FAULTY_SHAKE_LENGTH),
        (frame_faults.apply_defocus, _FAULTY_DEFOCUS_SIGMA),
        (frame_faults.apply_pixelation, _FAULTY_BLOCK_SIDE),
    )
    apply_blur, bounds = blurs[rng.choice(len(blurs), p=[0.45, 0.33, 0.22])]
    return apply_blur(view.pixels, rng, view.blur_unit_pixels * _sample_log_uniform(rng, bounds))


def _apply_harmless_defect(view: View, rng: Generator) -> np.ndarray:
    choice = rng.random()
    if choice < 0.2:
        sigma_pixels = view.blur_unit_pixels * rng.uniform(*_HARMLESS_DEFOCUS_SIGMA)
        return cv2.GaussianBlur(view.pixels, (0, 0), sigma_pixels)
    if choice < 0.27:
        return frame_faults.apply_shake(view.pixels, rng, view.blur_unit_pixels * rng.uniform(*_HARMLESS_SHAKE_LENGTH))
    if choice < 0.37 and view.is_wide:
        return frame_faults.apply_lens_dirt(view.pixels, rng, rng.uniform(*_HARMLESS_COVERED_FRACTION))
    return view.pixels


def _resize_view(view: View, rng: Generator, can_shrink: bool) -> View:
    """Resize `view`, which keeps its label because lesions and blur scale together."""
    height, width = view.pixels.shape[:2]
    min_scale = 2.0 if view.is_half_size else 1.0
    if can_shrink and rng.random() < 0.4:
        min_scale = MIN_SIDE_PIXELS / min(width, height)
    scale = _sample_log_uniform(rng, sorted((min_scale, _MAX_FRAME_SIDE_PIXELS / max(width, height))))
    is_half_size = width * height * scale**2 > _MAX_FULL_SIZE_PIXELS
    if is_half_size:
        scale /= 2
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(view.pixels, None, fx=scale, fy=scale, interpolation=interpolation)
    return View(pixels, view.blur_unit_pixels * scale, view.is_wide, is_half_size)


def _simulate_sensor(view: View, rng: Generator) -> View:
    """Add noise and JPEG artifacts, which give even a blurred frame some fine detail."""
    pixels = view.pixels
    if rng.random() < 0.3:
        pixels = frame_faults.add_noise(pixels, rng, rng.uniform(0.5, 2.5 if view.is_half_size else 5))
    if not view.is_half_size and rng.random() < 0.6:
        _, content = cv2.imencode(
            ".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))]
        )
        pixels = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))
    return replace(view, pixels=pixels)


def _sample_log_uniform(rng: Generator, bounds: Sequence[float]) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))
