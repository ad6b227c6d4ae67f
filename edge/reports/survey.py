"""A survey's output files, and the printable HTML sheet with its map and disease progress curves.

This module computes the coordinates of the drawings, in SVG user units. The template `survey.html` draws them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple, TextIO

from edge.domain.detection import BLAST, DAMAGE_LABELS, get_disease_name
from edge.i18n.translation import format_number
from edge.imaging.metadata import Position
from edge.imaging.reasons import translate_reason
from edge.reports import survey_tables
from edge.reports.templating import create_template_environment, encode_data_url
from edge.survey.findings import read_thumbnail
from edge.survey.geodesy import compute_median_position, compute_offset_meters
from edge.survey.results import Field, Survey
from edge.survey.scanning import SurveyPhoto
from edge.system.files import move_durably
from edge.system.text import escape_unprintable

type _Point = tuple[float, float]

# These two limits keep the sheet small enough to send by email.
_MAX_FIELDS_WITH_THUMBNAILS = 60
_MAX_THUMBNAILS_PER_FIELD = 4
_MAX_LISTED_PHOTOS = 200  # in each list at the end of the sheet; photos.csv has all of them
_MAX_DECIMAL_COUNT = 6

_MAP_WIDTH = 720
_MAP_HEIGHT = 340
_MAP_MARGIN = 40
_MIN_MAP_SPAN_METERS = 40
_MARKER_SPACING = 21  # between the centers of two markers
_MAX_AVOIDED_MARKERS = 200  # bounds the quadratic cost of avoiding overlaps
_SPIRAL_STEP_COUNT = 40
_GOLDEN_ANGLE_RADIANS = 2.4
_MAX_NAMED_MARKERS = 40  # on a map with more fields, no marker shows its name
_MAX_MARKER_NAME_LENGTH = 24
_CHARACTER_WIDTH = 6
_CURVE_WIDTH = 230
_CURVE_HEIGHT = 80


@dataclass(frozen=True)
class _Marker:
    """A field's numbered circle on the map."""

    rank: int
    field: Field
    anchor: _Point  # the field's position
    center: _Point  # differs from `anchor` where markers would overlap
    has_name: bool = False  # whether the field's name fits below the circle


class _PhotoDot(NamedTuple):
    """A photo's position on the map. Dots sort with blast last, so that it is drawn on top."""

    has_blast: bool
    point: _Point


@dataclass(frozen=True)
class _MapLayout:
    markers: list[_Marker]
    photo_dots: list[_PhotoDot]
    origin: Position  # the median of the fields' positions
    scale_bar_meters: float
    scale_bar_length: float


@dataclass(frozen=True)
class _CurveLayout:
    points: list[_Point]
    max_percent: float  # the top of the y axis
    first_day: date
    last_day: date


def format_percent(value: float) -> str:
    """Format the percentage `value` for the current language, to at least two significant digits."""
    return f"{_format_significant(value)}%"


def _format_significant(value: float) -> str:
    """Format `value` to at least two significant digits, since a canopy's diseased area may be far under 1%."""
    if not value:
        return format_number(value)
    decimal_count = max(1 - math.floor(math.log10(value)), 0)
    return format_number(value, min(decimal_count, _MAX_DECIMAL_COUNT))


