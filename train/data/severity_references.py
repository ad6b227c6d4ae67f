"""Photos with known leaf and dead-tissue masks, and the transforms that must not change their measured severity."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge.domain.detection import Lesion
from edge.imaging.decoding import read_photo
from edge.imaging.path_patterns import iter_photo_paths
from edge.system.errors import UserError
from edge.system.tables import read_table
from train.data.dataset import compute_short_digest

OUTLINES_PATH = Path(__file__).with_name("model-outlined.csv")
_OUTLINE_UNITS_PER_SIDE = 1000  # the outlines' coordinates span this along a photo's longer side
_SUPERSAMPLING = 4  # so that the pixels on a polygon's edge are not all counted as inside it
_MIN_LESION_AREA_PIXELS = 9


@dataclass(frozen=True)
class SeverityReference:
    """An RGB photo with uint8 masks, of 0 and 1, of its leaf and of the dead tissue within that leaf."""

    pixels: np.ndarray
    leaf_mask: np.ndarray
    dead_mask: np.ndarray

    @property
    def diseased_percent(self) -> float:
        """The percentage of the leaf that is dead."""
        return 100 * float(self.dead_mask.sum() / self.leaf_mask.sum())

    def list_lesions(self) -> tuple[Lesion, ...]:
        """Return the lesions that a perfect detector would report, largest first."""
        components = cv2.connectedComponentsWithStats(self.dead_mask)[2][1:].tolist()  # row 0 is the background
        components.sort(key=lambda component: -component[cv2.CC_STAT_AREA])
        return tuple(Lesion(x, y, w, h, 1.0) for x, y, w, h, area in components if area >= _MIN_LESION_AREA_PIXELS)


def read_outlined_references(
    directories: Iterable[Path], split: str, outlines_path: Path = OUTLINES_PATH
) -> list[SeverityReference]:
    """Return the references of `split` in `outlines_path`, finding their photos in `directories` by digest.

    Raises:
        UserError: An outlined photo is in none of `directories`.
    """
    polygons_by_digest: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for _, row in read_table(outlines_path, ("sha256", "split", "part", "points")):
        if row["split"] == split:
            polygon = np.array(row["points"].split(), float).reshape(-1, 2)
            polygons_by_digest[row["sha256"]][row["part"]].append(polygon)
    paths_by_digest = {
        compute_short_digest(path): path for directory in directories for path in iter_photo_paths(directory)
    }
    missing_count = len(polygons_by_digest.keys() - paths_by_digest.keys())
    if missing_count:
        raise UserError(
            f"{outlines_path}: {missing_count} of its {split} photos are not in the given directories."
            " Add their dataset."
        )

    references = []
    for digest, polygons_by_part in polygons_by_digest.items():
        pixels = np.asarray(read_photo(paths_by_digest[digest]).image)
        leaf_mask = _render_mask(polygons_by_part["leaf"], pixels.shape[:2])
        lesion_mask = _render_mask(polygons_by_part["lesion"], pixels.shape[:2])
        references.append(SeverityReference(pixels, leaf_mask, lesion_mask & leaf_mask))
    return references


def _render_mask(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros([_SUPERSAMPLING * length for length in shape], np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [(polygon * max(mask.shape) / _OUTLINE_UNITS_PER_SIDE).astype(np.int32)], 1)
    pixel_centers = slice(_SUPERSAMPLING // 2, None, _SUPERSAMPLING)
    return np.ascontiguousarray(mask[pixel_centers, pixel_centers])


def adjust_lighting(pixels: np.ndarray, gain: float | np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """Return RGB `pixels` raised to `gamma` and then multiplied by `gain`, which may have a value for each channel."""
    tone_curve = np.linspace(0, 1, 256)[:, None] ** gamma * gain * np.ones(3)
    return cv2.LUT(pixels, (255 * tone_curve).clip(0, 255).astype(np.uint8)[None])


def rescale_pixels(pixels: np.ndarray, zoom: float) -> np.ndarray:
    """Return `pixels` with both sides multiplied by `zoom`."""
    return cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)


INVARIANCE_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "turned 90°": lambda pixels: cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE),
    "turned 180°": lambda pixels: cv2.rotate(pixels, cv2.ROTATE_180),
    "×0.6 in size": lambda pixels: rescale_pixels(pixels, 0.6),
    "×2 in size": lambda pixels: rescale_pixels(pixels, 2),
    "30% darker": lambda pixels: adjust_lighting(pixels, 0.7),
    "brighter": lambda pixels: adjust_lighting(pixels, 1.1, 0.85),
    "warmer": lambda pixels: adjust_lighting(pixels, np.array([1.05, 1, 0.92])),
}
