"""The report as CSV, with one row for each camera, day, photo or lesion."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta, tzinfo
from itertools import groupby
from typing import TextIO

from sqlalchemy import Connection

from edge.domain.detection import BLAST, NO_DAMAGE, UNSURE
from edge.domain.epidemiology import PhotoResult, summarize_results
from edge.domain.filters import Period, ReportQuery, ReportScope, apply_query, get_midnight
from edge.domain.public_json import serialize_camera_report
from edge.domain.records import Camera, Photo, StoredLesion
from edge.domain.reports import CameraReport, Report
from edge.domain.states import StationInfo
from edge.reports import csv_cells
from edge.reports.csv_cells import LESION_COLUMNS, PHOTO_COLUMNS, SUMMARY_COLUMNS, TIME_COLUMNS
from edge.storage.summaries import count_distinct_lesions, iter_photos_with_lesions
from edge.system import clock
from edge.system.tables import Cell, escape_cell, write_csv

type _Row = tuple[Cell, ...]

_CAMERA_COLUMNS = (
    "station",
    "camera",
    "ok",
    "unusable",
    "failed",
    "photos_with_lesions",
    "lesions_per_photo",
    "trend",
    "alerts",
    "last_photo_at",
    "older_photos_scanned",
    "worst_photo",
    "worst_photo_lesions",
    "state",
    "distinct_lesions",
    "new_lesions",
)


@dataclass(frozen=True)
class _DetailTable:
    """The columns of a table that follow "station" and "camera", and the function that yields one camera's rows."""

    columns: tuple[str, ...]
    iter_rows: Callable[[Connection, Camera, Period, tzinfo], Iterator[_Row]]


def write_camera_table(report: Report, stream: TextIO) -> None:
    """Write one row for each camera of `report` to `stream`. Scripts read this table, so it has no byte-order mark."""
    write_csv(stream, _CAMERA_COLUMNS, map(_build_camera_row, report.cameras), byte_order_mark=False)


def _build_camera_row(camera_report: CameraReport) -> _Row:
    """Take the cells from the JSON report, so that a column and the key with its name always agree."""
    values = serialize_camera_report(camera_report)
    values.update(values["photos"])  # "ok", "unusable" and "failed"
    values["station"] = escape_cell(values["station"])
    values["camera"] = escape_cell(values["camera"])
    worst_photo = next(iter(camera_report.worst_photos), None)
    values["worst_photo"] = escape_cell(worst_photo.name) if worst_photo else None
    values["worst_photo_lesions"] = worst_photo.lesion_count if worst_photo else None
    return tuple(values[column] for column in _CAMERA_COLUMNS)


def write_detail_table(
    connection: Connection, station_infos: Mapping[str, StationInfo], query: ReportQuery, row_unit: str, stream: TextIO
) -> None:
    """Stream a table to `stream`, sorted by station, then camera, then time.

    Args:
        connection: A connection to a station's database or to the fleet database.
        station_infos: All the stations of that database, by station id.
        query: The period, camera and station filters.
        row_unit: What one row stands for: "day", "photo" or "lesion".
        stream: The destination, which receives a byte-order mark first.

    Raises:
        UserError: `query` has an invalid time, or names an unknown station or camera. Nothing has been written.
    """
    table = _DETAIL_TABLES[row_unit]
    scope = apply_query(query, station_infos, clock.now())
    write_csv(stream, ["station", "camera", *table.columns], _iter_detail_rows(connection, scope, table))


def _iter_detail_rows(connection: Connection, scope: ReportScope, table: _DetailTable) -> Iterator[_Row]:
    for camera in sorted(scope.cameras, key=lambda camera: (camera.station, camera.id)):
        station_info = scope.stations[camera.station]
        name_cells = (escape_cell(station_info.name), escape_cell(camera.id))
        for row in table.iter_rows(connection, camera, scope.periods[camera.station], station_info.timezone):
            yield name_cells + row


def _iter_day_rows(connection: Connection, camera: Camera, period: Period, zone: tzinfo) -> Iterator[_Row]:
    photos = iter_photos_with_lesions(connection, camera, period)
    for day, day_photos in groupby(photos, key=lambda pair: pair[0].taken_at.astimezone(zone).date()):
        summary = summarize_results([_apply_reviews(photo, lesions) for photo, lesions in day_photos])
        distinct_cells: _Row
        if summary.lesion_count:
            distinct_cells = count_distinct_lesions(connection, camera, _clip_period_to_day(period, day, zone))
        elif summary.assessed_count:
            distinct_cells = (0, 0)
        else:
            distinct_cells = (None, None)
        yield day.isoformat(), *csv_cells.build_summary_cells(summary), *distinct_cells


def _clip_period_to_day(period: Period, day: date, zone: tzinfo) -> Period:
    day_start = get_midnight(day, zone)
    day_end = get_midnight(day + timedelta(days=1), zone)
    return Period(max(day_start, period.since or day_start), min(day_end, period.until or day_end))


