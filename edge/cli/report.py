"""`edge report`."""

import io
import json
import sys
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from edge.cli.options import fleet_url_option, open_database, station_filter_option, with_optional_config
from edge.config.station import Station

if TYPE_CHECKING:
    from edge.domain.filters import ReportQuery


@click.command()
@click.option(
    "--since", default="today", metavar="WHEN", help="today (default), yesterday, all, 36h, 7d, or an ISO date or time."
)
@click.option("--until", metavar="WHEN", help="The same. A day is included whole.")
@click.option("--camera", metavar="NAME", help="Only this camera.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv", "html"], case_sensitive=False),
    default="table",
)
@click.option(
    "--by",
    "row_unit",
    type=click.Choice(["camera", "day", "photo", "lesion"], case_sensitive=False),
    default="camera",
    help="What a row of the CSV stands for. Default: camera.",
)
@fleet_url_option
@station_filter_option
@with_optional_config
def report(
    station: Station,
    since: str,
    until: str | None,
    camera: str | None,
    output_format: str,
    row_unit: str,
    fleet_url: str | None,
    station_filter: str | None,
) -> None:
    """Show what the cameras saw, by when the photos were taken. Example: edge report --since today"""
    from edge.domain.filters import ReportQuery

    query = ReportQuery(since, until, camera, station_filter)
    if row_unit == "camera":
        print_summary_report(station, query, output_format, fleet_url)
    elif output_format == "csv":
        _print_detail_table(station, query, row_unit, fleet_url)
    else:
        raise click.UsageError(f"--by {row_unit} needs --format csv.")


def print_summary_report(
    station: Station, query: ReportQuery, output_format: str = "table", fleet_url: str | None = None
) -> None:
    """Print the report by camera for `query` in `output_format`, from `station` or from the fleet at `fleet_url`.

    Raises:
        UserError: The database cannot be opened, or `query` is invalid.
    """
    from edge.reports.builder import build_report
    from edge.storage.stations import load_stations

    with closing(open_database(station, fleet_url, create=False)) as database, database.read() as connection:
        summary = build_report(connection, load_stations(connection, station), query)
        if not fleet_url and not station.database_path.exists():
            advice = f"Nothing has been scanned into {station.data_directory} yet. Start `edge watch FOLDER`."
            summary = replace(summary, notes=[advice, *summary.notes])
        if output_format == "html":  # the only format that reads more from the database
            from edge.reports.html_report import render_report

            sys.stdout.buffer.write(render_report(connection, station, summary).encode())
    if output_format == "json":
        from edge.domain.public_json import serialize_report

        print(json.dumps(serialize_report(summary), indent=2))
    elif output_format == "csv":
        from edge.reports.csv_report import write_camera_table

        write_camera_table(summary, sys.stdout)
    elif output_format == "table":
        from edge.reports.terminal import print_report

        print_report(summary)


def _print_detail_table(station: Station, query: ReportQuery, row_unit: str, fleet_url: str | None) -> None:
    """Print a CSV table with one row for each `row_unit`: "day", "photo" or "lesion"."""
    from edge.reports.csv_report import write_detail_table
    from edge.storage.stations import load_stations

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # to match the byte-order mark, whatever the locale
    with closing(open_database(station, fleet_url, create=False)) as database, database.read() as connection:
        write_detail_table(connection, load_stations(connection, station), query, row_unit, sys.stdout)
