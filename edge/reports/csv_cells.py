"""The CSV columns that the tables of a survey and of a station share, and the cells that fill them.

An empty cell, written as None, is a missing value.
"""

from datetime import datetime

from edge.domain.detection import DAMAGE_LABELS
from edge.domain.epidemiology import DiseaseSummary, PhotoResult
from edge.domain.severity import compute_ses_grade
from edge.system.tables import Cell, escape_cell

TIME_COLUMNS = ("date", "time", "taken_at")
_MEASUREMENT_COLUMNS = ("diagnosis", "lesions", "other_lesions", "diseased_percent", "grade", "score")
PHOTO_COLUMNS = ("status", "reason", *_MEASUREMENT_COLUMNS, "width", "height")
LESION_COLUMNS = ("disease", "score", "x", "y", "w", "h", "length_px", "area_px", "length_mm", "area_mm2")
_INCIDENCE_SUFFIXES = ("photos", "incidence", "low", "high")
SUMMARY_COLUMNS = (
    "photos",
    "judged",
    "unusable",
    "failed",
    "lesions",
    *(f"{disease}_{suffix}" for disease in DAMAGE_LABELS for suffix in _INCIDENCE_SUFFIXES),
    "unmeasured",
    "diseased_percent",
    "blast_percent",
    "grade",
)


def format_boolean(value: bool) -> str:
    """Return `value` in the spelling that both Excel and R read as a boolean."""
    return "TRUE" if value else "FALSE"


def round_significant(value: float | None, digits: int = 4) -> float | None:
    """Round `value` to `digits` significant digits, because a canopy's diseased area may be as low as 0.001%."""
    if not value:
        return value
    return float(f"{value:.{digits}g}")


def build_time_cells(timestamp: datetime) -> tuple[Cell, ...]:
    """Return the cells of `TIME_COLUMNS`, in the time zone of `timestamp`."""
    return (
        timestamp.date().isoformat(),
        timestamp.time().isoformat(timespec="seconds"),
        timestamp.isoformat(timespec="seconds"),
    )


def build_photo_cells(result: PhotoResult) -> tuple[Cell, ...]:
    """Return the cells of `PHOTO_COLUMNS` for `result`. The counts of an unassessed photo are missing, not 0."""
    if result.status != "ok":
        reason = escape_cell(result.reason) if result.reason else None
        measurements = [None] * len(_MEASUREMENT_COLUMNS)
        return result.status, reason, *measurements, result.width, result.height
    return (
        result.status,
        None,
        result.diagnosis,
        result.lesion_count,
        result.other_lesion_count,
        round_significant(result.diseased_percent),
        None if result.blast_percent is None else compute_ses_grade(result.blast_percent),
        None if result.score is None else round(result.score, 4),
        result.width,
        result.height,
    )


def build_size_cells(
    length_pixels: float | None, area_pixels: float | None, mm_per_pixel: float | None
) -> tuple[Cell, ...]:
    """Return a lesion's `length_px`, `area_px`, `length_mm` and `area_mm2`. The last two need `mm_per_pixel`."""
    if length_pixels is None or area_pixels is None:
        return None, None, None, None
    length_mm = length_pixels * mm_per_pixel if mm_per_pixel else None
    area_mm2 = area_pixels * mm_per_pixel**2 if mm_per_pixel else None
    return round(length_pixels, 1), round(area_pixels, 1), round_significant(length_mm), round_significant(area_mm2)


def build_summary_cells(summary: DiseaseSummary) -> tuple[Cell, ...]:
    """Return the cells of `SUMMARY_COLUMNS` for `summary`."""
    return (
        summary.photo_count,
        summary.assessed_count,
        summary.unusable_count,
        summary.failed_count,
        summary.lesion_count if summary.assessed_count else None,
        *(cell for disease in DAMAGE_LABELS for cell in _build_incidence_cells(summary, disease)),
        summary.damaged_count - summary.measured_count,
        round_significant(summary.diseased_percent),
        round_significant(summary.blast_percent),
        summary.grade,
    )


def _build_incidence_cells(summary: DiseaseSummary, disease: str) -> list[Cell]:
    incidence = summary.compute_incidence(disease)
    if incidence is None:
        return [None] * len(_INCIDENCE_SUFFIXES)
    return [
        summary.counts_by_disease.get(disease, 0),
        round(incidence.percent, 1),
        round(incidence.lower_percent, 1),
        round(incidence.upper_percent, 1),
    ]
