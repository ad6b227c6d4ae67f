"""A survey as CSV tables, with one row for each visit, photo or lesion, and as a GeoJSON layer of its fields."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from edge.domain.epidemiology import compute_audpc
from edge.imaging.metadata import Position
from edge.reports.csv_cells import (
    LESION_COLUMNS,
    PHOTO_COLUMNS,
    SUMMARY_COLUMNS,
    TIME_COLUMNS,
    build_photo_cells,
    build_size_cells,
    build_summary_cells,
    build_time_cells,
    format_boolean,
    round_significant,
)
from edge.survey.findings import read_lesions
from edge.survey.results import Field, Survey, Visit
from edge.survey.scanning import SurveyPhoto
from edge.system.tables import Cell, escape_cell, write_csv
from edge.system.text import escape_unprintable

# Each table starts with "survey", "field" and the user's custom columns, and continues with these.
_POSITION_COLUMNS = ("latitude", "longitude")
_FIELD_TABLE_COLUMNS = ("date", *SUMMARY_COLUMNS, "audpc", "audpc_days", "blast_audpc", *_POSITION_COLUMNS)
_PHOTO_TABLE_COLUMNS = (
    *("path", *TIME_COLUMNS, "time_source", *PHOTO_COLUMNS),
    *("view", "leaf_area_mm2", "counted", "note", *_POSITION_COLUMNS),
)
_LESION_TABLE_COLUMNS = ("path", *TIME_COLUMNS, "counted", "lesion", *LESION_COLUMNS)

_SIGNIFICANT_DIGIT_COUNT = 6  # of areas and AUDPC
_COORDINATE_DECIMAL_COUNT = 7  # about 1 cm


@dataclass(frozen=True)
class _PhotoListing:
    """A photo with its field, as the photo and lesion tables list it."""

    field: Field | None
    photo: SurveyPhoto
    is_counted: bool  # whether it counts towards its field's incidence and severity
    note: str  # why it is a duplicate or has no field


def write_field_table(survey: Survey, stream: TextIO) -> None:
    """Write fields.csv to `stream`: a row for each visit in `survey`, and one for each plot that has no visit."""

    def iter_rows() -> Iterator[tuple[Cell, ...]]:
        for field in survey.fields:
            for visit in field.visits or (None,):
                yield *_build_field_cells(survey, field), *_build_visit_cells(field, visit)

    write_csv(stream, _build_header(survey, _FIELD_TABLE_COLUMNS), iter_rows())


def write_photo_table(survey: Survey, stream: TextIO) -> None:
    """Write photos.csv to `stream`: a row for each photo in `survey`, including duplicates and failed files."""
    rows = (_build_photo_row(survey, listing) for listing in _iter_photo_listings(survey))
    write_csv(stream, _build_header(survey, _PHOTO_TABLE_COLUMNS), rows)


def write_lesion_table(survey: Survey, stream: TextIO) -> None:
    """Write lesions.csv to `stream`: a row for each lesion of each photo in `survey`."""
    write_csv(stream, _build_header(survey, _LESION_TABLE_COLUMNS), _iter_lesion_rows(survey))


def write_field_geojson(survey: Survey, stream: TextIO) -> None:
    """Write a GeoJSON point for each field of `survey` to `stream`, with its latest visit as the properties.

    A field without a position is a feature with a null geometry.
    """
    header = _build_header(survey, _FIELD_TABLE_COLUMNS)
    features = []
    for field in survey.fields:
        geometry = None
        if field.position:
            latitude, longitude = _build_position_cells(field.position)
            geometry = {"type": "Point", "coordinates": [longitude, latitude]}
        names = [escape_unprintable(_join_lines(name)) for name in (survey.name, field.name, *field.custom_values)]
        values = [*names, *_build_visit_cells(field, field.latest_visit)]
        features.append({"type": "Feature", "geometry": geometry, "properties": dict(zip(header, values, strict=True))})
    json.dump({"type": "FeatureCollection", "features": features}, stream, ensure_ascii=False)
    stream.write("\n")


def _build_header(survey: Survey, table_columns: Sequence[str]) -> list[str]:
    """Return a table's headings. A custom heading gets the prefix `plot_` if any table already has that heading."""
    used_headings = {"survey", "field", *_FIELD_TABLE_COLUMNS, *_PHOTO_TABLE_COLUMNS, *_LESION_TABLE_COLUMNS}
    custom_headings = []
    for heading in survey.custom_headings:
        while heading.lower() in used_headings:
            heading = f"plot_{heading}"
        used_headings.add(heading.lower())
        custom_headings.append(heading)
    return ["survey", "field", *custom_headings, *table_columns]


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())


