"""The first stage of detection: a small convolutional network proposes candidate boxes at every pyramid level."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, product

import numpy as np

from edge.inference.boxes import make_boxes
from edge.inference.tiling import PyramidLevel, TileSpan, get_level_size, split_into_tiles

type ProposalNetwork = Callable[[np.ndarray], np.ndarray]  # uint8 (N, height, width, 3) to (N, rows, columns, channels)
type MapFunction = Callable[..., Iterable]  # The built-in `map`, or that of a thread pool.

_MIN_PROPOSAL_SCORE = 0.01
# A photo that is no longer than this was scaled down from a close-up, so its lesions need level 0.
_MAX_SMALL_PHOTO_SIDE_PIXELS = 400

# The channels of an output cell. Offsets and sizes are (x, y), in pixels of the level.
_SCORE_CHANNEL = 0
_OFFSET_CHANNELS = slice(1, 3)
_SIZE_CHANNELS = slice(3, 5)
_PLANT_COVER_CHANNEL = 5  # Models of format 1 lack this channel.


@dataclass(frozen=True)
class Proposals:
    """Candidate boxes in descending order of score."""

    boxes: np.ndarray  # (N, 4), in pixels of the photo.
    scores: np.ndarray  # (N,)
    plant_cover: float | None  # The fraction of the photo that shows plants, if the network estimates it.


def propose_candidates(
    levels: Sequence[PyramidLevel], network: ProposalNetwork, stride: int, map_function: MapFunction = map
) -> Proposals:
    """Run `network` over the pyramid `levels`, and return a box for each local maximum of its score.

    Level 0 is searched only in a small photo. JPEG stores color at the size of level 1, which is a quarter of the work.

    Args:
        levels: The photo's pyramid.
        network: The proposal network.
        stride: The distance between the network's output cells, in pixels.
        map_function: Applies the network to the tiles, possibly in parallel.
    """
    level_indices = list(range(1, len(levels)))
    if max(get_level_size(levels[0])) <= _MAX_SMALL_PHOTO_SIDE_PIXELS:
        level_indices.append(0)

    boxes = []
    scores = []
    plant_cover = None
    for level_index in level_indices:
        cells = run_on_tiles(levels[level_index], network, stride, map_function)
        is_format_1 = cells.shape[2] <= _PLANT_COVER_CHANNEL
        if level_index == 0 and is_format_1:
            continue  # The threshold of such a model was calibrated without this level.
        if level_index == 1 and not is_format_1:
            plant_cover = _measure_plant_cover(cells, get_level_size(levels[level_index]), stride)
        rows, columns = _find_peaks(cells[..., _SCORE_CHANNEL])
        peak_cells = cells[rows, columns]
        centers = (np.stack([columns, rows], -1) + 0.5) * stride + peak_cells[:, _OFFSET_CHANNELS]
        boxes.append(make_boxes(centers, peak_cells[:, _SIZE_CHANNELS]) * 2**level_index)
        scores.append(peak_cells[:, _SCORE_CHANNEL])

    all_scores = np.concatenate(scores)
    order = np.argsort(-all_scores, kind="stable")
    return Proposals(np.vstack(boxes)[order], all_scores[order], plant_cover)


def run_on_tiles(
    level: PyramidLevel, network: ProposalNetwork, stride: int, map_function: MapFunction = map
) -> np.ndarray:
    """Return the output of `network` for all of `level`, shape (rows, columns, channels), stitched from tiles.

    The level is padded with black to a multiple of `stride`. `map_function` applies the network to the tiles.
    """
    pixels = np.asarray(level)
    width, height = get_level_size(pixels)
    x_spans = split_into_tiles(width + -width % stride, stride)
    y_spans = split_into_tiles(height + -height % stride, stride)

    def run_on_tile(spans: tuple[TileSpan, TileSpan]) -> np.ndarray:
        y_span, x_span = spans
        batch = np.zeros((1, y_span.stop - y_span.start, x_span.stop - x_span.start, 3), np.uint8)
        region = pixels[y_span.start : y_span.stop, x_span.start : x_span.stop]
        batch[0, : region.shape[0], : region.shape[1]] = region
        return network(batch)[0, y_span.get_valid_cells(stride), x_span.get_valid_cells(stride)]

    tile_outputs = map_function(run_on_tile, product(y_spans, x_spans))
    return np.vstack([np.hstack(tile_row) for tile_row in batched(tile_outputs, len(x_spans), strict=True)])


def _measure_plant_cover(cells: np.ndarray, level_size: tuple[int, int], stride: int) -> float:
    """Return the mean plant cover of the `cells` that lie wholly within a level of `level_size`."""
    width, height = level_size
    row_count = max(height // stride, 1)
    column_count = max(width // stride, 1)
    return float(cells[:row_count, :column_count, _PLANT_COVER_CHANNEL].mean())


def _find_peaks(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns at which `scores` is the maximum of its 3 by 3 neighborhood."""
    padded = np.pad(scores, 1)
    horizontal_max = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), padded[:, 1:-1])
    neighborhood_max = np.maximum(np.maximum(horizontal_max[:-2], horizontal_max[2:]), horizontal_max[1:-1])
    rows, columns = np.nonzero((scores >= neighborhood_max) & (scores >= _MIN_PROPOSAL_SCORE))
    return rows, columns
