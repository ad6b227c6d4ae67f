"""The records that severity measurement returns: lesion outlines, the diseased leaf area, and its SES grade."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

type Polygon = tuple[tuple[float, float], ...]  # (x, y) vertices, in pixels of the upright photo.
type View = Literal["leaf", "canopy"]

_GRADE_5_MIN_PERCENT = 4
_GRADE_5_TO_8_MAX_PERCENTS = (10, 25, 50, 75)


@dataclass(frozen=True)
class Outline:
    """The dead center and brown rim of one lesion, without its yellow halo, in pixels of the upright photo."""

    polygon: Polygon
    area_pixels: float
    length_pixels: float

    def to_area_mm2(self, mm_per_pixel: float) -> float:
        """Return the area in square millimeters at the scale `mm_per_pixel`."""
        return self.area_pixels * mm_per_pixel**2

    def to_length_mm(self, mm_per_pixel: float) -> float:
        """Return the length in millimeters at the scale `mm_per_pixel`."""
        return self.length_pixels * mm_per_pixel


@dataclass(frozen=True)
class Severity:
    """The measured extent of disease in one photo.

    Attributes:
        diseased_percent: The percentage of the visible leaf area that has any disease. None if it cannot be measured.
        blast_percent: `diseased_percent` without other named diseases. None unless blast lesions were measured.
        view: Whether the percentages refer to the leaf in focus or to all plants in the photo.
        outlines: One entry for each of `Detection.lesions`. None for a lesion that has no clear edge.
        other_outlines: The same for `Detection.other_lesions`.
        leaf_area_pixels: The leaf area that the percentages refer to.
        leaf_polygons: The boundary of the leaf in focus.
        damage_polygons: All damage that was counted on that leaf, including merged lesions.
    """

    diseased_percent: float | None = None
    blast_percent: float | None = None
    view: View | None = None
    outlines: tuple[Outline | None, ...] = ()
    other_outlines: tuple[Outline | None, ...] = ()
    leaf_area_pixels: float | None = None
    leaf_polygons: tuple[Polygon, ...] = ()
    damage_polygons: tuple[Polygon, ...] = ()

    @property
    def grade(self) -> int | None:
        """The SES grade of `blast_percent`, or None if that was not measured."""
        return None if self.blast_percent is None else compute_ses_grade(self.blast_percent)


def compute_ses_grade(percent: float) -> int:
    """Return the leaf blast grade, from 4 to 9, of a leaf on which typical lesions cover `percent` of the area.

    The scale is IRRI's Standard Evaluation System (SES). Grades 0 to 3 describe specks, which are not measured.
    """
    if percent < _GRADE_5_MIN_PERCENT:
        return 4
    return 5 + bisect_left(_GRADE_5_TO_8_MAX_PERCENTS, percent)