def write_survey_sheet(survey: Survey, stream: TextIO, stylesheet_url: str | None = None) -> None:
    """Write the HTML sheet of `survey` to `stream`, in the current language.

    By default the sheet is self-contained. With a `stylesheet_url` it is for viewing on the web page: it links to
    that stylesheet and omits the map, so that it reveals no position.
    """
    photos = survey.photos
    assessed_photos = [photo for photo in photos if photo.finding.status == "ok"]
    summaries = [visit.summary for field in survey.fields for visit in field.visits]
    diseases = [
        label
        for label in DAMAGE_LABELS
        if label == BLAST or any(summary.counts_by_disease.get(label) for summary in summaries)
    ]
    template = create_template_environment(finalize=_escape_template_value).get_template("survey.html")
    chunks = template.generate(
        survey=survey,
        photo_count=len(photos),
        days=sorted({photo.taken_at.date() for photo in photos if not photo.has_failed}),
        diseases=diseases,
        unassessed_photos=[photo for photo in photos if photo.finding.status != "ok"],
        undated_count=sum(1 for photo in assessed_photos if photo.time_source in ("file", "scan")),
        has_mixed_views={"leaf", "canopy"} <= {photo.finding.view for photo in photos},
        stylesheet_url=stylesheet_url,
        map_layout=None if stylesheet_url else _compute_map_layout(survey),
        curves_by_field=_compute_curve_layouts(survey),
        map_width=_MAP_WIDTH,
        map_height=_MAP_HEIGHT,
        curve_width=_CURVE_WIDTH,
        curve_height=_CURVE_HEIGHT,
        max_marker_name_length=_MAX_MARKER_NAME_LENGTH,
        max_listed_photos=_MAX_LISTED_PHOTOS,
        load_thumbnails=lambda rank, field: _load_thumbnails(survey, rank, field),
        format_significant=_format_significant,
        format_percent=format_percent,
        get_disease_name=get_disease_name,
        translate_reason=translate_reason,
    )
    stream.writelines(chunks)


WRITERS_BY_FILE_NAME: dict[str, Callable[[Survey, TextIO], None]] = {
    "survey.html": write_survey_sheet,
    "fields.csv": survey_tables.write_field_table,
    "photos.csv": survey_tables.write_photo_table,
    "lesions.csv": survey_tables.write_lesion_table,
    "fields.geojson": survey_tables.write_field_geojson,
}


def write_survey_files(survey: Survey, output_directory: Path) -> None:
    """Write every output file of `survey` to `output_directory`, replacing each earlier version atomically."""
    for file_name, write_file in WRITERS_BY_FILE_NAME.items():
        temporary_path = output_directory / f".{file_name}"
        with temporary_path.open("w", encoding="utf-8", newline="") as stream:
            write_file(survey, stream)
        move_durably(temporary_path, output_directory / file_name)


def _escape_template_value(value: object) -> object:
    """Escape undecodable bytes in file names, which UTF-8 cannot encode. `Markup`, a `str` subclass, is exempt."""
    if type(value) is str and not value.isascii():
        return escape_unprintable(value)
    return value


def _load_thumbnails(survey: Survey, rank: int, field: Field) -> list[tuple[SurveyPhoto, str]]:
    """Return the latest and worst damaged photos of `field`, with their thumbnails as data URLs."""
    if rank > _MAX_FIELDS_WITH_THUMBNAILS:
        return []
    photos = [photo for visit in field.visits for photo in visit.distinct_photos]
    damaged_photos = [photo for photo in photos if photo.finding.lesion_count or photo.finding.other_lesion_count]
    damaged_photos.sort(
        key=lambda photo: (photo.taken_at.date(), photo.finding.lesion_count > 0, photo.finding.diseased_percent or 0),
        reverse=True,
    )
    thumbnails = []
    for photo in damaged_photos[:_MAX_THUMBNAILS_PER_FIELD]:
        jpeg = read_thumbnail(survey.cache_directory, photo.digest)
        if jpeg:
            thumbnails.append((photo, encode_data_url(jpeg)))
    return thumbnails


