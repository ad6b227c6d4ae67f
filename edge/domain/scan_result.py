"""The public result for one photo, as `edge scan` and the Python API return it. Field names are a public format."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from edge.domain.detection import Lesion
from edge.domain.severity import Polygon, View

type ScanStatus = Literal["ok", "unusable", "failed"]


@dataclass(frozen=True)
class MeasuredLesion(Lesion):
    """A lesion with its measurements in pixels. They are None if the lesion has no clear edge."""

    area: float | None = None
    length: float | None = None
    outline: Polygon | None = None


@dataclass(frozen=True)
class ScanResult:
    """The result for one photo. Its fields are the keys of `edge scan --json`."""

    path: str | None
    status: ScanStatus
    reason: str | None  # Why `status` is not "ok".
    width: int | None
    height: int | None
    taken_at: datetime | None
    time_source: str | None
    score: float
    lesions: tuple[MeasuredLesion, ...]
    other_lesions: tuple[MeasuredLesion, ...]
    diagnosis: str | None  # None unless `status` is "ok".
    plant_cover: float | None
    diseased_percent: float | None
    grade: int | None
    view: View | None
    crowded: bool
