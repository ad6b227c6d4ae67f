"""Tracing the blade on which a lesion lies.

A rice blade is a band with two smooth edges, and it changes little along its veins. The image is therefore rotated
until the veins are vertical, and dynamic programming finds the left and right edges together. That keeps dead tissue
inside the leaf, even where it has the color of the mud or the hand behind it.
"""

import math

import cv2
import numpy as np

_CELL_WIDTH_PIXELS = 2  # The resolution of the edges across the blade.
_SLICE_HEIGHT_PIXELS = 6  # The resolution along the blade.
_HISTOGRAM_BINS = (8, 14, 14, 3)  # Lightness, the two color axes, and roughness.
_INITIAL_HALF_WIDTH_PIXELS = 8
_ITERATION_COUNT = 2  # Each iteration learns the blade's colors from the result of the previous one.
_MAX_SHIFT_CELLS = 4  # From one slice to the next.
_MAX_WIDENING_CELLS = 2
_IMPOSSIBLE_SCORE = -1e6

# Tuned on training photos with model-labeled outlines. Gains and costs are for one pixel of width in one slice.
_SMOOTHNESS_GAIN = 0.3
_PLANT_COLOR_GAIN = 0.5
_HISTOGRAM_GAIN = 0.63
_LESION_GAIN = 0.5
_EDGE_GAIN = 22.0
_AREA_COST = 0.28
_EDGE_CROSSING_COST = 2.0
_SHIFT_COST = 0.25
_WIDENING_COST = 1.8
_OUTSIDE_IMAGE_COST = 0.05
_ROUGHNESS_SCALE = 2.0  # A Lab difference along the veins.
_EDGE_CONTRAST_SCALE = 22.0  # A Lab difference across the veins.
_VEIN_WINDOW_FRACTION = 0.05  # The standard deviation of the window around the seed, over the image's length.