def _iter_photo_rows(connection: Connection, camera: Camera, period: Period, zone: tzinfo) -> Iterator[_Row]:
    for photo, lesions in iter_photos_with_lesions(connection, camera, period):
        yield (
            *_build_path_and_time_cells(photo, zone),
            photo.time_source,
            *csv_cells.build_photo_cells(_apply_reviews(photo, lesions)),
            csv_cells.format_boolean(photo.is_crowded),
            csv_cells.format_boolean(_is_reviewed(photo, lesions)),
            photo.id,
            escape_cell(photo.model_version),
        )


def _iter_lesion_rows(connection: Connection, camera: Camera, period: Period, zone: tzinfo) -> Iterator[_Row]:
    for photo, lesions in iter_photos_with_lesions(connection, camera, period):
        if not lesions:
            continue
        photo_cells = _build_path_and_time_cells(photo, zone)
        for lesion in lesions:
            yield (
                *photo_cells,
                lesion.number + 1,
                lesion.disease,
                round(lesion.score, 4),
                lesion.x,
                lesion.y,
                lesion.w,
                lesion.h,
                *csv_cells.build_size_cells(lesion.length_pixels, lesion.area_pixels, photo.mm_per_pixel),
                lesion.origin,
                None if lesion.track_id is None else f"t{lesion.track_id}",  # as a number, Excel would round it
                lesion.verdict,
                lesion.get_effective_disease(photo.is_cleared) or NO_DAMAGE,
                photo.id,
            )


def _build_path_and_time_cells(photo: Photo, zone: tzinfo) -> _Row:
    return escape_cell(photo.name), *csv_cells.build_time_cells(photo.taken_at.astimezone(zone))


def _is_reviewed(photo: Photo, lesions: Sequence[StoredLesion]) -> bool:
    return photo.is_cleared or any(lesion.verdict for lesion in lesions)


def _apply_reviews(photo: Photo, lesions: Sequence[StoredLesion]) -> PhotoResult:
    """Return the result of `photo`, corrected for the user's verdicts on it and on its `lesions`."""
    diseases = [lesion.get_effective_disease(photo.is_cleared) for lesion in lesions]
    disease_counts = Counter(filter(None, diseases))
    diagnosis = photo.diagnosis
    if diagnosis is None or _is_reviewed(photo, lesions):
        dominant_disease = max(disease_counts, key=disease_counts.__getitem__, default=NO_DAMAGE)
        diagnosis = BLAST if BLAST in disease_counts else dominant_disease
    diseased_percent, blast_percent = _compute_reviewed_severity(photo, lesions, diseases)
    return PhotoResult(
        status=photo.status,
        reason=photo.reason,
        width=photo.width,
        height=photo.height,
        score=photo.score,
        diagnosis=diagnosis,
        lesion_count=photo.lesion_count,
        other_lesion_count=photo.other_lesion_count,
        diseased_percent=diseased_percent,
        blast_percent=blast_percent,
    )


def _compute_reviewed_severity(
    photo: Photo, lesions: Sequence[StoredLesion], diseases: Sequence[str | None]
) -> tuple[float | None, float | None]:
    """Divide the measured severity of `photo` among its `lesions` by area, and remove the rejected lesions' part.

    `diseases` holds the effective disease of each lesion, and None for a rejected one.

    Returns:
        The percentage of leaf area with any damage, and the percentage with blast. Each is None if it is unknown.
    """
    measured_percent = photo.diseased_percent
    if not lesions:
        return measured_percent, None
    if not any(diseases):
        was_measured = photo.diagnosis is not None  # release 0.2.0 stored neither a diagnosis nor a severity
        return (0.0 if was_measured else None), None

    area_by_disease: dict[str | None, float] = {}
    total_area = 0.0
    for lesion, disease in zip(lesions, diseases):
        area = lesion.area_pixels or 0
        area_by_disease[disease] = area_by_disease.get(disease, 0) + area
        total_area += area
    # Some lesion counts, so 0% would be wrong: the user marked one that was never measured. The severity is unknown.
    if measured_percent is None or not total_area:
        return measured_percent or None, None
    diseased_percent = measured_percent * (1 - area_by_disease.get(None, 0) / total_area)
    blast_percent = None
    if area_by_disease.get(BLAST):
        blast_percent = measured_percent * (area_by_disease[BLAST] + area_by_disease.get(UNSURE, 0)) / total_area
    return diseased_percent or None, blast_percent


_DETAIL_TABLES = {
    "day": _DetailTable(("date", *SUMMARY_COLUMNS, "distinct_lesions", "new_lesions"), _iter_day_rows),
    "photo": _DetailTable(
        ("path", *TIME_COLUMNS, "time_source", *PHOTO_COLUMNS, "crowded", "reviewed", "photo_id", "model"),
        _iter_photo_rows,
    ),
    "lesion": _DetailTable(
        ("path", *TIME_COLUMNS, "lesion", *LESION_COLUMNS, "origin", "track", "verdict", "counts_as", "photo_id"),
        _iter_lesion_rows,
    ),
}