def _build_field_cells(survey: Survey, field: Field | None) -> tuple[Cell, ...]:
    """Return the cells of the survey's name, the field's name and the custom columns."""
    values = (field.name, *field.custom_values) if field else ("",) * (1 + len(survey.custom_headings))
    return tuple(escape_cell(_join_lines(value)) for value in (survey.name, *values))


def _build_position_cells(position: Position | None) -> tuple[Cell, Cell]:
    if not position:
        return None, None
    return round(position.latitude, _COORDINATE_DECIMAL_COUNT), round(position.longitude, _COORDINATE_DECIMAL_COUNT)


def _build_visit_cells(field: Field, visit: Visit | None) -> tuple[Cell, ...]:
    """Return the cells of `_FIELD_TABLE_COLUMNS`. The AUDPC runs from the field's first measured visit to `visit`."""
    position_cells = _build_position_cells(field.position)
    if not visit:
        cells_by_column: dict[str, Cell] = dict.fromkeys(("photos", "judged", "unusable", "failed"), 0)
        cells_by_column.update(zip(_POSITION_COLUMNS, position_cells))
        return tuple(cells_by_column.get(column) for column in _FIELD_TABLE_COLUMNS)

    curve = field.get_progress_curve(visit.day)
    audpc = compute_audpc(curve)
    curve_days = [day for day, _percent in curve]
    audpc_day_count = None if audpc is None else (curve_days[-1] - curve_days[0]).days
    blast_audpc = compute_audpc(field.get_progress_curve(visit.day, blast_only=True))
    return (
        visit.day.isoformat(),
        *build_summary_cells(visit.summary),
        round_significant(audpc, _SIGNIFICANT_DIGIT_COUNT),
        audpc_day_count,
        round_significant(blast_audpc, _SIGNIFICANT_DIGIT_COUNT),
        *position_cells,
    )


def _iter_photo_listings(survey: Survey) -> Iterator[_PhotoListing]:
    for field in survey.fields:
        for visit in field.visits:
            originals_by_digest = {photo.digest: photo for photo in visit.distinct_photos if photo.digest}
            for photo in visit.photos:
                original = originals_by_digest.get(photo.digest, photo)
                if original is photo:
                    yield _PhotoListing(field, photo, is_counted=photo.finding.status == "ok", note="")
                else:
                    note = f"a copy of {escape_unprintable(original.path)}"
                    yield _PhotoListing(field, photo, is_counted=False, note=note)
    for photo, reason in survey.unassigned_photos.items():
        yield _PhotoListing(None, photo, is_counted=False, note=reason.value)


def _build_key_cells(survey: Survey, listing: _PhotoListing) -> tuple[Cell, ...]:
    """Return the cells that identify a photo, with which its rows start in both photos.csv and lesions.csv."""
    return (
        *_build_field_cells(survey, listing.field),
        escape_cell(str(listing.photo.path)),
        *build_time_cells(listing.photo.taken_at),
    )


def _build_photo_row(survey: Survey, listing: _PhotoListing) -> tuple[Cell, ...]:
    finding = listing.photo.finding
    leaf_area_mm2 = None
    if finding.leaf_area_pixels and survey.mm_per_pixel:
        leaf_area_mm2 = round_significant(finding.leaf_area_pixels * survey.mm_per_pixel**2, _SIGNIFICANT_DIGIT_COUNT)
    return (
        *_build_key_cells(survey, listing),
        listing.photo.time_source,
        *build_photo_cells(finding),
        finding.view,
        leaf_area_mm2,
        format_boolean(listing.is_counted),
        listing.note,
        *_build_position_cells(finding.position),
    )


def _iter_lesion_rows(survey: Survey) -> Iterator[tuple[Cell, ...]]:
    for listing in _iter_photo_listings(survey):
        photo = listing.photo
        if not (photo.finding.lesion_count or photo.finding.other_lesion_count):
            continue
        key_cells = _build_key_cells(survey, listing)
        for lesion_number, lesion in enumerate(read_lesions(survey.cache_directory, photo.digest), start=1):
            yield (
                *key_cells,
                format_boolean(listing.is_counted),
                lesion_number,
                lesion.disease,
                round(lesion.score, 4),
                *(lesion.x, lesion.y, lesion.w, lesion.h),
                *build_size_cells(lesion.length_pixels, lesion.area_pixels, survey.mm_per_pixel),
            )