def trace_blade(pixels: np.ndarray, lesion_mask: np.ndarray, seed: tuple[float, float]) -> np.ndarray:
    """Return the polygon, shape (N, 2), of the blade that passes through the point `seed` in the RGB `pixels`.

    `lesion_mask` marks the pixels that are known to lie on a leaf.
    """
    lab = cv2.cvtColor(_normalize_exposure(pixels, seed), cv2.COLOR_RGB2Lab)
    rotation, rotated_size = _find_vein_rotation(lab, seed)
    lab = cv2.warpAffine(lab, rotation, rotated_size, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    masks = cv2.merge([np.ones_like(lesion_mask), lesion_mask])
    image_mask, rotated_lesion_mask = cv2.split(cv2.warpAffine(masks, rotation, rotated_size))
    seed_x, seed_y = (rotation @ (*seed, 1)).astype(int)

    roughness = _compute_roughness(lab)
    edge_strength = _compute_edge_strength(lab) * image_mask
    plant_color = ((lab[..., 2] - lab[..., 1] - 14) / 12).clip(-1, 1)
    smoothness = (1 - roughness / _ROUGHNESS_SCALE).clip(-2, 1)
    prior_gain = (
        _PLANT_COLOR_GAIN * plant_color
        + _SMOOTHNESS_GAIN * smoothness
        - _EDGE_CROSSING_COST * edge_strength**2
        - _AREA_COST
    )
    bin_indices = _assign_histogram_bins(lab, roughness)

    blade_mask = np.zeros_like(image_mask)
    blade_mask[:, max(seed_x - _INITIAL_HALF_WIDTH_PIXELS, 0) : seed_x + _INITIAL_HALF_WIDTH_PIXELS + 1] = 1
    for _ in range(_ITERATION_COUNT):
        log_odds = _compute_blade_log_odds(bin_indices, blade_mask * image_mask, image_mask > blade_mask)
        gain = prior_gain + _HISTOGRAM_GAIN * log_odds
        gain = np.where(rotated_lesion_mask, np.maximum(gain, 0) + _LESION_GAIN, gain)
        gain = gain * image_mask - _OUTSIDE_IMAGE_COST * (1 - image_mask)
        left_edge, right_edge = _find_best_edges(_score_states(gain, edge_strength, seed_x, seed_y))
        polygon = _build_band_polygon(left_edge, right_edge, seed_y // _SLICE_HEIGHT_PIXELS)
        blade_mask = cv2.fillPoly(np.zeros_like(image_mask), [polygon.round().astype(np.int32)], 1)
    return cv2.transform(polygon[None], cv2.invertAffineTransform(rotation))[0]


def _normalize_exposure(pixels: np.ndarray, seed: tuple[float, float]) -> np.ndarray:
    """Scale `pixels` so that the median green around `seed` approaches a fixed level."""
    x = int(seed[0])
    y = int(seed[1])
    radius = max(pixels.shape) // 10
    median_green = np.median(pixels[max(y - radius, 0) : y + radius, max(x - radius, 0) : x + radius, 1])
    return cv2.convertScaleAbs(pixels, alpha=float(np.clip(150 / (median_green + 1), 0.8, 2.5)))


def _find_vein_rotation(lab: np.ndarray, seed: tuple[float, float]) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the affine transform that makes the veins near `seed` vertical, and the size of the rotated image."""
    height, width = lab.shape[:2]
    dx = cv2.Scharr(lab, cv2.CV_32F, 1, 0, scale=1 / 32)
    dy = cv2.Scharr(lab, cv2.CV_32F, 0, 1, scale=1 / 32)
    xx = _sum_channels(dx * dx)
    yy = _sum_channels(dy * dy)
    xy = _sum_channels(dx * dy)
    sigma = _VEIN_WINDOW_FRACTION * max(height, width)
    x_window = np.exp(-(((np.arange(width) - seed[0]) / sigma) ** 2) / 2)
    y_window = np.exp(-(((np.arange(height) - seed[1]) / sigma) ** 2) / 2)
    normalization = 1 / (xx + yy + 30)  # Lets many faint veins outweigh one strong edge.
    double_angle_sine = y_window @ (2 * xy * normalization) @ x_window
    double_angle_cosine = y_window @ ((xx - yy) * normalization) @ x_window
    angle = math.atan2(double_angle_sine, double_angle_cosine) / 2

    cosine = abs(math.cos(angle))
    sine = abs(math.sin(angle))
    cell_count = math.ceil((width * cosine + height * sine) / _CELL_WIDTH_PIXELS) + 2
    slice_count = math.ceil((width * sine + height * cosine) / _SLICE_HEIGHT_PIXELS)
    rotated_width = _CELL_WIDTH_PIXELS * cell_count
    rotated_height = _SLICE_HEIGHT_PIXELS * slice_count
    rotation = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), math.degrees(angle), 1)
    rotation[:, 2] += (rotated_width - width) / 2, (rotated_height - height) / 2
    return rotation, (rotated_width, rotated_height)


def _sum_channels(values: np.ndarray, weights: tuple[float, float, float] = (1, 1, 1)) -> np.ndarray:
    return cv2.transform(values, np.array([weights], np.float32))


def _compute_roughness(lab: np.ndarray) -> np.ndarray:
    """Return the local change along the veins, which is small on a blade and large in the canopy behind it."""
    gradient = cv2.Sobel(lab, -1, 0, 1, scale=1 / 8)
    magnitude = cv2.sqrt(_sum_channels(gradient * gradient))
    return cv2.blur(np.minimum(magnitude, 3 * _ROUGHNESS_SCALE), (3, 7))


def _compute_edge_strength(lab: np.ndarray) -> np.ndarray:
    """Return the change across the veins, from 0 to 1. Lightness counts less, since folds and shadows change it too."""
    gradient = cv2.blur(cv2.Sobel(lab, -1, 1, 0, scale=1 / 4), (1, 5))
    magnitude = cv2.sqrt(_sum_channels(gradient * gradient, (0.12, 1, 1)))
    return magnitude / (magnitude + _EDGE_CONTRAST_SCALE)


def _assign_histogram_bins(lab: np.ndarray, roughness: np.ndarray) -> np.ndarray:
    """Return each pixel's flat index in a histogram of color and roughness."""
    coordinates = (lab[..., 0] / 32, (lab[..., 1] - 72) / 6, (lab[..., 2] - 112) / 7, roughness / _ROUGHNESS_SCALE)
    return np.ravel_multi_index([values.astype(np.int32) for values in coordinates], _HISTOGRAM_BINS, mode="clip")


def _compute_blade_log_odds(bin_indices: np.ndarray, blade_mask: np.ndarray, background_mask: np.ndarray) -> np.ndarray:
    """Return the log odds that each pixel's histogram bin belongs to `blade_mask` rather than `background_mask`."""

    def compute_histogram(mask: np.ndarray) -> np.ndarray:
        flat_counts = np.bincount(bin_indices[mask > 0], minlength=math.prod(_HISTOGRAM_BINS))
        counts = flat_counts.reshape(_HISTOGRAM_BINS).astype(np.float32)
        for color_axis in range(3):
            counts = 2 * counts + np.roll(counts, 1, color_axis) + np.roll(counts, -1, color_axis)
        return counts.ravel() / max(float(counts.sum()), 1) + 4e-4

    return np.log(compute_histogram(blade_mask) / compute_histogram(background_mask)).clip(-5, 2)[bin_indices]


def _score_states(gain: np.ndarray, edge_strength: np.ndarray, seed_x: int, seed_y: int) -> np.ndarray:
    """Return the score of each state in each slice, shape (slices, left cells, widths in cells).

    A state is a pair of edges, each at the right side of its cell. Its score is the `gain` between them plus their
    `edge_strength`. In the slice of the seed, the edges must enclose the seed.
    """
    slice_count = gain.shape[0] // _SLICE_HEIGHT_PIXELS
    cell_count = gain.shape[1] // _CELL_WIDTH_PIXELS
    cell_gain = cv2.resize(gain.astype(np.float32), (cell_count, slice_count), interpolation=cv2.INTER_AREA)
    cumulative_gain = np.cumsum(cell_gain, 1) * _CELL_WIDTH_PIXELS
    slice_edges = cv2.resize(edge_strength, (gain.shape[1], slice_count), interpolation=cv2.INTER_AREA)
    last_columns = slice(_CELL_WIDTH_PIXELS - 1, None, _CELL_WIDTH_PIXELS)
    edge_gain = _EDGE_GAIN * np.maximum(slice_edges[:, last_columns], np.roll(slice_edges, -1, 1)[:, last_columns])

    width_count = int(0.8 * cell_count) + 1
    left_scores = edge_gain - cumulative_gain
    right_scores = np.pad(cumulative_gain + edge_gain, ((0, 0), (0, width_count)), constant_values=_IMPOSSIBLE_SCORE)
    right_scores_by_width = np.lib.stride_tricks.sliding_window_view(right_scores, width_count, 1)[:, :cell_count]
    scores = right_scores_by_width + left_scores[..., None]
    scores[..., :3] *= np.array([0, 0.3, 0.6], np.float32)  # One line must not count as both edges of a blade.

    left_cells = np.arange(cell_count)[:, None]
    right_cells = left_cells + np.arange(width_count)
    seed_cell = seed_x // _CELL_WIDTH_PIXELS
    scores[seed_y // _SLICE_HEIGHT_PIXELS][(left_cells >= seed_cell) | (right_cells < seed_cell)] = _IMPOSSIBLE_SCORE
    return scores


def _find_best_edges(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x of the left and right edge in each slice, by the Viterbi algorithm. `scores` is overwritten."""
    slice_count, cell_count, width_count = scores.shape
    for index in range(1, slice_count):
        scores[index] += _propagate_scores(scores[index - 1])

    left_cells = np.arange(cell_count)[:, None]
    widths = np.arange(width_count)
    path = [np.unravel_index(scores[-1].argmax(), (cell_count, width_count))]
    for slice_scores in scores[-2::-1]:
        left, width = path[-1]
        rows = slice(max(left - _MAX_SHIFT_CELLS, 0), left + _MAX_SHIFT_CELLS + 1)
        columns = slice(max(width - _MAX_WIDENING_CELLS, 0), width + _MAX_WIDENING_CELLS + 1)
        shift_costs = _SHIFT_COST * (left_cells[rows] - left) ** 2
        widening_costs = _WIDENING_COST * (widths[columns] - width) ** 2
        predecessor_scores = slice_scores[rows, columns] - shift_costs - widening_costs
        row, column = divmod(int(predecessor_scores.argmax()), predecessor_scores.shape[1])
        path.append((rows.start + row, columns.start + column))
    path_lefts, path_widths = np.array(path[::-1]).T
    return (path_lefts + 1) * _CELL_WIDTH_PIXELS - 0.5, (path_lefts + path_widths + 1) * _CELL_WIDTH_PIXELS - 0.5


def _propagate_scores(scores: np.ndarray) -> np.ndarray:
    """Return, for each state, the best of the previous slice's `scores` minus the cost of the transition."""
    shifted = scores.copy()
    for step in range(1, _MAX_SHIFT_CELLS + 1):
        penalized = scores - _SHIFT_COST * step**2
        np.maximum(shifted[step:], penalized[:-step], out=shifted[step:])
        np.maximum(shifted[:-step], penalized[step:], out=shifted[:-step])
    widened = shifted.copy()
    for step in range(1, _MAX_WIDENING_CELLS + 1):
        penalized = shifted - _WIDENING_COST * step**2
        np.maximum(widened[:, step:], penalized[:, :-step], out=widened[:, step:])
        np.maximum(widened[:, :-step], penalized[:, step:], out=widened[:, :-step])
    return widened


def _build_band_polygon(left_edge: np.ndarray, right_edge: np.ndarray, seed_slice: int) -> np.ndarray:
    """Return the smoothed polygon between the edges, from `seed_slice` to where they meet in each direction."""
    closed_slices = np.flatnonzero(right_edge - left_edge < _CELL_WIDTH_PIXELS)
    first = closed_slices[closed_slices < seed_slice].max(initial=0)
    last = closed_slices[closed_slices > seed_slice].min(initial=len(left_edge) - 1)
    slice_centers = (np.arange(first, last + 1) + 0.5) * _SLICE_HEIGHT_PIXELS - 0.5
    # The end vertices lie at the outer boundaries of their slices.
    ys = slice_centers.copy()
    ys[0] = slice_centers[0] - _SLICE_HEIGHT_PIXELS / 2
    ys[-1] = slice_centers[-1] + _SLICE_HEIGHT_PIXELS / 2

    def build_vertices(edge: np.ndarray) -> np.ndarray:
        xs = cv2.GaussianBlur(edge[first : last + 1, None], (1, 3), 0)[:, 0]
        return np.stack([xs, ys], 1)

    return np.vstack([build_vertices(left_edge), build_vertices(right_edge)[::-1]]).astype(np.float32)
