"""`edge survey`."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from edge.cli.options import (
    EXISTING_DIRECTORY,
    EXISTING_FILE,
    OUTPUT_DIRECTORY,
    model_option,
    threads_option,
    track_progress,
    with_optional_config,
)
from edge.config.station import Station
from edge.system.errors import UserError
from edge.system.text import escape_unprintable, format_count

if TYPE_CHECKING:
    from edge.survey.results import Field, Survey

_CACHE_DIRECTORY_NAME = ".scans"  # inside the output directory
_MAX_PHOTO_COUNT = 100_000
_MAX_PRINTED_FIELDS = 20


def _validate_positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    """Reject a `value` that is not finite and above 0. Click's FloatRange would accept NaN."""
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("give a number above 0.")
    return value


@click.command()
@click.argument("photo_directory", metavar="FOLDER", type=EXISTING_DIRECTORY)
@click.option(
    "--out", "output_directory", type=OUTPUT_DIRECTORY, required=True, help="Write the sheet and the tables here."
)
@click.option(
    "--by",
    "grouping_method",
    type=click.Choice(["folder", "gps"], case_sensitive=False),
    help="What makes a field. Default: subfolders if there are any, or else GPS.",
)
@click.option(
    "--plots",
    "plot_table_path",
    type=EXISTING_FILE,
    help="A CSV or Excel table of plots, which makes the fields instead.",
)
@click.option(
    "--gap",
    "gap_meters",
    type=float,
    callback=_validate_positive,
    help="Group by GPS, with these metres between fields. Default: 30.",
)
@click.option("--mm-per-pixel", type=float, callback=_validate_positive, help="The photos' scale, for sizes in mm.")
@model_option
@threads_option
@with_optional_config
def survey(
    station: Station,
    photo_directory: Path,
    output_directory: Path,
    grouping_method: Literal["folder", "gps"] | None,
    plot_table_path: Path | None,
    gap_meters: float | None,
    mm_per_pixel: float | None,
    model_path: Path | None,
    thread_count: int | None,
) -> None:
    """Measure incidence and severity by field and date. Example: edge survey photos --out results"""
    from edge.inference.registry import load_model
    from edge.inference.scanner import Scanner
    from edge.reports.survey import write_survey_files
    from edge.survey.grouping import DEFAULT_GAP_METERS
    from edge.survey.plots import read_plot_table
    from edge.survey.results import build_survey
    from edge.survey.scanning import scan_survey_directory

    if grouping_method and plot_table_path:
        raise click.UsageError("Give --by or --plots, not both. A table of plots uses folders first, and then GPS.")
    if gap_meters and (plot_table_path or grouping_method == "folder"):
        raise click.UsageError("--gap groups by GPS, so it does not go with --plots or --by folder.")
    _check_output_directory(output_directory, plot_table_path)
    plot_table = read_plot_table(plot_table_path) if plot_table_path else None
    photo_paths = _find_photos(photo_directory)
    scanner = Scanner(load_model(station, model_path), thread_count or station.config.model.thread_count)

    def report_progress(uncached_paths: Iterable[Path], uncached_count: int) -> Iterable[Path]:
        click.echo(f"{format_count(len(photo_paths), 'photo')}, {uncached_count:,} to scan.", err=True)
        return track_progress(uncached_paths, uncached_count, "Scanning")

    cache_directory = output_directory / _CACHE_DIRECTORY_NAME
    photos = scan_survey_directory(
        photo_directory, photo_paths, cache_directory, scanner, station.config.tzinfo, report_progress
    )
    result = build_survey(
        photo_directory.resolve().name or "survey",
        photos,
        cache_directory,
        method="gps" if gap_meters else grouping_method,
        plot_table=plot_table,
        gap_meters=gap_meters or DEFAULT_GAP_METERS,
        mm_per_pixel=mm_per_pixel,
    )
    write_survey_files(result, output_directory)
    lines = [*_iter_summary_lines(result), f"Wrote {output_directory / 'survey.html'} and the tables beside it."]
    click.echo("\n".join(map(escape_unprintable, lines)))


def _check_output_directory(output_directory: Path, plot_table_path: Path | None) -> None:
    """Raise UserError if an output would overwrite the plot table, or a file that no earlier survey wrote."""
    from edge.reports.survey import WRITERS_BY_FILE_NAME

    has_earlier_survey = (output_directory / _CACHE_DIRECTORY_NAME).exists()
    for file_name in WRITERS_BY_FILE_NAME:
        path = output_directory / file_name
        if not path.exists():
            continue
        is_plot_table = plot_table_path is not None and path.samefile(plot_table_path)
        if is_plot_table or not has_earlier_survey:
            raise UserError(
                f"{escape_unprintable(path)} would be overwritten, and no survey wrote it. Give another --out."
            )


def _find_photos(directory: Path) -> list[Path]:
    """Return the photos under `directory`, and print what was skipped. Raise UserError for none or too many."""
    from edge.imaging.path_patterns import find_photos_to_scan

    photo_paths, skip_reasons = find_photos_to_scan(directory)
    for skipped_path, reason in skip_reasons.items():
        click.echo(escape_unprintable(f"Skipped {skipped_path}: {reason}."), err=True)
    directory_name = escape_unprintable(directory)
    if not photo_paths:
        raise UserError(f"{directory_name} holds no photos.")
    if len(photo_paths) > _MAX_PHOTO_COUNT:
        raise UserError(f"{directory_name} holds over {_MAX_PHOTO_COUNT:,} photos. Survey its parts one at a time.")
    return photo_paths


def _iter_summary_lines(result: Survey) -> Iterator[str]:
    """Yield a line for each of the first fields of `result`, and then counts of what those lines leave out."""
    for field in result.fields[:_MAX_PRINTED_FIELDS]:
        yield _format_field_line(field)
    omitted_field_count = len(result.fields) - _MAX_PRINTED_FIELDS
    if omitted_field_count > 0:
        yield f"{format_count(omitted_field_count, 'more field')} on the sheet."
    if result.unassigned_photos:
        yield f"{format_count(len(result.unassigned_photos), 'photo')} in no field: see the note column of photos.csv."
    unassessed_count = sum(1 for photo in result.photos if photo.finding.status != "ok")
    if unassessed_count:
        yield f"{format_count(unassessed_count, 'photo')} could not be judged: see the reason column of photos.csv."


def _format_field_line(field: Field) -> str:
    """Return the incidence and severity at the latest visit to `field`."""
    from edge.reports.survey import format_percent

    visit = field.latest_visit
    if not visit or not visit.summary.assessed_count:
        return f"{field.name}: no photo to judge"
    summary = visit.summary
    parts = [f"blast in {summary.counts_by_disease['blast']:,} of {format_count(summary.assessed_count, 'photo')}"]
    if summary.diseased_percent is None:
        parts.append("area not measured")
    else:
        parts.append(f"{format_percent(summary.diseased_percent)} diseased")
    if summary.grade:
        parts.append(f"grade {summary.grade}")
    return f"{field.name}, {visit.day}: {', '.join(parts)}"