def _compute_map_layout(survey: Survey) -> _MapLayout | None:
    """Fit the fields and photos of `survey` to the map, with north up. Return None if no field has a position."""
    positions_by_rank = {rank: field.position for rank, field in enumerate(survey.fields, start=1) if field.position}
    origin = compute_median_position(list(positions_by_rank.values()))
    if not origin:
        return None
    field_offsets = [compute_offset_meters(origin, position) for position in positions_by_rank.values()]

    # A stray GPS fix far from every field is left off the map.
    max_distance_meters = 3 * max(math.hypot(*offset) for offset in field_offsets) + 300
    photo_offsets = []
    blast_flags = []
    for photo in survey.photos:
        if photo.finding.position:
            offset = compute_offset_meters(origin, photo.finding.position)
            if math.hypot(*offset) < max_distance_meters:
                photo_offsets.append(offset)
                blast_flags.append(photo.finding.lesion_count > 0)

    easts, norths = zip(*field_offsets, *photo_offsets)
    width_meters = max(max(easts) - min(easts), _MIN_MAP_SPAN_METERS)
    height_meters = max(max(norths) - min(norths), _MIN_MAP_SPAN_METERS)
    units_per_meter = min(
        (_MAP_WIDTH - 2 * _MAP_MARGIN) / width_meters, (_MAP_HEIGHT - 2 * _MAP_MARGIN) / height_meters
    )
    center_east = (max(easts) + min(easts)) / 2
    center_north = (max(norths) + min(norths)) / 2

    def project_offset(offset: _Point) -> _Point:
        east, north = offset
        x = _MAP_WIDTH / 2 + (east - center_east) * units_per_meter
        y = _MAP_HEIGHT / 2 - (north - center_north) * units_per_meter
        return round(x), round(y)

    markers: list[_Marker] = []
    for rank, offset in zip(positions_by_rank, field_offsets):
        anchor = project_offset(offset)
        center = _find_free_point(anchor, markers[:_MAX_AVOIDED_MARKERS])
        markers.append(_Marker(rank, survey.fields[rank - 1], anchor, center))
    if len(markers) <= _MAX_NAMED_MARKERS:
        markers = [replace(marker, has_name=_has_space_for_name(marker, markers)) for marker in markers]
    photo_dots = {_PhotoDot(has_blast, project_offset(offset)) for has_blast, offset in zip(blast_flags, photo_offsets)}
    scale_bar_meters = _round_up_to_tick(_MAP_WIDTH / 10 / units_per_meter)
    return _MapLayout(markers, sorted(photo_dots), origin, scale_bar_meters, scale_bar_meters * units_per_meter)


def _find_free_point(anchor: _Point, markers: Sequence[_Marker]) -> _Point:
    """Return the first point of a spiral around `anchor` that overlaps none of `markers`, or else `anchor`."""
    x, y = anchor
    for step in range(_SPIRAL_STEP_COUNT):
        radius = 0.5 * _MARKER_SPACING * math.sqrt(step)
        angle = _GOLDEN_ANGLE_RADIANS * step
        point = (round(x + radius * math.cos(angle)), round(y + radius * math.sin(angle)))
        if all(math.dist(point, marker.center) >= _MARKER_SPACING for marker in markers):
            return point
    return anchor


def _has_space_for_name(marker: _Marker, markers: Sequence[_Marker]) -> bool:
    """Return whether no other of `markers` is near the name below `marker`."""
    x, y = marker.center
    clearance = _MARKER_SPACING + _CHARACTER_WIDTH * min(len(marker.field.name), _MAX_MARKER_NAME_LENGTH)
    other_centers = (other.center for other in markers if other is not marker)
    return not any(
        abs(other_x - x) < clearance and -_MARKER_SPACING < other_y - y < 2 * _MARKER_SPACING
        for other_x, other_y in other_centers
    )


def _compute_curve_layouts(survey: Survey) -> dict[str, _CurveLayout]:
    """Return a curve for each field with two or more measured visits. All share their axes, to be comparable."""
    all_curves = {field.name: field.get_progress_curve() for field in survey.fields}
    curves = {name: curve for name, curve in all_curves.items() if len(curve) > 1}
    if not curves:
        return {}
    days, percents = zip(*(point for curve in curves.values() for point in curve))
    first_day = min(days)
    last_day = max(days)
    max_percent = _round_up_to_tick(max(percents) or 1)

    def project_point(day: date, percent: float) -> _Point:
        x = _CURVE_WIDTH * ((day - first_day) / (last_day - first_day))
        y = _CURVE_HEIGHT * (1 - percent / max_percent)
        return round(x, 1), round(y, 1)

    return {
        name: _CurveLayout([project_point(*point) for point in curve], max_percent, first_day, last_day)
        for name, curve in curves.items()
    }


def _round_up_to_tick(value: float) -> float:
    """Round the positive `value` up to 1, 2 or 5 times a power of ten."""
    power_of_ten = 10.0 ** math.floor(math.log10(value))
    return next(factor * power_of_ten for factor in (1, 2, 5, 10) if factor * power_of_ten >= value)
